"""The store for any fsspec URL. S3, GCS, Azure Blob and HTTP each have a subclass."""

import io
import json
import math
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO, ClassVar, cast

import fsspec

from connectors.errors import RunnerError, summarize_error
from connectors.limits import MIB
from connectors.storage.base import STAGING_PREFIX, FileInfo, OutputStream, Store
from connectors.storage.compression import decompress_stream, detect_compression
from connectors.timeouts import describe_network_timeout

_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash", "Last-Modified", "LastModified", "last_modified", "mtime")
MAX_CONCURRENT_REQUESTS = 32
_PART_BYTES = 16 * MIB
_RETRY_DELAYS_SECONDS = (0.2, 1.0, 3.0)
OWNER_KEY = "runnerowner"
"""The metadata key of an object's owner. It has no separator, because no separator is valid in every store."""
_FAIL_FAST_SECONDS = 2
_last_timeouts: dict[RemoteStore, tuple[float, Exception]] = {}
"""Requests within `_FAIL_FAST_SECONDS` of a timeout fail immediately, so that clean-up does not wait for each."""


@lru_cache(maxsize=64)
def _get_filesystem(store: RemoteStore, _pid: int) -> Any:
    """`_pid` is part of the cache key, because a forked process cannot use its parent's connections."""
    return store.create_filesystem(json.loads(store.options))


