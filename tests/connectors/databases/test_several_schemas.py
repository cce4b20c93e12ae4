"""One source reads several schemas, whose tables have equal names and reference each other."""

import pytest

from tests.clients import Database, create_unique_name
from tests.project import create_action, read_database, write_database, write_files


def create_schemas(database):
    """Create `<prefix>crm` and `<prefix>sales`, and return the prefix, since MySQL's schemas belong to the server."""
    prefix = create_unique_name() + "_"
    reference = "" if database.kind == "duckdb" else f", FOREIGN KEY (buyer) REFERENCES {prefix}crm.people (id)"
    database.execute_sql(
        f"CREATE SCHEMA {prefix}crm",
        f"CREATE SCHEMA {prefix}sales",
        f"CREATE TABLE {prefix}crm.people (id int PRIMARY KEY, version int)",
        f"CREATE TABLE {prefix}sales.people (id int PRIMARY KEY, version int)",
        f"CREATE TABLE {prefix}sales.orders (id int PRIMARY KEY, buyer int, seller int{reference}, "
        f"FOREIGN KEY (seller) REFERENCES {prefix}sales.people (id))",
        f"CREATE VIEW {prefix}sales.latest AS SELECT max(id) AS id FROM {prefix}sales.orders",
        f"INSERT INTO {prefix}crm.people VALUES (1, 1), (2, 2), (3, 3)",
        f"INSERT INTO {prefix}sales.people VALUES (7, 1), (8, 2)",
        f"INSERT INTO {prefix}sales.orders VALUES (10, 1, 7), (11, 2, 8), (12, 2, 8)",
    )
    return prefix


def remove_prefix(prefix):
    return create_action("rename", tables={"remove_prefix": prefix})


def read_parents(sqlite, table):
    return {row[3]: row[2] for row in sqlite.execute_sql(f"PRAGMA foreign_key_list({table})")}


@pytest.fixture(params=["postgres", "mariadb", "duckdb"])
def source(request):
    return request.getfixturevalue(request.param)


def test_glob_qualifies_equal_names_and_copies_their_keys(project, source, sqlite):
    prefix = create_schemas(source)
    read = read_database(source.url, schema=f"{prefix}*")
    project.write_workflow(read, remove_prefix(prefix), write_database(sqlite.url)).run()
    assert sqlite.list_tables() == ["crm__people", "sales__orders", "sales__people"]
    assert sqlite.read_rows("crm__people") == [(1, 1), (2, 2), (3, 3)]
    assert sqlite.read_rows("sales__people") == [(7, 1), (8, 2)]
    cross_schema_parents = {} if source.kind == "duckdb" else {"buyer": "crm__people"}
    assert read_parents(sqlite, "sales__orders") == {"seller": "sales__people", **cross_schema_parents}


def test_patterns_select_tables_and_member_names_depend_only_on_the_form_of_schema(project, source):
    prefix = create_schemas(source)
    crm, sales = f"{prefix}crm", f"{prefix}sales"
    cases = [
        ({"schema": sales}, ["orders", "people"]),
        ({"schema": [crm]}, [f"{crm}__people"]),
        ({"schema": [crm, sales], "exclude": "*.people"}, [f"{sales}__orders"]),
        ({"schema": [crm, sales], "tables": [f"{crm}__people", f"{sales}.l*"]}, [f"{crm}__people"]),
        ({"schema": f"{prefix}s*", "tables": f"{sales}.latest"}, [f"{sales}__latest"]),
    ]
    for index, (config, expected_names) in enumerate(cases):
        project.write_workflow(read_database(source.url, **config), write_files(f"out{index}")).run()
        assert project.list_files(f"out{index}") == [f"{name}.csv" for name in expected_names]
    project.write_workflow(read_database(source.url, schema=[crm, sales + "x"]), write_files("out"))
    project.assert_run_fails(f'there is no schema "{sales}x"', f'Did you mean "{sales}"?')


def test_glob_skips_system_schemas(project, source):
    source.execute_sql("CREATE TABLE t (id int)")
    pattern = {"postgres": "pg_*", "mariadb": "[mps][ye][srs]*", "duckdb": "pg_*"}[source.kind]
    for schema in (pattern, "information_*"):
        project.write_workflow(read_database(source.url, schema=schema), write_files("out"))
        project.assert_run_fails(f'there is no schema "{schema}"')


