"""The one way a kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import DTypeLike, NDArray

from keyless._util.progress import log, remark, warn

Function = TypeVar("Function", bound=Callable[..., Any])

# Threads come from keyless._util.threads: numba's own pool dies after a fork.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# What numba raises for a cache file that is empty or cut short, and for a full disk.
_CACHE_FAULTS = (EOFError, UnpicklingError, OSError)
_ONCE = (
    "compiling for this machine. Each kind of work takes some seconds longer the first time, "
    "and later runs reuse it."
)
_EVERY_RUN = (
    "compiling for this machine. No cache folder is writable, so every run will. "
    "Set NUMBA_CACHE_DIR to a folder that is."
)


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk where that is possible.

    Only Python can call the result. What kernels call is `inner`.
    """
    try:
        compiled = _dispatcher(function, cache=True)
    except RuntimeError:  # No folder is writable.
        return cast(Function, _dispatcher(function, cache=False))

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        nonlocal compiled
        for keep_caching in (True, False):
            try:
                return compiled(*arguments, **named)
            except _CACHE_FAULTS:
                if keep_caching:
                    # With nothing compiled yet, this only empties the function's cache.
                    with suppress(OSError):
                        _dispatcher(function, cache=True).recompile()
                else:
                    compiled = _dispatcher(function, cache=False)
        return compiled(*arguments, **named)

    return cast(Function, call)


def _dispatcher(function: Callable[..., Any], cache: bool) -> Any:
    return numba.njit(cache=cache, **_OPTIONS)(function)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call, which needs no Python entry point."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


def plain(array: NDArray[Any], kind: DTypeLike = np.float64) -> NDArray[Any]:
    """Return the one kind of array that a kernel is compiled for."""
    array = np.ascontiguousarray(array, kind)
    return array if array.flags.writeable else array.copy()


@kernel
def _first() -> None:
    """Is compiled before any other, so only by the first run that finds the cache empty."""


class _CompileNotice(event.Listener):
    """Gives the notice once for each cache. Kernels that later runs need compile without it."""

    has_looked = has_warned = False

    def on_start(self, started: Any) -> None:
        compiled = started.data["dispatcher"]
        if compiled.py_func.__module__ == __name__:
            if not self.has_warned:
                self.has_warned = True
                warn(_ONCE if compiled.stats.cache_path else _EVERY_RUN)
        elif str(compiled.py_func.__module__).startswith("keyless."):
            if not self.has_looked:
                self.has_looked = True
                _first()
            log.debug("Compiling %s", compiled.py_func.__name__)
            remark("slower the first time")

    def on_end(self, ended: Any) -> None:
        remark("")


event.register("numba:compile", _CompileNotice())  # type: ignore[no-untyped-call]
