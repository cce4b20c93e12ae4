"""`alter_columns`, and the schema of a mirror."""

import re
from decimal import Decimal

import pytest

from connectors.databases.mysql.editor import MySqlEditor
from tests.clients import Database
from tests.project import read_database, read_files, write_database

DIALECTS = ["sqlite", "duckdb", "postgres", "mariadb"]


def use_destinations(*names):
    return pytest.mark.parametrize("destination", names, indirect=True)


@pytest.fixture(params=DIALECTS)
def destination(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def source(destination, request, tmp_path):
    """Another database of the destination's dialect."""
    if destination.kind in ("sqlite", "duckdb"):
        return Database.file(destination.kind, tmp_path / "source")
    port = request.getfixturevalue(f"{request.node.callspec.params['destination']}_port")
    return getattr(Database, destination.kind)(port)


def recreate_tables(database, *statements):
    for table in database.list_tables():  # The tests name child tables first in the alphabet.
        database.execute_sql(f'DROP TABLE "{table}"')
    database.execute_sql(*statements)


def describe_schema(database):
    if database.kind == "sqlite":
        return database.execute_sql("SELECT name, sql FROM sqlite_master ORDER BY 1")
    if database.kind == "duckdb":
        return database.execute_sql("SELECT sql FROM duckdb_tables() UNION SELECT sql FROM duckdb_indexes() ORDER BY 1")
    if database.kind == "mariadb":
        rows = [database.execute_sql(f'SHOW CREATE TABLE "{table}"') for table in database.list_tables()]
        return str(rows).replace(" CHARACTER SET utf8mb4", "")  # MySQL prints it after any MODIFY.
    return database.execute_sql(
        "SELECT table_name, column_name, udt_name, character_maximum_length, numeric_precision, numeric_scale, "
        "datetime_precision, is_nullable, column_default FROM information_schema.columns "
        "WHERE table_schema = 'public' ORDER BY 1, 2"
    )


def write_copy_workflow(project, source, destination, mode="merge"):
    config = {} if mode == "mirror" else {"alter_columns": True}
    return project.write_workflow(read_database(source.url), write_database(destination.url, mode, **config))


def write_csv_workflow(project, destination, text, mode="merge", **config):
    project.write("t.csv", text)
    return project.write_workflow(read_files("t.csv"), write_database(destination.url, mode, table="t", **config))


def assert_next_run_alters_nothing(project, destination):
    schema = describe_schema(destination)
    assert not re.search("is widened|becomes nullable", project.run())
    assert describe_schema(destination) == schema


def execute_printed_statements(destination, stderr):
    destination.execute_sql(*re.findall(r"^  (.*);$", stderr, re.M))


def assert_statement_fails(database, statement, pattern):
    with pytest.raises(Exception, match=f"(?i){pattern}"):
        database.execute_sql(*["PRAGMA foreign_keys = ON"] * (database.kind == "sqlite"), statement)


NARROW_TABLES = (
    "CREATE TABLE parent (id INTEGER PRIMARY KEY, name VARCHAR(3) DEFAULT 'x' NOT NULL, price DECIMAL(4,1), n INTEGER)",
    "CREATE TABLE child (id INTEGER PRIMARY KEY, parent INTEGER, FOREIGN KEY (parent) REFERENCES parent (id))",
    "INSERT INTO parent VALUES (1, 'a', 123.5, 7)",
    "INSERT INTO child VALUES (1, 1)",
)
WIDE_TABLES = (
    "CREATE TABLE parent (id BIGINT PRIMARY KEY, name VARCHAR(9), price DECIMAL(9,3), n DECIMAL(14,2))",
    "CREATE TABLE child (id INTEGER PRIMARY KEY, parent BIGINT, FOREIGN KEY (parent) REFERENCES parent (id))",
    "INSERT INTO parent VALUES (1, 'a', 123.5, 7), (5000000000, 'long name', 12345.125, 0.5), (6000000000, NULL, 0, 0)",
    "INSERT INTO child VALUES (1, 1), (2, 5000000000)",
)
WIDE_ROWS = [(1, "a", 123.5, 7), (5000000000, "long name", 12345.125, 0.5), (6000000000, None, 0, 0)]


@use_destinations(*DIALECTS, "mysql")
def test_widening_keeps_keys_defaults_and_indexes(project, source, destination):
    source.execute_sql(*WIDE_TABLES)
    destination.execute_sql(*NARROW_TABLES, "CREATE UNIQUE INDEX names ON parent (name)")
    schema = describe_schema(destination)
    write_copy_workflow(project, source, destination).run("--dry-run")
    assert describe_schema(destination) == schema
    assert 'column "price" of "parent" is widened' in project.run()
    assert destination.read_rows("parent") == WIDE_ROWS
    assert destination.read_rows("child") == [(1, 1), (2, 5000000000)]
    assert_next_run_alters_nothing(project, destination)
    assert destination.execute_sql("INSERT INTO parent (id) VALUES (2)", "SELECT name FROM parent WHERE id = 2") == [
        ("x",)
    ]
    assert_statement_fails(destination, "INSERT INTO parent (id) VALUES (3)", "unique|duplicate")
    assert_statement_fails(destination, "INSERT INTO child VALUES (3, 9)", "foreign key")


def test_widening_across_dialects(project, tmp_path, destination):
    source = Database.file("duckdb", tmp_path / "source")
    source.execute_sql(*NARROW_TABLES)
    write_copy_workflow(project, source, destination, "mirror").run()
    recreate_tables(source, *WIDE_TABLES, "ALTER TABLE child ADD COLUMN note VARCHAR DEFAULT 'new'")
    project.run()
    assert destination.read_rows("parent") == WIDE_ROWS
    assert destination.read_rows("child") == [(1, 1, "new"), (2, 5000000000, "new")]
    assert_next_run_alters_nothing(project, destination)


@use_destinations("sqlite", "duckdb", "postgres", "mysql")
def test_unchanged_source_types_are_not_altered(project, postgres_port, mariadb_port, destination):
    postgres_source, mariadb_source = Database.postgres(postgres_port), Database.mariadb(mariadb_port)
    postgres_source.execute_sql(
        "CREATE TYPE mood AS ENUM ('a')",
        "CREATE TABLE t (id varchar(5) PRIMARY KEY, a bool, b int2, c real, d numeric, e numeric(30,2), f char(2), "
        "g bytea, h date, i time(0), j timestamp(3), k timestamptz, l interval, m uuid, n json, o int[], p mood)",
        "INSERT INTO t (id, d, e, k) VALUES ('a', 1.5, 1, '1960-01-01Z')",
    )
    mariadb_source.execute_sql(
        "CREATE TABLE u (id int unsigned AUTO_INCREMENT PRIMARY KEY, a bool, b bigint unsigned, c float, d year, "
        "e bit(3), f enum('a'), g set('a'), h binary(2), i time(2), j timestamp NULL, k json, l mediumtext)",
        "INSERT INTO u (id) VALUES (1)",
    )
    for source in (postgres_source, mariadb_source):
        write_copy_workflow(project, source, destination, "mirror").run()
        source.execute_sql("UPDATE t SET d = 1" if source is postgres_source else "UPDATE u SET a = 1")
        assert_next_run_alters_nothing(project, destination)


@use_destinations("sqlite", "mariadb")
def test_failed_run_leaves_the_schema_unchanged(project, source, destination):
    source.execute_sql(*WIDE_TABLES, "UPDATE parent SET name = 'a'")
    destination.execute_sql(*NARROW_TABLES, "CREATE UNIQUE INDEX names ON parent (name)")
    schema = describe_schema(destination)
    assert re.search("(?i)unique|duplicate", write_copy_workflow(project, source, destination).assert_run_fails())
    assert describe_schema(destination) == schema
    assert destination.read_rows("parent") == [(1, "a", 123.5, 7)]


@use_destinations("duckdb", "mariadb")
def test_widened_key_keeps_the_foreign_key_of_a_table_that_is_not_loaded(project, source, destination):
    source.execute_sql(WIDE_TABLES[0], WIDE_TABLES[2])
    destination.execute_sql(*NARROW_TABLES)
    write_copy_workflow(project, source, destination).run()
    assert (destination.read_rows("parent"), destination.read_rows("child")) == (WIDE_ROWS, [(1, 1)])
    assert_statement_fails(destination, "INSERT INTO child VALUES (3, 9)", "foreign key")


def test_columns_from_files_are_widened_only_for_values_that_do_not_fit(project, destination):
    destination.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(3) NOT NULL, price DECIMAL(4,1), n INTEGER)"
    )
    write_csv_workflow(project, destination, "id,name,price,n\n1,a,2.5,\n2,b,3,4\n", alter_columns=True)
    assert_next_run_alters_nothing(project, destination)
    project.write("t.csv", "id,name,price,n\n5000000000,longer,12345.25,0.5\n6000000000,,,\n")
    project.run()
    assert destination.read_rows("t") == [
        (1, "a", 2.5, None),
        (2, "b", 3, 4),
        (5000000000, "longer", 12345.25, 0.5),
        (6000000000, None, None, None),
    ]
    assert_next_run_alters_nothing(project, destination)