def test_each_table_has_its_own_cursor_which_survives_a_longer_list(project, source):
    prefix = create_schemas(source)
    crm, sales = f"{prefix}crm", f"{prefix}sales"

    def append_rows(schemas, cursor):
        read = read_database(source.url, schema=schemas, incremental={"cursor": cursor})
        project.write_workflow(read, remove_prefix(prefix), write_files("out", mode="append", format="jsonl")).run()

    append_rows([crm], "version")
    append_rows([crm, sales], {"*": "version", f"{sales}.orders": "id"})
    source.execute_sql(f"INSERT INTO {sales}.people VALUES (9, 3)", f"INSERT INTO {sales}.orders VALUES (13, 1, 9)")
    append_rows([crm, sales], {"*.people": "version", f"{sales}__orders": "id"})
    for name, expected_ids in {
        "crm__people": [1, 2, 3],
        "sales__people": [7, 8, 9],
        "sales__orders": [10, 11, 12, 13],
    }.items():
        assert sorted(row["id"] for row in project.read_output_rows(f"out/{name}-*")) == expected_ids


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_subset_and_split_follow_a_key_across_schemas(project, request, kind, sqlite):
    source = request.getfixturevalue(kind)
    prefix = create_schemas(source)
    read = read_database(source.url, schema=f"{prefix}*"), remove_prefix(prefix)
    subset = create_action("subset", root="crm__people", expression="id == 2")
    project.write_workflow(*read, subset, write_database(sqlite.url)).run()
    assert sqlite.read_rows("sales__orders") == [(11, 2, 8), (12, 2, 8)]
    assert sqlite.read_rows("sales__people") == [(8, 2)]
    split = create_action("split", root="crm__people", train=34, validation=33, test=33, exact=True)
    project.write_workflow(*read, split, write_database(sqlite.url)).run()
    for part in ("train", "validation", "test"):
        ((buyer, _),) = sqlite.read_rows(f"{part}_crm__people")
        expected_orders = source.execute_sql(f"SELECT * FROM {prefix}sales.orders WHERE buyer = {buyer} ORDER BY 1")
        assert sqlite.read_rows(f"{part}_sales__orders") == expected_orders
        assert read_parents(sqlite, f"{part}_sales__orders")["buyer"] == f"{part}_crm__people"


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_key_to_the_default_schema_is_not_taken_for_a_table_of_the_same_name(project, request, kind, sqlite):
    source = request.getfixturevalue(kind)
    default_schema, other = "public" if kind == "postgres" else source.url.rpartition("/")[2], create_unique_name()
    source.execute_sql(
        f"CREATE SCHEMA {other}",
        "CREATE TABLE people (id int PRIMARY KEY)",
        f"CREATE TABLE {other}.people (id int PRIMARY KEY)",
        f"CREATE TABLE {other}.orders (buyer int, FOREIGN KEY (buyer) REFERENCES {default_schema}.people (id))",
        "INSERT INTO people VALUES (1)",
        f"INSERT INTO {other}.orders VALUES (1)",
    )
    for schema in (other, [default_schema, other]):
        project.write_workflow(read_database(source.url, schema=schema), write_database(sqlite.url)).run()
    assert read_parents(sqlite, "orders") == {}
    assert read_parents(sqlite, f"{other}__orders") == {"buyer": f"{default_schema}__people"}


def test_rows_of_a_child_table_in_another_schema_are_read_once(project, postgres):
    postgres.execute_sql(
        "CREATE SCHEMA archive",
        "CREATE TABLE events (id int)",
        "CREATE TABLE archive.events () INHERITS (public.events)",
        "INSERT INTO events VALUES (1)",
        "INSERT INTO archive.events VALUES (2)",
    )
    project.write_workflow(read_database(postgres.url, schema="*"), write_files("all")).run()
    assert project.read_output_rows("all/*") == [{"id": "2"}, {"id": "1"}]
    project.write_workflow(read_database(postgres.url), write_files("one")).run()
    assert project.read_output_rows("one/*") == [{"id": "1"}, {"id": "2"}]


