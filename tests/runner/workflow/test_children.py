import pytest

import runner
from tests.project import Project, create_action, filter_action, read_files, write_database, write_files


@pytest.fixture
def child(project):
    project.write("in.csv", "id\n1\n2\n3\n")
    child = Project(project / "parts")
    child.write("more.csv", "id\n9\n")
    return child


def create_child_action(name="child", **config):
    return create_action("workflow", name, path="parts/workflow.yaml", **config)


def test_child_receives_input_and_params_and_resolves_paths_in_its_directory(project, child, sqlite):
    actions = (
        filter_action("id >= << params.least >>", name="big"),
        read_files("more.csv", "more"),
        write_database("db", input=["big", "more", "extra"]),
    )
    child.write_workflow(*actions, params={"least": None})
    project.write("extra.csv", "id\n5\n")
    project.write_workflow(
        read_files("in.csv"),
        create_child_action(params={"least": "<< params.n + 1 >>"}),
        write_files("out"),
        params={"n": 2},
        datasets={"extra": "extra.csv"},
        connections={"db": {"url": sqlite.url}},
    )
    row_counts = {
        action["name"]: (action["rows_in"], action["rows_out"]) for action in project.run_with_report()["actions"]
    }
    assert (row_counts["child"], row_counts["child/big"]) == ((3, 3), (3, 1))
    assert [sqlite.read_rows(name) for name in sqlite.list_tables()] == [[(5,)], [(3,)], [(9,)]]


def test_inline_children_can_be_nested_and_repeated(project, child):
    inner = create_action(
        "workflow", "inner", actions=[filter_action("id != << params.skip >>", name="step", dataset="<< input >>")]
    )
    outer_actions = (
        create_action("workflow", f"outer{skip}", actions=[{**inner, "input": "input"}], params={"skip": skip})
        for skip in (1, 3)
    )
    assert project.write_workflow(read_files("in.csv"), *outer_actions).collect() == [{"id": 2}]


def test_declared_datasets_are_read_lazily_on_each_use(project, child):
    project.write("broken.jsonl", "oops")
    project.write_workflow(
        filter_action("id > 1", dataset="<< datasets.my-data >>"),
        datasets={"my-data": {"path": "in.csv"}, "unused": "broken.jsonl"},
    ).run()
    workflow = runner.load(project.file)
    project.write("in.csv", "id\n7\n")
    assert workflow.collect() == workflow.collect("my-data") == [{"id": 7}]


def test_errors_of_parent_and_child_are_reported_together(project, child):
    child.write_workflow(
        filter_action("true", input="undeclared"),
        datasets={"data": "more.csv"},
        connections={"db": {"url": "sqlite:///x"}},
        params={"a": None},
    )
    project.write_workflow(
        create_child_action(params={"b": 1}),
        datasets={"data": "in.csv", "gone": "im.csv"},
        connections={"db": {"url": "sqlite:///x"}},
    )
    project.assert_run_fails(
        'dataset "data" is inherited',
        'connection "db" is inherited',
        '"undeclared"',
        'no param "b"',
        '"a" is required',
        'Did you mean "in.csv"?',
        "parts/workflow.yaml:",
        code=2,
    )


def test_recursive_include_is_rejected(project, child):
    child.write_workflow(create_action("workflow", path="../workflow.yaml"))
    project.write_workflow(create_child_action()).assert_run_fails("includes itself", code=2)


@pytest.mark.parametrize("reference", [{}, {"input": "input"}, {"dataset": "<< input.files[0] >>"}])
def test_child_that_reads_its_input_is_valid_but_cannot_run_alone(child, reference):
    child.write_workflow(filter_action("id > 1", **reference), write_files("out"))
    assert "valid only as a child workflow" in child.run_command("validate", child.file).stderr
    child.run(code=2)


def test_validation_of_a_child_reports_only_its_own_errors(child):
    child.write_workflow(filter_action("id = 1", input="input"))
    (error,) = child.run_command("validate", child.file, code=2).stderr.splitlines()
    assert 'write "=="' in error
