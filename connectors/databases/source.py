"""A table, a view or a query as a source."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.databases.model import TableScan
from connectors.databases.url import DatabaseUrl
from connectors.interfaces import Partition, ReplayPlan, ReplayUsage, ScanRequest, SizedPartition, Source
from connectors.limits import PartitioningConfig

if TYPE_CHECKING:
    from connectors.databases.session import Session

_MIN_REPLAY_PARTITIONS = 4
_SAMPLE_REQUEST = ScanRequest(partitioning=PartitioningConfig(1 << 13))
_MAX_PUSHED_LIMIT = 100_000  # A scan with a limit is not read in parallel.


class TableSource(Source, Struct, frozen=True, dict=True):
    session: Session
    scan: TableScan

    @cached_property
    def size_bytes(self) -> int:
        with self.session.connection.translate_errors("read", self.scan.table):
            return self.session.reader.estimate_size_bytes(self.scan)

    @property
    def is_remote(self) -> bool:
        return self.session.reader.is_worker_readable

    @cached_property
    def supports_pushdown(self) -> bool:
        if self.scan.query or self.scan.where:
            return False
        with self.session.connection.translate_errors("read", self.scan.table):
            return self.session.reader.supports_pushdown(self.scan.table)

    def plan_partitions(self, request: ScanRequest) -> Iterator[Partition]:
        return self.session.reader.plan_partitions(self._create_scan(request), request.partitioning)

    def estimate_scan_bytes(self, request: ScanRequest) -> int:
        scan = self._create_scan(request)
        if not scan.filter:
            return self.size_bytes
        with self.session.connection.translate_errors("read", scan.table):
            return min(self.size_bytes, self.session.reader.estimate_size_bytes(scan))

    def _create_scan(self, request: ScanRequest) -> TableScan:
        """Return the scan with the projection of `request`, and with as much of its predicate and limit as is safe."""
        scan = self.scan.with_columns(request.projection.select_columns(column.name for column in self.scan.columns))
        if not request.predicate and request.limit is None:
            return scan
        # The type that is inferred for an untyped column depends on all of its rows.
        if any(column.type is None for column in scan.columns) or not self.supports_pushdown:
            return scan
        if request.limit is not None:
            return replace(scan, limit=request.limit) if request.limit <= _MAX_PUSHED_LIMIT else scan
        with self.session.connection.translate_errors("read", scan.table):
            return replace(scan, filter=self.session.reader.compile_predicate(request.predicate, self.scan.columns))

    def can_replay(self, usage: ReplayUsage) -> bool:
        """A large table is read again while another database loads it."""
        connection = self.session.connection
        if not usage.allows_deferred_read or not self.is_remote or self.scan.query:
            return False
        if self.size_bytes <= _MIN_REPLAY_PARTITIONS * usage.partitioning.partition_bytes:
            return False
        with connection.translate_errors("read", self.scan.table):
            identity = self.session.catalog.get_database_identity()
        # The locks of the source could block a sink in the same database indefinitely.
        return all(
            _read_database_identity(url) != identity
            for url in usage.destinations
            if isinstance(url, DatabaseUrl) and url.dialect_entry == connection.url.dialect_entry
        )

    def plan_replay(self, request: ScanRequest) -> ReplayPlan:
        session = self.session
        session.reader.is_replayed = True
        with session.connection.translate_errors("read", self.scan.table):
            sample, *_ = next(self.plan_partitions(_SAMPLE_REQUEST)).read()
            row_count = session.connection.query_value(session.sql.compile_scan(self.scan, "count(*)"))
        partition = _TablePartition(self, ScanRequest(request.projection, request.partitioning))
        return ReplayPlan(sample, [SizedPartition(partition, row_count, self.size_bytes)])


class _TablePartition(Struct, frozen=True):
    """All rows of a source. It uses the session, so only the driver can read it."""

    source: TableSource
    request: ScanRequest

    def read(self) -> Iterator[Batch]:
        for partition in self.source.plan_partitions(self.request):
            yield from partition.read()


def _read_database_identity(url: DatabaseUrl) -> object:
    from connectors.databases.session import Session  # Importing SQLAlchemy would slow down every start-up.

    with closing(Session(url, is_writable=True)) as session, session.connection.translate_errors("write to"):
        return session.catalog.get_database_identity()
