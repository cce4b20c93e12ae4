"""Primary and foreign keys, and the traversal of the foreign key graph."""

from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec import Struct, field
from msgspec.structs import replace

type KeyColumns = tuple[str, ...]


class ForeignKey(Struct, frozen=True):
    table: str
    columns: KeyColumns
    parent: str
    parent_columns: KeyColumns

    def __str__(self) -> str:
        return f"{self.table}({', '.join(self.columns)}) -> {self.parent}({', '.join(self.parent_columns)})"


class Relationships(Struct, frozen=True):
    primary: Mapping[str, KeyColumns] = field(default_factory=dict)
    foreign: tuple[ForeignKey, ...] = ()

    def __or__(self, other: Relationships) -> Relationships:
        return Relationships({**self.primary, **other.primary}, tuple(dict.fromkeys(self.foreign + other.foreign)))

    def rename_tables(self, tables: Mapping[str, str]) -> Relationships:
        """Return the keys among `tables`, which maps old names to new names. The keys of other tables are dropped."""
        return Relationships(
            {tables[table]: key for table, key in self.primary.items() if table in tables},
            tuple(
                replace(key, table=tables[key.table], parent=tables[key.parent])
                for key in self.foreign
                if key.table in tables and key.parent in tables
            ),
        )

    def rename_columns(self, rename: Callable[[str, str], str | None]) -> Relationships:
        """Apply `rename(table, column)` to every key column. A key is dropped if it returns None for any column."""

        def rename_key(table: str, columns: KeyColumns) -> KeyColumns:
            names = tuple(filter(None, (rename(table, column) for column in columns)))
            return names if len(names) == len(columns) else ()

        primary = {table: rename_key(table, key) for table, key in self.primary.items()}
        foreign = (
            replace(
                key,
                columns=rename_key(key.table, key.columns),
                parent_columns=rename_key(key.parent, key.parent_columns),
            )
            for key in self.foreign
        )
        return Relationships(
            {table: key for table, key in primary.items() if key},
            tuple(key for key in foreign if key.columns and key.parent_columns),
        )

    def traverse_tables(self, start_tables: Iterable[str], *, to_children: bool) -> list[str]:
        """Return the tables that are reachable from `start_tables` by foreign keys, in depth-first postorder."""
        edges: dict[str, list[str]] = {}
        for key in self.foreign:
            source, target = (key.parent, key.table) if to_children else (key.table, key.parent)
            edges.setdefault(source, []).append(target)
        postorder: list[str] = []
        visited: set[str] = set()
        stack = [("", iter(start_tables))]
        while stack:
            table = next((table for table in stack[-1][1] if table not in visited), None)
            if table is None:
                postorder.append(stack.pop()[0])
            else:
                visited.add(table)
                stack.append((table, iter(edges.get(table, ()))))
        return postorder[:-1]  # The last entry is the virtual root.

    def sort_parents_first(self, tables: Collection[str]) -> list[str]:
        return [table for table in self.traverse_tables(tables, to_children=False) if table in tables]
