"""How closely two columns go together in rows simulated from a network."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from keyless.core.rows import Rows
from keyless.learn.counts import count
from keyless.validate.simulation import unrelated

Association = Callable[[int, int], float]
"""Gives two columns' strength, from 0 if they are unrelated to 1 if one fixes the other."""

_MOST_CELLS = 1 << 20


def association_in(rows: Rows, sizes: Sequence[int]) -> Association:
    """Measure by Cramér's V, less what chance alone gives (Bergsma 2013)."""

    @cache
    def strength(a: int, b: int) -> float:
        if sizes[a] * sizes[b] > _MOST_CELLS:
            return 0.0
        shares = count(rows, sizes, [a, b]) / len(rows)
        expected = unrelated(shares)
        free = [int(np.count_nonzero(shares.sum(axis))) - 1 for axis in (0, 1)]
        gap = ((shares - expected) ** 2 / np.maximum(expected, 1e-300)).sum()
        return float(np.sqrt(max(gap - free[0] * free[1] / len(rows), 0) / max(min(free), 1)))

    return lambda a, b: strength(min(a, b), max(a, b))
