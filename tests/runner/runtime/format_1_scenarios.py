"""The workflows behind `format-1-runs/*.json`, and the code that records and restores those snapshots.

The snapshots were recorded by commit 3bf93d8 and must not be recorded again by a later one. To add a scenario, copy
this file into a checkout of that commit and run `python -m tests.runner.runtime.format_1_scenarios DIRECTORY`.
"""

import base64
import hashlib
import importlib
import json
import multiprocessing
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import runner
from tests.clients import Database
from tests.project import (
    PASS_THROUGH_FILTER,
    Project,
    create_action,
    read_database,
    read_files,
    write_database,
    write_files,
)

SNAPSHOT_DIRECTORY = Path(__file__).with_name("format-1-runs")
ROOT_PLACEHOLDER = "{root}"

_TRANSACTION = "connectors.databases.transaction:Transaction.commit"
_REPLACE = "connectors.storage.local:LocalStore._replace_file"
KILL_POINTS = {
    "staged": (_TRANSACTION, "", 1),
    "merge-committed": (_REPLACE, "/run-", 2),
    "commit-logged": (_TRANSACTION, "", 2),
    "first-append-committed": (_TRANSACTION, "", 3),
    "all-appends-committed": (_REPLACE, "/out/", 1),
    "some-files-moved": (_REPLACE, "/out/", 2),
    "all-files-moved": (_REPLACE, "/cursor-", 1),
    "one-cursor-written": (_REPLACE, "/cursor-", 2),
    "published": ("runner.runtime.commit:CommitCoordinator.discard_run", "", 1),
}
"""Scenario name to (method, text in its last argument, call number). The process exits before that call."""

CURSOR_VALUES = {
    "BIGINT": ("1", "2", "3"),
    "DOUBLE": ("1.5", "2.5", "3.5"),
    "DECIMAL(9,2)": ("1.25", "2.25", "3.25"),
    "VARCHAR": ("'a'", "'b'", "'c'"),
    "DATE": ("'2026-03-01'", "'2026-03-02'", "'2026-03-03'"),
    "TIMESTAMP": ("'2026-03-01 10:00:00'", "'2026-03-01 11:00:00'", "'2026-03-01 11:00:00'"),
    "TIMESTAMPTZ": ("'2026-03-01 10:00:00+02'", "'2026-03-01 11:00:00+02'", "'2026-03-01 11:00:01+02'"),
}
"""Column type to the cursor values of rows 0, 1 and 2. The snapshot has delivered rows 0 and 1."""


def write_commit_workflow(project):
    return project.write_workflow(
        read_files("in", "files", incremental=True, combine="files.jsonl"),
        read_database("sqlite:///origin.db", "table", incremental={"cursor": "n"}),
        create_action("select", input=["files", "table"], fields="n"),
        write_database("sqlite:///merged.db", "merge", "merged", key="n"),
        write_database("sqlite:///first.db", "append", "first"),
        write_database("sqlite:///second.db", "append", "second"),
        write_files("out", format="jsonl", mode="append", max_rows_per_file=1),
    )


def add_rows(project, numbers):
    project.write(f"in/{numbers[0]}.jsonl", [{"n": number} for number in numbers])
    Database.file("sqlite", project / "origin.db").execute_sql(
        "CREATE TABLE IF NOT EXISTS events (n INTEGER PRIMARY KEY)",
        *(f"INSERT INTO events VALUES ({number})" for number in numbers),
    )


def create_cursor_tables(project, row_count):
    database = Database.file("duckdb", project / "origin.duckdb")
    for index, (column_type, values) in enumerate(CURSOR_VALUES.items()):
        rows = ", ".join(f"({number}, {value})" for number, value in enumerate(values[:row_count]))
        database.execute_sql(
            f"CREATE OR REPLACE TABLE t{index} (n INT, c {column_type})", f"INSERT INTO t{index} VALUES {rows}"
        )


def write_layout_input(project, row_count):
    project.write("orders.csv", "id,status\n" + "".join(f"{n},{('open', 'paid')[n % 2]}\n" for n in range(row_count)))


