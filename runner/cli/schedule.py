"""`runner schedule`."""

import datetime as dt
import os
from collections.abc import Mapping, Sequence

from connectors.errors import RunnerError
from runner.cli.console import print_status
from runner.errors import WorkflowError
from runner.runtime.scheduler import CronScheduler, ScheduledWorkflow, compute_next_run_time
from runner.workflow.loader import load_graph
from runner.workflow.templates.scope import find_unknown_param_errors


def schedule_workflows(files: Sequence[str], params: Mapping[str, str], state: str | None) -> None:
    """Run `files` on their cron triggers until a signal arrives. Each workflow gets the `params` that it declares."""
    workflows = []
    errors: list[RunnerError] = []
    all_declared_params: dict[str, object] = {}
    for file in {os.path.realpath(file): file for file in files}.values():
        try:
            declared_params = load_graph(file, offline=True).scope.params
            all_declared_params |= declared_params
            workflow_params = {name: value for name, value in params.items() if name in declared_params}
            workflows.append(_load_scheduled_workflow(file, workflow_params, state))
        except WorkflowError as error:
            errors += error.problems
    if errors := errors or find_unknown_param_errors(params, all_declared_params):
        raise WorkflowError(errors)
    CronScheduler(workflows, _print_with_timestamp).serve_forever()


def _load_scheduled_workflow(file: str, params: Mapping[str, str], state: str | None) -> ScheduledWorkflow:
    graph = load_graph(file, params)
    if graph.cron is None:
        message = 'there is no trigger. Add one such as: trigger: {cron: {pattern: "@daily"}}'
        raise WorkflowError([graph.scope.document.create_error(message, 0, 0)])
    arguments = [f"--param={name}={value}" for name, value in params.items()]
    if state:
        arguments.append(f"--state={state}")
    return ScheduledWorkflow(file, graph.cron, arguments, compute_next_run_time(graph.cron, dt.datetime.now(dt.UTC)))


def _print_with_timestamp(message: str) -> None:
    print_status(f"{dt.datetime.now(dt.UTC):%Y-%m-%d %H:%M:%S}Z {message}")
