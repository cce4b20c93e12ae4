"""Creates the tables and columns that a load needs, and matches the input's columns to them."""

from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import match_name
from connectors.constraints import KeyColumns, Relationships
from connectors.databases.column_changes import ColumnChangePlanner, describe_widening
from connectors.databases.load import KEYED_MODES, LoadRequest, TableData, describe_missing_table
from connectors.databases.model import ColumnInfo, TableName
from connectors.databases.schema_editor import UndoStep
from connectors.databases.session import Session
from connectors.errors import RunnerError, suggest_name


class TargetTable(Struct, frozen=True):
    """A table that is ready for its rows."""

    table: TableName
    data: TableData
    columns: dict[str, ColumnInfo]
    """The columns to insert, by the input's names."""
    key: KeyColumns
    """The merge key, by the input's names. It is empty unless rows are merged."""
    is_new: bool
    generated_columns: dict[str, ColumnInfo]
    """Input columns that the table computes itself, by the input's names."""
    primary_key: KeyColumns
    """The primary key, by the table's names."""
    is_history: bool = False
    """Whether the table keeps every version of a row."""

    @property
    def column_names(self) -> list[str]:
        return [info.name for info in self.columns.values()]

    @property
    def key_names(self) -> list[str]:
        return [self.columns[name].name for name in self.key]


class SchemaChanges(Struct):
    """The DDL of one transaction that its commit or rollback does not handle."""

    undo_statements: list[UndoStep] = []
    staging_tables: dict[TableName, TableName] = {}
    """Maps each new table to the name that it has until the commit."""
    deferred_statements: list[str] | None = None
    """The statements that add columns, on a database where they must be deferred to the commit."""

    def locate_table(self, table: TableName) -> TableName:
        return self.staging_tables.get(table, table)


