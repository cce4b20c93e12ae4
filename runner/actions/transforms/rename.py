import posixpath
from collections.abc import Sequence
from typing import Annotated, Any, Self, get_args

from msgspec.structs import replace
from pydantic import BeforeValidator, Field, model_validator

from connectors.batch.batch import match_name
from connectors.errors import suggest_name
from connectors.formats import split_extension
from runner.actions.action_plan import ActionPlan
from runner.actions.base import ConfigModel, Transform, create_config_error
from runner.actions.config_types import Name
from runner.actions.context import PlanningContext
from runner.dataset.dataset import Dataset, Member
from runner.dataset.naming import to_path_segment
from runner.dataset.plans import append_operators
from runner.engine.operators.rename import LetterCase, NameRule, RenameColumns


class RenameRule(ConfigModel):
    map: dict[str, Name] = Field(
        {}, description="A map of old names to final names. The other settings apply to the remaining names, in order."
    )
    remove_prefix: str = Field("", description="The text to remove from the start of each name that has it.")
    remove_suffix: str = Field("", description="The text to remove from the end of each name that has it.")
    case: LetterCase | None = Field(
        None, description="`snake_case` converts `CustomerID` and `Customer Id` to `customer_id`."
    )
    prefix: str = Field("", description="The text to add at the start of each name.")
    suffix: str = Field("", description="The text to add at the end of each name.")

    def create_name_rule(self) -> NameRule:
        return NameRule(self.map, self.remove_prefix, self.remove_suffix, self.case, self.prefix, self.suffix)


def _expand_case(value: Any) -> Any:
    if isinstance(value, str) and value not in (cases := get_args(LetterCase)):
        raise create_config_error(f'"{value}" is not a letter case.{suggest_name(value, cases)}')
    return {"case": value} if isinstance(value, str) else value


_Rule = Annotated[RenameRule | None, BeforeValidator(_expand_case, json_schema_input_type=RenameRule | LetterCase)]


class Rename(Transform):
    """Renames tables and columns by rule. Primary and foreign keys follow.

    The run fails if two tables, or two columns of one row, would get the same name.
    """

    example = "tables: {prefix: raw_}\ncolumns: {case: upper, map: {label: category}}"

    tables: _Rule = Field(None, description="The rule for table and file names: the settings below, or a `case` alone.")
    columns: _Rule = Field(None, description="The rule for column names: the settings below, or a `case` alone.")

    @model_validator(mode="after")
    def _validate_rules(self) -> Self:
        if not (self.tables or self.columns):
            raise create_config_error('set "tables" or "columns".')
        return self

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        members, dataset = self.select_members(context), context.dataset
        self._validate_mapped_tables(members)
        results = list(members)
        relationships = dataset.relationships
        if self.columns:
            operators = _create_operators(context, members)
            results = [
                replace(result, increment=result.increment and result.increment.rename_columns(operator.rename_column))
                for result, operator in zip(
                    append_operators(context.action, members, operators), operators, strict=True
                )
            ]
            by_table = {member.name: operator for member, operator in zip(members, operators, strict=True)}
            relationships = relationships.rename_columns(
                lambda table, name: by_table[table].rename_column(name) if table in by_table else name
            )
        replacements = {
            id(member): _rename_member(result, rule) if (rule := context.get_config(member).tables) else result
            for member, result in zip(members, results, strict=True)
        }
        pairs = [(member, replacements.get(id(member), member)) for member in dataset.members]
        _validate_unique_names(pairs)
        relationships = relationships.rename_tables({member.name: result.name for member, result in pairs})
        return ActionPlan(Dataset([result for _, result in pairs], relationships))

    def _validate_mapped_tables(self, members: Sequence[Member]) -> None:
        """Raise for a key of `tables.map` that names no member. An incremental source may omit a file."""
        if not self.tables or not members or any(member.increment and not member.is_table for member in members):
            return
        names = [_split_part_prefix(member)[1] for member in members]
        matched_keys = {match_name(name, self.tables.map) for name in names}
        for key in self.tables.map:
            if key not in matched_keys:
                raise create_config_error(f'there is no table "{key}".{suggest_name(key, names)}', "tables", "map", key)


def _create_operators(context: PlanningContext[Rename], members: Sequence[Member]) -> list[RenameColumns]:
    """Return the operator of each member. The parts of a split share one, so that it runs before they are divided."""
    shared_operators: dict[tuple[int, tuple[str, ...]], RenameColumns] = {}
    operators = []
    for member in members:
        rule, input_names = context.get_config(member).columns, member.plan.properties.column_names
        assert rule
        operator = RenameColumns(rule.create_name_rule(), input_names)
        operators.append(shared_operators.setdefault((id(rule), input_names), operator))
    return operators


def _split_part_prefix(member: Member) -> tuple[str, str]:
    """Return the prefix that a split added to the table name of `member`, or "", and the rest of that name."""
    name = member.name.removeprefix(f"{member.partition}_") if member.part else member.name
    return member.name.removesuffix(name), name


def _rename_member(member: Member, config: RenameRule) -> Member:
    """Apply `config` to each name of `member`. A key of `config.map` is a table name, and replaces all of them."""
    part_prefix, name = _split_part_prefix(member)
    rule = replace(config.create_name_rule(), mapping={})
    mapped_name = config.map.get(match_name(name, config.map) or "")
    directory, filename = posixpath.split(member.source_filename)
    stem, extension, compression = split_extension(filename)
    new_stem = to_path_segment(mapped_name or rule.rename(name if member.is_table else stem))
    name_in_schema = member.name_in_schema.removeprefix(part_prefix)
    return replace(
        member,
        name=part_prefix + (mapped_name or rule.rename(name)),
        name_in_schema=name_in_schema and part_prefix + (mapped_name or rule.rename(name_in_schema)),
        source_filename=posixpath.join(directory, new_stem + extension + compression),
    )


def _validate_unique_names(pairs: Sequence[tuple[Member, Member]]) -> None:
    """Raise if members with different names get the same one. `pairs` has each member before and after renaming."""
    originals: dict[str, Member] = {}
    for member, result in pairs:
        if (first := originals.setdefault(result.name, member)).name != member.name:
            raise create_config_error(
                f'"{first.label}" and "{member.label}" would both be the table "{result.name}". '
                'Give each a name in "map".',
                "tables",
            )
