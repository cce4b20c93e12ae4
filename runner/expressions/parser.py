"""Parses an expression into a syntax tree, with the grammar and operator precedence of expr-lang."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from connectors.errors import RunnerError
from connectors.parameterized_text import ParameterizedText
from runner.expressions.lexer import Token, iter_tokens
from runner.expressions.limits import MAX_NESTING_DEPTH, NESTED_TOO_DEEPLY

COMPARISON_OPERATORS = ("==", "!=", "<", ">", "<=", ">=")
ARITHMETIC_OPERATORS = ("+", "-", "*", "/", "%", "**")
STRING_OPERATORS = ("matches", "contains", "startsWith", "endsWith")
_WORD_OPERATORS = ("in", *STRING_OPERATORS)
_PRECEDENCE = {
    "|": 1,
    "or": 10,
    "and": 15,
    **dict.fromkeys((*COMPARISON_OPERATORS, *_WORD_OPERATORS), 20),
    "..": 25,
    **dict.fromkeys("+-", 30),
    **dict.fromkeys("*/%", 60),
    "**": 100,
    "??": 500,
}
_NOT_PRECEDENCE = 50
_SIGN_PRECEDENCE = 90
_CONSTANTS = {"true": True, "false": False, "nil": None}
_SYNTAX_HINTS = {
    "=": 'write "==" to compare.',
    "===": 'write "==" to compare.',
    "!==": 'write "!=" for "not equal".',
    "<>": 'write "!=" for "not equal".',
    "&": 'write "and" or "&&".',
    "{": "templates are written << ... >>, and objects {name: value}.",
    **{
        word: f'write "{word.lower()}" in lower case.'
        for word in ("AND", "OR", "NOT", "IN", "True", "False", "TRUE", "FALSE")
    },
    **dict.fromkeys(("null", "NULL", "None"), 'write "nil" for a missing value.'),
    **dict.fromkeys(("is", "IS"), 'write "== nil" or "!= nil".'),
    **dict.fromkeys(("like", "LIKE"), 'write "contains" or "matches".'),
}
_END = Token("end", "")


class Node(Struct, frozen=True):
    op: str
    """An operator, or one of literal, field, row, variable, let, member, slice, array, object, call and ?:.

    The parser also creates `name` nodes, which the rewriter resolves to a variable, a field or the row.
    """
    args: tuple[Node, ...] = ()
    value: Any = None
    """The value of a literal, the name of a field, variable or function, or the keys of an object."""
    optional: bool = False


def walk_tree(node: Node) -> Iterator[Node]:
    yield node
    for arg in node.args:
        yield from walk_tree(arg)


def create_literal(value: Any) -> Node:
    if isinstance(value, list | tuple):
        return Node("array", tuple(map(create_literal, value)))
    return Node("literal", value=value)


def create_call(name: str, *args: Node) -> Node:
    return Node("call", args, name)


def parse_expression(text: ParameterizedText) -> Node:
    parser = _Parser([*iter_tokens(text), _END])
    tree = parser.parse_sequence()
    parser.require_token("")
    return tree


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens, self._position = tokens, 0
        self._depth = 0

    def _peek_token(self, offset: int = 0) -> Token:
        return self._tokens[min(self._position + offset, len(self._tokens) - 1)]

    def _consume_token(self) -> Token:
        self._position += 1
        return self._peek_token(-1)

    def _accept_token(self, text: str) -> bool:
        return self._peek_token().text == text and bool(self._consume_token())

    def require_token(self, text: str) -> None:
        if not self._accept_token(text):
            raise self._create_syntax_error(self._peek_token(), f'"{text}"' if text else "an operator")

    def _create_syntax_error(self, token: Token, expected: str) -> RunnerError:
        if token.text in _SYNTAX_HINTS:
            return RunnerError(f'"{token.text}" in the expression: {_SYNTAX_HINTS[token.text]}')
        if token.text in ('"', "'", "`"):
            return RunnerError(f"a string in the expression has no closing {token.text}.")
        if token is _END:
            return RunnerError(f"the expression ends where {expected} is expected.")
        display_text = token.text if token.kind == "value" else f'"{token.text}"'
        hint = ' For a name with spaces, write row["unit price"].' if token.kind == "name" else ""
        return RunnerError(f"the expression has {display_text} where {expected} is expected.{hint}")

    def _increment_depth(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING_DEPTH:
            raise RunnerError(NESTED_TOO_DEEPLY)

    def parse_sequence(self) -> Node:
        """Parse expressions separated by semicolons. `a; b` is a `let` whose variable has no name."""
        first = self.parse_expression()
        if not self._accept_token(";") or self._peek_token().text in ("", ")", "}"):
            return first
        self._increment_depth()
        rest = self.parse_sequence()
        self._depth -= 1
        return Node("let", (first, rest), "")

    def parse_expression(self, min_precedence: int = 0) -> Node:
        """Parse up to the first binary operator whose precedence is below `min_precedence`."""
        initial_depth = self._depth
        self._increment_depth()
        left = self._parse_operand()
        chained_operand = None
        while True:
            is_negated = self._peek_token().text == "not" and self._peek_token(1).text in _WORD_OPERATORS
            operator_offset = 1 if is_negated else 0
            op = self._peek_token(operator_offset).text
            if _PRECEDENCE.get(op, -1) < min_precedence:
                break
            self._position += operator_offset + 1
            if op == "|":
                left = self._parse_call(self._consume_token(), left)
                self._increment_depth()
                continue
            is_right_associative = op == "**"
            right = self.parse_expression(_PRECEDENCE[op] if is_right_associative else _PRECEDENCE[op] + 1)
            is_ordering = op in ("<", ">", "<=", ">=")
            if is_ordering and chained_operand:  # 1 < x < 5
                left = Node("and", (left, Node(op, (chained_operand, right))))
            elif op in ("and", "or") and left.op == op:
                left = Node(op, (*left.args, right))
                self._depth -= 1  # Another operand of the same node adds no level.
            else:
                left = Node("not", (Node(op, (left, right)),)) if is_negated else Node(op, (left, right))
            chained_operand = right if is_ordering else None
            self._increment_depth()
        if min_precedence == 0 and self._accept_token("?"):
            true_branch = left if self._peek_token().text == ":" else self.parse_expression()
            self.require_token(":")
            left = Node("?:", (left, true_branch, self.parse_expression()))
        self._depth = initial_depth
        return left

    def _parse_operand(self) -> Node:
        token = self._consume_token()
        if token.text == "let" and self._peek_token().kind == "name" and self._peek_token(1).text == "=":
            return self._parse_let()
        if token.text == "if":
            return self._parse_if()
        if token.text == "not":
            return Node("not", (self.parse_expression(_NOT_PRECEDENCE),))
        if token.text in ("-", "+"):
            operand = self.parse_expression(_SIGN_PRECEDENCE)
            if operand.op == "literal" and type(operand.value) in (int, float):
                return create_literal(-operand.value) if token.text == "-" else operand
            return Node("*", (create_literal(-1 if token.text == "-" else 1), operand))
        return self._parse_postfix(self._parse_primary(token))

    def _parse_let(self) -> Node:
        name = self._consume_token().text
        if name in (*_CONSTANTS, *_PRECEDENCE, *_SYNTAX_HINTS, "if", "not", "$env"):
            raise RunnerError(f'"{name}" is a reserved word, so it cannot be the name of a variable.')
        self.require_token("=")
        value = self.parse_expression()
        self.require_token(";")
        return Node("let", (value, self.parse_sequence()), name)

    def _parse_if(self) -> Node:
        if not any(token.text == "else" for token in self._tokens[self._position :]):
            raise RunnerError('write if condition { a } else { b }. For a field named "if", write row["if"].')
        condition, true_branch = self.parse_expression(), self._parse_block()
        self.require_token("else")
        self._increment_depth()
        false_branch = self._parse_if() if self._accept_token("if") else self._parse_block()
        return Node("?:", (condition, true_branch, false_branch))

    def _parse_block(self) -> Node:
        self.require_token("{")
        body = self.parse_sequence()
        self.require_token("}")
        return body

    def _parse_primary(self, token: Token) -> Node:
        if token.kind in ("value", "field"):
            return create_literal(token.value) if token.kind == "value" else Node("field", value=token.value)
        if token.text == "(":
            inner = self.parse_sequence()
            self.require_token(")")
            return inner
        if token.text == "[":
            return Node("array", self._parse_list("]"))
        if token.text == "{" and self._is_object_body(0):
            return self._parse_object()
        if token.text in ("#", "#index", "#acc"):
            return Node("name", value=token.text)
        if token.text == ".":  # `.name` is short for `#.name`, so the dot is parsed again as a member access.
            self._position -= 1
            return Node("name", value="#")
        if token.text == "::":
            return self._parse_call(self._consume_token())
        if token.kind != "name" or token.text in _SYNTAX_HINTS or token.text in _PRECEDENCE:
            raise self._create_syntax_error(token, "a value")
        if self._peek_token().text == "(":
            return self._parse_call(token)
        return create_literal(_CONSTANTS[token.text]) if token.text in _CONSTANTS else Node("name", value=token.text)

    def _is_object_body(self, offset: int) -> bool:
        """Return whether the tokens from `offset`, which follow a brace, belong to an object and not a predicate."""
        if self._peek_token(offset).text == "}":
            return True
        open_count = 0
        while (token := self._peek_token(offset)) is not _END:  # Skips the key, which may be in parentheses.
            open_count += (token.text == "(") - (token.text == ")")
            offset += 1
            if open_count <= 0:
                break
        return self._peek_token(offset).text == ":"

    def _parse_object(self) -> Node:
        entries: list[tuple[Node, Node]] = []
        while not self._accept_token("}"):
            key = self._parse_key()
            self.require_token(":")
            entries.append((key, self.parse_expression()))
            if not self._accept_token(","):
                self.require_token("}")
                break
        return _create_object(entries)

    def _parse_key(self) -> Node:
        token = self._consume_token()
        if token.text == "(":
            return self._parse_primary(token)
        if token.kind == "name" or (token.kind == "value" and token.text[0] in "0123456789."):
            return create_literal(token.text)
        if not isinstance(token.value, str):
            raise self._create_syntax_error(token, "a key")
        return create_literal(token.value)

    def _parse_call(self, name: Token, *leading_arguments: Node) -> Node:
        if name.kind != "name":
            raise self._create_syntax_error(name, "a function")
        self.require_token("(")
        return create_call(name.text, *leading_arguments, *self._parse_list(")"))

    def _parse_list(self, closing: str) -> tuple[Node, ...]:
        items = []
        while not self._accept_token(closing):
            is_predicate = closing == ")" and self._peek_token().text == "{" and not self._is_object_body(1)
            items.append(self._parse_block() if is_predicate else self.parse_expression())
            if not self._accept_token(","):
                self.require_token(closing)
                break
        return tuple(items)

    def _parse_postfix(self, node: Node) -> Node:
        while self._peek_token().text in (".", "?.", "["):
            self._increment_depth()
            optional = self._peek_token().text == "?."
            if self._consume_token().text == "[" or (optional and self._accept_token("[")):
                node = self._parse_subscript(node, optional)
            elif (name := self._consume_token()).kind != "name":
                raise self._create_syntax_error(name, "a name")
            elif self._peek_token().text == "(":
                node = self._parse_call(name, node)
            else:
                node = Node("member", (node, create_literal(name.text)), optional=optional)
        return node

    def _parse_subscript(self, node: Node, optional: bool) -> Node:
        start = create_literal(0) if self._peek_token().text == ":" else self.parse_expression()
        if self._accept_token(":"):
            stop = create_literal(2**31 - 1) if self._peek_token().text == "]" else self.parse_expression()
            node = Node("slice", (node, start, stop))
        else:
            node = Node("member", (node, start), optional=optional)
        self.require_token("]")
        return node


def _create_object(entries: list[tuple[Node, Node]]) -> Node:
    if not all(key.op == "literal" and isinstance(key.value, str) for key, _ in entries):
        return create_call("fromPairs", Node("array", tuple(Node("array", entry) for entry in entries)))
    fields: dict[str, Node] = {}
    for key, value in entries:
        if key.value in fields:
            raise RunnerError(f'the key "{key.value}" appears twice in one object. Remove one.')
        fields[key.value] = value
    return Node("object", tuple(fields.values()), tuple(fields))
