from typing import Annotated, Literal, Self

from msgspec.structs import replace
from pydantic import Field, field_validator, model_validator

from connectors.constraints import Relationships
from runner.actions.action_plan import ActionPlan
from runner.actions.base import Transform, create_config_error
from runner.actions.config_types import Name, Names
from runner.actions.context import PlanningContext
from runner.dataset.dataset import SPLIT_PARTS, Member, SplitInfo, index_by_name
from runner.engine.operators.split import AssignSplit, ExtractSplitKey, SelectSplit, SplitSpec
from runner.engine.plan.nodes import RowNode

Percent = Annotated[int, Field(ge=0, le=100)]


class Split(Transform):
    """Divides rows into train, validation and test parts by a hash of their key.

    A key is therefore assigned to the same part in every run.
    """

    example = "key: id\nseed: 42\ntrain: 80\nvalidation: 10\ntest: 10"

    key: Names = Field(
        ["id"],
        description=(
            "A field, a path such as `user.id` or `messages[0].content`, or a list of them. With `root`, its primary "
            "key by default."
        ),
    )
    seed: int = Field(0, description="A different seed produces a different split.")
    salt: str = Field("id", description="Hashed with the seed and the key value, regardless of the name of the key.")
    train: Percent = Field(
        0, description="The percentage of keys in the train part. The three percentages must add up to 100."
    )
    validation: Percent = Field(0, description="The percentage of keys in the validation part.")
    test: Percent = Field(0, description="The percentage of keys in the test part.")
    partition: Literal["train", "validation", "test"] | None = Field(
        None, description="Output only this part, with member names unchanged."
    )
    root: Name | None = Field(
        None,
        description=(
            "The table to split. Rows that descend from it go to the part of their root row, and other tables are "
            "copied."
        ),
    )
    exact: bool = Field(False, description="Produce exact counts by ranking the hashes within each member.")
    stratify: Name | None = Field(None, description="Produce exact counts within each value of this field.")

    @field_validator("train", "validation", "test", mode="before")
    @classmethod
    def _reject_fraction(cls, value: object) -> object:
        if isinstance(value, float) and 0 < value < 1:
            raise ValueError(f"this must be a whole number of per cent, such as {value * 100:.0f}.")
        return value

    @model_validator(mode="after")
    def _validate_total(self) -> Self:
        if (total := self.train + self.validation + self.test) != 100:
            raise create_config_error(f'"train", "validation" and "test" must add up to 100, not {total}.')
        return self

    @property
    def all_rows_requirement(self) -> str | None:
        return next((f'"{name}"' for name in ("root", "exact", "stratify") if getattr(self, name)), None)

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.partition,) if self.partition else tuple(name for name in SPLIT_PARTS if getattr(self, name))

    def _create_spec(self, tag: str, key: list[str]) -> SplitSpec:
        return SplitSpec(
            tag,
            key,
            self.seed,
            self.salt,
            self.train,
            self.validation,
            self.exact or bool(self.stratify),
            self.stratify,
        )

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        if self.root:
            return self._split_by_root(context, self.root)
        replacements = {}
        for member in self.select_members(context):
            config = context.get_config(member)
            spec = config._create_spec(context.action, config.key)
            if spec.exact:
                from runner.engine.operators.blocking_split import SplitByRank, SplitKeys

                (labelled,) = SplitByRank(spec).apply_to_plans(context.action, [member.plan], lambda _: SplitKeys(spec))
            else:
                with_keys = member.plan.append_operator(context.action, ExtractSplitKey(spec))
                labelled = with_keys.append_operator(context.action, AssignSplit(spec))
            replacements[id(member)] = config._create_parts(context.action, member, labelled)
        relationships = context.dataset.relationships
        split_tables = {member.name for member in context.dataset.members if id(member) in replacements}
        retained = replace(
            relationships, foreign=tuple(key for key in relationships.foreign if key.parent not in split_tables)
        )
        return self.replace_members(context, replacements, self._rename_relationships(context, replacements, retained))

    def _split_by_root(self, context: PlanningContext[Self], root_name: str) -> ActionPlan:
        relationships, root = context.dataset.relationships, context.dataset.find_table(root_name, ("root",))
        members = index_by_name(self.select_members(context)) | {root.name: root}
        tables = [
            table
            for table in reversed(relationships.traverse_tables([root.name], to_children=True))
            if table in members
        ]
        from runner.engine.operators.blocking_split import SplitByRoot, SplitKeys
        from runner.engine.operators.foreign_keys import ExtractForeignKeys, ForeignKeyGraph

        graph = ForeignKeyGraph(tables, relationships.rename_tables({table: table for table in tables}).foreign)
        spec = self._create_spec(
            context.action,
            self.key if "key" in self.model_fields_set else list(relationships.primary.get(root.name, self.key)),
        )
        plans = [members[table].plan for table in tables]
        labelled_plans = SplitByRoot(spec, graph, SPLIT_PARTS).apply_to_plans(
            context.action,
            plans,
            lambda index: ExtractForeignKeys(graph.get_key_columns(tables[index]), None if index else SplitKeys(spec)),
        )
        replacements = {
            id(members[table]): self._create_parts(context.action, members[table], plan)
            for table, plan in zip(tables, labelled_plans, strict=True)
        }
        for member in members.values():
            if id(member) not in replacements:
                replacements[id(member)] = self._create_parts(context.action, member, None)
        return self.replace_members(
            context, replacements, self._rename_relationships(context, replacements, relationships)
        )

    def _create_parts(self, action: str, member: Member, labelled: RowNode | None) -> list[Member]:
        """Return one member for each part of `labelled`. If it is None, each part has all rows of `member`."""
        parts = []
        for name in self.parts:
            info = SplitInfo(action, name, self.parts, member.source_filename, tuple(self.key))
            plan = member.plan
            if labelled:
                plan = replace(
                    labelled.append_operator(action, SelectSplit(action, SPLIT_PARTS.index(name))), label=info
                )
            part = member.with_plan(plan)
            if not self.partition:
                part = replace(part.as_part(info), shared_plan=None if self.root else labelled)
            parts.append(part)
        return parts

    def _rename_relationships(
        self, context: PlanningContext[Self], replacements: dict[int, list[Member]], relationships: Relationships
    ) -> Relationships:
        """Return one copy of `relationships` for each part, with the table names of that part."""
        renamed = Relationships()
        if not (relationships.primary or relationships.foreign):
            return renamed
        for index in range(len(self.parts)):
            part_names = {
                member.name: replacements[id(member)][index].name if id(member) in replacements else member.name
                for member in context.dataset.members
            }
            renamed |= relationships.rename_tables(part_names)
        return renamed
