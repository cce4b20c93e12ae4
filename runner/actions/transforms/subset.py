from typing import Self

from pydantic import Field, model_validator

from runner.actions.action_plan import ActionPlan
from runner.actions.base import Transform, create_config_error
from runner.actions.config_types import Expression, Name, PositiveCount
from runner.actions.context import PlanningContext
from runner.dataset.dataset import index_by_name
from runner.dataset.plans import infer_member_types
from runner.engine.operators.foreign_keys import ExtractForeignKeys, ForeignKeyGraph
from runner.engine.operators.subset import SelectSubset, SubsetRootKeys
from runner.engine.operators.type_inference import infer_only_columns


class Subset(Transform):
    """Creates a small copy of a database that satisfies every foreign key.

    It selects rows of the root table, all rows that descend from them, and then every row that any selected row
    references.
    """

    example = "root: customers\nfraction: 0.05\nseed: 7"

    root: Name = Field(description="The table from which the initial rows are selected.")
    fraction: float | None = Field(
        None, gt=0, le=1, description="Select this fraction of the root rows, rounded to at least one row."
    )
    rows: PositiveCount | None = Field(None, description="Select this number of root rows.")
    expression: Expression | None = Field(None, description="Select the root rows for which this expression is true.")
    seed: int = Field(0, description="The same seed selects the same rows, regardless of their order.")

    @model_validator(mode="after")
    def _validate_single_selector(self) -> Self:
        if [self.fraction, self.rows, self.expression].count(None) != 2:
            raise create_config_error('set exactly one of "fraction", "rows" and "expression".')
        return self

    @property
    def all_rows_requirement(self) -> str:
        return "subset"

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        relationships = context.dataset.relationships
        root = context.dataset.find_table(self.root, ("root",))
        members = {root.name: root} | index_by_name(self.select_members(context))
        relationships = relationships.rename_tables({name: name for name in members})
        descendants = relationships.traverse_tables([root.name], to_children=True)
        reachable_tables = relationships.traverse_tables(descendants, to_children=False)
        for name in members.keys() - set(reachable_tables):
            context.add_warning(
                f'"{name}" neither descends from "{root.name}" nor is referred to by what does, so it comes out empty.'
            )
        (typed_root,) = infer_member_types(
            context.action, [root], infer_only_columns(self.expression.inferred_columns if self.expression else ())
        )
        plans = [(typed_root if member is root else member).plan for member in members.values()]
        graph = ForeignKeyGraph(list(members), relationships.foreign)
        root_keys = SubsetRootKeys(self.expression, relationships.primary.get(root.name), self.seed)
        subset_plans = SelectSubset(graph, self.fraction, self.rows).apply_to_plans(
            context.action,
            plans,
            lambda index: ExtractForeignKeys(graph.get_key_columns(graph.tables[index]), None if index else root_keys),
        )
        return self.replace_members(
            context,
            {id(member): [member.with_plan(plan)] for member, plan in zip(members.values(), subset_plans, strict=True)},
        )
