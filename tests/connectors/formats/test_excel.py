import datetime as dt
import gzip
import io
import random
import re
import zipfile

import openpyxl
import pytest

import runner
from tests.project import PASS_THROUGH_FILTER, create_action, create_sql_action, read_files, write_files
from tests.workbooks import (
    MAIN_NAMESPACE,
    RELATIONSHIPS_NAMESPACE,
    SHEET_PATH,
    Formatted,
    build_parts,
    build_with_openpyxl,
    build_with_xlsxwriter,
    unzip_parts,
    zip_parts,
)

WRITERS = [build_with_openpyxl, build_with_xlsxwriter]
TABLE = [["sku", "version", "qty"], ["A", "1.10", 1], ["B", "1.1", 2], ["C", "2", 3]]
TABLE_ROWS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]


def prepare_workflow(project, workbook, **config):
    project.write("in.xlsx", workbook)
    return project.write_workflow(read_files("in.xlsx", **config), write_files("out.parquet"))


def read_rows(project, workbook, **config):
    prepare_workflow(project, workbook, **config).run()
    return project.read_output_rows("out.parquet")


def read_texts(project, workbook, **config):
    """Return the text of each cell of the column `x`."""
    return [row["x"] for row in read_rows(project, workbook, columns={"x": "VARCHAR"}, **config)]


def build_column(*cells_xml, **settings):
    """Return a workbook whose only column is named `x`."""
    cells_xml = ('<c t="inlineStr"><is><t>x</t></is></c>', *cells_xml)
    return zip_parts(build_parts("".join(f"<row>{cell}</row>" for cell in cells_xml), **settings))


# Values


@pytest.mark.parametrize("build_workbook", WRITERS)
def test_cells_are_typed_and_a_column_of_text_cells_stays_text(project, any_block_size, build_workbook):
    rows = [
        ["zip", "version", "mixed", "x", "day", "ok"],
        ["00420", "1.10", "7", 0.1, dt.date(2031, 3, 1), True],
        [],
        ['a,"b"', "1.1", 8, None, None, False],
    ]
    assert read_rows(project, build_workbook(Data=rows, Empty=[])) == [
        {"zip": "00420", "version": "1.10", "mixed": 7, "x": 0.1, "day": dt.date(2031, 3, 1), "ok": True},
        {"zip": 'a,"b"', "version": "1.1", "mixed": 8, "x": None, "day": None, "ok": False},
    ]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (501, "00000", "00501"),
        (0, "00000", "00000"),
        (1234567, "00000", "1234567"),
        (501.5, "00000", "501.5"),
        (-501, "00000", "-501"),
        (12345678, "000-00-0000", "012-34-5678"),
        (5011234, r"00000\-0000", "00501-1234"),
        (42, '"INV-"0000;[Red]0', "INV-0042"),
        (42, "[$-409]##000_)", "042"),
        (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
        (501, "[<=99999]00000;00000-0000", "00501"),
        (5011234, "[<=99999]00000;00000-0000", "00501-1234"),
        *((5, code, "5") for code in ("0", "#,##0", "00.00", "00%", "00E+00", '0" days"', "[$€-407]00", "[Red]0", "@")),
        (1.5625, "[h]:mm:ss", "37:30:00"),
        (-1 / 48, "[h]:mm:ss", "-00:30:00"),
        (-1 / 48, "h:mm", "-00:30:00"),
        (30 / 24 + 5 / 1440, "[HH]:MM", "30:05:00"),
        (1.25 / 86400, "[mm]:ss.00", "00:00:01.250000"),
        (0, "h:mm", "00:00:00"),
        (0.75, "h:mm AM/PM", "18:00:00"),
        (47908, "d-mmm-yy", "2031-03-01"),
        (47908.5, "yyyy-mm-dd", "2031-03-01 12:00:00"),
        (47908 + 0.25 / 86400, "[$-409]m/d/yy h:mm;@", "2031-03-01 00:00:00.250000"),
        (47908.9999999999, "yyyy-mm-dd", "2031-03-02"),
        (1, "yyyy-mm-dd", "1900-01-01"),
        (61, "yyyy-mm-dd", "1900-03-01"),
        (-1, "yyyy-mm-dd", "1899-12-29"),
        (2958465, "yyyy-mm-dd", "9999-12-31"),
    ],
)
def test_number_format_determines_the_text(project, value, number_format, expected):
    assert read_texts(project, build_with_xlsxwriter(Data=[["x"], [Formatted(value, number_format)]])) == [expected]


