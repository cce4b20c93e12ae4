"""Dialects that have no server here. `make test` runs this file in the environment that has their packages."""

import datetime as dt
import re
from decimal import Decimal

import fakesnow
import pyarrow as pa
import pytest
import sqlalchemy as sa
import sqlglot

from connectors.constraints import ForeignKey
from connectors.databases.dialect import load_dialect
from connectors.databases.model import TableName
from connectors.databases.transaction import Transaction
from connectors.databases.url import DatabaseUrl
from tests.connectors.databases.warehouse_stand_ins import serve_bigquery, serve_databricks
from tests.project import read_database, read_files, write_database

TYPES = {
    "id": pa.string(),
    "Big Number": pa.int64(),
    "price": pa.decimal128(20, 6),
    "ratio": pa.float64(),
    "naive": pa.timestamp("us"),
    "zoned": pa.timestamp("us", "UTC"),
    "tags": pa.list_(pa.string()),
    "ok": pa.bool_(),
    "blob": pa.binary(),
}
EXPECTED = {
    "mssql": (
        "tsql",
        "NVARCHAR(191)",
        "BIGINT",
        "DECIMAL(20, 6)",
        "DOUBLE PRECISION",
        "DATETIME2(6)",
        "DATETIMEOFFSET(6)",
        "NVARCHAR(max)",
    ),
    "oracle": (
        "oracle",
        "VARCHAR2(191 CHAR)",
        "NUMBER(19)",
        "DECIMAL(20, 6)",
        "BINARY_DOUBLE",
        "TIMESTAMP",
        "TIMESTAMP WITH TIME ZONE",
        "NCLOB",
    ),
    "snowflake": ("snowflake", "TEXT", "BIGINT", "DECIMAL(20, 6)", "DOUBLE", "TIMESTAMP_NTZ", "TIMESTAMP_TZ", "TEXT"),
    "bigquery": ("bigquery", "STRING", "INT64", "BIGNUMERIC", "FLOAT64", "DATETIME", "TIMESTAMP", "STRING"),
    "databricks": (
        "databricks",
        "STRING",
        "BIGINT",
        "DECIMAL(20, 6)",
        "DOUBLE",
        "TIMESTAMP_NTZ",
        "TIMESTAMP",
        "STRING",
    ),
}


def create_compiler(scheme):
    dialect = load_dialect(DatabaseUrl.parse_url(f"{scheme}://", ""))
    return dialect.compiler(sa.make_url(f"{scheme}://").get_dialect()())


@pytest.mark.parametrize("name", EXPECTED)
def test_ddl_and_merge_parse_in_the_grammar_of_each_dialect(name):
    grammar, *expected_type_names = EXPECTED[name]
    sql = create_compiler(name)
    types = {column: sql.choose_column_type(type_, is_key=column == "id") for column, type_ in TYPES.items()}
    assert [sql.format_type(type_) for type_ in types.values()][: len(expected_type_names)] == expected_type_names
    table = TableName("orders", "shop")
    create = sql.compile_create_table(
        table, {column: (type_, column != "id") for column, type_ in types.items()}, ("id",)
    )
    key = sql.compile_add_foreign_key(table, ForeignKey("orders", ("id",), "people", ("id",)))
    merge = sql.compile_merge(table, TableName("_runner_stage_1", "shop"), list(TYPES), ["id"], list(TYPES)[1:])
    statement_kinds = [
        type(sqlglot.parse_one(text, read=grammar)).__name__
        for text in (create, merge, key, sql.compile_add_column(table, "x", types["price"]))
    ]
    assert statement_kinds == ["Create", "Merge", "Alter", "Alter"]
    assert re.search(r"PRIMARY KEY \(.?id.?\)", create)
    assert re.search(r"UPDATE SET .Big Number. = s\..Big Number.", merge)


def test_snowflake_is_loaded_and_read_in_every_mode(project, monkeypatch):
    # fakesnow answers SHOW IMPORTED KEYS with primary keys, in the wrong columns.
    monkeypatch.setattr(sa.Inspector, "get_multi_foreign_keys", lambda *args, **options: {})
    url = "snowflake://user:dummy-password@account/db/shop"
    project.write("in.csv", "id,Unit Price,seen\n1,12345678901234567890.5,2031-03-01 10:00:00\n2,,\n")
    with fakesnow.patch():
        for mode in ("replace", "replace", "append"):
            project.write_workflow(read_files("in.csv"), write_database(url, mode, table="log")).run()
        project.write_workflow(read_files("in.csv"), write_database(url, "merge", table="orders", key="id")).run()
        project.write("in.csv", "id,seen\n2,2031-03-02 00:00:00\n3,\n")
        project.run()
        with sa.create_engine(url).connect() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM log").scalar() == 4
        rows = project.write_workflow(read_database(url, tables="orders")).collect()
    assert sorted(tuple(row.values()) for row in rows) == [
        (1, Decimal("12345678901234567890.5"), dt.datetime(2031, 3, 1, 10)),
        (2, None, dt.datetime(2031, 3, 2)),
        (3, None, None),
    ]


