"""Shows progress as a bar on a terminal, and as a periodic line of text otherwise."""

import os
import sys
import time
from typing import Any

from runner.cli.console import print_status
from runner.runtime.run import RunListener

_BAR_DELAY_SECONDS = 0.3
_BAR_INTERVAL_SECONDS = 0.1
_LINE_INTERVAL_SECONDS = 30


class ProgressDisplay(RunListener):
    def __init__(self, workflow_name: str) -> None:
        self._workflow_name = workflow_name
        self._is_terminal = sys.stderr.isatty() and not os.environ.get("CI")
        delay_seconds = _BAR_DELAY_SECONDS if self._is_terminal else _LINE_INTERVAL_SECONDS
        self._next_update_time = time.monotonic() + delay_seconds
        self._bar: Any = None

    def report_waiting(self) -> None:
        print_status(f"{self._workflow_name}: waiting for another run to end")

    def report_progress(self, fraction: float, row_count: int) -> None:
        if time.monotonic() < self._next_update_time:
            return
        interval_seconds = _BAR_INTERVAL_SECONDS if self._is_terminal else _LINE_INTERVAL_SECONDS
        self._next_update_time = time.monotonic() + interval_seconds
        if not self._is_terminal:
            print_status(f"{self._workflow_name}: about {fraction:.0%}, {row_count:,} rows read")
            return
        self._bar = self._bar or self._start_bar()
        self._bar.update(
            self._bar.task_ids[0], completed=fraction, description=f"{row_count:,} rows read", refresh=True
        )

    def _start_bar(self) -> Any:
        from rich import console, progress

        columns = (
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeElapsedColumn(),
        )
        bar = progress.Progress(
            *columns,
            console=console.Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("", total=1)
        bar.start()
        return bar

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
