"""The components for SQL Server."""

from collections.abc import Sequence
from typing import Any, ClassVar

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from connectors.databases.catalog import SqlAlchemyCatalog
from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.dialect import Dialect
from connectors.databases.loader import SqlAlchemyLoader
from connectors.databases.model import TableName
from connectors.databases.sql_compiler import SqlCompiler
from connectors.databases.types import KEY_LENGTH, RawSqlType
from connectors.types.type_names import TIMESTAMPTZ


class MssqlCompiler(SqlCompiler):
    type_overrides: ClassVar = {pa.timestamp("us"): "DATETIME2(6)", TIMESTAMPTZ: "DATETIMEOFFSET(6)"}
    first_row_clause = ""
    add_column_keyword = "ADD"

    def _choose_text_type(self, *, is_key: bool) -> TypeEngine[Any]:
        return sa.Unicode(KEY_LENGTH) if is_key else RawSqlType("NVARCHAR(max)")

    def _format_merge_target(self, table: TableName) -> str:
        """Without the lock, two concurrent merges could both insert a key."""
        return f"{self.format_table(table)} WITH (HOLDLOCK) AS"

    def _format_merge_insert(self, columns: Sequence[str]) -> str:
        """This clause ends the MERGE, which requires a semicolon."""
        return super()._format_merge_insert(columns) + ";"


class MssqlConnection(SqlAlchemyConnection):
    snapshot_isolation_level = "SNAPSHOT"  # REPEATABLE READ takes locks and still sees new rows.


class MssqlCatalog(SqlAlchemyCatalog):
    single_precision_types = ("REAL",)
    fraction_digits: ClassVar = {"DATETIME": 2, "SMALLDATETIME": 0}


class MssqlLoader(SqlAlchemyLoader):
    ddl_autocommits = False


DIALECT = Dialect(compiler=MssqlCompiler, connection=MssqlConnection, catalog=MssqlCatalog, loader=MssqlLoader)
