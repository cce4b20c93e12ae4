"""The interface of a store. Paths use `/` as the separator, and are never interpreted as globs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple, Protocol

from connectors.errors import RunnerError

STAGING_PREFIX = ".runner-staging-"


class FileInfo(NamedTuple):
    path: str
    size_bytes: int
    """-1 if it is unknown until the file has been read."""
    version: str
    """Changes whenever the content does."""


class OutputStream(Protocol):
    def write(self, data: bytes | memoryview) -> None: ...

    def close(self) -> None: ...


class Store(ABC):
    is_remote = False
    """Whether the files are accessed over the network, and so are reachable from other machines."""
    is_listable = True

    @abstractmethod
    def get_url(self, path: str) -> str: ...

    def get_identity(self, path: str) -> str:
        """Return the URL as state format 1 stores it, which omits a host that is not part of `path`."""
        return self.get_url(path)

    @abstractmethod
    def get_file_info(self, path: str) -> FileInfo | None:
        """Return None if `path` is missing or is not a regular file."""

    @abstractmethod
    def is_directory(self, path: str) -> bool: ...

    @abstractmethod
    def list_files(self, directory: str, depth: int | None = None) -> Iterable[FileInfo]:
        """Return the files under `directory` in any order, or none if it is missing.

        A store may omit hidden files, and files more than `depth` levels below `directory`.
        """

    @abstractmethod
    def list_directories(self, directory: str) -> list[str]:
        """Return the names of the immediate subdirectories of `directory`."""

    @abstractmethod
    def open(self, path: str, size_bytes: int) -> BinaryIO:
        """Open `path` for reading. `size_bytes` is the size from its `FileInfo`."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def write(self, path: str, data: bytes) -> None:
        """Atomically create or replace the file at `path`."""

    @abstractmethod
    def create_file(self, path: str, owner: str = "") -> OutputStream:
        """Create a file in a staging directory, with `owner` in its metadata if the store supports that."""

    @abstractmethod
    def read_owner(self, path: str) -> str | None:
        """Return the `owner` with which the file was created, or None if its metadata has none."""

    @abstractmethod
    def get_staging_directory(self, destination: str, run_id: str) -> str:
        """Return the path of a hidden directory from which files can move to `destination`. It is not created."""

    @abstractmethod
    def move_files(self, moves: Sequence[tuple[str, str]], staged_after: float = math.inf) -> None:
        """Move each (source, target) pair of `moves`, replacing the target atomically.

        A missing source is an error, unless the target's mtime is after `staged_after`: then it has been moved.
        """

    @abstractmethod
    def remove_files(self, paths: Sequence[str]) -> None:
        """Remove the files at `paths`, ignoring missing ones."""

    @abstractmethod
    def remove_empty_directories(self, directory: str, root: str) -> None:
        """Remove `directory` and then its ancestors below `root`, stopping at the first that is not empty."""

    @abstractmethod
    def discard_staging_directory(self, staging_directory: str) -> None:
        """Remove `staging_directory` with its files and incomplete uploads."""

    @abstractmethod
    def describe_error(self, error: Exception) -> str | None:
        """Return the cause of `error` and a hint, or None if it is not a storage error."""

    def validate_target_paths(self, paths: Sequence[str]) -> None:  # noqa: B027
        """Raise `RunnerError` if a move to any of `paths` is certain to fail."""

    def read_files(self, paths: list[str]) -> list[bytes]:
        return list(map(self.read, paths))

    def map_requests[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return the result of `function` for each of `items`, calling it concurrently if that is faster."""
        return list(map(function, items))

    @contextmanager
    def translate_errors(self, operation: str, path: str) -> Iterator[None]:
        """Convert a storage error to a `RunnerError` that reads "cannot OPERATION URL: ..."."""
        try:
            yield
        except RunnerError:
            raise
        except Exception as error:
            if (cause := self.describe_error(error)) is None:
                raise
            raise RunnerError(f"cannot {operation} {self.get_url(path)}: {cause}") from error
