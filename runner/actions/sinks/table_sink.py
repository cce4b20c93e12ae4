"""The sink that loads tables into one database, in one transaction."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct
from msgspec.structs import asdict, replace

from connectors.databases.load import LoadMode, LoadRequest, TableData
from connectors.databases.model import TableName
from connectors.databases.url import DatabaseUrl
from connectors.errors import RunnerError, attribute_errors
from connectors.storage.base import Store
from runner.actions.context import RunContext
from runner.actions.sink import CommitContext, CommitKind, Committer, OutputReport, Sink
from runner.actions.sinks.replace_where import ExpressionFilter
from runner.engine.plan.context import TaskContext

if TYPE_CHECKING:
    from connectors.databases.transaction import Transaction


class TableCommitRecord(Struct, frozen=True):
    """Persisted in the commit log by these field names."""

    database: str
    schema: str | None
    """The schema whose `_runner_commits` shows whether the append was committed."""
    workflow_id: str
    run_id: str
    saved_loads: Any = None


class PendingLoad(Struct, frozen=True):
    mode: LoadMode
    schema: str | None
    action: str
    create_request: Callable[[CommitContext], LoadRequest]


class TableCommitter(Committer[TableCommitRecord]):
    record_type = TableCommitRecord

    def __init__(self, urls: Sequence[DatabaseUrl], state_store: Store | None) -> None:
        self._urls, self._state_store = urls, state_store

    def is_committed(self, record: TableCommitRecord) -> bool:
        from connectors.databases.commit_marks import CommitMark

        return CommitMark(record.workflow_id, record.run_id).is_committed(self._find_url(record), record.schema)

    def commit_write(self, record: TableCommitRecord) -> None:
        """Load the saved rows in a new transaction."""
        from connectors.databases.recovery_data import restore_loads

        assert self._state_store
        loads = restore_loads(self._state_store, record.saved_loads, ExpressionFilter.from_json)
        with closing(self._open_transaction(record)) as transaction:
            context = TaskContext()
            transaction.stage_loads(loads, context.track_action, context.add_warning)
            transaction.commit()

    def _open_transaction(self, record: TableCommitRecord) -> Transaction:
        from connectors.databases.commit_marks import CommitMark
        from connectors.databases.sink import open_transaction

        return open_transaction(self._find_url(record), CommitMark(record.workflow_id, record.run_id))

    def _find_url(self, record: TableCommitRecord) -> DatabaseUrl:
        if url := next((url for url in self._urls if url.label == record.database), None):
            return url
        raise RunnerError(f"no action has a connection to {record.database} any more. Restore that connection.")


class TableSink(TableCommitter, Sink[TableCommitRecord]):
    def __init__(self, run: RunContext, url: DatabaseUrl, loads: Sequence[PendingLoad]) -> None:
        super().__init__([url], None)
        self._run, self._url, self._loads = run, url, loads
        self._transaction: Transaction | None = None
        self._reports: list[OutputReport] = []
        self._reported_tables: dict[int, tuple[PendingLoad, TableData]] = {}
        """By index in `_reports`."""
        self._first_append = next((load for load in loads if load.mode == "append"), None)
        self.commit_kind = CommitKind.TRANSACTIONAL if self._first_append else CommitKind.REPEATABLE
        self.transaction_key, self.resource = url.label, url

    def merge_sink(self, other: Self) -> Self:
        return type(self)(self._run, self._url, [*self._loads, *other._loads])

    def prepare_commit(self, context: CommitContext) -> TableCommitRecord:
        requests, self._reports = [], context.reports
        for load in self._loads:
            with attribute_errors(load.action):
                requests.append(request := load.create_request(context))
            for table in request.tables:
                destination = format_table_destination(self._url, table.name, load.schema)
                self._reported_tables[len(context.reports)] = load, table
                context.reports.append(OutputReport(load.action, destination, table.row_count, mode=load.mode))
        schema = self._first_append.schema if self._first_append else None
        record = TableCommitRecord(self._url.label, schema, self._run.workflow_id, self._run.info.id)
        self._transaction, task_context = self._open_transaction(record), self._run.task_context
        self._transaction.stage_loads(requests, task_context.track_action, task_context.add_warning)
        self._report_changes(self._transaction)
        return record

    def _report_changes(self, transaction: Transaction) -> None:
        for index, (load, table) in self._reported_tables.items():
            if counts := transaction.change_counts.get((load.action, TableName(table.name, load.schema))):
                fields = asdict(counts) | {"method": table.method or counts.method}
                self._reports[index] = replace(self._reports[index], **fields)

    def save_for_recovery(self, record: TableCommitRecord, store: Store, directory: str) -> TableCommitRecord:
        from connectors.databases.recovery_data import save_loads

        assert self._transaction
        self._state_store = store
        return replace(record, saved_loads=save_loads(store, directory, self._transaction.targets))

    def commit_write(self, record: TableCommitRecord) -> None:
        if self._transaction:
            self._transaction.commit()
            self._report_changes(self._transaction)  # A commit that adds columns compares the rows again.
        else:
            super().commit_write(record)

    def close(self) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction:
            transaction.close()


def format_table_destination(url: DatabaseUrl, table: str, schema: str | None) -> str:
    return f"{url.label} {TableName(table, schema)}"
