import bz2
import datetime as dt
import gzip
import lzma
import random
from decimal import Decimal
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.types.type_names import parse_type
from tests.project import PASS_THROUGH_FILTER, create_action, filter_action, read_files, write_files

_TEXT_FRAGMENTS = ['"', ",", "\n", "\t", " ", "é", "😀", "\\", "null", "007", "1", "\r"]
VALUE_GENERATORS = {
    "BOOLEAN": lambda rng: rng.random() < 0.5,
    "BIGINT": lambda rng: rng.choice([0, -(2**63), 2**63 - 1, rng.randrange(1000)]),
    "UBIGINT": lambda rng: rng.choice([0, 2**64 - 1]),
    "DOUBLE": lambda rng: rng.choice([1.0, 1e300, 5e-324, 123456789012.0, rng.random()]),
    "FLOAT": lambda rng: rng.random(),
    "DECIMAL(38,10)": lambda rng: Decimal(rng.choice([0, 1, -(10**27)])).scaleb(-10),
    "VARCHAR": lambda rng: "".join(rng.choices(_TEXT_FRAGMENTS, k=rng.randrange(4))),
    "BLOB": lambda rng: rng.randbytes(rng.randrange(4)),
    "DATE": lambda rng: dt.date.fromordinal(rng.randrange(1, 3_000_000)),
    "TIME": lambda rng: dt.time(rng.randrange(24), 0, 10, rng.choice([0, 10])),
    "TIMESTAMP": lambda rng: dt.datetime(rng.randrange(1, 9999), 1, 1, 0, 0, 0, rng.choice([0, 1, 500_000])),
    "TIMESTAMPTZ": lambda rng: dt.datetime(2031, 3, 1, rng.randrange(24), tzinfo=dt.UTC),
    "UUID": lambda rng: UUID(int=rng.getrandbits(128)),
    "VARCHAR[]": lambda rng: rng.choices([*_TEXT_FRAGMENTS, None], k=rng.randrange(3)),
    "STRUCT(a BIGINT, b DATE[])": lambda rng: {
        "a": rng.choice([None, 1]),
        "b": [dt.date(2031, 3, 1)] * rng.randrange(2),
    },
    "MAP(VARCHAR, DOUBLE)": lambda rng: [(key, 0.5) for key in sorted(rng.sample("abc", rng.randrange(3)))],
}


def random_table(rng):
    row_count = rng.choice([1, 2, 40])
    types = {f"c{index}": type_name for index, type_name in enumerate(rng.sample(sorted(VALUE_GENERATORS), 6))}
    columns = {
        name: pa.array(
            [VALUE_GENERATORS[type_name](rng) if rng.random() < 0.8 else None for _ in range(row_count)],
            parse_type(type_name),
        )
        for name, type_name in types.items()
    }
    return pa.table({"n": range(row_count), **columns}), types


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "json", "parquet", "arrow"])
@pytest.mark.parametrize("seed", range(12))
def test_random_tables_round_trip(project, monkeypatch, extension, seed):
    rng = random.Random(seed)
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", rng.choice(["32", "500", "4MB"]))
    table, types = random_table(rng)
    project.write("in.parquet", table)
    name = f"intermediate.{extension}{rng.choice(['', '', '.gz', '.zst', '.bz2', '.xz'])}"
    project.write_workflow(read_files("in.parquet"), PASS_THROUGH_FILTER, write_files(name)).run()
    project.write_workflow(read_files(name, columns=types), write_files("back.parquet")).run()
    assert pq.read_table(project / "back.parquet").equals(pq.read_table(project / "in.parquet"))


def test_parquet_testing_files_keep_their_types_and_values(project, data):
    files = sorted((data / "parquet-testing").glob("*.parquet"))
    assert len(files) == 16
    project.write_workflow(
        read_files(data / "parquet-testing", glob_filter="*.parquet"), PASS_THROUGH_FILTER, write_files("out")
    ).run()
    for file in files:
        expected, actual = pq.read_table(file), pq.read_table(project / "out" / file.name)
        assert (actual.schema.names, actual.schema.types) == (expected.schema.names, expected.schema.types), file.name
        assert repr(
            [column.cast("int64" if "timestamp" in str(column.type) else column.type).to_pylist() for column in actual]
        ) == repr(
            [
                column.cast("int64" if "timestamp" in str(column.type) else column.type).to_pylist()
                for column in expected
            ]
        )


