"""Google Cloud Storage."""

from dataclasses import dataclass
from typing import Any, cast

from fsspec.asyn import sync

from connectors.storage.http import create_client_timeout
from connectors.storage.remote import OWNER_KEY, RemoteStore


@dataclass(frozen=True)
class GcsStore(RemoteStore):
    def create_filesystem(self, options: dict[str, Any]) -> Any:
        return super().create_filesystem({"requests_timeout": create_client_timeout(), **options})

    def get_upload_options(self, owner: str) -> dict[str, Any]:
        return {"metadata": {OWNER_KEY: owner}} if owner else {}

    def read_encoded_range(self, fs: Any, path: str, start: int, end: int) -> bytes:
        return cast(bytes, sync(fs.loop, _download_range, fs, path, start, end))


async def _download_range(fs: Any, path: str, start: int, end: int) -> bytes:
    headers = fs._get_headers({"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "gzip"})
    options = {"params": fs._get_params({}), "timeout": fs.requests_timeout, "auto_decompress": False}
    async with fs.session.get(fs.url(path), headers=headers, raise_for_status=True, **options) as response:
        data: bytes = await response.read()
        return data if response.status == 206 else data[start:end]
