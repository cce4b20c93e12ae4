"""The loads of one run into one database. They are executed first, and committed only if the whole run succeeds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, match_name
from connectors.databases.catalog import Catalog
from connectors.databases.change_loader import ChangeLoader, TableChanges
from connectors.databases.commit_marks import CommitMark, create_commits_table
from connectors.databases.ddl import SchemaChanges, SchemaPreparer, TargetTable
from connectors.databases.history import HistoryComparer, add_version_columns, to_history_target
from connectors.databases.load import KEYED_MODES, SNAPSHOT_MODES, ChangeCounts, LoadRequest
from connectors.databases.load_checks import LoadChecks
from connectors.databases.loader import MergeRequest
from connectors.databases.model import COMMITS_TABLE, ColumnInfo, TableName
from connectors.databases.partial_replace import PartialReplacer, validate_no_overlap
from connectors.databases.request_checks import validate_dialect_support, validate_keeps_earlier_loads
from connectors.databases.row_comparison import RowComparer
from connectors.databases.schema_editor import UndoStep
from connectors.databases.session import Session
from connectors.errors import RunnerError
from connectors.interfaces import Destination


class _PreparedLoad(Struct, frozen=True, kw_only=True):
    """A load whose DDL has been executed."""

    load: LoadRequest
    targets: list[TargetTable]
    merge_stages: dict[TableName, TableName]
    """The table that receives the rows first, by target table."""
    generated_column_stages: dict[TableName, TableName]
    """The table that receives the input's values of generated columns, by target table."""
    post_load_statements: list[str]


