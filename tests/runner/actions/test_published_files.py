"""A sink publishes only valid files, and removes only its own."""

import io
import shutil
import zipfile

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from runner.actions.sinks.file_sink import FileSink
from tests.project import PASS_THROUGH_FILTER, create_action, read_files, write_files


def create_bucket_sink(bucket, key="out", **config):
    return create_action("object_store_sink", "write", "store", path=f"{bucket.url}/{key}", **config)


def test_outputs_of_other_members_with_shard_like_names_are_kept(project, bucket):
    for number in range(2):
        project.write(f"in/orders-{number:05}.csv", f"id\n{number}\n")
    project.write_workflow(
        read_files("in", incremental=True),
        PASS_THROUGH_FILTER,
        create_bucket_sink(bucket),
        connections=bucket.connections,
    ).run()
    project.write("in/orders.csv", "id\n2\n")
    project.run()
    assert bucket.list_names() == ["out/orders-00000.csv", "out/orders-00001.csv", "out/orders.csv"]


def test_stale_shards_are_removed_without_state_and_foreign_files_are_kept(project, bucket):
    project.write("orders.csv", "id\n1\n2\n3\n")
    sink = create_bucket_sink(bucket, max_rows_per_file=1)
    project.write_workflow(read_files("orders.csv"), sink, connections=bucket.connections).run()
    bucket.put_object("out/orders-00003.csv", "other\nforeign\n")
    bucket.put_object("out/orders-90210.csv", "id\nforeign\n")
    shutil.rmtree(project / ".runner")
    project.write("orders.csv", "id\n1\n")
    project.run()
    assert bucket.list_names() == ["out/orders-00000.csv", "out/orders-00003.csv", "out/orders-90210.csv"]


def test_replace_keeps_the_appends_of_another_workflow(project):
    project.write("x.csv", "id\n1\n")
    project.write_workflow(read_files("x.csv"), write_files("out/x.csv", mode="append"), name="appender").run()
    appended_files = project.list_files("out")
    project.write_workflow(read_files("x.csv"), write_files("out/x.csv"), name="replacer").invoke("run", project.file)
    assert set(appended_files) <= set(project.list_files("out"))


def test_row_that_changes_partition_needs_a_prune_setting(project):
    project.write("in.csv", "id,status\n1,open\n")
    project.write_workflow(read_files("in.csv"), write_files("out", partition_by="status")).run()
    project.write("in.csv", "id,status\n1,paid\n")
    project.assert_run_fails("prune: true", "prune: false")
    assert project.list_files("out") == ["status=open/in.csv"]


def test_files_of_one_source_get_the_same_types(project):
    project.write("in/a.csv", "amount\n5\n7\n")
    project.write("in/b.csv", "amount\n5.75\n")
    project.write_workflow(read_files("in"), write_files("out", format="parquet")).run()
    assert duckdb.sql(f"FROM '{project.directory}/out/*.parquet'").fetchall() == [(5,), (7,), (5.75,)]


def test_later_file_that_does_not_fit_the_published_types_stops_the_run(project):
    project.write("in/a.csv", "amount\n5\n7\n")
    project.write_workflow(read_files("in", incremental=True), write_files("out", format="parquet")).run()
    project.write("in/b.csv", "amount\n5.75\n")
    project.assert_run_fails("columns: {", "DOUBLE")
    assert project.list_files("out") == ["a.parquet"]


def create_parquet_bytes():
    pq.write_table(pa.table({"id": [1, 2]}), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "truncated_size"),
    [
        ("a.jsonl", b'{"id": 1}\n{"id": 2}\n', 15),
        ("a.parquet", create_parquet_bytes(), 200),
        ("a.csv", b"id\n1\n2\n", 0),
        ("a.csv", b'id\n1\n"2"\n', 7),
    ],
    ids=["jsonl", "parquet", "empty csv", "csv"],
)
def test_copy_of_a_truncated_file_stops_the_run(project, name, content, truncated_size):
    project.write(name, content)
    assert project.write_workflow(read_files(name), write_files("out")).run_with_report()["outputs"][0]["rows"] == 2
    project.write(name, content[:truncated_size])
    project.assert_run_fails(name)
    assert (project / "out" / name).read_bytes() == content
    project.write_workflow(read_files(name, format="binary"), write_files("out", allow_empty=not truncated_size)).run()
    assert (project / "out" / name).read_bytes() == content[:truncated_size]


