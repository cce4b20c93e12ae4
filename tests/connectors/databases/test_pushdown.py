"""A filter or a limit that is pushed into a table scan changes neither the rows, nor their order, nor their types."""

import datetime as dt
import json
import random
from contextlib import closing

import pyarrow as pa
import pytest

import runner
from connectors.batch.projection import project_columns
from connectors.databases.model import TableName, TableScan
from connectors.databases.session import Session
from connectors.databases.source import TableSource
from connectors.databases.url import DatabaseUrl
from connectors.interfaces import ScanRequest
from connectors.limits import PartitioningConfig
from connectors.parameterized_text import ParameterizedText
from runner.expressions.analyzer import compile_expression
from runner.expressions.evaluator import evaluate_predicate
from runner.expressions.predicates import extract_comparisons
from tests.project import filter_action, read_database, wait_until, write_files

ROW_COUNT = 300
INTEGERS = [0, 1, -1, 2, 31, 100, 2031, 32767]
LARGE_INTEGERS = [*INTEGERS, 2**53, 2**53 + 1, 2**63 - 1, -(2**63) + 1]
FLOATS = [0.0, 0.1, 0.1 + 0.2, 0.3, -1.5, 1.0, 1e-7, 2.0**53, 1e300]
DECIMALS = ["0", "0.1", "0.3", "-1.5", "0.0000001", "1", "9007199254740993"]
STRINGS = ["", "a", "A", "a ", "b", "B", "é", "e", "ß", "ss", "1", "01", "it's", "a\\", "%", "2031-03-01"]
DATES = ["1999-12-31", "2031-02-28", "2031-03-01", "2031-03-02"]
SECONDS = ["2031-02-28 23:59:59", "2031-03-01 00:00:00", "2031-03-01 10:00:00", "2031-03-01 10:00:01"]
TIMESTAMPS = [*SECONDS, "2031-03-01 10:00:00.000001", "2031-03-01 10:00:00.5"]
UUIDS = [f"{digit * 8}-0000-4000-8000-{other_digit * 12}" for digit, other_digit in ("0f", "7a", "80", "f1")]

NUMBER_OPERANDS = [
    *map(repr, LARGE_INTEGERS + FLOATS),
    "1.5",
    "-0.5",
    "0.10000001",
    "70000",
    "1e19",
    "2 ** 53",
    "1 + 1",
]
STRING_OPERANDS = [json.dumps(text, ensure_ascii=False) for text in (*STRINGS, "😀", "a  ", "x" * 20)]
TIME_OPERANDS = [
    *map(json.dumps, DATES + TIMESTAMPS),
    *map(json.dumps, ["2031-03-01T12:00:00+02:00", "2031-03-01T10:00:00.6Z", "0001-01-01", "9999-12-31T23:59:59"]),
    'date("2031-03-01") + duration("10h")',
]

