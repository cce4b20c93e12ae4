"""Extends the plans of several members at once, so that the parts of a split share their work and their types."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec import Struct

from connectors.grouping import group_by
from runner.dataset.dataset import Member
from runner.engine.operators.repartition import TaskSize
from runner.engine.operators.type_inference import InferTypes, derive_inferred_properties, needs_inference
from runner.engine.plan.nodes import Blocking, RowNode
from runner.engine.plan.operator import MapOperator
from runner.engine.spill.statistics import InferenceOptions


class InferenceRequest(Struct, frozen=True):
    member: Member
    options: InferenceOptions
    task_size: TaskSize | None = None
    """If set, the rows are always spilled, and are divided into tasks of this size."""


def list_plans(members: Sequence[Member]) -> list[RowNode]:
    """Return plans that together hold each row of `members` once. A complete split is not divided into its parts."""
    plans: list[RowNode] = []
    for group in _group_siblings(members, lambda member: None):
        if shared_plan := _find_shared_plan(group):
            plans.append(shared_plan)
        else:
            plans += [member.plan for member in group]
    return plans


def append_operators(action: str, members: Sequence[Member], operators: Sequence[MapOperator]) -> list[Member]:
    """Apply each operator to its member. If all parts of a split get the same one, it runs before they are divided."""
    operators_by_member = {id(member): operator for member, operator in zip(members, operators, strict=True)}
    results: dict[int, Member] = {}
    for group in _group_siblings(members, lambda member: id(operators_by_member[id(member)])):
        operator = operators_by_member[id(group[0])]
        if (shared_plan := _find_shared_plan(group)) and not operator.resources:
            extended = shared_plan.append_operator(action, operator)
            results |= {id(member): member.with_shared_plan(extended) for member in group}
        else:
            results |= {id(member): member.with_plan(member.plan.append_operator(action, operator)) for member in group}
    return [results[id(member)] for member in members]


def infer_types(action: str, requests: Sequence[InferenceRequest]) -> list[Member]:
    """Return each request's member with the types that it asks for. The parts of one split get the same types."""
    results = {id(request): request.member for request in requests}
    groups = group_by(
        filter(_needs_blocking_node, requests),
        lambda request: (request.options, request.task_size, request.member.schema_group.key),
    )
    for (options, task_size, _), group in groups.items():
        members = {(request.member.shared_plan or request.member.plan): request.member for request in group}
        operator = InferTypes(
            schema_groups=tuple(member.schema_group for member in members.values()),
            input_ids=tuple(plan.id for plan in members),
            inference_options=options,
            task_size=task_size,
        )
        blocking = Blocking.from_plans(action, operator, members)
        ports = {
            plan: blocking.create_port(index, derive_inferred_properties(options, plan.properties))
            for index, plan in enumerate(members)
        }
        for request in group:
            member = request.member
            if member.shared_plan:
                results[id(request)] = member.with_shared_plan(ports[member.shared_plan])
            else:
                results[id(request)] = member.with_plan(ports[member.plan])
    return [results[id(request)] for request in requests]


def infer_member_types(action: str, members: Sequence[Member], options: InferenceOptions) -> list[Member]:
    return infer_types(action, [InferenceRequest(member, options) for member in members])


def _needs_blocking_node(request: InferenceRequest) -> bool:
    member = request.member
    return not member.read_error and bool(request.task_size or needs_inference(request.options, member.plan.properties))


def _group_siblings(members: Sequence[Member], get_key: Callable[[Member], Hashable]) -> Iterable[list[Member]]:
    return group_by(
        members, lambda member: (member.shared_plan, get_key(member)) if member.shared_plan else id(member)
    ).values()


def _find_shared_plan(group: Sequence[Member]) -> RowNode | None:
    """Return the undivided rows if `group` has every part of a split."""
    part = group[0].part
    return group[0].shared_plan if part and len(group) == len(part.siblings) else None
