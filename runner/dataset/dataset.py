"""The input and output of an action: a dataset of members, each of which is a file or a table."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from connectors.constraints import Relationships
from connectors.errors import ConfigPath, RunnerError
from connectors.storage.file import StoredFile
from runner.dataset.increments import IncrementalInfo, RunScopedRule
from runner.dataset.naming import to_file_name, to_table_name
from runner.dataset.patterns import match_names
from runner.engine.plan.nodes import RowNode, create_node_id
from runner.engine.spill.schema_groups import SchemaGroup

SPLIT_PARTS = ("train", "validation", "test")


class SplitInfo(Struct, frozen=True):
    """Identifies the part of a split that a member holds."""

    action: str
    name: str
    siblings: tuple[str, ...]
    """The names of all parts of the split."""
    source_filename: str
    """The `source_filename` of the member that was split."""
    key: tuple[str, ...]


class SourceInfo(Struct, frozen=True):
    """The file source that a member comes from."""

    action: str
    is_zero_bytes: bool


class Member(Struct, frozen=True):
    """One file or table of a dataset, with the logical plan that produces its rows."""

    source_filename: str
    name: str
    node: RowNode
    """The plan of its rows. Use `plan` instead, unless the member may be an unreadable file that is only copied."""
    shared_plan: RowNode | None = None
    """For a part of a split: the rows of all parts, from which `node` selects this one."""
    part: SplitInfo | None = None
    format: str | None = None
    """The default output format, if the extension does not determine it."""
    original_file: StoredFile | None = None
    """The source file, or None once an action has transformed the rows."""
    read_error: RunnerError | None = None
    is_table: bool = False
    increment: IncrementalInfo | None = None
    is_placeholder: bool = False
    """Whether it has no rows, and exists only so that a query can resolve its table name."""
    source: SourceInfo | None = None
    schema: str = ""
    """The schema of its table, if its source reads several."""
    name_in_schema: str = ""
    """`name` without `schema`, if that is set."""

    @staticmethod
    def from_file(source_filename: str, plan: RowNode) -> Member:
        return Member(source_filename, to_table_name(source_filename), plan)

    @staticmethod
    def from_table(name: str, plan: RowNode, increment: IncrementalInfo | None = None) -> Member:
        return Member(to_file_name(name), name, plan, is_table=True, increment=increment)

    @property
    def plan(self) -> RowNode:
        """The plan of its rows. Raises `read_error` if the file cannot be read as rows."""
        if self.read_error:
            raise self.read_error
        return self.node

    @property
    def filename(self) -> str:
        return self.source_filename.rpartition("/")[2]

    @property
    def unqualified_name(self) -> str:
        return self.name_in_schema or self.name

    @property
    def partition(self) -> str:
        """The name of its part of a split, or an empty string."""
        return self.part.name if self.part else ""

    @property
    def label(self) -> str:
        return self.name if self.is_table else self.source_filename

    @property
    def schema_group(self) -> SchemaGroup:
        key = (self.part.action, self.part.source_filename) if self.part else self.node.id
        return SchemaGroup(key, self.node.properties.has_fixed_columns)

    def with_plan(self, plan: RowNode) -> Member:
        """Return a copy whose rows come from `plan`."""
        return replace(self, node=plan, shared_plan=None, original_file=None)

    def with_shared_plan(self, shared_plan: RowNode) -> Member:
        """Return this part of a split, selected from `shared_plan` instead."""
        node = replace(self.node, inputs=(shared_plan,), properties=shared_plan.properties, id=create_node_id())
        return replace(self, node=node, shared_plan=shared_plan)

    def with_rule(self, description: str, merge_columns: Iterable[str] | None, *, drops_rows: bool = False) -> Member:
        """Return a copy with a `RunScopedRule` appended, or this member if no other run can have rows of it."""
        if self.increment is None or self.increment.is_whole_file:
            return self
        columns = None if merge_columns is None else frozenset(merge_columns)
        rules = (*self.increment.rules, RunScopedRule(description, columns, drops_rows))
        return replace(self, increment=replace(self.increment, rules=rules))

    @property
    def source_group(self) -> Hashable:
        """A key that is equal for the files of one source within one part of a split."""
        return (self.source.action, self.partition) if self.source else id(self)

    def as_part(self, part: SplitInfo) -> Member:
        source_filename = f"{part.name}/{self.source_filename}"
        name = f"{part.name}_{self.name}" if self.is_table else to_table_name(source_filename)
        name_in_schema = self.name_in_schema and f"{part.name}_{self.name_in_schema}"
        return replace(self, source_filename=source_filename, name=name, name_in_schema=name_in_schema, part=part)


class Dataset(Struct, frozen=True):
    members: Sequence[Member] = ()
    relationships: Relationships = field(default_factory=Relationships)

    @staticmethod
    def union_all(datasets: Iterable[Dataset]) -> Dataset:
        members: dict[int, Member] = {}
        relationships = Relationships()
        for dataset in datasets:
            members.update((id(member), member) for member in dataset.members)
            if dataset.relationships.primary or dataset.relationships.foreign:
                relationships |= dataset.relationships
        names = {member.name: member.name for member in members.values()}
        return Dataset(list(members.values()), relationships.rename_tables(names))

    @property
    def active(self) -> Dataset:
        """The dataset without its placeholder members."""
        return replace(self, members=[member for member in self.members if not member.is_placeholder])

    def match_members(self, patterns: Sequence[str], config_path: ConfigPath, *, strict: bool = True) -> list[Member]:
        """Return the members whose table name, path or file name matches a name or glob in `patterns`."""
        member_names = [(member, (member.name, member.source_filename, member.filename)) for member in self.members]
        all_names = [name for _, names in member_names for name in names]
        matched_names = match_names(patterns, all_names, "member", config_path, strict=strict)
        return [member for member, names in member_names if matched_names.intersection(names)]

    def find_table(self, name: str, config_path: ConfigPath) -> Member:
        """Return the member that `name` matches. Raises RunnerError unless there is exactly one."""
        matches = self.match_members([name], config_path)
        if len(matches) > 1:
            raise RunnerError(
                f'"{name}" is ambiguous: it matches both {matches[0].label} and {matches[1].label}. '
                "Specify one of them.",
                config_path=config_path,
            )
        return matches[0]


def index_by_name(members: Sequence[Member]) -> dict[str, Member]:
    validate_unique_targets(
        members, lambda member: member.name, "table", 'Rename one, or set its table name with "combine".'
    )
    return {member.name: member for member in members}


def validate_unique_targets(
    members: Iterable[Member],
    get_target: Callable[[Member], str],
    kind: str,
    hint: str,
    get_group: Callable[[Member], Hashable] = id,
) -> None:
    """Raise RunnerError if two members have the same target, unless `get_group` is equal for them."""
    members_by_target: dict[str, Member] = {}
    for member in members:
        target = get_target(member)
        first_member = members_by_target.setdefault(target, member)
        if get_group(first_member) != get_group(member):
            raise RunnerError(
                f'"{first_member.label}" and "{member.label}" would both be the {kind} "{target}". {hint}'
            )
