"""Infers the type that represents every value of a column exactly."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz
from msgspec.structs import replace

from connectors.limits import MAX_STRUCT_DEPTH, MAX_STRUCT_FIELDS
from connectors.types import arrays, json_text, non_finite
from connectors.types.column import Column, ColumnEncoding
from connectors.types.inferred_type import InferredType, NumberStatistics
from connectors.types.parse import parse_strings
from connectors.types.text_format import (
    BOOLEAN_PATTERN,
    DATE_PATTERN,
    NUMBER_PATTERN,
    TIMESTAMP_PATTERN,
    TIMESTAMPTZ_PATTERN,
    TextFormat,
)

SAFE_DIGITS = 15  # Every decimal number of this many digits round-trips through a double.
_SAMPLE_ROWS = 16
_TEMPORAL_PATTERNS = {
    "date": DATE_PATTERN,
    "timestamp": f"{TIMESTAMP_PATTERN}|{DATE_PATTERN}",
    "zoned": TIMESTAMPTZ_PATTERN,
}
_NON_FINITE = InferredType(
    "number", digits=NumberStatistics(309, scale=1, fits_bigint=False, fits_double=True, all_have_point=True)
)
"""NaN and infinity count as numbers with too many digits for any DECIMAL."""

type InferenceResult = tuple[InferredType, pa.Array]
"""An inferred type, and the values cast to it."""


def infer_column(column: Column, *, infer_dates: bool = True) -> InferenceResult:
    """Infer the type of `column` and cast its values. Unless `infer_dates` is set, ISO 8601 strings remain text."""
    values = column.values
    if column.encoding is ColumnEncoding.JSON:
        return _infer_json(values, 0)
    if values.null_count == len(values) and (column.encoding is ColumnEncoding.TEXT or values.type == pa.null()):
        return InferredType(), pa.nulls(len(values), pa.string())
    if column.encoding is ColumnEncoding.TYPED:
        return InferredType("typed", arrow_type=values.type), values
    return _infer_text(values, column.text_format, infer_dates) or (InferredType("string", is_text=True), values)


def infer_numbers(texts: pa.Array, *, is_text: bool = False, require_decimal: bool = False) -> InferenceResult | None:
    """Infer the type of the normalized numbers in `texts`. Return None if no type represents them all."""
    lengths = pc.binary_length(texts)
    max_length = pc.max(lengths).as_py()
    if not require_decimal and not arrays.contains_any_byte(texts, b".eE") and max_length <= SAFE_DIGITS:
        values = texts.cast(pa.int64())
        return InferredType("number", is_text, _measure_integer_digits(values)), values
    digits = _measure_digits(texts, lengths)
    digits = replace(digits, fits_bigint=False, fits_double=False) if require_decimal else digits
    if digits.type is None:
        return None
    values = texts.cast(digits.type) if digits.type == pa.float64() else parse_strings(texts, digits.type, TextFormat())
    return InferredType("number", is_text, digits), values


def _measure_integer_digits(values: pa.Array) -> NumberStatistics:
    integer_digits = max(len(str(abs(bound))) for bound in pc.min_max(values).as_py().values())
    return NumberStatistics(integer_digits, scale=0, fits_bigint=True, fits_double=True)


def _measure_digits(texts: pa.Array, lengths: pa.Array) -> NumberStatistics:
    integer_digits = scale = 0
    fixed_point = texts
    if has_exponents := arrays.contains_any_byte(texts, b"eE"):
        is_scientific = pc.match_substring_regex(texts, "[eE]")
        fixed_point = texts.filter(pc.invert(is_scientific))
        for number in map(Decimal, texts.filter(is_scientific).to_pylist()):
            integer_digits = max(integer_digits, number.adjusted() + 1)
            scale = max(scale, 1, -int(number.as_tuple().exponent))
    sign_lengths = pc.equal(arrays.get_bytes_at(fixed_point, 0), pa.scalar(ord("-"), pa.uint8())).cast(pa.int32())
    point_offsets, end_offsets = _find_decimal_points(fixed_point, sign_lengths), pc.binary_length(fixed_point)
    # The offset of a missing point is -1, which is the largest value when viewed as unsigned.
    integer_ends = pc.min_element_wise(point_offsets.view(pa.uint32()), end_offsets.view(pa.uint32())).view(pa.int32())
    integer_digits = max(integer_digits, pc.max(pc.subtract(integer_ends, sign_lengths)).as_py() or 0)
    scale = max(scale, (pc.max(pc.subtract(end_offsets, integer_ends)).as_py() or 0) - 1)
    try:
        fits_bigint = not scale and texts.cast(pa.int64()) is not None
    except pa.ArrowInvalid:
        fits_bigint = False
    fits_double = True
    if has_exponents or integer_digits + scale > SAFE_DIGITS:
        is_long = pc.greater(lengths, SAFE_DIGITS)
        may_round = pc.or_(is_long, is_scientific) if has_exponents else is_long
        fits_double = _can_round_trip_as_double(texts.filter(may_round))
    all_have_point = pc.min(point_offsets).as_py() != -1
    return NumberStatistics(integer_digits, scale, fits_bigint, fits_double, all_have_point)


def _find_decimal_points(numbers: pa.Array, sign_lengths: pa.Array) -> pa.Array:
    """Return the offset of each number's decimal point, or -1.

    Scores and embeddings have the point after one digit, which is faster to verify than to search for.
    """
    if len(numbers) and not numbers.null_count and re.fullmatch(r"-?[0-9]\.[0-9]+", numbers[-1].as_py()):
        offsets = pc.add(sign_lengths, pa.scalar(1, pa.int32()))
        characters = arrays.as_uint8_array(numbers.buffers()[2]).take(
            pc.add(arrays.get_start_offsets(numbers), offsets)
        )
        if arrays.are_all_true(pc.equal(characters, pa.scalar(ord("."), pa.uint8()))):
            return offsets
    return pc.find_substring(numbers, ".")


def _can_round_trip_as_double(texts: pa.Array) -> bool:
    formatted = texts.cast(pa.float64()).cast(pa.string())
    differs = pc.not_equal(texts, formatted)
    for text, shortest in zip(texts.filter(differs), formatted.filter(differs), strict=True):
        if Decimal(text.as_py()) != Decimal(shortest.as_py()):
            return False
    # A long integer must equal the double exactly, and not only its shortest representation.
    long_integers = texts.filter(arrays.match_pattern(texts, "-?[0-9]{16,38}"))
    return all(int(text) == float(text) for text in long_integers.to_pylist())


def _infer_text(strings: pa.Array, text_format: TextFormat, infer_dates: bool) -> InferenceResult | None:
    # One value excludes most kinds without a pass over the column.
    sample = text_format.trim_whitespace(strings.slice(0, 4)).drop_null()
    if not len(sample):
        sample = text_format.trim_whitespace(strings).drop_null()
    if not len(sample):
        return InferredType(), strings
    sample = sample.slice(0, 1)
    if re.match(DATE_PATTERN, text_format.normalize_dates(sample)[0].as_py()):
        if not infer_dates and not text_format.date_format:
            return None
        return _infer_temporal(text_format.normalize_dates(strings), text_format)
    if re.fullmatch(NUMBER_PATTERN, text_format.normalize_numbers(sample)[0].as_py()):
        numbers = text_format.normalize_numbers(strings)
        if not arrays.are_all_matching(numbers, NUMBER_PATTERN):
            return None
        text_format.validate_decimal_points(numbers)
        return infer_numbers(numbers, is_text=True, require_decimal=text_format.requires_decimal)
    if re.fullmatch(BOOLEAN_PATTERN, sample[0].as_py().strip()):
        distinct_strings = text_format.trim_whitespace(strings).unique()
        if arrays.are_all_true(arrays.match_pattern(distinct_strings, BOOLEAN_PATTERN)):
            return InferredType("boolean", is_text=True), parse_strings(strings, pa.bool_(), text_format)
    return None


def _infer_temporal(strings: pa.Array, text_format: TextFormat) -> InferenceResult | None:
    first_string = strings.drop_null()[0].as_py()
    for kind, pattern in _TEMPORAL_PATTERNS.items():
        if re.fullmatch(pattern, first_string) and arrays.are_all_matching(strings, pattern):
            for has_nanoseconds in (False, True):
                inferred = InferredType(kind, is_text=True, has_nanoseconds=has_nanoseconds)
                try:
                    if has_nanoseconds:
                        return inferred, parse_strings(strings, inferred.type, text_format)
                    return inferred, strings.cast(inferred.type)
                except ValueError:
                    continue
    return None


def _infer_json(texts: pa.Array, depth: int) -> InferenceResult:
    codes = json_text.classify_values(texts)
    kinds = {json_text.KINDS[code] for code in codes.unique().to_pylist()}
    if "null" in kinds:
        texts = arrays.mask_values(pc.equal(codes, 0), texts)
    kinds.discard("null")
    if not kinds:
        return InferredType(), texts
    result = _infer_json_kind(kinds.pop(), texts, depth) if len(kinds) == 1 and depth < MAX_STRUCT_DEPTH else None
    if result is None:
        non_finite.validate_no_tokens(texts)
    return result or (InferredType("json"), pa.json_().wrap_array(texts))


def _infer_json_kind(kind: str, texts: pa.Array, depth: int) -> InferenceResult | None:
    """Infer the type of `texts`, whose non-null values are all of `kind`. Return None if they must remain JSON."""
    if kind == "number":
        return _infer_json_numbers(texts)
    if kind == "string":
        return InferredType(kind), json_text.unquote_strings(texts)
    if kind == "boolean":
        return InferredType(kind), pc.equal(texts, "true")
    if kind == "array":
        return _infer_json_arrays(texts, depth)
    return _infer_json_objects(texts, depth)


def _infer_json_numbers(texts: pa.Array) -> InferenceResult | None:
    if arrays.contains_any_byte(texts, b"NI") and (is_token := pc.match_substring_regex(texts, "[NI]")).true_count:
        finite_texts = texts.filter(pc.invert(is_token))
        result = _infer_json_numbers(finite_texts) if len(finite_texts) else (_NON_FINITE, texts)
        inferred = result and result[0] | _NON_FINITE
        return (inferred, texts.cast(pa.float64())) if inferred and inferred.digits.type else None
    if (result := infer_numbers(texts)) is None:
        return None
    inferred, values = result
    if inferred.digits.scale:
        digits = replace(inferred.digits, has_zero_fraction=_has_zero_fraction(texts, values))
        inferred = replace(inferred, digits=digits)
    return inferred, values


def _infer_json_arrays(texts: pa.Array, depth: int) -> InferenceResult:
    if len(texts) > 4 * _SAMPLE_ROWS and (result := _infer_lists_from_sample(texts, depth)):
        return result
    lengths, items = json_text.extract_items(texts)
    item_type, values = _infer_json(items, depth + 1)
    return InferredType("array", children={"": item_type}), arrays.build_lists(lengths, values)


def _infer_json_objects(texts: pa.Array, depth: int) -> InferenceResult | None:
    try:
        fields = json_text.extract_all_fields(texts, MAX_STRUCT_FIELDS)
    except json_text.TooManyKeysError:
        return None
    if not fields:
        return InferredType("object"), pa.json_().wrap_array(texts)
    children, child_arrays = {}, []
    for name, field_texts in fields.items():
        child, values = _infer_json(field_texts, depth + 1)
        children[name] = replace(
            child,
            has_null=values.null_count > field_texts.null_count,
            has_absent=field_texts.null_count > texts.null_count,
        )
        child_arrays.append(values)
    structs = pa.StructArray.from_arrays(child_arrays, list(fields), mask=texts.is_null())
    return InferredType("object", children=children), structs


def _has_zero_fraction(texts: pa.Array, values: pa.Array) -> bool:
    candidates = texts.filter(pc.equal(pc.floor(values), values)) if values.type == pa.float64() else texts
    return bool(pc.match_substring_regex(candidates, r"\.0+$|[eE]").true_count)


def _infer_lists_from_sample(lists: pa.Array, depth: int) -> InferenceResult | None:
    """Parse `lists` of objects in one pass, instead of one per level, if all have the type of the first rows."""
    if not (lists[0].as_py() or "").startswith("[{"):
        return None
    inferred, sample = _infer_json(lists[:_SAMPLE_ROWS], depth)
    may_have_null = cache(lambda: sz.contains(arrays.get_data_buffer(lists), b"null"))
    try:
        _refine_sampled_type(inferred, sample, may_have_null)  # Rejects an unsupported type before the pass.
        values = json_text.parse_with_type(lists, inferred.type)
        return _refine_sampled_type(inferred, values, may_have_null), values
    except ValueError:
        return None


def _refine_sampled_type(inferred: InferredType, values: pa.Array, may_have_null: Callable[[], bool]) -> InferredType:
    """Return `inferred` with the digit counts and absent keys of `values`.

    Raises `ValueError` for a kind that Arrow's JSON reader may not parse exactly.
    """
    if inferred.kind in ("string", "boolean"):
        return inferred
    if inferred.children:
        children = {}
        for (name, child), child_values in zip(inferred.children.items(), arrays.get_children(values), strict=True):
            has_absent = inferred.kind == "object" and child_values.null_count > values.null_count
            if has_absent and may_have_null():  # Arrow returns null for both an absent key and a JSON null.
                raise ValueError(name)
            children[name] = replace(_refine_sampled_type(child, child_values, may_have_null), has_absent=has_absent)
        return replace(inferred, children=children)
    if inferred.type != pa.int64() or (digits := _measure_integer_digits(values)).integer_digits >= SAFE_DIGITS:
        raise ValueError(inferred.kind)
    return replace(inferred, digits=digits)
