from collections.abc import Sequence
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import Field, WithJsonSchema

from runner.actions.action_plan import ActionPlan
from runner.actions.base import INCREMENTAL_TOTALS_HINT, Action, ConfigModel
from runner.actions.config_types import Name, create_validator, to_parameterized_text
from runner.actions.context import PlanningContext
from runner.dataset.dataset import Dataset, Member, validate_unique_targets
from runner.dataset.increments import IncrementalInfo
from runner.engine.operators.sql import RunQueries
from runner.engine.operators.sql_parser import SelectStatement, parse_select
from runner.engine.plan.nodes import Blocking
from runner.engine.plan.properties import PlanProperties


def _parse_query(value: Any, context: Any) -> SelectStatement:
    return parse_select(to_parameterized_text(value))


class SqlQuery(ConfigModel):
    name: Name = Field(description="The name of the result table.")
    query: Annotated[SelectStatement, create_validator(_parse_query), WithJsonSchema({"type": "string"})] = Field(
        description="One DuckDB `SELECT`."
    )

    def has_table(self, member: Member) -> bool:
        """Return whether the query references `member`."""
        return member.name.lower() in self.query.tables


class Sql(Action):
    """Runs DuckDB queries over the input's tables, which are referenced by name. Spills to disk.

    A query cannot access other files or the network.
    """

    example = (
        "queries:\n  - name: totals\n    query: SELECT label, sum(amount) AS total "
        "FROM orders_csv GROUP BY label ORDER BY label"
    )
    takes_input = "optional"
    joins_members = True

    queries: list[SqlQuery] = Field(min_length=1, description="The queries. Each produces one member of the output.")
    per_increment: bool = Field(
        False, description="Allow an incremental input, and run the queries on each increment separately."
    )

    @property
    def all_rows_requirement(self) -> str | None:
        return None if self.per_increment else 'sql (without "per_increment: true")'

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        members = context.dataset.members
        configs = {id(config): config for config in map(context.get_config, members)}.values() or [self]
        queries = [(index, query) for config in configs for index, query in enumerate(config.queries)]
        inputs = [member for member in members if any(query.has_table(member) for _, query in queries)]
        validate_unique_targets(inputs, lambda member: member.name.lower(), "table", "Rename one, or read them apart.")
        operator = RunQueries(
            [member.name for member in inputs],
            [member.schema_group for member in inputs],
            [member.name for member in members],
            [(index, query.name, query.query) for index, query in queries],
            self.per_increment,
            [(member.is_placeholder or member.increment.is_resumed) if member.increment else None for member in inputs],
        )
        blocking = Blocking.from_plans(context.action, operator, [member.plan for member in inputs])
        increment = _combine_increments(members)
        is_typed = all(member.plan.properties.is_typed or member.plan.properties.has_text_columns for member in inputs)
        outputs = []
        for index, (_, query) in enumerate(queries):
            if increment and query.query.has_aggregates:
                context.add_warning(
                    f'"{query.name}" totals this run\'s rows alone. It leaves out those of earlier runs, and a row '
                    f"that a later run corrects is counted in both. {INCREMENTAL_TOTALS_HINT}"
                )
            incremental_inputs = [member for member in inputs if member.increment and query.has_table(member)]
            is_placeholder = bool(incremental_inputs) and all(member.is_placeholder for member in incremental_inputs)
            port = blocking.create_port(index, PlanProperties(is_typed=is_typed, has_fixed_encodings=True))
            outputs.append(replace(Member.from_table(query.name, port, increment), is_placeholder=is_placeholder))
        validate_unique_targets(outputs, lambda member: member.name, "table", "Give each query a name of its own.")
        return ActionPlan(Dataset(outputs))


def _combine_increments(members: Sequence[Member]) -> IncrementalInfo | None:
    """Return the increment of a query result over `members`, or None if none of them is incremental."""
    increments = [member.increment for member in members if member.increment]
    if not increments:
        return None
    active_increments = [member.increment for member in members if member.increment and not member.is_placeholder]
    combined = IncrementalInfo.combine_increments(active_increments or increments)
    return replace(combined, is_partial=True, has_earlier_members=False, is_computed=True)
