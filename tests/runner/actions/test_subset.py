import pytest

from tests.project import create_action, read_database, write_files


def test_subset_selects_descendants_and_then_only_their_ancestors(project, company_database):
    relationships_check = create_action("check", checks=[{"relationships": True}])
    project.write_workflow(
        read_database(company_database.url),
        create_action("subset", root="staff", expression="id == 3"),
        relationships_check,
        write_files("out", format="jsonl"),
    )
    stderr = project.run()
    first_column_values = {
        name: [next(iter(row.values())) for row in project.read_output_rows(f"out/{name}.jsonl")]
        for name in company_database.list_tables()
    }
    assert first_column_values == {"unrelated": [], "days": [4, 4], "notes": [1], "staff": [1, 2, 3, 4], "teams": [1]}
    assert '"unrelated" neither descends from "staff"' in stderr


@pytest.mark.parametrize(("database", "child_key"), [("mariadb", "V1.1 "), ("sqlite", "v1.1")], indirect=["database"])
def test_subset_compares_foreign_keys_as_the_source_database_does(project, database, child_key):
    database.execute_sql(
        "CREATE TABLE a (id VARCHAR(9) PRIMARY KEY)",
        "CREATE TABLE b (a VARCHAR(9), FOREIGN KEY (a) REFERENCES a (id))",
        "INSERT INTO a VALUES ('v1.1'), ('1.1'), ('1.10')",
        f"INSERT INTO b VALUES ('{child_key}'), ('1.10')",
    )
    project.write_workflow(
        read_database(database.url), create_action("subset", root="a", expression="id endsWith '1.1'")
    )
    assert [row["a"] for row in project.collect() if "a" in row] == [child_key]


@pytest.mark.parametrize("length", [32, 33, 34, 35, 300])
def test_subset_follows_a_long_chain_and_a_long_cycle(project, sqlite, length):
    edges = [(n, (n + 1) % length) for n in range(length)] + [(-n, -min(length, n + 1)) for n in range(1, length + 1)]
    sqlite.execute_sql(
        "CREATE TABLE e (id INTEGER PRIMARY KEY, next INTEGER REFERENCES e)",
        f"INSERT INTO e VALUES (1000, NULL), {', '.join(map(str, edges))}",
    )
    for start_id, expected_ids in ((0, range(length)), (-1, range(-length, 0)), (-length, range(-length, 0))):
        project.write_workflow(
            read_database(sqlite.url), create_action("subset", root="e", expression=f"id == {start_id}")
        )
        assert [row["id"] for row in project.collect()] == list(expected_ids)
