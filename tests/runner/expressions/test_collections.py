"""The functions for arrays and objects, on each input format."""

import datetime as dt
import random
import statistics
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import create_action, filter_action, read_files, write_files
from tests.runner.expressions.inputs import FILES, derive_values, write_input

ANN, BOB, CY = ({"name": name, "age": age} for name, age in (("Ann", 30), ("Bob", 25), ("Cy", 30)))
ROWS = [
    {"n": 2, "order": "desc", "nums": [4, 1, 7, 1], "grid": [[1], [], [3, 2]], "users": [ANN, BOB, CY], "user": ANN},
    {"n": 5, "order": "asc", "nums": [6, None, 5], "grid": [None, [9]], "users": [BOB], "user": BOB},
    {"n": 1, "order": "asc", "nums": [], "grid": [], "users": [], "user": CY},
    {"n": None, "order": None, "nums": None, "grid": None, "users": None, "user": None},
]

EXPECTED_VALUES = {
    "find(nums, # > n)": [4, 6, None, None],
    "findLast(users, .age == 30)?.name": ["Cy", None, None, None],
    "findIndex(nums, # < 6)": [0, 2, None, None],
    "findLastIndex(nums, # == 1)": [3, None, None, None],
    "filter(nums, #index % 2 == 0)": [[4, 7], [6, 5], [], None],
    "count(map(nums, # > 4))": [1, 2, 0, 0],
    "groupBy(users, .age)": [{"30": [ANN, CY], "25": [BOB]}, {"25": [BOB]}, {}, None],
    "groupBy(nums, # % 2)[n - 1]": [[1, 7, 1], None, None, None],
    "groupBy(nums, # > 4)[true]": [[7], [6, 5], None, None],
    "groupBy(nums, #)[nil]": [None, [None], None, None],
    "keys(groupBy(nums, #))": [[4, 1, 7], [6, None, 5], [], None],
    "let groups = groupBy(users, .age); toPairs(groups) | map(#[0] + len(#[1]))": [[32, 26], [26], [], None],
    "groupBy(users, .name).Bob": [[BOB], [BOB], None, None],
    "30 in groupBy(users, .age)": [True, False, False, False],
    "sortBy(users, .age) | map(.name)": [["Bob", "Ann", "Cy"], ["Bob"], [], None],
    "sortBy(users, .age, order) | map(.name)": [["Ann", "Cy", "Bob"], ["Bob"], [], None],
    "sortBy([1, 2], -#, order)": [[1, 2], [2, 1], [2, 1], None],
    "sort(nums)": [[1, 1, 4, 7], [5, 6, None], [], None],
    "sort(nums, 'desc')": [[7, 4, 1, 1], [6, 5, None], [], None],
    "reduce(nums, #acc * 10 + (# ?? 0))": [4171, 605, None, None],
    "reduce(users, #acc + #index * .age, n)": [87, 5, 1, None],
    "reduce(users, #acc + .name[:1], '')": ["ABC", "B", "", ""],
    "reduce(nums, concat([#], #acc), [])": [[1, 7, 1, 4], [5, None, 6], [], []],
    "reduce(users, [#acc], 0)": [[[[0]]], [0], 0, 0],
    "reduce(grid, #acc + reduce(#, #acc + # * n, 0), 0)": [12, 45, 0, 0],
    "sum(nums)": [13, 11, 0, None],
    "sum(users, .age / 2)": [42.5, 12.5, 0, None],
    "mean(nums)": [3.25, 5.5, None, None],
    "mean(grid)": [2, 9, None, None],
    "mean(n, 1, [6])": [3, 4, 8 / 3, 3.5],
    "median(nums)": [2.5, 5.5, None, None],
    "median(grid)": [2, 9, None, None],
    "[min(nums), max(grid)]": [[1, 3], [5, 9], [None, None], [None, None]],
    "max(take(nums, 9), n, [[0]])": [7, 6, 1, None],
    "min(map(users, .name))": ["Ann", "Bob", None, None],
    "concat(nums, [0], flatten(grid))": [[4, 1, 7, 1, 0, 1, 3, 2], [6, None, 5, 0, None, 9], [0], None],
    "concat(['a'], take(nums, 1))": [["a", 4], ["a", 6], ["a"], None],
    "uniq(nums)": [[4, 1, 7], [6, None, 5], [], None],
    "uniq(concat(users, users))": [[ANN, BOB, CY], [BOB], [], None],
    "reverse(nums)": [[1, 7, 1, 4], [5, None, 6], [], None],
    "take(nums, n)": [[4, 1], [6, None, 5], [], None],
    "[first(nums), last(nums), get(nums, n), get(nums, -2)]": [[4, 1, 7, 7], [6, 5, None, None], *[[None] * 4] * 2],
    "[get(user, 'name'), get(user, 'other')]": [["Ann", None], ["Bob", None], ["Cy", None], [None, None]],
    "values(user)": [["Ann", 30], ["Bob", 25], ["Cy", 30], None],
    "values({a: n, b: 1})": [[2, 1], [5, 1], [1, 1], [None, 1]],
    "toPairs(user)[1]": [["age", 30], ["age", 25], ["age", 30], None],
    "fromPairs(toPairs(user))": [ANN, BOB, CY, None],
    "fromPairs(map(users, [.age, .name]))": [{"30": "Cy", "25": "Bob"}, {"25": "Bob"}, {}, None],
    "keys(groupBy(users, .name))": [["Ann", "Bob", "Cy"], ["Bob"], [], None],
    "merge(user, {age: 1}, {n: n})": [*(row["user"] | {"age": 1, "n": row["n"]} for row in ROWS[:3]), None],
}


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("expression", EXPECTED_VALUES)
def test_function_has_expected_value_in_each_row(project, file, expression):
    assert derive_values(project, file, ROWS, expression) == EXPECTED_VALUES[expression]


