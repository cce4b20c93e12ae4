"""The behaviour that every dialect must have."""

import datetime as dt
import random
from contextlib import nullcontext
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import runner
from connectors.types.cast import cast_column
from connectors.types.column import Column
from tests.connectors.formats.test_typed_formats import random_table
from tests.project import create_action, filter_action, read_database, read_files, write_database, write_files


def write_load_workflow(project, database, rows, mode="replace", **config):
    project.write("in.jsonl", rows)
    return project.write_workflow(read_files("in.jsonl"), write_database(database.url, mode, table="t", **config))


@pytest.fixture
def shop(database):
    database.execute_sql(
        "CREATE TABLE people (id INTEGER PRIMARY KEY, name VARCHAR(9))",
        "CREATE TABLE orders (id INTEGER, line INTEGER, person INTEGER, PRIMARY KEY (id, line), FOREIGN KEY "
        "(person) REFERENCES people (id))",
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, o INTEGER, l INTEGER, FOREIGN KEY (o, l) REFERENCES "
        "orders (id, line))",
        "CREATE VIEW named AS SELECT name FROM people",
        "INSERT INTO people VALUES (1, 'Ann'), (2, 'Bo')",
        "INSERT INTO orders VALUES (1, 1, 2)",
        "INSERT INTO notes VALUES (1, 1, 1)",
    )
    return database


def test_tables_are_selected_by_name_glob_and_exclusion(project, shop):
    def list_selected_tables(**config):
        project.write_workflow(read_database(shop.url, **config), write_files("out", format="jsonl"))
        return [
            output["destination"].rpartition("/")[2][:-6] for output in project.run_with_report("--dry-run")["outputs"]
        ]

    assert list_selected_tables() == ["notes", "orders", "people"]
    assert list_selected_tables(tables="n*") == ["notes"]
    assert list_selected_tables(tables=["named", "PEOPLE"]) == ["people", "named"]
    assert list_selected_tables(exclude="*s") == ["people"]
    stderr = project.write_workflow(read_database(shop.url, tables="peple"), write_files("out")).assert_run_fails(
        'Did you mean "people"?'
    )
    assert len(stderr.splitlines()) == 1


def test_queries_bind_their_values_and_keep_their_order(project, shop):
    query = (
        "SELECT id, name, '100%' AS share FROM people WHERE id IN << params.ids >> "
        "AND name <> << params.name >> ORDER BY id DESC LIMIT << 9 >>;"
    )
    project.write_workflow(
        read_database(shop.url, queries=[{"name": "q", "query": query}]), params={"ids": [1, 2], "name": "x'); \\' --"}
    )
    assert project.collect() == [{"id": 2, "name": "Bo", "share": "100%"}, {"id": 1, "name": "Ann", "share": "100%"}]
    assert project.collect(ids=[]) == []


def test_source_query_cannot_write(project, shop):
    project.write_workflow(
        read_database(shop.url, queries=[{"name": "q", "query": "DELETE FROM notes RETURNING id"}]), write_files("out")
    ).assert_run_fails("cannot read")
    assert shop.read_rows("notes") == [(1, 1, 1)]


@pytest.mark.parametrize("other", ["sqlite", "duckdb", "postgres", "mariadb"])
def test_keys_are_created_and_a_second_replace_works(project, shop, other, request, tmp_path):
    copy = (
        type(shop).file(other, tmp_path / "copy")
        if other in ("sqlite", "duckdb")
        else getattr(type(shop), other)(request.getfixturevalue(f"{other}_port"))
    )
    project.write_workflow(read_database(shop.url), write_database(copy.url)).run()
    project.run()
    assert [copy.read_rows(name) for name in copy.list_tables()] == [
        shop.read_rows(name) for name in shop.list_tables()
    ]
    keys = "<< outputs.read.dataset.relationships | map(attribute='columns') | map('join', '+') | sort | join(' ') >>"
    project.write_workflow(read_database(copy.url), create_action("derive", only="people", fields={"keys": keys}))
    assert project.collect()[-1]["keys"] == "id id id+line o+l person"


