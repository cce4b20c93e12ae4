"""Detects lost or outdated state, by comparing the run ids at a destination with those that the state records."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from runner.actions.run_info import parse_workflow_tag
from runner.dataset.increments import IncrementalInfo


def parse_run_range(route: Any) -> tuple[str, str]:
    """Return the first and last run id in the stored `route`. Version 0.3 stored `true`, which has no ids."""
    return ("", "") if route is True else (route[0], route[1])


def extend_run_range(route: Any, run_id: str) -> tuple[str, str]:
    first_id, last_id = parse_run_range(route) if route else (run_id, run_id)
    return first_id, max(last_id, run_id)


def is_recorded_run(state: StateReader, run_id: str) -> bool:
    """Return whether `state` records `run_id`. A range without a first id matches every untagged run."""
    is_untagged = parse_workflow_tag(run_id) is None
    return any(
        first_id <= run_id <= last_id or (is_untagged and not first_id) for first_id, last_id in state.load_run_ranges()
    )


def check_earlier_appends(state: StateReader, increment: IncrementalInfo, run_ids: Iterable[str]) -> str | None:
    """Return an error message if one of `run_ids`, the runs found at a destination, is unknown to `state`."""
    for run_id in sorted(run_ids, reverse=True):
        if increment.last_run_id is not None and (
            run_id <= increment.last_run_id or parse_workflow_tag(run_id) is None
        ):
            continue
        if not is_recorded_run(state, run_id):
            return (
                f"run {run_id} has appended here, but the state has no record of it, so rows would be doubled. "
                "The state is lost or outdated: restore it, or set --state to the location that the earlier runs "
                "used. To start again, empty the destination and run with --full-refresh."
            )
    return None


class StateReader(Protocol):
    """Read access to the state that the last successful run saved."""

    def load_state(self, key: str, *, lock: bool = True) -> Any: ...

    def load_run_ranges(self) -> Sequence[tuple[str, str]]:
        """Return the inclusive ranges of run ids that the state records."""

    def load_other_cursors(self, route_keys: Sequence[str]) -> Sequence[Any]:
        """Return the stored cursors, if any source has a route to the sink of one of `route_keys`."""
