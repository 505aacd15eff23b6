"""Finding labels that a number determines, such as `adult` beside `age`."""

from collections.abc import Iterator
from math import lgamma, log

import numpy as np

from keyless.codebook.spans import just_above
from keyless.learn.relations.inequalities import SURPRISE
from keyless.learn.relations.relation import Banding, roundest
from keyless.learn.relations.sample import Sample, levels_in, numbers_in

# The values on either side of a cut that say how close it must be.
_NEIGHBOURS = 10


def bandings(sample: Sample) -> Iterator[Banding]:
    """Yield each label whose levels are ranges of a number, with the first number that does it."""
    codebook, drawn = sample.codebook, sample.drawn
    labels = np.array([c for c in drawn.columns if c not in codebook.scales], int)
    codes = np.array([levels_in(drawn, codebook, c) for c in labels]).reshape(-1, len(drawn))
    sizes = np.array([codebook.sizes[column] for column in labels], int)
    needed = SURPRISE + log(max(len(labels) * len(sample.columns), 1))
    is_open = np.array(
        [np.ptp(own[own >= 0]) > 0 if own.max() >= 0 else False for own in codes], bool
    )
    for place in (~sample.is_binned).argsort(kind="stable"):
        number, values = sample.columns[place], sample.values[place]
        order = sample.orders[place][: np.count_nonzero(~np.isnan(values))]
        (alive,) = (
            is_open & (sizes < codebook.sizes[number] if number in labels else True)
        ).nonzero()
        for stride in (64, 8, 1):
            alive = alive[_changes(codes[np.ix_(alive, order[::stride])]) < sizes[alive]]
        for own in alive:
            if found := _banding(sample, place, int(labels[own]), needed):
                is_open[own] = False
                yield found


def _changes(codes: np.ndarray) -> np.ndarray:
    """Count, along each row of codes, the changes of level. Gaps are passed over."""
    if codes.min(initial=0) < 0:
        last = np.maximum.accumulate(np.where(codes >= 0, np.arange(codes.shape[1]), 0), axis=1)
        codes = np.take_along_axis(codes, last, axis=1)
    return np.asarray(((codes[:, 1:] != codes[:, :-1]) & (codes[:, :-1] >= 0)).sum(axis=1))


def _banding(sample: Sample, place: int, label: int, needed: float) -> Banding | None:
    rows, codebook, number = sample.rows, sample.codebook, sample.columns[place]
    assert rows.counts is not None
    values, codes = numbers_in(rows, codebook, number), levels_in(rows, codebook, label)
    is_held = (codes >= 0) & ~np.isnan(values)
    codes = codes[is_held]
    points, first, point = np.unique(values[is_held], return_index=True, return_inverse=True)
    levels = codes[first]
    (starts,) = np.diff(levels, prepend=-1).nonzero()
    if (levels[point] != codes).any() or not 1 < len(starts) == len(set(levels[starts])) < len(
        points
    ):
        return None
    # Values far apart may be groups' figures, each of which is one piece of evidence.
    below, above = points[starts[1:] - 1], points[starts[1:]]
    is_tight = (above - below <= 1.5 * sample.steps[place]) | (below == 0)
    counts = np.bincount(point, rows.counts[is_held]) if is_tight.all() else np.ones(len(points))
    sizes = np.add.reduceat(counts, starts)
    surprise = lgamma(sizes.sum() + 1) - sum(lgamma(size + 1) for size in (*sizes, len(sizes)))
    # Two kinds of thing can differ in size with no rule; a rule leaves no gap between its levels.
    outer = points[
        np.clip([starts[1:] - _NEIGHBOURS, starts[1:] + _NEIGHBOURS], 0, len(points) - 1)
    ]
    is_close = is_tight | (above - below <= np.maximum(below - outer[0], outer[1] - above))
    if surprise < needed or not is_close.all():
        return None
    cuts = [_cut(low, high) for low, high in zip(below.tolist(), above.tolist(), strict=True)]
    lows, highs = np.full((2, codebook.sizes[label]), np.nan)
    lows[levels[starts]], highs[levels[starts]] = [-np.inf, *cuts], [*cuts, np.inf]
    return Banding(number, label, lows, highs)


def _cut(below: float, above: float) -> float:
    """Return the roundest cut between two values, so that it is the rule's and not a person's."""
    cut, step = roundest(below, above)
    inner, inner_step = roundest(just_above(below), above)
    return just_above(cut) if cut == below and step > inner_step else inner
