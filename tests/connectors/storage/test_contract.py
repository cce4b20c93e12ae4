"""The contract that every store must satisfy."""

import io
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import PASS_THROUGH_FILTER, create_action, filter_action, format_jsonl


def write_workflow(project, bucket, source, *transforms, **sink_config):
    """`source` is a key or a source's config. A path that starts with ./ is local, and any other is in `bucket`."""

    def create_store_action(type_, name, config):
        if config["path"].startswith("./"):
            return create_action(type_, name, **config)
        return create_action(type_, name, "store", **{**config, "path": f"{bucket.url}/{config['path']}"})

    source_config = source if isinstance(source, dict) else {"path": source}
    actions = [create_store_action("object_store_source", "read", source_config), *transforms]
    if sink_config:
        actions.append(create_store_action("object_store_sink", "write", sink_config))
    return project.write_workflow(*actions, connections=bucket.connections)


def read_rows(bucket, *keys):
    return [json.loads(line) for key in keys for line in bucket.get(key).splitlines()]


def test_globs_select_visible_files_in_name_order(project, bucket):
    for key in (
        "d/west-1.csv",
        "d/east-1.csv",
        "d/x/[v2] y.csv",
        "d/x/v y.CSV",
        "d/.hidden.csv",
        "d/_SUCCESS",
        "d/.git/a.csv",
        "dd/no.csv",
    ):
        bucket.put_object(key, f"key\n{key}\n")
    if bucket.url.startswith("s3"):
        bucket.fs.call_s3("put_object", Bucket=bucket.root, Key="d/", Body=b"")
    visible_keys = ["d/east-1.csv", "d/west-1.csv", "d/x/[v2] y.csv", "d/x/v y.CSV"]
    for path, keys in [
        ("d/east-*", visible_keys[:1]),
        ("d/west-*", visible_keys[1:2]),
        ("d/**/*.csv", visible_keys),
        ("d", visible_keys),
        ("d/", visible_keys),
        ("d/*.csv", visible_keys[:2]),
        ("d/x/[v2] y.csv", visible_keys[2:3]),
        ({"path": "d", "glob_filter": "*/*"}, visible_keys[2:]),
    ]:
        assert [row["key"] for row in write_workflow(project, bucket, path).collect()] == keys, path
    bucket.put_object("d/new.csv", "key\nnew\n")
    assert {"key": "new"} in write_workflow(project, bucket, "d").collect()


def test_missing_input_fails_unless_allow_empty_is_set(project, bucket):
    bucket.put_object("d/a.csv", "id\n1\n")
    write_workflow(project, bucket, "nope/a.csv").assert_run_fails("nope/a.csv does not exist")
    write_workflow(project, bucket, "d/*.jsonl").assert_run_fails('matches "*.jsonl"', "allow_empty")
    write_workflow(project, bucket, {"path": "d/*.jsonl", "allow_empty": True}, path="out").run()
    assert bucket.list_names() == ["d/a.csv"]


def test_shards_replace_only_shards_of_the_same_output(project, bucket):
    project.write("in.jsonl", [{"n": n} for n in range(9)])
    write_workflow(project, bucket, "./in.jsonl", path="out", max_rows_per_file=3).run()
    assert [len(read_rows(bucket, key)) for key in bucket.list_names()] == [3, 3, 3]
    for key in ("keep.txt", "in-20310.jsonl", "in-2031-03-01.jsonl", "in-00001.csv"):
        bucket.put_object(f"out/{key}", "x")
    project.write("in.jsonl", [{"n": 1}, {"n": 2}])
    project.run()
    assert bucket.list_names() == [
        "out/in-00000.jsonl",
        "out/in-00001.csv",
        "out/in-2031-03-01.jsonl",
        "out/in-20310.jsonl",
        "out/keep.txt",
    ]
    assert read_rows(bucket, "out/in-00000.jsonl") == [{"n": 1}, {"n": 2}]


