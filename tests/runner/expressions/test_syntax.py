"""Literals, variables, conditionals and operators, on each input format."""

import datetime as dt

import pyarrow as pa
import pytest

from tests.project import create_action, filter_action, read_files, write_files
from tests.runner.expressions.inputs import FILES, derive_values, write_input

ROWS = [
    {"n": 3, "word": "pear", "pattern": "^p", "nums": [4, 1, 7], "user": {"name": "Ann", "age": 30}},
    {"n": 0, "word": "fig", "pattern": "x|y", "nums": [], "user": {"name": "Bob", "age": 41}},
    {"n": None, "word": None, "pattern": None, "nums": None, "user": None},
]

CONSTANTS = {
    "0o17 + 0b11 + 0XfF + 1__0": 283,
    ".25 + 1. + 2e1_0": 20000000001.25,
    r'"\101\x42\u0043\u{1F350}\U00000044\?\`"': "ABC🍐D?`",
    "`a``b\\n`": "a`b\\n",
    r'len(b"é\xff\001") + b"az"[-1]': 126,
    "B'abc'[1:] == b'bc'": True,
    "1; 2; 3;": 3,
    "(1; 2) * 5": 10,
    "::len('abc')": 3,
    "true ?: false": True,
    "if false { 1 } else if true { let a = 2; a; a * a } else { 3 }": 4,
    "let a = 1 + 1; let b = a; let a = b * 5; [a, b]": [10, 2],
    "let $a = 2; let let = 3; $a * let": 6,
    "{1: 'a', 2.5: 'b', not: 'c'}": {"1": "a", "2.5": "b", "not": "c"},
    "{('a' + 'b'): 1, c: 'x'}": {"ab": 1, "c": "x"},
    "map([1], {(string(#)): 2})": [{"1": 2}],
    "map([1], {(# + 1) * 2})": [4],
    "[1, 'a', nil, [true], {b: 2.5}]": [1, "a", None, [True], {"b": 2.5}],
    "[{a: 1}, {b: 2}]": [{"a": 1}, {"b": 2}],
    "[{a: 1, b: [2]}] == [{b: [2.0], a: 1}] and [1, [2]] != [1, [3]]": True,
    "[1 in ['a', 1], 'a' in [1, 2, 3, 4, 5, 'b'], [1] in [[1], 2]]": [True, False, True],
    "log2(0.25)": -2.0,
    "3..1": [],
    "[10, 20, 30][3 / 2]": 20,
    "'abc'[1:9223372036854775807]": "bc",
    "-duration('1h') * 1.5 == 2 * duration('-45m')": True,
}


@pytest.mark.parametrize("expression", CONSTANTS)
def test_constant_expression_has_expected_value(project, expression):
    assert repr(derive_values(project, "in.jsonl", [{"id": 1}], expression)) == repr([CONSTANTS[expression]])


