"""A database that changes at random, for the model-based test of `mirror` and `scd2`."""

import datetime as dt
import itertools
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

TEXTS = ["", "a", "A", "a ", "é", "e", "it's"]
VALUES = {
    "SMALLINT": [-32767, -1, 0, 1, 7],
    "BIGINT": [-(2**53) - 1, -1, 0, 2**31, 2**53 + 1],
    "VARCHAR(4)": TEXTS,
    "VARCHAR(300)": [*TEXTS[:3], "x" * 300, "long text"],
    "DECIMAL(6,2)": [Decimal("-0.01"), Decimal("1.5"), Decimal("9999.99")],
    "DECIMAL(12,4)": [Decimal("1.5"), Decimal("1.5001"), Decimal("99999999.9999")],
}
WIDER_TYPES = {"SMALLINT": "BIGINT", "VARCHAR(4)": "VARCHAR(300)", "DECIMAL(6,2)": "DECIMAL(12,4)"}
KEY_TYPES = {"id": "INTEGER", "code": "VARCHAR(20)"}
CURSOR = "last_update"


def normalize_value(value):
    """Return `value` in a form that is equal for all clients. SQLite's returns floats and text."""
    if isinstance(value, float):
        return Decimal(str(value))
    return str(value) if isinstance(value, dt.datetime) else value


def read_table(database, name, select_list="*"):
    with closing(database.connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(f"SELECT {select_list} FROM {name}")
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, map(normalize_value, row), strict=True)) for row in cursor.fetchall()]


def format_literal(value):
    if value is None:
        return "NULL"
    return "'{}'".format(str(value).replace("'", "''")) if isinstance(value, str | dt.datetime) else str(value)


def format_condition(row, names):
    return " AND ".join(f"{name} = {format_literal(row[name])}" for name in names)


@dataclass
class Table:
    name: str
    key: tuple[str, ...]
    value_types: dict[str, str]
    has_cursor: bool
    has_parent: bool


