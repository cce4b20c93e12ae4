"""Zip archives, which are read as directories."""

import gzip
import io
import struct
import warnings
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.http_servers import serve_function
from tests.project import PASS_THROUGH_FILTER, format_jsonl, read_files, write_files


def create_zip(entries, method=zipfile.ZIP_DEFLATED):
    """Return an archive of `entries`, which is a dict or a list of (name, content) pairs."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive, warnings.catch_warnings(action="ignore"):
        for name, content in entries.items() if isinstance(entries, dict) else entries:
            archive.writestr(name, content)
    return buffer.getvalue()


def patch_directory(archive, offset, layout, value):
    """Return `archive` with the field at `offset` of its first central directory record set to `value`."""
    struct.pack_into(layout, patched := bytearray(archive), archive.index(b"PK\x01\x02") + offset, value)
    return bytes(patched)


def create_parquet(table, **options):
    pq.write_table(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


EXPORT = create_zip(
    {"a.csv": "id\n1\n", "sub/": "", "sub/b.jsonl": '{"id": 2}\n', "__MACOSX/._a.csv": "x", "sub/.DS_Store": "x"}
)
LARGE_ROWS = [{"id": number, "text": f"{number * 7919:x}" * 30} for number in range(60_000)]


@pytest.mark.parametrize(
    ("path", "glob_filter", "expected"),
    [
        ("in/x.ZIP", None, ["a.csv", "sub/b.jsonl"]),
        ("in/x.ZIP", "*.zip", ["a.csv", "sub/b.jsonl"]),
        ("in/x.ZIP", "**/*.jsonl", ["sub/b.jsonl"]),
        ("in/x.ZIP/a.csv", None, ["a.csv"]),
        ("in/x.ZIP/sub", None, ["b.jsonl"]),
        ("in/x.ZIP/*/*", None, ["sub/b.jsonl"]),
        ("in", None, ["plain.csv", "x.ZIP/a.csv", "x.ZIP/sub/b.jsonl"]),
        ("in/*.zip", None, ["x.ZIP/a.csv", "x.ZIP/sub/b.jsonl"]),
        ("in/*.zip", "*.csv", ["x.ZIP/a.csv"]),
        ("in", "**/*.zip/**/b.*", ["x.ZIP/sub/b.jsonl"]),
        ("in/**/*.csv", None, ["plain.csv"]),
    ],
)
@pytest.mark.parametrize("bucket", ["file", "s3"], indirect=True)
def test_archive_is_listed_as_a_directory(project, bucket, path, glob_filter, expected):
    bucket.put_object("in/x.ZIP", EXPORT)
    bucket.put_object("in/plain.csv", "id\n3\n")
    config = {"glob_filter": glob_filter} if glob_filter else {}
    source = read_files(f"{bucket.url}/{path}", connection="store", **config)
    project.write_workflow(source, write_files("out"), connections=bucket.connections).run()
    assert project.list_files("out") == expected
    contents = {"a.csv": "id\n1\n", "b.jsonl": '{"id": 2}\n', "plain.csv": "id\n3\n"}
    assert [project.read_text(f"out/{name}") for name in expected] == [contents[n.split("/")[-1]] for n in expected]


@pytest.mark.parametrize("path", ["x.zip/c.csv", "x.zip/*.jsonl"])
def test_missing_entry_names_the_archive(project, path):
    project.write("x.zip", EXPORT)
    project.write_workflow(read_files(path), write_files("out")).assert_run_fails(f'x.zip matches "{path[6:]}"')


def test_directory_named_like_an_archive_is_a_directory(project):
    project.write("in/x.zip/a.csv", "id\n1\n")
    for path in ("in", "in/x.zip", "in/*.zip/*.csv"):
        assert project.write_workflow(read_files(path)).collect() == [{"id": 1}]


@pytest.mark.parametrize("bucket", ["file", "s3"], indirect=True)
def test_formats_and_partitions_in_archives_are_combined(project, bucket, any_block_size):
    workbook = openpyxl.Workbook()
    workbook.active.append(["id"])
    workbook.active.append([4])
    workbook.save(sheet := io.BytesIO())
    entries = {
        "k=a/1.csv": "id\n1\n",
        "k=b/2.parquet": create_parquet(pa.table({"id": [2]})),
        "k=c/3.json.gz": gzip.compress(b'{"id": 3}'),
        "k=d/4.xlsx": sheet.getvalue(),
    }
    bucket.put_object("in/day=7.zip", create_zip(entries))
    source = read_files(f"{bucket.url}/in", connection="store", combine="all", filename_column="file")
    project.write_workflow(source, write_files("out.parquet"), connections=bucket.connections).run()
    assert project.read_output_rows("out.parquet") == [
        {"id": number, "day": 7, "k": name[2], "file": f"day=7/{name}"} for number, name in enumerate(entries, 1)
    ]


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD]
)
def test_every_method_is_streamed(project, method):
    content = format_jsonl(LARGE_ROWS if method == zipfile.ZIP_STORED else LARGE_ROWS[:9000])
    project.write("x.zip", create_zip({"a.jsonl": content, "empty.txt": ""}, method))
    project.write_workflow(read_files("x.zip"), write_files("out")).run()
    assert project.read_text("out/a.jsonl") == content
    assert project.read_text("out/empty.txt") == ""


@pytest.mark.parametrize("executor", ["local", "ray"])
@pytest.mark.parametrize("protocol", ["s3", "http"])
def test_workers_read_remote_archives(project, request, s3, protocol, executor):
    parts = {f"{index:02}.jsonl": format_jsonl(LARGE_ROWS[index * 1000 :][:1000]) for index in range(40)}
    large_part = create_parquet(pa.Table.from_pylist(LARGE_ROWS[40_000:]), row_group_size=5000, compression="none")
    s3.put_object("x.zip", archive := create_zip({**parts, "z.parquet": large_part}))
    if executor == "ray":
        request.getfixturevalue("ray_address")
    with serve_function(lambda _: (200, {}, archive)) as url:
        source = read_files(f"{s3.url}/x.zip", connection="store", combine="all")
        if protocol == "http":
            source = read_files(f"{url}/x.zip?token=1", combine="all")
        project.write_workflow(source, PASS_THROUGH_FILTER, write_files("out.jsonl"), connections=s3.connections)
        process = project.start_run("--executor", executor, "--workers", "2")
        stderr = process.communicate()[1]
    assert process.returncode == 0, stderr
    assert project.read_output_rows("out.jsonl") == LARGE_ROWS


@pytest.mark.parametrize("protocol", ["file", "http"])
def test_incremental_source_tracks_each_entry(project, protocol):
    with serve_function(lambda _: (200, {}, (project / "x.zip").read_bytes())) as url:
        source = read_files(f"{url}/x.zip?v=1" if protocol == "http" else "x.zip", incremental=True, combine="all")
        project.write_workflow(source, write_files("out/all.jsonl", mode="append"))
        for entry_count in (2, 2, 3):
            project.write("x.zip", create_zip({f"{n}.csv": f"id\n{n}\n" for n in range(entry_count)}))
            project.run()
        assert project.read_output_rows("out/*") == [{"id": 0}, {"id": 1}, {"id": 2}]
        project.write("x.zip", create_zip({"0.csv": "id\n9\n"}))
        project.assert_run_fails("append")


@pytest.mark.parametrize("is_changed", [False, True])
def test_archive_that_was_delivered_whole_is_not_appended_again(project, is_changed):
    project.write("in/x.zip", EXPORT)
    sink = write_files("out", mode="append")
    project.write_workflow(read_files("in", incremental=True, format="binary"), sink).run()
    project.write_workflow(read_files("in", incremental=True), sink)
    if is_changed:
        project.write("in/x.zip", create_zip({"a.csv": "id\n1\n", "new.csv": "id\n5\n"}))
        project.assert_run_fails("changed since an earlier run copied it", "--full-refresh")
        project.run("--full-refresh")
        assert project.read_output_rows("out/x.zip/*") == [{"id": "1"}, {"id": "5"}]
        return
    project.run()
    assert len(project.list_files("out")) == 1
    project.write("in/x.zip", create_zip({"a.csv": "id\n1\n", "new.csv": "id\n5\n"}))
    project.run()
    assert project.read_output_rows("out/x.zip/*") == [{"id": "5"}]


@pytest.mark.parametrize("path", ["in", "in/x.zip"])
@pytest.mark.parametrize(("source_config", "sink_config"), [({"format": "binary"}, {}), ({}, {"format": "binary"})])
def test_binary_format_copies_the_archive(project, path, source_config, sink_config):
    project.write("in/x.zip", EXPORT)
    project.write_workflow(read_files(path, **source_config), write_files("out", **sink_config)).run()
    assert (project / "out/x.zip").read_bytes() == EXPORT


def test_entry_names_stay_inside_the_output_directory(project):
    project.write("x.zip", create_zip({"/etc/a.txt": "a", ".\\dir\\b.txt": "b", "c//köln.txt": "c"}))
    project.write_workflow(read_files("x.zip"), write_files("out")).run()
    assert project.list_files("out") == ["c/köln.txt", "dir/b.txt", "etc/a.txt"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_entry_name_without_the_unicode_flag_is_decoded(project, encoding):
    name = "köln.txt".encode(encoding)
    project.write("x.zip", create_zip({"n" * len(name): "a"}).replace(b"n" * len(name), name))
    project.write_workflow(read_files("x.zip"), write_files("out")).run()
    assert project.list_files("out") == ["köln.txt"]


STORED = create_zip({"a.csv": "id\n1\n2\n"}, zipfile.ZIP_STORED)
UNREADABLE_ARCHIVES = {
    "is not a path inside the archive": create_zip({"a.csv": "id\n1\n", "../b.csv": "id\n2\n"}),
    '"sub\\..\\..\\b.csv" is not a path': create_zip({"sub\\..\\..\\b.csv": "id\n2\n"}),
    '"a.csv" appears twice': create_zip([("a.csv", "id\n1\n"), ("./a.csv", "id\n2\n")]),
    "is encrypted": patch_directory(STORED, 8, "<H", 1),
    "unsupported compression method deflate64": patch_directory(STORED, 10, "<H", 9),
    "is a symbolic link": patch_directory(STORED, 38, "<I", 0o120777 << 16),
    "The limit is 200 times its size": patch_directory(STORED, 24, "<I", 2**31),
    "checksum does not match": STORED.replace(b"1\n2", b"1\n3"),
    "its checksum": patch_directory(STORED, 24, "<I", 5),
    "shorter than its recorded size": patch_directory(EXPORT, 24, "<I", 500),
    "is damaged": patch_directory(STORED, 24, "<I", 0),
    "header is invalid": b"XX" + STORED[2:],
    "its header": STORED.replace(b"a.csv", b"b.csv", 1),
    "lacks entries": patch_directory(EXPORT, 32, "<H", 255),
    "It is truncated": EXPORT[:-30],
    "not a zip archive": b"id\n1\n",
}


@pytest.mark.parametrize("message", UNREADABLE_ARCHIVES)
@pytest.mark.parametrize("bucket", ["file", "s3"], indirect=True)
def test_unreadable_archive_stops_and_can_be_copied(project, bucket, message):
    bucket.put_object("in/x.zip", UNREADABLE_ARCHIVES[message])
    source = read_files(f"{bucket.url}/in", connection="store")
    project.write_workflow(source, write_files("out"), connections=bucket.connections).assert_run_fails(
        "x.zip", message
    )
    assert project.list_files() == ["workflow.yaml"]
    project.write_workflow(source, write_files("out", format="binary"), connections=bucket.connections).run()
    assert (project / "out/x.zip").read_bytes() == UNREADABLE_ARCHIVES[message]


@pytest.mark.parametrize("config", [{}, {"format": "csv"}])
def test_nested_archive_can_only_be_copied(project, config):
    project.write("x.zip", create_zip({"inner.zip": EXPORT}))
    project.write_workflow(read_files("x.zip", **config), PASS_THROUGH_FILTER).assert_run_fails("inside another")
    project.write_workflow(read_files("x.zip"), write_files("out")).run()
    assert (project / "out/inner.zip").read_bytes() == EXPORT


def test_error_in_an_entry_has_its_line_number(project):
    project.write("in/x.zip", create_zip({"a.jsonl": format_jsonl(LARGE_ROWS[:9000]) + "oops\n"}))
    project.write_workflow(read_files("in"), PASS_THROUGH_FILTER).assert_run_fails("x.zip/a.jsonl:9001")


def test_archive_and_directory_of_one_partition_cannot_share_a_file_name(project):
    project.write("in/day=1.zip", EXPORT)
    project.write("in/day=1/a.csv", "id\n1\n")
    project.write_workflow(read_files("in"), write_files("out")).assert_run_fails('would both be "day=1/a.csv"')


def test_table_in_an_archive_stops(project):
    entries = {"t/_delta_log/0.json": "{}", "t/a.parquet": create_parquet(pa.table({"id": [1]}))}
    project.write("x.zip", create_zip(entries))
    project.write_workflow(read_files("x.zip/**/*.parquet"), write_files("out")).assert_run_fails("x.zip/t is the root")