def test_numbers_keep_their_full_precision(project):
    texts = {
        "0.10000000000000001": "0.1",
        "0.30000000000000004": "0.30000000000000004",
        "7.0": "7",
        "-0": "0",
        " 1E3 ": "1000",
        "1.0000000000000001E-5": "1e-05",
        "12345678901.5": "12345678901.5",
        "1E+20": "1e+20",
        "12345678901234567891": "12345678901234567891",
    }
    assert read_texts(project, build_column(*(f"<c><v>{stored}</v></c>" for stored in texts))) == [*texts.values()]


def test_dates_in_the_1904_system_and_in_built_in_formats(project):
    cells = ['<c s="1"><v>1</v></c>', '<c s="2"><v>46446</v></c>', '<c s="3"><v>1.5</v></c>', '<c s="9"><v>5</v></c>']
    workbook = build_column(*cells, format_ids=(14, 31, 46), workbook_xml='<workbookPr date1904="true"/>')
    assert read_texts(project, workbook) == ["1904-01-02", "2031-03-01", "36:00:00", "5"]


def test_dates_stored_as_iso_8601(project):
    texts = {
        "2031-03-01": "2031-03-01",
        "2031-03-01T00:00:00Z": "2031-03-01",
        "2031-03-01T10:29:59.9999999999984": "2031-03-01 10:30:00",
        "12:30:00.000": "12:30:00",
        "PT30H5M": "30:05:00",
    }
    workbook = build_column(*(f'<c t="d"><v>{stored}</v></c>' for stored in texts))
    assert read_texts(project, workbook) == [*texts.values()]


def test_escapes_rich_text_and_phonetic_runs(project, any_block_size):
    texts = {
        "<t>one_x000D_\r\ntwo</t>": "one\r\ntwo",
        "<t>_x005F_x000D_ _xD83D__xDE00_ _xD83D_ _x12_</t>": "_x000D_ 😀 _xD83D_ _x12_",
        "<t>&amp;lt; &lt;&#233;&#xE9;&#13;&quot;> x</t>": '&lt; <éé\r"> x',
        '<r><rPr><b/><color rgb="FF0000"/></rPr><t xml:space="preserve"> a </t></r><r><t/></r><r><t>b</t></r>': " a b",
        '<t>東京</t><rPh sb="0" eb="2"><t>トウキョウ</t></rPh><phoneticPr fontId="1"/>': "東京",
        "<t/>": None,
        "<t>a<![CDATA[</row><row> & <!-- b -->]]><!-- <t>c</t> <si> -->d</t>": "a</row><row> & <!-- b -->d",
    }
    inline_cells = [f'<c t="inlineStr"><is>{xml}</is></c>' for xml in texts]
    shared_cells = [f'<c t="s"><v>{index}</v></c>' for index in range(len(texts))]
    workbook = build_column(*inline_cells, *shared_cells, strings_xml="".join(f"<si>{xml}</si>" for xml in texts))
    assert read_texts(project, workbook) == [*texts.values()] * 2


def test_saved_formula_results_and_error_cells_are_read(project):
    cells = [
        "<c><f>1-1</f><v>0</v></c>",
        '<c t="str"><f>""</f><v></v></c>',
        '<c t="str"><f t="shared" si="0"/><v>a</v></c>',
        '<c t="e"><f>1/0</f><v>#DIV/0!</v></c>',
        '<c t="b"><f>1&lt;2</f><v>1</v></c>',
    ]
    assert read_texts(project, build_column(*cells)) == ["0", None, "a", "#DIV/0!", "true"]


@pytest.mark.parametrize("build_workbook", WRITERS)
@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("=C2*2", "the formula in C5 has no saved value"),
        (Formatted(20240131, "yyyy-mm-dd"), "C5 has a date or time format, but 20240131 is out of its range"),
        (Formatted(-1e30, "[h]:mm"), "C5 has a date or time format"),
    ],
)
def test_invalid_cell_fails_unless_its_row_is_rejected_or_skipped(project, build_workbook, value, message):
    workbook = build_workbook(Data=[*TABLE, ["D", "3", value]])
    prepare_workflow(project, workbook).assert_run_fails(f"in.xlsx:5: {message}")
    assert not (project / "out.parquet").exists()
    assert read_rows(project, workbook, skip_footer=1) == TABLE_ROWS
    assert read_rows(project, workbook, rejects={"path": "rejects.jsonl"}) == TABLE_ROWS
    (record,) = project.read_output_rows("rejects.jsonl")
    assert (record["place"], record["text"][:4]) == ("in.xlsx:5", "D,3,")


