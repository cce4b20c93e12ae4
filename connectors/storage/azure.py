"""Azure Blob Storage."""

import asyncio
from dataclasses import dataclass
from typing import Any, cast

from fsspec.asyn import sync

from connectors.errors import RunnerError
from connectors.storage.remote import OWNER_KEY, RemoteStore
from connectors.timeouts import NETWORK_TIMEOUT_HINT, get_network_timeout

_COPY_POLL_SECONDS = 0.2
_COPY_STALL_TIMEOUTS = 10
"""A pending copy fails after this many network timeouts without progress."""


@dataclass(frozen=True)
class AzureStore(RemoteStore):
    def create_filesystem(self, options: dict[str, Any]) -> Any:
        fs = super().create_filesystem(options)
        # adlfs applies its timeouts only to transfers. Those of the client apply to every request.
        client = fs.service_client
        connection_config = client._pipeline._transport.connection_config
        connection_config.timeout = connection_config.read_timeout = get_network_timeout()
        client._config.retry_policy.initial_backoff = client._config.retry_policy.increment_base = 1
        return fs

    def write(self, path: str, data: bytes, owner: str = "") -> None:
        metadata = self.get_upload_options(owner)["metadata"]
        self.send_request("write", path, lambda fs: sync(fs.loop, _upload_blob, fs, path, data, metadata))

    def get_upload_options(self, owner: str) -> dict[str, Any]:
        return {"metadata": {"is_directory": "false", **({OWNER_KEY: owner} if owner else {})}}

    def read_encoded_range(self, fs: Any, path: str, start: int, end: int) -> bytes:
        return cast(bytes, sync(fs.loop, _download_range, fs, path, start, end))

    def copy_object(self, fs: Any, source: str, target: str) -> None:
        if failure := sync(fs.loop, _copy_blob, fs, source, target):
            raise RunnerError(f"cannot write {self.get_url(target)}: the copy of its staged blob {failure}")


def _get_blob_client(fs: Any, path: str) -> Any:
    container, name, _ = fs.split_path(path)
    return fs.service_client.get_blob_client(container, name)


async def _upload_blob(fs: Any, path: str, data: bytes, metadata: dict[str, str]) -> None:
    await _get_blob_client(fs, path).upload_blob(data, overwrite=True, metadata=metadata)


async def _download_range(fs: Any, path: str, start: int, end: int) -> bytes:
    download = await _get_blob_client(fs, path).download_blob(start, end - start, decompress=False)
    return cast(bytes, await download.readall())


async def _copy_blob(fs: Any, source: str, target: str) -> str | None:
    """Copy a blob and wait for completion, which adlfs does not do. Returns a description of any failure."""
    target_blob = _get_blob_client(fs, target)
    status = (await target_blob.start_copy_from_url(_get_blob_client(fs, source).url))["copy_status"]
    progress, stalled_seconds = None, 0.0
    while status == "pending":
        await asyncio.sleep(_COPY_POLL_SECONDS)
        copy = (await target_blob.get_blob_properties()).copy
        stalled_seconds = stalled_seconds + _COPY_POLL_SECONDS if copy.progress == progress else 0
        status, progress = copy.status, copy.progress
        if stalled_seconds > _COPY_STALL_TIMEOUTS * get_network_timeout():
            return f"makes no progress. {NETWORK_TIMEOUT_HINT}"
    return None if status == "success" else f'has the status "{status}". Run again.'