def test_int96_timestamp_in_year_9999_does_not_overflow(project):
    table = pa.table({"until": [dt.datetime(9999, 12, 31)]})
    pq.write_table(table, project / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert project.write_workflow(read_files("in.parquet")).collect() == table.to_pylist()


def test_row_groups_from_many_workers_make_one_file(project, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "512KB")
    numbers = range(300_000)
    table = pa.table({"n": numbers, "text": [f"row {n} " * 3 for n in numbers], "few": [[str(n % 3)] for n in numbers]})
    pq.write_table(table, project / "in.parquet", row_group_size=10_000)
    assert (
        project.write_workflow(read_files("in.parquet"), PASS_THROUGH_FILTER, write_files("out.parquet"))
        .start_run()
        .wait()
        == 0
    )
    assert pq.read_metadata(project / "out.parquet").num_row_groups > 3
    assert pq.read_table(project / "out.parquet").equals(table)
    assert duckdb.sql(f"SELECT text FROM '{project / 'out.parquet'}' WHERE n = 299999").fetchall() == [
        ("row 299999 " * 3,)
    ]


@pytest.mark.parametrize("stem", ["jan", "mar"])
def test_combined_files_have_the_union_of_their_columns(project, stem):
    project.write(f"in/{stem}.parquet", pa.table({"sku": pa.array([1], pa.int32())}))
    project.write("in/kfeb.parquet", pa.table({"sku": [2], "colour": ["red"]}))
    project.write_workflow(read_files("in", combine="all.parquet", filename_column="file"), write_files("out")).run()
    assert sorted(project.read_output_rows("out/all.parquet"), key=lambda row: row["sku"]) == [
        {"sku": 1, "colour": None, "file": f"{stem}.parquet"},
        {"sku": 2, "colour": "red", "file": "kfeb.parquet"},
    ]


def test_combined_formats_match_columns_case_insensitively(project):
    project.write("in/a.csv", "id,x\n1,a\n")
    project.write("in/b.csv", "Y;ID\nb;2\n")
    project.write("in/c.jsonl", [{"id": 3}])
    project.write_workflow(
        read_files("in", combine="all"),
        filter_action("id > 0"),
        write_files("out.csv"),
        write_files("out.jsonl", "json"),
    ).run()
    assert project.read_text("out.csv") == "id,x,Y\n1,a,\n2,,b\n3,,\n"
    assert [row["id"] for row in project.read_output_rows("out.jsonl")] == [1, 2, 3]


def test_large_integer_is_not_rounded_to_a_common_type(project):
    project.write("in/a.jsonl", [{"x": 1234567890123456789}])
    project.write("in/b.parquet", pa.table({"x": [0.5]}))
    project.write_workflow(read_files("in", combine="all"), write_files("out.parquet")).assert_run_fails(
        "a.jsonl:1", "would be rounded"
    )
    project.write("in.csv", "x,y\n1234567890123456789,\n,0.5\n")
    project.write_workflow(read_files("in.csv"), create_action("derive", fields={"z": "x ?? y"})).assert_run_fails(
        "in.csv:2", "would be rounded"
    )


def test_combined_files_with_incompatible_types_fail(project):
    project.write("in/a.parquet", pa.table({"x": [1]}))
    project.write("in/b.parquet", pa.table({"x": ["one"]}))
    project.write_workflow(read_files("in", combine="all"), write_files("out")).assert_run_fails(
        "a.parquet and b.parquet", 'column "x"', "BIGINT and VARCHAR"
    )


@pytest.mark.parametrize(("extension", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", None)])
@pytest.mark.parametrize("steps", [[], [PASS_THROUGH_FILTER]])
def test_truncated_compressed_file_fails(project, extension, module, steps):
    text = "".join(f'{{"n": {number}}}\n' for number in range(5000)).encode()
    compressed = module.compress(text) if module else pa.compress(text, "zstd", asbytes=True)
    project.write(f"in.jsonl.{extension}", compressed[:-5])
    project.write_workflow(read_files(f"in.jsonl.{extension}"), *steps, write_files("out")).assert_run_fails(
        f"in.jsonl.{extension}", "cut short"
    )
    assert not (project / "out").exists()


@pytest.mark.parametrize("name", ["in.parquet", "in.arrow", "in.xlsx"])
def test_file_with_the_wrong_extension_fails(project, name):
    project.write(name, "id\n1\n")
    project.write_workflow(read_files(name), PASS_THROUGH_FILTER).assert_run_fails(f"{name}: cannot read")


def test_unknown_formats_are_copied_or_read_as_text(project):
    project.write("in/a.md", "\ufeff# Title\r\n")
    project.write("in/logo.png", b"\x89PNG\xff")
    project.write("in/t.csv", "id;x\r\n1;2\r\n")
    project.write_workflow(read_files("in"), write_files("copy")).run()
    assert [(project / "copy" / name).read_bytes() for name in project.list_files("in")] == [
        (project / "in" / name).read_bytes() for name in project.list_files("in")
    ]
    project.write_workflow(read_files("in"), PASS_THROUGH_FILTER, write_files("out")).assert_run_fails(
        "a.md: this kind of file can only be copied"
    )
    project.write_workflow(read_files("in"), filter_action("true", only="*.csv"), write_files("out")).run()
    assert (project.read_text("out/t.csv"), project.list_files("out")) == ("id,x\n1,2\n", project.list_files("in"))
    assert project.write_workflow(read_files("in/*.md", format="text")).collect() == [
        {"path": "a.md", "content": "# Title\r\n"}
    ]
