"""The components for Oracle."""

from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from connectors.databases.catalog import SqlAlchemyCatalog
from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.dialect import Dialect
from connectors.databases.loader import MergeRequest, SqlAlchemyLoader
from connectors.databases.model import TableName
from connectors.databases.sql_compiler import SqlCompiler
from connectors.databases.types import KEY_LENGTH, RawSqlType
from connectors.errors import InvalidValueError
from connectors.types.column import Column


class OracleCompiler(SqlCompiler):
    type_overrides: ClassVar = {pa.float64(): "BINARY_DOUBLE"}
    first_row_clause = ""
    add_column_keyword = "ADD"

    def choose_column_type(self, type_: pa.DataType, *, is_key: bool) -> TypeEngine[Any]:
        """Oracle has no type for a time of day."""
        column_type = super().choose_column_type(type_, is_key=is_key)
        return self._choose_text_type(is_key=is_key) if isinstance(column_type, sa.Time) else column_type

    def _choose_text_type(self, *, is_key: bool) -> TypeEngine[Any]:
        return sa.Unicode(KEY_LENGTH) if is_key else RawSqlType("NCLOB")

    def _format_new_name(self, table: TableName) -> str:
        return self.quote_name(table.name)


class OracleConnection(SqlAlchemyConnection):
    def _begin_transaction(self) -> None:
        if not self.is_writable:
            self.execute("SET TRANSACTION READ ONLY")


class OracleCatalog(SqlAlchemyCatalog):
    single_precision_types = ("BINARY_FLOAT",)
    fraction_digits: ClassVar = {"DATE": 0}
    arrow_types: ClassVar = {"DATE": pa.timestamp("us")}


class OracleLoader(SqlAlchemyLoader):
    renames_new_tables = True

    def _encode_values(self, name: str, column: Column) -> list[Any]:
        values = super()._encode_values(name, column)
        if "" in values:
            raise InvalidValueError("Oracle would store the empty string as NULL. Replace it in a derive action first.")
        return values

    def merge_rows(self, merge: MergeRequest) -> None:
        """Without the lock, two concurrent merges could both insert a key."""
        self.connection.execute(f"LOCK TABLE {self.sql.format_table(merge.table)} IN SHARE ROW EXCLUSIVE MODE")
        super().merge_rows(merge)


DIALECT = Dialect(compiler=OracleCompiler, connection=OracleConnection, catalog=OracleCatalog, loader=OracleLoader)