def test_uncalculated_formula_fails_in_the_header_but_not_in_a_title(project):
    assert read_rows(project, build_with_xlsxwriter(Data=[["=TODAY()"], [], *TABLE]), skip_rows=2) == TABLE_ROWS
    prepare_workflow(project, build_with_xlsxwriter(Data=[["a", "=1"], ["b", 2]]), header=True)
    project.assert_run_fails("the formula in B1")


def test_source_options_apply_to_cells(project):
    workbook = build_with_xlsxwriter(Data=[["x", "day"], ["1,5", "01.03.2031"], [2.25, "NA"]])
    assert read_rows(project, workbook, decimal=",", date_format="%d.%m.%Y", null_values="NA") == [
        {"x": 1.5, "day": dt.date(2031, 3, 1)},
        {"x": 2.25, "day": None},
    ]


# Layout


@pytest.mark.parametrize("title", [[["Report\nof March"], []], [[None, "Report"], [dt.date(2031, 3, 1)], []]])
def test_title_is_skipped_and_locations_are_row_numbers(project, any_block_size, title):
    workbook = build_with_xlsxwriter(Data=[*title, *TABLE])
    assert "skipped a title" in prepare_workflow(project, workbook).run()
    assert project.read_output_rows("out.parquet") == TABLE_ROWS
    assert read_rows(project, workbook, skip_rows=len(title)) == TABLE_ROWS
    project.write_workflow(read_files("in.xlsx"), create_action("derive", fields={"z": "1 / (qty - 2)"}))
    project.assert_run_fails(f"in.xlsx:{len(title) + 3}")


def test_sheet_without_a_header_fails_until_header_is_set(project):
    workbook = build_with_xlsxwriter(Data=TABLE[1:])
    prepare_workflow(project, workbook).assert_run_fails('"header: false"')
    assert [list(row.values()) for row in read_rows(project, workbook, header=False)] == TABLE[1:]
    assert read_rows(project, workbook, header=TABLE[0]) == TABLE_ROWS
    prepare_workflow(project, workbook, header=[*TABLE[0], "d"]).assert_run_fails("4 names", "only 3 columns")
    prepare_workflow(project, workbook, header=TABLE[0][:2]).assert_run_fails("in.xlsx:1", "no name")


def test_header_of_years_is_a_header(project):
    workbook = build_with_xlsxwriter(Data=[["country", 2029, 2030], ["Aland", 49.2, 50.1]])
    assert read_rows(project, workbook) == [{"country": "Aland", "2029": 49.2, "2030": 50.1}]


def test_totals_row_fails_until_skip_footer_is_set(project, any_block_size):
    workbook = build_with_xlsxwriter(Data=[*TABLE, ["Total", None, 6], [], ["Source: ledger"]])
    prepare_workflow(project, workbook).assert_run_fails("in.xlsx:5", '"skip_footer: 3"')
    assert read_rows(project, workbook, skip_footer=3) == TABLE_ROWS
    assert read_rows(project, workbook, skip_footer="auto") == TABLE_ROWS
    assert len(read_rows(project, workbook, skip_footer=0)) == 5


def test_repeated_header_fails_or_is_rejected(project, any_block_size):
    workbook = build_with_xlsxwriter(Data=[*TABLE, *TABLE])
    prepare_workflow(project, workbook).assert_run_fails("in.xlsx:5", "the header is repeated")
    assert read_rows(project, workbook, rejects={"path": "rejects.jsonl"}) == TABLE_ROWS * 2


def test_empty_rows_and_columns_are_skipped(project, any_block_size):
    rows = [[], *([None, first, None, second, third, Formatted(None, "0.00")] for first, second, third in TABLE)]
    assert read_rows(project, build_with_xlsxwriter(Data=rows)) == TABLE_ROWS


def test_blank_row_of_a_single_column_is_null(project, any_block_size):
    values = [None, 1, None, None, *range(20), None, 2]
    workbook = build_with_xlsxwriter(Data=[["x"], *([value] for value in values)])
    assert read_rows(project, workbook) == [{"x": value} for value in values]


