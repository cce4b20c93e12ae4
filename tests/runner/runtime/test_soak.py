"""Kills an incremental workflow after seeded delays while its sources grow. RUNNER_SOAK_KILLS=200 is the full soak."""

import os
import random
import subprocess
import time

from tests.clients import Database
from tests.project import create_action, read_database, read_files, write_database, write_files

KILL_COUNT = int(os.environ.get("RUNNER_SOAK_KILLS", "12"))


def test_killed_runs_lose_and_duplicate_no_rows(project, postgres, sqlite, tmp_path, scratch):
    rng, row_count, killed_run_count = random.Random(7), 0, 0
    source_database = Database.file("sqlite", tmp_path / "origin.db")
    source_database.execute_sql("CREATE TABLE events (n INTEGER, at DATETIME)")
    project.write_workflow(
        read_files("in", "files", incremental=True, combine="files.jsonl"),
        read_database(source_database.url, "table", incremental={"cursor": "at"}),
        create_action("select", input=["files", "table"], fields="n"),
        write_database(postgres.url, "append", "first"),
        write_database(sqlite.url, "append", "second"),
        write_files("out", format="parquet", mode="append", max_rows_per_file=7),
    )

    def add_source_rows():
        nonlocal row_count
        numbers = range(row_count, row_count + rng.randint(1, 20))
        row_count = numbers.stop
        project.write(f"in/{row_count}.jsonl", [{"n": n} for n in numbers])
        source_database.execute_sql(
            *(f"INSERT INTO events VALUES ({n}, datetime(1900000000 + {n // 5 * 60}, 'unixepoch'))" for n in numbers)
        )

    add_source_rows()
    start_time = time.monotonic()
    assert project.start_run().wait() == 0
    state_files = sorted((project / ".runner/flow").iterdir())
    run_seconds = time.monotonic() - start_time
    while killed_run_count < KILL_COUNT:
        add_source_rows()
        process = project.start_run()
        if rng.random() < 0.5:
            kill_delay = run_seconds * rng.uniform(0.3, 1.05)
        else:  # The commit lasts only milliseconds, so a uniformly random delay would rarely interrupt it.
            wait_for_commit_start(project, process)
            kill_delay = rng.uniform(0, 0.012)
        try:
            stderr = process.communicate(timeout=kill_delay)[1]
            assert process.returncode == 0, stderr
        except subprocess.TimeoutExpired:
            process.kill()
            if process.wait() != 0:
                killed_run_count += 1
    project.run()
    expected = list(range(row_count))
    for table in ("files_jsonl", "events"):
        assert sorted(row["n"] for row in project.read_output_rows(f"out/{table}-*")) == expected
        assert [n for (n,) in postgres.read_rows(table)] == [n for (n,) in sqlite.read_rows(table)] == expected
    assert not [path for path in project.directory.rglob(".*") if path.name != ".runner"]
    assert sorted((project / ".runner/flow").iterdir()) == state_files
    assert not list(scratch.iterdir())


def wait_for_commit_start(project, process):
    """Return when `process` has exited, or has written a commit log with the phase "publishing"."""
    pattern = ".runner/flow/run-*.json"
    initial_mtimes = {path: path.stat().st_mtime_ns for path in project.directory.glob(pattern)}
    while process.poll() is None:
        try:
            for path in project.directory.glob(pattern):
                if b'"publishing"' in path.read_bytes() and path.stat().st_mtime_ns != initial_mtimes.get(path):
                    return
        except FileNotFoundError:
            continue
        time.sleep(0.0005)
