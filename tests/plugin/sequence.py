import pyarrow as pa
from msgspec import Struct

from runner import plugin


class ReadSequence(plugin.Action):
    """Returns each of the integers below `stop` once, however often it runs."""

    takes_input = "no"

    stop: int

    @property
    def is_incremental(self):
        return True

    @classmethod
    def get_state_identity(cls, endpoint):
        return plugin.StateIdentity("sequence", [])  # By default, another `stop` would be another source.

    def plan(self, context):
        checkpoint = context.load_checkpoint()
        numbers = range(checkpoint.value or 0, self.stop)
        scan = plugin.Scan(action=context.action, source=RangeSource(numbers))
        return plugin.ActionPlan(
            plugin.Dataset([plugin.Member.from_table("numbers", scan, checkpoint.increment)]),
            reads=[plugin.SourceReads(has_new_rows=lambda: bool(numbers))],
            state_updates=checkpoint.plan_updates(lambda: max(numbers.start, numbers.stop)),
        )


class RangeSource(plugin.Source, Struct, dict=True):
    numbers: range

    def plan_partitions(self, request):
        table = pa.table({"n": pa.array(self.numbers, pa.int64())})
        yield plugin.InMemoryPartition([plugin.Batch.from_table(table, plugin.RowNumberProvenance("sequence"))])
