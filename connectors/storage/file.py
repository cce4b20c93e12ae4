"""A listed file, with sequential and random access to its content."""

import io
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import RunnerError, summarize_error
from connectors.limits import MIB
from connectors.storage.base import FileInfo, Store
from connectors.storage.compression import decompress_stream, detect_compression


class StoredFile(Struct, frozen=True):
    store: Store
    info: FileInfo
    name: str
    """Its path relative to the listed directory."""
    data: bytes | None = None
    """Its stored bytes, if they have been fetched."""

    def __reduce__(self) -> tuple[Any, ...]:
        # `data` is omitted: a worker reads the file itself.
        return StoredFile, (self.store, self.info, self.name)

    @property
    def url(self) -> str:
        return self.store.get_url(self.info.path)

    @property
    def identity(self) -> str:
        """Its URL as the state stores it."""
        return self.store.get_identity(self.info.path)

    @property
    def archive(self) -> StoredFile | None:
        """The zip archive that contains it."""
        return None

    @property
    def compression(self) -> str:
        return detect_compression(self.name)

    @property
    def is_seekable(self) -> bool:
        supports_range_reads = self.store.is_listable and self.info.size_bytes >= 0
        return not self.compression and (supports_range_reads or self.data is not None)

    def with_content(self, data: bytes) -> StoredFile:
        return replace(self, data=data)

    def with_verified_content(self, data: bytes) -> StoredFile:
        """Like `with_content`, but raise `RunnerError` if the size of `data` differs from the listed size."""
        if len(data) != self.info.size_bytes and self.store.is_listable:
            raise self._create_changed_error()
        return self.with_content(data)

    def verify_unchanged(self) -> None:
        """Raise `RunnerError` if the file's size or version has changed since it was listed."""
        if self.store.is_listable and self.store.get_file_info(self.info.path) != self.info:
            raise self._create_changed_error()

    def _create_changed_error(self) -> RunnerError:
        return RunnerError(
            "the file changed while it was being read. Run again once it is complete.", location=self.name
        )

    def open_raw(self) -> BinaryIO:
        """Open the stored bytes, without decompression."""
        return io.BytesIO(self.data) if self.data is not None else self.store.open(self.info.path, self.info.size_bytes)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the decompressed content for sequential reading."""
        with self.open_raw() as raw_stream:
            stream: Any = (
                io.BufferedReader(raw_stream, 16 * MIB) if isinstance(raw_stream, io.RawIOBase) else raw_stream
            )
            yield _ErrorTranslatingReader(decompress_stream(stream, self.compression), self)  # type: ignore[misc]

    @contextmanager
    def open_seekable(self) -> Iterator[BinaryIO]:
        """Open the decompressed content for random access, through a temporary file unless `is_seekable`."""
        if self.is_seekable:
            with self.open_raw() as raw_stream:
                yield raw_stream
            return
        from tempfile import TemporaryFile

        with self.open() as stream, TemporaryFile() as temp_file:
            shutil.copyfileobj(stream, temp_file, MIB)
            temp_file.seek(0)
            yield temp_file


def is_zip_name(name: str) -> bool:
    return name[-4:].lower() == ".zip"


def read_contents(files: Sequence[StoredFile]) -> list[bytes]:
    """Return the stored bytes of `files`, which are in one store, fetching them concurrently if that is faster."""
    if not files:
        return []
    if any(file.archive for file in files):
        return files[0].store.map_requests(_read_content, files)
    return files[0].store.read_files([file.info.path for file in files])


def _read_content(file: StoredFile) -> bytes:
    with file.open_raw() as stream:
        return stream.read()


class _ErrorTranslatingReader:
    """Converts the read errors of any codec or client library to a `RunnerError` that names the file."""

    def __init__(self, stream: BinaryIO, file: StoredFile) -> None:
        self._stream, self._file = stream, file

    def read(self, size: int = -1) -> bytes:
        try:
            return self._stream.read(size) if size >= 0 else self._stream.read()
        except RunnerError:
            raise
        except Exception as error:
            hint = "Run again."
            if self._file.compression:
                hint = "It is cut short or corrupt, or its extension does not match its compression."
            raise RunnerError(
                f"cannot read the file: {summarize_error(error).rstrip('.')}. {hint}", location=self._file.name
            ) from error
