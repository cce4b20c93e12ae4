"""Unattended runs: incremental state, file order, the run lock and the cron scheduler."""

import datetime as dt
import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import runner
from runner.runtime import history
from runner.runtime.scheduler import CronScheduler, ScheduledWorkflow, compute_next_run_time
from runner.workflow.model import Cron
from tests.clients import Database
from tests.project import (
    COMMAND,
    PASS_THROUGH_FILTER,
    Project,
    create_action,
    create_sql_action,
    filter_action,
    read_database,
    read_files,
    wait_until,
    write_database,
    write_files,
)


@pytest.fixture
def incremental_project(project):
    project.write("in/a.jsonl", [{"n": 1}])
    return project.write_workflow(
        read_files("in", incremental=True), PASS_THROUGH_FILTER, write_files("out", mode="append")
    )


def test_run_without_new_input_succeeds_and_skips_downstream_actions(incremental_project):
    incremental_project.run()
    files = incremental_project.list_files("out")
    report = incremental_project.run_with_report()
    assert [action["status"] for action in report["actions"]] == ["done", "skipped", "skipped"]
    assert report["outputs"] == []
    assert incremental_project.list_files("out") == files
    (incremental_project / "in/a.jsonl").unlink()
    incremental_project.run()


def test_rewritten_file_with_the_same_mtime_and_size_is_read_again(incremental_project):
    incremental_project.write_workflow(read_files("in", incremental=True), PASS_THROUGH_FILTER, write_files("out"))
    incremental_project.run()
    original_stat = (incremental_project / "in/a.jsonl").stat()
    os.utime(
        incremental_project.write("in/a.jsonl", [{"n": 2}]), ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns)
    )
    incremental_project.run()
    assert incremental_project.read_output_rows("out/*") == [{"n": 2}]


def test_state_survives_a_moved_checkout_and_a_renamed_action(incremental_project, tmp_path):
    incremental_project.run()
    moved_project = Project(
        shutil.copytree(incremental_project.directory, tmp_path / "moved", copy_function=shutil.copy)
    )
    moved_project.write_workflow(
        read_files("in", "renamed", incremental=True), PASS_THROUGH_FILTER, write_files("out", mode="append")
    )
    assert moved_project.run_with_report()["outputs"] == []


def test_cursor_is_keyed_by_destination_but_not_by_run_id(incremental_project):
    incremental_project.write_workflow(
        read_files("in", incremental=True), write_files("<< params.to >>/<< run.id >>"), params={"to": "one"}
    )
    reports = [
        incremental_project.run_with_report("-p", f"to={directory}") for directory in ("one", "one", "two", "one")
    ]
    assert [len(report["outputs"]) for report in reports] == [1, 0, 1, 0]


def test_editing_the_workflow_duplicates_no_rows(incremental_project):
    incremental_project.run()
    incremental_project.write_workflow(read_files("./in/", incremental=True), write_files("out/", mode="append"))
    assert incremental_project.run_with_report()["outputs"] == []
    incremental_project.write_workflow(
        read_files("in", incremental=True), write_files("more", "more"), write_files("out", mode="append")
    )
    incremental_project.assert_run_fails("would be doubled")


def test_non_incremental_source_is_read_when_the_incremental_one_has_no_new_rows(project, sqlite):
    sqlite.execute_sql(
        "CREATE TABLE events (id INTEGER)", "CREATE TABLE names (id INTEGER)", "INSERT INTO events VALUES (1)"
    )
    sources = (
        read_database(sqlite.url, "a", tables="events", incremental={"cursor": "id"}),
        read_database(sqlite.url, "b", tables="names"),
    )
    project.write_workflow(*sources, write_database("sqlite:///copy.db", "merge", key="id", input=["a", "b"])).run()
    sqlite.execute_sql("INSERT INTO names VALUES (5)")
    project.run()
    assert Database.file("sqlite", project / "copy.db").read_rows("names") == [(5,)]


def test_failed_run_and_dry_run_do_not_advance_the_cursor(incremental_project):
    incremental_project.write("in/b.jsonl", "oops")
    incremental_project.assert_run_fails("b.jsonl:1")
    incremental_project.write("in/b.jsonl", [{"n": 2}])
    incremental_project.run("--dry-run")
    assert not (incremental_project / "out").exists()
    incremental_project.run()
    assert incremental_project.read_output_rows("out/*") == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("sink_kind", ["files", "table"])
