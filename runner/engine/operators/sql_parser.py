"""Finds the tables and columns that a DuckDB query uses."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from connectors import duckdb_client
from connectors.batch.projection import Projection
from connectors.errors import RunnerError
from connectors.parameterized_text import ParameterizedText

_AGGREGATE_FUNCTIONS = ("sum", "count", "count_star", "avg", "min", "max")


class SelectStatement(Struct, frozen=True):
    text: ParameterizedText
    tables: frozenset[str]
    """Lowercase, because DuckDB ignores case. So are `aliases`, `computed_names` and `redefined_names`."""
    projection: Projection
    has_aggregates: bool
    aliases: frozenset[str]
    computed_names: frozenset[str]
    """The column names that the query uses other than as a bare item of its select list."""
    redefined_names: frozenset[str]
    """The output names whose values may differ from those of the input column of the same name."""
    builds_structs: bool


def _walk_objects(tree: Any) -> Iterator[dict[str, Any]]:
    """Yield every JSON object in `tree`, in preorder."""
    if isinstance(tree, dict):
        yield tree
        yield from _walk_objects(list(tree.values()))
    elif isinstance(tree, list):
        for child in tree:
            yield from _walk_objects(child)


@cache
def _get_parser() -> Any:
    """Return a shared connection for parsing. It has no worker threads and no tables, so it can stay open."""
    return duckdb_client.connect_duckdb(threads=1)


def _parse_syntax_tree(query: ParameterizedText) -> Any:
    text, _ = duckdb_client.render_statement(query)
    with _get_parser().cursor() as connection:
        tree = msgspec.json.decode(connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()[0][0])
    if tree["error"] and "syntax" in tree["error_message"] + tree.get("error_subtype", "").lower():
        raise RunnerError(f"the query has a {tree['error_message']}.")
    if tree["error"] or len(tree["statements"]) != 1:
        raise RunnerError("the query must be a single SELECT. In a PIVOT, list the values: ON label IN ('a', 'b').")
    return tree


def _is_wildcard_node(node: dict[str, Any]) -> bool:
    """Return whether the syntax node can read columns without naming them."""
    return (
        node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
        or node.get("ref_type") == "NATURAL"
        or bool(node.get("column_name_alias"))
        or node.get("type") in ("PIVOT", "SHOW_REF")
    )


def _find_projection(nodes: list[dict[str, Any]], references: list[list[str]], tables: frozenset[str]) -> Projection:
    """Return the columns that a query may read. `references` has the dotted parts of each column reference."""
    names = {name for parts in references for name in parts}
    names.update(name for node in nodes for name in node.get("using_columns", ()))
    table_aliases = tables | {node["alias"].lower() for node in nodes if "sample" in node and "alias" in node}
    references_entire_row = any(parts[-1].lower() in table_aliases for parts in references)
    return Projection(frozenset(names), all_columns=references_entire_row or any(map(_is_wildcard_node, nodes)))


def _find_computed_names(tree: Any, references: list[list[str]]) -> frozenset[str]:
    """Return the lowercase names in `references`, except where one is a bare item of the outermost select list."""
    select_list = tree["statements"][0]["node"].get("select_list", [])
    returned_ids = {id(node["column_names"]) for node in select_list if node["class"] == "COLUMN_REF"}
    names = []
    for parts in references:
        names += parts[:-1] if id(parts) in returned_ids else parts
    return frozenset(name.lower() for name in names)


def parse_select(query: ParameterizedText) -> SelectStatement:
    """Parse `query` and find the tables and columns that it reads. Raises RunnerError unless it is one SELECT."""
    tree = _parse_syntax_tree(query)
    nodes = list(_walk_objects(tree))
    tables = frozenset(node["table_name"].lower() for node in nodes if node.get("type") == "BASE_TABLE")
    aliases = frozenset(node["alias"].lower() for node in nodes if node.get("alias"))
    references = [node["column_names"] for node in nodes if node.get("class") == "COLUMN_REF"]
    computed_names = _find_computed_names(tree, references)
    redefined_names = aliases | {item["key"].lower() for node in nodes for item in node.get("replace_list", ())}
    if sum("select_list" in node for node in nodes) > 1:  # A UNION or a subquery may bind a name to other values.
        redefined_names |= computed_names
    return SelectStatement(
        text=query,
        tables=tables,
        projection=_find_projection(nodes, references, tables),
        has_aggregates=any(
            node.get("group_expressions") or node.get("function_name") in _AGGREGATE_FUNCTIONS for node in nodes
        ),
        aliases=aliases,
        computed_names=computed_names | redefined_names,
        redefined_names=redefined_names,
        builds_structs=any(node.get("function_name") in ("struct_pack", "struct_insert") for node in nodes),
    )