def test_inferred_types_are_not_a_narrowing(project, postgres):
    write_csv_workflow(project, postgres, "id,a,b,c\n1,1.5,2031-03-01,x\n", "mirror", key="id").run()
    project.write("t.csv", "id,a,b,c\n1,2,,7\n")
    assert_next_run_alters_nothing(project, postgres)
    assert postgres.read_rows("t") == [(1, 2, None, "7")]


def test_stored_values_are_not_converted_to_another_number(project, postgres):
    postgres.execute_sql("CREATE TABLE t (n bigint, f real)", "INSERT INTO t VALUES (9007199254740993, 0.1)")
    write_csv_workflow(project, postgres, "n,f\n0.5,0.123456789012\n", "append", alter_columns=True)
    project.assert_run_fails("would be rounded")
    project.write("t.csv", "n,f\n0.5,0.5\n")
    project.run()
    assert postgres.read_rows("t") == [(Decimal("0.5"), 0.5), (9007199254740993, 0.1)]


def test_error_names_the_setting(project, postgres):
    postgres.execute_sql("CREATE TABLE t (name varchar(1))")
    write_csv_workflow(project, postgres, "name\nlong\n", "append").assert_run_fails('"alter_columns: true"')


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ("price DECIMAL(4,1), n INTEGER", 'the input has no column "name"'),
        ("name VARCHAR(3), price DECIMAL(3,1), n VARCHAR(5)", 'column "price" of "parent" is'),
    ],
    ids=["dropped", "narrowed"],
)
def test_mirror_prints_the_statements_for_other_changes(project, source, destination, columns, reason):
    source.execute_sql(*NARROW_TABLES, "UPDATE parent SET price = 1.5")
    write_copy_workflow(project, source, destination, "mirror").run()
    destination.execute_sql("CREATE INDEX names ON parent (name)")
    recreate_tables(
        source,
        f"CREATE TABLE parent (id INTEGER PRIMARY KEY, {columns})",
        NARROW_TABLES[1],
        "INSERT INTO parent (id, price, n) VALUES (1, 2.5, '8')",
        NARROW_TABLES[3],
    )
    schema = describe_schema(destination)
    stderr = project.assert_run_fails(reason)
    assert describe_schema(destination) == schema
    execute_printed_statements(destination, stderr)
    project.run()
    assert destination.read_rows("parent") == source.read_rows("parent")
    assert_statement_fails(destination, "INSERT INTO child VALUES (3, 9)", "foreign key")


