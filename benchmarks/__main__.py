"""Runs each job with the runner and its peers, and prints one Markdown table to standard output."""

import argparse
import os
import platform
import sys
import tempfile
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

import runner
from benchmarks.comparison import RUNNER_TOOLS, Comparison
from benchmarks.environment import BenchmarkEnvironment
from benchmarks.jobs import JOBS
from benchmarks.table import format_header, format_row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["*"], help=f"names or globs among: {', '.join(JOBS)}")
    parser.add_argument("--rows", type=int, default=2_000_000, help="the row count of the inputs")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs per tool; the fastest is reported")
    parser.add_argument("--without", default="", help="tools to skip, such as api,polars")
    parser.add_argument(
        "--folder",
        dest="directory",
        type=Path,
        default=Path(tempfile.gettempdir(), "runner-benchmarks"),
        help="the directory for inputs, outputs and virtual environments",
    )
    arguments = parser.parse_args()
    if "command" in arguments.without.split(","):
        parser.error('--without cannot include "command", because every ratio is relative to it')
    return arguments


def main() -> None:
    arguments = parse_arguments()
    print(
        f"runner {runner.__version__}, Python {platform.python_version()}, {os.process_cpu_count()} CPUs, "
        f"{arguments.rows:,} rows, best of {arguments.repeats}",
        file=sys.stderr,
    )
    print(format_header(), flush=True)
    with ExitStack() as stack:
        environment = BenchmarkEnvironment(arguments.directory.resolve(), stack)
        for name, job in JOBS.items():
            if any(fnmatch(name, pattern) for pattern in arguments.jobs):
                tools = [tool for tool in (*RUNNER_TOOLS, *job.peers) if tool not in arguments.without.split(",")]
                comparison = Comparison(environment, job, job.row_count or arguments.rows)
                print(format_row(name, comparison.measure_tools(tools, arguments.repeats)), flush=True)


main()
