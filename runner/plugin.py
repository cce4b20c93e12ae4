"""The public names for third-party actions, sources and sinks. See CONTRIBUTING.md."""

from connectors.batch.batch import Batch
from connectors.batch.projection import ALL_COLUMNS, Projection, project_columns
from connectors.batch.provenance import RowNumberProvenance
from connectors.errors import InvalidValueError, RunnerError
from connectors.interfaces import Destination, InMemoryPartition, Output, Partition, ScanRequest, Source, Writer
from connectors.predicate import Comparison
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import to_text
from connectors.types.python import to_python
from runner.actions.action_plan import ActionPlan, SourceReads
from runner.actions.base import Action, ConfigModel, RowTransform, Transform, create_config_error
from runner.actions.context import Checkpoint, Connection, Endpoint, PlanningContext, StateIdentity
from runner.actions.sink import CommitContext, CommitKind, Committer, OutputReport, RecoveryContext, Sink
from runner.actions.write_guards import WriteGuard
from runner.dataset.dataset import Dataset, Member
from runner.dataset.increments import IncrementalInfo
from runner.dataset.plans import infer_member_types
from runner.engine.operators.type_inference import INFER_ALL_TYPES
from runner.engine.plan.context import TaskContext
from runner.engine.plan.nodes import Scan
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.properties import PlanProperties

__all__ = [
    "ALL_COLUMNS",
    "INFER_ALL_TYPES",
    "Action",
    "ActionPlan",
    "Batch",
    "Checkpoint",
    "Column",
    "ColumnEncoding",
    "CommitContext",
    "CommitKind",
    "Committer",
    "Comparison",
    "ConfigModel",
    "Connection",
    "Dataset",
    "Destination",
    "Endpoint",
    "InMemoryPartition",
    "IncrementalInfo",
    "InvalidValueError",
    "MapOperator",
    "Member",
    "Output",
    "OutputReport",
    "Partition",
    "PlanProperties",
    "PlanningContext",
    "Projection",
    "RecoveryContext",
    "RowNumberProvenance",
    "RowTransform",
    "RunnerError",
    "Scan",
    "ScanRequest",
    "Sink",
    "Source",
    "SourceReads",
    "StateIdentity",
    "TaskContext",
    "Transform",
    "WriteGuard",
    "Writer",
    "create_config_error",
    "infer_member_types",
    "project_columns",
    "to_python",
    "to_text",
]
