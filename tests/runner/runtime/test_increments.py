"""For any division of the input into increments, the destination equals that of one full run, or the run fails."""

import datetime as dt
import shutil
from contextlib import closing

import pytest

from tests.clients import Database, create_unique_name
from tests.project import PASS_THROUGH_FILTER, create_action, read_database, read_files, write_database, write_files
from tests.runner.runtime import format_1_scenarios


def read_row_versions(project):
    return sorted((row["id"], row["n"]) for row in project.read_output_rows("out/*"))


def test_future_timestamp_does_not_hide_later_rows(project, database):
    def format_now():
        return f"'{dt.datetime.now(dt.UTC):%Y-%m-%d %H:%M:%S}'"

    column_type = "DATETIME" if database.kind == "mariadb" else "TIMESTAMP"
    database.execute_sql(f"CREATE TABLE t (id int PRIMARY KEY, n int, updated_at {column_type})")
    database.execute_sql("INSERT INTO t VALUES (1, 0, '2099-01-01 00:00:00'), (2, 0, '2020-01-01 00:00:00')")
    source = read_database(database.url, tables="t", incremental={"cursor": "updated_at"})
    project.write_workflow(source, write_files("out", mode="append", format="jsonl")).run()
    database.execute_sql(
        f"INSERT INTO t VALUES (3, 0, {format_now()})", f"UPDATE t SET n = 1, updated_at = {format_now()} WHERE id = 2"
    )
    for _ in range(2):
        project.run()
        assert read_row_versions(project) == [(1, 0), (2, 0), (2, 1), (3, 0)]


@pytest.mark.parametrize(("server", "id_type"), [("postgres", "serial"), ("mariadb", "int AUTO_INCREMENT")])
def test_late_commit_of_a_serial_id_is_read_by_the_next_run(project, request, server, id_type):
    database = request.getfixturevalue(server)
    database.execute_sql(f"CREATE TABLE t (id {id_type} PRIMARY KEY, n int)")
    project.write_workflow(
        read_database(database.url, incremental={"cursor": "id"}), write_files("out", mode="append", format="jsonl")
    )
    with closing(database.connect()) as slow_writer:
        for statement in ("BEGIN", "INSERT INTO t (n) VALUES (1)"):
            slow_writer.cursor().execute(statement)
        database.execute_sql("INSERT INTO t (n) VALUES (2)")
        project.run()
        slow_writer.cursor().execute("COMMIT")
    for _ in range(2):
        project.run()
        assert [row["id"] for row in project.read_output_rows("out/*")] == [2, 1]


def test_cursor_glob_applies_unless_an_exact_table_name_overrides_it(project, sqlite):
    sqlite.execute_sql(
        "CREATE TABLE a (id int)", "CREATE TABLE b (n int)", "INSERT INTO a VALUES (1)", "INSERT INTO b VALUES (1)"
    )
    source = read_database(sqlite.url, incremental={"cursor": {"*": "n", "a": "id"}})
    project.write_workflow(source, write_files("out", mode="append", format="jsonl")).run()
    sqlite.execute_sql("INSERT INTO a VALUES (2)", "INSERT INTO b VALUES (2)")
    project.run()
    assert project.read_output_rows("out/*") == [{"id": 1}, {"id": 2}, {"n": 1}, {"n": 2}]


def create_bucket_source(bucket, **config):
    return create_action("object_store_source", "read", "store", path=f"{bucket.url}/in", incremental=True, **config)


def test_moved_file_is_not_appended_again_but_a_copy_is(project, bucket):
    bucket.put_object("in/a.csv", "id\n1\n")
    source = create_bucket_source(bucket, combine="all.csv")
    project.write_workflow(
        source, PASS_THROUGH_FILTER, write_files("out", mode="append"), connections=bucket.connections
    )
    project.run()
    bucket.put_object("in/done/a.csv", "id\n1\n")
    bucket.fs.rm(f"{bucket.root}/in/a.csv")
    project.run()
    assert project.read_output_rows("out/*") == [{"id": "1"}]
    bucket.put_object("in/again/a.csv", "id\n1\n")
    project.run()
    assert project.read_output_rows("out/*") == [{"id": "1"}] * 2


