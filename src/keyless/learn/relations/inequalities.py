"""Finding a column that is never above another, or a multiple, or a sum that has a ceiling.

Columns on far-apart scales are ordered too. So an inequality counts only if the rows come close
to it, and if a control table, alike but for constraints, would break it far too often for chance.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import log

import numpy as np

from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, Indices
from keyless.learn.relations.relation import Linear, roundest
from keyless.learn.relations.sample import SPARE_ROWS, SURPRISE, Sample, distinct_columns
from keyless.learn.relations.slips import BLUR, CLEAR, SLIPS, Flags, is_kept, summed

# Shares and percentages, and the hours or minutes of a day or a week.
_WHOLES = (1.0, 24.0, 100.0, 168.0, 1440.0)

# Weights by place, and a bound on their sum.
Candidate = tuple[dict[int, float], float]


def inequalities(sample: Sample, equations: Sequence[Linear]) -> list[Linear]:
    """Return those that the rows keep, and that the equations and each other do not imply."""
    needed = SURPRISE + 2 * log(len(sample.columns))
    # What holds of a column holds of its copy, and a rare column shows nothing.
    copies = {equation.subject for equation in equations if len(equation.weights) == 2}
    is_tried = (sample.unusual_counts >= needed) & [c not in copies for c in sample.columns]
    is_amount = is_tried & (sample.least >= 0) & ~sample.is_date & ~sample.is_flag
    breaches = _breaches(sample, is_tried)
    below = np.isfinite(breaches)
    sums, caps = list(_sums(sample, is_amount, below)), list(_caps(sample, is_amount, needed))
    below &= (sample.most[:, None] > sample.least) & (sample.is_flag[:, None] == sample.is_flag)
    places = {place for weights, _ in (*sums, *caps) for place in weights}
    places.update(np.flatnonzero(below.any(axis=0) | below.any(axis=1)).tolist())
    if not places:
        return []
    place_of = {column: place for place, column in enumerate(sample.columns)}
    for equation in equations:
        if not places.isdisjoint(own := list(map(place_of.__getitem__, equation.weights))):
            places.update(own)
    judge = _Judge(sample, sample.control(np.array(sorted(places))), needed)
    for equation in equations:
        if places.issuperset(weights := {place_of[c]: w for c, w in equation.weights.items()}):
            # No control row keeps an equation, but many keep its parts within their whole.
            is_whole = max(sorted(weights.values())[:-1]) < 0
            sign, bound = (-1, -equation.low) if is_whole else (1, equation.high)
            judge.assume({place: sign * weight for place, weight in weights.items()}, bound)
    pairs = judge.pairs(np.where(below, breaches, np.inf))
    for weights, bound in (*filter(None, map(judge.essential, sums)), *caps, *pairs):
        judge.consider(weights, bound)
    return judge.found


def _breaches(sample: Sample, is_tried: Flags) -> Floats:
    """Return (a, b): in how many rows a is above b, or infinity if too many to be slips."""
    values, is_date = _single(sample.values), sample.is_date
    found = np.where(is_tried[:, None] & is_tried & (is_date[:, None] == is_date), 0, np.inf)
    np.fill_diagonal(found, np.inf)
    by_row = np.ascontiguousarray(values.T)
    for place in np.flatnonzero(is_tried):
        (alive,) = ((found[place] == 0) & (sample.most[place] > sample.least)).nonzero()
        found[place, alive] = np.inf
        # Most pairs fail in the first rows that are above the column's least value.
        own, (raised,) = values[place], (sample.values[place] > sample.least[place]).nonzero()
        most, first = min(SLIPS * len(own), len(raised) / CLEAR), raised[: SPARE_ROWS**2]
        early = (own[first, None] > by_row[first]).sum(axis=0, dtype=np.uint8)[alive]
        alive = alive[early <= min(most, CLEAR + 2 * most * len(first) / len(raised))]
        counts = _count_above(own, values[alive])
        found[place, alive] = np.where(counts <= most, counts, np.inf)
    return found


def _single(values: Floats) -> np.ndarray:
    """Single precision compares twice as fast, and never turns an order round."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _count_above(own: np.ndarray, others: np.ndarray) -> Floats:
    return np.asarray((own > others).sum(axis=1, dtype=np.uint16), float)


