"""Finds the boundaries of CSV records and cells."""

import re
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.formats.csv.escapes import EscapeCodec
from connectors.formats.text_blocks import find_last_line_end
from connectors.types import arrays

_MIN_VECTORIZED_BYTES = 1 << 13
_LOOKBEHIND_BYTES = 64


class CsvGrammar(Struct, frozen=True, dict=True):
    delimiter: bytes
    has_space_after_delimiter: bool
    quote: bytes
    """No bytes if cells are never quoted."""
    escape: bytes
    """No bytes if there are no escape sequences."""

    def __reduce__(self) -> tuple[object, ...]:
        return get_grammar, (self.delimiter, self.has_space_after_delimiter, self.quote, self.escape)

    def _compile_pattern(self, template: bytes) -> re.Pattern[bytes]:
        """Compile `template`, in which `<D>` is the delimiter, `<Q>` a quoted string and `<CELL>` any cell.

        A double quote stands for the quote character.
        """
        quoted, unquoted = rb'"[^"]*+(?:""[^"]*+)*+"', rb"[^<D>\r\n]*+"
        if self.escape:
            quoted, unquoted = rb'"(?:[^"<E>]++|<E>(?s:.)|"")*+"', rb"(?:[^<D><E>\r\n]++|<E>(?s:.)?+)*+"
        cell = rb"(?:%b<Q>)?+%b" % (b" *+" if self.has_space_after_delimiter else b"", unquoted)
        template = template.replace(b"<CELL>", cell).replace(b"<Q>", quoted if self.quote else b"(?!)")
        characters = {b"<D>": self.delimiter, b"<E>": self.escape, b'"': self.quote}
        return re.compile(re.sub(rb'<D>|<E>|"', lambda name: rb"\x" + characters[name[0]].hex().encode(), template))

    @cached_property
    def escapes(self) -> EscapeCodec:
        return EscapeCodec(self.escape, self.delimiter + self.quote)

    @property
    def null_cells(self) -> tuple[bytes, ...]:
        """The unquoted cells that are null. In TSV with escapes, as databases write it, an empty cell is a string."""
        if not self.escape:
            return (b"",)
        return (self.escape + b"N",) if self.delimiter == b"\t" else (b"", self.escape + b"N")

    @cached_property
    def record_pattern(self) -> re.Pattern[bytes]:
        """Matches any record except an empty line, even a malformed one."""
        return self._compile_pattern(rb"(?=[^\r\n])<CELL>(?:<D><CELL>)*+")

    @cached_property
    def line_pattern(self) -> re.Pattern[bytes]:
        """Matches a record or an empty line, with its line break."""
        return self._compile_pattern(rb"(?!\Z)(<CELL>(?:<D><CELL>)*+)(?:\r\n|\n|\r|\Z)")

    @cached_property
    def delimiter_only_pattern(self) -> re.Pattern[bytes]:
        """Matches a line break followed by a line of only delimiters."""
        return self._compile_pattern(rb"[\r\n]<D>++(?![^\r\n])")

    @cached_property
    def null_marker_pattern(self) -> re.Pattern[bytes]:
        """Matches a backslash and an N between delimiters or line breaks, even within a quoted cell."""
        return self._compile_pattern(rb"\\N(?<![^<D>\r\n]\\N)(?![^<D>\r\n])")

    @cached_property
    def number_cell_pattern(self) -> re.Pattern[bytes]:
        """Matches a record up to its first cell that is a plain number."""
        return self._compile_pattern(rb"(?:<CELL><D>)*?-?[0-9]+(?:\.[0-9]+)?(?![^<D>\r\n])")

    @cached_property
    def _cell_pattern(self) -> re.Pattern[bytes]:
        return self._compile_pattern(rb"<D>(<CELL>)")

    @cached_property
    def _valid_quoting_pattern(self) -> re.Pattern[bytes]:
        return self._compile_pattern(rb'[^"]*+(?:(?:(?<![^<D>\r\n])<Q>(?![^<D>\r\n])|(?<=[^<D>\r\n])")[^"]*+)*+')

    @cached_property
    def _delimiter_space_pattern(self) -> re.Pattern[bytes]:
        return self._compile_pattern(rb"((?<![^<D>\r\n])<Q>)|(?<=<D>)(?: ++(<Q>)| )")

    def _has_quote(self, data: bytes) -> bool:
        return self.quote[0] in data if self.quote else False

    def split_cells(self, record: bytes) -> list[bytes]:
        """Return the cells of `record`, with their quotes."""
        if not self.escape and not self._has_quote(record):
            return record.split(self.delimiter)
        return self._cell_pattern.findall(self.delimiter + record)

    def decode_cells(self, record: bytes) -> list[str]:
        """Return the text of each cell of `record`, even of a malformed one. Unquoted cells keep their spaces."""
        if not self.escape and not self._has_quote(record):
            return record.decode(errors="replace").split(self.delimiter.decode())
        quote, cells = self.quote, self.split_cells(self.escapes.mask_sequences(record))
        for index, cell in enumerate(cells if quote else ()):
            if quote[0] in cell and len(text := cell.strip()) > 1 and text[0] == quote[0] == text[-1]:
                cells[index] = text[1:-1].replace(quote * 2, quote)
        if self.escape:
            cells = [b"" if cell == self.escape + b"N" else self.escapes.unmask_cell(cell) for cell in cells]
        return [cell.decode(errors="replace") for cell in cells]

    def has_valid_quoting(self, data: bytes) -> bool:
        """Return False for `"x"y` or an unclosed quote in normalized `data`. Arrow would lose text or rows."""
        if not self._has_quote(data) or (len(data) > _MIN_VECTORIZED_BYTES and self._has_paired_quotes(data)):
            return True
        return self._valid_quoting_pattern.fullmatch(data) is not None

    def _has_paired_quotes(self, data: bytes) -> bool:
        """Return whether the quotes alternately open and close a cell. This takes half the time of the pattern."""
        segments = arrays.split_bytes(data, self.quote.decode())
        quote_count = len(segments) - 1
        if quote_count % 2 or len(segments[-1].as_buffer()) == 0:
            return False
        quote_indices = pa.arange(0, quote_count)
        # -1 for the byte before an opening quote, and +1 for the byte after a closing quote.
        directions = pc.subtract(pc.shift_left(pc.bit_wise_and(quote_indices, 1), 1), 1)
        adjacent_offsets = pc.add(pc.add(arrays.get_start_offsets(segments[1:]), quote_indices), directions)
        if data.startswith(self.quote):
            adjacent_offsets = adjacent_offsets[1:]
        adjacent_bytes = arrays.as_uint8_array(data).take(adjacent_offsets)
        return set(adjacent_bytes.unique().to_pylist()) <= set(self.delimiter + self.quote + b"\r\n")

    def normalize(self, data: bytes) -> bytes:
        """Return `data` with its escape sequences masked, and without the space after each delimiter."""
        data = self.escapes.mask_sequences(data)
        if not self.has_space_after_delimiter:
            return data
        if self._has_quote(data):
            return self._delimiter_space_pattern.sub(rb"\1\2", data)
        return data.replace(self.delimiter + b" ", self.delimiter)

    def find_record_boundary(self, data: bytes, starts_at_record: bool) -> int:
        """Return the offset after the last line break that is known to be outside quotes, or 0."""
        if self.escape and not starts_at_record:
            return 0  # The first byte may be the second of an escape sequence.
        data = self.escapes.mask_sequences(data)
        end = find_last_line_end(data)
        if not self.quote:
            return end
        while end:
            quote_offset = self._find_opening_quote(data, end, starts_at_record)
            if quote_offset is None:
                return 0
            if quote_offset < 0:
                return end
            end = find_last_line_end(data, quote_offset)
        return 0

    def _find_opening_quote(self, data: bytes, end: int, starts_at_record: bool) -> int | None:
        """Return the offset of the quoted cell that contains `end`: -1 if there is none, None if it is undecidable.

        The scan goes backwards. An even run of quotes does not change the state. After an odd run in the middle of a
        cell the state is unquoted, whatever precedes it; an odd run at the start of a cell toggles the state.
        """
        is_quoted, opening_offset = False, -1
        while (last_quote := data.rfind(self.quote, 0, end)) >= 0:
            end = last_quote
            while end and data[end - 1] == self.quote[0]:
                end -= 1
            if (last_quote - end) % 2:
                continue
            preceding = data[max(0, end - _LOOKBEHIND_BYTES) : end]
            if self.has_space_after_delimiter and preceding.rstrip(b" ").endswith(self.delimiter):
                preceding = self.delimiter
            is_mid_cell = preceding and preceding[-1] not in self.delimiter + b"\r\n"
            if is_mid_cell and (starts_at_record or end > _LOOKBEHIND_BYTES):
                break
            is_quoted, opening_offset = not is_quoted, max(opening_offset, end)
        else:
            if not starts_at_record:
                return None
        return opening_offset if is_quoted else -1


@cache
def get_grammar(delimiter: bytes, has_space_after_delimiter: bool, quote: bytes, escape: bytes) -> CsvGrammar:
    return CsvGrammar(delimiter, has_space_after_delimiter, quote, escape)
