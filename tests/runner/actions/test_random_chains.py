"""Random chains of transforms give the same rows and row counts as a model in plain Python."""

import random

import pytest

from tests.project import create_action, filter_action, read_files, write_files
from tests.split_oracle import compute_part


def generate_action_and_model(rng):
    """Return a random action, and a function that applies the same transformation to a list of rows."""
    number, column, keeps_last = rng.randrange(1, 5), rng.choice("ab"), rng.random() < 0.5

    def dedupe_rows(rows):
        indexes = range(len(rows))
        retained_indexes = {rows[index][column]: index for index in (indexes if keeps_last else reversed(indexes))}
        return [rows[index] for index in sorted(retained_indexes.values())]

    return rng.choice(
        [
            (filter_action(f"{column} != {number}"), lambda rows: [row for row in rows if row[column] != number]),
            (
                filter_action("a <= b"),
                lambda rows: [row for row in rows if None not in (row["a"], row["b"]) and row["a"] <= row["b"]],
            ),
            (
                create_action("derive", fields={column: f"((a ?? 0) + id) % {number + 1}"}),
                lambda rows: [{**row, column: ((row["a"] or 0) + row["id"]) % (number + 1)} for row in rows],
            ),
            (
                create_action("select", rename={"a": "b", "b": "a"}),
                lambda rows: [{**row, "a": row["b"], "b": row["a"]} for row in rows],
            ),
            (create_action("select", fields="text,b,a,id"), list),
            (create_action("dedupe", key=column, keep="last" if keeps_last else "first"), dedupe_rows),
            (
                create_action("split", seed=42, train=80, validation=10, test=10, partition="train"),
                lambda rows: [row for row in rows if compute_part(row["id"]) == "train"],
            ),
            (create_action("check", checks=[{"unique": "id"}]), list),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_action_chain_matches_the_python_model(project, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", rng.choice(["100", "1KB", "4MB"]))
    rows = [
        {"id": n, "a": rng.choice([None, 1, 2, 3]), "b": rng.randrange(9), "text": rng.choice(["x", 'a,"b"\n', "é"])}
        for n in range(80)
    ]
    project.write("start.jsonl", rows)
    input_name = f"in.{rng.choice(['csv', 'jsonl', 'parquet', 'json', 'arrow'])}"
    output_name = f"out.{rng.choice(['jsonl', 'parquet'])}"
    project.write_workflow(read_files("start.jsonl"), write_files(input_name)).run()
    actions_and_models = [generate_action_and_model(rng) for _ in range(rng.randrange(1, 6))]
    project.write_workflow(
        read_files(input_name), *(action for action, _ in actions_and_models), write_files(output_name)
    )
    report = project.run_with_report()
    for (_, model), action_report in zip(actions_and_models, report["actions"][1:], strict=False):
        input_rows, rows = rows, model(rows)
        assert (action_report["rows_in"], action_report["rows_out"]) == (len(input_rows), len(rows))
    assert project.read_output_rows(output_name) == rows
