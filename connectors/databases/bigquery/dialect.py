"""The components for BigQuery."""

from typing import Any, ClassVar

import pyarrow as pa
from sqlalchemy.types import TypeEngine

from connectors.databases.dialect import Dialect
from connectors.databases.loader import SqlAlchemyLoader
from connectors.databases.model import TableName
from connectors.databases.sql_compiler import SqlCompiler
from connectors.databases.types import RawSqlType, to_storable_type
from connectors.types.type_names import TIMESTAMPTZ


class BigQueryCompiler(SqlCompiler):
    type_overrides: ClassVar = {pa.timestamp("us"): "DATETIME", TIMESTAMPTZ: "TIMESTAMP", pa.float64(): "FLOAT64"}
    referenced_key_keyword = None
    constraint_suffix = " NOT ENFORCED"

    def choose_column_type(self, type_: pa.DataType, *, is_key: bool) -> TypeEngine[Any]:
        if pa.types.is_decimal(to_storable_type(type_)):
            return RawSqlType("BIGNUMERIC")
        return super().choose_column_type(type_, is_key=is_key)

    def _format_new_name(self, table: TableName) -> str:
        return self.quote_name(table.name)


class BigQueryLoader(SqlAlchemyLoader):
    max_parameter_count = 5_000

    def has_transactions(self) -> bool:
        return False


DIALECT = Dialect(compiler=BigQueryCompiler, loader=BigQueryLoader)