def test_failed_run_leaves_the_store_unchanged(project, bucket):
    bucket.put_object("out.jsonl", "old")
    project.write("in.jsonl", (format_jsonl([{"text": "x" * 500}]) * 89_999 + "oops\n") + "{}\n" * 10_000)
    write_workflow(project, bucket, "./in.jsonl", PASS_THROUGH_FILTER, path="out.jsonl").assert_run_fails(
        "in.jsonl:90000"
    )
    assert (bucket.list_names(), bucket.get("out.jsonl"), bucket.list_open_uploads()) == (["out.jsonl"], b"old", [])


def test_large_files_round_trip(project, bucket):
    table = pa.table({"n": range(40_000), "noise": [os.urandom(256).hex() for _ in range(40_000)]})
    pq.write_table(table, project / "in.parquet", row_group_size=5000)
    write_workflow(project, bucket, "./in.parquet", path="a.csv").run()
    write_workflow(project, bucket, "a.csv", path="b.parquet").run()
    assert pq.read_table(io.BytesIO(bucket.get("b.parquet"))).equals(table)
    assert write_workflow(project, bucket, "b.parquet", filter_action("n == 39999")).collect() == table.to_pylist()[-1:]


def test_many_small_files_are_filtered_copied_and_combined(project, bucket):
    for number in range(40):
        bucket.put_object(f"in/{number:02} #?%20.jsonl", format_jsonl([{"n": number}]))
    write_workflow(project, bucket, "in", PASS_THROUGH_FILTER, path="each").run()
    write_workflow(project, bucket, "each", path="copy").run()
    write_workflow(project, bucket, {"path": "copy", "combine": "all.jsonl"}, path="one").run()
    assert read_rows(bucket, "one/all.jsonl") == [{"n": number} for number in range(40)]
    assert len(bucket.list_names()) == 121


@pytest.mark.parametrize("extension", ["parquet", "csv", "jsonl"])
def test_hive_partition_values_round_trip(project, bucket, extension):
    values = ["", "NULL", None, "a/b", "..", "__HIVE_DEFAULT_PARTITION__"]
    project.write("in.jsonl", [{"n": n, "k": value} for n, value in enumerate(values)])
    write_workflow(project, bucket, "./in.jsonl", path="out", partition_by="k", format=extension).run()
    keys = [key for key in bucket.list_names() if key.startswith("out/k=") and key.count("/") == 2]
    assert len({key.split("/")[1] for key in keys}) == len(values)
    rows = write_workflow(project, bucket, {"path": "out", "combine": "all"}).collect()
    assert sorted(rows, key=lambda row: row["n"]) == project.read_output_rows("in.jsonl")


def test_append_adds_files_and_replace_removes_them(project, bucket):
    project.write("in.jsonl", [{"n": 1}])
    write_workflow(project, bucket, "./in.jsonl", path="out", mode="append").run()
    project.write("in.jsonl", [{"n": 2}])
    project.run()
    assert read_rows(bucket, *bucket.list_names()) == [{"n": 1}, {"n": 2}]
    write_workflow(project, bucket, "./in.jsonl", path="out").run()
    assert bucket.list_names() == ["out/in.jsonl"]


def test_output_cannot_replace_an_input(project, bucket):
    bucket.put_object("d/a.jsonl", '{"n": 1}\n')
    write_workflow(project, bucket, "d", PASS_THROUGH_FILTER, path="d").assert_run_fails("is an input of this run")


def test_incremental_source_keeps_its_state_in_the_store(project, bucket, monkeypatch):
    monkeypatch.setenv("RUNNER_STATE_OPTIONS", json.dumps(bucket.options))
    project.options = ["--state", f"{bucket.url}/state"]
    write_workflow(
        project, bucket, {"path": "in", "incremental": True, "combine": "all.jsonl"}, path="./out", mode="append"
    )
    for number in (1, 2, 2):
        if number not in [row["n"] for row in project.read_output_rows("out/*")]:
            bucket.put_object(f"in/{number}.jsonl", format_jsonl([{"n": number}]))
        project.run()
    assert project.read_output_rows("out/*") == [{"n": 1}, {"n": 2}]
    assert not (project / ".runner").exists()
    bucket.put_object("in/1.jsonl", format_jsonl([{"n": 7}]))
    project.assert_run_fails("would be doubled")
