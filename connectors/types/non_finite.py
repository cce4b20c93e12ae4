"""The tokens NaN, Infinity and -Infinity, which JSON text contains if its source sets `allow_nan`.

msgspec rejects them, so they are masked while it parses. A mask is an empty array that contains a carriage return,
which no JSON value in a column does. It has the length of its token, so the offsets in an error message are unchanged.
"""

import re

import pyarrow as pa
import stringzilla as sz

from connectors.errors import InvalidValueError
from connectors.types import arrays

_MASKS = {token: b"[\r".ljust(len(token) - 1) + b"]" for token in (b"NaN", b"Infinity", b"-Infinity")}
_TEXT_AND_TOKEN = rb'(?s)((?:[^"NI-]++|"(?:[^"\\\n]++|\\.)*+"?|-(?!I))*+)(NaN|-?Infinity|.|\Z)'


def find_token(text: bytes | memoryview) -> re.Match[bytes] | None:
    """Return a match whose group 2 is the first token outside the strings of the JSON `text`, or None."""
    if not _may_contain_token(text):
        return None
    return next((match for match in re.finditer(_TEXT_AND_TOKEN, text) if match[2] in _MASKS), None)


def mask_tokens(text: bytes | memoryview) -> bytes:
    if not _may_contain_token(text):
        return bytes(text)
    return re.sub(_TEXT_AND_TOKEN, lambda match: match[1] + _MASKS.get(match[2], match[2]), text)


def unmask_tokens(text: bytes) -> bytes:
    """Reverse `mask_tokens` for `text` that had no carriage return."""
    if b"\r" in text:
        for token, mask in _MASKS.items():
            text = text.replace(mask, token)
    return text


def validate_no_tokens(texts: pa.Array) -> None:
    """Raise `InvalidValueError` if one of the JSON `texts`, which are to get the type JSON, contains a token."""
    if _may_contain_token(arrays.get_data_buffer(texts)) and (
        match := find_token(arrays.get_data_buffer(texts.drop_null()))
    ):
        raise InvalidValueError(
            f"it contains {match[2].decode()}, which the type JSON cannot represent, and other values that rule out "
            'DOUBLE. Pin the column as VARCHAR or DOUBLE under "columns" on the source, or exclude such rows.'
        )


def _may_contain_token(text: bytes | memoryview) -> bool:
    return bool(sz.contains(text, b"NaN") or sz.contains(text, b"Infinity"))
