"""Reads the sample shop database with sqlite3, to give the rows that the examples must output."""

import datetime as dt
import sqlite3
from contextlib import closing
from decimal import Decimal

from tests.project import ROOT
from tests.split_oracle import select_subset_keys

SHOP_PATH = ROOT / "samples/shop.db"
SHOP_TABLES = ("customers", "order_lines", "orders", "products")
_CONVERTERS = {"updated_at": dt.datetime.fromisoformat, "price": lambda price: Decimal(str(price))}


def read_shop_rows(table, condition="true", path=SHOP_PATH):
    """Return the rows of `table` that satisfy the SQL `condition`, as dicts of values in their declared types."""
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        rows = list(map(dict, connection.execute(f"SELECT * FROM {table} WHERE {condition} ORDER BY rowid")))
    for row in rows:
        for column in row.keys() & _CONVERTERS.keys():
            row[column] = _CONVERTERS[column](row[column])
    return rows


def compute_shop_subset(customer_count, seed):
    """Return, by table name, the rows of a subset of `customer_count` customers that is drawn with `seed`."""
    customer_ids = tuple(select_subset_keys([row["id"] for row in read_shop_rows("customers")], customer_count, seed))
    order_ids = f"SELECT id FROM orders WHERE customer_id IN {customer_ids}"
    conditions = {
        "customers": f"id IN {customer_ids}",
        "orders": f"id IN ({order_ids})",
        "order_lines": f"order_id IN ({order_ids})",
        "products": f"id IN (SELECT product_id FROM order_lines WHERE order_id IN ({order_ids}))",
    }
    return {table: read_shop_rows(table, condition) for table, condition in conditions.items()}
