from tests.project import create_action, filter_action, read_files, write_files


def test_fields_are_kept_in_order_and_absent_ones_are_null(project):
    project.write("in.jsonl", '{"b": 1.10, "a": {"x": 1e400}, "c": 3}\n{"a": 123456789012345678901234567890}\n')
    project.write_workflow(
        read_files("in.jsonl"), create_action("select", fields="a, b, nope"), write_files("out.jsonl")
    )
    stderr = project.run()
    assert (
        project.read_text("out.jsonl")
        == '{"a":{"x": 1e400},"b":1.10,"nope":null}\n{"a":123456789012345678901234567890,"b":null,"nope":null}\n'
    )
    assert 'warning: action "step1": in.jsonl: no row has the field "nope"' in stderr


def test_exclude_and_rename_keep_absent_keys_absent(project, any_block_size):
    project.write("in.jsonl", [{"a": 1, "b": None, "c": 1}, {"c": "x"}, {"d": [], "a": 2}] * 5)
    project.write_workflow(
        read_files("in.jsonl"),
        create_action("select", exclude=["c"], rename={"a": "b", "b": "a"}),
        write_files("out.jsonl"),
    ).run()
    assert project.read_output_rows("out.jsonl") == [{"b": 1, "a": None}, {}, {"d": [], "b": 2}] * 5


def test_downstream_actions_see_renamed_fields(project):
    project.write("in.csv", " ID ,Text\n1,a\n2,b\n")
    actions = (
        create_action("select", rename={"id": "key"}),
        filter_action("key > 1"),
        create_action("select", fields=["text"]),
    )
    project.write_workflow(read_files("in.csv"), *actions, write_files("out.csv")).run()
    assert project.read_text("out.csv") == "text\nb\n"


def test_unknown_or_colliding_names_are_rejected(project):
    project.write("in.csv", "id,text\n1,a\n")
    project.write_workflow(read_files("in.csv"), create_action("select", exclude="txt"), write_files("out"))
    project.assert_run_fails('Did you mean "text"?')
    project.write_workflow(read_files("in.csv"), create_action("select", rename={"idd": "x"}), write_files("out"))
    project.assert_run_fails('Did you mean "id"?')
    project.write_workflow(read_files("in.csv"), create_action("select", rename={"id": "text"}), write_files("out"))
    project.assert_run_fails('two fields named "text"')
    project.write_workflow(
        read_files("in.csv"), create_action("select", fields="id", only="im.csv"), write_files("out")
    )
    project.assert_run_fails('Did you mean "in.csv"?')
