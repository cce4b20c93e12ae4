"""Fuses adjacent filters, so that the columns which none of them reads are copied once instead of by each filter."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import cast

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.types.column import Column
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import LogicalNode, Map
from runner.engine.plan.operator import MapOperator

MIN_FUSED_FILTERS = 3
_SELECTION = "selection vector"


class _Filter(Struct, frozen=True):
    node_id: int
    action: str
    operator: MapOperator


class FusedFilters(MapOperator, Struct, frozen=True, dict=True):
    """Applies its filters to `columns` and a selection vector, and then takes the selected rows from the batch."""

    filters: Sequence[_Filter]
    columns: Projection

    def get_required_columns(self, downstream: Projection) -> Projection:
        for member in reversed(self.filters):
            downstream = member.operator.get_required_columns(downstream)
        return downstream

    def process_batch(self, batch: Batch, context: TaskContext) -> Iterator[Batch]:
        if batch.json_records is not None:  # Each filter extracts keys from the records, so they cannot be left out.
            yield self._apply_filters(batch, context)
            return
        narrowed = replace(
            batch,
            columns={name: batch.columns[name] for name in self.columns.select_columns(batch.columns)},
            header=batch.candidate_names,
            hidden_columns={_SELECTION: Column(pa.arange(0, len(batch)))},
        )
        selection = self._apply_filters(narrowed, context).hidden_columns[_SELECTION].values
        yield batch if len(selection) == len(batch) else batch.take(selection)

    def _apply_filters(self, batch: Batch, context: TaskContext) -> Batch:
        row_counts = {}
        for member in self.filters:
            with context.track_action(member.action):
                (batch,) = member.operator.process_batch(batch, context)
            row_counts[member.node_id] = len(batch)
        context.row_counts.update(row_counts)  # Only now, since a sparse batch is processed again in halves.
        return batch


def fuse_filters(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    chains: dict[int, list[Map]] = {}
    for node in plan.nodes:
        if isinstance(node, Map) and (columns := node.operator.filter_columns) and not columns.all_columns:
            is_sole_consumer = len(plan.consumers[node.input.id]) == 1
            chain = chains.pop(node.input.id, []) if is_sole_consumer else []
            chains[node.id] = [*chain, node]
    lengths = {node_id: len(chain) for node_id, chain in chains.items() if len(chain) >= MIN_FUSED_FILTERS}

    def fuse_chain(node: LogicalNode) -> LogicalNode:
        if node.id not in lengths:
            return node
        chain = cast(list[Map], cast(Map, node).list_chain()[: lengths[node.id]][::-1])
        filters = [_Filter(member.id, member.action, member.operator) for member in chain]
        columns = reduce(or_, (member.operator.filter_columns or Projection() for member in chain))
        return chain[0].input.append_operator(node.action, FusedFilters(filters, columns))

    return plan.rewrite_nodes(fuse_chain) if lengths else plan
