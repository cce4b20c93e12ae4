"""Publishes staged files by moving them, for every action that writes files."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import RunnerError
from connectors.storage import resolve_location
from connectors.storage.base import STAGING_PREFIX, Store
from runner.actions.context import PlanningContext
from runner.actions.run_info import RunInfo
from runner.actions.sink import CommitContext, CommitKind, Committer, RecoveryContext, Sink


class FileCommitRecord(Struct, frozen=True):
    """Persisted in the commit log by these field names."""

    staging_url: str
    directory: str
    """Empty directories are removed up to this one."""
    run_id: str
    moves: Sequence[tuple[str, str]] = ()
    removals: Sequence[str] = ()


class FileCommitter(Committer[FileCommitRecord]):
    record_type = FileCommitRecord

    def __init__(self, locate_staging: Callable[[str], tuple[Store, str]]) -> None:
        """`locate_staging` resolves the URL of a staging directory to its store and its path."""
        self._locate_staging = locate_staging

    def commit_write(self, record: FileCommitRecord) -> None:
        store, _ = self._locate_staging(record.staging_url)
        store.move_files(record.moves, RunInfo.parse_id(record.run_id).started_at.timestamp())

    def finalize_write(self, record: FileCommitRecord) -> None:
        store, _ = self._locate_staging(record.staging_url)
        store.remove_files(record.removals)
        for directory in {posixpath.dirname(path) for path in record.removals}:
            store.remove_empty_directories(directory, record.directory)

    def discard_staging(self, record: FileCommitRecord) -> None:
        store, directory = self._locate_staging(record.staging_url)
        if posixpath.basename(directory).startswith(STAGING_PREFIX):
            store.discard_staging_directory(directory)


class StagedFileSink(FileCommitter, Sink[FileCommitRecord]):
    """A sink that stages files in a hidden directory. A subclass implements `prepare_commit`."""

    commit_kind = CommitKind.RESUMABLE

    def __init__(self, context: PlanningContext[Any], store: Store, directory: str) -> None:
        self.context, self.store, self.directory = context, store, directory
        self.staging_directory = store.get_staging_directory(directory, context.run.info.id)
        super().__init__(lambda url: (store, self.staging_directory))

    def begin_write(self) -> FileCommitRecord:
        return FileCommitRecord(self.store.get_url(self.staging_directory), self.directory, self.context.run.info.id)

    def validate_commit(self, record: FileCommitRecord, context: CommitContext) -> FileCommitRecord:
        """Check that each staged file exists and has its own target, and keep the files that any sink writes."""
        store, action, reports = self.store, self.context.action, context.reports_by_destination
        staged_paths = {file.path for file in store.list_files(self.staging_directory, 1)} if record.moves else set()
        for source, target in record.moves:
            url = store.get_url(target)
            if other := next((report.action for report in reports[url] if report.action != action), None):
                raise RunnerError(f'"{action}" and "{other}" both write {url}. Change one.')
            if source not in staged_paths:
                raise RunnerError(
                    f"cannot write {url}: its staged file in {record.staging_url} has been removed. "
                    "Make sure that nothing deletes that directory during a run, and run again."
                )
        return replace(record, removals=[path for path in record.removals if store.get_url(path) not in reports])


def create_file_committer(context: RecoveryContext) -> FileCommitter:
    """Return a committer with the credentials of the action's connection and `path`."""
    endpoint = context.endpoint

    @cache
    def locate_staging(url: str) -> tuple[Store, str]:
        store, path = resolve_location(url, "/", endpoint.connection.options if endpoint else {})
        if endpoint and store.is_remote:  # The action's URL may hold a login or an account.
            with suppress(RunnerError):
                action_store, _ = endpoint.locate_setting("path")
                if url in (action_store.get_url(path), action_store.get_identity(path)):
                    return action_store, path
        return store, path

    return FileCommitter(locate_staging)
