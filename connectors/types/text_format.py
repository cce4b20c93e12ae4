"""The number and date formats of a text file, and the patterns of normalized values."""

import re
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from connectors.errors import InvalidValueError
from connectors.types.arrays import contains_any_byte, map_values, mask_values, match_pattern

INTEGER_PATTERN = r"-?(?:0|[1-9][0-9]*)"
NUMBER_PATTERN = (
    rf"(?:{INTEGER_PATTERN}(?:[eE][-+][0-9]{{1,4}})?|(?:{INTEGER_PATTERN}|-?)\.[0-9]+(?:[eE][-+]?[0-9]{{1,4}})?)"
)
"""An exponent needs a sign or a decimal point, since `45E1` is more likely a code."""
AMBIGUOUS_NUMBER_PATTERN = r"-?[1-9][0-9]{0,2}\.[0-9]{3}"
"""A number whose point may be a decimal separator or a thousands separator."""
LENIENT_NUMBER_PATTERN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?"
"""Also matches `007` and `+5`, which are parsed as numbers only if a numeric type is required."""
BOOLEAN_PATTERN = "true|false|True|False|TRUE|FALSE"
DATE_PATTERN = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
TIME_PATTERN = r"[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
TIMESTAMP_PATTERN = f"{DATE_PATTERN}[T ]{TIME_PATTERN}"
TIMESTAMPTZ_PATTERN = f"{TIMESTAMP_PATTERN}(?:Z|[-+][0-9]{{2}}(?::?[0-9]{{2}})?)"


class TextFormat(Struct, frozen=True):
    decimal: str = "."
    thousands: str = ""
    date_format: str = ""
    requires_decimal: bool = False
    """Whether the numbers come from a decimal type, and must be inferred as one."""
    blank_is_null: bool = False
    """Whether `""` is a missing number or date, as in a file that quotes every value."""
    is_point_ambiguous: bool = False
    """Whether the decimal separator may be a comma: the delimiter is a semicolon, and no value shows otherwise."""

    def validate_decimal_points(self, numbers: pa.Array) -> None:
        """Raise `InvalidValueError` if the point in one of `numbers` may be a thousands separator.

        Call this before parsing `numbers`.
        """
        if self.is_point_ambiguous and contains_any_byte(numbers, b"."):
            for number in numbers.filter(match_pattern(numbers, AMBIGUOUS_NUMBER_PATTERN))[:1].to_pylist():
                raise InvalidValueError(
                    f'"{number}" may be {float(number):g} or {number.replace(".", "")} in a file with semicolons. '
                    """Set 'decimal: "."' or 'thousands: "."' on the source."""
                )

    @property
    def date_hint(self) -> str:
        return f'It does not match the format "{self.date_format}". Correct the value, or "date_format" on the source.'

    def trim_whitespace(self, strings: pa.Array) -> pa.Array:
        """Trim `strings`. One that has only whitespace becomes null, as does an empty one if `blank_is_null` is set."""
        if not self.blank_is_null and not contains_any_byte(strings, b" \t\n\r\v\f"):
            return strings
        trimmed = pc.ascii_trim_whitespace(strings)
        is_blank = pc.equal(trimmed, "")
        if not self.blank_is_null and is_blank.true_count:
            is_blank = pc.and_(is_blank, pc.not_equal(strings, ""))
        return mask_values(is_blank, trimmed)

    def normalize_numbers(self, strings: pa.Array) -> pa.Array:
        """Remove thousands separators from `strings`, and convert decimal separators to points.

        A string that is not a number in this format does not become one.
        """
        strings = self.trim_whitespace(strings)
        if self.thousands:
            separator = "[ \u00a0\u202f]" if self.thousands.isspace() else re.escape(self.thousands)
            integer_pattern = rf"[-+]?[0-9]{{1,3}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}}"
            is_grouped = match_pattern(strings, rf"{integer_pattern}(?:{re.escape(self.decimal)}[0-9]+)?")
            strings = pc.if_else(is_grouped, pc.replace_substring_regex(strings, separator, ""), strings)
        if self.decimal != ".":
            strings = pc.replace_substring(pc.replace_substring(strings, ".", "?"), self.decimal, ".")
        return strings

    def normalize_dates(self, strings: pa.Array) -> pa.Array:
        """Convert the `strings` that match `date_format` to ISO 8601, and keep the others."""
        strings = self.trim_whitespace(strings)
        if not self.date_format:
            return strings
        encoded = strings.dictionary_encode()
        return map_values(encoded.dictionary, self._to_iso_format, pa.string()).take(encoded.indices)

    def _to_iso_format(self, text: str) -> str:
        try:
            timestamp = datetime.strptime(text, self.date_format)
        except ValueError:
            return text
        # strptime parses 100234 as 1002-03-04.
        if text.isdigit() and timestamp.strftime(self.date_format) != text:
            return text
        return (timestamp if re.search("%[HIXc]", self.date_format) else timestamp.date()).isoformat()
