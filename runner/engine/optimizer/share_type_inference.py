"""Infers the types of the same rows once, however many actions need them."""

from collections.abc import Hashable

from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import Blocking, LogicalNode, OutputPort


def share_type_inference(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    """Merge blocking nodes that have equal sharing keys and the same inputs, and then their ports."""
    first_nodes: dict[Hashable, LogicalNode] = {}
    aliases: dict[int, int] = {}

    def merge_duplicate(node: LogicalNode) -> LogicalNode:
        if isinstance(node, Blocking) and (key := node.operator.sharing_key) is not None:
            return first_nodes.setdefault((key, *(spill.inputs[0].id for spill in node.inputs)), node)
        if not isinstance(node, OutputPort):
            return node
        if (port := first_nodes.setdefault((node.blocking.id, node.index), node)) is not node:
            aliases[node.id] = port.id
        return port

    return plan.rewrite_nodes(merge_duplicate).with_aliases(aliases)
