import datetime as dt
import gc
import subprocess
import sys

import pyarrow as pa
import pytest

import runner
from tests import servers
from tests.clients import Database
from tests.project import create_action, read_database, read_files, write_database, write_files

COLUMNS = (
    "big BIGINT UNSIGNED, tiny TINYINT(1), f FLOAT, d DOUBLE, span TIME(6), bits BIT(9), j JSON, e ENUM('a', 'b'), "
    "raw BLOB, y YEAR"
)
ROWS = """(18000000000000000001, 0, 1234567, 0.30000000000000004, '100:00:00', 257, '{"a": 1.10}', 'b', x'00ff', 2031),
    (0, 1, NULL, NULL, '-01:00:00.5', NULL, NULL, NULL, NULL, NULL), (1, 5, 0.1, 0, NULL, 0, 'null', 'a', '', NULL),
    (2, -2, 0, 0, NULL, 0, NULL, NULL, NULL, NULL)"""


def require_c_extension():
    if sys.version_info >= (3, 15):
        pytest.skip("mysql-connector-python has no C extension for Python 3.15")


@pytest.fixture(params=["false", "true"])
def typed_database(mariadb, request):
    """With the driver's C extension, and without."""
    if request.param == "false":
        require_c_extension()
    mariadb.url += f"?use_pure={request.param}"
    mariadb.execute_sql(f"CREATE TABLE t ({COLUMNS})", f"INSERT INTO t VALUES {ROWS}")
    return mariadb


def test_mariadb_types_are_copied_exactly(project, typed_database, mariadb_port, postgres):
    copy = Database.mariadb(mariadb_port)
    project.write_workflow(
        read_database(typed_database.url),
        write_database(copy.url),
        write_database(postgres.url, name="pg"),
        write_files("out.parquet", "file"),
    ).run()
    assert copy.read_rows("t") == typed_database.read_rows("t")
    rows = project.read_output_rows("out.parquet")
    assert list(rows[0].values()) == [
        18000000000000000001,
        0,
        1234567,
        0.1 + 0.2,
        dt.timedelta(hours=100),
        257,
        '{"a": 1.10}',
        "b",
        b"\0\xff",
        2031,
    ]
    assert [row["tiny"] for row in rows] == [0, 1, 5, -2]
    assert postgres.execute_sql("SELECT big, span FROM t WHERE tiny IN (0, 1) ORDER BY tiny") == [
        (18000000000000000001, dt.timedelta(hours=100)),
        (0, -dt.timedelta(seconds=3600.5)),
    ]


def test_mariadb_query_results_are_exact_or_stop_the_run(project, typed_database):
    project.write_workflow(
        read_database(
            typed_database.url,
            queries=[{"name": "q", "query": "SELECT big, raw, e, big / 4 AS quarter, NULL AS nothing FROM t"}],
        )
    )
    assert [str(value) for value in project.collect()[0].values()] == [
        "18000000000000000001",
        "b'\\x00\\xff'",
        "b",
        "4500000000000000000.2500",
        "None",
    ]
    project.write_workflow(
        read_database(typed_database.url, queries=[{"name": "q", "query": "SELECT f FROM t"}]), write_files("out")
    ).assert_run_fails("CAST(f AS DOUBLE)")


def test_mariadb_is_loaded_with_insert_if_load_data_is_disabled(project, typed_database):
    with servers.start_mariadb("--local-infile=0") as port:
        copy = Database.mariadb(port)
        project.write_workflow(read_database(typed_database.url), write_database(copy.url)).run()
        assert copy.read_rows("t") == typed_database.read_rows("t")


def test_zero_date_stops_the_run_and_names_its_row(project, mariadb):
    mariadb.execute_sql(
        "CREATE TABLE t (id INT PRIMARY KEY, day DATETIME)", "INSERT INTO t VALUES (1, '2031-03-01'), (2, '0000-00-00')"
    )
    project.write_workflow(read_database(mariadb.url), write_files("out")).assert_run_fails(
        'table "t", id = 2: column "day"', "zero date"
    )


@pytest.mark.parametrize("is_gc_enabled", [True, False])
def test_failed_read_restores_the_garbage_collector_state(project, mariadb, is_gc_enabled, request):
    mariadb.execute_sql("CREATE TABLE t (day DATETIME)", "INSERT INTO t VALUES ('0000-00-00')")
    request.addfinalizer(gc.enable)
    if not is_gc_enabled:
        gc.disable()
    with pytest.raises(runner.RunnerError, match="zero date"):
        project.write_workflow(read_database(mariadb.url)).collect()
    assert gc.isenabled() == is_gc_enabled


def test_table_without_transactions_is_rejected(project, mariadb):
    mariadb.execute_sql("CREATE TABLE t (id INT) ENGINE = MyISAM", "INSERT INTO t VALUES (1)")
    project.write("in.csv", "id\n2\n")
    project.write_workflow(read_files("in.csv"), write_database(mariadb.url, table="t")).assert_run_fails("MyISAM")
    assert mariadb.read_rows("t") == [(1,)]


@pytest.mark.parametrize("database", ["sqlite", "mariadb"], indirect=True)
def test_nan_is_not_turned_into_null(project, database):
    project.write("in.parquet", pa.table({"x": [1.0, float("nan")]}))
    project.write_workflow(read_files("in.parquet"), write_database(database.url, table="t")).assert_run_fails(
        "row 2", '"t"', 'column "x"', "NaN"
    )
    assert database.list_tables() == []


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_all_tables_are_read_from_one_snapshot(project, database):
    if database.kind == "sqlite":
        database.execute_sql("PRAGMA journal_mode = wal")
    database.execute_sql(
        "CREATE TABLE a (id INT)",
        "CREATE TABLE b (id INT)",
        "INSERT INTO a VALUES (1)",
    )
    rows = runner.load(project.write_workflow(read_database(database.url)).file).rows()
    assert next(rows) == {"id": 1}
    database.execute_sql("INSERT INTO b VALUES (2)")
    assert list(rows) == []