NUMBER_COLUMNS = [("BIGINT", LARGE_INTEGERS), ("SMALLINT", INTEGERS), ("DOUBLE PRECISION", FLOATS)]
SERVER_NUMBER_COLUMNS = [*NUMBER_COLUMNS, ("DECIMAL(30,8)", DECIMALS), ("FLOAT4", [0.1, 0.3, 1.0])]
NON_FINITE_COLUMN = ("DOUBLE PRECISION", [*FLOATS, -0.0, "NaN", "Infinity", "-Infinity"])
COLUMNS = {
    "sqlite": [
        (NUMBER_OPERANDS, [*NUMBER_COLUMNS, ("DECIMAL_TEXT(30,8)", DECIMALS)]),
        (STRING_OPERANDS, [("TEXT", STRINGS), ("TEXT COLLATE NOCASE", STRINGS), ("TEXT COLLATE RTRIM", STRINGS)]),
    ],
    "duckdb": [
        (NUMBER_OPERANDS, [*SERVER_NUMBER_COLUMNS, NON_FINITE_COLUMN, ("UBIGINT", [0, 1, 2**63, 2**64 - 1])]),
        (STRING_OPERANDS, [("TEXT", STRINGS), ("TEXT COLLATE NOCASE", STRINGS), ("ENUM('b', 'a')", ["a", "b"])]),
        (TIME_OPERANDS, [("DATE", DATES), ("TIMESTAMP", TIMESTAMPS), ("TIMESTAMP_S", SECONDS)]),
        (TIME_OPERANDS, [("TIMESTAMPTZ", [f"{text}+00" for text in TIMESTAMPS])]),
        (list(map(json.dumps, UUIDS)), [("UUID", UUIDS)]),
    ],
    "postgres": [
        (NUMBER_OPERANDS, [*SERVER_NUMBER_COLUMNS, NON_FINITE_COLUMN, ("money", [1, 2]), ("oid", [1, 2])]),
        (STRING_OPERANDS, [("TEXT", STRINGS), ("CHAR(10)", STRINGS), ("citext", STRINGS), ("letter", ["a", "b"])]),
        (TIME_OPERANDS, [("DATE", DATES), ("TIMESTAMP", TIMESTAMPS), ("TIMESTAMP(0)", SECONDS)]),
        (TIME_OPERANDS, [("TIMESTAMPTZ", [f"{text}+00" for text in TIMESTAMPS])]),
        (list(map(json.dumps, UUIDS)), [("UUID", UUIDS)]),
    ],
    "mariadb": [
        (NUMBER_OPERANDS, [*SERVER_NUMBER_COLUMNS, ("BIGINT UNSIGNED", [0, 1, 2**63, 2**64 - 1])]),
        (NUMBER_OPERANDS, [("YEAR", [2001, 2031]), ("DOUBLE(10,2)", [0.1, 0.3])]),
        (STRING_OPERANDS, [("VARCHAR(10)", STRINGS), ("CHAR(10)", STRINGS), ("ENUM('b', 'a')", ["a", "b"])]),
        (STRING_OPERANDS, [(f"VARCHAR(10) COLLATE {name}", STRINGS) for name in ("latin1_swedish_ci", "utf8mb3_bin")]),
        (TIME_OPERANDS, [("DATE", DATES), ("DATETIME(6)", TIMESTAMPS), ("DATETIME", SECONDS)]),
        (TIME_OPERANDS, [("TIMESTAMP(6) NULL", TIMESTAMPS)]),
    ],
}
"""By database: groups of filter operands, each with the SQL types and stored values of the columns to compare."""


@pytest.fixture(
    params=["sqlite", "duckdb", "postgres", "mariadb", pytest.param("mysql", marks=pytest.mark.xdist_group("mysql"))]
)
def database(request):
    return request.getfixturevalue(request.param)


