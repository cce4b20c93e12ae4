import datetime as dt
import random
from decimal import Decimal
from hashlib import sha256

import pyarrow as pa
import pytest

from tests.project import create_action, filter_action, read_files, write_files

ROW = {
    "n": 7,
    "x": 2.5,
    "s": "Héllo world",
    "t": True,
    "none": None,
    "tags": ["a", "b", "c"],
    "nums": [1, 2, 3],
    "user": {"name": "Ann", "address": {"zip": "00420"}},
    "turns": [{"role": "user", "words": 3}, {"role": "bot", "words": 9}],
    "unit price": 4,
    "day": "2031-03-01T18:45:00",
}

EXPECTED_VALUES = {
    "1 + 2 * 3": 7,
    "(1 + 2) * 3": 9,
    "2 ** 3 ^ 2": 512.0,
    "-n ** 2": -49.0,
    "n / 2": 3.5,
    "-n % 4": -3,
    "n + x": 9.5,
    "1_000 + 0x10": 1016,
    "none + 1": None,
    "none ?? n": 7,
    "none ?? none ?? 'z'": "z",
    "n > 5 ? 'big' : 'small'": "big",
    "n > 9 ? 1 : n > 5 ? 2 : 3": 2,
    "1 < n < 9": True,
    "n == 7.0 && x != 2": True,
    "none != 1": True,
    "none == nil": True,
    "none < 1 || none >= 1": False,
    "not t or !(n == 7)": False,
    "not none": True,
    "n in [1, 7]": True,
    "n in [1, 2, 3, 4, 5, 7]": True,
    "s not in ['a', 'b', 'c', 'd', 'e']": True,
    "none in [1, nil]": True,
    "n in 1..7": True,
    "x in 1..7": False,
    "1..3": [1, 2, 3],
    "'b' in tags": True,
    "'name' in user": True,
    "'n' in row": True,
    "s contains 'llo' and s startsWith 'H' and s endsWith 'd'": True,
    "s not contains user.name": True,
    "s matches `^H\\S+ w`": True,
    "none contains 'a'": False,
    "s + '!'": "Héllo world!",
    "user.address.zip": "00420",
    "user['name']": "Ann",
    "user?.missing?.deeper": None,
    "row?.missing": None,
    "row['unit price'] * item.n": 28,
    "tags[0] + tags[-1]": "ac",
    "tags[n - 6]": "b",
    "tags[9]": None,
    "tags[1:]": ["b", "c"],
    "nums[:-1]": [1, 2],
    "s[1:4]": "éll",
    "turns[1].role": "bot",
    "any(turns, #.role == 'bot' && .words > n)": True,
    "all(nums, {# > 0})": True,
    "none(tags, # == 'z')": True,
    "one(nums, # > 2)": True,
    "count(nums, # % 2 == 1)": 2,
    "filter(nums, # > 1)": [2, 3],
    "map(turns, #.words * 2)": [6, 18],
    "any(turns, any(nums, # == 3))": True,
    "sum(map(turns, #.words))": 12,
    "[n, n + 1]": [7, 8],
    "[len(s), len(tags), len(user)]": [11, 3, 2],
    "upper(s) + lower(s)": "HÉLLO WORLDhéllo world",
    "trim('  a ') + trim('_b_', '_') + trimPrefix('xc', 'x') + trimSuffix('dx', 'x')": "abcd",
    "split(s, ' ')": ["Héllo", "world"],
    "join(tags, '-')": "a-b-c",
    "replace(s, 'l', 'L')": "HéLLo worLd",
    "repeat('ab', 2)": "abab",
    "[indexOf(s, 'l'), lastIndexOf(s, 'l')]": [2, 9],
    "hasPrefix(s, 'Hé') && !hasSuffix(s, 'x')": True,
    "s | lower() | split(' ') | first()": "héllo",
    "string(n) + toJSON(tags[0])": '7"a"',
    "fromJSON('{\"a\": 1}').a": 1,
    "int(x) + int('12')": 14,
    "float('1.5')": 1.5,
    "[abs(-x), ceil(x), floor(x), round(x), round(1.256, 2)]": [2.5, 3.0, 2.0, 3.0, 1.26],
    "[min(n, 3, 5), max(nums), last(nums)]": [3, 3, 3],
    "mean(nums)": 2.0,
    "keys(user)": ["name", "address"],
    "date(day) > date('2031-03-01') + duration('18h')": True,
    "date(day) < '2031-04-01'": True,
    "[date(day).Year(), date(day).Month(), date(day).Day(), date(day).Hour(), date(day).Weekday()]": [
        2031,
        3,
        1,
        18,
        6,
    ],
    "date('01/03/2031', '02/01/2006').Format('%Y-%m')": "2031-03",
    "(date(day) - date('2031-03-01')).Minutes()": 1125.0,
    "replaceRegex(s, `(\\S+) (w\\w+)`, `\\2, \\1`)": "world, Héllo",
    "replaceRegex(s, '[lo]+', '')": "Hé wrd",
    "replaceRegex(none, 'a', 'b')": None,
    "sha256(s)": sha256("Héllo world".encode()).hexdigest(),
    "map(nums, sha256(#))[1:]": [sha256(text).hexdigest() for text in (b"2", b"3")],
    "sha256(none)": None,
    "[extractRegex(s, 'l+o'), extractRegex('a\\n#### 72\\n', `#+ (\\d+)`), extractRegex(s, '^w|x')]": [
        "llo",
        "72",
        None,
    ],
    "[{role: 'user', 'the text': s}, {role: 'bot', 'the text': none}]": [
        {"role": "user", "the text": "Héllo world"},
        {"role": "bot", "the text": None},
    ],
    "map(turns, {who: #.role, more: {n: n}})[1]": {"who": "bot", "more": {"n": 7}},
    "{a: 1, b: tags}.b[0] + toJSON({})": "a{}",
    """replaceRegex('a<' + '<1>>b', << "<<.*?>>" >>, '')""": "ab",
    "now() > date('2020-01-01')": True,
    "n /* seven */ + 1 // and one": 8,
}


