"""The manual is true: generated pages are current, links lead somewhere, and examples run."""

import json
import re
import shlex
import subprocess
import sys

import jsonschema
import pytest
import yaml

from docs.generate import render_pages
from runner.actions import BUILT_IN_ACTIONS, load_action_class
from runner.workflow.json_schema import build_json_schema
from tests.project import ROOT
from tests.reference_examples import compute_expected_rows, run_reference_example
from tests.split_oracle import assert_split_bucket

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.fixture
def starter(project, monkeypatch):
    project.run_command("init", project.directory)
    monkeypatch.chdir(project.directory)
    return project


def test_generated_pages_are_current():
    for name, text in render_pages().items():
        assert (ROOT / "docs" / name).read_text() == text, "run make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or re.search(f"(?mi)^#+ {anchor.replace('-', '.')}$", target.read_text()), anchor


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(text.startswith("name:") for _, text in find_code_blocks(page))],
    ids=lambda page: page.name,
)
def test_workflows_and_their_commands(starter, page):
    for language, text in find_code_blocks(page):
        if text.startswith("name:"):
            jsonschema.validate(yaml.safe_load(text), build_json_schema())
            starter.write("workflow.yaml", text)
            starter.run_command("validate" if "s3://" in text else "run", "workflow.yaml")
        for line in text.splitlines() if language == "sh" else ():
            if line.startswith("runner ") and " workflow.yaml" in line:
                starter.run_command(*shlex.split(line, comments=True)[1:])


def test_the_api_example(starter):
    ((_, script),) = find_code_blocks(ROOT / "docs/python-api.md")
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith("succeeded")


def test_the_added_action_is_the_tested_one():
    assert ("python", (ROOT / "tests/plugin/shout.py").read_text()) in find_code_blocks(ROOT / "CONTRIBUTING.md")


def test_the_hash_vectors(project):
    rows = re.findall(r"^\| (.*) \| `.*` \| (\d+) \|$", (ROOT / "docs/splits-and-subsets.md").read_text(), re.M)
    assert len(rows) > 10
    for keys, bucket in rows:
        for key in re.findall("`(.*?)`", keys):
            project.write("in.jsonl", [{"id": json.loads(key)}])
            assert_split_bucket(project, "in.jsonl", int(bucket))


@pytest.mark.parametrize("action_type", BUILT_IN_ACTIONS)
def test_reference_example_gives_the_expected_rows(project, action_type):
    config = yaml.safe_load(load_action_class(action_type).example)
    assert run_reference_example(project, action_type, config) == compute_expected_rows(action_type)
