"""The interface of a format module, and the options that it receives."""

from collections.abc import Iterator
from typing import Any, Literal, Protocol

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.projection import Projection
from connectors.interfaces import Partition, SizedPartition
from connectors.limits import PartitioningConfig
from connectors.predicate import Predicate
from connectors.storage.base import OutputStream
from connectors.storage.file import StoredFile
from connectors.types.text_format import TextFormat

PARTITION_TYPES_KEY = "runner.folder_types"
"""The file metadata key whose JSON value maps the columns of Hive directories to their types. It is persisted."""
ALL_SHEETS = "*"


class ReadOptions(Struct, frozen=True):
    format: str | None = None
    """None means detection by extension. A format module receives the detected name."""
    delimiter: str | None = None
    encoding: str | None = None
    quote: str | None = None
    """None means a double quote, unless the file contradicts it. "" means that cells are never quoted."""
    escape: str | None = None
    """None means no escapes, unless the file contradicts it. "" means no escapes."""
    header: bool | tuple[str, ...] | None = None
    """None means that the file has a header, unless its first row looks like data."""
    skip_rows: int | None = None
    """None means that a title is detected."""
    skip_title: bool = False
    """Whether lines that may be a title are skipped, even if one of them could be the header."""
    skip_footer: int | Literal["auto"] | None = None
    """None means that a detected footer is an error."""
    pads_rows: bool = False
    has_explicit_number_format: bool = False
    """Whether the source sets `decimal` or `thousands`."""
    null_values: tuple[str, ...] = ()
    text_format: TextFormat = TextFormat()
    sheet: str | None = None
    selected_sheet: str | None = None
    """If `sheet` is `ALL_SHEETS`: the only sheet to read, for a member that holds one."""
    records_path: tuple[str | int, ...] | None = None
    """The keys and indices of the array of records in a JSON file. It is empty for `$`."""
    allows_nan: bool = False
    filename_column: str | None = None
    collects_rejects: bool = False
    """Whether an invalid record becomes a `RejectedRecord` instead of an error."""
    is_copied: bool = False
    """Whether the rows are read only to validate a file that is copied byte for byte."""

    @property
    def has_header_row(self) -> bool:
        return self.header is None or self.header is True


class ReadRequest(Struct, frozen=True):
    """What to read from one file. A format may ignore `predicate` and `limit`; see `ScanRequest`."""

    options: ReadOptions
    projection: Projection
    partitioning: PartitioningConfig
    predicate: Predicate = ()
    limit: int | None = None


class FileWriter(Protocol):
    @property
    def buffered_bytes(self) -> int:
        """The size of the payloads that `flush` would write."""

    def write(self, payload: Any) -> None:
        """Write a result of `Encoder.prepare_batch`, a slice of one, or a result of `Encoder.encode_table`."""

    def flush(self) -> None: ...

    def close(self) -> None: ...


class Encoder(Protocol):
    def prepare_batch(self, batch: Batch) -> pa.Table:
        """Return a table with one row for each row of `batch`, in the representation that the writer accepts."""

    def encode_table(self, table: pa.Table) -> Any:
        """Do the part of the writer's work that depends only on `table`. It runs in a worker."""

    def open_writer(self, stream: OutputStream, metadata: dict[str, str]) -> FileWriter: ...


class FormatModule(Protocol):
    """The functions of a format module. Only `plan_partitions` is required; `FileFormat` says which others exist."""

    def plan_partitions(self, file: StoredFile, request: ReadRequest) -> Iterator[Partition]:
        """Yield the partitions of `file` in row order. Together they return at least one batch."""

    def create_encoder(self, format_name: str) -> Encoder:
        """Required unless the format has an `output_format`."""

    def find_concatenation_header(self, content: bytes, options: ReadOptions) -> bytes | None:
        """Return the prefix of `content` that precedes its records, or None if the file must be read separately.

        Files with equal prefixes are parsed as one file: the prefix, followed by the lines of each.
        """

    def list_sheets(self, file: StoredFile) -> list[str]:
        """Return the names of the sheets with data, and at least one name."""

    def count_row_groups(self, file: StoredFile) -> int: ...

    def plan_sized_partitions(self, file: StoredFile, request: ReadRequest, min_count: int) -> Iterator[SizedPartition]:
        """Yield at least `min_count` partitions, if the sizes of the row groups allow it."""

    def estimate_scan_fraction(self, file: StoredFile, request: ReadRequest) -> float:
        """Return the fraction of `file` that remains after the predicate and the limit of `request`."""
