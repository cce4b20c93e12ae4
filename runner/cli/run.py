"""`runner run`: runs a workflow, prints its summary and writes its report files."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from typing import Any

from connectors.errors import RunnerError
from connectors.storage import resolve_location
from runner.actions.run_info import RunInfo
from runner.actions.sink import OutputReport
from runner.cli.console import format_count, format_table, print_log_records, print_status, print_warning
from runner.cli.progress import ProgressDisplay
from runner.runtime.options import RunOptions
from runner.runtime.report import ActionReport, Report
from runner.runtime.run import Run
from runner.workflow.loader import load_graph

_MAX_LISTED_OUTPUTS = 12


def run_and_report(
    file: str, params: Mapping[str, str], options: Mapping[str, Any], report_paths: Sequence[str], verbosity: int
) -> None:
    try:
        graph = load_graph(file, params)
    except RunnerError as error:
        info = RunInfo.create_run(file)
        started_at = info.started_at.isoformat(timespec="seconds")
        _write_reports(Report(file, info.id, started_at, exit_code=error.exit_code, error=str(error)), report_paths)
        raise
    progress = ProgressDisplay(graph.name)
    run = Run(graph, RunOptions(**options), progress if verbosity >= 0 else None)
    try:
        with closing(progress), print_log_records() if verbosity > 0 else nullcontext():
            run.run()
    finally:
        for warning in run.report.warnings:
            print_warning(warning)
        _write_reports(run.report, report_paths)
    if verbosity >= 0:
        print_status(_format_summary(run.report, verbosity))


def _write_reports(report: Report, paths: Sequence[str]) -> None:
    for path in paths:
        if path.lower().endswith(".html"):
            from runner.cli.html_report import render_html_report

            text = render_html_report(report.to_dict())
        else:
            import orjson

            text = orjson.dumps(report.to_dict(), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
        try:
            store, located_path = resolve_location(path, os.getcwd())
            store.write(located_path, text.encode())
        except RunnerError as error:  # Only a warning: the exit code reports the outcome of the run.
            print_warning(f"the report is not written: {error}")


def _format_summary(report: Report, verbosity: int) -> str:
    rows = [["action", "type", "rows in", "rows out", ""]]
    for action in report.actions:
        row_counts = [format_count(action.rows_in), format_count(action.rows_out)]
        rows.append([action.name, action.type, *row_counts, _format_remarks(action)])
    listed_outputs = report.outputs if verbosity else report.outputs[:_MAX_LISTED_OUTPUTS]
    lines = [format_table(rows, right_aligned=(2, 3))]
    lines += [_format_output(output, is_dry_run=report.dry_run) for output in listed_outputs]
    if omitted_count := len(report.outputs) - len(listed_outputs):
        lines.append(f"and {omitted_count:,} more (-v lists them)")
    outcome = "dry run passed, nothing published," if report.dry_run else "succeeded"
    lines.append(f"{report.workflow}: {outcome} in {report.seconds:.2f} s")
    return "\n".join(lines)


def _format_remarks(action: ActionReport) -> str:
    remarks = []
    if action.parts and sum(action.parts.values()) == action.rows_out:
        remarks += [f"{part} {row_count:,}" for part, row_count in action.parts.items()]
    if action.rows_rejected:
        remarks.append(f"{action.rows_rejected:,} rejected")
    elif action.status == "skipped":
        remarks.append("nothing new")
    return ", ".join(remarks)


def _format_output(output: OutputReport, *, is_dry_run: bool) -> str:
    verb = "would write" if is_dry_run else "wrote"
    destination = output.destination.replace(os.getcwd() + os.sep, "", 1)
    if output.rows is None:
        return f"{verb} {destination} (copied)"
    unit = "row" if output.rows == 1 else "rows"
    summary = f"{output.rows:,} {unit}"
    if output.method:
        counts = (f"{getattr(output, name):,} {name}" for name in ("inserted", "updated", "deleted", "unchanged"))
        summary += f": {', '.join(counts)}; {output.method}"
    return f"{verb} {destination} ({summary})"
