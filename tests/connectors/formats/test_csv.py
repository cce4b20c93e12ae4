import csv
import datetime as dt
import io
import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import PASS_THROUGH_FILTER, create_action, filter_action, read_files, write_database, write_files

STANDARD_CSV = 'id,name,amount,day\n1,"Ann, B",1234.5,2031-03-01\n2,Zoë,,2031-12-31\n3,Cy,7,\n'
EXPECTED_ROWS = [
    {"id": 1, "name": "Ann, B", "amount": 1234.5, "day": dt.date(2031, 3, 1)},
    {"id": 2, "name": "Zoë", "amount": None, "day": dt.date(2031, 12, 31)},
    {"id": 3, "name": "Cy", "amount": 7.0, "day": None},
]


def format_csv(line_terminator="\n", **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator=line_terminator, **dialect).writerows(csv.reader(io.StringIO(STANDARD_CSV)))
    return buffer.getvalue()


def convert_to_parquet(project, content, name="in.csv", **options):
    project.write(name, content)
    stderr = project.write_workflow(
        read_files(name, **options), create_action("select", fields="id,name,amount,day"), write_files("out.parquet")
    ).run()
    return project.read_output_rows("out.parquet"), stderr


@pytest.mark.parametrize(
    "content",
    [
        STANDARD_CSV.rstrip("\n"),
        STANDARD_CSV.encode("utf-8-sig"),
        STANDARD_CSV.encode("utf-16"),
        b"\xfe\xff" + STANDARD_CSV.encode("utf-16-be"),
        format_csv("\r\n"),
        format_csv("\r"),
        STANDARD_CSV.replace("\n", "\r\n", 2),
        format_csv(delimiter=";"),
        format_csv(delimiter="\t"),
        format_csv(delimiter="|"),
        format_csv(quoting=csv.QUOTE_ALL),
        format_csv("\r\n", delimiter=";", quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
        'id, name, amount, day\n1, "Ann, B", 1234.5, 2031-03-01\n2, Zoë, , 2031-12-31\n3, Cy, 7, \n',
        STANDARD_CSV.replace("1234.5", "  1234.5 ").replace(",7,", ",   7,"),
        "\n\n" + STANDARD_CSV.replace("\n", "\n\n") + "  \n",
        ",,,\n" + STANDARD_CSV.replace("\n3", "\n,,,\n3") + ",,,\n,,\n",
        STANDARD_CSV.replace("\n", ",\n"),
        STANDARD_CSV.replace("id,name,amount,day", " ID,Name ,AMOUNT,Day"),
        "sep=;\n" + format_csv(delimiter=";"),
    ],
)
def test_common_dialects_give_the_same_rows(project, any_block_size, content):
    assert convert_to_parquet(project, content, "odd [1] directory/IN.CSV")[0] == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (STANDARD_CSV.encode("cp1252"), 'in.csv:3: the text is not UTF-8. Set "encoding"', {"encoding": "cp1252"}),
        (STANDARD_CSV.encode("utf-16-le"), "utf-16-le", {"encoding": "utf-16-le"}),
        (
            STANDARD_CSV.replace("name", "id", 1),
            'repeats the name "id"',
            {"header": ["id", "name", "amount", "day"], "skip_rows": 1},
        ),
        (
            STANDARD_CSV.replace("\n3", "\nid,name,amount,day\n3"),
            "in.csv:4: the header is repeated",
            {"rejects": {"path": "bad.jsonl"}},
        ),
    ],
)
def test_ambiguous_file_fails_and_names_the_option_to_set(project, content, message, options):
    project.write("in.csv", content)
    project.write_workflow(read_files("in.csv"), PASS_THROUGH_FILTER, write_files("out.parquet")).assert_run_fails(
        message
    )
    assert convert_to_parquet(project, content, **options)[0] == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (
            format_csv(delimiter=";").replace("1234.5", "1234,5"),
            'in.csv:2: column "amount" stays text because of "1234,5"',
            {"decimal": ","},
        ),
        (
            format_csv(delimiter=";").replace("1234.5", "1.234,5"),
            '"decimal" and "thousands"',
            {"decimal": ",", "thousands": "."},
        ),
        (STANDARD_CSV.replace("1234.5", '"1,234.5"'), '"thousands"', {"thousands": ","}),
        (
            STANDARD_CSV.replace("2031-03-01", "01/03/2031").replace("2031-12-31", "31/12/2031"),
            '"date_format"',
            {"date_format": "%d/%m/%Y"},
        ),
        (
            STANDARD_CSV.replace("Zoë,", "Zoë,NA"),
            'in.csv:3: column "amount" stays text because of "NA"',
            {"null_values": ["NA"]},
        ),
    ],
)
def test_other_number_and_date_formats_stay_text_with_a_warning(project, any_block_size, content, message, options):
    rows, stderr = convert_to_parquet(project, content)
    assert len(rows) == 3
    assert message in stderr
    rows, stderr = convert_to_parquet(project, content, **options)
    assert rows == EXPECTED_ROWS
    assert "warning" not in stderr