def test_increment_that_would_lose_or_duplicate_rows_is_rejected(project, sqlite, sink_kind):
    def write_workflow_with_mode(mode):
        sink = write_files("out", mode=mode) if sink_kind == "files" else write_database(sqlite.url, mode)
        return project.write_workflow(read_files("in", incremental=True, combine="all.jsonl"), sink)

    project.write("in/a.jsonl", [{"n": 1}])
    write_workflow_with_mode("replace").run()
    project.write("in/b.jsonl", [{"n": 2}])
    project.assert_run_fails("only the new rows")
    project.run("--full-refresh")
    assert "would be doubled" in write_workflow_with_mode("append").run("--full-refresh", code=1)
    project.write("in/b.jsonl", [{"n": 3}])
    project.assert_run_fails("would be doubled")
    assert len(project.read_output_rows("out/*") if sink_kind == "files" else sqlite.read_rows("all_jsonl")) == 2


COUNT_QUERIES = [{"name": "q", "query": "SELECT count(*) AS n FROM a_jsonl"}]


@pytest.mark.parametrize(
    "action",
    [
        *(create_action("split", train=100, **{key: "true"}) for key in ("exact", "stratify", "root")),
        create_action("subset", root="a", rows=1),
        create_action("sql", queries=COUNT_QUERIES),
    ],
)
def test_action_that_needs_all_rows_rejects_incremental_input(incremental_project, action):
    incremental_project.write_workflow(read_files("in", incremental=True), PASS_THROUGH_FILTER, action)
    incremental_project.assert_run_fails("needs all the rows", code=2)


def test_per_increment_actions_accept_incremental_input(incremental_project):
    actions = (
        filter_action("absent == nil"),
        create_action("dedupe", per_increment=True),
        create_action("check", checks=[{"rows": {"min": 1}}]),
        create_action("sql", queries=COUNT_QUERIES, per_increment=True),
    )
    incremental_project.write_workflow(read_files("in", incremental=True), *actions, write_files("out", mode="append"))
    report = incremental_project.run_with_report()
    assert any('no row has the field "absent"' in warning for warning in report["warnings"])
    incremental_project.run()
    assert incremental_project.read_output_rows("out/*") == [{"n": "1"}]


@pytest.mark.parametrize(
    "refunds_config", [{"path": "refunds", "combine": "refunds.csv"}, {"path": "refunds/refunds.csv"}]
)
def test_query_reads_a_source_without_new_rows_as_an_empty_table(project, refunds_config):
    query = "SELECT id, amount FROM orders UNION ALL SELECT id, -amount FROM refunds_csv"
    project.write("orders/1.csv", "id,amount\n1,10\n")
    project.write("refunds/refunds.csv", "id,amount\n1,4\n")
    project.write_workflow(
        read_files("orders", "orders", combine="orders", incremental=True),
        read_files(name="refunds", incremental=True, **refunds_config),
        create_action("filter", "real", expression="amount * 2 > 0 and id != 'none'"),
        create_action("sql", input=["orders", "real"], queries=[{"name": "q", "query": query}], per_increment=True),
        write_files("out", mode="append", format="jsonl"),
        create_action("object_store_sink", input=["orders", "refunds"], path="raw", mode="append"),
    ).run()
    project.write("orders/2.csv", "id,amount\n2,7\n")
    for _ in range(2):
        project.run()
        assert [(row["id"], row["amount"]) for row in project.read_output_rows("out/*")] == [(1, 10), (1, -4), (2, 7)]
        assert (len(project.list_files("out")), len(project.list_files("raw"))) == (2, 3)


@pytest.mark.parametrize("is_incremental", [True, False])
@pytest.mark.parametrize("config", [{"columns": {"amount": "DECIMAL(9,2)"}}, {}])
def test_query_reads_a_source_that_never_had_rows_as_an_empty_table(project, is_incremental, config):
    query = "SELECT sum(amount) AS net FROM (SELECT amount FROM orders UNION ALL SELECT -amount FROM refunds)"
    project.write("orders/1.csv", "amount\n10\n")
    project.write("refunds/.keep" if config else "refunds/1.csv", "amount\n")
    project.write_workflow(
        read_files("orders", "orders", combine="orders", incremental=is_incremental),
        read_files("refunds", "refunds", combine="refunds", incremental=is_incremental, allow_empty=True, **config),
        create_action(
            "sql", input=["orders", "refunds"], queries=[{"name": "q", "query": query}], per_increment=is_incremental
        ),
        write_files("out", mode="append" if is_incremental else "replace", format="jsonl"),
    ).run()
    project.write("orders/2.csv", "amount\n5\n")
    project.run()
    assert [row["net"] for row in project.read_output_rows("out/*")] == ([10, 5] if is_incremental else [15])


