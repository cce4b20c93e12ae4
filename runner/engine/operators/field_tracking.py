"""Tracks the fields that an action references, to report those that no row has. These are usually typos."""

from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow.compute as pc
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.errors import ConfigPath
from connectors.types import json_text
from connectors.types.column import Column, ColumnEncoding
from runner.engine.plan.context import ExpectedField, TaskContext
from runner.engine.plan.operator import MapOperator
from runner.expressions import nested
from runner.expressions.analyzer import FieldPath
from runner.expressions.coercion import to_operand

_SAMPLE_ROW_COUNT = 64


def track_expected_fields(
    paths: Iterable[FieldPath], batch: Batch, context: TaskContext, config_path: ConfigPath, *, is_required: bool = True
) -> None:
    """Record in `context` whether `batch` has each of `paths`.

    An empty batch can only show that a field is present: a source returns one for a file whose rows it skipped.
    """
    for path in paths:
        if not len(batch) and _list_alternatives(batch, path) is not None:
            continue
        context.track_expected_field(
            ExpectedField(_format_path(path), config_path, is_required),
            batch.provenance.name,
            partial(_list_alternatives, batch, path),
        )


def _format_path(path: FieldPath) -> str:
    return "".join("[]" if segment is None else f".{segment}" for segment in path)[1:]


def _list_alternatives(batch: Batch, path: FieldPath) -> Sequence[str] | None:
    """Return None if `batch` has the field `path`, and otherwise the field names to suggest instead."""
    column = batch.find_column(path[0] or "")
    if column is None or (column.encoding is ColumnEncoding.JSON and column.values.null_count == len(column)):
        return batch.candidate_names
    if len(path) == 1:
        return None
    sample = column.with_values(column.values[:_SAMPLE_ROW_COUNT])
    if _list_nested_alternatives(sample, path) is None:
        return None
    return _list_nested_alternatives(column, path)


def _list_nested_alternatives(column: Column, path: FieldPath) -> Sequence[str] | None:
    """Return the sibling paths of the first JSON key in `path` that no row has, or None if there is no such key.

    Struct fields need no tracking: they are part of the type, and are validated on access.
    """
    column = to_operand(column)
    for depth, segment in enumerate(path[1:], 1):
        if column.encoding is ColumnEncoding.TEXT:
            return None
        if segment is None:
            if column.encoding is ColumnEncoding.JSON:
                column = column.with_values(json_text.select_kind("array", column.values))
            elif not hasattr(column.values.type, "value_type"):
                return None
            column = nested.flatten_arrays(column, "an index")[1]
            continue
        parent, column = column, nested.get_member(column, segment, optional=True)
        if parent.encoding is ColumnEncoding.JSON and not pc.any(column.values.is_valid()).as_py():
            sample_objects = json_text.select_kind("object", parent.values).drop_null()[:_SAMPLE_ROW_COUNT].to_pylist()
            parent_path = _format_path(path[:depth])
            return [
                f"{parent_path}.{key}" for json_object in sample_objects for key in json_text.list_keys(json_object)
            ]
    return None


class RequireFields(MapOperator, Struct, frozen=True, dict=True):
    """Tracks `names` as required fields, and returns each batch unchanged."""

    names: Sequence[str]
    fields_config_path: ConfigPath

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        track_expected_fields([(name,) for name in self.names], batch, context, self.fields_config_path)
        return batch
