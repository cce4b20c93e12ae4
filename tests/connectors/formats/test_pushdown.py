"""A pushed predicate or limit skips Parquet row groups and Hive partitions, and changes no result."""

import datetime as dt
import gzip
import io
import json
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from connectors.formats.parquet.thrift import BINARY, decode_struct, encode_struct
from tests.project import create_action, filter_action, read_files, write_files

NAN = float("nan")
DAY = dt.datetime(2031, 3, 1)
DATE_LITERALS = ["'2031-03-01'", "'2031-03-02'", "'2031-03-01T23:30:00+02:00'", "'2031-03-01 00:00:00.000001'"]
TIMESTAMPS = [DAY + dt.timedelta(hours=hours) for hours in (-1, 0, 1, 21, 22, 24, 25)]
STRINGS = ["", "10", "9", "A", "a", "a ", "z" * 300, "é", "😀"]
STRING_LITERALS = ["''", "'9'", "'a'", "'a '", "'zz'", f"'{'z' * 300}'", "'é'"]
# Each has a type, ascending values, and literals to compare them with.
COLUMN_CASES = [
    (pa.int8(), [-128, -1, 0, 1, 127], ["-1", "0", "0.5", "127", "300"]),
    (pa.int64(), [-(2**63), 0, 2**53, 2**53 + 1, 2**63 - 1], ["0", str(2**53), str(2**53 + 1), "9007199254740992.0"]),
    (pa.uint32(), [0, 1, 2**31, 2**32 - 1], ["-1", "1", str(2**31), str(2**32 - 1)]),
    (pa.uint64(), [0, 1, 2**63, 2**64 - 1], ["-1", "1", str(2**63 - 1), "1e19"]),
    (pa.float32(), [-0.0, 0.0, 0.1, NAN, 0.3, float("inf")], ["0", "0.1", "0.3", "1e300"]),
    (pa.float64(), [-1.5, -0.0, NAN, 0.0, 0.1, NAN], ["0", "0.1", "-1.5"]),
    (pa.decimal128(9, 2), [Decimal(text) for text in ("-2.56", "-0.01", "0.10", "1.28", "2.55")], ["0", "0.1", "1.28"]),
    (pa.decimal128(38, 1), [Decimal(number) for number in (-(10**36), 0, 2**62, 2**62 + 1)], ["0", str(2**62)]),
    (pa.string(), STRINGS, STRING_LITERALS),
    (pa.dictionary(pa.int32(), pa.string()), STRINGS, STRING_LITERALS),
    (pa.date32(), [DAY.date() + dt.timedelta(days) for days in (-1, 0, 1, 2)], DATE_LITERALS),
    (pa.timestamp("s"), TIMESTAMPS, DATE_LITERALS),
    (pa.timestamp("ns"), TIMESTAMPS, DATE_LITERALS),
    (pa.timestamp("us", "Asia/Tokyo"), TIMESTAMPS, DATE_LITERALS),
    (pa.time64("us"), [dt.time(hour) for hour in (0, 9, 23)], ["'09:00:00'", "'10:00:00'"]),
]
WRITER_OPTIONS = [
    {},
    {"store_schema": False},
    {"store_decimal_as_integer": True},
    {"use_deprecated_int96_timestamps": True},
    {"write_statistics": ["id"]},
]