class SchemaPreparer:
    """Executes the DDL of one load, and records it in `changes`."""

    def __init__(
        self, session: Session, load: LoadRequest, changes: SchemaChanges, warn: Callable[[str], None]
    ) -> None:
        self._connection, self._sql = session.connection, session.sql
        self._catalog, self._loader, self._editor = session.catalog, session.loader, session.editor
        self._load, self._changes, self._warn = load, changes, warn
        self.post_load_statements: list[str] = []
        """The statements that add constraints after the rows are loaded."""

    def prepare_tables(self) -> list[TargetTable]:
        """Create the missing schema, tables and columns. Returns the targets, parents first."""
        catalog, load = self._catalog, self._load
        for data in load.tables:
            self._validate_names([data.name], "table", 'Set "table" on the sink.')
            self._validate_names(list(data.columns), f'column of "{data.name}"', 'Use "rename" in a select action.')
        if load.schema and not match_name(load.schema, catalog.list_schemas()):
            self._connection.execute(f"CREATE SCHEMA {self._sql.quote_name(load.schema)}")
            self._changes.undo_statements.append(f"DROP SCHEMA {self._sql.quote_name(load.schema)}")
        existing_names = catalog.list_tables(load.schema) + catalog.list_views(load.schema)
        existing_names += [table.name for table in self._changes.staging_tables if table.schema == load.schema]
        actual_names = {data.name: data.name for data in load.tables}
        if catalog.ignores_case:
            actual_names = {name: match_name(name, existing_names) or name for name in actual_names}
        tables = {
            actual_names[data.name]: data
            for data in load.tables
            if data.columns or actual_names[data.name] in existing_names
        }
        existing_keys = self._reflect_keys([name for name in actual_names.values() if name in existing_names])
        input_keys = load.relationships.rename_tables(
            {name: actual_name for name, actual_name in actual_names.items() if actual_name in tables}
        )
        new_foreign_keys = tuple(key for key in input_keys.foreign if key.table not in existing_names)
        load_order = Relationships({}, existing_keys.foreign + new_foreign_keys).sort_parents_first(tables)
        new_tables = [TableName(name, load.schema) for name in load_order if name not in existing_names]
        if self._loader.renames_new_tables:
            self._changes.staging_tables |= {table: self._loader.get_staging_table(table) for table in new_tables}
        if load.alter_columns:
            self._alter_columns({name: tables[name] for name in load_order}, existing_keys, input_keys)
        targets = []
        for name in load_order:
            data, table, is_new = tables[name], TableName(name, load.schema), name not in existing_names
            input_primary_key = input_keys.primary.get(name, ())
            primary_key = input_primary_key if is_new else existing_keys.primary.get(name, ())
            with self._connection.translate_errors("prepare", table):
                if is_new and data.must_exist:
                    raise RunnerError(describe_missing_table(f'the table "{table}"'))
                if is_new:
                    self._create_table(table, data, primary_key or data.key, input_keys, load_order)
                targets.append(self._match_columns(table, data, primary_key, input_primary_key, is_new=is_new))
        return targets

    def _alter_columns(
        self, tables: Mapping[str, TableData], existing_keys: Relationships, input_keys: Relationships
    ) -> None:
        """Widen the columns of the existing `tables`. It precedes new tables, whose foreign keys may need that."""
        load = self._load
        if not self._editor:
            raise RunnerError(
                f"the sink cannot alter columns in {self._connection.url.label}. Alter them there, and remove "
                '"alter_columns".',
                config_path=("alter_columns",),
            )
        planner = ColumnChangePlanner(self._editor, load.schema, is_mirror=load.mode == "mirror")
        existing_names = self._catalog.list_tables(load.schema)
        for name in filter(existing_names.__contains__, tables):
            data = tables[name]
            required_names = {*data.key, *existing_keys.primary.get(name, ())}
            key_names = required_names | _get_key_names(name, existing_keys) | _get_key_names(name, input_keys)
            with self._connection.translate_errors("prepare", table := TableName(name, load.schema)):
                planner.compare_table(table, data, key_names=key_names, required_names=required_names)
        with self._connection.translate_errors("alter columns in"):
            if widenings := planner.list_widenings():
                self._editor.apply_changes(widenings, self._changes.undo_statements)
        for change in widenings:
            self._warn(describe_widening(change))

    def _reflect_keys(self, names: Sequence[str]) -> Relationships:
        """Return the keys of these tables, some of which may still have their staging names."""
        final_names = {self._locate_name(name): name for name in names}
        if not final_names:
            return Relationships()
        return self._catalog.reflect_keys(self._load.schema, list(final_names)).rename_tables(final_names)

    def _locate_name(self, name: str) -> str:
        return self._changes.locate_table(TableName(name, self._load.schema)).name

    def _validate_names(self, names: Sequence[str], kind: str, hint: str) -> None:
        """Raise `RunnerError` if the database would truncate one of `names`, or treat two as equal."""
        max_length, original_names = self._loader.max_name_length, dict[str | bytes, str]()
        for name in names:
            other_name = original_names.setdefault(self._loader.normalize_name(name)[:max_length], name)
            if other_name != name:
                raise RunnerError(f'"{other_name}" and "{name}" would be the same {kind} in this database. {hint}')
        for name in names:
            if not 0 < len(self._loader.normalize_name(name)) <= max_length:
                raise RunnerError(f'"{name}" cannot name a {kind}: it must have 1 to {max_length} characters. {hint}')

    def _create_table(
        self,
        table: TableName,
        data: TableData,
        primary_key: KeyColumns,
        input_keys: Relationships,
        load_order: list[str],
    ) -> None:
        loader, sql = self._loader, self._sql
        requested_keys = [key for key in input_keys.foreign if key.table == table.name]
        foreign_keys = [key for key in requested_keys if loader.can_create_foreign_key(key, load_order)]
        for key in set(requested_keys) - set(foreign_keys):
            self._warn(f"this database cannot have the foreign key {key}, so it is left out.")
        primary_key = _resolve_key_names(primary_key, data)
        referenced_keys = list(
            dict.fromkeys(key.parent_columns for key in input_keys.foreign if key.parent == table.name)
        )
        key_names = set(primary_key) | _get_key_names(table.name, input_keys)
        required_types = {
            name: type_
            for key in foreign_keys
            for name, type_ in loader.find_required_key_types(key, table.schema).items()
        }
        columns = {}
        for name in data.columns:
            type_, source_type = loader.resolve_new_column(data, name, self._warn)
            column_type = loader.get_column_type(type_, source_type, table, is_key=name in key_names)
            column_type = required_types.get(name, column_type)
            is_integer_key = primary_key == (name,) and pa.types.is_integer(type_) and type_ != pa.uint64()
            if is_integer_key and source_type and source_type.is_identity:
                column_type = loader.to_identity_type(column_type)
            columns[name] = (column_type, name not in primary_key and (source_type is None or source_type.nullable))
        referenced_keys = [key for key in referenced_keys if set(key) != set(primary_key)]
        if loader.defers_primary_key:
            self.post_load_statements[:0] = sql.compile_add_keys(table, primary_key, referenced_keys)
            primary_key, referenced_keys = (), []
        inline_keys = []
        if loader.has_inline_foreign_keys:
            inline_keys = [replace(key, parent=self._locate_name(key.parent)) for key in foreign_keys]
        else:
            self.post_load_statements += [sql.compile_add_foreign_key(table, key) for key in foreign_keys]
        location = self._changes.locate_table(table)
        loader.create_table(
            location, sql.compile_create_table(location, columns, primary_key, referenced_keys, inline_keys)
        )
        self._changes.undo_statements.append(sql.compile_drop_table(location))

    def _add_column(self, table: TableName, data: TableData, name: str) -> ColumnInfo:
        loader, sql, changes = self._loader, self._sql, self._changes
        type_ = loader.get_column_type(*loader.resolve_new_column(data, name, self._warn), table, is_key=False)
        statement = sql.compile_add_column(table, name, type_)
        if changes.deferred_statements is not None:
            changes.deferred_statements.append(statement)
            return loader.reflect_new_column(table, name, type_)
        loader.execute_exclusive(statement, [table])
        changes.undo_statements.append(sql.compile_drop_column(table, name))
        return self._catalog.reflect_columns(table)[-1]

    def _add_missing_columns(self, table: TableName, data: TableData) -> dict[str, ColumnInfo]:
        """Return all columns of `table` by name, including those that are added for `data`."""
        location = self._changes.locate_table(table)
        table_columns = {info.name: info for info in self._catalog.reflect_columns(location)}
        missing_names = [name for name in data.columns if match_name(name, table_columns) is None]
        for name in missing_names:
            if not self._load.add_columns:
                raise RunnerError(
                    f'"{table}" has no column "{name}". Set "add_columns: true", or exclude it with '
                    f"select.{suggest_name(name, table_columns, lists_names=False)}"
                )
            info = self._add_column(location, data, name)
            table_columns[info.name] = info
        return table_columns

    def _match_columns(
        self, table: TableName, data: TableData, primary_key: KeyColumns, input_primary_key: KeyColumns, *, is_new: bool
    ) -> TargetTable:
        table_columns = self._add_missing_columns(table, data)
        key: KeyColumns = ()
        if self._load.mode in KEYED_MODES and (data.row_count or (data.deleted_keys and data.deleted_keys.row_count)):
            key = _resolve_key_names(data.key or primary_key or input_primary_key, data)
            if not key and not self._load.is_snapshot(data):
                raise RunnerError(
                    f'"{table}" has no primary key to merge by. Set "key" on the sink.', config_path=("mode",)
                )
            if violation := data.check_merge_key(key):
                raise RunnerError(violation, location=f'table "{table}"', config_path=("mode",))
        columns: dict[str, ColumnInfo] = {}
        generated_columns = {}
        for name in data.columns:
            info = table_columns[match_name(name, table_columns) or name]
            if is_new and name in data.warnings and info.type == pa.string():
                self._warn(data.warnings[name])
            if info.is_generated:
                generated_columns[name] = info
            elif any(matched.name == info.name for matched in columns.values()):
                raise RunnerError(
                    f'two columns of the input would both be "{info.name}" in "{table}". '
                    'Use "rename" in a select action.'
                )
            elif name in key or info.name in primary_key:
                columns[name] = replace(info, source_type=replace(info.source_type, nullable=False))
            else:
                columns[name] = info
        return TargetTable(
            table=table,
            data=data,
            columns=columns,
            key=key,
            is_new=is_new,
            generated_columns=generated_columns,
            primary_key=primary_key,
        )


def _get_key_names(table: str, keys: Relationships) -> set[str]:
    """Return the columns of `table` that are in its primary key, or at either end of a foreign key."""
    return set(keys.primary.get(table, ())).union(
        *(key.columns for key in keys.foreign if key.table == table),
        *(key.parent_columns for key in keys.foreign if key.parent == table),
    )


def _resolve_key_names(key: KeyColumns, data: TableData) -> KeyColumns:
    """Return `key` in the letter case of the input's columns. Raises `RunnerError` if one is missing."""
    for name in key:
        if match_name(name, data.columns) is None:
            raise RunnerError(
                f'the rows for "{data.name}" have no column "{name}", which is in its '
                f"key.{suggest_name(name, data.columns)}",
                config_path=("key",),
            )
    return tuple(match_name(name, data.columns) or name for name in key)
