"""Gives related tables the same types."""

from collections.abc import Hashable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from connectors.grouping import group_by
from connectors.types.column import ColumnEncoding
from runner.engine.spill.statistics import ColumnStatistics, SchemaStatistics


class SchemaGroup(Struct, frozen=True):
    """Tables with an equal `key`, such as the parts of one split, get the same types."""

    key: Hashable
    has_fixed_columns: bool
    """If not, the table also gets the columns of the others."""


def unify_statistics(statistics: Sequence[SchemaStatistics], groups: Sequence[SchemaGroup]) -> list[SchemaStatistics]:
    """Return each table's statistics, widened by those of the untyped columns of the other tables in its group."""
    unified = list(statistics)
    for indices in group_by(range(len(groups)), lambda index: groups[index].key).values():
        if len(indices) == 1:
            continue
        untyped = SchemaStatistics.merge_all(
            SchemaStatistics(_select_untyped_columns(statistics[index])) for index in indices
        ).columns
        for index in indices:
            widened = {name: untyped[name] for name in _select_untyped_columns(statistics[index]) if name in untyped}
            columns = statistics[index].columns | widened
            unified[index] = replace(
                statistics[index], columns=columns if groups[index].has_fixed_columns else untyped | columns
            )
    return unified


def _select_untyped_columns(statistics: SchemaStatistics) -> dict[str, ColumnStatistics]:
    return {name: column for name, column in statistics.columns.items() if column.encoding is not ColumnEncoding.TYPED}
