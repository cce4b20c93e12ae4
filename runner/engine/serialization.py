"""Pickle framing for the runner's own sockets and temporary files.

A frame is a segment count, the size of each segment (all 64-bit integers), the pickle, and its out-of-band buffers.
Large buffers are out of band so that they are not copied into the pickle.
"""

import pickle
from array import array
from collections.abc import Callable
from typing import Any

import pyarrow as pa

_PICKLE_PROTOCOL = 5
_MIN_OUT_OF_BAND_BYTES = 1 << 15
_INTEGER_BYTES = 8


def write_object(value: Any, write: Callable[[Any], object]) -> int:
    """Pass `value` to `write` as one frame, and return the frame's size in bytes without its header."""
    out_of_band_buffers: list[memoryview] = []

    def route_buffer(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        is_in_band = view.nbytes < _MIN_OUT_OF_BAND_BYTES
        if not is_in_band:
            out_of_band_buffers.append(view)
        return is_in_band

    body = pickle.dumps(value, _PICKLE_PROTOCOL, buffer_callback=route_buffer)
    segment_sizes = [len(body), *(buffer.nbytes for buffer in out_of_band_buffers)]
    write(array("q", [len(segment_sizes), *segment_sizes]).tobytes())
    for segment in (body, *out_of_band_buffers):
        write(segment)
    return sum(segment_sizes)


def read_object(read_into: Callable[[memoryview], int | None]) -> Any:
    """Read one frame with `read_into` and return its value. Raises `EOFError` if the stream ends first."""

    def read_exactly(size_bytes: int) -> memoryview:
        view = memoryview(pa.allocate_buffer(size_bytes)).cast("B")
        offset = 0
        while offset < size_bytes:
            if not (byte_count := read_into(view[offset:])):
                raise EOFError
            offset += byte_count
        return view

    segment_count = read_exactly(_INTEGER_BYTES).cast("q")[0]
    segment_sizes = read_exactly(_INTEGER_BYTES * segment_count).cast("q")
    body, *out_of_band_buffers = map(read_exactly, segment_sizes)
    return pickle.loads(body, buffers=out_of_band_buffers)


def serialize_object(value: Any) -> bytes:
    return pickle.dumps(value, _PICKLE_PROTOCOL)


def deserialize_object(data: bytes) -> Any:
    return pickle.loads(data)
