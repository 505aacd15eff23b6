"""Finding what people round their numbers to, such as 5, 30 and 60 minutes."""

import numpy as np

from keyless.core.numbers import FEWEST
from keyless.core.rows import Floats, Indices
from keyless.prepare.summaries import LevelGroups, NumberGroups

# The primes of decimals, clocks, weeks and years.
_FACTORS = np.array([2, 3, 5, 7, 13])
_STANDARD_ERRORS = 4
_ROUNDS = 25


def grains_of(groups: NumberGroups, step: float) -> Floats | None:
    """Return a chain of multiples of `step` that the values favour, each dividing the next."""
    if not step or not groups.size or max(-groups.lows.min(), groups.highs.max()) > 1e12 * step:
        return None
    units, rows = _units(groups, step), np.tile(np.minimum(groups.rows / 2, FEWEST), 2)
    grains, chance = [1], 1 / _FACTORS
    while (is_left := units != 0).any():
        units, rows = units[is_left], rows[is_left]
        fits, total = _are_multiples(units, _FACTORS), rows.sum()
        excess = (fits @ rows / total - chance) / (1 - chance)
        excess *= excess**2 * total * (_FACTORS - 1) > _STANDARD_ERRORS**2
        if excess[best := int(excess.argmax())] <= 0:
            break
        grains.append(grains[-1] * int(_FACTORS[best]))
        units = np.where(fits[best], units // _FACTORS[best], 0)
    return np.array(grains, float) if len(grains) > 1 else None


def grain_shares(loose: LevelGroups, pieces: Floats, step: float, grains: Floats) -> Floats:
    """Return (levels, grains): the share that is rounded to each, by expectation-maximisation."""
    groups, levels = loose.groups, loose.levels
    weights = (
        groups.weights * loose.sums(groups.rows / 2)[levels] / loose.sums(groups.weights)[levels]
    )
    fits = _are_multiples(_units(groups, step), grains.astype(np.int64)).sum(axis=0)
    cells = np.tile(levels, 2) * len(grains) + fits - 1
    held = np.bincount(cells, np.tile(weights, 2), loose.bins * len(grains)).reshape(loose.bins, -1)
    # Each level leans a little on the whole column, so that one with no runs has shares too.
    held += held.sum(axis=0) / held.sum()
    ranges = pieces[pieces[:, 1] < pieces[:, 2]]
    first, last = (np.round(ranges[:, [end]] / step) for end in (1, 2))
    multiples = np.floor(last / grains) - np.ceil(first / grains) + 1
    # What is stored is a mixture, so a value may owe its roundness to any finer grain.
    own, room = ranges[:, 0].astype(int), np.tile(grains / len(grains), (loose.bins, 1))
    in_level = (own == np.arange(loose.bins)[:, None]) * ranges[:, 4]
    in_level /= in_level.sum(axis=1, keepdims=True) + 1e-300
    for _ in range(_ROUNDS):
        owed = room * (held / room.cumsum(axis=1))[:, ::-1].cumsum(axis=1)[:, ::-1]
        offered = in_level @ (multiples / (multiples * room[own]).sum(axis=1, keepdims=True))
        room = owed / np.where(offered > 0, offered, 1 / grains)
        room /= (room / grains).sum(axis=1, keepdims=True)
        room[:, 0] = np.maximum(room[:, 0], 1e-5)
    return np.asarray((room / grains).round(5))


def _are_multiples(units: Indices, factors: Indices) -> np.ndarray:
    """Return (factors, units). NumPy divides much faster than it takes a remainder."""
    return np.asarray(units // factors[:, None] * factors[:, None] == units)


def _units(groups: NumberGroups, step: float) -> Indices:
    """Return both ends of each group, in steps. They stand for the values between them."""
    return np.round(np.append(groups.lows, groups.highs) / step).astype(np.int64)
