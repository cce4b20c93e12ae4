"""The streaming replacement for `InferTypes`, which assumes the types of a sample and verifies them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct, field

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from runner.engine.operators.annotations import annotate_columns
from runner.engine.plan.context import TaskContext
from runner.engine.plan.nodes import create_node_id
from runner.engine.plan.operator import MapOperator, SpeculationError
from runner.engine.spill.options import SpillOptions
from runner.engine.spill.schema_groups import SchemaGroup, unify_statistics
from runner.engine.spill.statistics import SchemaStatistics


class CastToSampledTypes(MapOperator, Struct, frozen=True, dict=True):
    """Casts each batch to the types of `sample`, and collects the statistics that the spill would have."""

    options: SpillOptions
    sample: SchemaStatistics
    statistics_key: int = field(default_factory=create_node_id)

    def process_batch(self, batch: Batch, context: TaskContext) -> Iterator[Batch]:
        with _translate_errors_to_mismatch():
            spilled, statistics = self.options.prepare_batch(batch)
            context.add_statistics(self.statistics_key, statistics)
            if self.options.extracts_all_keys:
                result = spilled.cast_to_schema(self.sample.types, self.sample.canonical_names)
                result = annotate_columns(result, self.sample.annotations)
            else:
                result = spilled.annotate_types(self.sample.operand_types, self.sample.canonical_names)
        yield result

    def validate_statistics(self, actual: SchemaStatistics) -> None:
        if not self.sample.types or self._describe_schema(actual) != self._describe_schema(self.sample):
            raise SpeculationError("the columns or types of all rows differ from those of the sample.")

    def _describe_schema(self, statistics: SchemaStatistics) -> object:
        columns = [(name, column.type, column.field) for name, column in statistics.columns.items()]
        return columns, statistics.canonical_names, self.options.extracts_all_keys or statistics.operand_types


class TypeSpeculator(Struct):
    operators: Sequence[CastToSampledTypes]
    schema_groups: Sequence[SchemaGroup]
    report_statistics: Callable[[int, SchemaStatistics, TaskContext], None]
    _validated: dict[int, SchemaStatistics] = field(default_factory=dict)

    def validate_progress(self, context: TaskContext) -> None:
        for operator in self.operators:
            statistics = context.statistics.get(operator.statistics_key)
            if statistics and statistics is not self._validated.get(operator.statistics_key):
                with _translate_errors_to_mismatch():
                    merged = SchemaStatistics.merge_all([operator.sample, statistics])
                operator.validate_statistics(merged)
                self._validated[operator.statistics_key] = statistics

    def confirm_result(self, context: TaskContext) -> None:
        collected = [context.statistics.pop(operator.statistics_key) for operator in self.operators]
        for index, statistics in enumerate(unify_statistics(collected, self.schema_groups)):
            self.operators[index].validate_statistics(statistics)
            self.report_statistics(index, statistics, context)


@contextmanager
def _translate_errors_to_mismatch() -> Iterator[None]:
    try:
        yield
    except RunnerError as error:
        raise SpeculationError(error.message) from error
