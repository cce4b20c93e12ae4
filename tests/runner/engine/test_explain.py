"""Snapshots of `runner plan --explain`. Set RUNNER_UPDATE_SNAPSHOTS=1 to record them again."""

import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import create_action, filter_action, read_files, write_files

SNAPSHOT_DIRECTORY = Path(__file__).with_name("plans")
SPLIT = create_action("split", "parts", key="id", train=80, test=20)
WORKFLOWS = {
    "split_and_filter": [
        read_files("in.jsonl"),
        SPLIT,
        filter_action("n > 3", name="large"),
        write_files("out", format="parquet"),
    ],
    "fused_filters_on_parquet": [
        read_files("in.parquet"),
        *(filter_action(test, name=f"f{index}") for index, test in enumerate(["id >= 100", "id % 2 == 0", "n < 5"])),
        create_action("select", "narrow", fields="id"),
        write_files("out.csv"),
    ],
    "dedupe_of_parquet": [read_files("in.parquet"), create_action("dedupe", "unique", key="n"), write_files("out")],
    "two_sinks": [
        read_files("in.jsonl"),
        write_files("out.parquet"),
        create_action("object_store_sink", "second", input="read", path="out.arrow"),
    ],
    "ordered_and_unordered_consumers": [
        read_files("days", combine="all.jsonl"),
        write_files("all.jsonl", "all"),
        create_action("dedupe", "latest", input="read", key="id", keep="last"),
        write_files("latest.jsonl"),
    ],
    "many_small_files": [read_files("days"), filter_action("id > 0", name="positive"), write_files("out")],
}


@pytest.fixture
def project(project):
    rng = random.Random(1)
    rows = [{"id": number, "n": number % 7, "text": rng.randbytes(40).hex()} for number in range(2000)]
    project.write("in.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), project / "in.parquet", row_group_size=100)
    for day in range(1, 12):
        project.write(f"days/{day}.jsonl", rows[:day])
    return project


def assert_plan_matches_snapshot(project, name, *options):
    actual = project.run_command("plan", project.file, "--explain", *options).stdout
    path = SNAPSHOT_DIRECTORY / f"{name}.txt"
    if os.environ.get("RUNNER_UPDATE_SNAPSHOTS"):
        path.write_text(actual)
    assert actual == path.read_text()


@pytest.fixture(autouse=True)
def worker_count(monkeypatch):
    monkeypatch.setenv("RUNNER_WORKERS", "2")
    monkeypatch.delenv("RUNNER_BLOCK_SIZE", raising=False)


@pytest.mark.parametrize("name", WORKFLOWS)
def test_plan_matches_its_snapshot(project, name):
    assert_plan_matches_snapshot(project.write_workflow(*WORKFLOWS[name]), name)


def test_plan_of_a_large_file_is_speculative_and_runs_on_workers(project):
    project.write("in.jsonl", project.read_text("in.jsonl") * 160)
    assert_plan_matches_snapshot(project.write_workflow(*WORKFLOWS["split_and_filter"]), "speculated_types")


def test_plan_lists_a_disabled_rule_and_does_not_apply_it(project):
    project.write_workflow(*WORKFLOWS["split_and_filter"])
    assert_plan_matches_snapshot(project, "disabled_rule", "--disable-rule", "defer_split")


def test_verbose_run_logs_the_explained_plan(project):
    project.write_workflow(*WORKFLOWS["dedupe_of_parquet"])
    assert project.run_command("plan", project.file, "--explain").stdout in project.run("-v")
