from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.http_servers import serve_function
from tests.project import create_action, create_sql_action, read_files, write_files


def test_sql_queries_files_as_tables(project):
    project.write("in/2031 Sales.csv", "zip,n\n00420,9223372036854775807\n00420,1\n")
    project.write("in/zips.jsonl", [{"zip": "00420", "town": {"name": "Aa"}}])
    project.write("in/logo.png", b"")
    query = (
        "SELECT zip, town.name, sum(n) AS total FROM t_2031_sales_csv JOIN zips_jsonl USING (zip) "
        "WHERE n >= << params.least >> GROUP BY ALL"
    )
    project.write_workflow(read_files("in"), create_sql_action(query), params={"least": 1})
    assert project.collect() == [{"zip": "00420", "name": "Aa", "total": Decimal(2**63)}]
    project.write_workflow(read_files("in"), create_sql_action("SELECT count(*) AS n FROM zips_jsonl"))
    assert project.collect() == [{"n": 1}]
    project.write_workflow(read_files("in"), create_sql_action("SELECT z FROM zips_jsonl z"))
    assert project.collect()[0]["z"]["zip"] == "00420"
    project.write_workflow(read_files("in"), create_sql_action("FROM zips"))
    project.assert_run_fails('Did you mean "zips_jsonl"?')
    project.write_workflow(read_files("in"), create_sql_action("SELECT 1 AS a, 2 AS a"))
    project.assert_run_fails('two columns are named "a"')


def test_sql_reads_the_parts_of_a_split_with_the_same_types(project):
    project.write("in.csv", "id,v\n" + "".join(f"{n},{n or 'x'}\n" for n in range(20)))
    query = (
        "SELECT typeof(v) AS type FROM << outputs.parts.dataset.tables[0].name | identifier >> UNION SELECT "
        "typeof(v) FROM test_in_csv"
    )
    project.write_workflow(
        read_files("in.csv"), create_action("split", "parts", train=50, test=50), create_sql_action(query)
    )
    assert project.collect() == [{"type": "VARCHAR"}]


def test_sql_accepts_an_all_null_column_as_any_type(project):
    project.write("in.csv", "id,note\n1,\n")
    project.write_workflow(
        read_files("in.csv"),
        create_sql_action("SELECT note, [note] AS a, id - note AS b FROM in_csv"),
        write_files("out.parquet"),
    ).run()
    table = pq.read_table(project / "out.parquet")
    assert table.schema.types == [pa.string(), pa.list_(pa.string()), pa.int64()]
    assert table.to_pylist() == [{"note": None, "a": [None], "b": None}]


def test_sql_runs_without_an_input(project):
    project.write_workflow(
        create_sql_action("SELECT range AS n, uuid() IS NULL AS no, '{\"a\":1}'::JSON AS j FROM range(2)"),
        write_files("out", format="jsonl"),
    ).run()
    assert project.read_output_rows("out/q.jsonl") == [{"n": n, "no": False, "j": {"a": 1}} for n in (0, 1)]


@pytest.mark.parametrize(
    ("query", "exit_code", "expected_message"),
    [
        ("FROM read_csv('{}')", 1, "file system operations are disabled"),
        ("FROM '{}'", 1, "file system operations are disabled"),
        ("FROM read_text('{}')", 1, "file system operations are disabled"),
        ("FROM glob('{}')", 1, "file system operations are disabled"),
        ("FROM '{url}/a.csv'", 1, "file system operations are disabled"),
        ("COPY (SELECT 1) TO '{}'", 2, "single SELECT"),
        ("SET enable_external_access = true; FROM '{}'", 2, "single SELECT"),
        ("SELEC 1", 2, 'syntax error at or near "SELEC"'),
    ],
)
def test_sql_rejects_external_access_and_anything_but_one_select(project, query, exit_code, expected_message):
    secret_path = project.write("secret.csv", "word\nhidden\n")
    requests = []

    def record_request(request):
        requests.append(request.path)
        return 200, {}, b"word\nhidden\n"

    with serve_function(record_request) as url:
        project.write_workflow(create_sql_action(query.format(secret_path, url=url)), write_files("out"))
        stderr = project.assert_run_fails('action "step0"', expected_message, code=exit_code)
    assert "hidden" not in stderr
    assert not requests
    assert project.list_files() == ["secret.csv", "workflow.yaml"]