class RandomSource:
    """The table `parents`, and tables `items<n>` that may reference it. Every table has a column `amount`."""

    def __init__(self, database, random, *, allows_irregular_tables, backfill_moves_cursor):
        """An irregular table lacks a key or a cursor."""
        self.database, self.random = database, random
        self.allows_irregular_tables, self.backfill_moves_cursor = allows_irregular_tables, backfill_moves_cursor
        self.clock = dt.datetime(2020, 1, 1)
        self.tables, self.sequence = [], itertools.count(100)
        self.parents = self._create_table("parents", ("id",), has_cursor=True, has_parent=False)
        self.add_table()

    def read_dump(self):
        return {table.name: read_table(self.database, table.name) for table in self.tables}

    def apply_random_change(self):
        self.clock += dt.timedelta(minutes=self.random.choice([0, 0, 1, 60]))
        weights = {
            self.insert_row: 4,
            self.insert_backdated_row: 1,
            self.update_row: 5,
            self.delete_row: 3,
            self.delete_all_rows: 0.2,
            self.change_key: 2,
            self.add_column: 1,
            self.widen_column: 1.5,
            lambda table: self.add_table(): 0.7,
        }
        (change,) = self.random.choices(list(weights), list(weights.values()))
        change(self.random.choice(self.tables))

    # DML

    def insert_row(self, table):
        """Its key may be that of a deleted row."""
        row = self._create_row(table, self.random.randrange(-3, 12))
        condition = format_condition(row, table.key).replace("code", "lower(code)")
        if not table.key or not self.database.execute_sql(f"SELECT 1 FROM {table.name} WHERE {condition}"):
            self._insert_row(table, row)

    def insert_backdated_row(self, table):
        row = self._create_row(table, self._create_unused_id())
        self._insert_row(table, row | ({CURSOR: self.clock - dt.timedelta(days=1)} if table.has_cursor else {}))

    def update_row(self, table):
        if row := self._choose_row(table):
            values = self._create_values(table)
            name = self.random.choice(list(values))
            self._update_rows(table, {name: values[name]}, format_condition(row, table.key or ["amount"]))

    def delete_row(self, table):
        row = self._choose_row(table)
        if row and (table is not self.parents or row["id"] != 0):
            if table is self.parents:
                self._move_children(row["id"], self.random.choice([None, 0]))
            self._execute_statements(f"DELETE FROM {table.name} WHERE {format_condition(row, table.key or ['amount'])}")

    def delete_all_rows(self, table):
        if table is not self.parents:
            self._execute_statements(f"DELETE FROM {table.name}")

    def change_key(self, table):
        """A key that no row has had needs no new cursor value."""
        row = self._choose_row(table)
        if not row or not table.key or (table is self.parents and row["id"] == 0):
            return
        new_id, condition = self._create_unused_id(), format_condition(row, table.key)
        if table is self.parents:
            self._insert_row(table, row | {"id": new_id})
            self._move_children(row["id"], new_id)
            self._execute_statements(f"DELETE FROM {table.name} WHERE {condition}")
        elif "id" in table.key:
            self._execute_statements(f"UPDATE {table.name} SET id = {new_id} WHERE {condition}")
        else:
            self._update_rows(table, {"code": row["code"].swapcase()}, condition)

    # DDL

    def add_table(self):
        is_irregular = self.allows_irregular_tables and self.random.random() < 0.4
        key = self.random.choice([("id",), ("id",), ("code",), ("id", "code"), *([(), ()] if is_irregular else [])])
        has_cursor = not is_irregular or (not key and self.random.random() < 0.5)
        self._create_table(f"items{len(self.tables)}", key, has_cursor, has_parent=self.random.random() < 0.7)

    def add_column(self, table):
        name, type_ = f"extra{len(table.value_types)}", self.random.choice(list(WIDER_TYPES))
        table.value_types[name] = type_
        self._execute_statements(f"ALTER TABLE {table.name} ADD COLUMN {name} {type_}")
        value = self.random.choice(VALUES[type_])
        if self.backfill_moves_cursor:
            self.clock += dt.timedelta(minutes=1)
            self._update_rows(table, {name: value}, "amount <> 0")
        else:
            self._execute_statements(f"UPDATE {table.name} SET {name} = {format_literal(value)} WHERE amount <> 0")

    def widen_column(self, table):
        name, old_type = self.random.choice(list(table.value_types.items()))
        if not (type_ := WIDER_TYPES.get(old_type)):
            return
        table.value_types[name] = type_
        if self.database.kind == "sqlite":
            self._execute_statements(
                "PRAGMA writable_schema = ON",
                f"UPDATE sqlite_master SET sql = replace(sql, '{name} {old_type}', '{name} {type_}') "
                f"WHERE name = '{table.name}'",
            )
        else:
            clause = f"MODIFY {name}" if self.database.kind == "mariadb" else f"ALTER {name} TYPE"
            self._execute_statements(f"ALTER TABLE {table.name} {clause} {type_}")
        if row := self._choose_row(table):
            self._update_rows(table, {name: VALUES[type_][-1]}, format_condition(row, table.key or ["amount"]))

    def _create_table(self, name, key, has_cursor, has_parent):
        value_types = {"amount": "SMALLINT", "label": "VARCHAR(4)", "price": "DECIMAL(6,2)"}
        table = Table(name, key, value_types, has_cursor, has_parent)
        definitions = [f"{column} {KEY_TYPES[column]} NOT NULL" for column in key]
        definitions += [f"{column} {type_}" for column, type_ in value_types.items()]
        if has_cursor:
            definitions.append(f"{CURSOR} {'DATETIME' if self.database.kind == 'mariadb' else 'TIMESTAMP'}")
        if has_parent:
            definitions.append("parent_id INTEGER")
        if has_parent and self.database.kind != "duckdb":  # DuckDB cannot alter a table that has a foreign key.
            definitions.append("FOREIGN KEY (parent_id) REFERENCES parents (id)")
        if key:
            definitions.append(f"PRIMARY KEY ({', '.join(key)})")
        self._execute_statements(f"CREATE TABLE {name} ({', '.join(definitions)})")
        self.tables.append(table)
        for id_ in range(self.random.choice([0, 5, 5]) if self.tables[1:] else 5):
            self.clock += dt.timedelta(hours=1)
            self._insert_row(table, self._create_row(table, id_))
        return table

    def _execute_statements(self, *statements):
        print(*statements, sep=";\n", end=";\n")  # pytest shows the history if it fails.
        self.database.execute_sql(*statements)

    def _create_unused_id(self):
        return self.random.choice([1, 1, -1000, 100_000]) * next(self.sequence)

    def _choose_row(self, table):
        rows = sorted(read_table(self.database, table.name), key=repr)
        return self.random.choice(rows) if rows else None

    def _create_values(self, table):
        values = {
            name: self.random.choice(VALUES[type_] if name == "amount" else [*VALUES[type_], None])
            for name, type_ in table.value_types.items()
        }
        if table.has_parent:
            values["parent_id"] = self.random.choice([self._choose_row(self.parents)["id"], None])
        return values

    def _create_row(self, table, id_):
        key = {"id": id_, "code": f"k{id_ % 2 if 'id' in table.key else id_}"}
        cursor = {CURSOR: self.clock} if table.has_cursor else {}
        return {name: key[name] for name in table.key} | self._create_values(table) | cursor

    def _insert_row(self, table, row):
        self._execute_statements(
            f"INSERT INTO {table.name} ({', '.join(row)}) VALUES ({', '.join(map(format_literal, row.values()))})"
        )

    def _update_rows(self, table, values, condition):
        values = values | ({CURSOR: self.clock} if table.has_cursor else {})
        assignments = ", ".join(f"{name} = {format_literal(value)}" for name, value in values.items())
        self._execute_statements(f"UPDATE {table.name} SET {assignments} WHERE {condition}")

    def _move_children(self, old_id, new_id):
        """Make the children of the parent `old_id` reference `new_id`, or delete them if that is None."""
        for table in self.tables:
            if table.has_parent and new_id is None:
                self._execute_statements(f"DELETE FROM {table.name} WHERE parent_id = {old_id}")
            elif table.has_parent:
                self._update_rows(table, {"parent_id": new_id}, f"parent_id = {old_id}")
