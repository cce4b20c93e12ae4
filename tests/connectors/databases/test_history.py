"""`mode: scd2`."""

import datetime as dt

import pyarrow as pa

from tests.connectors.databases.test_mirror import ALL_DATABASES, create_rows, run_and_count, write_load
from tests.project import read_database, read_files, write_database


def read_versions(database, table="t"):
    """Return the id, the value and the period of each version, with the times in UTC."""

    def parse_time(text):
        time = text and dt.datetime.fromisoformat(text.strip())
        return time and time.replace(tzinfo=time.tzinfo or dt.UTC)

    rows = database.execute_sql(
        f"SELECT id, v, CAST(_valid_from AS CHAR(40)), CAST(_valid_to AS CHAR(40)) FROM {table} "
        "ORDER BY id, _valid_from"
    )
    return [(key, value, parse_time(start), parse_time(end)) for key, value, start, end in rows]


@ALL_DATABASES
def test_versions_are_added_closed_and_reopened(project, database):
    times = []
    for rows, expected in (
        ([(1, "a"), (2, "b"), (3, None)], [3, 0, 0, 0]),
        ([(1, "A"), (3, None), (4, "d")], [1, 1, 1, 1]),
        ([(1, "A"), (3, None), (4, "d")], [0, 0, 0, 3]),
        ([(1, "a"), (2, "b"), (3, None), (4, "d")], [1, 1, 0, 2]),
        ([], [0, 0, 4, 0]),
    ):
        config = {} if times else {"key": "id"}
        report = write_load(project, database, create_rows(*rows), "scd2", allow_empty=True, **config).run_with_report()
        assert [report["outputs"][0][name] for name in ("inserted", "updated", "deleted", "unchanged")] == expected
        times.append(dt.datetime.strptime(report["run_id"].partition("-")[0], "%Y%m%dT%H%M%S%f%z"))
    first, second, _, fourth, fifth = times
    assert read_versions(database) == [
        (1, "a", first, second),
        (1, "A", second, fourth),
        (1, "a", fourth, fifth),
        (2, "b", first, second),
        (2, "b", fourth, fifth),
        (3, None, first, fifth),
        (4, "d", second, fifth),
    ]
    assert database.list_tables() == ["t"]


def test_new_version_follows_a_version_from_a_faster_clock(project, database):
    write_load(project, database, create_rows((1, "a")), "scd2", key="id").run()
    database.execute_sql("UPDATE t SET _valid_from = '2100-01-01 00:00:00'")
    write_load(project, database, create_rows((1, "b")), "scd2", add_columns=True).run()
    ((_, _, start, end), current) = read_versions(database)
    assert (end - start, current) == (dt.timedelta(microseconds=1), (1, "b", end, None))
    rows = create_rows((1, "b", 5), names=("id", "v", "n"))
    assert run_and_count(write_load(project, database, rows, "scd2", add_columns=True)) == (0, 1, 0, 0)
    assert database.execute_sql("SELECT v, n FROM t ORDER BY _valid_from") == [("a", None), ("b", None), ("b", 5)]


def test_increment_closes_no_absent_row(project, sqlite):
    project.write_workflow(
        read_files("days/*.jsonl", incremental=True), write_database(sqlite.url, "scd2", table="t", key="id")
    )
    for day, rows in enumerate(([(1, "a"), (2, "b")], [(2, "c")])):
        project.write(f"days/{day}.jsonl", create_rows(*rows))
        project.run()
    assert [(value, end is None) for _, value, _, end in read_versions(sqlite)] == [
        ("a", True),
        ("b", False),
        ("c", True),
    ]


def test_keys_of_a_source_database_allow_versions(project, sqlite, postgres):
    sqlite.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT UNIQUE)",
        "CREATE TABLE child (id INTEGER PRIMARY KEY, v TEXT REFERENCES t (v))",
        "CREATE TABLE empty (id INTEGER PRIMARY KEY, v TEXT)",
        "INSERT INTO t VALUES (1, 'a')",
        "INSERT INTO child VALUES (1, 'a')",
    )
    project.write_workflow(read_database(sqlite.url), write_database(postgres.url, "scd2", schema="history")).run()
    sqlite.execute_sql("UPDATE t SET id = 2", "UPDATE child SET v = NULL")
    project.run()
    assert [len(read_versions(postgres, f"history.{table}")) for table in ("t", "child", "empty")] == [2, 2, 0]


def test_unsuitable_input_or_table_stops_the_run(project, sqlite):
    rows = create_rows((1, "a"), (2, "b"))
    write_load(project, sqlite, rows, "scd2").assert_run_fails('Set "key"')
    write_load(project, sqlite, [{"id": 1, "_valid_to": 1}], "scd2", key="id").assert_run_fails("Rename it")
    write_load(project, sqlite, rows, "scd2", key="id").run()
    write_load(project, sqlite, rows[:1], "scd2", max_delete=0).assert_run_fails("1 of its 2 rows")
    write_load(project, sqlite, pa.table({"id": pa.arange(0, 0)}), "scd2").assert_run_fails("allow_empty")
    sqlite.execute_sql("INSERT INTO t VALUES (1, 'x', '2000-01-01 00:00:00+00:00', NULL)")
    write_load(project, sqlite, rows, "scd2").assert_run_fails("duplicate key")
    for columns in ("", ", _valid_from, _valid_to"):
        sqlite.execute_sql("DROP TABLE t", f"CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT{columns})")
        write_load(project, sqlite, rows, "scd2", key="id", add_columns=True).assert_run_fails("Write to a new table")


def test_default_of_valid_to_does_not_close_a_new_version(project, postgres):
    postgres.execute_sql(
        "CREATE TABLE t (id INT, v TEXT, _valid_from TIMESTAMPTZ, _valid_to TIMESTAMPTZ DEFAULT '9999-01-01')"
    )
    write_load(project, postgres, create_rows((1, "a")), "scd2", key="id").run()
    assert run_and_count(project) == (0, 0, 0, 1)
    assert postgres.execute_sql("SELECT _valid_to FROM t") == [(None,)]
