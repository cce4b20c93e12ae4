"""What an action returns when it is planned."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from msgspec import Struct, field

from connectors.storage.file import StoredFile
from runner.actions.context import StateUpdates
from runner.actions.sink import Sink
from runner.dataset.dataset import Dataset
from runner.engine.plan.nodes import LogicalNode, RowNode
from runner.engine.plan.results import Results

type ExecuteOutputs = Callable[[Sequence[LogicalNode]], Results]
type Reconciliation = Callable[[Results, ExecuteOutputs], None]
"""Compares a destination with all rows of an incremental source. It may execute more outputs for that."""


class CheckResult(Struct, frozen=True):
    """Its field names are keys of the report."""

    action: str
    index: int
    check: str
    passed: bool
    detail: str = ""


class SourceReads(Struct, frozen=True):
    """What a source reads."""

    files: Sequence[StoredFile] = ()
    """The files that it lists, which no sink may replace."""
    tables: Collection[tuple[str, str]] = ()
    """The identities of its tables, which no sink may replace."""
    unversioned_plans: Sequence[RowNode] = ()
    """Rows that only a checksum can compare with those of an interrupted run."""
    rejected_plans: Sequence[RowNode] = ()
    """One row for each record that it could not read."""
    has_new_rows: Callable[[], bool] | None = None
    """Set by an incremental source, and called after the execution."""
    is_resumed: bool = False
    """Whether an earlier run has delivered rows of it."""


class ActionPlan(Struct, frozen=True):
    dataset: Dataset
    """The action's output."""
    sinks: Sequence[Sink[Any]] = ()
    outputs: Sequence[LogicalNode] = ()
    """The writes and spills that `checks` and `state_updates` need."""
    checks: Sequence[Callable[[Results], CheckResult]] = ()
    state_updates: StateUpdates = field(default_factory=dict)
    reads: Sequence[SourceReads] = ()
    reconciliations: Sequence[Reconciliation] = ()
    """Called after the execution, while the sources are still open. An action with one runs even without new rows."""

    @property
    def is_incremental(self) -> bool:
        return any(reads.has_new_rows for reads in self.reads)

    @staticmethod
    def merge_plans(plans: Sequence[ActionPlan]) -> ActionPlan:
        if len(plans) == 1:
            return plans[0]
        return ActionPlan(
            dataset=Dataset.union_all(plan.dataset for plan in plans),
            sinks=[sink for plan in plans for sink in plan.sinks],
            outputs=[node for plan in plans for node in plan.outputs],
            checks=[check for plan in plans for check in plan.checks],
            state_updates={key: update for plan in plans for key, update in plan.state_updates.items()},
            reads=[reads for plan in plans for reads in plan.reads],
            reconciliations=[reconcile for plan in plans for reconcile in plan.reconciliations],
        )
