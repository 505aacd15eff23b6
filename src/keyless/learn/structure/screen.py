"""Which columns still say something about a child once its parents are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from keyless.core.rows import Floats
from keyless.learn.counts import RowCounter

_MOST_CELLS = 4_000_000
STRONG_EVIDENCE = 6
LEAST_SPARSE_TESTS = 150


@dataclass(frozen=True)
class Signal:
    """A chi-square statistic and its degrees of freedom for each candidate column."""

    columns: Sequence[int]
    statistic: Floats
    freedom: Floats

    @property
    def log_bayes_factor(self) -> Floats:
        """The log Bayes factor for an effect of the best-fitting size against none."""
        ratio = np.maximum(self.statistic / np.maximum(self.freedom, 1e-9), 1)
        log_bayes_factor: Floats = self.freedom * (ratio - 1 - np.log(ratio)) / 2
        return log_bayes_factor.round(6)

    def discounted(self, shares: Sequence[float]) -> "Signal":
        """Keep a share of each statistic's excess over chance."""
        lost = (self.statistic - self.freedom) * (1 - np.array(shares))
        return Signal(self.columns, self.statistic - lost, self.freedom)


def screen(
    counter: RowCounter, held: Sequence[int], family: Sequence[int], candidates: Sequence[int]
) -> Signal:
    """Test candidates for the last column of a family, on a counter that holds columns `held`."""
    sizes = dict(zip(held, counter.sizes.tolist(), strict=True))
    cells = prod(sizes[column] for column in family)
    tested, levels = [], 0
    for column in sorted(set(candidates) - set(family), key=lambda c: (sizes[c], c)):
        if (levels + sizes[column]) * cells <= _MOST_CELLS:
            tested.append(column)
            levels += sizes[column]
    if not tested:
        return Signal([], np.empty(0), np.empty(0))
    counts = np.zeros((1 + levels) * cells)
    counter.fill(np.searchsorted(held, family), np.searchsorted(held, tested), cells, counts)
    within = counts.reshape(1 + levels, -1, sizes[family[-1]])[1:]
    return Signal(tested, *_statistics(within, [sizes[column] for column in tested]))


def is_sparse(signals: Sequence[Signal]) -> bool:
    """Whether a graph leaves next to nothing to find, in enough tests to tell.

    On surveys half the tests or more find something; on data from a sparse network, under 10%.
    """
    log_bayes_factor = np.concatenate([found.log_bayes_factor for found in signals])
    if len(log_bayes_factor) < LEAST_SPARSE_TESTS:
        return False
    return bool(
        (log_bayes_factor > 1).mean() < 0.15 and (log_bayes_factor > STRONG_EVIDENCE).mean() < 0.025
    )


def verdict(signals: Sequence[Signal]) -> tuple[float, bool]:
    """Return the evidence that an effect needs, and whether weak effects are everywhere.

    The more of the tests find something, the likelier it is that a weak finding is real.
    """
    log_bayes_factor = np.concatenate([found.log_bayes_factor for found in signals])
    excess = sum((found.statistic - found.freedom).sum() for found in signals)
    freedom = sum(found.freedom.sum() for found in signals)
    odds_against = (len(log_bayes_factor) + 1) / (1 + (log_bayes_factor > STRONG_EVIDENCE).sum())
    return float(np.log(odds_against)) + 0.5, bool(excess > 2 * np.sqrt(2 * freedom))


def _statistics(within: Floats, sizes: Sequence[int]) -> tuple[Floats, Floats]:
    """Test candidates within the cells of the parents, as Cochran, Mantel and Haenszel do.

    `within` is (the candidates' levels in turn, parent cells, child levels) counts.
    """
    starts = np.cumsum([0, *sizes[:-1]])
    family = within[: sizes[0]].sum(axis=0)
    totals = family.sum(axis=1)
    shares = family / np.maximum(totals, 1e-300)[:, None]
    held = within @ np.ones(within.shape[2])
    excess = np.ones(within.shape[1]) @ within - held @ shares
    spread = held * (totals - held) / np.maximum(totals - 1, 1)
    variance = spread @ (shares * (1 - shares))
    # Adding to the variance stops a single row in an unlikely cell from passing as an effect.
    squares = np.add.reduceat((excess**2 / (variance + 1)).sum(axis=1), starts)
    cells = np.add.reduceat((variance / (variance + 1)).sum(axis=1), starts)
    free = (1 - 1 / np.array(sizes)) * (1 - 1 / within.shape[2])
    return squares * free, cells * free
