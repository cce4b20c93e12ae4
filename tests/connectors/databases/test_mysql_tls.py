"""Each TLS option of a MySQL URL has its documented effect."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests import servers
from tests.clients import Database
from tests.project import read_database, write_files

pytestmark = pytest.mark.xdist_group("mysql-tls")
CIPHER_QUERY = (
    "SELECT variable_value AS cipher FROM information_schema.session_status WHERE variable_name = 'Ssl_cipher'"
)


def create_certificate(directory, name, *options):
    paths = ["-keyout", directory / f"{name}.key", "-out", directory / f"{name}.pem"]
    command = [shutil.which("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run([*command, *paths, *options], check=True, capture_output=True)
    (directory / f"{name}.key").chmod(0o644)


@pytest.fixture(scope="module")
def tls_server():
    """Its certificate is for the name `localhost` alone. Yields a URL, and the directory of the certificates."""
    with tempfile.TemporaryDirectory() as name:
        (directory := Path(name)).chmod(0o755)
        create_certificate(directory, "ca", "-addext", "keyUsage=keyCertSign")
        create_certificate(directory, "other")
        signing = ["-CA", directory / "ca.pem", "-CAkey", directory / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        create_certificate(directory, "localhost", *signing, "-addext", "subjectAltName=DNS:localhost")
        with servers.start_mariadb(f"--ssl-cert={name}/localhost.pem", f"--ssl-key={name}/localhost.key") as port:
            yield Database.mariadb(port).url, directory


def write_cipher_workflow(project, url):
    return project.write_workflow(
        read_database(url, queries=[{"name": "q", "query": CIPHER_QUERY}]), write_files("out.jsonl")
    )


@pytest.mark.parametrize("scheme", ["mysql", "mysql+pymysql"])
@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        ("127.0.0.1", "", "encrypted"),
        ("127.0.0.1", "ssl_disabled=false", "encrypted"),
        ("127.0.0.1", "ssl_disabled=true", "plain"),
        ("127.0.0.1", "ssl_ca={}/ca.pem", "encrypted"),
        ("127.0.0.1", "ssl_ca={}/other.pem", "refused"),
        ("127.0.0.1", "ssl_verify_cert=true", "refused"),
        ("127.0.0.1", "ssl_ca={}/other.pem&ssl_verify_cert=false", "encrypted"),
        ("127.0.0.1", "ssl_ca={}/ca.pem&ssl_verify_identity=true", "refused"),
        ("localhost", "ssl_ca={}/ca.pem&ssl_verify_identity=true", "encrypted"),
        ("localhost", "ssl_verify_identity=true", "refused"),
    ],
)
def test_tls_option_encrypts_or_rejects_the_connection(project, tls_server, scheme, host, options, expected):
    url, directory = tls_server
    write_cipher_workflow(
        project, url.replace("mysql", scheme).replace("127.0.0.1", host) + "?" + options.format(directory)
    )
    if expected == "refused":
        assert "ssl" in project.assert_run_fails("cannot connect").partition("cannot connect")[2].lower()
    else:
        project.run()
        assert bool(project.read_output_rows("out.jsonl")[0]["cipher"]) == (expected == "encrypted")


def test_required_tls_rejects_a_server_without_it(project):
    with servers.start_mariadb("--skip-ssl") as port:
        write_cipher_workflow(project, Database.mariadb(port).url + "?ssl_disabled=false").assert_run_fails("TLS")
