"""Two columns of different tables, joined by a Gaussian copula in each cell of the shared ones.

Its correlation is the hidden one. At -1 and 1 it gives the Fréchet bounds on any measure of rank.
"""

from collections.abc import Collection
from functools import cache
from math import prod

import numpy as np

from keyless.codebook import Codebook
from keyless.core.dependence import Assumption, Measure
from keyless.core.ipf import with_margins
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.errors import OptionError
from keyless.infer.draws import draw
from keyless.infer.rowwise import posterior
from keyless.learn.blocks import Edge
from keyless.learn.calibrate import fitted_counts, totals
from keyless.learn.collapse import distinct
from keyless.learn.dependence.ranks import odds_ratio, rank_correlation, ranked, row_ranks
from keyless.learn.dependence.tying import by_value, stand_ins
from keyless.learn.refit import STAND_INS

_CELLS = 1500
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)


class Copula:
    """Levels that have no order are put in that of their column's leading direction."""

    def __init__(
        self, codebook: Codebook, network: Network, provenance: Provenance, pair: Edge
    ) -> None:
        from scipy.special import ndtri

        self.network, self.pair, self.names = network, pair, codebook.names
        self.columns = codebook.columns[pair[0]], codebook.columns[pair[1]]
        directions, population = provenance.dependence.directions, stand_ins(network)
        self.orders = [
            directions[position].scores[:, 0].argsort() if levels is None else levels
            for position, levels in zip(pair, map(ranked, self.columns), strict=True)
        ]
        cells = population.take(np.arange(_CELLS)).select(directions[pair[1]].given)
        cells = distinct(cells) if cells.columns else no_evidence(1)
        self._mass, self._below = cells.observations / cells.observations.sum(), []
        for position, levels in zip(pair, self.orders, strict=True):
            running = posterior(network, [position], cells, effort=1e8)[:, levels].cumsum(axis=1)
            self._mass = self._mass * running[:, -1]
            self._below.append(
                (running[:, :-1] / (running[:, -1:] + 1e-300)).clip(1e-12, 1 - 1e-12)
            )
        self._limits = ndtri(self._below[0])[:, :, None], ndtri(self._below[1])[:, None]
        self.shift = cache(self._shift)
        self._untied = self._table(network, population)
        self._within_bins, self._reach = self._inside_bins(
            population, by_value(network, provenance)
        )

    def _shift(self, hidden: float) -> Floats:
        """Return what a hidden correlation adds to the joint table of the two columns."""
        one, other = self._below[0][:, :, None], self._below[1][:, None]
        if abs(hidden) == 1:
            both = np.minimum(one, other) if hidden > 0 else np.maximum(one + other - 1, 0)
            excess = both - one * other
        else:
            # The bivariate normal's excess over independence (Drezner and Wesolowsky, 1990).
            (h, k), end, excess = self._limits, np.arcsin(hidden), 0 * one * other
            product, squares = h * k, (h**2 + k**2) / 2
            for angle, weight in zip((_NODES + 1) * end / 2, _NODE_WEIGHTS, strict=True):
                power = (product * np.sin(angle) - squares) / np.cos(angle) ** 2
                excess += np.exp(power) * (weight * end / (4 * np.pi))
        found = np.zeros(self._untied.shape)
        below = np.pad(np.tensordot(self._mass, excess, 1), 1)
        found[np.ix_(*self.orders)] = np.diff(np.diff(below, axis=0), axis=1)
        return found

    def figure(self, measure: Measure, hidden: float) -> float:
        """Return the rank correlation or odds ratio that a hidden correlation gives."""
        return self._measured(measure, self._untied + self.shift(hidden))

    def solved(self, assumption: Assumption) -> list[float]:
        """Return the hidden correlations at an assumption's low end, middle and high end."""
        measure, low, high = assumption.measure, assumption.low, assumption.high
        if measure == "hidden":
            return [low, (low + high) / 2, high]
        least, most = self.figure(measure, -1), self.figure(measure, 1)
        if high < least or low > most:
            ends = [f"{end:.3g}" if end < 1e4 else "infinity" for end in np.round([least, most], 2)]
            raise OptionError(
                f"The tables rule out {assumption.text(self.names)}: the way that both go with the "
                f"shared columns leaves only {ends[0]} to {ends[1]}. Assume a value in that range."
            )
        low, high = max(low, least), min(high, most)
        middle = (low * high) ** 0.5 if measure == "odds_ratio" else (low + high) / 2
        found = {value: self._hidden(measure, value) for value in {low, middle, high}}
        return [found[low], found[middle], found[high]]

    def missed(self, tied: Network, assumption: Assumption) -> float:
        """Return how far a tied network is from an assumption, as a rank correlation."""
        above = sorted(tied.ancestry(self.pair))
        table = self._table(tied, draw(tied, above, no_evidence(STAND_INS), 0))
        wanted = self.figure("correlation", self.solved(assumption)[1])
        return abs(self._measured("correlation", table) - wanted)

    def _hidden(self, measure: Measure, value: float) -> float:
        from scipy.optimize import brentq

        def gap(hidden: float) -> float:
            found = self.figure(measure, hidden)
            return float(np.log(found / value)) if measure == "odds_ratio" else found - value

        return float(brentq(gap, -1, 1, xtol=5e-4))

    def _measured(self, measure: Measure, table: Floats) -> float:
        table = table[np.ix_(*self.orders)]
        if measure == "odds_ratio":
            return odds_ratio(table)
        found, untied = (
            rank_correlation(t, self.columns) for t in (table, self._untied[np.ix_(*self.orders)])
        )
        return min(max(untied + self._within_bins + (found - untied) * self._reach, -1), 1)

    def _inside_bins(self, rows: Rows, tied: Collection[int]) -> tuple[float, float]:
        """Return what exact numbers add to a rank correlation, and by what factor to a tie's part.

        Inside their bins they follow the shared columns, and those that are `tied` there the tie.
        """
        is_ranked = np.all(
            list(map(np.isin, map(rows.__getitem__, self.pair), self.orders)), axis=0
        )
        exact, binned = [], []
        for position, order in zip(self.pair, self.orders, strict=True):
            places = np.zeros(self.network.sizes[position])
            places[order] = np.arange(len(order))
            binned.append(row_ranks(places[rows[position][is_ranked]]))
            numbers = rows.values.get(position)
            exact.append(binned[-1] if numbers is None else row_ranks(numbers[is_ranked]))
        gain = np.mean(exact[0] * exact[1] - binned[0] * binned[1])
        sides = zip(self.pair, exact, binned, strict=True)
        reach = prod(own.var() / (held.var() or 1) for column, own, held in sides if column in tied)
        return float(gain / (exact[0].std() * exact[1].std() + 1e-300)), float(reach)

    def _table(self, network: Network, rows: Rows) -> Floats:
        """Count the two columns' joint table, with the margins that their conditionals expect."""
        first, second = (fitted_counts(network, column, rows) for column in self.pair)
        (table,) = totals(rows, network.sizes, [self.pair[:1]], second).values()
        return with_margins(table + 1e-300, first.sum(axis=0), second.sum(axis=0)) / len(rows)
