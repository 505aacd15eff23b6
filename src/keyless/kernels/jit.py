"""The one way a kernel is compiled."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pickle import UnpicklingError
from subprocess import DEVNULL, Popen
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from keyless._util.progress import log, remark, warn
from keyless._util.threads import thread_count
from keyless.kernels.arrays import example

Function = TypeVar("Function", bound=Callable[..., Any])

# Threads come from keyless._util.threads: numba's own pool dies after a fork.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# What numba raises for a cache file that is empty or cut short, and for a full disk.
_CACHE_FAULTS = (EOFError, UnpicklingError, OSError)
_MOST_HELPERS = 3
_ONCE = (
    "compiling for this machine. Each kind of work takes some seconds longer the first time, "
    "and later runs reuse it."
)
_EVERY_RUN = (
    "compiling for this machine. No cache folder is writable, so every run will. "
    "Set NUMBA_CACHE_DIR to a folder that is."
)

KERNELS: list[Callable[..., Any]] = []


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk where that is possible.

    Only Python can call the result. What kernels call is `inner`.
    """
    KERNELS.append(function)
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


def compile_ahead(function: Callable[..., Any]) -> None:
    """Put a kernel into the cache, for the arguments that its annotations describe."""
    _dispatcher(function, cache=True).compile(signature(function))


def signature(function: Callable[..., Any]) -> tuple[Any, ...]:
    hints = (hint for name, hint in function.__annotations__.items() if name != "return")
    return tuple(numba.typeof(example(hint)) for hint in hints)  # type: ignore[no-untyped-call]


def _start_helpers() -> None:
    """Let other cores fill the cache while this process runs, as numba compiles on one."""
    if getattr(sys, "frozen", False) or not sys.executable:
        return
    count = min(thread_count() - 1, _MOST_HELPERS)
    path = os.pathsep.join(map(str, sys.path))
    settings = os.environ | {"KEYLESS_THREADS": "1", "PYTHONPATH": path}
    for helper in range(count):
        command = [sys.executable, "-P", "-m", "keyless.kernels", str(helper), str(count)]
        with suppress(OSError):
            process = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env=settings)
            atexit.register(process.wait)
            atexit.register(process.terminate)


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
                if compiled.stats.cache_path:
                    _start_helpers()
            log.debug("Compiling %s", compiled.py_func.__name__)
            remark("slower the first time")

    def on_end(self, ended: Any) -> None:
        remark("")


event.register("numba:compile", _CompileNotice())  # type: ignore[no-untyped-call]
