"""A worker slot on Ray. It runs the same tasks as a local process does."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import ray

from connectors.errors import RunnerError, summarize_error
from runner.engine.serialization import deserialize_object, serialize_object
from runner.engine.workers.pool import Task, WorkerLostError
from runner.engine.workers.process import run_task
from runner.engine.workers.ray.code_shipping import CodeBundle, install_code
from runner.engine.workers.ray.compat import BACKPRESSURE_OPTIONS

_POLL_TIMEOUT_SECONDS = 2.0
_MAX_WORKERS_PER_CPU = 4
_END_OF_STREAM = b""
"""An explicit marker, because waiting for Ray's own end of stream can block forever if the task is cancelled."""

type RayResources = dict[str, float]
"""The amounts of "CPU", "GPU" and "memory" that one worker reserves."""


def count_worker_slots(resources: RayResources) -> int:
    """Return how many workers that each reserve `resources` fit on the cluster's live nodes."""
    slot_count = 0
    for node in ray.nodes():
        if node["Alive"]:
            capacity = node["Resources"]
            limits = [capacity.get(name, 0) / amount for name, amount in resources.items() if amount]
            limits.append(_MAX_WORKERS_PER_CPU * capacity.get("CPU", 1))
            slot_count += int(min(limits) + 1e-9)  # A quotient such as 0.3 / 0.1 is just below the integer.
    return slot_count


def _run_serialized_task(code: CodeBundle, serialized_task: bytes) -> Iterator[bytes]:
    install_code(code)
    for message in run_task(deserialize_object(serialized_task)):
        yield serialize_object(message)
    yield _END_OF_STREAM


class _TaskActor:
    def run(self, code: CodeBundle, serialized_task: bytes) -> Iterator[bytes]:
        yield from _run_serialized_task(code, serialized_task)


class RayWorker:
    """Runs each task as a new Ray task or, with `is_actor`, on one actor that is replaced if it dies."""

    def __init__(self, resources: RayResources, code_ref: Any, *, is_actor: bool) -> None:
        self._resources = resources
        self._code_ref = code_ref
        self._options = {
            "num_cpus": resources["CPU"],
            "num_gpus": resources["GPU"],
            "memory": resources["memory"] or None,
            "scheduling_strategy": "SPREAD",
        }
        self._remote_function: Any = None
        if not is_actor:
            make_remote = ray.remote(max_retries=0, **BACKPRESSURE_OPTIONS, **self._options)
            self._remote_function = make_remote(_run_serialized_task)
        self._actor: Any = None
        self._stream: Any = None
        self._is_closed = False

    def run(self, task: Task) -> Iterator[tuple[Any, int]]:
        try:
            self._stream = self._get_remote_callable().remote(self._code_ref, serialize_object(task))
            while (serialized_message := self._receive_message()) != _END_OF_STREAM:
                message = deserialize_object(serialized_message)
                if isinstance(message, RunnerError):
                    raise message
                yield message, len(serialized_message)
        except ray.exceptions.RayTaskError as error:
            raise RunnerError(
                f"a Ray worker could not start the task: {summarize_error(error.cause)}. "
                "Install the same version of the runner on every node."
            ) from error
        except ray.exceptions.RayError as error:
            self._actor = None
            raise WorkerLostError(f"was lost (Ray raised {type(error).__name__})") from error
        finally:
            if self._is_closed:  # A task submitted during `close` would wait for a consumer and keep its CPU.
                self.close()
            self._stream = None

    def close(self) -> None:
        self._is_closed = True
        with suppress(Exception):  # The task may have ended, or the cluster may be unreachable.
            if self._actor is not None:
                ray.kill(self._actor)
            elif self._stream is not None:
                ray.cancel(self._stream, force=True)

    def _get_remote_callable(self) -> Any:
        if self._remote_function is not None:
            return self._remote_function
        if self._actor is None:
            self._actor = ray.remote(**self._options)(_TaskActor).remote()
        return self._actor.run.options(**BACKPRESSURE_OPTIONS)

    def _receive_message(self) -> bytes:
        """Return the task's next message. It polls, because Ray would wait forever for a node with the resources."""
        while True:
            ready_streams, _ = ray.wait([self._stream], timeout=_POLL_TIMEOUT_SECONDS)
            if self._is_closed:
                raise WorkerLostError("was stopped")
            if ready_streams:
                message: bytes = ray.get(next(self._stream))
                return message
            if not count_worker_slots(self._resources):
                raise RunnerError("the cluster has lost every node that could run this task. Add a node and run again.")
