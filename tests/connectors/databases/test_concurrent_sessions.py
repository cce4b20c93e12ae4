"""A reader sees a table's old rows or its new ones, whatever other sessions do."""

from contextlib import closing

import pytest

from connectors.databases.postgres.reader import PostgresReader
from connectors.databases.transaction import Transaction
from tests import servers
from tests.clients import Database, create_unique_name
from tests.project import Project, read_database, read_files, wait_until, write_database, write_files


def create_project(directory, *actions):
    directory.mkdir()
    return Project(directory).write_workflow(*actions)


def count_lock_waits(postgres):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    return postgres.execute_sql(query)[0][0]


@pytest.mark.parametrize("source_config", [{"tables": "t"}, {"queries": [{"name": "t", "query": "SELECT * FROM t"}]}])
def test_export_during_a_replace_has_the_old_rows_or_the_new(project, postgres, tmp_path, monkeypatch, source_config):
    postgres.execute_sql("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)")
    export = create_project(tmp_path / "export", read_database(postgres.url, **source_config), write_files("t.jsonl"))
    processes, commit = [], Transaction.commit

    def commit_during_export(transaction):
        processes.append(export.start_run())
        wait_until(lambda: count_lock_waits(postgres) or processes[0].poll() is not None)
        commit(transaction)

    monkeypatch.setattr(Transaction, "commit", commit_during_export)
    project.write("in.csv", "n\n2\n")
    project.write_workflow(read_files("in.csv"), write_database(postgres.url, table="t")).run()
    assert processes[0].wait() == 0, processes[0].stderr.read()
    assert export.read_output_rows("t.jsonl") in ([{"n": 1}], [{"n": 2}])


@pytest.mark.parametrize(
    "definition",
    ["(n int)", "(n int PRIMARY KEY)", "(n int) PARTITION BY LIST (n); CREATE TABLE p PARTITION OF t DEFAULT"],
)
def test_older_snapshot_sees_the_old_rows_or_the_new(project, postgres, definition):
    postgres.execute_sql(f"CREATE TABLE t {definition}", "INSERT INTO t VALUES (1)")
    project.write("in.csv", "n\n2\n")
    with closing(postgres.connect()) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        project.write_workflow(read_files("in.csv"), write_database(postgres.url, table="t")).run()
        assert reader.execute("SELECT * FROM t").fetchall() in ([(1,)], [(2,)])


def test_replace_of_a_locked_table_names_the_session_and_times_out(project, postgres, monkeypatch):
    monkeypatch.setenv("RUNNER_LOCK_TIMEOUT", "2")
    postgres.execute_sql("CREATE TABLE t (n int)", "INSERT INTO t VALUES (1)")
    project.write("in.csv", "n\n2\n")
    with closing(postgres.connect()) as holder:
        holder.execute("BEGIN; SELECT * FROM t")
        process = project.write_workflow(read_files("in.csv"), write_database(postgres.url, table="t")).start_run()
        wait_until(lambda: count_lock_waits(postgres))
        assert postgres.execute_sql("SET lock_timeout = '10s'", "SELECT * FROM t") == [(1,)]
        stderr = process.communicate(timeout=60)[1]
        assert f'waiting for a lock on "t", held by session {holder.info.backend_pid}' in stderr
    assert (process.returncode, "RUNNER_LOCK_TIMEOUT" in stderr, postgres.read_rows("t")) == (1, True, [(1,)])


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_concurrent_merges_leave_one_row_for_each_key(project, tmp_path, monkeypatch, request, server):
    database = request.getfixturevalue(server)
    database.execute_sql("CREATE TABLE t (id int, n int)")
    merge = write_database(database.url, "merge", table="t", key="id")
    other = create_project(tmp_path / "other", read_files("in.csv"), merge)
    other.write("in.csv", "id,n\n2,2\n3,2\n")
    processes, commit = [], Transaction.commit

    def is_other_waiting():
        if server == "postgres":
            return database.execute_sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory'")
        return database.execute_sql(
            "SELECT 1 FROM information_schema.processlist WHERE db = database() AND state = 'User lock'"
        )

    def commit_after_other_merge(transaction):
        processes.append(other.start_run())
        wait_until(lambda: is_other_waiting() or processes[0].poll() is not None)
        commit(transaction)

    monkeypatch.setattr(Transaction, "commit", commit_after_other_merge)
    project.write("in.csv", "id,n\n1,1\n2,1\n")
    project.write_workflow(read_files("in.csv"), merge).run()
    assert processes[0].wait() == 0, processes[0].stderr.read()
    assert database.read_rows("t") == [(1, 1), (2, 2), (3, 2)]


def create_role(postgres, options=""):
    """Return the database's URL for a new role that may read the table `t`."""
    role = create_unique_name()
    postgres.execute_sql(
        f"CREATE ROLE {role} LOGIN PASSWORD 'dummy-password' {options}", f"GRANT SELECT ON t TO {role}"
    )
    return postgres.url.replace("admin@", f"{role}:dummy-password@")


