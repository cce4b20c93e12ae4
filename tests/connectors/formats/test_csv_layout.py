"""Headers, titles, footers and dialects of CSV and TSV files, and the advice of each refusal."""

import gzip

import pytest

from tests.csv_reading import list_advice, read_cells
from tests.project import PASS_THROUGH_FILTER, create_action, read_files, write_files

TABLE = "id,name,amount\n1,a,2.5\n2,b,3.5\n"
CELLS = [["id", "name", "amount"], ["1", "a", "2.5"], ["2", "b", "3.5"]]
TEXT_TABLE = "name,city,job\nAnn,Paris,cook\nBob,Rome,vet\n"
TEXT_CELLS = [["name", "city", "job"], ["Ann", "Paris", "cook"], ["Bob", "Rome", "vet"]]


def split_table(text, delimiter=","):
    return [[cell or None for cell in line.split(delimiter)] for line in text.splitlines()]


def add_default_header(rows):
    return [[f"column{index + 1}" for index in range(len(rows[0]))], *rows]


def write_input(project, content, name="in"):
    """Write `content` as TSV if its first line has a tab, and otherwise as CSV. Return the file's name."""
    name += ".tsv" if "\t" in content.partition("\n")[0] else ".csv"
    project.write(name, content)
    return name


def write_conversion(project, path, **settings):
    return project.write_workflow(read_files(path, **settings), PASS_THROUGH_FILTER, write_files("out.csv"))


@pytest.mark.parametrize(
    "content",
    [
        "country,2029,2030\nAland,49.2,50.1\n",
        "country,2029,2030\n",
        "country,2030\nAland,49\nBorland,50\n",
        "name,2028,2029,2030\na,1950,2010,1999\n",
        "2029,2030\n5,6\n7,8\n",
        "region,2031-01,2031-02\nNorth,5,6\n",
        "region,203101,203102\nNorth,5,6\n",
        "region,1/22/31,1/23/31\nNorth,5,6\n",
        "region,1,2,3\nNorth,10,20,30\n",
        "sample,400,410,420,430,440\na,1,5,2,8,3\n",
        "0,1,2\n5,3,9\n1,1,4\n",
        "id,10,20\n1,5,6\n",
        "name,score\nAnn,absent\nBob,5\nCy,6\n",
        "film,year,gross\nAlien,1979,100\nTotal Recall,1990,261\n",
        "company,country,revenue\nShell,UK,300\nBP,UK,200\nTotal,France,250\n",
        "year,sex,n\n2030,male,1\n2030,Total,1\n2031,male,2\n2031,Total,4\n",
        "text,label\nhi,1\nno,0\nthis last one is a much longer sentence,\n",
        "id,a,b,c\n1,x,y,z\n2,,,\n",
        "name,a,b,c\nAnn,1,2,3\nBob,,,\n",
        "word\nalpha\nTotal\n",
        "title,year,rating\nAlien,1979,8.5\nHeat,1995,8.3\nThe Dark Knight,,\n",
        "film,budget\n" + "Alien,10\n" * 60 + "Mean Girls,17000\n",
        "site,lead,zinc\nA,<0.5,<0.1\nB,1,2\nC,3,4\nD,5,6\n",
        "name,a,b,c\nAnn,1,2,3\nBob,3,4,5\nMary Jane Watson-Parker of New York,,,\nDi,5,,\nEd,,6,\n",
    ],
)
def test_ordinary_table_is_not_taken_for_a_headerless_one_or_for_a_footer(project, any_block_size, content):
    stderr = write_conversion(project, write_input(project, content)).run()
    assert project.read_text("out.csv") == content
    assert "skipped" not in stderr


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",0,1\n0,5,7\n1,6,8\n", "column1,0,1\n0,5,7\n1,6,8\n"),
        ('"","16.5","16.75"\n"71",0,1\n', "column1,16.5,16.75\n71,0,1\n"),
        (",name\nx,a\ny,b\n", "column1,name\nx,a\ny,b\n"),
        (",,note\nx,y,a\nz,w,b\n", "column1,column2,note\nx,y,a\nz,w,b\n"),
        ("id,,\n1,2,3\n4,5,6\n", "id,column2,column3\n1,2,3\n4,5,6\n"),
        ("name,,\nAnn,unknown,5\nBob,3,6\n", "name,column2,column3\nAnn,unknown,5\nBob,3,6\n"),
        ("id,name,\n1,a,\n2,b,x\n3,c,y\n", "id,name,column3\n1,a,\n2,b,x\n3,c,y\n"),
    ],
)
def test_header_with_unnamed_columns_is_not_taken_for_a_title(project, content, expected):
    assert read_cells(project.write("in.csv", content)) == split_table(expected)


