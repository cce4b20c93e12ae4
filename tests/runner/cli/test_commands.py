import json
import os
import pty
import subprocess
import sys
from html.parser import HTMLParser

import jsonschema
import pyarrow as pa
import pytest
import yaml

import runner
from tests.project import (
    COMMAND,
    PASS_THROUGH_FILTER,
    create_action,
    filter_action,
    read_database,
    read_files,
    write_files,
)
from tests.runner.workflow.test_mistakes import GOOD


@pytest.fixture
def prep_project(project):
    project.write("in/2031 a.csv", "id,text,unused\n" + "".join(f"{number},t{number},x\n" for number in range(100)))
    return project.write_workflow(
        read_files("in"),
        filter_action("id >= 50", name="half"),
        create_action("select", "slim", fields="text"),
        write_files("out"),
    )


def test_init_writes_runnable_workflow_and_overwrites_nothing(project):
    project.run_command("init", project.directory)
    assert "succeeded" in project.run()
    assert "exists already" in project.run_command("init", project.directory, code=2).stderr


def test_summary_and_report_show_row_counts_and_outputs(prep_project):
    assert ["half", "filter", "100", "50"] in [line.split() for line in prep_project.run().splitlines()]
    assert prep_project.run("-q") == ""
    report = prep_project.run_with_report()
    assert [(action["rows_in"], action["rows_out"], action["rows_rejected"]) for action in report["actions"]] == [
        (100, 100, 0),
        (100, 50, 0),
        (50, 50, 0),
        (50, 50, 0),
    ]
    assert report["outputs"] == [
        {
            "action": "write",
            "destination": str(prep_project / "out/2031 a.csv"),
            "rows": 50,
            "bytes": 205,
            "mode": "replace",
            "published": True,
            **dict.fromkeys(("inserted", "updated", "deleted", "unchanged", "method")),
        }
    ]
    assert (
        prep_project.write_workflow(read_files("in"), write_files("out")).run_with_report()["actions"][0]["rows_out"]
        == 100
    )


def test_report_is_written_on_failure(prep_project):
    report = prep_project.write_workflow(read_files("in"), filter_action("text > 1")).run_with_report(code=1)
    assert (report["status"], report["actions"][1]["status"], report["published"]) == ("failed", "failed", False)
    assert "a.csv:2" in report["error"]
    assert prep_project.write_workflow(create_action("nope")).run_with_report(code=2)["exit_code"] == 2


def test_html_report_escapes_names_and_values(project):
    markup = "<img src=x onerror=alert(1)>"
    project.write(f"in/{markup}.jsonl", [{"id": markup}])
    project.write_workflow(
        read_files("in"),
        create_action("split", train=100),
        create_action("check", checks=[{"expression": f"id != '{markup}'"}]),
        write_files("out"),
        name=markup,
    )
    project.run("--report", project / "run.html", code=3)
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(tag), texts.append
    parser.feed(project.read_text("run.html"))
    assert "svg" in tags
    assert not {"img", "script", "link"} & set(tags)
    assert sum(markup in text for text in texts) >= 4


def test_progress_bar_appears_only_on_terminal(project):
    project.write("in.jsonl", [{"n": 1}] * 8)
    project.write_code("steps.py", "import time\ndef f(row): time.sleep(0.2); return row")
    project.write_workflow(
        read_files("in.jsonl"), create_action("flat_map", function="steps.py:f", schema={"n": "INT"})
    )
    controller, terminal = pty.openpty()
    assert project.start_run(stderr=terminal, env={**os.environ, "CI": "", "TERM": "xterm"}).wait() == 0
    assert b"rows read" in os.read(controller, 65536)
    assert "\x1b" not in project.start_run().communicate()[1]


def test_plan_lists_columns_and_destinations_without_writing(prep_project):
    lines = [line.split("  ") for line in prep_project.run_command("plan", prep_project.file).stdout.splitlines()]
    assert [cell.strip() for cell in lines[2] if cell] == ["2031 a.csv", "t_2031_a_csv", "id, text"]
    assert lines[-1][-1] == str(prep_project / "out/2031 a.csv")
    assert sorted(os.listdir(prep_project.directory)) == ["in", "workflow.yaml"]


def test_preview_prints_limited_rows_without_writing(prep_project):
    assert prep_project.run_command("preview", prep_project.file, "--limit", "2").stdout.split() == [
        "2031",
        "a.csv",
        "text",
        "----",
        "t50",
        "t51",
    ]
    lines = prep_project.run_command(
        "preview", prep_project.file, "half", "--jsonl", "--limit", "0"
    ).stdout.splitlines()
    assert (len(lines), json.loads(lines[0])) == (50, {"id": 50, "text": "t50", "unused": "x"})
    assert 'Did you mean "half"?' in prep_project.run_command("preview", prep_project.file, "haf", code=2).stderr
    assert sorted(os.listdir(prep_project.directory)) == ["in", "workflow.yaml"]


