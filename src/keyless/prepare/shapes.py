"""Summing up where the numbers lie inside each level."""

from collections.abc import Sequence

import numpy as np

from keyless.codebook.spans import Span, Unit
from keyless.core.numbers import Numbers
from keyless.prepare.summaries import NumberGroups

_PIECES = 12
_ROWS_PER_PIECE = 4

Piece = tuple[float, float, float, float]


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
    """Describe each span by the first of `sources` that has numbers in it."""
    means, variances = np.full((2, size), np.nan)
    pieces: list[tuple[float, ...]] = []
    for level, span in enumerate(spans):
        inside = (g.take((span[0] <= g.means) & (g.means < span[1])) for g in sources)
        groups = next((g for g in inside if g.size), None) or _even(span, decimals)
        last = np.nextafter(span[1], -np.inf)
        groups = groups._replace(
            lows=groups.lows.clip(min=span[0]), highs=groups.highs.clip(max=last)
        )
        groups = groups.weighing(1)
        means[level] = groups.weights @ groups.means
        spread = (groups.means - means[level]) ** 2 + (groups.highs - groups.lows) ** 2 / 12
        variances[level] = groups.weights @ spread
        pieces += [(level, *piece) for piece in _pieces(groups)]
    return Numbers(
        _settled(means), _settled(variances), _settled(np.array(pieces), 3), decimals, unit
    )


def _even(span: Span, decimals: int | None) -> NumberGroups:
    """Stand in for a band in which no table has numbers: even if closed, else at its end."""
    low, high = span[0], span[1] - 1 if decimals == 0 else np.nextafter(span[1], -np.inf)
    low, high = (high if np.isinf(low) else low), (low if np.isinf(high) else high)
    return NumberGroups(*np.array([[low], [high], [(low + high) / 2], [1.0], [1.0]]))


def _pieces(groups: NumberGroups) -> list[Piece]:
    """Keep each common value, and join the rest into runs of about equal weight."""
    reached = groups.weights.cumsum().round(9)
    runs = int(np.clip(groups.rows.sum() // _ROWS_PER_PIECE, 1, _PIECES))
    # The last run is halved twice more, to follow a long tail.
    marks = [*np.arange(1, runs) / runs, *([1 - 0.5 / runs, 1 - 0.2 / runs] * (runs == _PIECES))]
    starts = {0, *reached.searchsorted(np.round(marks, 9), "right").tolist()}
    dense = groups.size <= 2 * _PIECES and (groups.highs[-1] - groups.lows[0] < 2 * _PIECES)
    common = ((groups.weights.round(9) >= 0.04) & (groups.rows > 2)) | (dense and groups.integral)
    for place in np.flatnonzero(common & (groups.lows == groups.highs)).tolist():
        starts |= {place, place + 1}
    first = np.array(sorted(start for start in starts if start < groups.size))
    shares = np.add.reduceat(groups.weights, first)
    lows, highs = groups.lows[first], np.maximum.reduceat(groups.highs, first)
    means = (np.add.reduceat(groups.weights * groups.means, first) / shares).clip(lows, highs)
    return list(zip(lows, highs, means, shares, strict=True))


def _settled(values: np.ndarray, start: int = 0) -> np.ndarray:
    """Drop the last digits, from a column on, since they depend on the order of the rows."""
    part = values[..., start:]
    part[...] = np.reshape([float(f"{value:.11g}") for value in part.ravel().tolist()], part.shape)
    return values
