"""Workers as processes on this machine."""

import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

from connectors.errors import RunnerError, attribute_errors
from runner.engine import serialization
from runner.engine.workers.memory import freeze_inherited_objects, raise_mmap_threshold
from runner.engine.workers.pool import Task, WorkerLostError
from runner.engine.workers.stdio import flush_stdio

_BOOTSTRAP_CODE = f"""
import sys
sys.path[:] = sys.argv[3:]
from {__name__} import serve_tasks
serve_tasks(int(sys.argv[1]), int(sys.argv[2]))
"""
_IDLE_THREAD_PREFIXES = ("fsspecIO", "asyncio_", "runner-lease")
_FORK_UNSAFE_MODULES = ("grpc", "jax", "obstore", "polars", "ray", "tensorflow", "torch")
"""Libraries that start native threads, which `threading` does not list and a forked process lacks."""


class ParentDeathPipe:
    """A pipe whose write end only the driver has. Workers exit when it closes, even if the driver was killed."""

    def __init__(self) -> None:
        self.read_fd, self.write_fd = os.pipe()

    def close(self) -> None:
        os.close(self.read_fd)
        os.close(self.write_fd)


class ProcessWorker:
    """Runs tasks in a child process, which it restarts after a crash."""

    def __init__(self, parent_death_pipe: ParentDeathPipe) -> None:
        self._parent_death_pipe = parent_death_pipe
        self._lock = threading.Lock()
        self._is_closed = False
        self._wait_for_exit: Callable[[], int] | None = None
        """Returns the exit code of the process. None while there is no process."""
        self._start_process()

    def run(self, task: Task) -> Iterator[tuple[Any, int]]:
        with self._lock:
            if self._is_closed:
                raise WorkerLostError("was stopped")
            if self._wait_for_exit is None:
                self._start_process()
        received_bytes = 0

        def receive_into(buffer: memoryview) -> int:
            nonlocal received_bytes
            received_bytes += len(buffer)
            return self._socket.recv_into(buffer, 0, socket.MSG_WAITALL)

        try:
            serialization.write_object(task, self._socket.sendall)
            while (message := serialization.read_object(receive_into)) is not None:
                if isinstance(message, RunnerError):
                    raise message
                yield message, received_bytes
                received_bytes = 0
        except EOFError, OSError:
            raise WorkerLostError(_describe_exit(self._kill_process())) from None

    def close(self) -> None:
        self._is_closed = True
        self._kill_process()

    def _start_process(self) -> None:
        self._socket, worker_socket = socket.socketpair()
        with worker_socket:
            if _can_fork():
                self._fork_process(worker_socket.fileno())
            else:
                self._spawn_process(worker_socket.fileno())

    def _fork_process(self, socket_fd: int) -> None:
        """Start the process with `fork`, which takes milliseconds and leaves every library imported."""
        flush_stdio()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            freeze_inherited_objects()
            os.setsid()
            os.close(self._parent_death_pipe.write_fd)
            serve_tasks(socket_fd, self._parent_death_pipe.read_fd)
        self._pid = pid
        self._wait_for_exit = lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def _spawn_process(self, socket_fd: int) -> None:
        import subprocess

        from runner.engine.workers.udf_loader import MODULE_LOADER

        fds = (socket_fd, self._parent_death_pipe.read_fd)
        command = [sys.executable, "-P", "-c", _BOOTSTRAP_CODE, *map(str, fds), *MODULE_LOADER.get_base_sys_path()]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=fds, start_new_session=True)
        self._pid = process.pid
        self._wait_for_exit = process.wait

    def _kill_process(self) -> int:
        """Kill the process and return its exit code, which is negative for a signal, or 0 if there is no process."""
        with self._lock:
            wait_for_exit, self._wait_for_exit = self._wait_for_exit, None
            if wait_for_exit is None:
                return 0
            for kill in (os.killpg, os.kill):  # The process group includes the subprocesses of user code.
                with suppress(ProcessLookupError, PermissionError):
                    kill(self._pid, signal.SIGKILL)
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
            return wait_for_exit()


def _can_fork() -> bool:
    """Return whether no other thread can hold a lock that a forked process would need."""
    if sys.platform != "linux" or any(name in sys.modules for name in _FORK_UNSAFE_MODULES):
        return False
    other_threads = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return all(thread.name.startswith(_IDLE_THREAD_PREFIXES) for thread in other_threads)


def _describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    if -exit_code in signal.Signals:
        return f"was killed by signal {-exit_code} ({signal.Signals(-exit_code).name})"
    return f"was killed by signal {-exit_code}"


def run_task(task: Task) -> Iterator[Any]:
    """Yield the results of `task`. If it fails, yield the `RunnerError` last, with its traceback as a note for `-v`."""
    try:
        with attribute_errors(""):
            yield from task()
    except RunnerError as error:
        import traceback

        error.add_note("".join(traceback.format_exception(error)))
        yield error
    finally:
        flush_stdio()


def serve_tasks(socket_fd: int, parent_death_fd: int) -> NoReturn:
    """Run the tasks that arrive on `socket_fd`. Send back the results of each, followed by None."""

    def exit_with_driver() -> None:
        os.read(parent_death_fd, 1)
        os.killpg(0, signal.SIGKILL)

    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=exit_with_driver, daemon=True).start()
        os.set_inheritable(socket_fd, False)
        raise_mmap_threshold()
        driver_socket = socket.socket(fileno=socket_fd)
        while True:
            task = serialization.read_object(lambda buffer: driver_socket.recv_into(buffer, 0, socket.MSG_WAITALL))
            for message in run_task(task):
                serialization.write_object(message, driver_socket.sendall)
            serialization.write_object(None, driver_socket.sendall)
    finally:
        os._exit(1)
