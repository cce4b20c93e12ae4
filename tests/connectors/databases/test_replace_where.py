"""`mode: replace` with `replace_where`."""

import datetime as dt
import json
import sqlite3
from decimal import Decimal

import pytest

from connectors.databases.sqlite.connection import SqliteConnection
from connectors.parameterized_text import BoundValue, Identifier, ParameterizedText, UntypedText
from runner.actions.sinks.replace_where import ExpressionFilter
from tests.project import filter_action, read_database, read_files, write_database

OLD_ROWS = [(1, "a"), (1, "a"), (2, "b"), (3, "c"), (None, "d")]


@pytest.fixture
def table(sqlite):
    return create_table(sqlite)


def create_table(database):
    database.execute_sql(
        "CREATE TABLE t (day INTEGER, v VARCHAR(9))",
        "INSERT INTO t VALUES (1, 'a'), (1, 'a'), (2, 'b'), (3, 'c'), (NULL, 'd')",
    )
    return database


def read_rows(database):
    return database.execute_sql("SELECT * FROM t ORDER BY day IS NULL, day, v")


def write_sink(database, expression, name="write", **config):
    return write_database(database.url, name=name, **{"table": "t", "replace_where": expression, **config})


def write_backfill(project, database, text, expression="day == 1", **config):
    project.write("in.csv", text)
    return project.write_workflow(read_files("in.csv"), write_sink(database, expression, **config))


def test_two_sinks_replace_different_days_of_a_table_without_a_key(project, database):
    create_table(database)
    project.write("one.csv", "day,v\n1,x\n")
    project.write("two.csv", "day,v\n2,y\n2,y\n")
    project.write_workflow(
        read_files("one.csv"),
        write_sink(database, "day == << params.day >>"),
        read_files("two.csv", "read_two"),
        write_sink(database, "day in [2, 9]", "write_two"),
        params={"day": 1},
    )
    for _ in range(2):
        project.run()
        assert read_rows(database) == [(1, "x"), (2, "y"), (2, "y"), (3, "c"), (None, "d")]


@pytest.mark.parametrize("kind", ["sqlite", "duckdb", "postgres", "mariadb", "mysql"])
def test_it_deletes_the_rows_that_a_filter_keeps(project, request, kind):
    database = request.getfixturevalue(kind)
    text, timestamp, nan = {
        "sqlite": ("TEXT COLLATE NOCASE", "TIMESTAMPTZ", "NULL"),
        "duckdb": ("VARCHAR COLLATE NOCASE", "TIMESTAMPTZ", "'NaN'"),
        "postgres": ("char(2)", "timestamptz", "'NaN'"),
        "mariadb": ("VARCHAR(2)", "TIMESTAMP NULL", "NULL"),
    }[database.kind]
    offset = "" if database.kind == "mariadb" else "+00:00"
    database.execute_sql(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, s {text}, f FLOAT, seen {timestamp}, n NUMERIC, m NUMERIC)",
        *["SET time_zone = '+00:00'"] * (database.kind == "mariadb"),
        f"INSERT INTO t VALUES (1, 'a', 0, NULL, 1, 1), (2, 'A', 0, NULL, 1, 1), (3, 'a ', 0, NULL, 1, 1), "
        f"(4, NULL, {nan}, NULL, 1, 1), (5, '', 2.5, NULL, 1, 1), (6, 'b', 0, '2031-03-01 22:30:00{offset}', 1, 1), "
        f"(7, 'b', 0, '2031-03-01 21:30:00{offset}', 1, 1), (8, 'b', 0, NULL, 10, 9), (9, 'b', 0, NULL, 9, 10)",
    )
    project.write("in.jsonl", "")
    remaining_ids = set(range(1, 10))
    for expression in (
        's in ["a ", "x"]',
        's == "A" or f > 1 or n > m or seen >= date("2031-03-02T00:00:00+02:00")',
        "s == nil",
    ):
        project.write_workflow(read_database(database.url), filter_action(expression))
        matching_ids = {row["id"] for row in project.collect()}
        assert matching_ids
        project.write_workflow(read_files("in.jsonl"), write_sink(database, expression, allow_empty=True)).run()
        remaining_ids -= matching_ids
        assert {row[0] for row in database.execute_sql("SELECT id FROM t")} == remaining_ids
    assert {7, 9} <= remaining_ids


def test_foreign_keys_hold_and_do_not_cascade(project, database):
    cascade = "" if database.kind == "duckdb" else " ON DELETE CASCADE"
    database.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, day INTEGER)",
        f"CREATE TABLE child (parent INTEGER, FOREIGN KEY (parent) REFERENCES t (id){cascade})",
        "INSERT INTO t VALUES (1, 1), (2, 1), (3, 2)",
        "INSERT INTO child VALUES (1), (3)",
    )
    assert "foreign key" in write_backfill(project, database, "id,day\n4,1\n").assert_run_fails().lower()
    write_backfill(project, database, "id,day\n1,1\n4,1\n").run()
    assert (database.read_rows("t"), database.read_rows("child")) == ([(1, 1), (3, 2), (4, 1)], [(1,), (3,)])


