"""Finds the foreign keys that reference PostgreSQL tables, and drops them for the duration of a load."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from connectors.databases.model import TableName
from connectors.databases.postgres.catalog import PostgresCatalog
from connectors.parameterized_text import quote_identifier

_COLUMN_NAMES = (
    "ARRAY(SELECT attname::text FROM unnest({1}) WITH ORDINALITY u (attnum, n) "
    "JOIN pg_attribute USING (attnum) WHERE attrelid = {0} ORDER BY n)"
)
_REFERENCING_KEYS = (
    "SELECT conname, conrelid::regclass::text, pg_get_constraintdef(k.oid), obj_description(k.oid), "
    f"{_COLUMN_NAMES.format('conrelid', 'conkey')}, {_COLUMN_NAMES.format('confrelid', 'confkey')}, "
    "confupdtype NOT IN ('a', 'r'), confdeltype NOT IN ('a', 'r'), pg_has_role(relowner, 'USAGE'), "
    "array_position({oids}, conrelid::regclass) - 1, n - 1 "
    "FROM unnest({oids}) WITH ORDINALITY p (oid, n) JOIN pg_constraint k ON confrelid = p.oid "
    "OR confrelid IN (SELECT relid FROM pg_partition_tree(p.oid) UNION SELECT pg_partition_ancestors(p.oid)) "
    "JOIN pg_class c ON c.oid = conrelid WHERE contype = 'f' AND conparentid = 0"
)


class ReferencingKey(Struct, frozen=True):
    name: str
    child: str
    """The formatted name of the table that has the key."""
    definition: str
    comment: str | None
    columns: list[str]
    parent_columns: list[str]
    cascades_updates: bool
    cascades_deletes: bool
    is_owned: bool
    child_index: int | None
    """The index of the child among the tables of the load, or None if it is not loaded."""
    parent_index: int

    @property
    def is_child_loaded_first(self) -> bool:
        return self.child_index is not None and self.child_index < self.parent_index


def find_referencing_keys(catalog: PostgresCatalog, tables: Sequence[TableName]) -> list[ReferencingKey]:
    """Return the foreign keys that reference rows of `tables`, also through a partition or a partitioned table."""
    query = _REFERENCING_KEYS.format(oids=f"ARRAY[{', '.join(map(catalog.format_oid, tables))}]")
    return [ReferencingKey(*row) for row in catalog.connection.execute(query)]


@contextmanager
def drop_foreign_keys(
    catalog: PostgresCatalog, keys: Sequence[ReferencingKey], execute_exclusive: Callable[[str], None]
) -> Iterator[None]:
    """Drop `keys` and defer the deferrable constraints. On exit `keys` are added again, which validates them."""
    connection = catalog.connection
    unique_keys = {(key.child, quote_identifier(key.name)): key for key in keys}
    for child, name in unique_keys:
        execute_exclusive(f"ALTER TABLE {child} DROP CONSTRAINT {name}")
    connection.execute("SET CONSTRAINTS ALL DEFERRED")
    yield
    connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
    for (child, name), key in unique_keys.items():
        connection.execute(f"ALTER TABLE {child} ADD CONSTRAINT {name} {key.definition}")
        if key.comment:
            connection.execute(f"COMMENT ON CONSTRAINT {name} ON {child} IS {connection.quote_literal(key.comment)}")