@pytest.mark.parametrize(
    ("content", "lines", "expected"),
    [
        ("Sales\n" + TABLE, "line 1", CELLS),
        ("Sales, March\n" + TABLE, "line 1", CELLS),
        ("Sales; March, 2031\n" + TABLE.replace(",", "|"), "line 1", CELLS),
        ("Sales, March\n" + TABLE.replace(",", ";"), "line 1", CELLS),
        ("\nSales report\n\n2031-03-01\n\n" + TABLE, "lines 2 to 4", CELLS),
        (",Sales,\n,,\n" + TABLE, "line 1", CELLS),
        ('"Sales\nof March",,\n' + TABLE, "lines 1 to 2", CELLS),
        ("Account:,123,\nPeriod:,March,\n" + TABLE, "lines 1 to 2", CELLS),
        ("# a, b\n# c, d\n" + TABLE, "lines 1 to 2", CELLS),
        ("a note\n" * 30 + TABLE, "lines 1 to 30", CELLS),
        ("Sales report\n" + TABLE.replace(",", ", "), "line 1", CELLS),
        ("Sales report\n" + TABLE + "\n", "line 1", CELLS),
        ("Sales report\n\nid,name,amount\n", "line 1", CELLS[:1]),
        ("Staff list\n" + TEXT_TABLE, "line 1", TEXT_CELLS),
        (",Staff,\n" + TEXT_TABLE, "line 1", TEXT_CELLS),
        (
            "Travel costs April to June,,,,\n,,,,\nDate,Place,Travel,,Total\n2031-04-04,Leeds,10,5,15\n",
            "line 1",
            split_table("Date,Place,Travel,column4,Total\n2031-04-04,Leeds,10,5,15"),
        ),
        (
            '\ufeff"Data Source","Indicators",\r\n\r\n"Last Updated Date","2031-01-01",\r\n\r\n'
            '"Country Name","Code","Indicator","1960","1961",\r\n"Aland","ALA","Rural","49.2","5",\r\n',
            "lines 1 to 3",
            split_table("Country Name,Code,Indicator,1960,1961\nAland,ALA,Rural,49.2,5"),
        ),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"skip_rows": "auto"}])
def test_title_is_skipped_with_a_warning(project, any_block_size, content, lines, expected, settings):
    stderr = write_conversion(project, write_input(project, content), **settings).run()
    assert f"skipped a title on {lines}." in stderr
    assert split_table(project.read_text("out.csv")) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,name,amount\n1,a,2.5,\n2,b,3.5,\n", CELLS),
        ("id,name,amount,\n1,a,2.5\n2,b,3.5\n", CELLS),
        ("id,name,amount,\n1,a,2.5,\n2,b,3.5,\n", CELLS),
        ("id;name;amount;\n1;a;2.5;;;\n2;b;3.5;;;\n", CELLS),
        ("Sales report\nid,name,amount\n1,a,2.5,\n2,b,3.5,\n", CELLS),
        ('id\ttitle\n1\t"Night" train\n2\tPlain\n', [["id", "title"], ["1", '"Night" train'], ["2", "Plain"]]),
        ('id\tcode\n1\t"all:\n\tcc"\n2\t"a\nb\tc"\n', [["id", "code"], ["1", "all:\n\tcc"], ["2", "a\nb\tc"]]),
    ],
)
@pytest.mark.parametrize("block_bytes", [8, 1 << 20])
def test_dialect_is_read_without_settings(project, content, expected, block_bytes):
    assert read_cells(project / write_input(project, content), block_bytes) == expected


