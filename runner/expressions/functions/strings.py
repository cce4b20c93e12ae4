"""The string functions, and the word operators such as `contains`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from connectors.limits import MAX_RECORD_BYTES
from connectors.types import arrays
from runner.expressions.functions.base import BOOLEAN, INTEGER, STRING, STRING_LIST, Function
from runner.expressions.functions.kernels import apply_by_group, encode_distinct, get_constant
from runner.expressions.limits import MAX_VALUE_BYTES, validate_size
from runner.expressions.operators import create_row_kernel, to_doubles

_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""Unicode's White_Space property. Arrow's own set also has the separators U+001C to U+001F."""


def _create_pattern_kernel(
    kernel: Callable[..., pa.Array], row_function: Callable[..., Any], result_type: pa.DataType
) -> Callable[..., pa.Array]:
    """Create a kernel for strings, a pattern and further arguments.

    It calls `kernel` if all but the strings are constant and the pattern is not empty, or else `row_function` per row.
    """

    def apply_pattern(strings: pa.Array, *arguments: pa.Array) -> pa.Array:
        constants = list(map(get_constant, arguments))
        if None in constants or constants[:1] == [""]:
            return create_row_kernel(row_function, result_type)(strings, *arguments)
        return kernel(strings, *constants)

    return apply_pattern


def _validate_result_sizes(sizes: pa.Array) -> None:
    """Raise an error if strings of `sizes` bytes would exceed the limit for one value or for one batch."""
    if (pc.max(sizes).as_py() or 0) > MAX_RECORD_BYTES:
        raise ValueError("the result is larger than 16 MiB")
    validate_size(pc.sum(sizes).as_py() or 0)


def _to_upper_case(strings: pa.Array) -> pa.Array:
    # Arrow maps ß to ẞ, whereas Unicode's simple case mapping, which Go uses, leaves it unchanged.
    if not arrays.contains_any_byte(strings, "ß".encode()[1:]):
        return pc.utf8_upper(strings)
    parts = pc.split_pattern(strings, "ß")
    return pc.binary_join(arrays.build_lists(pc.list_value_length(parts), pc.utf8_upper(parts.flatten())), "ß")


def _trim_characters(strings: pa.Array, characters: str = _WHITESPACE) -> pa.Array:
    return pc.utf8_trim(strings, characters)


def _trim_prefix(strings: pa.Array, prefix: str = " ") -> pa.Array:
    return pc.if_else(pc.starts_with(strings, prefix), arrays.slice_bytes(strings, len(prefix.encode())), strings)


def _trim_suffix(strings: pa.Array, suffix: str = " ") -> pa.Array:
    return pc.if_else(pc.ends_with(strings, suffix), arrays.slice_bytes(strings, 0, -len(suffix.encode())), strings)


def _split_strings(strings: pa.Array, separator: str, max_parts: int = -1) -> pa.Array:
    if max_parts == 0:
        return arrays.build_lists(pc.multiply(pc.binary_length(strings), 0), strings[:0])
    return pc.split_pattern(strings, separator, max_splits=max(max_parts - 1, -1))


def _split_string(text: str, separator: str, max_parts: int = -1) -> list[str]:
    if max_parts == 0:
        return []
    if separator:
        return text.split(separator, max(max_parts - 1, -1))
    return [*text[: max_parts - 1], text[max_parts - 1 :]] if 0 < max_parts < len(text) else list(text)


_split_at_separators = _create_pattern_kernel(_split_strings, _split_string, STRING_LIST)


def _split_after_separators(strings: pa.Array, separators: pa.Array, *max_parts: pa.Array) -> pa.Array:
    lists = _split_at_separators(strings, separators, *max_parts)
    parts, row_indices = lists.flatten(), pc.list_parent_indices(lists)
    is_followed = pc.equal(pc.pairwise_diff(row_indices, period=-1), 0)
    suffixes = separators.take(pc.if_else(is_followed, row_indices, None)).fill_null("")
    return arrays.build_lists(pc.list_value_length(lists), arrays.join_strings(parts, suffixes))


def _replace_in_strings(strings: pa.Array, old: str, new: str, max_count: int = -1) -> pa.Array:
    return pc.replace_substring(strings, old, new, max_replacements=max(max_count, -1))


def _replace_substrings(strings: pa.Array, old: pa.Array, new: pa.Array, *max_counts: pa.Array) -> pa.Array:
    lengths = to_doubles(pc.binary_length(strings))
    growths = pc.subtract(pc.binary_length(new), pc.binary_length(old))
    max_growth = pc.max(growths).as_py() or 0
    max_sizes = pc.multiply(pc.add(lengths, 1), max_growth + 1)
    # Occurrences are counted only if the upper bound of the size exceeds a limit.
    if max_growth > 0 and (
        (pc.max(max_sizes).as_py() or 0) > MAX_RECORD_BYTES or (pc.sum(max_sizes).as_py() or 0) > MAX_VALUE_BYTES
    ):
        counts = _create_pattern_kernel(pc.count_substring, str.count, INTEGER)(strings, old)
        for limits in max_counts:
            counts = pc.if_else(pc.less(limits, 0), counts, pc.min_element_wise(counts, limits))
        _validate_result_sizes(pc.add(lengths, pc.multiply(to_doubles(counts), growths)))
    return _create_pattern_kernel(_replace_in_strings, str.replace, STRING)(strings, old, new, *max_counts)


