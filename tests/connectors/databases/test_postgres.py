import datetime as dt
from contextlib import closing
from decimal import Decimal
from uuid import UUID

import pytest

import runner
from tests.clients import Database, create_unique_name
from tests.project import (
    PASS_THROUGH_FILTER,
    create_action,
    read_database,
    read_files,
    wait_until,
    write_database,
    write_files,
)
from tests.servers import find_free_port

UID = "00000000-0000-0000-0000-00000000002a"
VALUES = {
    "text[]": """{"a,b",NULL,"NULL","","q\\"\\\\"}""",
    "uuid[]": f"{{{UID}}}",
    "mood": "so so",
    "mood[]": '{"so so"}',
    "positive": "5",
    "jsonb": "null",
    "json": '{"a": 1.10,\n "b": 123456789012345678901234567890}',
    "jsonb[]": '{"null",NULL,"[1]"}',
    "numeric": "123456789012345678901234567890123456789012345.000000000001",
    "numeric(8,3)[]": "{1.500}",
    "numeric(60,2)": "1" * 50 + ".01",
    "interval": "1 year 2 mons -3 days 04:05:06.000007",
    "timestamptz": "2031-03-01 10:00:00.000001+02",
    "timestamp(0)[]": '{"2031-03-01 10:00:00"}',
    "timetz": "10:00:00+02",
    "int[][]": "{{1,2},{3,NULL}}",
    "int4range": "[1,5)",
    "float8": "NaN",
    "float4[]": "{-Infinity,0.1}",
    "bytea": "\\x00ff5c",
    "bytea[]": '{"\\\\x00"}',
    "char(3)": "a",
    "inet": "10.0.0.1/8",
    "money": "1234.56",
    "bit(3)": "101",
    "uuid": UID,
}


@pytest.fixture
def other_database(postgres_port):
    return Database.postgres(postgres_port)


@pytest.fixture
def typed_database(postgres):
    postgres.execute_sql("CREATE TYPE mood AS ENUM ('ok', 'so so')", "CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    postgres.execute_sql("CREATE TABLE t (id int, " + ", ".join(f'"{name}" {name}' for name in VALUES) + ")")
    postgres.execute_sql(
        "INSERT INTO t VALUES (1, " + ", ".join(f"$${value}$$" for value in VALUES.values()) + ")",
        "INSERT INTO t (id) VALUES (2)",
    )
    return postgres


def test_every_type_is_copied_exactly(project, typed_database, other_database):
    for mode in ("replace", "replace", "merge"):
        project.write_workflow(
            read_database(typed_database.url),
            write_database(other_database.url, mode, **({"key": "id"} if mode == "merge" else {})),
        ).run()
        assert other_database.execute_sql("SELECT t::text FROM t ORDER BY id") == typed_database.execute_sql(
            "SELECT t::text FROM t ORDER BY id"
        )
    types = (
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass "
        "AND attname <> 'positive' ORDER BY attnum"
    )
    assert other_database.execute_sql(types) == typed_database.execute_sql(types)


def test_arrays_are_lists_in_files(project, typed_database):
    select_action = create_action("select", fields=["text[]", "uuid[]", "mood", "jsonb", "int[][]"])
    project.write_workflow(
        read_database(typed_database.url), select_action, write_files("out.parquet"), write_files("out.jsonl", "json")
    ).run()
    first = {
        "text[]": ["a,b", None, "NULL", "", 'q"\\'],
        "uuid[]": [UID],
        "mood": "so so",
        "jsonb": None,
        "int[][]": [[1, 2], [3, None]],
    }
    assert project.read_output_rows("out.jsonl")[0] == first
    assert project.read_output_rows("out.parquet") == [
        {**first, "uuid[]": [UUID(UID)], "jsonb": "null"},
        dict.fromkeys(first),
    ]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("numeric(8,3)", "NaN"),
        ("date", "infinity"),
        ("date", "-infinity"),
        ("timestamptz", "infinity"),
        ("timestamp[]", "{-infinity}"),
        ("time", "24:00"),
        ("int[]", "{{1},{2}}"),
        ("int[]", "[0:1]={1,2}"),
    ],
)
def test_error_for_an_unrepresentable_value_names_table_key_and_column(project, postgres, column, value):
    postgres.execute_sql(
        f"CREATE TABLE t (id int PRIMARY KEY, x {column})", f"INSERT INTO t VALUES (1, NULL), (2, '{value}')"
    )
    project.write_workflow(read_database(postgres.url), write_files("out", format="parquet")).assert_run_fails(
        'table "t", id = 2: column "x"'
    )
    assert project.write_workflow(
        read_database(postgres.url), create_action("select", fields="id"), write_files("out")
    ).run()


def test_plain_numeric_becomes_a_decimal(project, postgres):
    project.write_workflow(read_database(postgres.url, queries=[{"name": "q", "query": "VALUES (1.5), (0.125)"}]))
    assert project.collect() == [{"column1": Decimal("1.5")}, {"column1": Decimal("0.125")}]