HEADERLESS_TABLES = [
    "2031-02-27,Corner Shop,7.80\n2031-02-28,Bakery,3.10\n2031-03-01,Rail,12.00\n",
    "2031-02-27,Corner Shop,7.80\n",
    "0,0\n0.01,0\n0.02,3\n",
    "1,2,3\n4,5,6\n",
    "Ann,1985\nBob,1990\n",
    "1,NA,3\n2,5,6\n",
    "1,,\n2,a,b\n3,c,d\n",
    "Ann,ann@example.com\nBob,bob@example.com\n",
    "7\n8\n",
    "1,Ann,34,unknown\n2,Bob,35,70.5\n3,Cy,36,80.1\n",
    "Alice,2000\nBob,3500\nCy,1200\n",
    "Ann,3,4,5\nBob,2,5,1\nCy,4,4,2\n",
]

# Each case has the content, the failing line, the index of the alternative to apply, and the expected cells.
REFUSALS = [
    *((text, 1, 0, add_default_header(split_table(text))) for text in HEADERLESS_TABLES),
    ("name,0.25,0.5\na,1.5,2.5\n", 1, 1, [["name", "0.25", "0.5"], ["a", "1.5", "2.5"]]),
    ("Sales report\n1,a,2.5\n2,b,3.5\n", 1, 0, add_default_header(CELLS[1:])),
    ("id,id,amount\n1,a,2.5\n", 1, 0, [["id", "id_2", "amount"], CELLS[1]]),
    ("a,a\nb,c\n", 1, 1, add_default_header([["a", "a"], ["b", "c"]])),
    # Two lines could be the header.
    ("Report,Sales,March\n" + TABLE, 1, 0, CELLS),
    ("Report,Sales,March\n" + TABLE, 1, 1, [["Report", "Sales", "March"], *CELLS]),
    ("Sales, March\n\nname,n\na,1\n", 1, 0, [["name", "n"], ["a", "1"]]),
    ("Account,123,\n" + TABLE, 1, 0, CELLS),
    ("Author,Ann\nSource,Census\n\n" + TABLE, 1, 0, CELLS),
    (",2029,,2030,\nname,a,b,c,d\nx,1,2,3,4\n", 1, 0, split_table("name,a,b,c,d\nx,1,2,3,4")),
    ("staff\n" + TEXT_TABLE, 1, 0, TEXT_CELLS),
    ("name,\nAnn,Paris\nBob,Rome\n", 1, 1, split_table("name,column2\nAnn,Paris\nBob,Rome")),
    ("name,,\nAnn,,\nBob,y,z\nCy,a,b\n", 1, 1, split_table("name,column2,column3\nAnn,,\nBob,y,z\nCy,a,b")),
    ("Sales 2031,,\n1,a,2.5\n2,b,3.5\n", 1, 0, add_default_header(CELLS[1:])),
    ('"Sales\nid,name,amount\n1,"a",2.5\n2,b,3.5\n', 1, 0, CELLS),
    ("price\n1,5\n", 2, 0, [["price"], ["1,5"]]),
    ("a,b;c\nx,y;z\n", 1, 1, [["a,b", "c"], ["x,y", "z"]]),
    ("Sales report, Q1\nname,n\na,1\nb,2\n", 1, 0, [["name", "n"], ["a", "1"], ["b", "2"]]),
    (
        "name,city,,,\nAnn,Rome,x,y,z\nBob,Oslo,,,\n",
        1,
        1,
        split_table("name,city,column3,column4,column5\nAnn,Rome,x,y,z\nBob,Oslo,,,"),
    ),
    (
        "Q,A,,\nWhere?,Paris,Rome,Bern\nWho?,Ann,Bob,Cy\n",
        1,
        1,
        split_table("Q,A,column3,column4\nWhere?,Paris,Rome,Bern\nWho?,Ann,Bob,Cy"),
    ),
    ("Order ref\nEU|shop|A1\nUS|web|B2\n", 1, 1, [["Order ref"], ["EU|shop|A1"], ["US|web|B2"]]),
    ("Best colours\nRed;Green;Blue\nRed;Blue\n", 1, 1, [["Best colours"], ["Red;Green;Blue"], ["Red;Blue"]]),
    ("value\tstatus\na\tNA\tup\nb\t1.5\tdown\n", 1, 2, split_table("column1,value,status\na,NA,up\nb,1.5,down")),
    # Repeated headers.
    (TABLE.replace("\n1", '\nid,"name",amount\n1'), 2, 0, CELLS),
    (TABLE.replace("\n2", '\n"id","name","amount"\n2'), 3, 0, CELLS),
    (TABLE.replace("\n2", "\n\ufeffid, name ,amount\n2"), 3, 0, CELLS),
    # Footers.
    (TABLE + "Total,,6.0\n", 4, 0, CELLS),
    (TABLE + "Total,,6.0\n", 4, 1, CELLS),
    (TABLE + "Total,,6.0\n", 4, 2, [*CELLS, ["Total", None, "6.0"]]),
    (TABLE + ",Grand total:,6\n\n,,\n", 4, 0, CELLS),
    (TABLE + "Total,,6.0\nAverage,,3.0\n", 4, 0, CELLS),
    (TABLE + ",,6.0", 4, 0, CELLS),
    ("region,n\nN,10\nS,20\nTotal,30\nSource: ONS,2024\n", 4, 0, split_table("region,n\nN,10\nS,20")),
    ("region,n\nN,10\nS,20\nTotal,30\nCount,2\n", 4, 0, split_table("region,n\nN,10\nS,20")),
    (TABLE + "\nTotal,,6.0\n\nSource: the ledger\n", 5, 0, CELLS),
    (TABLE + "(2 rows)\r\n", 4, 0, CELLS),
    (TABLE + "Generated,2031-03-01\n", 4, 0, CELLS),
    (TABLE + '"Amounts are\nin euros",,\n', 4, 0, CELLS),
    (TEXT_TABLE + "Exported on 1 March,,\n", 4, 0, TEXT_CELLS),
    ('name;n\na;"1.000,5"\nb;2,5\nSumme;1.003\n', 4, 0, [["name", "n"], ["a", "1.000,5"], ["b", "2,5"]]),
    # Rows of different lengths.
    ("sku,qty,approve,reject\nA1,4\nB2,5\n", 2, 0, split_table("sku,qty,approve,reject\nA1,4,,\nB2,5,,")),
    ("name,qty\nAnn,1\nBob\n", 3, 0, [["name", "qty"], ["Ann", "1"], ["Bob", None]]),
    ("day,n\n2031-03-01,1\n2031-0", 3, 0, [["day", "n"], ["2031-03-01", "1"], ["2031-0", None]]),
    (TABLE + "3\n", 4, 0, [*CELLS, ["3", None, None]]),
    (TABLE.replace("3.5", "3.5,"), 3, 0, CELLS),
    # Quotes and escapes.
    (
        'id\ttext\tlabel\n1\t"It starts\tpos\n2\tplain\tneg\n3\tand ends"\tpos\n4\tlast\tneg\n',
        2,
        0,
        split_table('id,text,label\n1,"It starts,pos\n2,plain,neg\n3,and ends",pos\n4,last,neg'),
    ),
    ('a\tb\nx\t"p\ny\tq"\n', 2, 1, [["a", "b"], ["x", "p\ny\tq"]]),
    ('a\tb\tc\n1\t"p\tq\n2\tr\ts"\n', 2, 0, split_table('a,b,c\n1,"p,q\n2,r,s"')),
    ('id\ttext\n1\t"open\n2\tb\n', 2, 0, [["id", "text"], ["1", '"open'], ["2", "b"]]),
    ('id\ttext\n1\t"Hi"\n2\t"Night" train\n', 3, 0, [["id", "text"], ["1", '"Hi"'], ["2", '"Night" train']]),
    ('id,title\n1,"Night" train\n', 2, 0, [["id", "title"], ["1", '"Night" train']]),
    ('"size,name\n1,a\n', 1, 0, [['"size', "name"], ["1", "a"]]),
    ("id,name\n1,'O''Neil, A'\n", 2, 0, [["id", "name"], ["1", "O'Neil, A"]]),
    ("'id','name'\n'1','a'\n", 1, 0, [["id", "name"], ["1", "a"]]),
    ("'id','name'\n'1','a'\n", 1, 1, [["'id'", "'name'"], ["'1'", "'a'"]]),
    ('id,note\n1,"she said \\"hi\\" twice"\n2,x\n', 2, 0, [["id", "note"], ["1", 'she said "hi" twice'], ["2", "x"]]),
    ('id,note\n1,"5\\""\n2,"6\\""\n', 2, 0, [["id", "note"], ["1", '5"'], ["2", '6"']]),
    ('id,"the \\"x\\" note"\n1,a\n', 1, 0, [["id", 'the "x" note'], ["1", "a"]]),
    ("id,note\n1,a\\,b\n", 2, 0, [["id", "note"], ["1", "a,b"]]),
    ("id\ts\tn\n1\ta\\\tb\t\\N\n2\tc\\\\d\t4\n", 2, 0, [["id", "s", "n"], ["1", "a\tb", None], ["2", "c\\d", "4"]]),
    ("id\ts\n1\t\\N\n\\N\t\\N\n2\t\\\\N\n", 2, 0, [["id", "s"], ["1", None], [None, None], ["2", "\\N"]]),
    ("id\ts\n1\t\\N\n", 2, 1, [["id", "s"], ["1", "\\N"]]),
    ("id\ts\n1\ta\\\nb\n", 2, 0, [["id", "s"], ["1", "a\nb"]]),
]


