"""Implements `mode: scd2`, in which a table keeps every version of each row."""

import datetime as dt

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch, match_name
from connectors.batch.provenance import RowNumberProvenance
from connectors.constraints import KeyColumns, Relationships
from connectors.databases.catalog import Catalog
from connectors.databases.change_loader import TableChanges
from connectors.databases.ddl import TargetTable
from connectors.databases.load import ChangeCounts, LoadRequest
from connectors.databases.model import VALID_FROM, VALID_TO, VERSION_COLUMNS, ColumnInfo, TableName
from connectors.databases.row_comparison import KeyDifferences, RowComparer
from connectors.errors import RunnerError
from connectors.types.type_names import TIMESTAMPTZ


def add_version_columns(load: LoadRequest, catalog: Catalog) -> LoadRequest:
    """Return `load` with the columns and keys from which its new tables are created, and with each `key` resolved.

    There are no foreign keys, since the key of a parent is not unique among its versions.
    """
    has_schema = not load.schema or match_name(load.schema, catalog.list_schemas())
    existing_names = catalog.list_tables(load.schema) + catalog.list_views(load.schema) if has_schema else []
    tables, primary_keys = [], {}
    for data in load.tables:
        name = (match_name(data.name, existing_names) if catalog.ignores_case else None) or data.name
        table, columns = TableName(name, load.schema), dict(data.columns)
        if any(match_name(column, columns) for column in VERSION_COLUMNS):
            raise _create_error(table, f'the input has a column "{VALID_FROM}" or "{VALID_TO}". Rename it.')
        key = data.key or (_reflect_key(catalog, table) if name in existing_names else ())
        key = key or load.relationships.primary.get(data.name, ())
        if name in existing_names:
            _validate_table(catalog, table, key)
        elif columns:
            columns |= dict.fromkeys(VERSION_COLUMNS, (TIMESTAMPTZ, None))
            primary_keys[data.name] = (*key, VALID_FROM)
        if not key and (columns or name in existing_names):
            raise _create_error(table, 'it has no primary key by which to keep versions. Set "key" on the sink.')
        tables.append(replace(data, columns=columns, key=key))
    return replace(load, tables=tables, relationships=Relationships(primary_keys))


def to_history_target(target: TargetTable) -> TargetTable:
    """Return `target` without the columns that `add_version_columns` has added."""
    input_columns = {name: types for name, types in target.data.columns.items() if name not in VERSION_COLUMNS}
    columns = {name: info for name, info in target.columns.items() if name in input_columns}
    return replace(target, data=replace(target.data, columns=input_columns), columns=columns, is_history=True)


def _reflect_primary_key(catalog: Catalog, table: TableName) -> KeyColumns:
    return catalog.reflect_keys(table.schema, [table.name]).primary.get(table.name, ())


def _reflect_key(catalog: Catalog, table: TableName) -> KeyColumns:
    """Return the primary key without `_valid_from`. Any other primary key identifies a version, not a row."""
    primary_key = _reflect_primary_key(catalog, table)
    return tuple(name for name in primary_key if name != VALID_FROM) if VALID_FROM in primary_key else ()


def _validate_table(catalog: Catalog, table: TableName, key: KeyColumns) -> None:
    primary_key = _reflect_primary_key(catalog, table)
    has_columns = {info.name for info in catalog.reflect_columns(table)}.issuperset(VERSION_COLUMNS)
    if not has_columns or (primary_key and all(match_name(name, key) for name in primary_key)):
        raise _create_error(
            table,
            f'to keep versions, it needs the columns "{VALID_FROM}" and "{VALID_TO}", and a primary key that allows '
            "several rows for each key. Write to a new table, or alter this one.",
        )


def _create_error(table: TableName, message: str) -> RunnerError:
    return RunnerError(message, location=f'table "{table}"', config_path=("mode",))


