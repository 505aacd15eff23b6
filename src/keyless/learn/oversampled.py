"""Groups that a survey over-sampled, and so weighted down.

Scaled to the whole table's effective size, their many rows pass for a few, and what they show
about the group would be taken for noise.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keyless.core.rows import Codes, Floats, Rows
from keyless.learn.blocks import Edge

_LEAST_BOOST = 2
_LEAST_ROWS = 20
_MOST_COLUMNS = 6


class OversampledStratum(NamedTuple):
    """Rows on the scale of their own level's effective size: all, and the over-sampled ones."""

    rows: Rows
    group: Rows


def against_order(columns: Sequence[int], boosts: Iterable[int]) -> Iterator[Edge]:
    """Yield the edges to avoid: a group shows its full size only where its column is a parent."""
    later = list(columns)
    for column in (c for c in boosts if c in columns):
        later.remove(column)
        yield from ((other, column) for other in later)


def oversampled_strata(rows: Rows, sizes: Sequence[int]) -> dict[int, OversampledStratum]:
    """Find the columns that mark such groups, first those that explain most of the weights."""
    found, squares = [], rows.mass_squares
    for column in (c for c in rows.columns if sizes[c] > 1):
        mass, counts = (np.bincount(rows[column], by) for by in (rows.mass, rows.counts))
        scales = mass / (np.bincount(rows[column], squares) + 1e-300)
        # Squares of uneven weights can be low in a small group by chance; their mean cannot.
        lightness = counts / counts.sum() * mass.sum() / (mass + 1e-300)
        boosts = np.minimum(scales, lightness) * (mass * scales >= _LEAST_ROWS)
        if boosts.max() > _LEAST_BOOST:
            found.append((-round(float(mass @ scales), 3), column, scales, boosts > _LEAST_BOOST))

    def boost(codes: Codes, scales: Floats, is_boosted: np.ndarray) -> OversampledStratum:
        mass = rows.mass * scales[codes]
        scaled = replace(rows, weights=mass, squares=mass)
        return OversampledStratum(scaled, scaled.take(np.flatnonzero(is_boosted[codes])))

    return {c: boost(rows[c], *levels) for _, c, *levels in sorted(found)[:_MOST_COLUMNS]}
