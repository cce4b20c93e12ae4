"""`mode: mirror` from an incremental database source: the table equals what a full run would write."""

import pytest

from connectors.databases import key_bitmaps
from runner.actions.sinks import key_comparison
from runner.actions.sources import late_rows
from tests.clients import Database
from tests.project import (
    create_action,
    create_sql_action,
    filter_action,
    read_database,
    read_files,
    wait_until,
    write_database,
    write_files,
)

CHANGED_DEFINITION = "full: a column, an action or a value in an expression has changed"
MISSING_ROWS = "full: the destination lacks rows that have not changed"


@pytest.fixture
def source(tmp_path):
    return Database.file("sqlite", tmp_path / "source.db")


def create_items(database, keys=range(1, 7), key_type="BIGINT"):
    rows = ", ".join(f"({key!r}, {index}, {index})" for index, key in enumerate(keys, 1))
    database.execute_sql(
        f"CREATE TABLE items (id {key_type} PRIMARY KEY, amount INTEGER, version INTEGER)",
        f"INSERT INTO items VALUES {rows}",
    )


def write_mirror(project, source, destination, *transforms, cursor="version", **sink_config):
    return project.write_workflow(
        read_database(source.url, incremental={"cursor": cursor}),
        *transforms,
        write_database(destination.url, "mirror", **sink_config),
    )


def run_mirror(project, *arguments):
    """Run the workflow, and return the method, the loaded row count and the deleted row count of its only table."""
    (output,) = project.run_with_report(*arguments)["outputs"]
    return output["method"], output["rows"], output["deleted"]


def forbid_key_reads(monkeypatch):
    monkeypatch.delattr(key_comparison.KeyComparison, "compare_spills")


@pytest.mark.parametrize("is_source", [True, False], ids=["source", "destination"])
def test_integer_keys_are_compared_on_the_servers(project, database, source, is_source, monkeypatch):
    source, destination = (database, source) if is_source else (source, database)
    forbid_key_reads(monkeypatch)
    monkeypatch.setattr(key_bitmaps, "_KEYS_PER_QUERY", 100)
    create_items(source, [2**62 + offset for offset in range(200)])
    write_mirror(project, source, destination).run()
    deleted_keys = ", ".join(str(2**62 + offset) for offset in (0, 31, 32, 63, 64, 99, 100, 199))
    source.execute_sql(
        f"DELETE FROM items WHERE id IN ({deleted_keys})",
        f"UPDATE items SET id = {2**62 + 255}, version = 300 WHERE version = 2",
        "UPDATE items SET amount = 0, version = 300 WHERE version = 3",
    )
    assert run_mirror(project) == ("incremental", 2, 9)
    assert destination.read_rows("items") == source.read_rows("items")


@pytest.mark.parametrize("is_source", [True, False], ids=["source", "destination"])
def test_composite_keys_are_read_and_compared_exactly(project, database, source, is_source):
    source, destination = (database, source) if is_source else (source, database)
    source.execute_sql(
        "CREATE TABLE items (code VARCHAR(9), day DATE, price DECIMAL(5, 2), version INTEGER, "
        "PRIMARY KEY (code, day, price))",
        "INSERT INTO items VALUES ('a', '2030-01-01', 1.5, 1), ('a', '2030-01-02', 1.5, 2), "
        "('b', '2030-01-01', 2, 3), ('c', '2030-01-01', 2, 4)",
    )
    write_mirror(project, source, destination).run()
    source.execute_sql(
        "DELETE FROM items WHERE version = 1", "UPDATE items SET code = 'B', version = 5 WHERE code = 'b'"
    )
    assert run_mirror(project) == ("incremental", 1, 2)
    assert destination.execute_sql("SELECT code, version FROM items ORDER BY 2") == [("a", 2), ("c", 4), ("B", 5)]


@pytest.mark.parametrize("keys", [[-(2**63), -1, 0, 5], [1, 2**40, 2**50, 2**63 - 1], ["a", "A", "a ", ""]], ids=str)
def test_run_without_new_rows_finds_deletes(project, source, sqlite, keys):
    create_items(source, keys, "TEXT" if isinstance(keys[0], str) else "BIGINT")
    write_mirror(project, source, sqlite).run()
    assert run_mirror(project) == ("incremental", 0, 0)
    source.execute_sql("DELETE FROM items WHERE version = 2")
    assert run_mirror(project) == ("incremental", 0, 1)
    assert sqlite.read_rows("items") == source.read_rows("items")


