"""Extracts the conditions of a filter that a source can evaluate."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import pyarrow as pa
from msgspec import Struct

from connectors.batch.batch import Batch
from connectors.batch.provenance import RowNumberProvenance
from connectors.errors import RunnerError
from connectors.predicate import Comparison, Predicate
from connectors.types.column import Column, ColumnEncoding
from connectors.types.python import to_python
from runner.expressions.analyzer import Expression
from runner.expressions.coercion import get_kind, to_operand
from runner.expressions.comparison import resolve_untyped_literal
from runner.expressions.evaluator import evaluate_expression, evaluate_predicate
from runner.expressions.parser import Node, create_literal, walk_tree
from runner.expressions.rewriter import is_untyped

type _Operator = Literal["<", "<=", ">", ">=", "in"]

MAX_OPERANDS = 100
"""A source evaluates each operand for each row group or partition, so a longer list can cost more than it saves."""

_OPERATORS: dict[str, _Operator] = {"<": "<", "<=": "<=", ">": ">", ">=": ">=", "==": "in"}
_REVERSED_OPERATORS: dict[str, _Operator] = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "in"}
_FIELD = Node("field", value="value")
_PROVENANCE = RowNumberProvenance("predicate")


class _Condition(Struct, frozen=True):
    """A field compared with subexpressions that may or may not be constant."""

    column: str
    operator: _Operator
    operands: tuple[Node, ...]


class _Comparator(Struct, frozen=True):
    """Implements `Comparison.compare` with the filter's evaluator."""

    constants: tuple[Node, ...]

    def __call__(self, column: Column, operator: str, index: int) -> pa.Array:
        constant, column = self.constants[index], to_operand(column)
        if self._is_undecidable(column, constant):
            return column.values.is_valid()
        comparisons = tuple(Node(operator, (_FIELD, literal)) for literal in resolve_untyped_literal(constant, column))
        batch = Batch(columns={_FIELD.value: column}, row_indices=pa.arange(0, len(column)), provenance=_PROVENANCE)
        return evaluate_predicate(Node("or", comparisons), batch)

    def _is_undecidable(self, column: Column, constant: Node) -> bool:
        """Return whether the filter may keep a value of `column` that fails the comparison with `constant` alone."""
        if column.encoding is ColumnEncoding.TYPED:
            return False
        if column.encoding is ColumnEncoding.TEXT and any(map(is_untyped, self.constants)):
            return True  # The filter uses the type that it infers from the entire column.
        # `in` can match every digit of a number written with a fraction, whereas `==` rounds that number to a DOUBLE.
        return len(self.constants) > 1 and type(constant.value) is int and abs(constant.value) >= 2**53


def extract_comparisons(expression: Expression) -> Predicate:
    """Return the top-level conjuncts of `expression` that compare one column with constants.

    Every row for which `expression` is true satisfies all of them. An operand can be an `UntypedText`, which stands
    for a number or boolean if the column has such a type, and otherwise for a string.
    """
    conditions = filter(None, map(_match_condition, _iter_conjuncts(expression.tree)))
    return tuple(filter(None, map(_create_comparison, conditions)))


def _iter_conjuncts(node: Node) -> Iterator[Node]:
    if node.op == "and":
        for argument in node.args:
            yield from _iter_conjuncts(argument)
    elif node.op == "let":
        yield from _iter_conjuncts(node.args[1])
    else:
        yield node


def _match_condition(node: Node) -> _Condition | None:
    match node:
        case Node(op="field", value=name):
            return _Condition(name, "in", (create_literal(True),))
        case Node(op="in", args=(Node(op="field", value=name), Node(op="array", args=items))):
            return _Condition(name, "in", items)
        case Node(op=op, args=(Node(op="field", value=name), operand)) if op in _OPERATORS:
            return _Condition(name, _OPERATORS[op], (operand,))
        case Node(op=op, args=(operand, Node(op="field", value=name))) if op in _OPERATORS:
            return _Condition(name, _REVERSED_OPERATORS[op], (operand,))
        case Node(op="or", args=alternatives):
            return _merge_equalities(alternatives)
    return None


def _merge_equalities(alternatives: Sequence[Node]) -> _Condition | None:
    """Return one `in` condition if all `alternatives` test the same column for equality."""
    column_names = set()
    operands: list[Node] = []
    for condition in map(_match_condition, alternatives):
        if condition is None or condition.operator != "in":
            return None
        column_names.add(condition.column)
        operands += condition.operands
    return _Condition(column_names.pop(), "in", tuple(operands)) if len(column_names) == 1 else None


def _create_comparison(condition: _Condition) -> Comparison | None:
    if not 0 < len(condition.operands) <= MAX_OPERANDS:
        return None
    values = tuple(map(_evaluate_constant, condition.operands))
    if any(
        isinstance(value, bytes | None) or (isinstance(value, float) and not math.isfinite(value)) for value in values
    ):
        return None
    # A computed string is not folded, since only a string literal can stand for a date, a time or a UUID.
    constants = tuple(
        node if isinstance(value, str) else create_literal(value)
        for node, value in zip(condition.operands, values, strict=True)
    )
    return Comparison(condition.column, condition.operator, values, _Comparator(constants))


def _evaluate_constant(node: Node) -> Any:
    """Return the scalar value of `node`, or None if it is nil or nested, reads the row or a variable, or fails."""
    if node.op == "literal":
        return node.value
    if any(descendant.op in ("field", "row", "variable") for descendant in walk_tree(node)):
        return None
    try:
        column = evaluate_expression(node, Batch(columns={}, row_indices=pa.arange(0, 1), provenance=_PROVENANCE))
        if column.encoding is not ColumnEncoding.TYPED or get_kind(column.values.type) in ("array", "object"):
            return None
        return to_python(column)[0]
    except RunnerError:  # The filter reports it, with the location of a row.
        return None
