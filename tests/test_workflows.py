"""Each example in workflows/ writes the output that plain Python computes from samples/."""

import datetime as dt
import json
import re
import shutil
import subprocess

import jsonschema
import pytest
import yaml

from tests.clients import Database
from tests.project import ROOT
from tests.servers import TOOLS, find_program
from tests.shop_oracle import SHOP_TABLES, compute_shop_subset, read_shop_rows
from tests.split_oracle import PART_NAMES, compute_part

EXAMPLE_NAMES = sorted({path.name for path in (ROOT / "workflows").glob("*.yaml")} - {"mirror-chinook.yaml"})
"""The examples that read samples/. test_chinook_mirror.py runs the other one."""


@pytest.fixture
def project(project):
    for name in ("workflows", "samples"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("out", ".runner"))
    return project


def run_example(project, name):
    """Run workflows/`name` and return its report."""
    project.file = project / "workflows" / name
    return project.run_with_report()


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_example_runs_twice_and_matches_the_json_schema(project, name):
    assert sum(output["rows"] for output in run_example(project, name)["outputs"]) > 0
    assert run_example(project, name)["status"] == "succeeded"
    jsonschema.validate(yaml.safe_load(project.file.read_text()), json.loads(project.run_command("schema").stdout))


def test_refund_cases_writes_three_fields_of_each_refund_to_its_part(project):
    run_example(project, "refund-cases.yaml")
    refunds = [
        {name: row[name] for name in ("id", "text", "label")}
        for row in project.read_output_rows("samples/order-cases.jsonl")
        if row["is_refund"]
    ]
    output_rows = project.read_output_rows("workflows/out/refund-cases/*/*.jsonl")
    assert sorted(output_rows, key=lambda row: row["id"]) == refunds
    for part in PART_NAMES:
        expected_rows = [row for row in refunds if compute_part(row["id"]) == part]
        assert project.read_output_rows(f"workflows/out/refund-cases/{part}/*.jsonl") == expected_rows


def test_words_writes_one_row_for_each_word(project):
    run_example(project, "words.yaml")
    expected_rows = [
        {"id": row["id"], "position": position, "word": word}
        for row in project.read_output_rows("samples/order-cases.jsonl")
        for position, word in enumerate(re.findall(r"\w+", row["text"].lower()))
    ]
    assert project.read_output_rows("workflows/out/words.parquet") == expected_rows


def test_chunk_documents_writes_chunks_of_20_words_that_overlap_by_5(project):
    run_example(project, "chunk-documents.yaml")
    expected_rows = []
    for path in sorted((project / "samples/documents").iterdir()):
        words = path.read_text().split()
        chunks = [words[:20]]
        for start in range(20, len(words), 15):
            chunks.append(chunks[-1][-5:] + words[start : start + 15])
        assert len(chunks) > 1
        expected_rows += [
            {"path": path.name, "chunk": index, "text": " ".join(chunk)} for index, chunk in enumerate(chunks)
        ]
    assert project.read_output_rows("workflows/out/chunks.jsonl") == expected_rows


def test_fine_tuning_writes_distinct_answered_chats_split_by_user(project):
    run_example(project, "fine-tuning.yaml")
    distinct_chats = {}
    for chat in project.read_output_rows("samples/chats.jsonl"):
        is_answered = any(message["role"] == "assistant" for message in chat["messages"])
        if is_answered and (chat.get("rating") or 0) >= 4:
            distinct_chats.setdefault(json.dumps(chat["messages"], sort_keys=True), chat)
    for part in PART_NAMES:
        expected_rows = [
            {"id": chat["id"], "messages": chat["messages"]}
            for chat in distinct_chats.values()
            if compute_part(chat["user"]["id"]) == part
        ]
        directory = f"workflows/out/fine-tuning/{part}"
        shards = [project.read_output_rows(f"{directory}/{name}") for name in project.list_files(directory)]
        assert expected_rows
        assert shards == [expected_rows[start : start + 50] for start in range(0, len(expected_rows), 50)]


def test_hugging_face_loads_the_fine_tuning_output_as_three_splits(project, tmp_path, monkeypatch):
    find_program("datasets-cli", "run make tools")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    action_reports = {action["name"]: action for action in run_example(project, "fine-tuning.yaml")["actions"]}
    part_row_counts = action_reports["parts"]["parts"]
    script = "import datasets, json, sys; print(json.dumps(datasets.load_dataset(sys.argv[1]).num_rows))"
    stdout = subprocess.check_output([TOOLS / "bin/python", "-c", script, project / "workflows/out/fine-tuning"])
    assert json.loads(stdout) == part_row_counts
    assert len(part_row_counts) == 3


def test_nightly_orders_appends_only_new_and_changed_orders(project):
    shop_path = project / "samples/shop.db"
    initial_orders = read_shop_rows("orders")
    for _ in range(2):
        run_example(project, "nightly-orders.yaml")
        assert project.read_output_rows("workflows/out/orders/*") == initial_orders
    updated_at = max(order["updated_at"] for order in initial_orders) + dt.timedelta(minutes=1)
    Database.file("sqlite", shop_path).execute_sql(
        f"UPDATE orders SET updated_at = '{updated_at}' WHERE id = 1",
        f"INSERT INTO orders VALUES (100000, 1, '{updated_at}')",
    )
    changed_orders = [order for order in read_shop_rows("orders", path=shop_path) if order not in initial_orders]
    assert [order["id"] for order in changed_orders] == [1, 100000]
    run_example(project, "nightly-orders.yaml")
    assert project.read_output_rows("workflows/out/orders/*") == initial_orders + changed_orders


def test_shop_to_parquet_writes_each_table_with_typed_values(project):
    run_example(project, "shop-to-parquet.yaml")
    assert project.list_files("workflows/out/shop") == [f"{table}.parquet" for table in SHOP_TABLES]
    for table in SHOP_TABLES:
        assert project.read_output_rows(f"workflows/out/shop/{table}.parquet") == read_shop_rows(table)


def test_shop_sample_copies_five_customers_and_their_related_rows(project):
    run_example(project, "shop-sample.yaml")
    sample_path = project / "workflows/out/shop-sample.db"
    sample = Database.file("sqlite", sample_path)
    assert len(sample.read_rows("customers")) == 5
    assert sample.read_rows("order_lines")
    assert sample.execute_sql("PRAGMA foreign_key_check") == []
    sample_rows = {table: read_shop_rows(table, path=sample_path) for table in sample.list_tables()}
    assert sample_rows == compute_shop_subset(customer_count=5, seed=7)
