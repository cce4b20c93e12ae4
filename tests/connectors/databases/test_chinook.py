import datetime as dt
import sqlite3
from decimal import Decimal

import pytest

from tests.clients import Database
from tests.project import create_action, read_database, read_files, write_database, write_files


@pytest.fixture
def chinook(data):
    database = Database.file("sqlite", data / "chinook/chinook.sqlite")

    database.connect = lambda: sqlite3.connect(f"file:{data}/chinook/chinook.sqlite?mode=ro", uri=True)
    return database


def read_all_tables(database):
    return {name: sorted(database.read_rows(name)) for name in database.list_tables()}


def read_keys(database):
    primary = {
        name: [
            row[1]
            for row in sorted(database.execute_sql(f'PRAGMA table_info("{name}")'), key=lambda row: row[5])
            if row[5]
        ]
        for name in database.list_tables()
    }
    return primary, sorted(
        (name, *row[2:5])
        for name in database.list_tables()
        for row in database.execute_sql(f'PRAGMA foreign_key_list("{name}")')
    )


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_round_trip_through_files_preserves_all_rows(project, chinook, sqlite, extension):
    project.write_workflow(read_database(chinook.url), write_files("out", format=extension)).run()
    assert project.list_files("out") == [f"{name}.{extension}" for name in chinook.list_tables()]
    project.write_workflow(read_files("out"), write_database(sqlite.url)).run()
    copied = {name: sorted(sqlite.read_rows(f"{name.lower()}_{extension}")) for name in chinook.list_tables()}
    assert sum(map(len, copied.values())) == 15_607
    assert copied == read_all_tables(chinook)


def test_copy_to_sqlite_preserves_rows_and_keys(project, chinook, sqlite):
    project.write_workflow(read_database(chinook.url), write_database(sqlite.url)).run()
    assert (read_all_tables(sqlite), read_keys(sqlite)) == (read_all_tables(chinook), read_keys(chinook))


def test_round_trip_through_postgres_and_mariadb_preserves_rows_and_keys(project, chinook, postgres, mariadb, sqlite):
    for origin, copy in ((chinook, postgres), (postgres, mariadb), (mariadb, sqlite)):
        project.write_workflow(read_database(origin.url), write_database(copy.url)).run()
        project.run()
    assert (read_all_tables(sqlite), read_keys(sqlite)) == (read_all_tables(chinook), read_keys(chinook))
    assert postgres.execute_sql("""INSERT INTO "Genre" ("Name") VALUES ('new') RETURNING "GenreId\"""") == [(26,)]


def test_copy_through_postgres_and_parquet_on_s3_to_mariadb_preserves_rows(project, chinook, postgres, s3, mariadb):
    export = create_action("object_store_sink", "write", "store", path=f"{s3.url}/out", format="parquet")
    read = create_action("object_store_source", "read", "store", path=f"{s3.url}/out")
    project.write_workflow(read_database(chinook.url), write_database(postgres.url)).run()
    project.write_workflow(read_database(postgres.url), export, connections=s3.connections).run()
    project.write_workflow(read, write_database(mariadb.url), connections=s3.connections).run()
    sqlite_values = {Decimal: float, dt.datetime: str}
    for name, expected in read_all_tables(chinook).items():
        rows = mariadb.read_rows(f"{name.lower()}_parquet")
        assert sorted(tuple(sqlite_values.get(type(v), lambda v: v)(v) for v in row) for row in rows) == expected


def count_enforced_keys(postgres):
    return postgres.execute_sql("SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated")[0][0]


def test_split_by_customer_keeps_foreign_keys_valid_in_each_part(project, chinook, postgres):
    project.write_workflow(
        read_database(chinook.url),
        create_action("split", root="Customer", seed=1, train=60, validation=20, test=20),
        write_database(postgres.url),
    ).run()
    assert count_enforced_keys(postgres) == 3 * len(read_keys(chinook)[1])
    for table in ("Customer", "Invoice", "InvoiceLine"):
        parts = [[row[0] for row in postgres.read_rows(f"{part}_{table}")] for part in ("train", "validation", "test")]
        assert all(parts)
        assert sorted(key for part in parts for key in part) == [row[0] for row in chinook.read_rows(table)]
    assert len(postgres.read_rows("test_Track")) == 3503


def test_subset_keeps_foreign_keys_valid_and_is_repeatable(project, chinook, postgres):
    project.write_workflow(
        read_database(chinook.url),
        create_action("subset", root="Customer", fraction=0.1, seed=3),
        write_database(postgres.url),
    ).run()
    assert count_enforced_keys(postgres) == len(read_keys(chinook)[1])
    customers = [row[0] for row in postgres.read_rows("Customer")]
    assert len(customers) == 6
    assert [row[0] for row in postgres.read_rows("Invoice")] == [
        row[0] for row in chinook.read_rows("Invoice") if row[1] in customers
    ]
    assert {row[0] for row in postgres.read_rows("Track")} == {row[2] for row in postgres.read_rows("InvoiceLine")}
    assert postgres.read_rows("Playlist") == []
    first_run_tables = read_all_tables(postgres)
    project.run()
    assert read_all_tables(postgres) == first_run_tables
