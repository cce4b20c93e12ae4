"""Compiles a logical plan into jobs, which consist of stages."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import attribute_errors
from connectors.interfaces import Output, Source
from runner.engine.execution.operator_tree import OperatorNode, OperatorTree, OutputLeaf
from runner.engine.execution.replay import Replay
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import Blocking, LogicalNode, Map, OutputPort, Scan, Spill, Write
from runner.engine.plan.operator import BlockingOperator
from runner.engine.plan.properties import ResourceRequest, merge_resource_requests
from runner.engine.spill.output import SpillOutput


class Placement(StrEnum):
    INLINE = "inline"
    DRIVER_THREADS = "driver threads"
    WORKER_PER_PARTITION = "worker per partition"
    WORKER_PER_JOB = "worker per job"


class Stage(Struct, frozen=True):
    """Streams the partitions of one scan or output port through a tree of operators into outputs."""

    tree: OperatorTree
    scan: Scan | None = None
    port: tuple[int, int] | None = None
    """Without a scan: the id of a blocking node, and the index of its output."""
    size_bytes: int = 0
    """Of its scan."""
    placement: Placement = Placement.INLINE
    is_distributed: bool = False
    """Whether its workers may be on other machines."""

    @property
    def reads_on_driver(self) -> bool:
        """Whether the driver must read the partitions, since its workers cannot."""
        return self.is_distributed and not (self.scan and self.scan.source.is_remote)

    @property
    def writes_on_workers(self) -> bool:
        return self.is_distributed and all(
            node.output.is_remote and node.output.supports_distributed_writes for node in self.tree.output_nodes
        )


class StageDependency(Struct, frozen=True):
    """A blocking operator, with the spills that must be complete before it executes."""

    action: str
    operator: BlockingOperator
    spill_ids: Sequence[int]


class Job(Struct, frozen=True, dict=True):
    """The stages of one connected component of a plan. Each level starts when the one before it is complete."""

    levels: Sequence[Sequence[Stage]]
    dependencies: Mapping[int, StageDependency]
    """By the id of a blocking node."""
    replays: Mapping[int, Replay]
    """The spills that store nothing, by id."""
    spill_ids: Sequence[int]
    """The other spills."""
    size_bytes: int
    """Of its sources."""
    is_bundled: bool = False
    """Whether it runs whole, in one task with other jobs."""

    @property
    def stages(self) -> list[Stage]:
        return [stage for level in self.levels for stage in level]

    @property
    def resources(self) -> ResourceRequest | None:
        return merge_resource_requests(stage.tree.resources for stage in self.stages)

    @property
    def sources(self) -> list[Source]:
        scans = [stage.scan for stage in self.stages] + [replay.scan for replay in self.replays.values()]
        return [scan.source for scan in scans if scan]

    @property
    def blocking_spill_ids(self) -> set[int]:
        """Two blocking operators may share a spill."""
        return {spill_id for dependency in self.dependencies.values() for spill_id in dependency.spill_ids}

    @property
    def endpoints(self) -> list[Source | Output]:
        """Its sources, and the outputs other than the inputs of its blocking operators."""
        internal_ids = self.blocking_spill_ids
        nodes = (node for stage in self.stages for node in stage.tree.output_nodes)
        return [*self.sources, *(node.output for node in nodes if node.id not in internal_ids)]

    @property
    def work_bytes(self) -> int:
        """An estimate of the bytes that all of its levels process."""
        return self.size_bytes * len(self.levels)


def compile_jobs(plan: LogicalPlan, config: ExecutionConfig) -> list[Job]:
    return [_compile_job(nodes, config) for nodes in plan.components]


def _compile_job(nodes: Sequence[LogicalNode], config: ExecutionConfig) -> Job:
    level_indices: dict[int, int] = {}
    trees: dict[int, OperatorTree] = {}
    levels: list[list[Stage]] = [[]]
    dependencies: dict[int, StageDependency] = {}
    replays: dict[int, Replay] = {}
    spill_ids: list[int] = []
    scan_sizes: dict[int, int] = {}

    def prepare_scan(scan: Scan) -> Scan:
        scan = replace(scan, request=replace(scan.request, partitioning=config.partitioning))
        with attribute_errors(scan.action):
            scan_sizes[scan.id] = scan.source.estimate_scan_bytes(scan.request)
        return scan

    for node in nodes:
        level_index = max((level_indices[input_node.id] for input_node in node.inputs), default=0)
        level_indices[node.id] = level_index
        match node:
            case Scan():
                trees[node.id] = OperatorTree(node.id, node.action)
                levels[0].append(Stage(trees[node.id], scan=prepare_scan(node), size_bytes=scan_sizes[node.id]))
            case OutputPort():
                trees[node.id] = OperatorTree(node.id, node.action)
                if level_index == len(levels):
                    levels.append([])
                levels[level_index].append(Stage(trees[node.id], port=(node.blocking.id, node.index)))
            case Map():
                trees[node.id] = trees[node.input.id]
                trees[node.id].add_operator(node.input.id, OperatorNode(node.id, node.action, node.operator))
            case Write():
                parent_id = node.inputs[0].id
                trees[parent_id].add_output(parent_id, OutputLeaf(node.id, node.action, node.output))
            case Spill(replayed_scan=Scan() as scan):
                replays[node.id] = Replay(prepare_scan(scan), node.options, is_deferred=node.allows_deferred_read)
            case Spill():
                parent_id, output = node.inputs[0].id, SpillOutput(node.options, config.block_store)
                trees[parent_id].add_output(parent_id, OutputLeaf(node.id, node.action, output))
                spill_ids.append(node.id)
            case Blocking():
                level_indices[node.id] += 1
                dependencies[node.id] = StageDependency(node.action, node.operator, [spill.id for spill in node.inputs])
    return Job(levels, dependencies, replays, spill_ids, sum(scan_sizes.values()))
