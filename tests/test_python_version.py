"""Behaviour that depends on the Python version. CI runs this file on each supported version."""

import json
import sys
from importlib.util import find_spec

import pytest

from tests.project import PASS_THROUGH_FILTER, read_files, write_files


def test_all_extra_installs_every_driver_and_ray_where_it_has_a_build():
    for module in (
        "psycopg",
        "adbc_driver_postgresql",
        "pgpq",
        "mysql.connector",
        "s3fs",
        "gcsfs",
        "adlfs",
    ):
        assert find_spec(module), module
    assert bool(find_spec("ray")) == (sys.version_info < (3, 15))


def test_ray_executor_without_ray_names_the_cause_and_the_fix(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    project.write("in.jsonl", [{"n": 1}])
    project.write_workflow(read_files("in.jsonl"), PASS_THROUGH_FILTER, write_files("out"))
    stderr = project.run("--executor", "ray", code=1)
    assert ('pip install ".[ray]"' if sys.version_info < (3, 15) else "no build for Python 3.15") in stderr


def test_ray_client_address_is_rejected(project):
    project.write("in.jsonl", [{"n": 1}])
    project.write_workflow(read_files("in.jsonl"), PASS_THROUGH_FILTER, write_files("out"))
    assert "Ray Client cannot stream" in project.run("--ray-address", "ray://127.0.0.1:1", code=1)


@pytest.mark.parametrize("depth", [1000, 1001])
def test_json_line_depth_limit_does_not_depend_on_the_interpreter(project, depth):
    brackets_in_text = json.dumps({"text": '\\"[' * 5000})
    project.write("in.jsonl", f'{brackets_in_text}\n{{"b":{"[" * (depth - 1)}{"]" * (depth - 1)}}}\n')
    project.write_workflow(read_files("in.jsonl"), PASS_THROUGH_FILTER, write_files("out"))
    if depth > 1000:
        project.assert_run_fails("in.jsonl:2", "nested too deeply", "1,000")
    else:
        project.run()
        assert project.read_text("out/in.jsonl") == project.read_text("in.jsonl")
