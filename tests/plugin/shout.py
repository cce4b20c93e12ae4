import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace
from pydantic import Field

from runner.plugin import Column, MapOperator, RowTransform, project_columns, to_text


class Shout(RowTransform):
    """Converts one field to upper case."""

    field: str = Field(description="The field to change.")

    def create_operator(self):
        return ConvertToUpperCase(self.field)


class ConvertToUpperCase(MapOperator, Struct, frozen=True, dict=True):
    field: str

    def get_required_columns(self, downstream):
        return downstream | project_columns([self.field])

    def apply(self, batch, context):
        batch = batch.materialize_columns()
        converted = Column(pc.utf8_upper(to_text(batch.get_column(self.field))))
        name = batch.find_column_name(self.field) or self.field  # A header may differ in letter case.
        return replace(batch, columns={**batch.columns, name: converted})
