"""A fault is injected at each storage and database operation of a run in turn, and the next run must recover."""

import functools
import itertools
import json
import shutil

import pytest

import runner
from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.postgres.loader import PostgresLoader
from connectors.errors import RunnerError
from connectors.storage import local, remote
from tests.project import PASS_THROUGH_FILTER, create_action, read_database, read_files, write_database, write_files

OPERATIONS = {
    local.LocalStore: [
        "get_file_info",
        "list_files",
        "read",
        "open",
        "create_file",
        "_replace_file",
        "remove_files",
        "discard_staging_directory",
    ],
    local._LocalOutputStream: ["_flush_buffer"],
    remote.RemoteStore: ["send_request"],
    SqlAlchemyConnection: ["_open_connection", "execute", "commit"],
    PostgresLoader: ["insert_batches"],
}


class FaultInjector:
    """Fails the call at `fault_index`, counting all calls to `OPERATIONS`.

    `fault_mode` is "before" (the call does not happen), "after" (it happens, but its response is lost) or "outage"
    (it and all later calls do not happen).
    """

    def __init__(self, monkeypatch, fault_mode):
        self.fault_mode = fault_mode
        self.fault_index = None
        self.call_counter = itertools.count()
        self.has_injected_fault = False
        for owner, names in OPERATIONS.items():
            for name in names:
                monkeypatch.setattr(owner, name, self._wrap_operation(getattr(owner, name)))

    def _should_fail(self, call_index):
        if self.fault_index is None:
            return False
        return call_index >= self.fault_index if self.fault_mode == "outage" else call_index == self.fault_index

    def _wrap_operation(self, operation):
        @functools.wraps(operation)
        def call_operation(*args, **kwargs):
            if not self._should_fail(next(self.call_counter)):
                return operation(*args, **kwargs)
            self.has_injected_fault = True
            if self.fault_mode == "after":
                operation(*args, **kwargs)
            raise RunnerError("injected fault.")

        return call_operation

    def run_with_fault(self, project, fault_index):
        """Run the workflow with a fault at `fault_index`. Return the error message, or None if the run succeeded."""
        self.fault_index = fault_index
        self.call_counter = itertools.count()
        self.has_injected_fault = False
        try:
            runner.run(project.file)
        except RunnerError as error:
            return str(error)
        finally:
            self.fault_index = None
        return None


@pytest.mark.parametrize(("fault_mode", "is_incremental"), [("before", False), ("after", True), ("outage", True)])
def test_next_run_recovers_from_a_fault_at_every_operation(
    project, s3, postgres, sqlite, monkeypatch, fault_mode, is_incremental
):
    injector = FaultInjector(monkeypatch, fault_mode)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # It is slow, and matters only after a power loss.
    project.write("in/old.jsonl", [{"n": 0}])
    project.write_workflow(
        read_files("in", combine="all.jsonl", incremental=is_incremental),
        PASS_THROUGH_FILTER,
        write_files("out", max_rows_per_file=1, mode="append" if is_incremental else "replace"),
        create_action("object_store_sink", "bucket", "store", path=f"{s3.url}/out", mode="append"),
        write_database(postgres.url, "append", "first", table="t"),
        write_database(sqlite.url, "append", "second", table="t"),
        connections=s3.connections,
    ).run()
    (project / "in/old.jsonl").unlink()
    project.write("in/new.jsonl", [{"n": 1}, {"n": 2}])
    initial_directory = shutil.copytree(project.directory, project.directory.with_name("start"))
    initial_keys = s3.list_names()
    ((initial_run_id,),) = sqlite.execute_sql("SELECT run FROM _runner_commits")
    expected_values = {destination: [0, 1, 2] for destination in ("files", "s3", "postgres", "sqlite")}
    if not is_incremental:
        expected_values["files"] = [1, 2]

    def read_destinations(object_keys):
        lines = [line for key in object_keys if ".runner-" not in key for line in s3.get(key).splitlines()]
        return {
            "files": [row["n"] for row in project.read_output_rows("out/all*")],
            "s3": [json.loads(line)["n"] for line in lines],
            "postgres": [n for (n,) in postgres.read_rows("t")],
            "sqlite": [n for (n,) in sqlite.read_rows("t")],
        }

    def restore_initial_state(object_keys):
        shutil.rmtree(project.directory)
        shutil.copytree(initial_directory, project.directory)
        s3.fs.rm([f"{s3.root}/{key}" for key in object_keys if key not in initial_keys])
        for database in (postgres, sqlite):
            database.execute_sql("DELETE FROM t WHERE n > 0", f"UPDATE _runner_commits SET run = '{initial_run_id}'")

    for fault_index in itertools.count():
        if injector.run_with_fault(project, fault_index):
            for destination, values in read_destinations(s3.list_names()).items():
                valid_states = [[0], expected_values[destination]]
                if destination == "files" and fault_mode == "outage":
                    valid_states.append([0, 1])  # The outage can start between the renames of the two shards.
                assert values in valid_states, (fault_index, destination)
            runner.run(project.file)
        object_keys = s3.list_names()
        assert read_destinations(object_keys) == expected_values, fault_index
        assert not [name for name in (*project.list_files(), *object_keys) if ".runner-" in name], fault_index
        for pattern in (".runner/flow/run-*", ".runner/flow/.runner-*"):
            assert not list(project.directory.glob(pattern)), fault_index
        if not injector.has_injected_fault:
            break
        restore_initial_state(object_keys)
    assert fault_index > 50


@pytest.fixture(params=["file", "table"])
def interrupted_project(project, sqlite, monkeypatch, request):
    """A project whose last run committed its append to the database, but failed to move its staged file."""
    project.write("in/a.jsonl", [{"n": 1}])
    sqlite.execute_sql("CREATE TABLE origin (n INTEGER)", "INSERT INTO origin VALUES (1)")
    if request.param == "file":
        source = read_files("in", combine="all.jsonl")
    else:
        source = read_database(sqlite.url, tables="origin")
    project.write_workflow(source, write_database(sqlite.url, "append", table="t"), write_files("out.jsonl", "file"))
    replace_file = local.LocalStore._replace_file

    def fail_on_output_file(self, source, target):
        if target.endswith("out.jsonl"):
            raise PermissionError(13, "Permission denied")
        replace_file(self, source, target)

    with monkeypatch.context() as patch:
        patch.setattr(local.LocalStore, "_replace_file", fail_on_output_file)
        project.assert_run_fails("the next run will finish it")
        project.assert_run_fails("cannot be finished", "--abandon")
    assert "without --dry-run" in project.run("--dry-run", code=1)
    return project


def test_next_run_completes_the_commit_without_appending_the_same_input_again(interrupted_project, sqlite):
    assert "finished publishing" in interrupted_project.run()
    assert (interrupted_project.read_output_rows("out.jsonl"), sqlite.read_rows("t")) == ([{"n": 1}], [(1,)])


def test_next_run_completes_the_commit_and_then_processes_new_input(interrupted_project, sqlite):
    interrupted_project.write("in/a.jsonl", [{"n": 2}])
    sqlite.execute_sql("UPDATE origin SET n = 2")
    interrupted_project.run()
    assert (interrupted_project.read_output_rows("out.jsonl"), sqlite.read_rows("t")) == ([{"n": 2}], [(1,), (2,)])


def test_abandon_discards_the_interrupted_run_and_its_staged_files(interrupted_project):
    assert "gave up run" in interrupted_project.run("--abandon")
    assert interrupted_project.list_files() == ["in/a.jsonl", "out.jsonl", "workflow.yaml"]
