"""The input and the expected output of each action's `example`, which the action reference shows."""

from decimal import Decimal

from tests.clients import Database
from tests.project import create_action, read_database, read_files, write_files
from tests.shop_oracle import SHOP_PATH, compute_shop_subset, read_shop_rows
from tests.split_oracle import PART_NAMES, compute_part

SHOP_URL = f"sqlite:///{SHOP_PATH}"
MIN_QUANTITY = 2
ORDERS = [
    {"id": 1, "text": "a b", "label": "refund", "amount": 12.5},
    {"id": 2, "text": "c", "label": "refund", "amount": 10.0},
    {"id": 3, "text": "a b", "label": "billing", "amount": 20.0},
    {"id": 4, "text": "d", "label": "product", "amount": 30.0},
    {"id": 5, "text": "e", "label": "product", "amount": 5.0},
]
"""The rows of vendor/orders.csv."""

UDF_SOURCE = """
import pyarrow as pa

def words(row):
    return [{"id": str(row["id"]), "word": word} for word in row["text"].split()]

class Scorer:
    def __call__(self, table):
        scores = [len(text) / 2 for text in table["text"].to_pylist()]
        return pa.table({"id": table["id"].cast(pa.string()), "score": scores})
"""
CHILD_WORKFLOW = """
name: clean
params: {least: 0}
actions:
  - {name: large, type: filter, config: {expression: amount > << params.least >>}}
"""


def run_reference_example(project, action_type, config):
    """Run an action of `action_type` with `config`, and return its output rows by file or table name."""
    lines = ["{id},{text},{label},{amount}\n".format(**row) for row in ORDERS]
    project.write("vendor/orders.csv", "id,text,label,amount\n" + "".join(lines))
    project.write("clean.yaml", CHILD_WORKFLOW)
    project.write("steps.py", UDF_SOURCE)
    destination = Database.file("sqlite", project / "out.db")
    connection = {"database_source": SHOP_URL, "database_sink": destination.url}.get(action_type)
    actions = [create_action(action_type, "example", connection) | {"config": config}]
    if not action_type.endswith("_source"):
        actions.insert(0, read_database(SHOP_URL) if action_type == "subset" else read_files("vendor"))
    if not action_type.endswith("_sink"):
        actions.append(write_files("out", format="parquet"))
    project.write_workflow(*actions, params={"least": MIN_QUANTITY}).run()
    if action_type == "database_sink":
        return {table: read_shop_rows(table, path=project / "out.db") for table in destination.list_tables()}
    return {
        name.removesuffix(".parquet"): project.read_output_rows(f"out/{name}") for name in project.list_files("out")
    }


def select_orders(*order_ids):
    return [row for row in ORDERS if row["id"] in order_ids]


def compute_expected_rows(action_type):
    """Return what `run_reference_example` must return for the example of `action_type`."""
    match action_type:
        case "object_store_source":
            return {"orders": [row | {"amount": Decimal(row["amount"])} for row in ORDERS]}
        case "database_source":
            large_lines = read_shop_rows("order_lines", f"quantity > {MIN_QUANTITY}")
            return {"customers": read_shop_rows("customers"), "orders": read_shop_rows("orders"), "large": large_lines}
        case "split":
            return {f"{part}/orders": [row for row in ORDERS if compute_part(row["id"]) == part] for part in PART_NAMES}
        case "filter":
            return {"orders": select_orders(1, 3)}
        case "derive":
            return {"orders": [row | {"label": row["label"].upper(), "total": row["amount"] * 1.2} for row in ORDERS]}
        case "select":
            return {"orders": [{"id": row["id"], "text": row["text"], "category": row["label"]} for row in ORDERS]}
        case "rename":
            names = ("ID", "TEXT", "category", "AMOUNT")
            return {"raw_orders": [dict(zip(names, row.values(), strict=True)) for row in ORDERS]}
        case "flat_map":
            return {"orders": [{"id": str(row["id"]), "word": word} for row in ORDERS for word in row["text"].split()]}
        case "map_batches":
            return {"orders": [{"id": str(row["id"]), "score": len(row["text"]) / 2} for row in ORDERS]}
        case "dedupe":
            return {"orders": select_orders(1, 2, 4, 5)}
        case "sql":
            totals = {"billing": 20.0, "product": 35.0, "refund": 22.5}
            return {"totals": [{"label": label, "total": total} for label, total in totals.items()]}
        case "subset":
            return compute_shop_subset(customer_count=5, seed=7)
        case "workflow":
            return {"orders": select_orders(1, 3, 4)}
        case "check" | "database_sink":
            return {"orders": ORDERS}
        case "object_store_sink":
            return {"orders-00000": ORDERS}
    raise AssertionError(f'add the expected rows of the "{action_type}" example to compute_expected_rows')
