"""NaN and Infinity in JSON, as Python writes them."""

import json
import math
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import (
    PASS_THROUGH_FILTER,
    create_action,
    create_sql_action,
    filter_action,
    format_jsonl,
    read_files,
    write_database,
    write_files,
)

SCORES = [0.5, math.nan, math.inf, -math.inf, 2.0, None]
ROWS = [
    {"id": index, "text": 'NaN, \\": -Infinity', "score": score, "nested": {"scores": [1.5, score]}}
    for index, score in enumerate(SCORES)
]


def write_workflow(project, *actions, rows=ROWS, **config):
    project.write("in.jsonl", rows)
    return project.write_workflow(read_files("in.jsonl", allow_nan=True, **config), *actions)


@pytest.mark.parametrize(
    ("name", "content", "config"),
    [
        ("in.jsonl", format_jsonl(ROWS), {}),
        ("in.json", format_jsonl(ROWS), {}),
        ("in.json", json.dumps(ROWS, indent=1).replace("\n", "\r\n"), {}),
        ("in.json", "\r\n".join(json.dumps(row, indent=1) for row in ROWS), {}),
        ("in.json", json.dumps({"data": ROWS, "mean": math.nan}), {"records_path": "data"}),
    ],
    ids=["jsonl", "lines", "array", "pretty", "wrapper"],
)
def test_nan_stops_with_advice_that_reads_it(project, any_block_size, name, content, config):
    project.write(name, content)
    project.write_workflow(read_files(name, **config), write_files("out.parquet"))
    assert re.search(r'has NaN at the key "(score|mean)"|has NaN, ', project.assert_run_fails('"allow_nan: true"'))
    project.write_workflow(read_files(name, allow_nan=True, **config), write_files("out.parquet")).run()
    assert repr(project.read_output_rows("out.parquet")) == repr(ROWS)


@pytest.mark.parametrize("token", ["NaN", "Infinity", "-Infinity"])
@pytest.mark.parametrize("sink", ["out", "out.csv"])
def test_error_names_the_token_and_its_key(project, token, sink):
    project.write("in.jsonl", f'{{"a": "NaN"}}\n{{"b": [{{"c": 1}}, {token}]}}\n')
    project.write_workflow(read_files("in.jsonl"), write_files(sink))
    project.assert_run_fails(f'in.jsonl:2: the record has {token} at the key "b"')


@pytest.mark.parametrize("value", ["nan", "-NaN", "NaN1", "+Infinity", "Inf", "[NaN NaN]", "{NaN: 1}"])
def test_other_tokens_remain_invalid(project, value):
    write_workflow(project, write_files("out"), rows=f'{{"a": {value}}}').assert_run_fails("not valid JSON")


def test_text_outputs_keep_the_tokens(project, any_block_size):
    select = create_action("select", fields=["score", "nested"])
    write_workflow(project, PASS_THROUGH_FILTER, write_files("out.jsonl"), select, write_files("out.csv", "csv")).run()
    assert project.read_text("out.jsonl") == format_jsonl(ROWS)
    assert list(project.read_output_rows("out.csv")[3].values()) == ["-Infinity", '{"scores": [1.5, -Infinity]}']


@pytest.mark.parametrize(
    ("expression", "expected_ids"),
    [
        ("score != nil && score > 1", [2, 4]),
        ("score != nil && score <= 1", [0, 3]),
        ("score == 2", [4]),
        ("score != score", [1]),
        ("score in [0.5, 2, 3, 4, 5, 6]", [0, 4]),
        ("any(nested.scores, # != nil && # < 0)", [3]),
    ],
)
def test_filters_compare_them_as_doubles(project, any_block_size, expression, expected_ids):
    assert [row["id"] for row in write_workflow(project, filter_action(expression)).collect()] == expected_ids


def test_python_and_keys_receive_them(project, any_block_size):
    dedupe = create_action("dedupe", key=["score", "nested"])
    assert repr(write_workflow(project, dedupe, rows=ROWS[:5] * 2).collect()) == repr(ROWS[:5])


def test_query_receives_doubles_that_json_output_rejects(project, any_block_size):
    query = create_sql_action("SELECT id FROM in_jsonl WHERE isnan(score) OR isinf(nested.scores[2])")
    assert write_workflow(project, query).collect() == [{"id": 1}, {"id": 2}, {"id": 3}]
    write_workflow(project, create_sql_action("FROM in_jsonl"), write_files("out.jsonl")).assert_run_fails("NaN")


def test_arithmetic_on_a_pinned_column_propagates_them(project, any_block_size):
    derive, rows = create_action("derive", fields={"n": "n + 1"}), [{"n": 1}, {"n": -math.inf}]
    assert write_workflow(project, derive, rows=rows, columns={"n": "DOUBLE"}).collect() == [{"n": 2}, {"n": -math.inf}]


def test_integers_beside_nan_are_doubles(project, any_block_size):
    write_workflow(project, write_files("out.parquet"), rows=[{"n": 1}] * 30 + [{"n": math.inf}] * 30).run()
    assert pq.read_table(project / "out.parquet") == pa.table({"n": [1.0] * 30 + [math.inf] * 30})


@pytest.mark.parametrize("other_value", ["text", 2**53 + 1, [1]])
def test_column_that_is_not_a_double_stops_with_advice(project, any_block_size, other_value):
    rows = [{"v": other_value}] * 30 + [{"v": math.nan}] * 30
    write_workflow(project, write_files("out.parquet"), rows=rows).assert_run_fails('column "v"', "NaN", "VARCHAR")
    write_workflow(project, write_files("out.parquet"), rows=rows, columns={"v": "VARCHAR"}).run()
    assert project.read_output_rows("out.parquet")[29:31] == [{"v": str(other_value)}, {"v": "NaN"}]


@pytest.mark.parametrize("type_name", ["BIGINT", "DECIMAL(9,2)", "JSON"])
def test_type_without_nan_stops(project, type_name):
    write_workflow(project, write_files("out.parquet"), rows=ROWS[1:2], columns={"score": type_name})
    project.assert_run_fails("in.jsonl:1", "NaN")


def test_database_stores_them_or_stops(project, database):
    write_workflow(project, write_database(database.url, table="t"), rows=[{"score": score} for score in SCORES])
    if database.url.startswith(("postgres", "duckdb")):
        project.run()
        assert sorted(repr(score) for (score,) in database.read_rows("t")) == sorted(map(repr, SCORES))
    else:
        project.assert_run_fails("NaN")
