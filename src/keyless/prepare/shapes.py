"""Summing up where the numbers lie inside each level, without giving away any one of them.

Every stored figure rests on at least FEWEST observations. A value that so many share is a heap.
The others are cut into runs at round numbers, and each run keeps its mean. Where a level has too
few for a run, an even spread stands in for them, and the other runs make up the column's mean.
All of a column's levels are worked on at once.
"""

import math
from collections.abc import Sequence

import numpy as np

from keyless.codebook.spans import Span, Unit
from keyless.core.numbers import FEWEST, Numbers, roundest
from keyless.core.rows import Floats, Indices
from keyless.prepare.grains import grain_shares, grains_of
from keyless.prepare.summaries import ColumnSummary, LevelGroups, NumberGroups

_RUNS = 10
_HEAPS = 100


def observed(summary: ColumnSummary) -> NumberGroups:
    """Return a table's numbers, with `rows` counting people even where a row stands for many."""
    groups = summary.numbers
    if not (summary.counted and groups.size):
        return groups
    weight = summary.groups.weights.sum() + sum(tally.weight for tally in summary.words.values())
    people = (groups.weights * (summary.size / weight)).round()
    return groups._replace(rows=np.maximum(groups.rows, people))


def decimals_of(groups: NumberGroups) -> int | None:
    """Return the decimal places that the values keep to, if there are at most four."""
    values = np.concatenate([groups.lows, groups.highs])
    return next((places for places in range(5) if (values.round(places) == values).all()), None)


def exact_numbers(values: Sequence[float], size: int, unit: Unit) -> Numbers:
    """Describe levels that are each one number, followed by words up to `size`."""
    held, words = np.array(values), np.full(size - len(values), np.nan)
    pieces = np.column_stack([np.arange(len(held)), held, held, held, np.ones(len(held))])
    integral = not (held % 1).any() and np.abs(held).max() < 2**53
    return Numbers(
        np.append(held, words), np.append(held * 0, words), pieces, 0 if integral else None, unit
    )


def binned_numbers(
    spans: Sequence[Span],
    size: int,
    sources: Sequence[NumberGroups],
    decimals: int | None,
    unit: Unit,
) -> Numbers:
    """Describe each span by the first of `sources` that has enough numbers in it.

    The mean of them all is that of the first source.
    """
    step = 0.0 if decimals is None else 10.0**-decimals
    starts, stops = np.array(spans).T
    held = _by_level(starts, stops, sources)
    ends = _snapped(starts, _just_below(stops), decimals)
    if not held.groups.size and np.isinf(ends).all():
        # The one level of a tiny table has no edge to stand in for its numbers.
        ends[:] = np.average(sources[0].means, weights=sources[0].weights)
    pieces, loose = _pieces(held, ends, decimals)
    has_runs = loose.sums(loose.groups.rows) > 0
    means, variances = np.full((2, size), np.nan)
    variances[: len(spans)] = np.where(has_runs, _variances(held), _variances(pieces))
    lows, highs, _, _, shares = pieces.groups
    centres = _with_mean(pieces, starts, sources[0], has_runs)
    means[: len(spans)] = pieces.sums(centres * shares)
    table = np.column_stack([pieces.levels, lows, highs, centres, shares])
    grains = grains_of(loose.groups, step)
    rounded = None if grains is None else grain_shares(loose, table, step, grains)
    table[:, 3:] = _settled(table[:, 3:])
    return Numbers(_settled(means), _settled(variances), table, decimals, unit, grains, rounded)


def _by_level(starts: Floats, stops: Floats, sources: Sequence[NumberGroups]) -> LevelGroups:
    """Return each level's groups from the first source that has enough, weighing 1 together."""
    parts, is_wanting = [], np.ones(len(starts), bool)
    for groups in sources:
        levels = starts[1:].searchsorted(groups.means, "right")
        inside = (starts[levels] <= groups.means) & (groups.means < stops[levels])
        fills = is_wanting & (np.bincount(levels, groups.rows * inside, len(starts)) >= FEWEST)
        parts.append(LevelGroups(groups, levels, len(starts)).take(inside & fills[levels]))
        if not (is_wanting := is_wanting & ~fills).any():
            break
    held = LevelGroups.joined(parts)
    weights = held.groups.weights / held.sums(held.groups.weights)[held.levels]
    return held._replace(groups=held.groups._replace(weights=weights))


