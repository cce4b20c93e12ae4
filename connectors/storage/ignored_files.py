"""Recognizes the files that jobs, operating systems and office programs leave beside data."""

import re

_DIRECTORIES = (
    "_temporary",
    "_spark_metadata",
    "_impala_insert_staging",
    "_logs/history",
    "__macosx",
    "@eadir",
    r"\$recycle\.bin",
    "system volume information",
)
_FILES = (
    r"_success(\.crc)?",
    r"_(committed|started)_(vacuum)?[0-9]+",
    "_(common_)?metadata",
    r"(eh)?thumbs\.db",
    r"desktop\.ini",
    "icon\r",
    r"~[^/]*\.tmp",
)
_IGNORED_SEGMENT = re.compile(rf"/(?:\.|~\$|(?:{'|'.join(_DIRECTORIES)})/|(?:{'|'.join(_FILES)})\Z)")
_IGNORED_SUFFIXES = ("_$folder$", ":zone.identifier")
_DERIVED_NAME = re.compile(r"\.\w+(\.crc|~)\Z")
"""The checksum or an editor's backup of another file, such as `a.csv.crc` or `a.csv~`."""


def is_ignored_file(name: str) -> bool:
    """Return whether the file at the relative path `name` is hidden or is not data, in any letter case."""
    path = "/" + name.lower()
    if path.endswith((".crc", "~")) and _DERIVED_NAME.search(path):
        return True
    return path.endswith(_IGNORED_SUFFIXES) or _IGNORED_SEGMENT.search(path) is not None
