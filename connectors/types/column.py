"""A column of values, with their encoding and what is known of their type."""

from enum import Enum

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.types.inferred_type import InferredType
from connectors.types.text_format import TextFormat


class ColumnEncoding(Enum):
    TYPED = "typed"
    JSON = "json"
    """JSON text on one line, exactly as it was read. Null stands for an absent key."""
    TEXT = "text"
    """Strings, such as CSV values, that have not been parsed into a type."""


class SourceColumnType(Struct, frozen=True):
    """The definition of a column in a source database."""

    dialect: str
    sql_type: str
    nullable: bool = True
    preferred_type: pa.DataType | None = None
    """For a database that does not enforce types: the type to use if every value can be cast to it."""
    is_identity: bool = False
    enum_labels: tuple[str, ...] = ()
    is_inferred: bool = False
    """Whether `sql_type` leaves the Arrow type open, so that it is inferred from the values."""


NOT_NULL = SourceColumnType("", "", nullable=False)
"""The source type of a computed column that cannot be null."""


class FieldInfo(Struct, frozen=True):
    """The attributes of a column in a Parquet or Arrow file, other than its type."""

    nullable: bool = True
    metadata: tuple[tuple[bytes, bytes], ...] = ()
    feature: bytes | None = None
    """The Hugging Face feature, such as a `ClassLabel`, as JSON."""
    geometry: bytes | None = None
    """The GeoParquet column metadata, as JSON."""


class Column(Struct, frozen=True):
    values: pa.Array
    encoding: ColumnEncoding = ColumnEncoding.TYPED
    text_format: TextFormat = TextFormat()
    source_type: SourceColumnType | None = None
    inferred_type: pa.DataType | None = None
    """The type of the entire column, set once type inference has processed every value."""
    field_info: FieldInfo | None = None
    json_type: InferredType | None = None
    """For values that were cast from JSON: which keys were absent, and how numbers were formatted."""
    is_padding: bool = False
    """Whether the values are nulls that substitute for a column missing from the file."""

    def __len__(self) -> int:
        return len(self.values)

    def with_values(self, values: pa.Array) -> Column:
        return replace(self, values=values)

    def with_typed_values(self, values: pa.Array) -> Column:
        return replace(self, values=values, encoding=ColumnEncoding.TYPED, inferred_type=None)

    def take(self, indices: pa.Array) -> Column:
        return self.with_values(self.values.take(indices))
