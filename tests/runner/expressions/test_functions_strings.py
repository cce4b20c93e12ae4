import random

import pytest

from tests.project import create_action, filter_action, read_files
from tests.runner.expressions.function_helpers import (
    FORMATS,
    assert_filter_fails,
    assert_values_on_row,
    derive_columns,
    write_rows,
)

EXPECTED_VALUES = {
    "upper(street)": "GROßE STRAẞE É",
    "lower(street)": "große straße é",
    "trim('\\u00a0\\t' + path + '\\u2003\\n')": "é/b//c",
    "trim(path + '\\x1f')": "é/b//c\x1f",
    "trim(path, 'céx')": "/b//",
    "trim(path, '')": "é/b//c",
    "trimPrefix('  ' + path)": " é/b//c",
    "trimSuffix(path + '  ')": "é/b//c ",
    "trimPrefix(path, 'é/')": "b//c",
    "trimPrefix(path, 'e')": "é/b//c",
    "trimSuffix(path, '')": "é/b//c",
    "split(path, '/')": ["é", "b", "", "c"],
    "split(path, '/', count)": ["é", "b//c"],
    "split(path, '/', 0)": [],
    "split(path, '/', -5)": ["é", "b", "", "c"],
    "split(path, '', 3)": ["é", "/", "b//c"],
    "split(path[:0], '')": [],
    "split(path[:0], '/')": [""],
    "splitAfter(path, '/')": ["é/", "b/", "/", "c"],
    "splitAfter(path, 'c')": ["é/b//c", ""],
    "splitAfter(path, '/', 2)": ["é/", "b//c"],
    "replace(path, '/', '')": "ébc",
    "replace(path, '/', '--', count)": "é--b--/c",
    "replace(path, '/', '-', 0)": "é/b//c",
    "replace(path, '', '.', 3)": ".é./.b//c",
    "repeat(path[:1], count)": "éé",
    "repeat(path[:0], 9223372036854775807)": "",
    "indexOf(path, '/')": 1,
    "lastIndexOf(path, '/')": 4,
    "lastIndexOf(path, '')": 6,
    "indexOf(path, 'x')": -1,
}


@pytest.mark.parametrize("file_format", FORMATS)
def test_string_functions_return_expected_values(project, file_format):
    row = {"path": "é/b//c", "street": "Große straẞe é", "count": 2}
    assert_values_on_row(project, file_format, row, EXPECTED_VALUES)


def split_after(text, separator, max_parts):
    """Split `text` by scanning it one character at a time."""
    parts, part = [], ""
    for index, character in enumerate(text):
        part += character
        if part.endswith(separator) and len(parts) + 1 != max_parts and (separator or index + 1 < len(text)):
            parts, part = [*parts, part], ""
    return [*parts, part] if max_parts and (text or separator) else []


def split_between(text, separator, max_parts):
    parts = split_after(text, separator, max_parts)
    return [part.removesuffix(separator) for part in parts[:-1]] + parts[-1:]


MODELS = {
    "split(text, {pattern}, {count})": split_between,
    "splitAfter(text, {pattern}, {count})": split_after,
    "replace(text, {pattern}, 'éx', {count})": lambda text, pattern, count: text.replace(pattern, "éx", count),
    "trim(text, {pattern})": lambda text, pattern, count: text.strip(pattern),
    "trimPrefix(text, {pattern})": lambda text, pattern, count: text.removeprefix(pattern),
    "trimSuffix(text, {pattern})": lambda text, pattern, count: text.removesuffix(pattern),
    "indexOf(text, {pattern})": lambda text, pattern, count: text.find(pattern),
    "lastIndexOf(text, {pattern})": lambda text, pattern, count: text.rfind(pattern),
}


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_constant_and_per_row_arguments_agree_with_python(project, file_format, seed):
    rng = random.Random(seed)

    def generate_text(max_length):
        return "".join(rng.choices("aaé😀", k=rng.randint(0, max_length)))

    rows = [{"text": generate_text(8), "pattern": generate_text(2), "count": rng.randint(-1, 3)} for _ in range(60)]
    rows[rng.randrange(60)]["text"] = None
    expected = {}
    for template, model in MODELS.items():
        for constants in ({}, *({"pattern": generate_text(2), "count": rng.randint(-1, 3)} for _ in range(5))):
            arguments = {name: repr(constants[name]) if constants else name for name in ("pattern", "count")}
            expected[template.format(**arguments)] = [
                None if row["text"] is None else model(*(row | constants).values()) for row in rows
            ]
    assert derive_columns(project, file_format, rows, expected) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("repeat(text, 9223372036854775807)", "larger than 16 MiB"),
        ("repeat(text, -1)", "the count -1 is negative"),
        ("replace(repeat(text, 100000), 'a', repeat(text, 100000))", "larger than 16 MiB"),
        ("replace(repeat(text, 100000), '', repeat(text, 100000))", "larger than 16 MiB"),
        ("split(text, ',', 1.5)", "Expected (string, string, integer?)"),
    ],
)
def test_invalid_or_oversized_result_is_an_error(project, expression, expected):
    assert_filter_fails(project, "jsonl", [{"text": "ab"}], expression, expected)


def test_replacement_is_limited_by_its_size_and_not_by_an_upper_bound(project):
    expression = "len(replace(repeat(text, 100000), 'a', repeat('x', 1000), 2))"
    assert derive_columns(project, "jsonl", [{"text": "ab"}], [expression]) == {expression: [201_998]}


def test_batch_whose_repeated_strings_exceed_the_limit_is_split(project):
    source = read_files(write_rows(project, "csv", [{"text": "ab"}] * 100))
    project.write_workflow(
        source, filter_action("len(repeat(text, 500000)) == 1000000"), create_action("select", fields=["id"])
    )
    assert len(project.collect()) == 100
