"""Rejects a syntax tree node that can never be evaluated."""

import datetime as dt
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from connectors.errors import RunnerError, suggest_name, summarize_error, truncate_value
from runner.expressions.functions import FUNCTIONS, HIGHER_ORDER_FUNCTIONS
from runner.expressions.limits import MAX_RANGE_LENGTH, RANGE_TOO_LONG
from runner.expressions.parser import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, STRING_OPERATORS, Node

_FUNCTION_EQUIVALENTS = {
    **dict.fromkeys(("regexp_replace", "regex_replace", "sub"), "replaceRegex(text, pattern, replacement)"),
    **dict.fromkeys(("regexp_extract", "regex_extract", "extract"), "extractRegex(text, pattern)"),
    **dict.fromkeys(("md5", "sha1", "hash"), "sha256(value)"),
    **dict.fromkeys(("coalesce", "ifnull"), "a ?? b"),
    **dict.fromkeys(("substr", "substring"), "text[start:end]"),
    "str": "string(value)",
}
"""The equivalents of function names from other languages, for error messages."""


def validate_node(node: Node) -> None:
    """Raise `RunnerError` if `node` is invalid. Its arguments must have been rewritten."""
    if node.op == "literal" and not isinstance(node.value, str | bytes | int | float | Decimal | dt.date | None):
        raise RunnerError(
            f"{truncate_value(node.value)} cannot be used in an expression. Use a string, a number, a date or a list."
        )
    if node.op in (*COMPARISON_OPERATORS, *ARITHMETIC_OPERATORS, *STRING_OPERATORS, "in"):
        scalar_operands = node.args[:1] if node.op == "in" else node.args
        for operand in scalar_operands:
            if operand.op == "row":
                raise RunnerError(
                    f'"{operand.value}" is the entire record. For a field of that name, write row["{operand.value}"].'
                )
    if node.op == "matches" and node.args[1].op == "literal":
        _validate_pattern(node.args[1], '"matches"')
    if node.op == "..":
        start, end = (arg.value for arg in node.args)
        if type(start) is type(end) is int and end - start >= MAX_RANGE_LENGTH:
            raise RunnerError(f"{RANGE_TOO_LONG}.")
    if node.op == "call":
        try:
            _validate_call(node)
        except ValueError as error:
            raise RunnerError(f"in {node.value}(), {error}.") from None


def _validate_call(node: Node) -> None:
    name, argument_count = node.value, len(node.args)
    literals = [arg.value if arg.op == "literal" else None for arg in node.args]
    if name == "replaceRegex" and argument_count == 3:
        _validate_replacement(*node.args[1:])
    if name == "extractRegex" and argument_count == 2:
        _validate_pattern(node.args[1], "extractRegex()")
    if name == "sortBy" and argument_count == 3:
        from runner.expressions.ordering import validate_sort_order

        validate_sort_order(literals[2])
    if name in HIGHER_ORDER_FUNCTIONS:
        if argument_count not in ((2, 3) if name in ("reduce", "sortBy") else (2,)):
            raise RunnerError(f"{name}() takes an array and a predicate, such as {name}(orders, #.total > 100).")
    elif name not in FUNCTIONS:
        raise RunnerError(f'the function "{name}" is not supported.{_suggest_function(name)}')
    elif not FUNCTIONS[name].accepts_argument_count(argument_count):
        raise RunnerError(f"{name}() takes ({FUNCTIONS[name].signature}), but the argument count is {argument_count}.")
    elif validate_literals := FUNCTIONS[name].validate_literals:
        validate_literals(*literals)


def _validate_pattern(pattern: Node, operation: str) -> None:
    if pattern.op != "literal" or not isinstance(pattern.value, str | None):
        raise RunnerError(f'{operation} requires a fixed pattern, such as "^[a-z]+$".')
    if "\\C" in (pattern.value or "").replace("\\\\", "") and operation != '"matches"':
        raise RunnerError("\\C would cut a character in two. Write . for any character.")
    try:
        pc.match_substring_regex(pa.array([""]), pattern.value or "")
    except pa.ArrowInvalid as error:
        raise RunnerError(f"{truncate_value(pattern.value)} is not an RE2 pattern: {summarize_error(error)}") from None


def _validate_replacement(pattern: Node, replacement: Node) -> None:
    _validate_pattern(pattern, "replaceRegex()")
    if replacement.op != "literal" or not isinstance(replacement.value, str):
        raise RunnerError('replaceRegex() requires a fixed replacement, such as "" or `\\1`.')
    if "(" in (pattern.value or "") and re.search(r"\$\{?[1-9]|[\x01-\x08]", replacement.value):
        raise RunnerError("in replaceRegex(), write the first group as `\\1`, between backticks.")
    try:
        pc.replace_substring_regex(pa.array([""]), pattern.value or "", replacement.value)
    except pa.ArrowInvalid as error:
        raise RunnerError(
            f"{truncate_value(replacement.value)} does not fit the pattern: {summarize_error(error)}"
        ) from None


def _suggest_function(name: str) -> str:
    if name in STRING_OPERATORS:
        return f' Write it as an operator: a {name} "b".'
    if equivalent := _FUNCTION_EQUIVALENTS.get(name.lower()):
        return f" Write {equivalent}."
    return suggest_name(name, [*FUNCTIONS, *HIGHER_ORDER_FUNCTIONS])
