"""Gives a blocking operator its input in the order that it requires, without reordering other consumers."""

from collections.abc import Mapping

from msgspec.structs import replace

from connectors.errors import attribute_errors
from connectors.interfaces import Ordering
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan, replace_inputs, sort_topologically
from runner.engine.plan.nodes import Blocking, LogicalNode, Scan, create_node_id


def enforce_ordering(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    """Copy the nodes between each reordered source and the operator. Operators with equal orderings share copies."""
    copies_by_ordering: dict[Ordering, dict[int, LogicalNode]] = {}

    def reorder_inputs(node: LogicalNode) -> LogicalNode:
        if not isinstance(node, Blocking) or not (ordering := node.operator.required_ordering):
            return node
        copies = copies_by_ordering.setdefault(ordering, {})
        for ancestor in sort_topologically(node.inputs):
            if ancestor.id not in copies and (copy := _reorder_node(ancestor, ordering, copies)) is not ancestor:
                copies[ancestor.id] = replace(copy, id=create_node_id())
        return replace_inputs(node, copies)

    reordered = plan.rewrite_nodes(reorder_inputs)
    return reordered.with_aliases(
        {node_id: copy.id for copies in copies_by_ordering.values() for node_id, copy in copies.items()}
    )


def _reorder_node(node: LogicalNode, ordering: Ordering, copies: Mapping[int, LogicalNode]) -> LogicalNode:
    if not isinstance(node, Scan):
        return replace_inputs(node, copies)
    with attribute_errors(node.action):
        source = node.source.with_ordering(ordering)
    return node if source is node.source else replace(node, source=source)
