"""Reads a replayable source again instead of spilling its rows."""

from msgspec.structs import replace

from connectors.errors import attribute_errors
from connectors.interfaces import ReplayUsage
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import Blocking, LogicalNode, Scan, Spill

MIN_PARTITIONS_TO_REPARTITION = 16
"""Every task that shares a partition must decode it, so a source with few partitions is spilled."""


def elide_spills(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    aliases: dict[int, int] = {}

    def elide_spill(node: LogicalNode) -> LogicalNode:
        if not isinstance(node, Spill) or not isinstance(scan := node.inputs[0], Scan) or not scan.properties.is_typed:
            return node
        consumers = plan.consumers[node.id]
        is_divided = any(isinstance(consumer, Blocking) and consumer.operator.repartitions for consumer in consumers)
        usage = ReplayUsage(
            partitioning=config.partitioning,
            min_partition_count=MIN_PARTITIONS_TO_REPARTITION if is_divided else 1,
            allows_deferred_read=node.allows_deferred_read,
            destinations=plan.destinations,
        )
        with attribute_errors(scan.action):
            if not scan.source.can_replay(usage):
                return node
        aliases[scan.id] = node.id
        return replace(node, inputs=(), replayed_scan=scan)

    return plan.rewrite_nodes(elide_spill).with_aliases(aliases)