@pytest.mark.parametrize(
    ("items", "expression", "expected"),
    [
        ([1, "1", 1.0, [1], [1.0], None, None], "uniq(items)", [1, "1", [1], None]),
        ([1, [2, ["a", []], {"b": [3]}], None], "flatten(items)", [1, 2, "a", {"b": [3]}, None]),
        ([2.0, 2, 1.5], "sort(items)", [1.5, 2.0, 2]),
        ([2**53 + 1, 2.0**53, 10**20, 0.5], "sort(items)", [0.5, 2.0**53, 2**53 + 1, 10**20]),
        ([2.0**53, 2**53 + 1, 2**53], "[max(items), min(items)]", [2**53 + 1, 2.0**53]),
        ([2**63 - 1, 2**63 - 1], "sum(items)", 2**64 - 2),
        ([1, 2.5], "[sum(items), min(items[0], items[1])]", [3.5, 1]),
        ([5, "a"], "[any(items, # > 0), all(items, # < 0), none(items, # > 0)]", [True, False, False]),
        ([0, 0, 5, "a", 0], "[find(items, # > 0), findIndex(items, # > 0)]", [5, 2]),
        (["a", 5, 0], "[findLast(items, # > 0), findLastIndex(items, # > 0)]", [5, 1]),
    ],
)
def test_json_items_keep_their_own_types(project, items, expression, expected):
    assert repr(derive_values(project, "in.jsonl", [{"items": items}], expression)) == repr([expected])


@pytest.mark.parametrize(
    ("items", "expression", "expected"),
    [
        ([0, "a", 5], "any(items, # > 0)", "cannot take string and number"),
        ([1, "a"], "sort(items) == []", "cannot order a string and a number"),
        ([[1], [2]], "sortBy(items, #) == []", "cannot order items of kind array"),
        ([1, "a"], "sum(items) > 0", "not a number"),
        ([1, "1"], "groupBy(items, #) == {}", 'would both become "1"'),
        ([[1]], "groupBy(items, #) == {}", "cannot be the key"),
        ([["a", 1, 2]], "fromPairs(items) == {}", "a key and a value"),
        ([-1], "take(items, items[0]) == []", "negative"),
        (["up"], "sort(items, items[0]) == []", '"asc" or "desc"'),
        (7, "max(items) > 0", "cannot take number"),
    ],
)
def test_invalid_items_fail_with_their_line(project, items, expression, expected):
    project.write("in.jsonl", [{"items": None}, {"items": items}])
    project.write_workflow(read_files("in.jsonl"), filter_action(expression), write_files("out"))
    project.assert_run_fails("in.jsonl:2", expected)


def test_typed_items_keep_their_types_in_parquet(project):
    days = [dt.date(2031, 3, 2), dt.date(2031, 3, 1)]
    prices = pa.array([[Decimal("0.10"), Decimal("0.20")], []], pa.list_(pa.decimal128(9, 2)))
    project.write("in.parquet", pa.table({"prices": prices, "days": [days, []]}))
    fields = {
        "total": "sum(prices)",
        "reduced": "reduce(prices, #acc + #, 0)",
        "sorted": "sort(days)",
        "latest": "max(days)",
        "groups": "groupBy(days, string(#.Day()))",
    }
    project.write_workflow(
        read_files("in.parquet"), create_action("derive", fields=fields), write_files("out.parquet")
    ).run()
    assert pq.read_table(project / "out.parquet", columns=list(fields)).to_pydict() == {
        "total": [Decimal("0.30"), 0],
        "reduced": [Decimal("0.30"), 0],
        "sorted": [days[::-1], []],
        "latest": [days[0], None],
        "groups": [[("2", days[:1]), ("1", days[1:])], []],
    }


@pytest.mark.parametrize(
    ("items", "expression", "expected"),
    [
        ([2**63 - 1, 1], "sum(items) > 0", "does not fit BIGINT"),
        ([Decimal("1.05")], "reduce(items, #acc * #, 1) > 0", "Convert with float()"),
    ],
)
def test_typed_result_that_cannot_be_exact_is_an_error(project, items, expression, expected):
    write_input(project, "in.parquet", [{"items": items}])
    project.write_workflow(read_files("in.parquet"), filter_action(expression), write_files("out"))
    project.assert_run_fails(expected)


MODELS = {
    "sort(xs, 'desc')": lambda xs: sorted(xs, reverse=True),
    "sortBy(xs, # * #)": lambda xs: sorted(xs, key=abs),
    "uniq(xs)": lambda xs: list(dict.fromkeys(xs)),
    "median(xs)": lambda xs: statistics.median(xs) if xs else None,
    "max(xs)": lambda xs: max(xs, default=None),
    "reduce(xs, #acc + # * #index, 0)": lambda xs: sum(index * x for index, x in enumerate(xs)),
    "values(groupBy(xs, #))": lambda xs: [[x] * xs.count(x) for x in dict.fromkeys(xs)],
    "findIndex(xs, # == 0 ? 1 / # > 0 : # > -9)": lambda xs: 0 if xs else None,
}


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("expression", MODELS)
def test_random_arrays_agree_with_python(project, any_block_size, file, expression):
    rng = random.Random(expression)
    arrays = [
        [rng.choice([-2, -1.5, 1, 2]), *rng.choices([-2, 0, 0.5, 2, 3], k=8)][: rng.randrange(9)] for _ in range(40)
    ]
    rows = [{"xs": xs} for xs in arrays]
    assert derive_values(project, file, rows, expression) == list(map(MODELS[expression], arrays))
