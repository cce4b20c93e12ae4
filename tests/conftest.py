import os
import signal
from pathlib import Path

import pytest

import runner  # noqa: F401 - Imported before pyarrow, as in the CLI.
from tests import servers
from tests.clients import Bucket, Database
from tests.project import Project
from tests.ray_cluster import start_cluster

os.environ.update(servers.ISOLATED_ENVIRONMENT)
# A shell's background jobs ignore SIGINT, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Point TMPDIR at an empty directory, and assert that the test leaves no scratch directory in it."""
    (directory := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    yield directory
    assert not list(directory.glob("runner-scratch-*"))


@pytest.fixture(params=["4MB", "64"])
def any_block_size(request, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", request.param)


@pytest.fixture(scope="session")
def data():
    directory = os.environ.get("RUNNER_TEST_DATA")
    if not directory:
        servers.skip_unavailable("RUNNER_TEST_DATA is not set to the directory of the public test data")
    return Path(directory).resolve()


def _create_server_fixture(start_server, *settings):
    @pytest.fixture(scope="session")
    def server_fixture():
        with start_server(*settings) as server:
            yield server

    return server_fixture


postgres_port = _create_server_fixture(servers.start_postgres, "fsync=off")
mariadb_port = _create_server_fixture(servers.start_mariadb, "--innodb-flush-log-at-trx-commit=0")
mysql_port = _create_server_fixture(servers.start_mysql, "--sql-require-primary-key=ON")
s3_options = _create_server_fixture(servers.start_s3)
gs_options = _create_server_fixture(servers.start_gcs)
az_options = _create_server_fixture(servers.start_azure)


@pytest.fixture
def postgres(postgres_port):
    return Database.postgres(postgres_port)


@pytest.fixture
def mariadb(mariadb_port):
    return Database.mariadb(mariadb_port)


@pytest.fixture
def mysql(mysql_port):
    return Database.mariadb(mysql_port)


@pytest.fixture
def sqlite(tmp_path):
    return Database.file("sqlite", tmp_path / "test.db")


@pytest.fixture
def duckdb(tmp_path):
    return Database.file("duckdb", tmp_path / "test.duckdb")


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "mariadb"])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def s3(s3_options):
    return Bucket("s3", s3_options)


@pytest.fixture(params=["file", "s3", "gs", "az"])
def bucket(request, tmp_path):
    if request.param == "file":
        return Bucket("file", {}, str(tmp_path / "bucket"))
    return Bucket(request.param, request.getfixturevalue(f"{request.param}_options"))


@pytest.fixture(scope="session")
def ray_cluster():
    with start_cluster(2) as (address, _):
        yield address


@pytest.fixture
def ray_address(ray_cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", ray_cluster)
    return ray_cluster