def test_load_that_violates_a_foreign_key_changes_nothing(project, shop):
    project.write("people.csv", "id,name\n1,Cy\n")
    project.write_workflow(read_files("people.csv"), write_database(shop.url, table="people")).assert_run_fails(
        "people"
    )
    assert (shop.read_rows("people"), len(shop.read_rows("orders"))) == ([(1, "Ann"), (2, "Bo")], 1)


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_replace_does_not_cascade_to_child_tables(project, database):
    database.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)",
        "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
        "INSERT INTO t VALUES (1, 1)",
        "INSERT INTO child VALUES (1)",
    )
    write_load_workflow(project, database, [{"id": 1, "n": 2}]).run()
    assert (database.read_rows("t"), database.read_rows("child")) == ([(1, 2)], [(1,)])
    write_load_workflow(project, database, [{"id": 2, "n": 3}]).assert_run_fails("child")
    assert (database.read_rows("t"), database.read_rows("child")) == ([(1, 2)], [(1,)])


def test_tables_with_cyclic_and_self_referencing_keys_are_loaded(project, database, tmp_path):
    origin = type(database).file("sqlite", tmp_path / "origin.db")
    origin.execute_sql(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, b INTEGER NOT NULL REFERENCES b, boss INTEGER REFERENCES a)",
        "CREATE TABLE b (id INTEGER PRIMARY KEY, a INTEGER NOT NULL REFERENCES a)",
        "INSERT INTO a VALUES (1, 1, 2), (2, 1, NULL)",
        "INSERT INTO b VALUES (1, 2)",
    )
    stderr = project.write_workflow(read_database(origin.url), write_database(database.url)).run() + project.run()
    assert ("left out" in stderr) == (database.kind == "duckdb")
    origin.execute_sql("UPDATE a SET id = id + 5, b = 6, boss = boss + 5", "UPDATE b SET id = 6, a = 7")
    project.write_workflow(read_database(origin.url), write_database(database.url, "append")).run()
    assert (database.read_rows("a"), database.read_rows("b")) == (
        [(1, 1, 2), (2, 1, None), (6, 6, 7), (7, 6, None)],
        [(1, 2), (6, 7)],
    )