def test_renamed_key_is_compared_on_the_servers(project, source, sqlite, monkeypatch):
    forbid_key_reads(monkeypatch)
    create_items(source)
    transforms = [
        create_action("select", rename={"id": "number"}),
        create_action("derive", fields={"amount": "amount * 2"}),
        create_action("rename", columns={"prefix": "item_"}),
        create_action("select", fields="item_number,item_amount"),
    ]
    write_mirror(project, source, sqlite, *transforms).run()
    source.execute_sql("DELETE FROM items WHERE id > 3", "UPDATE items SET amount = 9, version = 9 WHERE id = 1")
    assert run_mirror(project) == ("incremental", 1, 3)
    assert sqlite.read_rows("items") == [(1, 18), (2, 4), (3, 6)]


def test_rows_enter_and_leave_a_filter_under_a_derived_key(project, source, sqlite):
    create_items(source)
    transforms = [filter_action("amount > 2"), create_action("derive", fields={"id": "id + 1"})]
    write_mirror(project, source, sqlite, *transforms).run()
    source.execute_sql("UPDATE items SET amount = 7 - amount, version = 9 WHERE id IN (1, 6)")
    assert run_mirror(project) == ("incremental", 1, 1)
    assert sqlite.read_rows("items") == [(2, 6, 9), (4, 3, 3), (5, 4, 4), (6, 5, 5)]


@pytest.mark.parametrize("transforms", [[], [filter_action("true")]], ids=["bitmaps", "keys"])
@pytest.mark.parametrize(
    ("statement", "method"),
    [
        ("DELETE FROM items WHERE id = 2", MISSING_ROWS),
        ("DELETE FROM items", MISSING_ROWS),
        ("DROP TABLE items", "full: the destination table is missing"),
        ("ALTER TABLE items DROP COLUMN amount", 'full: the destination has no column "amount"'),
        ("INSERT INTO items VALUES (99, 0, 0)", "incremental"),
    ],
)
def test_changed_destination_is_repaired(project, source, sqlite, transforms, statement, method):
    create_items(source)
    write_mirror(project, source, sqlite, *transforms).run()
    sqlite.execute_sql(statement)
    assert run_mirror(project)[0] == method
    query = "SELECT id, amount, version FROM items ORDER BY 1"
    assert sqlite.execute_sql(query) == source.execute_sql(query)


def test_removed_database_file_is_created_again(project, source, duckdb, tmp_path):
    create_items(source)
    write_mirror(project, source, duckdb).run()
    (tmp_path / "test.duckdb").unlink()
    assert run_mirror(project) == ("full: the destination table is missing", 6, 0)
    assert duckdb.read_rows("items") == source.read_rows("items")


def test_old_rows_get_the_values_of_a_new_column(project, source, sqlite):
    create_items(source)
    write_mirror(project, source, sqlite).run()
    source.execute_sql("ALTER TABLE items ADD COLUMN label TEXT DEFAULT 'new'", "DELETE FROM items WHERE version = 6")
    assert run_mirror(project) == (CHANGED_DEFINITION, 5, 1)
    assert sqlite.read_rows("items") == source.read_rows("items")
    assert run_mirror(project) == ("incremental", 0, 0)


def test_retyped_column_is_read_again(project, postgres, sqlite):
    create_items(postgres)
    write_mirror(project, postgres, sqlite).run()
    postgres.execute_sql("ALTER TABLE items ALTER amount TYPE BIGINT USING amount * (id / 6 + 99) / 100")
    assert run_mirror(project) == (CHANGED_DEFINITION, 6, 0)
    assert sqlite.read_rows("items") == postgres.read_rows("items")


def test_changed_param_rewrites_all_rows_each_time_it_changes(project, source, sqlite):
    create_items(source, [1, 2])
    project.write_workflow(
        read_database(source.url, incremental={"cursor": "version"}),
        create_action("derive", fields={"amount": "amount * << params.factor >>"}),
        write_database(sqlite.url, "mirror"),
        params={"factor": 2},
    ).run()
    for factor, method in [(2, "incremental"), (3, CHANGED_DEFINITION), (2, CHANGED_DEFINITION)]:
        assert run_mirror(project, "--param", f"factor={factor}")[0] == method
        assert sqlite.read_rows("items") == [(1, factor, 1), (2, 2 * factor, 2)]


def test_expression_with_now_reads_all_rows(project, source, sqlite):
    create_items(source)
    write_mirror(project, source, sqlite, create_action("derive", fields={"loaded_at": "now()"})).run()
    first_times = sqlite.execute_sql("SELECT DISTINCT loaded_at FROM items")
    wait_until(lambda: run_mirror(project)[0] == CHANGED_DEFINITION)
    (second_time,) = sqlite.execute_sql("SELECT DISTINCT loaded_at FROM items")
    assert [second_time] > first_times


