"""The commands and their options. Each command imports its modules lazily, to keep startup fast."""

from typing import Any

import click

from connectors.errors import RunnerError
from runner import __version__
from runner.cli import console


def _parse_params(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter("write it as name=value.")
    return dict(pair.split("=", 1) for pair in pairs)


_FILE_TYPE = click.Path(dir_okay=False)
file_argument = click.argument("file", type=_FILE_TYPE)
files_argument = click.argument("files", type=_FILE_TYPE, nargs=-1, required=True, metavar="FILE...")
params_option = click.option(
    "-p",
    "--param",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_params,
    help="Set a workflow parameter. May be repeated.",
)
state_option = click.option(
    "--state", metavar="PATH|URL", help="State location. Default: RUNNER_STATE, or .runner in the workflow's directory."
)
full_refresh_option = click.option(
    "--full-refresh", is_flag=True, help="Ignore the incremental state and read all input."
)
disable_rule_option = click.option(
    "--disable-rule",
    "disabled_rules",
    multiple=True,
    metavar="NAME",
    help="Disable an optimizer rule, as RUNNER_DISABLED_RULES does. May be repeated.",
)


class _ErrorHandlingGroup(click.Group):
    """Prints the error of any command, and exits with its exit code."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except RunnerError as error:
            console.print_error(error, verbose=context.meta.get("verbose", False))
            context.exit(error.exit_code)
        except KeyboardInterrupt as interrupt:
            console.print_status("stopped.")
            context.exit(getattr(interrupt, "exit_code", 130))


@click.group(
    cls=_ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="runner", message="%(prog)s %(version)s")
def cli() -> None:
    """Run YAML workflows that prepare data."""


@cli.command()
@file_argument
@params_option
@click.option("--dry-run", is_flag=True, help="Run all actions, but publish nothing.")
@full_refresh_option
@click.option("--wait", is_flag=True, help="Wait for the lock of another run, instead of exiting with code 75.")
@click.option("--abandon", is_flag=True, help="Abandon a run that stopped while publishing, instead of completing it.")
@state_option
@click.option(
    "--report",
    "reports",
    type=_FILE_TYPE,
    multiple=True,
    metavar="FILE.json|FILE.html",
    help="Write a report, even if the run fails.",
)
@click.option(
    "--executor", type=click.Choice(["local", "ray"]), default="local", help="Run tasks on this machine or on Ray."
)
@click.option("--ray-address", metavar="HOST:PORT", help="Connect to this Ray cluster, instead of starting one.")
@click.option(
    "--memory-limit",
    metavar="SIZE",
    help="Memory that actions such as sql and dedupe use before they spill to disk. "
    "Default: RUNNER_MEMORY_LIMIT, or 1GB.",
)
@click.option(
    "--workers",
    type=int,
    metavar="N",
    help="Number of worker processes. Default: RUNNER_WORKERS, or the available CPUs.",
)
@disable_rule_option
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
@click.option(
    "-v", "--verbose", is_flag=True, help="Print every output, the engine's decisions, and the traceback of an error."
)
def run(
    file: str, params: dict[str, str], reports: tuple[str, ...], quiet: bool, verbose: bool, **options: Any
) -> None:
    """Run a workflow."""
    from runner.cli.run import run_and_report

    click.get_current_context().meta["verbose"] = verbose
    for report in reports:
        if not report.lower().endswith((".json", ".html")):
            raise click.BadParameter("the name must end in .json or .html.", param_hint="--report")
    run_and_report(file, params, options, reports, -1 if quiet else int(verbose))


@cli.command()
@files_argument
@params_option
def validate(files: tuple[str, ...], params: dict[str, str]) -> None:
    """Validate workflows without opening connections or reading secrets."""
    from runner.cli.inspect import validate_workflows

    validate_workflows(files, params)


@cli.command()
@file_argument
@params_option
@state_option
@full_refresh_option
@click.option(
    "--explain", is_flag=True, help="Show the stages, their placement and the applied optimizer rules instead."
)
@disable_rule_option
def plan(file: str, params: dict[str, str], explain: bool, **options: Any) -> None:
    """Show members, their names, destinations and the columns that are read."""
    from runner.cli.inspect import print_plan

    print_plan(file, params, options, explain=explain)


@cli.command()
@file_argument
@click.argument("action", required=False)
@params_option
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=10,
    show_default=True,
    help="Maximum number of rows per member; 0 for all.",
)
@click.option("--jsonl", is_flag=True, help="Print JSON lines instead of a table.")
@state_option
@full_refresh_option
def preview(file: str, action: str | None, params: dict[str, str], limit: int, jsonl: bool, **options: Any) -> None:
    """Show the first rows of ACTION (default: the last action). Writes nothing."""
    from runner.cli.preview import print_preview

    print_preview(file, action, params, options, limit, jsonl)


@cli.command()
@files_argument
@params_option
@state_option
def schedule(files: tuple[str, ...], params: dict[str, str], state: str | None) -> None:
    """Run workflows on their cron triggers, until stopped."""
    from runner.cli.schedule import schedule_workflows

    schedule_workflows(files, params, state)


@cli.command()
@file_argument
@state_option
@click.option("--jsonl", is_flag=True, help="Print JSON lines instead of a table.")
def history(file: str, state: str | None, jsonl: bool) -> None:
    """List a workflow's most recent runs."""
    from runner.cli.inspect import print_history

    print_history(file, state, jsonl)


@cli.command()
@click.argument("directory", type=click.Path(file_okay=False), default=".")
def init(directory: str) -> None:
    """Write a starter workflow and its sample data to DIRECTORY."""
    from runner.cli.init import write_starter_project

    write_starter_project(directory)


@cli.command()
def schema() -> None:
    """Print the JSON Schema of a workflow, for editors."""
    import orjson

    from runner.workflow.json_schema import build_json_schema

    click.echo(orjson.dumps(build_json_schema(), option=orjson.OPT_INDENT_2).decode())


@cli.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the command completion script for a shell."""
    from click.shell_completion import shell_complete

    shell_complete(cli, {}, "runner", "_RUNNER_COMPLETE", f"{shell}_source")
