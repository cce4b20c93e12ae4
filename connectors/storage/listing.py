"""Expands a file path, a directory or a glob to a list of files."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any
from urllib.parse import unquote, urlsplit

from connectors.errors import RunnerError
from connectors.storage.base import FileInfo, Store
from connectors.storage.file import StoredFile, is_zip_name
from connectors.storage.globs import WILDCARD, compile_exclusions, compile_glob
from connectors.storage.ignored_files import is_ignored_file
from connectors.storage.table_formats import DELTA_LOG, validate_entries_outside_tables, validate_outside_tables

_ZIP_SEGMENT_END = re.compile(r"(?i)(?<=\.zip)/")


class _FileListing(Sequence[StoredFile]):
    """Stores each file as one string, which takes a quarter of the memory of a `StoredFile`."""

    def __init__(self, store: Store, prefix: str, files: Iterable[tuple[str, FileInfo]]) -> None:
        self._store, self._prefix = store, prefix
        self._packed_files = sorted(f"{name}\0{info.size_bytes}\0{info.version}" for name, info in files)

    def __len__(self) -> int:
        return len(self._packed_files)

    def __iter__(self) -> Iterator[StoredFile]:
        return map(self._unpack_file, self._packed_files)

    def __getitem__(self, index: Any) -> Any:
        return self._unpack_file(self._packed_files[index])

    def iter_paths(self) -> Iterator[str]:
        return (self._prefix + packed[: packed.index("\0")] for packed in self._packed_files)

    def remove_directory_markers(self, names: Iterable[str]) -> None:
        """Remove those of the empty files `names` that have the name of a directory."""
        markers = set()
        for name in names:
            index = bisect_left(self._packed_files, f"{name}/")
            has_listed_child = index < len(self) and self._packed_files[index].startswith(f"{name}/")
            can_be_directory = "." not in (base_name := posixpath.basename(name)) or "=" in base_name
            if has_listed_child or (can_be_directory and any(self._store.list_files(self._prefix + name))):
                markers.add(name)
        if markers:
            self._packed_files = [packed for packed in self._packed_files if packed.partition("\0")[0] not in markers]

    def _unpack_file(self, packed: str) -> StoredFile:
        name, size_bytes, version = packed.rsplit("\0", 2)
        return StoredFile(self._store, FileInfo(self._prefix + name, int(size_bytes), version), name)


def find_files(
    store: Store, path: str, glob_filter: str | None, skip: Sequence[str] = (), *, reads_rows: bool = False
) -> Sequence[StoredFile]:
    """Return the files that match `path` and `glob_filter`, sorted by name.

    Files at or under one of the globs in `skip` are excluded, if that glob is inside the listed directory.
    A segment that ends in `.zip` leads into an archive. With `reads_rows`, an archive that matches is also replaced by
    its files, and the files of a Delta, Iceberg or Hudi table raise `RunnerError`.
    """
    is_remote_glob = store.is_remote and store.is_listable and "*" in path
    if not is_remote_glob and (file := _find_single_file(store, path)):
        is_match = compile_glob(glob_filter or "*").fullmatch(file.name)
        if is_zip_name(file.name) and (reads_rows or not is_match):
            glob = "" if is_match and is_zip_name(glob_filter or "") else glob_filter or ""
            return _list_archive(file, "", glob, reads_rows=reads_rows)
        return [file] if is_match else []
    if not store.is_listable:
        return []
    directory, glob = split_glob(store, path)
    if glob_filter:
        glob = posixpath.join(glob, glob_filter)
    for separator in _ZIP_SEGMENT_END.finditer(f"{directory}/"):
        if file := _find_single_file(store, directory[: separator.start()]):
            return _list_archive(file, directory[separator.end() :], glob, reads_rows=reads_rows)
    return _list_directory(store, directory, glob, skip, reads_rows=reads_rows)


def split_glob(store: Store, path: str) -> tuple[str, str]:
    """Split `path` before its first segment with a wildcard. The name of an existing directory is taken literally."""
    segments = path.split("/")
    for index, segment in enumerate(segments):
        if WILDCARD.search(segment) and not store.is_directory("/".join(segments[: index + 1])):
            return "/".join(segments[:index]) or "/", "/".join(segments[index:])
    return path, ""


def _find_single_file(store: Store, path: str) -> StoredFile | None:
    info = store.get_file_info(path)
    if not store.is_listable:
        return info and StoredFile(store, info, posixpath.basename(unquote(urlsplit(path).path)))
    if not info or (store.is_remote and not info.size_bytes and any(store.list_files(path))):
        return None
    return StoredFile(store, info, posixpath.basename(path))


def _list_directory(
    store: Store, directory: str, glob: str, skip: Sequence[str], *, reads_rows: bool
) -> Sequence[StoredFile]:
    depth = glob.count("/") + 1 if glob and "**" not in glob else None
    prefix = directory.rstrip("/") + "/"
    include_pattern = compile_glob(glob or "**")
    archive_glob, *entry_globs = _ZIP_SEGMENT_END.split(glob, maxsplit=1)
    archive_pattern = compile_glob(archive_glob or "**") if entry_globs or reads_rows else None
    exclude_pattern = compile_exclusions(entry.removeprefix(prefix) for entry in skip if entry.startswith(prefix))
    archives: list[StoredFile] = []
    empty_names: list[str] = []
    delta_roots: set[str] = set()

    def iter_plain_files() -> Iterator[tuple[str, FileInfo]]:
        for info in store.list_files(directory, depth):
            if DELTA_LOG in info.path:
                delta_roots.add(info.path.partition(DELTA_LOG)[0])
            name = info.path[len(prefix) :]
            is_archive = archive_pattern and is_zip_name(name) and archive_pattern.fullmatch(name)
            if (
                not (is_archive or include_pattern.fullmatch(name))
                or is_ignored_file(name)
                or exclude_pattern.match(name)
            ):
                continue
            if is_archive:
                archives.append(StoredFile(store, info, name))
                continue
            if not info.size_bytes and store.is_remote:
                empty_names.append(name)
            yield name, info

    listing = _FileListing(store, prefix, iter_plain_files())
    listing.remove_directory_markers(empty_names)
    if reads_rows:
        validate_outside_tables(store, directory, listing.iter_paths(), delta_roots)
    if not archives:
        return listing
    entry_lists = store.map_requests(
        lambda file: _list_archive(file, "", "".join(entry_globs), _get_entry_prefix(file.name), reads_rows=reads_rows),
        archives,
    )
    files = sorted([*listing, *chain.from_iterable(entry_lists)], key=lambda file: file.name)
    for file, next_file in pairwise(files):
        if file.name == next_file.name:
            raise RunnerError(f'{file.url} and {next_file.url} would both be "{file.name}". Rename one of them.')
    return files


def _get_entry_prefix(archive_name: str) -> str:
    """Return the directory name of an archive. That of `day=1.zip` is `day=1/`, which keeps its partition value."""
    return f"{archive_name[:-4] if '=' in posixpath.basename(archive_name) else archive_name}/"


def _list_archive(
    file: StoredFile, path: str, glob: str, name_prefix: str = "", *, reads_rows: bool
) -> Sequence[StoredFile]:
    """Return the entry `path` of the archive `file`, or else the entries under `path` that match `glob`."""
    from connectors.storage.zip_archive import list_entries

    pattern, prefix = compile_glob(glob or "**"), f"{path}/" if path else ""

    def select_names(entry_names: Sequence[str]) -> dict[str, str]:
        if path in entry_names:
            return {path: name} if pattern.fullmatch(name := posixpath.basename(path)) else {}
        names = {
            entry_name: name_prefix + name
            for entry_name in entry_names
            if entry_name.startswith(prefix)
            and pattern.fullmatch(name := entry_name[len(prefix) :])
            and not is_ignored_file(name)
        }
        if reads_rows:
            validate_entries_outside_tables(file.url, names, entry_names)
        return names

    return sorted(list_entries(file, select_names), key=lambda entry: entry.name)
