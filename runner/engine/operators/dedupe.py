"""Keeps one row for each key."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from connectors.interfaces import Ordering
from runner.engine.operators.row_selection import RowSelectionOperator
from runner.engine.plan.context import TaskContext
from runner.engine.spill.blocks import SpilledData


class SelectOnePerKey(RowSelectionOperator, Struct, dict=True):
    keeps_last: bool
    required_ordering: Ordering | None = None

    def build_queries(
        self, connection: Any, key_spills: Sequence[SpilledData], key_columns: Sequence[list[str]], context: TaskContext
    ) -> Sequence[str]:
        aggregate = "max" if self.keeps_last else "min"
        return [f"SELECT {aggregate}(n) AS n, 0 AS mark FROM t0 GROUP BY {', '.join(key_columns[0])}"]
