"""`mode: mirror`, and the comparison of rows that it shares with `merge`."""

import pyarrow as pa
import pytest

from tests.clients import Database, create_unique_name
from tests.project import read_database, read_files, write_database

COUNT_NAMES = ("inserted", "updated", "deleted", "unchanged")
ALL_DATABASES = pytest.mark.parametrize("database", ["sqlite", "duckdb", "postgres", "mariadb", "mysql"], indirect=True)


def write_load(project, database, rows, mode="mirror", **config):
    path = project.write("in.jsonl" if isinstance(rows, list) else "in.parquet", rows)
    return project.write_workflow(read_files(path.name), write_database(database.url, mode, table="t", **config))


def run_and_count(project):
    """Run the workflow, and return the inserted, updated, deleted and unchanged rows of its only table."""
    (output,) = project.run_with_report()["outputs"]
    return tuple(output[name] for name in COUNT_NAMES)


def create_rows(*rows, names=("id", "v")):
    return [dict(zip(names, row, strict=True)) for row in rows]


@ALL_DATABASES
def test_mirror_inserts_updates_and_deletes(project, database):
    write_load(project, database, create_rows((1, "a"), (2, "b"), (3, "c"), (4, None)), key="id")
    assert run_and_count(project) == (4, 0, 0, 0)
    rows = [(1, "a"), (2, None), (4, "d"), (5, "c")]
    stderr = write_load(project, database, create_rows(*rows)).run()
    assert "(4 rows: 1 inserted, 2 updated, 1 deleted, 1 unchanged; compared by key)" in stderr
    assert run_and_count(project) == (0, 0, 0, 4)
    assert (database.read_rows("t"), database.list_tables()) == (rows, ["t"])


def test_merge_compares_text_and_floats_exactly(project, database):
    collation = {"sqlite": "COLLATE NOCASE", "duckdb": "COLLATE NOCASE"}.get(database.kind, "")
    number_type = "" if database.kind == "sqlite" else "DOUBLE PRECISION"
    database.execute_sql(f"CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(9) {collation}, x {number_type})")
    old = [("a", 1.0), ("a", 1.0), ("e", 1.0), ("", 1.0), ("a", 0.1), ("a", None), (None, None)]
    new = [("A", 1.0), ("a ", 1.0), ("é", 1.0), (None, 1.0), ("a", 0.10000000000000002), ("a", 0.0), (None, None)]
    for values, expected in ((old, (7, 0, 0, 0)), (new, (0, 6, 0, 1)), (new, (0, 0, 0, 7))):
        rows = [(index, *row) for index, row in enumerate(values)]
        table = pa.Table.from_pylist(create_rows(*rows, names=("id", "v", "x")))
        assert run_and_count(write_load(project, database, table, "merge")) == expected
        assert database.read_rows("t") == rows


