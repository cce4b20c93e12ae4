"""Edits the text of a CREATE TABLE statement."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\[[^\]]+\]|\w+|\s+|.""", re.S)
_TABLE_CONSTRAINT = re.compile(r"(?i)(?:CONSTRAINT|PRIMARY|UNIQUE|CHECK|FOREIGN)\b")
_COLUMN_CONSTRAINT = re.compile(r"(?i)CONSTRAINT|PRIMARY|NOT|NULL|UNIQUE|CHECK|DEFAULT|COLLATE|REFERENCES|USING")


class TableDefinition:
    """The columns and constraints of a statement. Its comments are discarded."""

    def __init__(self, statement: str) -> None:
        terms = _split_terms(statement)
        index = next(index for index, term in enumerate(terms) if term.startswith("("))
        self._prefix, self._suffix = "".join(terms[:index]), "".join(terms[index + 1 :]).rstrip("; ")
        self._items = [""]
        for term in _split_terms(terms[index][1:-1]):
            if term == ",":
                self._items.append("")
            else:
                self._items[-1] += term
        self._items = [item.strip() for item in self._items]

    def __str__(self) -> str:
        return f"{self._prefix}({', '.join(self._items)}){self._suffix}"

    def is_constrained(self, name: str) -> bool:
        """Return whether the column `name` is part of a key or a check constraint."""
        index = self._find_column(name)
        keywords = {term.upper() for term in _split_terms(self._items[index])[1:]}
        return not keywords.isdisjoint(("PRIMARY", "UNIQUE", "CHECK")) or any(
            _constrains_column(item, name) for item in self._items
        )

    def alter_column(self, name: str, sql_type: str | None, *, drops_not_null: bool) -> None:
        """A `sql_type` of None keeps the type."""
        index = self._find_column(name)
        quoted_name, *terms = _split_terms(self._items[index])
        if sql_type is not None:
            type_end = next((end for end, term in enumerate(terms) if _COLUMN_CONSTRAINT.fullmatch(term)), len(terms))
            terms[:type_end] = [f" {sql_type} "]
        if drops_not_null:  # A bare NULL is a valid constraint, which has no effect.
            words = [term.upper() for term in terms]
            terms = [term for start, term in enumerate(terms) if words[start : start + 3] != ["NOT", " ", "NULL"]]
        self._items[index] = (quoted_name + "".join(terms)).strip()

    def drop_column(self, name: str) -> None:
        """Remove the column `name`, and the table constraints that use it."""
        del self._items[self._find_column(name)]
        self._items = [item for item in self._items if not _constrains_column(item, name)]

    def _find_column(self, name: str) -> int:
        return next(
            index
            for index, item in enumerate(self._items)
            if not _TABLE_CONSTRAINT.match(item) and _unquote_name(next(_iter_tokens(item))) == name.lower()
        )


def uses_column(sql: str, name: str) -> bool:
    """Return whether the first parentheses of an index or a constraint contain the column `name`."""
    parentheses = next((term for term in _split_terms(sql) if term.startswith("(")), "")
    tokens = {_unquote_name(token) for token in _iter_tokens(parentheses) if not token.startswith("'")}
    return name.lower() in tokens


def _constrains_column(item: str, name: str) -> bool:
    return bool(_TABLE_CONSTRAINT.match(item)) and uses_column(item, name)


def _unquote_name(token: str) -> str:
    return (token[1:-1].replace(token[0] * 2, token[0]) if token[0] in "\"'`[" else token).lower()


def _iter_tokens(sql: str) -> Iterator[str]:
    """Each sequence of whitespace and comments becomes one space."""
    follows_space = False
    for token in _TOKEN.findall(sql):
        is_space = token.isspace() or token.startswith(("--", "/*"))
        if not (is_space and follows_space):
            yield " " if is_space else token
        follows_space = is_space


def _split_terms(sql: str) -> list[str]:
    """Return the tokens of `sql`, with each outermost pair of parentheses and its contents as one."""
    terms, depth = list[str](), 0
    for token in _iter_tokens(sql):
        if depth:
            terms[-1] += token
        else:
            terms.append(token)
        depth += (token == "(") - (token == ")")
    return terms
