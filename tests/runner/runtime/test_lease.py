"""Leases between hosts that share a state store. Each host has its own checkout and temporary directory."""

import json
import os
import signal

import pytest

from tests.project import Project, create_action, read_files, wait_until, write_database

BLOCKING_UDF_SOURCE = """
import os, pathlib, time

def wait_for_release(row):
    directory = pathlib.Path(__file__).parent
    (directory / "started").touch()
    while not (directory / "released").exists():
        time.sleep(0.02)
    return [row]
"""


@pytest.fixture
def start_host(tmp_path, s3, postgres):
    s3.put_object("in/a.csv", "id\n1\n")
    postgres.execute_sql("CREATE TABLE t (id int)")
    processes = []

    def start_run(name, *, is_blocked):
        (directory := tmp_path / name / "tmp").mkdir(parents=True, exist_ok=True)
        project = Project(directory.parent)
        project.write("step.py", BLOCKING_UDF_SOURCE)
        if not is_blocked:
            project.write("released", "")
        project.write_workflow(
            read_files(f"{s3.url}/in", combine="t", incremental=True),
            create_action("flat_map", function="step.py:wait_for_release", schema={"id": "BIGINT"}),
            write_database(postgres.url, "append", table="t"),
        )
        environment = {"TMPDIR": str(directory), "FSSPEC_S3": json.dumps(s3.options), "RUNNER_LEASE_TIMEOUT": "4"}
        process = project.start_run("--state", f"{s3.url}/state", env=os.environ | environment, start_new_session=True)
        processes.append(process)
        if is_blocked:
            wait_until(lambda: (project / "started").exists() or process.poll() is not None)
        return project, process

    yield start_run
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def run_until_lease_expires(start_host):
    wait_until(lambda: start_host("second", is_blocked=False)[1].wait() == 0)


def test_second_host_exits_with_75_while_the_first_has_the_lease(start_host, postgres):
    project, holder = start_host("first", is_blocked=True)
    assert start_host("second", is_blocked=False)[1].wait() == 75
    project.write("released", "")
    assert (holder.wait(), start_host("second", is_blocked=False)[1].wait()) == (0, 0)
    assert postgres.read_rows("t") == [(1,)]


def test_lease_of_a_killed_holder_expires(start_host, postgres):
    _, holder = start_host("first", is_blocked=True)
    os.killpg(holder.pid, signal.SIGKILL)
    run_until_lease_expires(start_host)
    assert postgres.read_rows("t") == [(1,)]


def test_holder_that_lost_its_lease_commits_nothing(start_host, postgres):
    project, holder = start_host("first", is_blocked=True)
    os.killpg(holder.pid, signal.SIGSTOP)
    run_until_lease_expires(start_host)
    project.write("released", "")
    os.killpg(holder.pid, signal.SIGCONT)
    assert holder.wait() != 0
    assert start_host("second", is_blocked=False)[1].wait() == 0
    assert postgres.read_rows("t") == [(1,)]