def test_empty_string_null_and_null_markers_stay_distinct(project, database):
    values = ["", None, "NULL", "\\N", "a\tb\r\n\\"]
    write_load_workflow(project, database, [{"id": number, "text": text} for number, text in enumerate(values)]).run()
    project.write_workflow(
        read_database(database.url, tables="t"),
        write_database(database.url, table="direct"),
        write_files("t.csv", "file"),
    ).run()
    project.write_workflow(read_files("t.csv"), write_database(database.url, table="through")).run()
    assert (
        database.read_rows("t")
        == database.read_rows("direct")
        == database.read_rows("through")
        == list(enumerate(values))
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_are_equal_after_a_round_trip(project, database, seed):
    table, _ = random_table(random.Random(seed))
    project.write("in.parquet", table)
    project.write_workflow(read_files("in.parquet"), write_database(database.url, table="t")).run()
    read_table = runner.load(project.write_workflow(read_database(database.url)).file).arrow().sort_by("n")
    for name in table.schema.names:
        assert (
            cast_column(Column(read_table[name].combine_chunks()), table[name].type).to_pylist()
            == table[name].to_pylist()
        ), table[name].type


def test_replace_keeps_the_old_rows_if_a_new_one_is_rejected(project, database):
    database.execute_sql("CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (3)")
    write_load_workflow(project, database, [{"id": 7}, {"id": None}]).assert_run_fails(
        "in.jsonl:2", 'column "id"', "null"
    )
    write_load_workflow(project, database, [{"id": 7}, {"id": 7}]).assert_run_fails('"t"')
    write_load_workflow(project, database, []).assert_run_fails("no rows at all")
    assert database.read_rows("t") == [(1,), (2,), (3,)]
    write_load_workflow(project, database, [], allow_empty=True).run()
    assert database.read_rows("t") == []


def test_replace_keeps_the_definition(project, database):
    database.execute_sql(
        "CREATE TABLE t (id INTEGER, note VARCHAR(9) DEFAULT 'kept')",
        "CREATE UNIQUE INDEX one ON t (id)",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    for number in (1, 2):
        write_load_workflow(project, database, [{"ID": number}]).run()
    assert database.read_rows("v") == [(2, "kept")]
    write_load_workflow(project, database, [{"id": 2}], "append").assert_run_fails('"t"')


def test_failed_run_creates_no_table_or_column(project, database):
    database.execute_sql("CREATE TABLE old (id INTEGER NOT NULL)")
    project.write("in.jsonl", [{"id": None, "extra": 1}])
    project.write_workflow(
        read_files("in.jsonl"),
        write_database(database.url, "append", table="new"),
        write_database(database.url, name="more", table="old", add_columns=True),
    ).assert_run_fails("null")
    project.write("in.jsonl", [{"id": 1, "extra": 1}])
    project.run("--dry-run")
    assert database.list_tables() == ["old"]
    assert database.execute_sql("INSERT INTO old VALUES (1)", "SELECT * FROM old") == [(1,)]


def test_first_merge_reports_a_duplicate_key(project, database):
    write_load_workflow(project, database, [{"id": 3}, {"id": 3}], "merge", key="id").assert_run_fails(
        "id = 3", '"keep: last"'
    )
    assert database.list_tables() == []


def test_merge_updates_inserts_and_rejects_invalid_keys(project, database):
    database.execute_sql(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a VARCHAR(9), b VARCHAR(9))",
        "INSERT INTO t VALUES (1, 'old', 'kept'), (2, 'old', 'kept')",
    )
    write_load_workflow(project, database, [{"id": 2, "a": None}, {"id": 3, "a": "new"}], "merge").run()
    merged = [(1, "old", "kept"), (2, None, "kept"), (3, "new", None)]
    write_load_workflow(project, database, [{"id": 3, "a": "x"}, {"id": 3, "a": "y"}], "merge").assert_run_fails(
        "id = 3", "more than once"
    )
    write_load_workflow(project, database, [{"id": 9, "a": None}], "merge", key="a").assert_run_fails(
        "in.jsonl:1", "null"
    )
    write_load_workflow(project, database, [{"a": "x"}], "merge").assert_run_fails('no column "id"')
    assert (database.read_rows("t"), database.list_tables()) == (merged, ["t"])


def test_merge_into_a_new_table_distinguishes_keys_by_case_and_trailing_space(project, database):
    write_load_workflow(project, database, [{"k": "a"}], "merge").assert_run_fails('Set "key"')
    for number in (1, 2):
        write_load_workflow(
            project, database, [{"k": key, "n": number} for key in ("a", "A", "a ")], "merge", key={"t": "k"}
        ).run()
    assert sorted(database.read_rows("t")) == [("A", 2), ("a", 2), ("a ", 2)]


def test_new_columns_are_added_only_with_add_columns(project, database):
    write_load_workflow(project, database, [{"id": 1}], "append").run()
    write_load_workflow(project, database, [{"id": 2, 'a b%:"`': 1.5}], "append").assert_run_fails("add_columns")
    write_load_workflow(project, database, [{"id": 2, 'a b%:"`': 1.5}], "append", add_columns=True).run()
    assert database.read_rows("t") == [(1, None), (2, 1.5)]
    assert len(database.read_rows("_runner_commits")) == 1
    assert project.write_workflow(read_database(database.url)).collect()[1] == {"id": 2, 'a b%:"`': 1.5}


def test_existing_table_determines_the_types_of_csv_values(project, database):
    database.execute_sql("CREATE TABLE t (id INTEGER, code VARCHAR(9), day DATE, ok BOOLEAN)")
    project.write("in.csv", "id,code,day,ok\n007,1.10,2031-03-01,true\n")
    project.write_workflow(read_files("in.csv"), write_database(database.url, table="t")).assert_run_fails(
        "leading zeros"
    )
    project.write_workflow(read_files("in.csv", columns={"id": "INT"}), write_database(database.url, table="t")).run()
    assert database.read_rows("t") == [
        (7, "1.10", "2031-03-01" if database.kind == "sqlite" else dt.date(2031, 3, 1), True)
    ]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("INTEGER", 4.6),
        ("SMALLINT", 70_000),
        ("DECIMAL(5,2)", 1.239),
        ("VARCHAR(3)", "abc "),
        ("DATE", "2031-03-01T10:00:00"),
        ("TIMESTAMP(3)", "2031-03-01T10:00:00.1234"),
        ("TIMESTAMP(6)", "2031-03-01T10:00:00.123456789"),
        ("TIMESTAMP(6)", "2031-03-01T10:00:00+02:00"),
        ("DECIMAL(30,0)", "1234567890123456789012"),
    ],
)
def test_value_is_stored_exactly_or_the_error_names_its_column(project, database, column, value):
    database.execute_sql(
        f"CREATE TABLE t (x {column.replace('TIMESTAMP', 'DATETIME') if database.kind == 'mariadb' else column})"
    )
    write_load_workflow(project, database, [{"x": value}])
    try:
        runner.run(project.file)
    except runner.RunnerError as error:
        assert 'in.jsonl:1, into "t": column "x"' in str(error)
    else:
        assert str(database.read_rows("t")[0][0]) == str(value)


