"""The protocol between a destination and the commit coordinator.

The coordinator calls `begin_write`, executes `outputs`, calls `prepare_commit` and `validate_commit` on every sink,
and only then `commit_write`. It always ends with `close` and `discard_staging`. After a crash, the next run passes
the logged records to a `Committer` from the action's `create_committer`.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Self

from msgspec import Struct

from connectors.grouping import group_by
from connectors.storage.base import Store
from runner.actions.context import Connection, Endpoint
from runner.actions.input_files import InputFiles
from runner.engine.plan.nodes import LogicalNode
from runner.engine.plan.results import Results


class CommitKind(StrEnum):
    """Sinks commit in this order. The commit log is written after the first kind. The values are persisted."""

    REPEATABLE = "repeatable"
    """Running the whole workflow again gives the same result, as for a replace or a merge."""
    TRANSACTIONAL = "transactional"
    """The commit is atomic and must happen once. The first such sink decides whether a crashed run is completed."""
    RESUMABLE = "resumable"
    """Calling `commit_write` again with the same record completes it, as for moves of staged files."""


class OutputReport(Struct, frozen=True):
    """One written file or table. Its field names are keys of the report."""

    action: str
    destination: str
    rows: int | None
    bytes: int | None = None
    mode: str = "replace"
    published: bool = False
    method: str | None = None
    """How the changed rows of a table were found. It and the four counts are None if rows were not compared."""
    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None
    unchanged: int | None = None


class CommitContext(Struct, frozen=True, dict=True):
    """What a sink can read once the plan has been executed and the checks have passed."""

    results: Results
    input_files: InputFiles
    input_tables: Collection[tuple[str, str]]
    reports: list[OutputReport]
    """Each sink appends its own in `prepare_commit`."""

    @cached_property
    def reports_by_destination(self) -> dict[str, list[OutputReport]]:
        """Complete only in `validate_commit`."""
        return group_by(self.reports, lambda report: report.destination)


class RecoveryContext(Struct, frozen=True):
    """The current workflow's access to a destination, since a logged record holds no credentials."""

    endpoint: Endpoint | None
    """None if the workflow no longer has an action of that name and type."""
    database_connections: Sequence[Connection]
    """Of all of the workflow's actions."""
    state_store: Store


class Committer[Record]:
    """Publishes or discards what a record describes. A record must be JSON-serializable and hold no credentials."""

    record_type: ClassVar[Any] = Any
    """The type to which msgspec converts a record from the commit log."""

    def commit_write(self, record: Record) -> None:
        """Make the staged rows visible."""
        raise NotImplementedError

    def is_committed(self, record: Record) -> bool:
        """Return whether `commit_write` has taken effect. Called only for a transactional sink."""
        raise NotImplementedError

    def finalize_write(self, record: Record) -> None:
        """Remove what the committed rows supersede. Called only for a resumable sink, and possibly again."""

    def discard_staging(self, record: Record) -> None:
        """Remove what is left of the staging that `begin_write` described, after a commit too. May be called again."""


class Sink[Record](Committer[Record]):
    commit_kind = CommitKind.TRANSACTIONAL
    outputs: Sequence[LogicalNode] = ()
    """The writes and spills that stage its rows."""
    destinations: Mapping[str, str] = {}
    """For each member's label: the destination, as `runner plan` shows it."""
    replaced_destinations: Sequence[str] = ()
    """No other action may replace these."""
    appends_on_every_run = False
    """Whether a second run on the same input would double its rows."""
    transaction_key: Hashable = None
    """If set, sinks with an equal key are combined by `merge_sink` before `prepare_commit`."""
    resource: Hashable = None
    """What it connects to. A source on the same resource is never read while this sink writes."""
    error_hints: Mapping[str, str] = {}
    """By action: a sentence for its data errors."""

    def begin_write(self) -> Record | None:
        """Describe the staging that `outputs` will create, so that it can be removed after a crash."""
        return None

    def plan_followup(self, results: Results, destinations: Set[str]) -> Sequence[LogicalNode]:
        """Return outputs for a second execution. `destinations` are those of all sinks of the run."""
        return ()

    def merge_sink(self, other: Self) -> Self:
        raise NotImplementedError

    def prepare_commit(self, context: CommitContext) -> Record:
        """Apply the write guards and finish staging, without any visible change. A dry run calls it too."""
        raise NotImplementedError

    def validate_commit(self, record: Record, context: CommitContext) -> Record:
        """Check or adjust `record` against the reports of all sinks."""
        return record

    def save_for_recovery(self, record: Record, store: Store, directory: str) -> Record:
        """Make the staging durable if it is not. Called for each transactional sink but the first."""
        return record

    def close(self) -> None:
        """Release connections, and roll back an open transaction. May be called again."""