def test_equally_likely_delimiters_fail_the_run(project):
    project.write("in.csv", "a,b;c\n1,2;3\n")
    project.write_workflow(read_files("in.csv"), PASS_THROUGH_FILTER).assert_run_fails("""'delimiter: ";"'""")
    assert project.write_workflow(read_files("in.csv", delimiter=";")).collect() == [{"a,b": "1,2", "c": 3}]


def test_date_format_applies_only_to_date_columns(project):
    project.write("in.csv", "day,order\n20310201,100234\n20301225,100315\n")
    project.write_workflow(read_files("in.csv", date_format="%Y%m%d"), filter_action("day >= '2031-01-01'"))
    assert project.collect() == [{"day": dt.date(2031, 2, 1), "order": 100234}]


def test_only_delimiter_only_rows_are_skipped(project, any_block_size):
    project.write("in.csv", "a,b\n1,2\n, \n" + f"3,{'x' * 70}\n" * 2 + ',\n"",""\n')
    assert (
        "in.csv:6: skipped 1 rows"
        in project.write_workflow(
            read_files("in.csv"), create_action("select", fields="a"), write_files("out.jsonl")
        ).run()
    )
    assert len(project.read_output_rows("out.jsonl")) == 5


def test_row_equal_to_the_header_round_trips(project):
    project.write("in.jsonl", [{"q": "q", "a": "a"}])
    project.write_workflow(read_files("in.jsonl"), write_files("out.csv")).run()
    assert project.write_workflow(read_files("out.csv")).collect() == [{"q": "q", "a": "a"}]


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
def test_concatenated_small_files_keep_error_locations(project, extension):
    for number in range(5):
        value = '"x"' if number == 3 else number
        project.write(
            f"in/{number}.{extension}",
            f"a,b\n1,1\n\n{value},1" if extension == "csv" else f'{{"a": 1}}\n\n\n{{"a": {value}}}',
        )
    assert len(project.write_workflow(read_files("in", combine="all")).collect()) == 10
    project.write_workflow(read_files("in", combine="all"), filter_action("a >= 0")).assert_run_fails(
        f"3.{extension}:4"
    )
    project.write(f"in/2.{extension}", project.read_text(f"in/2.{extension}") + "\noops")
    project.assert_run_fails(f"2.{extension}:5")


def test_headerless_file_gets_numbered_column_names(project):
    project.write("in.tsv", "1\t a,b\n2\t c\n")
    assert project.write_workflow(read_files("in.tsv", header=False)).collect()[0] == {"column1": 1, "column2": " a,b"}


