"""Splits an expression into tokens, and decodes its number, string and bytes literals."""

import math
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from connectors.errors import RunnerError
from connectors.parameterized_text import BoundValue, Identifier, ParameterizedText

_SYNONYMS = {"||": "or", "&&": "and", "!": "not", "^": "**"}
_TOKEN = re.compile(
    r"""(?P<space>\s+|//[^\n]*|/\*.*?\*/)
    |(?P<number>0[xXoObB][0-9a-fA-F_]+|(?:\d[\d_]*(?:\.(?!\.)[\d_]*)?|\.\d[\d_]*)(?:[eE][-+]?\d[\d_]*)?)
    |(?P<string>[bB]?(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|(?:`[^`]*`)+)
    |(?P<name>(?:[^\W\d]|\$)[\w$]*)
    |(?P<symbol>[=!]==|<>|[=!<>]=|&&|\|\||\?\?|\?\.(?!\d)|\.\.|\*\*|::(?=\w+\()|/\*|\#\w*|.)""",
    re.X | re.S,
)
_ESCAPE_PATTERN = r"(?s)\\([0-3][0-7]{2}|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|u\{[0-9a-fA-F]{1,6}\}|U[0-9a-fA-F]{8}|.)"
_ESCAPES = dict(zip("abfnrtv\\'\"`?", "\a\b\f\n\r\t\v\\'\"`?", strict=True))


class Token(Struct, frozen=True):
    kind: str
    """One of value, field, name, symbol and end."""
    text: str
    value: Any = None


def iter_tokens(text: ParameterizedText) -> Iterator[Token]:
    for part in text.parts:
        if isinstance(part, BoundValue):
            yield Token("value", "<< ... >>", part.value)
        elif isinstance(part, Identifier):
            yield Token("field", "<< ... >>", part.name)
        else:
            for match in _TOKEN.finditer(part):
                if match.lastgroup == "number":
                    yield Token("value", match[0], _parse_number(match[0]))
                elif match.lastgroup == "string":
                    yield Token("value", match[0], _parse_string(match[0]))
                elif match[0] == "/*":
                    raise RunnerError("a comment in the expression has no closing */.")
                elif match.lastgroup != "space":
                    yield Token(match.lastgroup or "", _SYNONYMS.get(match[0], match[0]))


def _parse_number(text: str) -> int | float:
    digits = text.replace("_", "")
    if re.fullmatch(r"0\d+", digits):
        raise RunnerError(f'{text} has a leading zero. For a string, write "{text}" in quotes.')
    try:
        number = int(digits, 0) if re.fullmatch(r"0[xXoObB].*|\d+", digits) else float(digits)
    except ValueError:
        raise RunnerError(f"{text[:40]} is not a number.") from None
    if number >= (10**38 if isinstance(number, int) else math.inf):
        raise RunnerError(
            f"{text[:40]} is too large. The limits are 38 digits for an integer and 1.8e308 for a DOUBLE."
        )
    return number


def _parse_string(text: str) -> str | bytes:
    if text[0] == "`":
        return text[1:-1].replace("``", "`")
    if text[0] not in "bB":
        return re.sub(_ESCAPE_PATTERN, _decode_escape, text[1:-1])
    # In Latin-1, each character is one byte.
    content = text[2:-1].encode(errors="surrogatepass").decode("latin-1")
    return re.sub(_ESCAPE_PATTERN, _decode_byte_escape, content).encode("latin-1")


def _decode_escape(match: re.Match[str]) -> str:
    sequence = match[1]
    if len(sequence) > 1:
        code = int(sequence, 8) if sequence.isdigit() else int(sequence[1:].strip("{}"), 16)
        if code < 0x110000 and not 0xD800 <= code < 0xE000:
            return chr(code)
    if sequence not in _ESCAPES:
        raise RunnerError(
            f"{match[0]} is not an escape sequence. Double the backslash, or use a `raw string` in backticks."
        )
    return _ESCAPES[sequence]


def _decode_byte_escape(match: re.Match[str]) -> str:
    if match[1][0] in "uU":
        raise RunnerError(f"a bytes literal cannot contain {match[0]}. Write each byte as \\xNN.")
    return _decode_escape(match)
