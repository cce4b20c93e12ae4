"""workflows/mirror-chinook.yaml follows Chinook on PostgreSQL through a week of changes."""

import json
import re
import shutil
from collections import Counter

import jsonschema
import yaml

from tests.project import ROOT, read_database, write_database
from tests.runner.runtime.replica_source import read_table

TABLES_WITH_CURSOR = ("Album", "Artist", "Customer", "Employee", "Invoice", "InvoiceLine", "Track")
WEEK = [
    (  # A sale to a new customer.
        [
            """INSERT INTO "Customer" ("CustomerId", "FirstName", "LastName", "Email", last_update)
               VALUES (60, 'Zoë', 'Ng', 'zoe@example.com', {now})""",
            """INSERT INTO "Invoice" ("InvoiceId", "CustomerId", "InvoiceDate", "Total", last_update)
               VALUES (413, 60, {now}, 0.99, {now})""",
            'INSERT INTO "InvoiceLine" VALUES (2241, 413, 1, 0.99, 1, {now})',
        ],
        {"customer": (1, 0, 0), "invoice": (1, 0, 0), "invoice_line": (1, 0, 0)},
    ),
    (  # New prices, and a change in a table without a cursor.
        [
            'UPDATE "Track" SET "UnitPrice" = 1.29, last_update = {now} WHERE "GenreId" = 2',
            """UPDATE "Genre" SET "Name" = 'JAZZ' WHERE "GenreId" = 2""",
        ],
        {"track": (0, 130, 0), "genre": (0, 1, 0)},
    ),
    (  # Only deletes.
        [
            'DELETE FROM "InvoiceLine" WHERE "InvoiceId" IN (SELECT "InvoiceId" FROM "Invoice" WHERE "CustomerId" = 5)',
            'DELETE FROM "Invoice" WHERE "CustomerId" = 5',
            'DELETE FROM "Customer" WHERE "CustomerId" = 5',
            'DELETE FROM "PlaylistTrack" WHERE "PlaylistId" = 17',
        ],
        {"invoice_line": (0, 0, 38), "invoice": (0, 0, 7), "customer": (0, 0, 1), "playlist_track": (0, 0, 26)},
    ),
    (  # A new column, and a changed key, while no cursor moves.
        [
            'ALTER TABLE "Customer" ADD "LoyaltyPoints" integer',
            'UPDATE "Customer" SET "LoyaltyPoints" = 10 * "CustomerId"',
            'UPDATE "InvoiceLine" SET "InvoiceLineId" = 9000 WHERE "InvoiceLineId" = 7',
        ],
        {"customer": (0, 59, 0), "invoice_line": (1, 0, 1)},
    ),
    (  # A wider column.
        [
            'ALTER TABLE "Track" ALTER "UnitPrice" TYPE numeric(14, 4)',
            'UPDATE "Track" SET "UnitPrice" = 0.9875, last_update = {now} WHERE "TrackId" = 1',
        ],
        {"track": (0, 1, 0)},
    ),
    (  # A new table.
        [
            'CREATE TABLE "Review" ("Id" int PRIMARY KEY, "TrackId" int REFERENCES "Track", last_update timestamp)',
            'INSERT INTO "Review" VALUES (1, 1, {now}), (2, 3503, {now})',
        ],
        {"review": (2, 0, 0)},
    ),
    ([], {}),
]
"""For each day: its statements, and the numbers of inserted, updated and deleted rows by table."""


def to_snake_case(name):
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def read_dump(database):
    """Return the rows of each table, with the names of the replica."""
    dump = {}
    for table in database.list_tables():
        rows = read_table(database, f'"{table}"')
        dump[to_snake_case(table)] = list(map(to_snake_case, rows[0])), Counter(tuple(row.values()) for row in rows)
    return dump


def test_replica_equals_the_source_on_each_day(project, data, postgres, sqlite):
    project.write_workflow(
        read_database(f"sqlite:///{data}/chinook/chinook.sqlite"), write_database(postgres.url)
    ).run()
    postgres.execute_sql(
        *(f"""ALTER TABLE "{table}" ADD last_update timestamp DEFAULT '2020-01-01'""" for table in TABLES_WITH_CURSOR)
    )
    shutil.copy(ROOT / "workflows/mirror-chinook.yaml", project.file)
    jsonschema.validate(yaml.safe_load(project.file.read_text()), json.loads(project.run_command("schema").stdout))
    project.options = ["-p", f"source={postgres.url}", "-p", f"replica={sqlite.url}"]
    project.run()
    for day, (statements, expected_changes) in enumerate(WEEK, 2):
        for statement in statements:
            postgres.execute_sql(statement.format(now=f"'2020-01-0{day} 12:00'"))
        outputs = {output["destination"].split()[-1]: output for output in project.run_with_report()["outputs"]}
        assert read_dump(sqlite) == read_dump(postgres)
        counts = {name: (output["inserted"], output["updated"], output["deleted"]) for name, output in outputs.items()}
        assert {name: changes for name, changes in counts.items() if any(changes)} == expected_changes
        assert outputs["invoice"]["method"] == "incremental"