def test_source_without_new_rows_is_neither_checked_nor_queried_alone(project):
    def create_count_action(name, *tables):
        query = {"name": name, "query": f"SELECT count(*) AS n FROM {', '.join(tables)}"}
        return create_action(
            "sql", name, input=["checked" if len(tables) > 1 else "r"], queries=[query], per_increment=True
        )

    for name in "or":
        project.write(f"{name}/1.csv", "id\n1\n")
    project.write_workflow(
        *(read_files(name, name, combine=name, incremental=True) for name in "or"),
        create_action("check", "checked", input=["o", "r"], checks=[{"rows": {"min": 1}}]),
        create_count_action("both", "o", "r"),
        create_count_action("alone", "r"),
        create_action("object_store_sink", input=["both", "alone", "o"], path="out", mode="append", format="jsonl"),
    ).run()
    project.run()
    project.write("o/2.csv", "id\n2\n")
    project.run()
    assert project.read_output_rows("out/alone*") == [{"n": 1}]
    assert project.read_output_rows("out/both*") == [{"n": 1}, {"n": 0}]


@pytest.mark.parametrize(
    ("query", "is_aggregate"),
    [
        ("SELECT sum(n) AS n FROM a_jsonl", True),
        ("SELECT count(*) AS n FROM a_jsonl", True),
        ("SELECT list(n) AS n FROM a_jsonl GROUP BY n", True),
        ("SELECT n FROM a_jsonl", False),
        ("SELECT n + 1 AS n FROM a_jsonl", False),
    ],
)
def test_aggregate_over_one_increment_gives_a_warning(project, query, is_aggregate):
    project.write("in/a.jsonl", [{"n": 1}])
    source = read_files("in", incremental=True)
    project.write_workflow(source, create_sql_action(query)).assert_run_fails("merge the rows into a table", code=2)
    stderr = project.write_workflow(source, create_sql_action(query, per_increment=True)).run()
    assert ("totals this run's rows alone" in stderr) == is_aggregate


@pytest.mark.parametrize(
    ("timestamps", "date_format"),
    [
        (["31.01.2031", "01.02.2031", "2.2.2031"], None),
        (["02.01.2031", "01.02.2031"], None),
        (["31.12.30", "01.01.31"], "%d.%m.%Y"),
        (["25.01.31", "25.02.01"], "%Y-%m-%d"),
        (["12.31.2030", "01.02.2031"], None),
        (["2031-01-14_2030", "2031-01-15_0800"], None),
        (["2031-01-05-2002", "2031-01-06-2001"], None),
        (["2031-01-05_09.05.30", "2031-01-05_10.05.10"], None),
        (["20310105_09.05.30", "20310105_10.05.10"], None),
        (["31.01.2031_23.05.30", "01.02.2031_08.05.10", "01.02.2031_09.01.01"], None),
        (["31_01_2031_23_05", "01_02_2031_08_05"], None),
        (["1700000000.25", "1700000000.5"], None),
        (["12-31-2030", "01-02-2031"], None),
        (["31012031", "01022031"], None),
        (["20301231", "20310101"], None),
        (["2031-9-30", "2031-10-1"], None),
        (["9", "10", "100"], None),
        (["02-01-2031", "01-02-2031"], "%d/%m/%Y"),
        (["01-02-2031", "02-01-2031"], "%m/%d/%Y"),
    ],
)
def test_dedupe_keeps_the_row_of_the_file_with_the_latest_name(project, timestamps, date_format):
    for number, timestamp in enumerate(timestamps):
        project.write(f"in/orders_{timestamp}.csv", f"id,n\n1,{number}\n")
    source = read_files("in", combine="orders.csv", **({"date_format": date_format} if date_format else {}))
    project.write_workflow(source, create_action("dedupe", key="id", keep="last"))
    assert project.collect() == [{"id": 1, "n": len(timestamps) - 1}]