def test_object_with_changed_metadata_is_not_read_again(project, bucket):
    bucket.put_object("in/a.csv", "id\n1\n")
    source = create_bucket_source(bucket, combine="all.csv")
    project.write_workflow(
        source, PASS_THROUGH_FILTER, write_files("out", mode="append"), connections=bucket.connections
    )
    project.run()
    if bucket.url.startswith("az"):
        bucket.fs.setxattrs(f"{bucket.root}/in/a.csv", reviewed="yes")
    else:  # Uploading the same content also changes the object's modification time and generation.
        bucket.put_object("in/a.csv", "id\n1\n")
    project.run()
    assert project.read_output_rows("out/*") == [{"id": "1"}]


@pytest.mark.parametrize("is_outdated", [False, True])
def test_lost_state_stops_an_append_to_a_table(project, database, tmp_path, is_outdated):
    project.write("in/1.csv", "id\n1\n")
    project.write_workflow(
        read_files("in", combine="t", incremental=True), write_database(database.url, "append", table="t")
    )
    project.run()
    shutil.copytree(project / ".runner", tmp_path / "backup")
    project.write("in/2.csv", "id\n2\n")
    project.run()
    shutil.rmtree(project / ".runner")
    if is_outdated:
        shutil.copytree(tmp_path / "backup", project / ".runner")
    project.assert_run_fails("would be doubled")
    assert database.read_rows("t") == [(1,), (2,)]
    database.execute_sql("DELETE FROM t")
    project.run("--full-refresh")
    project.run()
    assert database.read_rows("t") == [(1,), (2,)]


def test_lost_state_stops_an_append_to_files(project, bucket):
    project.write("in/1.csv", "id\n1\n")
    sink = create_action("object_store_sink", "write", "store", path=f"{bucket.url}/out", mode="append")
    project.write_workflow(read_files("in", combine="t.csv", incremental=True), sink, connections=bucket.connections)
    project.run()
    shutil.rmtree(project / ".runner")
    project.assert_run_fails("would be doubled")
    assert len(bucket.list_names()) == 1


def test_merge_of_files_with_different_columns_keeps_stored_values(project, database):
    project.write("in/1.csv", "id,qty,amount\n2,1,10\n")
    source = read_files("in", combine="t", incremental=True)
    project.write_workflow(source, write_database(database.url, "merge", table="t", key="id")).run()
    project.write("in/2.csv", "id,qty\n2,5\n")
    project.write("in/3.csv", "id,qty,amount\n3,1,30\n")
    project.assert_run_fails('"amount"', "NULL")
    assert database.read_rows("t") == [(2, 1, 10)]


@pytest.mark.parametrize(
    "action", [create_action("dedupe", key="id"), create_action("check", checks=[{"unique": ["id"]}])]
)
@pytest.mark.parametrize("sink", [write_files("out", mode="append"), write_database("sqlite:///out.db", "append")])
def test_uniqueness_rule_before_an_incremental_append_is_rejected(project, action, sink):
    project.write("in/1.csv", "id\n1\n")
    project.write_workflow(read_files("in", combine="t.csv", incremental=True), action, sink)
    project.assert_run_fails("per_increment", "mode: merge")
    assert not project.read_output_rows("out/*")


def test_query_over_a_source_without_new_rows_is_skipped(project, sqlite):
    project.write("a/1.csv", "n\n5\n7\n")
    project.write("b/1.csv", "id\n1\n")
    queries = [
        {"name": "total", "query": "SELECT 1 AS id, count(*) AS row_count, sum(n) AS total FROM a"},
        {"name": "ids", "query": "SELECT id FROM b"},
    ]
    project.write_workflow(
        *(read_files(name, name, combine=name, incremental=True) for name in "ab"),
        create_action("sql", input=["a", "b"], queries=queries, per_increment=True),
        write_database(sqlite.url, "merge", key="id"),
    ).run()
    project.write("b/2.csv", "id\n2\n")
    project.run()
    assert (sqlite.read_rows("total"), sqlite.read_rows("ids")) == ([(1, 2, 12)], [(1,), (2,)])


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_files_of_one_source_are_loaded_into_one_table(project, sqlite, mode):
    project.write("in/1.csv", "id,n\n1,1\n")
    config = {"key": "id"} if mode == "merge" else {}
    project.write_workflow(read_files("in", incremental=True), write_database(sqlite.url, mode, table="t", **config))
    project.run()
    project.write("in/2.csv", "id,n\n2,2\n")
    project.write("in/3.csv", "n,id\n3,4\n")
    project.run()
    assert sqlite.read_rows("t") == [(1, 1), (2, 2), (4, 3)]


