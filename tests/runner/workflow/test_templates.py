import datetime as dt

import pytest

from runner.dataset.naming import to_file_name, to_table_name
from tests.project import (
    PASS_THROUGH_FILTER,
    create_action,
    filter_action,
    read_database,
    read_files,
    write_database,
    write_files,
)


@pytest.fixture
def two_file_project(project):
    project.write("in/a.csv", "id\n1\n2\n")
    project.write("in/sub/b.csv", "id\n3\n")
    return project


@pytest.mark.parametrize(
    ("file", "table"),
    [
        ("path/to/data.csv", "path_to_data_csv"),
        ("2031 Sales (EU).CSV", "t_2031_sales_eu_csv"),
        ("Cafe\u0301.csv", "café_csv"),
        ("_a__b-.csv", "a__b_csv"),
    ],
)
def test_file_name_is_normalized_to_table_name(file, table):
    assert to_table_name(file) == table


def test_long_table_names_are_truncated_and_remain_distinct():
    names = {to_table_name("é" * 40 + suffix) for suffix in ("a.csv", "b.csv")}
    assert len(names) == 2
    assert all(len(name.encode()) == 63 and name[-9] == "_" for name in names)


def test_table_name_is_sanitized_to_file_name():
    assert [to_file_name(name) for name in ("user_events", "a/b", "..")] == ["user_events.csv", "a_b.csv", "_..csv"]


def test_per_member_template_pairs_names_with_members(two_file_project):
    files = "outputs.s3-read.dataset.files"
    sink = write_files("out", dataset=f"<< {files}.data >>", filename=f"clean/<< {files}.filename | upper >>")
    two_file_project.write_workflow(read_files("in", "s3-read"), sink).run()
    assert two_file_project.list_files("out") == ["clean/A.CSV", "clean/B.CSV"]
    assert two_file_project.read_text("out/clean/B.CSV") == "id\n3\n"


def test_per_member_template_supports_methods_slices_and_expressions(two_file_project):
    names = "outputs.read.dataset.files.filename"
    derive = create_action("derive", fields={"file": f"<< {names} >>", "of": f"<< {names} | length >>"})
    two_file_project.write_workflow(
        read_files("in"), derive, write_files("out", filename=f"<< {names}[:-4].upper() ~ '!' >>.jsonl")
    ).run()
    assert two_file_project.read_output_rows("out/B!.jsonl") == [{"id": 3, "file": "b.csv", "of": 2}]


@pytest.mark.parametrize(
    ("dataset", "files"),
    [
        ("<< outputs.read.dataset.files['sub/b.csv'] >>", ["sub/b.csv"]),
        ("<< outputs.read.dataset.tables['a_csv'].data >>", ["a.csv"]),
        ("<< outputs.read.dataset.files[1] >>", ["sub/b.csv"]),
        ("<< outputs['read'].dataset.tables | selectattr('name', 'eq', 'a_csv') >>", ["a.csv"]),
        (["<< outputs.read.dataset.files[0] >>", "<< outputs.read.dataset >>"], ["a.csv", "sub/b.csv"]),
    ],
)
def test_members_are_selected_by_name_index_or_filter(two_file_project, dataset, files):
    two_file_project.write_workflow(read_files("in"), write_files("out", dataset=dataset)).run()
    assert two_file_project.list_files("out") == files


def test_mapped_attribute_is_list_for_list_setting(two_file_project):
    two_file_project.write_workflow(
        read_files("in/sub", "few"),
        read_files("in"),
        filter_action("false", only="<< outputs.few.dataset.files.filename >>"),
    )
    assert two_file_project.collect() == [{"id": 1}, {"id": 2}]


def test_mismatched_member_lists_fail(two_file_project):
    sink = write_files(
        "out", dataset="<< outputs.read.dataset.files[0] >>", filename="<< outputs.read.dataset.files.filename >>"
    )
    two_file_project.write_workflow(read_files("in"), sink).assert_run_fails("do not pair up", "sub/b.csv")


def test_params_are_parsed_as_type_of_their_default(two_file_project):
    two_file_project.write_workflow(
        read_files("in"),
        filter_action("id >= << params.least-id >> and id not in << params.skip >>"),
        write_files("out"),
        params={"least-id": 1, "skip": [9]},
    )
    two_file_project.run("-p", "least-id=2", "-p", "skip=3,4")
    assert two_file_project.read_output_rows("out/**/*.csv") == [{"id": "2"}]
    assert "whole number" in two_file_project.run("-p", "least-id=x", code=2)
    assert 'Did you mean "least-id"?' in two_file_project.run("-p", "least=1", code=2)


def test_validate_needs_no_required_param_or_secret(project):
    project.write_workflow(
        read_database("<< env.NO_SUCH_URL >>"),
        write_files("<< params.out >>"),
        write_database("warehouse", name="load"),
        params={"out": None},
    )
    project.run_command("validate", project.file)
    project.assert_run_fails('"out" is required', "NO_SUCH_URL is not set", "RUNNER_CONNECTION_WAREHOUSE", code=2)