@pytest.mark.parametrize("driver", ["postgresql", "postgresql+pg8000"])
def test_row_security_stops_a_read_unless_it_is_accepted(project, postgres, driver):
    postgres.execute_sql("CREATE TABLE t AS SELECT generate_series(1, 3) n", "ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    postgres.execute_sql("CREATE POLICY p ON t USING (n = 1)")
    url = create_role(postgres).replace("postgresql", driver)
    project.write_workflow(read_database(url), write_files("t.jsonl")).assert_run_fails("row-level security")
    project.write_workflow(read_database(url, row_security=True), write_files("t.jsonl")).run()
    assert project.read_output_rows("t.jsonl") == [{"n": 1}]


def create_large_table(database):
    database.execute_sql(
        "CREATE TABLE t AS SELECT n, repeat('x', 200) pad FROM generate_series(1, 150000) n", "ANALYZE t"
    )


@pytest.mark.parametrize("source_config", [{}, {"max_connections": 2}])
def test_read_uses_no_more_connections_than_the_role_allows(project, postgres, source_config):
    create_large_table(postgres)
    project.write_workflow(
        read_database(create_role(postgres, "CONNECTION LIMIT 2"), **source_config), write_files("t.parquet")
    ).run()
    assert [row["n"] for row in project.read_output_rows("t.parquet")] == list(range(1, 150_001))


def test_all_connections_of_a_read_go_to_one_host(project, postgres, postgres_port):
    name = postgres.url.rpartition("/")[2]
    with servers.start_postgres("fsync=off") as other_port:
        other = Database.postgres(other_port)
        other.execute_sql(f"CREATE DATABASE {name}")
        other_url = f"postgresql://admin@127.0.0.1:{other_port}/{name}"
        create_large_table(postgres)
        project.write_workflow(read_database(postgres.url), write_database(other_url)).run()
        url = f"postgresql://admin@127.0.0.1:{postgres_port},127.0.0.1:{other_port}/{name}"
        for query in ("", *["?load_balance_hosts=random"] * 3):
            assert (
                project.write_workflow(read_database(url + query), write_files("t.parquet")).run_with_report()[
                    "outputs"
                ][0]["rows"]
                == 150_000
            )


@pytest.mark.parametrize("driver", ["postgresql", "postgresql+pg8000", "mariadb"])
def test_read_of_a_locked_table_times_out(project, request, monkeypatch, driver):
    monkeypatch.setenv("RUNNER_LOCK_TIMEOUT", "1")
    database = request.getfixturevalue("mariadb" if driver == "mariadb" else "postgres")
    database.execute_sql("CREATE TABLE t (n int)")
    project.write_workflow(read_database(database.url.replace("postgresql", driver)), write_files("t.jsonl"))
    with closing(database.connect()) as holder:
        holder.cursor().execute("LOCK TABLE t WRITE" if driver == "mariadb" else "BEGIN; LOCK TABLE t")
        process = project.start_run()
        stderr = process.communicate(timeout=15)[1]
    assert (process.returncode, "RUNNER_LOCK_TIMEOUT" in stderr) == (1, True), stderr


def test_read_that_queues_behind_a_lock_request_times_out(project, postgres, monkeypatch):
    """The request waits for the source's first connection, and the source's second connection for the request."""
    monkeypatch.setenv("RUNNER_LOCK_TIMEOUT", "1")
    postgres.execute_sql("CREATE TABLE t AS SELECT 1 AS n")
    lock_scans = PostgresReader.lock_scans

    def lock_before_other_session(reader, scans):
        is_readable = lock_scans(reader, scans)
        other.pgconn.send_query(b"SET lock_timeout = '10s'; ALTER TABLE t ADD extra int")
        wait_until(lambda: count_lock_waits(postgres))
        return is_readable

    monkeypatch.setattr(PostgresReader, "lock_scans", lock_before_other_session)
    with closing(postgres.connect()) as other:
        project.write_workflow(read_database(postgres.url), write_files("t.jsonl")).assert_run_fails(
            "RUNNER_LOCK_TIMEOUT"
        )


def count_alter_statements(database):
    return int(database.execute_sql("SHOW GLOBAL STATUS LIKE 'Com_alter_table'")[0][1])


@pytest.mark.parametrize("mode", ["replace", "append", "merge"])
def test_mariadb_adds_columns_only_at_the_commit(project, sqlite, mode):
    with servers.start_mariadb() as port:  # No other test changes the statement counter of this server.
        database = Database.mariadb(port)
        database.execute_sql("CREATE TABLE t (id int PRIMARY KEY CHECK (id < 9))", "INSERT INTO t VALUES (1)")
        sqlite.execute_sql("CREATE TABLE t (id INTEGER CHECK (id < 5), x REAL)")
        alter_count = count_alter_statements(database)
        project.write_workflow(
            read_files("in.csv", columns={"x": "DOUBLE"}),
            write_database(database.url, mode, table="t", add_columns=True),
            write_database(database.url, mode, "create", table="created", **({"key": "id"} if mode == "merge" else {})),
            write_database(sqlite.url, name="check", table="t"),
        )
        for row, expected in (("9,1.5", "CONSTRAINT"), ("2,NaN", "MySQL cannot hold NaN"), ("5,1.5", "CHECK")):
            project.write("in.csv", f"id,x\n{row}\n")
            project.assert_run_fails(expected)
        project.write("in.csv", "id,x\n2,1.5\n")
        project.run("--dry-run")
        assert (count_alter_statements(database), database.list_tables()) == (alter_count, ["t"])
        project.run()
        retained_rows = [] if mode == "replace" else [(1, None)]
        assert database.read_rows("t") == [*retained_rows, (2, 1.5)]
        assert database.read_rows("created") == [(2, 1.5)]


@pytest.mark.xdist_group("mysql")
def test_mysql_adds_the_merge_key_and_only_column(project, mysql):
    mysql.execute_sql("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    project.write("in.csv", "code\na\n")
    project.write_workflow(
        read_files("in.csv"), write_database(mysql.url, "merge", table="t", key="code", add_columns=True)
    ).run()
    assert (mysql.read_rows("t"), mysql.list_tables()) == ([(1, None), (2, "a")], ["t"])
