"""Walks a JSON document of any size, holding only a window of its text in memory."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from connectors.errors import RunnerError
from connectors.formats.json.grammar import VALUE, describe_syntax_error, find_item_boundary, skip_space
from connectors.formats.json.records import find_syntax_error
from connectors.formats.text_blocks import count_line_breaks
from connectors.limits import MAX_RECORD_BYTES, RECORD_TOO_LARGE

_PEEK_BYTES = 1024


class Span(NamedTuple):
    offset: int
    line_number: int
    data: bytes


class JsonScanner:
    """Validates the punctuation that it consumes. The values that it returns have only balanced brackets."""

    def __init__(self, read: Callable[[int], bytes], file_name: str, window_bytes: int) -> None:
        self._read, self._file_name, self._window_bytes = read, file_name, window_bytes
        self._buffer, self._index = b"", 0
        self._offset, self._line_number = 0, 1
        self._is_exhausted = False

    def peek_byte(self) -> bytes:
        """Skip whitespace, and return the next byte without consuming it. At the end of the file, return no byte."""
        while (end := skip_space(self._buffer, self._index)) == len(self._buffer) and not self._is_exhausted:
            if end > self._index:  # A final CR remains, because it may be part of a CRLF.
                self._consume_until(end - self._buffer.endswith(b"\r"))
            self._fill_buffer(self._window_bytes + 1)
        if end > self._index:
            self._consume_until(end)
        return self._buffer[self._index : self._index + 1]

    def peek_window(self) -> bytes:
        """Return the next bytes without consuming them."""
        self._fill_buffer(_PEEK_BYTES)
        return self._buffer[self._index : self._index + _PEEK_BYTES]

    def try_read_value(self) -> Span | None:
        """Consume and return the next value, unless it is an array or an object that does not end in the window."""
        if self.peek_byte() not in (b"[", b"{"):
            return self._read_value()
        self._fill_buffer(self._window_bytes)
        match = VALUE.match(self._buffer, self._index)
        return match and self._consume_until(match.end())

    def iter_keys(self) -> Iterator[str]:
        """Consume an object and yield its keys. The caller consumes the value of each."""
        for _ in self.iter_elements(b"{", b"}"):
            if self.peek_byte() != b'"':
                raise self.create_syntax_error()
            text = self._read_value().data
            if message := find_syntax_error(text, allows_nan=False, subject="a key"):
                raise self.create_error(message)
            self._consume_byte(b":")
            yield msgspec.json.decode(text)

    def iter_elements(self, opening: bytes = b"[", closing: bytes = b"]") -> Iterator[None]:
        """Consume the brackets and commas of a container, and yield wherever the caller must consume an element."""
        self._consume_byte(opening)
        if self.peek_byte() != closing:
            yield
            while self.peek_byte() != closing:
                self._consume_byte(b",")
                yield
        self._consume_byte(closing)

    def read_leading_items(self, max_bytes: int = MAX_RECORD_BYTES) -> Span:
        """Consume items of the current array with their commas, up to `max_bytes`, and never its last item."""
        self._fill_buffer(self._window_bytes)
        end = self._index + min(max_bytes, self._window_bytes)
        return self._consume_until(find_item_boundary(self._buffer, self._index, end))

    def iter_item_spans(self) -> Iterator[Span]:
        """Consume an array, and yield its items in spans that each end with a comma or with the closing bracket."""
        self._consume_byte(b"[")
        if self.peek_byte() == b"]":
            yield self._consume_byte(b"]")
            return
        max_bytes = _PEEK_BYTES  # A short array must not cost a search of the whole window.
        while True:
            leading = self.read_leading_items(max_bytes)
            max_bytes = min(16 * max_bytes, self._window_bytes)
            data = leading.data + self._read_value(with_delimiter=True).data
            yield leading._replace(data=data)
            if data.endswith(b"]"):
                return

    def create_error(self, message: str, line_number: int | None = None) -> RunnerError:
        return RunnerError(message, location=f"{self._file_name}:{line_number or self._line_number}")

    def create_syntax_error(self) -> RunnerError:
        self.peek_byte()
        return self.create_error(describe_syntax_error(self._buffer[self._index :], "JSON"))

    def _read_value(self, *, with_delimiter: bool = False) -> Span:
        """Consume the next value with any whitespace before it, and optionally the comma or bracket after it."""
        window_bytes = self._window_bytes
        while True:
            self._fill_buffer(window_bytes)
            start = skip_space(self._buffer, self._index)
            match = VALUE.match(self._buffer, start)
            end = skip_space(self._buffer, match.end()) if match and with_delimiter else match and match.end()
            # A number that ends with the buffer may continue.
            if end and (end < len(self._buffer) or self._is_exhausted):
                if with_delimiter and not self._buffer.startswith((b",", b"]"), end):
                    raise self.create_syntax_error()
                return self._consume_until(end + with_delimiter)
            if self._is_exhausted or self._buffer.startswith((b",", b"]", b"}"), start):
                raise self.create_syntax_error()
            if window_bytes > MAX_RECORD_BYTES:
                self.peek_byte()
                raise self.create_error(RECORD_TOO_LARGE)
            window_bytes = min(4 * window_bytes, MAX_RECORD_BYTES + 1)

    def _consume_byte(self, expected: bytes) -> Span:
        if self.peek_byte() != expected:
            raise self.create_syntax_error()
        return self._consume_until(self._index + 1)

    def _consume_until(self, end: int) -> Span:
        span = Span(self._offset, self._line_number, self._buffer[self._index : end])
        self._index = end
        self._offset += len(span.data)
        self._line_number += count_line_breaks(span.data)
        return span

    def _fill_buffer(self, min_bytes: int) -> None:
        """Read until the buffer has `min_bytes` unconsumed bytes, or the rest of the file."""
        while len(self._buffer) - self._index < min_bytes and not self._is_exhausted:
            chunk = self._read(max(self._window_bytes, min_bytes - len(self._buffer) + self._index))
            self._buffer, self._index = self._buffer[self._index :] + chunk, 0
            self._is_exhausted = not chunk
