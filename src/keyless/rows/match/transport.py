"""Constrained matching: the transport problem of Barr and Turner (1978), on sparse candidates.

Both sides are put in order by halving their weight along one axis after another. Pairing them off
in that order is a feasible plan, whose runs are regions with as much weight on either side. In each
region, pairs that are close in several such orders are the candidates for POT's network simplex.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keyless._util.threads import parallel_map
from keyless.core.rows import Floats, Indices
from keyless.infer.rng import uniforms
from keyless.rows.match.sides import Judge, Pairs, Side

_REGION = 6_000
_ORDERS = 5
_NEIGHBOURS = 5
# Noise that settles ties at random, and makes one copy differ from another.
_JITTER = 0.003
_MENDING_ROUNDS = 8
_STRANGERS = 24


class Plan(NamedTuple):
    """Pairs, each with a whole number of units of weight, so that sums are exact."""

    i: Indices
    j: Indices
    units: Indices

    def take(self, index: np.ndarray) -> "Plan":
        return Plan(*(part[index] for part in self))


def transport(
    recipients: Side, weights: Floats, donors: Side, donor_weights: Floats, judge: Judge
) -> Pairs:
    """Share each class's donors among its recipients, by positive weights, at about least cost."""
    problem = _Problem(recipients, _jittered(recipients), _jittered(donors), judge)
    found = []
    for i, j in zip(_by_class(recipients), _by_class(donors, recipients.classes), strict=True):
        total = len(i) * len(j) << max(0, 44 - (len(i) * len(j)).bit_length())
        plan = problem.solve(i, _units(weights[i], total), j, _units(donor_weights[j], total))
        shares = plan.units / np.bincount(plan.i, plan.units)[plan.i]
        found.append(Pairs(plan.i, plan.j, shares * weights[plan.i]))
    return Pairs.joined(found)


def _jittered(side: Side) -> Floats:
    noise = [uniforms(10 + axis, side.streams) - 0.5 for axis in range(side.positions.shape[1])]
    return np.asarray(side.positions + _JITTER * 12**0.5 * np.column_stack(noise))


def _by_class(side: Side, among: Indices | None = None) -> Iterator[Indices]:
    """Yield each class's rows in the order of their keys, so that no other order matters."""
    order = np.lexsort([side.streams, side.classes])
    ordered, classes = side.classes[order], np.unique(side.classes if among is None else among)
    starts, ends = ordered.searchsorted(classes), ordered.searchsorted(classes, "right")
    return (order[start:end] for start, end in zip(starts, ends, strict=True))


def _units(weights: Floats, total: int) -> Indices:
    """Round weights to whole numbers with a given sum, none of them zero."""
    running = (weights / weights.max()).cumsum()
    units = np.diff(np.rint(running * (total / running[-1])).astype(np.int64), prepend=0).clip(1)
    units[units.argmax()] -= units.sum() - total
    return np.asarray(units)


