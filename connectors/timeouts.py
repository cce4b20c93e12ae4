"""Timeouts in seconds. Each is read from an environment variable, which worker processes inherit."""

import math
import os
from contextlib import suppress

from connectors.errors import RunnerError

NETWORK_TIMEOUT_HINT = "Check the server and the network, or raise RUNNER_NETWORK_TIMEOUT."
LOCK_TIMEOUT_HINT = "Run again when the lock is released, or raise RUNNER_LOCK_TIMEOUT."


def get_network_timeout() -> float:
    """Return the maximum time to wait for a response from a server."""
    return _read_seconds("RUNNER_NETWORK_TIMEOUT", 30)


def get_lock_timeout() -> float:
    """Return the maximum time that a database session waits for a lock that another session holds."""
    return _read_seconds("RUNNER_LOCK_TIMEOUT", 60)


def get_lease_timeout() -> float:
    """Return the time after which a lease in the state store expires unless it is renewed."""
    return _read_seconds("RUNNER_LEASE_TIMEOUT", 60)


def describe_network_timeout() -> str:
    return f"timeout: the server sent no response for {get_network_timeout():g} s. {NETWORK_TIMEOUT_HINT}"


def describe_lock_timeout(subject: str, holders: str) -> str:
    return f"timeout after {get_lock_timeout():g} s: {subject} is locked by {holders}. {LOCK_TIMEOUT_HINT}"


def _read_seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise RunnerError(f'{variable} is "{text}". Set it to a positive number of seconds, such as {default}.')
