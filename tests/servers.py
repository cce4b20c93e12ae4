"""Temporary servers on loopback. If a server is not installed, its tests skip locally and fail in CI."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from glob import glob
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.project import ROOT, wait_until

TOOLS = Path(os.environ.get("RUNNER_TEST_TOOLS", ROOT / ".tools"))
_S3_CREDENTIALS = {"key": "dummy-key", "secret": "dummy-secret"}


def skip_unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_program(name, install_hint):
    directories = [TOOLS / "bin", TOOLS / "node_modules/.bin", *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    search_path = os.pathsep.join([*map(str, directories), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search_path) or skip_unavailable(f"{name} is not installed: {install_hint}")


def require_ray():
    """Skip the test if Ray is missing on Python 3.15, for which it has no build."""
    if find_spec("ray") is None and sys.version_info >= (3, 15):
        pytest.skip("Ray has no build for Python 3.15")


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_server(command, port, **options):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, start_new_session=True, **options)
        try:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
            if process.poll() is not None:
                log.seek(0)
                raise RuntimeError(log.read().decode())
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGQUIT if "postgres" in str(command[0]) else signal.SIGKILL)
            process.wait()


@contextmanager
def _create_data_directory(owner):
    """Yield a temporary directory and `Popen` options. Database servers reject root, so root switches to `owner`."""
    with tempfile.TemporaryDirectory(prefix="server-") as directory:
        user = owner if os.geteuid() == 0 else None
        if user:
            shutil.chown(directory, user)
        yield directory, {"user": user, "cwd": directory}


@contextmanager
def start_postgres(*settings):
    """Yield the port of a PostgreSQL server. Every role except `admin` needs a password."""
    import psycopg

    initdb = Path(find_program("initdb", "install Debian's postgresql")).resolve()
    with _create_data_directory("postgres") as (directory, options):
        data_directory, port = f"{directory}/data", find_free_port()
        subprocess.run(
            [initdb, "-D", data_directory, "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"],
            check=True,
            capture_output=True,
            **options,
        )
        Path(data_directory, "pg_hba.conf").write_text(
            "host all admin 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )
        flags = [f"--{setting}" for setting in ("listen_addresses=127.0.0.1", "unix_socket_directories=", *settings)]

        def is_ready():
            with suppress(psycopg.OperationalError), psycopg.connect(f"postgresql://admin@127.0.0.1:{port}/postgres"):
                return True

        with run_server([initdb.with_name("postgres"), "-D", data_directory, "-p", port, *flags], port, **options):
            wait_until(is_ready)
            yield port


@contextmanager
def start_mariadb(*settings):
    """Yield the port of a MariaDB server. `root` needs no password."""
    install_hint = "install Debian's mariadb-server"
    installer, server = find_program("mariadb-install-db", install_hint), find_program("mariadbd", install_hint)
    with _create_data_directory("mysql") as (directory, options):
        port = find_free_port()
        common_flags = [
            "--no-defaults",
            f"--datadir={directory}/data",
            f"--tmpdir={directory}",
            f"--user={options['user'] or getpass.getuser()}",
        ]
        subprocess.run(
            [installer, *common_flags, "--auth-root-authentication-method=normal", "--skip-test-db"],
            check=True,
            capture_output=True,
        )
        flags = [
            f"--port={port}",
            "--bind-address=127.0.0.1",
            f"--socket={directory}/socket",
            "--character-set-server=utf8mb4",
            *settings,
        ]
        with run_server([server, *common_flags, *flags], port):
            yield port


@contextmanager
def start_mysql(*settings):
    """Yield the port of a MySQL 9 server. `root` needs no password."""
    server = TOOLS / "mysql/bin/mysqld"
    if not server.exists():
        skip_unavailable("MySQL is not installed: run make tools, with micromamba installed")
    with tempfile.TemporaryDirectory(prefix="server-") as directory:
        port = find_free_port()
        command = [server, "--no-defaults", f"--datadir={directory}/data", f"--user={getpass.getuser()}"]
        subprocess.run([*command, "--initialize-insecure"], check=True, capture_output=True)
        flags = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={directory}/socket", "--mysqlx=OFF"]
        with run_server([*command, *flags, "--performance-schema=OFF", *settings], port):
            yield port


@contextmanager
def start_s3():
    """Yield the storage options of a moto S3 server."""
    port = find_free_port()
    with run_server([find_program("moto_server", "run make tools"), "-H", "127.0.0.1", "-p", port], port):
        yield {"endpoint_url": f"http://127.0.0.1:{port}", **_S3_CREDENTIALS}


@contextmanager
def start_minio():
    """Yield the storage options of a MinIO server. Benchmarks use it, because moto is slower than any client."""
    port, server = find_free_port(), find_program("minio", "install minio-server from conda-forge")
    environment = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    environment |= {"MINIO_ROOT_USER": _S3_CREDENTIALS["key"], "MINIO_ROOT_PASSWORD": _S3_CREDENTIALS["secret"]}
    with (
        tempfile.TemporaryDirectory(prefix="server-") as directory,
        run_server(
            [server, "server", "--quiet", "--address", f"127.0.0.1:{port}", directory],
            port,
            env=os.environ | environment,
        ),
    ):
        yield {"endpoint_url": f"http://127.0.0.1:{port}", **_S3_CREDENTIALS}


@contextmanager
def start_gcs():
    port = find_free_port()
    command = [
        find_program("gcp-storage-emulator", "run make tools"),
        "start",
        "--host=127.0.0.1",
        f"--port={port}",
        "--in-memory",
    ]
    with run_server(command, port):
        yield {"endpoint_url": f"http://127.0.0.1:{port}", "token": "anon", "project": "dummy"}


@contextmanager
def start_azure():
    port, key = find_free_port(), "ZHVtbXktYXp1cmUta2V5"
    command = [
        find_program("azurite-blob", "run make tools, with npm installed"),
        "--blobHost",
        "127.0.0.1",
        "--blobPort",
        port,
    ]
    flags = ["--inMemoryPersistence", "--silent", "--skipApiVersionCheck", "--disableTelemetry"]
    with run_server([*command, *flags], port, env={**os.environ, "AZURITE_ACCOUNTS": f"dummy:{key}"}):
        endpoint = f"BlobEndpoint=http://127.0.0.1:{port}/dummy"
        yield {"connection_string": f"DefaultEndpointsProtocol=http;AccountName=dummy;AccountKey={key};{endpoint};"}


ISOLATED_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "dummy-ray-token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps every node on loopback, without probing for an outside address.
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
"""Environment variables that disable the credential look-ups and telemetry of clients."""
