"""Loopback stand-ins for the real BigQuery and Databricks drivers. They record statements and run them in DuckDB.

As in the real services, parameter statement takes effect at once.
"""

import json
import re
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import duckdb
import pyarrow as pa
import sqlalchemy as sa
import sqlglot
from databricks.sql.thrift_api.TCLIService import TCLIService, ttypes
from google.auth.credentials import AnonymousCredentials
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TTransport import TMemoryBuffer

from tests.http_servers import serve_function


class Warehouse:
    def __init__(self, dialect):
        self.dialect, self.url, self.statements = dialect, None, []
        self._connection, self._lock = duckdb.connect(), threading.Lock()

    def run_query(self, statement, parameters=None):
        """Run DuckDB SQL without recording it."""
        with self._lock:
            return self._connection.execute(statement, parameters).to_arrow_table()

    def execute(self, statement, parameters):
        self.statements.append(statement)
        if " PRIMARY KEY " in statement and statement.startswith("ALTER"):  # Neither service enforces one.
            return pa.table({})
        tree = sqlglot.parse_one(statement.replace(" NOT ENFORCED", ""), read=self.dialect)
        for table in tree.find_all(sqlglot.exp.Table):
            table.set("db", None)
            table.set("catalog", None)
        result = self.run_query(tree.sql("duckdb"), parameters or None)
        return result if isinstance(tree, sqlglot.exp.Query) else pa.table({})

    def list_tables(self):
        return self.run_query("SHOW TABLES")["name"].to_pylist()

    def read_table(self, name):
        return self.run_query(f'SELECT * FROM "{name}" ORDER BY 1')


def _describe_bigquery_schema(schema):
    names = {pa.int32(): "INTEGER", pa.int64(): "INTEGER", pa.string(): "STRING"}
    return {"fields": [{"name": field.name, "type": names[field.type], "mode": "NULLABLE"} for field in schema]}


def _create_bigquery_response(warehouse, path, body):
    def create_reference(name):
        return {"projectId": "project", "datasetId": "shop", "tableId": name}

    match path.removeprefix("/bigquery/v2/projects/project/").split("/"):
        case ["datasets"]:
            return {"datasets": [{"datasetReference": {"projectId": "project", "datasetId": "shop"}}]}
        case ["datasets", "shop", "tables"]:
            return {
                "tables": [{"tableReference": create_reference(n), "type": "TABLE"} for n in warehouse.list_tables()]
            }
        case ["datasets", "shop", "tables", name]:
            schema = _describe_bigquery_schema(warehouse.read_table(name).schema)
            return {"tableReference": create_reference(name), "type": "TABLE", "schema": schema}
        case ["queries"]:
            query = json.loads(body)
            parameters = {
                parameter["name"]: parameter["parameterValue"].get("value")
                for parameter in query.get("queryParameters", ())
            }
            result = warehouse.execute(query["query"], parameters)
            rows = [{"f": [{"v": None if v is None else str(v)} for v in row.values()]} for row in result.to_pylist()]
            schema = _describe_bigquery_schema(result.schema)
            return {"jobComplete": True, "schema": schema, "rows": rows, "totalRows": str(len(rows))}
    raise ValueError(f"the stand-in does not serve {path}")


@contextmanager
def serve_bigquery(monkeypatch):
    warehouse = Warehouse("bigquery")

    def handle_request(request):
        try:
            status, body = 200, _create_bigquery_response(warehouse, urlsplit(request.path).path, request.body)
        except Exception as error:
            status, body = 400, {"error": {"code": 400, "message": str(error)}}
        return status, {"Content-Type": "application/json"}, json.dumps(body).encode()

    with serve_function(handle_request) as url:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", url)
        monkeypatch.setattr("google.auth.default", lambda **options: (AnonymousCredentials(), "project"))
        warehouse.url = "bigquery://project/shop"
        yield warehouse


_SUCCESS = ttypes.TStatus(ttypes.TStatusCode.SUCCESS_STATUS)
_HANDLE = ttypes.THandleIdentifier(bytes(16), bytes(16))


