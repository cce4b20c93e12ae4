"""Writes the same rows in each input format."""

import csv
import io
import json

import pyarrow as pa

from tests.project import create_action, read_files

FILES = ["in.jsonl", "in.csv", "in.parquet"]


def write_input(project, file, rows):
    """Write `rows` to `file`. In CSV, arrays and objects are JSON text."""
    if file.endswith(".csv"):
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(rows[0])
        for row in rows:
            writer.writerow(json.dumps(value) if isinstance(value, list | dict) else value for value in row.values())
        project.write(file, text.getvalue())
    else:
        project.write(file, pa.Table.from_pylist(rows) if file.endswith(".parquet") else rows)


def derive_values(project, file, rows, expression):
    write_input(project, file, [{"id": index} | row for index, row in enumerate(rows)])
    project.write_workflow(read_files(file), create_action("derive", fields={"result": expression}))
    return [row["result"] for row in project.collect()]
