"""Decides which columns of existing tables must be widened for a load, and which prevent a mirror."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.batch.batch import match_name
from connectors.databases.load import TableData
from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.schema_editor import ColumnChange, SchemaEditor
from connectors.databases.type_capacity import FLOAT64, TypeCapacity
from connectors.errors import RunnerError
from connectors.types.column import SourceColumnType
from connectors.types.format import format_as_text, is_number

_MAX_EXACT_FLOAT = 2**53
_MAX_DECIMAL_DIGITS = 38

type _ColumnId = tuple[TableName, str]


class ColumnChangePlanner:
    """Collects the changes to the tables of one schema."""

    def __init__(self, editor: SchemaEditor, schema: str | None, *, is_mirror: bool) -> None:
        self._editor, self._schema, self._is_mirror = editor, schema, is_mirror
        self._widenings: dict[_ColumnId, ColumnChange] = {}
        self._conflicts: list[ColumnChange] = []

    def compare_table(
        self, table: TableName, data: TableData, *, key_names: Collection[str], required_names: Collection[str]
    ) -> None:
        """Compare `table` with `data`. `key_names` are part of any key, and `required_names` must stay NOT NULL."""
        columns = {info.name: info for info in self._editor.catalog.reflect_columns(table) if not info.is_generated}
        input_names = {match_name(name, columns): name for name in data.columns}
        for info in columns.values():
            if info.name in input_names:
                comparison = _ColumnComparison(self._editor, table, info, data, input_names[info.name])
                is_key, is_required = (bool(match_name(info.name, names)) for names in (key_names, required_names))
                self._compare_column(comparison, is_key=is_key, is_required=is_required)
            elif self._is_mirror and (data.row_count or any(source for _, source in data.columns.values())):
                self._conflicts.append(ColumnChange(table, info, None))

    def _compare_column(self, comparison: _ColumnComparison, *, is_key: bool, is_required: bool) -> None:
        table, info = comparison.table, comparison.column
        new_type = comparison.find_declared_change(is_key=is_key)
        if new_type and not comparison.is_widening(new_type, checks_stored_values=self._is_mirror):
            if self._is_mirror and not self._is_widened_by_key(comparison, new_type):
                self._conflicts.append(ColumnChange(table, info, replace(new_type, nullable=info.source_type.nullable)))
                return
            new_type = None
        new_type = comparison.adapt_type(new_type or comparison.find_type_for_values())
        is_nullable = info.source_type.nullable or (not is_required and comparison.needs_nulls())
        change = ColumnChange(table, info, replace(new_type, nullable=is_nullable))
        if change.changes_type or change.drops_not_null:
            self._widenings[table, info.name] = change

    def _is_widened_by_key(self, comparison: _ColumnComparison, declared_type: SourceColumnType) -> bool:
        """Return whether the column may be wider than `declared_type` because the other end of a foreign key is."""
        is_bound = any(column == (comparison.table, comparison.column.name) for column, _ in self._bound_columns)
        return is_bound and comparison.capacity.contains(self._editor.describe_type(declared_type))

    @cached_property
    def _bound_columns(self) -> list[tuple[_ColumnId, _ColumnId]]:
        """The pairs of columns that must have equal types, in both directions."""
        pairs = [
            ((child, name), (parent, parent_name))
            for key, child, parent in self._editor.list_type_bound_keys(self._schema)
            for name, parent_name in zip(key.columns, key.parent_columns, strict=True)
        ]
        return pairs + [(parent, child) for child, parent in pairs]

    def list_widenings(self) -> list[ColumnChange]:
        """Return the changes that preserve all stored values. Raises `RunnerError` if a mirror needs any other."""
        if self._conflicts:
            reasons = "; ".join(map(_describe_conflict, self._conflicts))
            script = "".join(f"\n  {statement};" for statement in self._editor.compile_script(self._conflicts))
            raise RunnerError(
                f"{reasons}. A mirror does not discard or convert stored values. To follow the source, execute this "
                "SQL in the destination, stopping at the first error. Then run again, with --full-refresh if the "
                f"source converted values:{script}"
            )
        pending = [column for column, change in self._widenings.items() if change.changes_type]
        while pending:
            column = pending.pop()
            pending += [other for end, other in self._bound_columns if end == column and self._copy_type(end, other)]
        return list(self._widenings.values())

    def _copy_type(self, source: _ColumnId, target: _ColumnId) -> bool:
        """Give `target` the new type of `source` if that is wider than its own. Returns whether it is."""
        editor, (table, name) = self._editor, target
        info = next(info for info in editor.catalog.reflect_columns(table) if info.name == name)
        old_type = self._widenings[target].new_type if target in self._widenings else info.source_type
        new_type = self._widenings[source].new_type
        assert old_type
        assert new_type
        old_capacity, new_capacity = editor.describe_type(old_type), editor.describe_type(new_type)
        if old_capacity == new_capacity or not new_capacity.contains(old_capacity):
            return False
        new_type = replace(editor.adapt_type(table, info, new_type), nullable=old_type.nullable)
        if editor.describe_type(new_type) == old_capacity:
            return False
        self._widenings[target] = ColumnChange(table, info, new_type)
        return True


def _describe_conflict(change: ColumnChange) -> str:
    name, old_type, new_type = change.column.name, change.column.source_type, change.new_type
    if new_type is None:
        return f'the input has no column "{name}", which "{change.table}" has'
    return (
        f'column "{name}" of "{change.table}" is {_format_type(old_type)}, but the source has {_format_type(new_type)}'
    )


def describe_widening(change: ColumnChange) -> str:
    assert change.new_type
    old_type, new_type = _format_type(change.column.source_type), _format_type(change.new_type)
    effects = [f"is widened from {old_type} to {new_type}"] if change.changes_type else []
    effects += ["becomes nullable"] if change.drops_not_null else []
    return f'column "{change.column.name}" of "{change.table}" {" and ".join(effects)}.'


def _format_type(type_: SourceColumnType) -> str:
    return f"{type_.sql_type} ({', '.join(type_.enum_labels)})" if type_.enum_labels else type_.sql_type


class _ColumnComparison:
    """A column of a table, and the input's column that is loaded into it."""

    def __init__(self, editor: SchemaEditor, table: TableName, column: ColumnInfo, data: TableData, name: str) -> None:
        self._editor, self.table, self.column, self._data, self._name = editor, table, column, data, name
        self._type, source_type = data.columns[name]
        self._source_type = source_type if source_type and source_type.dialect else None
        self._is_same_dialect = bool(source_type and source_type.dialect == column.source_type.dialect)
        self.capacity = editor.describe_type(column.source_type)

    def find_declared_change(self, *, is_key: bool) -> SourceColumnType | None:
        """Return the type of a new column for the source's declared type, if it differs from the column's."""
        editor, source = self._editor, self._source_type
        if not source:
            return None
        # If the source does not enforce its type, the rows outside an increment may have values that do not fit it.
        is_verified = source.preferred_type == self._type and not self._data.is_partial
        if source.is_inferred and not self._is_same_dialect and not is_verified:
            return None
        if self._is_same_dialect and editor.describe_type(source) == self.capacity:
            return None
        types = [editor.choose_type(self._type, source, self.table, is_key=as_key) for as_key in (is_key, False)]
        capacities = list(map(editor.describe_type, types))
        if self.capacity in capacities:
            return None
        # A length or a time precision is not carried over from another dialect, so only the values can exceed it.
        has_declared_limits = self._is_same_dialect or self.capacity.kind.rstrip("[]") in ("number", "float")
        return types[0] if has_declared_limits or capacities[0].kind != self.capacity.kind else None

    def is_widening(self, type_: SourceColumnType, *, checks_stored_values: bool) -> bool:
        """An integer column may be wider than the source's was, so a decimal with fewer digits may still widen it."""
        capacity = self._editor.describe_type(type_)
        if capacity.contains(self.capacity):
            return True
        is_to_decimal = pa.types.is_decimal(self._type) and capacity.kind == "number"
        return checks_stored_values and is_to_decimal and self._has_only_integers_up_to(capacity.limits[1])

    def adapt_type(self, type_: SourceColumnType | None) -> SourceColumnType:
        """Return the wider `type_` as the column can take it, or else the column's own type."""
        adapted_type = type_ and self._editor.adapt_type(self.table, self.column, type_)
        if not adapted_type or self._editor.describe_type(adapted_type) == self.capacity:
            return self.column.source_type
        return adapted_type

    def needs_nulls(self) -> bool:
        if self._source_type:
            return self._source_type.nullable
        return any(values.null_count for values in self._read_values())

    def find_type_for_values(self) -> SourceColumnType | None:
        """Return a wider type if the input has a value that does not fit the column, and if there is such a type."""
        capacity = self.capacity
        is_unlimited = not capacity.limits or capacity.limits[0] == math.inf
        # In 64 bits, a stored 32-bit 0.1 would be read as 0.10000000149011612.
        if is_unlimited or capacity.labels or capacity.kind.startswith("float") or self._type == pa.null():
            return None
        if (
            self._source_type
            and self._is_same_dialect
            and capacity.contains(self._editor.describe_type(self._source_type))
        ):
            return None
        new_type, new_capacity = self._choose_type(pa.string() if capacity.kind == "text" else self._type)
        is_to_float = capacity.kind == "number" and new_capacity.kind == "float"
        if (new_capacity.kind != capacity.kind and not is_to_float) or capacity.contains(new_capacity):
            return None
        if self._do_values_fit():
            return None
        if new_capacity.contains(capacity):
            return new_type
        if new_capacity == FLOAT64 and self._has_only_integers_up_to(_MAX_EXACT_FLOAT):
            return new_type
        return self._find_decimal_type() if capacity.kind == "number" and is_number(self._type) else None

    def _choose_type(self, type_: pa.DataType) -> tuple[SourceColumnType, TypeCapacity]:
        new_type = self._editor.choose_type(type_, None, self.table, is_key=False)
        return new_type, self._editor.describe_type(new_type)

    def _find_decimal_type(self) -> SourceColumnType | None:
        """Return the narrowest decimal type for the values of both the column's type and the input."""
        digit_count, scale = 0, int(self.capacity.limits[2])
        for values in self._read_values():
            texts = format_as_text(values).drop_null()
            parts = pc.extract_regex(texts, r"^-?0*(?P<integer>[0-9]*)(?:\.(?P<fraction>[0-9]*?)0*)?$")
            if parts.null_count:  # An exponent, NaN or infinity.
                return None
            digit_count = max(digit_count, pc.max(pc.binary_length(parts.field("integer"))).as_py() or 0)
            scale = max(scale, pc.max(pc.binary_length(parts.field("fraction"))).as_py() or 0)
        max_digit_count, column_digit_count = _MAX_DECIMAL_DIGITS - scale, len(str(self.capacity.limits[1]).lstrip("0"))
        if digit_count > max_digit_count:
            return None
        if column_digit_count > max_digit_count and not self._can_reduce_integer_digits(max_digit_count):
            return None
        precision = min(max(digit_count, column_digit_count), max_digit_count) + scale
        return self._choose_type(pa.decimal128(precision, scale))[0]

    def _can_reduce_integer_digits(self, digit_count: int) -> bool:
        """Return whether the source's type is inferred, and all stored values have at most `digit_count` of them."""
        if not (self._source_type and self._source_type.is_inferred):
            return False
        sql = self._editor.sql
        condition = f"abs({sql.quote_name(self.column.name)}) >= 1e{digit_count}"
        query = f"SELECT 1 FROM {sql.format_table(self.table)} WHERE {condition} LIMIT 1"
        return not self._editor.connection.execute(query)

    def _read_values(self) -> Iterator[pa.Array]:
        return (batch.columns[self._name].values for batch in self._data.read_batches({self._name: self._type}))

    def _do_values_fit(self) -> bool:
        info = replace(self.column, source_type=replace(self.column.source_type, nullable=True))
        try:
            for batch in self._data.read_batches({self._name: info.type or info.source_type.preferred_type}):
                info.validate_values(batch.columns[self._name])
        except RunnerError:
            return False
        return True

    def _has_only_integers_up_to(self, limit: float) -> bool:
        """Return whether the column has an integer type, and no stored value whose magnitude exceeds `limit`."""
        if self.column.type is None or not pa.types.is_integer(self.column.type):
            return False
        sql, name = self._editor.sql, self._editor.sql.quote_name(self.column.name)
        (bounds,) = self._editor.connection.execute(
            f"SELECT min({name}), max({name}) FROM {sql.format_table(self.table)}"
        )
        return all(abs(bound or 0) <= limit for bound in bounds)
