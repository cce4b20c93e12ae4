"""Random histories of changes, runs, kills and lost state, compared with a model in plain Python.

RUNNER_MODEL_EXAMPLES sets the number of histories, and RUNNER_MODEL_SEED the random seed.
"""

import datetime as dt
import itertools
import os
import shutil
import signal
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, event, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import runner
from connectors.databases.connection import SqlAlchemyConnection
from connectors.errors import RunnerError
from connectors.storage.local import LocalStore
from tests.clients import Database
from tests.project import Project, create_action, read_database, read_files

KILL_POINTS = [
    (LocalStore, "_replace_file"),
    (LocalStore, "remove_files"),
    (LocalStore, "discard_staging_directory"),
    (SqlAlchemyConnection, "commit"),
]
CURSORS = {"serial": "id", "stamped": "updated_at"}
"""The cursor column of each source table. Only `stamped` gets updates, since an update does not change an id."""
TABLES = (*CURSORS, "files")


def create_workflow(project):
    def create_sink(type_, name, connection=None, **config):
        return create_action(type_, name, connection, input=["read", "arrivals"], **config)

    project.write_workflow(
        read_database("sqlite:///origin.db", incremental={"cursor": CURSORS}),
        read_files("in", "arrivals", combine="files", incremental=True, allow_empty=True),
        create_sink("database_sink", "merged", "sqlite:///merged.db", mode="merge", key="id"),
        create_sink("database_sink", "first", "sqlite:///first.db", mode="append"),
        create_sink("database_sink", "second", "sqlite:///second.db", mode="append"),
        create_sink("object_store_sink", "log", path="out", mode="append", format="jsonl"),
    )


def run_until_kill(project, operation_index):
    """Run the workflow in a child process, and return whether it was killed.

    The child gets SIGKILL at `operation_index`, which counts the starts and ends of the calls to `KILL_POINTS`.
    """
    if pid := os.fork():
        return os.WIFSIGNALED(os.waitpid(pid, 0)[1])
    counter = itertools.count()

    def wrap_with_kill(operation):
        def call_operation(*arguments):
            if next(counter) == operation_index:
                os.kill(os.getpid(), signal.SIGKILL)
            result = operation(*arguments)
            if next(counter) == operation_index:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call_operation

    try:
        for owner, name in KILL_POINTS:
            setattr(owner, name, wrap_with_kill(getattr(owner, name)))
        runner.run(project.file)
    finally:
        os._exit(0)


