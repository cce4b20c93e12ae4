"""DuckDB's SQL syntax and types."""

from typing import Any, override

import pyarrow as pa
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.sql.compiler import IdentifierPreparer
from sqlalchemy.types import TypeEngine

from connectors.databases.sql_compiler import SqlCompiler
from connectors.databases.types import RawSqlType
from connectors.duckdb_client import to_duckdb_compatible_type
from connectors.types.type_names import format_type


class _QuotingPreparer(IdentifierPreparer):
    """Quotes every name, since SQLAlchemy does not know DuckDB's reserved words."""

    @override
    def quote(self, ident: str, force: Any = None) -> str:
        return self.quote_identifier(ident)


class DdlDialect(DefaultDialect):
    """Lets SQLAlchemy compile DDL for DuckDB. It cannot connect."""

    name = "duckdb"
    preparer = _QuotingPreparer


class DuckDbCompiler(SqlCompiler):
    key_bitmap_template = "bit_or(1::HUGEINT << ({} & 63))"

    def choose_column_type(self, type_: pa.DataType, *, is_key: bool) -> TypeEngine[Any]:
        if pa.types.is_fixed_size_binary(type_):
            return RawSqlType("BLOB")
        return RawSqlType(format_type(to_duckdb_compatible_type(type_)))