def test_last_row_affects_the_type_and_the_columns(project, any_block_size):
    rows = [["id", "code"], *([index, str(index)] for index in range(80))]
    assert read_rows(project, build_with_xlsxwriter(Data=rows))[0] == {"id": 0, "code": "0"}
    assert read_rows(project, build_with_xlsxwriter(Data=[*rows, [80, 80]]))[0] == {"id": 0, "code": 0}
    prepare_workflow(project, build_with_xlsxwriter(Data=[*rows, [80, "80", "note"]]))
    project.assert_run_fails("in.xlsx:82", "no name")


# Sheets


def test_one_of_several_sheets_is_selected_by_name(project):
    workbook = build_with_openpyxl(Data=TABLE, Empty=[], More=[["id"]])
    prepare_workflow(project, workbook).assert_run_fails("Data, More", '"sheet"', '"*"')
    prepare_workflow(project, workbook, sheet="data").assert_run_fails('Did you mean "Data"?')
    project.write_workflow(read_files("in.xlsx", sheet="More"), PASS_THROUGH_FILTER, write_files("out")).run()
    assert project.read_text("out/in.csv") == "id\n"


@pytest.mark.parametrize("config", [{}, {"sheet": "*"}, {"header": False}, {"skip_rows": 3, "skip_footer": 1}])
def test_workbook_without_data_has_no_rows(project, config):
    project.write("in.xlsx", build_with_xlsxwriter(First=[], Second=[]))
    assert project.write_workflow(read_files("in.xlsx", **config)).collect() == []


def test_all_sheets_give_one_member_for_each_sheet_with_data(project):
    project.write("in/a.xlsx", build_with_xlsxwriter(Q1=TABLE, Empty=[[Formatted(None, "0")]], Q2=[["id"], [1]]))
    project.write("in/b.xlsx.gz", gzip.compress(build_with_openpyxl(Q1=[["id"], [2]])))
    project.write("in/c.csv", "id\n3\n")
    read = read_files("in", sheet="*", filename_column="file")
    project.write_workflow(read, write_files("out")).run()
    assert project.list_files("out") == ["a_Q1.csv", "a_Q2.csv", "b_Q1.csv.gz", "c.csv"]
    assert project.read_text("out/a_Q2.csv") == "id,file\n1,a.xlsx[Q2]\n"
    project.write_workflow(read, create_sql_action("SELECT sku FROM a_q1_xlsx JOIN a_q2_xlsx ON qty = id"))
    assert project.collect() == [{"sku": "A"}]


def test_all_sheets_of_a_replaced_workbook_have_its_new_strings(project):
    project.write_workflow(read_files("in.xlsx", sheet="*"), write_files("out"))
    for text in ("old", "new"):
        project.write("in.xlsx", build_with_xlsxwriter(Q1=[["x"], [text]], Q2=[["y"], [text.upper()]]))
        project.run()
        assert project.read_output_rows("out/*.csv") == [{"x": text}, {"y": text.upper()}]


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_all_sheets_are_combined_with_their_rejects(project, extension):
    workbook = build_with_openpyxl(Q1=[["id"], ["a"]], Q2=[["note", "id"], ["x", "b"], ["y", "=1"]])
    project.write("in.xlsx", workbook)
    read = read_files("in.xlsx", sheet="*", combine="all", filename_column="file", rejects={"path": "rejects.jsonl"})
    project.write_workflow(read, write_files("out", format=extension)).run()
    assert project.read_output_rows(f"out/all.{extension}") == [
        {"id": "a", "file": "in.xlsx[Q1]", "note": None if extension == "parquet" else ""},
        {"id": "b", "file": "in.xlsx[Q2]", "note": "x"},
    ]
    assert [record["place"] for record in project.read_output_rows("rejects.jsonl")] == ["in.xlsx[Q2]:3"]


@pytest.mark.parametrize("config", [{}, {"combine": "all"}])
def test_all_sheets_of_a_new_workbook_are_read_once(project, config):
    read = read_files("in", sheet="*", incremental=True, **config)
    project.write_workflow(read, write_files("out", mode="append", format="parquet"))
    for name, first_id in (("a", 1), ("b", 3)):
        project.write(f"in/{name}.xlsx", build_with_openpyxl(Q1=[["id"], [first_id]], Q2=[["id"], [first_id + 1]]))
        project.run()
        project.run()
    assert sorted(row["id"] for row in project.read_output_rows("out/*.parquet")) == [1, 2, 3, 4]


