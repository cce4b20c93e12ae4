"""Counts the CPUs that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def count_cpus() -> int:
    """Return the number of CPUs in the affinity mask, limited by any cgroup CPU quota, as in a container."""
    return min([os.process_cpu_count() or 1, *_read_quotas()])


def _read_quotas() -> Iterator[int]:
    """Yield the quota, in CPUs, of the process's cgroup and of each ancestor, for cgroup v1 and v2."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            filenames = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            for cgroup in (Path(path), *Path(path).parents):
                directory = CGROUP_ROOT / controllers / cgroup.relative_to("/")
                with suppress(OSError, ValueError):  # The quota is "max" or -1 where there is none.
                    text = " ".join((directory / filename).read_text() for filename in filenames)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        yield math.ceil(quota / period)