@pytest.mark.parametrize("timestamps", [("02-01-2031", "01-02-2031"), ("25.01.31", "25.02.01")])
def test_ambiguous_dates_in_file_names_fail_only_when_order_matters(project, timestamps):
    for timestamp in timestamps:
        project.write(f"in/{timestamp}.csv", "id\n1\n")
    source = read_files("in", combine="orders.csv")
    project.write_workflow(source, create_action("dedupe", key="id", keep="last"))
    project.assert_run_fails(*timestamps, "date_format")
    assert project.write_workflow(source, create_action("dedupe", key="id")).collect() == [{"id": 1}]


def test_deleted_destination_database_stops_an_incremental_run(project):
    project.write("in/1.csv", "id\n1\n")
    source = read_files("in", combine="t", incremental=True)
    check = create_action("check", checks=[{"unique": ["id"]}])
    project.write_workflow(source, check, write_database("sqlite:///out.db", "merge", key="id"))
    assert "missing" not in project.run()
    assert "missing" not in project.run()
    (project / "out.db").unlink()
    project.assert_run_fails("out.db is missing", "--full-refresh")
    project.write("in/2.csv", "id\n2\n")
    project.assert_run_fails("is missing", "--full-refresh")
    assert "warning" not in project.run("--full-refresh")


def test_changed_input_of_an_appended_aggregate_suggests_emptying_the_destination(incremental_project):
    incremental_project.write_workflow(
        read_files("in", incremental=True),
        create_action("sql", queries=COUNT_QUERIES, per_increment=True),
        write_files("out", mode="append"),
    ).run()
    incremental_project.write("in/a.jsonl", [{"n": 5}, {"n": 6}])
    assert "merge" not in incremental_project.assert_run_fails("Empty the destination").splitlines()[-1]


@pytest.mark.parametrize(
    ("corrupt_text", "expected_message"),
    [
        (lambda text: text[:-9], "damaged"),
        (lambda text: text.replace("a.jsonl", "b.jsonl"), "damaged"),
        (lambda text: text.replace('"format":1', '"format":99'), "newer runner"),
    ],
)
def test_corrupt_or_newer_state_stops_the_run(incremental_project, corrupt_text, expected_message):
    incremental_project.run()
    (path,) = incremental_project.directory.glob(".runner/flow/cursor-*-1.json")
    path.write_text(corrupt_text(path.read_text()))
    incremental_project.assert_run_fails(path.name, expected_message)
    assert len(incremental_project.list_files("out")) == 1


def test_format_1_state_is_readable(incremental_project):
    """The fixture is state as format 1 stores it. Every later version must read it."""
    shutil.copytree(Path(__file__).with_name("format-1"), incremental_project / ".runner/flow")
    Database.file("sqlite", incremental_project / "shop.db").execute_sql(
        "CREATE TABLE t (id INTEGER, at DATETIME)", "INSERT INTO t VALUES (1, '2031-03-01 10:00:00')"
    )
    incremental_project.write_workflow(
        read_files("in", incremental=True),
        read_database("sqlite:///shop.db", "db", incremental={"cursor": "at"}),
        write_files("out", mode="append", input=["read", "db"]),
    )
    assert incremental_project.run_with_report()["outputs"] == []
    assert len(incremental_project.run_command("history", incremental_project.file, "--jsonl").stdout.splitlines()) == 2


def test_state_does_not_grow_without_bound(incremental_project, monkeypatch):
    monkeypatch.setattr(history, "MAX_HISTORY_LENGTH", 3)
    monkeypatch.setattr("runner.actions.sources.incremental_files._RETENTION_SECONDS", 0)
    for number in range(6):
        shutil.rmtree(incremental_project / "in")
        incremental_project.write(f"in/{number}.jsonl", [{"n": number}])
        incremental_project.run()
    state_paths = [
        path for path in sorted(incremental_project.directory.glob(".runner/flow/*")) if "-to-" not in path.name
    ]
    assert [len(json.loads(path.read_text())["value"]) for path in state_paths] == [1, 3]
    assert incremental_project.run_command("history", incremental_project.file).stdout.count("succeeded") == 3


@pytest.fixture
def blocking_project(project):
    """A project whose run appends to the file `starts`, and then blocks until the file `go` exists."""
    project.write("in.jsonl", [{"n": 1}])
    project.write_code(
        "steps.py",
        f"""
        import os, time
        def wait_for_release(row):
            with open({str(project / "starts")!r}, "a") as log:
                log.write("x")
            while not os.path.exists({str(project / "go")!r}):
                time.sleep(0.01)
            return row
        """,
    )
    action = create_action("flat_map", function="steps.py:wait_for_release", schema={"n": "INT"})
    return project.write_workflow(
        read_files("in.jsonl"),
        action,
        write_files("out/<< params.to >>", mode="append"),
        params={"to": "a"},
        trigger={"cron": {"pattern": "* * * * *"}},
    )


