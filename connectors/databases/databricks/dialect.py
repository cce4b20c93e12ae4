"""The components for Databricks."""

from typing import ClassVar

import pyarrow as pa

from connectors.databases.catalog import SqlAlchemyCatalog
from connectors.databases.dialect import Dialect
from connectors.databases.loader import SqlAlchemyLoader
from connectors.databases.sql_compiler import SqlCompiler
from connectors.types.type_names import TIMESTAMPTZ


class DatabricksCompiler(SqlCompiler):
    type_overrides: ClassVar = {
        pa.timestamp("us"): "TIMESTAMP_NTZ",
        TIMESTAMPTZ: "TIMESTAMP",
        pa.time64("us"): "STRING",
    }
    referenced_key_keyword = None


class DatabricksCatalog(SqlAlchemyCatalog):
    single_precision_types = ("FLOAT",)


class DatabricksLoader(SqlAlchemyLoader):
    max_parameter_count = 256

    def has_transactions(self) -> bool:
        return False


DIALECT = Dialect(compiler=DatabricksCompiler, catalog=DatabricksCatalog, loader=DatabricksLoader)
