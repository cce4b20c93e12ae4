"""Network timeouts, peak memory on small input that expands when decoded, and the number of workers."""

import os
import signal
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.http_servers import serve_function, serve_proxy
from tests.project import (
    COMMAND,
    PASS_THROUGH_FILTER,
    create_action,
    filter_action,
    read_database,
    read_files,
    wait_until,
    write_database,
    write_files,
)
from tests.workbooks import build_parts, zip_parts

MAX_RSS_BYTES = 500e6
MEASURE_PEAK_RSS_SCRIPT = (
    "import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)
"""Runs the command from a small intermediate process, because a child of pytest would inherit pytest's peak RSS."""


def run_in_bounded_memory(project, code=0):
    """Run the workflow, assert that no process exceeds `MAX_RSS_BYTES`, and return stderr."""
    result = subprocess.run(
        [sys.executable, "-c", MEASURE_PEAK_RSS_SCRIPT, *COMMAND, "run", project.file], capture_output=True, text=True
    )
    assert result.returncode == code, result.stderr
    assert int(result.stdout) * (1 if sys.platform == "darwin" else 1024) < MAX_RSS_BYTES
    return result.stderr


@pytest.mark.parametrize(
    "action",
    [filter_action("len(text) > 0"), create_action("sql", queries=[{"name": "q", "query": "FROM in_parquet"}])],
)
def test_dictionary_encoded_parquet_stays_in_bounded_memory(project, action):
    text = pa.DictionaryArray.from_arrays(pa.repeat(0, 200_000), ["x" * 10_000])
    pq.write_table(pa.table({"id": range(200_000), "text": text}), project / "in.parquet", store_schema=False)
    run_in_bounded_memory(project.write_workflow(read_files("in.parquet"), action, write_files("out.parquet")))
    assert pq.read_table(project / "out.parquet", columns=["id"])["id"].to_pylist() == list(range(200_000))


def test_jsonl_with_sparse_keys_stays_in_bounded_memory(project):
    project.write("in.jsonl", [{"id": number, f"k{number % 3000}": 1} for number in range(50_000)])
    run_in_bounded_memory(project.write_workflow(read_files("in.jsonl"), write_files("out.parquet")))
    assert pq.read_metadata(project / "out.parquet").num_columns == 3001
    column = pq.read_table(project / "out.parquet", columns=["k7"])["k7"].to_pylist()
    assert column == [1 if number % 3000 == 7 else None for number in range(50_000)]


def test_jsonl_with_too_many_keys_is_rejected(project):
    project.write("in.jsonl", [{f"k{number}": 1} for number in range(200_000)])
    project.write_workflow(read_files("in.jsonl"), write_files("out.parquet"))
    assert "10,000 columns" in run_in_bounded_memory(project, code=1)


def test_sheet_with_a_cell_in_the_last_column_is_rejected(project):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["A2"], workbook.active["XFD1048576"] = "id", 1, "x"
    workbook.save(project / "in.xlsx")
    project.write_workflow(read_files("in.xlsx"), write_files("out.csv"))
    assert "column XFD" in run_in_bounded_memory(project, code=1)


def test_sheet_that_repeats_a_long_shared_string_stays_in_bounded_memory(project):
    rows_xml = '<row><c t="s"><v>0</v></c></row>' * 20_000
    project.write("in.xlsx", zip_parts(build_parts(rows_xml, f"<si><t>{'x' * 30_000}</t></si>")))
    run_in_bounded_memory(project.write_workflow(read_files("in.xlsx", header=False), write_files("out.parquet")))
    assert pq.read_metadata(project / "out.parquet").num_rows == 20_000


def start_with_timeout(project, timeout_seconds=1):
    return project.start_run(env=os.environ | {"RUNNER_NETWORK_TIMEOUT": str(timeout_seconds)})


def build_proxy_url(database, server_port, proxy):
    """Return the URL of `database` through `proxy`. TLS is disabled so that the proxy can match its trigger."""
    url = database.url.replace(str(server_port), str(proxy.port))
    return f"{url}?ssl_disabled=true" if database.kind == "mariadb" else url


def assert_times_out(project, proxy):
    with start_with_timeout(project) as process:
        try:
            stderr = process.communicate(timeout=90)[1]
        finally:
            process.kill()
    assert (proxy.silenced.is_set(), process.returncode) == (True, 1), stderr
    assert "RUNNER_NETWORK_TIMEOUT" in stderr


@pytest.mark.parametrize("phase", ["connect", "read", "write"])
@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_unresponsive_database_times_out(project, request, server, phase):
    database, port = request.getfixturevalue(server), request.getfixturevalue(f"{server}_port")
    database.execute_sql("CREATE TABLE t (silent_column int)", "INSERT INTO t VALUES (1)")
    project.write("in.csv", "silent_column\n2\n")
    with serve_proxy(port, b"" if phase == "connect" else b"silent_column") as proxy:
        url = build_proxy_url(database, port, proxy)
        if phase == "write":
            project.write_workflow(read_files("in.csv"), write_database(url, "append", table="t"))
        else:
            project.write_workflow(read_database(url), write_files("out"))
        assert_times_out(project, proxy)
    assert database.read_rows("t") == [(1,)]


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_sigterm_ends_a_run_that_waits_for_an_unresponsive_database(project, request, server):
    database, port = request.getfixturevalue(server), request.getfixturevalue(f"{server}_port")
    database.execute_sql("CREATE TABLE t (silent_column int)")
    with serve_proxy(port, b"silent_column") as proxy:
        url = build_proxy_url(database, port, proxy)
        with start_with_timeout(project.write_workflow(read_database(url), write_files("out")), 600) as process:
            try:
                wait_until(proxy.silenced.is_set)
                process.send_signal(signal.SIGTERM)
                assert process.wait(60) == 143
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("server", "query"), [("postgres", "SELECT 0 AS n FROM pg_sleep(4)"), ("mariadb", "SELECT sleep(4) AS n")]
)
def test_slow_query_on_a_responsive_server_does_not_time_out(project, request, monkeypatch, server, query):
    monkeypatch.setenv("RUNNER_NETWORK_TIMEOUT", "1")
    source = read_database(request.getfixturevalue(server).url, queries=[{"name": "q", "query": query}])
    assert project.write_workflow(source).collect() == [{"n": 0}]


