"""Loads MySQL and MariaDB tables with LOAD DATA, or with INSERT if the server disables that."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from hashlib import sha256
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from msgspec.structs import replace
from sqlalchemy.types import TypeEngine

from connectors.batch.batch import Batch
from connectors.databases.change_loader import ChangeLoader, TableChanges
from connectors.databases.foreign_keys import validate_foreign_keys
from connectors.databases.load import TableData
from connectors.databases.loader import SqlAlchemyLoader
from connectors.databases.model import INTERNAL_PREFIX, VERSION_COLUMNS, ColumnInfo, TableName
from connectors.databases.mysql import types
from connectors.databases.mysql.catalog import MySqlCatalog
from connectors.databases.mysql.connection import MySqlConnection
from connectors.databases.types import RawSqlType
from connectors.errors import InvalidValueError, RunnerError
from connectors.parameterized_text import BoundValue, ParameterizedText
from connectors.timeouts import describe_lock_timeout, get_lock_timeout
from connectors.types import arrays
from connectors.types.column import Column, SourceColumnType
from connectors.types.format import to_text
from connectors.types.python import to_python
from connectors.types.type_names import TIMESTAMPTZ

_DUPLICATE_ENTRY_ERROR = 1062
_MAX_INDEX_CHARACTERS = 160
"""The total prefix length of an index on a temporary table. It fits the smallest limit, of 767 bytes."""


class _VectorBytes(sa.types.UserDefinedType[bytes]):
    """The driver sends bytes as text, which MySQL does not convert to a VECTOR."""

    cache_ok = True

    def bind_expression(self, bindvalue: sa.BindParameter[bytes]) -> sa.ColumnElement[bytes]:
        return sa.cast(bindvalue, sa.BINARY)


class MySqlLoader(SqlAlchemyLoader, ChangeLoader):
    connection: MySqlConnection
    catalog: MySqlCatalog
    max_name_length = 64
    has_inline_foreign_keys = True
    renames_new_tables = True
    defers_new_columns = True
    uses_temporary_stages = True

    def has_transactions(self) -> bool:
        """`defer_constraints` rejects a table whose storage engine has none."""
        return True

    def lock_name(self, table: TableName) -> None:
        name = BoundValue(INTERNAL_PREFIX + self._hash_name(table))

        def try_lock(seconds: int) -> bool:
            return bool(self.connection.query_value(ParameterizedText(("SELECT get_lock(", name, f", {seconds})"))))

        if try_lock(0):
            return
        holder = self.connection.query_value(ParameterizedText(("SELECT is_used_lock(", name, ")")))
        logging.getLogger("runner").warning('waiting for a lock on "%s", held by session %s.', table, holder)
        if not try_lock(math.ceil(get_lock_timeout())):
            raise RunnerError(describe_lock_timeout(f'"{table}"', f"session {holder}"))

    def _hash_name(self, table: TableName) -> str:
        return sha256(self.catalog.get_table_identity(table)[1].encode()).hexdigest()[:16]

    def resolve_new_column(
        self, data: TableData, name: str, warn: Callable[[str], None]
    ) -> tuple[pa.DataType, SourceColumnType | None]:
        """A zoned timestamp outside the range of TIMESTAMP needs a DATETIME column that is marked as UTC."""
        type_, source_type = data.columns[name]
        if pa.types.is_timestamp(type_) and type_.tz and not (source_type and source_type.dialect == "mysql"):
            batches = data.read_batches({name: TIMESTAMPTZ})
            if name in VERSION_COLUMNS or not all(
                types.is_in_timestamp_range(batch.columns[name].values) for batch in batches
            ):
                source_type = source_type or SourceColumnType("", "")
                return type_, replace(source_type, dialect="mysql", sql_type=types.UTC_DATETIME)
        return type_, source_type

    def get_column_type(
        self, type_: pa.DataType, source_type: SourceColumnType | None, table: TableName, *, is_key: bool
    ) -> TypeEngine[Any]:
        sql_type = source_type.sql_type if source_type and source_type.dialect == "mysql" else ""
        needs_prefix_length = is_key and re.match(r"\w*(text|blob)", sql_type)
        if not sql_type or needs_prefix_length:
            sql_type = types.format_sql_type(type_, is_key=is_key, is_mariadb=self.connection.is_mariadb)
        return RawSqlType(sql_type)

    def to_identity_type(self, type_: TypeEngine[Any]) -> TypeEngine[Any]:
        return RawSqlType(f"{self.sql.format_type(type_)} AUTO_INCREMENT")

    def get_staging_table(self, table: TableName) -> TableName:
        """The name is the same in every run, so that the holder of `lock_name` can drop what a killed run left."""
        return replace(table, name=f"{INTERNAL_PREFIX}new_{self._hash_name(table)}")

    def create_table(self, table: TableName, statement: str) -> None:
        """The rename tests the privileges now, since `rename_tables` commits before it tests them."""
        name, other_name = self.sql.format_table(table), self.sql.format_table(replace(table, name=table.name + "_"))
        self.connection.execute(f"DROP TABLE IF EXISTS {name}")
        self.connection.execute(statement)
        self.connection.execute(f"RENAME TABLE {name} TO {other_name}, {other_name} TO {name}")

    def rename_tables(self, staging_tables: Mapping[TableName, TableName]) -> None:
        """This one statement commits the transaction, and then renames all tables atomically."""
        renames = (
            f"{self.sql.format_table(staging_table)} TO {self.sql.format_table(table)}"
            for table, staging_table in staging_tables.items()
        )
        self.connection.execute("RENAME TABLE " + ", ".join(renames))
        # The rename restores the statistics of an empty table, with which a later join by key would be quadratic.
        with suppress(sa.exc.DBAPIError):  # The commit has succeeded, and ANALYZE needs the SELECT privilege.
            self.connection.execute("ANALYZE TABLE " + ", ".join(map(self.sql.format_table, staging_tables)))

    @contextmanager
    def defer_constraints(self, tables: Sequence[TableName], *, is_replace: bool, is_merge: bool) -> Iterator[None]:
        select_list = "engine, (SELECT transactions FROM information_schema.engines e WHERE e.engine = t.engine)"
        for table in tables:
            engine, transaction_support = self.catalog.query_information_schema(select_list, "tables t", table)[0]
            if transaction_support != "YES":
                raise RunnerError(
                    f'"{table}" is a {engine} table, which cannot roll back a failed load. Change its engine to InnoDB.'
                )
        keys = self.catalog.list_foreign_keys()
        with validate_foreign_keys(self.catalog, keys, tables, is_replace=is_replace, is_merge=is_merge):
            yield

    def insert_batches(self, table: TableName, columns: Sequence[ColumnInfo], batches: Iterable[Batch]) -> None:
        if not self.connection.is_mariadb:
            json_names = [info.name for info in columns if info.type == pa.json_()]
            batches = map(partial(self._validate_json_columns, json_names), batches)
        if not self.connection.query_value("SELECT @@local_infile"):
            super().insert_batches(table, columns, batches)
            return
        statement = self._compile_load_data(table, columns)
        encode_rows = partial(types.encode_rows, columns={info.name: info for info in columns})
        for batch in filter(len, batches):
            with open(self.connection.upload_path, "wb") as file:
                file.write(arrays.get_data_buffer(batch.apply_with_error_location(encode_rows)))
            self.connection.execute(statement)
            # LOAD DATA LOCAL reports every error as a warning.
            if warnings := self.connection.execute("SHOW WARNINGS LIMIT 1"):
                raise RunnerError(f"the server rejects a row: {warnings[0][2]}.", location=batch.provenance.name)

    def _compile_load_data(self, table: TableName, columns: Sequence[ColumnInfo]) -> ParameterizedText:
        fields, assignments = [], []
        for index, info in enumerate(columns):
            name = self.sql.quote_name(info.name)
            if expression := types.LOAD_EXPRESSIONS.get(info.wire_type):
                fields.append(f"@v{index}")
                assignments.append(f"{name} = {expression.format(fields[-1])}")
            else:
                fields.append(name)
        clauses = f" INTO TABLE {self.sql.format_table(table)} CHARACTER SET utf8mb4 ({', '.join(fields)})"
        if assignments:
            clauses += f" SET {', '.join(assignments)}"
        return ParameterizedText(("LOAD DATA LOCAL INFILE ", BoundValue(self.connection.upload_path), clauses))

    def _validate_json_columns(self, names: Sequence[str], batch: Batch) -> Batch:
        documents = batch.with_columns({name: batch.columns[name] for name in names})
        documents.apply_with_error_location(
            lambda rows: rows.map_columns(lambda _, column: self._validate_json_numbers(column))
        )
        return batch

    def _validate_json_numbers(self, column: Column) -> None:
        """MySQL stores a JSON number in 64 bits, so the server converts those that may not fit for comparison."""
        if numbers := types.find_long_numbers(to_text(column)):
            query = ParameterizedText(("SELECT CAST(CAST(", BoundValue(f"[{','.join(numbers)}]"), " AS JSON) AS CHAR)"))
            stored_numbers = self.connection.query_value(query).strip("[]").split(", ")
            for number, stored_number in zip(numbers, stored_numbers, strict=True):
                if Decimal(number) != Decimal(stored_number):
                    raise InvalidValueError(
                        f"MySQL would store the JSON number {number} as {stored_number}. Make the column LONGTEXT."
                    )

    def _get_parameter_type(self, column: ColumnInfo) -> TypeEngine[Any]:
        return _VectorBytes() if column.type and arrays.is_list(column.type) else super()._get_parameter_type(column)

    def _encode_values(self, name: str, column: Column) -> list[Any]:
        if arrays.is_list(column.values.type):
            return to_python(Column(types.pack_vectors(column.values)))
        return super()._encode_values(name, column)

    def format_fingerprint(self, columns: Sequence[ColumnInfo]) -> str:
        values = (info.select_template.replace("{}", self.sql.quote_name(info.name)) for info in columns)
        digests = (f"coalesce(SHA2(CAST({value} AS BINARY), 256), '-')" for value in values)
        return f"SHA2(concat({', '.join(digests)}), 256)"

    def format_exact_values(self, value: str, column: ColumnInfo) -> list[str]:
        """The text of a FLOAT has only six digits, and its numeric comparison ignores the sign of zero."""
        type_, as_bytes = column.type or pa.string(), f"CAST({value} AS BINARY)"
        if pa.types.is_floating(type_):
            return [value, as_bytes]
        is_exact = pa.types.is_integer(type_) or pa.types.is_decimal(type_) or pa.types.is_temporal(type_)
        return [value if is_exact else as_bytes]

    def format_group_values(self, value: str, column: ColumnInfo) -> list[str]:
        """GROUP BY compares only the first `max_sort_length` bytes of a value."""
        return [part if part == value else f"SHA2({part}, 256)" for part in self.format_exact_values(value, column)]

    def index_keys(self, stage: TableName, key: Sequence[ColumnInfo]) -> TableName:
        """CREATE INDEX would commit, so the keys are copied."""
        return self.materialize_query(self.sql.compile_select(stage, [info.name for info in key]), key)

    def _define_index(self, key: Sequence[ColumnInfo]) -> list[str]:
        """Without an index, MariaDB joins with a nested loop."""
        parts = []
        for info in key:
            part, prefix_length = self.sql.quote_name(info.name), _MAX_INDEX_CHARACTERS // len(key)
            if re.match(r"\w*(char|binary|text|blob)", info.source_type.sql_type):
                part += f"({min(prefix_length, info.max_length or prefix_length)})"
            parts.append(part)
        return [f"KEY ({', '.join(parts)})"] if parts else []

    def _is_key_violation(self, driver_error: Any) -> bool:
        return driver_error is not None and driver_error.args[:1] == (_DUPLICATE_ENTRY_ERROR,)

    def _skips_equal_values(self, column: ColumnInfo) -> bool:
        """Such as the JSON numbers 1 and 1.0. MariaDB stores JSON as text."""
        return column.type == pa.json_() and not self.connection.is_mariadb

    def _update_rows(self, changes: TableChanges) -> None:
        """A column with ON UPDATE CURRENT_TIMESTAMP would change unless it is set."""
        super()._update_rows(replace(changes, updated_columns=changes.compared_columns))

    def format_inexact_match(self, table: TableName, column: ColumnInfo) -> str | None:
        if column.source_type.sql_type.endswith(("_nopad_bin", "_0900_bin")):
            return None
        name = self.sql.quote_name(column.name)
        return f"CAST(t.{name} AS BINARY) <> CAST(s.{name} AS BINARY)"