EXPECTED_VALUES = {
    "let twice = n * 2; twice + n": [9, 0, None],
    "let m = n; m * m": [9, 0, None],
    "let n = 5; n + $env.n": [8, 5, None],
    "let prefix = word + '-'; prefix + word": ["pear-pear", "fig-fig", None],
    "let person = $env['user']; person.age": [30, 41, None],
    "let name = 'word'; $env[name]": ["pear", "fig", None],
    "$env[n == 3 ? 'word' : 'pattern']": ["pear", "x|y", None],
    "['word' in $env, 'other' in $env]": [[True, False]] * 3,
    "$env?.other ?? get($env, 'other') ?? 1": [1, 1, 1],
    "if n > 0 { 6 / n } else { -1.5 }": [2.0, -1.5, -1.5],
    "n > 0 ? (let share = 6 / n; share * share) : 0.5": [4.0, 0.5, 0.5],
    "map(nums, let item = #; count(nums, # < item))": [[1, 0, 2], [], None],
    "nums | filter(# > n) | map(# * #index) | sum()": [7, 0, None],
    "n in concat(nums, [0])": [False, True, False],
    "word matches pattern": [True, False, False],
    "word not matches '^' + word[1:]": [True, True, True],
    "1..n": [[1, 2, 3], [], None],
    "word[:n]": ["pea", "", None],
    "take([7, 8], 9)[n:]": [[], [7, 8], None],
    "['a', 'b', 'c', 'd'][n]": ["d", "a", None],
    "{pear: 1, fig: 'x'}[word]": [1, "x", None],
    "word in {pear: 1}": [True, False, False],
    "user?.name == 'Ann' ? {first: true} : {other: n}": [{"first": True}, {"other": 0}, {"other": None}],
    "{day: date('2031-03-01'), word: word}.day.Year()": [2031] * 3,
    "date('2031-03-01') + duration('24h') * n": [
        dt.datetime(2031, 3, 4, tzinfo=dt.UTC),
        dt.datetime(2031, 3, 1, tzinfo=dt.UTC),
        None,
    ],
}


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("expression", EXPECTED_VALUES)
def test_expression_has_expected_value_in_each_row(project, file, expression):
    assert derive_values(project, file, ROWS, expression) == EXPECTED_VALUES[expression]


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize(
    ("expression", "expected_ids"),
    [
        ("let a = b * 1; a > 15", [1]),
        ("let b = 15; $env.b > b", [1]),
        ("let limit = b - 9; a >= limit and b < 15", [0]),
        ("any([b], let a = #; a == 20)", [1]),
        ("$env['a' + ''] != nil and a == 2", [1]),
        ("let == 1 and row['if'] == 1 and else == 1 and count == 1", [0]),
    ],
)
def test_filter_reads_and_keeps_the_right_columns_and_rows(project, file, expression, expected_ids):
    rows = [
        {"id": n, "a": n + 1, "b": 10 * (n + 1)} | dict.fromkeys(("let", "if", "else", "count"), n + 1) for n in (0, 1)
    ]
    write_input(project, file, rows)
    project.write_workflow(read_files(file), filter_action(expression), create_action("select", fields=["id"]))
    assert [int(row["id"]) for row in project.collect()] == expected_ids


def test_variable_keeps_the_coercion_of_its_csv_field_or_literal(project):
    project.write("in.csv", "zip,day\n420,2031-03-01\n00420,2031-03-01 10:00:00\n")
    expression = "let code = zip; let start = '2031-03-01T09:00:00'; let a = 'x' + day; code == '00420' and day > start"
    project.write_workflow(read_files("in.csv"), filter_action(expression))
    assert [row["zip"] for row in project.collect()] == ["00420"]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("let person = user; person.nme == ''", 'Did you mean "user.name"?'),
        ("let home = user.home; home.cty == ''", 'Did you mean "user.home.city"?'),
        ("$env.wrd == ''", 'Did you mean "word"?'),
        ("word matches pattern + '('", "in.jsonl:1"),
        ("len(1..n / 2) > 0", "in.jsonl:1"),
        ("n * 1.0 + 0.5 in 1..word", "in.jsonl:1"),
    ],
)
def test_invalid_value_fails_the_run(project, expression, expected):
    project.write("in.jsonl", [*ROWS, {"user": {"home": {"city": "Oslo"}}}])
    project.write_workflow(read_files("in.jsonl"), filter_action(expression), write_files("out"))
    project.assert_run_fails(expected)


def test_list_without_any_comparable_item_is_an_error(project):
    project.write("in.parquet", pa.table({"n": [1]}))
    project.write_workflow(read_files("in.parquet"), filter_action("n in ['1', nil]"), write_files("out"))
    project.assert_run_fails("cannot take number and string")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("if > 1", 'write row["if"]'),
        ("if a { 1 }", "else"),
        ("let nil = 1; nil", "reserved word"),
        ("let a = 1", 'ends where ";" is expected'),
        ("#index > 0", "inside any"),
        ("map(xs, #acc)", "inside reduce"),
        ("reduce(xs, #acc, #)", "inside any"),
        ("a /* comment", "no closing */"),
        (r'a == b"\u0041"', "bytes literal"),
        ("a < 1e999", "too large"),
        ("$env == 1", "entire record"),
    ],
)
def test_invalid_syntax_fails_validation(project, expression, expected):
    project.write_workflow(read_files("in.csv"), filter_action(expression)).assert_run_fails(expected, code=2)