def _pieces(held: LevelGroups, ends: Floats, decimals: int | None) -> tuple[LevelGroups, ...]:
    """Return the heaps, runs and stand-ins, and the groups that the runs describe."""
    groups, rows = held.groups, held.sums(held.groups.rows)
    is_heap = (groups.lows == groups.highs) & (groups.rows >= FEWEST)
    is_heap &= groups.rows * _HEAPS >= rows[held.levels]
    others = held.sums(groups.rows * ~is_heap)
    heaps, loose = held.take(is_heap), held.take(~is_heap & (others >= FEWEST)[held.levels])
    values, shares = heaps.groups.lows, heaps.groups.weights
    parts = [_runs(loose, ends, decimals)] if loose.groups.size else []
    for level in np.flatnonzero((others < FEWEST) & ((others > 0) | (rows == 0))).tolist():
        own = heaps.levels == level
        known = [*filter(math.isfinite, ends[:, level].tolist()), *values[own].tolist()]
        low, high, share = min(known), max(known), 1.0
        if rows[level] > others[level]:
            share = min(FEWEST / rows[level], 0.5)
            shares[own] *= (1 - share) / max(shares[own].sum(), 1e-300)
        even = NumberGroups(*np.array([[low], [high], [(low + high) / 2], [FEWEST], [share]]))
        parts.append(LevelGroups(even, np.array([level]), held.bins))
    return LevelGroups.joined([heaps, *parts]), loose


