"""The two kinds of operator. Their optional members tell the optimizer what it may do with them."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.errors import ConfigPath, RunnerError
from connectors.interfaces import Ordering, Partition
from connectors.predicate import Predicate
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.properties import PlanProperties, ResourceRequest
from runner.engine.spill.blocks import SpilledData
from runner.engine.spill.options import SpillOptions
from runner.engine.spill.statistics import InferenceOptions, SchemaStatistics


class MapOperator:
    """Transforms one batch at a time. The engine counts its rows, times it, and locates the row of an invalid value.

    It must be picklable. A subclass implements `apply`, or else `process_batch`.
    """

    resources: ResourceRequest | None = None
    """Set if it calls user code, which always runs in workers."""
    config_path: ConfigPath = ()
    """The setting that its errors point at."""
    preserves_rows = False
    """Whether it returns exactly one row for each input row."""
    is_deferrable = False
    """Whether it only derives hidden columns from other hidden columns, so that filters may run before it."""
    reads_hidden_columns = False

    @property
    def releases_gil(self) -> bool:
        """Whether Arrow does all of its work on typed rows, so that threads are as fast as processes."""
        return False

    @property
    def filter_columns(self) -> Projection | None:
        """For an operator that only drops rows: the columns that it reads."""
        return None

    @property
    def predicate(self) -> Predicate:
        """Comparisons that every row which it returns satisfies."""
        return ()

    @property
    def fingerprint(self) -> str | None:
        """A text that is equal in two runs only if it treats each row equally. None if that is not certain.

        An operator whose result for a row depends on other rows, or on code outside the workflow, has none.
        """
        return None

    def find_copied_column(self, name: str) -> str | None:
        """Return the input column that the output column `name` equals, or None if that is not certain."""
        return self.find_input_column(name)

    def find_input_column(self, name: str) -> str | None:
        """Return the input column that the output column `name` equals, if a filter on it may run first."""
        return None

    def get_required_columns(self, downstream: Projection) -> Projection:
        """Return the input columns that it needs to produce the columns `downstream`."""
        return downstream

    def derive_properties(self, input_properties: PlanProperties) -> PlanProperties:
        return input_properties

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        """Transform `batch`. To locate an `InvalidValueError`, the engine calls it again on slices of `batch`."""
        raise NotImplementedError

    def process_batch(self, batch: Batch, context: TaskContext) -> Iterable[Batch]:
        """Override this instead of `apply` to return several batches, or if the work must not be repeated."""
        try:
            result = batch.apply_with_error_location(lambda rows: self.apply(rows, context))
        except RunnerError as error:
            error.config_path = error.config_path or self.config_path
            raise
        yield result


class SpeculationError(RunnerError):
    """The rows contradict what a speculation assumed from a sample."""


class Speculator(Protocol):
    """Replaces a blocking operator by streaming operators that assume the statistics of a sample."""

    @property
    def operators(self) -> Sequence[MapOperator]:
        """One for each input. It maps that input to the output with the same index."""

    def validate_progress(self, context: TaskContext) -> None:
        """Raise `SpeculationError` if the rows so far contradict the sample."""

    def confirm_result(self, context: TaskContext) -> None:
        """After the last row: raise `SpeculationError`, or leave `context` as the blocking operator would have."""


class BlockingOperator:
    """Needs all of its input before it returns a row. The engine spills each input first."""

    inference_options: InferenceOptions | None = None
    """The columns for which the spills collect type statistics."""
    required_ordering: Ordering | None = None
    """The order in which the sources above it must return their rows."""
    produces_rows_on_driver = False
    """Whether its partitions are in the driver's memory, so that sending them to workers costs more than it saves."""

    @property
    def repartitions(self) -> bool:
        """Whether it divides the spilled blocks into smaller tasks."""
        return False

    @property
    def sharing_key(self) -> Hashable | None:
        """Operators with equal keys return the same rows for the same inputs. None is never shared."""
        return None

    @property
    def supports_speculation(self) -> bool:
        return False

    def create_speculator(self, spills: Sequence[SpillOptions], samples: Sequence[SchemaStatistics]) -> Speculator:
        """Called only if `supports_speculation`, with the spill options and the sampled statistics of each input."""
        raise NotImplementedError

    def get_required_columns(self, index: int, downstream: Sequence[Projection]) -> Projection:
        """Return the columns to spill of the input `index`, given those that are needed of each output."""
        return downstream[index] if index < len(downstream) else Projection()

    def execute(
        self, spills: Sequence[SpilledData], config: ExecutionConfig, context: TaskContext
    ) -> Sequence[Iterable[Partition]]:
        """Return the partitions of each output."""
        raise NotImplementedError