def test_decimals_keep_their_digits(project, database):
    columns = {
        f"s{scale}": pa.array(
            [Decimal(7000000000000042).scaleb(-scale), Decimal(58654321).scaleb(-scale), None], pa.decimal128(20, scale)
        )
        for scale in range(10)
    }
    project.write("in.parquet", pa.table({"id": [1, 2, 3], **columns}))
    project.write_workflow(read_files("in.parquet"), write_database(database.url, table="t")).run()
    assert [[cell and Decimal(cell) for cell in row] for row in database.read_rows("t")] == [
        list(row.values()) for row in project.read_output_rows("in.parquet")
    ]
    project.write_workflow(read_database(database.url), write_files("back.parquet")).run()
    assert pq.read_table(project / "back.parquet").sort_by("id").equals(pq.read_table(project / "in.parquet"))


def test_sequences_advance_and_generated_columns_are_computed(project, database):
    if database.kind == "duckdb":
        database.execute_sql("CREATE SEQUENCE ids")
    key = {
        "sqlite": "INTEGER",
        "postgres": "INT GENERATED ALWAYS AS IDENTITY",
        "mariadb": "INT AUTO_INCREMENT",
        "duckdb": "INT DEFAULT nextval('ids')",
    }
    stored = "" if database.kind == "duckdb" else "STORED"
    database.execute_sql(
        f"CREATE TABLE t (id {key[database.kind]} PRIMARY KEY, n INT, twice INT GENERATED ALWAYS AS (n * 2) {stored})"
    )
    write_load_workflow(project, database, [{"id": 0, "n": 1, "twice": 2}, {"id": 7, "n": 2, "twice": 4}]).run()
    write_load_workflow(project, database, [{"id": 9, "n": 3}], "merge").run()
    database.execute_sql("INSERT INTO t (n) VALUES (4)")
    assert database.read_rows("t") == [(0, 1, 2), (7, 2, 4), (9, 3, 6), (10, 4, 8)]
    assert project.write_workflow(read_database(database.url), filter_action("twice == 8")).collect() == [
        {"id": 10, "n": 4, "twice": 8}
    ]


@pytest.mark.parametrize(
    "read",
    [
        {"tables": "people"},
        {"tables": "named"},
        {"queries": [{"name": "q", "query": "SELECT p.* FROM notes n, people p; -- all"}]},
    ],
)
def test_input_table_is_not_replaced(project, shop, read):
    if shop.kind == "duckdb":
        shop.execute_sql("DROP TABLE notes", "DROP TABLE orders", "CREATE TABLE notes (id INT)")
    project.write_workflow(read_database(shop.url, **read), write_database(shop.url, table="people")).assert_run_fails(
        "is an input of this run"
    )


def test_merge_does_not_set_unchanged_key_columns(project, database):
    key = "INT GENERATED ALWAYS AS IDENTITY" if database.kind == "postgres" else "INTEGER"
    database.execute_sql(
        f"CREATE TABLE t (id {key} PRIMARY KEY, code VARCHAR(9) UNIQUE, required INT NOT NULL, n INT)",
        "CREATE TABLE child (id INTEGER, FOREIGN KEY (id) REFERENCES t (id))",
        "INSERT INTO t (code, required) VALUES ('a', 1)"
        if database.kind == "postgres"
        else "INSERT INTO t VALUES (1, 'a', 1, NULL)",
        "INSERT INTO child VALUES (1)",
    )
    write_load_workflow(project, database, [{"id": 1, "code": "a", "n": 5}], "merge", key="code").run()
    assert database.read_rows("t") == [(1, "a", 1, 5)]


