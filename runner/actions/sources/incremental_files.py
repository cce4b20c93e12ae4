"""Selects the files that an incremental source has not yet delivered with their current content."""

import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import RunnerError
from connectors.files.hive import parse_partition_values
from connectors.grouping import group_by
from connectors.limits import MIB
from connectors.storage.file import StoredFile
from runner.actions.context import PlanningContext, StateUpdates
from runner.dataset.increments import IncrementalInfo

_RETENTION_SECONDS = 30 * 86_400


class _FileState(NamedTuple):
    version: str
    """The store's version string, which starts with the file size."""
    digest: str
    """Empty for a remote file in the state of version 0.3."""
    missing_since: int
    """The Unix time of the first run that did not list the file, or 0 if it is listed."""

    def has_same_content(self, other: _FileState) -> bool:
        return self.digest == other.digest if self.digest else self.version == other.version

    def can_have_same_content(self, other: _FileState) -> bool:
        """Like `has_same_content`, but without a digest an equal file size is sufficient."""
        if self.digest:
            return self.digest == other.digest
        return self.version.split(".")[0] == other.version.split(".")[0]


class NewFiles(Struct, frozen=True):
    files: Sequence[StoredFile]
    increments: Sequence[IncrementalInfo]
    """One for each file."""
    combined_increment: IncrementalInfo
    is_resumed: bool
    state_updates: StateUpdates


def select_new_files(context: PlanningContext[Any], files: Sequence[StoredFile]) -> NewFiles:
    """Return those of `files` that no earlier run has delivered with their current content."""
    run, checkpoint = context.run, context.load_checkpoint()
    stored_states = {
        _remove_login(name): _FileState(*values) for name, values in (checkpoint.stored_value or {}).items()
    }
    listed_files = {_get_state_name(file, context.base_directory): file for file in files}
    next_states = _select_unexpired_states(stored_states, int(run.info.started_at.timestamp()))
    missing_names = next_states.keys() - listed_files.keys()
    listed_states = _read_file_states(listed_files, stored_states)
    next_states |= listed_states
    old_names = _detect_moves(listed_states, stored_states, missing_names)
    for old_name in old_names.values():
        del next_states[old_name]

    resumed_states = {} if run.full_refresh else stored_states
    delivered_archives = _find_delivered_archives(listed_files.values(), resumed_states, context.base_directory)
    other_cursors = run.state.load_other_cursors(context.route_keys) if checkpoint.stored_value is None else ()
    new_files, increments = [], []
    for name, file in listed_files.items():
        state, previous_state = listed_states[name], stored_states.get(old_names.get(name, name))
        is_unchanged = previous_state.has_same_content(state) if previous_state else file.archive in delivered_archives
        if is_unchanged and not run.full_refresh:
            continue
        # An equivalent source config, such as a glob for the same directory, may have delivered the file.
        is_delivered = previous_state is not None or any(
            state.digest in cursor.get(name, ()) for cursor in other_cursors if isinstance(cursor, dict)
        )
        other_file_count = len(stored_states) - 1 if previous_state else len(stored_states)
        new_files.append(file)
        increments.append(
            replace(
                checkpoint.base_increment,
                is_repeated=checkpoint.base_increment.is_repeated or is_delivered,
                has_earlier_members=other_file_count > 0 and not run.full_refresh,
                is_whole_file=True,
            )
        )

    def get_next_states() -> dict[str, _FileState]:
        for file in new_files:  # The saved digest must describe the content that was read.
            if not file.store.is_remote:
                file.verify_unchanged()
        return next_states

    has_changed = {name: list(state) for name, state in next_states.items()} != checkpoint.stored_value
    is_resumed = bool(stored_states) and not run.full_refresh
    is_repeated = any(increment.is_repeated for increment in increments)
    return NewFiles(
        files=new_files,
        increments=increments,
        combined_increment=replace(
            checkpoint.base_increment, is_partial=is_resumed, is_repeated=is_repeated, is_resumed=is_resumed
        ),
        is_resumed=bool(checkpoint.stored_value),
        state_updates=checkpoint.plan_updates(get_next_states if has_changed else None),
    )


def _select_unexpired_states(stored_states: Mapping[str, _FileState], now: int) -> dict[str, _FileState]:
    """Return `stored_states` marked as missing, except those missing for `_RETENTION_SECONDS` or longer."""
    return {
        name: state._replace(missing_since=state.missing_since or now)
        for name, state in stored_states.items()
        if now - (state.missing_since or now) < _RETENTION_SECONDS
    }


def _detect_moves(
    listed_states: Mapping[str, _FileState], stored_states: Mapping[str, _FileState], missing_names: Iterable[str]
) -> dict[str, str]:
    """Return a map from the name of each moved file to its old name, which is one of `missing_names`."""
    candidates_by_key = group_by(sorted(missing_names), _get_move_key)
    old_names = {}
    for name, state in listed_states.items():
        if name in stored_states:
            continue
        candidates = candidates_by_key.get(_get_move_key(name), [])
        for candidate in candidates:
            if stored_states[candidate].can_have_same_content(state):
                old_names[name] = candidate
                candidates.remove(candidate)
                break
    return old_names


def _find_delivered_archives(
    files: Iterable[StoredFile], stored_states: Mapping[str, _FileState], base_directory: str
) -> set[StoredFile]:
    """Return the archives of `files` that the last run delivered as single files. Raises if one has changed since."""
    archives = {
        _get_state_name(archive, base_directory): archive for archive in {file.archive for file in files} if archive
    }
    delivered = {
        name: archive
        for name, archive in archives.items()
        if name in stored_states and not stored_states[name].missing_since
    }
    for name, state in _read_file_states(delivered, stored_states).items():
        if not stored_states[name].has_same_content(state):
            raise RunnerError(
                "the zip archive has changed since an earlier run copied it, so it is unknown which of its files are "
                'new. Set "format: binary" to keep copying it, or run with --full-refresh to read its files.',
                location=delivered[name].name,
            )
    return set(delivered.values())


def _get_state_name(file: StoredFile, base_directory: str) -> str:
    """Return the name of `file` in the state. It does not depend on the location of `base_directory`."""
    return _remove_login(file.identity.removeprefix(base_directory + "/"))


def _remove_login(name: str) -> str:
    return re.sub(r"(?i)^(https?://)[^/]*@", r"\1", name)


def _get_move_key(name: str) -> Hashable:
    """Return what a moved file must keep to have the same rows: its base name and Hive partition values."""
    return posixpath.basename(name), tuple(parse_partition_values(name).items())


def _read_file_states(
    listed_files: Mapping[str, StoredFile], stored_states: Mapping[str, _FileState]
) -> dict[str, _FileState]:
    """Return the state of each of `listed_files`, hashing those whose version differs from `stored_states`.

    The version alone is insufficient: a checkout, a copy or a metadata update changes it without changing the content.
    """

    def read_state(name: str) -> _FileState:
        file, stored_state = listed_files[name], stored_states.get(name)
        version = file.info.version
        if version and stored_state and stored_state.digest and stored_state.version == version:
            return _FileState(version, stored_state.digest, missing_since=0)
        return _FileState(version, _compute_digest(file), missing_since=0)

    store = next((file.store for file in listed_files.values()), None)
    return dict(zip(listed_files, store.map_requests(read_state, list(listed_files)), strict=True)) if store else {}


def _compute_digest(file: StoredFile) -> str:
    digest = sha256()
    with file.store.translate_errors("read", file.info.path), file.open_raw() as stream:
        while data := stream.read(2 * MIB):
            digest.update(data)
    return digest.hexdigest()[:32]
