"""Tells a source which rows its consumers will drop, so that it may skip them. The filters still run."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from connectors.predicate import Comparison, Predicate
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import LogicalNode, Map, Scan, Write
from runner.engine.plan.operator import MapOperator


def push_down_filter(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    def narrow_scan(node: LogicalNode) -> LogicalNode:
        if not isinstance(node, Scan):
            return node
        predicate, limit = _collect_constraints(list(plan.iter_sole_consumers(node)))
        if (predicate or limit) and node.source.supports_pushdown:
            return replace(node, request=replace(node.request, predicate=predicate, limit=limit))
        return node

    return plan.rewrite_nodes(narrow_scan)


def _collect_constraints(chain: Sequence[LogicalNode]) -> tuple[Predicate, int | None]:
    """Return the predicate and the limit that an unbranched `chain` of nodes puts on the input of its first node."""
    predicate: Predicate = ()
    limit = None
    for node in reversed(chain):
        if isinstance(node, Map):
            predicate = (*node.operator.predicate, *_translate_predicate(predicate, node.operator))
            limit = limit if node.operator.preserves_rows else None
        else:
            predicate, limit = (), node.limit if isinstance(node, Write) else None
    return predicate, limit


def _translate_predicate(predicate: Predicate, operator: MapOperator) -> Iterator[Comparison]:
    for comparison in predicate:
        if (column := operator.find_input_column(comparison.column)) is not None:
            yield comparison if column == comparison.column else replace(comparison, column=column)
