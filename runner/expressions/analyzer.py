"""Compiles an expression, and derives its properties before any row is read."""

import datetime as dt
from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from connectors.batch.projection import Projection
from connectors.parameterized_text import ParameterizedText
from runner.expressions.functions import FUNCTIONS, HIGHER_ORDER_FUNCTIONS
from runner.expressions.parser import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, Node, parse_expression, walk_tree
from runner.expressions.rewriter import is_predicate_argument, is_text, is_untyped, rewrite_tree

type FieldPath = tuple[str | None, ...]
"""A field and its nested keys. None stands for any item of an array."""
type _VariablePaths = dict[str, FieldPath | None]

_NIL_PRESERVING_FUNCTIONS = {
    *("lower", "upper", "trim", "trimPrefix", "trimSuffix", "replace", "replaceRegex", "sha256", "repeat", "string"),
    *("len", "int", "float", "abs", "ceil", "floor", "round", "date", "Format"),
}


class Expression(Struct, frozen=True):
    text: str
    tree: Node
    projection: Projection
    field_paths: tuple[FieldPath, ...]
    """The fields that at least one row must have."""
    inferred_columns: frozenset[str]
    """The columns whose text values must be cast to the type inferred from the entire column."""


def compile_expression(text: ParameterizedText, now: dt.datetime) -> Expression:
    """Parse and analyze `text`, with `now` as the value of `now()`. Raise `RunnerError` if it is invalid."""
    tree = rewrite_tree(parse_expression(text), now)
    nodes = list(walk_tree(tree))
    return Expression(
        text="".join(part if isinstance(part, str) else "<< ... >>" for part in text.parts).strip(),
        tree=tree,
        projection=Projection(
            names=frozenset(node.value for node in nodes if node.op == "field"),
            all_columns=any(node.op == "row" for node in nodes),
        ),
        field_paths=tuple(dict.fromkeys(_iter_field_paths(tree, {}))),
        inferred_columns=frozenset(_iter_inferred_columns(tree)),
    )


def is_never_nil(node: Node, is_field_non_null: Callable[[str], bool]) -> bool:
    """Return whether `node` is never nil, given the fields for which `is_field_non_null` is true."""
    non_nil_arguments = [is_never_nil(arg, is_field_non_null) for arg in node.args]
    match node.op:
        case "field":
            return is_field_non_null(node.value)
        case "literal":
            return node.value is not None
        case "??":
            return any(non_nil_arguments)
        case "?:":
            return all(non_nil_arguments[1:])
        case "slice":
            return non_nil_arguments[0] and all(arg.op == "literal" for arg in node.args[1:])
        case "call":
            return all(non_nil_arguments) and node.value in _NIL_PRESERVING_FUNCTIONS
    return all(non_nil_arguments) and node.op in ("+", "-", "*")


def _is_call(node: Node, names: Collection[str]) -> bool:
    return node.op == "call" and node.value in names


def _get_field_path(node: Node, variable_paths: _VariablePaths) -> FieldPath | None:
    """Return the required field that `node` reads, if any. `variable_paths` has the field that each variable reads."""
    if node.op == "field":
        return None if node.optional else (node.value,)
    if node.op == "variable":
        return variable_paths.get(node.value)
    parent_path = _get_field_path(node.args[0], variable_paths) if node.args else None
    if not parent_path:
        return None
    if node.op == "slice" or _is_call(node, ("filter", "reverse", "sort", "sortBy", "take", "uniq")):
        return parent_path
    if _is_call(node, ("first", "last", "find", "findLast")):
        return (*parent_path, None)
    if node.op == "member" and not node.optional and node.args[1].op == "literal":
        key = node.args[1].value
        return (*parent_path, key if isinstance(key, str) else None)
    return None


def _iter_field_paths(node: Node, variable_paths: _VariablePaths) -> Iterator[FieldPath]:
    for index, arg in enumerate(node.args):
        bound_paths = {}
        if is_predicate_argument(node, index):
            array_path = _get_field_path(node.args[0], variable_paths)
            bound_paths["#"] = array_path and (*array_path, None)
        elif node.op == "let" and index == 1:
            bound_paths[node.value] = _get_field_path(node.args[0], variable_paths)
        yield from _iter_field_paths(arg, variable_paths | bound_paths)
    if (path := _get_field_path(node, variable_paths)) and path[-1] is not None:
        yield path


def _iter_inferred_columns(tree: Node) -> Iterator[str]:
    for node in walk_tree(tree):
        for index, arg in enumerate(node.args):
            if arg.op == "field" and needs_inferred_type(node, index):
                yield arg.value


def needs_inferred_type(node: Node, index: int) -> bool:
    """Return whether text in the argument at `index` needs its column's inferred type, since `node` implies none."""
    if node.op in COMPARISON_OPERATORS:
        return all(arg.op == "field" for arg in node.args)
    if node.op == "in":
        return index == 0 and any(map(is_untyped, node.args[1].args))
    if _is_call(node, ("get", "reduce", "sortBy")):
        return index > 0
    if _is_call(node, ("min", "max")):
        return len(node.args) > 1
    if node.op == "call" and node.value not in HIGHER_ORDER_FUNCTIONS:
        return FUNCTIONS[node.value].needs_inferred_type(index)
    if node.op == "?:":
        return index > 0 and not any(map(is_text, node.args[1:]))
    if node.op == "??":
        return not any(map(is_text, node.args))
    if node.op in ARITHMETIC_OPERATORS:
        return not is_text(node)
    if node.op in ("member", "slice"):
        return index > 0
    return node.op in ("array", "object", "..", "let")
