"""The blocking operator that infers the types of JSON and text columns from all of their values."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection, project_columns
from connectors.errors import RunnerError
from connectors.interfaces import Partition
from connectors.types.column import ColumnEncoding, FieldInfo
from connectors.types.inferred_type import InferredType
from runner.engine.operators.annotations import annotate_columns
from runner.engine.operators.repartition import TaskSize, repartition_blocks
from runner.engine.operators.speculative_types import CastToSampledTypes, TypeSpeculator
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.nodes import OutputPort, RowNode
from runner.engine.plan.operator import BlockingOperator, Speculator
from runner.engine.plan.properties import PlanProperties
from runner.engine.spill.blocks import Block, SpilledData
from runner.engine.spill.options import SpillOptions
from runner.engine.spill.schema_groups import SchemaGroup, unify_statistics
from runner.engine.spill.statistics import InferenceOptions, SchemaStatistics

INFER_ALL_TYPES = InferenceOptions()
"""For consumers that require a full schema, such as Parquet and SQL."""
INFER_TYPES_FOR_ROWS = InferenceOptions(keeps_irregular_json=True)
"""For a function that takes each row as a dict."""
INFER_TYPES_FOR_JSON = InferenceOptions(frozenset({ColumnEncoding.TEXT, ColumnEncoding.TYPED}), infers_dates=False)
"""For JSON output, which has numbers and booleans but no date type, so dates remain text."""
INFER_TYPES_FOR_PYTHON = InferenceOptions(frozenset({ColumnEncoding.TEXT, ColumnEncoding.TYPED}))
"""For Python consumers, which decode JSON columns without inference."""
INFER_COLUMN_NAMES = InferenceOptions(frozenset())
"""For CSV output, which requires only the column names."""


def infer_only_columns(names: Iterable[str]) -> InferenceOptions:
    """Return options that annotate the text columns `names` with their types, for expressions, without a cast."""
    return InferenceOptions(frozenset({ColumnEncoding.TEXT}), names=frozenset(names))


def needs_inference(options: InferenceOptions, properties: PlanProperties) -> bool:
    if options == INFER_COLUMN_NAMES:
        return not properties.has_fixed_columns
    if options in (INFER_ALL_TYPES, INFER_TYPES_FOR_ROWS):
        return not (properties.is_typed and properties.has_fixed_columns)
    return properties.has_text_columns and (options.names is None or bool(options.names - properties.pinned_columns))


def derive_inferred_properties(options: InferenceOptions, properties: PlanProperties) -> PlanProperties:
    if options.names is not None:
        return properties
    if options in (INFER_ALL_TYPES, INFER_TYPES_FOR_ROWS):
        return PlanProperties(column_names=properties.column_names)
    has_text_columns = options == INFER_COLUMN_NAMES and properties.has_text_columns
    return replace(properties, has_fixed_columns=True, has_text_columns=has_text_columns)


class InferTypes(BlockingOperator, Struct, frozen=True, dict=True):
    """Casts each input to the types inferred from all its values. The inputs are one table or the parts of a split."""

    schema_groups: tuple[SchemaGroup, ...]
    input_ids: tuple[int, ...]
    """The ids under which the types are recorded in the context."""
    inference_options: InferenceOptions = INFER_ALL_TYPES
    task_size: TaskSize | None = None

    @property
    def repartitions(self) -> bool:
        return bool(self.task_size)

    @property
    def sharing_key(self) -> Hashable:
        return self

    @property
    def supports_speculation(self) -> bool:
        return not self.task_size

    def create_speculator(self, spills: Sequence[SpillOptions], samples: Sequence[SchemaStatistics]) -> Speculator:
        unified = unify_statistics(samples, self.schema_groups)
        operators = [CastToSampledTypes(options, sample) for options, sample in zip(spills, unified, strict=True)]
        return TypeSpeculator(operators, self.schema_groups, self._report_statistics)

    def get_required_columns(self, index: int, downstream: Sequence[Projection]) -> Projection:
        return super().get_required_columns(index, downstream) | project_columns(self.inference_options.names or ())

    def execute(
        self, spills: Sequence[SpilledData], config: ExecutionConfig, context: TaskContext
    ) -> Sequence[Iterable[Partition]]:
        outputs = []
        unified = unify_statistics([spill.statistics for spill in spills], self.schema_groups)
        for index, statistics in enumerate(unified):
            self._report_statistics(index, statistics, context)
            outputs.append(self._create_partitions(spills[index], statistics, config))
        return outputs

    def _create_partitions(
        self, spill: SpilledData, statistics: SchemaStatistics, config: ExecutionConfig
    ) -> Sequence[Partition]:
        types, names = statistics.get_types(self.inference_options), statistics.canonical_names
        if self.inference_options.names is not None:
            return [_AnnotatedPartition(block, statistics.operand_types, names) for block in spill.blocks]
        if spill.row_count and not types:
            raise RunnerError("no row has any field, so the rows cannot be converted to a table.")
        partitions = [_TypedPartition(block, types, names, statistics.annotations) for block in spill.blocks]
        return repartition_blocks(partitions, spill.blocks, self.task_size, config) if self.task_size else partitions

    def _report_statistics(self, index: int, statistics: SchemaStatistics, context: TaskContext) -> None:
        for warning in statistics.list_warnings():
            context.add_warning(warning)
        if self.inference_options == INFER_ALL_TYPES and not self.task_size:
            context.inferred_types[self.input_ids[index]] = {
                name: column.inferred_type for name, column in statistics.columns.items() if column.inferred_type
            }


def find_inferred_types(plan: RowNode, context: TaskContext) -> Mapping[str, InferredType] | None:
    """Return the types that the executed `InferTypes` at the root of `plan` recorded, or None if there are none."""
    root = plan.list_chain()[-1]
    if not isinstance(root, OutputPort) or not isinstance(operator := root.blocking.operator, InferTypes):
        return None
    is_recorded = operator.inference_options == INFER_ALL_TYPES and not operator.task_size
    return context.inferred_types.get(operator.input_ids[root.index]) if is_recorded else None


class _TypedPartition(Struct, frozen=True):
    block: Block
    types: Mapping[str, pa.DataType | None]
    canonical_names: Mapping[str, str]
    annotations: Mapping[str, tuple[FieldInfo | None, InferredType | None]] = field(default_factory=dict)

    def read(self) -> Iterator[Batch]:
        return (
            annotate_columns(batch, self.annotations)
            for batch in self.block.read_with_schema(self.types, self.canonical_names)
        )


class _AnnotatedPartition(_TypedPartition, frozen=True):
    def read(self) -> Iterator[Batch]:
        return (spilled.annotate_types(self.types, self.canonical_names) for spilled in self.block.load_batches())
