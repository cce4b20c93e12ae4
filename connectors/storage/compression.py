"""Compression codecs, selected by file extension."""

from importlib import import_module
from typing import Any, BinaryIO, cast

from connectors.limits import MIB
from connectors.storage.base import OutputStream

_CODEC_MODULES = {".gz": "isal.igzip", ".zst": "compression.zstd", ".bz2": "bz2", ".xz": "lzma"}
_MIN_WRITE_BYTES = MIB // 4


def detect_compression(name: str) -> str:
    """Return the lowercase extension of `name` if it denotes a codec, and otherwise an empty string."""
    extension = name[name.rfind(".") :].lower()
    return extension if extension in _CODEC_MODULES else ""


def decompress_stream(stream: BinaryIO, compression: str) -> BinaryIO:
    return cast(BinaryIO, import_module(_CODEC_MODULES[compression]).open(stream)) if compression else stream


class CompressedOutputStream:
    """Buffers small writes to `stream`, and compresses them unless `compression` is empty."""

    def __init__(self, stream: OutputStream, compression: str) -> None:
        self.written_bytes = 0
        self._stream = stream
        self._compression = compression
        self._buffers: list[bytes | memoryview] = []
        self._buffered_bytes = 0

    def write(self, data: bytes | memoryview) -> None:
        self._buffers.append(data)
        self._buffered_bytes += len(data)
        if self._buffered_bytes >= _MIN_WRITE_BYTES:
            self._flush_buffer()

    def close(self) -> None:
        if self._buffered_bytes or not self.written_bytes:  # Even an empty file needs the codec's header.
            self._flush_buffer()
        self._stream.close()

    def _flush_buffer(self) -> None:
        """Write the buffers as one complete compressed stream. All four codecs decode concatenated streams."""
        data: Any = self._buffers[0] if len(self._buffers) == 1 else b"".join(self._buffers)
        if self._compression:
            options = {"mtime": 0} if self._compression == ".gz" else {}  # Makes the output reproducible.
            data = import_module(_CODEC_MODULES[self._compression]).compress(data, **options)
        self._stream.write(data)
        self.written_bytes += len(data)
        self._buffers = []
        self._buffered_bytes = 0
