"""What every sink must do, whether it is built in or comes from a plugin."""

import ast
import functools
import itertools
import shutil

import pytest

import runner
from runner.plugin import Committer, RunnerError
from runner.runtime.state_store import StateStore
from tests.clients import Bucket, Database
from tests.project import ROOT, create_action, filter_action, read_files, write_database
from tests.sink_adapters import DatabaseAdapter, FileAdapter, LedgerAdapter, RejectsAdapter, register_test_plugin

ACTION_SINKS = ["local", "s3", "sqlite", "duckdb", "postgres", "mariadb", "ledger"]
PROTOCOL_METHODS = (
    "prepare_commit",
    "save_for_recovery",
    "commit_write",
    "is_committed",
    "finalize_write",
    "discard_staging",
)

for_action_sinks = pytest.mark.parametrize("sink", ACTION_SINKS, indirect=True)


@pytest.fixture(params=[*ACTION_SINKS, "rejects"])
def sink(request, project, tmp_path, monkeypatch):
    match request.param:
        case "local":
            return FileAdapter(project, Bucket("file", {}, str(tmp_path / "bucket")))
        case "s3":
            return FileAdapter(project, request.getfixturevalue("s3"))
        case "rejects":
            return RejectsAdapter(project)
        case "ledger":
            register_test_plugin(tmp_path, monkeypatch)
            return LedgerAdapter(project)
    return DatabaseAdapter(project, request.getfixturevalue(request.param))


def write_input(project, name, *values):
    project.write(f"in/{name}.jsonl", [{"n": n} for n in values])


def write_workflow(sink, *actions):
    return sink.project.write_workflow(*actions, connections=sink.connections)


def publish_first_value(sink, mode, **source_config):
    write_input(sink.project, "a", 1)
    write_workflow(sink, *sink.create_actions(mode, **source_config)).run()
    assert sink.read_values() == [1]


def test_replace_publishes_only_the_new_rows_and_reports_them(project, sink):
    publish_first_value(sink, "replace")
    write_input(project, "a", 2, 3)
    (output,) = project.run_with_report()["outputs"]
    assert sorted(sink.read_values()) == [2, 3]
    assert (output["action"], output["rows"], output["published"]) == ("write", 2, True)


def test_incremental_append_delivers_each_row_once(project, sink):
    publish_first_value(sink, "append", incremental=True)
    write_input(project, "b", 2)
    project.run()
    project.run()
    assert sorted(sink.read_values()) == [1, 2]


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_dry_run_and_failed_check_change_nothing(project, sink, mode):
    publish_first_value(sink, mode)
    write_input(project, "a", 2)
    project.run("--dry-run")
    failing_check = create_action("check", checks=[{"rows": {"min": 5}}])
    write_workflow(sink, *sink.create_actions(mode), failing_check).assert_run_fails("fewer than 5", code=3)
    assert (sink.read_values(), sink.list_leftovers()) == ([1], [])


@for_action_sinks
def test_replace_by_no_rows_is_refused(sink):
    publish_first_value(sink, "replace")
    source, write = sink.create_actions("replace")
    write_workflow(sink, source, filter_action("n < 0"), write).assert_run_fails("no rows at all")
    assert sink.read_values() == [1]


@for_action_sinks
def test_replace_by_an_increment_is_refused(project, sink):
    publish_first_value(sink, "replace", incremental=True)
    write_input(project, "b", 2)
    project.assert_run_fails("only the new rows")
    assert sink.read_values() == [1]


@for_action_sinks
def test_replace_of_an_input_is_refused(sink):
    publish_first_value(sink, "replace")
    increment = create_action("derive", fields={"n": "n + 1"})
    write_workflow(sink, sink.create_source(), increment, sink.create_sink("replace"))
    sink.project.assert_run_fails("is an input of this run")
    assert sink.read_values() == [1]


@for_action_sinks
def test_repeated_append_is_refused(project, sink):
    publish_first_value(sink, "append", incremental=True)
    assert "would be doubled" in project.run("--full-refresh", code=1)
    shutil.rmtree(project / ".runner")
    project.assert_run_fails("state is lost")
    assert sink.read_values() == [1]


@for_action_sinks
def test_append_after_a_dedupe_of_one_increment_is_refused(project, sink):
    write_input(project, "a", 1)
    source, write = sink.create_actions("append", incremental=True)
    write_workflow(sink, source, create_action("dedupe", key="n"), write).assert_run_fails(
        "only to the rows of this run"
    )
    assert sink.read_values() == []


class FaultInjector:
    """Fails one call of the sink protocol or the state store after it took effect, or fails it and all later calls."""

    def __init__(self, monkeypatch, *, is_outage):
        self.is_outage, self.failing_index, self.call_count = is_outage, None, 0
        methods = [
            (owner, name) for owner in list_subclasses(Committer) for name in PROTOCOL_METHODS if name in vars(owner)
        ]
        for owner, name in [*methods, (StateStore, "write_value"), (StateStore, "remove_value")]:
            monkeypatch.setattr(owner, name, self._wrap_method(getattr(owner, name)))

    def _wrap_method(self, method):
        @functools.wraps(method)
        def call_method(*arguments):
            index, self.call_count = self.call_count, self.call_count + 1
            if self.is_outage and self.failing_index is not None and index >= self.failing_index:
                raise RunnerError("injected outage.")
            result = method(*arguments)
            if index == self.failing_index:
                raise RunnerError("injected loss of the response.")
            return result

        return call_method

    def run_with_fault(self, project, failing_index):
        """Return whether the run reached the failing call."""
        self.failing_index, self.call_count = failing_index, 0
        try:
            runner.run(project.file)
        except RunnerError as error:
            assert "injected" in str(error)
        self.failing_index = None
        return self.call_count > failing_index


def list_subclasses(base):
    return {subclass for direct in base.__subclasses__() for subclass in (direct, *list_subclasses(direct))}


@pytest.mark.parametrize(("is_outage", "commits_first"), [(True, True), (True, False), (False, False)])
def test_rows_arrive_once_whichever_call_fails(project, sink, tmp_path, monkeypatch, is_outage, commits_first):
    other = DatabaseAdapter(project, Database.file("sqlite", tmp_path / "other.db"))
    own_actions = sink.create_actions("append", incremental=True)
    other_actions = [
        read_files("in", "other_read", combine="all.jsonl", incremental=True),
        write_database(other.database.url, "append", "other_write", table="t"),
    ]
    write_input(project, "first", -1)
    write_workflow(sink, *(own_actions + other_actions if commits_first else other_actions + own_actions)).run()
    injector, expected = FaultInjector(monkeypatch, is_outage=is_outage), [-1]
    for index in itertools.count():
        write_input(project, index, index)
        has_failed = injector.run_with_fault(project, index)
        assert sorted(sink.read_values()) in (expected, [*expected, index]), index
        runner.run(project.file)
        expected.append(index)
        assert sorted(sink.read_values()) == other.read_values() == expected, index
        assert not sink.list_leftovers() and not list(project.directory.glob(".runner/flow/run-*.json")), index
        if not has_failed:
            break
    assert index > 10


def test_plugin_is_short_and_imports_only_the_public_module():
    source = (ROOT / "tests/plugin/ledger.py").read_text()
    imports = [ast.unparse(node) for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "runner" in line or "connectors" in line] == ["from runner import plugin"]
    assert len(source.splitlines()) < 150