def test_postgres_partitions_and_column_types(project, postgres):
    postgres.execute_sql(
        "CREATE TABLE t (day date, u uuid, j jsonb, a numeric(3,1)[], b bytea) PARTITION BY RANGE (day)",
        "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM ('2031-03-01') TO ('2031-03-02')",
        "CREATE TABLE t2 PARTITION OF t DEFAULT",
        """INSERT INTO t VALUES ('2031-03-01', gen_random_uuid(), '{"k": 1}', '{1.5}', 'x'), """
        """('2031-03-02', NULL, '{"k": 1}', '{1.5}', NULL), ('2031-03-01', NULL, '{"k": 2}', '{}', NULL)""",
    )
    project.write("in.jsonl", [{"day": "2031-03-01", "u": None, "j": {"k": 1}, "a": [2.5], "b": None}])
    expression = 'day == "2031-03-01" and j.k == 1 and a[0] > 1 and (u == nil or b != nil)'
    project.write_workflow(read_files("in.jsonl"), write_sink(postgres, expression)).run()
    assert postgres.execute_sql("SELECT day::text, a::text FROM t ORDER BY 1, a") == [
        ("2031-03-01", "{2.5}"),
        ("2031-03-01", "{}"),
        ("2031-03-02", "{1.5}"),
    ]


def test_new_table_and_new_column(project, database):
    write_backfill(project, database, "day,v\n1,a\n").run()
    write_backfill(project, database, "day,v,w\n2,b,x\n", 'w == "x"', add_columns=True).run()
    assert read_rows(database) == [(1, "a", None), (2, "b", "x")]


@pytest.mark.parametrize(
    ("text", "config", "expected"),
    [
        ("day,v\n1,x\n2,y\n", {}, ["in.csv:3", 'does not match "replace_where"']),
        ("day,v\n,x\n", {}, ["in.csv:2", 'does not match "replace_where"']),
        ("v\nx\n", {}, ['reads the column "day"']),
        ("day,v\n1,x\n", {"replace_where": "dya == 1"}, ['Did you mean "day"?']),
        ("day,v\n", {}, ['"allow_empty: true"']),
    ],
)
def test_invalid_input_changes_nothing(project, table, text, config, expected):
    write_backfill(project, table, text, **config).assert_run_fails(*expected)
    assert read_rows(table) == OLD_ROWS


def test_empty_input_needs_no_setting_if_no_row_matches(project, table):
    write_backfill(project, table, "day,v\n", "day == 9").run()
    assert read_rows(table) == OLD_ROWS


def test_other_modes_and_dialects_are_refused(project, table, postgres):
    write_backfill(project, table, "day\n1\n", mode="append").assert_run_fails('only for "mode: replace"', code=2)
    postgres.url = postgres.url.replace("postgresql:", "postgresql+pg8000:")
    write_backfill(project, postgres, "day\n1\n").assert_run_fails('"replace_where" is not supported')


@pytest.mark.parametrize(
    ("expression", "expected"), [("day < 3", "would delete it again"), (None, "would undo the other")]
)
def test_sink_must_not_delete_the_rows_of_another(project, table, expression, expected):
    project.write("in.csv", "day,v\n1,x\n")
    second_sink = (
        write_sink(table, expression, "second") if expression else write_database(table.url, name="second", table="t")
    )
    project.write_workflow(read_files("in.csv"), write_sink(table, "day == 1"), second_sink).assert_run_fails(expected)
    assert read_rows(table) == OLD_ROWS


def test_trigger_that_keeps_rows_fails_the_run(project, table):
    table.execute_sql("CREATE TRIGGER keep BEFORE DELETE ON t BEGIN SELECT RAISE(IGNORE); END")
    write_backfill(project, table, "day,v\n1,x\n").assert_run_fails("3 stored rows would match")


def test_incremental_input_may_only_add_a_day(project, table):
    source = read_files("in", incremental=True)
    project.write_workflow(source, write_sink(table, "day == << params.day >>"), params={"day": 4})
    project.write("in/a.csv", "day,v\n4,x\n")
    project.run()
    project.write("in/b.csv", "day,v\n5,y\n")
    project.run("--param", "day=5")
    project.write("in/c.csv", "day,v\n4,z\n")
    project.assert_run_fails("incremental input")
    assert read_rows(table)[4:6] == [(4, "x"), (5, "y")]


def test_recovery_repeats_the_saved_expression(project, table, duckdb, monkeypatch):
    project.write("in.csv", "day,v\n1,x\n")
    project.write_workflow(
        read_files("in.csv"),
        write_database(duckdb.url, "append", "log", table="log"),
        write_database(table.url, "append", "second_log", table="log"),  # Only a second append is saved.
        write_sink(table, "day == << params.day >>"),
        params={"day": 1},
    )

    def fail_commit(self):
        raise sqlite3.OperationalError("disk I/O error")

    with monkeypatch.context() as patch:
        patch.setattr(SqliteConnection, "commit", fail_commit)
        project.assert_run_fails("the next run will finish it")
    assert read_rows(table) == OLD_ROWS
    project.write("in.csv", "day,v\n2,y\n")
    assert "finished publishing" in project.run("--param", "day=2")
    assert read_rows(table) == [(1, "x"), (2, "y"), (3, "c"), (None, "d")]


def test_saved_expression_keeps_the_types_of_its_values():
    now = dt.datetime(2031, 3, 1, tzinfo=dt.UTC)
    values = [UntypedText("1"), "1", 1, 1.0, Decimal("1.10"), True, None, now, now.date()]
    original = ExpressionFilter(ParameterizedText((Identifier("a b"), " in ", BoundValue(values))), now)
    assert repr(ExpressionFilter.from_json(json.loads(json.dumps(original.to_json()))).text) == repr(original.text)
