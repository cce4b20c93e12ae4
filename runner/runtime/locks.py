"""File locks on the local host. The kernel releases a lock when its process exits."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from connectors.storage.local import LocalStore
from runner.errors import LockHeld

_locked_descriptors: set[int] = set()


def _close_inherited_locks() -> None:
    """Close the locked descriptors in a forked worker, which would otherwise hold the locks of a killed run."""
    while _locked_descriptors:
        os.close(_locked_descriptors.pop())


os.register_at_fork(after_in_child=_close_inherited_locks)


@contextmanager
def acquire_file_lock(path: str, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold an exclusive lock on `path`.

    If another process holds it, calls `on_wait` and blocks, or raises `LockHeld` if `on_wait` is None.
    """
    with LocalStore().translate_errors("write the state in", os.path.dirname(path)):
        descriptor = _open_and_lock(path, on_wait)
    try:
        yield
    finally:
        with suppress(OSError):
            os.remove(path)
        _locked_descriptors.discard(descriptor)
        os.close(descriptor)


def _open_and_lock(path: str, on_wait: Callable[[], None] | None) -> int:
    while True:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if on_wait is None:
                    raise LockHeld(
                        "another run of this workflow holds the lock. Try again later, or use --wait."
                    ) from None
                on_wait()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            # The previous holder removes the file, so the descriptor may refer to an unlinked inode.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    _locked_descriptors.add(descriptor)
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)