def test_param_values_are_bound_and_never_parsed_as_code(project, sqlite, monkeypatch):
    injection = "x' OR '1'='1\" || true || \"<< env.HOME >>"
    monkeypatch.setenv("RUNNER_CONNECTION_MY_DB", sqlite.url)
    sqlite.execute_sql(
        'CREATE TABLE "a""b" (name TEXT)', f"""INSERT INTO "a""b" VALUES ('ann'), ('{injection.replace("'", "''")}')"""
    )
    query = (
        "SELECT * FROM << params.table | identifier >> WHERE name = << params.name >> "
        "OR name = ':x%' -- << params.name >>"
    )
    project.write_workflow(
        read_database("my-db", queries=[{"name": "q", "query": query}]),
        filter_action("name == << params.name >>"),
        params={"name": None, "table": 'a"b'},
    )
    assert project.collect("read", name=injection) == project.collect(name=injection) == [{"name": injection}]


def test_file_names_and_braces_are_not_rendered(project):
    project.write("in/<< env.HOME >>.csv", "id\n1\n")
    project.write_workflow(
        read_files("in"),
        PASS_THROUGH_FILTER,
        write_files("out/{{ x }}{% y %}", filename="<< outputs.read.dataset.files.filename >>"),
    ).run()
    assert project.list_files("out") == ["{{ x }}{% y %}/<< env.HOME >>.csv"]


def test_run_date_and_environment_variables_render_in_path(two_file_project, monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    two_file_project.write_workflow(
        read_files("in/a.csv"), write_files("out/<< env.REGION >>-<< env.NOT_SET | default('x') >>/<< run.date >>")
    ).run()
    assert two_file_project.list_files("out") == [f"eu-x/{dt.datetime.now(dt.UTC).date()}/a.csv"]


@pytest.mark.parametrize(
    "template",
    [
        "<< run.date.__class__ >>",
        "<< ''.__class__.__mro__ >>",
        "<< 9 ** 9 ** 9 >>",
        "<< 'a' * 10 ** 10 >>",
        "<< 'x' | int >>",
    ],
)
def test_sandbox_rejects_private_attributes_oversized_results_and_invalid_casts(two_file_project, template):
    two_file_project.write_workflow(read_files("in"), write_files(template)).assert_run_fails("workflow.yaml:", code=2)


def test_paths_are_relative_to_workflow_and_names_remain_strings(project, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    project.write("in.csv", "no,on,007,null\n1,2,3,4\n")
    text = """name: no
actions:
  - {name: on, type: object_store_source, config: {path: in.csv}}
  - {name: 007, type: select, input: on, config: {fields: [007, no, null]}}
  - {name: db, type: database_sink, connection: "sqlite:///out.db", input: 007, config: {mode: replace, table: 1.10}}
  - {name: file, type: object_store_sink, config: {path: out}}
"""
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        project.write("workflow.yaml", text.replace("\n", newline).encode(encoding))
        project.run()
        assert project.read_text("out/1.10.csv") == "007,no,null\n3,1,4\n"
    assert (project / "out.db").exists()


def test_dependencies_determine_execution_order(two_file_project):
    two_file_project.write_workflow(
        write_files("out", input="last"),
        filter_action("id > 1", name="last", input=["one", "other"]),
        read_files("in/a.csv", "one"),
        read_files("in/sub", "other"),
    ).run()
    assert two_file_project.read_output_rows("out/*.csv") == [{"id": "2"}, {"id": "3"}]


def test_colliding_table_names_fail_only_for_database_sink(project, sqlite):
    project.write("in/a/b.csv", "id\n1\n")
    project.write("in/a_b.csv", "id\n2\n")
    project.write_workflow(read_files("in"), write_files("out")).run()
    project.write_workflow(read_files("in"), write_database(sqlite.url)).assert_run_fails(
        '"a/b.csv" and "a_b.csv"', "a_b_csv"
    )
    assert sqlite.list_tables() == []


def test_single_braces_in_a_template_are_literal_text(project):
    project.write("in.csv", "id\n1\n")
    project.write_workflow(read_files("in.csv"), write_files("out", filename='<< "{outputs.a.dataset}" >>.csv')).run()
    assert project.list_files("out") == ["{outputs.a.dataset}.csv"]


def test_dataset_selects_among_the_members_of_input(project):
    project.write("in/a.csv", "id\n1\n")
    project.write("in/b.csv", "id\n2\n")
    sink = write_files("out", input="read", dataset="<< outputs.read.dataset.files['b.csv'] >>")
    project.write_workflow(read_files("in"), sink).run()
    assert project.list_files("out") == ["b.csv"]
