"""A loaded workflow: its actions, including those of child workflows, in topological order."""

import builtins
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct, field

from connectors.errors import ConfigPath, RunnerError, suggest_name
from runner.actions.base import Action
from runner.actions.context import Connection
from runner.actions.run_info import RunInfo
from runner.errors import WorkflowError
from runner.workflow.model import Cron
from runner.workflow.templates.scope import Scope
from runner.workflow.validation import InvalidKeyError


class ActionNode(Struct):
    name: str
    """In a child workflow, `parent/name`."""
    type: str
    action: builtins.type[Action]
    scope: Scope
    path: ConfigPath
    config_path: ConfigPath
    raw_config: dict[str, Any] = field(default_factory=dict)
    """The config with its templates parsed but not rendered."""
    config: Action | None = None
    """The validated config, or None if it depends on other actions' outputs."""
    connection: Connection = field(default_factory=Connection)
    raw_connection: Any = None
    inputs: list[str] = field(default_factory=list)
    dataset: Any = None
    """`config.dataset`, if it is given in place of `input`."""
    dependencies: list[str] = field(default_factory=list)
    """The names of its inputs and of the nodes that its templates reference."""
    is_declared: bool = False
    """Whether it is a declared dataset or a child's input, which runs only if another node uses it."""

    def attach_position(self, error: RunnerError, base_path: ConfigPath | None = None) -> RunnerError:
        """Set the action name and the YAML position of `error`, and return it.

        `error.config_path` is relative to `base_path`, which defaults to the action's config.
        """
        path = self.path
        if error.config_path or base_path:
            path = (*(self.config_path if base_path is None else base_path), *error.config_path)
        error.action = self.name
        error.position = error.position or self.scope.document.format_position(
            path, of_key=isinstance(error, InvalidKeyError)
        )
        return error


class WorkflowGraph(Struct, frozen=True):
    name: str
    file: str
    scope: Scope
    cron: Cron | None
    run: RunInfo
    nodes: Mapping[str, ActionNode]
    """The nodes by name, each after its dependencies."""
    warnings: Sequence[str]

    def get_upstream_nodes(self, names: Sequence[str]) -> list[ActionNode]:
        """Return the nodes `names` and their transitive dependencies, in topological order."""
        required_names = set(names)
        for node in reversed(list(self.nodes.values())):
            if node.name in required_names:
                required_names.update(node.dependencies)
        return [node for node in self.nodes.values() if node.name in required_names]

    def get_downstream_nodes(self, name: str) -> list[ActionNode]:
        """Return the nodes that transitively depend on the node `name`, in topological order."""
        reached_names = {name}
        for node in self.nodes.values():
            if reached_names.intersection(node.dependencies):
                reached_names.add(node.name)
        return [node for node in self.nodes.values() if node.name in reached_names and node.name != name]

    @property
    def active_nodes(self) -> list[ActionNode]:
        return self.get_upstream_nodes([node.name for node in self.nodes.values() if not node.is_declared])

    def find_node(self, name: str | None) -> ActionNode:
        """Return the node `name`, or the last action in the file if `name` is None. Raises `WorkflowError`."""
        if name is None:
            return self.nodes[list(self.scope.actions.values())[-1]]
        if name not in self.nodes:
            raise WorkflowError(
                [RunnerError(f'there is no action "{name}" in {self.file}.{suggest_name(name, self.nodes)}')]
            )
        return self.nodes[name]

    def attach_position(self, error: RunnerError) -> RunnerError:
        return self.nodes[error.action].attach_position(error) if error.action in self.nodes else error


def sort_topologically(nodes: Mapping[str, ActionNode], errors: list[RunnerError]) -> dict[str, ActionNode]:
    """Return `nodes` with each after its dependencies, and append an error to `errors` for each cycle."""
    ordered: dict[str, ActionNode] = {}
    for start_node in nodes.values():
        stack: list[tuple[ActionNode, Iterator[str]]] = [(start_node, iter(start_node.dependencies))]
        while stack and start_node.name not in ordered:
            node, pending = stack[-1]
            name = next((name for name in pending if name in nodes and name not in ordered), None)
            stack_names = [visited_node.name for visited_node, _ in stack]
            if name is None:
                ordered[node.name] = stack.pop()[0]
            elif name in stack_names:
                cycle = " -> ".join([*stack_names[stack_names.index(name) :], name])
                error = RunnerError(f"the actions form a dependency cycle: {cycle}. Change one of their inputs.")
                errors.append(node.attach_position(error))
            else:
                stack.append((nodes[name], iter(nodes[name].dependencies)))
    return ordered
