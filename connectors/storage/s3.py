"""S3 and compatible stores. It overrides the s3fs calls that are slow or that leave multipart uploads behind."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from connectors.storage.base import FileInfo
from connectors.storage.remote import MAX_CONCURRENT_REQUESTS, OWNER_KEY, RemoteStore, parse_file_info, skip_if_missing
from connectors.timeouts import get_network_timeout

_MIN_BULK_READ_FILES = 16
"""Fewer files do not repay the start-up of obstore."""


@dataclass(frozen=True)
class S3Store(RemoteStore):
    read_options = {"max_concurrency": 1}  # Otherwise s3fs first sends a HEAD request for the size.

    def create_filesystem(self, options: dict[str, Any]) -> Any:
        config = {
            "max_pool_connections": MAX_CONCURRENT_REQUESTS,
            "retries": {"total_max_attempts": 3},
            "connect_timeout": get_network_timeout(),
            "read_timeout": get_network_timeout(),
            **options.get("config_kwargs", {}),
        }
        fs = super().create_filesystem({**options, "config_kwargs": config})
        fs.retries = 1  # Its attempts would multiply those of botocore and of `send_request`.
        fs.connect()
        # Timestamps are never used, and parsing them takes most of the time of a listing.
        fs.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        return fs

    def list_files(self, directory: str, depth: int | None = None) -> Iterator[FileInfo]:
        """Yield the files page by page, because s3fs would keep a kilobyte in memory for each object."""
        bucket, key, _ = self.send_request("list", directory, lambda fs: fs.split_path(directory))
        query = {
            "Bucket": bucket,
            "Prefix": f"{key}/" if key else "",
            "Delimiter": "/" if depth == 1 else "",
            **self.fs.req_kw,
        }
        fetch_page = skip_if_missing(lambda fs: fs.call_s3("list_objects_v2", **query))
        while page := self.send_request("list", directory, fetch_page):
            for info in page.get("Contents", ()):
                if not info["Key"].endswith("/"):
                    yield parse_file_info(f"{bucket}/{info['Key']}", {**info, "size": info["Size"]})
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def try_read_files(self, paths: list[str]) -> Sequence[object]:
        if len(paths) < _MIN_BULK_READ_FILES or find_spec("obstore") is None:
            return [None] * len(paths)
        from connectors.storage.s3_bulk_reader import read_objects

        return read_objects(self, paths)

    def get_upload_options(self, owner: str) -> dict[str, Any]:
        return {"Metadata": {OWNER_KEY: owner}} if owner else {}

    def read_owner(self, path: str) -> str | None:
        metadata = self.send_request("read", path, skip_if_missing(lambda fs: fs.metadata(path, refresh=True))) or {}
        return metadata.get(OWNER_KEY)

    def copy_object(self, fs: Any, source: str, target: str) -> None:
        # A multipart copy, which s3fs uses for a large object, does not copy the metadata.
        fs.cp_file(source, target, Metadata=fs.metadata(source, refresh=True))

    def discard_staging_directory(self, staging_directory: str) -> None:
        abort_uploads = skip_if_missing(lambda fs: _abort_multipart_uploads(fs, staging_directory))
        self.send_request("remove", staging_directory, abort_uploads)
        super().discard_staging_directory(staging_directory)


def _abort_multipart_uploads(fs: Any, directory: str) -> None:
    bucket, _, prefix = directory.partition("/")
    with suppress(PermissionError):  # A role may have permission to write but not to list uploads.
        for upload in fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix).get("Uploads", []):
            if upload["Key"].startswith(prefix):
                fs.call_s3("abort_multipart_upload", Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