def test_leading_zeros_are_text_in_every_sink(project, sqlite):
    project.write("in.csv", "branch,qty\n00420,1\n31337,2\n")
    sinks = (write_files(f"out.{extension}", extension) for extension in ("jsonl", "parquet", "csv"))
    project.write_workflow(
        read_files("in.csv"), PASS_THROUGH_FILTER, *sinks, write_database(sqlite.url, table="t")
    ).run()
    assert (
        project.read_output_rows("out.jsonl")
        == project.read_output_rows("out.parquet")
        == [{"branch": "00420", "qty": 1}, {"branch": "31337", "qty": 2}]
    )
    assert project.read_text("out.csv") == project.read_text("in.csv")
    assert sqlite.read_rows("t") == [("00420", 1), ("31337", 2)]


def test_columns_widen_for_the_last_row(project, monkeypatch):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "64KB")
    project.write("in.csv", "kg,code,day\n" + "4,15,2031-03-01\n" * 50_000 + "4.6,015,2031-03-01 18:45:00\n")
    project.write_workflow(read_files("in.csv"), write_files("out.parquet")).run()
    first_row = {"kg": 4.0, "code": "15", "day": dt.datetime(2031, 3, 1)}
    assert project.read_output_rows("out.parquet") == [first_row] * 50_000 + [
        {"kg": 4.6, "code": "015", "day": dt.datetime(2031, 3, 1, 18, 45)}
    ]


def test_single_column_file_is_not_split_at_a_later_delimiter(project):
    project.write("in.csv", "remark\nfine\nalso fine\nleft;right\n")
    assert project.write_workflow(read_files("in.csv")).collect() == [
        {"remark": text} for text in ("fine", "also fine", "left;right")
    ]


def test_row_with_extra_field_fails_or_is_rejected(project, any_block_size):
    project.write("in.csv", 'id,label\n1,"  padded  "\n2,nuts,bolts\n')
    project.write_workflow(
        read_files("in.csv"), create_action("select", fields="id"), write_files("out")
    ).assert_run_fails("in.csv:3", "2 fields expected, 3 found")
    report = project.write_workflow(
        read_files("in.csv", rejects={"path": "bad.jsonl", "max": 1}), write_files("out.jsonl")
    ).run_with_report()
    assert project.read_output_rows("out.jsonl") == [{"id": 1, "label": "  padded  "}]
    assert [(row["place"], row["text"]) for row in project.read_output_rows("bad.jsonl")] == [
        ("in.csv:3", "2,nuts,bolts")
    ]
    assert [report["actions"][0][name] for name in ("rows_in", "rows_out", "rows_rejected")] == [2, 1, 1]
    project.write_workflow(
        read_files("in.csv", rejects={"path": "more.jsonl", "max": "10%"}), write_files("out2.jsonl")
    ).assert_run_fails("more than 10%", "in.csv:3")
    assert not (project / "more.jsonl").exists()


@pytest.mark.parametrize("bad", ['9,"x"y', '9,"never closed', "9"])
def test_malformed_records_are_found_at_their_line(project, any_block_size, bad):
    project.write("in.csv", "id,text\n" + '1,"two\nlines"\n\n' * 20 + f"{bad}\n2,b\n")
    project.write_workflow(read_files("in.csv"), PASS_THROUGH_FILTER).assert_run_fails("in.csv:62:")


def test_only_unquoted_empty_cell_is_null(project):
    project.write("in.csv", 'id,word\n1,null\n2,NA\n3,None\n4,nan\n5,\n6,""\n')
    assert [row["word"] for row in project.write_workflow(read_files("in.csv")).collect()] == [
        "null",
        "NA",
        "None",
        "nan",
        None,
        "",
    ]