@dataclass(frozen=True, eq=False)
class _Problem:
    recipients: Side
    here: Floats
    there: Floats
    judge: Judge

    def solve(self, i: Indices, a: Indices, j: Indices, b: Indices) -> Plan:
        depth = ((len(i) + len(j) - 1) // _REGION).bit_length()
        p, q = _orders(self.here[i], a, self.there[j], b, depth, None)
        start = _north_west(a[p], b[q])
        start = Plan(i[p[start.i]], j[q[start.j]], start.units)
        cuts = np.flatnonzero(np.diff(_cells(start.units, depth))) + 1
        regions = [start.take(run) for run in np.split(np.arange(len(start.i)), cuts)]
        plan = _joined(parallel_map(self._improved, regions))
        for attempt in range(_MENDING_ROUNDS):
            is_faulty = self._faults(plan.i, plan.j) > 0
            if not is_faulty.any():
                break
            # The partners that would mend them may lie in any region.
            lots = uniforms(attempt, self.recipients.streams[plan.i])
            is_open = is_faulty | (lots * len(lots) < _REGION + 4 * is_faulty.sum())
            plan = _joined([plan.take(~is_open), self._improved(plan.take(is_open), attempt + 1)])
            if is_open.all() and attempt:
                break
        return plan

    def _improved(self, plan: Plan, attempt: int = 0) -> Plan:
        """Solve again for the weight that a plan moves."""
        from ot import emd
        from scipy.sparse import coo_array

        random = np.random.default_rng(attempt)
        (i, own), (j, other) = _numbered(plan.i), _numbered(plan.j)
        if min(len(i), len(j)) == 1:
            return plan
        a, b = (np.bincount(side, plan.units).astype(np.int64) for side in (own, other))
        edges = [own * len(j) + other, *_close_pairs(self.here[i], a, self.there[j], b, random)]
        if attempt:
            faulty = np.flatnonzero(self._faults(plan.i, plan.j)).repeat(_STRANGERS)
            edges.append(own[faulty] * len(j) + random.integers(len(j), size=len(faulty)))
            edges.append(random.integers(len(i), size=len(faulty)) * len(j) + other[faulty])
        p, q = np.divmod(np.unique(np.concatenate(edges)), len(j))
        costs = ((self.here[i[p]] - self.there[j[q]]) ** 2).sum(axis=1)
        costs = 1 + costs / (costs.max() + 1e-300) + 100.0 * self._faults(i[p], j[q]) ** 4
        unit = 2.0 ** -int(a.sum()).bit_length()
        matrix = coo_array((costs, (p, q)), (len(i), len(j)))
        flows = emd(a * unit, b * unit, matrix, numItermax=2**62, center_dual=False)
        units = np.rint(flows.data / unit).astype(np.int64)
        return Plan(i[flows.row], j[flows.col], units).take(units > 0)

    def _faults(self, i: Indices, j: Indices) -> Indices:
        return self.judge(i, j)[0]


def _numbered(rows: Indices) -> tuple[Indices, Indices]:
    """Return the distinct rows in the order met, and which of them each is."""
    distinct, first, which = np.unique(rows, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return distinct[order], np.argsort(order)[which]


def _joined(plans: list[Plan]) -> Plan:
    return Plan(*map(np.concatenate, zip(*plans, strict=True)))


def _close_pairs(
    here: Floats, a: Indices, there: Floats, b: Indices, random: np.random.Generator
) -> Iterator[Indices]:
    """Yield candidates, each as its place in the matrix of all pairs."""
    from scipy.spatial import KDTree

    if len(a) * len(b) <= 40 * (len(a) + len(b)):
        yield np.arange(len(a) * len(b))
        return
    for _ in range(_ORDERS):
        p, q = _orders(here, a, there, b, min(len(a), len(b)).bit_length(), random)
        plan = _north_west(a[p], b[q])
        yield p[plan.i] * len(b) + q[plan.j]
        yield p[plan.i] * len(b) + q[np.minimum(plan.j + 1, len(b) - 1)]
    # Where the sides differ as wholes, a row's partners are near where it would be on the other.
    here, there = _centred(here, a), _centred(there, b)
    count = range(1, _NEIGHBOURS + 1)
    yield (np.arange(len(a))[:, None] * len(b) + KDTree(there).query(here, count, 1)[1]).ravel()
    yield (KDTree(here).query(there, count, 1)[1] * len(b) + np.arange(len(b))[:, None]).ravel()


def _centred(points: Floats, units: Indices) -> Floats:
    return np.asarray(points - np.average(points, axis=0, weights=units))


def _orders(
    here: Floats,
    a: Indices,
    there: Floats,
    b: Indices,
    depth: int,
    random: np.random.Generator | None,
) -> tuple[Indices, Indices]:
    """Order both sides alike, halving along the axis that is widest, or one drawn to be wide."""
    widths, directions = here.std(axis=0) + there.std(axis=0) + 1e-300, []
    for _ in range(depth + 1):
        direction = (np.arange(len(widths)) == widths.argmax()).astype(float)
        if random:
            direction = random.normal(size=len(widths)) * (widths / widths.max()) ** 2
        widths = widths * 0.55 ** (direction**2 / (direction @ direction))
        directions.append(direction)

    def order(points: Floats, units: Indices) -> Indices:
        found = np.arange(len(units))
        for level, direction in enumerate(directions):
            along = points @ direction
            along = (along - along.min()) / (1.001 * np.ptp(along) + 1e-300)
            found = found[np.argsort(_cells(units[found], level) + along[found])]
        return found

    return order(here, a), order(there, b)


def _cells(units: Indices, depth: int) -> Indices:
    """Cut rows in order into 2**depth runs of about equal weight."""
    running = units.cumsum()
    return np.asarray(((running - units / 2) * (2**depth / running[-1])).astype(np.int64))


def _north_west(a: Indices, b: Indices) -> Plan:
    """Pair two sides off in order: the north-west corner rule."""
    here, there = a.cumsum(), b.cumsum()
    ends = np.union1d(here, there)
    return Plan(here.searchsorted(ends), there.searchsorted(ends), np.diff(ends, prepend=0))