def _surprise(expected: Floats | float, slips: Floats | float) -> Floats:
    """Return the log likelihood ratio of a Poisson count that falls short of what was expected."""
    ratios = np.maximum(expected, 1) / np.maximum(slips, 1)
    return np.asarray(np.where(expected > slips, expected - slips - slips * np.log(ratios), 0))


def _caps(sample: Sample, is_amount: Flags, needed: float) -> Iterator[Candidate]:
    """Yield a <= m * b, where the ratio ends abruptly at a heap or at a round number."""
    for place in np.flatnonzero(is_amount & sample.is_binned).tolist():
        others = sample.neighbours[place, 1:]
        for other in others[is_amount[others]][:SPARE_ROWS].tolist():
            capped, units = sample.values[place], sample.values[other]
            (held,) = ((units > 0) & (capped > 0)).nonzero()
            capped, units = capped.take(held), units.take(held)
            # One top code is no multiple, so the units must vary.
            if len(units) < needed or units.max() < 2 * units.min():
                continue
            for slack in dict.fromkeys((0.0, sample.steps[place] / 2)):
                if multiple := _multiple((capped - slack) / units, units):
                    yield {place: 1.0, other: -multiple}, slack
                    break


def _multiple(ratios: Floats, units: Floats) -> float | None:
    """Return the round number that the greatest ratios crowd against, with only slips beyond."""
    count = min(2 * int(SLIPS * len(ratios)) + FEWEST, len(ratios))
    greatest = np.sort(np.partition(ratios, -count)[-count:])[::-1]
    tops, nears = greatest[: count // 2 - 1], greatest[FEWEST - 1 :][: count // 2 - 1]
    widths = 2 * (tops - nears) + 1e-9 * tops
    # The ratios end at a top if the next one up is much further off than the few beneath it.
    is_end = (np.append(np.inf, tops[:-1]) - tops > CLEAR * widths) & (CLEAR * widths < tops)
    for top, near, width in np.array([tops, nears, widths]).T[is_end][::-1].tolist():
        multiple, step = roundest(top * (1 - 1e-9), top + width)
        is_round = (top - near <= 1e-9 * top or step > 20 * width) and multiple != 1
        if is_round and np.ptp(units[(ratios >= near * (1 - 1e-9)) & (ratios <= top)]):
            # A heap at a third, say, has no round number.
            return multiple if multiple >= top * (1 - 1e-14) else top
    return None


def _sums(sample: Sample, is_amount: Flags, below: Flags) -> Iterator[Candidate]:
    """Yield a + b + ... <= c, for a column c or a natural whole."""
    means = np.array([held.mean() for held in sample.ordered])
    tops = np.array([held[-1 - int(SLIPS * len(held))] for held in sample.ordered])
    for whole in np.flatnonzero(is_amount & (below.sum(axis=0) > 1)).tolist():
        is_part = is_amount & below[:, whole] & (sample.most >= means[whole] / 10)
        parts = sample.neighbours[whole][is_part[sample.neighbours[whole]]]
        yield from _packed(sample, parts[(-means[parts]).argsort()], {whole: -1.0}, 0.0)
    for bound in _WHOLES:
        is_part = is_amount & sample.is_binned & (tops <= bound) & (sample.most >= bound / 10)
        (parts,) = is_part.nonzero()
        yield from _packed(sample, parts[(-means[parts]).argsort()], {}, bound)


def _packed(
    sample: Sample, parts: Indices, whole: dict[int, float], bound: float
) -> Iterator[Candidate]:
    """Add parts in turn while they fit: first allowing for slips, and then for none."""
    room = np.zeros(len(sample.drawn)) + _excess(sample.values, whole, bound)
    tolerance, last = BLUR * np.abs(room), whole
    for share in (SLIPS, 0) if len(parts) > 1 else ():
        weights, excess, is_slipped = dict(whole), room, False
        for part in parts.tolist():
            widened = excess + sample.values[part]
            breaches = np.count_nonzero(widened > tolerance)
            if breaches <= share * (breaches + np.count_nonzero(widened <= tolerance)):
                weights[part], excess, is_slipped = 1.0, widened, bool(breaches)
        if len(weights) - len(whole) > 1 and weights != last:
            yield (last := weights), bound
        if not is_slipped:
            return


class _Judge:
    """Weighs candidates in turn against a control table."""

    def __init__(self, sample: Sample, control: dict[int, Floats], needed: float) -> None:
        self.sample, self.control, self.needed = sample, control, needed
        self.found = list[Linear]()
        self._is_open = {place: np.ones(len(own), bool) for place, own in control.items()}

    def assume(self, weights: Mapping[int, float], bound: float) -> None:
        """Set aside the control's rows that break a relation, when judging its columns again."""
        is_inside = _excess(self.control, weights, bound) <= 0
        for place in weights:
            self._is_open[place] &= is_inside

    def essential(self, candidate: Candidate) -> Candidate | None:
        """Drop the parts of a sum that make no difference."""
        weights, bound = dict(candidate[0]), candidate[1]
        excess = _excess(self.control, weights, bound)
        for part in [part for part in reversed(weights) if weights[part] > 0]:
            without = excess - self.control[part]
            if np.count_nonzero(without > 0) >= 0.9 * np.count_nonzero(excess > 0):
                excess = without
                del weights[part]
        return (weights, bound) if sum(weight > 0 for weight in weights.values()) > 1 else None

    def pairs(self, breaches: Floats) -> Iterator[Candidate]:
        """Yield a <= b, the closest first, so that a chain accounts for its ends."""
        sample, places, rates = self.sample, np.array([*self.control]), {}
        control = _single(np.array([*self.control.values()]))
        for own, low in zip(control, places.tolist(), strict=True):
            (alive,) = np.isfinite(breaches[low, places]).nonzero()
            highs, shares = places[alive], _count_above(own, control[alive]) / len(own)
            surprises = _surprise(shares * len(sample.ordered[low]), breaches[low, highs])
            for best in np.flatnonzero((surprises >= self.needed) | sample.is_date[low]):
                rates[low, int(highs[best])] = shares[best]
        for low, high in sorted(rates, key=lambda pair: -rates[pair]):
            yield {low: 1.0, high: -1.0}, 0.0

    def consider(self, weights: dict[int, float], bound: float) -> None:
        sample = self.sample
        relation = Linear(sample.by_position(weights), bound)
        if self._is_evident(weights, bound) and is_kept(sample.rows, sample.codebook, relation):
            self.found.append(self._strict(relation, sample.steps[list(weights)]))
            self.assume(weights, bound)

    def _is_evident(self, weights: Mapping[int, float], bound: float) -> bool:
        sample, places = self.sample, list(weights)
        control = {place: self.control[place] for place in places}
        if is_dates := sample.is_date[places[0]]:
            # Dates in one order are no accident of scale, however far apart in each row.
            control[places[0]] = control[places[0]][::-1]
        broken = _excess(control, weights, bound) > 0
        for place in places:
            broken &= self._is_open[place]
        if (rate := np.count_nonzero(broken) / len(broken)) * len(sample.drawn) < self.needed:
            return False
        held = sample.values[places].compress(sample.is_held[places].all(axis=0), axis=1)

        def slacks(held: Floats) -> Floats | None:
            """Return those of the rows inside, if too few lie outside for chance."""
            parts = np.array(list(weights.values()))[:, None] * held
            sizes = np.abs(parts).sum(axis=0) + abs(bound)
            slack = ((bound - parts.sum(axis=0)) / np.where(sizes, sizes, np.nan))[sizes > 0]
            inside = slack[slack >= -BLUR]
            surprise = _surprise(rate * held.shape[1], len(slack) - len(inside))
            return inside if len(inside) and surprise >= self.needed else None

        inside = slacks(held)
        if inside is not None and sample.is_binned[places].any():
            # Rows that repeat a group's figures are one piece of evidence.
            inside = slacks(distinct_columns(held))
        if inside is None:
            return False
        return bool(is_dates or inside.min() <= np.quantile(inside, 0.05) / 3 + BLUR)

    def _strict(self, relation: Linear, steps: Floats) -> Linear:
        """Leave a step between two columns that are often one step apart, but never equal."""
        if sorted(relation.weights.values()) != [-1, 1] or not 0 < steps[0] == steps[1]:
            return relation
        rows, codebook = self.sample.rows, self.sample.codebook
        gaps = summed(rows, codebook, relation.weights)[0] / steps[0]
        equal, apart = (np.count_nonzero(np.abs(gaps + count) < 0.5) for count in (0, 1))
        return (
            replace(relation, high=-float(steps[0]))
            if not equal and apart >= self.needed
            else relation
        )


def _excess(
    values: Floats | Mapping[int, Floats], weights: Mapping[int, float], bound: float
) -> Floats:
    total = sum(weight * values[place] for place, weight in weights.items())
    return np.asarray(np.round(total - bound, 9))
