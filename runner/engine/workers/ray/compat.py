"""All uses of Ray's private API. pyproject.toml bounds Ray's version, and test_ray_compat.py checks these names."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray._private.node import Node

BACKPRESSURE_OPTIONS = {"_generator_backpressure_num_objects": 2}
"""Task options that pause a generator while two of its results are unconsumed."""


@contextmanager
def disable_api_server() -> Iterator[None]:
    """Prevent `ray.init` from starting the API server of a new cluster.

    Without the dashboard, that server only collects usage statistics. It queries the cloud providers' metadata
    addresses even when usage statistics are disabled, and no setting prevents that.

    Raises `AttributeError`, before anything starts, if Ray has renamed the method.
    """
    start_api_server = Node.start_api_server
    Node.start_api_server = lambda *args, **kwargs: None
    try:
        yield
    finally:
        Node.start_api_server = start_api_server
