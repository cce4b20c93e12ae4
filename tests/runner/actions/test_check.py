import pytest

from tests.project import create_action, filter_action, read_database, read_files, write_files


@pytest.mark.parametrize(
    ("check", "expected_message"),
    [
        ({"not_null": ["id", "note"]}, "2 rows of in.jsonl (in.jsonl:2; in.jsonl:3)"),
        ({"unique": ["id"]}, "1 row of in.jsonl with an earlier row's key (in.jsonl:3)"),
        ({"expression": "amount >= 0"}, "2 rows of in.jsonl (in.jsonl:1; in.jsonl:3)"),
        ({"rows": {"min": 4}}, "3 rows, fewer than 4"),
        ({"rows": {"max": 2}}, "3 rows, more than 2"),
    ],
)
def test_failed_check_publishes_nothing(project, any_block_size, check, expected_message):
    project.write(
        "in.jsonl", [{"id": 1, "note": "a" * 60, "amount": -1}, {"id": 2, "note": None, "amount": 1}, {"id": 1}]
    )
    project.write_workflow(
        read_files("in.jsonl"), write_files("out"), create_action("check", checks=[{"unique": ["id", "amount"]}, check])
    )
    project.assert_run_fails(expected_message, code=3)
    assert [result["passed"] for result in project.run_with_report(code=3)["checks"]] == [True, False]
    assert not (project / "out").exists()


def test_max_drop_compares_with_the_last_successful_run(project):
    project.write_workflow(
        read_files("in.jsonl"), create_action("check", checks=[{"rows": {"max_drop": "50%"}}]), write_files("out")
    )
    for row_count, arguments, expected_message in (
        (10, [], None),
        (4, [], "4 rows, down from 10"),
        (4, [], "4 rows, down from 10"),
        (5, [], None),
        (1, [], "down from 5"),
        (1, ["--full-refresh"], None),
        (1, [], None),
    ):
        project.write("in.jsonl", [{"id": 1}] * row_count)
        if expected_message:
            project.assert_run_fails(expected_message, "50%", "--full-refresh", code=3)
            assert len(project.read_output_rows("out/*")) > row_count
        else:
            project.run(*arguments)
            assert len(project.read_output_rows("out/*")) == row_count


def test_disjoint_check_detects_values_in_two_parts_and_requires_a_split(project):
    project.write("in.jsonl", [{"id": number, "text": min(number, 50)} for number in range(100)])
    project.write_workflow(
        read_files("in.jsonl"),
        create_action("split", train=50, test=50),
        create_action("check", checks=[{"disjoint": "id"}, {"disjoint": "text"}]),
    )
    assert '"disjoint: id"' not in project.assert_run_fails("50 rows with a value that is in two parts", code=3)
    project.write_workflow(read_files("in.jsonl"), create_action("check", checks=[{"disjoint": "id"}]))
    project.assert_run_fails("Put a split before it")


def test_relationships_check_reports_rows_without_a_parent(project, company_database):
    project.write_workflow(
        read_database(company_database.url),
        filter_action("id != 4", only="staff"),
        create_action("check", checks=[{"relationships": True}]),
    )
    project.assert_run_fails(
        '2 rows without a parent in days(who) -> staff(id) (table "days", who = 4, day = a;', code=3
    )


def test_row_count_check_rejects_two_members_with_one_name(project):
    project.write("a/d.csv", "n\n")
    project.write("b/d.csv", "n\n1\n")
    check = create_action("check", input=["a", "b"], checks=[{"rows": {"min": 1}}])
    project.write_workflow(read_files("a", "a"), read_files("b", "b"), check)
    project.assert_run_fails("Check them in two actions")


def test_null_config_key_of_a_check_is_treated_as_unset(project):
    project.write("in.csv", "n\n1\n")
    project.write_workflow(read_files("in.csv"), create_action("check", checks=[{"not_null": None}]))
    project.assert_run_fails('action "step1"', "each check", "not_null, unique, expression, rows", code=2)
    project.write_workflow(read_files("in.csv"), create_action("check", checks=[{"rows": {"min": 1, "max": None}}]))
    assert [result["passed"] for result in project.run_with_report()["checks"]] == [True]
