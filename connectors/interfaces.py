"""The interfaces between the engine and everything that produces or consumes batches."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import ALL_COLUMNS, Projection
from connectors.limits import PartitioningConfig
from connectors.predicate import Predicate


class Partition(Protocol):
    """A unit of work: rows that can be read any number of times. It must be picklable."""

    def read(self) -> Iterator[Batch]: ...


class InMemoryPartition(Struct, frozen=True):
    """A partition whose batches have been read already."""

    batches: Sequence[Batch]

    def read(self) -> Iterator[Batch]:
        return iter(self.batches)


class ScanRequest(Struct, frozen=True):
    """What a plan needs from a source. A source may always return more columns and more rows than this asks for."""

    projection: Projection = ALL_COLUMNS
    partitioning: PartitioningConfig = PartitioningConfig()
    predicate: Predicate = ()
    """Rows that fail any of these comparisons may be skipped."""
    limit: int | None = None
    """Rows after this many may be skipped. It is never set together with `predicate`."""


class Ordering(Struct, frozen=True):
    """Asks a source for its oldest rows first."""

    rereads_later_rows: bool
    """Whether an incremental source must also repeat the delivered rows that are later than a new one."""


class ReplayUsage(Struct, frozen=True):
    """How the rows of a source would be read if the source replaced a spill."""

    partitioning: PartitioningConfig
    min_partition_count: int
    allows_deferred_read: bool
    """Whether the rows are read in order and only while a destination loads them, after the execution."""
    destinations: Sequence[Hashable]
    """The `resource` of each of the run's sinks."""


class SizedPartition(Struct, frozen=True):
    partition: Partition
    row_count: int
    size_bytes: int


class ReplayPlan(Struct, frozen=True):
    """Partitions with known row counts, which return the same rows each time."""

    sample: Batch
    """Has the columns and types of every batch."""
    partitions: Sequence[SizedPartition]


class Source:
    """Produces the batches of one table or file. A subclass must implement `plan_partitions`; the rest is optional."""

    @property
    def size_bytes(self) -> int:
        """An estimate, used for placement and progress."""
        return 0

    @property
    def is_remote(self) -> bool:
        """Whether other machines can read its partitions."""
        return False

    @property
    def is_serializable(self) -> bool:
        """Whether `plan_partitions` may be called in another process."""
        return False

    @property
    def is_cheap_to_reread(self) -> bool:
        """Whether it may be sampled, and read again after a failed speculation."""
        return False

    @property
    def has_reproducible_order(self) -> bool:
        """False if the order of its rows depends on how they are divided among incremental runs."""
        return True

    @property
    def supports_pushdown(self) -> bool:
        """Whether it can use the `predicate` or the `limit` of a request."""
        return False

    def plan_partitions(self, request: ScanRequest) -> Iterator[Partition]:
        """Yield partitions in row order. Together they return at least one batch, so that the columns are known."""
        raise NotImplementedError

    def estimate_scan_bytes(self, request: ScanRequest) -> int:
        """Return `size_bytes` less what the request's predicate is known to skip."""
        return self.size_bytes

    def with_ordering(self, ordering: Ordering) -> Source:
        """Return a source of the same rows in `ordering`, or this one if that changes nothing."""
        return self

    def relax_for_copy(self) -> Source:
        """Return a source that omits the checks that do not matter if its file is only copied byte for byte."""
        return self

    def can_replay(self, usage: ReplayUsage) -> bool:
        """Return whether reading the source again is safe, and cheaper than spilling its rows."""
        return False

    def plan_replay(self, request: ScanRequest) -> ReplayPlan:
        """Called only if `can_replay` returned True."""
        raise NotImplementedError


class Writer(Protocol):
    """Receives the payloads of one output in row order."""

    def write(self, payload: Any) -> None: ...

    def close(self) -> Any:
        """Finish, and return a picklable description of what was written. Never called after a failure."""


class Output:
    """Consumes the batches of one plan node: workers encode them, and a writer stages the payloads.

    It must be picklable. A subclass must implement `open_writer`, and by default its payloads are lists of batches.
    """

    @property
    def projection(self) -> Projection:
        return ALL_COLUMNS

    @property
    def is_remote(self) -> bool:
        """Whether its writer may run on another machine."""
        return False

    @property
    def supports_distributed_writes(self) -> bool:
        """Whether each partition may have a writer of its own."""
        return False

    @property
    def encodes_to_local_disk(self) -> bool:
        """Whether `encode_batches` must run on the driver's machine."""
        return False

    @property
    def releases_gil(self) -> bool:
        """Whether Arrow does all of its work on typed rows, so that threads are as fast as processes."""
        return False

    def prepare_batch(self, batch: Batch) -> Any:
        """Do row-local work. To locate an `InvalidValueError`, the engine calls it again on slices of `batch`."""
        return batch

    def encode_batches(self, prepared: list[Any]) -> Any:
        """Return one picklable payload for consecutive results of `prepare_batch`."""
        return prepared

    def open_writer(self) -> Writer:
        raise NotImplementedError


class Destination(Struct, frozen=True):
    """What the write guards need to know about a file or a table before it is written."""

    name: str
    """As an error message shows it."""
    has_rows: Callable[[], bool]
    is_input: Callable[[], bool] = lambda: False
    """Whether the same run reads it."""
    find_run_ids: Callable[[], Iterable[str]] = tuple
    """Returns the ids of this workflow's runs that have appended to it."""
    run_ids_imply_rows: bool = False
    """Whether those ids are stored with the rows, so that they are gone once the destination is emptied."""
