"""Behaviour that is specific to HTTP, Azure Blob Storage and GCS."""

import gzip
import re
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler

import adlfs
import pyarrow as pa
import pytest
from azure.storage.blob import BlobClient, ContentSettings

from connectors.errors import RunnerError
from connectors.storage.remote import RemoteStore
from tests.clients import Bucket
from tests.http_servers import forward_request, serve_function, serve_handler
from tests.project import PASS_THROUGH_FILTER, create_action, read_files, write_files


def test_http_is_read_only(project, monkeypatch):
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *args: None)
    project.write("site/a b.csv", "id\n1\n")
    project.write("site/b.parquet", pa.table({"id": range(300_000)}))
    with serve_handler(partial(SimpleHTTPRequestHandler, directory=project / "site")) as url:
        stderr = project.write_workflow(
            read_files(f"{url}/a%20b.csv?token=canary-http"), PASS_THROUGH_FILTER, write_files("out")
        ).run("-v")
        assert project.read_text("out/a b.csv") == "id\n1\n"
        assert len(project.write_workflow(read_files(f"{url}/b.parquet")).collect()) == 300_000
        stderr += project.write_workflow(read_files(f"{url}/missing.csv?token=canary-http")).assert_run_fails(
            "missing.csv", "404"
        )
        project.write_workflow(read_files("site"), write_files(f"{url}/out")).assert_run_fails("can only be read")
    assert "canary" not in stderr


def test_missing_extra_names_the_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    project.write_workflow(read_files("gs://bucket/in")).assert_run_fails('pip install ".[gcs]"')


def test_azure_sink_waits_for_a_pending_copy(project, az_options):
    bucket, address = Bucket("az", az_options), re.search(r"127\.0\.0\.1:\d+", str(az_options))[0]
    polls, early_deletions = [], []

    def handle_request(request):
        status, headers, body = forward_request(request, address)
        is_poll = request.command == "HEAD" and request.path.endswith("out/a.csv") and "x-ms-copy-status" in headers
        if is_poll:
            polls.append(request.path)
        if "x-ms-copy-source" in request.headers or (is_poll and len(polls) < 3):
            headers["x-ms-copy-status"] = "pending"
        if request.command == "DELETE" and len(polls) < 3:
            early_deletions.append(request.path)
        return status, headers, body

    project.write("a.csv", "id\n1\n")
    with serve_function(handle_request) as url:
        options = {name: value.replace(f"http://{address}", url) for name, value in az_options.items()}
        write = create_action("object_store_sink", "write", "store", path=f"{bucket.url}/out")
        project.write_workflow(
            read_files("a.csv"), PASS_THROUGH_FILTER, write, connections={"store": {"options": options}}
        ).run()
    assert (early_deletions, bucket.list_names(), bucket.get("out/a.csv")) == ([], ["out/a.csv"], b"id\n1\n")


def test_url_with_a_host_keeps_it_at_the_commit_and_in_recovery(project, az_options, monkeypatch):
    bucket, accounts, create_filesystem = Bucket("az", az_options), [], adlfs.AzureBlobFileSystem.__init__

    def record_account(filesystem, account_name=None, **options):
        accounts.append(account_name)
        create_filesystem(filesystem, **options)

    def fail_move(*arguments):
        raise RunnerError("injected fault.")

    monkeypatch.setattr(adlfs.AzureBlobFileSystem, "__init__", record_account)
    project.write("a.csv", "id\n1\n")
    write = create_action(
        "object_store_sink", "write", "store", path=f"abfss://{bucket.root}@dummy.dfs.core.windows.net/out"
    )
    project.write_workflow(read_files("a.csv"), PASS_THROUGH_FILTER, write, connections=bucket.connections)
    with monkeypatch.context() as patch:
        patch.setattr(RemoteStore, "move_files", fail_move)
        project.assert_run_fails("the next run will finish it")
    project.run()
    assert (set(accounts), bucket.list_names()) == ({"dummy"}, ["out/a.csv"])


GZIP_ROWS = [{"id": str(number)} for number in range(500)]
GZIP_CONTENT = gzip.compress("".join(f"{line}\n" for line in ("id", *range(500))).encode())


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_http_file_with_gzip_content_encoding_is_decoded_once(project, name):
    with serve_function(lambda request: (200, {"Content-Encoding": "gzip"}, GZIP_CONTENT)) as url:
        project.write_workflow(read_files(f"{url}/{name}"), PASS_THROUGH_FILTER, write_files("out.csv")).run()
    assert project.read_output_rows("out.csv") == GZIP_ROWS


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_azure_blob_with_gzip_content_encoding_is_decoded_once(project, az_options, name):
    bucket = Bucket("az", az_options)
    with BlobClient.from_connection_string(az_options["connection_string"], bucket.root, f"in/{name}") as blob:
        blob.upload_blob(GZIP_CONTENT, content_settings=ContentSettings(content_encoding="gzip"))
    read = create_action("object_store_source", "read", "store", path=f"{bucket.url}/in")
    project.write_workflow(read, PASS_THROUGH_FILTER, write_files("out.csv"), connections=bucket.connections).run()
    assert project.read_output_rows("out.csv") == GZIP_ROWS


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_gcs_object_with_gzip_content_encoding_is_decoded_once(project, gs_options, name):
    bucket = Bucket("gs", gs_options)
    bucket.put_object(f"in/{name}", GZIP_CONTENT)

    def handle_request(request):
        """Add the Content-Encoding, which the emulator does not support."""
        status, headers, body = forward_request(request, gs_options["endpoint_url"].removeprefix("http://"))
        if "alt=media" in request.path:
            return status, {**headers, "Content-Encoding": "gzip"}, body
        return (
            status,
            {"Content-Type": "application/json"},
            body.replace(b'"size":', b'"contentEncoding": "gzip", "size":'),
        )

    with serve_function(handle_request) as url:
        read = create_action("object_store_source", "read", "store", path=f"{bucket.url}/in")
        project.write_workflow(
            read,
            PASS_THROUGH_FILTER,
            write_files("out.csv"),
            connections={"store": {"options": {**gs_options, "endpoint_url": url}}},
        ).run()
    assert project.read_output_rows("out.csv") == GZIP_ROWS