def test_check_sees_the_rows_that_a_changed_filter_admits(project, source, sqlite):
    create_items(source)
    check = create_action("check", checks=[{"expression": "amount > 1"}])
    write_mirror(project, source, sqlite, filter_action("id > 1"), check).run()
    write_mirror(project, source, sqlite, filter_action("id > 0"), check).assert_run_fails("amount > 1", code=3)
    assert len(sqlite.read_rows("items")) == 5


def test_dropped_column_of_an_expression_fails_the_run(project, source, sqlite):
    create_items(source)
    transforms = [create_action("derive", fields={"total": "amount + 1"}), create_action("select", fields="id,total")]
    write_mirror(project, source, sqlite, *transforms).run()
    rows = sqlite.read_rows("items")
    source.execute_sql("ALTER TABLE items DROP COLUMN amount")
    project.assert_run_fails('no field "amount"')
    assert sqlite.read_rows("items") == rows


def test_former_merge_is_compared_in_full_once(project, source, sqlite):
    create_items(source)
    read = read_database(source.url, incremental={"cursor": "version"})
    project.write_workflow(read, write_database(sqlite.url, "merge")).run()
    source.execute_sql("DELETE FROM items WHERE id = 1")
    assert run_mirror(write_mirror(project, source, sqlite)) == (CHANGED_DEFINITION, 5, 1)
    assert run_mirror(project) == ("incremental", 0, 0)


def test_whole_database_needs_only_a_cursor_glob(project, source, sqlite):
    create_items(source)
    source.execute_sql(
        "CREATE TABLE labels (id INTEGER PRIMARY KEY, label TEXT)",
        "INSERT INTO labels VALUES (1, 'a'), (2, 'b')",
        "CREATE TABLE events (kind TEXT, version INTEGER)",
        "INSERT INTO events VALUES ('a', 1), ('a', 1), ('b', 2)",
        "CREATE TABLE drafts (id INTEGER PRIMARY KEY, version INTEGER)",
    )
    write_mirror(project, source, sqlite, cursor={"*": "version"}).run()
    source.execute_sql(
        "UPDATE labels SET label = 'c' WHERE id = 1",
        "DELETE FROM events WHERE rowid = 1",
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, version INTEGER)",
        "INSERT INTO notes VALUES (1, 1)",
    )
    outputs = project.run_with_report()["outputs"]
    assert {output["destination"].split()[-1]: output["method"] for output in outputs} == {
        "drafts": "full: the source is read from the beginning",
        "events": "full: the rows have no key",
        "items": "incremental",
        "labels": "compared by key",
        "notes": "full: the source is read from the beginning",
    }
    assert sqlite.list_tables() == source.list_tables()
    for table in source.list_tables():
        assert sqlite.read_rows(table) == source.read_rows(table)


@pytest.mark.parametrize("cursor", ["verson", {"items": "verson"}], ids=str)
def test_misspelled_cursor_fails_the_run(project, source, sqlite, cursor):
    create_items(source)
    write_mirror(project, source, sqlite, cursor=cursor).assert_run_fails('no column "verson"', '"version"')


def test_cursor_glob_that_no_table_has_is_a_warning(project, source, sqlite):
    create_items(source)
    assert 'no table has the cursor "verson"' in write_mirror(project, source, sqlite, cursor={"*": "verson"}).run()
    assert sqlite.read_rows("items") == source.read_rows("items")


def test_rows_with_a_null_cursor_are_read_in_every_run(project, database, source):
    database.execute_sql(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, amount INTEGER, changed_at TIMESTAMP NULL)",
        "INSERT INTO items VALUES (1, 1, NULL), (2, 2, '2020-01-01 10:00:00'), (3, 3, '2020-01-02 10:00:00')",
    )
    write_mirror(project, database, source, cursor="changed_at").run()
    database.execute_sql("UPDATE items SET amount = 0, changed_at = NULL WHERE id < 3")
    assert run_mirror(project) == ("incremental", 2, 0)
    assert source.execute_sql("SELECT id, amount FROM items ORDER BY 1") == [(1, 0), (2, 0), (3, 3)]


