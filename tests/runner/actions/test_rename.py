import pyarrow as pa
import pytest

from runner.engine.operators.rename import to_snake_case
from tests.clients import Database
from tests.project import create_action, filter_action, read_database, read_files, write_database, write_files

SNAKE_CASE = create_action("rename", tables="snake_case", columns="snake_case")


@pytest.fixture
def shop(project):
    database = Database.file("sqlite", project / "shop.db")
    database.execute_sql(
        "CREATE TABLE Customer (CustomerID INTEGER PRIMARY KEY, FullName TEXT)",
        "CREATE TABLE SalesOrder (OrderID INTEGER PRIMARY KEY, BuyerID INTEGER REFERENCES Customer, Note TEXT)",
        "INSERT INTO Customer VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO SalesOrder VALUES (10, 1, 'x'), (11, 2, 'y')",
    )
    return database


def read_foreign_keys(sqlite, table):
    return [row[2:5] for row in sqlite.execute_sql(f"PRAGMA foreign_key_list({table})")]


def test_snake_case_splits_words_and_is_idempotent():
    expected_names = {
        "CustomerID": "customer_id",
        "HTTPServer": "http_server",
        "userIDs": "user_ids",
        "IsActive": "is_active",
        "PDFIsValid": "pdf_is_valid",
        "utf8Text": "utf8_text",
        "S3URL": "s3url",
        "Address2": "address2",
        " Unit Price ($) ": "unit_price",
        "ORDER_DATE": "order_date",
        "_id": "_id",
        "sales__OrderLine": "sales__order_line",
        "GrößeÄnderung": "größe_änderung",
        "नाम": "नाम",
        "%": "%",
    }
    assert {name: to_snake_case(name) for name in expected_names} == expected_names
    assert all(to_snake_case(name) == name for name in expected_names.values())


def test_keys_follow_renamed_tables_and_columns(project, shop, database):
    rename = create_action(
        "rename", tables={"case": "snake_case", "prefix": "raw_", "map": {"customer": "buyers"}}, columns="snake_case"
    )
    project.write_workflow(read_database(shop.url), rename, write_database(database.url, "merge")).run()
    shop.execute_sql("UPDATE SalesOrder SET Note = 'z' WHERE OrderID = 11")
    project.run()
    assert database.list_tables() == ["buyers", "raw_sales_order"]
    rows = database.execute_sql("SELECT order_id, buyer_id, note FROM raw_sales_order ORDER BY 1")
    assert rows == [(10, 1, "x"), (11, 2, "z")]
    if database.kind == "sqlite":
        assert read_foreign_keys(database, "raw_sales_order") == [("buyers", "buyer_id", "customer_id")]


def test_only_leaves_other_members_and_their_side_of_a_key_unchanged(project, shop, sqlite):
    rename = create_action("rename", only="Cust*", tables={"suffix": "s"}, columns={"remove_prefix": "Customer"})
    project.write_workflow(read_database(shop.url), rename, write_database(sqlite.url)).run()
    assert sqlite.list_tables() == ["Customers", "SalesOrder"]
    assert read_foreign_keys(sqlite, "SalesOrder") == [("Customers", "BuyerID", "ID")]


def test_parts_of_a_split_keep_their_prefix_and_directory(project, shop, sqlite):
    project.write_workflow(
        read_database(shop.url),
        create_action("split", root="Customer", train=50, test=50, validation=0),
        create_action("rename", "names", tables={"prefix": "raw_", "map": {"Customer": "buyers"}}, columns="lower"),
        write_database(sqlite.url),
        write_files("out", "files") | {"input": "names"},
    ).run()
    names = [(part, table) for part in ("test", "train") for table in ("buyers", "raw_SalesOrder")]
    assert project.list_files("out") == [f"{part}/{table}.csv" for part, table in names]
    assert sqlite.list_tables() == [f"{part}_{table}" for part, table in names]
    assert read_foreign_keys(sqlite, "test_raw_SalesOrder") == [("test_buyers", "buyerid", "customerid")]


def test_incremental_rule_follows_its_column(project, shop, sqlite):
    actions = [
        read_database(shop.url, tables="SalesOrder", incremental={"cursor": "OrderID"}),
        create_action("check", checks=[{"unique": ["buyerid"]}]),
        SNAKE_CASE,
    ]
    project.write_workflow(*actions, write_database(sqlite.url, "merge")).assert_run_fails("a merge by order_id")
    project.write_workflow(*actions, write_database(sqlite.url, "merge", key="buyer_id")).run()
    assert len(sqlite.read_rows("sales_order")) == 2


