"""The keys under which state is stored. What goes into them must never change."""

import os
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from connectors.errors import attribute_errors
from connectors.redaction import redact_for_state_key
from runner.actions.context import Endpoint, StateIdentity
from runner.actions.run_info import RunInfo
from runner.workflow.connections import resolve_connection
from runner.workflow.graph import ActionNode, WorkflowGraph
from runner.workflow.templates.parser import Template, map_leaves
from runner.workflow.templates.scope import PLACEHOLDER_RUN
from runner.workflow.templates.views import UnresolvedValueError

ROUTE_SEPARATOR = "-to-"
"""In the state key of a route, between the digests of its source and its sink."""


def create_endpoint(node: ActionNode, run: RunInfo) -> Endpoint:
    """Return the connection and the config of `node` as they render in `run`."""

    def render_template(template: Template) -> Any:
        try:
            return template.render_value(node.scope.build_variables(run))
        except UnresolvedValueError:
            return template.text.replace("<<", "\0")

    return Endpoint(
        connection=resolve_connection(node.raw_connection, node.action.connects_to, node.scope, run),
        base_directory=node.scope.document.directory,
        setting_names=list(node.raw_config),
        render_setting=lambda name: map_leaves(node.raw_config.get(name), render_template),
    )


def find_output_globs(graph: WorkflowGraph) -> dict[str, str]:
    """Return a glob of the path of each sink that writes files, by action."""
    globs = {}
    for node in graph.nodes.values():
        if node.action.is_sink and node.action.connects_to == "store":
            with attribute_errors(node.name):
                today, other_day = create_endpoint(node, graph.run), create_endpoint(node, PLACEHOLDER_RUN)
                if glob := node.action.find_output_glob(today, other_day, graph.run):
                    globs[node.name] = glob
    return globs


def is_named_after_run(node: ActionNode, run: RunInfo) -> bool:
    """Return whether the destination of the sink `node` depends on the run's id or date."""
    today, other_day = (node.action.get_state_identity(create_endpoint(node, info)) for info in (run, PLACEHOLDER_RUN))
    return today != other_day


def compute_state_keys(graph: WorkflowGraph, node: ActionNode) -> tuple[str, list[str]]:
    """Return the key of the state of `node`, and for a source the key of its route to each sink.

    A source's key depends on its identity and on those of all its sinks. Any other action's depends on its name and
    on the params.
    """
    if node.action.takes_input != "no":
        return compute_digest([node.name, compute_params_key(graph)]), []
    sinks = (other for other in graph.get_downstream_nodes(node.name) if other.action.is_sink)
    sink_digests = sorted(compute_digest(_describe_identity(graph, sink)[0]) for sink in sinks)
    source, selection = _describe_identity(graph, node)
    route_keys = [f"{compute_digest(source)}{ROUTE_SEPARATOR}{sink_digest}" for sink_digest in sink_digests]
    return compute_digest([*source, *selection, *sink_digests]), route_keys


def _describe_identity(graph: WorkflowGraph, node: ActionNode) -> tuple[list[str], Sequence[str]]:
    identity = node.action.get_state_identity(create_endpoint(node, PLACEHOLDER_RUN))
    location = _to_relative_location(identity, graph.scope.document.directory)
    return [node.type, location, *identity.settings], identity.selection


def _to_relative_location(identity: StateIdentity, workflow_directory: str) -> str:
    """Make a local path near the workflow relative, so that it is the same in every checkout."""
    for directory in (workflow_directory, os.path.realpath(workflow_directory)):
        prefix, parent, rest = identity.location.partition(os.path.dirname(directory).rstrip("/") + "/")
        if parent and prefix == identity.path_prefix:
            return prefix + os.path.relpath(parent + rest, directory)
    return identity.location


def compute_params_key(graph: WorkflowGraph) -> str:
    """Params that differ only by the run's date give the same key."""
    params = sorted(graph.scope.params.items())
    return compute_digest(
        [f"{name}={redact_for_state_key(str(evaluate(PLACEHOLDER_RUN)))}" for name, evaluate in params]
    )


def compute_digest(texts: Sequence[str]) -> str:
    return sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:20]
