"""Evaluates expressions through a workflow, on the same rows in each file format."""

import csv
import io

import pyarrow as pa

from tests.project import create_action, filter_action, read_files

FORMATS = ("jsonl", "csv", "parquet")


def write_rows(project, file_format, rows):
    """Write `rows`, a list of dicts or a table for Parquet, and return the file name."""
    content = rows
    if file_format == "csv":
        buffer = io.StringIO()
        writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS)
        writer.writerows([["id", *rows[0]], *([index, *row.values()] for index, row in enumerate(rows))])
        content = buffer.getvalue()
    elif file_format == "parquet" and isinstance(rows, list):
        content = pa.Table.from_pylist(rows)
    return project.write(f"in.{file_format}", content).name


def derive_columns(project, file_format, rows, expressions):
    """Return the list of values of each of `expressions` on `rows`, by expression."""
    fields = {f"result{index}": expression for index, expression in enumerate(expressions)}
    source = read_files(write_rows(project, file_format, rows))
    actions = [create_action("derive", fields=fields), create_action("select", fields=list(fields))]
    results = project.write_workflow(source, *actions).collect()
    return {expression: [row[name] for row in results] for name, expression in fields.items()}


def assert_values_on_row(project, file_format, row, expected_values):
    """Assert that each expression gives its expected value and type on `row`, and nil on a row of nils."""
    columns = derive_columns(project, file_format, [row, dict.fromkeys(row)], expected_values)
    assert {expression: repr(values) for expression, values in columns.items()} == {
        expression: repr([value, None]) for expression, value in expected_values.items()
    }


def assert_filter_fails(project, file_format, rows, expression, *expected, code=1):
    source = read_files(write_rows(project, file_format, rows))
    project.write_workflow(source, filter_action(f"({expression}) != nil")).assert_run_fails(*expected, code=code)
