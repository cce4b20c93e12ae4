"""The package works when it is installed outside the checkout, without extras."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.project import ROOT, create_action, read_files, write_files

UV = [sys.executable, "-m", "uv", "-q"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkout")
    for name in ("runner", "connectors"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm test"):
        subprocess.run(["git", *command.split()], cwd=directory, check=True)
    return directory


def install_packages(directory, *packages):
    """Install `packages` in a new virtual environment, and return a function that runs its `runner` command."""
    subprocess.run([*UV, "venv", "-p", sys.executable, directory], check=True)
    subprocess.run(
        [*UV, "pip", "install", "-p", directory / "bin/python", "-c", ROOT / "constraints.txt", *packages], check=True
    )
    return lambda *arguments, cwd: subprocess.run(
        [directory / "bin/runner", *arguments], cwd=cwd, check=True, env={**os.environ, "PYTHONPATH": ""}
    )


@pytest.mark.parametrize("install_source", ["wheel", "git"])
def test_installed_package_initializes_and_runs_a_project(project, checkout, tmp_path, install_source):
    if install_source == "wheel":
        subprocess.run([*UV, "build", "--wheel", "-o", tmp_path / "dist", checkout], check=True)
        package = next((tmp_path / "dist").glob("*.whl"))
    else:
        package = f"git+file://{checkout}"
    run_cli = install_packages(tmp_path / "env", package)
    run_cli("init", cwd=project.directory)
    run_cli("run", "workflow.yaml", "--report", "run.html", cwd=project.directory)
    assert project.read_output_rows("out/train/orders.jsonl")


def test_plugin_package_adds_an_action(project, checkout, tmp_path):
    run_cli = install_packages(tmp_path / "env", checkout, shutil.copytree(ROOT / "tests/plugin", tmp_path / "plugin"))
    project.write("in.jsonl", [{"text": "hello", "n": 1}])
    project.write_workflow(read_files("in.jsonl"), create_action("shout", field="text"), write_files("out"))
    run_cli("run", "workflow.yaml", cwd=project.directory)
    assert project.read_output_rows("out/in.jsonl") == [{"text": "HELLO", "n": 1}]
