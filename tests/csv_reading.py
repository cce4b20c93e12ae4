"""Reads CSV text without a workflow, and applies the settings that an error message advises."""

import re

import yaml

from connectors.batch.projection import ALL_COLUMNS
from connectors.errors import RunnerError
from connectors.files.reader import FileReader
from connectors.formats.base import ReadRequest
from connectors.limits import PartitioningConfig
from connectors.storage.file import StoredFile
from connectors.storage.local import LocalStore
from runner.actions.sources.object_store import ObjectStoreSource

_SETTING = r"""(?:"(\w+: \w+)"|'(\w+: (?:".{1,2}"|\[.*?\]))')"""
_MAX_ADVICE_COUNT = 8


def list_advice(message):
    """Return each alternative that `message` advises, in order, as a dict of source settings."""
    alternatives = []
    for match in re.finditer(rf'{_SETTING}(?: and {_SETTING})?|set "rejects"', message):
        settings = "\n".join(filter(None, match.groups()))
        alternatives.append(yaml.safe_load(settings) if settings else {"rejects": {"path": "rejects.jsonl"}})
    return alternatives


def read_batches(path, block_bytes, **settings):
    store = LocalStore()
    file = StoredFile(store, store.get_file_info(str(path)), path.name)
    options = ObjectStoreSource(path=str(path), **settings)._create_read_options()
    reader = FileReader(ReadRequest(options, ALL_COLUMNS, PartitioningConfig(block_bytes)), is_multi_file=False)
    return list(reader.read_batches(file))


def to_cells(batches):
    """Return the column names of `batches`, followed by the cell texts of each row."""
    columns = ([column.values.to_pylist() for column in batch.columns.values()] for batch in batches)
    return [list(batches[0].header), *(list(row) for batch in columns for row in zip(*batch, strict=True))]


def read_cells(path, block_bytes=1 << 22, **settings):
    return to_cells(read_batches(path, block_bytes, **settings))


def read_cells_with_advice(path, true_settings, block_bytes):
    """Like `read_cells`, but after each error add the first advice that agrees with `true_settings`."""
    settings = {}
    for _ in range(_MAX_ADVICE_COUNT):
        try:
            return read_cells(path, block_bytes, **settings)
        except RunnerError as error:
            valid_advice = [advice for advice in list_advice(error.message) if advice.items() <= true_settings.items()]
            assert valid_advice, f"{error} does not advise any of {true_settings}"
            settings |= valid_advice[0]
    raise AssertionError(f"the file is still refused with {settings}")