@pytest.mark.parametrize("file", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("expression", EXPECTED_VALUES)
def test_expression_has_expected_value_and_type(project, file, expression):
    project.write(file, [ROW] if file == "in.jsonl" else pa.Table.from_pylist([ROW]))
    project.write_workflow(read_files(file), create_action("derive", fields={"result": expression}))
    result = project.collect()[0]["result"]
    assert (result, type(result)) == (EXPECTED_VALUES[expression], type(EXPECTED_VALUES[expression]))


def collect_filtered_ids(project, file, content, expression):
    project.write(file, content)
    return [int(row["id"]) for row in project.write_workflow(read_files(file), filter_action(expression)).collect()]


CSV_TEXT = (
    "id,zip,amount,limit,flag,day,a,b\n1,00420,9,10,true,2031-03-01,x,1\n"
    "2,31337,10.5,9,FALSE,2031-03-02 10:00:00,10,2\n3,,,,,,9,3\n"
)


@pytest.mark.parametrize(
    ("expression", "expected_ids"),
    [
        ('zip == "00420"', [1]),
        ('zip == "420"', []),
        ("amount > 10", [2]),
        ("AMOUNT <= 10", [1]),
        ("amount != 9", [2, 3]),
        ("amount > limit", [2]),
        ("amount * 2 == 21", [2]),
        ("(amount ?? 0) < 1", [3]),
        ("flag", [1]),
        ("flag == false", [2]),
        ("day >= date('2031-03-02')", [2]),
        ("zip + '-' + b == '00420-1'", [1]),
        ("a != 'x' && a > 9", [2]),
        ("amount in [9, 11]", [1]),
        ("zip in [420]", [1]),
        ("zip in [1, 2, 3, 4, 420]", [1]),
        ("zip == nil", [3]),
    ],
)
def test_csv_values_are_cast_to_the_type_of_the_other_operand(project, any_block_size, expression, expected_ids):
    assert collect_filtered_ids(project, "in.csv", CSV_TEXT, expression) == expected_ids


MIXED_JSON_ROWS = [
    {"id": 1, "v": 1},
    {"id": 2, "v": "1"},
    {"id": 3, "v": 1.5},
    {"id": 4},
    {"id": 5, "v": 12345678901234567890123},
    {"id": 6, "v": [1]},
]


@pytest.mark.parametrize(
    ("expression", "expected_ids"),
    [
        ("v == 1", [1]),
        ("v == '1'", [2]),
        ("v != 1", [2, 3, 4, 5, 6]),
        ("v == [1]", [6]),
        ("v == 12345678901234567890123", [5]),
        ("v == 12345678901234567890124", []),
        ("id in [1, 3, 4, 5] and v + 1 > 2", [3, 5]),
    ],
)
def test_json_is_typed_row_by_row(project, any_block_size, expression, expected_ids):
    assert collect_filtered_ids(project, "in.jsonl", MIXED_JSON_ROWS, expression) == expected_ids


TYPED_TABLE = pa.table(
    {
        "id": [1, 2],
        "price": pa.array([Decimal("0.10"), Decimal("7000000000.01")], pa.decimal128(38, 2)),
        "big": pa.array([2**64 - 1, 2**53 + 1], pa.uint64()),
        "small": pa.array([0.1, 0.2], pa.float32()),
        "day": [dt.date(2031, 3, 1), dt.date(2031, 3, 2)],
        "label": pa.array(["a", "b"]).dictionary_encode(),
    }
)


@pytest.mark.parametrize(
    ("expression", "expected_ids"),
    [
        ("price == 0.1", [1]),
        ("price * price > 1", [2]),
        ("price + 1 == 7000000001.01", [2]),
        ("big > -1 && big == 9007199254740993", [2]),
        ("big == 9007199254740992.0", []),
        ("small == 0.1", [1]),
        ("price * 10 in 0..5 and price not in 0..5 and big not in 0..5", [1]),
        ("day == '2031-03-02'", [2]),
        ("label == 'b'", [2]),
    ],
)
def test_typed_columns_compare_exactly(project, expression, expected_ids):
    assert collect_filtered_ids(project, "in.parquet", TYPED_TABLE, expression) == expected_ids


@pytest.mark.parametrize(
    ("file", "content", "expression", "expected"),
    [
        ("in.csv", CSV_TEXT, "a > 5", ["in.csv:2", 'column "a"', '"x" is not a number']),
        ("in.csv", CSV_TEXT, "amont > 5", ['no field "amont" in in.csv', 'Did you mean "amount"?']),
        ("in.csv", CSV_TEXT, "b / (b - 2) > 0", ["in.csv:3", "zero"]),
        ("in.jsonl", MIXED_JSON_ROWS, "v > 0", ["in.jsonl:2", "string and number"]),
        ("in.jsonl", MIXED_JSON_ROWS, "id", ["in.jsonl:1", "true or false"]),
        ("in.jsonl", MIXED_JSON_ROWS, "id * 9223372036854775807 > 0", ["in.jsonl:2", "overflow"]),
        ("in.jsonl", [ROW], "usr.name == 'a'", ['no row has the field "usr"', 'Did you mean "user"?']),
        ("in.jsonl", [ROW], "N == 1", ['Did you mean "n"?']),
        ("in.jsonl", [ROW], "user.nme == 'a'", ['"user.nme"', 'Did you mean "user.name"?']),
        ("in.jsonl", [ROW], "any(turns, #.rol == 'a')", ['Did you mean "turns[].role"?']),
        ("in.parquet", TYPED_TABLE, "id == '1'", ["cannot take number and string"]),
        ("in.parquet", TYPED_TABLE, "day == 'soon'", ['"soon" does not fit']),
    ],
)
def test_evaluation_errors_name_the_location_and_cause(project, file, content, expression, expected):
    project.write(file, content)
    project.write_workflow(read_files(file), filter_action(expression), write_files("out")).assert_run_fails(
        "workflow.yaml:", *expected
    )


def test_field_may_be_present_in_only_one_row_of_the_input(project):
    project.write("in/a.jsonl", [{"id": 1}])
    project.write("in/b.jsonl", [{"id": 2, "late": None}])
    project.write("in/c.jsonl", "")
    assert len(project.write_workflow(read_files("in"), filter_action("late == nil")).collect()) == 2
    assert project.write_workflow(read_files("in/c.jsonl"), filter_action("anything > 1")).collect() == []


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("sortBy(xs, #, 'up')", '"asc" or "desc"'),
        ("find(xs)", "takes an array and a predicate"),
        ("n == {{ n }}", "templates are written"),
        ("{a: 1, a: 2}", "twice"),
        ("regexp_extract(s, 'a') == ''", "Write extractRegex("),
        ("s matches '<<.*>>'", 'write << "<<.*>>" >>'),
        ("a matches '('", "RE2"),
        ("# > 1", "inside any"),
        ("upper(a, b)", "takes (string)"),
        ("item == 'x'", 'row["item"]'),
        ("zip == 00420", "leading zero"),
        ("(" * 500 + "a" + ")" * 500, "nested more than 64"),
        (" + ".join("a" * 500), "nested more than 64"),
    ],
)
def test_unsupported_syntax_fails_validation(project, expression, expected):
    project.write_workflow(read_files("in.csv"), filter_action(expression)).assert_run_fails(expected, code=2)


