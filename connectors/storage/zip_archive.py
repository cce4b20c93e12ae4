"""Presents the entries of a zip archive as files."""

import io
import os
import shutil
import stat
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from tempfile import TemporaryFile
from typing import Any, BinaryIO, cast

from msgspec import Struct, field

from connectors.errors import RunnerError, summarize_error, truncate_value
from connectors.limits import MAX_ZIP_EXPANSION_RATIO, MIB, MIN_ZIP_EXPANSION_LIMIT_BYTES
from connectors.storage.base import FileInfo
from connectors.storage.file import StoredFile
from connectors.storage.zip_stream import SUPPORTED_METHODS, EntryLocation, EntryStream

_ENCRYPTED_FLAG = 1
_MAX_HEADER_BYTES = 30 + 2 * 0xFFFF
_MAX_END_RECORD_BYTES = 22 + 0xFFFF
_ZIP64_ENTRY_COUNT = 0xFFFF
_EXTRACT_HINT = 'Extract it and read the directory, or set "format: binary" to copy the archive.'


class ZipArchive(Struct, frozen=True):
    file: StoredFile
    listing_id: bytes = field(default_factory=lambda: os.urandom(8))
    """Keeps a later run in the same process from using this run's download."""

    def read_range(self, start: int, end: int) -> bytes:
        if not self.file.is_seekable:
            return os.pread(_download_archive(self).fileno(), end - start, start)
        with self.file.open_raw() as stream, self.file.store.translate_errors("read", self.file.info.path):
            stream.seek(start)
            return stream.read(end - start)

    def read_directory(self) -> tuple[list[zipfile.ZipInfo], int]:
        """Return the entries in the order of their offsets, and the size of the archive."""
        with self._open_seekable() as stream:
            try:
                entries = _read_central_directory(stream)
            except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
                raise self.create_error(
                    f"cannot read the zip archive: {summarize_error(error).rstrip('.')}. It is truncated, damaged or "
                    'not a zip archive. Replace it, or set "format: binary" to copy it.'
                ) from None
            return sorted(entries, key=lambda entry: entry.header_offset), stream.seek(0, os.SEEK_END)

    def create_error(self, message: str) -> RunnerError:
        return RunnerError(message, location=self.file.name)

    @contextmanager
    def _open_seekable(self) -> Iterator[BinaryIO]:
        if not self.file.is_seekable:
            yield _download_archive(self)
            return
        with self.file.open_raw() as stream:
            yield stream


class ZipEntryFile(StoredFile, frozen=True, kw_only=True):
    """A file in an archive. Its `info.path` is the path of the archive followed by `entry_name`."""

    zip_archive: ZipArchive
    entry_name: str
    location: EntryLocation

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_entry_file, (self.zip_archive, self.entry_name, self.location, self.name)

    @property
    def archive(self) -> StoredFile:
        return self.zip_archive.file

    @property
    def url(self) -> str:
        return f"{self.archive.url}/{self.entry_name}"

    @property
    def identity(self) -> str:
        return f"{self.archive.identity}/{self.entry_name}"

    @property
    def is_seekable(self) -> bool:
        return self.data is not None and not self.compression

    def verify_unchanged(self) -> None:
        """Do nothing, because every read verifies the checksum that was listed."""

    def open_raw(self) -> BinaryIO:
        if self.data is not None:
            return io.BytesIO(self.data)
        return cast(BinaryIO, io.BufferedReader(EntryStream(self.zip_archive.read_range, self.location, self.name)))


def list_entries(file: StoredFile, select_names: Callable[[Sequence[str]], Mapping[str, str]]) -> list[ZipEntryFile]:
    """Return files of the archive `file`. Raises `RunnerError` if one of them cannot be read.

    `select_names` receives the names of all entries, and maps those to return to their names in the listing.
    """
    archive = ZipArchive(file)
    all_entries, archive_bytes = archive.read_directory()
    ends = [*(entry.header_offset for entry in all_entries), archive_bytes][1:]
    entries = [
        (_normalize_name(archive, entry.filename), entry, end)
        for entry, end in zip(all_entries, ends, strict=True)
        if entry.file_size or not (entry.filename.endswith(("/", "\\")) or stat.S_ISDIR(entry.external_attr >> 16))
    ]
    listed_names = select_names([name for name, _, _ in entries])
    files: dict[str, ZipEntryFile] = {}
    for name, entry, end in entries:
        if name not in listed_names:
            continue
        if problem := "appears twice" if name in files else find_entry_problem(entry):
            raise archive.create_error(f"the zip archive's entry {truncate_value(name)} {problem}. {_EXTRACT_HINT}")
        files[name] = _create_entry_file(archive, name, locate_entry(entry, end), listed_names[name])
    _validate_expansion(archive, archive_bytes, sum(file.info.size_bytes for file in files.values()))
    return list(files.values())


