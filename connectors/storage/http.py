"""HTTP URLs, each of which is a single read-only file that is read sequentially."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, cast
from urllib.parse import urlsplit

import aiohttp

from connectors.errors import RunnerError
from connectors.redaction import redact_for_state_key, redact_urls
from connectors.storage.base import FileInfo
from connectors.storage.compression import detect_compression
from connectors.storage.remote import RemoteStore
from connectors.timeouts import get_network_timeout


def create_client_timeout() -> aiohttp.ClientTimeout:
    """Return a timeout that limits the time without a response, but not the duration of a transfer."""
    return aiohttp.ClientTimeout(total=None, sock_connect=get_network_timeout(), sock_read=get_network_timeout())


@dataclass(frozen=True)
class HttpStore(RemoteStore):
    is_listable = False

    @classmethod
    def from_url(cls, url: str, options: Mapping[str, Any]) -> tuple[RemoteStore, str]:
        protocol = url.partition("://")[0].lower()
        host = urlsplit(url).netloc.rpartition("@")[2]
        return cls(protocol, json.dumps(options), authority=host), url

    def create_filesystem(self, options: dict[str, Any]) -> Any:
        client_options = {"timeout": create_client_timeout(), **options.get("client_kwargs", {})}
        return super().create_filesystem({**options, "client_kwargs": client_options})

    def get_url(self, path: str) -> str:
        return redact_urls(path)

    def get_identity(self, path: str) -> str:
        return redact_for_state_key(path).partition("?")[0]

    def get_file_info(self, path: str) -> FileInfo | None:
        try:
            info = super().get_file_info(path)
            if info is None:  # fsspec reports every failure as a missing file. A GET request raises the cause.
                self.send_request("read", path, lambda fs: fs.open(path, block_size=0).close())
            return info
        except RunnerError as error:
            if isinstance(error.__cause__, FileNotFoundError) and error.__cause__.__cause__ is None:
                return None
            raise

    def describe_error(self, error: Exception) -> str:
        return super().describe_error(error.__cause__ if isinstance(error.__cause__, Exception) else error)

    def open(self, path: str, size_bytes: int) -> BinaryIO:
        # The Content-Encoding of a `.gz` file describes the file itself, which its reader decompresses.
        is_gzip_file = detect_compression(urlsplit(path).path) == ".gz"
        options = {"auto_decompress": False, "skip_auto_headers": ["Accept-Encoding"]} if is_gzip_file else {}
        return self.send_request("read", path, lambda fs: cast(BinaryIO, fs.open(path, block_size=0, **options)))

    def get_staging_directory(self, destination: str, run_id: str) -> str:
        raise RunnerError(f"{self.get_url(destination)} can only be read. Write to a directory or a bucket.")
