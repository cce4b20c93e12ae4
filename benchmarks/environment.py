"""Provides the virtual environments, servers and inputs of the jobs, and computes checksums of their outputs."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import duckdb

from benchmarks import data, measure
from benchmarks.jobs import Job
from tests import servers
from tests.clients import Bucket, Database, create_unique_name
from tests.project import ROOT, Project, read_files, write_database

_REQUIREMENTS = {
    "runner": [f"{ROOT}[postgres,mysql,s3]", "-c", ROOT / "constraints.txt", "--reinstall-package", "runner"],
    "peers": ["-r", ROOT / "benchmarks/peers.txt"],
    "vane": ["vane-ai==0.2.0"],
}
_SHOP_DDL = (
    "CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, region TEXT)",
    "CREATE TABLE cases (id TEXT, text TEXT, label TEXT, channel TEXT, language TEXT, is_refund BOOLEAN, amount REAL, "
    "created_at DATETIME, customer_id INTEGER REFERENCES customers)",
)


class BenchmarkEnvironment:
    def __init__(self, directory: Path, stack: ExitStack):
        """Files are kept in `directory` between runs. Servers start on first use, and stop when `stack` closes."""
        self.directory, self._stack = directory, stack
        self._installed_environments = set()
        self._input_urls = {}
        (directory / "data").mkdir(parents=True, exist_ok=True)

    def get_python(self, name: str) -> Path:
        """Install the virtual environment `name` and return its interpreter. The runner is not an editable install."""
        python = self.directory / name / "bin/python"
        if name not in self._installed_environments:
            uv = [sys.executable, "-m", "uv", "-q"]
            subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, self.directory / name], check=True)
            subprocess.run(
                [*uv, "pip", "install", "--compile-bytecode", "-p", python, *_REQUIREMENTS[name]], check=True
            )
            self._installed_environments.add(name)
        return python

    @cached_property
    def _postgres(self):
        return self._stack.enter_context(servers.start_postgres("max_wal_size=8GB"))

    @cached_property
    def _mariadb(self):
        return self._stack.enter_context(
            servers.start_mariadb("--innodb-buffer-pool-size=2G", "--innodb-log-file-size=1G")
        )

    @cached_property
    def _s3(self):
        options = self._stack.enter_context(servers.start_minio())
        measure.ENVIRONMENT["AWS_ENDPOINT_URL"] = options["endpoint_url"]
        return options

    def create_database(self, server: str) -> Database:
        if server == "sqlite":
            path = self.directory / f"{create_unique_name()}.db"
            self._stack.callback(path.unlink, missing_ok=True)
            return Database.file(server, path)
        return Database.postgres(self._postgres) if server == "postgres" else Database.mariadb(self._mariadb)

    def copy_database(self, url: str) -> Database:
        """Return a copy of the PostgreSQL database at `url`."""
        return Database.postgres(self._postgres, template=url.rpartition("/")[2])

    def drop_database(self, database: Database) -> None:
        if database.kind == "sqlite":
            os.remove(database.url.removeprefix("sqlite:///"))
        elif database.kind == "postgres":
            database.execute_sql("DROP SCHEMA IF EXISTS public, public_staging CASCADE", "CHECKPOINT")
        else:
            database.execute_sql("DROP TABLE cases")

    def get_data_file(self, name: str, row_count: int) -> str:
        return str(data.generate_file(self.directory / "data", name, row_count))

    def prepare_input(self, job: Job, row_count: int) -> str:
        """Return the path or URL of the input of `job`, and create that input on first use."""
        server, _, name = job.input.rpartition(":")
        if not server:
            return self.get_data_file(name, row_count)
        key = job.input, row_count
        if key not in self._input_urls:
            if server == "s3":
                self._input_urls[key] = self._upload_input(name, row_count)
            else:
                self._input_urls[key] = self._fill_database(self.create_database(server), name, row_count)
        return self._input_urls[key]

    def _upload_input(self, name: str, row_count: int) -> str:
        bucket = Bucket("s3", self._s3)
        bucket.fs.put(self.get_data_file(name, row_count), f"{bucket.root}/{name}", recursive=True)
        return f"{bucket.url}/{name}"

    def _fill_database(self, database: Database, name: str, row_count: int) -> str:
        """Create the tables of the input `name` in `database`, and return its URL."""
        match name:
            case "cases":
                self._load_table(database, "cases.parquet", row_count)
            case "numbered":
                self._load_table(database, "numbered.parquet", row_count)
                database.execute_sql("ALTER TABLE cases ADD PRIMARY KEY (number)")
            case "versioned":
                self._load_table(database, "numbered.parquet", row_count)
                database.execute_sql(
                    "ALTER TABLE cases ALTER created_at TYPE TIMESTAMP USING created_at - INTERVAL '10 years', "
                    "ADD PRIMARY KEY (number)",
                    "CREATE INDEX ON cases (created_at)",
                )
            case "tables":
                self._load_table(database, "cases.parquet", row_count // 200)
                database.execute_sql(*(f"CREATE TABLE cases_{index} AS TABLE cases" for index in range(199)))
            case "shop":
                database.execute_sql(*_SHOP_DDL)
                # The cases reference 200,000 customers at any `row_count`.
                self._load_table(database, "customers.parquet", max(row_count, 2_000_000), table="customers")
                self._load_table(database, "cases.parquet", row_count)
        if database.kind == "postgres":
            database.execute_sql("VACUUM ANALYZE", "CHECKPOINT")
        elif database.kind == "mariadb":
            database.execute_sql("ANALYZE TABLE cases")
        return database.url

    def _load_table(self, database: Database, file_name: str, row_count: int, table: str = "cases") -> None:
        project = Project(self.directory / "fill").write_workflow(
            read_files(self.get_data_file(file_name, row_count)), write_database(database.url, table=table)
        )
        subprocess.run([self.get_python("runner").with_name("runner"), "run", "-q", project.file], check=True)

    def preload_input(self, job: Job, row_count: int) -> None:
        """Read the local input of `job` into the page cache. Otherwise only the first tool would wait for the disk."""
        root = Path(self.prepare_input(job, row_count).removeprefix("sqlite:///"))
        for path in filter(Path.is_file, [root, *root.rglob("*")]):
            with open(path, "rb") as file:
                while file.read(1 << 24):
                    pass

    def reset_run_directory(self) -> Path:
        shutil.rmtree(self.directory / "run", ignore_errors=True)
        (self.directory / "run").mkdir()
        return self.directory / "run"


def compute_output_checksum(job: Job, output: Path | Database) -> tuple:
    """Return the row count of `output` and the sum of the hashes of `job.columns`, which ignores row order."""
    if isinstance(output, Database):
        names = ", ".join(column.partition("::")[0] for column in job.columns.split(", "))
        if output.kind == "sqlite":
            rows = output.execute_sql(f"SELECT {names} FROM cases")
            return len(rows), sum(map(hash, rows))
        hash_function = "hashtext" if output.kind == "postgres" else "crc32"
        return output.execute_sql(f"SELECT count(*), sum({hash_function}(concat_ws('|', {names}))) FROM cases")[0]
    files = [
        str(path)
        for path in output.rglob("*.*")
        if path.suffix in (".parquet", ".csv", ".json", ".jsonl") and path.is_file() and "_dlt_" not in str(path)
    ]
    reader = {"parquet": "read_parquet", "csv": "read_csv"}.get(files[0].rpartition(".")[2], "read_json")
    options = "union_by_name = true, hive_partitioning = false"
    if reader == "read_csv":
        options += ", parallel = false"  # The parallel reader can fail on quoted line breaks.
    return duckdb.sql(f"SELECT count(*), sum(hash({job.columns})) FROM {reader}({files}, {options})").fetchall()[0]
