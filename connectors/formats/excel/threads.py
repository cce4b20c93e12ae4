"""Decodes blocks in threads, since Arrow releases the GIL. Processes would each need a copy of the shared strings."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

_MAX_THREAD_COUNT = 4


def map_in_threads[T, R](function: Callable[[T], R], blocks: Iterable[T]) -> Iterator[R]:
    """Like `map`. It reads ahead by one of `blocks` for each thread."""
    thread_count = min(_MAX_THREAD_COUNT, os.process_cpu_count() or 1)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, blocks, buffersize=thread_count)
