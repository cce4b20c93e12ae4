"""Applies operations on typed arrays to JSON, whose type differs between rows, and to untyped text."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import InvalidValueError, RunnerError, truncate_value
from connectors.types import arrays, json_text
from connectors.types.cast import cast_column, cast_losslessly
from connectors.types.column import Column, ColumnEncoding
from connectors.types.format import format_as_json, format_as_text, is_number, to_json, to_text
from connectors.types.inferred_type import unify_types
from connectors.types.text_format import LENIENT_NUMBER_PATTERN, TIMESTAMPTZ_PATTERN
from connectors.types.type_hints import get_parse_hint
from connectors.types.type_names import TIMESTAMPTZ

_CONVERSION_HINT = "Check the quotes, or convert an operand with int(), float(), string() or date()."


class OperandTypeError(Exception):
    """An operation does not support the kinds of its operands."""


def get_kind(type_: pa.DataType) -> str:
    """Return the name of `type_` in the expression language, such as "number" or "array"."""
    if is_number(type_):
        return "number"
    if pa.types.is_timestamp(type_) or pa.types.is_date(type_):
        return "date"
    if arrays.is_list(type_):
        return "array"
    if pa.types.is_nested(type_) or type_ == pa.json_():
        return "object"
    if pa.types.is_time(type_) or pa.types.is_duration(type_):
        return "time" if pa.types.is_time(type_) else "duration"
    return {pa.null(): "nil", pa.bool_(): "boolean", pa.uuid(): "UUID"}.get(type_, str(type_))


def to_operand(column: Column) -> Column:
    """Return `column` in a normalized layout, with Arrow's JSON type converted to the JSON encoding."""
    if column.encoding is not ColumnEncoding.TYPED:
        return column
    values = arrays.normalize_layout(column.values)
    return Column(format_as_json(values), ColumnEncoding.JSON) if values.type == pa.json_() else Column(values)


def is_nil(column: Column) -> pa.Array:
    if column.encoding is ColumnEncoding.JSON:
        return pc.equal(column.values, "null").fill_null(True)
    return column.values.is_null()


def cast_to_inferred_type(column: Column) -> Column:
    """Cast a text `column` to the type inferred from the entire column. Return any other column unchanged."""
    if column.encoding is not ColumnEncoding.TEXT:
        return column
    if column.values.null_count == len(column) and column.inferred_type is None:
        return Column(pa.nulls(len(column)))
    return to_operand(Column(cast_column(column, column.inferred_type or pa.string())))


def coerce_text(target: pa.DataType, column: Column) -> Column:
    """Parse a text `column` as the kind of `target`. Return any other column unchanged."""
    if column.encoding is not ColumnEncoding.TEXT:
        return column
    if get_kind(target) == "number":
        texts = column.text_format.normalize_numbers(column.values)
        column.text_format.validate_decimal_points(texts)
        invalid_values = column.values.filter(pc.invert(arrays.match_pattern(texts, LENIENT_NUMBER_PATTERN)))
        if len(invalid_values):
            text = invalid_values[0].as_py()
            raise InvalidValueError(
                f"{truncate_value(text)} is not a number. {get_parse_hint(text.strip(), column.text_format)}"
            )
        return Column(pc.ascii_ltrim(texts, "+"), ColumnEncoding.JSON)
    if get_kind(target) == "date":
        return Column(to_utc_timestamps(column))
    if get_kind(target) in ("array", "object"):
        return to_operand(Column(cast_column(column, pa.json_())))
    return Column(column.values if target == pa.null() else cast_column(column, target))


def to_utc_timestamps(column: Column) -> pa.Array:
    """Convert dates, timestamps or their text to UTC timestamps. A value without an offset is interpreted as UTC."""
    values = column.values
    if get_kind(values.type) == "date":
        unit = "ns" if getattr(values.type, "unit", "") == "ns" else "us"
        return values.cast(pa.timestamp(unit, "UTC"))
    texts = column.text_format.normalize_dates(to_text(column))
    has_offset = arrays.match_pattern(texts, TIMESTAMPTZ_PATTERN)
    naive = cast_column(Column(arrays.mask_values(has_offset, texts)), pa.timestamp("us")).cast(TIMESTAMPTZ)
    if not has_offset.true_count:
        return naive
    return pc.coalesce(naive, cast_column(Column(pc.if_else(has_offset, texts, None)), TIMESTAMPTZ))


def split_by_kind(column: Column) -> list[pa.Array]:
    """Return a typed array for each kind of value in `column`, with null where a row has another kind."""
    if column.encoding is not ColumnEncoding.JSON:
        return [column.values]
    texts, codes = column.values, json_text.classify_values(column.values)
    typed_arrays = []
    distinct_codes = codes.unique().to_pylist()
    for code in filter(None, distinct_codes):
        kind_texts = texts if len(distinct_codes) == 1 else arrays.mask_values(pc.not_equal(codes, code), texts)
        kind = json_text.KINDS[code]
        if kind == "number":
            typed_arrays += _parse_json_numbers(kind_texts)
        elif kind == "array":
            lengths, items = json_text.extract_items(kind_texts)
            typed_arrays.append(arrays.build_lists(lengths, pa.json_().wrap_array(items)))
        elif kind == "object":
            typed_arrays.append(pa.json_().wrap_array(kind_texts))
        elif kind == "string":
            typed_arrays.append(json_text.unquote_strings(kind_texts))
        else:
            typed_arrays.append(pc.equal(kind_texts, "true"))
    return typed_arrays


