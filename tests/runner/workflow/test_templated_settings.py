"""A setting has the same effect as a literal, a param or a template."""

import shutil
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest

from tests.project import create_action, filter_action, read_database, read_files, write_files

AMOUNTS = [1250.5, 20.25, 1.5]
ACTIONS = [
    create_action("dedupe", key="k", keep="first"),
    create_action("dedupe", key="k", keep="last"),
    create_action("select", fields=["k", "n"], rename={"n": "m"}),
    create_action("split", key="n", seed=3, train=50, test=50),
    create_action("check", checks=[{"rows": {"min": 1}}, {"not_null": ["n"]}]),
    create_action("flat_map", function="step.py:identity", schema={"k": "TEXT", "n": "BIGINT"}),
    create_action("map_batches", function="step.py:keep_batch", schema={"k": "TEXT", "n": "BIGINT"}, batch_size=2),
    write_files("parts", "parts", format="jsonl", max_rows_per_file=2, partition_by="k"),
]


def run_branches(project, action, params):
    for directory in ("out", "other", "parts"):
        shutil.rmtree(project / directory, ignore_errors=True)
    other_sink = create_action("object_store_sink", "other", input="read", path="other")
    project.write_workflow(
        read_files("in", combine="t.csv"), action, write_files("out"), other_sink, params=params
    ).run()
    return {
        name: project.read_text(name) for name in project.list_files() if name.startswith(("out", "other", "parts"))
    }


@pytest.mark.parametrize("action", ACTIONS, ids=lambda action: action["type"])
def test_templated_settings_equal_literals_and_change_no_other_branch(project, action):
    project.write("in/f9.csv", "k,n\na,9\nb,8\n")
    project.write("in/f10.csv", "k,n\na,10\n")
    project.write("step.py", "def identity(row):\n    return [row]\n\ndef keep_batch(batch):\n    return batch\n")
    expected = run_branches(project, action, {})
    templated = {**action, "config": {name: f"<< params.{name} >>" for name in action["config"]}}
    assert run_branches(project, templated, action["config"]) == expected
    assert expected["other/t.csv"] == run_branches(project, filter_action("true"), {})["other/t.csv"]


@pytest.fixture(params=["in.csv", "in.jsonl", "in.parquet"])
def amounts_source(project, request):
    table = pa.table({"amount": AMOUNTS, "code": ["20.25", "x", "20.250"], "ok": [True, False, True]})
    project.write("in.parquet", table)
    project.write("in.jsonl", table.to_pylist())
    project.write("in.csv", "amount,code,ok\n1250.5,20.25,TRUE\n20.25,x,FALSE\n1.5,20.250,TRUE\n")
    return read_files(request.param, combine="t")


@pytest.mark.parametrize("template", ["<< params.value >>", "<< env.VALUE >>", "<< params.inherited >>"])
@pytest.mark.parametrize(
    ("expression", "value", "expected"),
    [
        ("amount >= {}", "2.5", [1250.5, 20.25]),
        ("{} > amount", "100", [20.25, 1.5]),
        ("amount == {}", "20.250", [20.25]),
        ("amount != {}", "1.5", [1250.5, 20.25]),
        ("amount in [{}, 1.5]", "20.25", [20.25, 1.5]),
        ("amount * {} > 40", "2", [1250.5, 20.25]),
        ("code == {}", "20.25", [1250.5]),
        ("ok == {}", "false", [20.25]),
    ],
)
def test_untyped_text_is_cast_to_type_of_other_operand(
    project, amounts_source, monkeypatch, template, expression, value, expected
):
    monkeypatch.setenv("VALUE", value)
    params = {"value": None, "inherited": "<< env.VALUE >>"}
    project.write_workflow(
        amounts_source, filter_action(expression.format(template)), write_files("out.jsonl"), params=params
    )
    project.run("-p", f"value={value}")
    assert [row["amount"] for row in project.read_output_rows("out.jsonl")] == expected


def test_untyped_text_concatenates_with_string_but_fails_with_number(project, amounts_source):
    project.options = ["-p", "value=2"]
    derive = create_action("derive", fields={"code": "code + << params.value >>"})
    assert project.write_workflow(amounts_source, derive, params={"value": None}).collect(value="2")[1]["code"] == "x2"
    derive = create_action("derive", fields={"amount": "amount + << params.value >>"})
    project.write_workflow(amounts_source, derive, write_files("out.jsonl"), params={"value": None}).assert_run_fails(
        "number and string"
    )


def test_untyped_operand_of_sql_range_comparison_is_bound_as_number(project, database):
    database.execute_sql(
        "CREATE TABLE t (n int, code varchar(9))", "INSERT INTO t VALUES (2, '7'), (3, '7'), (10, '007')"
    )
    query = "SELECT n FROM t WHERE n + 0 > << params.least >> AND code = << params.code >>"
    queries, params = [{"name": "q", "query": query}], {"least": None, "code": None}
    for actions in (
        [read_database(database.url, queries=queries)],
        [read_database(database.url), create_action("sql", queries=queries)],
    ):
        assert project.write_workflow(*actions, params=params).collect(least="2.5", code="7") == [{"n": 3}]


def test_edited_module_is_reloaded_in_same_process(project):
    project.write("in.jsonl", [{"id": 1}])
    project.write("step.py", "from edited_limits import LIMIT\n\ndef add_limit(row):\n    return [{'limit': LIMIT}]\n")
    project.write("edited_limits.py", "from edited_values import VALUE as LIMIT\n")
    project.write_workflow(
        read_files("in.jsonl"),
        create_action("flat_map", function="step.py:add_limit", schema={"limit": "BIGINT"}),
        write_files("out.jsonl"),
    )
    program = f"""
import pathlib, runner
for value in range(3):
    pathlib.Path("edited_values.py").write_text(f"VALUE = {{value}}")
    runner.run("{project.file}")
    print(pathlib.Path("out.jsonl").read_text(), end="")
"""
    stderr = subprocess.check_output([sys.executable, "-P", "-c", program], cwd=project.directory, text=True)
    assert stderr.split() == [f'{{"limit":{value}}}' for value in range(3)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("n = {0}", []),
        ("n <> {0}", [2, 3]),
        ("n IN ({0}, 2)", [2]),
        ("n IN << [params.x] >>", []),
        ("{0} IN (SELECT n FROM t)", []),
        ("price = {0}", [3]),
        ("whole_price = {0}", []),
        ("code = {0}", [2]),
        ("code IN ({0}, 'x') AND n <> {0}", [2]),
        ("n <> {0} AND n = (SELECT max(n) FROM t WHERE code <> {0})", [3]),
    ],
)
def test_untyped_fraction_is_not_rounded_by_duckdb(project, condition, expected):
    with duckdb.connect(project / "in.duckdb") as connection:
        connection.execute("CREATE TABLE t (n INTEGER, code VARCHAR, price DECIMAL(5, 2), whole_price DECIMAL(5, 0))")
        connection.execute("INSERT INTO t VALUES (2, '2.5', 1, 2), (3, '2.50', 2.5, 3)")
    url = f"duckdb:///{project / 'in.duckdb'}"
    queries = [{"name": "q", "query": f"SELECT n FROM t WHERE {condition.format('<< params.x >>')} ORDER BY n"}]
    for actions in ([read_database(url, queries=queries)], [read_database(url), create_action("sql", queries=queries)]):
        project.write_workflow(*actions, write_files("out.jsonl", allow_empty=True), params={"x": None}).run(
            "-p", "x=2.5"
        )
        assert [row["n"] for row in project.read_output_rows("out.jsonl")] == expected
