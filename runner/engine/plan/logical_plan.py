"""An immutable graph of nodes, with the traversals that rules need."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from runner.engine.plan.nodes import LogicalNode
from runner.engine.plan.operator import Speculator


class LogicalPlan(Struct, frozen=True, dict=True):
    outputs: tuple[LogicalNode, ...]
    """The writes and spills whose results the caller needs."""
    destinations: tuple[Hashable, ...] = ()
    """The `resource` of each of the run's sinks."""
    aliases: Mapping[int, int] = field(default_factory=dict)
    """For a node that a rule removed: the id of the node that returns as many rows."""
    speculations: tuple[Speculation, ...] = ()
    applied_rules: tuple[str, ...] = ()

    @cached_property
    def nodes(self) -> list[LogicalNode]:
        """Each node after its inputs."""
        return sort_topologically(self.outputs)

    @cached_property
    def consumers(self) -> dict[int, list[LogicalNode]]:
        """By node id."""
        consumers: dict[int, list[LogicalNode]] = {node.id: [] for node in self.nodes}
        for node in self.nodes:
            for input_node in node.inputs:
                consumers[input_node.id].append(node)
        return consumers

    @cached_property
    def components(self) -> list[list[LogicalNode]]:
        """The connected subgraphs, each in topological order."""
        first_ids: dict[int, int] = {}
        components: dict[int, list[LogicalNode]] = {}
        for node in self.nodes:
            pending = [node]
            while pending:
                if (reached := pending.pop()).id not in first_ids:
                    first_ids[reached.id] = node.id
                    pending += (*reached.inputs, *self.consumers[reached.id])
            components.setdefault(first_ids[node.id], []).append(node)
        return list(components.values())

    def iter_sole_consumers(self, node: LogicalNode) -> Iterator[LogicalNode]:
        """Yield the nodes downstream of `node`, up to the first node that has no consumer or several."""
        while len(consumers := self.consumers[node.id]) == 1:
            yield (node := consumers[0])

    def rewrite_nodes(self, rewrite: Callable[[LogicalNode], LogicalNode]) -> LogicalPlan:
        """Return a plan with each node replaced by `rewrite(node)`, or this plan if nothing changes.

        `rewrite` is called in topological order, and each node that it receives has its rewritten inputs.
        """
        changed: dict[int, LogicalNode] = {}
        for node in self.nodes:
            if (rewritten := rewrite(replace_inputs(node, changed))) is not node:
                changed[node.id] = rewritten
        if not changed:
            return self
        return replace(self, outputs=tuple(changed.get(node.id, node) for node in self.outputs))

    def with_aliases(self, aliases: Mapping[int, int]) -> LogicalPlan:
        return replace(self, aliases={**self.aliases, **aliases}) if aliases else self

    def exclude_outputs(self, output_ids: Collection[int]) -> LogicalPlan:
        if not output_ids:
            return self
        return replace(self, outputs=tuple(node for node in self.outputs if node.id not in output_ids))


class Speculation(Struct, frozen=True):
    """An alternative plan for one component, without its blocking nodes. The original runs only if this one fails."""

    plan: LogicalPlan
    speculators: Sequence[tuple[str, Speculator]]
    """Each with its action."""
    source_action: str

    @property
    def output_ids(self) -> set[int]:
        return {node.id for node in self.plan.outputs}


def sort_topologically(outputs: Sequence[LogicalNode]) -> list[LogicalNode]:
    """Return `outputs` and all of their ancestors, each after its inputs. Chains may exceed the recursion limit."""
    ordered: list[LogicalNode] = []
    visited_ids: set[int] = set()
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, has_visited_inputs = stack.pop()
        if has_visited_inputs:
            ordered.append(node)
        elif node.id not in visited_ids:
            visited_ids.add(node.id)
            stack.append((node, True))
            stack += [(input_node, False) for input_node in reversed(node.inputs)]
    return ordered


def replace_inputs[N: LogicalNode](node: N, replacements: Mapping[int, LogicalNode]) -> N:
    """Return `node` with the inputs whose ids are in `replacements` replaced, or `node` itself if there are none."""
    if not replacements or not any(input_node.id in replacements for input_node in node.inputs):
        return node
    return replace(node, inputs=tuple(replacements.get(input_node.id, input_node) for input_node in node.inputs))