def _repeat_strings(strings: pa.Array, repeat_counts: pa.Array) -> pa.Array:
    lengths = pc.binary_length(strings)
    if (min_count := pc.min(repeat_counts).as_py() or 0) < 0:
        raise ValueError(f"the count {min_count} is negative")
    _validate_result_sizes(pc.multiply(to_doubles(lengths), to_doubles(repeat_counts)))
    # Arrow iterates over the count even for an empty string.
    return pc.binary_repeat(strings, pc.multiply(repeat_counts, pc.sign(lengths)))


def _find_substring(strings: pa.Array, substring: str, *, reverse: bool) -> pa.Array:
    """Return the character index of the first `substring` in each of `strings`, or of the last if `reverse` is set."""
    parts = pc.split_pattern(strings, substring, max_splits=1, reverse=reverse)
    indices = pc.utf8_length(pc.list_element(parts, 0))
    return pc.if_else(pc.equal(pc.list_value_length(parts), 2), indices.cast(INTEGER), -1)


def _match_regex(texts: pa.Array, patterns: pa.Array) -> pa.Array:
    return apply_by_group(encode_distinct(patterns), lambda regex, group: pc.match_substring_regex(group, regex), texts)


def _replace_regex(texts: pa.Array, pattern: pa.Array, replacement: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, pattern[0].as_py(), replacement[0].as_py()) if len(texts) else texts


def _extract_regex(texts: pa.Array, pattern: pa.Array) -> pa.Array:
    if not len(texts):
        return texts
    regex = pattern[0].as_py()
    for group in (2, 1):  # The first group of `regex` if it has one, and otherwise the entire match.
        with suppress(pa.ArrowInvalid):
            matches = pc.replace_substring_regex(texts, f"^(?s:.*?)({regex})(?s:.*)$", f"\\{group}")
            break
    return pc.if_else(pc.match_substring_regex(texts, regex), matches, None)


_STARTS_WITH = Function(
    "string, string",
    "Whether the string starts with the prefix.",
    _create_pattern_kernel(pc.starts_with, str.startswith, BOOLEAN),
    BOOLEAN,
)
_ENDS_WITH = Function(
    "string, string",
    "Whether the string ends with the suffix.",
    _create_pattern_kernel(pc.ends_with, str.endswith, BOOLEAN),
    BOOLEAN,
)

WORD_OPERATORS = {
    "contains": Function(
        "string, string", "", _create_pattern_kernel(pc.match_substring, str.__contains__, BOOLEAN), BOOLEAN
    ),
    "startsWith": _STARTS_WITH,
    "endsWith": _ENDS_WITH,
    "matches": Function("string, string", "", _match_regex, BOOLEAN),
}

FUNCTIONS = {
    "lower": Function("string", "The string in lower case.", pc.utf8_lower, STRING),
    "upper": Function("string", "The string in upper case.", _to_upper_case, STRING),
    "trim": Function(
        "string, string?",
        "The string without leading and trailing whitespace, or without the given characters at either end.",
        _create_pattern_kernel(_trim_characters, str.strip, STRING),
        STRING,
    ),
    "trimPrefix": Function(
        "string, string?",
        "The string without the prefix, which is one space by default.",
        _create_pattern_kernel(_trim_prefix, str.removeprefix, STRING),
        STRING,
    ),
    "trimSuffix": Function(
        "string, string?",
        "The string without the suffix, which is one space by default.",
        _create_pattern_kernel(_trim_suffix, str.removesuffix, STRING),
        STRING,
    ),
    "hasPrefix": _STARTS_WITH,
    "hasSuffix": _ENDS_WITH,
    "split": Function(
        "string, string, integer?",
        "The substrings between separators, or the characters if the separator is empty. "
        "The integer limits the number of substrings; the last is the rest of the string.",
        _split_at_separators,
        STRING_LIST,
    ),
    "splitAfter": Function(
        "string, string, integer?",
        "The same as `split`, but each substring keeps the separator that follows it.",
        _split_after_separators,
        STRING_LIST,
    ),
    "replace": Function(
        "string, string, string, integer?",
        "The string with every occurrence of a substring replaced, or at most the given number of them.",
        _replace_substrings,
        STRING,
    ),
    "replaceRegex": Function(
        "string, string, string",
        r"The string with every match of a fixed RE2 pattern replaced. In a raw string, `\1` is the first group.",
        _replace_regex,
        STRING,
    ),
    "extractRegex": Function(
        "string, string",
        "The first match of a fixed RE2 pattern, or its first group; nil if there is no match.",
        _extract_regex,
        STRING,
    ),
    "repeat": Function(
        "string, integer",
        "The string repeated that many times. A result of more than 16 MiB is an error.",
        _repeat_strings,
        STRING,
    ),
    "indexOf": Function(
        "string, string",
        "The index, in characters, of the first occurrence, or -1.",
        _create_pattern_kernel(partial(_find_substring, reverse=False), str.find, INTEGER),
        INTEGER,
    ),
    "lastIndexOf": Function(
        "string, string",
        "The index, in characters, of the last occurrence, or -1.",
        _create_pattern_kernel(partial(_find_substring, reverse=True), str.rfind, INTEGER),
        INTEGER,
    ),
}
