"""Classifies number formats. Only dates, times, durations and zero padding affect the text of a cell."""

import operator
import re
from enum import IntEnum

from msgspec import Struct

_TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|.', re.S)
_ELAPSED_TIME = re.compile(r"\[(?:h+|m+|s+)]", re.I)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[0-9]+)]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_INVISIBLE_TOKEN = re.compile(r"[_*].|\[(?!\$[^-])[^]]*]", re.S)
"""Alignment, a colour, a condition or a locale, but not a currency."""

BUILT_IN_FORMATS = {
    **dict.fromkeys((14, 15, 16, 17, 22), "yyyy-mm-dd"),
    **dict.fromkeys((18, 19, 20, 21, 45, 47), "h:mm:ss"),
    46: "[h]:mm:ss",
    # The formats of Chinese, Japanese, Korean and Thai locales.
    **dict.fromkeys((*range(27, 37), *range(50, 59), *range(71, 79), 80, 81), "yyyy-mm-dd"),
    79: "[h]:mm:ss",
}
"""For each format id that a workbook need not define, and that is not a plain number: a code of the same kind."""


class FormatKind(IntEnum):
    NUMBER = 0
    DATE = 1
    TIME = 2
    DURATION = 3
    ZERO_PADDED = 4


class _Section(Struct, frozen=True):
    condition: tuple[str, int] | None
    literals: tuple[str, ...]
    """The text before, between and after the digits. Empty unless the section pads with zeros."""


class NumberFormat(Struct, frozen=True):
    kind: FormatKind
    sections: tuple[_Section, ...] = ()

    @staticmethod
    def from_code(code: str) -> NumberFormat:
        token_lists: list[list[str]] = [[]]
        for token in _TOKEN.findall(code):
            if token == ";":
                token_lists.append([])
            else:
                token_lists[-1].append(token)
        if any(map(_ELAPSED_TIME.fullmatch, token_lists[0])):
            return NumberFormat(FormatKind.DURATION)
        symbols = set(map(str.lower, token_lists[0]))
        if symbols & set("dymhs"):
            is_time = symbols & set("hs") and not symbols & set("dy")
            return NumberFormat(FormatKind.TIME if is_time else FormatKind.DATE)
        sections = tuple(map(_parse_section, token_lists))
        is_padded = any(section.literals for section in sections)
        return NumberFormat(FormatKind.ZERO_PADDED, sections) if is_padded else GENERAL_FORMAT

    def pad_digits(self, digits: str) -> str:
        """Return the non-negative integer `digits` as this `ZERO_PADDED` format displays it."""
        for section in self.sections:
            if not section.condition or _COMPARISONS[section.condition[0]](int(digits), section.condition[1]):
                break
        if not section.literals:
            return digits
        prefix, *suffixes = section.literals
        digits = digits.zfill(len(suffixes))
        excess_count = len(digits) - len(suffixes)
        return prefix + digits[:excess_count] + "".join(map(operator.add, digits[excess_count:], suffixes, strict=True))


GENERAL_FORMAT = NumberFormat(FormatKind.NUMBER)


def _parse_section(tokens: list[str]) -> _Section:
    match = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    condition = (match[1], int(match[2])) if match else None
    literals = [""]
    for token in tokens:
        if _INVISIBLE_TOKEN.fullmatch(token) or (token == "#" and len(literals) == 1):
            continue
        if token in ("0", "#"):
            literals.append("")
        elif token.startswith(('"', "\\")):
            literals[-1] += token[1:] if token[0] == "\\" else token[1:-1]
        elif token in "-+() :":
            literals[-1] += token
        else:  # A decimal point, a percent sign, an exponent or a currency: the value is a quantity.
            return _Section(condition, ())
    return _Section(condition, tuple(literals) if len(literals) > 2 else ())
