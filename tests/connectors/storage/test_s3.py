"""Behaviour that is specific to S3: listing, retries, credentials, and bulk reads with obstore."""

import os
import ssl
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from connectors.errors import RunnerError
from connectors.storage import resolve_location
from tests.http_servers import forward_request, serve_function
from tests.project import create_action, read_files, write_files
from tests.servers import find_free_port

OBJECT_COUNT = 20


@contextmanager
def serve_s3_proxy(s3, intercept_request):
    """Yield the options for a proxy to `s3`. If `intercept_request` returns a status, the proxy responds with it."""

    def handle_request(request):
        if status := intercept_request(request):
            return status, {"x-amz-bucket-region": "eu-west-1"}, b""
        return forward_request(request, s3.options["endpoint_url"].removeprefix("http://"))

    with serve_function(handle_request) as url:
        yield {**s3.options, "endpoint_url": url}


def is_obstore_request(request):
    return "botocore" not in request.headers["User-Agent"]


def put_objects(s3, **options):
    """Write `OBJECT_COUNT` objects, and return their contents by path."""
    contents = {f"{s3.root}/in/{number:02}": b"%d" % number for number in range(OBJECT_COUNT)}
    s3.fs.pipe(contents, **options)
    return contents


def record_bulk_read(s3, contents, **extra_options):
    """Assert that a bulk read returns `contents`, and return its requests."""
    requests = []
    with serve_s3_proxy(s3, requests.append) as options:
        store, _ = resolve_location(s3.url, "", options | extra_options)
        assert store.read_files(list(contents)) == list(contents.values())
    return requests


def test_listing_continues_after_the_first_page(project, s3):
    s3.fs.pipe({f"{s3.root}/in/{number:04}.jsonl": b'{"n": %d}' % number for number in range(1010)})
    source = create_action("object_store_source", "read", "store", path=f"{s3.url}/in", combine="all")
    project.write_workflow(source, connections=s3.connections)
    assert [row["n"] for row in project.collect()] == list(range(1010))


def test_transient_errors_are_retried(project, s3):
    request_counts = Counter()

    def fail_each_method_once(request):
        request_counts[request.command] += 1
        return 503 if request_counts[request.command] == 1 else None

    s3.put_object("in.csv", "id\n1\n")
    with serve_s3_proxy(s3, fail_each_method_once) as options:
        project.write_workflow(
            create_action("object_store_source", "source", "store", path=f"{s3.url}/in.csv"),
            create_action("object_store_sink", "sink", "store", path=f"{s3.url}/out.jsonl"),
            connections={"store": {"options": options}},
        ).run()
    assert (s3.list_names(), s3.get("out.jsonl")) == (["in.csv", "out.jsonl"], b'{"id":1}\n')
    assert request_counts.keys() >= {"GET", "PUT", "DELETE"}


def test_small_objects_in_another_region_take_one_request_each(project, s3):
    keys = [f"in/{number:02} é+%41#?~.jsonl" for number in range(50)]
    s3.fs.pipe({f"{s3.root}/{key}": b'{"n": %d}' % number for number, key in enumerate(keys)})
    request_counts = Counter()
    obstore_keys = set()

    def redirect_or_fail_once(request):
        key = unquote(request.path).partition(f"{s3.root}/")[2]
        request_counts[key] += 1
        if is_obstore_request(request):
            obstore_keys.add(key)
        if "/eu-west-1/s3/" not in request.headers["Authorization"]:
            return 301
        return 503 if key == keys[7] and request_counts[key] == 1 else None

    with serve_s3_proxy(s3, redirect_or_fail_once) as options:
        source = create_action("object_store_source", "read", "store", path=f"{s3.url}/in", combine="all")
        project.write_workflow(source, connections={"store": {"options": options}})
        assert [row["n"] for row in project.collect()] == list(range(50))
    assert [request_counts[key] for key in keys[1:]] == [1] * 6 + [2] + [1] * 42
    assert keys[7] in obstore_keys


def test_environment_configures_the_store_and_a_missing_bucket_is_named(project, s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.options["endpoint_url"])
    project.write("in.csv", "id\n1\n")
    assert project.write_workflow(read_files("in.csv"), write_files(s3.url)).start_run().wait() == 0
    assert s3.list_names() == ["in.csv"]
    project.write_workflow(read_files("in.csv"), write_files("s3://no-such-bucket/out"))
    stderr = project.start_run().communicate()[1]
    assert "no-such-bucket" in stderr
    assert "does not exist" in stderr