def generate_condition(rng, depth):
    """Return a random condition of at most `depth` levels, and an equivalent Python function."""
    if depth == 0:
        name, number = rng.choice("ab"), rng.randint(-2, 2)
        op = rng.choice(["==", "!=", "<", ">="])

        def compare_row(row):
            if row[name] is None:
                return op == "!="
            return eval(f"{row[name]} * 2 {op} {number}")

        return f"{name} * 2 {op} {number}", compare_row
    left, left_model = generate_condition(rng, depth - 1)
    right, right_model = generate_condition(rng, rng.randrange(depth))
    return rng.choice(
        [
            (f"({left} and {right})", lambda row: left_model(row) and right_model(row)),
            (f"({left} or not ({right}))", lambda row: left_model(row) or not right_model(row)),
            (f"({left} ? {right} : a == nil)", lambda row: right_model(row) if left_model(row) else row["a"] is None),
        ]
    )


@pytest.mark.parametrize("seed", range(25))
def test_random_conditions_agree_with_python_in_every_format(project, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", rng.choice(["100", "4MB"]))
    rows = [{"id": n, "a": rng.choice([None, -1, 0, 1]), "b": rng.choice([None, -0.5, 1, 0.5])} for n in range(40)]
    expression, model = generate_condition(rng, 3)
    csv_text = "id,a,b\n" + "".join(
        ",".join("" if value is None else str(value) for value in row.values()) + "\n" for row in rows
    )
    for file, content in (("in.jsonl", rows), ("in.csv", csv_text), ("in.parquet", pa.Table.from_pylist(rows))):
        assert collect_filtered_ids(project, file, content, expression) == [row["id"] for row in rows if model(row)], (
            file,
            expression,
        )


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("a, b, ''", "fixed pattern"),
        ("a, '(', ''", "not an RE2 pattern"),
        ("a, 'x', b", "fixed replacement"),
        ("a, `\\C`, ''", "cut a character"),
        ("a, '(x)', '$1'", "between backticks"),
        ("a, '(x)', `\\2`", "does not fit"),
    ],
)
def test_invalid_regex_replacement_fails_validation(project, call, expected):
    project.write_workflow(
        read_files("in.csv"), create_action("derive", fields={"c": f"replaceRegex({call})"})
    ).assert_run_fails(expected, code=2)


def test_sha256_hashes_the_unparsed_csv_text(project):
    project.write("in.csv", 'id,zip\n1.50,00420\n2,\n3,""\n')
    rows = project.write_workflow(
        read_files("in.csv"), create_action("derive", fields={"zip": "sha256(zip)", "id": "sha256(id)"})
    ).collect()
    assert rows[0]["id"] == sha256(b"1.50").hexdigest()
    assert [row["zip"] for row in rows] == [sha256(b"00420").hexdigest(), None, sha256(b"").hexdigest()]


def test_type_of_a_conditional_on_csv_does_not_depend_on_the_block(project, any_block_size):
    project.write("in.csv", "n,note,unused\n" + "0,,\n" * 200 + "1,late,\n")
    derive = create_action("derive", fields={"mixed": "n == 0 ? 1 : note", "number": "n == 0 ? 1 : unused"})
    project.write_workflow(read_files("in.csv"), derive, write_files("out.jsonl")).run()
    values = [(row["mixed"], row["number"]) for row in project.read_output_rows("out.jsonl")]
    assert values == [(1, 1)] * 200 + [("late", None)]