@pytest.mark.parametrize("selection", [{"tables": "t"}, {"queries": [{"name": "t", "query": "SELECT * FROM t"}]}])
def test_future_date_does_not_disable_the_lookback(project, database, selection):
    today = dt.datetime.now(dt.timezone(dt.timedelta(hours=-12))).date()
    database.execute_sql("CREATE TABLE t (id int PRIMARY KEY, n int, day date)")
    database.execute_sql(f"INSERT INTO t VALUES (1, 0, '{today}'), (2, 0, '2099-01-01')")
    source = read_database(database.url, **selection, incremental={"cursor": "day"})
    project.write_workflow(source, write_files("out", mode="append", format="jsonl")).run()
    database.execute_sql("UPDATE t SET n = 1 WHERE id = 1", f"INSERT INTO t VALUES (3, 0, '{today}')")
    project.run()
    assert read_row_versions(project) == [(1, 0), (1, 1), (2, 0), (3, 0)]


def test_params_with_separate_state_append_to_one_schema(project, sqlite):
    source = read_files("<< params.region >>", combine="t", incremental=True)
    sink = write_database(sqlite.url, "append", table="<< params.region >>")
    project.write_workflow(source, sink, params={"region": None})
    for number, region in enumerate("abab"):
        project.write(f"{region}/{number}.csv", f"id\n{number}\n")
        project.run("-p", f"region={region}", "--state", project / f"state-{region}")
    assert (sqlite.read_rows("a"), sqlite.read_rows("b")) == ([(0,), (2,)], [(1,), (3,)])


def test_role_with_only_the_insert_privilege_can_append(project, postgres):
    role = create_unique_name()
    postgres.execute_sql(f"CREATE ROLE {role} LOGIN PASSWORD 'dummy-password'", "CREATE TABLE t (id int)")
    postgres.execute_sql(f"GRANT INSERT ON t TO {role}", f"GRANT CREATE ON SCHEMA public TO {role}")
    url = postgres.url.replace("admin@", f"{role}:dummy-password@")
    project.write_workflow(read_files("in", combine="t", incremental=True), write_database(url, "append", table="t"))
    for number in range(2):
        project.write(f"in/{number}.csv", f"id\n{number}\n")
        project.run("-v")
    assert postgres.read_rows("t") == [(0,), (1,)]


def test_edited_source_path_does_not_append_its_files_again(project, sqlite):
    def write_workflow_with_path(path):
        return project.write_workflow(
            read_files(path, combine="t", incremental=True), write_database(sqlite.url, "append")
        )

    project.write("in/a.csv", "id\n1\n")
    project.write("other/a.csv", "id\n2\n")
    write_workflow_with_path("in").run()
    write_workflow_with_path("in/*.csv").assert_run_fails("would be doubled")
    write_workflow_with_path("other").run()
    assert sqlite.read_rows("t") == [(1,), (2,)]


def run_lookback_workflow(project, sqlite, mode, key="PRIMARY KEY"):
    """Run an incremental workflow on two rows that are within the lookback, and return the destination database."""
    sqlite.execute_sql(f"CREATE TABLE t (id int {key}, version int, n int, extra int)")
    sqlite.execute_sql("INSERT INTO t VALUES (1, 5, 1, 7), (2, 5, 2, 7)")
    destination = Database.file("sqlite", project / "out.db")
    sink = write_database(destination.url, mode, **({"key": "id"} if mode == "merge" else {}))
    project.write_workflow(
        read_database(sqlite.url, incremental={"cursor": "version"}), create_action("select", fields=["id", "n"]), sink
    )
    project.run()
    return destination


DROP_COLUMN = ["ALTER TABLE t DROP COLUMN extra"]
RETYPE_COLUMN = [*DROP_COLUMN, "ALTER TABLE t ADD COLUMN extra text DEFAULT '7'"]
ADD_COLUMN = ["ALTER TABLE t ADD COLUMN added int DEFAULT 1"]


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize("statements", [DROP_COLUMN, RETYPE_COLUMN])
def test_update_within_the_lookback_is_detected_after_a_column_change(project, sqlite, statements, mode):
    destination = run_lookback_workflow(project, sqlite, mode)
    sqlite.execute_sql(*statements, "UPDATE t SET n = 3 - n")
    if mode == "append":
        project.assert_run_fails("would be doubled", "dropped or retyped")
        assert destination.read_rows("t") == [(1, 1), (2, 2)]
    else:
        project.run()
        assert destination.read_rows("t") == [(1, 2), (2, 1)]


