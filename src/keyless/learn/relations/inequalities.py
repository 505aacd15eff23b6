"""Finding a column that is never above another, or a multiple, or a sum that has a ceiling.

Columns on far-apart scales are ordered too. So an inequality counts only if the rows come close
to it, and if a control table, alike but for constraints, would break it far too often for chance.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import log

import numpy as np
from numpy.typing import NDArray

from keyless.core.rows import Floats
from keyless.learn.relations.relation import Linear, roundest
from keyless.learn.relations.sample import Sample, breaks, summed

Flags = NDArray[np.bool_]

# Minus the logarithm of the chance of a false find in a table, were the control exact.
SURPRISE = 7.0
# Shares and percentages, and the hours or minutes of a day or a week.
_WHOLES = (1.0, 24.0, 100.0, 168.0, 1440.0)
_MOST_PARTS = 30
_FEW_ROWS = 5
_RATIOS_SCREENED = 100_000_000


def inequalities(sample: Sample, equations: Sequence[Linear]) -> list[Linear]:
    """Return those that all the rows keep, and that the equations and each other do not imply."""
    search = _Search(sample)
    for equation in equations:
        search.assume(equation)
    # What holds of a column holds of its copy.
    copies = {equation.subject for equation in equations if len(equation.weights) == 2}
    is_copy = np.array([column in copies for column in sample.columns])
    search.is_amount &= ~is_copy
    below = _never_above(sample) & ~is_copy & ~is_copy[:, None]
    for candidates in (search.sums(below), search.multiples(), search.pairs(below)):
        for weights, bound in candidates:
            search.consider(weights, bound)
    return search.found


def _never_above(sample: Sample) -> Flags:
    """Return (a, b): whether a <= b throughout the sample. Most pairs fail in the first rows."""
    values, below = sample.values, sample.most[:, None] <= sample.least
    for place, own in enumerate(values):
        (alive,), start = (~below[place]).nonzero(), 0
        while len(alive) > 1 and start < len(own):
            block = slice(start, start := 4 * start + 16)
            alive = alive[~(own[block] > values[alive, block]).any(axis=1)]
        below[place, alive] = True
    np.fill_diagonal(below, False)
    return np.asarray(below & (sample.is_date[:, None] == sample.is_date))


Candidate = tuple[dict[int, float], float]


class _Search:
    """Candidates are weights by place, and a bound on their sum."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.found = sample, list[Linear]()
        self.needed = SURPRISE + 2 * log(len(sample.columns))
        self.is_flag = sample.most - sample.least <= sample.steps
        self.is_amount = (sample.least >= 0) & ~sample.is_date & ~self.is_flag
        self._broken: dict[int, list[Flags]] = {place: [] for place in range(len(sample.columns))}

    def assume(self, relation: Linear) -> None:
        """Set aside the control's rows that break a relation, when judging its columns again."""
        weights = {self.sample.columns.index(c): w for c, w in relation.weights.items()}
        is_whole = relation.subject is not None and max(sorted(weights.values())[:-1]) < 0
        # No control row keeps an equation, but many keep its parts within their whole.
        sign, bound = (-1, -relation.low) if is_whole else (1, relation.high)
        broken = _excess(self.sample.control, {p: sign * w for p, w in weights.items()}, bound) > 0
        for place in weights:
            self._broken[place].append(broken)

    def consider(self, weights: dict[int, float], bound: float) -> None:
        sample = self.sample
        relation = Linear(sample.by_position(weights), bound)
        if self._is_evident(weights, bound) and self._holds(relation):
            self.found.append(self._strict(relation, sample.steps[list(weights)]))
            self.assume(relation)

    def _holds(self, relation: Linear) -> bool:
        return not breaks(self.sample.rows, self.sample.codebook, relation).any()

    def _is_evident(self, weights: Mapping[int, float], bound: float) -> bool:
        sample, places = self.sample, list(weights)
        held = sample.values[places][:, ~np.isnan(sample.values[places]).any(axis=0)]
        control = {place: sample.control[place] for place in places}
        if is_dates := sample.is_date[places[0]]:
            # Dates in one order are no accident of scale, however far apart in each row.
            control[places[0]] = control[places[0]][::-1]
        broken = _excess(control, weights, bound) > 0
        for known in (known for place in places for known in self._broken[place]):
            broken &= ~known
        if broken.mean() * held.shape[1] < self.needed:
            return False
        # Rows that repeat a group's figures are one piece of evidence.
        held = np.unique(held, axis=1) if sample.is_binned[places].any() else held
        parts = np.array(list(weights.values()))[:, None] * held
        sizes = np.abs(parts).sum(axis=0) + abs(bound)
        slack = ((bound - parts.sum(axis=0)) / np.where(sizes, sizes, np.nan))[sizes > 0]
        is_near = is_dates or (len(slack) and slack.min() <= np.quantile(slack, 0.05) / 3 + 1e-6)
        return bool(is_near and broken.mean() * held.shape[1] >= self.needed)

    def _strict(self, relation: Linear, steps: Floats) -> Linear:
        """Leave a step between two columns that are often one step apart, but never equal."""
        if sorted(relation.weights.values()) != [-1, 1] or not 0 < steps[0] == steps[1]:
            return relation
        strict, rows = replace(relation, high=-float(steps[0])), self.sample.rows
        gaps, _ = summed(rows, self.sample.codebook, relation.weights)
        is_often = np.count_nonzero(gaps > -1.5 * steps[0]) >= self.needed
        return strict if is_often and self._holds(strict) else relation

    def pairs(self, below: Flags) -> Iterator[Candidate]:
        """Yield a <= b, unless some column lies between them."""
        sample, control = self.sample, self.sample.control
        likely = below & (sample.most[:, None] > sample.least)
        likely &= self.is_flag[:, None] == self.is_flag
        for place in np.flatnonzero(likely.any(axis=1) & ~sample.is_date):
            rates = (control[place] > control[likely[place]]).mean(axis=1)
            likely[place, likely[place]] = rates * len(sample.drawn) >= self.needed
        # A column with gaps orders nothing in the rows that lack it.
        steps = (likely & ~likely.T).astype(np.float32)
        is_full = ~np.isnan(sample.values).any(axis=1)
        for low, high in np.argwhere(likely & ((steps * is_full) @ steps == 0)).tolist():
            yield {low: 1.0, high: -1.0}, 0.0

    def multiples(self) -> Iterator[Candidate]:
        """Yield a <= m * b, where the ratio ends abruptly at a heap or at a round number."""
        sample, (amounts,) = self.sample, self.is_amount.nonzero()
        values = sample.values[amounts]
        screened = values[:, : _RATIOS_SCREENED // max(len(amounts), 1) ** 2].astype(np.float32)
        for place in np.flatnonzero(sample.is_binned[amounts]):
            (alive,) = _ends_abruptly(screened[place], screened, 0.05, 3).nonzero()
            alive = alive[alive != place]
            for other in alive[_ends_abruptly(values[place], values[alive], 0.02, _FEW_ROWS)]:
                for slack in (0.0, sample.steps[amounts[place]] / 2):
                    if multiple := self._multiple(values[place] - slack, values[other]):
                        yield {int(amounts[place]): 1.0, int(amounts[other]): -multiple}, slack
                        break

    def _multiple(self, capped: Floats, units: Floats) -> float | None:
        is_held = (units > 0) & ~np.isnan(capped)
        ratios, units = capped[is_held] / units[is_held], units[is_held]
        if len(ratios) < self.needed:
            return None
        top, near = np.sort(ratios)[[-1, -_FEW_ROWS]]
        # One top code is no multiple, so the units must vary, and do so among the top ratios.
        is_varied = units.max() >= 2 * units.min() and np.ptp(units[ratios >= near * (1 - 1e-9)])
        if top <= 0 or not is_varied:
            return None
        width = 2 * (top - near) + 1e-9 * top
        multiple, step = roundest(top * (1 - 1e-9), top + width)
        is_heap = top - near <= 1e-9 * top
        return multiple if multiple != 1 and (is_heap or step > 20 * width) else None

    def sums(self, below: Flags) -> Iterator[Candidate]:
        """Yield a + b + ... <= c, for a column c or a natural whole."""
        sample, means = self.sample, np.nanmean(self.sample.values, axis=1)
        for whole in np.flatnonzero(self.is_amount & (below.sum(axis=0) > 1)).tolist():
            is_part = self.is_amount & below[:, whole] & (sample.most >= means[whole] / 10)
            yield from self._packed(is_part, means, {whole: -1.0}, 0.0)
        for bound in _WHOLES:
            is_part = self.is_amount & (sample.most <= bound) & (sample.most >= bound / 10)
            yield from self._packed(is_part & sample.is_binned, means, {}, bound)

    def _packed(
        self, is_part: Flags, means: Floats, whole: dict[int, float], bound: float
    ) -> Iterator[Candidate]:
        """Add the largest parts while they fit, then drop those that make no difference."""
        sample, weights = self.sample, dict(whole)
        excess = np.zeros(len(sample.drawn)) + _excess(sample.values, whole, bound)
        tolerance = 1e-6 * np.abs(excess)
        for part in np.flatnonzero(is_part)[(-means[is_part]).argsort()][:_MOST_PARTS].tolist():
            if not ((widened := excess + sample.values[part]) > tolerance).any():
                weights[part], excess = 1.0, widened
        if len(weights) - len(whole) < 2:
            return
        excess = _excess(sample.control, weights, bound)
        for part in [part for part in reversed(weights) if part not in whole]:
            without = excess - sample.control[part]
            if np.count_nonzero(without > 0) >= 0.9 * np.count_nonzero(excess > 0):
                excess = without
                del weights[part]
        if len(weights) - len(whole) > 1:
            yield weights, bound


def _excess(
    values: Floats | Mapping[int, Floats], weights: Mapping[int, float], bound: float
) -> Floats:
    total = sum(weight * values[place] for place, weight in weights.items())
    return np.asarray(np.round(total - bound, 9))


def _ends_abruptly(own: np.ndarray, others: np.ndarray, part: float, rows: int) -> Flags:
    """Whether some rows' ratios to each other column lie in the top part of their range."""
    with np.errstate(all="ignore"):
        ratios = own / others
        top, least = np.fmax.reduce(ratios, axis=1), np.fmin.reduce(ratios, axis=1)
        return np.asarray((ratios >= (top - part * (top - least))[:, None]).sum(axis=1) >= rows)
