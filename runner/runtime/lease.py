"""A distributed lock that is stored as files in the state store, and expires unless its holder renews it.

A contender writes its lease file and then lists the directory, so at least one of two contenders sees the other. This
requires no conditional write, only a listing that includes all completed writes. Clock skew between the hosts must be
much smaller than the lease timeout.
"""

import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from connectors.errors import RunnerError
from connectors.storage.base import Store
from connectors.timeouts import get_lease_timeout
from runner.errors import LockHeld

_MAX_POLL_INTERVAL_SECONDS = 1.0
_RENEWALS_PER_TIMEOUT = 4


class _LeaseFile(msgspec.Struct):
    host: str
    expires_at: float


class Lease:
    def __init__(self, store: Store, directory: str, host: str) -> None:
        """The caller must hold the file lock of `host`, so that any other lease of that `host` is known to be stale."""
        self._store, self._directory, self._host = store, directory, host
        self._path = f"{directory}/{os.urandom(8).hex()}.json"
        self._expires_at = 0.0
        self._is_lost = False
        self._renewal_lock = threading.Lock()

    @contextmanager
    def acquire_lease(self, on_wait: Callable[[], None] | None) -> Iterator[None]:
        """Hold the lease, and renew it in a background thread.

        If another run holds it, calls `on_wait` once and blocks, or raises `LockHeld` if `on_wait` is None.
        """
        released = threading.Event()
        renewal_thread = threading.Thread(target=self._renew_until, args=(released,), name="runner-lease", daemon=True)
        try:
            self._claim_lease(on_wait)
            renewal_thread.start()
            yield
        finally:
            released.set()
            with self._renewal_lock, suppress(RunnerError):  # A lease that cannot be removed expires.
                self._is_lost = True
                self._store.remove_files([self._path])

    def renew_lease(self) -> None:
        """Extend the expiry time. Raises `LockHeld` if another run has acquired the lease."""
        with self._renewal_lock:
            self._is_lost = self._is_lost or self._store.get_file_info(self._path) is None
            if not self._is_lost:
                previous_expiry = self._expires_at
                self._write_lease_file()
                self._is_lost = time.time() > previous_expiry and bool(self._list_other_leases())
            if self._is_lost:
                raise LockHeld(
                    "this run's lease in the state store has expired and another run has acquired it, so this run "
                    "commits nothing more. If the host was only slow, increase RUNNER_LEASE_TIMEOUT."
                )

    def _claim_lease(self, on_wait: Callable[[], None] | None) -> None:
        is_waiting = False
        while True:
            if not any(map(self._is_valid, self._list_other_leases())):
                self._write_lease_file()
                if not any(map(self._is_valid, other_paths := self._list_other_leases())):
                    self._store.remove_files(other_paths)
                    return
                self._store.remove_files([self._path])
            elif on_wait is None:
                raise LockHeld("a run on another host holds this workflow's lease. Try again later, or use --wait.")
            elif not is_waiting:
                is_waiting = True
                on_wait()
            time.sleep(random.uniform(0, _MAX_POLL_INTERVAL_SECONDS))

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(get_lease_timeout() / _RENEWALS_PER_TIMEOUT):
            with suppress(RunnerError):  # The run calls `renew_lease` itself before it commits.
                self.renew_lease()

    def _write_lease_file(self) -> None:
        expires_at = time.time() + get_lease_timeout()
        self._store.write(self._path, msgspec.json.encode(_LeaseFile(self._host, expires_at)))
        self._expires_at = expires_at

    def _list_other_leases(self) -> list[str]:
        return [
            file_info.path for file_info in self._store.list_files(self._directory, 1) if file_info.path != self._path
        ]

    def _is_valid(self, path: str) -> bool:
        try:
            lease = msgspec.json.decode(self._store.read(path), type=_LeaseFile)
        except msgspec.DecodeError:
            return False
        except RunnerError:
            if self._store.get_file_info(path) is None:  # It was released after the listing.
                return False
            raise
        return lease.host != self._host and lease.expires_at > time.time()