@use_destinations("duckdb", "postgres", "mariadb")
def test_enum_labels_floats_and_time_precision(project, source, destination):
    types = {
        "duckdb": [("ENUM('a', 'c')", "FLOAT", "TIMESTAMP_S"), ("ENUM('a', 'b', 'c')", "DOUBLE", "TIMESTAMP")],
        "postgres": [("mood", "real", "timestamp(0)"), ("mood", "float8", "timestamp(3)")],
        "mariadb": [("ENUM('a', 'c')", "FLOAT", "DATETIME"), ("ENUM('a', 'b', 'c')", "DOUBLE", "DATETIME(3)")],
    }[destination.kind]
    if destination.kind == "postgres":
        destination.execute_sql("CREATE TYPE mood AS ENUM ('a', 'c')", "CREATE TABLE other (m mood[] DEFAULT '{c}')")
        source.execute_sql("CREATE TYPE mood AS ENUM ('a', 'b', 'c')")
    for database, (enum, float_type, time_type) in zip((destination, source), types, strict=True):
        database.execute_sql(
            f"CREATE TABLE t (id INTEGER PRIMARY KEY, m {enum} DEFAULT 'c', f {float_type}, seen {time_type})",
            "INSERT INTO t (id, f, seen) VALUES (1, 0.5, '2031-03-01 10:00:00')",
        )
    source.execute_sql("INSERT INTO t VALUES (2, 'b', 0.123456789012, '2031-03-01 10:00:00.125')")
    write_copy_workflow(project, source, destination).run()
    assert destination.read_rows("t") == source.read_rows("t")
    assert_next_run_alters_nothing(project, destination)
    assert destination.execute_sql("INSERT INTO t (id) VALUES (3)", "SELECT m FROM t WHERE id = 3") == [("c",)]


def test_postgres_serial_column_continues_after_widening(project, postgres):
    postgres.execute_sql("CREATE TABLE t (id serial PRIMARY KEY)")
    write_csv_workflow(project, postgres, "id\n5000000000\n", alter_columns=True).run()
    assert postgres.execute_sql("INSERT INTO t DEFAULT VALUES RETURNING id") == [(5000000001,)]


