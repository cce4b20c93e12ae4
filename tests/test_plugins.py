"""The example plugins of CONTRIBUTING.md. The ledger is also in test_sink_contract.py."""

import pytest

from tests.project import create_action, read_files, write_files
from tests.sink_adapters import register_test_plugin


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    register_test_plugin(tmp_path, monkeypatch)


def write_sequence_workflow(project, stop, mode):
    return project.write_workflow(create_action("sequence", stop=stop), write_files("out", format="jsonl", mode=mode))


def test_transform_replaces_a_column_whose_header_differs_in_case(project):
    project.write("in.csv", "id,Text\n1,hello\n")
    project.write_workflow(read_files("in.csv"), create_action("shout", field="text"), write_files("out")).run()
    assert project.read_text("out/in.csv") == "id,Text\n1,HELLO\n"


def test_incremental_source_appends_each_row_once(project):
    for stop in (2, 2, 3):
        write_sequence_workflow(project, stop, "append").run()
    assert "would be doubled" in project.run("--full-refresh", code=1)
    assert project.read_output_rows("out/*") == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_increment_of_a_plugin_source_cannot_replace_earlier_rows(project):
    write_sequence_workflow(project, 2, "replace").run()
    assert "nothing new" in project.run()
    write_sequence_workflow(project, 3, "replace").assert_run_fails("only the new rows")
    project.run("--full-refresh")
    assert project.read_output_rows("out/*") == [{"n": 0}, {"n": 1}, {"n": 2}]
