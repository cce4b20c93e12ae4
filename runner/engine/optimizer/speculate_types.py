"""Streams a large source with the types of a sample, instead of spilling it to infer them from every row.

Every value is still inspected. If all rows together have other types, the original plan runs instead.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import cast

from msgspec.structs import replace

from connectors.batch.batch import Batch, split_if_too_large
from connectors.errors import RunnerError, attribute_errors
from connectors.limits import PartitioningConfig
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.logical_plan import LogicalPlan, Speculation
from runner.engine.plan.nodes import Blocking, LogicalNode, Map, OutputPort, RowNode, Scan, Spill
from runner.engine.plan.operator import Speculator
from runner.engine.spill.statistics import SchemaStatistics

MIN_PARTITION_COUNT = 2


def speculate_types(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    if not config.uses_workers or config.is_distributed:
        return plan
    speculations = []
    for nodes in plan.components:
        if scan := _find_eligible_scan(nodes, config):
            outputs = tuple(node for node in nodes if not plan.consumers[node.id])
            with suppress(RunnerError), attribute_errors(scan.action):  # The original plan reports it in row order.
                speculations.append(_create_speculation(LogicalPlan(outputs), scan, config))
    return replace(plan, speculations=tuple(speculations)) if speculations else plan


def _find_eligible_scan(nodes: Sequence[LogicalNode], config: ExecutionConfig) -> Scan | None:
    """Return the only scan of a component that calls no user code, and blocks for nothing but types."""
    operators = [node.operator for node in nodes if isinstance(node, Blocking)]
    if not operators or not all(operator.supports_speculation for operator in operators):
        return None
    scan, *other_roots = (node for node in nodes if not node.inputs)
    if other_roots or not isinstance(scan, Scan) or not scan.source.is_cheap_to_reread:
        return None
    if any(isinstance(node, Map) and node.operator.resources for node in nodes):
        return None
    if sum(isinstance(node, OutputPort) for node in nodes) != sum(
        len(node.inputs) for node in nodes if isinstance(node, Blocking)
    ):
        return None  # An input without a port would not be read, but its types count.
    is_large = scan.source.estimate_scan_bytes(scan.request) > MIN_PARTITION_COUNT * config.partitioning.partition_bytes
    return scan if is_large else None


def _create_speculation(plan: LogicalPlan, scan: Scan, config: ExecutionConfig) -> Speculation:
    request = replace(scan.request, partitioning=PartitioningConfig(config.partitioning.block_bytes // 4))
    samples = {scan.id: list(islice(next(scan.source.plan_partitions(request)).read(), 1))}
    speculators: dict[int, tuple[str, Speculator]] = {}

    def get_sample(node: LogicalNode) -> list[Batch]:
        for member in reversed(cast(RowNode, node).list_chain()):
            if isinstance(member, Map) and member.id not in samples:
                process = partial(member.operator.process_batch, context=TaskContext())
                batches = samples[member.input.id]
                samples[member.id] = [result for batch in batches for result in split_if_too_large(batch, process)]
        return samples[node.id]

    def compute_sample_statistics(spill: Spill) -> SchemaStatistics:
        return SchemaStatistics.merge_all(
            spill.options.prepare_batch(batch)[1] for batch in get_sample(spill.inputs[0])
        )

    def replace_port(node: LogicalNode) -> LogicalNode:
        if isinstance(node, Blocking):
            statistics = list(map(compute_sample_statistics, node.spills))
            speculators[node.id] = (
                node.action,
                node.operator.create_speculator([spill.options for spill in node.spills], statistics),
            )
        if not isinstance(node, OutputPort):
            return node
        operator = speculators[node.blocking.id][1].operators[node.index]
        inputs = node.blocking.spills[node.index].inputs
        return Map(action=node.action, id=node.id, inputs=inputs, operator=operator, properties=node.properties)

    return Speculation(plan.rewrite_nodes(replace_port), list(speculators.values()), scan.action)