@pytest.mark.parametrize(
    ("kind", "sql_type", "pairs"),
    [
        ("postgres", "float8", [("'0'", "'-0'"), ("'NaN'", "1"), ("1", "'NaN'")]),
        ("postgres", "numeric", [("1.0", "1.00")]),
        ("postgres", "json", [("'[1,2]'", "'[1, 2]'"), ("'null'", "NULL")]),
        ("postgres", "jsonb", [("'[1.0]'", "'[1.00]'")]),
        ("postgres", "bpchar", [("'a'", "'a '")]),
        ("postgres", "interval", [("'1 day'", "'24 hours'")]),
        ("postgres", "box", [("'(0,0),(1,1)'", "'(1,1),(2,2)'")]),
        ("postgres", "xml[]", [("'{<a/>}'", "'{<b/>}'"), ("'{NULL}'", "NULL")]),
        ("duckdb", "DOUBLE", [("0", "'-0.0'"), ("'NaN'", "1"), ("1", "'NaN'")]),
        ("duckdb", "INTERVAL", [("'1 month'", "'30 days'")]),
        ("duckdb", "STRUCT(x DOUBLE[])", [("{x: ['0']}", "{x: ['-0.0']}"), ("{x: NULL}", "NULL")]),
        ("sqlite", "", [("1", "1.0"), ("0.0", "-0.0"), ("'1'", "1")]),
        ("mariadb", "FLOAT", [("1234567", "1234568")]),
        ("mariadb", "JSON", [("'\"a\"'", "'\"A\"'")]),
        ("mysql", "JSON", [("'[1]'", "'[1.0]'"), ("'null'", "NULL")]),
        ("mysql", "POINT", [("POINT(1, 1)", "POINT(1, 2)")]),
        ("mysql", "LONGTEXT", [("concat(repeat('a', 5000), 'b')", "concat(repeat('a', 5000), 'c')")]),
    ],
)
def test_values_that_sql_equality_does_not_distinguish_are_updated(project, request, tmp_path, kind, sql_type, pairs):
    source = request.getfixturevalue(kind)
    if kind in ("sqlite", "duckdb"):
        database = Database.file(kind, tmp_path / f"copy.{kind}")
    else:
        database = getattr(Database, source.kind)(request.getfixturevalue(f"{kind}_port"))
    for index, client in enumerate((database, source)):
        values = ", ".join(f"({row}, {pair[index]})" for row, pair in enumerate(pairs))
        for table, key in (("keyed", "PRIMARY KEY"), ("keyless", "")):
            create = f"CREATE TABLE {table} (id INT {key}, v {sql_type})"
            settings = ["SET sql_require_primary_key = 0"] if kind == "mysql" else []
            client.execute_sql(*settings, create, f"INSERT INTO {table} VALUES {values}")
    project.write_workflow(read_database(source.url), write_database(database.url, "mirror"))
    keyed, keyless = project.run_with_report()["outputs"]
    assert (keyed["updated"], keyless["method"]) == (len(pairs), "replaced whole")
    keyed, keyless = project.run_with_report()["outputs"]
    assert (keyed["unchanged"], keyless["method"]) == (len(pairs), "compared whole")
    for table in ("keyed", "keyless"):
        assert repr(database.read_rows(table)) == repr(source.read_rows(table))


def test_table_without_a_key_is_compared_as_a_multiset(project, database):
    write_load(project, database, create_rows((1, "a"), (1, "a"), (2, None))).run()
    assert run_and_count(project) == (0, 0, 0, 3)
    rows = [(1, "a"), (2, None), (2, None)]
    assert run_and_count(write_load(project, database, create_rows(*rows))) == (3, 0, 3, 0)
    assert database.read_rows("t") == rows
    database.execute_sql("INSERT INTO t VALUES (NULL, 'x')")
    assert "replaced whole" in write_load(project, database, create_rows(*rows[:2]), key="id").run()
    assert database.read_rows("t") == rows[:2]


@ALL_DATABASES
def test_unique_values_move_between_rows(project, database):
    database.execute_sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL UNIQUE, note VARCHAR(9))",
        "CREATE TABLE child (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id)"
        + (")" if database.kind == "duckdb" else " ON DELETE CASCADE)"),
        "INSERT INTO t VALUES (1, 1, 'x'), (2, 2, 'y'), (3, 3, 'z')",
        "INSERT INTO child VALUES (1)",
    )
    assert run_and_count(write_load(project, database, create_rows((1, 2), (2, 1)), "merge")) == (0, 2, 0, 0)
    assert database.read_rows("t") == [(1, 2, "x"), (2, 1, "y"), (3, 3, "z")]
    write_load(project, database, create_rows((1, 3)), "merge").assert_run_fails('"t"')
    database.execute_sql("INSERT INTO child VALUES (3)")
    write_load(project, database, create_rows((1, 2, "x"), (2, 1, "y"), names=("id", "v", "note")))
    project.assert_run_fails("child")
    assert (len(database.read_rows("t")), database.read_rows("child")) == (3, [(1,), (3,)])


