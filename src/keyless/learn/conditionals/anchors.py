"""Finding the values that a number equals, or lies close to, more often than a regression says.

A mixture of the regression, an atom at each value and narrow normal halves on either side of it is
fitted by expectation-maximisation. Each row is then drawn into one part of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keyless.core.linear import LinearForm
from keyless.core.numbers import roundest
from keyless.core.odds import quantile_levels
from keyless.core.rows import Floats, Indices, Rows
from keyless.infer.regression import inside_bins
from keyless.learn.conditionals.features import systematic_sample
from keyless.learn.conditionals.residuals import FEWEST_ROWS
from keyless.learn.conditionals.scores import Scores

# In units of the regression's own residual.
_WIDTHS = np.array([0.01, 0.04, 0.12])[:, None]
_PARTS = 2 * len(_WIDTHS) + 2
_ROUNDS = 20
_MOST_KEPT = 3
_ROWS = 2000


class Nearness(NamedTuple):
    """How a number stands to one value in each row.

    Attributes:
        gaps: Its score less the value's; NaN where there is no such value.
        ties: Where it equals the value, the density that an atom there amounts to; otherwise 0.
    """

    gaps: Floats
    ties: Floats

    @classmethod
    def of(
        cls,
        scores: Scores,
        form: LinearForm,
        rows: Rows,
        values: Floats,
        score: Floats,
        width: Floats,
    ) -> "Nearness":
        found = inside_bins(scores.numbers, form, rows)
        gaps = np.where(np.isnan(found), np.nan, score - scores.middle(np.nan_to_num(found)))
        return cls(gaps, (found == values.round(9)) / width)


def common_rates(values: Floats, others: Floats) -> list[float]:
    """Return the rates of others about which values may bunch.

    Those are 1, if enough values come near it, and the round ratio about which a twentieth of them
    lie closest, if that is twice as close as is usual.
    """
    is_near = (np.abs(values - others) <= np.abs(values) / 10) & (values != 0)
    rates = [1.0] if np.count_nonzero(is_near) >= max(FEWEST_ROWS, len(values) / 50) else []
    is_positive = (values > 0) & (others > 0)
    ratios = np.sort(values[is_positive] / others[is_positive])
    count = max(len(ratios) // 20, FEWEST_ROWS)
    starts, ends = ratios[:-count], ratios[count:]
    spans = np.log(ends / starts)
    widths = np.where((ends < 0.8) | (starts > 1.25), spans, np.inf)
    if len(widths) and 2 * np.count_nonzero(spans >= 2 * widths.min()) > len(spans):
        best = [int(widths.argmin())]
        rates.append(roundest(starts[best] * (1 - 1e-9), ends[best] * (1 + 1e-9)).item())
    return rates


def assigned(
    residuals: Floats, candidates: Sequence[Nearness], mass: Floats, uniforms: Floats
) -> Indices:
    """Return each row's part: 0 for the regression, 2k + 1 near value k, and 2k + 2 at it."""
    if not candidates:
        return np.zeros(len(mass), np.int64)
    spread = np.sqrt(mass @ residuals**2 / mass.sum()) + 1e-9
    kept, parts = _normal(residuals, spread)[None] + 1e-4, np.zeros(1, np.int64)
    # Schwarz's penalty, for the shares that one more value brings.
    penalty = (len(_WIDTHS) + 0.5) * np.log(mass.sum())
    options = {place: _densities(near, spread) for place, near in enumerate(candidates)}
    for _ in range(_MOST_KEPT):
        fit = kept.sum(axis=0)
        shares = dict(zip(options, _shares(fit, [*options.values()], mass), strict=True))
        ratios = ((k, own[0] + own[1:] @ options[k] / fit) for k, own in shares.items())
        gains = {k: round(mass @ np.log(ratio), 6) for k, ratio in ratios}
        options = {place: options[place] for place, gain in gains.items() if gain > penalty}
        if not options:
            break
        best = max(options, key=gains.__getitem__)
        own, found = shares[best], options.pop(best)
        kept = np.vstack([kept * own[0], own[1:-1] @ found[:-1], own[-1] * found[-1]])
        parts = np.append(parts, [2 * best + 1, 2 * best + 2])
        if not options:
            break
    return without_rare(parts[quantile_levels(kept.T, uniforms)[0]])


def without_rare(parts: Indices) -> Indices:
    """Leave to the regression the rows of any part that is too small to describe."""
    return np.where(np.bincount(parts)[parts] < FEWEST_ROWS, 0, parts)


def _densities(near: Nearness, spread: float) -> Floats:
    """Return (parts, rows) for the halves below and above a value, and then for its atom."""
    gaps = np.where(np.isnan(near.gaps), 1e9, near.gaps)
    halves = 2 * _normal(gaps, spread * _WIDTHS)
    return np.vstack([halves * (gaps < 0), halves * (gaps >= 0), near.ties])


def _normal(values: Floats, spread: Floats | float) -> Floats:
    squares = np.minimum((values / spread) ** 2, 100)
    return np.asarray(np.exp(-squares / 2) / (spread * np.sqrt(2 * np.pi)))


def _shares(fit: Floats, options: Sequence[Floats], mass: Floats) -> Floats:
    """Return, for each option, the likeliest shares of the fit so far and of its own parts."""
    kept, factors = systematic_sample(mass, _ROWS)
    weights, some = mass[kept] * factors / mass.sum(), np.empty((len(options), _PARTS, len(kept)))
    some[:, 0], some[:, 1:] = fit[kept], [option.take(kept, axis=1) for option in options]
    shares = np.ones((len(options), 1, _PARTS))
    shares[..., 0] = _PARTS
    for _ in range(_ROUNDS):
        shares = shares * ((weights / (shares @ some + 1e-300)) @ some.swapaxes(1, 2)) + 1e-12
    return shares[:, 0]
