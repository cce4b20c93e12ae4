"""Decompresses one entry of a zip archive in bounded memory, and verifies its size and checksum.

`zipfile` would parse the whole central directory for each entry, and does not bound the output of most codecs.
"""

import io
import struct
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from isal import igzip_lib, isal_zlib

from connectors.errors import RunnerError, summarize_error
from connectors.limits import MIB

_STORED, _DEFLATE, _BZIP2, _LZMA, _ZSTANDARD = SUPPORTED_METHODS = (0, 8, 12, 14, 93)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_LZMA_HEADER_BYTES = 9
_READ_BYTES = 8 * MIB


class EntryLocation(NamedTuple):
    """What the central directory records of an entry."""

    start: int
    """The offset of its local header."""
    end: int
    """The offset of the next entry. Nothing beyond it is read, so entries cannot share compressed data."""
    method: int
    size_bytes: int
    checksum: int
    recorded_name: str
    """It must equal the name in the local header."""


class EntryStream(io.RawIOBase):
    def __init__(self, read_range: Callable[[int, int], bytes], location: EntryLocation, name: str) -> None:
        """`read_range` returns the bytes of the archive between two offsets. `name` is for error messages."""
        self._read_range, self._location, self._name = read_range, location, name
        self._offset, self._remaining_bytes, self._checksum = location.start, location.size_bytes, 0
        self._decompressor: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._remaining_bytes:
            return 0
        try:
            data = self._decompress(min(len(buffer), self._remaining_bytes))
        except RunnerError:
            raise
        except Exception as error:  # Each codec has its own exception class.
            raise self._create_damaged_error(summarize_error(error)) from error
        self._remaining_bytes -= len(data)
        self._checksum = isal_zlib.crc32(data, self._checksum)
        if not self._remaining_bytes and self._checksum != self._location.checksum:
            raise self._create_damaged_error("its checksum does not match")
        buffer[: len(data)] = data
        return len(data)

    def _decompress(self, max_bytes: int) -> bytes:
        compressed = b"" if self._decompressor else self._start_decompressor()
        while not self._decompressor.eof:
            data: bytes = self._decompressor.decompress(compressed, max_bytes)
            if data:
                return data
            if not (compressed := self._read_chunk()):
                break
        raise EOFError("it is shorter than its recorded size")

    def _start_decompressor(self) -> bytes:
        """Create the decompressor, and return its first input."""
        chunk = self._read_chunk()
        signature, name_bytes, extra_bytes = _LOCAL_HEADER.unpack_from(chunk)
        name = chunk[_LOCAL_HEADER.size : _LOCAL_HEADER.size + name_bytes]
        has_same_name = self._location.recorded_name in (name.decode(errors="replace"), name.decode("cp437"))
        if signature != b"PK\x03\x04" or not has_same_name:
            raise ValueError("its header is invalid")
        compressed = chunk[_LOCAL_HEADER.size + name_bytes + extra_bytes :]
        self._decompressor = _create_decompressor(self._location.method)
        if self._location.method == _LZMA:  # Converts its header to that of a .lzma file of unknown size.
            return compressed[4:_LZMA_HEADER_BYTES] + b"\xff" * 8 + compressed[_LZMA_HEADER_BYTES:]
        return compressed

    def _read_chunk(self) -> bytes:
        start, self._offset = self._offset, min(self._offset + _READ_BYTES, self._location.end)
        return self._read_range(start, self._offset) if start < self._offset else b""

    def _create_damaged_error(self, cause: str) -> RunnerError:
        return RunnerError(
            f"cannot read the file from its zip archive: {cause.rstrip('.')}. "
            "The archive is damaged, or it changed during the run. Replace it and run again.",
            location=self._name,
        )


class _IdentityDecompressor:
    eof = False

    def __init__(self) -> None:
        self._stream = io.BytesIO()

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if data:
            self._stream = io.BytesIO(data)
        return self._stream.read(max_length)


def _create_decompressor(method: int) -> Any:
    if method == _STORED:
        return _IdentityDecompressor()
    if method == _DEFLATE:
        return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    if method == _BZIP2:
        return import_module("bz2").BZ2Decompressor()
    if method == _LZMA:
        return import_module("lzma").LZMADecompressor()
    return import_module("compression.zstd").ZstdDecompressor()