@dataclass(frozen=True)
class RemoteStore(Store):
    protocol: str
    options: str = field(repr=False)
    """The fsspec options as JSON, so that the store is hashable and comparable."""
    authority: str = ""
    """The `user@host` of a URL whose paths do not start with it, without the password."""
    root: str = ""
    """The path prefix that `authority` replaces in a URL."""

    is_remote = True
    read_options: ClassVar[dict[str, Any]] = {}
    """The keyword arguments of `cat_file` for reading an entire file."""

    @classmethod
    def from_url(cls, url: str, options: Mapping[str, Any]) -> tuple[RemoteStore, str]:
        """Return the store for `url` and the path in it, without connecting."""
        protocol, _, remainder = url.partition("://")
        protocol = protocol.lower()
        try:
            filesystem_class = fsspec.get_filesystem_class(protocol)
        except (ValueError, ImportError) as error:
            raise RunnerError(
                f"cannot open {url}: {summarize_error(error)}. Use a path, or s3://, gs://, az:// or https://."
            ) from None
        # fsspec must not parse the key, which it would truncate at the first "?" or "#".
        netloc, _, key = remainder.partition("/")
        root_url = f"{protocol}://{netloc}/"
        # The only public caller of this fsspec hook is `url_to_fs`, which would connect during planning.
        url_options = filesystem_class._get_kwargs_from_urls(root_url)
        serialized_options = json.dumps({**url_options, **options}, sort_keys=True)
        root = fsspec.core.strip_protocol(root_url)
        path = posixpath.join(root, key).rstrip("/")
        if root.strip("/") == netloc:
            return cls(protocol, serialized_options), path
        return cls(protocol, serialized_options, authority=re.sub(":.*@", "@", netloc), root=root.rstrip("/")), path

    @property
    def fs(self) -> Any:
        return _get_filesystem(self, os.getpid())

    def create_filesystem(self, options: dict[str, Any]) -> Any:
        return fsspec.filesystem(self.protocol, **{**options, "use_listings_cache": False, "skip_instance_cache": True})

    def get_url(self, path: str) -> str:
        return f"{self.protocol}://{self.authority}{path.removeprefix(self.root)}"

    def get_identity(self, path: str) -> str:
        return f"{self.protocol}://{path}"

    def send_request[R](self, operation: str, path: str, request: Callable[[Any], R]) -> R:
        """Call `request`, which must be idempotent, with the file system, and retry it after a transient error."""
        with self.translate_errors(operation, path):
            timeout_time, timeout_error = _last_timeouts.get(self, (-math.inf, TimeoutError()))
            if time.monotonic() < timeout_time + _FAIL_FAST_SECONDS:
                raise timeout_error
            delays = iter(_RETRY_DELAYS_SECONDS)
            while True:
                try:
                    return request(self.fs)
                except Exception as error:
                    if _is_timeout(error):  # The client library has retried it.
                        _last_timeouts[self] = time.monotonic(), error
                        raise
                    if not _is_transient_error(error) or (delay := next(delays, None)) is None:
                        raise
                    time.sleep(delay)

    def _fetch_info(self, path: str) -> dict[str, Any]:
        return self.send_request("read", path, skip_if_missing(lambda fs: fs.info(path))) or {}

    def get_file_info(self, path: str) -> FileInfo | None:
        info = self._fetch_info(path)
        return parse_file_info(path, info) if info.get("type") == "file" else None

    def is_directory(self, path: str) -> bool:
        return self._fetch_info(path).get("type") == "directory"

    def list_files(self, directory: str, depth: int | None = None) -> Iterable[FileInfo]:
        def fetch_listing(fs: Any) -> list[dict[str, Any]]:
            return list(fs.ls(directory, detail=True) if depth == 1 else fs.find(directory, detail=True).values())

        infos = self.send_request("list", directory, skip_if_missing(fetch_listing)) or []
        return [
            parse_file_info(info["name"], info)
            for info in infos
            if info["type"] == "file" and info["name"].startswith(directory + "/") and not info["name"].endswith("/")
        ]

    def list_directories(self, directory: str) -> list[str]:
        infos = self.send_request("list", directory, skip_if_missing(lambda fs: fs.ls(directory, detail=True))) or []
        return [posixpath.basename(info["name"].rstrip("/")) for info in infos if info["type"] == "directory"]

    def open(self, path: str, size_bytes: int) -> BinaryIO:
        if size_bytes >= 0:
            return cast(BinaryIO, _RangeReader(self, path, size_bytes, self.read_range))
        # Its Content-Encoding is gzip. Clients would fail to decode each range separately, so ranges are read raw.
        encoded_stream = _RangeReader(self, path, int(self._fetch_info(path)["size"]), self.read_encoded_range)
        stream = cast(BinaryIO, io.BufferedReader(encoded_stream, _PART_BYTES))
        return stream if detect_compression(path) == ".gz" else decompress_stream(stream, ".gz")

    def read_range(self, fs: Any, path: str, start: int, end: int) -> bytes:
        return cast(bytes, fs.cat_file(path, start=start, end=end))

    def read_encoded_range(self, fs: Any, path: str, start: int, end: int) -> bytes:
        """Return the stored bytes from `start` to `end`, without decoding their Content-Encoding."""
        return self.read_range(fs, path, start, end)

    def read(self, path: str) -> bytes:
        return self.send_request("read", path, lambda fs: cast(bytes, fs.cat_file(path, **self.read_options)))

    def read_files(self, paths: list[str]) -> list[bytes]:
        if len(paths) < 2 or not self.send_request("read", paths[0], lambda fs: fs.async_impl):
            return self.map_requests(self.read, paths)
        results = zip(paths, self.try_read_files(paths), strict=True)
        contents = {path: result for path, result in results if isinstance(result, bytes)}
        unread_paths = [path for path in paths if path not in contents]
        contents.update(zip(unread_paths, self.map_requests(self.read, unread_paths), strict=True))
        return [contents[path] for path in paths]

    def try_read_files(self, paths: list[str]) -> Sequence[object]:
        """Return the bytes of each of `paths`, or any other object for a file that `read` must be called for."""
        # fsspec's event loop takes a third less CPU time than threads.
        return list(self.fs.cat_ranges(paths, None, None, batch_size=MAX_CONCURRENT_REQUESTS, on_error="return"))

    def write(self, path: str, data: bytes, owner: str = "") -> None:
        self.send_request("write", path, lambda fs: fs.pipe_file(path, data, **self.get_upload_options(owner)))

    def create_file(self, path: str, owner: str = "") -> OutputStream:
        return _RemoteOutputStream(self, path, owner)

    def get_upload_options(self, owner: str) -> dict[str, Any]:
        """Return the keyword arguments that store `owner` in the metadata of a new object."""
        return {}

    def read_owner(self, path: str) -> str | None:
        return cast(str | None, (self._fetch_info(path).get("metadata") or {}).get(OWNER_KEY))

    def get_staging_directory(self, destination: str, run_id: str) -> str:
        return f"{destination}/{STAGING_PREFIX}{run_id}"

    def move_files(self, moves: Sequence[tuple[str, str]], staged_after: float = math.inf) -> None:
        """Copy each source to its target. `discard_staging_directory` removes the sources later."""
        self.map_requests(
            lambda move: self.send_request("write", move[1], lambda fs: self.copy_object(fs, *move)), moves
        )

    def copy_object(self, fs: Any, source: str, target: str) -> None:
        """Copy `source` with its metadata to `target`, and wait for the copy to complete."""
        fs.cp_file(source, target)

    def remove_files(self, paths: Sequence[str]) -> None:
        self.map_requests(
            lambda path: self.send_request("remove", path, skip_if_missing(lambda fs: fs.rm_file(path))), paths
        )

    def remove_empty_directories(self, directory: str, root: str) -> None:
        """Do nothing: in an object store, a directory is only a key prefix."""

    def discard_staging_directory(self, staging_directory: str) -> None:
        self.remove_files([info.path for info in self.list_files(staging_directory)])

    def describe_error(self, error: Exception) -> str:
        if _is_timeout(error):
            return describe_network_timeout()
        if isinstance(error, FileNotFoundError):
            return "it does not exist, or its bucket does not. Check the path."
        if isinstance(error, PermissionError) or any(word in type(error).__name__ for word in ("Credential", "Auth")):
            return f"{summarize_error(error).rstrip('.')}. Check the credentials and their permissions."
        return f"{summarize_error(error).rstrip('.')}. Check the address and the connection's options."

    def map_requests[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2:
            return list(map(function, items))
        self.send_request("reach", "", lambda fs: fs)
        first_result = function(items[0])  # Opens the session that the other requests share.
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
            return [first_result, *threads.map(function, items[1:])]


class _RangeReader(io.RawIOBase):
    """A seekable file over an object. Each read is a separate range request, so each can be retried."""

    def __init__(
        self, store: RemoteStore, path: str, size_bytes: int, read_range: Callable[[Any, str, int, int], bytes]
    ) -> None:
        self._store, self._path, self._size_bytes, self._read_range = store, path, size_bytes, read_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size_bytes)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size_bytes if size < 0 else min(self._size_bytes, start + size)
        if start >= end:
            return b""
        data = self._store.send_request("read", self._path, lambda fs: self._read_range(fs, self._path, start, end))
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _RemoteOutputStream:
    """Uploads a small file with one request, and a large file in parts."""

    def __init__(self, store: RemoteStore, path: str, owner: str) -> None:
        self._store, self._path, self._owner = store, path, owner
        self._buffer = bytearray()
        self._multipart_file: Any = None

    def write(self, data: bytes | memoryview) -> None:
        self._buffer += data
        if len(self._buffer) >= _PART_BYTES:
            self._upload_part()

    def close(self) -> None:
        if self._multipart_file is None:
            self._store.write(self._path, bytes(self._buffer), self._owner)
            return
        self._upload_part()
        with self._store.translate_errors("write", self._path):
            self._multipart_file.close()

    def abort(self) -> None:
        """Discard an incomplete multipart upload. It does nothing after `close`."""
        if self._multipart_file is None or self._multipart_file.closed:
            return
        self._multipart_file.closed = True  # Otherwise fsspec's finalizer would complete the upload.
        with suppress(Exception):  # `discard_staging_directory` removes what remains.
            self._multipart_file.discard()

    def __del__(self) -> None:
        self.abort()  # A writer drops its streams after a failure, without closing them.

    def _upload_part(self) -> None:
        with self._store.translate_errors("write", self._path):
            if self._multipart_file is None:
                options = self._store.get_upload_options(self._owner)
                self._multipart_file = self._store.fs.open(self._path, "wb", block_size=_PART_BYTES, **options)
            self._multipart_file.write(self._buffer)
        self._buffer = bytearray()


