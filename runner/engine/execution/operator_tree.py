"""The operators and outputs of one stage, in a form that can be sent to a worker."""

from collections.abc import Generator, Iterable, Iterator
from functools import partial

from msgspec import Struct, field

from connectors.batch.batch import Batch, split_if_too_large
from connectors.interfaces import Output
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.properties import ResourceRequest, merge_resource_requests


class OperatorNode(Struct, frozen=True):
    id: int
    action: str
    operator: MapOperator


class OutputLeaf(Struct, frozen=True):
    id: int
    action: str
    output: Output


class OperatorTree(Struct, frozen=True):
    """It is flat, because pickling a long chain of nested nodes would exceed the recursion limit."""

    root_id: int
    action: str
    operators: dict[int, list[OperatorNode]] = field(default_factory=dict)
    """By the id of their input, as are `outputs`."""
    outputs: dict[int, list[OutputLeaf]] = field(default_factory=dict)

    def add_operator(self, input_id: int, node: OperatorNode) -> None:
        self.operators.setdefault(input_id, []).append(node)

    def add_output(self, input_id: int, leaf: OutputLeaf) -> None:
        self.outputs.setdefault(input_id, []).append(leaf)

    @property
    def output_nodes(self) -> list[OutputLeaf]:
        return [leaf for leaves in self.outputs.values() for leaf in leaves]

    @property
    def resources(self) -> ResourceRequest | None:
        return merge_resource_requests(node.operator.resources for nodes in self.operators.values() for node in nodes)

    @property
    def releases_gil(self) -> bool:
        operators = (node.operator for nodes in self.operators.values() for node in nodes)
        return all(operator.releases_gil for operator in operators) and all(
            leaf.output.releases_gil for leaf in self.output_nodes
        )

    def process_batches(self, batches: Iterable[Batch], context: TaskContext) -> Generator[tuple[OutputLeaf, Batch]]:
        """Yield each batch as it reaches each output. The order is depth first, so each operator holds one batch."""
        stack: list[tuple[int, str, Iterator[Batch]]] = [(self.root_id, self.action, iter(batches))]
        try:
            while stack:
                node_id, action, pending = stack[-1]
                with context.track_action(action):
                    batch = next(pending, None)
                if batch is None:
                    stack.pop()
                    continue
                if node_id == self.root_id:
                    for warning in batch.warnings:
                        context.add_warning(warning, action)
                context.row_counts[node_id] += len(batch)
                for leaf in self.outputs.get(node_id, ()):
                    yield leaf, batch
                for node in reversed(self.operators.get(node_id, ())):
                    process = partial(node.operator.process_batch, context=context)
                    stack.append((node.id, node.action, split_if_too_large(batch, process)))
        finally:
            for _, _, pending in stack:
                if isinstance(pending, Generator):
                    pending.close()