def encode_parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def rewrite_footer(content, modify):
    """Return the Parquet file `content` after `modify` has changed its decoded footer."""
    footer_start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    fields = decode_struct(content[footer_start:-8])
    modify(fields)
    footer = encode_struct(fields)
    return content[:footer_start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def get_first_statistics(footer):
    """Return the `Statistics` struct of the first column in the first row group."""
    row_group = footer[4][1][1][0]
    column_chunk = row_group[1][1][1][0]
    return column_chunk[3][1][12][1]


def write_filter_workflow(project, expression, path="in", **options):
    return project.write_workflow(read_files(path, **options), filter_action(expression), write_files("out.parquet"))


def count_scanned_rows(project, *arguments):
    return project.run_with_report(*arguments)["actions"][0]["rows_out"]


def assert_pushdown_keeps_result(project):
    """Run with and without pushdown, compare the outputs, and return the number of rows read with it."""
    results = []
    for arguments in (["--disable-rule", "push_down_filter"], []):
        (project / "out.parquet").unlink(missing_ok=True)
        row_count = count_scanned_rows(project, *arguments)
        table = pq.read_table(project / "out.parquet")
        results.append((table.schema, repr(table.to_pylist())))  # NaN is not equal to itself.
    assert results[0] == results[1], project.read_text("workflow.yaml")
    return row_count


def generate_comparison(rng, literals):
    name = rng.choice(["x", "X"])
    operator = rng.choice(["<", "<=", ">", ">=", "==", "==", "!=", "in"])
    if operator == "in":
        return f"{name} in [{', '.join(rng.sample(literals, 2))}]"
    template = rng.choice(["{0} {1} {2}", "{0} {1} {2}", "{2} {1} {0}", "not ({0} {1} {2})"])
    return template.format(name, operator, rng.choice(literals))


def generate_table(rng, type_, values):
    """Return a table whose column `x` is sorted, with nulls, so that row groups have narrow ranges."""
    cells = [cell for value in values for cell in [value] * rng.randrange(1, 4) + [None] * rng.choice([0, 0, 1, 4])]
    return pa.table({"id": range(len(cells)), "x": pa.array(cells, type_)})


@pytest.mark.parametrize("seed", range(2 * len(COLUMN_CASES)))
def test_random_predicates_give_the_unpushed_parquet_result(project, seed):
    rng = random.Random(seed)
    type_, values, literals = COLUMN_CASES[seed % len(COLUMN_CASES)]
    for _ in range(6):
        options = {"row_group_size": rng.randrange(1, 5), **rng.choice(WRITER_OPTIONS)}
        project.write("in.parquet", encode_parquet(generate_table(rng, type_, values), **options))
        comparisons = [generate_comparison(rng, literals) for _ in range(rng.choice([1, 1, 2]))]
        write_filter_workflow(project, rng.choice([" and ", " and ", " or "]).join(comparisons), "in.parquet")
        assert_pushdown_keeps_result(project)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
@pytest.mark.parametrize("case_index", [0, 6, 8, 10, 13])
def test_random_predicates_give_the_unpushed_hive_result(project, case_index, extension):
    rng = random.Random(case_index)
    type_, values, literals = COLUMN_CASES[case_index]
    project.write("all.parquet", generate_table(rng, type_, [value for value in values if len(str(value)) < 100]))
    project.write_workflow(read_files("all.parquet"), write_files("in", format=extension, partition_by=["x"])).run()
    for _ in range(6):
        write_filter_workflow(project, generate_comparison(rng, literals), combine="all")
        assert_pushdown_keeps_result(project)


@pytest.mark.parametrize(("type_", "values", "literals"), COLUMN_CASES, ids=[str(case[0]) for case in COLUMN_CASES])
def test_statistics_of_each_type_skip_row_groups(project, type_, values, literals):
    project.write("in.parquet", encode_parquet(pa.table({"x": pa.array(values, type_)}), row_group_size=1))
    write_filter_workflow(project, f"x == {literals[1]}", "in.parquet")
    assert assert_pushdown_keeps_result(project) < len(values)


@pytest.mark.parametrize(("name", "group_rows"), [("in.parquet", 10), ("in.parquet.gz", 10), ("in.parquet", 30_000)])
def test_error_after_skipped_row_groups_has_the_row_number_in_the_file(project, name, group_rows):
    ids = range(10 * group_rows)
    table = pa.table({"id": ids, "bucket": [index // group_rows % 4 for index in ids]})
    content = encode_parquet(table, row_group_size=group_rows)
    project.write(name, gzip.compress(content) if name.endswith(".gz") else content)
    assert count_scanned_rows(write_filter_workflow(project, "bucket == 1", name)) == 3 * group_rows
    failing_id = 5 * group_rows + 3
    derive = create_action("derive", fields={"ratio": f"1 / (id - {failing_id})"})
    project.write_workflow(read_files(name), filter_action("bucket == 1"), derive, write_files("out.jsonl"))
    project.assert_run_fails(f"{name}, row {failing_id + 1}")


def test_remote_row_groups_are_skipped(project, s3):
    s3.put_object("in.parquet", encode_parquet(pa.table({"id": range(300_000)}), row_group_size=30_000))
    source = {**read_files(f"{s3.url}/in.parquet"), "connection": "store"}
    project.write_workflow(source, filter_action("id == 70000"), write_files("out.parquet"), connections=s3.connections)
    assert count_scanned_rows(project) == 30_000
    assert project.read_output_rows("out.parquet") == [{"id": 70_000}]


def test_row_groups_written_by_duckdb_and_by_runner_are_skipped(project):
    query = "SELECT printf('%06d', range) AS code FROM range(6144)"
    duckdb.sql(f"COPY ({query}) TO '{project / 'in.parquet'}' (ROW_GROUP_SIZE 2048)")
    assert assert_pushdown_keeps_result(write_filter_workflow(project, "code < '000100'", "in.parquet")) == 2048
    (project / "out.parquet").rename(project / "in.parquet")
    assert assert_pushdown_keeps_result(write_filter_workflow(project, "code == 'a'", "in.parquet")) == 0


def test_pandas_range_index_counts_skipped_rows(project):
    index = {"kind": "range", "name": "order_id", "start": 100, "stop": 104, "step": 1}
    table = pa.table({"n": [1, 2, 3, 4]}, metadata={"pandas": json.dumps({"index_columns": [index], "columns": []})})
    project.write("in.parquet", encode_parquet(table, row_group_size=1))
    assert count_scanned_rows(write_filter_workflow(project, "n in [2, 4] and order_id > 0", "in.parquet")) == 2
    assert project.read_output_rows("out.parquet") == [{"n": 2, "order_id": 101}, {"n": 4, "order_id": 103}]


@pytest.mark.parametrize("maximum", [b"ab", b"ac", "abé".encode()[:-1]])
def test_truncated_string_statistics_skip_no_matching_row(project, maximum):
    def truncate_maximum(footer):
        get_first_statistics(footer)[5] = (BINARY, maximum)

    project.write("in.parquet", rewrite_footer(encode_parquet(pa.table({"x": ["a", "abé"]})), truncate_maximum))
    assert assert_pushdown_keeps_result(write_filter_workflow(project, "x == 'abé'", "in.parquet")) == 2


@pytest.mark.parametrize(
    ("values", "minimum", "maximum", "expression"),
    [
        (pa.array(["aé", "az", "b"]), "aé".encode(), b"b", "x == 'az'"),
        (pa.array([128, 127, 256], pa.decimal128(4, 0)), b"\x00\x80", b"\x01\x00", "x == 127"),
    ],
)
def test_legacy_statistics_in_signed_byte_order_are_ignored(project, values, minimum, maximum, expression):
    def write_legacy_statistics(footer):
        del footer[7]  # column_orders
        statistics = get_first_statistics(footer)
        statistics.clear()
        statistics.update({1: (BINARY, maximum), 2: (BINARY, minimum)})

    project.write("in.parquet", rewrite_footer(encode_parquet(pa.table({"x": values})), write_legacy_statistics))
    assert assert_pushdown_keeps_result(write_filter_workflow(project, expression, "in.parquet")) == 3


@pytest.mark.parametrize("expression", ["id == 1", "ID == 2"])
def test_columns_that_differ_by_letter_case_use_their_own_statistics(project, expression):
    project.write("in.parquet", pa.table({"ID": [2], "id": [1]}))
    assert assert_pushdown_keeps_result(write_filter_workflow(project, expression, "in.parquet")) == 1


def test_filename_column_is_not_tested_against_a_stored_column(project):
    project.write("in.parquet", pa.table({"FILE": ["other"]}))
    write_filter_workflow(project, "file == 'in.parquet'", "in.parquet", filename_column="file")
    assert assert_pushdown_keeps_result(project) == 1


def test_type_error_is_reported_although_no_row_group_matches(project):
    project.write("in.parquet", pa.table({"id": [1]}))
    write_filter_workflow(project, "id > 'text'", "in.parquet").assert_run_fails("cannot take number and string")


def test_column_that_only_skipped_row_groups_have_is_not_reported_missing(project):
    project.write("in/new.parquet", pa.table({"id": [2], "score": [5]}))
    project.write("in/old.parquet", pa.table({"id": [1]}))
    assert_pushdown_keeps_result(write_filter_workflow(project, "score > 9", combine="all"))


def test_preview_reads_only_the_row_groups_within_its_limit(project):
    content = bytearray(encode_parquet(pa.table({"id": range(100)}), row_group_size=50, use_dictionary=False))
    page_offset = pq.read_metadata(io.BytesIO(content)).row_group(1).column(0).data_page_offset
    content[page_offset : page_offset + 20] = b"\xff" * 20
    project.write("in.parquet", bytes(content))
    project.write_workflow(read_files("in.parquet"))
    assert len(project.run_command("preview", project.file, "--limit", 3, "--jsonl").stdout.splitlines()) == 3
    write_filter_workflow(project, "id >= 0", "in.parquet").assert_run_fails("cannot read the file as Parquet")


def write_partition(project, path, **columns):
    if path.endswith(".csv"):
        project.write(path, f"{','.join(columns)}\n{','.join(map(str, columns.values()))}\n")
    else:
        project.write(path, pa.table({name: [value] for name, value in columns.items()}))


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_corrupt_file_in_a_skipped_partition_is_not_opened(project, extension):
    write_partition(project, f"in/day=2/a.{extension}", id=7)
    for day in ("1", "3", "__HIVE_DEFAULT_PARTITION__"):
        project.write(f"in/day={day}/a.{extension}", bytes(20))
    write_filter_workflow(project, "DAY == 2", combine="all").run()
    assert project.read_output_rows("out.parquet") == [{"id": 7, "day": 2}]
    assert "day=1/a." in project.run("--disable-rule", "push_down_filter", code=1)


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_columns_are_known_when_every_partition_is_skipped(project, extension):
    for day in (1, 2):
        write_partition(project, f"in/day={day}/a.{extension}", id=day)
    assert assert_pushdown_keeps_result(write_filter_workflow(project, "day > 5", combine="all")) == 0
    assert pq.read_schema(project / "out.parquet").names == ["id", "day"]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
@pytest.mark.parametrize("stored_name", ["day", "Day"])
def test_stored_column_has_precedence_over_its_directory(project, extension, stored_name):
    for directory_day, stored_day in ((1, 2), (2, 1)):
        write_partition(project, f"in/day={directory_day}/a.{extension}", id=directory_day, **{stored_name: stored_day})
    write_filter_workflow(project, "day == 2", combine="all").run()
    assert project.read_output_rows("out.parquet") == [{"id": 1, stored_name: 2}]


def test_json_key_in_one_record_has_precedence_over_its_directory(project):
    project.write("in/day=1/a.jsonl", [{"id": 1}, {"id": 2, "day": 2}])
    project.write("in/day=2/a.jsonl", [{"id": 3}])
    write_filter_workflow(project, "day == 2", combine="all").run()
    assert [row["id"] for row in project.read_output_rows("out.parquet")] == [2, 3]


def test_rejects_include_records_of_partitions_that_cannot_match(project):
    project.write("in/day=1/a.csv", "id,n\n1\n")
    project.write("in/day=2/a.csv", "id,n\n2,2\n")
    write_filter_workflow(project, "day == 2", combine="all", rejects={"path": "rejects.jsonl"}).run()
    assert [row["place"] for row in project.read_output_rows("rejects.jsonl")] == ["day=1/a.csv:2"]


def test_field_that_only_a_skipped_partition_has_is_not_reported_missing(project):
    project.write("in/y=1/a.csv", "id\n1\n")
    project.write("in/y=2/a.csv", "id,b\n2,x\n")
    source = read_files("in", combine="all")
    project.write_workflow(source, filter_action("y == 1 and b == nil"), write_files("out.csv")).run()
    assert project.read_output_rows("out.csv") == [{"id": "1", "y": "1", "b": ""}]
    project.write_workflow(source, filter_action("y == 1 and c == nil")).assert_run_fails('no row has the field "c"')
