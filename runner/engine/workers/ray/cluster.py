"""The connection to a Ray cluster."""

import logging
import signal
import socket
import threading

import ray

from connectors.errors import RunnerError, summarize_error
from runner.engine.plan.properties import ResourceRequest
from runner.engine.workers.pool import Worker
from runner.engine.workers.ray.code_shipping import collect_code
from runner.engine.workers.ray.compat import disable_api_server
from runner.engine.workers.ray.worker import RayResources, RayWorker, count_worker_slots

_CONNECT_TIMEOUT_SECONDS = 10


class RayCluster:
    """Joins the cluster at `address`, or starts a local one until `close`. An existing connection is reused."""

    def __init__(self, address: str | None) -> None:
        self._owns_connection = not ray.is_initialized()
        if not self._owns_connection:
            return
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            _initialize_ray(address)
        except (OSError, ValueError, ray.exceptions.RayError) as error:
            if not address:
                raise RunnerError(f"cannot start Ray: {summarize_error(error)}") from error
            raise RunnerError(
                f"cannot join Ray at {address}: {summarize_error(error)}. "
                "Use the HOST:PORT that `ray start --head` printed."
            ) from error
        finally:
            if threading.current_thread() is threading.main_thread():  # `ray.init` replaces the handler.
                signal.signal(signal.SIGTERM, sigterm_handler)

    def create_workers(self, request: ResourceRequest) -> list[Worker]:
        """Return `request.worker_count` workers or, by default, as many as fit on the cluster."""
        resources: RayResources = {
            "CPU": 1 if request.cpus is None else request.cpus,
            "GPU": request.gpus,
            "memory": request.memory_bytes,
        }
        slot_count = count_worker_slots(resources)
        required_count = request.worker_count or 1
        if slot_count < required_count:
            description = ", ".join(f"{amount:g} {name}" for name, amount in resources.items() if amount)
            raise RunnerError(
                f"the cluster has capacity for {slot_count} workers with {description} each, but the action "
                f"requires {required_count}. Request fewer resources, or add nodes."
            )
        code_ref = ray.put(collect_code(request.code_paths))
        is_actor = request.backend.endswith("actor") if request.backend else request.is_stateful
        return [RayWorker(resources, code_ref, is_actor=is_actor) for _ in range(request.worker_count or slot_count)]

    def close(self) -> None:
        if self._owns_connection:
            ray.shutdown()


def _initialize_ray(address: str | None) -> None:
    if address and address != "auto":  # `ray.init` would retry an unreachable address for minutes.
        host, _, port = address.rpartition(":")
        socket.create_connection((host, int(port)), timeout=_CONNECT_TIMEOUT_SECONDS).close()
    options = {} if address else {"include_dashboard": False}
    with disable_api_server():
        ray.init(address or "local", logging_level=logging.ERROR, **options)
