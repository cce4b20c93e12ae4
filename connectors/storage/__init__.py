"""Listing, opening and staging files, on local disk and at any fsspec URL."""

import os
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple, cast

from connectors.errors import import_extra
from connectors.redaction import register_secrets
from connectors.storage.base import Store
from connectors.storage.local import LocalStore


class _StoreSpec(NamedTuple):
    module: str
    class_name: str
    package: str = ""
    """The package that the store requires."""
    extra: str = ""
    """The extra that installs `package`."""


_REMOTE_STORES = {
    **dict.fromkeys(("s3", "s3a"), _StoreSpec("s3", "S3Store", package="s3fs", extra="s3")),
    **dict.fromkeys(("gs", "gcs"), _StoreSpec("gcs", "GcsStore", package="gcsfs", extra="gcs")),
    **dict.fromkeys(("az", "abfs", "abfss"), _StoreSpec("azure", "AzureStore", package="adlfs", extra="azure")),
    **dict.fromkeys(("http", "https"), _StoreSpec("http", "HttpStore", package="aiohttp", extra="http")),
}
_GENERIC_STORE = _StoreSpec("remote", "RemoteStore")


def resolve_location(location: str, base_directory: str, options: Mapping[str, Any] | None = None) -> tuple[Store, str]:
    """Return the store of `location`, which is a URL or a path relative to `base_directory`, and its path there."""
    location = re.sub("^(file|local)://", "", location)
    if not is_url(location):
        return LocalStore(), os.path.normpath(os.path.join(base_directory, os.path.expanduser(location)))
    protocol = location.partition("://")[0].lower()
    spec = _REMOTE_STORES.get(protocol, _GENERIC_STORE)
    if spec.package:
        import_extra(spec.package, spec.extra, f"{protocol}://")
    register_secrets(location)
    store_class = getattr(import_module(f"{__name__}.{spec.module}"), spec.class_name)
    return cast(tuple[Store, str], store_class.from_url(location, options or {}))


def is_url(location: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+]*://", location))
