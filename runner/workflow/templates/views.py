"""The objects that templates can access. A template can reach only the attributes that are listed here."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from msgspec.structs import asdict

from connectors.batch.batch import match_name
from connectors.errors import RunnerError, suggest_name
from runner.dataset.dataset import Dataset, Member

RUN_KEYS = ("id", "date", "started_at")
DATASET_KEYS = ("files", "tables", "relationships")
MEMBER_KEYS = ("data", "filename", "source_filename", "name", "partition", "schema", "unqualified_name")
DATA_HANDLE_PREFIX = "runner-data:"


class UnresolvedValueError(Exception):
    """A template needs a value that is unavailable until the run, or that offline validation does not require."""


class Namespace(Mapping[str, Any]):
    """A mapping that computes each value on access, and suggests a similar name for a missing one."""

    def __init__(self, label: str, names: Collection[str], get_value: Callable[[str], Any]) -> None:
        self._label, self._names, self._get_value = label, names, get_value

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._get_value(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def describe_missing_name(self, name: str) -> str:
        return f'there is no "{name}" in {self._label}.{suggest_name(name, self._names)}'


class MemberView(Namespace):
    def __init__(self, member: Member, handle: str, dataset: Dataset) -> None:
        super().__init__(
            "a file or table", MEMBER_KEYS, lambda name: handle if name == "data" else getattr(member, name)
        )
        self.member, self.dataset = member, dataset


class MemberList(list[MemberView]):
    """The `files` or `tables` of a dataset. Templates can index it by name, and map an attribute over it."""

    def __init__(self, views: list[MemberView], lookup_attributes: tuple[str, ...]) -> None:
        super().__init__(views)
        self.lookup_attributes = lookup_attributes

    def find_member(self, name: str) -> MemberView:
        for attribute in self.lookup_attributes:
            matching_name = match_name(name, {view[attribute] for view in self})
            matching_views = [view for view in self if view[attribute] == matching_name]
            if len(matching_views) > 1:
                raise RunnerError(
                    f'"{name}" matches both {matching_views[0].member.label} and {matching_views[1].member.label}. '
                    "Select one by its source_filename."
                )
            if matching_views:
                return matching_views[0]
        attribute = self.lookup_attributes[0]
        kind = "table" if attribute == "name" else "file"
        suggestion = suggest_name(name, [view[attribute] for view in self])
        raise RunnerError(f'there is no {kind} "{name}".{suggestion}')


class DatasetView(Namespace):
    def __init__(self, action: str, dataset: Dataset) -> None:
        super().__init__("a dataset", DATASET_KEYS, self._get_attribute)
        self.dataset = dataset
        self.member_views = [
            MemberView(member, f"{DATA_HANDLE_PREFIX}{action}#{index}", dataset)
            for index, member in enumerate(dataset.members)
        ]

    def _get_attribute(self, name: str) -> Any:
        if name == "tables":
            return MemberList(self.member_views, ("name",))
        if name == "files":
            return MemberList(self.member_views, ("source_filename", "filename"))
        keys = self.dataset.relationships
        primary = [{"kind": "primary_key", "table": table, "columns": list(key)} for table, key in keys.primary.items()]
        return primary + [{"kind": "foreign_key", **asdict(key)} for key in keys.foreign]


class PerMemberValues(Mapping[Any, Any]):
    """The values of a template that is evaluated once per member, by the result of `get_pairing_key`."""

    def __init__(self, values: dict[Any, Any]) -> None:
        self._values = values

    def __getitem__(self, key: Any) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def validate_same_members(self, other_keys: Collection[Any]) -> None:
        if unpaired_keys := set(self).symmetric_difference(other_keys):
            raise RunnerError(
                f"the members do not pair up: {len(self)} on one side and {len(other_keys)} on the other, and "
                f'"{min(unpaired_keys)[0]}" is on only one side. Take every list from the input dataset of this action.'
            )


def get_pairing_key(member: Member) -> tuple[str, str]:
    """Return the key that identifies `member` across the member lists of one template."""
    return member.source_filename, member.name