@pytest.mark.parametrize(("content", "line_number", "advice_index", "expected"), REFUSALS)
def test_advice_of_each_error_reads_the_file(project, any_block_size, content, line_number, advice_index, expected):
    name = write_input(project, content)
    stderr = write_conversion(project, name).assert_run_fails(f"{name}:{line_number}: ")
    assert not (project / "out.csv").exists()
    settings = list_advice(stderr)[advice_index]
    assert read_cells(project / name, 16, **settings) == expected
    write_conversion(project, name, **settings).run()
    assert project.read_output_rows("out.csv") == [
        {name: cell or "" for name, cell in zip(expected[0], row, strict=True)} for row in expected[1:]
    ]


@pytest.mark.parametrize(
    "content",
    ["id,n\n1,2\n3,4\n\na,b,c,d\n1,2,3,4\n5,6,7,8\n", "name,n\nAnn,2\nBob,4\n\na,b,c,d\n1,2,3,4\n5,6,7,8\n"],
)
def test_table_above_a_wider_table_is_not_taken_for_a_title(project, content):
    write_conversion(project, write_input(project, content)).assert_run_fails("in.csv:")


def test_trailing_field_without_a_name_is_ignored_with_a_warning(project):
    project.write("in.csv", "id,name\n1,a,\n2,b,\n")
    assert "each row ends with an empty field that has no name" in write_conversion(project, "in.csv").run()


