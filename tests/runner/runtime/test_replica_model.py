"""Random histories of DML, DDL, runs and kills. A `mirror` and an `scd2` sink are compared with dumps of the source.

RUNNER_MODEL_EXAMPLES sets the number of histories, and RUNNER_MODEL_SEED the seed of the first one.
"""

import datetime as dt
import itertools
import os
import re
import shutil
import signal
import traceback
from collections import Counter
from random import Random

import pytest

from connectors.databases.connection import SqlAlchemyConnection
from connectors.databases.duckdb.connection import DuckDbConnection
from connectors.storage.local import LocalStore
from tests.clients import Database
from tests.project import create_action, filter_action, read_database, write_database
from tests.runner.runtime.replica_source import CURSOR, RandomSource, read_table

FIRST_SEED = int(os.environ.get("RUNNER_MODEL_SEED", "183"))
"""The default histories have both modes, and each kind of database as a source."""
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("RUNNER_MODEL_EXAMPLES", "4")))
KINDS = ("sqlite", "postgres", "duckdb", "mariadb")
STEP_COUNT = 6
KILL_POINTS = [
    (LocalStore, "_replace_file"),
    *itertools.product((SqlAlchemyConnection, DuckDbConnection), ("execute", "commit")),
]
KILL_PATTERNS = {"_replace_file": 6, "commit": 2, "ALTER|RENAME|DROP": 3, "CREATE": 8, "INSERT|UPDATE|DELETE": 6}
"""For each kind of operation: a regular expression for its method or its SQL, and about how many a run has."""


def run_until_kill(project, pattern, operation_index):
    """Run the workflow in a child process, which gets SIGKILL at `operation_index`. Return whether it did.

    The index counts the starts and ends of the calls to `KILL_POINTS` that match `pattern`.
    """
    if pid := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        return exit_code != 0
    counter = itertools.count()

    def wrap_with_kill(operation):
        def call_operation(self, *arguments, **options):
            is_counted = re.match(pattern, str(arguments[0]) if operation.__name__ == "execute" else operation.__name__)
            if is_counted and next(counter) == operation_index:
                os.kill(os.getpid(), signal.SIGKILL)
            result = operation(self, *arguments, **options)
            if is_counted and next(counter) == operation_index:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return call_operation

    try:
        for owner, name in KILL_POINTS:
            setattr(owner, name, wrap_with_kill(getattr(owner, name)))
        project.run()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def drop_nulls(row):
    """Return the hashable form of `row`, which a new column without a value does not change."""
    return tuple(sorted((name.removeprefix("c_"), value) for name, value in row.items() if value is not None))


def count_rows(dump):
    return {name: Counter(map(drop_nulls, rows)) for name, rows in dump.items()}


def read_versions(database, name, key):
    """Return a list of `(valid_from, valid_to, row)` for each key of the history table `name`, oldest first."""
    with_text_times = "CAST(_valid_from AS CHAR(40)) AS t0, CAST(_valid_to AS CHAR(40)) AS t1"
    # DuckDB's client needs pytz for a timestamp with a time zone.
    star = "* EXCLUDE (_valid_from, _valid_to)" if database.kind == "duckdb" else "*"
    versions = {}
    for row in read_table(database, name, f"{star}, {with_text_times}"):
        start, end = (text and dt.datetime.fromisoformat(text.strip()) for text in (row.pop("t0"), row.pop("t1")))
        values = drop_nulls({column: value for column, value in row.items() if not column.startswith("_valid_")})
        versions.setdefault(tuple(dict(values)[column] for column in key), []).append((start, end, values))
    return {key_values: sorted(items, key=lambda version: version[0]) for key_values, items in versions.items()}


def validate_versions(old_versions, versions, source_rows, *, closes_missing_rows):
    """Assert that runs can have turned `old_versions` of one key into `versions`.

    `source_rows` has the key's row, or None, at the time of each killed run and then of the completed run.
    """
    for (start, end, row), (new_start, new_end, new_row) in zip(
        old_versions, versions[: len(old_versions)], strict=True
    ):
        assert (new_start, new_row) == (start, row)
        assert end in (None, new_end)
    assert all(end is None or start < end for start, end, _ in versions)
    for index, ((_, end, row), (next_start, _, next_row)) in enumerate(itertools.pairwise(versions)):
        assert end <= next_start
        if index >= len(old_versions) or old_versions[index][1] is None:
            assert row != next_row if end == next_start else None in source_rows
    remaining_rows = iter(source_rows)
    assert all(row in remaining_rows for _, _, row in versions[len(old_versions) :])
    current_row = versions[-1][2] if versions and versions[-1][1] is None else None
    if source_rows[-1] or closes_missing_rows:
        assert current_row == source_rows[-1]


