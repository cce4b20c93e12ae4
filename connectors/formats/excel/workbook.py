"""Opens a workbook's zip archive, and reads its list of sheets, its number formats and its shared strings."""

import io
import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO
from urllib.parse import unquote
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import RunnerError, suggest_name, summarize_error
from connectors.formats.excel.number_formats import BUILT_IN_FORMATS, NumberFormat
from connectors.formats.excel.threads import map_in_threads
from connectors.formats.excel.xml_blocks import Tag, Tokens, iter_blocks, unescape_text
from connectors.limits import MAX_ZIP_EXPANSION_RATIO, MIB
from connectors.storage.file import StoredFile
from connectors.storage.zip_archive import find_entry_problem, locate_entry
from connectors.storage.zip_stream import EntryStream
from connectors.types import arrays

_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_XLSXWRITER_CALCULATION_ID = "124519"
_TRUE_VALUES = ("1", "true")
_PROBE_BYTES = 1 << 14
_MIN_EXPANSION_LIMIT_BYTES = 64 * MIB
"""A workbook may expand to this size at any ratio."""
_MAX_METADATA_ELEMENTS = 1 << 19
_PARSER_ERRORS = (BadZipFile, LookupError, NotImplementedError, OverflowError, ValueError, expat.error)
_SHARED_STRINGS_CACHE: dict[Hashable, pa.Array] = {}
"""The shared strings of at most one workbook, whose sheets are read as separate members."""

type _Elements = dict[str, list[dict[str, str]]]
"""The attributes of elements, by `parent/name`. No name has a namespace prefix."""


@contextmanager
def open_workbook(file: StoredFile, *, caches_strings: bool = False) -> Iterator[Workbook]:
    """Open `file`. Within the context, an error of the zip or XML parsers becomes a `RunnerError`.

    `caches_strings` keeps the shared strings in memory after the context, for the next sheet of `file`.
    """
    with file.open_seekable() as stream:
        try:
            if stream.read(len(_COMPOUND_FILE_SIGNATURE)) == _COMPOUND_FILE_SIGNATURE:
                raise RunnerError(
                    "cannot read the workbook: it is encrypted, or in the older .xls format. "
                    "Save it as .xlsx, without a password.",
                    location=file.name,
                )
            yield Workbook(stream, file, caches_strings)
        except _PARSER_ERRORS as error:
            # The position in an expat error is relative to a block.
            is_xml_error = isinstance(error, expat.error)
            cause = f"its XML is invalid: {str(error).partition(':')[0]}" if is_xml_error else summarize_error(error)
            message = f"cannot read the workbook: {cause.rstrip('.')}. Save it as .xlsx again."
            raise RunnerError(message, location=file.name) from error


