"""The registry of built-in functions. The reference page is generated from it."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module

from runner.expressions.functions.base import Function

GROUP_MODULES = {
    "Strings": "strings",
    "Numbers": "numbers",
    "Arrays": "arrays",
    "Aggregates": "aggregates",
    "Objects": "maps",
    "Conversion": "conversion",
    "Bits": "bits",
    "Durations": "durations",
    "Dates": "dates",
}
"""The module whose `FUNCTIONS` defines each group."""

HIGHER_ORDER_FUNCTIONS = (
    *("any", "all", "none", "one", "count", "filter", "map"),
    *("find", "findIndex", "findLast", "findLastIndex", "groupBy", "sortBy", "reduce"),
)


@cache
def load_group(group: str) -> Mapping[str, Function]:
    functions: Mapping[str, Function] = import_module(f"{__name__}.{GROUP_MODULES[group]}").FUNCTIONS
    return functions


class _LazyRegistry(Mapping[str, Function]):
    """The functions of all groups by name. A lookup imports the groups in order, until one has that name."""

    def __getitem__(self, name: str) -> Function:
        for functions in map(load_group, GROUP_MODULES):
            if name in functions:
                return functions[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for group in GROUP_MODULES for name in load_group(group))

    def __len__(self) -> int:
        return sum(len(load_group(group)) for group in GROUP_MODULES)


FUNCTIONS = _LazyRegistry()