@pytest.mark.parametrize("statements", [DROP_COLUMN, RETYPE_COLUMN, ADD_COLUMN])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_append_continues_after_a_column_change_without_updates(project, sqlite, statements, key):
    destination = run_lookback_workflow(project, sqlite, "append", key)
    sqlite.execute_sql(*statements, "INSERT INTO t (id, version, n) VALUES (3, 6, 3)")
    project.run()
    assert destination.read_rows("t") == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("is_column_added", [True, False])
def test_column_change_before_the_upgrade_repeats_no_rows(project, is_column_added):
    format_1_scenarios.restore_snapshot(project, "cursors")
    format_1_scenarios.create_cursor_tables(project, 3)
    alteration = "ADD COLUMN added INT DEFAULT 1" if is_column_added else "ALTER COLUMN n TYPE VARCHAR"
    Database.file("duckdb", project / "origin.duckdb").execute_sql(f"ALTER TABLE t0 {alteration}")
    if is_column_added:
        project.run()
    else:
        project.assert_run_fails("would be doubled", "version 0.3")
    assert [row["n"] for row in project.read_output_rows("out/t0-*")] == ([0, 1, 2] if is_column_added else [0, 1])


@pytest.mark.parametrize("mode", ["append", "merge"])
def test_update_does_not_hide_a_late_row_in_a_table_without_a_key(project, sqlite, mode):
    destination = run_lookback_workflow(project, sqlite, mode, key="")
    sqlite.execute_sql("UPDATE t SET version = 6 WHERE id = 2")
    project.run()
    sqlite.execute_sql("UPDATE t SET version = 7 WHERE id = 1", "INSERT INTO t VALUES (3, 5, 3, 7)")
    if mode == "append":
        project.assert_run_fails("would be doubled", "primary key")
    else:
        project.run()
        assert destination.read_rows("t") == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("has_schema_mark", [False, True])
def test_lost_state_is_detected_after_an_append_to_another_table(project, database, has_schema_mark):
    project.write("in/a.csv", "id\n1\n")
    project.write_workflow(read_files("in", incremental=True), write_database(database.url, "append")).run()
    if has_schema_mark:
        ((key, _),) = database.read_rows("_runner_commits")
        database.execute_sql(f"UPDATE _runner_commits SET workflow = '{key.partition(':')[0]}'")
    shutil.rmtree(project / ".runner")
    (project / "in/a.csv").unlink()
    project.write("in/b.csv", "id\n2\n")
    project.run()
    project.write("in/a.csv", "id\n1\n")
    project.assert_run_fails("would be doubled")
    assert database.read_rows("a_csv") == [(1,)]


@pytest.mark.parametrize("names", [["b", "a"], ["b", "c", "a"], ["9", "10", "a"], ["b1", "a2"]])
def test_dedupe_and_merge_of_files_equal_a_full_run(project, sqlite, names):
    source = read_files("in", combine="t", incremental=True)
    dedupe = create_action("dedupe", key="id", keep="last")
    project.write_workflow(source, dedupe, write_database(sqlite.url, "merge", key="id"))
    for index, name in enumerate(names):
        project.write(f"in/{name}.csv", f"id,n\n{index // 2},{index}\n5,{index}\n")
        project.run()
    incremental_rows = sqlite.read_rows("t")
    project.run("--full-refresh")
    assert incremental_rows == sqlite.read_rows("t")


def test_dedupe_of_an_incremental_table_needs_its_primary_key(project, sqlite):
    def write_dedupe_workflow(**config):
        source = read_database(sqlite.url, tables="t", incremental={"cursor": "version"})
        sink = write_database(sqlite.url, "merge", table="latest", key=config["key"])
        return project.write_workflow(source, create_action("dedupe", keep="last", **config), sink)

    sqlite.execute_sql(
        "CREATE TABLE t (id int PRIMARY KEY, customer int, version int)", "INSERT INTO t VALUES (1, 1, 1)"
    )
    write_dedupe_workflow(key="customer").assert_run_fails("no defined order", "per_increment")
    write_dedupe_workflow(key="id").run()


def test_archived_file_does_not_override_a_later_one(project, sqlite):
    source = read_files("in", combine="t", incremental=True)
    dedupe = create_action("dedupe", key="id", keep="last")
    old_path = project.write("in/orders_1.csv", "id,n\n1,1\n")
    project.write_workflow(source, dedupe, write_database(sqlite.url, "merge", key="id")).run()
    (project / "in/processed").mkdir()
    old_path.rename(project / "in/processed/orders_1.csv")
    project.write("in/orders_2.csv", "id,n\n1,2\n")
    for arguments in ([], ["--full-refresh"]):
        project.run(*arguments)
        assert sqlite.read_rows("t") == [(1, 2)]
