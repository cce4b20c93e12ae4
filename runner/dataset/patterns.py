"""Matches names against the names and globs of a config."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from connectors.batch.batch import match_name
from connectors.errors import ConfigPath, RunnerError, suggest_name


def match_names(
    patterns: Sequence[str], names: Sequence[str], kind: str, config_path: ConfigPath, *, strict: bool = True
) -> set[str]:
    """Return the `names` that match a name or glob in `patterns`. If `strict`, each pattern must match one."""
    available_names, matched_names = set(names), set()
    for index, pattern in enumerate(patterns):
        exact_match = match_name(pattern, available_names)
        matches = {exact_match} if exact_match else {name for name in available_names if fnmatchcase(name, pattern)}
        if strict and not matches:
            raise RunnerError(
                f'no {kind} matches "{pattern}".{suggest_name(pattern, names)}', config_path=(*config_path, index)
            )
        matched_names |= matches
    return matched_names


def find_by_pattern[T](values: Mapping[str, T], *names: str) -> T | None:
    """Return the value whose key equals one of `names`, or else that of the first glob that matches one, or None."""
    exact_keys = (match_name(name, values) for name in names)
    globs = (pattern for pattern in values if any(fnmatchcase(name, pattern) for name in names))
    key = next(filter(None, exact_keys), None) or next(globs, None)
    return None if key is None else values[key]
