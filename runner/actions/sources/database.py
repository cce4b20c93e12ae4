from typing import Self

from msgspec.structs import replace
from pydantic import Field

from connectors.databases.model import TableName, TableScan
from connectors.databases.source import TableSource
from connectors.parameterized_text import BoundValue
from runner.actions.action_plan import ActionPlan, SourceReads
from runner.actions.base import Action, ConfigModel
from runner.actions.config_types import Name, Names, Query, to_parameterized_text
from runner.actions.context import Endpoint, PlanningContext, StateIdentity
from runner.actions.sources.database_snapshot import SnapshotRequest
from runner.actions.sources.incremental_rows import IncrementalConfig, NewRows
from runner.actions.sources.table_selection import TableSelection
from runner.dataset.dataset import Dataset, Member, validate_unique_targets
from runner.engine.plan.nodes import Scan
from runner.engine.plan.properties import PlanProperties


class SourceQuery(ConfigModel):
    name: Name = Field(description="The name of the result table.")
    query: Query = Field(
        description="A `SELECT` in the database's own dialect. A template in it becomes a bound parameter."
    )


class DatabaseSource(Action):
    """Reads tables, views and queries, with their keys, from one snapshot of a database.

    It never writes to the database.
    """

    example = (
        "tables: [customers, orders]\nqueries:\n  - name: large\n    query: SELECT * FROM order_lines "
        "WHERE quantity > << params.least >>"
    )
    takes_input = "no"
    connects_to = "database"

    tables: Names | None = Field(
        None,
        description=(
            "The names or globs of the tables to read; a view must be listed by name. By default all base tables, "
            "or none if `queries` is set."
        ),
    )
    exclude: Names | None = Field(None, description="The names or globs of the tables to exclude.")
    schema_name: Name | Names | None = Field(
        None,
        alias="schema",
        description=(
            "The schema to read; by default the connection's default schema. With a glob, or a list of names or "
            "globs, each member is named `<schema>__<table>`."
        ),
    )
    queries: list[SourceQuery] = Field([], description="The queries. Each produces one additional member.")
    incremental: IncrementalConfig | None = Field(
        None, description="Read only the rows that are new or changed since the last successful run."
    )
    row_security: bool = Field(
        False,
        description="PostgreSQL: read only the rows that row-level security exposes to the role, instead of failing.",
    )
    max_connections: int | None = Field(
        None,
        ge=2,
        description="PostgreSQL: the maximum number of connections. By default, as many as the role's limit allows.",
    )

    @property
    def is_incremental(self) -> bool:
        return self.incremental is not None

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        request = SnapshotRequest(
            selection=TableSelection(self.schema_name, self.tables, self.exclude),
            queries=[TableScan(TableName(query.name), query.query) for query in self.queries],
            row_security=self.row_security,
            max_connections=self.max_connections,
            worker_count=context.run.config.worker_count,
        )
        snapshot = request.open_snapshot(context.connection.parse_database_url())
        context.run.commit_resources.callback(snapshot.close)
        context.run.read_resources.callback(snapshot.close_unless_replayed)
        new_rows = self.incremental and NewRows(context, snapshot.session, self.incremental, snapshot.aliases)
        members = []
        for scan in snapshot.scans:
            source, increment = (
                new_rows.create_source(scan) if new_rows else (TableSource(snapshot.session, scan), None)
            )
            properties = _derive_properties(scan, is_incremental=increment is not None)
            plan = Scan(action=context.action, source=source, properties=properties)
            member = Member.from_table(snapshot.aliases[scan.table][0], plan, increment)
            if member.name != scan.table.name:
                member = replace(member, schema=scan.table.schema or "", name_in_schema=scan.table.name)
            members.append(member)
        validate_unique_targets(members, lambda member: member.name, "table", "Give each query a name of its own.")
        reads = SourceReads(tables=snapshot.input_tables, unversioned_plans=[member.plan for member in members])
        if new_rows:
            new_rows.warn_of_unused_cursors()
            reads = replace(reads, has_new_rows=new_rows.has_new_rows, is_resumed=new_rows.is_resumed)
        state_updates = new_rows.plan_updates() if new_rows else {}
        return ActionPlan(Dataset(members, snapshot.relationships), state_updates=state_updates, reads=[reads])

    @classmethod
    def get_state_identity(cls, endpoint: Endpoint) -> StateIdentity:
        queries = [to_parameterized_text(entry["query"]) for entry in endpoint.render_setting("queries") or ()]
        values = [str(part.value) for query in queries for part in query.parts if isinstance(part, BoundValue)]
        schema = endpoint.render_setting("schema")
        schema_text = "[]" if isinstance(schema, list) else str(schema)  # Editing a list keeps each table's state.
        return StateIdentity.from_database(
            url=endpoint.connection.parse_database_url(),
            settings=["None", schema_text, *values],  # "None" is part of the stored keys.
            selection=[" ".join(query.text.split()) for query in queries],
        )


def _derive_properties(scan: TableScan, *, is_incremental: bool) -> PlanProperties:
    """An increment pins its typed columns, since type inference for an expression makes a mirror read all rows."""
    typed_names = frozenset(column.name for column in scan.columns if column.type is not None)
    is_typed = 0 < len(typed_names) == len(scan.columns)
    return PlanProperties(
        is_typed=is_typed,
        has_text_columns=not is_typed,
        pinned_columns=typed_names if is_incremental and not is_typed else frozenset(),
        column_names=tuple(column.name for column in scan.columns),
    )