def test_sql_server_reads_a_snapshot():
    assert load_dialect(DatabaseUrl.parse_url("mssql://", "")).connection.snapshot_isolation_level == "SNAPSHOT"


OLD_ROWS = [{"id": 0, "name": "old"}, {"id": 1, "name": "old"}]
NEW_ROWS = [{"id": number, "name": f"new {number}"} for number in range(1, 301)]
EXPECTED_ROWS = {"replace": NEW_ROWS, "append": OLD_ROWS + NEW_ROWS, "merge": OLD_ROWS[:1] + NEW_ROWS}


@pytest.fixture(params=[serve_bigquery, serve_databricks])
def warehouse(request, monkeypatch, project):
    project.write("in.jsonl", NEW_ROWS)
    with request.param(monkeypatch) as warehouse:
        warehouse.run_query(
            "CREATE TABLE orders (id BIGINT, name TEXT); INSERT INTO orders VALUES (0, 'old'), (1, 'old')"
        )
        yield warehouse


def create_sink(warehouse, mode, table="orders"):
    return write_database(warehouse.url, mode, table=table, **({"key": "id"} if mode == "merge" else {}))


def find_changes(warehouse, table):
    pattern = rf"\s*(INSERT INTO|MERGE INTO|DELETE FROM|UPDATE|\w+ TABLE) \S*\b{table}\b"
    return [statement for statement in warehouse.statements if re.match(pattern, statement)]


@pytest.mark.parametrize("mode", EXPECTED_ROWS)
def test_dry_run_and_failed_run_leave_a_warehouse_unchanged(project, warehouse, sqlite, mode):
    for table in ("orders", "created"):
        project.write_workflow(read_files("in.jsonl"), create_sink(warehouse, mode, table)).run("--dry-run")
        assert find_changes(warehouse, table) == []
    sqlite.execute_sql("CREATE TABLE t (id INTEGER CHECK (id < 5), name TEXT)")
    project.write_workflow(
        read_files("in.jsonl"), create_sink(warehouse, mode), write_database(sqlite.url, name="bad", table="t")
    ).assert_run_fails("CHECK")
    assert find_changes(warehouse, "orders") == []
    assert (warehouse.list_tables(), warehouse.read_table("orders").to_pylist()) == (["orders"], OLD_ROWS)


@pytest.mark.parametrize("mode", EXPECTED_ROWS)
def test_warehouse_is_loaded_in_batches_and_published_with_one_statement(project, warehouse, mode):
    project.write_workflow(read_files("in.jsonl"), create_sink(warehouse, mode)).run()
    assert len(find_changes(warehouse, "orders")) == 1
    assert len(warehouse.statements) < 20
    assert sorted(warehouse.read_table("orders").to_pylist(), key=str) == sorted(EXPECTED_ROWS[mode], key=str)
    project.write_workflow(read_files("in.jsonl"), create_sink(warehouse, mode, "created")).run()
    assert warehouse.read_table("created").to_pylist() == NEW_ROWS
    assert set(warehouse.list_tables()) - {"_runner_commits"} == {"created", "orders"}


def test_new_snowflake_table_is_not_visible_before_the_commit(project, monkeypatch):
    url = "snowflake://user:dummy-password@account/db/shop"
    project.write("in.csv", "id\n1\n")
    visible_tables, commit = [], Transaction.commit

    def list_tables_and_commit(transaction):
        visible_tables.extend(sa.inspect(sa.create_engine(url)).get_table_names())
        commit(transaction)

    monkeypatch.setattr(Transaction, "commit", list_tables_and_commit)
    with fakesnow.patch():
        project.write_workflow(read_files("in.csv"), write_database(url, table="orders")).run()
        assert "orders" not in visible_tables
        assert sa.inspect(sa.create_engine(url)).get_table_names() == ["orders"]


def test_oracle_rename_has_an_unqualified_new_name():
    sql = create_compiler("oracle")
    assert sql.compile_rename_table(TableName("old", "shop"), TableName("orders", "shop")).endswith(" RENAME TO orders")
