"""Renames columns by a rule."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Literal

import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from connectors.batch.batch import Batch, match_name
from connectors.batch.projection import ALL_COLUMNS, Projection, project_columns
from connectors.errors import InvalidValueError, RunnerError
from connectors.grouping import group_by
from connectors.types.column import Column, ColumnEncoding
from runner.engine.operators.field_tracking import track_expected_fields
from runner.engine.plan.context import TaskContext
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.properties import PlanProperties

LetterCase = Literal["snake_case", "lower", "upper"]


@lru_cache(maxsize=4096)
def to_snake_case(name: str) -> str:
    """Return the words of `name` in lower case, joined by `_`. Existing underscores are preserved."""
    characters = (
        character if character == "_" or unicodedata.category(character)[0] in "LMN" else " "
        for character in unicodedata.normalize("NFC", name)
    )
    text = "".join(characters)
    classes = "".join("A" if character.isupper() else "a" if character.islower() else character for character in text)
    # A word starts in "orderId", "utf8Text" and "HTTPServer", but not in "S3URL" or at the plural of "userIDs".
    word_starts = {match.start() for match in re.finditer(r"(?<=a)A|(?<=[\dA])A(?=a)", classes)}
    word_starts -= {match.start() for match in re.finditer(r"(?<=[A-Z])[A-Z]s(?![^\W\d_])", text)}
    text = "".join(f" {character}" if index in word_starts else character for index, character in enumerate(text))
    return re.sub(r" *_ *| +", "_", text.strip()).lower() or name


_CASE_CONVERTERS: dict[LetterCase, Callable[[str], str]] = {
    "snake_case": to_snake_case,
    "lower": str.lower,
    "upper": str.upper,
}


class NameRule(Struct, frozen=True):
    """Computes a new name from the old name alone."""

    mapping: Mapping[str, str]
    remove_prefix: str
    remove_suffix: str
    case: LetterCase | None
    prefix: str
    suffix: str

    def rename(self, name: str) -> str:
        if (key := match_name(name, self.mapping)) is not None:
            return self.mapping[key]
        name = name.removeprefix(self.remove_prefix).removesuffix(self.remove_suffix) or name
        return self.prefix + (_CASE_CONVERTERS[self.case](name) if self.case else name) + self.suffix


class RenameColumns(MapOperator, Struct, frozen=True, dict=True):
    rule: NameRule
    input_names: tuple[str, ...]
    """The `column_names` of its input. `rule` has no inverse, so only these can be traced from the output."""

    config_path = ("columns",)
    preserves_rows = True

    @property
    def fingerprint(self) -> str:
        return repr(self.rule)

    @cached_property
    def _inputs_by_output(self) -> dict[str, list[str]]:
        return group_by(self.input_names, self.rule.rename)

    def rename_column(self, name: str) -> str:
        """Return the output name of the column `name`, which a workflow may spell in another letter case."""
        return self.rule.rename(match_name(name, self.input_names) or name)

    def find_input_column(self, name: str) -> str | None:
        output_name = match_name(name, self._inputs_by_output)
        input_names = [] if output_name is None else self._inputs_by_output[output_name]
        return input_names[0] if len(input_names) == 1 else None

    def get_required_columns(self, downstream: Projection) -> Projection:
        """Columns that would collide are always required, so that the error does not depend on `downstream`."""
        input_names = list(map(self.find_input_column, downstream.names | downstream.deferred_names))
        if downstream.all_columns or not self.input_names or None in input_names:
            return replace(ALL_COLUMNS, extract_all_keys=True)
        colliding_names = (name for names in self._inputs_by_output.values() if len(names) > 1 for name in names)
        return project_columns([*filter(None, input_names), *colliding_names, *self.rule.mapping])

    def derive_properties(self, input_properties: PlanProperties) -> PlanProperties:
        # A pinned name is spelled as in the workflow, and the case of its letters can change the result of `rule`.
        pinned_names = (match_name(name, self.input_names) for name in input_properties.pinned_columns)
        return replace(
            input_properties,
            pinned_columns=frozenset(map(self.rule.rename, filter(None, pinned_names))),
            column_names=tuple(self._inputs_by_output),
        )

    def apply(self, batch: Batch, context: TaskContext) -> Batch:
        track_expected_fields([(name,) for name in self.rule.mapping], batch, context, ("columns", "map"))
        batch = batch.materialize_columns()
        columns = {
            output_name: _coalesce_columns(batch, input_names, output_name)
            for output_name, input_names in group_by(batch.present_names, self.rule.rename).items()
        }
        return replace(batch, columns=columns, header=list(map(self.rule.rename, batch.header)))


def _coalesce_columns(batch: Batch, input_names: list[str], output_name: str) -> Column:
    """Return the column `output_name`. Raises if a row has two of `input_names`; JSON records may each have one."""
    result = batch.columns[input_names[0]]
    for index, name in enumerate(input_names[1:], 1):
        column = batch.columns[name]
        for earlier_name in input_names[:index]:
            earlier = batch.columns[earlier_name]
            message = (
                f'"{earlier_name}" and "{name}" would both be the column "{output_name}". '
                'Give each a name in "map", or exclude one with select.'
            )
            if not (batch.has_dynamic_schema and earlier.encoding is column.encoding is ColumnEncoding.JSON):
                raise RunnerError(message, location=batch.provenance.name)
            if pc.and_(earlier.values.is_valid(), column.values.is_valid()).true_count:
                raise InvalidValueError(message)
        result = result.with_values(pc.coalesce(result.values, column.values))
    return result