def test_other_sink_of_the_source_gets_only_the_increment(project, source, sqlite):
    create_items(source)
    log = write_files("log", "log", format="jsonl", mode="append") | {"input": "read"}

    def write_workflow(factor):
        derive = create_action("derive", fields={"amount": f"amount * {factor}"})
        read = read_database(source.url, incremental={"cursor": "version"})
        return project.write_workflow(read, derive, write_database(sqlite.url, "mirror"), log)

    write_workflow(2).run()
    source.execute_sql("DELETE FROM items WHERE id > 4")
    assert run_mirror(project) == ("incremental", 0, 2)
    source.execute_sql("INSERT INTO items VALUES (7, 7, 7)")
    write_workflow(3).run()
    assert sqlite.read_rows("items") == [(key, 3 * key, key) for key in (1, 2, 3, 4, 7)]
    assert sorted(row["id"] for row in project.read_output_rows("log/**/*.jsonl")) == [1, 2, 3, 4, 5, 6, 7]
    source.execute_sql("UPDATE items SET version = NULL WHERE id = 1")
    project.assert_run_fails("no value in the cursor")


def test_repeated_key_across_runs_fails_as_in_a_full_run(project, source, sqlite):
    create_items(source)
    write_mirror(project, source, sqlite, create_action("select", exclude="id"), key="amount").run()
    rows = sqlite.read_rows("items")
    source.execute_sql("INSERT INTO items VALUES (7, 1, 7)")
    project.assert_run_fails("amount", "1")
    assert sqlite.read_rows("items") == rows


def test_query_is_mirrored_by_the_key_of_the_sink(project, postgres, sqlite):
    create_items(postgres)
    query = {"name": "items", "query": "SELECT * FROM items WHERE amount < 5"}
    project.write_workflow(
        read_database(postgres.url, queries=[query], incremental={"cursor": "version"}),
        write_database(sqlite.url, "mirror", key="id"),
    ).run()
    postgres.execute_sql("UPDATE items SET amount = 5 WHERE id = 1")
    assert run_mirror(project) == ("incremental", 0, 1)
    assert [row[0] for row in sqlite.read_rows("items")] == [2, 3, 4]


def test_mirror_into_another_schema_of_the_same_database(project, postgres):
    create_items(postgres)
    write_mirror(project, postgres, postgres, schema="replica").run()
    postgres.execute_sql("DELETE FROM items WHERE id = 1", "INSERT INTO items VALUES (7, 7, 7)")
    assert run_mirror(project) == ("incremental", 1, 1)
    assert postgres.execute_sql("SELECT * FROM replica.items ORDER BY 1") == postgres.read_rows("items")


def test_expression_on_typed_columns_is_incremental_beside_an_untyped_column(project, source, sqlite):
    create_items(source)
    source.execute_sql("ALTER TABLE items ADD price NUMERIC(6,2) DEFAULT 1.5")
    actions = (
        create_action("rename", columns={"prefix": "c_"}),
        filter_action("c_amount > 1"),
        create_action("derive", fields={"negated": "-c_amount"}),
    )
    write_mirror(project, source, sqlite, *actions).run()
    source.execute_sql("DELETE FROM items WHERE id > 3", "UPDATE items SET amount = 9, version = 7 WHERE id = 1")
    assert run_mirror(project) == ("incremental", 1, 3)
    assert sqlite.read_rows("items") == [(1, 9, 7, 1.5, -9), (2, 2, 2, 1.5, -2), (3, 3, 3, 1.5, -3)]


def test_python_step_gets_all_rows(project, source, sqlite):
    create_items(source)
    project.write_code("steps.py", "def keep_odd(row):\n    return [row] if row['amount'] % 2 else []\n")
    schema = dict.fromkeys(["id", "amount", "version"], "BIGINT")
    step = create_action("flat_map", "odd", function="steps.py:keep_odd", schema=schema)
    write_mirror(project, source, sqlite, step, key="id").run()
    source.execute_sql("UPDATE items SET amount = 0, version = 7 WHERE id = 1")
    assert run_mirror(project) == ('full: the action "odd" needs all rows', 2, 1)
    assert sqlite.read_rows("items") == [(3, 3, 3), (5, 5, 5)]


def test_increment_of_files_or_of_sql_is_rejected(project, source, sqlite):
    create_items(source)
    sql = create_sql_action("SELECT * FROM items", per_increment=True)
    write_mirror(project, source, sqlite, sql, key="id").assert_run_fails("a sql action on an increment")
    project.write("in/a.jsonl", [{"id": 1}])
    project.write_workflow(read_files("in", incremental=True), write_database(sqlite.url, "mirror", key="id"))
    project.assert_run_fails("not a database", 'Remove "incremental"')


def test_too_many_deleted_keys_for_memory_read_all_rows(project, source, sqlite, monkeypatch):
    monkeypatch.setattr(key_comparison, "MAX_DELETED_KEY_COUNT", 2)
    create_items(source)
    write_mirror(project, source, sqlite).run()
    source.execute_sql("DELETE FROM items WHERE id < 4")
    assert run_mirror(project) == ("full: more than 2 keys differ", 3, 3)