def test_sheets_of_an_unchanged_workbook_are_empty_tables_in_a_query(project):
    project.write("in.xlsx", build_with_openpyxl(Q1=[["id"], [1]], Q2=[["id"], [2]]))
    query = "FROM in_q1_xlsx UNION ALL FROM in_q2_xlsx UNION ALL FROM more_csv"
    project.write_workflow(
        read_files("in.xlsx", sheet="*", incremental=True),
        read_files("more", "more", incremental=True, combine="more.csv"),
        create_action("sql", input=["read", "more"], per_increment=True, queries=[{"name": "q", "query": query}]),
        write_files("out", mode="append", format="parquet"),
    )
    project.write("more/a.csv", "id\n3\n")
    project.run()
    project.write("more/b.csv", "id\n4\n")
    project.run()
    assert sorted(row["id"] for row in project.read_output_rows("out/*.parquet")) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("sheet_name", "expected"),
    [
        ("../../x", "in__._.._x.csv"),
        ("a=b/c\\d", "in_a=b_c_d.csv"),
        ("<< 1 >>", "in___ 1 __.csv"),
        ("x.gz", "in_x.gz.csv"),
    ],
)
def test_sheet_name_gives_a_file_in_the_output_directory(project, sheet_name, expected):
    project.write("in.xlsx", build_column("<c><v>1</v></c>", sheet_name=sheet_name))
    project.write_workflow(read_files("in.xlsx", sheet="*"), write_files("out")).run()
    assert project.list_files() == ["in.xlsx", f"out/{expected}", "workflow.yaml"]
    assert project.read_text(f"out/{expected}") == "x\n1\n"


# XML forms and damaged files


def add_namespace_prefix(xml):
    if f'xmlns="{MAIN_NAMESPACE}"' not in xml:
        return xml
    return re.sub(r"<(/?)(?=\w+[\s/>])", r"<\1x:", xml).replace("xmlns=", "xmlns:x=")


def use_strict_namespaces(xml):
    xml = xml.replace(MAIN_NAMESPACE, "http://purl.oclc.org/ooxml/spreadsheetml/main")
    return xml.replace(RELATIONSHIPS_NAMESPACE, "http://purl.oclc.org/ooxml/officeDocument/relationships")


XML_VARIANTS = {
    "unchanged": lambda xml: xml,
    "namespace_prefix": add_namespace_prefix,
    "strict": lambda xml: use_strict_namespaces(add_namespace_prefix(xml)),
    "indented": lambda xml: re.sub(r"(?<=>)(?=<(?!/[tv]>))", "\r\n\t", xml),
    "single_quotes": lambda xml: re.sub(r"<[^>]*>", lambda tag: tag[0].replace('"', "'"), xml),
    "reference_last": lambda xml: re.sub(r'<c( r="\w+")([^>/]*)', r"<c\2\1", xml),
    "no_row_references": lambda xml: re.sub(r'<row r="\d+"', "<row", xml),
    "no_first_cell_references": lambda xml: re.sub(r'<c r="A\d+"', "<c", xml),
    "comments": lambda xml: xml.replace("<row ", "<!-- <row><c><v>9</v></c></row> --><row "),
    "utf_16": lambda xml: xml.replace('"UTF-8"', '"UTF-16"').encode("utf-16"),
}


def test_cells_without_references_follow_the_previous_cell(project, any_block_size):
    rows_xml = (
        "<row><c><v>1</v></c><c><v>2</v></c><c><v>3</v></c></row><row/>"
        '<row><c/><c><v>4</v></c></row><row r="7"><c r="B7"><v>5</v></c><c><v>6</v></c></row>'
    )
    workbook = zip_parts(build_parts(rows_xml))
    rows = read_rows(project, workbook, header=False)
    assert [list(row.values()) for row in rows] == [[1, 2, 3], [None, 4, None], [None, 5, 6]]
    workbook = zip_parts(build_parts(f"{rows_xml}<row/><row><c/><c><f>1</f></c></row>"))
    prepare_workflow(project, workbook, header=False, skip_footer=0).assert_run_fails("the formula in B9")


def generate_value(generator):
    timestamp = dt.datetime(1900, 3, 1) + dt.timedelta(milliseconds=generator.randrange(10**13))
    return generator.choice(
        [
            None,
            generator.random() < 0.5,
            generator.randrange(-(10**15), 10**15) // 10 ** generator.randrange(15),
            generator.uniform(-1, 1) * 10.0 ** generator.randrange(-20, 20),
            "".join(generator.choices("a1 <>&\"',;\n\té東😀", k=generator.randrange(1, 8))),
            generator.choice([timestamp, timestamp.date(), timestamp.time()]),
        ]
    )