class ReplicaHistory:
    def __init__(self, project, seed, create_database):
        """Any 4 consecutive seeds cover each kind of destination, and both a full and an incremental source."""
        self.project, self.random = project, Random(seed)
        random = self.random
        self.is_incremental = seed % 3 != 2
        self.has_filter, self.has_derive, self.has_rename = (random.random() < 0.6 for _ in range(3))
        modes = random.choice([("mirror",), ("mirror",), ("mirror", "scd2"), ("mirror", "scd2"), ("scd2",)])
        self.destinations = {mode: create_database(KINDS[seed % len(KINDS)], mode) for mode in modes}
        self.source = RandomSource(
            create_database(random.choice(KINDS), "source"),
            random,
            allows_irregular_tables="scd2" not in modes,
            backfill_moves_cursor=self.is_incremental and "scd2" in modes,
        )
        self.dumps = [{}]
        """The expected rows at the last completed run, and at each run since."""
        self.versions = {}
        self._write_workflow()

    def _write_workflow(self):
        config = {"incremental": {"cursor": {"*": CURSOR}}} if self.is_incremental else {}
        actions = [read_database(self.source.database.url, **config)]
        if self.has_filter:
            actions.append(filter_action("amount >= 0", only="items*"))
        if self.has_derive:
            actions.append(create_action("derive", fields={"negated": "-amount"}))
        if self.has_rename:
            actions.append(create_action("rename", columns={"prefix": "c_"}))
        actions[-1]["name"] = "rows"
        for mode, database in self.destinations.items():
            config = {"add_columns": True, "alter_columns": True} if mode == "scd2" else {}
            actions.append(write_database(database.url, mode, mode, allow_empty=True, **config) | {"input": "rows"})
        print(self.project.write_workflow(*actions).file.read_text())

    def compute_expected_rows(self):
        return {
            name: [
                row | ({"negated": -row["amount"]} if self.has_derive else {})
                for row in rows
                if not self.has_filter or name == "parents" or row["amount"] >= 0
            ]
            for name, rows in self.source.read_dump().items()
        }

    def read_mirror(self):
        mirror = self.destinations["mirror"]
        names = [name for name in mirror.list_tables() if not name.startswith("_runner_")]
        return count_rows({name: read_table(mirror, name) for name in names})

    def apply_random_step(self):
        for _ in range(self.random.choice([0, 1, 3, 6, 6])):
            self.source.apply_random_change()
        weights = {self.run: 12, self.kill_run: 7, self.run_without_state: 1}
        (step,) = self.random.choices(list(weights), list(weights.values()))
        step()

    def kill_run(self):
        pattern, operation_count = self.random.choice(list(KILL_PATTERNS.items()))
        operation_index = self.random.randrange(2 * operation_count)
        self.dumps.append(self.compute_expected_rows())
        is_killed = run_until_kill(self.project, pattern, operation_index)
        print(f"-- {'killed' if is_killed else 'not killed'} at {operation_index} of {pattern}")
        if "mirror" in self.destinations:
            assert self.read_mirror() in map(count_rows, self.dumps if is_killed else self.dumps[-1:])

    def run_without_state(self):
        print("-- the state is deleted")
        shutil.rmtree(self.project / ".runner", ignore_errors=True)
        self.run()

    def run(self):
        self.dumps.append(dump := self.compute_expected_rows())
        print("-- run", self.project.run(), sep="\n")
        if "mirror" in self.destinations:
            assert self.destinations["mirror"].list_tables() == sorted(dump)
            assert self.read_mirror() == count_rows(dump)
        if "scd2" in self.destinations:
            names = set(self.destinations["scd2"].list_tables())
            # A run without new rows skips the sink, so an empty table may not exist yet.
            assert {name for name, rows in dump.items() if rows or not self.is_incremental} <= names <= set(dump)
            for table in self.source.tables:
                if table.name in names:
                    self._validate_history(table)
        self.dumps = [dump]

    def _validate_history(self, table):
        old_versions = self.versions.get(table.name, {})
        versions = self.versions[table.name] = read_versions(self.destinations["scd2"], table.name, table.key)
        snapshots = [
            {tuple(row[name] for name in table.key): drop_nulls(row) for row in dump.get(table.name, ())}
            for dump in self.dumps[1:]
        ]
        for key in {*old_versions, *versions, *snapshots[-1]}:
            source_rows = [snapshot.get(key) for snapshot in snapshots]
            validate_versions(
                old_versions.get(key, []),
                versions.get(key, []),
                source_rows,
                closes_missing_rows=not self.is_incremental,
            )


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_destinations_equal_a_dump_of_the_source(project, request, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # Deleting the state orphans the scratch files of a killed run.

    def create_database(kind, name):
        if kind in ("sqlite", "duckdb"):
            return Database.file(kind, tmp_path / f"{name}.db")
        return getattr(Database, kind)(request.getfixturevalue(f"{kind}_port"))

    history = ReplicaHistory(project, seed, create_database)
    for _ in range(STEP_COUNT):
        history.apply_random_step()
    history.run()


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_next_run_drops_the_table_from_which_a_killed_run_reflected_a_new_column(project, sqlite, mariadb):
    sqlite.execute_sql("CREATE TABLE items (id INTEGER PRIMARY KEY)", "INSERT INTO items VALUES (1)")
    project.write_workflow(read_database(sqlite.url), write_database(mariadb.url, "mirror")).run()
    sqlite.execute_sql("ALTER TABLE items ADD amount INTEGER DEFAULT 7")
    assert run_until_kill(project, "CREATE TABLE", 1)
    assert len(mariadb.list_tables()) == 2
    project.run()
    assert (mariadb.list_tables(), mariadb.read_rows("items")) == (["items"], [(1, 7)])