class IncrementalWorkflowModel(RuleBasedStateMachine):
    """A row version is `(table, id, value)`, and no two versions have the same value."""

    def __init__(self):
        super().__init__()
        self.project = Project(tempfile.mkdtemp(prefix="model-"))
        self.source_database = Database.file("sqlite", self.project / "origin.db")
        definition = "CREATE TABLE {} (id INTEGER {}, value INTEGER, updated_at TIMESTAMP)"
        self.source_database.execute_sql(*(definition.format(table, "PRIMARY KEY") for table in CURSORS))
        # A table that the sink creates would get the primary key, and reject the second version of a row.
        for name in ("first", "second"):
            Database.file("sqlite", self.project / f"{name}.db").execute_sql(definition.format("stamped", ""))
        create_workflow(self.project)
        self.numbers = itertools.count(1)
        self.clock = dt.datetime(2020, 1, 1)
        self.current_values = {}
        self.uncommitted_rows = []
        self.required_versions = set()
        """The row versions that existed during a completed run, which must be in each append destination."""
        self.allowed_versions = set()
        """The row versions that existed during any run, which may be in an append destination."""
        self.is_state_lost = False

    def teardown(self):
        try:
            self.run()
        finally:
            shutil.rmtree(self.project.directory)

    def advance_clock(self, minutes):
        self.clock += dt.timedelta(minutes=minutes)
        return self.clock

    def commit_row(self, table, id_, updated_at):
        value = self.current_values[table, id_] = next(self.numbers)
        self.source_database.execute_sql(
            f"DELETE FROM {table} WHERE id = {id_}", f"INSERT INTO {table} VALUES ({id_}, {value}, '{updated_at}')"
        )

    def get_versions(self):
        return {(*key, value) for key, value in self.current_values.items()}

    @rule(table=st.sampled_from(list(CURSORS)), minutes=st.sampled_from([0, 1, 60]), is_late=st.booleans())
    def insert_row(self, table, minutes, is_late):
        row = table, next(self.numbers), self.advance_clock(minutes)
        if is_late:
            self.uncommitted_rows.append(row)
        else:
            self.commit_row(*row)

    @rule()
    def insert_future_row(self):
        self.commit_row("stamped", next(self.numbers), dt.datetime(2099, 1, 1))

    @precondition(lambda self: self.uncommitted_rows)
    @rule(index=st.integers(0, 9))
    def commit_late_row(self, index):
        self.commit_row(*self.uncommitted_rows.pop(index % len(self.uncommitted_rows)))

    @precondition(lambda self: any(table == "stamped" for table, _ in self.current_values))
    @rule(index=st.integers(0, 9), minutes=st.sampled_from([1, 60]))
    def update_row(self, index, minutes):
        ids = [id_ for table, id_ in self.current_values if table == "stamped"]
        self.commit_row("stamped", ids[index % len(ids)], self.advance_clock(minutes))

    @rule(row_count=st.integers(1, 2))
    def add_file(self, row_count):
        ids = list(itertools.islice(self.numbers, row_count))
        self.current_values |= {("files", id_): id_ for id_ in ids}
        self.project.write(f"in/{ids[0]}.jsonl", [{"id": id_, "value": id_} for id_ in ids])

    @precondition(lambda self: self.project.list_files("in"))
    @rule(index=st.integers(0, 9), directory=st.sampled_from([".", "done", "done/old"]))
    def move_file(self, index, directory):
        names = self.project.list_files("in")
        path = Path(self.project / "in", names[index % len(names)])
        (target := self.project / "in" / directory).mkdir(parents=True, exist_ok=True)
        path.rename(target / path.name)

    @rule()
    def run(self):
        initial_versions = self.read_appended_versions()
        self.allowed_versions |= self.get_versions()
        try:
            runner.run(self.project.file)
        except RunnerError as error:
            assert self.is_state_lost and "would be doubled" in str(error), str(error)
            assert self.read_appended_versions() == initial_versions
            event("stopped on lost state")
            self.clear_append_destinations()
            runner.run(self.project.file, full_refresh=True)
        self.is_state_lost = False
        self.required_versions |= self.get_versions()
        first, second, log = self.read_appended_versions()
        assert first == second == log
        assert self.required_versions <= set(first)
        assert self.read_database_versions("merged") == Counter(self.get_versions())

    @rule(operation_index=st.integers(0, 45))
    def kill_run(self, operation_index):
        self.allowed_versions |= self.get_versions()
        event("killed" if run_until_kill(self.project, operation_index) else "ended before the kill")

    @precondition(lambda self: (self.project / ".runner").exists())
    @rule()
    def delete_state(self):
        shutil.rmtree(self.project / ".runner")
        self.is_state_lost = True

    def clear_append_destinations(self):
        """Empty the append destinations, as the lost-state error instructs."""
        for name in ("first", "second"):
            database = Database.file("sqlite", self.project / f"{name}.db")
            database.execute_sql(*(f"DELETE FROM {table}" for table in database.list_tables() if table in TABLES))
        shutil.rmtree(self.project / "out", ignore_errors=True)
        self.required_versions.clear()

    @invariant()
    def validate_appends(self):
        for versions in self.read_appended_versions():
            assert max(versions.values(), default=1) == 1
            assert set(versions) <= self.allowed_versions

    def read_appended_versions(self):
        log = Counter(
            (name, row["id"], row["value"]) for name in TABLES for row in self.project.read_output_rows(f"out/{name}-*")
        )
        return self.read_database_versions("first"), self.read_database_versions("second"), log

    def read_database_versions(self, name):
        if not (path := self.project / f"{name}.db").exists():
            return Counter()
        database = Database.file("sqlite", path)
        tables = set(TABLES) & set(database.list_tables())
        return Counter(
            (table, *row) for table in tables for row in database.execute_sql(f"SELECT id, value FROM {table}")
        )


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_destinations_equal_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # Deleting the state orphans the scratch files of a killed run.
    options = settings(
        max_examples=int(os.environ.get("RUNNER_MODEL_EXAMPLES", "15")),
        stateful_step_count=20,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Shrinking would take hundreds of histories.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(
        seed(int(os.environ.get("RUNNER_MODEL_SEED", "1")))(IncrementalWorkflowModel), settings=options
    )
