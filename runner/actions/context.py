"""What an action can read while it is planned."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from connectors.databases.registry import find_dialect_entry
from connectors.databases.url import DatabaseUrl
from connectors.storage import resolve_location
from connectors.storage.base import Store
from runner.actions.earlier_appends import StateReader, extend_run_range, parse_run_range
from runner.actions.run_info import RunInfo
from runner.dataset.dataset import Dataset, Member
from runner.dataset.increments import IncrementalInfo
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.context import TaskContext
from runner.engine.plan.results import Results

if TYPE_CHECKING:
    from runner.actions.base import Action

type StateUpdates = Mapping[str, Callable[[Results], Any]]
"""For each state key: a function that returns its next value. The values are stored only if the run is published."""


@dataclass(frozen=True)
class Connection:
    url: str | None = field(default=None, repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    base_directory: str = ""
    """The directory against which a relative path in the URL is resolved."""

    @property
    def has_database_scheme(self) -> bool:
        return find_dialect_entry((self.url or "").partition("://")[0]).module is not None

    def parse_database_url(self) -> DatabaseUrl:
        return DatabaseUrl.parse_url(self.url or "", self.base_directory)

    def locate_path(self, path: str, base_directory: str) -> tuple[Store, str]:
        """Resolve `path` against this connection's URL if it has one, and otherwise against `base_directory`."""
        if self.url and "://" not in path:
            return resolve_location(f"{self.url.rstrip('/')}/{path}", self.base_directory, self.options)
        return resolve_location(path, base_directory, self.options)


class Endpoint(Struct, frozen=True):
    """The connection and the config of a source or a sink, as far as they are known without planning the workflow."""

    connection: Connection
    base_directory: str
    setting_names: Collection[str]
    render_setting: Callable[[str], Any]
    """Returns None for an absent setting. A template that depends on an action's output stays text, and has a NUL."""

    def locate_setting(self, name: str) -> tuple[Store, str]:
        return self.connection.locate_path(str(self.render_setting(name)), self.base_directory)

    def format_settings(self, *names: str) -> list[str]:
        return [str(self.render_setting(name)) for name in names]


class StateIdentity(Struct, frozen=True):
    """Identifies a source or a sink on every day and without credentials. State keys are digests of it."""

    location: str
    settings: Sequence[str]
    selection: Sequence[str] = ()
    """For a source: if only these change, it has a new checkpoint, but its rows still count as delivered."""
    path_prefix: str = ""
    """What precedes the path in `location`, if that is a local path."""

    @staticmethod
    def from_database(url: DatabaseUrl, settings: Sequence[str], selection: Sequence[str] = ()) -> StateIdentity:
        return StateIdentity(url.label, settings, selection, url.label.removesuffix(url.file_path or url.label))


class RunContext(Struct, frozen=True):
    """The services of one run, which are the same for all of its actions."""

    info: RunInfo
    workflow_id: str
    """A digest of the workflow's name and params."""
    config: ExecutionConfig
    state: StateReader
    task_context: TaskContext
    read_resources: ExitStack
    """Closed as soon as the plan has been executed."""
    commit_resources: ExitStack
    """Closed after the commit."""
    full_refresh: bool = False
    is_lazy: bool = False
    """Whether only the first rows may be needed, so that nothing should be read ahead for speed."""


class Checkpoint(Struct, frozen=True):
    """The state of an incremental source."""

    key: str
    stored_value: Any
    """None if no earlier run has stored one."""
    base_increment: IncrementalInfo
    """For a source that works out for each member how it relates to earlier runs."""
    full_refresh: bool
    route_ranges: Mapping[str, tuple[str, str]]
    """For the route to each sink: the first and the last run id, including this run."""

    @property
    def value(self) -> Any:
        """Where the source must resume, or None if it must read everything."""
        return None if self.full_refresh else self.stored_value

    @property
    def increment(self) -> IncrementalInfo:
        """Describes a member that has the rows after `value`."""
        if self.stored_value is None:
            return self.base_increment
        is_resumed = not self.full_refresh
        return replace(self.base_increment, is_partial=is_resumed, is_resumed=is_resumed, is_repeated=self.full_refresh)

    def plan_updates(self, get_next_value: Callable[[], Any] | None) -> StateUpdates:
        """Return the updates that record this run, and the next value of the checkpoint unless it is unchanged."""
        updates: dict[str, Callable[[Results], Any]] = {
            key: partial(lambda run_range, results: run_range, run_range)
            for key, run_range in self.route_ranges.items()
        }
        if get_next_value:
            updates[self.key] = lambda results: get_next_value()
        return updates


class PlanningContext[A: Action](Struct, frozen=True, dict=True):
    action: str
    """The name of the action."""
    dataset: Dataset
    """Its input."""
    get_config: Callable[[Member], A]
    """Returns its config for one member. The configs differ only in `enumerated_keys`."""
    enumerated_keys: Collection[str | int]
    base_directory: str
    """The directory of its workflow file."""
    connection: Connection
    run: RunContext
    output_globs: Mapping[str, str]
    """For each sink that writes files: a glob of its path on any day."""
    is_queried: bool
    """Whether a query may ask for its members by name."""
    is_only_copied: Callable[[], bool]
    """Whether every action below it is a sink with `format: binary`."""
    is_only_mirrored: Callable[[], bool]
    """Whether there is a sink below it, and each one has `mode: mirror`."""
    is_named_after_run: Callable[[], bool]
    """For a sink: whether its destination depends on the run's id or date."""
    compute_state_keys: Callable[[], tuple[str, list[str]]]

    @cached_property
    def _state_keys(self) -> tuple[str, list[str]]:
        return self.compute_state_keys()

    @property
    def state_key(self) -> str:
        """Identifies this action with its resolved source and destinations."""
        return self._state_keys[0]

    @property
    def route_keys(self) -> list[str]:
        """Each identifies this source with one of its destinations."""
        return self._state_keys[1]

    def load_checkpoint(self) -> Checkpoint:
        """Load the checkpoint under `state_key`.

        If there is none, its increment is marked as repeated when an earlier run wrote this source to one of the
        current sinks, since an append would then duplicate rows.
        """
        value = self.run.state.load_state(self.state_key)
        routes = {key: self.run.state.load_state(key, lock=value is None) for key in self.route_keys}
        if value is None:
            self.add_warning(
                "there is no state from an earlier run of this source to these destinations, so everything is read."
            )
            increment = IncrementalInfo(is_repeated=any(routes.values()))
        else:
            last_run_ids = (parse_run_range(route)[1] for route in routes.values() if route)
            increment = IncrementalInfo(last_run_id=max(last_run_ids, default=""))
        route_ranges = {key: extend_run_range(route, self.run.info.id) for key, route in routes.items()}
        return Checkpoint(self.state_key, value, increment, self.run.full_refresh, route_ranges)

    def add_warning(self, message: str) -> None:
        self.run.task_context.add_warning(message, self.action)