@pytest.mark.parametrize("name", ["export.txt", "export.zip"])
def test_file_of_another_format_is_not_published_as_parquet(project, name):
    if name.endswith(".zip"):
        with zipfile.ZipFile(project / name, "w") as archive:
            archive.writestr("export.txt", "id\n1\n")
    else:
        project.write(name, "id\n1\n")
    project.write_workflow(read_files(name), write_files("out.parquet")).assert_run_fails("export.txt")
    assert not (project / "out.parquet").exists()


def test_removed_staging_directory_stops_the_run(project, bucket, monkeypatch):
    bucket.put_object("out/a.csv", "id\n1\n")
    project.write("a.csv", "id\n2\n")
    prepare_commit = FileSink.prepare_commit

    def stage_and_remove(*arguments):
        record = prepare_commit(*arguments)
        bucket.fs.rm([f"{bucket.root}/{name}" for name in bucket.list_names() if ".runner-staging" in name])
        return record

    monkeypatch.setattr(FileSink, "prepare_commit", stage_and_remove)
    project.write_workflow(
        read_files("a.csv"), PASS_THROUGH_FILTER, create_bucket_sink(bucket), connections=bucket.connections
    ).assert_run_fails("removed")
    assert bucket.get("out/a.csv") == b"id\n1\n"


def test_unmarked_json_shards_with_different_keys_are_removed(project):
    for number, key in enumerate("abc"):
        project.write(f"out/in-{number:05}.jsonl", [{key: 1}])
    project.write("in.jsonl", [{"a": 1}])
    project.write_workflow(read_files("in.jsonl"), write_files("out", max_rows_per_file=1)).run()
    assert project.list_files("out") == ["in-00000.jsonl"]


def test_unmarked_shards_that_share_a_column_with_the_output_stop_the_run(project):
    project.write("out/in-00000.csv", "id\n1\n")
    project.write("in.csv", "id,added\n1,2\n")
    project.write_workflow(read_files("in.csv"), write_files("out")).assert_run_fails("in-00000.csv", "old shard")


def test_unmarked_file_with_other_columns_is_kept_beside_shards(project):
    project.write("out/in.csv", "other\n1\n")
    project.write("in.csv", "id\n1\n")
    project.write_workflow(read_files("in.csv"), write_files("out", max_rows_per_file=1)).run()
    assert project.list_files("out") == ["in-00000.csv", "in.csv"]


def test_column_without_values_does_not_make_later_numbers_text(project):
    project.write("in/a.csv", "id,v\n1,\n")
    project.write_workflow(read_files("in", incremental=True), write_files("out", format="parquet")).run()
    project.write("in/b.csv", "id,v\n2,5\n")
    project.assert_run_fails("columns: {v: BIGINT}")
    project.write_workflow(
        read_files("in", incremental=True, columns={"v": "BIGINT"}), write_files("out", format="parquet")
    )
    project.run("--full-refresh")
    assert project.read_output_rows("out/*") == [{"id": 1, "v": None}, {"id": 2, "v": 5}]


def write_shards_and_shrink_input(project, unmarked_indexes):
    """Write four shards, then reduce the input to one row.

    The shards at `unmarked_indexes` are replaced as by `sed -i`, which drops their owner mark.
    """
    project.write("in.csv", "id\n1\n2\n3\n4\n")
    project.write_workflow(read_files("in.csv"), write_files("out", max_rows_per_file=1)).run()
    for index in unmarked_indexes:
        name = f"out/in-{index:05}.csv"
        project.write("edited.csv", project.read_text(name)).replace(project / name)
    project.write("in.csv", "id\n1\n")


@pytest.mark.parametrize("unmarked_indexes", [[1], [0, 2]])
def test_unmarked_shards_before_a_marked_shard_are_removed(project, unmarked_indexes):
    write_shards_and_shrink_input(project, unmarked_indexes)
    project.run()
    assert project.list_files("out") == ["in-00000.csv"]


@pytest.mark.parametrize(
    ("unmarked_indexes", "deleted_indexes"),
    [([3], []), ([2, 3], []), (range(4), [0]), (range(4), [0, 1, 2]), (range(4), [2])],
)
def test_unmarked_shards_of_uncertain_origin_stop_the_run(project, unmarked_indexes, deleted_indexes):
    write_shards_and_shrink_input(project, unmarked_indexes)
    for index in deleted_indexes:
        (project / f"out/in-{index:05}.csv").unlink()
    names = project.list_files("out")
    project.assert_run_fails("may be an old shard")
    assert project.list_files("out") == names


def test_unmarked_file_with_other_columns_is_kept_between_marked_shards(project):
    write_shards_and_shrink_input(project, [1])
    project.write("out/in-00001.csv", "other\n1\n")
    project.run()
    assert project.list_files("out") == ["in-00000.csv", "in-00001.csv"]
