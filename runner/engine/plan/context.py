"""The metrics and warnings that a task collects, and that the driver merges in task order."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct, field

from connectors.errors import ConfigPath, attribute_errors
from connectors.types.inferred_type import InferredType
from runner.engine.spill.statistics import SchemaStatistics


class ExpectedField(Struct, frozen=True):
    """A field that an action names, and that at least one row of its whole input should have."""

    name: str
    config_path: ConfigPath
    is_required: bool = True
    message_template: str = 'no row has the field "{}".'


class TaskContext(Struct):
    row_counts: Counter[int] = field(default_factory=Counter)
    """The rows that each node returned, by node id."""
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By action."""
    spilled_bytes: int = 0
    warnings: dict[tuple[str, str], None] = field(default_factory=dict)
    """An ordered set of actions and messages."""
    found_fields: set[tuple[str, ExpectedField]] = field(default_factory=set)
    missing_fields: dict[tuple[str, ExpectedField], tuple[str, list[str]]] = field(default_factory=dict)
    """The location at which each field was first missing, and the names that were there instead."""
    statistics: dict[int, SchemaStatistics] = field(default_factory=dict)
    """Collected by streaming operators, under ids of their choice."""
    inferred_types: dict[int, Mapping[str, InferredType]] = field(default_factory=dict)
    """The type of each column, by the id of the node whose types were inferred."""
    action: str = ""
    """The action that is executing."""

    @property
    def warning_messages(self) -> list[str]:
        return [f'action "{action}": {message}' if action else message for action, message in self.warnings]

    @property
    def lacks_required_field(self) -> bool:
        return any(expected.is_required for _, expected in self.missing_fields.keys() - self.found_fields)

    def add_warning(self, message: str, action: str | None = None) -> None:
        self.warnings[self.action if action is None else action, message] = None

    def add_statistics(self, key: int, statistics: SchemaStatistics) -> None:
        previous = self.statistics.get(key)
        self.statistics[key] = SchemaStatistics.merge_all([previous, statistics]) if previous else statistics

    def track_expected_field(
        self, expected: ExpectedField, location: str, list_alternatives: Callable[[], Iterable[str] | None]
    ) -> None:
        """Record whether a batch has a field. `list_alternatives` returns None if it has, else its own names."""
        if (self.action, expected) in self.found_fields:
            return
        if (names := list_alternatives()) is None:
            self.found_fields.add((self.action, expected))
        else:
            self.missing_fields.setdefault((self.action, expected), (location, list(names)))

    def merge_context(self, later: TaskContext) -> None:
        """Add the context of a task whose rows follow those of this one."""
        self.row_counts.update(later.row_counts)
        for action, seconds in later.seconds.items():
            self.seconds[action] += seconds
        self.spilled_bytes += later.spilled_bytes
        self.warnings.update(later.warnings)
        self.found_fields |= later.found_fields
        self.missing_fields = later.missing_fields | self.missing_fields
        for key, statistics in later.statistics.items():
            self.add_statistics(key, statistics)
        self.inferred_types.update(later.inferred_types)

    @contextmanager
    def track_action(self, action: str) -> Iterator[None]:
        """Attribute the time, the warnings and the errors of the block to `action`, and not to an enclosing one."""
        outer_action, start_time = self.action, time.perf_counter()
        self.action = action
        try:
            with attribute_errors(action):
                yield
        finally:
            elapsed_seconds = time.perf_counter() - start_time
            self.seconds[action] += elapsed_seconds
            if outer_action:
                self.seconds[outer_action] -= elapsed_seconds
            self.action = outer_action
