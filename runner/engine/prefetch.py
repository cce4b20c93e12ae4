"""Overlaps the production of items with their consumption."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[Item](items: Iterator[Item], count: int) -> Generator[Item]:
    """Yield `items`, none of which may be None, while a background thread produces the next `count`."""
    producer = ThreadPoolExecutor(1, "runner-prefetch")
    try:
        futures = deque(producer.submit(next, items, None) for _ in range(count))
        while (item := futures.popleft().result()) is not None:
            futures.append(producer.submit(next, items, None))
            yield item
    finally:
        producer.shutdown(cancel_futures=True)
