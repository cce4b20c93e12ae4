import gzip
import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.project import PASS_THROUGH_FILTER, create_action, filter_action, read_files, write_database, write_files

UNUSUAL_JSONL = (
    '{ "b" : 1.10, "a":[1e400, 123456789012345678901234567890], "\\u00e9": "\\ud83d\\ude00", "": null }\n'
    '{"b":"x"}\n{}\n'
)


def test_unmodified_records_keep_their_text(project, any_block_size):
    project.write("in.jsonl", "\ufeff" + UNUSUAL_JSONL.replace("\n", "\r\n\n  ").rstrip())
    project.write_workflow(read_files("in.jsonl"), filter_action("b != 2"), write_files("out.jsonl")).run()
    assert project.read_text("out.jsonl") == UNUSUAL_JSONL


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": 1', "not valid JSON"),
        (b'{"a": 1,}', "not valid JSON"),
        (b'{"b": NaN}', "not valid JSON"),
        (b'{"a": 1}{"a": 2}', "not valid JSON"),
        (b'{"b": "\\ud800"}', "not valid JSON"),
        (b"[1]", "an array, not an object"),
        (b"null", "null, not an object"),
        (b'{"b": "\xe9"}', "not UTF-8"),
        (b'{"b":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("name", ["in.jsonl", "in.jsonl.gz"])
def test_invalid_line_fails_or_is_rejected(project, any_block_size, name, line, message):
    content = b'{"a": 1}\n\n' * 20 + line + b'\n{"a": 2}\n'
    project.write(name, gzip.compress(content) if name.endswith("gz") else content)
    project.write_workflow(read_files(name), create_action("select", fields="a"), write_files("out")).assert_run_fails(
        f"{name}:41:", message
    )
    assert project.list_files() == [name, "workflow.yaml"]
    project.write_workflow(read_files(name, rejects={"path": "bad.jsonl"}), write_files("out.jsonl")).run()
    assert len(project.read_output_rows("out.jsonl")) == 21
    assert [row["place"] for row in project.read_output_rows("bad.jsonl")] == [f"{name}:41"]


def test_invalid_line_in_a_large_file_reports_its_line_number(project):
    project.write("in.jsonl", ('{"a": "' + "x" * 90 + '"}\r\n') * 200_000 + "oops\n")
    process = project.write_workflow(read_files("in.jsonl"), PASS_THROUGH_FILTER, write_files("out")).start_run()
    assert "in.jsonl:200001: the record is not valid JSON" in process.communicate()[1]


@pytest.mark.parametrize(
    ("name", "template"),
    [("in.jsonl", '{{"a":1}}\n{{"a":"{}"}}\n'), ("in.csv", 'a\n"{}"\n'), ("in.json", '[{{"a":1}},\n{{"a":"{}"}}]')],
)
def test_record_above_the_size_limit_fails(project, name, template):
    project.write(name, template.format("x" * (2**24 - 12)))
    assert len(project.write_workflow(read_files(name)).collect()[-1]["a"]) == 2**24 - 12
    project.write(name, template.format("x" * 2**24))
    project.write_workflow(read_files(name), PASS_THROUGH_FILTER).assert_run_fails(f"{name}:2:", "16 MiB")


def test_column_count_above_the_limit_fails(project):
    project.write("in.jsonl", [{f"key{number}": 1} for number in range(10_001)])
    project.write_workflow(read_files("in.jsonl"), write_files("out.csv")).assert_run_fails("more than 10,000 columns")
    project.write("in.csv", ",".join(f"c{number}" for number in range(10_001)))
    project.write_workflow(read_files("in.csv"), PASS_THROUGH_FILTER).assert_run_fails("more than 10,000 columns")


def test_key_in_the_last_record_reaches_every_sink(project, sqlite):
    project.write("in.jsonl", '{"n":1}\n' * 100_000 + '{"n":2,"coupon":"K9"}\n')
    project.write_workflow(
        read_files("in.jsonl"),
        write_files("out.parquet"),
        write_files(
            "out.csv",
            "csv",
        ),
        write_database(sqlite.url, name="db", table="t"),
    ).run()
    assert project.read_output_rows("out.parquet")[-2:] == [{"n": 1, "coupon": None}, {"n": 2, "coupon": "K9"}]
    assert project.read_text("out.csv").endswith("1,\n2,K9\n")
    assert sqlite.read_rows("t")[-1] == (2, "K9")


def test_json_strings_are_not_parsed_as_other_types(project):
    rows = [{"answer": "2031-05-06", "n": "5"}, {"answer": "2031-05-06T07:08:09+02:00", "n": "6"}]
    project.write("in.jsonl", rows)
    project.write_workflow(read_files("in.jsonl"), write_files("out.parquet")).run()
    assert project.read_output_rows("out.parquet") == rows


def test_nested_values_are_typed_and_mixed_leaves_stay_json(project, any_block_size):
    lines = [
        '{"o": {"a": 1, "m": "x", "e": {}}, "l": [], "Name": 1, "name": "a\\"b"}',
        '{"o": {"a": 1.5, "m": 2, "z": [[null, 1]]}, "l": [{"k": 1234567890123456789012}]}',
    ]
    project.write("in.jsonl", "\n".join([lines[0], lines[0], lines[1]]))
    project.write_workflow(read_files("in.jsonl"), write_files("out.parquet")).run()
    table = pq.read_table(project / "out.parquet")
    assert table.schema.field("o").type == pa.struct(
        {"a": pa.float64(), "m": pa.json_(), "e": pa.json_(), "z": pa.list_(pa.list_(pa.int64()))}
    )
    assert table.to_pylist()[1:] == [
        {"o": {"a": 1.0, "m": '"x"', "e": "{}", "z": None}, "l": [], "Name": 1, "name": 'a"b'},
        {
            "o": {"a": 1.5, "m": "2", "e": None, "z": [[None, 1]]},
            "l": [{"k": Decimal(1234567890123456789012)}],
            "Name": None,
            "name": None,
        },
    ]
    project.write_workflow(read_files("out.parquet"), write_files("back.jsonl")).run()
    assert [row["o"]["m"] for row in project.read_output_rows("back.jsonl")] == ["x", "x", 2]


@pytest.mark.parametrize("line", ['{"a":1,"a":2}', '{"x": 0, "a": 1, "a": 2}', '{"o":{"a":1,"a":2}}'])
def test_duplicate_key_fails_the_run(project, line):
    project.write("in.jsonl", f'{{"a": 1}}\n{line}\n')
    project.write_workflow(read_files("in.jsonl"), write_files("out.parquet")).assert_run_fails(
        "in.jsonl:2", '"a" appears twice'
    )


def test_nan_is_never_written_as_json(project):
    project.write("in.parquet", pa.table({"x": [1.0, float("nan")]}))
    project.write_workflow(read_files("in.parquet"), write_files("out.jsonl")).assert_run_fails(
        "in.parquet, row 2", 'column "x"', "NaN"
    )


ITEMS = [{"id": number, "text": '}, {"id": ]\\', "list": [{"a": 1}, {"a": 2}]} for number in range(30)]


@pytest.mark.parametrize("indent", [None, 2])
def test_array_round_trips_at_any_block_size(project, any_block_size, indent):
    project.write("in.json", json.dumps(ITEMS, indent=indent))
    project.write_workflow(
        read_files("in.json"), PASS_THROUGH_FILTER, write_files("out.jsonl"), write_files("out.json", "array")
    ).run()
    assert project.read_output_rows("out.jsonl") == json.loads(project.read_text("out.json")) == ITEMS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (json.dumps(ITEMS, indent=1)[:-1], "truncated"),
        ('[{"a":1},\n{"a":2},\n]', "in.json:2"),
        ('[{"a":1},\n7]', "in.json:2: the record is a number"),
        ('[{"a":1}] [{"a":2}]', "in.json:1"),
    ],
    ids=range(4),
)
def test_malformed_array_fails_with_its_location(project, any_block_size, content, expected):
    project.write("in.json", content)
    project.write_workflow(read_files("in.json"), PASS_THROUGH_FILTER).assert_run_fails(expected)


