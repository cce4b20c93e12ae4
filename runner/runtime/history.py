"""Stores a summary of the most recent runs of a workflow."""

from typing import Any

from connectors.redaction import redact
from runner.runtime.report import Report
from runner.runtime.state_store import StateStore

MAX_HISTORY_LENGTH = 200
_MAX_ERROR_LENGTH = 500
_CORRUPTION_HINT = "Remove the file; only the list of past runs is lost."


def read_history(state: StateStore) -> list[dict[str, Any]]:
    """Return the recorded runs, oldest first."""
    return state.read_value("history", list[dict[str, Any]], _CORRUPTION_HINT) or []


def record_run(state: StateStore, report: Report) -> None:
    entry = {
        "run_id": report.run_id,
        "started_at": report.started_at,
        "status": report.status,
        "exit_code": report.exit_code,
        "seconds": report.seconds,
        "rows_written": sum(
            output.rows or 0 for output in report.outputs if output.published and output.mode != "rejects"
        ),
        "error": report.error and redact(report.error).partition("\n")[0][:_MAX_ERROR_LENGTH],
    }
    with state.acquire_lock("history", lambda: None):
        state.write_value("history", [*read_history(state), entry][-MAX_HISTORY_LENGTH:])