def _parse_json_numbers(texts: pa.Array) -> list[pa.Array]:
    typed_arrays = []
    if arrays.contains_any_byte(texts, b".eENI"):
        is_float = pc.match_substring_regex(texts, "[.eENI]")
        typed_arrays.append(cast_column(Column(arrays.mask_values(pc.invert(is_float), texts)), pa.float64()))
        texts = arrays.mask_values(is_float, texts)
    if arrays.get_max_length(texts) > 18:
        is_long = pc.greater(pc.binary_length(texts), 18)
        typed_arrays.append(cast_column(Column(arrays.mask_values(pc.invert(is_long), texts)), pa.decimal128(38, 0)))
        texts = arrays.mask_values(is_long, texts)
    return [*typed_arrays, texts.cast(pa.int64())] if texts.null_count < len(texts) else typed_arrays


def dispatch_by_kind(
    operation: str,
    kernel: Callable[..., pa.Array],
    operands: Sequence[Column],
    result_type: pa.DataType | None = None,
    mismatch_result: bool | None = None,
) -> Column:
    """Apply `kernel` to each combination of kinds among the rows of `operands`. A nil operand gives nil.

    Without a `result_type`, the result is JSON if any operand is. If `kernel` does not support the kinds of a JSON
    row, that row's result is `mismatch_result`; if that is None, the error names `operation`.
    """
    has_json = any(column.encoding is ColumnEncoding.JSON for column in operands)
    results = []
    for typed_operands in product(*map(split_by_kind, operands)):
        if any(values.type == pa.null() for values in typed_operands):
            continue
        try:
            results.append(kernel(*typed_operands))
        except OperandTypeError as error:
            is_mismatch = reduce(pc.and_, (values.is_valid() for values in typed_operands))
            kinds = " and ".join(get_kind(values.type) for values in typed_operands)
            hint = str(error) or _CONVERSION_HINT
            if not has_json:
                raise RunnerError(f"{operation} cannot take {kinds}. {hint}") from None
            if mismatch_result is not None:
                results.append(pc.if_else(is_mismatch, mismatch_result, None))
            elif is_mismatch.true_count:
                examples = " and ".join(_format_first_value(values.filter(is_mismatch)) for values in typed_operands)
                raise InvalidValueError(f"{operation} cannot take {kinds}: {examples}. {hint}") from None
        except (pa.ArrowInvalid, ArithmeticError, ValueError) as error:
            raise InvalidValueError(
                f"{operation} failed: {error}. Guard against such values with a condition."
            ) from None
    if has_json and result_type is None:
        texts = [format_as_json(result) for result in results] or [pa.nulls(len(operands[0]), pa.string())]
        return Column(pc.coalesce(*texts), ColumnEncoding.JSON)
    if not results:
        return Column(pa.nulls(len(operands[0]), result_type or pa.null()))
    return to_operand(Column(results[0] if len(results) == 1 else pc.coalesce(*results)))


def _format_first_value(values: pa.Array) -> str:
    return truncate_value(format_as_json(values[:1])[0].as_py())[1:-1]


def unify_columns(columns: Sequence[Column]) -> list[Column]:
    """Convert `columns` to one encoding and type, so that their rows can be combined. The fallback is JSON."""
    columns = list(map(cast_to_inferred_type, columns))
    types = [column.values.type for column in columns if column.values.type != pa.null()]
    if all(column.encoding is ColumnEncoding.TYPED for column in columns) and _have_same_shape(types):
        try:
            target = reduce(unify_types, types) if types else pa.null()
        except InvalidValueError:
            pass
        else:
            return [Column(cast_losslessly(column, target)) for column in columns]
    return [Column(to_json(column), ColumnEncoding.JSON) for column in columns]


def _have_same_shape(types: Sequence[pa.DataType]) -> bool:
    """Return whether `types` have the same kinds and keys at every level. Nil matches any type."""
    types = [
        type_.value_type if pa.types.is_dictionary(type_) else type_
        for type_ in dict.fromkeys(types)
        if type_ != pa.null()
    ]
    if len(types) <= 1:
        return True
    if all(map(pa.types.is_struct, types)):
        return len({frozenset(type_.names) for type_ in types}) == 1 and all(
            _have_same_shape([type_.field(name).type for type_ in types]) for name in types[0].names
        )
    if all(map(arrays.is_list, types)):
        return _have_same_shape([type_.value_type for type_ in types])
    if all(map(pa.types.is_map, types)):
        has_string_keys = all(type_.key_type == pa.string() for type_ in types)
        return has_string_keys and _have_same_shape([type_.item_type for type_ in types])
    kinds = {"string" if type_ in (pa.large_string(), pa.string_view()) else get_kind(type_) for type_ in types}
    return len(kinds) == 1 and kinds != {"object"}


def to_boolean_mask(column: Column, operation: str) -> pa.Array:
    """Convert `column` to booleans, with nil as false. An error for any other value names `operation`."""
    if column.encoding is ColumnEncoding.TYPED and column.values.type == pa.bool_() and not column.values.null_count:
        return column.values
    booleans = dispatch_by_kind(operation, _require_boolean, [coerce_text(pa.bool_(), column)], pa.bool_())
    return booleans.values.fill_null(False)


def _require_boolean(values: pa.Array) -> pa.Array:
    if values.type != pa.bool_():
        raise OperandTypeError("Expected true or false: use a comparison.")
    return values


def to_canonical_json(column: Column) -> pa.Array:
    """Return JSON text that is equal exactly when the values of `column` are: 7.0 becomes 7, and keys are sorted."""
    column = to_operand(column)
    if column.encoding is ColumnEncoding.TYPED and pa.types.is_floating(column.values.type):
        texts = format_as_text(column.values).fill_null("null")
    else:
        texts = to_json(column).fill_null("null")
    return json_text.normalize_values(texts)