class HistoryComparer(RowComparer):
    """Compares the input with the current versions. An update or a delete closes a version."""

    def _compare_whole_table(self) -> tuple[TableChanges, ChangeCounts]:
        """Close all versions, if the snapshot is empty."""
        if self._target.data.row_count:
            raise self._checks.create_error(
                f'its rows in which "{VALID_TO}" is null have a null or duplicate key. Close or delete those rows.'
            )
        row_count = self._count_rows(self._table)
        self._checks.validate_deleted_count(row_count, row_count)
        changes = self._no_changes
        if row_count:
            changes = self._close_versions(self._stage_timestamp(), [self._checks.format_current_rows() + " t"])
        return changes, ChangeCounts("compared by key", deleted=row_count)

    def _create_changes(self, differences: KeyDifferences) -> TableChanges:
        sql, counts, changes = self._sql, differences.counts, self._no_changes
        if not (counts.inserted or counts.updated or counts.deleted):
            return changes
        timestamp = self._stage_timestamp()
        closed_keys = [differences.changed_keys if counts.updated else None, differences.deleted_keys]
        if sources := [self._checks.format_stage_join(keys) for keys in closed_keys if keys]:
            changes = self._close_versions(timestamp, sources)
        if not (counts.inserted or counts.updated):
            return changes
        rows = (
            f"SELECT {sql.format_names(self._target.column_names, 's.')}, v.{VALID_FROM}, NULL "
            f"FROM {self._format_changed_rows(differences)} CROSS JOIN {sql.format_table(timestamp)} v"
        )
        return replace(changes, inserted_rows=rows, columns=[*self._target.column_names, VALID_FROM, VALID_TO])

    def _close_versions(self, timestamp: TableName, sources: list[str]) -> TableChanges:
        """Return the update that closes the versions `t` that the FROM clauses in `sources` select."""
        sql, columns = self._sql, self._reflect_columns()
        key = [columns[match_name(name, columns) or name] for name in (*self._target.data.key, VALID_FROM)]
        names = [info.name for info in key]
        first_query, *other_queries = (
            f"SELECT {sql.format_names(names, 't.')}, v.{VALID_FROM} AS {VALID_TO} "
            f"FROM {source} CROSS JOIN {sql.format_table(timestamp)} v"
            for source in sources
        )
        rows = self._loader.materialize_query(first_query, key)
        for query in other_queries:
            self._connection.execute(sql.compile_insert(rows, [*names, VALID_TO], query))
        if self._connection.execute(
            f"SELECT 1 FROM {sql.format_table(rows)} "
            f"WHERE {' OR '.join(f'{sql.quote_name(name)} IS NULL' for name in names)} LIMIT 1"
        ):
            raise self._checks.create_error(
                f'a current row has a null key or "{VALID_FROM}". Set it, or close the row.'
            )
        return replace(
            self._no_changes, key=key, updated_rows=rows, compared_columns=[VALID_TO], updated_columns=[VALID_TO]
        )

    def _reflect_columns(self) -> dict[str, ColumnInfo]:
        return {info.name: info for info in self._loader.catalog.reflect_columns(self._checks.location)}

    def _stage_timestamp(self) -> TableName:
        """Return a table with one `_valid_from`: the run's start time, or just after the table's greatest time."""
        sql, table, columns = self._sql, self._checks.location, self._reflect_columns()
        maximums = ", ".join(f"CAST(max({name}) AS CHAR(40))" for name in VERSION_COLUMNS)
        assert self._load.started_at
        times = [self._load.started_at]
        for text in filter(None, self._connection.execute(f"SELECT {maximums} FROM {sql.format_table(table)}")[0]):
            time = dt.datetime.fromisoformat(text.strip())
            times.append(time.replace(tzinfo=time.tzinfo or dt.UTC) + dt.timedelta(microseconds=1))
        for info in map(columns.__getitem__, VERSION_COLUMNS):
            is_timestamp = info.type is None or (pa.types.is_timestamp(info.type) and info.type.unit in ("us", "ns"))
            if not is_timestamp or info.fraction_digits not in (None, 6):
                raise self._checks.create_error(f'"{info.name}" must be a timestamp with microseconds. Alter its type.')
        values = pa.array([max(times)], TIMESTAMPTZ).cast(columns[VALID_FROM].type or TIMESTAMPTZ)
        batch = Batch.from_table(pa.table({VALID_FROM: values}), RowNumberProvenance(f'table "{table}"'))
        stage = self._loader.materialize_query(f"{sql.compile_select(table, [VALID_FROM])} WHERE 1 = 0")
        self._loader.insert_batches(stage, [columns[VALID_FROM]], [batch])
        return stage