def test_preview_and_rows_stop_reading_after_requested_rows(project):
    project.write("in.jsonl", '{"n": 1}\n' * 1_000_000 + "oops\n")
    project.write_workflow(read_files("in.jsonl"), filter_action("n == 1"), write_files("out.parquet"))
    assert project.run_command("preview", project.file, "--jsonl").stdout == '{"n": 1}\n' * 10
    assert next(runner.load(project.file).rows()) == {"n": 1}


def test_closing_row_iterator_releases_database_lock(project, sqlite):
    sqlite.execute_sql("CREATE TABLE t (n INTEGER)", "INSERT INTO t VALUES (1), (2)")
    rows = runner.load(project.write_workflow(read_database(sqlite.url)).file).rows()
    assert next(rows) == {"n": 1}
    rows.close()
    assert sqlite.execute_sql("PRAGMA busy_timeout = 0", "DELETE FROM t", "SELECT * FROM t") == []


def test_api_raises_same_errors_as_command_prints(prep_project):
    report = runner.run(prep_project.file)
    assert (report.status, report.actions[1].rows_out) == ("succeeded", 50)
    assert runner.load(prep_project.file).arrow("half").schema == pa.schema(
        {"id": pa.int64(), "text": pa.string(), "unused": pa.string()}
    )
    for action, error in (
        (filter_action("text > 1"), runner.RunnerError),
        (filter_action("="), runner.WorkflowError),
        (create_action("check", checks=[{"expression": "false"}]), runner.CheckFailed),
    ):
        with pytest.raises(error) as raised:
            runner.run(prep_project.write_workflow(read_files("in"), action).file)
        assert str(raised.value) == prep_project.run(code=error.exit_code).strip()
    with pytest.raises(runner.RunnerError, match=r'workflow.yaml:\d+:\d+: action "step1": 2031 a.csv:2'):
        prep_project.write_workflow(read_files("in"), filter_action("text > 1")).collect()


def test_json_schema_accepts_templates_and_rejects_invalid_workflows(project):
    schema = json.loads(project.run_command("schema").stdout)
    validator = jsonschema.Draft7Validator(schema)
    validator.check_schema(schema)
    templated = GOOD.replace("train: 80", "train: << params.least >>").replace(
        "mode: replace", "mode: << env.MODE >>\n      key: [<< 'a' >>]"
    )
    assert validator.is_valid(yaml.safe_load(templated))
    for original, replacement in (
        ("train: 80", "train: many"),
        ("path: out", "pth: out"),
        ("type: split", "type: splt"),
        ("mode: replace", "mode: x"),
    ):
        assert not validator.is_valid(yaml.safe_load(GOOD.replace(original, replacement)))


def test_version_and_shell_completion_are_printed(project):
    assert project.run_command("--version").stdout == f"runner {runner.__version__}\n"
    assert "_RUNNER_COMPLETE" in project.run_command("completion", "zsh").stdout
    environment = {**os.environ, "_RUNNER_COMPLETE": "bash_complete", "COMP_WORDS": "runner pre", "COMP_CWORD": "1"}
    assert subprocess.check_output(COMMAND, env=environment, text=True) == "plain,preview\n"


def test_small_run_imports_no_optional_libraries(prep_project):
    script = "import runner, sys; assert 'pyarrow' not in sys.modules; runner.run(sys.argv[1]); print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", script, prep_project.file], text=True).split())
    assert not imported & {
        "duckdb",
        "sqlalchemy",
        "fsspec",
        "jinja2",
        "rich",
        "ray",
        "pandas",
        "asyncio",
        "pyarrow.parquet",
        "pyarrow.dataset",
    }


def test_host_time_zone_and_locale_do_not_affect_output(project):
    project.write("in.csv", "at,é\n2031-03-01T00:30:00+02:00,1.5\n")
    query = 'SELECT "at", "at"::DATE AS day, é FROM in_csv'
    project.write_workflow(
        read_files("in.csv"),
        PASS_THROUGH_FILTER,
        create_action("sql", queries=[{"name": "q", "query": query}]),
        write_files("out"),
    )
    assert project.start_run(env={**os.environ, "TZ": "Asia/Tokyo", "LC_ALL": "POSIX"}).wait() == 0
    assert project.read_text("out/q.csv") == "at,day,é\n2031-02-28 22:30:00+00:00,2031-02-28,1.5\n"


def test_preview_and_api_emit_warnings(project):
    project.write("in.csv", "n\n1\n2\nn/a\n")
    project.write_workflow(read_files("in.csv"))
    assert 'stays text because of "n/a"' in project.run_command("preview", project.file, "--jsonl").stderr
    with pytest.warns(UserWarning, match='stays text because of "n/a"'):
        assert project.collect()[2] == {"n": "n/a"}
