"""The layouts of a `.json` file other than an array, and `records_path`."""

import gzip
import json
import re

import pytest
import yaml

from tests.project import PASS_THROUGH_FILTER, create_action, format_jsonl, read_files, write_files

ROWS = [{"id": number, "text": '}\n{"id": ],\\', "tags": [{"a": 1}, {"a": 2}]} for number in range(12)]
PRETTY_ROWS = [json.dumps(row, indent=2) for row in ROWS]
SEQUENCES = {
    "lines": format_jsonl(ROWS),
    "windows lines": "\ufeff" + format_jsonl(ROWS).replace("\n", "\r\n\r\n"),
    "pretty": "\n".join(PRETTY_ROWS),
    "pretty without separator": "".join(PRETTY_ROWS),
    "one line": "".join(map(json.dumps, ROWS)),
    "mixed": format_jsonl(ROWS[:5]) + " ".join(PRETTY_ROWS[5:]),
}


def convert_file(project, name="in.json", **config):
    project.write_workflow(read_files(name, **config), PASS_THROUGH_FILTER, write_files("out.jsonl")).run()
    return project.read_output_rows("out.jsonl")


def get_advised_settings(project, name="in.json", **config):
    """Return each quoted `key: value` in the error of a run, parsed as YAML."""
    stderr = project.write_workflow(read_files(name, **config), write_files("out.parquet")).assert_run_fails()
    return [yaml.safe_load(setting) for setting in re.findall(r'"(\w+: (?:\["[^"]*"\]|[^"])+)"', stderr)]


@pytest.mark.parametrize("layout", SEQUENCES)
@pytest.mark.parametrize("name", ["in.json", "in.json.gz"])
def test_sequence_of_objects_is_read(project, any_block_size, layout, name):
    content = SEQUENCES[layout].encode()
    project.write(name, gzip.compress(content) if name.endswith("gz") else content)
    assert convert_file(project, name) == convert_file(project, name, records_path="$") == ROWS


@pytest.mark.parametrize("row", [{"id": 1, "t": "[{"}, {}, {"tags": [], "scores": [1, 2], "o": {"a": [[1]]}}])
def test_single_object_is_one_row(project, any_block_size, row):
    project.write("in.json", json.dumps(row, indent=1))
    assert convert_file(project) == [row]


def test_objects_larger_than_the_probe_are_not_a_wrapper(project):
    rows = [{"items": [{"n": number} for number in range(10_000)]}] * 2
    project.write("in.json", rows)
    assert convert_file(project) == rows


def test_spark_output_with_an_empty_part_is_read(project):
    project.write("in/part-00000.json", "")
    project.write("in/part-00001.json", ROWS)
    assert convert_file(project, "in", combine="all") == ROWS


def test_copy_keeps_the_layout_and_counts_the_rows(project):
    project.write("in.json", SEQUENCES["pretty"])
    report = project.write_workflow(read_files("in.json"), write_files("out")).run_with_report()
    assert (project.read_text("out/in.json"), report["outputs"][0]["rows"]) == (SEQUENCES["pretty"], len(ROWS))
    project.write("in.json", "")
    project.assert_run_fails("allow_empty")
    project.write("in.json", wrapper := json.dumps({"data": ROWS}))
    project.assert_run_fails("records_path: data", "format: binary")
    project.write_workflow(read_files("in.json", format="binary"), write_files("out")).run()
    assert project.read_text("out/in.json") == wrapper
    project.write_workflow(read_files("in.json", records_path="data"), write_files("out")).run()
    assert json.loads(project.read_text("out/in.json")) == ROWS


def test_truncated_line_stops_with_advice_that_rejects_it(project, any_block_size):
    project.write("in.json", '{"a":1}\n{"a":2}\n{"a":\n{"a":4}\n')
    rejects = {"path": "bad.jsonl"}
    (settings,) = get_advised_settings(project, rejects=rejects)
    project.assert_run_fails("in.json:3")
    assert convert_file(project, rejects=rejects, **settings) == [{"a": 1}, {"a": 2}, {"a": 4}]


@pytest.mark.parametrize(("line", "cause"), [("```json", "Markdown code fence"), ("// exported", "a comment")])
@pytest.mark.parametrize(("name", "config"), [("in.json", {}), ("in.jsonl", {}), ("in.json", {"records_path": "a"})])
def test_error_names_markup_before_the_json(project, name, config, line, cause):
    project.write(name, f'{line}\n{{"a": []}}\n')
    project.write_workflow(read_files(name, **config), PASS_THROUGH_FILTER).assert_run_fails(f"{name}:1", cause)


def test_nested_object_of_a_broken_record_never_becomes_a_row(project, any_block_size):
    project.write("in.json", '{"a":1}\n{"a":1}\n{\n"list": [\n{"nested":1}\n}\n{"a":2}\n{\n')
    project.write_workflow(read_files("in.json", rejects={"path": "bad.jsonl"}), write_files("out.jsonl"))
    project.assert_run_fails("in.json:3")


@pytest.mark.parametrize(
    "content", [SEQUENCES["pretty"], SEQUENCES["one line"], json.dumps(ROWS), json.dumps(ROWS, indent=1)], ids=range(4)
)
def test_jsonl_file_with_another_layout_advises_the_json_format(project, content):
    project.write("in.jsonl", content)
    (settings,) = get_advised_settings(project, "in.jsonl")
    assert convert_file(project, "in.jsonl", **settings) == ROWS


