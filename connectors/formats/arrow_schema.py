"""Reads and writes the nullability and metadata of an Arrow schema: Hugging Face, GeoParquet and pandas."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec
import pyarrow as pa

from connectors.types.column import Column, FieldInfo

_HUGGING_FACE_KEY = b"huggingface"
_GEO_KEY = b"geo"


class _DatasetInfo(msgspec.Struct):
    features: dict[str, msgspec.Raw] = {}


class _HuggingFaceMetadata(msgspec.Struct):
    info: _DatasetInfo


class _GeoMetadata(msgspec.Struct):
    version: str
    primary_column: str
    columns: dict[str, dict[str, msgspec.Raw]]


class _Geometry(msgspec.Struct):
    version: str
    is_primary: bool
    description: dict[str, msgspec.Raw]


class RangeIndex(msgspec.Struct, frozen=True):
    """A pandas index that is stored only in the metadata."""

    name: str | int | None
    start: int
    stop: int
    step: int

    def get_values(self, start_row: int, row_count: int) -> pa.Array:
        start = self.start + start_row * self.step
        return pa.arange(start, start + row_count * self.step, self.step)


class _PandasMetadata(msgspec.Struct):
    index_columns: list[str | RangeIndex] = []


def read_field_infos(schema: pa.Schema) -> dict[str, FieldInfo]:
    """Return a `FieldInfo` for each column that is not nullable or has metadata."""
    features: Mapping[str, msgspec.Raw] = {}
    with suppress(KeyError, msgspec.DecodeError):
        features = msgspec.json.decode(
            (schema.metadata or {})[_HUGGING_FACE_KEY], type=_HuggingFaceMetadata
        ).info.features
    geometries = _read_geometries(schema)
    infos = {}
    for field in schema:
        metadata = tuple(
            item for item in (field.metadata or {}).items() if not item[0].startswith((b"PARQUET:", b"ARROW:"))
        )
        if metadata or not field.nullable or field.name in features or field.name in geometries:
            feature = bytes(features[field.name]) if field.name in features else None
            infos[field.name] = FieldInfo(field.nullable, metadata, feature, geometries.get(field.name))
    return infos


def _read_geometries(schema: pa.Schema) -> dict[str, bytes]:
    """Return the GeoParquet metadata by column, without `bbox` and `covering`: the rows and columns may change."""
    geometries = {}
    with suppress(KeyError, msgspec.DecodeError):
        geo = msgspec.json.decode((schema.metadata or {})[_GEO_KEY], type=_GeoMetadata)
        for name, entries in geo.columns.items():
            description = {key: value for key, value in entries.items() if key not in ("bbox", "covering")}
            geometries[name] = msgspec.json.encode(_Geometry(geo.version, name == geo.primary_column, description))
    return geometries


def _create_geo_metadata(infos: Mapping[str, FieldInfo]) -> dict[bytes, bytes]:
    geometries = {
        name: msgspec.json.decode(info.geometry, type=_Geometry) for name, info in infos.items() if info.geometry
    }
    if not geometries:
        return {}
    primary_name = max(geometries, key=lambda name: geometries[name].is_primary)
    descriptions = {name: geometry.description for name, geometry in geometries.items()}
    return {_GEO_KEY: msgspec.json.encode(_GeoMetadata(geometries[primary_name].version, primary_name, descriptions))}


def create_table(columns: Mapping[str, Column]) -> pa.Table:
    """Return a table of `columns` whose schema has the nullability and the metadata of their `field_info`."""
    table = pa.table({name: column.values for name, column in columns.items()})
    infos = {name: column.field_info for name, column in columns.items() if column.field_info}
    if not infos:
        return table
    fields = list(table.schema)
    for index, field in enumerate(fields):
        if info := infos.get(field.name):
            fields[index] = pa.field(field.name, field.type, info.nullable, dict(info.metadata))
    features = {name: msgspec.Raw(info.feature) for name, info in infos.items() if info.feature}
    metadata = _create_geo_metadata(infos)
    if features:
        metadata[_HUGGING_FACE_KEY] = msgspec.json.encode(_HuggingFaceMetadata(_DatasetInfo(features)))
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields, metadata or None))


def find_range_index(schema: pa.Schema, row_count: int) -> RangeIndex | None:
    """Return the named pandas range index, unless a column has its name or its length is not `row_count`."""
    with suppress(KeyError, ValueError):
        for index in msgspec.json.decode((schema.metadata or {})[b"pandas"], type=_PandasMetadata).index_columns:
            if not isinstance(index, RangeIndex) or index.name is None or str(index.name) in schema.names:
                continue
            if len(range(index.start, index.stop, index.step)) == row_count:
                return index
    return None
