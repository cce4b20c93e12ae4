"""The metadata that a sink needs to write the rows of an incremental source safely."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import RunnerError


class RunScopedRule(Struct, frozen=True):
    """A constraint across rows, from a `dedupe` or a check, that is enforced only within one run."""

    description: str
    merge_columns: frozenset[str] | None
    """A merge enforces it across runs if the merge key is a subset of these names in any case. None allows any key."""
    drops_rows: bool = False

    def check_merge_key(self, key: Sequence[str]) -> str | None:
        """Return an error message if a merge by `key` does not enforce the rule across runs, and otherwise None."""
        if self.merge_columns is None or set(map(str.casefold, key)) <= set(map(str.casefold, self.merge_columns)):
            return None
        return self.describe_violation(f"a merge by {', '.join(key)}")

    def describe_violation(self, operation: str) -> str:
        return (
            f"{self.description} applies only to the rows of this run, so {operation} would not enforce it across "
            'runs. Use "mode: merge" with the same key (for dedupe, with "keep: last"), or remove "incremental" and '
            'use "mode: replace". To enforce it only within each run, set "per_increment: true" on that action.'
        )


class IncrementalInfo(Struct, frozen=True):
    """Marks a member that comes from an incremental source."""

    is_partial: bool = False
    """Whether it has only a subset of the rows of its file or table."""
    is_repeated: bool = False
    """Whether an earlier run has already written some of its rows."""
    has_earlier_members: bool = False
    """Whether it is a complete file, and earlier runs have written other files of the source."""
    is_computed: bool = False
    """Whether it is a query result for one increment. Merging an aggregate would overwrite earlier results."""
    is_resumed: bool = False
    """Whether earlier runs have written rows of this member."""
    last_run_id: str | None = None
    """The id of the run that wrote its cursor. None without a cursor, and empty for a cursor of version 0.3."""
    is_whole_file: bool = False
    """Whether no other run has rows of this member, unless that run rereads the entire file."""
    rules: tuple[RunScopedRule, ...] = ()

    @staticmethod
    def combine_increments(increments: Sequence[IncrementalInfo]) -> IncrementalInfo:
        """Return the metadata of a member that concatenates the members of `increments`."""
        last_run_ids = [increment.last_run_id for increment in increments]
        return IncrementalInfo(
            is_partial=any(increment.is_partial for increment in increments),
            is_repeated=any(increment.is_repeated for increment in increments),
            has_earlier_members=any(increment.has_earlier_members for increment in increments),
            is_resumed=any(increment.is_resumed for increment in increments),
            last_run_id=None if None in last_run_ids else min(map(str, last_run_ids)),
            rules=tuple(dict.fromkeys(rule for increment in increments for rule in increment.rules)),
        )

    def rename_columns(self, rename: Callable[[str], str | None]) -> IncrementalInfo:
        """Return a copy whose rules use the names from `rename`, which returns None for a dropped column."""

        def rename_rule(rule: RunScopedRule) -> RunScopedRule:
            names = filter(None, map(rename, rule.merge_columns or ()))
            return replace(rule, merge_columns=rule.merge_columns and frozenset(names))

        return replace(self, rules=tuple(map(rename_rule, self.rules)))

    def validate_append(self) -> None:
        """Raise RunnerError if there is any rule, because an append cannot enforce one across runs."""
        if self.rules:
            raise RunnerError(self.rules[0].describe_violation("an append"), config_path=("mode",))