def test_row_shifted_by_an_unquoted_delimiter_is_rejected_not_trimmed(project):
    project.write("in.csv", "id,name,note\n1,Smith, J,\n2,Lee, K,\n3,Cy,ok\n")
    write_conversion(project, "in.csv", rejects={"path": "bad.jsonl"}).run()
    assert project.read_text("out.csv") == "id,name,note\n3,Cy,ok\n"
    assert len(project.read_output_rows("bad.jsonl")) == 2


def test_rejects_takes_a_short_footer_but_not_a_totals_row_or_merged_rows(project, any_block_size):
    project.write("in.csv", TABLE + "(2 rows)\n")
    write_conversion(project, "in.csv", rejects={"path": "bad.jsonl"}).run()
    assert project.read_text("out.csv") == TABLE
    assert project.read_output_rows("bad.jsonl")[0]["text"] == "(2 rows)"
    project.write("in.csv", TABLE + "Total,,6\n")
    project.assert_run_fails("in.csv:4", "skip_footer: 1")
    project.write("in.csv", 'a\tb\n1\t"x\n2\ty"\n')
    project.assert_run_fails("in.csv:2", "quote: none")


def test_skip_footer_warns_about_a_file_with_another_footer(project):
    project.write("in/a.csv", TABLE)
    project.write("in/b.csv", TABLE + "Total,,6\nSource: the ledger\n")
    stderr = write_conversion(project, "in", combine="all", skip_footer=1).run()
    assert 'a.csv:3: "skip_footer" skips what looks like data' in stderr
    assert 'b.csv:4: "skip_footer" keeps what looks like a totals row' in stderr
    stderr = write_conversion(project, "in", combine="all", skip_footer="auto").run()
    assert "b.csv:4: skipped a footer on lines 4 to 5." in stderr
    assert split_table(project.read_text("out.csv")) == CELLS + CELLS[1:]