def test_empty_array_round_trips(project):
    project.write("in.json", " [ ]\n")
    project.write_workflow(read_files("in.json"), PASS_THROUGH_FILTER, write_files("out.json")).run()
    assert json.loads(project.read_text("out.json")) == []


@pytest.mark.parametrize("line", ['{"a": 1,"b":2,"c":3,"d":4,"d":5}', '{"a": 1, "a": 2}', '{"a":1,"a":1}'])
def test_duplicate_key_is_detected_with_any_whitespace(project, line):
    project.write("in.jsonl", line)
    project.write_workflow(read_files("in.jsonl"), write_files("out.csv")).assert_run_fails(
        "in.jsonl:1", "appears twice"
    )


def test_key_named_like_a_hive_directory_keeps_its_type(project, any_block_size):
    project.write("in/day=1/a.jsonl", [{"day": "2"}] * 20)
    project.write_workflow(read_files("in"), write_files("out.parquet")).run()
    assert project.read_output_rows("out.parquet") == [{"day": "2"}] * 20


def test_nested_values_in_a_mixed_column_are_preserved(project, any_block_size):
    values = [{"a": 1, "b": [0.5, 1e-7]}] * 9 + [{"a": None}, {"b": [1, 2.5]}, [], [[1], [2, 3]], [{}, True], "text"]
    project.write("in.jsonl", [{"v": value} for value in values])
    project.write_workflow(read_files("in.jsonl"), write_files("out.parquet")).run()
    assert [repr(json.loads(row["v"])) for row in project.read_output_rows("out.parquet")] == list(map(repr, values))