def test_names_that_collide_after_truncation_stop_the_run(project, postgres):
    first, second = ("x" * 63 + suffix for suffix in "ab")
    project.write("in.jsonl", [{first: 1, second: 2}])
    project.write_workflow(read_files("in.jsonl"), write_database(postgres.url)).assert_run_fails(
        first, second, '"rename"'
    )
    assert postgres.list_tables() == []


def test_ranges_share_one_snapshot_and_partitions_are_read_once(project, postgres, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "8KB")
    postgres.execute_sql(
        "CREATE TABLE a (id int) PARTITION BY HASH (id)",
        *(f"CREATE TABLE a{n} PARTITION OF a FOR VALUES WITH (MODULUS 2, REMAINDER {n})" for n in (0, 1)),
        "CREATE TABLE b (id int)",
        "CREATE TABLE c () INHERITS (b)",
        "INSERT INTO a SELECT generate_series(1, 20000)",
        "INSERT INTO c VALUES (0)",
    )
    rows = runner.load(project.write_workflow(read_database(postgres.url)).file).rows()
    first = next(rows)
    postgres.execute_sql("DELETE FROM a", "INSERT INTO b VALUES (-1)")
    assert sorted(row["id"] for row in (first, *rows)) == list(range(20_001))
    wait_until(
        lambda: (
            postgres.execute_sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()") == [(1,)]
        )
    )


def test_workers_read_a_large_table(project, postgres):
    postgres.execute_sql("CREATE TABLE t AS SELECT n, repeat('x', 200) AS pad FROM generate_series(1, 150000) n")
    assert project.write_workflow(read_database(postgres.url), write_files("out.parquet")).start_run().wait() == 0
    assert [row["n"] for row in project.read_output_rows("out.parquet")] == list(range(1, 150_001))


def test_only_required_columns_are_selected_and_replace_keeps_grants(project, postgres):
    role = create_unique_name()
    postgres.execute_sql(
        "CREATE TABLE t (id int, secret int)",
        f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss/w:rd'",
        f"GRANT SELECT (id), INSERT, DELETE ON t TO {role}",
    )
    url = postgres.url.replace("postgresql://admin", f"postgres://{role}:p@ss/w:rd")
    project.write("in.csv", "id,secret\n1,2\n")
    for sink_url in (postgres.url, postgres.url, url):
        project.write_workflow(read_files("in.csv"), write_database(sink_url, table="t")).run()
    assert project.write_workflow(read_database(url), create_action("select", fields="id")).collect() == [{"id": 1}]
    project.write_workflow(read_database(url), PASS_THROUGH_FILTER, write_files("out")).assert_run_fails(
        "permission denied"
    )


@pytest.mark.parametrize("password", ["canary-p@ss/77", "canary-p%40ss%2F77", "canary%zz", "x@canary?y"])
@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_wrong_password_is_redacted_everywhere(project, request, kind, password):
    url = (
        request.getfixturevalue(kind).url.replace("admin@", f"nobody:{password}@").replace("root@", f"root:{password}@")
    )
    project.write_workflow(read_database(url), write_files("out"))
    assert len(project.assert_run_fails("cannot connect").splitlines()) == 1
    stderr = project.start_run("-v", "--report", project / "r.json", "--report", project / "r.html").communicate()[1]
    written_texts = [
        path.read_text() for path in project.directory.rglob("*.*") if path.is_file() and path != project.file
    ]
    assert "Traceback" in stderr
    assert not any("canary" in text for text in (stderr, *written_texts))


def test_refused_connection_is_reported_in_one_line(project):
    stderr = project.write_workflow(
        read_database(f"postgresql://x@127.0.0.1:{find_free_port()}/db"), write_files("out")
    ).assert_run_fails("Connection refused")
    assert len(stderr.splitlines()) == 1


@pytest.mark.parametrize("interruption", ["kill the run", "terminate the connection"])
def test_interrupted_load_changes_nothing(project, postgres, interruption):
    postgres.execute_sql(
        "CREATE TABLE t (id int NOT NULL)",
        "INSERT INTO t VALUES (1), (2), (3)",
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); "
        "RETURN NEW; END'",
        "CREATE TRIGGER pause BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 8) EXECUTE FUNCTION pause()",
    )
    project.write("in.csv", "id\n7\n8\n")
    with closing(postgres.connect()) as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        process = project.write_workflow(read_files("in.csv"), write_database(postgres.url, table="t")).start_run()
        ((pid,),) = wait_until(
            lambda: postgres.execute_sql(
                "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
            )
        )
        if interruption == "kill the run":
            process.kill()
        else:
            postgres.execute_sql(f"SELECT pg_terminate_backend({pid})")
        assert len(process.communicate()[1].splitlines()) == (interruption != "kill the run")
    assert postgres.read_rows("t") == [(1,), (2,), (3,)]
    project.run()
    assert postgres.read_rows("t") == [(7,), (8,)]


