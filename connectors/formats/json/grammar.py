"""Finds the ends of JSON values, valid or not, by their brackets and quotes."""

import re

from connectors.limits import MAX_DEPTH, TOO_DEEP
from connectors.types.json_text import STRING_PATTERN, is_well_formed

SPACE = rb"[ \t\r\n]*+"
"""JSON's whitespace, which excludes the form feed and the vertical tab of `\\s`."""
_NESTED = (rb'[{\[](?:[^"{}\[\]]++|%b|' % STRING_PATTERN) * MAX_DEPTH + b"(?!)" + rb")*+[}\]]" * MAX_DEPTH
VALUE = re.compile(rb'%b|%b|[^ \t\r\n,"{}\[\]]++' % (_NESTED, STRING_PATTERN), re.S)
_COMPLETE_ITEMS = rb"(?s:%b(?:%b)%b,(?=%b[^\]]))*+" % (SPACE, VALUE.pattern, SPACE, SPACE)
"""It is compiled on first use, which takes several milliseconds."""
_FIRST_KEY = re.compile(rb"%b(\{%b%b)" % (SPACE, SPACE, STRING_PATTERN))
_MAX_BOUNDARY_GUESSES = 8
_SPACE = re.compile(SPACE)


def skip_space(data: bytes, offset: int = 0) -> int:
    """Return the offset of the first byte of `data` from `offset` that is not whitespace, or the length of `data`."""
    match = _SPACE.match(data, offset)
    assert match
    return match.end()


def find_item_boundary(data: bytes, start: int, end: int) -> int:
    """Return the offset after a late comma between two items of an array in `data[start:end]`, or else `start`.

    An item must begin at `start`. The next one usually has the same first key, and parsing up to that key to verify
    the guess is far faster than the pattern.
    """
    if first_key := _FIRST_KEY.match(data, start, end):
        guess = end
        for _ in range(_MAX_BOUNDARY_GUESSES):
            guess = data.rfind(first_key[1], first_key.end(), guess)
            if guess < 0 or (comma := data.rfind(b",", start, guess)) < 0:
                break
            if skip_space(data, comma + 1) == guess and is_well_formed(b"[%b]" % data[start:comma]):
                return comma + 1
    return find_last_item_boundary(data, start, end)


def find_last_item_boundary(data: bytes, start: int, end: int) -> int:
    """Like `find_item_boundary`, but return the offset after the last such comma."""
    match = re.compile(_COMPLETE_ITEMS).match(data, start, end)
    assert match
    return match.end()


def describe_syntax_error(remainder: bytes, container: str, hint: str = "Correct the file.") -> str:
    """Return the message for a `container`, such as "array", in which no value matches at the start of `remainder`."""
    if re.match(rb"(?:[^{}\[\]]*+[{\[]){%d}" % (MAX_DEPTH + 1), remainder):
        return TOO_DEEP
    return f"the {container} is truncated, or has an invalid comma, quote or bracket from this line. {hint}"