def test_delete_guards_apply_to_an_increment(project, source, sqlite):
    create_items(source)
    write_mirror(project, source, sqlite, max_delete=1).run()
    source.execute_sql("DELETE FROM items WHERE id < 3")
    project.assert_run_fails("max_delete")
    source.execute_sql("DELETE FROM items")
    write_mirror(project, source, sqlite).assert_run_fails("allow_empty")
    assert len(sqlite.read_rows("items")) == 6


def test_full_refresh_repairs_an_update_that_kept_its_cursor_value(project, source, sqlite):
    create_items(source)
    write_mirror(project, source, sqlite).run()
    source.execute_sql("UPDATE items SET amount = 0 WHERE id = 1")
    assert run_mirror(project) == ("incremental", 0, 0)
    assert run_mirror(project, "--full-refresh") == ("full: the source is read from the beginning", 6, 0)
    assert sqlite.read_rows("items") == source.read_rows("items")


def test_untyped_column_keeps_its_values_across_increments(project, postgres, database):
    postgres.execute_sql(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, amount NUMERIC, version INTEGER)",
        "INSERT INTO items VALUES (1, 10.25, 1), (2, 20.5, 2), (3, 1, 3)",
    )
    project.write_workflow(
        read_database(postgres.url, tables="items", incremental={"cursor": "version"}),
        write_database(database.url, "mirror", table="copied"),
    ).run()
    assert run_mirror(project) == ("incremental", 0, 0)
    postgres.execute_sql("INSERT INTO items VALUES (4, 3, 4)", "DELETE FROM items WHERE id = 3")
    assert run_mirror(project) == ("incremental", 1, 1)
    assert [float(row[1]) for row in database.read_rows("copied")] == [10.25, 20.5, 3]


def test_late_rows_below_the_window_are_found(project, source, sqlite, monkeypatch):
    monkeypatch.setattr(late_rows, "WINDOW_ROW_COUNT", 2)
    create_items(source)
    write_mirror(project, source, sqlite).run()
    source.execute_sql("UPDATE items SET amount = 0, version = 4 WHERE id = 1", "INSERT INTO items VALUES (7, 7, 7)")
    assert run_mirror(project) == ("incremental", 2, 0)
    source.execute_sql("UPDATE items SET amount = 0, version = 0 WHERE id = 6")
    assert run_mirror(project) == ("full: the source is read from the beginning", 7, 0)
    source.execute_sql("INSERT INTO items VALUES (8, 8, 1)", "DELETE FROM items WHERE id = 2")  # The count is equal.
    assert run_mirror(project) == (MISSING_ROWS, 7, 1)
    assert sqlite.read_rows("items") == source.read_rows("items")


@pytest.mark.parametrize("other_config", [{}, {"incremental": {"cursor": "version"}}], ids=["full", "incremental"])
def test_mirror_is_repaired_after_it_was_written_from_another_source(project, source, sqlite, tmp_path, other_config):
    other = Database.file("sqlite", tmp_path / "other.db")
    create_items(source)
    create_items(other)
    other.execute_sql("UPDATE items SET amount = 99")
    write_mirror(project, source, sqlite).run()
    project.write_workflow(read_database(other.url, **other_config), write_database(sqlite.url, "mirror")).run()
    assert sqlite.read_rows("items") == other.read_rows("items")
    write_mirror(project, source, sqlite).run()
    assert sqlite.read_rows("items") == source.read_rows("items")


def test_renamed_enum_label_reaches_old_rows(project, postgres, sqlite):
    postgres.execute_sql(
        "CREATE TYPE status AS ENUM ('old', 'other')",
        "CREATE TABLE items (id int PRIMARY KEY, status status, version int)",
        "INSERT INTO items VALUES (1, 'old', 1), (2, 'other', 2)",
    )
    write_mirror(project, postgres, sqlite).run()
    postgres.execute_sql("ALTER TYPE status RENAME VALUE 'old' TO 'new'")
    project.run()
    assert sqlite.read_rows("items") == [(1, "new", 1), (2, "other", 2)]


@pytest.mark.parametrize("modes", ["mirror mirror", "merge mirror", "mirror append", "scd2 scd2", "merge replace"])
def test_sink_cannot_undo_another_sink_of_the_same_table(project, source, duckdb, modes):
    create_items(source)
    first_mode, second_mode = modes.split()
    project.write_workflow(
        read_database(source.url),
        write_database(duckdb.url, first_mode, "first"),
        write_database(duckdb.url, second_mode, "second", schema="main"),
    ).assert_run_fails("would undo the other")
    assert duckdb.list_tables() == []
