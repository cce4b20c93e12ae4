"""The translations in docs/coming-from.md give the results that the page describes."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from tests.project import ROOT
from tests.split_oracle import compute_bucket
from tests.test_docs import find_code_blocks

CODE_BLOCKS = [text for _, text in find_code_blocks(ROOT / "docs/coming-from.md")]


def find_code_block(prefix):
    (text,) = (text for text in CODE_BLOCKS if text.startswith(prefix))
    return text


def find_translation(name):
    return find_code_block(f"# runner\nname: {name}\n")


def test_gretel_translation_copies_the_csv_files(project, s3, monkeypatch):
    monkeypatch.setenv("RUNNER_CONNECTION_C_1", json.dumps(s3.options))
    for key in ("a.csv", "2031/b.csv", "notes.txt"):
        s3.put_object(f"raw/exports/{key}", b"id\n1\n")
    project.write("workflow.yaml", find_translation("copy-exports").replace("s3://", f"s3://{s3.root}/"))
    project.run()
    assert [name for name in s3.list_names() if name.startswith("clean/")] == ["clean/daily/a.csv", "clean/daily/b.csv"]
    assert s3.get("clean/daily/b.csv") == b"id\n1\n"


def test_validate_names_each_difference_of_a_gretel_workflow(project):
    text = find_code_block("# Gretel")
    project.write("workflow.yaml", text)
    errors = project.run_command("validate", project.file, code=2).stderr
    assert 'Use "object_store_source"' in errors and 'Use "object_store_sink"' in errors
    text = text.replace("s3_source", "object_store_source").replace("s3_destination", "object_store_sink")
    project.write("workflow.yaml", text)
    errors = project.run_command("validate", project.file, code=2).stderr
    assert errors.count('Put the bucket in "path"') == 2
    assert 'unknown key "recursive". Remove it.' in errors
    assert 'the rows are selected by "dataset"' in errors
    sink_config = yaml.safe_load(find_translation("copy-exports"))["actions"][1]["config"]
    assert f"as {sink_config['filename']}." in errors and f"as {sink_config['dataset']}." in errors


def test_flow_translation_splits_by_the_salted_key(project):
    cases = [
        {
            "case_id": number,
            "is_refund": number % 2 == 0,
            "messages": [{"role": "agent" if number % 3 == 0 else "user", "content": "It arrived DAMAGED."}],
            "label": "refund",
        }
        for number in range(200)
    ]
    project.write("cases.jsonl", cases)
    project.write("workflow.yaml", find_translation("refunds"))
    project.run()
    for part, buckets in {"train": range(80), "validation": range(80, 90), "test": range(90, 100)}.items():
        assert project.read_output_rows(f"out/{part}/cases.jsonl") == [
            {name: case[name] for name in ("case_id", "messages", "label")}
            for case in cases
            if case["case_id"] % 6 in (2, 4) and compute_bucket(case["case_id"], salt="case_id") in buckets
        ]


def test_vane_translation_counts_the_words(project):
    pq.write_table(pa.table({"id": ["a", "b"], "text": ["to be or not", "to be"]}), project / "documents.parquet")
    project.write("steps.py", find_code_block("def split_words"))
    project.write("workflow.yaml", find_translation("count-words"))
    project.run()
    counts = {row["word"]: row["n"] for row in project.read_output_rows("counts.parquet")}
    assert counts == {"to": 2, "be": 2, "or": 1, "not": 1}


def test_sling_translation_merges_the_changed_rows(project, postgres, duckdb, monkeypatch):
    monkeypatch.setenv("RUNNER_CONNECTION_SHOP", postgres.url)
    monkeypatch.setenv("RUNNER_CONNECTION_WAREHOUSE", duckdb.url)
    postgres.execute_sql(
        "CREATE TABLE orders (id int PRIMARY KEY, status text, updated_at timestamp)",
        "INSERT INTO orders VALUES (1, 'new', '2031-01-01'), (2, 'new', '2031-01-02')",
    )
    project.write("workflow.yaml", find_translation("replicate-orders"))
    project.run()
    postgres.execute_sql("UPDATE orders SET status = 'paid', updated_at = '2031-01-03' WHERE id = 1")
    project.run()
    assert [row[:2] for row in duckdb.read_rows("orders")] == [(1, "paid"), (2, "new")]


def test_dlt_translation_appends_each_file_once(project, postgres, monkeypatch):
    monkeypatch.setenv("RUNNER_CONNECTION_WAREHOUSE", postgres.url)
    project.write("workflow.yaml", find_translation("load-events"))
    for number in (1, 2):
        project.write(f"events/{number}.jsonl", [{"id": number}])
        project.run()
    assert postgres.read_rows("events") == [(1,), (2,)]
