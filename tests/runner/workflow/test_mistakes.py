"""Each common mistake in a workflow is reported with its position and a hint."""

import sys

import pytest

GOOD = """\
name: orders
params:
  least: 5
connections:
  shop: {url: "sqlite:///shop.db"}
actions:
  - name: read
    type: object_store_source
    config:
      path: orders.csv
  - name: large
    type: filter
    input: read
    config:
      expression: amount > << params.least >>
  - name: parts
    type: split
    config: {train: 80, test: 20}
  - name: write
    type: object_store_sink
    config:
      path: out
      format: parquet
  - name: load
    type: database_sink
    connection: shop
    config:
      mode: replace
"""
EXPRESSION = "amount > << params.least >>"

MISTAKES = {
    "combine-is-boolean": ("path: orders.csv", "combine: true\n      path: orders.csv", "10:16", "must be a name"),
    "literal-angle-brackets": ("path: out", "path: <<.*>>", "22:13", 'write << "<<.*>>" >>'),
    "queries-is-mapping": (
        "split\n    config: {train: 80, test: 20}",
        "sql\n    config: {queries: {a: b}}",
        "18:23",
        "keys name, query",
    ),
    "missing-workflow-name": ("name: orders\n", "", "1:1", '"name" is required'),
    "misspelled-top-level-key": ("actions:", "action:", "6:1", 'Did you mean "actions"?'),
    "misspelled-action-type": ("type: filter", "type: fitler", "12:11", 'Did you mean "filter"?'),
    "foreign-source-type": ("type: object_store_source", "type: s3_source", "8:11", 'Use "object_store_source"'),
    "foreign-sink-type": ("type: database_sink", "type: postgres_destination", "25:11", 'Use "database_sink"'),
    "misspelled-config-key": ("path: orders.csv", "pth: orders.csv", "10:7", 'Did you mean "path"?'),
    "setting-outside-config": ("      path: orders.csv", "    path: orders.csv", "10:5", 'Indent it under "config"'),
    "input-inside-config": ("    input: read\n    config:", "    config:\n      input: read", "14:7", 'beside "type"'),
    "excess-indentation": ("    type: filter", "     type: filter", "12:10", "Check the indentation"),
    "tab-indentation": ("    type: filter", "\ttype: filter", "12:1", "spaces, not tabs"),
    "missing-list-dash": ("  - name: large", "    name: large", "11:5", 'start a new list item with "- "'),
    "duplicate-action-name": ("name: large", "name: read", "11:11", "is taken"),
    "space-in-action-name": ("name: large", "name: large ones", "11:11", "Use letters, digits"),
    "misspelled-input": ("input: read", "input: raed", "13:12", 'Did you mean "read"?'),
    "dependency-cycle": ("input: read", "input: parts", "16:5", "large -> parts -> large"),
    "template-as-input": ("input: read", "input: << outputs.read.dataset >>", "13:12", "Write just the name"),
    "misspelled-output-name": (
        "format: parquet",
        "dataset: << outputs.prts.dataset >>",
        "23:16",
        'Did you mean "parts"?',
    ),
    "output-without-dataset": ("format: parquet", "dataset: << outputs.parts >>", "23:16", '".dataset"'),
    "name-as-dataset": ("format: parquet", "dataset: parts", "23:16", '"input: parts"'),
    "misspelled-member-attribute": (
        "format: parquet",
        "filename: << outputs.parts.dataset.files.file_name >>",
        "23:17",
        'Did you mean "filename"?',
    ),
    "misspelled-param": ("params.least", "params.laest", "15:19", 'Did you mean "least"?'),
    "param-without-namespace": ("params.least", "least", "15:19", 'Did you mean "params.least"?'),
    "unknown-filter": ("params.least", "params.least | interger", "15:19", 'no filter "interger"'),
    "braces-in-path": ("path: out", "path: {{ params.least }}", "22:13", "<< ... >>"),
    "single-braces": (
        "format: parquet",
        'filename: "x-{outputs.read.dataset.files.filename}"',
        "23:17",
        "as << outputs.read.dataset.files.filename >>.",
    ),
    "single-braces-without-quotes": (
        "format: parquet",
        "dataset: {outputs.parts.dataset}",
        "23:16",
        "as << outputs.parts.dataset >>.",
    ),
    "input-that-dataset-ignores": (
        "    input: read\n    config:",
        "    input: parts\n    config:\n      dataset: << outputs.read.dataset >>",
        "13:12",
        "takes no rows from it",
    ),
    "model-action": ("type: filter", "type: gretel_tabular", "12:11", "no model actions"),
    "sync-setting": ("mode: replace", "sync: {mode: replace}", "28:7", 'a sink takes "mode"'),
    "unclosed-template": ("path: out", "path: out/<< run.date", "22:13", 'not closed by ">>"'),
    "braces-in-expression": (EXPRESSION, "amount > {{ params.least }}", "15:19", "<< ... >>"),
    "quoted-template": (EXPRESSION, 'label == "<< params.least >>"', "15:19", "drop the quotes"),
    "single-equals-sign": (EXPRESSION, "amount = 5", "15:19", 'write "=="'),
    "uppercase-and": (EXPRESSION, "amount > 1 AND amount < 9", "15:19", 'write "and"'),
    "null-instead-of-nil": (EXPRESSION, "amount != null", "15:19", 'write "nil"'),
    "space-in-field-name": (EXPRESSION, "unit price > 1", "15:19", 'row["unit price"]'),
    "negation-parsed-as-tag": (EXPRESSION, "! is_spam", "15:19", "in quotes"),
    "hash-parsed-as-comment": (EXPRESSION, "any(tags, # == 1)", "15:19", "for a comment"),
    "unquoted-ternary": (EXPRESSION, "amount > 1 ? true : false", "15:37", "put quotes around"),
    "unknown-function": (EXPRESSION, "length(label) > 1", "15:19", 'Did you mean "len"?'),
    "split-sum-not-100": ("test: 20", "test: 10", "18:13", "add up to 100, not 90"),
    "split-as-fractions": ("train: 80, test: 20", "train: 0.8, test: 0.2", "18:21", "whole number"),
    "unclosed-brace": ("test: 20}", "test: 20", "18:13", "Close the bracket"),
    "misspelled-format": ("format: parquet", "format: parqet", "23:15", 'Did you mean "parquet"?'),
    "unknown-mode": ("mode: replace", "mode: overwrite", "28:13", "replace, append, merge"),
    "missing-mode": ("mode: replace", "table: orders", "28:7", '"mode" is required'),
    "misspelled-connection": ("connection: shop", "connection: shp", "26:17", 'Did you mean "shop"?'),
    "missing-connection": ("    connection: shop\n", "", "24:5", '"connection" is required'),
    "sqlite-url-with-two-slashes": ("sqlite:///shop.db", "sqlite://shop.db", "26:17", "sqlite:///relative.db"),
    "cron-with-four-fields": ("params:", "trigger: {cron: {pattern: 0 3 * *}}\nparams:", "2:27", '"0 3 * * *"'),
    "misspelled-time-zone": (
        "params:",
        "trigger: {cron: {pattern: '@daily', timezone: Europe/Berln}}\nparams:",
        "2:47",
        'Did you mean "Europe/Berlin"?',
    ),
}
"""Maps a case name to text in `GOOD`, its replacement, and the expected error position and hint."""


