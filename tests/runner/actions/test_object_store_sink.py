import os

import pyarrow as pa
import pytest

from tests.project import PASS_THROUGH_FILTER, create_action, filter_action, read_files, write_database, write_files


@pytest.fixture
def project(project):
    project.write("in/a.csv", "k,n\nx,1\ny,2\n")
    return project


@pytest.mark.parametrize(
    ("config", "expected_paths"),
    [
        ({"path": "out", "format": "jsonl"}, ["out/a.jsonl"]),
        ({"path": "out/b.PARQUET"}, ["out/b.PARQUET"]),
        ({"path": "out/b.csv", "format": "tsv"}, ["out/b.tsv"]),
        ({"path": "out", "filename": "x/b.csv.gz"}, ["out/x/b.csv.gz"]),
        ({"path": "out", "filename": "v1.2", "format": "jsonl"}, ["out/v1.2.jsonl"]),
        ({"path": "out/b.csv.gz", "max_rows_per_file": 1}, ["out/b-00000.csv.gz", "out/b-00001.csv.gz"]),
    ],
)
def test_output_file_names_follow_the_config(project, config, expected_paths):
    project.write_workflow(read_files("in"), write_files(**config)).run()
    assert [f"out/{name}" for name in project.list_files("out")] == expected_paths


@pytest.mark.parametrize("filename", ["../b.csv", "/etc/b.csv", "a/../../b.csv"])
def test_filename_outside_the_output_directory_is_rejected(project, filename):
    project.write_workflow(read_files("in"), write_files("out", filename=filename))
    project.assert_run_fails("not a file inside", code=2)


def test_two_members_or_two_sinks_cannot_write_one_file(project):
    project.write("in/a.jsonl", "{}\n")
    project.write_workflow(read_files("in"), write_files("out", format="parquet"))
    project.assert_run_fails('"a.csv" and "a.jsonl"')
    project.write_workflow(read_files("in/a.csv"), write_files("out"), write_files("out/a.csv", "again"))
    project.assert_run_fails('"write" replaces')
    assert not (project / "out").exists()


def test_source_skips_the_output_directories_of_the_sink(project):
    project.write("in/out/2020-01-01/old.csv", "k\n")
    project.write_workflow(read_files("in"), write_files("in/out/<< run.date >>"))
    first_report, second_report = project.run_with_report(), project.run_with_report()
    assert first_report["outputs"][0]["destination"] == second_report["outputs"][0]["destination"]
    assert len(project.list_files("in")) == 3


def test_partitions_that_are_not_written_need_a_prune_setting(project):
    project.write_workflow(read_files("in"), write_files("out", partition_by="k")).run()
    project.write("out/k=y/other.csv", "n\n")
    project.write("in/a.csv", "k,n\nx,3\n")
    project.assert_run_fails("k=y/", "prune: true", "prune: false")
    assert project.read_text("out/k=x/a.csv") != "n\n3\n"
    project.write_workflow(read_files("in"), write_files("out", partition_by="k", prune=False)).run()
    assert (project.read_text("out/k=x/a.csv"), project.read_text("out/k=y/a.csv")) == ("n\n3\n", "n\n2\n")
    project.write_workflow(read_files("in"), write_files("out", partition_by="k", prune=True)).run()
    assert project.list_files("out") == ["k=x/a.csv", "k=y/other.csv"]


def test_hive_partitions_of_the_input_are_neither_nested_nor_dropped(project, any_block_size):
    project.write("hive/k=9/a.jsonl", [{"k": 1, "pad": "x" * 50}] * 2 + [{"pad": "x" * 50}] * 3)
    project.write_workflow(read_files("hive"), write_files("out", partition_by="k")).run()
    assert [len(project.read_output_rows(f"out/k={value}/a.jsonl")) for value in (1, 9)] == [2, 3]
    project.write_workflow(read_files("hive", combine="a.jsonl"), write_files("out"))
    project.assert_run_fails("also in 2 partitions")


def test_partition_columns_keep_their_type_in_parquet(project):
    table = pa.table({"n": [1, 2], "code": ["7", "8"], "year": pa.array([2031, None], pa.int16())})
    project.write("t.parquet", table)
    project.write_workflow(read_files("t.parquet"), write_files("out", partition_by=["code", "year"])).run()
    assert project.write_workflow(read_files("out", combine="all")).collect() == table.to_pylist()


def test_unknown_partition_column_is_rejected_with_a_suggestion(project):
    project.write("in.jsonl", [{"kind": 1, "n": 1}])
    project.write_workflow(read_files("in.jsonl"), write_files("out", partition_by="knd"))
    project.assert_run_fails('Did you mean "kind"?')