def test_pinned_columns_match_by_name_and_never_round(project):
    project.write("in.csv", "height,width\n10,99\n")
    assert project.write_workflow(
        read_files("in.csv", columns={"width": "INTEGER", "height": "INTEGER"})
    ).collect() == [{"height": 10, "width": 99}]
    project.write("in.csv", "a,b\n1,1.23\n0x10,1.239\n3,4\n")
    project.write_workflow(read_files("in.csv", columns={"a": "BIGINT"})).assert_run_fails(
        "in.csv:3", 'column "a"', "0x10"
    )
    project.write_workflow(read_files("in.csv", columns={"b": "DECIMAL(5,2)"})).assert_run_fails("in.csv:3", "1.239")
    project.write_workflow(read_files("in.csv", columns={"bb": "DOUBLE"})).assert_run_fails('Did you mean "b"?')
    project.write_workflow(
        read_files("in.csv", columns={"a": "BIGINT"}, rejects={"path": "bad.jsonl"}), write_files("out.csv")
    ).run()
    assert project.read_text("out.csv") == "a,b\n1,1.23\n3,4\n"
    assert project.read_output_rows("bad.jsonl")[0]["place"] == "in.csv:3"


@pytest.mark.parametrize(
    ("cells", "type_", "last_value"),
    [
        (["1", "9223372036854775807"], pa.int64(), 2**63 - 1),
        (["1", "9223372036854775808"], pa.decimal128(38, 0), Decimal(2**63)),
        (["0.5", "1234567890123456789"], pa.decimal128(38, 1), Decimal(1234567890123456789)),
        (["1", "0.30000000000000004"], pa.float64(), 0.1 + 0.2),
        (["1e-7", "1.10"], pa.float64(), 1.1),
        (["1", "0.1234567890123456789012"], pa.decimal128(38, 22), Decimal("0.1234567890123456789012")),
        (["1", "340282366920938463463374607431768211457"], pa.string(), "340282366920938463463374607431768211457"),
        (["1", "1e400"], pa.string(), "1e400"),
        (["1", "+4912345"], pa.string(), "+4912345"),
        (["true", "False"], pa.bool_(), False),
        (["true", "1"], pa.string(), "1"),
        (["2031-03-01", "2031-02-30"], pa.string(), "2031-02-30"),
        (
            ["2031-03-01T00:00:00Z", "2031-03-01 02:00:00+02:00"],
            pa.timestamp("us", "UTC"),
            dt.datetime(2031, 3, 1, tzinfo=dt.UTC),
        ),
        (["2031-03-01T00:00:00Z", "2031-03-01 02:00:00"], pa.string(), "2031-03-01 02:00:00"),
        (["2031-03-01 00:00:00.000000001", "2031-03-01"], pa.timestamp("ns"), dt.datetime(2031, 3, 1)),
        (["", ""], pa.string(), None),
    ],
)
def test_inferred_type_represents_every_cell(project, any_block_size, cells, type_, last_value):
    project.write("in.csv", "x,pad\n" + "".join(f"{cell},{'p' * 70}\n" for cell in cells))
    project.write_workflow(read_files("in.csv"), write_files("out.parquet")).run()
    column = pq.read_table(project / "out.parquet")["x"]
    assert (column.type, column[-1].as_py()) == (type_, last_value)


def test_csv_spectrum_files_give_their_expected_rows(project, data):
    files = sorted((data / "csv-spectrum/csvs").iterdir())
    assert len(files) == 11
    for file in files:
        expected = json.loads((data / f"csv-spectrum/json/{file.stem}.json").read_text())
        if "crlf" in file.stem:  # These copies have lost their carriage returns.
            file = project.write(file.name, file.read_text().replace("\n", "\r\n"))
        assert (
            project.write_workflow(read_files(file, columns=dict.fromkeys(expected[0], "VARCHAR"))).collect()
            == expected
        )


