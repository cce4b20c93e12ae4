"""Fused filters behave as separate ones do."""

from pathlib import Path

import pyarrow as pa
import pytest

from tests.project import create_action, filter_action, read_files, write_files

ROWS = [{"id": number, "n": number % 7, "text": f"t{number}"} for number in range(300)]
FILES = {
    "in.jsonl": ROWS,
    "in.parquet": pa.Table.from_pylist(ROWS),
    "in.csv": "id,n,text\n" + "".join("{id},{n},{text}\n".format(**row) for row in ROWS),
}
ERROR_LOCATIONS = {"in.jsonl": ":113", "in.parquet": "row 113", "in.csv": ":114"}


@pytest.fixture(params=FILES)
def read(project, request, any_block_size):
    return read_files(project.write(request.param, FILES[request.param]))


def test_each_filter_guards_the_next_and_counts_its_rows(project, read):
    expressions = ("n != 0", "id % n != 1", "id > 9", "id < 250", "n != 3", "id != 20")
    filters = [filter_action(expression, name=f"f{index}") for index, expression in enumerate(expressions)]
    split = create_action("split", key="text", train=50, test=50)
    side = create_action("object_store_sink", input="f2", path="side", format="jsonl")
    report = project.write_workflow(read, split, *filters, write_files("out", format="jsonl"), side).run_with_report()
    assert "FusedFilters [f5]" in project.run_command("plan", project.file, "--explain").stdout
    remaining = [ROWS]
    for expression in expressions:
        remaining.append([row for row in remaining[-1] if eval(expression, {}, row)])
    assert [entry["rows_out"] for entry in report["actions"][2:8]] == list(map(len, remaining[1:]))
    for directory, rows in (("out", remaining[-1]), ("side", remaining[3])):
        assert sorted(project.read_output_rows(f"{directory}/*/*"), key=lambda row: row["id"]) == rows


def test_errors_name_the_row_and_suggest_any_field(project, read):
    first = (filter_action("id > 100"), filter_action("id != 105"))
    project.write_workflow(read, *first, filter_action("1 / n > 0")).assert_run_fails(
        ERROR_LOCATIONS[Path(read["config"]["path"]).name]
    )
    project.write_workflow(read, *first, filter_action("txt != 'x'")).assert_run_fails('Did you mean "text"?')