def parse_file_info(path: str, info: Mapping[str, Any]) -> FileInfo:
    """Convert fsspec's `info` for the file at `path`."""
    size_bytes = -1 if info["size"] is None else int(info["size"])
    version_tag = next((str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key)), "")
    version = f"{size_bytes:x}.{version_tag}" if version_tag else ""
    encoding = info.get("contentEncoding") or (info.get("content_settings") or {}).get("content_encoding")
    return FileInfo(path, -1 if encoding == "gzip" else size_bytes, version)


def skip_if_missing[R](request: Callable[[Any], R]) -> Callable[[Any], R | None]:
    """Wrap `request` so that it returns None instead of raising `FileNotFoundError`."""

    def try_request(fs: Any) -> R | None:
        with suppress(FileNotFoundError):
            return request(fs)
        return None

    return try_request


def _get_http_status(error: BaseException) -> int | None:
    status = getattr(error, "status", None) or getattr(error, "status_code", None)
    response = getattr(error, "response", None)
    if not status and isinstance(response, dict):  # The error is botocore's.
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode") or None
    return status if isinstance(status, int) else None


def _is_transient_error(error: BaseException) -> bool:
    if (status := _get_http_status(error)) is not None:
        return status in (408, 429) or status >= 500
    is_disconnect = any(word in type(error).__name__ for word in ("Disconnected", "Closed", "Payload", "Incomplete"))
    if is_disconnect or isinstance(error, ConnectionResetError):
        return True
    return error.__cause__ is not None and _is_transient_error(error.__cause__)


def _is_timeout(error: BaseException) -> bool:
    cause = error.__cause__ or getattr(error, "inner_exception", None)
    return "Timeout" in type(error).__name__ or bool(cause and _is_timeout(cause))