class Transaction:
    def __init__(self, session: Session, mark: CommitMark) -> None:
        """Take ownership of the writable `session`. An append records `mark`."""
        self._session, self._mark = session, mark
        self._changes = SchemaChanges()
        self._stages: list[TableName] = []
        self._post_commit_statements: list[str] = []
        self.targets: list[tuple[LoadRequest, list[TargetTable]]] = []
        self._pending_comparisons: list[tuple[RowComparer | PartialReplacer, TableChanges]] = []
        self._replacers: dict[tuple[str, TableName], PartialReplacer] = {}
        self.change_counts: dict[tuple[str, TableName], ChangeCounts] = {}
        """By action and by the table name in the request, for the tables whose rows are compared."""

    def stage_loads(
        self,
        loads: Sequence[LoadRequest],
        track_action: Callable[[str], AbstractContextManager[None]],
        warn: Callable[[str], None],
    ) -> None:
        """Execute `loads` without committing. All DDL comes first, since it may commit implicitly.

        The work for each load runs inside `track_action(load.action)`.
        """
        connection, prepared_loads = self._session.connection, []
        with track_action(loads[0].action), connection.translate_errors("write to"):
            self._lock_tables(loads)
        for index, load in enumerate(loads):
            with track_action(load.action), connection.translate_errors("write to"):
                validate_keeps_earlier_loads(load, loads[:index], self._session.catalog)
                prepared_loads.append(self._prepare_load(load, warn))

        @contextmanager
        def track_load(load: LoadRequest) -> Iterator[None]:
            with track_action(load.action), self._show_final_names(), connection.translate_errors("write to"):
                yield

        for group in _group_loads(prepared_loads, self._session.catalog):
            for prepared in group:
                with track_load(prepared.load):
                    self._validate_load(prepared.load, prepared.targets)
                    self._load_tables(prepared.load, prepared.targets, prepared.merge_stages)
            with track_load(group[0].load):
                self._apply_comparisons()
            for prepared in group:
                with track_load(prepared.load):
                    self._finish_load(prepared)
        with track_action(loads[0].action), connection.translate_errors("write to"):
            self._prepare_commit()

    def _prepare_load(self, load: LoadRequest, warn: Callable[[str], None]) -> _PreparedLoad:
        session = self._session
        validate_dialect_support(load, session)
        definitions = add_version_columns(load, session.catalog) if load.mode == "scd2" else load
        preparer = SchemaPreparer(session, definitions, self._changes, warn)
        targets = preparer.prepare_tables()
        if load.mode == "scd2":
            targets = list(map(to_history_target, targets))
        merge_stages = {
            target.table: self._create_stage(target, target.columns)
            for target in targets
            if self._needs_stage(load, target)
        }
        generated_column_stages = {
            target.table: self._create_stage(target, _get_verified_columns(target))
            for target in targets
            if target.generated_columns
        }
        if load.mode == "append" and COMMITS_TABLE not in session.catalog.list_tables(load.schema):
            create_commits_table(session, load.schema)
            self._changes.undo_statements.append(session.sql.compile_drop_table(TableName(COMMITS_TABLE, load.schema)))
        self.targets.append((load, targets))
        return _PreparedLoad(
            load=load,
            targets=targets,
            merge_stages=merge_stages,
            generated_column_stages=generated_column_stages,
            post_load_statements=preparer.post_load_statements,
        )

    def _finish_load(self, prepared: _PreparedLoad) -> None:
        session = self._session
        for target in prepared.targets:
            if target.generated_columns:
                self._validate_generated_columns(target, prepared.generated_column_stages[target.table])
        if session.loader.ddl_autocommits:
            self._post_commit_statements += prepared.post_load_statements
            return
        for statement in prepared.post_load_statements:
            session.connection.execute(statement)
        for stage in (*prepared.merge_stages.values(), *prepared.generated_column_stages.values()):
            session.connection.execute(session.sql.compile_drop_table(stage))

    def commit(self) -> None:
        session = self._session
        with session.connection.translate_errors("commit to"):
            for _, targets in self.targets:
                for target in targets:
                    session.loader.advance_sequences(target.table)
            self._changes.undo_statements = []  # From here on the commit may succeed even if it raises.
            self._publish_tables()
            session.connection.commit()
            for statement in self._post_commit_statements:
                session.connection.execute(statement)
            if self._post_commit_statements:
                session.connection.commit()

    def close(self) -> None:
        """Roll back, and drop the stages and any uncommitted tables whose DDL has taken effect."""
        session = self._session
        cleanup_statements: list[UndoStep] = [session.sql.compile_drop_table(stage) for stage in self._stages]
        cleanup_statements += self._changes.undo_statements[::-1]
        self._stages, self._changes.undo_statements = [], []
        session.close()
        if cleanup_statements and session.loader.ddl_autocommits and not session.connection.watchdog.has_timed_out:
            with suppress(RunnerError), closing(Session(session.connection.url, is_writable=True)) as cleanup:
                for table in self._changes.staging_tables:  # Another run may reuse its staging name.
                    cleanup.loader.lock_name(table)
                for statement in cleanup_statements:
                    with suppress(Exception):
                        if callable(statement):
                            statement(cleanup.connection)
                        else:
                            cleanup.connection.execute(statement)
                        cleanup.connection.commit()

    def _lock_tables(self, loads: Sequence[LoadRequest]) -> None:
        """Concurrent appends to an existing table do not conflict; any other two loads of one table do."""
        session, tables = self._session, set[TableName]()
        if any(load.mode == "append" for load in loads):
            self._mark.acquire_lock(session)
        for load in loads:
            can_share = load.mode == "append" and (not load.schema or load.schema in session.catalog.list_schemas())
            shared_names = session.catalog.list_tables(load.schema) if can_share else []
            tables.update(TableName(data.name, load.schema) for data in load.tables if data.name not in shared_names)
        for table in sorted(tables, key=str):
            session.loader.lock_name(table)

    @contextmanager
    def _show_final_names(self) -> Iterator[None]:
        """Replace the staging names of new tables in error messages."""
        try:
            yield
        except RunnerError as error:
            for table, staging_table in self._changes.staging_tables.items():
                error.message = error.message.replace(staging_table.name, table.name)
            raise

    def _needs_stage(self, load: LoadRequest, target: TargetTable) -> bool:
        is_compared = target.key or ((load.is_snapshot(target.data) or target.data.replace_where) and target.columns)
        is_loaded_directly = target.is_new and not target.is_history and self._session.loader.defers_primary_key
        return bool(is_compared) and not is_loaded_directly

    def _create_stage(self, target: TargetTable, columns: Mapping[str, ColumnInfo]) -> TableName:
        location = self._changes.locate_table(target.table)
        self._stages.append(self._session.loader.create_stage(location, list(columns.values())))
        return self._stages[-1]

    def _create_checks(self, target: TargetTable) -> LoadChecks:
        return LoadChecks(self._session, target, self._changes.locate_table(target.table))

    def _validate_load(self, load: LoadRequest, targets: Sequence[TargetTable]) -> None:
        for target in targets:
            self._validate_target(load, target)
            if load.mode == "append" and target.data.row_count:
                self._mark = self._mark._replace(tables=(*self._mark.tables, target.table))

    def _validate_target(self, load: LoadRequest, target: TargetTable) -> None:
        session, checks = self._session, self._create_checks(target)
        replacer = PartialReplacer(load, checks) if target.data.replace_where else None
        destination = Destination(
            name=f'"{target.table}"',
            has_rows=replacer.has_matching_rows if replacer else checks.has_rows,
            is_input=lambda: session.catalog.get_table_identity(target.table) in load.input_tables,
            find_run_ids=lambda: self._mark.find_earlier_runs(session, target.table),
        )
        if violation := target.data.find_violation(destination):
            raise checks.create_error(violation)
        if replacer:
            replacer.validate_new_rows()
            self._replacers[load.action, target.table] = replacer
        validate_no_overlap(self.targets, load, checks)
        if load.mode == "mirror" and target.data.is_partial and target.data.deleted_keys is None:
            raise checks.create_error(
                '"mode: mirror" needs all rows or the deleted keys, but this run has only the new rows of an '
                'incremental source. Use "mode: merge", or remove "incremental".'
            )

    def _load_tables(
        self, load: LoadRequest, targets: Sequence[TargetTable], stages: Mapping[TableName, TableName]
    ) -> None:
        """Write the rows of `targets`. Those that are compared are only staged, until `_apply_comparisons`."""
        loader, uncompared_targets = self._session.loader, []
        for target in targets:
            stage = stages.get(target.table)
            if target.data.replace_where and (stage or not target.is_new):
                with self._session.connection.translate_errors("write", target.table):
                    self._stage_replacement(load, target, stage if target.data.row_count else None)
                continue
            if isinstance(loader, ChangeLoader) and (stage or (load.is_snapshot(target.data) and not target.is_new)):
                with self._session.connection.translate_errors("write", target.table):
                    self._compare_rows(loader, load, target, stage or target.table)
                continue
            if target.data.row_count or load.mode not in KEYED_MODES:
                uncompared_targets.append(target)
            if isinstance(loader, ChangeLoader) and load.mode in KEYED_MODES:
                method = "compared by key" if target.key or not load.is_snapshot(target.data) else "replaced whole"
                self._record_counts(load, target, ChangeCounts(method, inserted=target.data.row_count))
        if uncompared_targets:
            self._write_tables(load, uncompared_targets, stages)

    def _stage_replacement(self, load: LoadRequest, target: TargetTable, stage: TableName | None) -> None:
        if stage:
            self._write_rows(load, target, stage)
        replacer = self._replacers[load.action, target.table]
        self._pending_comparisons.append((replacer, replacer.create_changes(stage, target.column_names)))

    def _record_counts(self, load: LoadRequest, target: TargetTable, counts: ChangeCounts) -> None:
        self.change_counts[load.action, TableName(target.data.name, load.schema)] = counts

    def _compare_rows(self, loader: ChangeLoader, load: LoadRequest, target: TargetTable, stage: TableName) -> None:
        deleted_keys = self._stage_deleted_keys(loader, target)
        if target.data.row_count:
            self._write_rows(load, target, stage, deleted_keys)
        comparer_class = HistoryComparer if target.is_history else RowComparer
        comparer = comparer_class(loader, load, self._create_checks(target), stage)
        changes, counts = comparer.compare_rows(deleted_keys)
        self._pending_comparisons.append((comparer, changes))
        self._record_counts(load, target, counts)

    def _stage_deleted_keys(self, loader: ChangeLoader, target: TargetTable) -> TableName | None:
        keys = target.data.deleted_keys
        if not keys or not keys.row_count or not target.key:
            return None
        columns = {match_name(name, keys.columns) or name: target.columns[name] for name in target.key}
        if columns.keys() != keys.columns.keys():
            raise self._create_checks(target).create_error(
                f"the deleted rows are identified by {', '.join(keys.columns)}, but the table's key is "
                f'{", ".join(target.key)}. Set "key" on the sink to the key of the source.'
            )
        query = loader.sql.compile_select(self._changes.locate_table(target.table), target.key_names)
        stage = loader.materialize_query(f"{query} WHERE 1 = 0", list(columns.values()))
        self._insert_columns(replace(target, data=keys), stage, columns)
        return stage

    def _apply_comparisons(self) -> None:
        loader, pending = self._session.loader, self._pending_comparisons
        if not isinstance(loader, ChangeLoader):
            return
        self._pending_comparisons = []
        if tables := [changes for _, changes in pending if not changes.is_empty]:
            loader.apply_changes(tables)
        for comparer, changes in pending:
            comparer.validate_result(changes)
        loader.drop_temporary_tables()

    def _write_tables(
        self, load: LoadRequest, targets: Sequence[TargetTable], stages: Mapping[TableName, TableName]
    ) -> None:
        session = self._session
        locations = [self._changes.locate_table(target.table) for target in targets]
        with session.loader.defer_constraints(locations, is_replace=load.mode == "replace", is_merge=bool(stages)):
            for target, location in zip(targets, locations, strict=True):
                checks, stage = self._create_checks(target), stages.get(target.table)
                with session.connection.translate_errors("write", target.table):
                    if target.data.row_count:
                        self._write_rows(load, target, stage)
                    if stage:
                        self._merge_stage(load, target, stage)
                    if stage and session.catalog.can_divert_rows(location):
                        checks.validate_merged_keys(stage)
                    elif load.mode == "replace" and session.catalog.can_divert_rows(location):
                        checks.validate_row_count()

    def _merge_stage(self, load: LoadRequest, target: TargetTable, stage: TableName) -> None:
        merge = MergeRequest(
            table=self._changes.locate_table(target.table),
            stage=stage,
            columns=target.column_names,
            key=target.key_names,
            updated_columns=get_updated_columns(load, target),
        )
        with _add_table_to_errors(target):
            self._session.loader.merge_rows(merge)

    def _write_rows(
        self, load: LoadRequest, target: TargetTable, stage: TableName | None, deleted_keys: TableName | None = None
    ) -> None:
        """Insert the rows into `stage`, or without one into the table, and validate their merge keys."""
        checks = self._create_checks(target)
        row_count = self._insert_columns(target, stage or checks.location, target.columns)
        is_incomplete = row_count is not None and row_count < target.data.row_count
        if is_incomplete and not (load.mode == "append" and self._session.catalog.has_child_tables(target.table)):
            raise checks.create_diverted_rows_error()
        is_snapshot = load.is_snapshot(target.data)  # Its keys and nulls replace the table's, whatever they match.
        if target.key:
            by_collation = bool(stage) and (load.mode in SNAPSHOT_MODES or load.key_match == "collation")
            checks.validate_unique_keys(stage or checks.location, by_collation=by_collation)
        if target.key and stage and not target.is_new and not is_snapshot:
            checks.validate_sparse_columns(stage)
            if load.key_match == "exact":
                checks.validate_exact_key_matches(stage, deleted_keys)

    def _insert_columns(self, target: TargetTable, table: TableName, columns: Mapping[str, ColumnInfo]) -> int | None:
        with _add_table_to_errors(target):
            return self._session.loader.insert_batches(
                table, list(columns.values()), _read_validated_batches(target, columns)
            )

    def _validate_generated_columns(self, target: TargetTable, stage: TableName) -> None:
        columns = _get_verified_columns(target)
        self._insert_columns(target, stage, columns)
        key = [info.name for info in columns.values() if not info.is_generated]
        for info in target.generated_columns.values():
            self._create_checks(target).validate_generated_column(stage, info.name, key)

    @property
    def _appended_schemas(self) -> set[str | None]:
        return {load.schema for load, _ in self.targets if load.mode == "append"}

    def _prepare_commit(self) -> None:
        for schema in self._appended_schemas:
            self._mark.write(self._session, schema)

    def _publish_tables(self) -> None:
        if self._changes.staging_tables:
            self._session.loader.rename_tables(self._changes.staging_tables)