@pytest.mark.parametrize(
    ("database", "column", "exact_value", "changed_value"),
    [
        ("mariadb", "ENUM('x', 'y.')", "y.", "2"),
        ("mariadb", "SET('p', 'q')", "p,q", "3"),
        ("mariadb", "YEAR", 0, 31),
        ("mariadb", "CHAR(5)", "ab", "ab "),
        ("postgres", "interval day", "P1D", "P1DT5H"),
        ("postgres", "interval(0)", "PT1S", "PT1.6S"),
        ("postgres", "name", "x", "x" * 64),
        ("sqlite", "STRING", "x", "00420"),
    ],
    indirect=["database"],
)
def test_value_that_a_column_type_would_silently_change_stops_the_run(
    project, database, column, exact_value, changed_value
):
    database.execute_sql(f"CREATE TABLE t (x {column})")
    write_load_workflow(project, database, [{"x": exact_value}]).run()
    write_load_workflow(project, database, [{"x": changed_value}]).assert_run_fails('in.jsonl:1, into "t": column "x"')
    assert project.write_workflow(read_database(database.url)).collect() == [{"x": exact_value}]


def test_schema_is_created_by_a_sink_and_required_by_a_source(project, database):
    if database.kind == "sqlite":
        write_load_workflow(project, database, [{"id": 1}], schema="other").assert_run_fails("schema")
        return
    schema = f"other_{database.url[-5:].strip('/').replace('.', '')}"
    write_load_workflow(project, database, [{"id": 1}], "append", schema=schema).run()
    assert database.execute_sql(f"SELECT * FROM {schema}.t") == [(1,)]
    assert project.write_workflow(read_database(database.url, schema=schema)).collect() == [{"id": 1}]
    project.write_workflow(read_database(database.url, schema=schema + "x")).assert_run_fails("there is no schema")


def test_foreign_keys_follow_renamed_and_excluded_columns(project, shop, tmp_path):
    copy = type(shop).file("sqlite", tmp_path / "copy.db")
    steps = (
        create_action("select", only="people", rename={"id": "pid"}),
        create_action("select", only="notes", exclude="l"),
    )
    project.write_workflow(read_database(shop.url), *steps, write_database(copy.url)).run()
    assert [
        row[2:5] for name in ("orders", "notes") for row in copy.execute_sql(f"PRAGMA foreign_key_list({name})")
    ] == [("people", "person", "pid")]


def test_incremental_read_finds_ties_updates_and_late_commits(project, database):
    timestamp_type = "DATETIME" if database.kind in ("sqlite", "mariadb") else "TIMESTAMP"
    database.execute_sql(f"CREATE TABLE t (id INTEGER, changed {timestamp_type})")
    project.write_workflow(
        read_database(database.url, incremental={"cursor": "changed"}),
        write_files("out", format="jsonl", mode="append"),
    )

    def run_after_statements(*statements):
        previous_row_count = len(project.read_output_rows("out/*"))
        database.execute_sql("SELECT 1", *statements)
        project.run()
        return sorted(row["id"] for row in project.read_output_rows("out/*")[previous_row_count:])

    assert run_after_statements() == []
    assert run_after_statements(
        "INSERT INTO t VALUES (0, '2031-03-01 09:00:00'), (1, '2031-03-01 10:00:00'), (2, '2031-03-01 10:00:00')"
    ) == [0, 1, 2]
    assert run_after_statements("INSERT INTO t VALUES (3, '2031-03-01 10:00:00')") == [3]
    files = project.list_files("out")
    assert (run_after_statements(), project.list_files("out")) == ([], files)
    assert run_after_statements("INSERT INTO t VALUES (3, '2031-03-01 10:00:00'), (4, '2031-03-01T09:55:00')") == [3, 4]
    assert run_after_statements("UPDATE t SET changed = '2031-03-01 10:08:00' WHERE id = 0") == [0]
    assert run_after_statements("DELETE FROM t WHERE id = 0") == []
    database.execute_sql("INSERT INTO t VALUES (5, NULL), (6, NULL)")
    project.assert_run_fails("2 rows have no value in the cursor")


