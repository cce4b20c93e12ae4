import os
from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from connectors.databases.load import (
    KEYED_MODES,
    SNAPSHOT_MODES,
    KeyMatch,
    LoadMode,
    LoadRequest,
    describe_missing_table,
)
from connectors.databases.model import TableName
from connectors.databases.url import DatabaseUrl
from connectors.errors import RunnerError
from connectors.grouping import group_by
from runner.actions.action_plan import ActionPlan
from runner.actions.base import Action, create_config_error
from runner.actions.config_types import CountOrPercentage, Name, Names
from runner.actions.context import Endpoint, PlanningContext, StateIdentity
from runner.actions.sink import CommitContext, RecoveryContext
from runner.actions.sinks.replace_where import ReplaceWhere
from runner.actions.sinks.table_data import TableInput, build_table_data
from runner.actions.sinks.table_sink import PendingLoad, TableCommitter, TableSink, format_table_destination
from runner.dataset.dataset import Dataset, Member, validate_unique_targets
from runner.dataset.naming import qualify_table_name, to_file_name
from runner.dataset.patterns import find_by_pattern, match_names
from runner.engine.operators.type_inference import INFER_ALL_TYPES


class DatabaseSink(Action):
    """Writes each member as a table, in one transaction, parent tables first.

    A missing table is created with its keys.
    """

    example = "mode: merge\ntable: orders\nkey: [id]"
    connects_to = "database"
    is_sink = True
    bound_keys = ("replace_where",)

    mode: LoadMode = Field(
        description=(
            "`replace` the rows, `append` to them, `merge` by key, `mirror` the input including its deletes, or keep "
            "every version of a row with `scd2`."
        )
    )
    table: Name | None = Field(None, description="The destination table; the member's `name` by default.")
    schema_name: Name | None = Field(
        None,
        alias="schema",
        description="The destination schema, created if missing; by default the connection's default schema.",
    )
    key: Names | dict[str, Names] | None = Field(
        None,
        description=(
            "For `merge`, `mirror` and `scd2`: the key columns, or a map of table names or globs to key columns. "
            "The primary key by default."
        ),
    )
    key_match: KeyMatch = Field(
        "exact", description="For `merge`: `collation` lets a key match one that differs in case, accents or padding."
    )
    replace_where: ReplaceWhere | None = Field(
        None, description="For `replace`: an expression that selects the rows to replace. Every new row must match it."
    )
    add_columns: bool = Field(
        False, description="Add the input columns that are missing from an existing table. Always on for `mirror`."
    )
    alter_columns: bool = Field(
        False, description="Widen the columns of an existing table if no stored value changes. Always on for `mirror`."
    )
    max_delete: CountOrPercentage | None = Field(
        None,
        description=(
            "For `mirror` and `scd2`: the most rows that a run may delete from each table, as a count or a percentage. "
            "By default, half of a table that has over 100 rows."
        ),
    )
    allow_empty: bool = Field(False, description="Allow an input without rows to replace existing data.")

    @model_validator(mode="after")
    def _validate_mode_settings(self) -> Self:
        if self.key and self.mode not in KEYED_MODES:
            raise create_config_error('"key" is only for "mode: merge", "mirror" and "scd2".', "key")
        if self.max_delete and self.mode not in SNAPSHOT_MODES:
            raise create_config_error('"max_delete" is only for "mode: mirror" and "scd2".', "max_delete")
        if self.replace_where and self.mode != "replace":
            raise create_config_error('"replace_where" is only for "mode: replace".', "replace_where")
        return self

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        members, url = context.dataset.members, context.connection.parse_database_url()
        inputs = [self._plan_input(context, member, url) for member in members]
        outputs = {id(table_input.member): _to_output_member(context, table_input) for table_input in inputs}
        destinations = {
            id(table_input.member): str(TableName(table_input.table, table_input.schema)) for table_input in inputs
        }
        hint = 'Rename one, use "combine" on the source to join them, or set a "table" for each.'
        get_group = (lambda member: member.source_group) if self.table else id
        validate_unique_targets(members, lambda member: outputs[id(member)].name, "table", hint, get_group)
        validate_unique_targets(members, lambda member: destinations[id(member)], "table", hint, get_group)
        if isinstance(self.key, dict) and not any(member.increment for member in members):
            match_names(list(self.key), [table_input.table for table_input in inputs], "table", ("key",))
        _warn_of_cross_schema_keys(context, inputs)
        relationships = context.dataset.relationships.rename_tables(
            {member.name: outputs[id(member)].name for member in members}
        )
        groups = group_by(inputs, lambda table_input: (table_input.mode, table_input.schema))
        sinks = [self._create_sink(context, url, group) for group in groups.values()]
        plan = ActionPlan(Dataset(list(outputs.values()), relationships), sinks=sinks)
        if not (mirrors := [group for group in groups.values() if group[0].mode == "mirror"]):
            return plan
        from runner.actions.sinks.mirror import LastWriters, plan_reconciliations  # It imports SQLAlchemy.

        last_writers = LastWriters(context.run.state)
        reconciliations = [
            step for group in mirrors for step in plan_reconciliations(context, url, group, last_writers)
        ]
        return replace(plan, reconciliations=reconciliations, state_updates=last_writers.state_updates)

    @classmethod
    def get_state_identity(cls, endpoint: Endpoint) -> StateIdentity:
        settings = ["None", *endpoint.format_settings("schema", "table")]  # "None" is part of the stored keys.
        return StateIdentity.from_database(endpoint.connection.parse_database_url(), settings)

    @classmethod
    def validate_skipped_write(cls, endpoint: Endpoint) -> None:
        if (path := endpoint.connection.parse_database_url().file_path) and not os.path.exists(path):
            raise RunnerError(describe_missing_table(path))

    @classmethod
    def create_committer(cls, context: RecoveryContext) -> TableCommitter:
        urls = [connection.parse_database_url() for connection in context.database_connections]
        return TableCommitter(urls, context.state_store)

    def _plan_input(self, context: PlanningContext[Self], member: Member, url: DatabaseUrl) -> TableInput:
        config = context.get_config(member)
        if config.mode == "append" and member.increment:
            member.increment.validate_append()
        table = config.table or member.name
        key = find_by_pattern(config.key, table) if isinstance(config.key, dict) else config.key
        allows_deferred_read = url.prefers_streamed_loads and config.mode != "append" and not member.increment
        spill = member.plan.spill_rows(context.action, INFER_ALL_TYPES)
        return TableInput(
            member=member,
            spill=replace(spill, allows_deferred_read=allows_deferred_read and not config.replace_where),
            table=table,
            schema=config.schema_name,
            mode=config.mode,
            key=tuple(key or ()),
            allow_empty=config.allow_empty,
            max_delete=config.max_delete,
            replace_where=config.replace_where,
            has_shared_name=bool(config.table) and "table" not in context.enumerated_keys,
        )

    def _create_sink(
        self,
        context: PlanningContext[Self],
        url: DatabaseUrl,
        inputs: Sequence[TableInput],
    ) -> TableSink:
        """Return the sink that loads `inputs`, which must have the same mode and schema."""
        mode, schema = inputs[0].mode, inputs[0].schema
        table_names = {table_input.member.name: table_input.table for table_input in inputs}
        relationships = context.dataset.relationships.rename_tables(table_names)

        def create_request(commit_context: CommitContext) -> LoadRequest:
            return LoadRequest(
                action=context.action,
                mode=mode,
                schema=schema,
                tables=build_table_data(context, inputs, commit_context.results),
                relationships=relationships,
                add_columns=self.add_columns or mode == "mirror",
                alter_columns=self.alter_columns or mode == "mirror",
                input_tables=commit_context.input_tables,
                key_match=self.key_match,
                started_at=context.run.info.started_at,
            )

        sink = TableSink(context.run, url, [PendingLoad(mode, schema, context.action, create_request)])
        sink.outputs = [table_input.spill for table_input in inputs]
        sink.destinations = {
            table_input.member.label: format_table_destination(url, table_input.table, schema) for table_input in inputs
        }
        replaces_all_rows = mode in ("replace", *SNAPSHOT_MODES) and not self.replace_where
        sink.replaced_destinations = list(sink.destinations.values()) if replaces_all_rows else []
        sink.appends_on_every_run = mode == "append" and not all(table_input.member.increment for table_input in inputs)
        return sink


def _warn_of_cross_schema_keys(context: PlanningContext[DatabaseSink], inputs: Sequence[TableInput]) -> None:
    schemas = {table_input.member.name: table_input.schema for table_input in inputs}
    for key in context.dataset.relationships.foreign:
        if key.table in schemas and key.parent in schemas and schemas[key.table] != schemas[key.parent]:
            context.add_warning(f"the foreign key {key} is not created, because its tables go to different schemas.")


def _to_output_member(context: PlanningContext[DatabaseSink], table_input: TableInput) -> Member:
    """A table of a source with several schemas stays qualified if each member has its own destination schema."""
    member, name = table_input.member, table_input.table
    schema = table_input.schema if member.schema and "schema" in context.enumerated_keys else None
    qualified_name = qualify_table_name(schema, name) if schema else name
    return replace(
        member,
        name=qualified_name,
        schema=schema or "",
        name_in_schema=name if schema else "",
        source_filename=to_file_name(qualified_name),
        is_table=True,
        original_file=None,
        format=None,
    )