def test_related_tables_change_together(project, database, tmp_path):
    source = Database.file("sqlite", tmp_path / "source.db")
    is_cyclic = database.kind != "duckdb"
    for client in (source, database):
        cascade = " ON DELETE CASCADE" if is_cyclic else ""
        client.execute_sql(
            "CREATE TABLE a (id BIGINT PRIMARY KEY, code BIGINT UNIQUE, boss BIGINT"
            + (f", FOREIGN KEY (boss) REFERENCES a (id){cascade})" if is_cyclic else ")"),
            f"CREATE TABLE b (id BIGINT PRIMARY KEY, a BIGINT NOT NULL, FOREIGN KEY (a) REFERENCES a (id){cascade})",
            "CREATE TABLE c (b BIGINT, FOREIGN KEY (b) REFERENCES b (id))",
        )
    project.write_workflow(read_database(source.url), write_database(database.url, "mirror"))
    for statements in (
        [
            "INSERT INTO a VALUES (1, 1, 2), (2, 2, NULL), (3, 3, 2)",
            "INSERT INTO b VALUES (1, 1), (2, 2), (3, 3)",
            "INSERT INTO c VALUES (1), (2), (3)",
        ],
        ["INSERT INTO a VALUES (4, 4, 4)", "UPDATE b SET a = 4 WHERE a = 3", "DELETE FROM a WHERE id = 3"],
        ["UPDATE a SET id = 5 WHERE id = 2", "UPDATE a SET boss = 5 WHERE boss = 2", "UPDATE b SET a = 5 WHERE a = 2"],
        ["DELETE FROM c WHERE b < 3", "DELETE FROM b WHERE id < 3", "DELETE FROM a WHERE id <> 4"],
    ):
        source.execute_sql(*statements)
        project.run()
        assert list(map(database.read_rows, "abc")) == list(map(source.read_rows, "abc"))
    if database.kind != "sqlite":
        with pytest.raises(Exception, match=r"(?i)foreign key"):
            database.execute_sql("INSERT INTO c VALUES (9)")


def test_deleting_too_many_rows_stops_the_run(project, sqlite):
    def write_ids(row_count, **config):
        return write_load(project, sqlite, pa.table({"id": pa.arange(0, row_count)}), **config)

    write_ids(102, key="id").run()
    write_ids(50).assert_run_fails("52 of its 102 rows", "max_delete")
    write_ids(100, max_delete=1).assert_run_fails('"max_delete: 1" allows')
    write_ids(100, max_delete="1%").assert_run_fails("max_delete")
    assert run_and_count(write_ids(100, max_delete="2%")) == (0, 0, 2, 100)
    assert run_and_count(write_ids(1)) == (0, 0, 99, 1)
    write_ids(0).assert_run_fails("allow_empty")
    assert run_and_count(write_ids(0, allow_empty=True)) == (0, 0, 1, 0)
    assert sqlite.read_rows("t") == []


def test_mirror_has_the_guards_of_replace(project, sqlite):
    write_load(project, sqlite, create_rows((1, "a")), key="id").run()
    sink = write_database(sqlite.url, "mirror", table="t")
    project.write_workflow(read_database(sqlite.url), sink).assert_run_fails("is an input of this run")
    project.write_workflow(read_files("in.jsonl"), sink, sink | {"name": "again"}).assert_run_fails("one would undo")
    project.write_workflow(read_files("in.jsonl", incremental=True), sink).assert_run_fails('"mode: mirror" cannot')
    assert sqlite.read_rows("t") == [(1, "a")]


@pytest.mark.parametrize("kind", ["sqlite", "duckdb", "mariadb"])
@pytest.mark.parametrize("is_incremental", [False, True])
def test_key_that_changes_only_in_case_is_stored(project, request, tmp_path, kind, is_incremental):
    source, database = Database.file("sqlite", tmp_path / "source.db"), request.getfixturevalue(kind)
    collation = "utf8mb4_general_ci" if kind == "mariadb" else "NOCASE"
    database.execute_sql(f"CREATE TABLE t (id VARCHAR(9) COLLATE {collation} PRIMARY KEY, v BIGINT)")
    source.execute_sql("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, v INT)", "INSERT INTO t VALUES ('a', 1), ('b', 2)")
    config = {"incremental": {"cursor": {"t": "v"}}} if is_incremental else {}
    project.write_workflow(read_database(source.url, **config), write_database(database.url, "mirror")).run()
    source.execute_sql("UPDATE t SET id = 'A', v = 3 WHERE id = 'a'")
    project.run()
    source.execute_sql("INSERT INTO t VALUES ('B', 4)")
    project.assert_run_fails("id = ")
    assert database.read_rows("t") == [("A", 3), ("b", 2)]