def format_openpyxl_value(value):
    if isinstance(value, bool):
        return str(value).lower()
    suffix = {float: ".0", dt.datetime: " 00:00:00"}.get(type(value), "")
    return None if value is None else str(value).removesuffix(suffix)


@pytest.mark.parametrize("variant", XML_VARIANTS)
@pytest.mark.parametrize("seed", range(3))
def test_random_table_matches_openpyxl(project, monkeypatch, variant, seed):
    generator = random.Random(f"{variant} {seed}")
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", generator.choice(["64", "1000", "4MB"]))
    names = [f"c{index}" for index in range(generator.randrange(2, 30))]
    rows = [names, *([index, *(generate_value(generator) for _ in names[1:])] for index in range(12))]
    if seed:
        workbook = build_with_xlsxwriter({"date_1904": seed == 1, "constant_memory": generator.random() < 0.3}, D=rows)
    else:
        workbook = build_with_openpyxl(D=rows)
    _, *expected = openpyxl.load_workbook(io.BytesIO(workbook)).active.values
    project.write(
        "in.xlsx", zip_parts({path: XML_VARIANTS[variant](xml) for path, xml in unzip_parts(workbook).items()})
    )
    project.write_workflow(read_files("in.xlsx", header=True, skip_footer=0, columns=dict.fromkeys(names, "VARCHAR")))
    actual = [list(row.values()) for row in project.collect()]
    assert actual == [list(map(format_openpyxl_value, row)) for row in expected]


VALID_PARTS = build_parts('<row r="1"><c r="A1" t="s"><v>0</v></c></row>', "<si><t>name</t></si>")


def replace_sheet(old, new):
    return zip_parts(VALID_PARTS | {SHEET_PATH: VALID_PARTS[SHEET_PATH].replace(old, new)})


DAMAGED_FILES = {
    "encrypted, or in the older .xls format": lambda: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500),
    "not a zip file": lambda: zip_parts(VALID_PARTS)[:-30],
    "checksum does not match": lambda: zip_parts(VALID_PARTS, zipfile.ZIP_STORED).replace(b">name<", b">game<"),
    "no part xl/workbook.xml": lambda: zip_parts({"content.xml": "<document/>"}),
    "<sheetData> is missing or not closed": lambda: replace_sheet("</sheetData></worksheet>", ""),
    "out of bounds": lambda: replace_sheet("<v>0</v>", "<v>1</v>"),
    "repeated or out of order": lambda: replace_sheet("</row>", '<c r="A1"><v>1</v></c></row>'),
    "reference is invalid": lambda: replace_sheet('"A1"', '"1"'),
    "not well-formed": lambda: build_column('<c t="inlineStr"><is><t>a < b</t></is></c>'),
    "mismatched tag": lambda: replace_sheet('<c r="A1" t="s">', ""),
    "no element found": lambda: replace_sheet("</worksheet>", ""),
    "not escaped": lambda: build_column('<c t="inlineStr"><is><t>a & b</t></is></c>'),
    "several values": lambda: build_column("<c><v>1</v><v>2</v></c>"),
    "unknown type": lambda: build_column('<c t="x"><v>1</v></c>'),
    "not finite": lambda: build_column("<c><v>NaN</v></c>"),
    "limit of 16 MiB": lambda: replace_sheet("<v>", " " * 20_000_000 + "<v>"),
    "<xf> elements": lambda: build_column(format_ids=[0] * 600_000),
    "expands": lambda: replace_sheet("</row>", "</row>" + "<row/>" * 12_000_000),
}


@pytest.mark.parametrize("cause", DAMAGED_FILES)
def test_damaged_file_fails_with_its_cause(project, cause):
    prepare_workflow(project, DAMAGED_FILES[cause]()).assert_run_fails("in.xlsx: cannot read", cause)


def test_mutated_archive_gives_the_table_or_an_error(project):
    generator, workbook = random.Random(0), build_with_xlsxwriter(Data=TABLE)
    project.write_workflow(read_files("in.xlsx"))
    for _ in range(100):
        mutated = bytearray(workbook)
        mutated[generator.randrange(len(mutated))] = generator.randrange(256)
        project.write("in.xlsx", bytes(mutated))
        try:
            assert project.collect() == TABLE_ROWS
        except runner.RunnerError as error:
            assert "in.xlsx: cannot read" in str(error)
