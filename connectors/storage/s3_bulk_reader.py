"""Reads many small S3 objects with obstore, in a tenth of the CPU time that s3fs takes.

obstore resolves no settings of its own here. s3fs reads the first object, and obstore is given the endpoint, region and
credentials of that request. s3fs remains responsible for retries, for error messages, and for all reads if the
connection has an option that obstore cannot reproduce.
"""

import logging
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from threading import Event
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from botocore.utils import get_environ_proxies
from fsspec.asyn import sync
from obstore.exceptions import BaseError
from obstore.store import S3Store as ObstoreClient

from connectors.storage.remote import MAX_CONCURRENT_REQUESTS, RemoteStore

if TYPE_CHECKING:
    from obstore.store import S3Credential

_IMPORT_PID = os.getpid()
"""A forked process lacks the threads of obstore's runtime, so its requests would block forever."""
_SUPPORTED_CONFIG_KEYS = {
    "connect_timeout",
    "max_pool_connections",
    "read_timeout",
    "region_name",
    "request_checksum_calculation",
    "response_checksum_validation",
    "retries",
    "s3",
    "signature_version",
}
_STANDARD_HEADERS = {"x-amz-checksum-mode", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token"}
"""Any other `x-amz-` header, such as that for requester-pays or for a customer's encryption key, is unsupported."""
_SIGNATURE_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=(?P<access_key>.+?)/\d{8}/(?P<region>[^/]+)/s3/")
_TRANSFER_TIMEOUT = timedelta(days=1)  # s3fs does not limit the duration of a transfer, and obstore requires a limit.

_logger = logging.getLogger("runner")


@dataclass(frozen=True)
class _Credentials:
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    token: str | None = field(repr=False)


@dataclass(frozen=True)
class _ClientSettings:
    bucket: str
    bucket_url: str
    region: str
    credentials: _Credentials | None
    """None for anonymous requests."""
    verifies_certificates: bool
    connect_timeout_seconds: float
    read_timeout_seconds: float


def read_objects(store: RemoteStore, paths: list[str]) -> list[bytes | None]:
    """Return the content of each of `paths`, or None for an object that the caller must read with s3fs."""
    bucket, _, first_key = paths[0].partition("/")
    with _record_requests(store.fs) as requests:
        first_content = store.read(paths[0])
    settings = None
    if os.getpid() == _IMPORT_PID:
        settings = store.send_request("read", paths[0], lambda fs: _derive_settings(fs, bucket, first_key, requests))
    if settings is None or (client := _create_client(settings)) is None:
        _logger.debug("reading the objects of bucket %s with s3fs: obstore does not support this connection.", bucket)
        return [first_content, *(None for _ in paths[1:])]
    failure = Event()

    def read_object(path: str) -> bytes | None:
        path_bucket, _, key = path.partition("/")
        if failure.is_set() or path_bucket != bucket or not _is_supported_key(key):
            return None
        try:
            return client.get(key).bytes().to_bytes()
        except (BaseError, OSError) as error:
            _logger.debug("obstore raised %s for %s; continuing with s3fs.", type(error).__name__, store.get_url(path))
            failure.set()  # Otherwise every remaining request to an unresponsive server would wait for its timeout.
            return None

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
        return [first_content, *threads.map(read_object, paths[1:])]


@contextmanager
def _record_requests(fs: Any) -> Iterator[list[Any]]:
    """Yield a list that receives each signed GetObject request of `fs`, through botocore's public event system."""
    requests: list[Any] = []

    def record_request(request: Any, **_: Any) -> None:
        requests.append(request)

    events = fs.s3.meta.events
    events.register("before-send.s3.GetObject", record_request)
    try:
        yield requests
    finally:
        events.unregister("before-send.s3.GetObject", record_request)


def _derive_settings(fs: Any, bucket: str, key: str, requests: list[Any]) -> _ClientSettings | None:
    """Return the settings with which `fs` has read `key`, or None if obstore cannot reproduce them."""
    # `requests` may include those of other threads. The last match follows any redirect to the bucket's region.
    request = next((request for request in reversed(requests) if _is_object_url(request.url, bucket, key)), None)
    if request is None or not _supports_options(fs, request):
        return None
    region, credentials = "us-east-1", None  # Only a signature depends on the region.
    if authorization := request.headers.get("Authorization"):
        scope = _SIGNATURE_SCOPE.match(os.fsdecode(authorization))
        credentials = sync(fs.loop, _get_credentials, fs)
        if scope is None or credentials is None or credentials.access_key != scope["access_key"]:
            return None
        region = scope["region"]
    return _ClientSettings(
        bucket=bucket,
        bucket_url=request.url.removesuffix(f"/{quote(key)}"),
        region=region,
        credentials=credentials,
        verifies_certificates=fs.client_kwargs.get("verify") is not False,
        connect_timeout_seconds=fs.config_kwargs["connect_timeout"],
        read_timeout_seconds=fs.config_kwargs["read_timeout"],
    )


def _is_object_url(url: str, bucket: str, key: str) -> bool:
    """Return whether `url` addresses `key` in `bucket`, in path style or in virtual-hosted style."""
    parts = urlsplit(url)
    if parts.query:
        return False
    is_virtual_hosted = parts.netloc.startswith(f"{bucket}.") and parts.path == f"/{quote(key)}"
    return is_virtual_hosted or parts.path.endswith(f"/{bucket}/{quote(key)}")


def _supports_options(fs: Any, request: Any) -> bool:
    amazon_headers = {name for name in map(str.lower, request.headers) if name.startswith("x-amz-")}
    if not (amazon_headers <= _STANDARD_HEADERS and fs.config_kwargs.keys() <= _SUPPORTED_CONFIG_KEYS):
        return False
    if not (fs.config_kwargs["connect_timeout"] and fs.config_kwargs["read_timeout"]):
        return False
    verify = fs.client_kwargs.get("verify")
    if verify is None:
        verify = fs.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    # obstore would add a CA bundle to the system's certificates instead of replacing them.
    if isinstance(verify, str) and request.url.startswith("https:"):
        return False
    return not get_environ_proxies(request.url).keys() - {"no"}


def _is_supported_key(key: str) -> bool:
    """obstore rejects or normalizes control characters, and empty or relative path segments."""
    return key.isprintable() and {"", ".", ".."}.isdisjoint(key.split("/"))


async def _get_credentials(fs: Any) -> _Credentials | None:
    """Return the current credentials of `fs`. Its session has resolved them already, and refreshes them."""
    if fs.key:
        return _Credentials(fs.key, fs.secret, fs.token or None)
    options = fs.client_kwargs
    if access_key := options.get("aws_access_key_id"):
        return _Credentials(access_key, options.get("aws_secret_access_key"), options.get("aws_session_token"))
    if (session_credentials := await fs.session.get_credentials()) is None:
        return None
    frozen = await session_credentials.get_frozen_credentials()
    return _Credentials(frozen.access_key, frozen.secret_key, frozen.token)


@lru_cache(maxsize=16)
def _create_client(settings: _ClientSettings) -> ObstoreClient | None:
    """Return None if obstore rejects its configuration, which includes all `AWS_` environment variables."""
    credentials = settings.credentials or _Credentials("", "", None)

    def get_credentials() -> S3Credential:
        return {
            "access_key_id": credentials.access_key,
            "secret_access_key": credentials.secret_key,
            "token": credentials.token,
            "expires_at": None,
        }

    try:
        # Even default values are explicit, to override obstore's own environment variables.
        return ObstoreClient(
            settings.bucket,
            endpoint=settings.bucket_url,
            aws_endpoint_url_s3=settings.bucket_url,
            virtual_hosted_style_request=True,  # This only means that the endpoint includes the bucket.
            region=settings.region,
            credential_provider=get_credentials,  # With a provider, obstore never queries instance metadata.
            skip_signature=settings.credentials is None,
            request_payer=False,
            s3_express=False,
            client_options={
                "allow_http": settings.bucket_url.startswith("http:"),
                "allow_invalid_certificates": not settings.verifies_certificates,
                "connect_timeout": timedelta(seconds=settings.connect_timeout_seconds),
                "read_timeout": timedelta(seconds=settings.read_timeout_seconds),
                "timeout": _TRANSFER_TIMEOUT,
            },
            retry_config={"max_retries": 0},
        )
    except BaseError as error:
        _logger.debug("obstore raised %s for its configuration.", type(error).__name__)
        return None