def test_postgres_moves_rows_between_partitions_and_keeps_unchanged_rows(project, postgres):
    postgres.execute_sql(
        "CREATE TABLE t (id bigint, v text) PARTITION BY LIST (v)",
        "CREATE TABLE t_a PARTITION OF t FOR VALUES IN ('a')",
        "CREATE TABLE t_other PARTITION OF t DEFAULT",
        "INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'b'), (4, 'b')",
    )
    query = "SELECT xmin::text, ctid::text FROM t WHERE id = 1"
    row_version = postgres.execute_sql(query)
    rows = create_rows((1, "a"), (2, "b"), (3, "a"), (5, "c"))
    assert run_and_count(write_load(project, postgres, rows, key="id")) == (1, 2, 1, 1)
    assert (postgres.read_rows("t_a"), postgres.read_rows("t_other")) == ([(1, "a"), (3, "a")], [(2, "b"), (5, "c")])
    assert postgres.execute_sql(query) == row_version


def test_postgres_compares_a_table_of_900_columns(project, postgres):
    row = {"id": 1} | {f"c{index}": 1.5 for index in range(900)}
    write_load(project, postgres, [row]).run()
    assert run_and_count(project) == (0, 0, 0, 1)
    assert run_and_count(write_load(project, postgres, [row | {"c899": 2.5}], key="id")) == (0, 1, 0, 0)
    assert postgres.execute_sql("SELECT c0, c899 FROM t") == [(1.5, 2.5)]


def test_postgres_role_without_ownership_deletes_but_never_cascades(project, postgres):
    role = create_unique_name()
    postgres.execute_sql(
        "CREATE TABLE t (id bigint PRIMARY KEY, v bigint REFERENCES t)",
        "CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1, 2), (2, NULL)",
        "INSERT INTO child VALUES (1)",
        f"CREATE ROLE {role} LOGIN PASSWORD 'secret'",
        f"GRANT ALL ON t, child TO {role}",
    )
    client = Database("postgres", postgres.url.replace("admin", f"{role}:secret"), None)
    assert run_and_count(write_load(project, client, create_rows((1, 3), (3, 3)))) == (1, 1, 1, 0)
    write_load(project, client, create_rows((3, 3))).assert_run_fails("would change child by cascade")
    assert (postgres.read_rows("t"), postgres.read_rows("child")) == ([(1, 3), (3, 3)], [(1,)])


def test_postgres_cycle_is_mirrored_by_separate_sinks(project, postgres):
    postgres.execute_sql(
        "CREATE TABLE a (id bigint PRIMARY KEY, v bigint NOT NULL)",
        "CREATE TABLE b (id bigint PRIMARY KEY, v bigint NOT NULL REFERENCES a ON DELETE CASCADE)",
        "ALTER TABLE a ADD FOREIGN KEY (v) REFERENCES b",
    )
    sinks = [write_database(postgres.url, "mirror", name, input="read", table=name) for name in "ab"]
    sinks.append(write_database(postgres.url, "append", input="read", table="log"))
    for key in (1, 2):
        project.write("in.jsonl", create_rows((key, key)))
        project.write_workflow(read_files("in.jsonl"), *sinks).run()
        assert postgres.read_rows("a") == postgres.read_rows("b") == [(key, key)]


def test_duckdb_table_that_references_itself_is_mirrored(project, duckdb):
    duckdb.execute_sql("CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT REFERENCES t (id))")
    for rows in ([(1, 2), (2, 3), (3, None)], [(1, 4), (3, None), (4, 3)]):
        write_load(project, duckdb, create_rows(*rows)).run()
        assert duckdb.read_rows("t") == rows
    write_load(project, duckdb, create_rows((1, 4))).assert_run_fails("foreign key")


def test_mariadb_update_keeps_the_inputs_value_of_an_automatic_timestamp(project, mariadb):
    mariadb.execute_sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT, at DATETIME ON UPDATE CURRENT_TIMESTAMP)",
        "INSERT INTO t VALUES (1, 1, '2020-01-01')",
    )
    rows = [{"id": 1, "v": 2, "at": "2020-01-01 00:00:00"}]
    assert run_and_count(write_load(project, mariadb, rows, "merge")) == (0, 1, 0, 0)
    assert mariadb.execute_sql("SELECT v, year(at) FROM t") == [(2, 2020)]


def test_delete_that_a_trigger_skips_stops_the_run(project, sqlite):
    write_load(project, sqlite, create_rows((1, "a"), (2, "b")), key="id").run()
    sqlite.execute_sql("CREATE TRIGGER keep BEFORE DELETE ON t BEGIN SELECT RAISE(IGNORE); END")
    write_load(project, sqlite, create_rows((1, "c"))).assert_run_fails("a trigger or a rule skipped rows")
    assert sqlite.read_rows("t") == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("mode", ["mirror", "scd2"])