def save_snapshot(project, path):
    files = {}
    for file in sorted(filter(Path.is_file, project.directory.rglob("*"))):
        name = str(file.relative_to(project.directory))
        if file.suffix == ".db":
            with closing(sqlite3.connect(file)) as connection:
                files[name] = {"sql": list(connection.iterdump())}
        elif file.suffix not in (".duckdb", ".db-journal", ".lock"):
            try:
                files[name] = {"text": file.read_text().replace(str(project.directory.parent), ROOT_PLACEHOLDER)}
            except UnicodeError:
                files[name] = {"base64": base64.b64encode(file.read_bytes()).decode()}
    path.write_text(json.dumps(files, indent=1) + "\n")


def restore_snapshot(project, scenario):
    """Write the files of the snapshot `scenario` into `project`, and return it.

    State files contain absolute paths, so their checksums are recomputed for the new directory.
    """
    for name, content in json.loads((SNAPSHOT_DIRECTORY / f"{scenario}.json").read_text()).items():
        if "sql" in content:
            Database.file("sqlite", project / name).execute_sql(*content["sql"])
        elif "base64" in content:
            project.write(name, base64.b64decode(content["base64"]))
        elif ROOT_PLACEHOLDER in content["text"]:
            value = (
                content["text"].partition('"value":')[2][:-1].replace(ROOT_PLACEHOLDER, str(project.directory.parent))
            )
            checksum = hashlib.sha256(value.encode()).hexdigest()[:16]
            project.write(name, f'{{"format":1,"checksum":"{checksum}","value":{value}}}')
        else:
            project.write(name, content["text"])
    return project


def _run_until_killed(workflow_file, method, argument_text, call_number):
    module, class_name, name = method.replace(":", ".").rsplit(".", 2)
    owner = getattr(importlib.import_module(module), class_name)
    original, calls = getattr(owner, name), []

    def count_call(*arguments):
        if argument_text in str(arguments[-1]):
            calls.append(arguments)
        if len(calls) == call_number:
            os._exit(9)
        return original(*arguments)

    setattr(owner, name, count_call)
    runner.run(workflow_file)


def _record_interrupted_run(project, scenario):
    add_rows(project, [0])
    write_commit_workflow(project).run()
    add_rows(project, [1, 2])
    process = multiprocessing.get_context("spawn").Process(
        target=_run_until_killed, args=(project.file, *KILL_POINTS[scenario])
    )
    process.start()
    process.join()
    assert process.exitcode == 9


def _record_cursors(project, scenario):
    create_cursor_tables(project, 2)
    project.write_workflow(
        read_database("duckdb:///origin.duckdb", incremental={"cursor": "c"}),
        create_action("select", fields="n"),
        write_files("out", format="jsonl", mode="append"),
    ).run()


def _record_layouts(project, scenario):
    write_layout_input(project, 7)
    project.write_workflow(
        read_files("orders.csv"),
        PASS_THROUGH_FILTER,
        create_action("check", "counted", checks=[{"rows": {"max_drop": 5}}]),
        *(
            write_files(f"out/{name}", name, input="counted", format=name, max_rows_per_file=2)
            for name in ("csv", "parquet")
        ),
        write_files(
            "out/hive", "hive", input="counted", format="jsonl", partition_by="status", max_rows_per_file=2, prune=True
        ),
    ).run()


def _record_shard_like_names(project, scenario):
    for number in range(2):
        project.write(f"in/orders-{number:05}.csv", f"id\n{number}\n")
    project.write_workflow(read_files("in", incremental=True), PASS_THROUGH_FILTER, write_files("out")).run()


def _record_snapshots(output_directory):
    recorders = dict.fromkeys(KILL_POINTS, _record_interrupted_run)
    recorders |= {"cursors": _record_cursors, "layouts": _record_layouts, "shard-like-names": _record_shard_like_names}
    for scenario, record in recorders.items():
        with tempfile.TemporaryDirectory() as root:
            os.environ["TMPDIR"] = root
            project = Project(Path(root, "project"))
            project.directory.mkdir()
            record(project, scenario)
            save_snapshot(project, Path(output_directory, f"{scenario}.json"))
        del os.environ["TMPDIR"]


if __name__ == "__main__":
    _record_snapshots(sys.argv[1])
