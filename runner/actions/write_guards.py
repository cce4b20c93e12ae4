"""The rules that keep every sink from losing or doubling rows."""

from msgspec import Struct

from connectors.errors import ConfigPath, RunnerError
from connectors.interfaces import Destination
from runner.actions.earlier_appends import StateReader, check_earlier_appends
from runner.dataset.increments import IncrementalInfo

_PARTIAL_REPLACE_MESSAGE = (
    '"mode: replace" is not allowed with incremental input: this run has only the new rows, which must not replace all '
    'the old ones. Use "mode: append" or "mode: merge".'
)
_REPEATED_APPEND_MESSAGE = (
    "an earlier run has appended some of these rows, so they would be doubled. They are read again if a file has "
    "changed, if rows were added far below the cursor, and with --full-refresh. {} the destination and run with "
    "--full-refresh."
)
_OTHER_MODES_HINT = 'Use "mode: merge" for a table, or "mode: replace" without "combine" for files, or empty'


class WriteGuard(Struct, frozen=True):
    """Describes one write to one destination."""

    mode: str
    """The rules apply to every mode but `merge`."""
    increment: IncrementalInfo | None
    state: StateReader
    is_empty: bool
    """Whether there are no rows to write."""
    allow_empty: bool = False
    has_shared_name: bool = False
    """Whether every member of the source, in any run, goes to this same destination."""

    @property
    def is_partial(self) -> bool:
        """Whether earlier runs have written rows to the destination that this write does not repeat."""
        increment = self.increment
        return bool(increment and (increment.is_partial or (increment.has_earlier_members and self.has_shared_name)))

    def validate_write(self, destination: Destination, config_path: ConfigPath = ("mode",)) -> None:
        if violation := self.find_violation(destination):
            raise RunnerError(violation, location=destination.name, config_path=config_path)

    def find_violation(self, destination: Destination) -> str | None:
        """Return why the write must not happen, or None."""
        if self.mode in ("replace", "mirror", "scd2"):
            return self._check_replace(destination)
        if self.mode == "append" and self.increment and not self.is_empty:
            return self._check_append(destination, self.increment)
        return None

    def _check_replace(self, destination: Destination) -> str | None:
        if destination.is_input():
            return "it is an input of this run, and must not be replaced by it. Write to another destination."
        if self.is_partial:
            return _PARTIAL_REPLACE_MESSAGE if self.mode == "replace" and destination.has_rows() else None
        if self.is_empty and not self.allow_empty and destination.has_rows():
            return 'there are no rows at all to replace its data. If that is right, set "allow_empty: true".'
        return None

    def _check_append(self, destination: Destination, increment: IncrementalInfo) -> str | None:
        increment.validate_append()
        if increment.is_repeated and destination.has_rows():
            return _REPEATED_APPEND_MESSAGE.format("Empty" if increment.is_computed else _OTHER_MODES_HINT)
        violation = check_earlier_appends(self.state, increment, destination.find_run_ids())
        return violation if violation and (destination.run_ids_imply_rows or destination.has_rows()) else None
