"""Describes tables, their columns and scans of them."""

import os
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, validate_unique_names
from connectors.databases.repeated_keys import find_repeated_key
from connectors.errors import InvalidValueError, truncate_value
from connectors.parameterized_text import ParameterizedText
from connectors.types import arrays
from connectors.types.cast import cast_losslessly
from connectors.types.column import Column, SourceColumnType
from connectors.types.format import format_as_text, to_text

INTERNAL_PREFIX = "_runner_"
COMMITS_TABLE = INTERNAL_PREFIX + "commits"
VERSION_COLUMNS = VALID_FROM, VALID_TO = "_valid_from", "_valid_to"
"""The period in which a row of a history table was current."""
_WIDEN_HINT = 'Widen the table\'s column, or set "alter_columns: true" on the sink.'


class TableName(Struct, frozen=True):
    name: str
    schema: str | None = None

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


def create_stage_name() -> TableName:
    return TableName(f"{INTERNAL_PREFIX}stage_{os.urandom(6).hex()}")


class ColumnInfo(Struct, frozen=True):
    name: str
    type: pa.DataType | None
    """None if the type must be inferred from the values."""
    source_type: SourceColumnType
    max_length: int | None = None
    """The maximum number of characters or bytes in a value."""
    fraction_digits: int | None = None
    """The maximum number of digits in a fraction of a second."""
    is_generated: bool = False
    select_template: str = "{}"
    """The SQL expression that selects the column without loss. `{}` stands for its quoted name."""
    wire_type: str = ""
    """A dialect-specific name for the encoding in which values are transferred."""
    value_pattern: str | None = None
    """A regular expression for the values that the database stores unchanged, if it silently changes others."""
    is_padded: bool = False
    """Whether the database pads a shorter value to `max_length` with zero bytes."""
    is_single_precision: bool = False
    """Whether it stores 32-bit floats although `type` has 64 bits."""
    drops_repeated_keys: bool = False
    """Whether it keeps only one value of a key that a JSON object repeats."""

    def validate_values(self, column: Column) -> None:
        """Raise `InvalidValueError` if the database would silently truncate, round or replace a value of `column`."""
        values, sql_type = column.values, self.source_type.sql_type
        if values.null_count and not self.source_type.nullable:
            raise InvalidValueError("the value is null, but the table's column is NOT NULL or part of its key.")
        while arrays.is_list(values.type):
            values = values.flatten()
        if self.max_length is not None and values.null_count < len(values):
            lengths = pc.utf8_length(values) if values.type == pa.string() else pc.binary_length(values)
            if pc.max(lengths).as_py() > self.max_length:
                raise InvalidValueError(f"{_format_first_value(column)} is too long for {sql_type}. {_WIDEN_HINT}")
            if self.is_padded and pc.min(lengths).as_py() < self.max_length:
                raise InvalidValueError(
                    f"{sql_type} would pad {_format_first_value(column)}. Make the column VARBINARY."
                )
        if self.is_single_precision:
            cast_losslessly(Column(values), pa.float32())
        if self.drops_repeated_keys and (key := find_repeated_key(format_as_text(values))) is not None:
            raise InvalidValueError(
                f"the key {truncate_value(key)} appears twice in one object, and {sql_type} would keep only one "
                "value. Remove one, or load into a text column."
            )
        if self.value_pattern is not None:
            is_unchanged = arrays.match_pattern(format_as_text(values), self.value_pattern)
            if not arrays.are_all_true(is_unchanged):
                raise InvalidValueError(
                    f"{sql_type} would not store {_format_first_value(column)} unchanged. "
                    "Change the value or the table's column."
                )
        if self.fraction_digits is not None and self.fraction_digits < 6:
            excess_microseconds = pc.remainder(values.view(pa.int64()), 10 ** (6 - self.fraction_digits))
            if not arrays.are_all_true(pc.equal(excess_microseconds, 0)):
                raise InvalidValueError(f"{_format_first_value(column)} is too precise for {sql_type}. {_WIDEN_HINT}")


def _format_first_value(column: Column) -> str:
    return truncate_value(to_text(column)[0].as_py())


class TableScan(Struct, frozen=True):
    """The rows to read: the result of `query`, or else some rows and columns of `table`."""

    table: TableName
    query: ParameterizedText | None = None
    columns: Sequence[ColumnInfo] = ()
    key: Sequence[str] = ()
    """The primary key, by which errors identify a row."""
    where: ParameterizedText | None = None
    """The condition of an incremental read."""
    filter: ParameterizedText | None = None
    """A pushed-down condition, which must not change the row order. It excludes `where` and `limit`."""
    limit: int | None = None
    excludes_child_tables: bool = False
    """Whether the rows of tables that inherit from `table` are skipped."""
    header: Sequence[str] = ()
    """The names of the columns before the projection."""

    def with_columns(self, names: Sequence[str]) -> TableScan:
        """Return a scan of the columns in `names`, or of the first column if there are none."""
        selected_columns = [column for column in self.columns if column.name in names] or self.columns[:1]
        return replace(self, columns=selected_columns, header=[column.name for column in self.columns])

    def validate_unique_names(self) -> None:
        validate_unique_names([column.name for column in self.columns], f'query "{self.table}"')

    def create_batch(self, columns: dict[str, Column], row_count: int, start_row: int | None) -> Batch:
        """`start_row` is the number of the first row. With a `filter` it is not the table's, and is ignored."""
        key = {name: columns[name] for name in self.key} if all(name in columns for name in self.key) else {}
        provenance = KeyProvenance(f'table "{self.table}"', key, None if self.filter else start_row)
        return Batch(columns, pa.arange(0, row_count), provenance, header=self.header)


class KeyProvenance(Struct, frozen=True):
    """Identifies a row of a table by its primary key if that was read, and otherwise by its number if that is known."""

    name: str
    key: dict[str, Column]
    start_row: int | None

    def format_location(self, row: int) -> str:
        parts = [f"{name} = {format_as_text(column.values[row : row + 1])[0]}" for name, column in self.key.items()]
        if not parts and self.start_row is not None:
            parts.append(f"row {self.start_row + row}")
        return ", ".join([self.name, *parts])
