import hashlib
import io
import json
import tempfile

import pyarrow.parquet as pq
import pytest

from runner.engine import serialization
from runner.engine.workers.ray import code_shipping
from tests.project import (
    create_action,
    filter_action,
    format_jsonl,
    read_database,
    read_files,
    wait_until,
    write_database,
    write_files,
)
from tests.ray_cluster import start_cluster
from tests.servers import find_free_port, require_ray

pytestmark = pytest.mark.xdist_group("ray")


def create_store_action(kind, bucket, key, **config):
    return create_action(f"object_store_{kind}", kind, "store", path=f"{bucket.url}/{key}", **config)


def test_any_workflow_gives_the_same_rows(project, ray_address, sqlite, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "1KB")
    project.write("in.csv", "id,n\n" + "".join(f"{number % 700},{number}\n" for number in range(1000)))
    transforms = (
        filter_action("n * 2 > id"),
        create_action("dedupe", key="id"),
        create_action("split", train=50, test=50),
        create_action("check", checks=[{"unique": "id"}]),
    )
    project.write_workflow(
        read_files("in.csv"), *transforms, write_files("out", format="parquet"), write_database(sqlite.url, name="db")
    ).run()
    local = project.read_output_rows("out/*/*"), sqlite.read_rows("test_in_parquet")
    project.run("--ray-address", ray_address)
    assert (project.read_output_rows("out/*/*"), sqlite.read_rows("test_in_parquet")) == local


def test_run_without_an_address_starts_a_cluster(project, monkeypatch, request):
    require_ray()
    directory = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")  # Its sockets need a short path.
    request.addfinalizer(directory.cleanup)
    monkeypatch.setenv("RAY_TMPDIR", directory.name)
    project.write("in.csv", "id\n1\n2\n")
    process = project.write_workflow(read_files("in.csv"), filter_action("id > 1"), write_files("out.csv")).start_run(
        "--executor", "ray"
    )
    assert process.wait() == 0, process.communicate()[1]
    assert project.read_text("out.csv") == "id\n2\n"


def test_unreachable_cluster_stops_the_run(project):
    require_ray()
    project.write("in.csv", "id\n1\n")
    project.options = ["--ray-address", f"127.0.0.1:{find_free_port()}"]
    project.write_workflow(read_files("in.csv"), filter_action("id > 1"), write_files("out")).assert_run_fails(
        "cannot join Ray"
    )


@pytest.mark.parametrize("layout", ["per file", "files to shards", "ranges to shards"])
def test_rows_do_not_pass_through_the_driver(project, ray_address, s3, postgres, monkeypatch, layout):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "256KB")
    rows = [{"n": n, "text": hashlib.sha256(str(n).encode()).hexdigest() * 16} for n in range(4000)]
    for number in range(8):
        s3.put_object(f"in/{number}.jsonl", format_jsonl(rows[number * 500 : (number + 1) * 500]))
    text_sql = "repeat(encode(sha256(n::text::bytea), 'hex'), 16)"
    postgres.execute_sql(
        "CREATE TABLE t (n int, text text)",
        "ALTER TABLE t ALTER text SET STORAGE PLAIN",
        f"INSERT INTO t SELECT n, {text_sql} FROM generate_series(0, 3999) n",
    )
    sources = {
        "per file": create_store_action("source", s3, "in"),
        "files to shards": create_store_action("source", s3, "in", combine="all.jsonl"),
        "ranges to shards": read_database(postgres.url),
    }
    sink_config = {"format": "parquet"} if layout == "per file" else {"format": "jsonl", "max_rows_per_file": 300}
    sink = create_store_action("sink", s3, "out", **sink_config)
    message_sizes = []
    serialize, deserialize = serialization.serialize_object, serialization.deserialize_object

    def record_sent(value):
        message_sizes.append(len(data := serialize(value)))
        return data

    def record_received(data):
        message_sizes.append(len(data))
        return deserialize(data)

    monkeypatch.setattr("runner.engine.workers.ray.worker.serialize_object", record_sent)
    monkeypatch.setattr("runner.engine.workers.ray.worker.deserialize_object", record_received)
    project.write_workflow(sources[layout], filter_action("n % 2 == 0"), sink, connections=s3.connections)
    project.run("--ray-address", ray_address)
    assert 0 < sum(message_sizes) < len(format_jsonl(rows)) / 50
    written_rows = []
    for data in (s3.get(key) for key in s3.list_names() if key.startswith("out")):
        is_parquet = layout == "per file"
        written_rows += (
            pq.read_table(io.BytesIO(data)).to_pylist() if is_parquet else map(json.loads, data.splitlines())
        )
    assert written_rows == rows[::2]


def test_code_is_shipped_to_workers_that_lack_it(project, ray_address, monkeypatch):

    def collect_and_remove(directory, collect=code_shipping._read_python_files):
        files = collect(directory)
        for path in project.directory.glob("code/**/*.py"):
            path.unlink()
        return files

    monkeypatch.setattr(code_shipping, "_read_python_files", collect_and_remove)
    project.write("in.jsonl", [{"n": 1}])
    project.write_code("code/tools/numbers.py", "STEP = 41")
    project.write_code("code/steps.py", "from tools.numbers import STEP\ndef f(row): return {'n': row['n'] + STEP}")
    project.write_workflow(
        read_files("in.jsonl"),
        create_action("flat_map", function="code/steps.py:f", schema={"n": "INT"}),
        write_files("out.jsonl"),
    ).run("--ray-address", ray_address)
    assert project.read_output_rows("out.jsonl") == [{"n": 42}]


def test_output_is_complete_after_a_node_dies(project, s3):
    for number in range(12):
        s3.put_object(f"in/{number:02}.jsonl", format_jsonl({"n": number * 50 + row} for row in range(50)))
    project.write_code(
        "steps.py",
        f"""
        import os, time
        def f(row):
            if os.environ.get("NODE") == "1" and row["n"] % 50 == 25:
                open({str(project / "busy")!r}, "w").close()
                time.sleep(600)
            return [row, {{"n": -row["n"]}}]
        """,
    )
    project.write_workflow(
        create_store_action("source", s3, "in"),
        create_action("flat_map", function="steps.py:f", schema={"n": "INT"}),
        create_store_action("sink", s3, "<< params.to >>"),
        params={"to": "local"},
        connections=s3.connections,
    )
    project.run()
    with start_cluster(1, 1) as (address, kills):
        process = project.start_run("--ray-address", address, "-p", "to=ray")
        wait_until(lambda: (project / "busy").exists() or process.poll() is not None)
        assert process.poll() is None, process.communicate()[1]
        kills[1]()
        stderr = process.communicate(timeout=180)[1]
        assert process.returncode == 0, stderr
    local, on_ray = (
        {key.partition("/")[2]: s3.get(key) for key in s3.list_names() if key.startswith(name)}
        for name in ("local", "ray")
    )
    assert len(local) == 12
    assert on_ray == local
