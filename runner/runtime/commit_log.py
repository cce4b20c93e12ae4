"""The write-ahead record of a run, from which the next run can complete or discard it."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from runner.actions.sink import CommitKind
from runner.runtime.state_store import StateStore

COMMIT_LOG_PREFIX = "run-"
_COMMIT_LOG_FORMAT = 2
"""Versions that read only format 1 would ignore `sinks`, and so must refuse the log."""


class LoggedSink(Struct):
    """Persisted by these field names, as is `CommitLog`."""

    action: str
    action_type: str
    staging_record: Any = None
    commit_kind: CommitKind | None = None
    """Set once the sink is prepared."""
    commit_record: Any = None


class CommitLog(Struct):
    run: str
    temp_directory: str = field(name="scratch")
    phase: Literal["staging", "publishing", "published"] = "staging"
    sinks: list[LoggedSink] = []
    has_recovery_data: bool = False
    """Whether sinks may have saved rows in the state directory."""
    state: dict[str, Any] = {}
    """The state values to store once every sink has committed."""
    inputs: str | None = None
    """A digest of the inputs, if loading them again would double rows."""


def write_commit_log(state: StateStore, key: str, log: CommitLog) -> None:
    state.write_value(key, log, _COMMIT_LOG_FORMAT)


def read_commit_log(state: StateStore, key: str) -> CommitLog | None:
    hint = "Remove the file, and check the destinations: a run may be half published."
    log: CommitLog | None = state.read_value(key, CommitLog, hint, migrate=_migrate_format_1)
    return log


def _migrate_format_1(log: dict[str, Any]) -> dict[str, Any]:
    """Format 1 lists appending databases and staged files separately."""
    sinks = []
    for append in log.get("appends", ()):
        record = {
            "database": append["database"],
            "schema": append["schema"],
            "workflow_id": log["workflow"],
            "run_id": log["run"],
            "saved_loads": append.get("saved"),
        }
        sinks.append(LoggedSink(append["action"], "database_sink", None, CommitKind.TRANSACTIONAL, record))
    for files in log.get("files", ()):
        staging = {"staging_url": files["staging"], "directory": files["folder"], "run_id": log["run"]}
        record = {**staging, "moves": files.get("moves", []), "removals": files.get("removals", [])}
        sinks.append(LoggedSink(files["action"], "object_store_sink", staging, CommitKind.RESUMABLE, record))
    return {**log, "sinks": msgspec.to_builtins(sinks), "has_recovery_data": True}
