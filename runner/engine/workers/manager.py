"""Selects local processes or Ray for a resource request, and owns the worker pool."""

import os
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

from connectors.errors import RunnerError, attribute_errors, import_extra
from runner.engine.plan.properties import ResourceRequest
from runner.engine.workers.cpu_quota import count_cpus
from runner.engine.workers.memory import release_unused_memory
from runner.engine.workers.pool import Worker, WorkerPool

if TYPE_CHECKING:
    from runner.engine.workers.process import ParentDeathPipe
    from runner.engine.workers.ray.cluster import RayCluster

_MIN_CPUS_PER_WORKER = 0.25


class WorkerManager:
    """Starts workers on first use. Only one pool exists at a time, so pools never compete for CPUs."""

    def __init__(self, worker_count: int, name: str, ray_address: str | None) -> None:
        self.is_distributed = name == "ray" or bool(ray_address)
        self._worker_count = worker_count
        self._ray_address = ray_address
        self._pool: WorkerPool | None = None
        self._pool_request: ResourceRequest | None = None
        self._parent_death_pipe: ParentDeathPipe | None = None
        self._cluster: RayCluster | None = None
        self._cleanup = ExitStack()

    def get_pool(self, request: ResourceRequest | None) -> WorkerPool:
        """Return a pool that satisfies `request`, replacing the current pool if that one does not."""
        resources = request or ResourceRequest()
        if self._pool is None or not self._can_reuse_pool(request):
            self._close_pool()
            uses_ray = resources.backend.startswith("ray") if resources.backend else self.is_distributed
            with attribute_errors(resources.action):
                workers = self._start_ray_workers(resources) if uses_ray else self._start_local_workers(resources)
            self._pool = WorkerPool(workers)
            self._pool_request = request
        self._pool.action_name = resources.action
        return self._pool

    def close(self) -> None:
        """Stop all workers, disconnect from Ray, and restore the environment variables that were set for it."""
        with self._cleanup:
            self._parent_death_pipe = self._cluster = None
            self._close_pool()

    def _can_reuse_pool(self, request: ResourceRequest | None) -> bool:
        if request == self._pool_request:
            return True
        if self.is_distributed:  # Ray workers are created with the code and the resources of one request.
            return False
        requests = filter(None, (request, self._pool_request))
        return not any(resources.needs_dedicated_workers for resources in requests)

    def _close_pool(self) -> None:
        if self._pool:
            pool, self._pool = self._pool, None
            pool.close()

    def _start_local_workers(self, resources: ResourceRequest) -> list[Worker]:
        from runner.engine.workers.process import ParentDeathPipe, ProcessWorker

        if resources.gpus or resources.memory_bytes:
            raise RunnerError('"gpus" and "memory_bytes" need Ray. Run with --executor ray, or choose a ray_ backend.')
        if (resources.cpus or 0) > (cpu_count := count_cpus()):
            raise RunnerError(
                f'"cpus" is {resources.cpus:g}, but this machine has {cpu_count}. Lower "cpus".', config_path=("cpus",)
            )
        if self._parent_death_pipe is None:
            self._parent_death_pipe = ParentDeathPipe()
            self._cleanup.callback(self._parent_death_pipe.close)
        release_unused_memory()  # Otherwise each forked worker would retain these pages.
        cpus_per_worker = max(resources.cpus or 1, _MIN_CPUS_PER_WORKER)
        worker_count = resources.worker_count or max(1, int(self._worker_count / cpus_per_worker))
        return [ProcessWorker(self._parent_death_pipe) for _ in range(worker_count)]

    def _start_ray_workers(self, resources: ResourceRequest) -> list[Worker]:
        if self._cluster is None:
            self._cluster = self._connect_to_ray()
            self._cleanup.callback(self._cluster.close)
        return self._cluster.create_workers(resources)

    def _connect_to_ray(self) -> RayCluster:
        address = self._ray_address or os.environ.get("RAY_ADDRESS")
        if address and address.startswith("ray://"):
            raise RunnerError(
                f"{address} is a Ray Client address, and Ray Client cannot stream task results. "
                "Run on a node of the cluster, with --ray-address set to the HOST:PORT of its head."
            )
        if sys.version_info >= (3, 15) and find_spec("ray") is None:
            raise RunnerError(
                'Ray has no build for Python 3.15. Install the runner with the "ray" extra on Python 3.14, '
                "or use --executor local."
            )
        # Ray reads these variables when it is imported.
        self._set_environment_variable("RAY_USAGE_STATS_ENABLED", "0")
        if not address and "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ:
            # Despite its name, this binds Ray to loopback on every operating system.
            self._set_environment_variable("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import_extra("ray", "ray", "running on Ray")
        from runner.engine.workers.ray.cluster import RayCluster

        return RayCluster(address)

    def _set_environment_variable(self, name: str, value: str) -> None:
        """Set the variable `name` to `value` until `close` is called."""
        if name in os.environ:
            self._cleanup.callback(os.environ.update, {name: os.environ[name]})
        else:
            self._cleanup.callback(os.environ.pop, name, None)
        os.environ[name] = value
