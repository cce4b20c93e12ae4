"""Files that a listing skips, and tables whose files it refuses."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import read_files, write_files

on_disk_and_s3 = pytest.mark.parametrize("bucket", ["file", "s3"], indirect=True)

SKIPPED_NAMES = [
    "_SUCCESS",
    "_success.crc",
    "_committed_123",
    "day=1/_started_123",
    "_committed_vacuum456",
    ".part-0.csv.crc",
    "part-0.csv.crc",
    "_spark_metadata/0",
    "_TEMPORARY/0/part-0.csv",
    "day=1_$folder$",
    "THUMBS.DB",
    "sub/Desktop.ini",
    "$RECYCLE.BIN/a.csv",
    "a.csv:Zone.Identifier",
    "@eaDir/a.csv/SYNOINDEX",
    "~$book.xlsx",
    "~WRL0001.tmp",
    ".~lock.a.csv#",
    "a.csv~",
]
DATA_NAMES = [
    "_committed_orders.csv",
    "_metadata.json",
    "_started_2031.csv",
    "_success/a.csv",
    "empty",
    "firmware.crc",
    "my_temporary/a.csv",
    "thumbs.db.csv",
    "~a.csv",
]
HUDI_FILE = "t/day=1/5f1e-0_0-21-22_20310301120000000.parquet"


def write_workflow(project, bucket, path, sink, **config):
    source = read_files(f"{bucket.url}/{path}", connection="store", **config)
    return project.write_workflow(source, sink, connections=bucket.connections)


def create_parquet():
    pq.write_table(pa.table({"id": [1]}), buffer := io.BytesIO())
    return buffer.getvalue()


@on_disk_and_s3
def test_markers_are_skipped_and_data_is_not(project, bucket):
    for name in SKIPPED_NAMES + DATA_NAMES:
        bucket.put_object(f"in/{name}", "" if name == "empty" else "id\n1\n")
    write_workflow(project, bucket, "in", write_files("out", allow_empty=True), format="binary").run()
    assert project.list_files("out") == DATA_NAMES
    write_workflow(project, bucket, "in/_committed_123", write_files("out.jsonl"), format="csv").run()
    assert project.read_output_rows("out.jsonl") == [{"id": 1}]


@on_disk_and_s3
def test_databricks_output_is_read(project, bucket):
    for name, content in {"_committed_1": '{"added":[]}', "_started_1": "", "part-0.parquet": create_parquet()}.items():
        bucket.put_object(f"in/{name}", content)
    write_workflow(project, bucket, "in", write_files("out.jsonl")).run()
    assert project.read_output_rows("out.jsonl") == [{"id": 1}]


@pytest.mark.parametrize(
    ("metadata_name", "data_name", "format_name"),
    [
        ("t/_delta_log/00000000000000000000.json", "t/day=1/part-0.snappy.parquet", "Delta"),
        ("t/metadata/v1.metadata.json", "t/data/day=1/0.parquet", "Iceberg"),
        ("t/.hoodie/hoodie.properties", HUDI_FILE, "Hudi"),
    ],
)
@on_disk_and_s3
def test_listing_over_or_inside_a_table_stops(project, bucket, metadata_name, data_name, format_name):
    bucket.put_object(f"lake/{metadata_name}", "{}")
    bucket.put_object(f"lake/{data_name}", create_parquet())
    bucket.put_object("lake/t2/data/a.parquet", create_parquet())
    bucket.put_object("lake/t/notes.csv", "id\n1\n")
    directory = f"lake/{data_name}".rpartition("/")[0]
    fixed_depth_glob = "lake/" + "*/" * data_name.count("/") + "*.parquet"
    for path in ("lake", "lake/**/*.parquet", fixed_depth_glob, "lake/t", directory, f"{directory}/*.parquet"):
        write_workflow(project, bucket, path, write_files("out"))
        project.assert_run_fails("lake/t is the root", format_name, "format: binary")
    for path in ("lake/t2", "lake/**/*.csv", f"lake/{data_name}"):
        write_workflow(project, bucket, path, write_files("out.jsonl")).run()
        assert project.read_output_rows("out.jsonl") == [{"id": 1}]
    write_workflow(project, bucket, "lake", write_files("copy"), format="binary").run()
    assert data_name in project.list_files("copy")


@pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
def test_empty_object_with_the_name_of_a_directory_is_skipped(project, bucket):
    for name in ("in/day=1/a.csv", "in/v1.2/b.csv", "in/c.csv"):
        bucket.put_object(name, "id\n1\n")
    for name in ("in", "in/day=1", "in/v1.2"):
        bucket.put_object(name, "")
    for index, (path, expected) in enumerate([("in", ["c.csv", "day=1/a.csv", "v1.2/b.csv"]), ("in/[cd]*", ["c.csv"])]):
        write_workflow(project, bucket, path, write_files(f"out{index}")).run()
        assert project.list_files(f"out{index}") == expected