def _group_loads(loads: Sequence[_PreparedLoad], catalog: Catalog) -> list[list[_PreparedLoad]]:
    """Group consecutive loads of some rows of different tables, so that their foreign keys are checked at the end."""
    groups: list[list[_PreparedLoad]] = []
    for prepared in loads:
        members = [*groups[-1], prepared] if groups else []
        tables = [catalog.get_table_identity(target.table) for member in members for target in member.targets]
        are_staged = all(member.load.mode in KEYED_MODES or member.load.replaces_some_rows for member in members)
        if members and are_staged and len(set(tables)) == len(tables):
            groups[-1] = members
        else:
            groups.append([prepared])
    return groups


def get_updated_columns(load: LoadRequest, target: TargetTable) -> list[str]:
    """Return the columns that a merge sets in a matched row."""
    return [name for name in target.column_names if name not in target.key_names or load.key_match == "collation"]


def _get_verified_columns(target: TargetTable) -> dict[str, ColumnInfo]:
    """Return the generated columns, and the primary key by which their values are compared."""
    key = {name: info for name, info in target.columns.items() if info.name in target.primary_key}
    return key | target.generated_columns


@contextmanager
def _add_table_to_errors(target: TargetTable) -> Iterator[None]:
    try:
        yield
    except RunnerError as error:
        error.location = f'{error.location}, into "{target.table}"'
        raise


def _read_validated_batches(target: TargetTable, columns: Mapping[str, ColumnInfo]) -> Iterator[Batch]:
    """Yield the rows with the table's column names and types. Raises for a value that the table would change."""

    def validate_batch(batch: Batch) -> Batch:
        batch.map_columns(lambda name, column: columns[name].validate_values(column))
        return replace(batch, columns={columns[name].name: column for name, column in batch.columns.items()})

    for batch in target.data.read_batches({name: info.type for name, info in columns.items()}):
        yield batch.apply_with_error_location(validate_batch)
