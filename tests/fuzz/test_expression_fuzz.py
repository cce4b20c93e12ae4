"""A mutation fuzzer for expressions. RUNNER_FUZZ_SECONDS sets its duration, and RUNNER_FUZZ_SEED its seed."""

import datetime as dt
import faulthandler
import json
import os
import random
import re
import sys
import time
from decimal import Decimal

import pyarrow as pa

from connectors.batch.batch import Batch, split_if_too_large
from connectors.batch.provenance import RowNumberProvenance
from connectors.errors import RunnerError
from connectors.parameterized_text import ParameterizedText
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_text
from runner.expressions import limits
from runner.expressions.analyzer import compile_expression
from runner.expressions.coercion import is_nil
from runner.expressions.evaluator import evaluate_expression
from runner.expressions.functions import FUNCTIONS, HIGHER_ORDER_FUNCTIONS
from runner.expressions.predicates import extract_comparisons
from tests.runner.expressions import (
    test_collections,
    test_functions_conversion,
    test_functions_dates,
    test_functions_strings,
    test_language,
    test_syntax,
)

NOW = dt.datetime(2031, 3, 3, tzinfo=dt.UTC)
HANG_TIMEOUT_SECONDS = 120
ANN, BOB = {"name": "Ann", "age": 30}, {"name": "", "age": None}
COLUMNS = {
    "n": [3, 0, -2, None, 7],
    "x": [2.5, -0.0, None, 1e18, 1.0],
    "t": [True, False, None, True, False],
    "s": ["Héllo world", "", 'a"\\\n', None, "12"],
    "word": ["pear", None, "age", "name", "1h"],
    "pattern": ["^p", "x|y", None, "", "."],
    "order": ["asc", "desc", "asc", None, "desc"],
    "day": ["2031-03-01T18:45:00", None, "1969-12-31T23:59:59", "2032-02-29T00:00:00", "2031-10-26T02:30:00"],
    "text": ["2031-03-09T17:05:08.25+02:00", "0001-01-01", None, "9999-12-31 23:59:59", "2031-03-09 02:30:00"],
    "zone": ["America/New_York", "UTC", "Asia/Kathmandu", None, "America/New_York"],
    "span": ["-1h30m45.5s", None, "0", "1us", "100000h"],
    "count": [2, -1, 0, 13, None],
    "ratio": [-2.75, 0.5, 1e-7, None, 3.0],
    "code": ["42", "-0", None, "007", "9007199254740993"],
    "nums": [[4, 1, 7, 1], [], None, [None, 2], [0]],
    "tags": [["b", "a", "b"], None, [], ["é", None], [""]],
    "grid": [[[1], [], [3, 2]], [None, [9]], [], None, [[None]]],
    "user": [ANN, BOB, None, ANN, BOB],
    "users": [[ANN, BOB, ANN], [], [None], None, [BOB]],
}
TYPED_VALUES = [
    pa.array([Decimal("0.10"), None, Decimal("-7.25"), Decimal(0), Decimal(10**30)], pa.decimal128(38, 2)),
    pa.array([float("nan"), float("inf"), None, -1.5, 0.0]),
    pa.array([2**64 - 1, 0, None, 1, 2], pa.uint64()),
    pa.array([dt.date(2031, 3, 1), None, dt.date(1, 1, 1), dt.date(9999, 12, 31), dt.date(1970, 1, 1)]),
    pa.array([90, None, -1, 0, 10**9], pa.duration("s")),
    pa.array([[("a", 1), ("b", None)], [], None, [("name", 2)], [("1", 3)]], pa.map_(pa.string(), pa.int8())),
    pa.array([["b", "a"], None, [], [None], ["a"]], pa.large_list(pa.large_string())),
    pa.array([b"\xff", b"", None, b"ab", b"a"]),
]
MIXED_VALUES = [None, 1, -1.5, 10**20, "a", "", True, [], [1, "a", [2.5]], [2, 0.5], [["a", 1]], {}, {"name": [1]}]
TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[#$\w]+|\?[?.]|[=!<>]=|\.\.|\S""")
OPERATORS = "+ - * / % ** == != < >= and or in ?? ?: .. matches contains ; |".split(" ")  # noqa: SIM905
OPERANDS = [
    *COLUMNS,
    "v",
    "v",
    "v",
    "#",
    "#",
    "#index",
    "#acc",
    ".name",
    "$env",
    "nil",
    "true",
    "[]",
    "{}",
    "''",
    "'a'",
]
OPERANDS += ["0", "1", "-1", "2.5", "9223372036854775807", "1e308", "now()", "duration('1h')", "date(day)", "b'a'"]
OPERANDS += ["{day: now(), name: s}", "map(nums, {day: now(), name: #})"]
FUNCTION_NAMES = [*FUNCTIONS, *HIGHER_ORDER_FUNCTIONS]
SEED_EXPRESSIONS = [
    *test_language.EXPECTED_VALUES,
    *test_syntax.CONSTANTS,
    *test_syntax.EXPECTED_VALUES,
    *test_collections.EXPECTED_VALUES,
    *test_functions_conversion.EXPECTED_VALUES,
    *test_functions_dates.EXPECTED_VALUES,
    *test_functions_strings.EXPECTED_VALUES,
]


def mutate_expression(rng, text):
    """Change a token of `text` or embed it in a larger expression. Most results are syntactically valid."""
    operand, other = rng.choice(OPERANDS), rng.choice(SEED_EXPRESSIONS)
    arguments = ", ".join(rng.choices(OPERANDS, k=rng.randrange(3)))
    token = rng.choice([*TOKEN.finditer(text)] or [re.match("", "")])
    similar_tokens = FUNCTION_NAMES if token[0] in FUNCTION_NAMES else OPERATORS if token[0] in OPERATORS else OPERANDS
    replacements = [rng.choice(similar_tokens), f"({other})", "", token[0] * 2, chr(rng.randrange(1, 256))]
    (replacement,) = rng.choices(replacements, [12, 2, 1, 1, 1])
    return rng.choice(
        [
            *[text[: token.start()] + replacement + text[token.end() :]] * 8,
            f"{rng.choice(FUNCTION_NAMES)}(({text}), {arguments})",
            f"{rng.choice(FUNCTION_NAMES)}({rng.choice(OPERANDS)}, {arguments})",
            f"{rng.choice(HIGHER_ORDER_FUNCTIONS)}({rng.choice(['nums', 'users', 'grid', 'v', '[v, v]'])}, {text})",
            f"({text}) {rng.choice(OPERATORS)} {operand}",
            f"{operand} {rng.choice(OPERATORS)} ({text})",
            f"({text})[{operand}{rng.choice(['', ':'])}]",
            f"[({text}), {operand}]",
            f"if t {{ {text} }} else {{ {other} }}",
            f"let {rng.choice(list(COLUMNS))} = ({text}); {other}",
        ]
    )


def encode_json(values):
    return Column(pa.array(map(json.dumps, values)), ColumnEncoding.JSON)


def encode_text(values):
    typed = pa.array(values)
    inferred_type = pa.string() if pa.types.is_nested(typed.type) else typed.type
    return Column(format_as_text(typed), ColumnEncoding.TEXT, inferred_type=inferred_type)


def create_batch(rng):
    """Return `COLUMNS` as a JSONL, CSV or Parquet reader would, and a column `v` of less common values."""
    encode = rng.choice([encode_json, encode_text, lambda values: Column(pa.array(values))])
    columns = {name: encode(values) for name, values in COLUMNS.items()}
    columns["v"] = (
        encode_json(rng.choices(MIXED_VALUES, k=5)) if encode is encode_json else Column(rng.choice(TYPED_VALUES))
    )
    return Batch(columns, pa.arange(0, 5), RowNumberProvenance("fuzz"))


def evaluate_as_text(tree, batch):
    """Return the text of the value of each row, or None if the evaluation fails."""
    texts = []
    try:
        for column in split_if_too_large(batch, lambda rows: [evaluate_expression(tree, rows)]):
            column.values.validate(full=True)
            rows = zip(format_as_text(column.values).to_pylist(), is_nil(column).to_pylist(), strict=True)
            texts += [None if is_nil_row else text for text, is_nil_row in rows]
    except RunnerError:
        return None
    return texts


def check_expression(text, batch):
    """Assert that `batch` gives the same results as its rows one by one. Return whether `text` has a value."""
    try:
        expression = compile_expression(ParameterizedText((text,)), NOW)
    except RunnerError:
        return False
    extract_comparisons(expression)
    batch_texts = evaluate_as_text(expression.tree, batch)
    row_texts = [evaluate_as_text(expression.tree, batch.slice(index, 1)) for index in range(len(batch))]
    assert batch_texts == (None if None in row_texts else [text for (text,) in row_texts])
    return batch_texts is not None


def iter_cases(seed, valid_expressions):
    """Yield an expression and a batch for each case. The consumer may append to `valid_expressions`."""
    rng = random.Random(seed)
    while True:
        text = rng.choice(rng.choice([SEED_EXPRESSIONS, valid_expressions or SEED_EXPRESSIONS]))
        for _ in range(rng.choice([1, 1, 2])):
            text = mutate_expression(rng, text)
        yield text, create_batch(rng)


def test_mutated_expressions_give_a_value_or_an_error_that_does_not_depend_on_the_batch(monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 1 << 20)  # More cases per second, and more split batches.
    seed = int(os.environ.get("RUNNER_FUZZ_SEED", "0"))
    deadline = time.monotonic() + float(os.environ.get("RUNNER_FUZZ_SECONDS", "3"))
    valid_expressions = []
    for index, (text, batch) in enumerate(iter_cases(seed, valid_expressions)):
        # This replaces pytest's timeout for the entire test, which a long run would exceed.
        faulthandler.dump_traceback_later(HANG_TIMEOUT_SECONDS, exit=True, file=sys.__stderr__)
        try:
            if check_expression(text, batch) and len(text) < 200:
                valid_expressions.append(text)
        except Exception as error:
            error.add_note(f"seed {seed}, case {index}: {text!r}")
            error.add_note(f"n is {batch.columns['n'].encoding.value}, v is {batch.columns['v'].values.to_pylist()}")
            raise
        if index >= 100 and time.monotonic() > deadline:
            break
    faulthandler.cancel_dump_traceback_later()
    assert valid_expressions
