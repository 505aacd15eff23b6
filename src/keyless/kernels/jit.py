"""The one way a kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

from keyless._util.progress import log, stage

Function = TypeVar("Function", bound=Callable[..., Any])

# Threads come from keyless._util.threads: numba's own pool dies after a fork.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_ONCE = "keyless: compiling for this machine. It takes some seconds, and later runs reuse it."
_EVERY_RUN = (
    "keyless: compiling for this machine. No cache folder is writable, so every run will. "
    "Set NUMBA_CACHE_DIR to a folder that is."
)


class _QuickCache(FunctionCache):
    """Loads compiled code without first importing the whole compiler, and SciPy with it.

    Those imports were half of a `keyless query`. Compiling still makes them when it must.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the result on disk where there is a writable folder."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):
        compiled._cache = _QuickCache(function)  # type: ignore[no-untyped-call]
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call, which needs no Python entry point."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))


class _CompileNotice(event.Listener):
    """Warns the first time, which reaches standard error unless logging is set up otherwise."""

    is_first = True

    def on_start(self, started: Any) -> None:
        compiled = started.data["dispatcher"]
        if not str(compiled.py_func.__module__).startswith("keyless."):
            return
        if self.is_first:
            self.is_first = False
            log.warning(_ONCE if compiled.stats.cache_path else _EVERY_RUN)
        stage("Compiling for this machine")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())  # type: ignore[no-untyped-call]