@pytest.mark.parametrize("seed", range(30))
def test_random_cells_round_trip_at_any_block_size(project, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", str(rng.choice([16, 50, 300, 20_000])))
    fragments = ['"', '""', ",", "\n", "\r\n", " ", "a", "é", "5", ";", "x" * rng.choice([1, 1, 9000])]
    rows = [[str(number)] + ["".join(rng.choices(fragments, k=rng.randrange(5))) for _ in "ab"] for number in range(60)]

    def quote_cell(text):  # A quote in the middle of a cell needs no quoting.
        return '"' + text.replace('"', '""') + '"' if text[:1] == '"' or set(text) & set(",\r\n") else text

    project.write(
        "in.csv", "n,a,b\n" + "".join(",".join(map(quote_cell, row)) + rng.choice(["\n", "\r\n"]) for row in rows)
    )
    project.write_workflow(read_files("in.csv"), filter_action("n >= 0"), write_files("out.csv")).run()
    assert [list(row.values()) for row in project.read_output_rows("out.csv")] == rows


def test_skip_rows_auto_handles_a_title_in_only_some_files(project):
    project.write("in/a.csv", "id;n\n1;10\n2;20\n3;30\n")
    project.write("in/b.csv", "Report\n\nid;n\n4;40\n5;50\n")
    project.write_workflow(read_files("in", skip_rows=2), write_files("out", format="jsonl")).assert_run_fails(
        "a.csv:1", "skip_rows: auto"
    )
    stderr = project.write_workflow(read_files("in", skip_rows="auto"), write_files("out", format="jsonl")).run()
    assert "b.csv:1: skipped a title on line 1" in stderr
    assert project.read_output_rows("out/*") == [{"id": n, "n": 10 * n} for n in range(1, 6)]


def test_ambiguous_decimal_point_fails_until_configured(project):
    project.write("in.csv", "id;n\n1;2.500\n2;100\n")
    project.write_workflow(read_files("in.csv"), write_files("out.jsonl")).assert_run_fails(
        "in.csv:2", "decimal", "thousands"
    )
    for options, expected in (({"thousands": "."}, 2500), ({"decimal": "."}, 2.5)):
        assert "warning" not in project.write_workflow(read_files("in.csv", **options), write_files("out.jsonl")).run()
        assert project.read_output_rows("out.jsonl")[0]["n"] == expected


def test_combined_files_warn_about_missing_columns(project, sqlite):
    project.write("in/a.csv", "id,x\n1,2\n")
    project.write("in/b.csv", "ID,y\n3,4\n")
    for sink_action in (write_files("out.parquet"), write_database(sqlite.url)):
        stderr = project.write_workflow(read_files("in", combine="all.csv"), sink_action).run()
        assert 'b.csv has no column "x"' in stderr and 'a.csv has no column "y"' in stderr
        assert stderr.count("warning") == 2


def test_byte_order_mark_in_a_cell_is_preserved(project, any_block_size):
    project.write("in.csv", "a\n" + "\ufeffx\n" * 40)
    assert project.write_workflow(read_files("in.csv")).collect() == [{"a": "\ufeffx"}] * 40


def test_sign_does_not_count_toward_decimal_precision(project, any_block_size):
    cells = ["-12345678901234"] * 20 + ["0.123456789012345678901234"]
    project.write("in.csv", "\n".join(["n", *cells]))
    assert [row["n"] for row in project.write_workflow(read_files("in.csv")).collect()] == list(map(Decimal, cells))


@pytest.mark.parametrize(("precision", "scale"), [(38, 18), (38, 2), (20, 10), (5, 5)])
def test_decimal_overflow_fails_the_run(project, precision, scale):
    project.write_workflow(
        read_files("in.csv", columns={"n": f"DECIMAL({precision},{scale})"}), write_files("out.parquet")
    )
    for digits in range(1, 39):
        project.write("in.csv", f"n\n{4 * 10 ** (digits - 1)}\n")
        if digits > precision - scale:
            project.assert_run_fails("in.csv:2", "does not fit")
        else:
            project.run()
            assert project.read_output_rows("out.parquet") == [{"n": 4 * 10 ** (digits - 1)}]


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
def test_explicit_utf8_encoding_gives_the_default_result(project, any_block_size, byte_order_mark):
    content = byte_order_mark + "id,name\n" + "".join(f"{number},{'é' * 20_000}\n" for number in range(30))
    project.write("in.csv", content)
    expected_rows = project.write_workflow(read_files("in.csv")).collect()
    assert project.write_workflow(read_files("in.csv", encoding="utf-8")).collect() == expected_rows
    assert list(expected_rows[0]) == ["id", "name"]
