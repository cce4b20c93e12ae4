"""Reads the field that a key names: a column, a dotted name such as `user.id`, or a path such as `tags[0]`.

A name is first taken literally, then split at its dots, and then evaluated as an expression. In JSON this is decided
for each row, so that the key of a row does not depend on its batch.
"""

import datetime as dt
from collections.abc import Iterable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection, project_columns
from connectors.errors import RunnerError
from connectors.parameterized_text import ParameterizedText
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import to_json
from runner.expressions.analyzer import Expression, FieldPath, compile_expression
from runner.expressions.coercion import to_operand
from runner.expressions.evaluator import evaluate_expression
from runner.expressions.nested import get_member
from runner.expressions.parser import walk_tree

_PATH_OPERATORS = ("field", "member", "slice", "literal")


def project_key_columns(names: Iterable[str]) -> Projection:
    """Return the columns that the keys `names` may be read from."""
    projection = Projection()
    for name in names:
        projection |= project_columns([name, name.partition(".")[0]])
        if path := _compile_path(name):
            projection |= path.projection
    return projection


def resolve_key_paths(batch: Batch, names: Iterable[str]) -> list[FieldPath]:
    """Return the fields of `batch` that at least one row must have for the keys `names`."""
    field_paths: list[FieldPath] = []
    for name in names:
        if (path := _compile_path(name)) and _find_dotted_field(batch, name) is None:
            field_paths += path.field_paths
        else:
            field_paths.append(_split_dotted_name(batch, name))
    return field_paths


def extract_key_column(batch: Batch, name: str) -> Column:
    if not (path := _compile_path(name)):
        return _extract_dotted_field(batch, name)
    column = _find_dotted_field(batch, name)
    if column is None:
        return to_operand(evaluate_expression(path.tree, batch))
    if _has_absent_keys(column):
        return _fill_absent_keys(column, evaluate_expression(path.tree, batch))
    return column


@cache
def _compile_path(name: str) -> Expression | None:
    """Return the expression for `name` if it is a path with a subscript or optional chaining."""
    if "[" not in name and "?." not in name:
        return None
    try:
        expression = compile_expression(ParameterizedText((name,)), dt.datetime.now(dt.UTC))
    except RunnerError:
        return None
    is_path = all(node.op in _PATH_OPERATORS for node in walk_tree(expression.tree))
    return expression if is_path and expression.projection.names else None


def _split_dotted_name(batch: Batch, name: str) -> tuple[str, ...]:
    if "." in name and _is_absent(batch.find_column(name)):
        return tuple(name.split("."))
    return (name,)


def _find_dotted_field(batch: Batch, name: str) -> Column | None:
    """Return the field `name`, with brackets taken literally, or None if no row of `batch` has it."""
    column_name, *member_names = _split_dotted_name(batch, name)
    if _is_absent(batch.find_column(column_name)):
        return None
    column = _extract_dotted_field(batch, name, optional=True)
    return None if _is_absent(column) or (member_names and column.values.type == pa.null()) else column


def _extract_dotted_field(batch: Batch, name: str, *, optional: bool = False) -> Column:
    column_name, *member_names = _split_dotted_name(batch, name)
    column = to_operand(batch.get_column(column_name))
    for member_name in member_names:
        column = get_member(column, member_name, optional=optional)
    if not member_names and "." in name and _has_absent_keys(column):
        root_name = name.partition(".")[0]
        root_batch = batch.with_columns({root_name: batch.get_column(root_name)})
        return _fill_absent_keys(column, _extract_dotted_field(root_batch, name, optional=optional))
    return column


def _is_absent(column: Column | None) -> bool:
    return column is None or (column.encoding is ColumnEncoding.JSON and column.values.null_count == len(column))


def _has_absent_keys(column: Column) -> bool:
    return column.encoding is ColumnEncoding.JSON and column.values.null_count > 0


def _fill_absent_keys(column: Column, fallback: Column) -> Column:
    return Column(pc.coalesce(column.values, to_json(fallback)), ColumnEncoding.JSON)
