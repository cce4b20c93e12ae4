"""State and output written by the released commit 3bf93d8 must work in every later version."""

import shutil
from pathlib import Path

import pytest

from tests.clients import Database
from tests.project import read_database, read_files, write_files
from tests.runner.runtime import format_1_scenarios as scenarios


@pytest.mark.parametrize("has_new_rows", [False, True])
@pytest.mark.parametrize("scenario", scenarios.KILL_POINTS)
def test_interrupted_run_is_recovered_with_each_row_once(project, scenario, has_new_rows):
    scenarios.restore_snapshot(project, scenario)
    if has_new_rows:
        scenarios.add_rows(project, [3])
    for _ in range(2):
        project.run()
        expected = [0, 1, 2, 3] if has_new_rows else [0, 1, 2]
        for table in ("files_jsonl", "events"):
            assert sorted(row["n"] for row in project.read_output_rows(f"out/{table}-*")) == expected
            for name in ("merged", "first", "second"):
                assert [n for (n,) in Database.file("sqlite", project / f"{name}.db").read_rows(table)] == expected
    assert not [*project.directory.rglob(".runner-staging-*"), *project.directory.glob(".runner/flow/run-*")]


def test_cursor_of_each_type_resumes(project):
    scenarios.restore_snapshot(project, "cursors")
    for row_count in (2, 3, 3):
        scenarios.create_cursor_tables(project, row_count)
        project.run()
        for index in range(len(scenarios.CURSOR_VALUES)):
            assert [row["n"] for row in project.read_output_rows(f"out/t{index}-*")] == list(range(row_count))


@pytest.mark.parametrize("has_state", [True, False])
def test_stale_shards_and_partitions_are_removed(project, has_state):
    scenarios.restore_snapshot(project, "layouts")
    scenarios.write_layout_input(project, 1)
    if has_state:
        project.assert_run_fails("down from 7", code=3)
    else:
        shutil.rmtree(project / ".runner")
    project.run("--full-refresh")
    assert project.list_files("out") == [
        "csv/orders-00000.csv",
        "hive/status=open/orders-00000.jsonl",
        "parquet/orders-00000.parquet",
    ]


def test_outputs_with_shard_like_names_are_kept(project):
    scenarios.restore_snapshot(project, "shard-like-names")
    project.write("in/orders.csv", "id\n2\n")
    project.run()
    assert project.read_output_rows("out/*") == [{"id": "0"}, {"id": "1"}, {"id": "2"}]


def test_rows_that_were_missed_behind_a_future_cursor_stop_an_append(project):
    shutil.copytree(Path(__file__).with_name("format-1"), project / ".runner/flow")
    project.write("in/a.jsonl", [{"n": 1}])
    project.write("out/t-20270102T184457423087Z-dee7.csv", "id,at\n1,2031-03-01 10:00:00\n")
    Database.file("sqlite", project / "shop.db").execute_sql(
        "CREATE TABLE t (id INTEGER, at DATETIME)",
        "INSERT INTO t VALUES (1, '2031-03-01 10:00:00'), (2, '2027-01-03 00:00:00')",
    )
    project.write_workflow(
        read_files("in", incremental=True),
        read_database("sqlite:///shop.db", "db", incremental={"cursor": "at"}),
        write_files("out", mode="append", input=["read", "db"]),
    )
    project.assert_run_fails("--full-refresh")
