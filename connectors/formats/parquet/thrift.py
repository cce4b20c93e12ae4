"""Decodes and encodes structs in Thrift's compact protocol, without a schema."""

from typing import Any

_BOOLEAN_FALSE, _BYTE, I64, _DOUBLE, BINARY, LIST, STRUCT = 2, 3, 6, 7, 8, 9, 12
_MAX_NIBBLE = 15

type ThriftStruct = dict[int, tuple[int, Any]]
"""Maps a field id to its type id and value. The value of a list is its item type id and its items."""


def decode_struct(data: bytes) -> ThriftStruct:
    fields: ThriftStruct = _read_value(data, 0, STRUCT)[0]
    return fields


def encode_struct(fields: ThriftStruct) -> bytes:
    """Encode `fields`. A nested struct may be given as `bytes` that are encoded already."""
    buffer = bytearray()
    _write_value(buffer, STRUCT, fields)
    return bytes(buffer)


def _read_value(data: bytes, offset: int, type_id: int) -> tuple[Any, int]:
    """Return the value at `offset`, and the offset after it."""
    if type_id == STRUCT:
        fields: ThriftStruct = {}
        field_id = 0
        while header := data[offset]:
            id_delta, field_type, value = header >> 4, header & 15, None
            if id_delta:
                field_id, offset = field_id + id_delta, offset + 1
            else:
                field_id, offset = _read_value(data, offset + 1, I64)
            if field_type > _BOOLEAN_FALSE:  # The value of a boolean field is its type id.
                value, offset = _read_value(data, offset, field_type)
            fields[field_id] = (field_type, value)
        return fields, offset + 1
    if type_id == LIST:
        item_type, item_count = data[offset] & 15, data[offset] >> 4
        offset += 1
        if item_count == _MAX_NIBBLE:
            item_count, offset = _read_varint(data, offset)
        items = []
        for _ in range(item_count):
            item, offset = _read_value(data, offset, item_type)
            items.append(item)
        return (item_type, items), offset
    if type_id == BINARY:
        length, offset = _read_varint(data, offset)
        return data[offset : offset + length], offset + length
    if type_id <= _BYTE or type_id == _DOUBLE:
        length = 8 if type_id == _DOUBLE else 1
        return data[offset : offset + length], offset + length
    zigzag, offset = _read_varint(data, offset)
    return (zigzag >> 1) ^ -(zigzag & 1), offset


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[offset]) & 128:
        value |= (byte & 127) << shift
        shift += 7
        offset += 1
    return value | (byte << shift), offset + 1


def _write_value(buffer: bytearray, type_id: int, value: Any) -> None:
    if type_id == BINARY:
        _write_varint(buffer, len(value))
    if isinstance(value, bytes):
        buffer += value
    elif type_id == STRUCT:
        previous_id = 0
        for field_id, (field_type, field_value) in value.items():
            if (id_delta := field_id - previous_id) <= _MAX_NIBBLE:
                buffer.append((id_delta << 4) | field_type)
            else:
                buffer.append(field_type)
                _write_value(buffer, I64, field_id)
            if field_value is not None:
                _write_value(buffer, field_type, field_value)
            previous_id = field_id
        buffer.append(0)
    elif type_id == LIST:
        item_type, items = value
        buffer.append((min(len(items), _MAX_NIBBLE) << 4) | item_type)
        if len(items) >= _MAX_NIBBLE:
            _write_varint(buffer, len(items))
        for item in items:
            _write_value(buffer, item_type, item)
    else:
        _write_varint(buffer, (value << 1) ^ (value >> 63))


def _write_varint(buffer: bytearray, value: int) -> None:
    while value > 127:
        buffer.append((value & 127) | 128)
        value >>= 7
    buffer.append(value)
