"""Presents a text file as UTF-8. Its encoding is that of its byte order mark, else the configured one, else UTF-8."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
from msgspec import Struct

from connectors.errors import RunnerError
from connectors.limits import MIB
from connectors.storage.file import StoredFile

NOT_UTF8 = 'the text is not UTF-8. Set "encoding", for example to cp1252, on a source of only such files.'
_BOM_PROBE_BYTES = 4
_MIN_READ_BYTES = 8
"""Enough for a whole character, so that a decoder returns no text only at the end of the file."""


class TextFile(Struct, frozen=True):
    """The content of a file as UTF-8 without a byte order mark. All offsets refer to that content."""

    file: StoredFile
    configured_encoding: str | None
    content_offset: int | None
    """Where the content starts in a local UTF-8 file. None if the file must be read sequentially."""

    @staticmethod
    def from_file(file: StoredFile, configured_encoding: str | None) -> TextFile:
        if file.store.is_remote or not file.is_seekable or file.data is not None:
            return TextFile(file, configured_encoding, None)
        with file.open_raw() as stream:
            encoding, bom_length = _resolve_encoding(stream.read(_BOM_PROBE_BYTES), configured_encoding)
        return TextFile(file, configured_encoding, bom_length if is_default_encoding(encoding) else None)

    @contextmanager
    def open(self) -> Iterator[Callable[[int], bytes]]:
        """Yield a function that reads approximately the given number of bytes, and returns none only at the end."""
        with self.file.open() as stream:
            prefix = stream.read(_BOM_PROBE_BYTES)
            encoding, bom_length = _resolve_encoding(prefix, self.configured_encoding)
            decoder = None if is_default_encoding(encoding) else codecs.getincrementaldecoder(encoding)()
            unread = prefix[bom_length:]

            def read(size_bytes: int) -> bytes:
                nonlocal unread
                data, unread = unread + stream.read(max(size_bytes, _MIN_READ_BYTES)), b""
                try:
                    return decoder.decode(data, final=not data).encode() if decoder else data
                except UnicodeError:
                    message = f'the text is not valid {encoding}. Set "encoding" on the source to that of the file.'
                    raise RunnerError(message, location=self.file.name) from None

            yield read

    def read_prefix(self, size_bytes: int) -> bytes:
        with self.open() as read:
            data = read(size_bytes)
            while len(data) < size_bytes and (chunk := read(size_bytes)):
                data += chunk
            return data[:size_bytes]

    def read_range(self, start: int, end: int) -> bytes:
        if self.content_offset is not None:
            with self.file.open_raw() as stream:
                stream.seek(self.content_offset + start)
                return stream.read(end - start)
        with self.open() as read:
            offset, chunks = 0, []
            while offset < end and (chunk := read(4 * MIB)):
                chunks.append(chunk[max(0, start - offset) : end - offset])
                offset += len(chunk)
            return b"".join(chunks)


def is_default_encoding(encoding: str | None) -> bool:
    return encoding is None or codecs.lookup(encoding).name == "utf-8"


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or pa.array([data], pa.binary()).cast(pa.string()) is not None
    except pa.ArrowInvalid:
        return False


def is_binary_or_utf16(prefix: bytes) -> bool:
    """Return whether the decoded `prefix` of a file has too many NUL bytes to be text in the resolved encoding."""
    return prefix[:16].count(0) > 2


def _resolve_encoding(prefix: bytes, configured_encoding: str | None) -> tuple[str, int]:
    """Return the encoding of a file that starts with `prefix`, and the number of bytes to skip before decoding."""
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16", 0  # The decoder reads the byte order from the mark.
    if prefix.startswith(codecs.BOM_UTF8):
        return "utf-8", len(codecs.BOM_UTF8)
    return configured_encoding or "utf-8", 0