def test_dialect_without_exact_comparison_rejects_the_mode(project, postgres, mode):
    client = Database("postgres", postgres.url.replace("postgresql", "postgresql+pg8000"), None)
    write_load(project, client, create_rows((1, "a")), mode, key="id").assert_run_fails(
        f'"mode: {mode}" is not supported'
    )
    assert postgres.list_tables() == []


def test_foreign_key_between_different_integer_types_is_created(project, postgres_port, database):
    source = Database.postgres(postgres_port)
    source.execute_sql(
        "CREATE TABLE parents (id integer PRIMARY KEY)",
        "CREATE TABLE children (id int PRIMARY KEY, small smallint REFERENCES parents, big int8 REFERENCES parents)",
        "INSERT INTO parents VALUES (1)",
        "INSERT INTO children VALUES (1, 1, 1)",
    )
    project.write_workflow(read_database(source.url), write_database(database.url, "mirror")).run()
    source.execute_sql("INSERT INTO parents VALUES (70000)", "INSERT INTO children VALUES (2, 1, 70000)")
    project.run()
    assert "widened" not in project.run()
    assert database.read_rows("children") == [(1, 1, 1), (2, 1, 70000)]


def create_update_trigger(database, **bodies):
    """Create a BEFORE UPDATE trigger on `t`. `bodies` has its statements for each kind of database."""
    body = bodies[database.kind]
    if database.kind == "postgres":
        database.execute_sql(f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$")
    action = "EXECUTE FUNCTION f()" if database.kind == "postgres" else f"BEGIN {body}; END"
    database.execute_sql(f'CREATE TRIGGER "insert" BEFORE UPDATE ON t FOR EACH ROW {action}')


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_update_trigger_is_not_bypassed(project, database):
    database.execute_sql(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT UNIQUE)", "INSERT INTO t VALUES (1,1), (2,2), (3,3)"
    )
    create_update_trigger(
        database,
        sqlite="SELECT RAISE(ABORT, 'immutable') WHERE OLD.id = 3",
        postgres="IF OLD.id = 3 THEN RAISE 'immutable' USING ERRCODE = '23000'; END IF; RETURN NEW",
        mariadb="IF OLD.id = 3 THEN SIGNAL SQLSTATE '23000' SET MESSAGE_TEXT = 'immutable'; END IF",
    )
    write_load(project, database, create_rows((3, 4)), "merge").assert_run_fails("immutable")
    write_load(project, database, create_rows((1, 2), (2, 1), (3, 4))).assert_run_fails("would bypass")
    assert database.read_rows("t") == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_update_that_a_trigger_skips_stops_the_run(project, database):
    database.execute_sql("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 1), (2, 2)")
    create_update_trigger(
        database, sqlite="SELECT RAISE(IGNORE) WHERE OLD.id = 2", postgres="RETURN CASE WHEN OLD.id = 1 THEN NEW END"
    )
    for mode in ("merge", "mirror"):
        write_load(project, database, create_rows((1, 3), (2, 4)), mode).assert_run_fails("skipped an update")
    assert database.read_rows("t") == [(1, 1), (2, 2)]


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_trigger_may_set_an_input_column_only_in_a_merge(project, database):
    database.execute_sql("CREATE TABLE t (id INT PRIMARY KEY, v INT, revision INT)", "INSERT INTO t VALUES (1, 1, 1)")
    if database.kind == "sqlite":
        database.execute_sql("CREATE TRIGGER revise AFTER UPDATE ON t BEGIN UPDATE t SET revision = 9; END")
    else:
        create_update_trigger(database, postgres="NEW.revision = 9; RETURN NEW", mariadb="SET NEW.revision = 9")
    rows = [{"id": 1, "v": 2, "revision": 2}]
    write_load(project, database, rows).assert_run_fails("changed a value")
    write_load(project, database, rows, "merge").run()
    assert database.read_rows("t") == [(1, 2, 9)]
    write_load(project, database, create_rows((1, 3)), "merge").run()
    assert database.read_rows("t") == [(1, 3, 9)]
