"""`runner preview`: prints the first rows of an action."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, redirect_stdout
from typing import Any

from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.errors import RunnerError
from connectors.formats.json.records import encode_json_objects
from connectors.types.format import to_text
from runner.cli.console import escape_control_characters, format_table, print_status, print_warning
from runner.engine.operators.type_inference import INFER_TYPES_FOR_JSON
from runner.runtime.options import RunOptions
from runner.runtime.read_only import read_action_batches
from runner.workflow.loader import load_graph

_MAX_CELL_WIDTH = 40
_MAX_MEMBER_COUNT = 20
_PREVIEW_BLOCK_SIZE = "64KB"


def print_preview(
    file: str, action: str | None, params: Mapping[str, str], options: Mapping[str, Any], limit: int, jsonl: bool
) -> None:
    graph, stdout = load_graph(file, params), sys.stdout
    run_options = replace(RunOptions(**options), block_size=_PREVIEW_BLOCK_SIZE if limit else None)
    members = read_action_batches(
        graph,
        action,
        run_options,
        INFER_TYPES_FOR_JSON if jsonl else None,
        print_warning,
        is_lazy=True,
        limit=limit or None,
    )
    try:
        with closing(members), redirect_stdout(sys.stderr):  # Keeps the output of UDFs out of the rows.
            for index, (member, batches) in enumerate(members):
                if limit and index == _MAX_MEMBER_COUNT:
                    print_status(f"only the first {_MAX_MEMBER_COUNT} members are shown; `runner plan` lists them all.")
                    break
                if jsonl:
                    for batch in _limit_rows(batches, limit):
                        stdout.writelines(
                            batch.apply_with_error_location(lambda rows: encode_json_objects(rows, "\n")).to_pylist()
                        )
                else:
                    table = _format_batches(_limit_rows(batches, limit))
                    separator = "\n" if index else ""
                    print(separator + escape_control_characters(f"{member.label}\n{table}"), file=stdout)
    except RunnerError as error:
        raise graph.attach_position(error) from error.__cause__


def _limit_rows(batches: Iterator[Batch], limit: int) -> Iterator[Batch]:
    remaining_count = limit or sys.maxsize
    for batch in batches:
        yield batch.slice(0, min(remaining_count, len(batch)))
        if (remaining_count := remaining_count - len(batch)) <= 0:
            return


def _format_batches(batches: Iterator[Batch]) -> str:
    names: dict[str, None] = {}
    rows: list[dict[str, Any]] = []
    for batch in batches:
        columns = batch.apply_with_error_location(
            lambda rows: rows.materialize_columns().map_columns(lambda _, column: to_text(column).to_pylist())
        )
        names.update(dict.fromkeys(columns))
        rows += [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if not names:
        return "(no rows)"
    lines = [
        list(names),
        ["-" * len(name) for name in names],
        *([_format_cell(row.get(name)) for name in names] for row in rows),
    ]
    return format_table(lines) if rows else f"{format_table(lines)}\n(no rows)"


def _format_cell(text: str | None) -> str:
    text = "null" if text is None else text.replace("\n", "\\n").replace("\t", "\\t")
    return text if len(text) <= _MAX_CELL_WIDTH else text[: _MAX_CELL_WIDTH - 3] + "..."
