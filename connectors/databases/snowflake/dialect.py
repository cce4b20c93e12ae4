"""The components for Snowflake."""

from typing import ClassVar

import pyarrow as pa

from connectors.databases.dialect import Dialect
from connectors.databases.loader import SqlAlchemyLoader
from connectors.databases.sql_compiler import SqlCompiler
from connectors.types.type_names import TIMESTAMPTZ


class SnowflakeCompiler(SqlCompiler):
    type_overrides: ClassVar = {pa.timestamp("us"): "TIMESTAMP_NTZ", TIMESTAMPTZ: "TIMESTAMP_TZ"}


class SnowflakeLoader(SqlAlchemyLoader):
    renames_new_tables = True


DIALECT = Dialect(compiler=SnowflakeCompiler, loader=SnowflakeLoader)
