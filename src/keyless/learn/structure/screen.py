"""Which columns still say something about a child once its parents are known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from keyless._util.threads import cached
from keyless.core.rows import Floats, Indices
from keyless.kernels.scoring import mantel_haenszel
from keyless.learn.counts import CELLS_AT_ONCE, RowCounter

STRONG_EVIDENCE = 6
LEAST_SPARSE_TESTS = 150
# Shares of tests that find something: over the first in a dense table, under the second in a sparse
# one. There under the third find it strongly.
_DENSE, _SPARSE, _SPARSE_STRONG = 1 / 3, 0.15, 0.025
_BY_CHANCE = 0.01


@dataclass(frozen=True)
class Signal:
    """A chi-square statistic and its degrees of freedom for each candidate column."""

    columns: Indices
    statistic: Floats
    freedom: Floats

    @cached
    def log_bayes_factor(self) -> Floats:
        """The log Bayes factor for an effect of the best-fitting size against none."""
        ratio = np.maximum(self.statistic / np.maximum(self.freedom, 1e-9), 1)
        log_bayes_factor: Floats = self.freedom * (ratio - 1 - np.log(ratio)) / 2
        return log_bayes_factor.round(6)

    def discounted(self, shares: Floats) -> "Signal":
        """Keep a share of each statistic's excess over chance."""
        lost = (self.statistic - self.freedom) * (1 - shares)
        return Signal(self.columns, self.statistic - lost, self.freedom)


def screen(counter: RowCounter, family: Sequence[int], candidates: Indices) -> Signal:
    """Test candidates for the last column of a family, those of fewest levels first."""
    held, sizes = counter.columns, counter.sizes
    places, is_tested = held.searchsorted(family), np.zeros(len(held), bool)
    is_tested[held.searchsorted(candidates)] = True
    is_tested[places] = False
    tested, cells = counter.by_size[is_tested[counter.by_size]], prod(sizes[places].tolist())
    ends = sizes[tested].cumsum()
    tested = tested[: ends.searchsorted(CELLS_AT_ONCE // cells, "right")]
    found, end = np.zeros((len(tested), 2)), 0
    for taken, slots, lines, held_at in counter.tables(places, tested) if len(tested) else ():
        some, end = slice(end, end + taken), end + taken
        mantel_haenszel(slots, lines, held_at, sizes[tested[some]], sizes[places[-1]], found[some])
    return Signal(held[tested], found[:, 0], found[:, 1])


def joined(signals: Iterable[Signal]) -> Signal:
    parts = zip(*((s.columns, s.statistic, s.freedom) for s in signals), strict=True)
    return Signal(*map(np.concatenate, parts))


def is_dense(tests: Signal) -> bool:
    """Whether a graph leaves so much to find that no better search would make it enough.

    On surveys half the tests or more find something. On data from a sparse network, under a
    fifth do after a climb, and under a tenth after a thorough search.
    """
    found = tests.log_bayes_factor
    return len(found) >= LEAST_SPARSE_TESTS and bool((found > 1).mean() > _DENSE)


def is_sparse(tests: Signal) -> bool:
    """Whether a graph leaves next to nothing to find, in enough tests to tell."""
    found = tests.log_bayes_factor
    if len(found) < LEAST_SPARSE_TESTS:
        return False
    return bool((found > 1).mean() < _SPARSE and (found > STRONG_EVIDENCE).mean() < _SPARSE_STRONG)


def is_complete(tests: Signal) -> bool:
    """Whether a graph leaves no more strong findings than the true graph would by chance."""
    return bool((tests.log_bayes_factor > STRONG_EVIDENCE).mean() < _BY_CHANCE)


def verdict(tests: Signal) -> tuple[float, bool]:
    """Return the evidence that an effect needs, and whether weak effects are everywhere.

    The more of the tests find something, the likelier it is that a weak finding is real.
    """
    found, freedom = tests.log_bayes_factor, tests.freedom.sum()
    odds_against = (len(found) + 1) / (1 + (found > STRONG_EVIDENCE).sum())
    excess = tests.statistic.sum() - freedom
    return float(np.log(odds_against)) + 0.5, bool(excess > 2 * np.sqrt(2 * freedom))
