"""Keeps, drops and renames columns."""

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, match_name
from connectors.batch.projection import Projection, project_columns
from connectors.errors import RunnerError
from connectors.types.column import Column, ColumnEncoding
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.properties import PlanProperties


class SelectColumns(MapOperator, Struct, frozen=True, dict=True):
    names: dict[str, str]
    """Maps input names to output names."""

    preserves_rows = True

    @property
    def fingerprint(self) -> str:
        return repr(self)

    def find_input_column(self, name: str) -> str | None:
        return next((input_name for input_name, output_name in self.names.items() if output_name == name), None)

    def get_required_columns(self, downstream: Projection) -> Projection:
        return project_columns(self.names)

    def derive_properties(self, input_properties: PlanProperties) -> PlanProperties:
        pinned_columns = frozenset(
            output_name
            for input_name, output_name in self.names.items()
            if input_name in input_properties.pinned_columns
        )
        column_names = tuple(self.names.values())
        if len(pinned_columns) == len(self.names):
            return PlanProperties(column_names=column_names)
        return PlanProperties(
            is_typed=input_properties.is_typed and input_properties.has_fixed_columns,
            has_text_columns=input_properties.has_text_columns,
            has_fixed_columns=True,
            pinned_columns=pinned_columns,
            has_fixed_encodings=input_properties.has_fixed_encodings,
            column_names=column_names,
        )

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        track_expected_fields([(name,) for name in self.names], batch, context, ("fields",), is_required=False)
        columns = {}
        for input_name, output_name in self.names.items():
            column = batch.find_column(input_name)
            if column is not None and column.encoding is ColumnEncoding.JSON:
                column = column.with_values(column.values.fill_null("null"))
            columns[output_name] = Column(pa.nulls(len(batch))) if column is None else column
        return batch.with_columns(columns)


class ExcludeAndRename(MapOperator, Struct, frozen=True, dict=True):
    exclude: list[str]
    rename: dict[str, str]

    preserves_rows = True

    @property
    def fingerprint(self) -> str:
        return repr(self)

    def find_copied_column(self, name: str) -> str | None:
        renamed = (input_name for input_name, output_name in self.rename.items() if output_name == name)
        return next(renamed, self.find_input_column(name))

    def find_input_column(self, name: str) -> str | None:
        affected_names = {affected.casefold() for affected in (*self.exclude, *self.rename, *self.rename.values())}
        return None if name.casefold() in affected_names else name

    def get_required_columns(self, downstream: Projection) -> Projection:
        return downstream | project_columns([*self.exclude, *self.rename])

    def derive_properties(self, input_properties: PlanProperties) -> PlanProperties:
        replaced_names = {name.casefold() for name in (*self.exclude, *self.rename.values())}
        retained_names = (name for name in input_properties.pinned_columns if name.casefold() not in replaced_names)
        pinned_columns = frozenset(self.rename.get(name, name) for name in retained_names)
        column_names = tuple(
            self.rename.get(match_name(name, self.rename) or "", name)
            for name in input_properties.column_names
            if not match_name(name, self.exclude)
        )
        return replace(input_properties, pinned_columns=pinned_columns, column_names=column_names)

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        if not self.exclude and not self.rename:
            return batch
        track_expected_fields([(name,) for name in self.exclude], batch, context, ("exclude",))
        track_expected_fields([(name,) for name in self.rename], batch, context, ("rename",))
        batch = batch.materialize_columns()
        output_names: dict[str | None, str | None] = {
            batch.find_column_name(input_name): output_name for input_name, output_name in self.rename.items()
        }
        output_names |= {batch.find_column_name(name): None for name in self.exclude}
        columns: dict[str, Column] = {}
        for input_name in batch.present_names:
            if (output_name := output_names.get(input_name, input_name)) is None:
                continue
            if output_name in columns:
                raise RunnerError(
                    f'{batch.provenance.name} would have two fields named "{output_name}". '
                    "Exclude or rename one of them.",
                    config_path=("rename",),
                )
            columns[output_name] = batch.columns[input_name]
        header = [name for name in batch.header if name not in output_names]
        return replace(batch, columns=columns, header=header)
