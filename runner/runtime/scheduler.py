"""Runs workflows on their cron triggers, each run in a separate process."""

import datetime as dt
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec import Struct

from runner.workflow.model import Cron

_POLL_INTERVAL_SECONDS = 0.5


def compute_next_run_time(cron: Cron, after: dt.datetime) -> dt.datetime:
    """Return the first time later than `after` that matches `cron`, in UTC.

    As in Debian's cron, a time that daylight saving skips runs just after the gap, and a repeated time runs once.
    """
    local_times = CronSim(cron.pattern, after.astimezone(ZoneInfo(cron.timezone)))
    run_times = (local_time.astimezone(dt.UTC) for local_time in local_times)
    return next(run_time for run_time in run_times if run_time > after)


class ScheduledWorkflow(Struct):
    file: str
    cron: Cron
    arguments: Sequence[str]
    next_run_time: dt.datetime
    process: subprocess.Popen[bytes] | None = None


class CronScheduler:
    """Starts one run at a time per workflow. Triggers that fire during a run are coalesced into one run after it."""

    def __init__(self, workflows: Sequence[ScheduledWorkflow], log: Callable[[str], None]) -> None:
        self._workflows, self._log = workflows, log

    def poll_workflows(self, now: dt.datetime) -> None:
        for workflow in self._workflows:
            if workflow.process and (exit_code := workflow.process.poll()) is not None:
                workflow.process = None
                outcome = f"failed with exit code {exit_code}" if exit_code else "succeeded"
                self._log(f"{workflow.file}: {outcome}; {_describe_next_run(workflow)}")
            if workflow.process is None and workflow.next_run_time <= now:
                workflow.next_run_time = compute_next_run_time(workflow.cron, now)
                self._log(f"{workflow.file}: starting")
                command = [
                    sys.executable,
                    "-P",
                    "-m",
                    "runner",
                    "run",
                    "--wait",
                    *workflow.arguments,
                    "--",
                    workflow.file,
                ]
                workflow.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    def serve_forever(self) -> None:
        """Poll until a signal arrives. Then send SIGTERM to the active runs and wait for them to exit."""
        for workflow in self._workflows:
            self._log(f"{workflow.file}: {_describe_next_run(workflow)}")
        try:
            while True:
                self.poll_workflows(dt.datetime.now(dt.UTC))
                time.sleep(_POLL_INTERVAL_SECONDS)
        finally:
            processes = [workflow.process for workflow in self._workflows if workflow.process]
            for process in processes:
                process.terminate()
            for process in processes:
                process.wait()


def _describe_next_run(workflow: ScheduledWorkflow) -> str:
    local_time = workflow.next_run_time.astimezone(ZoneInfo(workflow.cron.timezone))
    return f"next run at {local_time.isoformat(timespec='minutes')}"
