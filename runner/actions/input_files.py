"""Recognizes the files that a run reads, under any path that leads to them."""

import os
import posixpath
from collections.abc import Sequence
from functools import cache, cached_property

from connectors.grouping import group_by
from connectors.storage.base import Store
from connectors.storage.file import StoredFile


class InputFiles:
    def __init__(self, files: Sequence[StoredFile]) -> None:
        self._files = files
        self._resolve_directory = cache(os.path.realpath)
        self._urls_by_name: dict[str, set[str]] = {}

    def contains_path(self, store: Store, path: str) -> bool:
        """Return whether replacing `path` would replace an input. A link at `path` itself is not followed."""
        directory, name = posixpath.split(path)
        url = store.get_url(path if store.is_remote else posixpath.join(self._resolve_directory(directory), name))
        if name not in self._urls_by_name:
            self._urls_by_name[name] = set(map(_resolve_url, self._files_by_name.get(name, ())))
        return url in self._urls_by_name[name] or url in self._link_targets

    @cached_property
    def _files_by_name(self) -> dict[str, list[StoredFile]]:
        return group_by(self._files, lambda file: posixpath.basename(file.info.path))

    @cached_property
    def _link_targets(self) -> set[str]:
        return {_resolve_url(file) for file in self._files if not file.store.is_remote and os.path.islink(file.url)}


def _resolve_url(file: StoredFile) -> str:
    return file.url if file.store.is_remote else os.path.realpath(file.url)
