"""The options of a run that come from the command line, the Python API and environment variables."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from connectors.errors import RunnerError, suggest_name
from connectors.limits import PartitioningConfig
from runner.engine.optimizer.optimizer import OPTIONAL_RULE_NAMES
from runner.engine.plan.config import ExecutionConfig
from runner.engine.workers.cpu_quota import count_cpus
from runner.engine.workers.manager import WorkerManager
from runner.errors import WorkflowError

TEMP_DIRECTORY_PREFIX = "runner-scratch-"
_UNIT_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


class RunOptions(Struct, frozen=True):
    dry_run: bool = False
    full_refresh: bool = False
    wait: bool = False
    abandon: bool = False
    state: str | None = None
    executor: str = "local"
    ray_address: str | None = None
    memory_limit: str | None = None
    workers: int | None = None
    block_size: str | None = None
    disabled_rules: Sequence[str] = ()

    def create_execution_config(self, run_id: str) -> ExecutionConfig:
        partitioning = PartitioningConfig()
        if block_size := os.environ.get("RUNNER_BLOCK_SIZE") or self.block_size:
            partitioning = PartitioningConfig(min(_parse_size(block_size), partitioning.partition_bytes))
        memory_limit = _parse_size(self.memory_limit or os.environ.get("RUNNER_MEMORY_LIMIT") or "1GB")
        return ExecutionConfig(
            temp_directory=os.path.join(get_temp_root(), TEMP_DIRECTORY_PREFIX + run_id),
            partitioning=partitioning,
            memory_limit=memory_limit,
            worker_count=self.worker_count,
            is_distributed=self.executor == "ray" or bool(self.ray_address),
            disabled_rules=self._parse_disabled_rules(),
        )

    def _parse_disabled_rules(self) -> frozenset[str]:
        names = [*self.disabled_rules, *os.environ.get("RUNNER_DISABLED_RULES", "").replace(",", " ").split()]
        for name in names:
            if name not in OPTIONAL_RULE_NAMES:
                message = f'there is no rule "{name}" that can be disabled.{suggest_name(name, OPTIONAL_RULE_NAMES)}'
                raise WorkflowError([RunnerError(message)])
        return frozenset(names)

    @property
    def worker_count(self) -> int:
        text = str(self.workers)
        if self.workers is None:
            text = os.environ.get("RUNNER_WORKERS") or str(count_cpus())
        if not re.fullmatch("[1-9][0-9]{0,3}", text):
            raise WorkflowError([RunnerError(f'the number of workers must be from 1 to 9999, not "{text}".')])
        return int(text)

    def create_worker_manager(self) -> WorkerManager:
        return WorkerManager(self.worker_count, self.executor, self.ray_address)


def get_temp_root() -> str:
    return os.path.abspath(os.environ.get("TMPDIR") or "/tmp")


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", text.strip().lower())
    if not match or float(match[1]) * _UNIT_BYTES[match[2]] < 16:
        raise WorkflowError([RunnerError(f'"{text}" is not a size such as 512MB or 4GB.')])
    return int(float(match[1]) * _UNIT_BYTES[match[2]])
