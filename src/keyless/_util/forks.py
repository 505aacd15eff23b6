"""Stopping at once where polars would hang: in a fork of a process that had used it."""

import os
from functools import cache
from pathlib import Path
from threading import Thread

from keyless.errors import KeylessError

# PF_FORKNOEXEC, among the flags that proc(5) describes.
_FORKED = 0x40
_PATIENCE_SECONDS = 2


def require_polars_threads() -> None:
    """Refuse to read a table in a process that inherited polars' pool without its threads."""
    if _polars_hangs(os.getpid()):
        raise KeylessError(
            "This process is a fork of one that had used polars, so it cannot read a table: "
            "polars' threads do not survive a fork. Use threads, or start processes with "
            "multiprocessing.get_context('spawn')."
        )


@cache
def _polars_hangs(process: int) -> bool:
    """Polars does not say whether its pool has started, so a fork gives it a tiny query."""
    stat = Path(f"/proc/{process}/stat")
    if not (stat.exists() and int(stat.read_bytes().rpartition(b")")[2].split()[6]) & _FORKED):
        return False
    import polars as pl

    query = pl.LazyFrame({"a": [1, 2, 1]}).group_by("a").len()
    probe = Thread(target=query.collect, daemon=True)
    probe.start()
    probe.join(_PATIENCE_SECONDS)
    return probe.is_alive()
