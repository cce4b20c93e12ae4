"""Types that are speculated from a sample give the same files and reports as types inferred from all rows."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import create_action, filter_action, read_files, write_files

SPLIT = create_action("split", key="id", train=70, test=30)
DERIVE = create_action("derive", fields={"both": "toJSON([v, id + 1])"})
CSV_VALUES = ["1", "2.5", "", "x", "true", "2031-03-01", "007", "9223372036854775808", "0.1234567890123456789", "1e400"]
JSON_VALUES = [1, 2.5, None, "x", True, [1], [], {"a": 1}, {"b": None}, 2**63, 2**53 + 1]
TRANSFORMS = [[], [SPLIT], [filter_action("id > 2")], [filter_action("id > 200"), SPLIT], [DERIVE], [SPLIT, DERIVE]]


def run_and_summarize(project, *options):
    report = project.run_with_report(*options)
    files = {
        name: pq.read_table(project / name) if name.endswith("parquet") else project.read_text(name)
        for name in (f"out/{name}" for name in project.list_files("out"))
    }
    return files, report["warnings"], [(action["rows_in"], action["rows_out"]) for action in report["actions"]]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("input_format", "late_change"),
    [("csv", "none"), ("csv", "value"), ("jsonl", "none"), ("jsonl", "value"), ("jsonl", "key")],
)
def test_speculation_changes_no_output_or_report(project, monkeypatch, input_format, late_change, seed):
    rng = random.Random(f"{input_format} {late_change} {seed}")
    usual_value, late_value = rng.sample(CSV_VALUES if input_format == "csv" else JSON_VALUES, 2)
    rows = [{"id": number, "v": usual_value} for number in range(300)]
    rows[250] |= {"none": {}, "value": {"v": late_value}, "key": {"new": 1}}[late_change]
    if input_format == "csv":
        project.write("in.csv", "id,v\n" + "".join("{id},{v}\n".format(**row) for row in rows))
    else:
        project.write("in.jsonl", rows)
    output_format = rng.choice(["parquet", "parquet", "jsonl" if input_format == "csv" else "csv"])
    project.write_workflow(
        read_files(f"in.{input_format}"), *rng.choice(TRANSFORMS), write_files("out", format=output_format)
    )
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "128")
    assert run_and_summarize(project) == run_and_summarize(project, "--disable-rule", "speculate_types")


def test_rows_with_the_sampled_types_are_not_spilled(project, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "1024")
    project.write("in.csv", "id\n" + "".join(f"{number}\n" for number in range(5000)))
    project.write_workflow(
        read_files("in.csv"), filter_action("id + 1 > 0"), SPLIT, write_files("out", format="parquet")
    )
    assert project.run_with_report("--disable-rule", "speculate_types")["spilled_bytes"] > 0
    assert project.run_with_report()["spilled_bytes"] == 0
    parts = pa.concat_tables(pq.read_table(project / f"out/{part}/in.parquet") for part in ("train", "test"))
    assert sorted(parts["id"].to_pylist()) == list(range(5000))


def test_failed_speculation_is_logged_and_spills(project, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "128")
    project.write("in.csv", "id\n" + "1\n" * 999 + "1.5\n")
    stderr = project.write_workflow(read_files("in.csv"), write_files("out.parquet")).run("-v")
    assert "rules applied: push_down_projection, speculate_types" in stderr and "speculate_types failed" in stderr
    assert project.read_output_rows("out.parquet")[-1] == {"id": 1.5}


def test_late_read_error_is_reported_without_a_second_read(project, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "128")
    project.write("in.csv", "id,v\n" + "1,2\n" * 999 + "1,2,3\n")
    project.write_workflow(read_files("in.csv"), write_files("out", format="parquet")).assert_run_fails("in.csv:1001")
    assert "speculate_types failed" not in project.run("-v", code=1)
    assert not (project / "out").exists()