def test_empty_result_replaces_rows_only_with_allow_empty(project):
    project.write_workflow(read_files("in"), filter_action("n > 5"), write_files("out")).run()
    project.run()
    assert project.read_text("out/a.csv") == "k,n\n"
    project.write("out/a.csv", "k,n\nold,1\n")
    project.assert_run_fails("no rows at all", "allow_empty")
    project.write_workflow(read_files("in"), filter_action("n > 5"), write_files("out", allow_empty=True)).run()
    assert project.read_text("out/a.csv") == "k,n\n"


def test_appended_rows_must_match_the_existing_schema(project):
    project.write("in/a.csv", "k,n\nx,1.5\n")
    project.write_workflow(read_files("in"), write_files("out", format="parquet", mode="append")).run()
    project.write("in/a.csv", "N,k\n2,1.10\n")
    project.run()
    assert project.read_output_rows("out/*") == [{"k": "x", "n": 1.5}, {"k": "1.10", "n": 2.0}]
    project.write("in/a.csv", "k,n\nx,many\n")
    project.assert_run_fails("a.csv:2", '"many" does not fit DOUBLE')
    project.write("in/a.csv", "k,n,extra\nx,1,1\n")
    project.assert_run_fails('the column "extra" is not in')
    assert len(project.list_files("out")) == 2


def test_directory_at_an_output_path_fails_before_anything_is_published(project):
    (project / "second/a.csv").mkdir(parents=True)
    project.write_workflow(read_files("in"), PASS_THROUGH_FILTER, write_files("first"), write_files("second", "other"))
    project.assert_run_fails("it is a folder")
    assert not (project / "first").exists()


def test_replaced_file_keeps_its_permissions(project):
    project.write("out/a.csv", "k\nold\n").chmod(0o600)
    project.write_workflow(read_files("in"), write_files("out")).run()
    assert os.stat(project / "out/a.csv").st_mode & 0o777 == 0o600


def test_new_input_file_never_replaces_the_output_of_another(project, sqlite):
    per_file_sink = write_files("each", filename="<< outputs.read.dataset.files.filename >>")
    sinks = [write_files("all.jsonl"), write_database(sqlite.url, table="t"), per_file_sink]
    for index, sink in enumerate(sinks):
        project.write(f"in{index}/a.jsonl", [{"n": 1}])
        project.write_workflow(read_files(f"in{index}", incremental=True), sink).run()
        project.write(f"in{index}/a.jsonl", [{"n": 22}])
        project.run()
        project.write(f"in{index}/b.jsonl", [{"n": 3}])
        if sink is per_file_sink:
            project.run()
        else:
            project.assert_run_fails("only the new rows")
    assert project.read_output_rows("all.jsonl") == [{"n": 22}]
    assert sqlite.execute_sql("SELECT n FROM t") == [(22,)]
    assert project.read_output_rows("each/*") == [{"n": 22}, {"n": 3}]


def test_rejects_never_replace_an_input(project):
    for name in "ab":
        project.write(f"{name}.jsonl", [{"n": 1}])
    project.write_workflow(
        read_files("a.jsonl", rejects={"path": "b.jsonl"}), read_files("b.jsonl", "other"), write_files("out")
    )
    project.assert_run_fails("is an input of this run")
    assert project.read_output_rows("b.jsonl") == [{"n": 1}]


@pytest.mark.parametrize(
    ("path", "previous_output_path"),
    [
        ("eu/report-<< run.date >>.csv", "eu/report-2020-01-31.csv"),
        ("<< run.date >>", "2020-01-31/x.csv"),
        ("eu/<< run.id >>", "eu/20200131T000000000000Z-ab12/x.csv"),
    ],
)
def test_dated_sink_excludes_only_its_own_files_from_the_source(project, path, previous_output_path):
    project.write("data/eu/b.csv", "n\n1\n")
    project.write(f"data/{previous_output_path}", "n\n2\n")
    assert project.write_workflow(read_files("data"), write_files(f"data/{path}")).collect("read") == [{"n": 1}]


def test_copy_of_a_file_without_rows_replaces_nothing(project):
    project.write("in.csv", "n\n1\n")
    project.write_workflow(read_files("in.csv"), write_files("out")).run()
    project.write("in.csv", "n\n")
    project.assert_run_fails("no rows at all")
    assert project.read_text("out/in.csv") == "n\n1\n"


def test_filename_template_names_files_after_their_split_part(project):
    project.write("in.jsonl", [{"id": n} for n in range(20)])
    actions = read_files("in.jsonl"), create_action("split", "parts", train=50, test=50)
    project.write_workflow(*actions, write_files("out", filename="data.jsonl")).assert_run_fails("files.partition")
    project.write_workflow(*actions, write_files("out", filename="<< outputs.parts.dataset.files.partition >>.jsonl"))
    project.run()
    assert project.list_files("out") == ["test.jsonl", "train.jsonl"]