@pytest.mark.parametrize("protocol", ["s3", "gs", "az"])
def test_unresponsive_object_store_times_out(project, request, protocol):
    options = request.getfixturevalue(f"{protocol}_options")
    port = str(options).partition("127.0.0.1:")[2][:5]
    with serve_proxy(int(port), b"") as proxy:
        options = {name: value.replace(port, str(proxy.port)) for name, value in options.items()}
        source = create_action("object_store_source", "read", "store", path=f"{protocol}://bucket/a.csv")
        project.write_workflow(
            source, PASS_THROUGH_FILTER, write_files("out"), connections={"store": {"options": options}}
        )
        assert_times_out(project, proxy)


def test_unresponsive_http_server_times_out(project):
    with (
        serve_function(lambda request: (200, {}, b"id\n1\n")) as url,
        serve_proxy(int(url.rpartition(":")[2]), b"GET") as proxy,
    ):
        project.write_workflow(
            read_files(f"http://127.0.0.1:{proxy.port}/a.csv"), PASS_THROUGH_FILTER, write_files("out")
        )
        assert_times_out(project, proxy)


def count_worker_processes(project, *arguments):
    project.write("in.jsonl", [{"pad": "x" * 100}] * 300)
    project.write("step.py", "import os\n\ndef get_pid(row):\n    return [{'pid': os.getpid()}]\n")
    project.write_workflow(
        read_files("in.jsonl"),
        create_action("flat_map", function="step.py:get_pid", schema={"pid": "BIGINT"}, cpus=1),
        write_files("out.jsonl"),
    )
    project.run(*arguments)
    return len({row["pid"] for row in project.read_output_rows("out.jsonl")})


def test_workers_option_sets_the_number_of_processes(project, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "200")
    assert [count_worker_processes(project, "--workers", count) for count in (1, 3)] == [1, 3]
    assert "from 1 to" in project.run("--workers", "0", code=2)


@pytest.mark.parametrize(
    ("process_cgroups", "cgroup_files"),
    [
        ("0::/pod/job", {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000"}),
        ("4:cpu,cpuacct:/job", {"cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}),
    ],
)
def test_worker_count_follows_the_cpu_quota(project, monkeypatch, process_cgroups, cgroup_files):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "200")
    monkeypatch.setattr("runner.engine.workers.cpu_quota._OWN_CGROUPS", project.write("own", process_cgroups))
    monkeypatch.setattr("runner.engine.workers.cpu_quota.CGROUP_ROOT", project / "cgroup")
    for name, content in cgroup_files.items():
        project.write(f"cgroup/{name}", content)
    assert count_worker_processes(project) == 1