def quote_value(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def create_random_table(database, rng):
    """Create the table `t`, with its rows and its indexes in different orders. Return the operands by column name."""
    if database.kind == "postgres":
        database.execute_sql("CREATE EXTENSION citext", "CREATE TYPE letter AS ENUM ('b', 'a')")
    columns = [(operands, *column) for operands, group in COLUMNS[database.kind] for column in group]
    definitions = ", ".join(f"c{index} {sql_type}" for index, (_, sql_type, _) in enumerate(columns))
    rows = [
        ", ".join([str(row_id), *(quote_value(rng.choice([None, *values])) for _, _, values in columns)])
        for row_id in rng.sample(range(ROW_COUNT), ROW_COUNT)
    ]
    database.execute_sql(
        f"CREATE TABLE t (id INT PRIMARY KEY, {definitions})",
        "INSERT INTO t VALUES " + ", ".join(f"({row})" for row in rows),
        *(f"CREATE INDEX i{index} ON t (c{index})" for index in range(0, len(columns), 2)),
    )
    return {"id": NUMBER_OPERANDS} | {f"c{index}": operands for index, (operands, _, _) in enumerate(columns)}


def create_random_comparison(rng, name, operands):
    operator = rng.choice(["<", "<=", ">", ">=", "==", "in"])
    if operator == "in":
        return f"{name} in [{', '.join(rng.choices(operands, k=rng.choice([2, 6])))}]"
    return f"{name} {operator} {rng.choice(operands)}"


def collect_with_and_without_pushdown(project, monkeypatch):
    """Return both results of the workflow as text, in which NaN equals NaN."""
    results = []
    for disabled_rules in ("", "push_down_filter"):
        monkeypatch.setenv("RUNNER_DISABLED_RULES", disabled_rules)
        table = runner.load(project.file).arrow()
        results.append((table.schema, [repr(row) for row in table.to_pylist()]))
    return results


def count_source_rows(project, url, expression, table="t"):
    project.write_workflow(read_database(url, tables=table), filter_action(expression), write_files("out.parquet"))
    return project.run_with_report()["actions"][0]["rows_out"]


@pytest.mark.parametrize(("seed", "block_size"), [(0, "4MB"), (1, "2KB")])
def test_random_filters_give_the_same_rows_with_and_without_pushdown(project, database, monkeypatch, seed, block_size):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", block_size)
    rng = random.Random(seed)
    operands_by_column = create_random_table(database, rng)
    for name, operands in operands_by_column.items():
        expression = create_random_comparison(rng, name, operands)
        if rng.random() < 0.3:
            expression += " and " + create_random_comparison(rng, *rng.choice(list(operands_by_column.items())))
        project.write_workflow(read_database(database.url), filter_action(expression))
        actual, expected = collect_with_and_without_pushdown(project, monkeypatch)
        assert actual == expected, expression


def read_source_ids(source, **request_fields):
    partitions = source.plan_partitions(ScanRequest(**request_fields))
    batches = [batch for partition in partitions for batch in partition.read()]
    return [row_id for batch in batches for row_id in batch.columns["id"].values.to_pylist()], batches


def create_table_source(session):
    table = TableName("t")
    return TableSource(session, TableScan(table, columns=session.catalog.reflect_columns(table), key=("id",)))


def test_scan_returns_every_row_that_a_comparison_accepts(database):
    """Compare each column with each of its operands."""
    rng = random.Random(0)
    operands_by_column = create_random_table(database, rng)
    with closing(Session(DatabaseUrl.parse_url(database.url, ""))) as session:
        source = create_table_source(session)
        for name, operands in operands_by_column.items():
            projection = project_columns(["id", name])
            _, (batch,) = read_source_ids(source, projection=projection)
            for operand in operands:
                operator = rng.choice(["<", "<=", ">", ">=", "=="])
                expression = compile_expression(
                    ParameterizedText((f"{name} {operator} {operand}",)), dt.datetime.now(dt.UTC)
                )
                mask = evaluate_predicate(expression.tree, batch)
                expected_ids = batch.columns["id"].values.filter(mask).to_pylist()
                actual_ids, _ = read_source_ids(
                    source, projection=projection, predicate=extract_comparisons(expression)
                )
                retained_ids = set(expected_ids)
                assert [row_id for row_id in actual_ids if row_id in retained_ids] == expected_ids, (
                    name,
                    operator,
                    operand,
                )


@pytest.fixture
def orders(database):
    """A database whose table `t` has the ids 0 to 99."""
    day_type = "TEXT" if database.kind == "sqlite" else "DATE"
    rows = (f"({n}, 'name {n % 10}', '{dt.date(2031, 1, 1) + dt.timedelta(n)}', {n / 4})" for n in range(100))
    database.execute_sql(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(9), day {day_type}, ratio DOUBLE PRECISION)",
        f"INSERT INTO t VALUES {', '.join(rows)}",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    return database


def test_source_reads_only_the_matching_rows(project, orders):
    expected_counts = {
        "ID >= 10 and id < 20.5": 11,
        'name in ["name 1", "name 2"]': 20,
        'day < "2031-01-06"': 5,
        "ratio > 24": 3,
        "id < 5 or ratio > 24": 100,
    }
    actual_counts = {expression: count_source_rows(project, orders.url, expression) for expression in expected_counts}
    assert actual_counts == expected_counts
    assert count_source_rows(project, orders.url, "id < 5", table="v") == 100


def test_scan_without_matching_rows_keeps_its_column_types(project, orders, monkeypatch):
    project.write_workflow(read_database(orders.url), filter_action("id > 1000"))
    actual, expected = collect_with_and_without_pushdown(project, monkeypatch)
    assert (actual, actual[0].field("ratio").type) == (expected, pa.float64())


def test_scan_with_a_limit_returns_the_first_rows(orders):
    with closing(Session(DatabaseUrl.parse_url(orders.url, ""))) as session:
        ids, _ = read_source_ids(create_table_source(session), limit=7, partitioning=PartitioningConfig(128))
    assert ids == list(range(7))


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_filter_is_not_pushed_down_if_a_type_is_inferred_from_the_rows(project, database):
    database.execute_sql("CREATE TABLE t (id INTEGER, amount NUMERIC)", "INSERT INTO t VALUES (1, 1), (2, 0.125)")
    assert count_source_rows(project, database.url, "id == 1") == 2


def test_error_in_a_filtered_scan_does_not_give_a_wrong_row_number(project, sqlite):
    sqlite.execute_sql("CREATE TABLE t (n INTEGER, x INTEGER)", "INSERT INTO t VALUES (1, 1), (2, 'text')")
    project.write_workflow(read_database(sqlite.url), filter_action("n == 2"), write_files("out.jsonl"))
    project.assert_run_fails('table "t": column "x"')


@pytest.mark.parametrize("partitioning", ["", "PARTITION BY HASH (id)"])
def test_postgres_key_range_uses_the_index_and_keeps_the_row_order(project, postgres, monkeypatch, partitioning):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "256KB")
    postgres.execute_sql(f"CREATE TABLE t (id int PRIMARY KEY, pad text) {partitioning}")
    if partitioning:
        postgres.execute_sql(
            *(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {n})" for n in (0, 1))
        )
    postgres.execute_sql(
        "INSERT INTO t SELECT n * 7919 % 100000, repeat('x', 50) FROM generate_series(1, 100000) n", "ANALYZE t"
    )
    project.write_workflow(read_database(postgres.url), filter_action("id >= 500 and id < 520"))
    assert len(project.collect()) == 20
    other_sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    wait_until(lambda: not postgres.execute_sql(other_sessions))  # A session reports its statistics when it ends.
    ((index_scan_count, sequential_row_count),) = postgres.execute_sql(
        "SELECT sum(idx_scan), sum(seq_tup_read) FROM pg_stat_user_tables"
    )
    assert (index_scan_count > 0, sequential_row_count) == (True, 0)
    actual, expected = collect_with_and_without_pushdown(project, monkeypatch)
    assert actual == expected


@pytest.mark.parametrize("expression", ["k in [900, 5, 9, 44, 80, 700, 701, 1]", "k == 5", "id in [7, 300000, 9]"])
def test_duckdb_keeps_the_row_order_across_row_groups(project, duckdb, monkeypatch, expression):
    duckdb.execute_sql(
        "CREATE TABLE t AS SELECT 400000 - range AS id, range % 1000 AS k FROM range(400000)",
        "CREATE INDEX by_id ON t (id)",
        "CREATE INDEX by_k ON t (k)",
    )
    project.write_workflow(read_database(duckdb.url), filter_action(expression))
    actual, expected = collect_with_and_without_pushdown(project, monkeypatch)
    assert actual == expected


@pytest.mark.parametrize("expression", ["price < 5.7", "price <= 5.5", "price == 5.5", "price >= 5.2"])
def test_fraction_in_a_sqlite_integer_column_is_not_skipped(project, sqlite, expression):
    sqlite.execute_sql("CREATE TABLE t (price INTEGER)", "INSERT INTO t VALUES (1), (5.5)")
    project.write_workflow(read_database(sqlite.url), filter_action(expression), write_files("out")).assert_run_fails(
        "5.5"
    )
