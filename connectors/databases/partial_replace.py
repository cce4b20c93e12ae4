"""Replaces only the rows of a table that match `replace_where`.

No database evaluates the filter as a workflow does. So the columns that it reads are fetched with a fingerprint of
their values, and the rows are deleted by the fingerprints that matched. That needs no key.
"""

import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from connectors.batch.batch import Batch, match_name
from connectors.batch.provenance import RowNumberProvenance
from connectors.databases.change_loader import ChangeLoader, TableChanges
from connectors.databases.ddl import TargetTable
from connectors.databases.load import LoadRequest
from connectors.databases.load_checks import LoadChecks
from connectors.databases.model import INTERNAL_PREFIX, ColumnInfo, TableName, TableScan
from connectors.errors import RunnerError
from connectors.limits import PartitioningConfig
from connectors.parameterized_text import ParameterizedText
from connectors.types.column import Column, SourceColumnType

_CONFIG_PATH = ("replace_where",)
_FINGERPRINT = ColumnInfo(f"{INTERNAL_PREFIX}fingerprint", pa.string(), SourceColumnType("", "text"), wire_type="text")
_INDEXED_FINGERPRINT = replace(_FINGERPRINT, max_length=64)


class PartialReplacer:
    def __init__(self, load: LoadRequest, checks: LoadChecks) -> None:
        """Raises `RunnerError` if the filter reads a column that the table lacks."""
        session, target = checks.session, checks.target
        assert isinstance(session.loader, ChangeLoader)
        assert target.data.replace_where
        self._load, self._checks, self._target = load, checks, target
        self._loader, self._reader, self._filter = session.loader, session.reader, target.data.replace_where
        existing_columns = {info.name: info for info in session.catalog.reflect_columns(checks.location)}
        columns = {info.name: info for info in target.columns.values()} | existing_columns
        self._columns = [columns[name] for name in self._filter.select_columns(list(columns))]
        self._stored_columns = [info for info in self._columns if info.name in existing_columns]
        """Excludes the columns that are added only at the commit."""

    def has_matching_rows(self) -> bool:
        return self._count_matching_rows() > 0

    def validate_new_rows(self) -> None:
        """Raise `RunnerError` for the first row of the input that does not match."""
        if location := self._find_input_row(self._target, is_match=False):
            raise RunnerError(
                f'the row does not match "replace_where", so it is outside the part of "{self._target.table}" that '
                "is replaced. Put a filter with the same expression before the sink, or change the expression.",
                location=location,
                config_path=_CONFIG_PATH,
            )

    def validate_other_rows(self, earlier_action: str, earlier_target: TargetTable) -> None:
        """Raise `RunnerError` if a row matches that `earlier_action` loads into the same table."""
        if location := self._find_input_row(earlier_target, is_match=True):
            raise RunnerError(
                f'"{earlier_action}" writes this row to "{self._target.table}", and "replace_where" would delete it '
                "again. Change one of the two actions.",
                location=location,
                config_path=_CONFIG_PATH,
            )

    def _find_input_row(self, target: TargetTable, *, is_match: bool) -> str | None:
        """Return the location of the first row of `target` that matches, or of the first that does not."""
        if not target.data.row_count:
            return None
        names = {info.name: match_name(info.name, target.data.columns) for info in self._columns}
        for info in self._columns:
            if names[info.name] is None and info.is_generated:  # Only `validate_result` can test it.
                return None
            if names[info.name] is None:
                raise RunnerError(
                    f'"replace_where" reads the column "{info.name}", which the rows for "{target.table}" do not '
                    "have. Add it with a derive action.",
                    config_path=_CONFIG_PATH,
                )
        types = {names[info.name] or info.name: info.type for info in self._columns}
        for batch, mask in self._filter.match_rows(lambda: target.data.read_batches(types)):
            if (row := pc.index(mask, is_match).as_py()) >= 0:
                return batch.format_location(row)
        return None

    def create_changes(self, stage: TableName | None, names: Sequence[str]) -> TableChanges:
        """`stage` has the new rows, if there are any, in the columns `names`."""
        condition = self._create_delete_condition()
        return TableChanges(
            action=self._load.action,
            table=self._checks.location,
            columns=names,
            inserted_rows=self._loader.sql.compile_select(stage, names) if stage else None,
            deletes_all_rows=condition is not None,
            delete_condition=condition,
        )

    def validate_result(self, changes: TableChanges) -> None:
        """Raise `RunnerError` unless exactly the new rows match, if the database may have changed or diverted any."""
        may_differ = any(info.type is None or info.is_generated for info in self._columns)
        may_differ = may_differ or self._loader.catalog.can_divert_rows(changes.table)
        if not may_differ or self._stored_columns != self._columns:
            return
        if (row_count := self._count_matching_rows()) != self._target.data.row_count:
            raise self._checks.create_error(
                f'{row_count:,} stored rows would match "replace_where", but the input has '
                f"{self._target.data.row_count:,}. A trigger or a rule changes rows, or the table stores a value in a "
                "form that does not match. Disable the trigger, or change the expression."
            )

    def _count_matching_rows(self) -> int:
        return sum(map(len, self._iter_matching_fingerprints()))

    def _create_delete_condition(self) -> ParameterizedText | None:
        """Return a condition for exactly the matching rows, or None if there are none."""
        loader, sql, name = self._loader, self._loader.sql, self._loader.sql.quote_name(_FINGERPRINT.name)
        schema = pa.schema({_FINGERPRINT.name: pa.string()})
        with tempfile.TemporaryFile() as file:  # A connection cannot insert rows while it is fetching others.
            with pa.ipc.new_stream(file, schema) as writer:
                for fingerprints in filter(len, self._iter_matching_fingerprints()):
                    writer.write_batch(pa.record_batch([fingerprints.unique()], schema))
                if not writer.stats.num_record_batches:
                    return None
            query = f"SELECT {self._fingerprint} AS {name} FROM {sql.format_table(self._checks.location)} WHERE 1 = 0"
            stage = loader.materialize_query(query, [_INDEXED_FINGERPRINT])
            file.seek(0)
            tables = (pa.table(batch) for batch in pa.ipc.open_stream(file))
            batches = (Batch.from_table(table, RowNumberProvenance(stage.name)) for table in tables)
            loader.insert_batches(stage, [_FINGERPRINT], batches)
        loader.analyze_table(stage, [_FINGERPRINT])
        parts = (*self._candidates.parts, " AND ") if self._candidates else ()
        return ParameterizedText((*parts, f"{self._fingerprint} IN (SELECT {name} FROM {sql.format_table(stage)})"))

    @cached_property
    def _fingerprint(self) -> str:
        return self._loader.format_fingerprint(self._stored_columns) if self._stored_columns else "'constant'"

    @cached_property
    def _candidates(self) -> ParameterizedText | None:
        """A condition that is true at least for the matching rows, and that can use an index."""
        has_inferred_types = any(info.type is None for info in self._columns)  # They depend on all rows.
        if has_inferred_types or not self._reader.supports_pushdown(self._checks.location):
            return None
        return self._reader.compile_predicate(self._filter.extract_comparisons(), self._stored_columns)

    def _iter_matching_fingerprints(self) -> Iterator[pa.Array]:
        """Yield one fingerprint for each matching row."""
        for batch, mask in self._filter.match_rows(self._read_candidates):
            yield batch.hidden_columns[_FINGERPRINT.name].values.filter(mask)

    def _read_candidates(self) -> Iterator[Batch]:
        location = self._checks.location
        scan = TableScan(
            location,
            columns=[*self._stored_columns, replace(_FINGERPRINT, select_template=f"{self._fingerprint} AS {{}}")],
            where=self._candidates,  # It may use any index, whereas `filter` keeps the result streamed.
            filter=self._candidates,
            excludes_child_tables=self._loader.catalog.has_child_tables(location),
        )
        for batch in self._reader.read_in_session(scan, PartitioningConfig()):
            yield _arrange_columns(batch, self._columns)


def validate_no_overlap(
    loads: Sequence[tuple[LoadRequest, list[TargetTable]]], load: LoadRequest, checks: LoadChecks
) -> None:
    """Raise `RunnerError` if `load` would delete rows that one of the `loads` before it writes to the same table."""
    target, get_identity = checks.target, checks.session.catalog.get_table_identity
    for earlier_load, earlier_targets in takewhile(lambda item: item[0] is not load, loads):
        for earlier in earlier_targets:
            if target.data.replace_where and get_identity(earlier.table) == get_identity(target.table):
                PartialReplacer(load, checks).validate_other_rows(earlier_load.action, earlier)


def _arrange_columns(batch: Batch, columns: Sequence[ColumnInfo]) -> Batch:
    """Hide the fingerprint from the filter, and add nulls for the `columns` that the table does not have yet."""
    nulls = {info.name: Column(pa.nulls(len(batch), info.type)) for info in columns if info.name not in batch.columns}
    values = batch.columns | nulls
    return replace(batch, hidden_columns={_FINGERPRINT.name: values.pop(_FINGERPRINT.name)}, columns=values, header=())
