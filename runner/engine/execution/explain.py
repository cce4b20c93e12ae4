"""Describes an optimized plan as text."""

from collections import Counter
from collections.abc import Iterator, Mapping

from connectors.batch.projection import Projection
from runner.engine.execution.operator_tree import OperatorTree
from runner.engine.execution.placement import assign_placements
from runner.engine.execution.stages import Job, Stage, compile_jobs
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan


def explain_plan(plan: LogicalPlan, config: ExecutionConfig) -> list[str]:
    """Return lines that list the applied rules, and each job's stages with their placement. Equal jobs appear once."""
    speculated_ids = {output_id for speculation in plan.speculations for output_id in speculation.output_ids}
    plans = [*(speculation.plan for speculation in plan.speculations), plan.exclude_outputs(speculated_ids)]
    jobs = (job for part in plans for job in assign_placements(compile_jobs(part, config), config))
    lines = [f"rules applied: {', '.join(plan.applied_rules) or 'none'}"]
    if config.disabled_rules:
        lines.append(f"rules disabled: {', '.join(sorted(config.disabled_rules))}")
    for number, (job_lines, job_count) in enumerate(Counter(tuple(_describe_job(job)) for job in jobs).items(), 1):
        lines.append(f"job {number}" if job_count == 1 else f"job {number} ({job_count:,} times)")
        lines += [f"  {line}" for line in job_lines]
    return lines


def _describe_job(job: Job) -> Iterator[str]:
    spill_ids = sorted({*job.spill_ids, *job.replays})
    spill_names = {spill_id: f"spill {number}" for number, spill_id in enumerate(spill_ids, 1)}
    for spill_id, replay in job.replays.items():
        columns = _describe_projection(replay.options.projection)
        yield f"{spill_names[spill_id]} is elided: replay [{replay.scan.action}] {columns}"
    for number, stage in enumerate(job.stages, 1):
        yield f"stage {number}: {_describe_placement(stage)}"
        yield f"  {_describe_input(stage, job, spill_names)}"
        yield from _describe_tree(stage.tree, spill_names)


def _describe_placement(stage: Stage) -> str:
    if not stage.is_distributed:
        return stage.placement
    reader, writer = (
        "driver" if stage.reads_on_driver else "workers",
        "workers" if stage.writes_on_workers else "driver",
    )
    return f"{stage.placement} (read by {reader}, written by {writer})"


def _describe_input(stage: Stage, job: Job, spill_names: Mapping[int, str]) -> str:
    if stage.port:
        dependency = job.dependencies[stage.port[0]]
        inputs = ", ".join(spill_names[spill_id] for spill_id in dependency.spill_ids)
        return f"{_get_class_name(dependency.operator)} [{dependency.action}] output {stage.port[1] + 1} of {inputs}"
    assert stage.scan
    request = stage.scan.request
    text = f"scan [{stage.scan.action}] {_describe_projection(request.projection)}"
    return f"{text}; predicate: {' and '.join(map(str, request.predicate))}" if request.predicate else text


def _describe_tree(tree: OperatorTree, spill_names: Mapping[int, str]) -> Iterator[str]:
    """Yield one line for each node below the root. Only a branch increases the indentation."""
    stack = [(tree.root_id, "", "  ")]
    while stack:
        node_id, line, indent = stack.pop()
        if line:
            yield line
        operators, leaves = tree.operators.get(node_id, []), tree.outputs.get(node_id, [])
        prefix = indent
        if len(operators) + len(leaves) > 1:
            prefix, indent = f"{indent}- ", f"{indent}  "
        for leaf in leaves:
            yield f"{prefix}{spill_names.get(leaf.id) or _get_class_name(leaf.output)} [{leaf.action}]"
        for node in reversed(operators):
            stack.append((node.id, f"{prefix}{_get_class_name(node.operator)} [{node.action}]", indent))


def _describe_projection(projection: Projection) -> str:
    names = ", ".join(sorted(projection.names | projection.deferred_names)) or "none"
    return f"columns: {'all' if projection.all_columns else names}"


def _get_class_name(value: object) -> str:
    return type(value).__name__.lstrip("_")