@pytest.mark.parametrize(("original", "replacement", "position", "hint"), MISTAKES.values(), ids=list(MISTAKES))
def test_validation_error_has_position_and_hint(project, original, replacement, position, hint):
    assert original in GOOD
    project.write("workflow.yaml", GOOD.replace(original, replacement, 1))
    lines = project.run_command("validate", project.file, code=2).stderr.splitlines()
    assert any(f"workflow.yaml:{position}: " in line and hint in line for line in lines), lines


@pytest.mark.parametrize(
    ("original", "replacement", "position", "hint"),
    [
        ("orders.csv", "order.csv", "10:13", 'Did you mean "orders.csv"?'),
        ("amount >", "amont >", "15:19", 'action "large": no field "amont" in orders.csv. Did you mean "amount"?'),
        ("{train", "{key: order_id, train", "18:19", 'no field "order_id"'),
        ("sqlite:///shop.db", "postgresql://127.0.0.1:9/shop", "24:5", 'pip install ".[postgres]"'),
    ],
    ids=["missing-file", "misspelled-field", "missing-split-key", "missing-driver"],
)
def test_runtime_error_has_position_and_hint(project, monkeypatch, original, replacement, position, hint):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    project.write("orders.csv", "id,amount\n1,9\n")
    project.write("workflow.yaml", GOOD.replace(original, replacement, 1))
    project.assert_run_fails(f"workflow.yaml:{position}: ", hint)


def test_all_errors_are_reported_in_line_order(project):
    project.write(
        "workflow.yaml",
        GOOD.replace("path: orders", "pth: orders")
        .replace("input: read", "input: x")
        .replace("mode: replace", "mode: y"),
    )
    assert [line.split(":")[1] for line in project.run(code=2).splitlines()] == ["10", "13", "28"]


def test_double_braces_around_template_variable_cause_warning(project):
    project.write("workflow.yaml", GOOD.replace("path: out", "path: out/{{ run.date }}"))
    assert "write << run.date >>" in project.run_command("validate", project.file).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#" * 2**20 + "\n", "1 MiB"),
        ("a: " + "[" * 100_000, "nested more than 64"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases"),
        ("a: &a [*a]", "no anchor"),
        ("", "runner init"),
        (b"name: caf\xe9", "UTF-8"),
        ("name: a\n---\nname: b\n", "one workflow"),
    ],
    ids=["too-large", "too-deep", "alias-expansion", "recursive-alias", "empty", "not-utf-8", "two-documents"],
)
def test_oversized_or_malformed_file_is_rejected(project, text, expected):
    project.write("workflow.yaml", text)
    project.assert_run_fails(expected, code=2)


def test_explicit_key_overrides_merged_key(project):
    project.write("orders.csv", "id,amount\n1,9\n")
    text = GOOD.replace(
        "      path: out\n      format: parquet\n",
        "      <<: &shared {path: out, format: parquet}\n      format: jsonl\n",
    )
    project.write("workflow.yaml", text)
    project.run()
    assert project.read_output_rows("out/*/orders.jsonl") == [{"id": 1, "amount": 9}]
