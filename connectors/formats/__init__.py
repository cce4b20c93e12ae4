"""The registry of file formats. To add one, write a module that implements `FormatModule` and add it to `FORMATS`."""

from functools import cache, lru_cache
from importlib import import_module
from typing import Literal, cast

from msgspec import Struct

from connectors.formats.base import Encoder, FormatModule
from connectors.storage.compression import detect_compression


class FileFormat(Struct, frozen=True):
    """The capabilities of a format. Its module is imported on first use."""

    module: str
    is_typed: bool = False
    """Whether its columns are read with their final types."""
    has_dynamic_schema: bool = False
    """Whether each record may have different fields."""
    has_header: bool = False
    """Whether a valid file has column names even without rows, and untyped text below them."""
    is_self_compressed: bool = False
    """Whether its output takes no compression extension."""
    is_zip_archive: bool = False
    """Whether a file may contain several tables, so that it has no single row count. See `list_sheets`."""
    is_whole_file: bool = False
    """Whether each file is one row, with fixed columns. Such a format is never detected from an extension."""
    output_format: str | None = None
    """For a read-only format: the format in which its rows are written by default."""
    alias_of: str | None = None
    """The format for which this is another name."""
    compression_ratio: int = 1
    """An estimate of its decoded size divided by its stored size."""
    releases_gil: bool = False
    """Whether Arrow does all the work of its encoder."""
    supports_concatenation: bool = False
    """Whether its module implements `find_concatenation_header`."""
    has_row_groups: bool = False
    """Whether its module implements the row group functions, and uses the predicate and the limit of a request."""


FORMATS = {
    "jsonl": FileFormat("json.lines", has_dynamic_schema=True, supports_concatenation=True),
    "ndjson": FileFormat("json.lines", has_dynamic_schema=True, supports_concatenation=True, alias_of="jsonl"),
    "json": FileFormat("json.format", has_dynamic_schema=True),
    "csv": FileFormat("csv.format", has_header=True, supports_concatenation=True),
    "tsv": FileFormat("csv.format", has_header=True, supports_concatenation=True),
    "parquet": FileFormat(
        "parquet.format",
        is_typed=True,
        is_self_compressed=True,
        compression_ratio=4,
        releases_gil=True,
        has_row_groups=True,
    ),
    "arrow": FileFormat("arrow_ipc", is_typed=True, is_self_compressed=True),
    "xlsx": FileFormat("excel.format", is_zip_archive=True, output_format="csv", compression_ratio=4),
    "text": FileFormat("text", is_typed=True, is_whole_file=True, output_format="jsonl"),
}

_WRITABLE_NAMES = [name for name, file_format in FORMATS.items() if file_format.output_format is None]
ReadFormat = Literal[*FORMATS]  # type: ignore[valid-type]
WriteFormat = Literal[*_WRITABLE_NAMES]  # type: ignore[valid-type]


def split_extension(file_name: str) -> tuple[str, str, str]:
    """Return the stem, the format extension and the compression extension of `file_name`, in their letter case."""
    end = len(file_name) - len(detect_compression(file_name))
    stem, dot, extension = file_name[:end].rpartition(".")
    if not dot or "/" in extension or not stem or stem.endswith("/"):
        return file_name[:end], "", file_name[end:]
    return stem, dot + extension, file_name[end:]


@lru_cache(maxsize=4096)
def detect_format(file_name: str) -> str | None:
    """Return the name of the format that the extension of `file_name` indicates, or None."""
    extension = split_extension(file_name)[1][1:].lower()
    return extension if extension in FORMATS and not FORMATS[extension].is_whole_file else None


def is_same_format(left: str | None, right: str | None) -> bool:
    return _resolve_alias(left) == _resolve_alias(right)


@cache
def load_format_module(format_name: str) -> FormatModule:
    return cast(FormatModule, import_module(f"{__name__}.{FORMATS[format_name].module}"))


def load_encoder(format_name: str) -> Encoder:
    return load_format_module(format_name).create_encoder(format_name)


def _resolve_alias(format_name: str | None) -> str | None:
    if format_name in FORMATS:
        return FORMATS[format_name].alias_of or format_name
    return format_name
