"""Attaches the metadata from type inference to the columns of a batch."""

from collections.abc import Mapping

import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.types.column import ColumnEncoding, FieldInfo
from connectors.types.inferred_type import InferredType


def annotate_columns(batch: Batch, annotations: Mapping[str, tuple[FieldInfo | None, InferredType | None]]) -> Batch:
    """Return `batch` with each column's `field_info` and `json_type` from `annotations`, which cover all batches."""
    columns = dict(batch.columns)
    for name, column in batch.columns.items():
        field_info, json_type = annotations.get(name, (None, None))
        if json_type and not (column.encoding is ColumnEncoding.TYPED and pa.types.is_nested(column.values.type)):
            json_type = None
        if field_info or json_type or column.field_info:
            columns[name] = replace(column, field_info=field_info, json_type=json_type or column.json_type)
    return replace(batch, columns=columns)
