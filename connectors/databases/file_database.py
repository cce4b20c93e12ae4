"""Creates the directories of a database file, and removes them with the file if nothing is committed."""

import os
from contextlib import suppress

from connectors.errors import RunnerError


class DatabaseFile:
    def __init__(self, path: str, *, is_writable: bool) -> None:
        """Create the parent directories of `path`. Raises `RunnerError` if it is missing and not `is_writable`."""
        self.path = path
        self._created_paths: list[str] = []
        """The file, followed by its directories from the innermost."""
        while not os.path.exists(path):
            if not is_writable:
                raise RunnerError(
                    f"there is no database file {path}. A relative path starts at the workflow's directory."
                )
            self._created_paths.append(path)
            path = os.path.dirname(path)
        os.makedirs(os.path.dirname(self.path), exist_ok=True)

    def mark_committed(self) -> None:
        self._created_paths = []

    def remove_uncommitted_paths(self) -> None:
        for path in self._created_paths:
            remove_path = os.remove if path == self.path else os.rmdir
            with suppress(OSError):
                remove_path(path)
        self._created_paths = []