def locate_entry(entry: zipfile.ZipInfo, max_offset: int = sys.maxsize) -> EntryLocation:
    """Return the location of `entry`, which ends at `max_offset` at the latest."""
    end = min(max_offset, entry.header_offset + _MAX_HEADER_BYTES + entry.compress_size)
    return EntryLocation(entry.header_offset, end, entry.compress_type, entry.file_size, entry.CRC, entry.orig_filename)


def _read_central_directory(stream: BinaryIO) -> list[zipfile.ZipInfo]:
    """Return the entries. Unlike `zipfile`, raise `BadZipFile` if their number is not the recorded one."""
    try:
        entries = zipfile.ZipFile(stream, metadata_encoding="utf-8").infolist()
    except UnicodeDecodeError:  # macOS writes UTF-8 names without the flag, and the format's default is cp437.
        entries = zipfile.ZipFile(stream).infolist()
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _MAX_END_RECORD_BYTES))
    end_record = stream.read().rpartition(b"PK\x05\x06")[2]
    if int.from_bytes(end_record[6:8], "little") not in (len(entries) % 0x10000, _ZIP64_ENTRY_COUNT):
        raise zipfile.BadZipFile("its directory lacks entries")
    return entries


def _validate_expansion(archive: ZipArchive, archive_bytes: int, expanded_bytes: int) -> None:
    if expanded_bytes > max(MIN_ZIP_EXPANSION_LIMIT_BYTES, MAX_ZIP_EXPANSION_RATIO * archive_bytes):
        raise archive.create_error(
            f"the zip archive expands from {archive_bytes:,} to {expanded_bytes:,} bytes. The limit is "
            f"{MAX_ZIP_EXPANSION_RATIO} times its size, or {MIN_ZIP_EXPANSION_LIMIT_BYTES // MIB:,} MiB "
            f"if that is more. {_EXTRACT_HINT}"
        )


def _create_entry_file(archive: ZipArchive, entry_name: str, location: EntryLocation, name: str) -> ZipEntryFile:
    version = f"{location.size_bytes:x}.{location.checksum:x}.{archive.file.info.version}"
    info = FileInfo(f"{archive.file.info.path}/{entry_name}", location.size_bytes, version)
    return ZipEntryFile(archive.file.store, info, name, zip_archive=archive, entry_name=entry_name, location=location)


def _normalize_name(archive: ZipArchive, name: str) -> str:
    """Return `name` as a relative path with `/` as the separator. Raises if it would lead out of the archive."""
    segments = [segment for segment in name.replace("\\", "/").split("/") if segment not in ("", ".")]
    if not segments or ".." in segments:
        message = f"the zip archive's entry {truncate_value(name)} is not a path inside the archive. {_EXTRACT_HINT}"
        raise archive.create_error(message)
    return "/".join(segments)


def find_entry_problem(entry: zipfile.ZipInfo) -> str | None:
    if entry.flag_bits & _ENCRYPTED_FLAG:
        return "is encrypted"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "is a symbolic link"
    if entry.compress_type not in SUPPORTED_METHODS:
        method = zipfile.compressor_names.get(entry.compress_type, entry.compress_type)  # type: ignore[attr-defined]
        return f"has the unsupported compression method {method}"
    if entry.header_offset < 0 or (entry.CRC and not entry.file_size):
        return "is damaged"
    return None


@lru_cache(maxsize=4)
def _download_archive(archive: ZipArchive) -> BinaryIO:
    """Return a temporary copy of an archive that has no random access. Forked workers share it."""
    temp_file = TemporaryFile()  # noqa: SIM115 - It is closed when the cache drops it.
    with archive.file.open() as stream:
        shutil.copyfileobj(stream, temp_file, MIB)
    temp_file.flush()
    return temp_file
