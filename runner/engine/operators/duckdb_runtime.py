"""Opens DuckDB under the memory limit, and registers spilled keys as its tables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from connectors.batch.batch import locate_row
from connectors.errors import RunnerError
from connectors.types import arrays
from runner.engine.plan.config import ExecutionConfig
from runner.engine.spill.blocks import SpilledData

_MIN_THREADS = 3  # With fewer, DuckDB grows a hash table beyond the memory limit instead of spilling it.
_BYTES_PER_THREAD = 32 << 20


@contextmanager
def open_duckdb(config: ExecutionConfig, **settings: Any) -> Iterator[Any]:
    """Yield a connection that spills to `config.temp_directory` when it reaches `config.memory_limit`."""
    import duckdb

    from connectors import duckdb_client

    os.makedirs(config.temp_directory, mode=0o700, exist_ok=True)
    spill_directory = os.path.join(config.temp_directory, os.urandom(8).hex())
    memory_limit = f"{config.memory_limit}B"
    thread_count = max(_MIN_THREADS, min(config.worker_count, config.memory_limit // _BYTES_PER_THREAD))
    try:
        with duckdb_client.connect_duckdb(
            memory_limit=memory_limit, threads=thread_count, temp_directory=spill_directory, **settings
        ) as connection:
            yield connection
    except (duckdb.OutOfMemoryException, OSError) as error:  # Arrow wraps a streamed result's error in OSError.
        if not str(error).startswith("Out of Memory"):
            raise
        raise RunnerError(f"{duckdb_client.describe_duckdb_error(error)} Raise --memory-limit.") from error


def register_keys(connection: Any, name: str, spill: SpilledData) -> list[str]:
    """Register `spill` as the table `name`, with the row number as column `n`. Return the key column names."""
    from connectors import duckdb_client

    def read_tables() -> Iterator[pa.Table]:
        start_row = 0
        for batch in spill.read_batches():
            keys = batch.map_columns(lambda _, column: arrays.normalize_layout(column.values))
            yield pa.table({**keys, "n": pa.arange(start_row, start_row + len(batch))})
            start_row += len(batch)

    schema = next(read_tables()).schema
    connection.register(name, duckdb_client.ReplayableArrowStream(schema, read_tables))
    return list(schema.names[:-1])


def locate_spilled_row(spill: SpilledData, row_number: int) -> str:
    """Return the source location of a row of `spill`. Raises IndexError if `row_number` is out of range."""
    for block in spill.blocks:
        if row_number < block.row_count and (location := locate_row(block.read(), row_number)) is not None:
            return location
        row_number -= block.row_count
    raise IndexError(row_number)
