"""Answering from simulated rows, where a question depends on numbers' exact values.

Each network keeps one simulated population, and the simulated members of some cells of its matching
variables. Their columns are drawn when first asked for, so most questions only count. Only what is
too rare to count among them is simulated afresh.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log2, prod
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from keyless.core.network import Network
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.infer.by_value import posterior_by_value
from keyless.infer.exact import refuse_cells
from keyless.infer.particles import Conditions, Evidence, Particles, meeting, parts_of
from keyless.infer.rng import streams
from keyless.kernels.forward import tally
from keyless.query.inference import LevelEngine, Strata, Table

Kept = TypeVar("Kept")

# The population has this many rows for each one observed, within limits, as powers of two.
_ROWS_PER_OBSERVATION = 8
_POPULATION_BITS = 16, 18
_FRESH_BITS = 15
_STRATA, _MEMBERS_BITS = 512, 14
# The fewest simulated rows that are counted on, in all and in a group.
_ENOUGH_ROWS, _ENOUGH_IN_GROUP = 2048, 32
_MOST_BRANCHES = 2**19
_MOST_SUMMED_LEVELS = 64
_MOST_KEPT = 256
_KEPT: WeakKeyDictionary[Network, dict[Hashable, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class SimulationEngine(LevelEngine):
    """`size` is the effective number of rows of the largest table."""

    size: float = 0

    def population(self) -> Particles:
        bits = int(np.clip(_bits(_ROWS_PER_OBSERVATION * self.size), *_POPULATION_BITS))
        return self._kept(("population", bits), lambda: self._particles((), {}, bits))

    def table(self, controlled: Sequence[int] = ()) -> Table:
        question, population = self.question, self.population()
        columns = self._tabulated()
        conditions = self._conditions(list(question.evidence))
        is_met = meeting(population.rows(conditions), conditions)
        if self._is_common(population.rows([axis.column for axis in question.by]), is_met):
            # Conditions are tabulated where there is room, so that controls on them apply.
            wider = [*columns, *(column for column in conditions if column not in columns)]
            columns = wider if self._cells(wider) <= _MOST_BRANCHES >> 7 else columns
            others = {column: met for column, met in conditions.items() if column not in columns}
            weights = meeting(population.rows(others), others).astype(float) if others else None
            shares, values = self._count(population, columns, weights, 1, question.amounts, others)
            return Table(columns, shares[0], float(is_met.sum()), values, is_whole=not others)
        groups = [axis.column for axis in question.by]
        branched = {
            c: self.partition(c) for c in groups if self._cells(groups) <= _MOST_BRANCHES >> 4
        }
        bits = _FRESH_BITS if not branched else max(4, _FRESH_BITS + 1 - _bits(self._cells(groups)))
        particles = self._particles(list(branched), conditions, bits, branched)
        weights = particles.weights()[0]
        shares, values = self._count(particles, columns, weights, 1, question.amounts)
        return Table(columns, shares[0], 1 / max(weights @ weights, 1e-300), values)

    def strata(self, columns: Sequence[int]) -> Strata:
        network, question = self.network, self.question
        if network.goes_by_level(columns) and network.scales.keys().isdisjoint(columns):
            return super().strata(columns)
        axes = {c: self.partition(c) for c in question.axes if c in columns}
        conditions, groups = self._conditions(columns), self._cells(list(axes))
        count = min(_STRATA * self.care / groups, _MOST_BRANCHES / self._answer_cells)
        particles = self._particles(columns, conditions, max(2, _bits(count)), axes)
        places = [1 + list(particles.enumerated).index(column) for column in axes]
        index = np.arange(len(particles)).reshape(-1, *map(len, particles.enumerated.values()))
        shape = [len(axes[column]) if column in axes else 1 for column in question.axes]
        index = index.transpose(0, *places).reshape(-1, *shape)
        rows = particles.rows(columns, index.ravel())
        parts = {c: parts_of(rows, c, self.partition(c)).reshape(index.shape) for c in columns}
        return Strata(np.exp(particles.logs[index]) / len(index), parts, rows)

    def within(self, strata: Strata, columns: Sequence[int]) -> Floats:
        rows = self._rows(strata) if strata.rows is None else strata.rows
        key = rows.columns, rows.codes.tobytes(), *(v.tobytes() for v in rows.values.values())
        cuts = [(column, self.partition(column).lows.tobytes()) for column in columns]
        return self._kept((*key, *cuts), lambda: self._within(rows, key, columns))

    def _within(self, rows: Rows, key: Hashable, columns: Sequence[int]) -> Floats:
        bits = max(1, _MEMBERS_BITS - _bits(len(rows)))

        def members() -> Particles:
            above = self.network.ancestry(rows.columns)
            evidence = Evidence.of(self.network, above, rows)
            return Particles(self.network, evidence, streams(1, np.arange(len(rows))), bits).run()

        particles = self._kept(key, members)
        counted = [
            column for column in columns if column != self._summed(columns, (), rows.columns)
        ]
        seen = particles.rows(counted)
        asked = [column for column in counted if column not in self.question.amounts]
        is_thin = any(self._fewest(seen, column) < _ENOUGH_IN_GROUP / 4 for column in asked)
        if is_thin and len(rows) * self._cells(counted) <= _MOST_BRANCHES:
            bits = max(0, bits + 2 - _bits(self._cells(counted)))
            return posterior_by_value(
                self.network, {c: self.partition(c) for c in columns}, rows, bits
            )[0]
        return self._count(particles, columns, particles.weights().ravel(), len(rows), ())[0]

    def _count(
        self,
        particles: Particles,
        columns: Sequence[int],
        weights: Floats | None,
        cells: int,
        amounts: Sequence[int],
        known: Iterable[int] = (),
    ) -> tuple[Floats, dict[int, Floats]]:
        """Return (cells, *parts) shares, and the mean of each binned amount in each.

        One column is summed over and not counted, which removes most of the simulation error.
        """
        amounts = [column for column in amounts if column in self.network.scales]
        # Shares of whole levels are kept. Those of other parts would take too long for many rows.
        cut = [c for c in columns if self.partition(c).is_cut and len(particles) > 2**_FRESH_BITS]
        drawn = [*amounts, *cut, *particles.enumerated, *particles.known]
        summed = self._summed(columns, drawn, known)
        counted = [column for column in columns if column != summed]
        refuse_cells(cells * self._cells(columns))
        rows, index = (
            particles.rows(counted),
            np.arange(len(particles)) // (len(particles) // cells),
        )
        for column in counted:
            partition = self.partition(column)
            mask = self.question.evidence.get(column) if column in particles.known else None
            index = index * len(partition) + parts_of(rows, column, partition, mask)
        order = [*counted, *([] if summed is None else [summed])]
        width = self._cells(order[len(counted) :])
        sums = np.zeros((1 + len(amounts), cells * self._cells(counted), width))
        mass = np.ones((len(index), 1), np.float32)
        if summed is not None:
            mass = particles.shares(summed, self.partition(summed))
        weights = np.ones(len(index)) if weights is None else weights
        weighted = [weights, *(weights * rows.values[c] for c in amounts)]
        for total, by in zip(sums, weighted, strict=True):
            tally(index, np.nan_to_num(by), mass, total)
        sums = sums.reshape(-1, cells, *(len(self.partition(column)) for column in order))
        sums = sums.transpose(0, 1, *(2 + order.index(column) for column in columns))
        means = {
            c: total[0] / (sums[0, 0] + 1e-300) for c, total in zip(amounts, sums[1:], strict=True)
        }
        whole = sums[0].sum(axis=tuple(range(1, sums[0].ndim)), keepdims=True)
        return sums[0] / (whole + 1e-300), means

    def _summed(
        self, columns: Sequence[int], drawn: Sequence[int], known: Iterable[int]
    ) -> int | None:
        """Choose the last column on which no other that matters here depends."""
        network, others = self.network, {*columns, *drawn, *known}
        above = network.ancestry(p for c in others for p in network.conditionals[c].parents)
        free = set(columns) - above - set(drawn)
        narrow = [
            c for c in network.order if c in free and len(self.partition(c)) <= _MOST_SUMMED_LEVELS
        ]
        return narrow[-1] if narrow else None

    def _is_common(self, groups: Rows, is_met: np.ndarray) -> bool:
        """Whether enough simulated rows meet the evidence, in every level that is asked by."""
        met = groups.take(np.flatnonzero(is_met))
        is_spread = all(self._fewest(met, column) >= _ENOUGH_IN_GROUP for column in met.columns)
        return len(met) >= _ENOUGH_ROWS and is_spread

    def _fewest(self, rows: Rows, column: int) -> int:
        """Count the rows in a column's emptiest part, of those that its condition leaves."""
        partition = self.partition(column)
        is_open = partition.shares * self.question.evidence.get(column, 1) > 0
        counts = np.bincount(parts_of(rows, column, partition), None, len(partition))
        return int(counts[is_open].min(initial=len(rows)))

    def _cells(self, columns: Sequence[int]) -> int:
        return prod(len(self.partition(column)) for column in columns)

    def _conditions(self, columns: Sequence[int]) -> Conditions:
        evidence = self.question.evidence
        return {c: (self.partition(c), evidence[c]) for c in columns if c in evidence}

    def _particles(
        self,
        wanted: Sequence[int],
        conditions: Conditions,
        bits: int,
        branched: Mapping[int, Any] = {},
    ) -> Particles:
        evidence = Evidence.of(self.network, {*wanted, *conditions}, no_evidence(1), conditions)
        return Particles(self.network, evidence, streams(0, np.arange(1)), bits).run(branched)

    def _kept(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Make something once for the network. It is the same whenever it is made."""
        kept = _KEPT.setdefault(self.network, {})
        found: Kept | None = kept.pop(key, None)
        kept[key] = found = make() if found is None else found
        for old in list(kept)[:-_MOST_KEPT]:
            kept.pop(old, None)
        return found


def _bits(count: float) -> int:
    return round(log2(max(count, 1)))
