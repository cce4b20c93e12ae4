"""The immutable nodes of a logical plan."""

import itertools
from collections.abc import Hashable, Iterable
from typing import cast

from msgspec import Struct, field

from connectors.interfaces import Output, ScanRequest, Source
from runner.engine.plan.operator import BlockingOperator, MapOperator
from runner.engine.plan.properties import PlanProperties
from runner.engine.spill.options import SpillOptions
from runner.engine.spill.statistics import InferenceOptions

create_node_id = itertools.count().__next__


class LogicalNode(Struct, frozen=True, eq=False, kw_only=True):
    action: str
    """The action to which its time and its errors are attributed."""
    inputs: tuple[LogicalNode, ...] = ()
    id: int = field(default_factory=create_node_id)
    """A rule keeps the id when it rewrites a node, so that results and row counts can be found by it."""


class RowNode(LogicalNode, frozen=True, kw_only=True):
    """A node that returns batches."""

    properties: PlanProperties = PlanProperties()
    label: Hashable = None
    """A name under which its row count is reported."""

    def append_operator(self, action: str, operator: MapOperator) -> Map:
        properties = operator.derive_properties(self.properties)
        return Map(action=action, inputs=(self,), operator=operator, properties=properties)

    def write_to(self, action: str, output: Output) -> Write:
        return Write(action=action, inputs=(self,), output=output)

    def spill_rows(self, action: str, inference_options: InferenceOptions | None = None) -> Spill:
        return Spill(action=action, inputs=(self,), options=SpillOptions(inference_options=inference_options))

    def list_chain(self) -> list[RowNode]:
        """Return this node and its ancestors, up to and including the nearest scan or output port."""
        chain = [self]
        while isinstance(node := chain[-1], Map):
            chain.append(node.input)
        return chain


class Scan(RowNode, frozen=True, kw_only=True):
    source: Source
    request: ScanRequest = ScanRequest()
    """Rules narrow it. Its partitioning is set when stages are compiled."""


class Map(RowNode, frozen=True, kw_only=True):
    operator: MapOperator

    @property
    def input(self) -> RowNode:
        return cast(RowNode, self.inputs[0])


class Write(LogicalNode, frozen=True, kw_only=True):
    """Sends its input to an output. Its results are those of the output's writers."""

    output: Output
    limit: int | None = None
    """The number of rows after which the consumer stops reading."""


class Spill(LogicalNode, frozen=True, kw_only=True):
    """Stores its input in the block store. Its result is a `SpilledData`."""

    options: SpillOptions
    allows_deferred_read: bool = False
    """Whether its consumer reads it in order, and could as well read the source after the execution."""
    replayed_scan: Scan | None = None
    """If set, the node has no input and stores nothing: its blocks read this scan's source again."""


class Blocking(LogicalNode, frozen=True, kw_only=True):
    """Its inputs are spills, and its consumers are output ports."""

    operator: BlockingOperator

    @staticmethod
    def from_plans(action: str, operator: BlockingOperator, plans: Iterable[RowNode]) -> Blocking:
        options = SpillOptions(inference_options=operator.inference_options, keeps_json_text=False)
        spills = tuple(Spill(action=action, inputs=(plan,), options=options) for plan in plans)
        return Blocking(action=action, inputs=spills, operator=operator)

    @property
    def spills(self) -> tuple[Spill, ...]:
        return cast(tuple[Spill, ...], self.inputs)

    def create_port(self, index: int, properties: PlanProperties) -> OutputPort:
        return OutputPort(action=self.action, inputs=(self,), index=index, properties=properties)


class OutputPort(RowNode, frozen=True, kw_only=True):
    """One output of a blocking node."""

    index: int

    @property
    def blocking(self) -> Blocking:
        return cast(Blocking, self.inputs[0])
