import datetime as dt
import json
import random
from collections import Counter
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import stringzilla as sz

from tests.project import create_action, filter_action, read_database, read_files, write_files
from tests.split_oracle import PART_NAMES, SPLIT_CONFIG, assert_split_bucket, compute_bucket, compute_part


@pytest.mark.parametrize(("number", "expected_bucket"), list(enumerate([66, 63, 61, 80, 52, 72, 54, 97, 88, 57], 1)))
def test_contract_keys_hash_to_their_fixed_buckets(project, number, expected_bucket):
    project.write("in.jsonl", [{"id": f"case-{number:03}"}])
    assert_split_bucket(project, "in.jsonl", expected_bucket)


@pytest.fixture(params=sz.__capabilities__)
def any_instruction_set(request):
    """Limit StringZilla to each instruction set in turn, since each has its own SHA-256 implementation."""
    capabilities = sz.__capabilities__
    sz.reset_capabilities(capabilities[: capabilities.index(request.param) + 1])
    yield
    sz.reset_capabilities(capabilities)


def test_keys_of_every_length_get_the_same_part_on_any_instruction_set(project, any_instruction_set):
    keys = [letter + "é" * (length // 2) + "x" * (length % 2) for length in range(300) for letter in "abc"]
    random.Random(1).shuffle(keys)
    project.write("in.jsonl", [{"id": key} for key in keys])
    project.write_workflow(read_files("in.jsonl"), create_action("split", **SPLIT_CONFIG), write_files("out")).run()
    for name in PART_NAMES:
        assert project.read_output_rows(f"out/{name}/in.jsonl") == [
            {"id": key} for key in keys if compute_part(key) == name
        ]


def test_contract_keys_give_fixed_part_sizes(project):
    project.write("in.jsonl", [{"id": f"case-{number:05}"} for number in range(10_000)])
    project.write_workflow(read_files("in.jsonl"), create_action("split", **SPLIT_CONFIG), write_files("out"))
    report = project.run_with_report()
    row_counts = [len(project.read_output_rows(f"out/{name}/in.jsonl")) for name in PART_NAMES]
    assert row_counts == [7957, 1010, 1033]
    assert report["actions"][1]["parts"] == {"train": 7957, "validation": 1010, "test": 1033}


@pytest.mark.parametrize(
    ("encoded_key", "fixed_bucket", "typed_value", "json_values"),
    [
        ("1", 84, 1, ["1", "1.0", '"1"', "1e0"]),
        ("1", 84, 1.0, ["1.00"]),
        ("7.5", None, Decimal("7.50"), ["7.5", '"7.50"']),
        ("-3", None, -3, ["-3", '"-3"']),
        ('"007"', None, "007", ['"007"']),
        ("true", None, True, ["true", '"TRUE"']),
        ("18000000000000000001", None, Decimal(18000000000000000001), ["18000000000000000001"]),
        ('"a\\u003cb\\u003e\\u0026é\\u2028"', None, "a<b>&é\u2028", ['"a<b>&\\u00e9\\u2028"']),
        ('"2031-03-01"', None, dt.date(2031, 3, 1), ['"2031-03-01"']),
        (
            '"2031-03-01T18:45:00"',
            None,
            dt.datetime(2031, 3, 1, 18, 45),
            ['"2031-03-01 18:45:00"', '"2031-03-01T18:45:00.000"'],
        ),
        (
            '"2031-03-01T18:45:00+00:00"',
            None,
            dt.datetime(2031, 3, 1, 18, 45, tzinfo=dt.UTC),
            ['"2031-03-01T20:45:00+02:00"'],
        ),
        ('"00000000-0000-0000-0000-00000000002a"', None, UUID(int=42), ['"00000000-0000-0000-0000-00000000002a"']),
    ],
)
def test_key_gets_the_same_bucket_from_every_format(project, encoded_key, fixed_bucket, typed_value, json_values):
    assert fixed_bucket in (None, compute_bucket(encoded_key))
    project.write(
        "in.parquet", pa.table({"id": pa.array([typed_value], pa.uuid() if isinstance(typed_value, UUID) else None)})
    )
    assert_split_bucket(project, "in.parquet", compute_bucket(encoded_key))
    for json_value in json_values:
        project.write("in.jsonl", f'{{"id": {json_value}}}\n')
        assert_split_bucket(project, "in.jsonl", compute_bucket(encoded_key))
    project.write("in.csv", f"id,x\n{json.loads(json_values[0], parse_float=str)},1\n")
    assert_split_bucket(project, "in.csv", compute_bucket(encoded_key))


def test_composite_nested_and_salted_keys_match_the_reference_hash(project):
    project.write("in.jsonl", [{"user": {"id": "u1"}, "n": 2}])
    assert_split_bucket(project, "in.jsonl", compute_bucket('["u1",2]'), key=["user.id", "n"])
    assert_split_bucket(project, "in.jsonl", compute_bucket("2", salt="n"), key="n", salt="n")


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "key", ["messages[0].content", "messages[-2]['content']", 'row["messages"][0]?.content', "text[:5]"]
)
def test_key_may_be_the_path_of_an_expression(project, key, extension):
    row = {"messages": [{"content": "hello"}, {"content": "bye"}], "text": "hello there"}
    project.write("in.jsonl", [row])
    project.write_workflow(read_files("in.jsonl"), write_files(f"data/in.{extension}")).run()
    assert_split_bucket(project, f"data/in.{extension}", compute_bucket('"hello"'), key=key)


def test_literal_name_takes_precedence_over_a_path_in_each_row(project, any_block_size):
    shapes = [
        lambda key: {"a.b[0]": key, "a": {"b[0]": "other", "b": ["other"]}},
        lambda key: {"a": {"b[0]": key, "b": ["other"]}},
        lambda key: {"a": {"b": [key]}},
    ]
    project.write("in.jsonl", [{"n": number, **shapes[number % 3](number)} for number in range(90)])
    split = create_action("split", key="a.b[0]", partition="train", **SPLIT_CONFIG)
    rows = project.write_workflow(read_files("in.jsonl"), split).collect()
    assert [row["n"] for row in rows] == [number for number in range(90) if compute_part(number) == "train"]


def test_paths_are_accepted_wherever_a_key_is(project):
    project.write("in.jsonl", [{"n": n, "tags": tags} for n, tags in enumerate([["a"], ["a", "b"], ["b"], ["c"]])])
    actions = (
        create_action("dedupe", key="tags[0]"),
        create_action("check", checks=[{"unique": ["tags[0]"]}, {"not_null": ["tags[-1]"]}]),
        create_action("split", key="tags[0]", stratify="tags[-1]", train=100, partition="train"),
    )
    assert [row["n"] for row in project.write_workflow(read_files("in.jsonl"), *actions).collect()] == [0, 2, 3]
    project.write_workflow(read_files("in.jsonl"), create_action("dedupe", key="tgs[0]"), write_files("out"))
    project.assert_run_fails('Did you mean "tags"?')


def test_gsm8k_split_matches_the_reference_implementation(project, data):
    input_path = data / "gsm8k/test.jsonl"
    actions = (
        create_action("split", key="question", **SPLIT_CONFIG),
        filter_action('len(question) > 200 and answer contains "%"'),
        create_action("select", fields="question"),
    )
    project.write_workflow(read_files(input_path), *actions, write_files("out")).run()
    rows = [json.loads(line) for line in input_path.read_bytes().splitlines()]
    for name in PART_NAMES:
        expected_rows = [
            row
            for row in rows
            if compute_part(row["question"]) == name and len(row["question"]) > 200 and "%" in row["answer"]
        ]
        assert expected_rows
        assert project.read_output_rows(f"out/{name}/test.jsonl") == [
            {"question": row["question"]} for row in expected_rows
        ]


@pytest.mark.parametrize("line", ['{"n": 2}', '{"id": null}'])
def test_missing_key_stops_the_run_even_if_a_later_filter_drops_the_row(project, line):
    project.write("in.jsonl", f'{{"id": 1}}\n\n{line}\n')
    project.write_workflow(
        read_files("in.jsonl"), create_action("split", **SPLIT_CONFIG), filter_action("id == 1"), write_files("out")
    )
    project.assert_run_fails("in.jsonl:3", 'split key "id"')
    assert not (project / "out").exists()


def test_parts_share_their_columns_and_types(project):
    rows = [{"id": number, "x": 1} for number in range(100)]
    next(row for row in rows if compute_part(row["id"]) == "test").update(x=1.5, rare="yes")
    project.write("in.jsonl", rows)
    for intermediate_actions in ([], [filter_action("id >= 0", only="train/*")], [create_action("dedupe")]):
        project.write_workflow(
            read_files("in.jsonl"),
            create_action("split", **SPLIT_CONFIG),
            *intermediate_actions,
            write_files("out", format="parquet"),
        ).run()
        schemas = {str(sorted(map(str, pq.read_schema(path)))) for path in project.directory.glob("out/*/in.parquet")}
        assert len(schemas) == 1
        assert "double" in schemas.pop()


def test_parts_that_no_longer_exist_are_removed(project):
    project.write("in.jsonl", [{"id": number} for number in range(100)])
    project.write_workflow(read_files("in.jsonl"), create_action("split", **SPLIT_CONFIG), write_files("out")).run()
    project.write("out/validation/other.jsonl", "{}\n")
    project.write_workflow(read_files("in.jsonl"), create_action("split", train=90, test=10), write_files("out")).run()
    assert project.list_files("out") == ["test/in.jsonl", "train/in.jsonl", "validation/other.jsonl"]


def test_stratified_split_has_exact_counts_and_ignores_row_order(project, any_block_size):
    rows = [{"id": number, "label": "b" if number % 5 == 0 else "a"} for number in range(200)]
    ids_per_run = []
    for seed in (1, 2):
        random.Random(seed).shuffle(rows)
        project.write("in.jsonl", rows)
        project.write_workflow(
            read_files("in.jsonl"), create_action("split", stratify="label", **SPLIT_CONFIG), write_files("out")
        )
        project.run()
        parts = [project.read_output_rows(f"out/{name}/in.jsonl") for name in PART_NAMES]
        label_counts = [Counter(row["label"] for row in part_rows) for part_rows in parts]
        assert label_counts == [{"a": 128, "b": 32}, {"a": 16, "b": 4}, {"a": 16, "b": 4}]
        assert parts[0] == [row for row in rows if row in parts[0]]
        ids_per_run.append([{row["id"] for row in part_rows} for part_rows in parts])
    assert ids_per_run[0] == ids_per_run[1]


def test_exact_split_keeps_equal_keys_in_one_part(project):
    project.write("in.jsonl", [{"id": number % 50} for number in range(100)])
    project.write_workflow(
        read_files("in.jsonl"), create_action("split", exact=True, train=70, test=30), write_files("out")
    )
    project.run()
    train_ids, test_ids = (
        [row["id"] for row in project.read_output_rows(f"out/{name}/*")] for name in ("train", "test")
    )
    assert (len(train_ids), len(test_ids), set(train_ids) & set(test_ids)) == (70, 30, set())


def test_split_of_a_self_referencing_root_keeps_relationships_valid(project, sqlite):
    sqlite.execute_sql(
        "CREATE TABLE e (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES e)",
        *(f"INSERT INTO e VALUES ({n}, {n - 1 if n % 2 else 'NULL'})" for n in range(40)),
    )
    project.write_workflow(
        read_database(sqlite.url),
        create_action("split", root="e", train=50, test=50),
        create_action("check", checks=[{"relationships": True}]),
        write_files("out"),
    ).run()
    train_count, test_count = (len(project.read_output_rows(f"out/{name}/*")) for name in ("train", "test"))
    assert 0 < train_count < 40
    assert train_count + test_count == 40


def test_root_split_follows_cycles_and_rejects_a_row_with_parents_in_two_parts(project, company_database):
    seed = next(seed for seed in range(99) if (compute_bucket("1", seed) < 50) != (compute_bucket("2", seed) < 50))
    project.write_workflow(
        read_database(company_database.url),
        create_action("split", root="teams", seed=seed, train=50, test=50),
        create_action("check", checks=[{"relationships": True}]),
        write_files("out"),
    )
    assert '1 rows of "notes" descend from no row' in project.run()
    staff_ids = [[row["id"] for row in project.read_output_rows(f"out/{name}/staff.csv")] for name in ("train", "test")]
    assert sorted(staff_ids) == [["1", "2", "3", "4"], ["5"]]
    company_database.execute_sql("INSERT INTO staff VALUES (6, 2, 1)")
    project.assert_run_fails('table "staff", id = 6', "two parts")
