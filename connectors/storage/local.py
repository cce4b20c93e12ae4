"""The local file system."""

import errno
import math
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from connectors.errors import RunnerError
from connectors.storage.base import STAGING_PREFIX, FileInfo, OutputStream, Store

_OWNER_ATTRIBUTE = "user.runner_owner"
_MAX_NAME_BYTES = 255
_CLOCK_TICK_SECONDS = 0.01  # Modification times lag the clock by up to this much.
_ERRNO_HINTS = {
    errno.ENOSPC: "Free disk space and run again.",
    errno.EACCES: "Check its permissions.",
    errno.EROFS: "Choose a writable directory.",
    errno.ENOTDIR: "A parent of that path is a file, not a directory.",
}


@dataclass(frozen=True)
class LocalStore(Store):
    def get_url(self, path: str) -> str:
        return path

    def get_file_info(self, path: str) -> FileInfo | None:
        with self.translate_errors("read", path), suppress(FileNotFoundError, NotADirectoryError):
            return _create_file_info(path, os.stat(path))
        return None

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(path)

    def list_files(self, directory: str, depth: int | None = None) -> Iterable[FileInfo]:
        return self._walk_directory(directory, depth, frozenset()) if os.path.isdir(directory) else []

    def _walk_directory(self, directory: str, depth: int | None, ancestors: frozenset[str]) -> Iterator[FileInfo]:
        real_path = os.path.realpath(directory)
        if real_path in ancestors or depth == 0:  # A symbolic link can form a cycle.
            return
        with self.translate_errors("list", directory), os.scandir(directory) as children:
            for child in children:
                if child.name.startswith("."):
                    continue
                if child.is_dir():
                    child_depth = None if depth is None else depth - 1
                    yield from self._walk_directory(child.path, child_depth, ancestors | {real_path})
                    continue
                with suppress(FileNotFoundError):
                    if info := _create_file_info(child.path, child.stat()):
                        yield info

    def list_directories(self, directory: str) -> list[str]:
        return next(os.walk(directory), ("", [], []))[1]

    def open(self, path: str, size_bytes: int) -> BinaryIO:
        with self.translate_errors("read", path):
            return open(path, "rb")

    def read(self, path: str) -> bytes:
        with self.translate_errors("read", path), open(path, "rb", buffering=0) as file:
            return file.readall()

    def write(self, path: str, data: bytes) -> None:
        directory, name = os.path.split(path)
        temp_path = os.path.join(directory, f".{name}.partial")
        try:
            stream = self.create_file(temp_path)
            stream.write(data)
            stream.close()
            self.move_files([(temp_path, path)])
        finally:
            with suppress(OSError):
                os.remove(temp_path)

    def create_file(self, path: str, owner: str = "") -> OutputStream:
        with self.translate_errors("write", path):
            if not os.path.isdir(directory := os.path.dirname(path)):
                os.makedirs(directory, exist_ok=True)
        return _LocalOutputStream(self, path, owner)

    def read_owner(self, path: str) -> str | None:
        with suppress(OSError, AttributeError):  # Not every platform and file system has extended attributes.
            return os.getxattr(path, _OWNER_ATTRIBUTE).decode(errors="replace")
        return None

    def get_staging_directory(self, destination: str, run_id: str) -> str:
        while not os.path.lexists(destination):  # A failed run must not leave even an empty directory.
            destination = os.path.dirname(destination)
        return os.path.join(destination, STAGING_PREFIX + run_id)

    def validate_target_paths(self, paths: Sequence[str]) -> None:
        target_paths = set(paths)
        for path in paths:
            if os.path.isdir(path) or len(os.fsencode(os.path.basename(path))) > _MAX_NAME_BYTES:
                raise RunnerError(f"cannot write {path}: it is a folder, or its name is too long. Choose another name.")
        for directory in {os.path.dirname(path) for path in paths}:
            while not os.path.lexists(directory) and directory not in target_paths:
                directory = os.path.dirname(directory)
            if not os.path.isdir(directory) or not os.access(directory, os.W_OK):
                raise RunnerError(f"cannot write in {directory}: it is a file, or it is not writable.")

    def move_files(self, moves: Sequence[tuple[str, str]], staged_after: float = math.inf) -> None:
        directories = {os.path.dirname(target) for _, target in moves}
        for directory in directories:
            with self.translate_errors("write", directory):
                os.makedirs(directory, exist_ok=True)
        for source, target in moves:
            with self.translate_errors("write", target):
                if os.path.exists(source):
                    with suppress(FileNotFoundError):  # The new file keeps the permissions of the old one.
                        shutil.copymode(target, source)
                    self._replace_file(source, target)
                elif not os.path.exists(target) or os.path.getmtime(target) < staged_after - _CLOCK_TICK_SECONDS:
                    raise RunnerError(f"cannot write {target}: its staged file {source} has been removed.")
        for directory in directories:
            with self.translate_errors("write", directory):
                _sync_directory(directory)

    def _replace_file(self, source: str, target: str) -> None:
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            directory, name = os.path.split(target)  # It is a link to another file system, or a mount point.
            os.replace(shutil.copy2(source, os.path.join(directory, f".{name}.partial")), target)

    def remove_files(self, paths: Sequence[str]) -> None:
        for path in paths:
            with self.translate_errors("remove", path), suppress(FileNotFoundError):
                os.remove(path)

    def remove_empty_directories(self, directory: str, root: str) -> None:
        with suppress(OSError):
            while directory.startswith(root + "/"):
                os.rmdir(directory)
                directory = os.path.dirname(directory)

    def discard_staging_directory(self, staging_directory: str) -> None:
        with self.translate_errors("remove", staging_directory), suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(staging_directory)

    def describe_error(self, error: Exception) -> str | None:
        if not isinstance(error, OSError):
            return None
        return f"{error.strerror or error}. {_ERRNO_HINTS.get(error.errno or 0, 'Check the path.')}"


def _create_file_info(path: str, stat_result: os.stat_result) -> FileInfo | None:
    if not stat.S_ISREG(stat_result.st_mode):
        return None
    return FileInfo(
        path, stat_result.st_size, f"{stat_result.st_size:x}.{stat_result.st_mtime_ns:x}.{stat_result.st_ctime_ns:x}"
    )


def _sync_directory(directory: str) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _LocalOutputStream:
    """Reopens the file for each write, so that the limit on file descriptors does not limit the number of streams."""

    def __init__(self, store: Store, path: str, owner: str) -> None:
        self._store, self._path, self._owner = store, path, owner
        self._mode = "wb"
        self._buffer: bytes | memoryview = b""

    def write(self, data: bytes | memoryview) -> None:
        if self._buffer:
            self._flush_buffer(is_final=False)
        self._buffer = data

    def close(self) -> None:
        self._flush_buffer(is_final=True)

    def _flush_buffer(self, *, is_final: bool) -> None:
        with self._store.translate_errors("write", self._path), open(self._path, self._mode) as file:
            start_offset = file.tell()
            file.write(self._buffer)
            file.flush()
            if is_final:
                if self._owner:
                    with suppress(OSError, AttributeError):
                        os.setxattr(file.fileno(), _OWNER_ATTRIBUTE, self._owner.encode())
                os.fsync(file.fileno())
            elif hasattr(os, "posix_fadvise"):  # Starts the writeback now, which shortens the final fsync.
                os.posix_fadvise(file.fileno(), start_offset, 0, os.POSIX_FADV_DONTNEED)
        self._mode, self._buffer = "ab", b""