def test_equal_member_names_fail_and_report_both_tables(project, duckdb):
    duckdb.execute_sql(
        "CREATE SCHEMA a", "CREATE SCHEMA a__b", "CREATE TABLE a.b__c (x int)", "CREATE TABLE a__b.c (x int)"
    )
    project.write_workflow(read_database(duckdb.url, schema="a*"), write_files("out"))
    project.assert_run_fails('"a.b__c" and "a__b.c" would both be the member "a__b__c"')
    project.write_workflow(read_database(duckdb.url, schema="a*", exclude="a.*"), write_files("out")).run()
    assert project.list_files("out") == ["a__b__c.csv"]


@pytest.mark.parametrize("database", ["postgres", "mariadb", "duckdb"], indirect=True)
@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_sink_preserves_schemas_and_warns_of_a_key_between_them(project, postgres, database, mode):
    prefix = create_schemas(postgres)
    tables = "outputs.names.dataset.tables"
    project.write_workflow(
        read_database(postgres.url, schema=f"{prefix}*"),
        create_action("rename", "names", tables={"prefix": "raw_"}),
        write_database(database.url, mode, schema=f"x<< {tables}.schema >>", table=f"<< {tables}.unqualified_name >>"),
        write_files("out", "files"),
    ).run()
    postgres.execute_sql(
        f"DELETE FROM {prefix}sales.orders WHERE id = 10", f"DELETE FROM {prefix}crm.people WHERE id = 1"
    )
    assert "(id) is not created, because its tables go to different schemas" in project.run()
    for schema, table in (("crm", "people"), ("sales", "people"), ("sales", "orders")):
        expected_rows = postgres.execute_sql(f"SELECT * FROM {prefix}{schema}.{table} ORDER BY 1")
        assert database.execute_sql(f"SELECT * FROM x{prefix}{schema}.raw_{table} ORDER BY 1") == expected_rows
        assert f"x{prefix}{schema}__raw_{table}.csv" in project.list_files("out")
    with pytest.raises(Exception, match=r"(?i)foreign key"):
        database.execute_sql(f"INSERT INTO x{prefix}sales.raw_orders VALUES (99, 2, 99)")


def test_mirror_requires_the_cursor_column_of_a_table_that_the_map_names(project, duckdb, sqlite):
    prefix = create_schemas(duckdb)

    def write_workflow(cursor):
        read = read_database(duckdb.url, schema=f"{prefix}*", incremental={"cursor": cursor})
        return project.write_workflow(read, remove_prefix(prefix), write_database(sqlite.url, "mirror"))

    write_workflow({f"{prefix}sales.orders": "version"}).assert_run_fails('has no column "version"')
    write_workflow({"*": "version"}).run()
    duckdb.execute_sql(f"DELETE FROM {prefix}crm.people WHERE id = 3")
    outputs = project.run_with_report()["outputs"]
    assert [(output["method"], output["deleted"]) for output in outputs][::2] == [
        ("incremental", 1),
        ("incremental", 0),
    ]
    assert sqlite.read_rows("crm__people") == [(1, 1), (2, 2)]


def test_enums_with_equal_names_are_qualified_once_their_labels_differ(project, postgres, postgres_port):
    destination = Database.postgres(postgres_port)
    for schema in "ab":
        postgres.execute_sql(
            f"CREATE SCHEMA {schema}",
            f"CREATE TYPE {schema}.state AS ENUM ('x')",
            f"CREATE TABLE {schema}.t (id int PRIMARY KEY, s {schema}.state, history {schema}.state[])",
        )
    project.write_workflow(read_database(postgres.url, schema=["a", "b"]), write_database(destination.url, "mirror"))
    for index, (schema, label) in enumerate([("a", "x"), ("a", "y"), ("b", "z"), ("a", "w")]):
        postgres.execute_sql(f"ALTER TYPE {schema}.state ADD VALUE IF NOT EXISTS '{label}'")
        postgres.execute_sql(f"INSERT INTO {schema}.t VALUES ({index}, '{label}', '{{{label}}}')")
        project.run()
    for schema in "ab":
        assert destination.read_rows(f"{schema}__t") == postgres.execute_sql(f"SELECT * FROM {schema}.t ORDER BY id")
    assert destination.execute_sql("SELECT pg_typeof(s)::text FROM b__t") == [("b__state",)]
