import random
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import create_action, filter_action, read_files, write_files


def test_dedupe_compares_json_by_value_not_by_text(project, any_block_size):
    lines = [
        '{"a": 1, "b": {"x": "é", "y": 2}}',
        '{"b":{"y":2.0,"x":"\\u00e9"},"a":1.0}',
        '{"a": "1"}',
        '{"a": 1}',
        '{"a": 1, "b": null}',
        '{"a":1}',
    ]
    project.write("in.jsonl", "\n".join(lines))
    project.write_workflow(read_files("in.jsonl"), create_action("dedupe"), write_files("out.jsonl")).run()
    assert project.read_text("out.jsonl").splitlines() == [lines[index] for index in (0, 2, 3, 4)]
    project.write_workflow(
        read_files("in.jsonl"), create_action("dedupe", key="b.y", keep="last"), write_files("out.jsonl")
    )
    project.run()
    assert project.read_text("out.jsonl").splitlines() == [lines[1], lines[5]]
    project.write_workflow(read_files("in.jsonl"), create_action("dedupe", key="aa"), write_files("out.jsonl"))
    project.assert_run_fails('Did you mean "a"?')


@pytest.mark.parametrize("seed", range(12))
def test_dedupe_matches_python_for_narrow_and_wide_key_ranges(project, seed):
    rng = random.Random(seed)
    domains = [
        (pa.int8(), [-128, 0, 127]),
        (pa.int64(), [5, 6, 9]),
        (pa.int64(), [-(2**31), 2**31 - 1]),
        (pa.int64(), [-(2**63), 1, 2**32 + 1]),
        (pa.uint64(), [2**64 - 1, 2**64 - 2]),
        (pa.int32(), [None]),
        (pa.bool_(), [True, False]),
        (pa.date32(), [date(1969, 12, 31), date(1970, 1, 2)]),
        (pa.string(), ["", "a", "A", "null"]),
        (pa.string(), [None]),
    ]
    # The seeds cycle through every domain for the first key column, and through keys of one to three columns.
    key_domains = [domains[seed % len(domains)], *rng.sample(domains, seed % 3)]
    columns = {
        f"k{index}": pa.array(rng.choices([*values, None], k=5000), type_)
        for index, (type_, values) in enumerate(key_domains)
    }
    table = pa.table({**columns, "n": range(5000), "noise": [rng.randbytes(16) for _ in range(5000)]})
    pq.write_table(table, project / "in.parquet", row_group_size=700)
    for keep, order in (("first", reversed), ("last", iter)):
        retained_numbers = {tuple(row[name] for name in columns): row["n"] for row in order(table.to_pylist())}
        project.write_workflow(read_files("in.parquet"), create_action("dedupe", key=list(columns), keep=keep))
        output_rows = project.collect()
        assert [row["n"] for row in output_rows] == sorted(retained_numbers.values())


def test_dedupe_compares_dictionary_values_not_their_indexes(project):
    labels = pa.DictionaryArray.from_arrays(pa.array([0, 1, 2, 3, None], pa.int32()), ["a", "b", "a", None])
    table = pa.table({"label": labels, "n": range(5)})
    with pa.ipc.new_file(project / "in.arrow", table.schema) as file:
        file.write(table)
    output_rows = project.write_workflow(read_files("in.arrow"), create_action("dedupe", key="label")).collect()
    assert [row["n"] for row in output_rows] == [0, 1, 3]


def test_dedupe_writes_dictionary_encoded_parquet_keys_as_strings(project):
    table = pa.table({"label": list("aabc") * 25_000, "n": range(100_000)})
    pq.write_table(table, project / "in.parquet", row_group_size=10_000)
    dedupe, select = create_action("dedupe", key="label"), create_action("select", fields="label")
    for actions in ([dedupe], [select, dedupe], [dedupe, select], [filter_action("n >= 50000"), dedupe]):
        project.write_workflow(read_files("in.parquet"), *actions, write_files("out.parquet")).run()
        assert pq.read_table(project / "out.parquet")["label"].equals(pa.chunked_array([list("abc")]))
    unique_check = create_action("check", checks=[{"unique": ["label"]}])
    project.write_workflow(read_files("in.parquet"), unique_check).assert_run_fails("99,997 rows", code=3)
