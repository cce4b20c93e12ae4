"""A project directory with a workflow file, run through the public CLI and API, and builders for its actions."""

import csv
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pyarrow.parquet as pq
import yaml
from click.testing import CliRunner

import runner
from runner.cli.main import cli

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-P", "-m", "runner"]


def create_action(type_, name=None, connection=None, input=None, **config):
    action = {"name": name, "type": type_, "connection": connection, "input": input, "config": config}
    return {key: value for key, value in action.items() if value is not None}


def read_files(path, name="read", **config):
    return create_action("object_store_source", name, path=str(path), **config)


def write_files(path, name="write", **config):
    return create_action("object_store_sink", name, path=str(path), **config)


def read_database(url, name="read", **config):
    return create_action("database_source", name, url, **config)


def write_database(url, mode="replace", name="write", **config):
    return create_action("database_sink", name, url, mode=mode, **config)


def filter_action(expression, **config):
    return create_action("filter", expression=expression, **config)


def create_sql_action(query, **config):
    """Return a `sql` action with the single query `query`, whose result is named `q`."""
    return create_action("sql", queries=[{"name": "q", "query": query}], **config)


PASS_THROUGH_FILTER = filter_action("true")
"""A filter that keeps every row. It forces decoding where the run would otherwise copy the file."""


def format_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def wait_until(condition, seconds=60):
    """Poll `condition` and return its first truthy result. Fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.02)
    return result


class Project:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.file = self.directory / "workflow.yaml"
        self.options = []

    def __truediv__(self, name):
        return self.directory / name

    def write(self, name, content):
        """Write `content` and return its path. A list is written as JSONL, and an Arrow table as Parquet."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            content = format_jsonl(content)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            pq.write_table(content, path)
        return path

    def write_code(self, name, text):
        return self.write(name, textwrap.dedent(text))

    def write_workflow(self, *actions, **top_level_keys):
        """Write the workflow file and return the project. An unnamed action is named `step<index>`."""
        named_actions = [{"name": f"step{index}", **action} for index, action in enumerate(actions)]
        document = {"name": "flow", **top_level_keys, "actions": named_actions}
        self.write(self.file.name, yaml.safe_dump(document, sort_keys=False, width=1000))
        return self

    def invoke(self, *arguments):
        return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)

    def run_command(self, *arguments, code=0):
        """Invoke the CLI, assert exit code `code` and no internal error, and return the result."""
        result = self.invoke(*arguments)
        assert result.exit_code == code, result.output
        assert "unexpected" not in result.stderr or "template" in result.stderr, result.stderr
        return result

    def run(self, *arguments, code=0):
        """Run the workflow in this process, assert exit code `code`, and return stderr."""
        return self.run_command("run", self.file, *self.options, *arguments, code=code).stderr

    def assert_run_fails(self, *expected, code=1):
        """Assert that the run exits with `code` and that stderr contains each `expected` string. Return stderr."""
        stderr = self.run(code=code)
        for text in expected:
            assert text in stderr, stderr
        assert "Traceback" not in stderr or "Traceback" in expected, stderr
        return stderr

    def run_with_report(self, *arguments, code=0):
        self.run("--report", self / ".report.json", *arguments, code=code)
        return json.loads((self / ".report.json").read_text())

    def start_run(self, *arguments, **options):
        """Start `runner run` as a subprocess, passing `options` to `Popen`."""
        command = [*COMMAND, "run", str(self.file), *self.options, *arguments]
        return subprocess.Popen(command, **{"stderr": subprocess.PIPE, "text": True, **options})

    def collect(self, name=None, /, **params):
        return runner.load(self.file, params).collect(name)

    def read_text(self, name):
        return (self.directory / name).read_bytes().decode()

    def read_output_rows(self, pattern):
        """Return the rows of the files that match `pattern`, read without the runner's own readers."""
        rows = []
        for path in sorted(self.directory.glob(pattern)):
            if path.suffix == ".parquet":
                rows += pq.ParquetFile(path).read().to_pylist()
            elif path.suffix == ".csv":
                with open(path, newline="", encoding="utf-8") as file:
                    rows += csv.DictReader(file, strict=True)
            else:
                rows += map(json.loads, path.read_bytes().splitlines())
        return rows

    def list_files(self, under="."):
        """Return the sorted relative paths of the files in `under`, including hidden files but not the state."""
        root = self.directory / under
        paths = (Path(directory, name) for directory, _, names in os.walk(root) for name in names)
        return sorted(str(path.relative_to(root)) for path in paths if ".runner" not in path.parts)
