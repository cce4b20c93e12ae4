"""Secrets, and the unrelated values of a rejected row, never appear in stderr, reports or the history."""

import pytest

from tests.http_servers import serve_function
from tests.project import PASS_THROUGH_FILTER, read_files, write_database, write_files

TOKEN = "Zq9xK2mV7pLw4RtY8bNc3HdF6gJs1AeU5oIi0" * 4


def collect_output(project, *arguments, code):
    """Run the workflow, and return the concatenated text of stderr, both reports and the state files."""
    report_options = ["--report", project / "report.json", "--report", project / "report.html"]
    stderr = project.run("-v", *report_options, *arguments, code=code)
    paths = [*project.directory.glob("report.*"), *(project / ".runner").rglob("*.*")]
    return stderr + "".join(path.read_text() for path in paths if path.is_file())


@pytest.mark.parametrize("status", [200, 403])
@pytest.mark.parametrize(
    "url_template", ["http://{token}@{host}/x.csv", "http://{host}/x.csv?pass={token}", "http://{host}/x.csv?t={token}"]
)
def test_token_in_a_url_is_redacted(project, url_template, status):
    with serve_function(lambda request: (status, {}, b"id\n1\n")) as url:
        project.write_workflow(
            read_files(url_template.format(token=TOKEN, host=url.removeprefix("http://"))),
            PASS_THROUGH_FILTER,
            write_files("out"),
        )
        assert TOKEN[:4] not in collect_output(project, code=0 if status == 200 else 1)


@pytest.mark.parametrize(
    "variable_name",
    ["API_TOKEN", "SOURCE_TOKEN", "id_token", "s3_key", "TOKEN2", "access_tokens", "pwd1", "ACCESS_KEY_ID"],
)
def test_secret_is_redacted_before_an_error_truncates_it(project, monkeypatch, variable_name):
    monkeypatch.setattr("connectors.redaction._secrets", set())
    monkeypatch.setenv(variable_name, TOKEN)
    project.write("in.csv", "id\n1\n")
    project.write_workflow(read_files("in.csv"), write_files("out", max_rows_per_file=f"<< env.{variable_name} >>"))
    assert TOKEN[:4] not in collect_output(project, code=2)


@pytest.mark.parametrize("column_definitions", ["age int CHECK (age > 0)", "age int, required int NOT NULL"])
def test_rejected_row_shows_only_its_key_and_column(project, database, column_definitions):
    database.execute_sql(f"CREATE TABLE t (id int PRIMARY KEY, email text, {column_definitions})")
    project.write("in.csv", "id,email,age\n4711,ada@example.org,-1\n")
    project.write_workflow(read_files("in.csv"), write_database(database.url, "append", table="t"))
    output = collect_output(project, code=1)
    assert "ada@" not in output
    if database.kind == "postgres":
        assert "4711" in output


@pytest.mark.parametrize("name", ["tokenizer", "split_key", "max_tokens", "author"])
def test_param_that_is_not_a_secret_is_not_redacted(project, name):
    project.write("in.csv", "id\n1\n")
    project.write_workflow(
        read_files("in.csv"), write_files(f"out/<< params.{name} >>.csv"), params={name: f"{name}-value"}
    )
    assert project.run_with_report()["outputs"][0]["destination"].endswith(f"out/{name}-value.csv")
