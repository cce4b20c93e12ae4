"""What a load stores reads back equal, or the run stops and the table is unchanged."""

import datetime as dt
import json
import sqlite3

import pytest

from connectors.databases.connection import SqlAlchemyConnection
from tests import servers
from tests.clients import Database
from tests.project import read_database, read_files, write_database, write_files

mysql_group = pytest.mark.xdist_group("mysql")


@pytest.mark.parametrize(
    ("server", "column_type", "changed", "unchanged"),
    [
        ("mariadb", "DOUBLE(10,2)", "1.23456", "1.25"),
        ("mariadb", "FLOAT", "16777217", "0.1"),
        ("mariadb", "DOUBLE", "12345678901234567.89", "19.99"),
        ("duckdb", "FLOAT", "16777217", "0.5"),
        ("duckdb", "DOUBLE", "9007199254740993", "0.1"),
        ("sqlite", "REAL", "12345678901234567.89", "0.1"),
        ("postgres", "REAL", "16777217", "0.1"),
        ("postgres", "DOUBLE PRECISION", "12345678901234567.89", "19.99"),
    ],
)
def test_number_that_a_column_would_round_stops_the_run(project, request, server, column_type, changed, unchanged):
    database = request.getfixturevalue(server)
    database.execute_sql(f"CREATE TABLE t (x {column_type})")
    for source_config in ({}, {"columns": {"x": "DECIMAL(30,5)"}}):
        project.write_workflow(read_files("in.csv", **source_config), write_database(database.url, table="t"))
        project.write("in.csv", f"x\n{unchanged}\n")
        project.run()
        project.write("in.csv", f"x\n{changed}\n")
        project.assert_run_fails("in.csv:2", changed)
        assert database.read_rows("t") == [(float(unchanged),)]


@mysql_group
def test_json_number_that_mysql_would_round_stops_the_run(project, mysql):
    mysql.execute_sql("CREATE TABLE t (id int PRIMARY KEY, x JSON)")
    project.write("in.jsonl", [{"id": 1, "x": {"n": 0.1, "s": "9" * 30}}])
    project.write_workflow(read_files("in.jsonl", columns={"x": "JSON"}), write_database(mysql.url, table="t")).run()
    project.write("in.jsonl", [{"id": 1, "x": {"n": 10**29 + 1}}])
    project.assert_run_fails("in.jsonl:1", str(10**29 + 1))
    assert json.loads(mysql.read_rows("t")[0][1]) == {"n": 0.1, "s": "9" * 30}


@mysql_group
def test_merge_where_mysql_requires_primary_keys(project, mysql):
    project.write_workflow(read_files("in.csv"), write_database(mysql.url, "merge", table="t", key="id"))
    for content in ("id,n\n1,1\n2,1\n", "id,n\n2,2\n3,2\n"):
        project.write("in.csv", content)
        project.run()
    assert (mysql.read_rows("t"), mysql.list_tables()) == ([(1, 1), (2, 2), (3, 2)], ["t"])


@mysql_group
def test_mysql_vector_is_read_and_loaded(project, mysql):
    mysql.execute_sql(
        "CREATE TABLE t (id int PRIMARY KEY, v VECTOR(2))", "INSERT INTO t VALUES (1, TO_VECTOR('[0.1, 2]'))"
    )
    project.write_workflow(read_database(mysql.url, tables="t"), write_database(mysql.url, table="copy")).run()
    assert mysql.execute_sql("SELECT hex(v) FROM copy") == mysql.execute_sql("SELECT hex(v) FROM t")
    project.write("in.jsonl", [{"id": 2, "v": [0.5, 1.5]}])
    project.write_workflow(read_files("in.jsonl"), write_database(mysql.url, table="t")).run()
    assert project.write_workflow(read_database(mysql.url, tables="t")).collect() == [{"id": 2, "v": [0.5, 1.5]}]


@mysql_group
def test_zoned_time_after_2038_loads_into_a_new_mysql_table(project, mysql):
    project.write("in.csv", "id,at\n1,2040-01-01T02:00:00+02:00\n")
    project.write_workflow(read_files("in.csv"), write_database(mysql.url, "merge", table="t", key="id")).run()
    assert mysql.read_rows("t") == [(1, dt.datetime(2040, 1, 1))]


