"""For each kind of sink: the actions that write to it, and an independent way to read it. See test_sink_contract.py."""

import json
import tomllib

import pyarrow.parquet as pq

from tests.project import ROOT, create_action, read_database, read_files, write_database


class SinkAdapter:
    """The input is a directory `in` of JSON lines with the one field `n`."""

    def __init__(self, project):
        self.project, self.connections = project, {}

    def create_actions(self, mode, **source_config):
        """Return actions that write the input to the destination. The last one is named `write`."""
        return [read_files("in", combine="all.jsonl", **source_config), self.create_sink(mode)]

    def create_sink(self, mode):
        raise NotImplementedError

    def create_source(self):
        """Return an action that reads the destination."""
        raise NotImplementedError

    def read_values(self):
        """Return the published values of `n`, in any order."""
        raise NotImplementedError

    def list_leftovers(self):
        """Return what is staged but not published."""
        raise NotImplementedError


class FileAdapter(SinkAdapter):
    def __init__(self, project, bucket):
        super().__init__(project)
        self.bucket, self.connections = bucket, bucket.connections

    def create_sink(self, mode):
        return create_action("object_store_sink", "write", "store", path=f"{self.bucket.url}/out/all.jsonl", mode=mode)

    def create_source(self):
        return create_action("object_store_source", "read", "store", path=f"{self.bucket.url}/out/all.jsonl")

    def read_values(self):
        names = [name for name in self.bucket.list_names() if name not in self.list_leftovers()]
        return [json.loads(line)["n"] for name in names for line in self.bucket.get(name).splitlines()]

    def list_leftovers(self):
        return [name for name in self.bucket.list_names() if ".runner-staging" in name]


class DatabaseAdapter(SinkAdapter):
    def __init__(self, project, database):
        super().__init__(project)
        self.database = database

    def create_sink(self, mode):
        return write_database(self.database.url, mode, table="t")

    def create_source(self):
        return read_database(self.database.url, tables="t")

    def read_values(self):
        return [n for (n,) in self.database.read_rows("t")] if "t" in self.database.list_tables() else []

    def list_leftovers(self):
        return [name for name in self.database.list_tables() if name not in ("t", "_runner_commits")]


class RejectsAdapter(SinkAdapter):
    """Every record is rejected. The file is appended to if the source is incremental, and replaced otherwise."""

    def create_actions(self, mode, **source_config):
        rejects = {"path": "bad/all.jsonl", "max": "100%"}
        return [read_files("in", "write", combine="all", columns={"n": "DATE"}, rejects=rejects, **source_config)]

    def read_values(self):
        return [json.loads(row["text"])["n"] for row in self.project.read_output_rows("bad/*.jsonl")]

    def list_leftovers(self):
        return [name for name in self.project.list_files() if ".runner-staging" in name]


class LedgerAdapter(SinkAdapter):
    def create_sink(self, mode):
        return create_action("ledger_sink", "write", path="ledger", mode=mode)

    def create_source(self):
        return create_action("ledger_source", "read", path="ledger")

    def _list_segments(self):
        manifest = self.project / "ledger/manifest.json"
        return (
            [name for commit in json.loads(manifest.read_text()) for name in commit["segments"]]
            if manifest.exists()
            else []
        )

    def read_values(self):
        tables = (pq.read_table(self.project / "ledger" / name) for name in self._list_segments())
        return [row["n"] for table in tables for row in table.to_pylist()]

    def list_leftovers(self):
        return sorted({*self.project.list_files("ledger")} - {"manifest.json", *self._list_segments()})


def register_test_plugin(directory, monkeypatch):
    """Make the entry points of tests/plugin visible, as its installation would."""
    project = tomllib.loads((ROOT / "tests/plugin/pyproject.toml").read_text())["project"]
    lines = [f"{name} = {target}" for name, target in project["entry-points"]["runner.actions"].items()]
    (metadata_directory := directory / "runner_test_plugin-1.dist-info").mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("\n".join(["[runner.actions]", *lines]))
    monkeypatch.syspath_prepend(directory)
    monkeypatch.syspath_prepend(ROOT / "tests/plugin")
