"""Formats the results as the Markdown table of docs/performance.md."""

from benchmarks.measure import Measurement

_COLUMNS = ("Job", "Command", "API", "Memory", "Cores", "Framework", "Ratio", "Script or other", "Ratio")
_FRAMEWORK_LABELS = {"daft": "Daft", "dlt": "dlt"}
_SCRIPT_LABELS = {"duckdb": "DuckDB", "polars": "Polars", "vane": "Vane", "imports": "Imports only"}


def format_header() -> str:
    return _join_cells(_COLUMNS) + "\n|---|--:|--:|--:|--:|---|--:|---|--:|"


def format_row(job_name: str, results: dict[str, Measurement | None]) -> str:
    command, api = results["command"], results.get("api")
    return _join_cells(
        [
            f"`{job_name}`",
            f"{command.seconds:.2f} s",
            f"{api.seconds:.2f} s" if api else "",
            f"{command.peak_bytes / 1e6:.0f} MB",
            f"{command.cpu_seconds / command.seconds:.1f}",
            *_format_fastest_peer(results, _FRAMEWORK_LABELS),
            *_format_fastest_peer(results, _SCRIPT_LABELS),
        ]
    )


def _format_fastest_peer(results: dict[str, Measurement | None], labels: dict[str, str]) -> tuple[str, str]:
    """Return the cells for the fastest peer among `labels`, and for its time divided by that of the command."""
    peers = {label: results[tool] for tool, label in labels.items() if tool in results}
    successful_peers = {label: measurement for label, measurement in peers.items() if measurement}
    if not successful_peers:
        return ", ".join(f"{label} fails" for label in peers), ""
    label, fastest = min(successful_peers.items(), key=lambda item: item[1].seconds)
    ratio = fastest.seconds / results["command"].seconds
    return f"{label} {fastest.seconds:.2f} s, {fastest.peak_bytes / 1e6:.0f} MB", f"{ratio:.2f}x"


def _join_cells(cells) -> str:
    return f"| {' | '.join(cells)} |"
