import datetime as dt
import pickle
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from connectors.batch.batch import Batch
from connectors.batch.provenance import RowNumberProvenance
from connectors.errors import RunnerError
from connectors.parameterized_text import BoundValue, ParameterizedText, UntypedText
from connectors.types.column import Column, ColumnEncoding
from runner.expressions.analyzer import compile_expression
from runner.expressions.evaluator import evaluate_predicate
from runner.expressions.predicates import MAX_OPERANDS, extract_comparisons

NOW = dt.datetime(2031, 3, 3, tzinfo=dt.UTC)
MARCH_FIRST = dt.datetime(2031, 3, 1, tzinfo=dt.UTC)


def compile_filter(text):
    """Compile `text`, in which `@7@` stands for an untyped param with the value 7."""
    parts = [BoundValue(UntypedText(part)) if index % 2 else part for index, part in enumerate(text.split("@"))]
    return compile_expression(ParameterizedText(tuple(parts)), NOW)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > -1.5", [("a", ">", (-1.5,))]),
        ("-(2 * 3) >= a", [("a", "<=", (-6,))]),
        ("1 < a <= 5", [("a", ">", (1,)), ("a", "<=", (5,))]),
        ("a in 1..5", [("a", ">=", (1,)), ("a", "<=", (5,))]),
        ("'x' == a and (b and c != 1)", [("a", "in", ("x",)), ("b", "in", (True,))]),
        ("a == 1 or (a in [2, 3] or 4 == a)", [("a", "in", (1, 2, 3, 4))]),
        ("row['unit price'] >= @7@", [("unit price", ">=", (7,))]),
        ("let low = 1; let x = $env.a; x > low", [("a", ">", (1,))]),
        ("let names = ['x']; let a = b + 1; a > 2 and c in names", [("c", "in", ("x",))]),
        ("a == @7@", [("a", "in", (UntypedText("7"),))]),
        ("a >= date('2031-03-01')", [("a", ">=", (MARCH_FIRST,))]),
        ("a > now() - duration('2d')", [("a", ">", (MARCH_FIRST,))]),
    ],
)
def test_conjuncts_with_constants_become_comparisons(text, expected):
    comparisons = extract_comparisons(compile_filter(text))
    assert [(comparison.column, comparison.operator, comparison.operands) for comparison in comparisons] == expected


@pytest.mark.parametrize(
    "text",
    [
        *("a != 1", "not a", "not (a > 1)", "a not in [1]", "a == nil", "a in [1, nil]", "a == 1 or a == nil"),
        *("a == b", "a > b + 1", "a in [b]", "a in b", "a.b == 1", "a + 1 > 2", "a == len(row)", "a == [1]"),
        *("a == 1 or b == 1", "a == 1 or a > 5", "a > 1 ? b : c", "a in []", "a < float('NaN')", "a > 1 / 0"),
        *("let x = b + 1; a > x", "let a = b + 1; a > 1", "any(b, a > 1)", "a == b'x'", "$env[b] == 1"),
        pytest.param(f"a in {list(range(MAX_OPERANDS + 1))}", id="long list"),
    ],
)
def test_other_conditions_yield_no_comparison(text):
    assert extract_comparisons(compile_filter(text)) == ()


@pytest.mark.parametrize(
    ("text", "bounds", "expected"),
    [
        ("a > 5", [1, 5], False),
        ("a >= 5", [1, 5], True),
        ("a in [0, 6]", [1, 5], False),
        ("a == @7@", [1, 5], False),
        ("a == @7@", ["1", "8"], True),
        ("a < '2031-03-01'", [dt.date(2031, 3, 1), dt.date(2031, 4, 1)], False),
        ("a > 'not a number'", [1, 5], True),
    ],
)
def test_range_is_excluded_only_if_no_value_can_pass(text, bounds, expected):
    (comparison,) = pickle.loads(pickle.dumps(extract_comparisons(compile_filter(text))))
    assert comparison.can_match_range(*(Column(pa.array([bound])) for bound in bounds)) is expected


def create_text_column(values, inferred_type):
    return Column(pa.array(values), ColumnEncoding.TEXT, inferred_type=inferred_type)


