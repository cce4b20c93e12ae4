"""The id and the start time of a run."""

import datetime as dt
from hashlib import sha256

from msgspec import Struct

_RUN_TIME_FORMAT = "%Y%m%dT%H%M%S%fZ"


class RunInfo(Struct, frozen=True):
    id: str
    started_at: dt.datetime

    @staticmethod
    def create_run(workflow_name: str) -> RunInfo:
        """Return a run that starts now. Its id sorts by time and ends with a digest of `workflow_name`."""
        start_time = dt.datetime.now(dt.UTC)
        workflow_tag = sha256(workflow_name.encode(errors="replace")).hexdigest()[:8]
        return RunInfo(f"{start_time:{_RUN_TIME_FORMAT}}-{workflow_tag}", start_time)

    @staticmethod
    def parse_id(run_id: str) -> RunInfo:
        seconds, fraction = run_id[:15], run_id[15:].partition("-")[0]
        return RunInfo(run_id, dt.datetime.fromisoformat(f"{seconds}.{fraction}"))

    @property
    def workflow_tag(self) -> str | None:
        return parse_workflow_tag(self.id)


def parse_workflow_tag(run_id: str) -> str | None:
    """Return the workflow digest in `run_id`, or None for an id of version 0.3 (4 random digits)."""
    suffix = run_id.rpartition("-")[2]
    return suffix if len(suffix) == 8 else None
