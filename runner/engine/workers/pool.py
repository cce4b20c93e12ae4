"""An ordered map of tasks over workers, with a bounded window and bounded retries."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from queue import SimpleQueue
from typing import Any, Protocol

from connectors.errors import RunnerError
from connectors.limits import MIB
from runner.engine import serialization
from runner.engine.workers.memory import raise_mmap_threshold, release_unused_memory

MAX_TASK_ATTEMPTS = 3
_PENDING_TASKS_PER_WORKER = 1.5
_MAX_BUFFERED_BYTES = 32 * MIB
_LARGE_RESULT_BYTES = 8 * MIB

type Task = Callable[[], Iterator[Any]]


class WorkerLostError(Exception):
    """A worker ended during a task, and restarts for its next one. The message completes "the worker ..."."""


class Worker(Protocol):
    def run(self, task: Task) -> Iterator[tuple[Any, int]]:
        """Yield each result of `task` with its serialized size in bytes. May raise `WorkerLostError`."""

    def close(self) -> None:
        """Stop the worker, even during a task."""


class TaskExecutor(Protocol):
    def map[T: Task](self, tasks: Iterable[T]) -> Generator[tuple[T, Iterator[Any]]]:
        """Run `tasks`, and yield each task with its results, in the order of `tasks`."""


class InlineExecutor:
    """Runs each task in the calling thread, as its results are consumed."""

    def map[T: Task](self, tasks: Iterable[T]) -> Generator[tuple[T, Iterator[Any]]]:
        return ((task, task()) for task in tasks)


class ThreadWorker:
    """Runs tasks in the pool's threads, without serialization. It suits tasks that release the GIL."""

    def __init__(self) -> None:
        raise_mmap_threshold()

    def run(self, task: Task) -> Iterator[tuple[Any, int]]:
        return ((result, 0) for result in task())

    def close(self) -> None:
        """Do nothing: a thread cannot be interrupted, so the pool waits for its task."""


class WorkerPool:
    """Runs tasks on `workers`, with one thread for each worker.

    A task's results are yielded only after the task has completed, so a retry never duplicates rows.
    """

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.action_name = ""
        """The action whose Python function the tasks call, if any. Lost workers are attributed to it."""
        self._workers = workers
        self._idle_workers: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            self._idle_workers.put(worker)
        self._threads = ThreadPoolExecutor(len(workers), "runner-pool")
        self._is_closed = False

    def map[T: Task](self, tasks: Iterable[T]) -> Generator[tuple[T, Iterator[Any]]]:
        window: deque[tuple[T, Future[Iterator[Any]]]] = deque()
        max_window_size = _PENDING_TASKS_PER_WORKER * len(self._workers)
        remaining_tasks = iter(tasks)
        for task_number in count(1):
            try:
                task = next(remaining_tasks, None)
            except RunnerError:
                for _, future in window:  # An error in an earlier task takes precedence.
                    future.result()
                raise
            if task is not None:
                window.append((task, self._threads.submit(self._run_with_retries, task, task_number)))
            while window and (task is None or len(window) >= max_window_size):
                oldest_task, future = window.popleft()
                yield oldest_task, future.result()
            if task is None:
                return

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        with ThreadPoolExecutor(len(self._workers)) as threads:  # Each process takes milliseconds to exit.
            list(threads.map(lambda worker: worker.close(), self._workers))
        self._threads.shutdown()

    def _run_with_retries(self, task: Task, task_number: int) -> Iterator[Any]:
        worker = self._idle_workers.get()
        try:
            for _ in range(MAX_TASK_ATTEMPTS):
                try:
                    return _buffer_results(worker.run(task))
                except WorkerLostError as error:
                    cause = str(error)
                    if self._is_closed:
                        break
        finally:
            self._idle_workers.put(worker)
        raise self._create_retry_error(task_number, cause)

    def _create_retry_error(self, task_number: int, cause: str) -> RunnerError:
        if self.action_name:
            hint = 'Check the function for a crash or an out-of-memory kill, or lower "batch_size".'
        else:
            hint = "Check for an out-of-memory kill, or lower --workers."
        error = RunnerError(f"task {task_number} failed after {MAX_TASK_ATTEMPTS} attempts: the worker {cause}. {hint}")
        error.action = self.action_name
        return error


def create_thread_pool(thread_count: int) -> WorkerPool:
    return WorkerPool([ThreadWorker()] * thread_count)


def _buffer_results(results: Iterator[tuple[Any, int]]) -> Iterator[Any]:
    """Consume `results` and return an iterator over them. Those after `_MAX_BUFFERED_BYTES` go to a temporary file."""
    buffered_results: deque[Any] = deque()
    buffered_bytes = overflow_count = 0
    overflow_file = None
    for result, size_bytes in results:
        if buffered_bytes < _MAX_BUFFERED_BYTES:
            buffered_results.append(result)
            buffered_bytes += size_bytes
            continue
        if overflow_file is None:
            from tempfile import TemporaryFile

            overflow_file = TemporaryFile()  # noqa: SIM115
        serialization.write_object(result, overflow_file.write)
        overflow_count += 1
    if buffered_bytes > _LARGE_RESULT_BYTES:  # Each thread has its own malloc arena, which retains its peak size.
        release_unused_memory()
    return _replay_results(buffered_results, overflow_file, overflow_count)


def _replay_results(buffered_results: deque[Any], overflow_file: Any, overflow_count: int) -> Iterator[Any]:
    while buffered_results:
        yield buffered_results.popleft()
    if overflow_file:
        with overflow_file:
            overflow_file.seek(0)
            for _ in range(overflow_count):
                yield serialization.read_object(overflow_file.readinto)
