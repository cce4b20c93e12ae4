"""Translates globs to regular expressions."""

import re
from collections.abc import Iterable

WILDCARD = re.compile(r"\*\*/|\*\*|\*|\?|\[!?[^\]/]+\]")


def compile_exclusions(globs: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches the start of every path at or under one of `globs`."""
    alternatives = "|".join(compile_glob(glob).pattern for glob in globs) or "(?!)"
    return re.compile(f"(?:{alternatives})(?:/|$)", re.S)


def compile_glob(glob: str) -> re.Pattern[str]:
    """Return a regular expression for `glob` in which the file extension is case-insensitive."""
    extension = re.search(r"(\.\w+)*$", glob)
    assert extension
    stem, pattern, position = glob[: extension.start()], "", 0
    for wildcard in WILDCARD.finditer(stem):
        pattern += re.escape(stem[position : wildcard.start()]) + _translate_wildcard(wildcard[0])
        position = wildcard.end()
    return re.compile(f"{pattern}{re.escape(stem[position:])}(?i:{re.escape(extension[0])})", re.S)


def _translate_wildcard(wildcard: str) -> str:
    if wildcard.startswith("["):
        from fnmatch import translate

        return f"(?:(?!/){translate(wildcard)[:-2]}|{re.escape(wildcard)})"
    return {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}[wildcard]
