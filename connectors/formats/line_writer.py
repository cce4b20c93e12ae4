"""Writes formats in which each row is encoded as one string."""

from collections.abc import Callable

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.storage.base import OutputStream
from connectors.types.arrays import get_data_buffer


class LineEncoder(Struct, frozen=True):
    format_lines: Callable[[Batch], tuple[str, pa.Array]]
    """Returns the header of the file and the text of each row."""
    separator: bytes = b""
    """The prefix of each row's text, which the writer removes from the first row."""
    footer: bytes = b""

    def prepare_batch(self, batch: Batch) -> pa.Table:
        """Return a table of one column, whose name is the header."""
        header, lines = self.format_lines(batch)
        return pa.table([lines], [header])

    def encode_table(self, table: pa.Table) -> pa.Table:
        return table

    def open_writer(self, stream: OutputStream, metadata: dict[str, str]) -> _LineWriter:
        return _LineWriter(self, stream)


class _LineWriter:
    buffered_bytes = 0

    def __init__(self, encoder: LineEncoder, stream: OutputStream) -> None:
        self._encoder, self._stream = encoder, stream
        self._has_header = False
        self._bytes_to_skip = len(encoder.separator)

    def write(self, payload: pa.Table) -> None:
        if not self._has_header:
            self._stream.write(payload.schema.names[0].encode())
            self._has_header = True
        for lines in payload.column(0).chunks:
            if len(lines):
                self._stream.write(get_data_buffer(lines)[self._bytes_to_skip :])
                self._bytes_to_skip = 0

    def flush(self) -> None:
        """Do nothing, because this writer has no buffer."""

    def close(self) -> None:
        self._stream.write(self._encoder.footer)
        self._stream.close()
