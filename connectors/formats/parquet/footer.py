"""Operations on the Parquet footer that pyarrow does not offer. The field ids are those of parquet.thrift."""

from typing import Any, cast

import pyarrow as pa

from connectors.formats.parquet.thrift import BINARY, I64, LIST, STRUCT, ThriftStruct, decode_struct, encode_struct
from connectors.storage.base import OutputStream

_MAGIC = b"PAR1"
_TRAILER_BYTES = 8
"""The footer's length and the magic number."""
_FILE_ROW_COUNT, _FILE_ROW_GROUPS, _FILE_METADATA = 3, 4, 5
_GROUP_COLUMNS, _GROUP_OFFSET, _GROUP_ORDINAL = 1, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
_PAGE_OFFSETS = (9, 10, 11)
_TYPE_DEFINED_ORDER = encode_struct({1: (STRUCT, {})})


def has_type_defined_order(metadata: Any) -> bool:
    """Return whether `metadata`, a `FileMetaData`, declares that all statistics are ordered by their logical types."""
    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    # `column_orders` is the last field of an unencrypted footer; decoding all the others in Python would be slow.
    footer: bytes = sink.getvalue().to_pybytes()[:-_TRAILER_BYTES]
    return footer.endswith(_TYPE_DEFINED_ORDER * metadata.num_columns + b"\0")


class RowGroupConcatenator:
    """Concatenates Parquet files of one schema without decoding them, so that they can be encoded in parallel.

    Pages contain no file offsets, so only the footer changes.
    """

    def __init__(self, stream: OutputStream, metadata: dict[str, str]) -> None:
        self._stream, self._metadata = stream, metadata
        self._first_footer = b""
        self._encoded_row_groups: list[bytes] = []  # Stays empty while there is only one file.
        self._row_count = 0
        self._offset = len(_MAGIC)

    @property
    def is_empty(self) -> bool:
        return not self._first_footer

    def append_file(self, file: pa.Buffer) -> None:
        data = memoryview(file).cast("B")
        footer_length = int.from_bytes(data[-_TRAILER_BYTES : -len(_MAGIC)], "little")
        footer_start = len(data) - _TRAILER_BYTES - footer_length
        footer = bytes(data[footer_start:-_TRAILER_BYTES])
        if self.is_empty:
            self._first_footer = footer
            self._stream.write(data[:footer_start])
        else:
            if not self._encoded_row_groups:
                self._add_row_groups(self._first_footer, 0)
            self._add_row_groups(footer, self._offset - len(_MAGIC))
            self._stream.write(data[len(_MAGIC) : footer_start])
        self._offset += footer_start - len(_MAGIC)

    def close(self) -> None:
        footer = self._first_footer
        if self._encoded_row_groups or self._metadata:
            fields = decode_struct(footer)
            if self._encoded_row_groups:
                fields[_FILE_ROW_COUNT] = (I64, self._row_count)
                fields[_FILE_ROW_GROUPS] = (LIST, (STRUCT, self._encoded_row_groups))
            for key, value in self._metadata.items():
                _get_items(fields, _FILE_METADATA).append({1: (BINARY, key.encode()), 2: (BINARY, value.encode())})
            footer = encode_struct(fields)
        self._stream.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
        self._stream.close()

    def _add_row_groups(self, footer: bytes, offset_delta: int) -> None:
        """Record the row groups of `footer`, with `offset_delta` added to their file offsets."""
        fields = decode_struct(footer)
        self._row_count += fields[_FILE_ROW_COUNT][1]
        for row_group in _get_items(fields, _FILE_ROW_GROUPS):
            row_group.pop(_GROUP_ORDINAL, None)
            _add_offset_delta(row_group, (_GROUP_OFFSET,), offset_delta)
            for chunk in _get_items(row_group, _GROUP_COLUMNS):
                _add_offset_delta(chunk, (_CHUNK_OFFSET,), offset_delta)
                _add_offset_delta(chunk[_CHUNK_METADATA][1], _PAGE_OFFSETS, offset_delta)
            self._encoded_row_groups.append(encode_struct(row_group))


def _get_items(fields: ThriftStruct, field_id: int) -> list[ThriftStruct]:
    _, (_, items) = fields[field_id]
    return cast(list[ThriftStruct], items)


def _add_offset_delta(fields: ThriftStruct, field_ids: tuple[int, ...], offset_delta: int) -> None:
    for field_id in field_ids:
        if field_id in fields and fields[field_id][1]:
            fields[field_id] = (I64, fields[field_id][1] + offset_delta)
