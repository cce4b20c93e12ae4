"""Values and column metadata pass through a workflow unchanged."""

import json

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import PASS_THROUGH_FILTER, create_action, filter_action, read_files, write_database, write_files


def create_query(text):
    return create_action("sql", queries=[{"name": "q", "query": text}])


@pytest.mark.parametrize(
    "step",
    [create_query("SELECT * FROM t"), create_action("flat_map", function="step.py:identity", schema={"call": "JSON"})],
)
def test_nested_json_passes_unchanged(project, step, any_block_size):
    arguments = [{"city": "X"}, {"n": 2}, {"n": 2.5}, {"city": None, "items": [{"a": 1}, {"b": 2.0}]}]
    rows = [{"call": {"arguments": argument}} for argument in arguments]
    project.write("in.jsonl", rows)
    project.write("step.py", "def identity(row):\n    return [row]\n")
    project.write_workflow(read_files("in.jsonl", combine="t"), step, write_files("out.jsonl")).run()
    assert json.dumps(project.read_output_rows("out.jsonl")) == json.dumps(rows)


@pytest.mark.parametrize(
    ("cell", "expected"), [("45E1", ["1234", "45E1"]), ("45E+1", [1234, 450]), ("4.5e1", [1234, 45])]
)
def test_exponent_needs_a_sign_or_a_decimal_point(project, cell, expected):
    project.write("in.csv", f"code\n1234\n{cell}\n")
    project.write_workflow(read_files("in.csv"), write_files("out.parquet")).run()
    assert [row["code"] for row in project.read_output_rows("out.parquet")] == expected


@pytest.mark.parametrize(
    "step",
    [
        PASS_THROUGH_FILTER,
        create_action("split", key="id", train=100),
        create_action("select", fields=["id", "label"]),
        create_action("dedupe"),
    ],
)
def test_required_columns_and_class_labels_are_kept(project, step):
    features = {"id": {"dtype": "int64", "_type": "Value"}, "label": {"names": ["no", "yes"], "_type": "ClassLabel"}}
    fields = [pa.field("id", pa.int64(), nullable=False), pa.field("label", pa.int64())]
    schema = pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})})
    project.write("in.parquet", pa.table([[1, 2], [0, 1]], schema=schema))
    project.write_workflow(read_files("in.parquet"), step, write_files("out")).run()
    written = pq.read_schema(next((project / "out").rglob("*.parquet")))
    assert [field.nullable for field in written] == [False, True]
    assert json.loads(written.metadata[b"huggingface"])["info"]["features"]["label"] == features["label"]