def test_run_lock_blocks_only_runs_with_the_same_destination(blocking_project):
    lock_holder = blocking_project.start_run()
    wait_until((blocking_project / "starts").exists)
    blocking_project.assert_run_fails("--wait", code=75)
    with pytest.raises(runner.LockHeld):
        runner.run(blocking_project.file)
    unrelated_run, waiting_run = blocking_project.start_run("-p", "to=b"), blocking_project.start_run("--wait")
    assert "waiting" in waiting_run.stderr.readline()
    wait_until(lambda: blocking_project.read_text("starts") == "xx")
    lock_holder.kill()
    blocking_project.write("go", "")
    assert (unrelated_run.wait(), waiting_run.wait()) == (0, 0)
    assert blocking_project.read_output_rows("out/a/*") == blocking_project.read_output_rows("out/b/*") == [{"n": 1}]


def test_full_disk_gives_a_one_line_error_and_keeps_the_old_output(project):
    project.write("in.jsonl", [{"text": "x" * 1000}] * 1000)
    project.write("out/in.jsonl", "old")
    project.write_workflow(read_files("in.jsonl"), PASS_THROUGH_FILTER, write_files("out"))
    process = project.start_run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert len(process.communicate()[1].splitlines()) == process.returncode == 1
    assert (project.list_files("out"), project.read_text("out/in.jsonl")) == (["in.jsonl"], "old")


def create_utc_time(*fields):
    return dt.datetime(*fields, tzinfo=dt.UTC)


def test_cron_handles_skipped_and_repeated_daylight_saving_hours():
    def list_run_times(pattern, start, count):
        cron = Cron(pattern=pattern, timezone="Europe/Berlin")
        return [start := compute_next_run_time(cron, start) for _ in range(count)]

    assert list_run_times("30 2 * * *", create_utc_time(2031, 3, 29, 12), 2) == [
        create_utc_time(2031, 3, 30, 1),
        create_utc_time(2031, 3, 31, 0, 30),
    ]
    assert list_run_times("30 2 * * *", create_utc_time(2031, 10, 25, 12), 2) == [
        create_utc_time(2031, 10, 26, 0, 30),
        create_utc_time(2031, 10, 27, 1, 30),
    ]
    assert list_run_times("@hourly", create_utc_time(2031, 10, 25, 23, 30), 3) == [
        create_utc_time(2031, 10, 26, hour) for hour in (0, 1, 2)
    ]


def test_scheduler_defers_an_overlapping_run_and_continues_after_a_failure(blocking_project):
    messages = []
    workflow = ScheduledWorkflow(
        str(blocking_project.file), Cron(pattern="* * * * *"), [], create_utc_time(2031, 1, 1, 0, 1)
    )
    scheduler = CronScheduler([workflow], messages.append)
    scheduler.poll_workflows(create_utc_time(2031, 1, 1, 0, 0))
    assert workflow.process is None
    scheduler.poll_workflows(create_utc_time(2031, 1, 1, 0, 1))
    first_process = workflow.process
    wait_until((blocking_project / "starts").exists)
    scheduler.poll_workflows(create_utc_time(2031, 1, 1, 0, 5))
    assert workflow.process is first_process
    first_process.terminate()
    first_process.wait()
    blocking_project.write("go", "")
    scheduler.poll_workflows(create_utc_time(2031, 1, 1, 0, 5, 30))
    workflow.process.wait()
    scheduler.poll_workflows(create_utc_time(2031, 1, 1, 0, 5, 40))
    events = [message.split(": ")[1].split(";")[0] for message in messages]
    assert events == ["starting", "failed with exit code 143", "starting", "succeeded"]


def test_schedule_command_requires_a_trigger_and_exits_on_sigterm(incremental_project):
    assert "no trigger" in incremental_project.run_command("schedule", incremental_project.file, code=2).stderr
    incremental_project.write_workflow(
        read_files("in"), trigger={"cron": {"pattern": "@yearly", "timezone": "Asia/Tokyo"}}
    )
    process = subprocess.Popen([*COMMAND, "schedule", incremental_project.file], stderr=subprocess.PIPE, text=True)
    assert "-01-01T00:00+09:00" in process.stderr.readline()
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 143
