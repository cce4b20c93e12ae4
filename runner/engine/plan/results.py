"""What an execution returns, looked up by the nodes of the unoptimized plan."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct, field

from runner.engine.plan.context import TaskContext
from runner.engine.plan.nodes import RowNode, Spill, Write
from runner.engine.spill.blocks import SpilledData


class Results(Struct, frozen=True):
    context: TaskContext
    writer_results: dict[int, list[Any]] = field(default_factory=dict)
    """By the id of an output node."""
    aliases: Mapping[int, int] = field(default_factory=dict)

    def get_writer_results(self, write: Write) -> list[Any]:
        """Return what each of the output's writers returned from `close`, in row order."""
        return self.writer_results[write.id]

    def get_spilled_data(self, spill: Spill) -> SpilledData:
        data: SpilledData = self.writer_results[spill.id][0]
        return data

    def find_row_count(self, node: RowNode) -> int | None:
        """Return the number of rows that `node` returned, or None if it was not executed."""
        node_id = node.id
        while node_id not in self.context.row_counts and node_id in self.aliases:
            node_id = self.aliases[node_id]
        return self.context.row_counts.get(node_id)

    def count_rows(self, nodes: Iterable[RowNode]) -> int:
        return sum(self.find_row_count(node) or 0 for node in nodes)
