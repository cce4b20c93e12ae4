"""The functions that convert a value to another type or encoding."""

import binascii
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import truncate_value
from connectors.types import arrays, json_text
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json, format_as_text
from runner.expressions.coercion import get_kind
from runner.expressions.functions.base import DOUBLE, INTEGER, STRING, Function
from runner.expressions.functions.durations import count_units
from runner.expressions.functions.numbers import round_values
from runner.expressions.operators import to_doubles

_TYPE_NAMES = {
    "null": "nil",
    "boolean": "bool",
    "number": "float",
    "object": "map",
    "date": "time.Time",
    "duration": "time.Duration",
}
"""The names in expr-lang of the kinds that are named differently here."""


def _get_type_names(args: Sequence[Column]) -> Column:
    values = args[0].values
    if args[0].encoding is ColumnEncoding.JSON:
        names = pa.array([_TYPE_NAMES.get(kind, kind) for kind in json_text.KINDS])
        return Column(
            pc.if_else(
                arrays.match_pattern(values, "-?[0-9]+").fill_null(False),
                "int",
                names.take(json_text.classify_values(values)),
            )
        )
    kind = get_kind(values.type)
    name = _TYPE_NAMES.get(kind, kind)
    if pa.types.is_integer(values.type):
        name = "int" if pa.types.is_signed_integer(values.type) else "uint"
    return Column(pc.if_else(values.is_null(), "nil", name))


def _to_integer(values: pa.Array) -> pa.Array:
    if pa.types.is_duration(values.type):
        return count_units("ns", values)
    if pa.types.is_floating(values.type):
        with suppress(pa.ArrowInvalid):  # The slower cast below names the value that is out of range.
            return pc.trunc(values).cast(INTEGER)
    return cast_column(Column(values if values.type == STRING else round_values("towards_zero", values)), INTEGER)


def _to_double(values: pa.Array) -> pa.Array:
    return to_doubles(values) if pa.types.is_integer(values.type) else cast_column(Column(values), DOUBLE)


def _encode_base64(values: pa.Array) -> pa.Array:
    # Each encoded value ends with a newline.
    lines = b"".join(map(binascii.b2a_base64, values.drop_null().view(pa.binary()).to_pylist()))
    return arrays.expand_by_mask(arrays.split_lines(lines), values.is_valid())


def _decode_base64(text: str) -> str:
    try:
        return binascii.a2b_base64(text.replace("\n", "").replace("\r", ""), strict_mode=True).decode()
    except UnicodeDecodeError:
        raise ValueError(f"{truncate_value(text)} does not decode to UTF-8 text") from None
    except ValueError:
        raise ValueError(f"{truncate_value(text)} is not Base64 with padding") from None


def _compute_sha256(values: pa.Array) -> pa.Array:
    texts = format_as_text(values)
    digits = pa.py_buffer(arrays.compute_sha256(texts).hex().encode())
    digests = pa.Array.from_buffers(pa.binary(64), len(texts), [None, digits]).cast(STRING)
    return arrays.mask_values(texts.is_null(), digests)


FUNCTIONS = {
    "type": Function(
        "any",
        "The name of the value's type: `nil` (for nil), `bool`, `int`, `uint`, `float` (also for a DECIMAL), `string`, "
        "`array`, `map`, `time.Time`, `time.Duration`, `time`, `UUID` or `binary`. "
        "A CSV value has the type inferred for its column.",
        result_type=STRING,
        column_kernel=_get_type_names,
    ),
    "int": Function(
        "string|number|duration",
        "The number truncated toward zero, the integer parsed from a string, or the duration in nanoseconds.",
        _to_integer,
        INTEGER,
    ),
    "float": Function("string|number", "The value as a DOUBLE.", _to_double, DOUBLE),
    "string": Function("any", "The value as it is written to a CSV file.", format_as_text, STRING, keeps_text=True),
    "toJSON": Function("any", "The value as JSON text on one line.", format_as_json, STRING),
    "fromJSON": Function(
        "string", "The value parsed from JSON text.", lambda texts: cast_column(Column(texts), pa.json_())
    ),
    "toBase64": Function("string|binary", "The bytes, or the string's UTF-8 bytes, in Base64.", _encode_base64, STRING),
    "fromBase64": Function(
        "string",
        "The UTF-8 string decoded from Base64.",
        lambda texts: arrays.map_values(texts, _decode_base64, STRING),
        STRING,
    ),
    "sha256": Function(
        "any",
        "The SHA-256 of the value as text, in hexadecimal. "
        "Concatenate a secret with a value that could be guessed, such as an address.",
        _compute_sha256,
        STRING,
        keeps_text=True,
    ),
}