def test_server_settings_change_no_result(project):
    with servers.start_mariadb("--max-error-count=0") as port:
        database = Database.mariadb(port)
        database.execute_sql("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
        database.execute_sql("SET GLOBAL sql_select_limit = 2")
        assert len(project.write_workflow(read_database(database.url)).collect()) == 3
        project.write("in.csv", "id\n3\n4\n")
        project.write_workflow(
            read_files("in.csv"), write_database(database.url, "append", table="t")
        ).assert_run_fails("Duplicate")
        assert database.execute_sql("SELECT count(*) FROM t") == [(3,)]


@pytest.mark.parametrize(
    ("server", "column_type"),
    [
        ("mariadb", "varchar(9)"),
        ("sqlite", "TEXT COLLATE NOCASE"),
        ("duckdb", "TEXT COLLATE NOCASE"),
        ("postgres", "citext"),
    ],
)
def test_merge_key_that_matches_only_by_collation(project, request, server, column_type):
    database = request.getfixturevalue(server)
    if server == "postgres":
        database.execute_sql("CREATE EXTENSION citext")
    database.execute_sql(f"CREATE TABLE t (code {column_type} PRIMARY KEY, n int)", "INSERT INTO t VALUES ('aB3', 1)")
    project.write("in.csv", "code,n\nAb3,2\n")
    project.write_workflow(read_files("in.csv"), write_database(database.url, "merge", table="t")).assert_run_fails(
        "aB3", "Ab3", "key_match: collation"
    )
    assert database.read_rows("t") == [("aB3", 1)]
    project.write_workflow(
        read_files("in.csv"), write_database(database.url, "merge", table="t", key_match="collation")
    ).run()
    assert database.read_rows("t") == [("Ab3", 2)]


@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_trigger_that_routes_rows_to_a_child_table_stops_the_run(project, postgres, mode):
    postgres.execute_sql(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (1), (2)",
        "CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql "
        "AS 'BEGIN INSERT INTO child VALUES (NEW.*); RETURN NULL; END'",
        "CREATE TRIGGER route BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION route()",
    )
    project.write("in.csv", "id\n1\n2\n")
    project.write_workflow(read_files("in.csv"), write_database(postgres.url, mode, table="t")).assert_run_fails(
        "trigger"
    )
    assert postgres.read_rows("t") == [(1,), (2,)]


def test_generated_column_must_equal_the_input(project, database):
    storage = "VIRTUAL" if database.kind == "duckdb" else "STORED"
    database.execute_sql(f"CREATE TABLE t (id int PRIMARY KEY, doubled int GENERATED ALWAYS AS (id * 2) {storage})")
    project.write("in.csv", "id,doubled\n1,2\n")
    project.write_workflow(read_files("in.csv"), write_database(database.url, table="t")).run()
    project.write("in.csv", "id,doubled\n2,5\n")
    project.assert_run_fails('"doubled"')
    assert database.read_rows("t") == [(1, 2)]


def test_report_lists_what_was_committed_before_a_commit_failed(project, monkeypatch):
    project.write("in.csv", "n\n1\n")
    sinks = [write_database(f"sqlite:///{name}.db", name=name, table="t") for name in ("first", "second")]
    project.write_workflow(read_files("in.csv"), *sinks).run()
    project.write("in.csv", "n\n2\n")
    commit = SqlAlchemyConnection.commit

    def commit_to_full_disk(connection):
        if connection.url.file_path.endswith("second.db"):
            raise sqlite3.OperationalError("database or disk is full")
        commit(connection)

    with monkeypatch.context() as patch:
        patch.setattr(SqlAlchemyConnection, "commit", commit_to_full_disk)
        report = project.run_with_report(code=1)
    assert (report["published"], [output["published"] for output in report["outputs"]]) == (True, [True, False])
    project.run()
    assert [Database.file("sqlite", project / f"{name}.db").read_rows("t") for name in ("first", "second")] == [
        [(2,)]
    ] * 2


@pytest.mark.parametrize("target", ["out.csv", "out.jsonl", "sqlite"])
@pytest.mark.parametrize(
    ("server", "value", "column_type"),
    [
        ("postgres", "202401-01-05", "date"),
        ("postgres", "202401-01-05 01:02:03", "timestamp"),
        ("postgres", "0044-03-15 BC", "date"),
        ("postgres", "infinity", "timestamptz"),
        ("postgres", "24:00:00", "time"),
        ("duckdb", "24:00:00", "time"),
        ("duckdb", "infinity", "date"),
        ("duckdb", "-infinity", "timestamp"),
        ("duckdb", "202401-01-05", "date"),
    ],
)
def test_temporal_limit_is_exact_or_stops(project, request, sqlite, server, value, column_type, target):
    database = request.getfixturevalue(server)
    database.execute_sql(f"CREATE TABLE t AS SELECT '{value}'::{column_type} AS x")
    project.write_workflow(
        read_database(database.url), write_database(sqlite.url) if target == "sqlite" else write_files(target)
    )
    result = project.invoke("run", project.file)
    if result.exit_code:
        assert '"x"' in result.stderr
        assert "unexpected" not in result.stderr
    else:
        ((stored,),) = (
            sqlite.read_rows("t") if target == "sqlite" else [row.values() for row in project.read_output_rows(target)]
        )
        stored = {"-0043-03-15": "0044-03-15 BC"}.get(stored, stored)  # ISO 8601 has a year 0.
        assert database.execute_sql(f"SELECT x = '{stored}'::{column_type} FROM t") == [(True,)]


@pytest.mark.parametrize(
    ("column_type", "changed", "unchanged"),
    [
        ("daterange", "[2027-01-01 10:30,2027-02-01)", "[2027-01-01,infinity)"),
        ("daterange", "[today,)", '["0044-03-15 BC",)'),
        ("datemultirange", "{[2027-01-01,2027-01-02),[2028-01-01T10:30,)}", "{[2027-01-01,2027-01-02),[2028-01-01,)}"),
        ("daterange[]", ["[2027-01-01 10:30,)"], ["empty", None, "(,2027-01-01)"]),
        ("tsrange", "[2027-01-01 10:30+02,)", '["2027-01-01 10:30:00.000001",)'),
        ("tsrange", "[2027-01-01 10:30:00.0000001,)", "empty"),
        ("tstzrange", "[2027-01-01 10:30,)", '["2027-01-01 10:30:00+00",)'),
        ("tstzmultirange", "{[2027-01-01T10:30:00.0000001Z,)}", "{}"),
        ("timerange", "[10:30+02,)", "[10:30:00,11:00:00)"),
    ],
)
def test_range_bound_that_postgres_would_change_stops_the_run(project, postgres, column_type, changed, unchanged):
    postgres.execute_sql("CREATE TYPE timerange AS RANGE (subtype = time)", f"CREATE TABLE t (x {column_type})")
    project.write("in.jsonl", [{"x": unchanged}])
    project.write_workflow(read_files("in.jsonl"), write_database(postgres.url, table="t")).run()
    project.write("in.jsonl", [{"x": changed}])
    project.assert_run_fails("in.jsonl:1", '"x"', column_type)
    assert project.write_workflow(read_database(postgres.url)).collect() == [{"x": unchanged}]


@pytest.mark.parametrize("column_type", ["DATE", "DATETIME", "TIMESTAMP(3)", "TIME", "STRING"])
def test_text_that_sqlite_would_store_as_a_number_stops_the_run(project, sqlite, duckdb, column_type):
    sqlite.execute_sql(f"CREATE TABLE t (x {column_type})")
    duckdb.execute_sql("CREATE TABLE t AS SELECT '20270101' AS x")
    project.write("in.csv", "x\n20270101\n")
    project.write("in.jsonl", [{"x": "20270101"}])
    for reader in (read_files("in.csv"), read_files("in.jsonl"), read_database(duckdb.url)):
        project.write_workflow(reader, write_database(sqlite.url, table="t")).assert_run_fails(
            '"x"', "20270101", "as a number"
        )
    assert sqlite.read_rows("t") == []


def test_sqlite_date_column_takes_numbers_and_formatted_dates(project, sqlite):
    sqlite.execute_sql("CREATE TABLE t (x DATE)")
    project.write("in.csv", "x\n20270101\n")
    project.write("in.jsonl", [{"x": 1930000000}])
    for reader, expected in (
        (read_files("in.csv", date_format="%Y%m%d"), "2027-01-01"),
        (read_files("in.csv", columns={"x": "BIGINT"}), 20270101),
        (read_files("in.jsonl"), 1930000000),
    ):
        project.write_workflow(reader, write_database(sqlite.url, table="t")).run()
        assert sqlite.read_rows("t") == [(expected,)]


@pytest.mark.parametrize(
    ("server", "column_type"),
    [("postgres", "jsonb"), ("postgres", "jsonb[]"), pytest.param("mysql", "JSON", marks=mysql_group)],
)
def test_repeated_json_key_stops_the_run(project, request, server, column_type):
    database = request.getfixturevalue(server)
    database.execute_sql(f"CREATE TABLE t (id int PRIMARY KEY, x {column_type})")
    project.write_workflow(read_files("in.jsonl", columns={"x": "JSON"}), write_database(database.url, table="t"))
    valid_line = '{"id": 1, "x": [{"a": {"a": "\\u003a"}}, {"a": ":"}]}\n'
    project.write("in.jsonl", valid_line)
    project.run()
    for document in ('{"a": 1, "a": 2}', '{"b": [{"a": 1, "\\u0061": "\\u003a"}]}'):
        project.write("in.jsonl", valid_line + f'{{"id": 2, "x": [{document}]}}\n')
        project.assert_run_fails("in.jsonl:2", 'key "a"')
    assert database.execute_sql("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_json_stored_as_text_keeps_a_repeated_key(project, request, server):
    database = request.getfixturevalue(server)
    database.execute_sql("CREATE TABLE t (x JSON)")
    project.write("in.jsonl", '{"x": {"a":1,"a":2}}\n')
    project.write_workflow(read_files("in.jsonl", columns={"x": "JSON"}), write_database(database.url, table="t")).run()
    assert database.execute_sql("SELECT concat(x, '') FROM t") == [('{"a":1,"a":2}',)]
