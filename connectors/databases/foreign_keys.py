"""Validates foreign keys with queries, for databases in which they are disabled during a load."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from connectors.constraints import ForeignKey
from connectors.databases.catalog import Catalog
from connectors.databases.model import TableName
from connectors.errors import RunnerError


class QualifiedForeignKey(NamedTuple):
    """A foreign key whose tables may be in different schemas."""

    key: ForeignKey
    child: TableName
    parent: TableName


@contextmanager
def validate_foreign_keys(
    catalog: Catalog,
    keys: Sequence[QualifiedForeignKey],
    tables: Sequence[TableName],
    *,
    is_replace: bool,
    is_merge: bool,
) -> Iterator[None]:
    """Implement `Loader.defer_constraints`. Raises `RunnerError` if the load increases a key's number of orphans."""
    connection, sql = catalog.connection, catalog.sql
    loaded_identities = set(map(catalog.get_table_identity, tables))

    def is_loaded(table: TableName) -> bool:
        return catalog.get_table_identity(table) in loaded_identities

    def count_orphans(key: QualifiedForeignKey) -> int:
        return int(connection.query_value(f"SELECT count(*) FROM ({sql.compile_select_orphans(*key)}) o"))

    affected_keys = [
        key for key in keys if is_loaded(key.child) or (is_loaded(key.parent) and (is_replace or is_merge))
    ]
    previous_counts = [0 if is_replace and is_loaded(key.child) else count_orphans(key) for key in affected_keys]
    if is_replace:
        for table in tables:
            connection.execute(f"DELETE FROM {sql.format_table(table)}")
    yield
    for key, previous_count in zip(affected_keys, previous_counts, strict=True):
        if count_orphans(key) > previous_count:
            (orphan,) = connection.execute(sql.compile_select_orphans(*key) + sql.first_row_clause, limit=1)
            raise RunnerError(
                f"the foreign key {key.key} would be violated: no row of {key.key.parent} has "
                f"({', '.join(map(str, orphan))}). Load those rows too, or remove the rows that refer to them."
            )
