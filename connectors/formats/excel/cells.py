"""Extracts the position, the attributes and the stored value of each cell from a block of sheet XML."""

import re
import string
from collections.abc import Iterable, Iterator
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.formats.excel.xml_blocks import Tag, Tokens
from connectors.types import arrays

_ATTRIBUTE = re.compile(r"""\s([\w:]+)\s*=\s*["']([^"']*)["']""")
_REFERENCE_ATTRIBUTE = r"""\sr\s*=\s*["'](?P<reference>[^"']*)["']"""
_ATTRIBUTES_TYPE = pa.struct({"type": pa.string(), "style": pa.int32()})
_USUAL_CELL_START = 'c r="'
_MAX_COLUMN_NUMBER = 18_278  # ZZZ


class StoredBlock(Struct, frozen=True):
    cells: pa.RecordBatch
    """The columns are `row`, `column`, `attributes`, `value` and `has_formula`. Positions may be null."""
    tokens: Tokens


def parse_block(block: bytes) -> StoredBlock:
    tokens = Tokens(block)
    references, remainders = _split_references(tokens.select_tokens(Tag.CELL))
    letters = pc.ascii_rtrim(references, string.digits).dictionary_encode()
    remainders = remainders.dictionary_encode()
    attributes = arrays.map_values(remainders.dictionary, _parse_attributes, _ATTRIBUTES_TYPE)
    values = tokens.join_texts(Tag.CELL, Tag.VALUE)
    if tokens.match_tag(Tag.VALUE).true_count > len(values) - values.null_count:
        raise ValueError("a cell has several values, or a value is outside of a cell")
    if tokens.match_tag(Tag.TEXT).true_count:
        values = pc.coalesce(tokens.join_texts(Tag.CELL, Tag.TEXT), values)
    cells = {
        "row": pc.ascii_ltrim(references, string.ascii_letters).cast(pa.int32()),
        "column": arrays.map_values(letters.dictionary, _parse_column_letters, pa.int32()).take(letters.indices),
        "attributes": pa.DictionaryArray.from_arrays(remainders.indices, attributes),
        "value": values,
        "has_formula": tokens.count_children(Tag.CELL, Tag.FORMULA).cast(pa.bool_()),
    }
    return StoredBlock(pa.record_batch(cells), tokens)


def _split_references(tokens: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the `r` attribute of each of `tokens`, and its other attributes, which have few distinct values."""
    if arrays.are_all_true(pc.starts_with(tokens, _USUAL_CELL_START)):
        parts = pc.split_pattern(arrays.slice_bytes(tokens, len(_USUAL_CELL_START)), '"', max_splits=1)
        references, remainders = (parts.values.take(pa.arange(start, 2 * len(parts), 2)) for start in (0, 1))
        return references, remainders
    return _extract_references(tokens), pc.replace_substring_regex(tokens, _REFERENCE_ATTRIBUTE, "")


def _parse_attributes(text: str) -> tuple[str, int]:
    attributes = dict(_ATTRIBUTE.findall(text))
    return attributes.get("t") or "n", int(attributes.get("s") or 0)


def _extract_references(tokens: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(tokens, _REFERENCE_ATTRIBUTE), "reference")


def resolve_positions(blocks: Iterable[StoredBlock]) -> Iterator[pa.RecordBatch]:
    """Yield the cells of consecutive `blocks`, all with positions. Raises `ValueError` unless these ascend."""
    last_row = 0
    for block in blocks:
        cells, first_row = block.cells, last_row + 1
        if cells["row"].null_count or not len(cells):
            cells, last_row = _fill_positions(block, last_row)
        else:
            last_row = cells["row"][-1].as_py()
        if len(cells):
            keys = pc.add(pc.multiply(cells["row"], pa.scalar(_MAX_COLUMN_NUMBER, pa.int64())), cells["column"])
            if cells["row"][0].as_py() < first_row or pc.less(keys[:-1], keys[1:]).false_count:
                raise ValueError("a cell is repeated or out of order")
            yield cells


def _fill_positions(block: StoredBlock, row: int) -> tuple[pa.RecordBatch, int]:
    """Place each row or cell without an `r` attribute after the previous one. `row` precedes `block`.

    Returns the cells and the number of the last row.
    """
    row_references = _extract_references(block.tokens.select_tokens(Tag.ROW)).to_pylist()
    cell_counts = block.tokens.count_children(Tag.ROW, Tag.CELL).to_pylist()
    rows, columns = block.cells["row"].to_pylist(), block.cells["column"].to_pylist()
    start = 0
    for row_reference, cell_count in zip(row_references, cell_counts, strict=True):
        row, column = int(row_reference or row + 1), 0
        for index in range(start, start + cell_count):
            rows[index] = row = rows[index] or row
            columns[index] = column = columns[index] or column + 1
        start += cell_count
    cells = block.cells.set_column(0, "row", pa.array(rows, pa.int32()))
    return cells.set_column(1, "column", pa.array(columns, pa.int32())), row


@lru_cache(_MAX_COLUMN_NUMBER)
def _parse_column_letters(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError("a cell reference is invalid")
    return sum(
        (string.ascii_uppercase.index(letter) + 1) * 26**index for index, letter in enumerate(letters.upper()[::-1])
    )


def format_column_letters(number: int) -> str:
    """Return A for 1, and AA for 27."""
    quotient, remainder = divmod(number - 1, 26)
    return (format_column_letters(quotient) if quotient else "") + string.ascii_uppercase[remainder]
