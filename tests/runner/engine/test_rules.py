"""Random workflows give the same output with each rule disabled, at any block size."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from runner.engine.optimizer.optimizer import OPTIONAL_RULE_NAMES
from tests.project import create_action, filter_action, read_files, write_files

ROW_COUNT = 1200
EXPRESSIONS = [
    "id >= 300",
    "id < 900 and day != 2",
    "day == 1",
    "day in [0, 3] or id == 7",
    "score > 0.5",
    "(score ?? 0) < 0.9",
    'label == "a"',
    'label != "b"',
    "id % 5 != 0",
    "id + 1 > day",
]
OTHER_TRANSFORMS = [
    create_action("derive", fields={"id": "id * 2"}),
    create_action("select", fields=["id", "day", "score", "label"]),
    create_action("select", rename={"id": "day", "day": "id"}),
    create_action("dedupe", key=["label", "day"], keep="last"),
    create_action("dedupe", key="id"),
    create_action("check", checks=[{"not_null": "id"}]),
]


def generate_rows(rng):
    return [
        {
            "id": number,
            "day": number * 4 // ROW_COUNT,
            "score": rng.choice([None, round(rng.random(), 3)]),
            "label": rng.choice([None, "a", "a ", "A", "b"]),
            "text": rng.randbytes(32).hex(),
        }
        for number in range(ROW_COUNT)
    ]


def write_source(project, layout, rows):
    if layout == "hive":
        for day in range(4):
            table = pa.Table.from_pylist([row for row in rows if row["day"] == day])
            project.write(f"in/day={day}/part.parquet", table.drop_columns("day"))
        return read_files("in", combine="all")
    if layout == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), project / "in.parquet", row_group_size=100)
    elif layout == "csv":
        lines = [",".join("" if value is None else str(value) for value in row.values()) for row in rows]
        project.write("in.csv", "\n".join([",".join(rows[0]), *lines]))
    else:
        project.write("in.jsonl", rows)
    return read_files(f"in.{layout}")


def generate_transforms(rng):
    transforms = [filter_action(expression) for expression in rng.sample(EXPRESSIONS, rng.choice([0, 1, 3, 4]))]
    additions = rng.sample(OTHER_TRANSFORMS, rng.randrange(3))
    if rng.random() < 0.5:
        additions.append(create_action("split", key="id", train=60, test=40))
    for transform in additions:
        transforms.insert(rng.choice([0, rng.randint(0, len(transforms))]), transform)
    return transforms


def run_and_read(project, *options):
    """Return the schema and the rows of each output file, and the reported outputs."""
    outputs = project.run_with_report(*options)["outputs"]
    contents = {}
    for path in sorted(project.directory.glob("out*/**/*.*")):
        contents[path] = pq.ParquetFile(path).read() if path.suffix == ".parquet" else path.read_text()
        path.unlink()
    return contents, [(output["destination"], output["rows"]) for output in outputs]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("layout", ["parquet", "hive", "csv", "jsonl"])
def test_disabling_a_rule_changes_no_output(project, monkeypatch, layout, seed):
    rng = random.Random(f"{layout} {seed}")
    source = write_source(project, layout, generate_rows(rng))
    formats = rng.choices(["parquet", "parquet", "csv", "jsonl"], k=rng.randint(1, 2))
    transforms = [*generate_transforms(rng), create_action("select", "last", fields="*")]
    sinks = [
        create_action("object_store_sink", input="last", path=f"out{index}", format=format_)
        for index, format_ in enumerate(formats)
    ]
    project.write_workflow(source, *transforms, *sinks)
    expected = run_and_read(project, *(f"--disable-rule={name}" for name in OPTIONAL_RULE_NAMES))
    assert expected[0]
    for options in [[], *([f"--disable-rule={name}"] for name in OPTIONAL_RULE_NAMES)]:
        monkeypatch.setenv("RUNNER_BLOCK_SIZE", rng.choice(["2KB", "5KB", "4MB"]))
        assert run_and_read(project, *options) == expected, options


def test_unknown_rule_name_is_refused_with_a_suggestion(project, monkeypatch):
    project.write("in.csv", "id\n1\n")
    monkeypatch.setenv("RUNNER_DISABLED_RULES", "defer_split,fuse_filter")
    project.write_workflow(read_files("in.csv"), write_files("out"))
    project.assert_run_fails('Did you mean "fuse_filters"?', code=2)


def test_reordered_query_shares_its_other_input_with_the_original_query(project):
    project.write("in/31.01.2031.csv", "id,v\n1,old\n")
    project.write("in/01.02.2031.csv", "id,v\n1,new\n")
    project.write("names.csv", "id,name\n1,a\n")
    query = "SELECT id, list(v) AS versions, name FROM days JOIN names_csv USING (id) GROUP BY ALL"
    project.write_workflow(
        read_files("in", combine="days"),
        read_files("names.csv", "names"),
        create_action("sql", "join", input=["read", "names"], queries=[{"name": "joined", "query": query}]),
        write_files("all.jsonl", "all"),
        create_action("dedupe", input="join", key="id", keep="last"),
        write_files("latest.jsonl"),
    ).run()
    for name in ("all.jsonl", "latest.jsonl"):
        (row,) = project.read_output_rows(name)
        assert (row["name"], sorted(row["versions"])) == ("a", ["new", "old"])
