"""A local Parquet file is read again where other rows would be spilled."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import create_action, read_files, write_database, write_files

RNG = random.Random(5)
ROWS = [{"n": n, "key": RNG.randrange(3000), "text": RNG.randbytes(8).hex() * (n % 3)} for n in range(20_000)]


@pytest.fixture(params=[700, 20_000])
def project(project, request):
    pq.write_table(pa.Table.from_pylist(ROWS), project / "in.parquet", row_group_size=request.param)
    return project


def test_dedupe_spills_only_its_keys(project):
    report = project.write_workflow(
        read_files("in.parquet"), create_action("dedupe", key="key", keep="last"), write_files("out")
    ).run_with_report()
    last = {row["key"]: row["n"] for row in ROWS}
    assert project.read_output_rows("out/in.parquet") == [ROWS[n] for n in sorted(last.values())]
    assert [entry["rows_out"] for entry in report["actions"][:2]] == [len(ROWS), len(last)]
    assert report["spilled_bytes"] * 2 < project.run_with_report("--disable-rule", "elide_spills")["spilled_bytes"]


@pytest.mark.parametrize("keep", ["first", "last"])
def test_dedupe_keeps_the_right_rows_when_most_row_groups_have_none(project, keep):
    rows = [{**row, "key": row["n"] // 9000} for row in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), project / "in.parquet", row_group_size=700)
    project.write_workflow(
        read_files("in.parquet"), create_action("dedupe", key="key", keep=keep), write_files("out")
    ).run()
    assert project.read_output_rows("out/*") == [
        rows[n] for n in ((0, 9000, 18_000) if keep == "first" else (8999, 17_999, 19_999))
    ]


def test_queries_read_the_file_without_a_spill(project):
    queries = {
        "count": "SELECT count(*) AS n FROM in_parquet",
        "pairs": "SELECT a.n, b.text FROM in_parquet a JOIN in_parquet b ON a.key = b.n ORDER BY a.n",
    }
    transform = create_action("sql", queries=[{"name": name, "query": query} for name, query in queries.items()])
    project.write_workflow(read_files("in.parquet"), transform, write_files("out", format="jsonl"))
    assert project.run_with_report()["spilled_bytes"] == 0
    assert project.read_output_rows("out/count.jsonl") == [{"n": len(ROWS)}]
    assert project.read_output_rows("out/pairs.jsonl") == [
        {"n": row["n"], "text": ROWS[row["key"]]["text"]} for row in ROWS
    ]
    assert "key, n, text" in project.run_command("plan", project.file).stdout


def test_function_and_database_sink_get_every_row_with_its_location(project, sqlite):
    project.write_code("steps.py", "def f(row): return {'n': 1 // (row['n'] - 12_345) + row['n']}")
    transform = create_action("flat_map", function="steps.py:f", schema={"n": "BIGINT"})
    project.write_workflow(read_files("in.parquet"), transform).assert_run_fails("in.parquet, row 12346", "Traceback")
    project.write_code("steps.py", "def f(row): return row")
    assert project.write_workflow(read_files("in.parquet"), transform).collect() == [{"n": row["n"]} for row in ROWS]
    project.write_workflow(read_files("in.parquet"), write_database(sqlite.url, table="t"))
    assert project.run_with_report()["spilled_bytes"] == 0
    assert sqlite.execute_sql("SELECT n, key, text FROM t ORDER BY n") == [tuple(row.values()) for row in ROWS]


def test_file_that_changes_between_reads_stops_the_run(project, sqlite):
    project.write_code(
        "steps.py", f"import os\ndef f(row): os.utime({str(project / 'in.parquet')!r}, (1, 1)); return row"
    )
    project.write("other.jsonl", [{"n": 1}])
    project.write_workflow(
        read_files("in.parquet"),
        write_database(sqlite.url, table="t"),
        read_files("other.jsonl", "other"),
        create_action("flat_map", function="steps.py:f", schema={"n": "BIGINT"}),
    ).assert_run_fails("in.parquet", "changed while it was being read")
    assert not sqlite.execute_sql("SELECT name FROM sqlite_master")
