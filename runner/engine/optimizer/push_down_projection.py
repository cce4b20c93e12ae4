"""Reads and spills only the columns that some output needs."""

from typing import cast

from msgspec.structs import replace

from connectors.batch.projection import EXTRACT_ALL_KEYS, Projection
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import Blocking, LogicalNode, Map, OutputPort, Scan, Spill, Write


def push_down_projection(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    required = _compute_required_columns(plan)

    def narrow_node(node: LogicalNode) -> LogicalNode:
        if isinstance(node, Scan) and required[node.id] != node.request.projection:
            return replace(node, request=replace(node.request, projection=required[node.id]))
        if isinstance(node, Spill) and required.get(node.id, node.options.projection) != node.options.projection:
            return replace(node, options=replace(node.options, projection=required[node.id]))
        return node

    return plan.rewrite_nodes(narrow_node)


def _compute_required_columns(plan: LogicalPlan) -> dict[int, Projection]:
    """Return the columns that the consumers of each node need, by node id."""
    required: dict[int, Projection] = {}

    def require_columns(node: LogicalNode, projection: Projection) -> None:
        required[node.id] = required[node.id] | projection if node.id in required else projection

    for node in reversed(plan.nodes):
        if isinstance(node, Write):
            require_columns(node.inputs[0], node.output.projection)
        elif isinstance(node, Map):
            require_columns(node.input, node.operator.get_required_columns(required[node.id]))
        elif isinstance(node, Spill) and node.inputs:
            projection = required.get(node.id, node.options.projection)
            if node.options.extracts_all_keys:
                projection |= EXTRACT_ALL_KEYS
            require_columns(node.inputs[0], projection)
        elif isinstance(node, Blocking):
            by_index = {cast(OutputPort, port).index: required[port.id] for port in plan.consumers[node.id]}
            downstream = [by_index.get(index, Projection()) for index in range(max(by_index) + 1)]
            for index, spill in enumerate(node.inputs):
                require_columns(spill, node.operator.get_required_columns(index, downstream))
    return required