LARGE = 2**53 + 1
NUMBERS = ["-1", "0", "0.1", "1", "7", "7.0", str(LARGE), "2 * 3 + 1", "@7@", "@0.1@", "float('NaN')", "nil"]
STRINGS = ["''", "'a'", "'A'", "'a '", "'7'", "'é'", "lower('A')", "@7@", "@true@", "nil"]
DATES = [
    *("'2031-03-01'", "'2031-03-01T01:00:00+01:00'", "'2031-03-' + '01'", "date('2031-03-01')"),
    *("now()", "now() - duration('2d')", "nil"),
]
BOOLEANS = ["true", "false", "@true@", "1 > 2", "nil"]
COLUMNS = {
    "integer": (Column(pa.array([-1, 0, 1, 7, LARGE - 1, LARGE, None])), NUMBERS),
    "double": (Column(pa.array([float("-inf"), -0.0, 0.1, 7.0, 2.0**53, float("nan"), None])), NUMBERS),
    "float": (Column(pa.array([-1, 0.1, 7, float("nan"), None], pa.float32())), NUMBERS),
    "decimal": (Column(pa.array([Decimal("-1.0"), Decimal("0.1"), Decimal("7.0"), Decimal(LARGE), None])), NUMBERS),
    "string": (Column(pa.array(["", "7", "A", "a", "a ", "true", "é", None]).dictionary_encode()), STRINGS),
    "boolean": (Column(pa.array([False, True, None])), BOOLEANS),
    "date": (Column(pa.array([dt.date(2031, 2, 28), dt.date(2031, 3, 1), dt.date(2031, 3, 3), None])), DATES),
    "timestamp": (Column(pa.array([MARCH_FIRST, NOW, None], pa.timestamp("ms", "Asia/Tokyo"))), DATES),
    "text_number": (create_text_column(["-1", "007", "7.0", " 1", f"{LARGE}.0", None], pa.float64()), NUMBERS),
    "text_string": (create_text_column(["", "7", "a", "true", None], pa.string()), STRINGS),
    "text_boolean": (create_text_column(["TRUE", "false", None], pa.bool_()), BOOLEANS),
    "text_date": (create_text_column(["2031-03-01", "2031-03-03 00:00:00", None], pa.timestamp("us")), DATES),
    "json": (
        Column(pa.array(["7", "7.0", '"7"', '"a"', "true", f"{LARGE}.0", "[7]", "null", None]), ColumnEncoding.JSON),
        NUMBERS + STRINGS + BOOLEANS,
    ),
}
"""Each column with the constants to compare it with. Typed values are in ascending order."""


def generate_condition(rng, constants, depth):
    if depth:
        left, right = (generate_condition(rng, constants, rng.randrange(depth)) for _ in range(2))
        return rng.choice([f"({left} and {right})", f"({left} or {right})", f"(not ({left}) and {right})"])
    constant, operator = rng.choice(constants), rng.choice(["<", "<=", ">", ">=", "==", "==", "!="])
    items = ", ".join(rng.choices(constants, k=rng.randint(1, 3)))
    return rng.choice(
        [
            f"a {operator} {constant}",
            f"{constant} {operator} a",
            f"a in [{items}]",
            f"a in [{items}, 0, 2, 3, 4, {LARGE}]" if "7" in constants else "a",
        ]
    )


def is_row_retained(expression, value):
    batch = Batch(columns={"a": value}, row_indices=pa.arange(0, 1), provenance=RowNumberProvenance("test"))
    try:
        return evaluate_predicate(expression.tree, batch)[0].as_py()
    except RunnerError:
        return False


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("column_name", COLUMNS)
def test_every_retained_row_satisfies_every_comparison(column_name, seed):
    rng = random.Random(f"{column_name}-{seed}")
    column, constants = COLUMNS[column_name]
    values = [column.take(pa.array([index])) for index in range(len(column))]
    source_values = [Column(value.values, value.encoding) for value in values]  # A source has no inferred type.
    ordered_count = sum(value is not None and value == value for value in column.values.to_pylist())
    retained_count = excluded_count = 0
    for _ in range(60):
        text = generate_condition(rng, constants, rng.randrange(3))
        expression = compile_filter(text)
        for comparison in extract_comparisons(expression):
            for index, value in enumerate(source_values):
                if not is_row_retained(expression, values[index]):
                    excluded_count += not comparison.can_match_value(value)
                    continue
                retained_count += 1
                assert value.values.null_count == 0, text
                assert comparison.can_match_value(value), (text, value.values)
                if column.encoding is ColumnEncoding.TYPED:
                    minimum, maximum = values[rng.randint(0, index)], values[rng.randrange(index, ordered_count)]
                    assert comparison.can_match_range(minimum, maximum), (text, minimum.values, maximum.values)
    assert retained_count and excluded_count
