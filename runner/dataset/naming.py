"""Converts between file names and table names. A result never depends on the other members of the dataset."""

import re
import unicodedata
from hashlib import sha256

_MAX_TABLE_NAME_BYTES = 63
_HASH_LENGTH = 8


def to_table_name(source_filename: str) -> str:
    """Return a lowercase identifier. One above `_MAX_TABLE_NAME_BYTES` is truncated and gets a hash suffix."""
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", source_filename).lower()).strip("_") or "t"
    name = f"t_{name}" if name[0].isdigit() else name
    encoded = name.encode(errors="replace")
    if len(encoded) <= _MAX_TABLE_NAME_BYTES:
        return name
    prefix = encoded[: _MAX_TABLE_NAME_BYTES - _HASH_LENGTH - 1].decode(errors="ignore")
    return f"{prefix}_{sha256(encoded).hexdigest()[:_HASH_LENGTH]}"


def qualify_table_name(schema: str, table: str) -> str:
    return f"{schema}__{table}"


def to_file_name(table: str) -> str:
    """Return a CSV file name for `table`."""
    return to_path_segment(table) + ".csv"


def to_path_segment(name: str) -> str:
    """Replace the characters that a file name cannot contain, and a leading dot, because sources skip hidden files."""
    return re.sub(r'[/\\:*?"<>|\x00-\x1f]|^\.', "_", name)