def test_incremental_query_supports_a_numeric_cursor(project, database):
    database.execute_sql("CREATE TABLE t (id INTEGER, n INTEGER)", "INSERT INTO t VALUES (1, 1), (5, 1)")
    read = read_database(
        database.url,
        queries=[{"name": "q", "query": "SELECT * FROM t;"}],
        incremental={"cursor": {"q": "id"}, "lookback": 2},
    )
    project.write_workflow(read, write_database(database.url, "merge", key="id")).run()
    database.execute_sql("INSERT INTO t VALUES (2, 1), (4, 1), (6, 1)", "UPDATE t SET n = 2 WHERE id = 5")
    assert project.run_with_report()["outputs"][0]["rows"] == 4
    assert database.read_rows("q") == [(1, 1), (2, 1), (4, 1), (5, 2), (6, 1)]
    project.run("--full-refresh")
    assert database.read_rows("q") == database.read_rows("t")


def test_dates_and_numbers_in_a_local_format_are_stored_normalized(project, database):
    text_format = {"decimal": ",", "thousands": ".", "date_format": "%d.%m.%Y"}
    database.execute_sql("CREATE TABLE known (day DATE, amount DECIMAL(9,2))")
    project.write("in.csv", "day;amount\n01.03.2026;1.234,50\n02.03.2026;1.234\n")
    for table in ("fresh", "known"):
        project.write_workflow(
            read_files("in.csv", **text_format), write_database(database.url, "append", table=table)
        ).run()
        rows = database.execute_sql(f"SELECT day, amount FROM {table} ORDER BY day")
        assert [(str(day), float(amount)) for day, amount in rows] == [("2026-03-01", 1234.5), ("2026-03-02", 1234)]
    for row, expected in (
        ("31.02.2026;1", '"%d.%m.%Y"'),
        ("2026-02-31;1", "2026-02-31"),
        ("1032026;1", "1032026"),
        ("01.03.2026;1.5", '"1.5"'),
    ):
        project.write("in.csv", f"day;amount\n{row}\n")
        project.assert_run_fails("in.csv:2", expected)


def test_decimal_sum_is_stored_as_a_number(project, database):
    project.write("in.csv", "day,amount\n1,90.10\n2,1259.40\n")
    query = {"name": "t", "query": "SELECT day, sum(amount) AS net FROM in_csv GROUP BY day"}
    read = read_files("in.csv", columns={"amount": "DECIMAL(10,2)"})
    project.write_workflow(read, create_action("sql", queries=[query]), write_database(database.url)).run()
    assert database.execute_sql("SELECT day FROM t WHERE net > 100") == [(2,)]
    assert sorted(row["net"] for row in project.write_workflow(read_database(database.url)).collect()) == [
        Decimal("90.10"),
        Decimal("1259.40"),
    ]


@pytest.mark.parametrize(
    ("expression", "stays_not_null"),
    [
        ("sha256(lower(mail) + 'salt')[:12] + '@example.com'", True),
        ("'user' + string(id)", True),
        ("nick ?? mail", True),
        ("nick == nil ? 'none' : mail", True),
        ("nick", False),
        ("mail + nick", False),
        ("id > 5 ? nil : mail", False),
        ("extractRegex(mail, '@.*')", False),
    ],
)
def test_masked_column_stays_not_null_if_it_cannot_be_nil(project, database, expression, stays_not_null):
    database.execute_sql(
        "CREATE TABLE people (id INTEGER NOT NULL, mail VARCHAR(9) NOT NULL, nick VARCHAR(9))",
        "INSERT INTO people VALUES (1, 'a@b.c', 'Al')",
    )
    mask = create_action("derive", fields={"mail": expression, "nick": "'hidden'"})
    project.write_workflow(
        read_database(database.url, tables="people"), mask, write_database(database.url, table="masked")
    ).run()
    database.execute_sql("UPDATE masked SET nick = NULL")
    with pytest.raises(Exception, match=r"(?i)null") if stays_not_null else nullcontext():
        database.execute_sql("UPDATE masked SET mail = NULL")
