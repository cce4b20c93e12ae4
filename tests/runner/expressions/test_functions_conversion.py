import base64
import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.runner.expressions.function_helpers import FORMATS, assert_filter_fails, assert_values_on_row, derive_columns

EXPECTED_VALUES = {
    "int(ratio)": -2,
    "int(code)": 42,
    "float(code)": 42.0,
    "int(duration(string(count) + 's'))": 7_000_000_000,
    "abs(ratio)": 2.5,
    "ceil(ratio)": -2.0,
    "floor(ratio)": -3.0,
    "round(ratio)": -3.0,
    "round(count)": 7,
    "string(ratio)": "-2.5",
    "toJSON(name)": '"Zoë"',
    "fromJSON('{\"a\": [' + string(count) + ']}').a[0]": 7,
    "toBase64(name)": "Wm/Dqw==",
    "fromBase64(toBase64(name) + '\\r\\n')": "Zoë",
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_conversions_return_expected_values(project, file_format):
    assert_values_on_row(
        project, file_format, {"count": 7, "ratio": -2.5, "code": "042", "name": "Zoë"}, EXPECTED_VALUES
    )


def test_rounding_a_decimal_may_add_a_digit(project):
    table = pa.table({"rating": pa.array([Decimal("9.95"), Decimal("-9.95")], pa.decimal128(3, 2))})
    expected = {"ceil(rating)": [10, -9], "floor(rating)": [9, -10], "round(rating, 1)": [10, -10]}
    assert derive_columns(project, "parquet", table, expected) == expected


def test_type_of_a_json_value_depends_on_its_row(project):
    rows = [{"value": value} for value in (None, True, -1, 10**30, 1.0, 1e30, "1", [1], {"a": 1})] + [{}]
    expected = ["nil", "bool", "int", "int", "float", "float", "string", "array", "map", "nil"]
    assert derive_columns(project, "jsonl", rows, ["type(value)"]) == {"type(value)": expected}


def test_type_of_a_csv_value_is_inferred_from_its_column(project, any_block_size):
    rows = [{"number": 1, "code": "1"}, {"number": 1.5, "code": "x"}, {"number": None, "code": None}]
    expected = {"type(number)": ["float", "float", "nil"], "type(code)": ["string", "string", "nil"]}
    assert derive_columns(project, "csv", rows, expected) == expected


def test_type_of_a_typed_column_is_its_name_in_go(project):
    columns = {
        "int": pa.array([1, None], pa.int8()),
        "uint": pa.array([1, None], pa.uint32()),
        "float": [Decimal("1.5"), None],
        "string": pa.array(["a", None]).dictionary_encode(),
        "array": [[1], None],
        "map": [{"a": 1}, None],
        "time.Time": [dt.date(2031, 3, 1), None],
        "time.Duration": [dt.timedelta(1), None],
    }
    expected = {f"type(row['{name}'])": [name, "nil"] for name in columns} | {"type(nil)": ["nil", "nil"]}
    assert derive_columns(project, "parquet", pa.table(columns), expected) == expected


@pytest.mark.parametrize("file_format", FORMATS)
def test_base64_agrees_with_python(project, file_format):
    rng = random.Random(0)
    texts = ["".join(rng.choices("a?é😀", k=length)) for length in range(70)]
    rows = [{"text": text, "encoded": base64.b64encode(text.encode()).decode()} for text in texts]
    expected = {"toBase64(text)": [row["encoded"] for row in rows], "fromBase64(encoded)": texts}
    assert derive_columns(project, file_format, rows, expected) == expected


def test_binary_column_is_encoded_as_base64(project):
    expected = {"toBase64(data)": ["/wA=", None]}
    assert derive_columns(project, "parquet", [{"data": b"\xff\0"}, {"data": None}], expected) == expected


def wrap_to_signed(number):
    return (number + 2**63) % 2**64 - 2**63


BIT_MODELS = {
    "bitand(a, b)": lambda a, b, count: a & b,
    "bitor(a, b)": lambda a, b, count: a | b,
    "bitxor(a, b)": lambda a, b, count: a ^ b,
    "bitnand(a, b)": lambda a, b, count: a & ~b,
    "bitnot(a)": lambda a, b, count: ~a,
    "bitshl(a, count)": lambda a, b, count: wrap_to_signed(a << count),
    "bitshr(a, count)": lambda a, b, count: a >> count,
    "bitushr(a, count)": lambda a, b, count: wrap_to_signed(a % 2**64 >> count),
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_bit_functions_agree_with_python(project, file_format):
    rng = random.Random(0)
    numbers = [0, 1, -1, 2**63 - 1, -(2**63), *(wrap_to_signed(rng.getrandbits(64)) >> shift for shift in range(20))]
    rows = [{"a": a, "b": rng.choice(numbers), "count": count} for a in numbers for count in (0, 1, 7, 62, 63, 64, 200)]
    expected = {expression: [*(model(**row) for row in rows), None] for expression, model in BIT_MODELS.items()}
    assert derive_columns(project, file_format, [*rows, dict.fromkeys(rows[0])], expected) == expected


@pytest.mark.parametrize(
    ("value", "expression", "expected"),
    [
        ("YQ", "fromBase64(value)", '"YQ" is not Base64 with padding'),
        ("é===", "fromBase64(value)", "is not Base64"),
        ("/w==", "fromBase64(value)", "does not decode to UTF-8"),
        ("{", "fromJSON(value)", "does not fit JSON"),
        ("1.5", "int(value)", "does not fit BIGINT"),
        (1e19, "int(value)", "does not fit BIGINT"),
        (-1, "bitshl(1, value)", "the shift count -1 is negative"),
        (1.5, "bitand(1, value)", "Expected (integer, integer)"),
        (2**63, "bitnot(value)", "bitnot() failed"),
    ],
)
def test_invalid_argument_is_an_error_with_its_line(project, value, expression, expected):
    assert_filter_fails(project, "jsonl", [{"value": None}, {"value": value}], expression, "in.jsonl:2", expected)
