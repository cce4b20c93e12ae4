"""Validates a template expression when the workflow loads, and evaluates it in Jinja's sandbox."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, override

from jinja2 import StrictUndefined, TemplateError, Undefined, nodes
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from connectors.errors import RunnerError, suggest_name, summarize_error
from connectors.parameterized_text import Identifier
from runner.workflow.templates.views import (
    DATASET_KEYS,
    MEMBER_KEYS,
    RUN_KEYS,
    MemberList,
    MemberView,
    Namespace,
    PerMemberValues,
    UnresolvedValueError,
    get_pairing_key,
)

_ROOT_NAMES = ("outputs", "datasets", "params", "env", "run")
"""The variables of every template. A child workflow also has `input`."""
_UNDEFINED_GUARDS = ("default", "d", "defined", "undefined")
"""The filters and tests that accept an undefined operand."""
_LIST_FILTERS = {
    "batch",
    "count",
    "first",
    "join",
    "last",
    "length",
    "list",
    "map",
    "max",
    "min",
    "reject",
    "select",
    "slice",
    "sort",
    "sum",
    "tojson",
    "unique",
}
"""The filters that consume a whole list."""
_HYPHENATED_NAME = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])(outputs|datasets|params)\.([\w-]+)""")
_MAX_OPERAND_SIZE = 10_000


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    @override
    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, MemberList):
            return [view[attribute] for view in obj] if attribute in MEMBER_KEYS else obj.find_member(attribute)
        if isinstance(obj, Namespace):
            return obj[attribute] if attribute in obj else self.undefined(hint=obj.describe_missing_name(attribute))
        return super().getattr(obj, attribute)

    @override
    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, MemberList) and isinstance(argument, int) and not -len(obj) <= argument < len(obj):
            return self.undefined(hint=f"member index {argument} is out of range: the dataset has {len(obj)} members.")
        if isinstance(obj, MemberList | Namespace) and isinstance(argument, str):
            return obj.find_member(argument) if isinstance(obj, MemberList) else self.getattr(obj, argument)
        return super().getitem(obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        can_grow = operator == "**" or not (isinstance(left, int | float) and isinstance(right, int | float))
        sizes = [abs(operand) if isinstance(operand, int | float) else len(operand) for operand in (left, right)]
        if can_grow and (max(sizes) > _MAX_OPERAND_SIZE or sizes[0] * sizes[1] > 100 * _MAX_OPERAND_SIZE):
            raise RunnerError(f'the result of "{operator}" would be too large.')
        return super().call_binop(context, operator, left, right)


def _create_strict_filter(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    """Return a filter that raises if `convert` fails. Jinja's `int` and `float` filters return 0 instead."""

    def convert_value(value: Any, *default: Any) -> Any:
        try:
            return convert(value)
        except TypeError, ValueError:
            if default:
                return default[0]
            raise

    return convert_value


_SANDBOX = _Sandbox(undefined=StrictUndefined, optimized=False)
_SANDBOX.globals.clear()
_SANDBOX.filters.update(
    identifier=lambda name: Identifier(str(name)),
    int=_create_strict_filter(int),
    float=_create_strict_filter(float),
    string=str,
)


class _MemberAttributeRewriter(NodeTransformer):
    """Replaces `files.name` by `_member0.name` where it is used as a scalar, so that it is evaluated per member."""

    def __init__(self) -> None:
        self.member_lists: list[nodes.Expr] = []
        """The `files` or `tables` expression that each `_memberN` variable iterates over."""

    @override
    def visit(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_member_attribute(node):
            variable = nodes.Name(f"_member{len(self.member_lists)}", "load")
            self.member_lists.append(node.node)
            return nodes.Getattr(variable, node.attr, "load")
        if _is_member_attribute(_find_list_operand(node)):
            return node
        return self.generic_visit(node)


def _is_member_attribute(node: Any) -> bool:
    return (
        isinstance(node, nodes.Getattr) and node.attr in MEMBER_KEYS and _get_accessor(node.node) in ("files", "tables")
    )


def _find_list_operand(node: Any) -> Any:
    """Return the operand that `node` uses as a whole list, or None."""
    if isinstance(node, nodes.Filter) and node.name in _LIST_FILTERS:
        return node.node
    if isinstance(node, nodes.Getitem) and not isinstance(node.arg, nodes.Slice):
        return node.node
    if isinstance(node, nodes.Operand) and node.op in ("in", "notin"):
        return node.expr
    return None


def _get_accessor(node: Any) -> Any:
    """Return the attribute name or constant subscript that `node` applies to its operand, or None."""
    if isinstance(node, nodes.Getattr):
        return node.attr
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        return node.arg.value
    return None


def _compile_node(expression: nodes.Expr) -> Callable[[Mapping[str, Any]], Any]:
    body = nodes.Template([nodes.Assign(nodes.Name("result", "store"), expression)]).set_lineno(1)
    template = _SANDBOX.from_string(body.set_environment(_SANDBOX))  # type: ignore[arg-type]
    return lambda variables: getattr(template.make_module(dict(variables)), "result")  # noqa: B009


class TemplateExpression:
    """The compiled text between `<<` and `>>`. The constructor raises `RunnerError` if `source` is invalid."""

    def __init__(self, source: str, names: Mapping[str, Collection[str]]) -> None:
        self._source = f"<<{source}>>"
        self._names = {**names, "run": RUN_KEYS}
        self.references: set[str] = set()
        """The names of the actions and datasets that the expression reads."""
        try:
            parser = Parser(_SANDBOX, _HYPHENATED_NAME.sub(self._rewrite_as_subscript, source), state="variable")
            tree = parser.parse_expression()
            if not parser.stream.eos:
                parser.fail(f"unexpected {parser.stream.current.value!r}")
            self._validate_node(tree, [], allows_undefined=False)
            self.is_identifier = isinstance(tree, nodes.Filter) and tree.name == "identifier"
            rewriter = _MemberAttributeRewriter()
            self._evaluate = _compile_node(rewriter.visit(tree))
            self._member_lists = list(map(_compile_node, rewriter.member_lists))
        except (TemplateError, RecursionError, SyntaxError) as error:
            raise RunnerError(
                f"{self._source} is not a valid template: {summarize_error(error).rstrip('.')}. "
                f'For the literal text, write << "{self._source}" >>, without quotes around it.'
            ) from None

    def _rewrite_as_subscript(self, match: re.Match[str]) -> str:
        """Rewrite `outputs.s3-read` as `outputs['s3-read']`, which Jinja would otherwise parse as a subtraction.

        `params.days-1` remains a subtraction if `days` is the longest prefix that names a param.
        """
        string_literal, root, text = match.groups()
        if string_literal:
            return string_literal
        name = text
        if root == "params":
            words = text.split("-")
            prefixes = ("-".join(words[:word_count]) for word_count in range(len(words), 0, -1))
            name = next((prefix for prefix in prefixes if prefix in self._names.get(root, ())), text)
        return f"{root}[{name!r}]{text[len(name) :]}"

    def _validate_node(self, node: Any, accessors: list[Any], *, allows_undefined: bool) -> None:
        """Check the filters and names below `node`. `accessors` are the attributes and subscripts applied to it."""
        if isinstance(node, nodes.Filter) and node.name not in _SANDBOX.filters:
            suggestion = suggest_name(node.name, _SANDBOX.filters, lists_names=False)
            raise RunnerError(f'there is no filter "{node.name}".{suggestion}')
        if isinstance(node, nodes.Name):
            self._validate_path(node.name, accessors, allows_undefined)
        for child in node.iter_child_nodes():
            is_operand = child is getattr(node, "node", None)
            if is_operand and isinstance(node, nodes.Getattr | nodes.Getitem):
                self._validate_node(child, [_get_accessor(node), *accessors], allows_undefined=allows_undefined)
            else:
                is_guarded = is_operand and getattr(node, "name", "") in _UNDEFINED_GUARDS
                self._validate_node(child, [], allows_undefined=is_guarded)

    def _validate_path(self, root: str, accessors: list[Any], allows_undefined: bool) -> None:
        if root == "input" and "input" in self._names["outputs"]:
            root, accessors = "datasets", ["input", *accessors]
        elif root not in _ROOT_NAMES:
            namespace = next((namespace for namespace, names in self._names.items() if root in names), None)
            suggestion = f' Did you mean "{namespace}.{root}"?' if namespace else suggest_name(root, _ROOT_NAMES)
            raise RunnerError(f'"{root}" is not defined.{suggestion}')
        name = accessors[0] if accessors else None
        is_dataset = root in ("outputs", "datasets")
        if is_dataset and not isinstance(name, str):
            raise RunnerError(f'"{root}" must be followed by a name, as in << outputs.read.dataset >>.')
        if root == "env" or not isinstance(name, str):
            return
        available_names = self._names["outputs" if name == "input" and is_dataset else root]
        if name not in available_names and not allows_undefined:
            raise RunnerError(Namespace(root, available_names, str).describe_missing_name(name))
        if is_dataset and name in available_names:
            self.references.add(name)
            self._validate_dataset_path(root, accessors[1:])

    def _validate_dataset_path(self, root: str, accessors: list[Any]) -> None:
        if root == "outputs":
            if accessors[:1] != ["dataset"]:
                raise RunnerError(f'in {self._source}, the action name must be followed by ".dataset".')
            accessors = accessors[1:]
        if accessors and isinstance(accessors[0], str) and accessors[0] not in DATASET_KEYS:
            raise RunnerError(Namespace("a dataset", DATASET_KEYS, str).describe_missing_name(accessors[0]))
        # Any other attribute of `files` or `tables` is a member name, unless it resembles a member attribute.
        match = re.search(r"\.(?:files|tables)\.(\w+)", self._source)
        if match and match[1] not in MEMBER_KEYS and suggest_name(match[1], MEMBER_KEYS, lists_names=False):
            raise RunnerError(Namespace("a file or table", MEMBER_KEYS, str).describe_missing_name(match[1]))

    def evaluate_expression(self, variables: Mapping[str, Any]) -> Any:
        """Return the value, or a `PerMemberValues` if the expression uses a member attribute as a scalar."""
        try:
            if self._member_lists:
                return self._evaluate_per_member(variables)
            return _require_defined(self._evaluate(variables))
        except RunnerError, UnresolvedValueError:
            raise
        except Exception as error:
            cause = summarize_error(error)
            if not cause.endswith((".", "?")):
                cause += "."
            raise RunnerError(f"in {self._source}: {cause}") from None

    def _evaluate_per_member(self, variables: Mapping[str, Any]) -> PerMemberValues:
        groups = [
            PerMemberValues(
                {get_pairing_key(view.member): view for view in get_views(variables) if isinstance(view, MemberView)}
            )
            for get_views in self._member_lists
        ]
        for group in groups[1:]:
            groups[0].validate_same_members(group.keys())
        results = {}
        for member_key in groups[0]:
            member_variables = {f"_member{index}": group[member_key] for index, group in enumerate(groups)}
            results[member_key] = _require_defined(self._evaluate({**variables, **member_variables}))
        return PerMemberValues(results)


def _require_defined(value: Any) -> Any:
    """Return `value` with its iterables converted to lists. Raises Jinja's error if any part of it is undefined."""
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, MemberList | Namespace | str):
        return value
    if isinstance(value, dict):
        return {key: _require_defined(item) for key, item in value.items()}
    return list(map(_require_defined, value)) if hasattr(value, "__iter__") else value
