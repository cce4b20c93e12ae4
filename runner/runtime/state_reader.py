"""The view of the state that actions get while they are planned."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from runner.actions.earlier_appends import parse_run_range
from runner.runtime import history
from runner.runtime.commit_log import COMMIT_LOG_PREFIX, read_commit_log
from runner.runtime.state_store import CURSOR_PREFIX, StateStore
from runner.workflow.state_keys import ROUTE_SEPARATOR


class StoredStateReader:
    """Implements `StateReader`."""

    def __init__(
        self,
        get_store: Callable[[], StateStore],
        own_log_key: str = "",
        lock_key: Callable[[str], object] = lambda key: None,
    ) -> None:
        """`lock_key` locks a state key for the rest of the run, since runs with other params may share it."""
        self._get_store, self._own_log_key, self._lock_key = get_store, own_log_key, lock_key
        self._locked_values: dict[str, Any] = {}
        self._run_ranges: list[tuple[str, str]] | None = None

    def load_state(self, key: str, *, lock: bool = True) -> Any:
        if not lock:
            return self._get_store().read_value(CURSOR_PREFIX + key)
        if key not in self._locked_values:
            self._lock_key(CURSOR_PREFIX + key)
            self._locked_values[key] = self._get_store().read_value(CURSOR_PREFIX + key)
        return self._locked_values[key]

    def load_run_ranges(self) -> list[tuple[str, str]]:
        if self._run_ranges is None:
            self._run_ranges = list(self._iter_run_ranges(self._get_store()))
        return self._run_ranges

    def _iter_run_ranges(self, store: StateStore) -> Iterator[tuple[str, str]]:
        for key in store.list_keys(
            COMMIT_LOG_PREFIX
        ):  # Logs come first: a run writes its routes before removing its log.
            if key != self._own_log_key and (log := read_commit_log(store, key)):
                yield log.run, log.run
        for key in store.list_keys(CURSOR_PREFIX):
            if ROUTE_SEPARATOR in key and (route := store.read_value(key)):
                yield parse_run_range(route)
        runs = history.read_history(store)
        if run_ids := [run["run_id"] for run in runs if run["status"] == "succeeded"]:
            yield "" if len(runs) >= history.MAX_HISTORY_LENGTH else min(run_ids), max(run_ids)

    def load_other_cursors(self, route_keys: Sequence[str]) -> list[Any]:
        store = self._get_store()
        keys, sink_digests = (
            store.list_keys(CURSOR_PREFIX),
            tuple(key.partition(ROUTE_SEPARATOR)[2] for key in route_keys),
        )
        if not any(key.endswith(sink_digests) for key in keys):
            return []
        return [store.read_value(key) for key in keys if ROUTE_SEPARATOR not in key]
