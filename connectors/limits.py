"""Stated limits, and the sizes that keep memory bounded."""

from msgspec import Struct

MIB = 1 << 20
MAX_RECORD_BYTES = 16 * MIB
MAX_COLUMNS = 10_000
MAX_DEPTH = 100
"""Of a record in a JSON array file, whose items are found by a regular expression."""
MAX_LINE_DEPTH = 1_000
MAX_BATCH_CELLS = 10_000_000
"""Rows times columns, where most of them would be null."""
MAX_SPARSE_SHEET_CELLS = 1 << 25
"""Rows times columns of a sheet in which under 1% of the cells hold a value."""
MAX_STRUCT_FIELDS = 1_000
MAX_STRUCT_DEPTH = 32
MAX_ZIP_EXPANSION_RATIO = 200
MIN_ZIP_EXPANSION_LIMIT_BYTES = 1024 * MIB
"""A zip archive may expand to this size at any ratio."""

RECORD_TOO_LARGE = "the record is larger than the limit of 16 MiB. Split it, or check the file's line ends and quotes."
TOO_MANY_COLUMNS = f"there are more than {MAX_COLUMNS:,} columns, which is the limit. Use select to keep fewer."
TOO_DEEP = (
    f"the JSON is nested too deeply. The limit is {MAX_DEPTH} levels in a .json file and {MAX_LINE_DEPTH:,} elsewhere."
)


class PartitioningConfig(Struct, frozen=True):
    """How input is cut. Results never depend on it."""

    block_bytes: int = 4 * MIB
    """Bytes in one batch."""

    @property
    def partition_bytes(self) -> int:
        """Bytes in one unit of work."""
        return 4 * self.block_bytes