TURN = '{"role":"user","n":1,"ok":true,"tags":["a"]}'


def write_chat_workflow(project, last_value):
    lines = [f'{{"turns":[{TURN},{TURN}]}}\n'] * 100 + [f'{{"turns":{last_value}}}\n']
    project.write("in.jsonl", "".join(lines))
    return project.write_workflow(read_files("in.jsonl"), write_files("out.parquet"))


@pytest.mark.parametrize(
    ("last_value", "key", "type_", "expected"),
    [
        ('[{"role":"\\u0000\\ud83d\\ude00\\n"}]', "role", pa.string(), ["\0😀\n"]),
        ('[{"role":"2030-01-02"},{},{"role":null}]', "role", pa.string(), ["2030-01-02", None, None]),
        ('[{"role":5}]', "role", pa.json_(), ["5"]),
        ('[{"n":-9223372036854775808}]', "n", pa.int64(), [-(2**63)]),
        ('[{"n":9223372036854775808}]', "n", pa.decimal128(38, 0), [2**63]),
        ('[{"n":1.0}]', "n", pa.float64(), [1.0]),
        ('[{"n":1e2}]', "n", pa.float64(), [100.0]),
        ('[{"n":"1"}]', "n", pa.json_(), ['"1"']),
        ('[{"ok":1}]', "ok", pa.json_(), ["1"]),
        (
            '[{"tags":[null,"b",null]},{"tags":[]},{"tags":null}]',
            "tags",
            pa.list_(pa.string()),
            [[None, "b", None], [], None],
        ),
        ('[null,{"new":2},null]', "new", pa.int64(), [None, 2, None]),
        ('[null,{"n":2},null]', "n", pa.int64(), [None, 2, None]),
        ("[]", "n", pa.int64(), []),
    ],
)
def test_last_record_with_other_nested_types_keeps_its_values(
    project, any_block_size, last_value, key, type_, expected
):
    write_chat_workflow(project, last_value).run()
    turns = pq.read_table(project / "out.parquet")["turns"]
    assert turns.type.value_type.field(key).type == type_
    assert [turn and turn[key] for turn in turns[-1].as_py()] == expected


def test_duplicate_nested_key_in_the_last_record_fails(project):
    write_chat_workflow(project, '[{"n":1,"n":2}]').assert_run_fails("in.jsonl:101", 'the key "n" appears twice')


def test_numbers_in_a_mixed_list_keep_their_text(project, any_block_size):
    project.write("in.jsonl", '{"v":[1.0,-0.5]}\n' * 50 + '{"v":[1,-0.5]}\n' * 50 + '{"v":["x"]}\n')
    project.write_workflow(read_files("in.jsonl"), write_files("out.parquet")).run()
    assert [row["v"][0] for row in project.read_output_rows("out.parquet")] == ["1.0"] * 50 + ["1"] * 50 + ['"x"']


@pytest.mark.parametrize("last_value", [{"flag": True}, {}, {"flag": None}, {"flag": 1}, {"flag": "true"}])
def test_boolean_key_accepts_another_type_in_the_last_record(project, last_value):
    rows = [{"n": n, **({"flag": n % 3 == 0} if n < 999 else last_value)} for n in range(1000)]
    project.write("in.jsonl", rows)
    project.write_workflow(
        read_files("in.jsonl"), create_action("derive", fields={"is": "flag == true"}), write_files("out")
    ).run()
    assert project.read_text("out/in.jsonl").splitlines() == [
        json.dumps({**row, "is": row.get("flag") is True}, separators=(",", ":")) for row in rows
    ]