class _DatabricksService:
    def __init__(self, warehouse):
        self._warehouse = warehouse

    def OpenSession(self, request):
        version = ttypes.TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V8
        return ttypes.TOpenSessionResp(
            status=_SUCCESS,
            serverProtocolVersion=version,
            sessionHandle=ttypes.TSessionHandle(_HANDLE, version),
            canUseMultipleCatalogs=True,
        )

    def CloseSession(self, request):
        return ttypes.TCloseSessionResp(_SUCCESS)

    def GetColumns(self, request):
        columns = [
            {"COLUMN_NAME": field.name, "TYPE_NAME": "STRING" if field.type == pa.string() else "BIGINT"}
            | {"NULLABLE": 1, "COLUMN_DEF": "", "REMARKS": ""}
            for field in self._warehouse.read_table(request.tableName).schema
        ]
        return ttypes.TGetColumnsResp(**_create_direct_results(pa.Table.from_pylist(columns)))

    def ExecuteStatement(self, request):
        parameters = {
            parameter.name: parameter.value and parameter.value.stringValue for parameter in request.parameters or ()
        }
        try:
            result = self._execute_statement(request.statement.strip(), parameters)
        except Exception as error:
            return ttypes.TExecuteStatementResp(
                ttypes.TStatus(ttypes.TStatusCode.ERROR_STATUS, errorMessage=str(error))
            )
        return ttypes.TExecuteStatementResp(**_create_direct_results(result))

    def _execute_statement(self, statement, parameters):
        if statement.startswith("SHOW TABLES"):
            return pa.table({"tableName": pa.array(self._warehouse.list_tables(), pa.string())})
        if re.match("SHOW VIEWS|DESCRIBE", statement):
            return pa.table({"col_name": pa.array([], pa.string())})
        return self._warehouse.execute(statement, parameters)


def _create_direct_results(table):
    def describe_column(index, field):
        type_id = ttypes.TTypeId.STRING_TYPE if field.type == pa.string() else ttypes.TTypeId.BIGINT_TYPE
        entry = ttypes.TTypeEntry(ttypes.TPrimitiveTypeEntry(type_id))
        return ttypes.TColumnDesc(field.name, ttypes.TTypeDesc([entry]), index)

    metadata = ttypes.TGetResultSetMetadataResp(
        status=_SUCCESS,
        schema=ttypes.TTableSchema([describe_column(index, field) for index, field in enumerate(table.schema)]),
        resultFormat=ttypes.TSparkRowSetType.ARROW_BASED_SET,
        arrowSchema=table.schema.serialize().to_pybytes(),
    )
    batches = [ttypes.TSparkArrowBatch(batch.serialize().to_pybytes(), len(batch)) for batch in table.to_batches()]
    results = ttypes.TSparkDirectResults(
        operationStatus=ttypes.TGetOperationStatusResp(_SUCCESS, ttypes.TOperationState.FINISHED_STATE),
        resultSetMetadata=metadata,
        resultSet=ttypes.TFetchResultsResp(_SUCCESS, False, ttypes.TRowSet(0, [], arrowBatches=batches)),
        closeOperation=ttypes.TCloseOperationResp(_SUCCESS),
    )
    return {"status": _SUCCESS, "operationHandle": ttypes.TOperationHandle(_HANDLE, 0, True), "directResults": results}


@contextmanager
def serve_databricks(monkeypatch):
    warehouse = Warehouse("databricks")
    processor = TCLIService.Processor(_DatabricksService(warehouse))

    def handle_request(request):
        output = TMemoryBuffer()
        processor.process(TBinaryProtocol(TMemoryBuffer(request.body)), TBinaryProtocol(output))
        return 200, {"Content-Type": "application/x-thrift"}, output.getvalue()

    with serve_function(handle_request) as url:

        def set_loopback_endpoint(dialect, record, arguments, options):
            """A URL can name neither a port nor plain HTTP."""
            options.update(server_hostname=urlsplit(url).netloc, _connection_uri=f"{url}/sql", enable_telemetry=False)

        sa.event.listen(sa.Engine, "do_connect", set_loopback_endpoint)
        warehouse.url = "databricks://token:dummy-token@127.0.0.1?http_path=/sql&catalog=main&schema=shop"
        try:
            yield warehouse
        finally:
            sa.event.remove(sa.Engine, "do_connect", set_loopback_endpoint)