def test_escape_decodes_control_characters_and_keeps_unknown_sequences(project):
    path = project.write("in.tsv", 'a\\tb\tc\n\\n\\r\\0\\Z\\"\tC:\\dir\n"\\N"\t\\N\n')
    assert read_cells(path, escape="\\") == [["a\tb", "c"], ['\n\r\0\x1a"', "C:\\dir"], ["\\N", None]]


def test_empty_cell_of_tsv_with_escapes_is_a_string(project):
    path = project.write("in.tsv", "id\ts\tt\n1\t\t\\N\n2\t\n")
    assert read_cells(path, escape="\\", pad_rows=True)[1:] == [["1", "", None], ["2", "", None]]


def test_null_marker_is_text_with_a_warning_in_csv_and_null_if_listed(project):
    project.write("in.csv", "id,s\n1,\\N\n")
    assert list_advice(write_conversion(project, "in.csv").run())[0] == {"escape": "\\"}
    assert project.read_text("out.csv") == "id,s\n1,\\N\n"
    assert read_cells(project.write("in.tsv", "id\ts\n1\t\\N\n"), null_values=["\\N"])[1] == ["1", None]


def test_repeated_header_is_found_whichever_columns_are_read(project, any_block_size):
    project.write("in.csv", TABLE + 'id,"name",amount\n3,c,1\n')
    for field in CELLS[0]:
        project.write_workflow(read_files("in.csv"), create_action("select", fields=field))
        project.assert_run_fails("in.csv:4: the header is repeated")


def test_repeated_header_is_found_if_only_an_unnamed_column_is_read(project):
    project.write("in.csv", ',größe\n0,5\n"","größe"\n1,6\n')
    project.write_workflow(read_files("in.csv"), create_action("select", fields="column1"))
    project.assert_run_fails("in.csv:3: the header is repeated")


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_layout_of_a_file_with_many_partitions(project, monkeypatch, name):
    monkeypatch.setenv("RUNNER_BLOCK_SIZE", "64KB")
    rows = "".join(f'{number},"line one\nline two",1\n' for number in range(60_000))
    content = f"Sales report\n\nid,name,amount\n{rows}\nTotal,,60000\n".encode()
    project.write(name, gzip.compress(content) if name.endswith(".gz") else content)
    stderr = write_conversion(project, name).assert_run_fails(f"{name}:120005: ")
    write_conversion(project, name, **list_advice(stderr)[0]).run()
    assert project.read_text("out.csv") == "id,name,amount\n" + rows


