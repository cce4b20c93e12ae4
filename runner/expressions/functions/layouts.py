"""Splits a date layout into literal text and the elements of Go's reference time, Mon Jan 2 15:04:05 MST 2006."""

import re

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

type Layout = list[str]
"""Literal text at even indices, and an element at each odd index."""

_ELEMENT_PATTERN = (
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|PM|pm|2006|002|0[1-6]|15|__2|_2(?!006)|[1-5]"
    r"|[-Z]07(?:0000|:00:00|00|:00)?|[.,](?:0+|9+)(?![0-9]))"
)
_ELEMENTS_BY_CODE = {
    "%Y": "2006",
    "%y": "06",
    "%m": "01",
    "%B": "January",
    "%b": "Jan",
    "%d": "02",
    "%A": "Monday",
    "%a": "Mon",
    "%H": "15",
    "%I": "03",
    "%M": "04",
    "%S": "05",
    "%p": "PM",
    "%j": "002",
    ".%f": ".000000",
    "%z": "-0700",
}


def split_layout(text: str) -> Layout | None:
    """Split `text`, a Go layout or one with `strftime` codes. Return None if it has a code without a Go element."""
    if "%" not in text:
        return re.split(_ELEMENT_PATTERN, text)
    layout = re.split(r"(\.%f|%.?)", text)
    if not _ELEMENTS_BY_CODE.keys() >= set(layout[1::2]):
        return None
    layout[1::2] = [_ELEMENTS_BY_CODE[code] for code in layout[1::2]]
    return layout


def is_fraction(element: str) -> bool:
    return element[0] in ".,"


def is_offset(element: str) -> bool:
    return element[0] in "-Z"
