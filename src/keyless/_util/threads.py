"""Running independent pieces of work on all cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Lock
from typing import Any, Generic, Self, TypeVar, overload

from keyless._util.progress import counting, inheriting

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHARING = ContextVar("sharing", default=1)


class cached(Generic[Result]):
    """A property computed once. If threads race, all get the first result.

    On Python 3.11, `functools.cached_property` holds one lock for all instances, so threads take
    turns and a fork can inherit it locked. Later versions hand racing threads different objects.
    """

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Result: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def thread_count() -> int:
    """Return KEYLESS_THREADS if it is set, else the number of cores."""
    asked = os.environ.get("KEYLESS_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else os.cpu_count() or 1


def own_threads() -> int:
    """Return this thread's share of the cores, which is less within a `parallel_map`."""
    return max(1, thread_count() // _SHARING.get())


class _Serial:
    """The one limit on matrix products, and how many calls hold it."""

    lock, holders = Lock(), 0
    limit: Any = None


@contextmanager
def serial_matrices() -> Iterator[None]:
    """Keep matrix products to one thread, so that they sum in one order on any machine.

    The limit is the whole process's, so it lasts until no thread needs it.
    """
    pools = _pools()
    with _Serial.lock:
        if not _Serial.holders:
            _Serial.limit = pools.limit(limits=1, user_api="blas")
        _Serial.holders += 1
    try:
        yield
    finally:
        with _Serial.lock:
            _Serial.holders -= 1
            if not _Serial.holders:
                _Serial.limit.restore_original_limits()


@cache
def _pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def parallel_map(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `work` to each item, keeping their order, and raise the error of the first that fails.

    Helpers last for one call, because a pool that is kept does not survive a fork. The caller
    works too, which saves starting one. The items are counted towards the current stage.
    """
    pending = deque(enumerate(items))
    with counting(len(pending)) as count:

        def counted(item: Item) -> Result:
            result = work(item)
            count.advance()
            return result

        helpers = min(thread_count(), len(pending)) - 1
        if helpers < 1:
            return [counted(item) for _, item in pending]
        return _shared_out(counted, pending, helpers)


def _shared_out(
    work: Callable[[Item], Result], pending: deque[tuple[int, Item]], helpers: int
) -> list[Result]:
    results, errors = dict[int, Result](), dict[int, Exception]()
    sharing = _SHARING.get() * (helpers + 1)

    def drain() -> None:
        _SHARING.set(sharing)
        with suppress(IndexError):
            while not errors:
                place, item = pending.popleft()
                try:
                    results[place] = work(item)
                except Exception as error:
                    errors[place] = error

    with ThreadPoolExecutor(helpers) as pool:
        try:
            helping = [pool.submit(inheriting(drain)) for _ in range(helpers)]
            copy_context().run(drain)
            for helper in helping:
                helper.result()
        finally:
            pending.clear()
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in range(len(results))]