def test_late_literal_quote_in_a_large_tsv_file_names_quote(project):
    content = "id\ttext\n" + f"1\t{'x' * 1000}\n" * 100 + '2\t"open\n' + f"3\t{'x' * 1000}\n" * 17_000
    project.write("in.tsv", content)
    stderr = write_conversion(project, "in.tsv").assert_run_fails("in.tsv:102: ")
    assert len(read_cells(project / "in.tsv", **list_advice(stderr)[0])) == 17_102


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE + "Total,,6\n", "2.csv:4: "),
        (TABLE.replace("\n1", "\nkey,text,euros\n1"), "2.csv:1: the header could be"),
        (TABLE.replace("\n2", '\nid,"name",amount\n2'), "2.csv:3: the header is repeated"),
        (TABLE + "3,c\n", "2.csv:4: 3 fields expected"),
    ],
)
def test_each_of_many_small_files_is_checked(project, content, message):
    for number in range(5):
        project.write(f"in/{number}.csv", content if number == 2 else TABLE)
    write_conversion(project, "in", combine="all").assert_run_fails(message)


def test_many_small_files_with_different_layouts_are_combined(project):
    contents = [TABLE, TABLE.replace("5\n", "5,\n"), TABLE + "Total,,6\n", "Sales report\n" + TABLE, TABLE, TABLE]
    for number, content in enumerate(contents):
        project.write(f"in/{number}.csv", content)
    write_conversion(project, "in", combine="all", skip_footer="auto").run()
    assert split_table(project.read_text("out.csv")) == CELLS[:1] + CELLS[1:] * 6


def test_small_headerless_files_with_the_same_first_row_fail(project):
    for number in range(3):
        project.write(f"in/{number}.csv", "a,0\nb,1\n")
    write_conversion(project, "in", combine="all").assert_run_fails("0.csv:1: ", "header: false")


@pytest.mark.parametrize("extension", ["csv", "tsv"])
def test_sink_appends_to_its_own_files_whatever_they_look_like(project, extension):
    rows = [{"name": "a", "0.5": "2.5"}, {"name": "\\N", "0.5": "1"}, {"name": "Total", "0.5": "3.5"}]
    project.write("in.jsonl", rows)
    project.write_workflow(read_files("in.jsonl"), write_files(f"out/x.{extension}", mode="append"))
    project.run()
    project.run()
    for name in project.list_files("out"):
        assert read_cells(project / "out" / name, header=True, skip_footer=0)[1:] == [[*row.values()] for row in rows]
    assert len(project.list_files("out")) == 2


@pytest.mark.parametrize("content", ["1,2\n3,4\n", TABLE + "Total,,6\n", "a\tb\n1\t\\N\n", "Sales report\n" + TABLE])
def test_unmodified_file_is_copied_with_its_title_and_footer(project, content):
    name = write_input(project, content)
    report = project.write_workflow(read_files(name), write_files("out")).run_with_report()
    assert project.read_text(f"out/{name}") == content
    assert None not in [action["rows_out"] for action in report["actions"]]


@pytest.mark.parametrize(
    "settings", [{"quote": "ab"}, {"escape": "n"}, {"quote": ";", "delimiter": ";"}, {"quote": ","}]
)
def test_invalid_quote_or_escape_is_a_configuration_error(project, settings):
    write_conversion(project, "in.csv", **settings).assert_run_fails(next(iter(settings)), code=2)


def test_directive_cannot_name_the_quote_as_the_delimiter(project):
    project.write("in.csv", 'sep=";\na;b\n1;2\n')
    write_conversion(project, "in.csv").assert_run_fails("in.csv:1: ", 'Set "delimiter"')
    assert read_cells(project / "in.csv", delimiter=";") == [["a", "b"], ["1", "2"]]


def test_empty_cell_at_the_end_of_a_file_is_null_after_a_quoted_cell(project):
    path = project.write("in.csv", 'id,name,amount\n1,a,2.5\n2,"b",')
    assert read_cells(path) == [*CELLS[:2], ["2", "b", None]]
