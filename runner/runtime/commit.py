"""Commits the sinks of a run, in an order that a later run can complete.

Repeatable sinks commit first. Then the commit log is written, and transactional sinks, resumable sinks and the state
follow. After a crash, the first transactional sink shows whether the run is to be completed or discarded.
"""

import os
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import msgspec
from msgspec import Struct

from connectors.errors import RunnerError, attribute_errors
from connectors.grouping import group_by
from connectors.storage.base import STAGING_PREFIX
from runner.actions.sink import CommitContext, CommitKind, Committer, Sink
from runner.errors import LockHeld
from runner.runtime.commit_log import CommitLog, LoggedSink, write_commit_log
from runner.runtime.interrupts import defer_first_interrupt
from runner.runtime.options import TEMP_DIRECTORY_PREFIX
from runner.runtime.state_store import CURSOR_PREFIX, StateStore
from runner.workflow.graph import ActionNode
from runner.workflow.state_keys import ROUTE_SEPARATOR

_MAX_COMMIT_ATTEMPTS = 3


class _Participant(Struct, frozen=True):
    entry: LoggedSink
    committer: Committer[Any]
    actions: Sequence[str]

    def convert_record(self, record: Any) -> Any:
        return msgspec.convert(record, self.committer.record_type)


class CommitCoordinator:
    def __init__(
        self, state: StateStore, log_key: str, log: CommitLog, committers: Sequence[Committer[Any]] = ()
    ) -> None:
        """To recover an interrupted run, `committers` has one for each sink in `log`."""
        self._state, self._log_key, self.log = state, log_key, log
        self._participants = [
            _Participant(entry, committer, [entry.action])
            for entry, committer in zip(log.sinks, committers, strict=True)
        ]
        self._sinks: list[tuple[LoggedSink, Sink[Any]]] = []
        self.committed_actions: set[str] = set()

    def begin_writes(self, sinks: Sequence[tuple[ActionNode, Sink[Any]]]) -> None:
        """Log where each sink will stage its rows, before it does."""
        for node, sink in sinks:
            with attribute_errors(node.name):
                entry = LoggedSink(node.name, node.type, sink.begin_write())
            self.log.sinks.append(entry)
            self._sinks.append((entry, sink))
            self._participants.append(_Participant(entry, sink, [node.name]))
        self.log.has_recovery_data = sum(sink.commit_kind is CommitKind.TRANSACTIONAL for _, sink in sinks) > 1
        self._write_log()

    def commit_writes(
        self,
        context: CommitContext,
        skipped_actions: Collection[str],
        compute_state: Callable[[], dict[str, Any]],
        *,
        dry_run: bool,
    ) -> None:
        """Prepare every sink, and only then commit any."""
        with ExitStack() as stack:
            prepared = self._prepare_sinks(context, skipped_actions, stack)
            self.log.state = compute_state()
            if dry_run:
                return
            try:
                self._publish_sinks(prepared)
            except RunnerError as error:
                if published_actions := self.committed_actions & {report.action for report in context.reports}:
                    names = ", ".join(f'"{name}"' for name in sorted(published_actions))
                    error.message += f" Already committed: {names}. The next run completes the other outputs."
                raise

    def _prepare_sinks(
        self, context: CommitContext, skipped_actions: Collection[str], stack: ExitStack
    ) -> list[tuple[LoggedSink, Sink[Any]]]:
        active_indices = [index for index, (entry, _) in enumerate(self._sinks) if entry.action not in skipped_actions]
        prepared = []
        for first_index, *other_indices in group_by(active_indices, self._get_transaction_key).values():
            entry, sink = self._sinks[first_index]
            for index in other_indices:
                sink = sink.merge_sink(self._sinks[index][1])
            actions = [self._sinks[index][0].action for index in (first_index, *other_indices)]
            self._participants[first_index] = _Participant(entry, sink, actions)
            prepared.append((entry, stack.enter_context(closing(sink))))
        # Resumable sinks come first, since they hold no locks while the others are prepared.
        for entry, sink in sorted(prepared, key=lambda pair: pair[1].commit_kind is not CommitKind.RESUMABLE):
            with context.results.context.track_action(entry.action):
                entry.commit_record, entry.commit_kind = sink.prepare_commit(context), sink.commit_kind
        for entry, sink in prepared:
            with attribute_errors(entry.action):
                entry.commit_record = sink.validate_commit(entry.commit_record, context)
        return prepared

    def _get_transaction_key(self, index: int) -> object:
        _, sink = self._sinks[index]
        return index if sink.transaction_key is None else (type(sink), sink.transaction_key)

    def _publish_sinks(self, prepared: Sequence[tuple[LoggedSink, Sink[Any]]]) -> None:
        transactional = [(entry, sink) for entry, sink in prepared if sink.commit_kind is CommitKind.TRANSACTIONAL]
        for index, (entry, sink) in enumerate(transactional[1:], 1):
            with attribute_errors(entry.action):
                directory = f"{self._recovery_directory}/{index}"
                entry.commit_record = sink.save_for_recovery(entry.commit_record, self._state.store, directory)
        with defer_first_interrupt():
            for participant in self._select_participants(CommitKind.REPEATABLE):
                self._commit_participant(participant)
            self.log.phase = "publishing"
            try:
                self._write_log()
                for participant in self._select_participants(CommitKind.TRANSACTIONAL):
                    self._commit_participant(participant)
                self._finish_run()
            except LockHeld:
                raise
            except RunnerError as error:
                for _, sink in transactional:
                    sink.close()
                self._retry_commit(error)

    def _retry_commit(self, error: RunnerError) -> None:
        """Complete the run after `error`, since a transient error should not leave it half published."""
        for _ in range(_MAX_COMMIT_ATTEMPTS - 1):
            with suppress(RunnerError):
                self._write_log()
                if self.recover_run():
                    return
                self.log.phase = "staging"
                break
        else:
            error.message += " Publishing has begun, and the next run will finish it."
        raise error

    def recover_run(self) -> bool:
        """Complete an interrupted run if it has passed its commit point, else discard it. Return whether it had."""
        is_publishing = self.log.phase == "publishing"
        transactional = self._select_participants(CommitKind.TRANSACTIONAL) if is_publishing else []
        if self.log.phase == "staging" or (transactional and not self._is_committed(transactional[0])):
            self.discard_run()
            return False
        for participant in transactional[1:]:
            if not self._is_committed(participant):
                self._commit_participant(participant)
        self._finish_run()
        return True

    def abandon_run(self) -> None:
        """Discard the run. Its routes are stored, so that its id at a destination does not look like lost state."""
        for key, value in self.log.state.items():
            if ROUTE_SEPARATOR in key and self._state.read_value(CURSOR_PREFIX + key):
                self._state.write_value(CURSOR_PREFIX + key, value)
        self.discard_run()

    def discard_run(self) -> None:
        """Remove everything that the run has staged, and then its log."""
        for participant in self._participants:
            if (record := participant.entry.staging_record) is not None:
                participant.committer.discard_staging(participant.convert_record(record))
        if os.path.basename(self.log.temp_directory).startswith(TEMP_DIRECTORY_PREFIX):
            shutil.rmtree(self.log.temp_directory, ignore_errors=True)
        if self.log.has_recovery_data:
            self._state.store.discard_staging_directory(self._recovery_directory)
        self._state.remove_value(self._log_key)

    def _finish_run(self) -> None:
        if self.log.phase == "publishing":
            for participant in self._select_participants(CommitKind.RESUMABLE):
                self._commit_participant(participant)
                with attribute_errors(participant.entry.action):
                    participant.committer.finalize_write(participant.convert_record(participant.entry.commit_record))
            for key, value in self.log.state.items():
                self._state.write_value(CURSOR_PREFIX + key, value)
            self.log.phase, self.log.state = "published", {}
            for entry in self.log.sinks:
                entry.commit_record = None
        self._write_log()
        self.discard_run()

    def _select_participants(self, kind: CommitKind) -> list[_Participant]:
        return [participant for participant in self._participants if participant.entry.commit_kind is kind]

    def _commit_participant(self, participant: _Participant) -> None:
        with attribute_errors(participant.entry.action):
            self._state.renew_leases()
            participant.committer.commit_write(participant.convert_record(participant.entry.commit_record))
        self.committed_actions.update(participant.actions)

    def _is_committed(self, participant: _Participant) -> bool:
        with attribute_errors(participant.entry.action):
            is_committed = participant.committer.is_committed(
                participant.convert_record(participant.entry.commit_record)
            )
        if is_committed:
            self.committed_actions.update(participant.actions)
        return is_committed

    @property
    def _recovery_directory(self) -> str:
        return self._state.get_path(STAGING_PREFIX + self.log.run)

    def _write_log(self) -> None:
        write_commit_log(self._state, self._log_key, self.log)
