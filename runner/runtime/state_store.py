"""Stores a workflow's state between runs as JSON files, each with a format version and a checksum."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec

from connectors.errors import RunnerError
from connectors.redaction import register_secrets
from connectors.storage import resolve_location
from runner.runtime.locks import acquire_file_lock
from runner.runtime.options import get_temp_root
from runner.workflow.graph import WorkflowGraph
from runner.workflow.state_keys import compute_digest

if TYPE_CHECKING:
    from runner.runtime.lease import Lease

STATE_FORMAT_VERSION = 2
"""The highest format that this version reads. Only the commit log has format 2; every other file has format 1."""
CURSOR_PREFIX = "cursor-"
"""The prefix of every key that stores an action's state."""


class _Envelope(msgspec.Struct):
    format: int
    checksum: str = ""
    value: msgspec.Raw = msgspec.Raw(b"null")


class StateStore:
    def __init__(self, graph: WorkflowGraph, location: str | None) -> None:
        location = location or os.environ.get("RUNNER_STATE")
        self.store, root = (
            resolve_location(location, os.getcwd(), _read_storage_options())
            if location
            else resolve_location(".runner", graph.scope.document.directory)
        )
        self.directory = posixpath.join(root, _to_directory_name(graph.name))
        self._leases: list[Lease] = []
        self._lock_directory = (
            os.path.join(get_temp_root(), f"runner-locks-{os.getuid()}", compute_digest([self.directory]))
            if self.store.is_remote
            else self.directory
        )

    def get_path(self, name: str) -> str:
        return posixpath.join(self.directory, name)

    @contextmanager
    def acquire_lock(self, name: str, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
        """Exclude other runs: on this host by a file lock, and on others by a lease in a remote store.

        With `on_wait`, call it and wait for the holder; otherwise raise `LockHeld`.
        """
        with ExitStack() as stack:
            stack.enter_context(acquire_file_lock(os.path.join(self._lock_directory, f"{name}.lock"), on_wait))
            if self.store.is_remote:
                from runner.runtime.lease import Lease

                lease = Lease(self.store, self.get_path(f"leases/{name}"), self._compute_host_id())
                stack.enter_context(lease.acquire_lease(on_wait))
                self._leases.append(lease)
                stack.callback(self._leases.remove, lease)
            yield

    def renew_leases(self) -> None:
        """Renew the held leases; required before each commit. Raises `LockHeld` if a lease is lost."""
        for lease in self._leases:
            lease.renew_lease()

    def _compute_host_id(self) -> str:
        """Return an id that is equal for all processes that share the same file locks."""
        stat_result, boot_id = os.stat(self._lock_directory), ""
        with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
            boot_id = file.read()
        return compute_digest(
            [os.uname().nodename, boot_id, self._lock_directory, str(stat_result.st_dev), str(stat_result.st_ino)]
        )

    def list_keys(self, prefix: str) -> list[str]:
        names = (posixpath.basename(file_info.path) for file_info in self.store.list_files(self.directory, 1))
        return sorted(
            name.removesuffix(".json") for name in names if name.startswith(prefix) and name.endswith(".json")
        )

    def read_value(
        self,
        name: str,
        value_type: Any = Any,
        hint: str = "Restore it, or remove it and run with --full-refresh.",
        migrate: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Return the value stored as `name`, or None. Raises `RunnerError`, with `hint` if the file is damaged.

        `migrate` converts the JSON value of a file in format 1.
        """
        path = self.get_path(f"{name}.json")
        if self.store.get_file_info(path) is None:
            return None
        try:
            envelope = msgspec.json.decode(self.store.read(path), type=_Envelope)
            if envelope.format > STATE_FORMAT_VERSION:
                message = (
                    f"the state has format {envelope.format}, from a newer runner; "
                    f"this one reads {STATE_FORMAT_VERSION}. Upgrade the runner."
                )
                raise RunnerError(message, location=self.store.get_url(path))
            if envelope.format < 1 or envelope.checksum != _compute_checksum(envelope.value):
                raise msgspec.DecodeError
            if migrate and envelope.format == 1:
                return msgspec.convert(migrate(msgspec.json.decode(envelope.value, type=dict[str, Any])), value_type)
            return msgspec.json.decode(envelope.value, type=value_type)
        except msgspec.DecodeError, UnicodeError, KeyError:
            raise RunnerError(f"the state is damaged. {hint}", location=self.store.get_url(path)) from None

    def write_value(self, name: str, value: Any, format_version: int = 1) -> None:
        self.renew_leases()
        encoded = msgspec.Raw(msgspec.json.encode(value))
        self.store.write(
            self.get_path(f"{name}.json"),
            msgspec.json.encode(_Envelope(format_version, _compute_checksum(encoded), encoded)),
        )

    def remove_value(self, name: str) -> None:
        self.renew_leases()
        self.store.remove_files([self.get_path(f"{name}.json")])


def _to_directory_name(workflow_name: str) -> str:
    """Return `workflow_name` if it is a safe path segment, or else a sanitized prefix of it and its digest."""
    if re.fullmatch(r"\w[\w.-]{0,99}", workflow_name):
        return workflow_name
    prefix = re.sub(r"[^A-Za-z0-9]+", "-", workflow_name)[:60]
    return f"{prefix}-{compute_digest([workflow_name])[:8]}"


def _read_storage_options() -> dict[str, Any]:
    """Return the fsspec options in RUNNER_STATE_OPTIONS, and register them for redaction."""
    try:
        options = msgspec.json.decode(os.environ.get("RUNNER_STATE_OPTIONS") or "{}", type=dict[str, Any])
    except msgspec.DecodeError:
        raise RunnerError("RUNNER_STATE_OPTIONS must hold fsspec storage options as a JSON object.") from None
    register_secrets(options)
    return options


def _compute_checksum(value: msgspec.Raw) -> str:
    return sha256(value).hexdigest()[:16]
