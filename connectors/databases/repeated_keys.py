"""Finds a key that a JSON object has twice, at any depth."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from connectors.types import arrays


def find_repeated_key(documents: pa.Array) -> str | None:
    """Return a key that occurs twice in one object of `documents`, which are valid JSON, or None."""
    candidates = documents.filter(pc.match_substring_regex(documents, "(?s):.*:"))
    if not len(candidates) or _is_colon_count_preserved(bytes(arrays.get_data_buffer(candidates))):
        return None
    repeated_keys: list[str] = []

    def record_repeated_keys(pairs: list[tuple[str, Any]]) -> None:
        repeated_keys.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)

    decoder = json.JSONDecoder(object_pairs_hook=record_repeated_keys, parse_int=str)
    for document in candidates.to_pylist():
        decoder.decode(document)
    return next(iter(repeated_keys), None)


def _is_colon_count_preserved(documents: bytes) -> bool:
    """True proves that no key is repeated, since decoding drops a colon with it. Escaped colons give False."""
    if b"\\u003a" not in documents and b"\\u003A" not in documents:
        with suppress(msgspec.DecodeError, RecursionError):
            reencoded = msgspec.json.encode(msgspec.json.Decoder().decode_lines(documents))
            return reencoded.count(b":") == documents.count(b":")
    return False
