"""The limits on the size of an expression and of its values."""

import pytest

from runner.expressions import limits
from tests.project import create_action, filter_action, read_files, write_files
from tests.runner.expressions.inputs import FILES, derive_values, write_input


def repeat_let(initial, step):
    return f"let a = {initial}; " + f"let a = {step}; " * 50 + "a == nil"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("len(0..1000000) > 0", "more than 1,000,000 items"),
        ("(" * 25 + "a" + " ?: b)" * 25, "repeats more than 100,000 operands"),
        ("(" * 9 + "a" + (" + 1" * 30 + ")") * 9, "nested more than 64"),
        ("let a = b + 1; " * 70 + "a", "nested more than 64"),
        ("a; " * 2000, "nested more than 64"),
        ("if a { 1 } else " * 2000 + "{ 2 }", "nested more than 64"),
        ("any(xs, " * 9 + "true" + ")" * 9, "predicates are nested more than 8"),
    ],
    ids=lambda value: value[:20],
)
def test_expression_above_a_limit_fails_validation(project, expression, expected):
    project.write_workflow(read_files("in.csv"), filter_action(expression)).assert_run_fails(expected, code=2)


@pytest.mark.parametrize("file", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("len(1..n * n) > 0", "more than 1,000,000 items"),
        ("any(1..n, any(1..n, # < 0))", "more than 64 MiB"),
        ("reduce(1..n, #acc + #) > 0", "more than 10,000 steps"),
        ("reduce(1..200, #acc + reduce(1..200, #acc + #)) > 0", "more than 10,000 steps"),
        ("reduce(1..99, #acc + #acc, text) == ''", "more than 64 MiB"),
        ("reduce(1..2000, [#acc], n) == []", "nested too deeply"),
        ("join(1..n, repeat(text, n)) == ''", "more than 64 MiB"),
        (repeat_let("text", "a + a"), "more than 64 MiB"),
        (repeat_let("text", "toJSON(a)"), "more than 64 MiB"),
        (repeat_let("[nil]", "concat(a, a)"), "more than 64 MiB"),
        (repeat_let("text", "{x: a, y: a}"), "more than 64 MiB"),
    ],
    ids=lambda value: value[:40],
)
def test_value_above_a_limit_fails_with_its_location(project, file, expression, expected):
    write_input(project, file, [{"n": 100_000, "text": "abc"}])
    project.write_workflow(read_files(file), filter_action(expression), write_files("out"))
    project.assert_run_fails(file, expected)
    assert not (project / "out").exists()


@pytest.mark.parametrize("file", FILES)
def test_batch_is_split_if_its_rows_are_above_the_size_limit_together(project, monkeypatch, file):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 2000)
    rows = [{"n": n} for n in range(100)]
    assert derive_values(project, file, rows, "map(1..n, # + n)") == [list(range(n + 1, 2 * n + 1)) for n in range(100)]
    project.write_workflow(
        read_files(file),
        *(filter_action(f"sum(1..n) > {total}") for total in (10, 100, 1000, 4800)),
        create_action("derive", fields={"result": "n + 0"}),
    )
    assert [row["result"] for row in project.collect()] == [98, 99]