def _runs(loose: LevelGroups, ends: Floats, decimals: int | None) -> LevelGroups:
    """Cut each level into runs of about equal rows, and ever shorter ones towards a tail."""
    groups = loose.groups
    sizes = np.bincount(loose.levels)
    levels = sizes.nonzero()[0]
    stop = sizes.cumsum()[levels]
    start, ends = stop - sizes[levels], ends[:, levels]
    reached = np.concatenate([[0], groups.rows.cumsum()])
    total = reached[stop] - reached[start]
    count = np.minimum(np.maximum(total // (2 * FEWEST), 1), _RUNS)
    usual = total / count

    def ranked(ranks: Floats, of: Indices | slice) -> Indices:
        """Find the groups that hold some ranks within their levels."""
        places = reached[1:].searchsorted(reached[start[of]] + np.floor(ranks), "right")
        return np.asarray(np.minimum(np.maximum(places, start[of]), stop[of] - 1))

    extremes = np.array([groups.lows[start], np.maximum.reduceat(groups.highs, start)])
    inner = groups.means[ranked(np.array([usual, total - usual - 1]), slice(None))]
    is_tail = np.abs(ends - extremes) > np.abs(extremes - inner)
    most_halvings = np.log2(usual / FEWEST)
    steps, halvings = np.arange(1, _RUNS)[:, None], np.arange(1, most_halvings.max())[:, None]
    halves, is_halved = usual / 2.0**halvings, halvings < most_halvings
    is_cut = np.concatenate([steps < count, is_halved & is_tail[0], is_halved & is_tail[1]])
    ranks = np.concatenate([steps * total / count, halves, total - halves])[is_cut]
    of = is_cut.nonzero()[1]
    slack = np.maximum(np.minimum(np.minimum(ranks, total[of] - ranks), usual[of]) / 4, FEWEST / 2)
    after = ranked(ranks + slack, of)
    before = np.maximum(np.minimum(ranked(ranks - slack, of), after - 1), start[of])
    cuts = roundest(np.minimum(groups.highs[before], groups.lows[after]), groups.lows[after])
    cuts = _snapped(cuts, cuts, decimals)[0]
    order = np.lexsort((cuts, of))
    cuts, of = cuts[order], of[order]
    places = np.sort(groups.means).searchsorted(cuts)
    kept = well_filled(reached[places], reached[start[of]], reached[stop[of]])
    cuts, places = cuts[kept], places[kept]

    first = np.sort(np.concatenate([start, places]))
    shares = np.add.reduceat(groups.weights, first)
    means = np.add.reduceat(groups.weights * groups.means, first) / shares
    outermost = np.array([first.searchsorted(start), first.searchsorted(stop) - 1])
    # A tail stops at a round number well short of its last value.
    near, far = (means[outermost] + part * (extremes - means[outermost]) for part in (0.45, 0.9))
    tails = roundest(np.minimum(near, far).ravel(), np.maximum(near, far).ravel()).reshape(2, -1)
    tails = np.minimum(np.maximum(_snapped(tails[1], tails[0], decimals)[::-1], ends[0]), ends[1])
    lows, highs = np.empty(len(first)), np.empty(len(first))
    lows[outermost[0]], highs[outermost[1]] = np.where(is_tail, tails, ends)
    following = first.searchsorted(places)
    lows[following], highs[following - 1] = cuts, _snapped(cuts, _just_below(cuts), decimals)[1]
    means = np.minimum(np.maximum(means, lows), highs)
    runs = NumberGroups(lows, highs, means, np.add.reduceat(groups.rows, first), shares)
    return LevelGroups(runs, loose.levels[first], loose.bins)


def well_filled(below: Floats, floors: Floats, ceilings: Floats) -> list[int]:
    """Return the places of ascending cuts that leave enough observations between them.

    Each has so many observations `below` it, below its stretch, and up to the end of that.
    """
    kept, last = [], 0.0
    counts = zip(below.tolist(), floors.tolist(), ceilings.tolist(), strict=True)
    for place, (before, floor, ceiling) in enumerate(counts):
        if before - last >= FEWEST and floor + FEWEST <= before <= ceiling - FEWEST:
            kept.append(place)
            last = before
    return kept


def _variances(held: LevelGroups) -> Floats:
    lows, highs, means, rows, weights = held.groups
    spread = (means - held.sums(weights * means)[held.levels]) ** 2 + (highs - lows) ** 2 / 12
    variances = held.sums(weights * spread)
    # A variance that is mostly one person's would give their value all but exactly.
    telling = held.levels[(2 * weights * spread > variances[held.levels]) & (rows < FEWEST)]
    variances[telling] = 2 ** (np.rint(2 * np.log2(variances[telling])) / 2)
    return variances


def _just_below(limits: Floats) -> Floats:
    return np.where(np.isinf(limits), limits, np.nextafter(limits, -np.inf))


def _snapped(lows: Floats, highs: Floats, decimals: int | None) -> Floats:
    """Move low ends up and high ends down, to the column's decimal places."""
    ends = np.array([lows, highs])
    if decimals is None:
        return ends
    near, step = ends.round(decimals), 10.0**-decimals
    near[0] += step * (near[0] < lows)
    near[1] -= step * (near[1] > highs)
    return near.round(decimals) + 0.0


def _with_mean(
    pieces: LevelGroups, starts: Floats, groups: NumberGroups, has_runs: np.ndarray
) -> Floats:
    """Move the mean of every run by the same part of its room, to give the column its own.

    A stand-in stays as it is, or it would show what it stands in for.
    """
    low, high, mean, _, share = pieces.groups
    places = starts[1:].searchsorted(groups.means, "right")
    weights = share * np.bincount(places, groups.weights, len(starts))[pieces.levels]
    gap = groups.weights @ groups.means - weights @ mean
    room = np.minimum(mean - low, high - mean) * has_runs[pieces.levels]
    if abs(gap) > 1e-12 * (weights @ np.abs(mean)) and (whole := weights @ room) > 0:
        return np.asarray(mean + min(max(gap / whole, -0.9), 0.9) * room)
    return mean


def _settled(values: Floats) -> Floats:
    """Keep eleven digits, since the others depend on the order of the rows."""
    places = 10 - np.floor(np.log10(np.maximum(np.abs(values), 1e-290)))
    # Dividing by a power of ten gives the float that a decimal is written as.
    up, down = 10.0 ** np.maximum(-places, 0), 10.0 ** np.maximum(places, 0)
    return np.asarray(np.rint(values * down / up) * up / down)
