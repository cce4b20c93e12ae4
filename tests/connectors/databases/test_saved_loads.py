"""Loads that are saved in the state and repeated by a later run."""

import datetime as dt
import json
from contextlib import closing, nullcontext
from decimal import Decimal

import pyarrow as pa
import pytest

from connectors.batch.batch import Batch
from connectors.batch.provenance import RowNumberProvenance
from connectors.constraints import Relationships
from connectors.databases.commit_marks import CommitMark
from connectors.databases.load import LoadRequest, TableData
from connectors.databases.recovery_data import restore_loads, save_loads
from connectors.databases.sink import open_transaction
from connectors.databases.url import DatabaseUrl
from connectors.errors import RunnerError
from connectors.storage import resolve_location
from connectors.threshold import Threshold

START_TIME = dt.datetime(2031, 3, 1, tzinfo=dt.UTC)


def create_table_data(columns, **fields):
    table = pa.table(columns)

    def read_batches(types):
        yield Batch.from_table(table.select(list(types)), RowNumberProvenance("rows"))

    return TableData(
        "t", {field.name: (field.type, None) for field in table.schema}, len(table), read_batches, **fields
    )


def stage_loads(database, loads):
    transaction = open_transaction(DatabaseUrl.parse_url(database.url, "."), CommitMark("flow", "run-1"))
    try:
        transaction.stage_loads(loads, nullcontext, pytest.fail)
    except BaseException:
        transaction.close()
        raise
    return closing(transaction)


def commit_loads(database, loads):
    with stage_loads(database, loads) as transaction:
        transaction.commit()


def create_load(mode, data):
    return LoadRequest("write", mode, None, [data], Relationships(), started_at=START_TIME)


def save_load(database, load, directory):
    """Stage `load` without committing it, and return the store and the saved JSON."""
    store, path = resolve_location("saved", str(directory))
    with stage_loads(database, [load]) as transaction:
        return store, json.loads(json.dumps(save_loads(store, path, transaction.targets)))


@pytest.mark.parametrize("mode", ["mirror", "scd2"])
def test_saved_increment_deletes_only_its_deleted_keys(database, tmp_path, mode):
    commit_loads(database, [create_load(mode, create_table_data({"id": [1, 2, 3], "v": [1, 2, 3]}, key=("id",)))])
    increment = create_table_data(
        {"id": [3, 4], "v": [0, 4]},
        is_partial=True,
        deleted_keys=create_table_data({"id": [2, 4, 9]}),
        max_delete=Threshold(Decimal(1), is_percentage=False),
    )
    store, saved = save_load(database, create_load(mode, increment), tmp_path)
    loads = restore_loads(store, saved, pytest.fail)
    commit_loads(database, loads)
    commit_loads(database, loads)
    current_rows = "SELECT id, v FROM t" + (" WHERE _valid_to IS NULL" if mode == "scd2" else "")
    assert sorted(database.execute_sql(current_rows)) == [(1, 1), (3, 0), (4, 4)]
    assert len(database.read_rows("t")) == (5 if mode == "scd2" else 3)
    saved[0]["tables"][0] |= {
        "deleted_keys": None,
        "is_partial": False,
        "max_delete": {"value": "0", "is_percentage": False},
    }
    with pytest.raises(RunnerError, match="max_delete: 0"):
        commit_loads(database, restore_loads(store, saved, pytest.fail))


def test_increment_without_deleted_keys_is_not_mirrored(sqlite):
    with pytest.raises(RunnerError, match="needs all rows or the deleted keys"):
        commit_loads(sqlite, [create_load("mirror", create_table_data({"id": [1]}, key=("id",), is_partial=True))])


def test_load_with_only_the_fields_of_version_0_4_is_restored(sqlite, tmp_path):
    store, (load,) = save_load(sqlite, create_load("merge", create_table_data({"id": [1]}, key=("id",))), tmp_path)
    table = {name: load["tables"][0][name] for name in ("name", "count", "key", "schema", "declared", "paths")}
    load = {name: load[name] for name in ("action", "mode", "schema", "add_columns", "keys")} | {"tables": [table]}
    commit_loads(sqlite, restore_loads(store, [load], pytest.fail))
    assert sqlite.read_rows("t") == [(1,)]