def test_projection_and_predicate_reach_the_table(project, postgres):
    """Reading an infinite date fails the run, so neither the column "EndDate" nor the first row may be read."""
    postgres.execute_sql(
        'CREATE TABLE "Item" ("ItemID" int PRIMARY KEY, "StartDate" date, "EndDate" date)',
        """INSERT INTO "Item" VALUES (1, 'infinity', 'infinity'), (2, '2031-01-01', 'infinity')""",
    )
    actions = [
        create_action("rename", columns={"prefix": "Old"}),
        SNAKE_CASE,
        filter_action("old_item_id > 1"),
        create_action("select", fields=["old_start_date"]),
    ]
    project.write_workflow(read_database(postgres.url), *actions, write_files("out")).run()
    assert project.read_text("out/item.csv") == "old_start_date\n2031-01-01\n"


def test_files_of_each_format_are_renamed(project, sqlite, any_block_size):
    project.write("in/eu/Sales Data.csv", "Order ID,UnitPrice\n1,1.50\n2,2.50\n")
    project.write("in/Events.jsonl", [{"orderId": 1, "Tags": {"InnerKey": 1}}, {"order_id": 2}] * 3)
    project.write("in/Stock.parquet", pa.table({"OrderID": [1, 2]}))
    actions = read_files("in"), SNAKE_CASE, filter_action("order_id > 0")
    project.write_workflow(*actions, write_files("out")).run()
    assert project.read_text("out/eu/sales_data.csv") == "order_id,unit_price\n1,1.50\n2,2.50\n"
    assert (
        project.read_output_rows("out/events.jsonl") == [{"order_id": 1, "tags": {"InnerKey": 1}}, {"order_id": 2}] * 3
    )
    assert project.read_output_rows("out/stock.parquet") == [{"order_id": 1}, {"order_id": 2}]
    rename = create_action("rename", tables={"remove_suffix": "_csv", "map": {"events_jsonl": "log"}})
    project.write_workflow(read_files("in"), rename, write_database(sqlite.url), write_files("log", "files")).run()
    assert sqlite.list_tables() == ["eu_sales_data", "log", "stock_parquet"]


def test_renamed_file_is_still_copied_unchanged(project):
    project.write("in/a.csv", 'id;"text"\r\n1;x\r\n')
    project.write_workflow(read_files("in"), create_action("rename", tables="upper"), write_files("out")).run()
    assert project.read_text("out/A.csv") == project.read_text("in/a.csv")


def test_collision_fails_and_reports_both_names(project, shop):
    shop.execute_sql("ALTER TABLE Customer ADD full_name TEXT", "CREATE TABLE sales_order (id INTEGER)")
    project.write_workflow(read_database(shop.url), SNAKE_CASE, write_files("out"))
    project.assert_run_fails('"SalesOrder" and "sales_order" would both be the table "sales_order"')
    source, select = read_database(shop.url, tables="Customer"), create_action("select", fields="customer_id")
    project.write_workflow(source, SNAKE_CASE, select, write_files("out"))
    project.assert_run_fails('"FullName" and "full_name" would both be the column "full_name"')
    project.write("in.jsonl", [{"aB": 1}, {"a_b": 2}, {"aB": 3, "a_b": None}])
    project.write_workflow(read_files("in.jsonl"), SNAKE_CASE, write_files("out"))
    project.assert_run_fails('"aB" and "a_b" would both be the column "a_b"', "in.jsonl:3")
    assert not project.list_files("out")
    project.write_workflow(source, create_action("select", exclude="full_name"), SNAKE_CASE, write_files("out")).run()
    assert project.read_text("out/customer.csv") == "customer_id,full_name\n1,a\n2,b\n"


@pytest.mark.parametrize(
    ("config", "message", "code"),
    [
        ({"tables": {"map": {"Custmer": "x"}}}, 'Did you mean "Customer"?', 1),
        ({"columns": {"map": {"FulName": "x"}}}, 'Did you mean "FullName"?', 1),
        ({"columns": "snakecase"}, 'Did you mean "snake_case"?', 2),
        ({"columns": {"prefx": "a"}}, 'Did you mean "prefix"?', 2),
        ({}, 'set "tables" or "columns"', 2),
    ],
)
def test_invalid_config_is_rejected(project, shop, config, message, code):
    project.write_workflow(read_database(shop.url), create_action("rename", **config), write_files("out"))
    project.assert_run_fails(message, code=code)
