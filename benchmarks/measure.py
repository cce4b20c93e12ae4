"""Measures the wall time, CPU time and peak memory of a process and its descendants."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.servers import ISOLATED_ENVIRONMENT

ENVIRONMENT = {
    **os.environ,
    **ISOLATED_ENVIRONMENT,
    "DAFT_ANALYTICS_ENABLED": "0",
    "DAFT_PROGRESS_BAR": "0",
    "SCARF_NO_ANALYTICS": "true",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
}
_SAMPLE_INTERVAL_SECONDS = 0.02


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def _measure_resident_bytes(pid: int) -> int:
    """Sum the resident memory of `pid` and its descendants. Shared pages are counted once per process."""
    resident_bytes = 0
    with suppress(OSError):
        resident_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for task in Path(f"/proc/{pid}/task").iterdir():
            resident_bytes += sum(
                _measure_resident_bytes(int(child)) for child in (task / "children").read_text().split()
            )
    return resident_bytes


def measure_process(command: list, directory: Path, *, samples_memory: bool) -> Measurement:
    """Run `command` in `directory`. Raises `RuntimeError` with the end of its output if it fails.

    `peak_bytes` is 0 without `samples_memory`. Sampling takes CPU time, so it inflates `seconds`.
    """
    os.sync()
    with open(directory / "log", "w+b") as log:
        start_time, peak_bytes = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=directory, env=ENVIRONMENT, stdout=log, stderr=log)
        while True:
            exited_pid, status, usage = os.wait4(process.pid, os.WNOHANG if samples_memory else 0)
            if exited_pid:
                break
            peak_bytes = max(peak_bytes, _measure_resident_bytes(process.pid))
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read().decode(errors="replace")[-1500:])
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, peak_bytes)
