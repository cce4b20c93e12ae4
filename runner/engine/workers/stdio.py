"""Flushes standard output and error before a process forks, or exits without clean-up."""

import sys
from contextlib import suppress


def flush_stdio() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # User code may have closed or replaced the stream.
            stream.flush()