def test_pg8000_reads_and_loads_through_sqlalchemy(project, postgres):
    url = postgres.url.replace("postgresql", "postgresql+pg8000")
    project.write("in.csv", "id,at,price\n1,2031-03-01 10:00:00,12345678901234567890.5\n2,,\n")
    project.write_workflow(read_files("in.csv"), write_database(url, "merge", table="t", key="id")).run()
    project.run()
    rows = [(1, dt.datetime(2031, 3, 1, 10), Decimal("12345678901234567890.5")), (2, None, None)]
    assert (postgres.read_rows("t"), postgres.list_tables()) == (rows, ["t"])
    project.write_workflow(
        read_database(url, tables="t", queries=[{"name": "q", "query": "SELECT * FROM t WHERE id < << 3 >>"}])
    )
    assert [tuple(row.values()) for row in project.collect()] == rows * 2


@pytest.mark.parametrize(
    "definition",
    [
        ["CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text)"],
        ["CREATE TABLE t (id int, v text) PARTITION BY RANGE (id)", "CREATE TABLE rest PARTITION OF t DEFAULT"],
        ["CREATE TABLE t (id int, v text)", "CREATE RULE tell AS ON UPDATE TO t DO ALSO NOTIFY changed"],
    ],
    ids=["identity", "partitioned", "rule"],
)
def test_merge_supports_identity_columns_partitions_and_rules(project, postgres, definition):
    postgres.execute_sql(*definition, "INSERT INTO t OVERRIDING SYSTEM VALUE VALUES (1, 'a'), (2, 'b')")
    project.write("in.csv", "id,v\n2,B\n3,C\n")
    project.write_workflow(read_files("in.csv"), write_database(postgres.url, "merge", table="t", key="id")).run()
    assert postgres.execute_sql("SELECT * FROM t ORDER BY id") == [(1, "a"), (2, "B"), (3, "C")]


def test_merge_does_not_change_an_inheriting_table(project, postgres):
    postgres.execute_sql(
        "CREATE TABLE t (id int, v text)", "CREATE TABLE c () INHERITS (t)", "INSERT INTO c VALUES (1, 'a')"
    )
    project.write("in.csv", "id,v\n1,A\n")
    project.write_workflow(read_files("in.csv"), write_database(postgres.url, "merge", table="t", key="id")).run()
    assert (postgres.execute_sql("SELECT * FROM ONLY t"), postgres.read_rows("c")) == ([(1, "A")], [(1, "a")])


@pytest.fixture
def large_database(postgres, monkeypatch):
    """A database whose table is large enough to be read while it is loaded."""
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "4096")
    postgres.execute_sql(
        "CREATE TABLE t (id int PRIMARY KEY, note varchar(40) NOT NULL, day date, amount numeric(9,2))",
        "INSERT INTO t SELECT n, md5(n::text), '2031-03-01', n / 4.0 FROM generate_series(1, 5000) n",
        "DELETE FROM t WHERE id < 700",
    )
    return postgres


@pytest.mark.parametrize("mode", ["replace", "merge"])
def test_large_table_is_not_spilled(project, large_database, postgres_port, mode):
    other_database = Database.postgres(postgres_port)
    for extra_actions in ([], [create_action("object_store_sink", input="read", path="out")]):
        report = project.write_workflow(
            read_database(large_database.url), write_database(other_database.url, mode), *extra_actions
        ).run_with_report()
        assert [action["rows_out"] for action in report["actions"][:2]] == [4301, 4301]
        assert report["spilled_bytes"] == 0
        assert other_database.read_rows("t") == large_database.read_rows("t")
    assert other_database.execute_sql("SELECT attnotnull, atttypmod FROM pg_attribute WHERE attname = 'note'") == [
        (True, 44)
    ]


def test_late_error_in_a_large_table_loads_nothing(project, large_database, postgres_port):
    other_database = Database.postgres(postgres_port)
    project.write_workflow(read_database(large_database.url), write_database(other_database.url)).run()
    previous_rows = other_database.read_rows("t")
    large_database.execute_sql("INSERT INTO t VALUES (9999, '', 'infinity', 0)")
    project.assert_run_fails('action "read"', "id = 9999")
    assert other_database.read_rows("t") == previous_rows
    connection_count_query = (
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    wait_until(lambda: large_database.execute_sql(connection_count_query) == [(0,)])


def test_large_table_does_not_block_a_sink_in_its_database(project, large_database):
    large_database.execute_sql("CREATE TABLE copy (LIKE t, FOREIGN KEY (id) REFERENCES t)")
    alias = large_database.url.replace("127.0.0.1", "127.1")
    project.write_workflow(read_database(large_database.url, tables="t"), write_database(alias, table="copy")).run()
    assert large_database.read_rows("copy") == large_database.read_rows("t")
