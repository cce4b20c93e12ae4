"""Runs a deferrable operator after the filters that follow it, so that a split never hashes a dropped row."""

from typing import cast

from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import LogicalNode, Map, RowNode


def defer_split(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    deferred_by_filter: dict[int, list[Map]] = {}
    aliases: dict[int, int] = {}
    for node in plan.nodes:
        if isinstance(node, Map) and node.operator.is_deferrable and (last_filter := _find_last_filter(plan, node)):
            deferred_by_filter.setdefault(last_filter.id, []).append(node)
            aliases[node.id] = node.input.id

    def move_operator(node: LogicalNode) -> LogicalNode:
        if node.id in aliases:
            return node.inputs[0]
        for deferred in deferred_by_filter.get(node.id, ()):
            node = cast(RowNode, node).append_operator(deferred.action, deferred.operator)
        return node

    return plan.rewrite_nodes(move_operator).with_aliases(aliases) if aliases else plan


def _find_last_filter(plan: LogicalPlan, node: Map) -> Map | None:
    last_filter = None
    for consumer in plan.iter_sole_consumers(node):
        if not isinstance(consumer, Map) or consumer.operator.reads_hidden_columns or consumer.operator.resources:
            break
        if consumer.operator.filter_columns:
            last_filter = consumer
    return last_filter
