"""Resolves the names in a syntax tree, and rewrites its shorthand forms to the nodes that the evaluator implements."""

import datetime as dt

from msgspec.structs import replace

from connectors.errors import RunnerError
from connectors.parameterized_text import UntypedText
from runner.expressions import limits
from runner.expressions.functions import FUNCTIONS, HIGHER_ORDER_FUNCTIONS
from runner.expressions.functions.base import STRING
from runner.expressions.parser import COMPARISON_OPERATORS, Node, create_call, create_literal
from runner.expressions.validation import validate_node

_ROW_NAMES = ("row", "item", "$env")
_NUMERIC_OPERATORS = ("-", "*", "/", "%", "**", "..")
_ITEM = Node("name", value="#")


def rewrite_tree(tree: Node, now: dt.datetime) -> Node:
    """Return `tree` without `name` nodes, and with `now` for `now()`. Raise `RunnerError` if it can never run."""
    return _Rewriter(now).rewrite_node(tree, {}, 0, 0)


def is_text(node: Node) -> bool:
    """Return whether `node` evaluates to a string for any input."""
    if node.op == "call":
        return node.value not in HIGHER_ORDER_FUNCTIONS and FUNCTIONS[node.value].result_type == STRING
    if node.op == "literal":
        return isinstance(node.value, str) and not is_untyped(node)
    return node.op == "+" and any(map(is_text, node.args))


def is_untyped(node: Node) -> bool:
    return isinstance(node.value, UntypedText)


def is_predicate_argument(node: Node, index: int) -> bool:
    """Return whether the argument of `node` at `index` is evaluated once per array item."""
    return index == 1 and node.op == "call" and node.value in HIGHER_ORDER_FUNCTIONS


class _Rewriter:
    def __init__(self, now: dt.datetime) -> None:
        self._now = now
        self._visited_nodes: dict[int, Node] = {}
        """By id. The references keep each id unique."""
        self._visit_count = 0

    def rewrite_node(self, node: Node, variables: dict[str, Node], depth: int, predicate_depth: int) -> Node:
        """Rewrite `node`, in which each name of `variables` stands for the given node."""
        self._validate_size(node, depth, predicate_depth)
        node = _expand_shorthand(_resolve_name(node, variables) if node.op == "name" else node)
        if node.op == "let":
            value = self.rewrite_node(node.args[0], variables, depth + 1, predicate_depth)
            variables = variables | {node.value: value if _can_inline(value) else _create_variable(node.value, value)}
            body = self.rewrite_node(node.args[1], variables, depth + 1, predicate_depth)
            return body if _can_inline(value) else replace(node, args=(value, body))
        args = []
        for index, arg in enumerate(node.args):
            if is_predicate_argument(node, index):
                names = ("#", "#index", "#acc") if node.value == "reduce" else ("#", "#index")
                predicate_variables = variables | {name: Node("variable", value=name) for name in names}
                args.append(self.rewrite_node(arg, predicate_variables, depth + 1, predicate_depth + 1))
            else:
                args.append(self.rewrite_node(arg, variables, depth + 1, predicate_depth))
        if node.op == "call" and node.value == "now" and len(args) <= 1:
            if not args:
                return create_literal(self._now)
            node, args = replace(node, value="In"), [create_literal(self._now), *args]
        node = replace(node, args=tuple(args)) if args else node
        validate_node(node)
        return _simplify_access(_resolve_untyped_operands(node))

    def _validate_size(self, node: Node, depth: int, predicate_depth: int) -> None:
        self._visited_nodes[id(node)] = node
        self._visit_count += 1
        if self._visit_count - len(self._visited_nodes) > limits.MAX_REPEATED_NODES:
            raise RunnerError(
                f"the expression repeats more than {limits.MAX_REPEATED_NODES:,} operands. "
                'Compute them once, with "let".'
            )
        if depth > 2 * limits.MAX_NESTING_DEPTH:  # One level of syntax can be two of the tree, as in `a not in b`.
            raise RunnerError(limits.NESTED_TOO_DEEPLY)
        if predicate_depth > limits.MAX_PREDICATE_DEPTH:
            raise RunnerError(f"predicates are nested more than {limits.MAX_PREDICATE_DEPTH} levels deep. Split them.")


def _resolve_name(node: Node, variables: dict[str, Node]) -> Node:
    name = node.value
    if name in variables:
        return variables[name]
    if name == "#acc":
        raise RunnerError('"#acc" is the accumulator, so it can only be used inside reduce.')
    if name in ("#", "#index"):
        raise RunnerError(
            f'"{name}" refers to the current item, so it can only be used inside {", ".join(HIGHER_ORDER_FUNCTIONS)}.'
        )
    return Node("row" if name in _ROW_NAMES else "field", value=name)


def _can_inline(value: Node) -> bool:
    """Return whether a variable can be replaced by its `value`, which keeps the coercion and pushdown of its uses."""
    if value.op == "array":
        return all(item.op == "literal" for item in value.args)
    return value.op in ("literal", "field", "row")


def _create_variable(name: str, value: Node) -> Node:
    """Return the node that reads the variable `name`, for which `is_text` is the same as for its `value`."""
    variable = Node("variable", value=name)
    return create_call("string", variable) if is_text(value) else variable


def _expand_shorthand(node: Node) -> Node:
    match node:
        case Node(op="in", args=(value, Node(op="..", args=(start, end)))):
            is_integral = Node("==", (Node("%", (value, create_literal(1))), create_literal(0)))
            return Node("and", (Node(">=", (value, start)), Node("<=", (value, end)), is_integral))
        case Node(op="call", value="count" | "sortBy", args=(array,)):
            return replace(node, args=(array, _ITEM))
        case Node(op="call", value="sum", args=(array, predicate)):
            return create_call("sum", create_call("map", array, predicate))
        case Node(op="call", value="mean" | "median", args=(_, _, *_)):
            return replace(node, args=(Node("array", node.args),))
        case Node(op="call", value="concat" | "merge", args=(_, _, _, *_)):
            # A kernel is called for each combination of the kinds of its operands.
            return replace(node, args=(replace(node, args=node.args[:-1]), node.args[-1]))
    return node


def _resolve_untyped_operands(node: Node) -> Node:
    if not any(map(is_untyped, node.args)):
        return node
    if node.op in ("==", "!="):
        operand, untyped = sorted(node.args, key=is_untyped)
        is_equal = Node("in", (operand, Node("array", (untyped,))))
        return is_equal if node.op == "==" else Node("not", (is_equal,))
    if node.op in (*COMPARISON_OPERATORS, *_NUMERIC_OPERATORS):
        args = (create_literal(arg.value.parse_scalar()) if is_untyped(arg) else arg for arg in node.args)
        return replace(node, args=tuple(args))
    return node


def _simplify_access(node: Node) -> Node:
    """Convert an access with a constant key to a member, or to a field so that other columns need not be read."""
    match node:
        case Node(op="call", value="get", args=(_, Node(op="literal", value=str() | None))):
            return _simplify_access(Node("member", node.args, optional=True))
        case Node(op="member", args=(container, Node(op="literal", value=None))):  # The key of nil in groupBy().
            return Node("member", (container, create_literal("null")), optional=True)
        case Node(op="member", args=(Node(op="row"), Node(op="literal", value=str(name)))):
            return Node("field", value=name, optional=node.optional)
    return node