def test_sqlite_columns_with_mixed_types_are_copied_exactly(project, sqlite, tmp_path):
    sqlite.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, anything, price NUMERIC(5,2), at DATETIME, ok BOOLEAN)",
        "INSERT INTO t VALUES (1, 9007199254740993, 1, '2031-03-01T10:00', 1), (2, '7', 0.30000000000000004, "
        "1930000000, 0), (3, 0.1, 'n/a', NULL, NULL)",
    )
    copy = Database.file("sqlite", tmp_path / "copy.db")
    project.write_workflow(read_database(sqlite.url), write_database(copy.url)).run()
    assert repr(copy.read_rows("t")) == repr(sqlite.read_rows("t"))
    assert [(row["anything"], row["ok"]) for row in project.collect("read")] == [
        (9007199254740993, True),
        ("7", False),
        (0.1, None),
    ]
    sqlite.execute_sql("CREATE TABLE u (id INTEGER PRIMARY KEY, n INTEGER)", "INSERT INTO u VALUES (1, 1), (2, 2.5)")
    project.assert_run_fails('table "u", id = 2: column "n"', "CAST")


def test_failed_run_leaves_no_database_file(project):
    project.write_workflow(read_database("sqlite:///missing.db"), write_files("out")).assert_run_fails(
        "there is no database file"
    )
    project.write("in.parquet", pa.table({"x": [float("nan")]}))
    project.write_workflow(read_files("in.parquet"), write_database("sqlite:///new/directory/out.db")).assert_run_fails(
        "NaN"
    )
    assert sorted(path.name for path in project.directory.iterdir()) == [".runner", "in.parquet", "workflow.yaml"]


def test_mariadb_streams_through_the_c_extension(project, mariadb):
    require_c_extension()
    mariadb.execute_sql("CREATE TABLE t AS SELECT seq, repeat('x', 4000) AS text FROM seq_1_to_100000")
    script = (
        "import runner; print(sum(1 for _ in runner.load('workflow.yaml').rows()));"
        "import mysql.connector; print(mysql.connector.HAVE_CEXT, open('/proc/self/status').read())"
    )
    project.write_workflow(read_database(mariadb.url))
    count, has_c_extension, *status = subprocess.check_output(
        [sys.executable, "-c", script], cwd=project.directory
    ).split()
    assert (count, has_c_extension) == (b"100000", b"True")
    assert int(status[status.index(b"VmHWM:") + 1]) < 350_000


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_is_read_in_ranges_of_one_snapshot(project, sqlite, monkeypatch, journal):
    """The step tries to change rows that have not been read yet."""
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "640")
    ids = [-(2**63), *(n**3 for n in range(-50, 50)), 2**63 - 1]
    sqlite.execute_sql(f"PRAGMA journal_mode = {journal}", "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, pad BLOB)")
    sqlite.execute_sql(*(f"INSERT INTO t VALUES ({n}, 'old', zeroblob(100000))" for n in ids))
    code = f"""
        import subprocess, sys
        def f(row):
            if row["id"] == -(2**63):
                change = "import sqlite3; sqlite3.connect({sqlite.url[10:]!r}, 0).executescript('UPDATE t SET v = 1')"
                subprocess.run([sys.executable, "-c", change], capture_output=True)
            return row
    """
    project.write_code("steps.py", code)
    step = create_action("flat_map", function="steps.py:f", schema={"id": "BIGINT", "v": "TEXT"})
    project.write_workflow(read_database(sqlite.url), step, write_files("out.jsonl")).run()
    assert project.read_output_rows("out.jsonl") == [{"id": n, "v": "old"} for n in ids]


def test_sqlite_names_a_row_in_a_later_range(project, sqlite, any_block_size):
    sqlite.execute_sql(
        "CREATE TABLE t (n INTEGER)", "INSERT INTO t VALUES (1), (2), (3), (4), ('x')", "DELETE FROM t WHERE n = 2"
    )
    project.write_workflow(read_database(sqlite.url), write_files("out.jsonl")).assert_run_fails('table "t", row 4')


@pytest.mark.parametrize(("declared", "values"), [("BLOB", "(x'00'), ('x')"), ("DATE", "(x'00'), (x'01')")])
def test_sqlite_column_that_mixes_bytes_with_another_type_stops_the_run(
    project, sqlite, any_block_size, declared, values
):
    sqlite.execute_sql(f"CREATE TABLE t (v {declared})", f"INSERT INTO t VALUES {values}")
    project.write_workflow(read_database(sqlite.url), write_files("out.jsonl")).assert_run_fails(
        "is not of the kind of its column"
    )


def test_sqlite_stores_times_and_long_fractions_exactly(project, sqlite):
    sqlite.execute_sql("CREATE TABLE t (at TIME, moment DATETIME)")
    sink = write_database(sqlite.url, "append", table="t", add_columns=True)
    project.write_workflow(read_files("in.csv", decimal=",", columns={"x": "DECIMAL(38,18)"}), sink)
    for fraction in ("5", "123456789012345678"):
        project.write("in.csv", f"at;moment;x\n12:30:00;2026-01-01 10:00;1,{fraction}\n")
        project.run()
    assert sqlite.execute_sql("SELECT * FROM t")[1] == ("12:30:00", "2026-01-01 10:00", "1.123456789012345678")
    project.write("in.csv", "at;moment;x\n12:30:00;2026-01-01 99:99;1\n")
    project.assert_run_fails("in.csv:2", "99:99")