class Workbook:
    def __init__(self, stream: IO[bytes], file: StoredFile, caches_strings: bool) -> None:
        self._stream, self._file, self._caches_strings = stream, file, caches_strings
        self._parts = {
            info.filename.replace("\\", "/").lstrip("/").lower(): info for info in ZipFile(stream).infolist()
        }
        stored_bytes, expanded_bytes = stream.seek(0, io.SEEK_END), sum(info.file_size for info in self._parts.values())
        if expanded_bytes > max(_MIN_EXPANSION_LIMIT_BYTES, MAX_ZIP_EXPANSION_RATIO * stored_bytes):
            raise ValueError(
                f"it expands from {stored_bytes:,} to {expanded_bytes:,} bytes, which is more than the limit of "
                f"{MAX_ZIP_EXPANSION_RATIO} times its size"
            )
        root_paths = dict(self._read_relationships("").values()) if "_rels/.rels" in self._parts else {}
        path = root_paths.get("officeDocument", "xl/workbook.xml")
        if path.endswith(".bin"):
            raise ValueError("it is in the binary .xlsb format")
        elements = self._read_elements(path, "sheets/sheet", "workbook/workbookPr", "workbook/calcPr")
        relationships = self._read_relationships(path)
        self._paths_by_type = dict(relationships.values())
        self._sheet_paths = {}
        for sheet in elements["sheets/sheet"]:
            part_type, part_path = relationships.get(sheet.get("id", ""), ("", ""))
            if part_type == "worksheet":
                self._sheet_paths[unescape_text(sheet["name"])] = part_path
        if not self._sheet_paths:
            raise ValueError("it has no worksheet")
        self.uses_1904_dates = any(item.get("date1904") in _TRUE_VALUES for item in elements["workbook/workbookPr"])
        self.has_placeholder_results = any(map(_declares_placeholder_results, elements["workbook/calcPr"]))

    def list_sheets_with_data(self) -> list[str]:
        """Return the names of the sheets that have a value or a formula, or else the name of the first sheet."""
        names = list(self._sheet_paths)
        return (len(names) > 1 and list(filter(self._has_data, names))) or names[:1]

    def select_sheet(self, name: str | None) -> str:
        """Return `name`, or for None the only sheet with data. Raises `RunnerError` if there is no such sheet."""
        if name is None:
            name, *other_names = self.list_sheets_with_data()
            if other_names:
                raise RunnerError(
                    f"several sheets contain data: {', '.join([name, *other_names])}. "
                    """Set "sheet" on the source: to one name, or to "*" for all.""",
                    location=self._file.name,
                )
        if name not in self._sheet_paths:
            suggestion = suggest_name(name, self._sheet_paths)
            raise RunnerError(f'there is no sheet "{name}".{suggestion}', location=self._file.name)
        return name

    def iter_sheet_blocks(self, name: str, block_bytes: int) -> Iterator[bytes]:
        with self._open_part(self._sheet_paths[name]) as stream:
            yield from iter_blocks(stream, b"sheetData", b"row", block_bytes)

    @cached_property
    def number_formats(self) -> dict[int, NumberFormat]:
        """The number formats by the index of the cell style. An absent one is a plain number."""
        path = self._find_part("styles")
        if path is None:
            return {}
        elements = self._read_elements(path, "numFmts/numFmt", "cellXfs/xf")
        codes = BUILT_IN_FORMATS | {int(item["numFmtId"]): item["formatCode"] for item in elements["numFmts/numFmt"]}
        formats = {format_id: NumberFormat.from_code(code) for format_id, code in codes.items()}
        format_ids = (int(style.get("numFmtId", 0)) for style in elements["cellXfs/xf"])
        return {index: formats[format_id] for index, format_id in enumerate(format_ids) if format_id in formats}

    @cached_property
    def shared_strings(self) -> pa.Array:
        path = self._find_part("sharedStrings")
        if path is None:
            return pa.array([], pa.large_string())
        info = self._parts[path.lower()]
        key = (self._file.url, self._file.info.version, info.file_size, info.CRC)
        if (strings := _SHARED_STRINGS_CACHE.get(key)) is None:
            _SHARED_STRINGS_CACHE.clear()
            with self._open_part(path) as stream:
                strings = _read_shared_strings(stream)
            if self._caches_strings:
                _SHARED_STRINGS_CACHE[key] = strings
        return strings

    def _has_data(self, sheet_name: str) -> bool:
        blocks = map(Tokens, self.iter_sheet_blocks(sheet_name, _PROBE_BYTES))
        return any(
            tokens.match_tag(Tag.FORMULA).true_count
            or any(arrays.get_max_length(tokens.join_texts(Tag.CELL, tag)) for tag in (Tag.VALUE, Tag.TEXT))
            for tokens in blocks
        )

    def _find_part(self, part_type: str) -> str | None:
        path = self._paths_by_type.get(part_type, f"xl/{part_type}.xml")
        return path if path.lower() in self._parts else None

    def _open_part(self, path: str) -> IO[bytes]:
        info = self._parts.get(path.lower()) or self._parts.get(unquote(path).lower())
        if info is None:
            raise ValueError(f"it has no part {path}")
        if problem := find_entry_problem(info):
            raise ValueError(f"its part {path} {problem}")
        return io.BufferedReader(EntryStream(self._read_range, locate_entry(info), self._file.name))

    def _read_range(self, start: int, end: int) -> bytes:
        with self._file.store.translate_errors("read", self._file.info.path):
            self._stream.seek(start)
            return self._stream.read(end - start)

    def _read_relationships(self, path: str) -> dict[str, tuple[str, str]]:
        """Return the type and the path of each part that the part `path` refers to, by relationship id."""
        directory, name = posixpath.split(path)
        key = "Relationships/Relationship"
        return {
            item["Id"]: (
                posixpath.basename(item["Type"]),
                posixpath.normpath(posixpath.join("/", directory, item["Target"].replace("\\", "/"))).lstrip("/"),
            )
            for item in self._read_elements(posixpath.join(directory, "_rels", f"{name}.rels"), key)[key]
        }

    def _read_elements(self, path: str, *keys: str) -> _Elements:
        """Return the elements of the part `path` whose `parent/name` is one of `keys`."""
        elements: _Elements = defaultdict(list)
        ancestors = [""]

        def start_element(name: str, attributes: dict[str, str]) -> None:
            ancestors.append(name.rpartition(":")[2])
            if (key := "/".join(ancestors[-2:])) in keys:
                elements[key].append({name.rpartition(":")[2]: value for name, value in attributes.items()})
            if max(len(ancestors), len(elements.get(key, ()))) > _MAX_METADATA_ELEMENTS:
                raise ValueError(f"its part {path} has more than {_MAX_METADATA_ELEMENTS:,} <{name}> elements")

        parser = expat.ParserCreate()
        parser.StartElementHandler = start_element
        parser.EndElementHandler = lambda _: ancestors.pop()
        with self._open_part(path) as stream:
            parser.ParseFile(stream)
        return elements


def _read_shared_strings(stream: IO[bytes]) -> pa.Array:
    # A bytearray grows in place, whereas a concatenation of arrays would need twice the memory.
    offsets, data = bytearray(8), bytearray()
    for strings in map_in_threads(_parse_shared_strings, iter_blocks(stream, b"sst", b"si", MIB)):
        lengths = pc.binary_length(strings).fill_null(0).cast(pa.int64())
        offsets += memoryview(pc.cumulative_sum(lengths, start=len(data)).buffers()[1])[: 8 * len(strings)]
        data += arrays.get_data_buffer(strings)
    return pa.LargeStringArray.from_buffers(len(offsets) // 8 - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def _parse_shared_strings(block: bytes) -> pa.Array:
    return Tokens(block).join_texts(Tag.SHARED_STRING, Tag.TEXT)


def _declares_placeholder_results(calculation: dict[str, str]) -> bool:
    """Return whether the `calcPr` attributes are those of a library that saves 0 as the result of a formula."""
    is_incomplete = calculation.get("calcCompleted", "1") not in _TRUE_VALUES
    is_from_xlsxwriter = calculation.get("calcId") == _XLSXWRITER_CALCULATION_ID
    return calculation.get("fullCalcOnLoad") in _TRUE_VALUES and (is_incomplete or is_from_xlsxwriter)