def test_sqlite_rebuild_keeps_triggers_views_and_the_sequence(project, sqlite):
    sqlite.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, -- NOT NULL, (\n"
        "[a b] TEXT NOT NULL CHECK ([a b] <> ','), twice AS (id * 2))",
        "CREATE TABLE log (id)",
        "CREATE VIEW v AS SELECT twice FROM t",
        "INSERT INTO t VALUES (1, 'a'), (9, 'b')",
        "DELETE FROM t WHERE id = 9",
        "CREATE TRIGGER logged AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.id); END",
    )
    write_csv_workflow(project, sqlite, "id,a b\n2,\n", alter_columns=True).run()
    sqlite.execute_sql("INSERT INTO t DEFAULT VALUES")
    assert (sqlite.read_rows("v"), sqlite.read_rows("log")) == ([(2,), (4,), (20,)], [(2,), (10,)])
    assert_statement_fails(sqlite, "INSERT INTO t VALUES (3, ',')", "check")


def test_history_table_is_widened(project, postgres):
    write_csv_workflow(project, postgres, "id,n\n1,2\n", "scd2", key="id", alter_columns=True).run()
    project.write("t.csv", "id,n\n1,2.5\n")
    project.run()
    assert postgres.execute_sql("SELECT n FROM t ORDER BY n") == [(2,), (2.5,)]


@use_destinations("postgres", "mariadb")
def test_printed_statements_change_the_kind_of_a_foreign_key(project, source, destination):
    source.execute_sql(*NARROW_TABLES)
    write_copy_workflow(project, source, destination, "mirror").run()
    recreate_tables(source, *(statement.replace("INTEGER", "VARCHAR(9)") for statement in NARROW_TABLES))
    execute_printed_statements(destination, project.assert_run_fails('column "parent" of "child" is'))
    project.run()
    assert destination.read_rows("child") == [("1", "1")]
    assert_statement_fails(destination, "INSERT INTO child VALUES ('3', '9')", "foreign key")


def test_column_that_is_widened_with_its_parent_is_not_a_narrowing(project, postgres, duckdb):
    postgres.execute_sql(*NARROW_TABLES)
    write_copy_workflow(project, postgres, duckdb, "mirror").run()
    postgres.execute_sql("ALTER TABLE parent ALTER id TYPE bigint")
    assert 'column "parent" of "child" is widened' in project.run()
    assert_next_run_alters_nothing(project, duckdb)


def test_mysql_column_stays_wide_if_another_session_needs_it(project, mariadb, monkeypatch):
    mariadb.execute_sql("CREATE TABLE t (id INTEGER PRIMARY KEY, price DECIMAL(4,1))")
    apply_changes = MySqlEditor.apply_changes

    def apply_changes_and_insert(*arguments):
        apply_changes(*arguments)
        mariadb.execute_sql("INSERT INTO t VALUES (2, 0.75)")

    monkeypatch.setattr(MySqlEditor, "apply_changes", apply_changes_and_insert)
    write_csv_workflow(project, mariadb, "id,price\n1,0.25\n", alter_columns=True).run("--dry-run")
    assert mariadb.read_rows("t") == [(2, Decimal("0.75"))]


def test_increment_that_fits_an_unenforced_type_is_not_a_narrowing(project, sqlite, postgres):
    sqlite.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, price DECIMAL(10,2), day DATE)",
        "INSERT INTO t VALUES (1, 1.555, '2020-01-01 10:00:00')",
    )
    read = read_database(sqlite.url, incremental={"cursor": "id"})
    project.write_workflow(read, write_database(postgres.url, "mirror")).run()
    sqlite.execute_sql("INSERT INTO t VALUES (2, 2.5, '2020-01-02')")
    assert_next_run_alters_nothing(project, postgres)
    assert postgres.execute_sql("SELECT price::float8, day::text FROM t ORDER BY id") == [
        (1.555, "2020-01-01 10:00:00"),
        (2.5, "2020-01-02 00:00:00"),
    ]


@use_destinations("mariadb", "mysql")
def test_dry_run_restores_the_auto_increment_counter(project, destination):
    destination.execute_sql("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 7")
    write_csv_workflow(project, destination, "id\n5000000000\n", alter_columns=True).run("--dry-run")
    assert destination.execute_sql("INSERT INTO t VALUES ()", "SELECT id FROM t") == [(7,)]


def test_scale_of_an_unconstrained_numeric_grows_if_the_stored_values_fit(project, postgres, duckdb):
    postgres.execute_sql("CREATE TABLE t (id INT PRIMARY KEY, x NUMERIC)", "INSERT INTO t VALUES (1, 1e33 + 0.25)")
    read = read_database(postgres.url, incremental={"cursor": "id"})
    project.write_workflow(read, write_database(duckdb.url, "mirror")).run()
    postgres.execute_sql("INSERT INTO t VALUES (2, 1.125)")
    assert "is widened" in project.run()
    expected_rows = postgres.read_rows("t")
    postgres.execute_sql("INSERT INTO t VALUES (3, 1.03125)")
    project.assert_run_fails("1.03125")
    assert duckdb.read_rows("t") == expected_rows