def test_unreachable_store_fails_with_one_line(project):
    options = {
        "endpoint_url": f"http://127.0.0.1:{find_free_port()}",
        "key": "k",
        "secret": "canary-secret",
        "config_kwargs": {"retries": {"max_attempts": 0}},
    }
    project.write_workflow(
        create_action("object_store_source", "read", "store", path="s3://b/a.csv"),
        connections={"store": {"options": options}},
    )
    assert len(project.assert_run_fails("cannot read s3://b/a.csv").splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "expected_key", "expected_token"),
    [
        ({"key": "option-key"}, "option-key", None),
        ({"key": "option-key", "token": "option-token"}, "option-key", "option-token"),
        ({"key": None, "secret": None}, "dummy-key", "environment-token"),
        ({"key": None, "secret": None, "profile": "dummy"}, "profile-key", None),
    ],
)
def test_bulk_read_uses_the_credentials_of_s3fs(s3, project, monkeypatch, options, expected_key, expected_token):
    contents = put_objects(s3)
    profiles = project.write("profiles", "[dummy]\naws_access_key_id = profile-key\naws_secret_access_key = dummy\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(profiles))
    monkeypatch.setenv("AWS_SESSION_TOKEN", "environment-token")
    requests = record_bulk_read(s3, contents, **options)
    assert sum(map(is_obstore_request, requests)) == OBJECT_COUNT - 1
    assert all(f"Credential={expected_key}/" in request.headers["Authorization"] for request in requests)
    assert {request.headers["X-Amz-Security-Token"] for request in requests} == {expected_token}


def test_anonymous_bulk_read_is_unsigned_and_requests_no_instance_metadata(s3, monkeypatch):
    contents = put_objects(s3, ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    metadata_requests = []
    with serve_function(lambda request: metadata_requests.append(request) or (404, {}, b"")) as url:
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", url)
        requests = record_bulk_read(s3, contents, anon=True)
    assert sum(map(is_obstore_request, requests)) == OBJECT_COUNT - 1
    assert not any("Authorization" in request.headers for request in requests)
    assert metadata_requests == []


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_PROXY_URL"])
def test_environment_does_not_redirect_a_bulk_read(s3, monkeypatch, variable):
    contents = put_objects(s3)
    stray_requests = []
    with serve_function(lambda request: stray_requests.append(request) or (404, {}, b"")) as url:
        monkeypatch.setenv(variable, url)
        record_bulk_read(s3, contents)
    assert stray_requests == []


@pytest.mark.parametrize(
    "options",
    [
        {"requester_pays": True},
        {"s3_additional_kwargs": {"ExpectedBucketOwner": "123456789012"}},
        {"config_kwargs": {"proxies": {}}},
        {"config_kwargs": {"signature_version": "s3"}},
    ],
)
def test_bulk_read_with_an_unsupported_option_uses_s3fs(s3, options):
    requests = record_bulk_read(s3, put_objects(s3), **options)
    assert len(requests) == OBJECT_COUNT
    assert not any(map(is_obstore_request, requests))


def test_key_that_obstore_would_normalize_is_read_with_s3fs(s3):
    contents = put_objects(s3)
    for key in ("in//00", "in/tab\t"):
        s3.fs.call_s3("put_object", Bucket=s3.root, Key=key, Body=key.encode())
        contents[f"{s3.root}/{key}"] = key.encode()
    assert sum(map(is_obstore_request, record_bulk_read(s3, contents))) == OBJECT_COUNT - 1


def test_bulk_read_names_a_missing_object(s3):
    store, _ = resolve_location(s3.url, "", s3.options)
    with pytest.raises(RunnerError, match=f"cannot read {s3.url}/missing: it does not exist"):
        store.read_files([*put_objects(s3), f"{s3.root}/missing"])


def test_bulk_read_applies_the_read_timeout(s3):
    contents = put_objects(s3)
    read_finished = threading.Event()

    def stall_obstore(request):
        if is_obstore_request(request):
            read_finished.wait()

    with serve_s3_proxy(s3, stall_obstore) as options:
        store, _ = resolve_location(s3.url, "", {**options, "config_kwargs": {"read_timeout": 2}})
        try:
            assert store.read_files(list(contents)) == list(contents.values())
        finally:
            read_finished.set()


@pytest.mark.parametrize("uses_ca_bundle", [False, True])
def test_bulk_read_follows_the_certificate_verification_option(s3, tmp_path, monkeypatch, uses_ca_bundle):
    contents = put_objects(s3)
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dummy -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)

    def accept_tls_connection(server):
        connection, address = server.socket.accept()
        return tls_context.wrap_socket(connection, server_side=True), address

    monkeypatch.setattr(ThreadingHTTPServer, "get_request", accept_tls_connection)
    requests = []
    with serve_s3_proxy(s3, requests.append) as options:
        options["endpoint_url"] = options["endpoint_url"].replace("http:", "https:")
        options["client_kwargs"] = {"verify": str(certificate) if uses_ca_bundle else False}
        store, _ = resolve_location(s3.url, "", options)
        assert store.read_files(list(contents)) == list(contents.values())
    assert sum(map(is_obstore_request, requests)) == (0 if uses_ca_bundle else OBJECT_COUNT - 1)


FORK_SCRIPT = """
import os, signal, sys
from connectors.storage import resolve_location

def read_in_child():
    if (pid := os.fork()) == 0:
        signal.alarm(100)
        store.read_files(sys.argv[1:])
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0

store, _ = resolve_location("s3://" + sys.argv[1], "")
read_in_child()
store.read_files(sys.argv[1:])
read_in_child()
"""


def test_bulk_read_works_in_a_process_forked_before_or_after_the_first_use(s3):
    paths = list(put_objects(s3))
    requests = []
    with serve_s3_proxy(s3, requests.append) as options:
        environment = {**os.environ, "AWS_ENDPOINT_URL": options["endpoint_url"]}
        subprocess.run([sys.executable, "-c", FORK_SCRIPT, *paths], env=environment, check=True)
    assert len(requests) == 3 * OBJECT_COUNT
    assert sum(map(is_obstore_request, requests)) == 2 * (OBJECT_COUNT - 1)