@pytest.mark.parametrize(
    ("document", "path"),
    [
        ({"data": ROWS, "next": None}, "data"),
        ({"type": "FeatureCollection", "bbox": [1, 2], "crs": {"name": "x"}, "features": ROWS}, "features"),
        ({"meta": {"data": 1}, "hits": {"total": 12, "hits": ROWS}}, "hits.hits"),
        ({"odata": {"value": 1}, "odata.value": ROWS}, '$["odata.value"]'),
        ({"a": {"2031 #1": ROWS}}, 'a["2031 \\u00231"]'),
        ({"no": ROWS}, "$.no"),
        ({"": ROWS}, '$[""]'),
    ],
    ids=range(7),
)
def test_wrapper_stops_with_advice_that_reads_it(project, any_block_size, document, path):
    project.write("in.json", json.dumps(document, indent=1))
    array_settings, object_settings = get_advised_settings(project)
    assert array_settings == {"records_path": path}
    assert convert_file(project, **array_settings) == ROWS
    assert convert_file(project, **object_settings) == [document]


def test_wrapper_error_lists_every_array(project):
    project.write("in.json", json.dumps({"links": [{}], "ids": [1], "result": {"items": ROWS}}))
    project.write_workflow(read_files("in.json"), write_files("out.csv")).assert_run_fails("at links, result.items.")


@pytest.mark.parametrize("path", ["[1].rows", "$[1].rows[*]", '[1]["rows"][]'])
def test_path_takes_indices(project, any_block_size, path):
    project.write("in.json", json.dumps([{"rows": [{}]}, {"rows": ROWS}, 7]))
    assert convert_file(project, records_path=path) == ROWS


@pytest.mark.parametrize("name", ["in.json", "in.jsonl"])
def test_path_applies_to_every_document(project, any_block_size, name):
    project.write(name, [{"data": ROWS[:5]}, {"data": []}, {"page": 3, "data": ROWS[5:]}])
    assert convert_file(project, name, records_path="data") == ROWS


@pytest.mark.parametrize(
    ("path", "message"),
    [("rows", "rows does not exist"), ("next", "next is null, not an array"), ("data.id", "data is an array, not an")],
)
def test_wrong_path_stops_with_advice_that_reads_the_file(project, path, message):
    project.write("in.json", json.dumps({"data": ROWS, "next": None}))
    (settings,) = get_advised_settings(project, records_path=path)
    project.assert_run_fails(message)
    assert convert_file(project, **settings) == ROWS


def test_path_on_a_plain_array_advises_the_top_level_value(project):
    project.write("in.json", json.dumps(ROWS))
    (settings,) = get_advised_settings(project, records_path="data")
    assert convert_file(project, **settings) == ROWS


def test_invalid_path_is_a_workflow_error(project):
    project.write_workflow(read_files("in.json", records_path="a..b")).assert_run_fails("must be a path", code=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"data": [{"a": 1}],\n"next": tru}', "in.json:2"),
        ('{"skipped": [%s\n1 2], "data": []}' % ("1," * 100), "is not valid JSON|invalid comma"),
        ('{"data": [{"a": 1}],\n"next": 1', "in.json:2: the JSON is truncated"),
        ('{"data": [{"a": 1}]}\nx', "in.json:2"),
        ('{"data": [{"a": 1},\n]}', "in.json:2"),
        ('{"data": [{"a": 1}],\n"data": [{"a": 2}]}', 'in.json:2: the key "data" appears twice'),
        ('{"data": [{"a": 1},\r\n\r\n7]}', "in.json:3: the record is a number"),
        ('{"data": []}\n{"error": "timeout"}', "in.json:2: .* data does not exist"),
        ("", "truncated"),
    ],
    ids=range(9),
)
def test_invalid_document_publishes_nothing(project, any_block_size, content, message):
    project.write("in.json", content)
    project.write_workflow(read_files("in.json", records_path="data"), write_files("out.jsonl"))
    assert re.search(message, project.assert_run_fails())
    assert not (project / "out.jsonl").exists()


def test_arrays_above_the_record_limit_are_streamed_to_workers(project):
    rows = [{"id": number, "text": "x" * 1000} for number in range(18_000)]
    project.write("in.json", json.dumps({"before": {"rows": rows}, "data": rows}))
    project.write_workflow(read_files("in.json"), write_files("out.parquet")).assert_run_fails("before.rows, data")
    select = create_action("select", fields="id")
    process = project.write_workflow(
        read_files("in.json", records_path="data"), select, write_files("out.jsonl")
    ).start_run()
    assert process.wait() == 0, process.communicate()[1]
    assert project.read_output_rows("out.jsonl") == [{"id": number} for number in range(18_000)]


def test_layouts_are_read_from_s3(project, s3, any_block_size):
    s3.put_object("lines.json", SEQUENCES["lines"])
    s3.put_object("wrapper.json", json.dumps({"padding": "x" * 2**21, "data": ROWS}))
    for name, config in [("lines.json", {}), ("wrapper.json", {"records_path": "data"})]:
        source = read_files(f"{s3.url}/{name}", connection="store", **config)
        assert project.write_workflow(source, connections=s3.connections).collect() == ROWS


def test_empty_page_is_a_wrapper_and_not_a_row(project):
    project.write("in.json", '{"data": [], "total": 0}')
    project.write_workflow(read_files("in.json")).assert_run_fails("records_path: data")
    assert project.write_workflow(read_files("in.json", records_path="data")).collect() == []
