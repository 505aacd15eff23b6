"""Running independent pieces of work on all cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """Return KEYLESS_THREADS if it is set, else the number of cores."""
    asked = os.environ.get("KEYLESS_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else os.cpu_count() or 1


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `work` to each item, keeping their order.

    The pool lasts for one call, because a pool that is kept does not survive a fork.
    """
    pending = list(items)
    workers = min(thread_count(), len(pending))
    if workers <= 1:
        return [work(item) for item in pending]
    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(work, pending))
    finally:
        pool.shutdown(cancel_futures=True)
