"""The Python API. It raises the errors that the command prints."""

import os
import warnings
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from connectors.batch.batch import Batch, attribute_errors_to_column
from connectors.errors import InvalidValueError, RunnerError
from connectors.redaction import redact
from connectors.types.cast import cast_losslessly
from connectors.types.column import Column, ColumnEncoding
from connectors.types.inferred_type import unify_types
from connectors.types.python import to_python
from runner.engine.operators.type_inference import INFER_ALL_TYPES, INFER_TYPES_FOR_PYTHON
from runner.engine.workers.udf_loader import refresh_user_code
from runner.runtime.options import RunOptions
from runner.runtime.read_only import read_action_batches
from runner.runtime.report import Report
from runner.runtime.run import Run
from runner.workflow.graph import WorkflowGraph
from runner.workflow.loader import load_graph

type Path = str | os.PathLike[str]
type Row = dict[str, Any]


def run(
    path: Path,
    params: Mapping[str, Any] | None = None,
    *,
    dry_run: bool = False,
    full_refresh: bool = False,
    wait: bool = False,
    abandon: bool = False,
    state: Path | None = None,
    executor: Literal["local", "ray"] = "local",
    ray_address: str | None = None,
    memory_limit: str | None = None,
    workers: int | None = None,
) -> Report:
    """Run a workflow, as `runner run` does. A failure raises `RunnerError`."""
    options = RunOptions(
        dry_run=dry_run,
        full_refresh=full_refresh,
        wait=wait,
        abandon=abandon,
        state=os.fspath(state or ""),
        executor=executor,
        ray_address=ray_address,
        memory_limit=memory_limit,
        workers=workers,
    )
    refresh_user_code()
    return Run(load_graph(os.fspath(path), params), options).run()


def load(path: Path, params: Mapping[str, Any] | None = None, *, state: Path | None = None) -> Workflow:
    """Load and validate a workflow. An invalid workflow raises `WorkflowError`."""
    refresh_user_code()
    return Workflow(load_graph(os.fspath(path), params), RunOptions(state=os.fspath(state or "")))


class Workflow:
    """Reads the rows of any action. Each call reads the sources again, and writes nothing.

    `action` defaults to the last action. The members of its dataset are concatenated in order.
    """

    def __init__(self, graph: WorkflowGraph, options: RunOptions) -> None:
        self._graph, self._options = graph, options

    @property
    def name(self) -> str:
        return self._graph.name

    @property
    def actions(self) -> list[str]:
        return list(self._graph.scope.actions)

    def rows(self, action: str | None = None) -> Generator[Row]:
        """Return a lazy iterator over the rows of `action`. Closing it closes its files and connections."""
        self._graph.find_node(action)
        return self._iter_rows(action, is_lazy=True)

    def collect(self, action: str | None = None) -> list[Row]:
        """Return all rows of `action` as a list."""
        return list(self._iter_rows(action, is_lazy=False))

    def arrow(self, action: str | None = None) -> pa.Table:
        """Return all rows of `action` as one table, with the members' columns matched by name."""
        members = read_action_batches(self._graph, action, self._options, INFER_ALL_TYPES, _emit_warning, is_lazy=False)
        batches = [batch for _, member_batches in members for batch in member_batches]
        if not batches:
            return pa.table({})
        convert_batch = partial(_convert_to_table, types=_unify_column_types(batches))
        return pa.concat_tables([batch.apply_with_error_location(convert_batch) for batch in batches])

    def _iter_rows(self, action: str | None, *, is_lazy: bool) -> Generator[Row]:
        with closing(
            read_action_batches(
                self._graph, action, self._options, INFER_TYPES_FOR_PYTHON, _emit_warning, is_lazy=is_lazy
            )
        ) as members:
            try:
                for _, batches in members:
                    for batch in batches:
                        yield from batch.apply_with_error_location(_convert_to_dicts)
            except RunnerError as error:
                raise self._graph.attach_position(error) from error.__cause__


def _emit_warning(message: str) -> None:
    warnings.warn(redact(message), stacklevel=1)


def _unify_column_types(batches: Iterable[Batch]) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    for batch in batches:
        for name, column in batch.columns.items():
            try:
                with attribute_errors_to_column(name):
                    types[name] = unify_types(types.get(name, column.values.type), column.values.type)
            except InvalidValueError as error:
                raise error.with_location(batch.provenance.name) from None
    return types


def _convert_to_table(batch: Batch, types: Mapping[str, pa.DataType]) -> pa.Table:
    """Cast `batch` to `types`. A column that it lacks becomes null."""
    nulls = Column(pa.nulls(len(batch)))
    return pa.table({name: cast_losslessly(batch.columns.get(name, nulls), type_) for name, type_ in types.items()})


def _convert_to_dicts(batch: Batch) -> list[Row]:
    """Return the rows of `batch` as dicts. A key that a JSON record lacks is omitted."""
    if batch.json_records is not None:
        return to_python(Column(batch.json_records, ColumnEncoding.JSON))
    columns = batch.map_columns(lambda _, column: to_python(column))
    if not columns:
        return [{} for _ in range(len(batch))]
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for name, column in batch.columns.items():
        if column.encoding is ColumnEncoding.JSON:
            for index in pc.indices_nonzero(column.values.is_null()).to_pylist():
                del rows[index][name]
    return rows
