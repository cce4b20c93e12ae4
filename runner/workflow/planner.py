"""Calls `Action.plan` on each action in order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from connectors.errors import RunnerError, attribute_errors, truncate_value
from runner.actions.action_plan import ActionPlan
from runner.actions.base import Action
from runner.actions.context import PlanningContext, RunContext
from runner.dataset.dataset import Dataset, Member
from runner.workflow.action_config import render_configs
from runner.workflow.graph import ActionNode, WorkflowGraph
from runner.workflow.state_keys import compute_state_keys, find_output_globs, is_named_after_run
from runner.workflow.templates.parser import map_leaves
from runner.workflow.templates.scope import InputNamespace
from runner.workflow.templates.views import (
    DATA_HANDLE_PREFIX,
    DatasetView,
    MemberView,
    PerMemberValues,
    get_pairing_key,
)
from runner.workflow.workflow_plan import WorkflowPlan


def plan_workflow(graph: WorkflowGraph, nodes: Sequence[ActionNode], run: RunContext) -> WorkflowPlan:
    return _WorkflowPlanner(graph, nodes, run).plan()


def _get_setting(node: ActionNode, name: str) -> Any:
    """Return a setting of `node`, which is still a template if the config depends on another action's output."""
    return getattr(node.config, name, node.raw_config.get(name))


class _WorkflowPlanner:
    def __init__(self, graph: WorkflowGraph, nodes: Sequence[ActionNode], run: RunContext) -> None:
        self._graph, self._nodes, self._run = graph, nodes, run
        self._inputs: dict[str, Dataset] = {}
        self._actions: dict[str, ActionPlan] = {}
        queries = [node.name for node in nodes if node.action.joins_members]
        queried_actions = {node.name for node in graph.get_upstream_nodes(queries)}
        self._plan = WorkflowPlan(graph, run, queried_actions, self._inputs, self._actions)
        self._output_globs = find_output_globs(graph)
        self._views: dict[str, DatasetView] = {}
        self._state_key_counts: Counter[str] = Counter()
        self._replacing_actions: dict[str, str] = {}

    def plan(self) -> WorkflowPlan:
        for node in self._nodes:
            with attribute_errors(node.name):
                is_skipped = self._plan.has_nothing_new(node, before_reading=True)
                self._actions[node.name] = ActionPlan(Dataset()) if is_skipped else self._plan_action(node)
                self._claim_destinations(node.name)
        return self._plan

    def _claim_destinations(self, action: str) -> None:
        for sink in self._actions[action].sinks:
            for destination in sink.replaced_destinations:
                if (other := self._replacing_actions.setdefault(destination, action)) != action:
                    raise RunnerError(f'"{other}" replaces {destination} too, so one would undo the other. Change one.')

    def _plan_action(self, node: ActionNode) -> ActionPlan:
        variables = node.scope.build_variables(self._graph.run, self._get_view)
        dataset = self._resolve_input(node, variables)
        self._inputs[node.name] = dataset = dataset if self._plan.accepts_placeholders(node) else dataset.active
        configs, enumerated_keys = render_configs(node, self._graph.run, variables, dataset)

        def plan_config(config: Action, get_config: Callable[[Member], Action]) -> ActionPlan:
            if config.all_rows_requirement and any(member.increment for member in dataset.members):
                raise RunnerError(f"{config.all_rows_requirement} needs all the rows, but its input is incremental.")
            context = PlanningContext(
                action=node.name,
                dataset=dataset,
                get_config=get_config,
                enumerated_keys=enumerated_keys,
                base_directory=node.scope.document.directory,
                connection=node.connection,
                run=self._run,
                output_globs=self._output_globs,
                is_queried=node.name in self._plan.queried_actions,
                is_only_copied=partial(self._is_only_copied, node),
                is_only_mirrored=partial(self._is_only_mirrored, node),
                is_named_after_run=cache(partial(is_named_after_run, node, self._graph.run)),
                compute_state_keys=partial(self._compute_state_keys, node),
            )
            return config.plan(context)

        if None in configs or not dataset.members:
            plans = [plan_config(config, partial(lambda same, member: same, config)) for config in configs.values()]
            return ActionPlan.merge_plans(plans)
        return plan_config(next(iter(configs.values())), lambda member: configs[get_pairing_key(member)])

    def _is_only_copied(self, node: ActionNode) -> bool:
        consumers = self._graph.get_downstream_nodes(node.name)
        return bool(consumers) and all(
            consumer.action.is_sink and _get_setting(consumer, "format") == "binary" for consumer in consumers
        )

    def _is_only_mirrored(self, node: ActionNode) -> bool:
        sinks = [consumer for consumer in self._graph.get_downstream_nodes(node.name) if consumer.action.is_sink]
        return bool(sinks) and all(_get_setting(sink, "mode") == "mirror" for sink in sinks)

    def _compute_state_keys(self, node: ActionNode) -> tuple[str, list[str]]:
        """The keys do not depend on the action's name. Equal sources with equal sinks are numbered in order."""
        key, route_keys = compute_state_keys(self._graph, node)
        self._state_key_counts[key] += 1
        return f"{key}-{self._state_key_counts[key]}", route_keys

    def _get_view(self, action: str) -> DatasetView:
        if action not in self._views:
            self._views[action] = DatasetView(action, self._actions[action].dataset.active)
        return self._views[action]

    def _resolve_input(self, node: ActionNode, variables: dict[str, Any]) -> Dataset:
        if node.dataset is None:
            datasets = [self._actions[name].dataset for name in node.inputs]
            return datasets[0] if len(datasets) == 1 else Dataset.union_all(datasets)
        views = list(self._iter_members(map_leaves(node.dataset, lambda template: template.render_value(variables))))
        combined = Dataset.union_all({id(view.dataset): view.dataset for view in views}.values())
        return Dataset.union_all([replace(combined, members=[view.member for view in views])])

    def _iter_members(self, value: Any) -> Iterator[MemberView]:
        """Yield the members that the rendered value of `config.dataset` refers to."""
        if isinstance(value, InputNamespace):
            value = value.get_view("input")
        if isinstance(value, str) and value.startswith(DATA_HANDLE_PREFIX):
            action, _, index = value.removeprefix(DATA_HANDLE_PREFIX).rpartition("#")
            with suppress(KeyError, ValueError, IndexError):
                value = self._get_view(action).member_views[int(index)]
        if isinstance(value, MemberView):
            yield value
        elif isinstance(value, DatasetView):
            yield from value.member_views
        elif isinstance(value, PerMemberValues | list):
            for item in value.values() if isinstance(value, PerMemberValues) else value:
                yield from self._iter_members(item)
        else:
            raise RunnerError(
                f"{truncate_value(value)} is not data. Give a dataset, its files or tables, or their .data.",
                config_path=("dataset",),
            )
