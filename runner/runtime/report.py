"""The report of a run. Its field names are the documented keys of the JSON report."""

from typing import Any, Literal

from msgspec import Struct, to_builtins

from connectors.redaction import redact
from runner.actions.action_plan import CheckResult
from runner.actions.sink import OutputReport


class ActionReport(Struct):
    """The result of one action. A count is exact, or None if rows were not decoded or the run stopped first."""

    name: str
    type: str
    inputs: list[str]
    status: Literal["done", "skipped", "failed", "unfinished"] = "unfinished"
    rows_in: int | None = None
    rows_out: int | None = None
    rows_rejected: int | None = None
    seconds: float = 0.0
    """Summed over all workers."""
    parts: dict[str, int] | None = None
    """For a split: the row count of each part, after any filters that ran before the parts were separated."""
    incremental: bool = False


class Report(Struct):
    workflow: str
    run_id: str
    started_at: str
    status: Literal["succeeded", "failed"] = "failed"
    exit_code: int = 1
    error: str | None = None
    dry_run: bool = False
    published: bool = False
    """Whether any destination has changed. Each output has its own flag."""
    seconds: float = 0.0
    spilled_bytes: int = 0
    """The bytes that the engine wrote to temporary files, excluding DuckDB's."""
    actions: list[ActionReport] = []
    checks: list[CheckResult] = []
    outputs: list[OutputReport] = []
    warnings: list[str] = []

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON-serializable values, with credentials redacted."""
        report: dict[str, Any] = _redact_values(to_builtins(self))
        return report


def _redact_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in ("status", "type", "mode") else _redact_values(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_redact_values, value))
    return redact(value).encode(errors="backslashreplace").decode() if isinstance(value, str) else value
