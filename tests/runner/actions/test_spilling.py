"""The actions that need all rows spill to disk above `--memory-limit`, or fail with an error that names it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import create_action, create_sql_action, read_database, read_files, write_files


def write_keys_above_memory_limit(project):
    """Write 800,000 distinct keys and 1,000 duplicates to in.parquet, and set a memory limit under a third of that."""
    keys = pa.array([f"{number * 2654435761 % 2**32:032}" * 8 for number in range(800_000)])
    table = pa.table({"key": pa.concat_arrays([keys, keys[:1000]])})
    pq.write_table(table, project / "in.parquet", row_group_size=50_000)
    project.options = ["--memory-limit", "64MB"]
    assert keys.nbytes > 3 * 64 * 2**20


def test_dedupe_spills_above_the_memory_limit(project):
    write_keys_above_memory_limit(project)
    report = project.write_workflow(read_files("in.parquet"), create_action("dedupe")).run_with_report()
    assert report["actions"][1]["rows_out"] == 800_000


def test_sql_join_spills_above_the_memory_limit(project):
    write_keys_above_memory_limit(project)
    join = create_sql_action("SELECT count(*) AS n FROM in_parquet a JOIN in_parquet b USING (key)")
    project.write_workflow(read_files("in.parquet"), join, write_files("out.jsonl")).run()
    assert project.read_output_rows("out.jsonl") == [{"n": 803_000}]


@pytest.mark.parametrize(
    "action",
    [
        create_action("split", root="few", train=50, test=50),
        create_action("subset", root="few", fraction=1),
        create_action("subset", root="many", fraction=1),
        create_action("check", checks=[{"relationships": True}]),
    ],
)
def test_foreign_key_traversal_spills_above_the_memory_limit(project, sqlite, action):
    sqlite.execute_sql(
        "CREATE TABLE few (id INTEGER PRIMARY KEY)",
        "CREATE TABLE many (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES few)",
        "WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT 2000000) "
        "INSERT INTO many SELECT n, n % 1000 FROM s",
        "INSERT INTO few SELECT DISTINCT parent FROM many",
    )
    project.options = ["--memory-limit", "64MB"]
    project.write_workflow(read_database(sqlite.url), action, write_files("out", format="parquet")).run()
    assert sum(pq.read_metadata(file).num_rows for file in (project / "out").rglob("*.parquet")) == 2_001_000


@pytest.mark.parametrize("worker_count", [1, 2, 64])
def test_sql_aggregation_spills_with_any_worker_count(project, worker_count):
    project.options = ["--memory-limit", "64MB", "--workers", worker_count]
    query = "SELECT count(*) AS n FROM (SELECT DISTINCT range * 7919, range % 3 FROM range(8000000))"
    project.write("in.csv", "a\n1\n")
    project.write_workflow(read_files("in.csv"), create_sql_action(query), write_files("out", format="csv")).run()
    assert project.read_output_rows("out/q.csv") == [{"n": "8000000"}]


@pytest.mark.parametrize("leading_row_count", [0, 1_000_000])
def test_query_that_cannot_spill_names_the_memory_limit(project, leading_row_count):
    project.options = ["--memory-limit", "64MB"]
    query = f"SELECT range AS n FROM range({leading_row_count}) UNION ALL SELECT len(list(range)) FROM range(30000000)"
    project.write("in.csv", "a\n1\n")
    project.write_workflow(read_files("in.csv"), create_sql_action(query), write_files("out", format="csv"))
    project.assert_run_fails("Out of Memory", "Raise --memory-limit")
