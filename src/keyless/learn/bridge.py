"""Reading, from a table that closes a cycle, the dependence that the shared columns miss."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from keyless.core.network import Network
from keyless.core.provenance import Bridge
from keyless.core.rows import Floats, Rows
from keyless.infer.rowwise import posterior
from keyless.learn.blocks import Edge
from keyless.learn.cells import observed
from keyless.learn.collapse import RowForms
from keyless.learn.conditionals.effects import main_effects
from keyless.learn.conditionals.prior import GaussianPrior
from keyless.learn.conditionals.profiles import IndicatorMoments, narrow, placed, profile

_MOST_FEATURES = 300
_TUNING_STEPS = 4
_START_SCALE = 0.02
_ROWS_PER_CELL = 3
_LEAST_SHIFT = 0.001


def shifts(
    network: Network,
    population: Rows,
    name: str,
    rows: Rows,
    pairs: Sequence[Edge],
    homes: Mapping[int, tuple[int, ...]],
) -> tuple[dict[Edge, Floats], Bridge]:
    """Return what to add to the joint table of each (earlier, later) pair, and a record of it.

    The later column's residual, given the shared columns, is regressed on the earlier ones'
    with a tuned penalty. Residuals leave out the margins, which belong to the large tables.

    Args:
        population: Rows drawn from the network.
        homes: For each column, the columns of the table that it was learned from.
    """
    found: dict[Edge, Floats] = {}
    trusts = []

    def job(pair: Edge) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return homes[pair[0]], homes[pair[1]]

    for (first, second), group in groupby(sorted(pairs, key=job), key=job):
        wanted = list(group)
        between = sorted(set(first) & set(second) & set(rows.columns))
        evidence = _Residuals(network, population, RowForms(rows).sample, between, wanted)
        for later in narrow(sorted({b for _, b in wanted}), network.sizes, 10**6):
            earlier = narrow((a for a, b in wanted if b == later), network.sizes, _MOST_FEATURES)
            if earlier:
                parts, trust = evidence.shift(earlier, later)
                trusts += [(a, later, trust) for a in earlier]
                found |= {(a, later): p for a, p in parts.items() if abs(p).sum() > _LEAST_SHIFT}
    return found, Bridge(name, rows.effective_size, tuple(trusts))


class _Residuals:
    """What the columns between two tables leave unexplained, in the bridge and in the network."""

    def __init__(
        self,
        network: Network,
        population: Rows,
        rows: Rows,
        between: list[int],
        pairs: Sequence[Edge],
    ) -> None:
        self.network, self.rows, self.sizes = network, rows, network.sizes
        self.known = rows.select(between)
        firsts, seconds = (
            narrow(sorted(set(end)), self.sizes, 10**6) for end in zip(*pairs, strict=True)
        )
        columns, between = sorted({*firsts, *seconds}), narrow(between, self.sizes, _MOST_FEATURES)
        self.fitted = {c: posterior(network, [c], self.known, effort=1e8) for c in columns}
        self.residuals = {}
        for column, fitted in self.fitted.items():
            residual = observed(rows, self.sizes, column, np.ones(len(rows))) - fitted
            self.residuals[column] = residual - rows.mass @ residual / rows.effective_size
        self.moments = IndicatorMoments.of(population, self.sizes, [*between, *columns]).given(
            between
        )
        self.profiles = replace(
            profile(population, self.sizes, between, firsts),
            shares={c: self.moments.means[place] for c, place in self.moments.places.items()},
            company=profile(population, self.sizes, [*seconds, *between], []).company,
        )

    def shift(self, earlier: list[int], later: int) -> tuple[dict[int, Floats], float]:
        features = np.hstack([self.residuals[column] for column in earlier])
        weighted = features.T * self.rows.mass
        slope = weighted @ self.residuals[later] - np.vstack(
            [self._held(a, later) for a in earlier]
        )
        places = placed(earlier, self.sizes)
        curvature = self.moments.among([later])
        # In a thin table, single rows in rare cells are noisier than a Gaussian allows for.
        cells = len(slope) * self.sizes[later] / len(earlier)
        credit = self.rows.effective_size / (self.rows.effective_size + _ROWS_PER_CELL * cells)
        penalty = GaussianPrior(
            main_effects(later, earlier, self.profiles),
            {(c,): p for c, p in places.items()},
            credit * weighted @ features,
        )
        penalty.variances *= _START_SCALE
        found = penalty.tune(curvature, credit * slope, _TUNING_STEPS)
        shift = self.moments.among(earlier) @ found.coefficients(found.mean) @ curvature
        freedom = (len(shift) - len(earlier)) * (self.sizes[later] - 1)
        return {c: shift[place] for c, place in places.items()}, min(found.freedom / freedom, 1)

    def _held(self, first: int, second: int) -> Floats:
        """The residual association that the network has already, through columns not given."""
        ancestors = self.network.ancestry([first]) & self.network.ancestry([second])
        if ancestors <= set(self.known.columns):
            return np.zeros((self.sizes[first], self.sizes[second]))
        together = posterior(self.network, [first, second], self.known, effort=1e8)
        apart = (self.fitted[first].T * self.rows.mass) @ self.fitted[second]
        return np.asarray(np.tensordot(self.rows.mass, together, 1) - apart)
