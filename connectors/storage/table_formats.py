"""Recognizes Delta, Iceberg and Hudi tables, whose data files include rows that have been deleted or updated."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from connectors.errors import RunnerError
from connectors.storage.base import Store

DELTA_LOG = "/_delta_log/"
_HUDI_FILE = r"_\d+-\d+-\d+_\d{14,17}\.parquet\Z"


class _Table(NamedTuple):
    root: str
    format_name: str


_METADATA = {"Delta": ("_delta_log", ""), "Iceberg": ("metadata", ".metadata.json"), "Hudi": (".hoodie", ".properties")}
"""For each format: a directory in the root of a table, and the suffix of a file in that directory."""


def validate_outside_tables(store: Store, directory: str, paths: Iterable[str], delta_roots: Collection[str]) -> None:
    """Raise `RunnerError` if one of the `paths` that were listed under `directory` is a file of a table.

    `delta_roots` has the tables whose log the listing passed. On a remote store, no others are looked for below
    `directory`, because that would take a request for each subdirectory.
    """
    samples = _sample_data_files(paths)
    ancestors = {ancestor for path in samples for ancestor in _iter_ancestors(path)}
    candidates = {
        _Table(root, "Delta")
        for root in ancestors
        if not store.is_remote or root in delta_roots or len(root) <= len(directory)
    }
    candidates |= {_Table(root.removesuffix("/data"), "Iceberg") for root in ancestors if root.endswith("/data")}
    for path in [path for path in samples if re.search(_HUDI_FILE, path)][:1]:
        candidates |= {_Table(root, "Hudi") for root in _iter_ancestors(path)}
    tables = sorted(candidates)
    for table, exists in zip(tables, store.map_requests(lambda table: _is_table(store, table), tables), strict=True):
        if exists:
            raise _create_table_error(store.get_url(table.root), table.format_name)


def validate_entries_outside_tables(archive_url: str, selected_names: Iterable[str], all_names: Iterable[str]) -> None:
    """Raise `RunnerError` if one of the `selected_names` among `all_names` of an archive is a file of a table."""
    samples = _sample_data_files(f"/{name}" for name in selected_names)
    for name in all_names if samples else ():
        for format_name, (directory, suffix) in _METADATA.items():
            root, separator, _ = f"/{name}".partition(f"/{directory}/")
            if separator and name.endswith(suffix) and any(path.startswith(f"{root}/") for path in samples):
                raise _create_table_error(archive_url + root, format_name)


def _create_table_error(url: str, format_name: str) -> RunnerError:
    return RunnerError(
        f"{url} is the root of a table in the {format_name} format. Its files also contain deleted and outdated rows, "
        'so they cannot be read directly. Export the table with a tool for that format, or set "format: binary" to '
        "copy its files."
    )


def _sample_data_files(paths: Iterable[str]) -> Sequence[str]:
    """Return one of `paths` for each directory with files that can be table data. Trino writes no extension."""
    samples = {}
    for path in paths:
        directory, _, name = path.rpartition("/")
        if directory not in samples and (name.endswith(".parquet") or "." not in name or DELTA_LOG in path):
            samples[directory] = path
    return list(samples.values())


def _iter_ancestors(path: str) -> Iterator[str]:
    while (path := posixpath.dirname(path)).strip("/"):
        yield path


def _is_table(store: Store, table: _Table) -> bool:
    directory, suffix = _METADATA[table.format_name]
    with suppress(RunnerError):  # A role may have no permission to list outside its own prefix.
        return any(info.path.endswith(suffix) for info in store.list_files(f"{table.root}/{directory}", 1))
    return False
