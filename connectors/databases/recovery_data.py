"""Saves loads in the state, so that the next run can repeat them if this one is interrupted. The JSON is persisted."""

import datetime as dt
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from connectors.batch.batch import Batch
from connectors.batch.provenance import RowNumberProvenance
from connectors.constraints import Relationships
from connectors.databases.ddl import TargetTable
from connectors.databases.load import LoadRequest, TableData
from connectors.databases.row_filter import RowFilter
from connectors.storage.base import Store
from connectors.threshold import Threshold
from connectors.types.cast import cast_column
from connectors.types.column import Column, ColumnEncoding, SourceColumnType


def save_loads(
    store: Store, directory: str, loads: Sequence[tuple[LoadRequest, list[TargetTable]]]
) -> list[dict[str, Any]]:
    """Write the rows of `loads` as Arrow files in `directory`, and return the remaining fields as JSON values."""
    saved: list[dict[str, Any]] = []
    for load, targets in loads:
        tables = [
            _save_table(
                store,
                f"{directory}/{len(saved)}-{index}",
                target.data,
                {name: info.type for name, info in target.columns.items()},
            )
            for index, target in enumerate(targets)
        ]
        keys = msgspec.to_builtins(load.relationships)
        saved.append(
            {
                "action": load.action,
                "mode": load.mode,
                "schema": load.schema,
                "add_columns": load.add_columns,
                "alter_columns": load.alter_columns,
                "key_match": load.key_match,
                "started_at": msgspec.to_builtins(load.started_at),
                "keys": keys,
                "tables": tables,
            }
        )
    return saved


def _save_table(
    store: Store, path_prefix: str, data: TableData, types: Mapping[str, pa.DataType | None]
) -> dict[str, Any]:
    paths, keys = list[str](), data.deleted_keys
    store.write(
        f"{path_prefix}.schema",
        pa.schema({name: type_ for name, (type_, _) in data.columns.items()}).serialize().to_pybytes(),
    )
    for batch in data.read_batches(types):
        buffer, table = pa.BufferOutputStream(), batch.to_table()
        encodings = {name: column.encoding.value for name, column in batch.columns.items()}
        with pa.ipc.new_stream(buffer, table.schema.with_metadata(encodings)) as writer:
            writer.write_table(table)
        paths.append(f"{path_prefix}-{len(paths)}.arrows")
        store.write(paths[-1], buffer.getvalue().to_pybytes())
    source_types = [_encode_source_type(source_type) for _, source_type in data.columns.values()]
    return {
        "name": data.name,
        "count": data.row_count,
        "key": data.key,
        "schema": f"{path_prefix}.schema",
        "declared": source_types,
        "paths": paths,
        "replace_where": data.replace_where and data.replace_where.to_json(),
        "is_partial": data.is_partial,
        "max_delete": msgspec.to_builtins(data.max_delete),
        "deleted_keys": keys and _save_table(store, f"{path_prefix}-deleted", keys, dict.fromkeys(keys.columns)),
    }


def _encode_source_type(type_: SourceColumnType | None) -> list[Any] | None:
    if type_ is None:
        return None
    return [type_.dialect, type_.sql_type, type_.nullable, type_.is_identity, type_.enum_labels, type_.is_inferred]


def _decode_source_type(fields: list[Any] | None) -> SourceColumnType | None:
    if fields is None:
        return None
    dialect, sql_type, nullable, is_identity, enum_labels, *optional_fields = fields
    return SourceColumnType(
        dialect,
        sql_type,
        nullable,
        is_identity=is_identity,
        enum_labels=tuple(enum_labels),
        is_inferred=any(optional_fields),
    )


def restore_loads(
    store: Store, saved: Sequence[dict[str, Any]], restore_filter: Callable[[Any], RowFilter]
) -> list[LoadRequest]:
    """`restore_filter` is the inverse of `RowFilter.to_json`."""
    return [
        LoadRequest(
            action=load["action"],
            mode=load["mode"],
            schema=load["schema"],
            tables=[
                replace(
                    _restore_table(store, table),
                    replace_where=table.get("replace_where") and restore_filter(table["replace_where"]),
                )
                for table in load["tables"]
            ],
            relationships=msgspec.convert(load["keys"], Relationships),
            add_columns=load["add_columns"],
            alter_columns=load.get("alter_columns", False),
            key_match=load.get("key_match", "exact"),
            started_at=msgspec.convert(load.get("started_at"), dt.datetime | None),
        )
        for load in saved
    ]


def _restore_table(store: Store, saved: dict[str, Any]) -> TableData:
    schema = pa.ipc.read_schema(pa.py_buffer(store.read(saved["schema"])))
    source_types = map(_decode_source_type, saved["declared"])
    columns = {field.name: (field.type, source) for field, source in zip(schema, source_types, strict=True)}
    if saved["paths"]:  # The files lack the generated columns, which were validated when the load was staged.
        stored_names = pa.ipc.open_stream(store.read(saved["paths"][0])).schema.names
        columns = {name: columns[name] for name in stored_names}
    return TableData(
        name=saved["name"],
        columns=columns,
        row_count=saved["count"],
        read_batches=partial(_read_batches, store, saved["paths"]),
        key=tuple(saved["key"]),
        is_partial=saved.get("is_partial", False),
        max_delete=msgspec.convert(saved.get("max_delete"), Threshold | None),
        deleted_keys=_restore_table(store, keys) if (keys := saved.get("deleted_keys")) else None,
    )


def _read_batches(store: Store, paths: Sequence[str], types: Mapping[str, pa.DataType | None]) -> Iterator[Batch]:
    for path in paths:
        table = pa.ipc.open_stream(store.read(path)).read_all()
        batch = Batch.from_table(table, RowNumberProvenance(store.get_url(path)))
        columns = {
            name: replace(batch.columns[name], encoding=ColumnEncoding(table.schema.metadata[name.encode()].decode()))
            for name in types
        }
        yield batch.with_columns(
            {
                name: column if types[name] is None else Column(cast_column(column, types[name]))
                for name, column in columns.items()
            }
        )