def test_changed_column_loses_its_class_label(project):
    features = {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    project.write("in.parquet", pa.table({"label": [0, 1]}, metadata=metadata))
    project.write_workflow(
        read_files("in.parquet"), create_action("derive", fields={"label": "label + 5"}), write_files("out.parquet")
    ).run()
    assert "ClassLabel" not in str(pq.read_schema(project / "out.parquet").metadata)


@pytest.mark.parametrize("target", ["out.csv", "out.jsonl", "sqlite"])
def test_parquet_time_at_the_end_of_the_day_is_exact_or_stops(project, sqlite, target):
    duckdb.sql(f"COPY (SELECT TIME '24:00:00' AS x) TO '{project / 'in.parquet'}'")
    project.write_workflow(
        read_files("in.parquet"), write_database(sqlite.url, table="t") if target == "sqlite" else write_files(target)
    )
    if (result := project.invoke("run", project.file)).exit_code:
        assert '"x"' in result.stderr
    else:
        ((stored,),) = (
            sqlite.read_rows("t") if target == "sqlite" else [row.values() for row in project.read_output_rows(target)]
        )
        assert stored.startswith("24:00:00")


@pytest.mark.parametrize("steps", [[], [create_query("SELECT * FROM in_parquet")]])
def test_parquet_interval_is_written_as_iso_duration(project, steps):
    duckdb.sql(f"COPY (SELECT INTERVAL '1 month 2 days 3 seconds' AS x) TO '{project / 'in.parquet'}'")
    project.write_workflow(read_files("in.parquet"), *steps, write_files("out.jsonl")).run()
    assert project.read_output_rows("out.jsonl") == [{"x": "P1M2DT3S"}]


def test_nested_parquet_interval_stops_the_run(project):
    duckdb.sql(f"COPY (SELECT [INTERVAL '1 month'] AS x) TO '{project / 'in.parquet'}'")
    project.write_workflow(read_files("in.parquet"), write_files("out.jsonl")).assert_run_fails('"x"', "INTERVAL")


@pytest.mark.parametrize("steps", [[], [filter_action("order_id > 0")], [create_query("SELECT * FROM in_parquet")]])
def test_named_pandas_range_index_is_a_column(project, steps):
    index = {"kind": "range", "name": "order_id", "start": 1001, "stop": 1004, "step": 1}
    table = pa.table({"n": [1, 2, 3]}, metadata={"pandas": json.dumps({"index_columns": [index], "columns": []})})
    pq.write_table(table, project / "in.parquet", row_group_size=2)
    project.write_workflow(read_files("in.parquet"), *steps, write_files("out.jsonl")).run()
    assert project.read_output_rows("out.jsonl") == [{"order_id": 1000 + n, "n": n} for n in (1, 2, 3)]


def test_column_order_does_not_depend_on_the_block_size(project, any_block_size):
    project.write("in.jsonl", [{"id": number} for number in range(30)] + [{"id": 30, "late": 1}])
    project.write_workflow(
        read_files("in.jsonl"), create_action("derive", fields={"doubled": "id * 2"}), write_files("out.csv")
    ).run()
    assert project.read_text("out.csv").partition("\n")[0] == "id,doubled,late"


def test_query_counts_zero_rows_after_a_filter_drops_every_json_record(project):
    project.write("in.jsonl", [{"id": 1}])
    project.write_workflow(
        read_files("in.jsonl"), filter_action("id > 1"), create_query("SELECT count(id) AS n FROM in_jsonl")
    )
    assert project.collect() == [{"n": 0}]


def test_json_with_null_and_absent_keys_becomes_a_struct_after_a_query(project):
    rows = [{"m": [{"a": 1}, {"a": None, "b": 2}]}, {"m": [{"b": 1}]}, {"m": None}]
    project.write("in.jsonl", rows)
    project.write_workflow(read_files("in.jsonl"), write_files("plain.parquet")).run()
    project.write_workflow(
        read_files("in.jsonl"),
        create_query("FROM in_jsonl"),
        write_files("out.parquet"),
        write_files("out.jsonl", "json"),
    ).run()
    assert pq.read_table(project / "out.parquet") == pq.read_table(project / "plain.parquet")
    assert project.read_output_rows("out.jsonl") == rows


def test_struct_that_a_query_builds_keeps_its_null_keys(project):
    project.write("in.jsonl", [{"c": {"a": 1}}, {"c": {"b": 2}}])
    project.write_workflow(
        read_files("in.jsonl"), create_query("SELECT {'a': c.a, 'b': c.b} AS z FROM in_jsonl"), write_files("out.jsonl")
    ).run()
    assert project.read_output_rows("out.jsonl") == [{"z": {"a": 1, "b": None}}, {"z": {"a": None, "b": 2}}]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM t WHERE c.x > 0",
        "SELECT c FROM t ORDER BY c.x",
        "SELECT t.c FROM t JOIN (VALUES (1), (2), (1.5)) v(x) ON t.c.x = v.x ORDER BY v.x",
        "SELECT c FROM t WHERE c.x > 0 AND {'a': 1} IS NOT NULL",
    ],
)
def test_nested_integer_in_a_column_that_a_query_also_uses_is_exact_or_stops(project, query):
    project.write("in.jsonl", rows := [{"c": {"x": 1}}, {"c": {"x": 1.5}}, {"c": {"x": 2.0}}])
    project.write_workflow(read_files("in.jsonl", combine="t"), create_query(query), write_files("out.jsonl"))
    project.assert_run_fails('"c"', "2 and 2.0", "as JSON")
    project.write_workflow(read_files("in.jsonl", combine="t"), create_query(query), write_files("out.parquet")).run()
    assert project.read_output_rows("out.parquet") == rows
    project.write("in.jsonl", rows[:2])
    project.write_workflow(read_files("in.jsonl", combine="t"), create_query(query), write_files("out.jsonl")).run()
    assert json.dumps(project.read_output_rows("out.jsonl")) == json.dumps(rows[:2])


def test_nested_numbers_that_are_pinned_as_json_pass_a_query_unchanged(project):
    project.write("in.jsonl", rows := [{"c": {"x": 1}}, {"c": {"x": 1.5}}, {"c": {"x": 2.0}}])
    query = create_query("SELECT * FROM in_jsonl WHERE c.x::DOUBLE > 0")
    project.write_workflow(read_files("in.jsonl", columns={"c": "JSON"}), query, write_files("out.jsonl")).run()
    assert json.dumps(project.read_output_rows("out.jsonl")) == json.dumps(rows)


def test_geoparquet_metadata_is_kept_without_its_bounding_box(project):
    description = {"encoding": "WKB", "geometry_types": ["Point"], "crs": None}
    geo = {"version": "1.1.0", "primary_column": "shape", "columns": {"shape": {**description, "bbox": [0, 0, 1, 1]}}}
    point = bytes.fromhex("0101000000") + bytes(16)
    project.write("in.parquet", pa.table({"id": [1, 2], "shape": [point] * 2}, metadata={"geo": json.dumps(geo)}))
    for step, name in [
        (filter_action("id > 1"), "shape"),
        (create_query("FROM in_parquet"), "shape"),
        (create_action("select", fields=["shape"], rename={"shape": "outline"}), "outline"),
    ]:
        project.write_workflow(read_files("in.parquet"), step, write_files("out.parquet")).run()
        actual = json.loads(pq.read_metadata(project / "out.parquet").metadata[b"geo"])
        assert actual == {"version": "1.1.0", "primary_column": name, "columns": {name: description}}
    project.write_workflow(
        read_files("in.parquet"), create_action("select", fields=["id"]), write_files("out.parquet")
    ).run()
    assert b"geo" not in pq.read_metadata(project / "out.parquet").metadata
