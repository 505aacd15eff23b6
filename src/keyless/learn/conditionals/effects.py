"""What a logit may be made of: effects of parents, and the shapes expected of them."""

from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from keyless.core.network import MOST_LEVELS
from keyless.core.rows import Floats
from keyless.learn.cells import Group
from keyless.learn.conditionals.profiles import Profiles, scores
from keyless.learn.conditionals.splines import WAVES, Spline, waves

RANK = 3
"""In how many ways the levels of a column are taken to differ."""

MOST_FEATURES = 200

# The variances from which tuning starts, for main effects and for interactions.
START, _PAIR_START = 0.1, 0.015


class Effect(NamedTuple):
    """The features of a group of parents, (*parent levels, features), and their prior.

    Attributes:
        loadings: (features, directions) in which the coefficients vary.
        components: By kind, how many of those directions in turn share one variance. Components of
            one kind lend each other strength.
        common: (features, directions) in which this effect varies together with all the others.
        variance: Where the tuning of its components starts.
        is_curved: Whether its group stands for the knots of a number.
    """

    basis: Floats
    loadings: Floats
    components: Mapping[str, int]
    common: Floats | None = None
    variance: float = START
    is_curved: bool = False


Effects = Mapping[Group, Effect]


def main_effects(
    child: int,
    groups: Mapping[int, Group],
    profiles: Profiles,
    splines: Mapping[int, Spline],
) -> dict[Group, Effect]:
    """Give each column an effect that may be free, smooth, or like its effect on other children.

    `groups` has what stands for each column.
    """
    shares = profiles.shares
    responses = {c: found for c in groups if (found := profiles.to(c, child)) is not None}
    responses = {c: found for c, found in responses.items() if found.any()}
    indices = _indices(responses, shares) if len(responses) > 1 else {}

    def loadings(column: int, by_level: Floats) -> Floats:
        if column not in splines:
            return by_level
        return _nearest(splines[column].by_level, shares[column], by_level)

    effects = {}
    for column, group in groups.items():
        effect = own_effect(column, len(shares[column]), splines)
        if column in responses and len(shares[column]) > 2:
            alike = loadings(column, scores(responses[column], shares[column], RANK))
            kinds = {"alike": alike.shape[1]} if alike.size else {}
            for kind, count in effect.components.items():
                kinds["rest" if kind == "free" and not effect.is_curved else kind] = count
            effect = effect._replace(loadings=np.hstack([alike, effect.loadings]), components=kinds)
        if column in indices and indices[column].size:
            effect = effect._replace(common=loadings(column, indices[column]))
        effects[group] = effect
    return effects


def own_effect(column: int, levels: int, splines: Mapping[int, Spline]) -> Effect:
    """Return what a column's main effect is without other children. A number follows its spline."""
    if column not in splines:
        return _by_level(levels)
    return _of_parts(splines[column].basis, splines[column].parts)._replace(is_curved=True)


@lru_cache(maxsize=256)
def _by_level(levels: int) -> Effect:
    """A column of many levels gets the smooth part alone."""
    if levels > MOST_LEVELS:
        along = {"trend": _trend(levels), "smooth": _waves(levels)}
        return _of_parts(np.hstack(list(along.values())), along)
    parts = {"free": np.eye(levels)}
    if levels > 3:
        parts |= {"smooth": _waves(levels), "trend": _trend(levels)}
    return _of_parts(np.eye(levels), parts)._replace(loadings=np.hstack(list(parts.values())))


def _of_parts(basis: Floats, parts: Mapping[str, Floats]) -> Effect:
    counts = {kind: part.shape[1] for kind, part in parts.items() if part.size}
    return Effect(basis, _identity(basis.shape[1]), counts)


_identity = cache(np.eye)


def _nearest(basis: Floats, shares: Floats, wanted: Floats) -> Floats:
    """Return the small coefficients with which a basis comes close to some effects by level."""
    centred = basis - shares @ basis
    weighted = centred.T * shares
    ridge = np.eye(basis.shape[1]) / 100
    return np.asarray(np.linalg.solve(weighted @ centred + ridge, weighted @ wanted))


@cache
def _waves(levels: int) -> Floats:
    return waves((np.arange(levels) + 0.5) / levels, min(levels - 1, WAVES))


@cache
def _trend(levels: int) -> Floats:
    """Return a straight line across the levels, and a weaker bend."""
    line = np.linspace(-1.7, 1.7, levels)
    return np.column_stack([line, 0.3 * (line**2 - 1)])


def level_prior(shares: Floats, company: Floats | None) -> Floats:
    """Levels move alone, with their neighbours and with those in like company, in equal parts."""
    levels = len(shares)
    if levels < 3:
        return np.eye(levels)
    prior = np.eye(levels) + _waves(levels) @ _waves(levels).T
    if company is not None:
        centred = company - shares @ company
        alike = centred @ centred.T
        if (spread := shares @ alike.diagonal()) > 1e-14:
            prior += alike / spread
    return np.asarray(prior / 3)


def _indices(responses: Mapping[int, Floats], shares: Mapping[int, Floats]) -> dict[int, Floats]:
    """The few weighted sums of all the columns that explain most about other children."""
    centred = np.vstack([values - shares[c] @ values for c, values in responses.items()])
    weights = np.concatenate([shares[column] for column in responses]) / len(responses)
    leading = scores(centred, weights, 2 * RANK) / np.sqrt(len(responses))
    parts = np.split(leading, np.cumsum([len(values) for values in responses.values()])[:-1])
    return dict(zip(responses, parts, strict=True))


def interactions(leading: Mapping[int, Floats]) -> dict[Group, Effect]:
    """Let the leading scores of each pair of columns multiply: fewer, if that makes too many."""
    widths = [found.shape[1] for found in leading.values()]
    if sum(a * b for a, b in combinations(widths, 2)) > MOST_FEATURES // 2:
        leading = {column: found[:, : RANK - 1] for column, found in leading.items()}
    effects: dict[Group, Effect] = {}
    for a, b in combinations(sorted(c for c in leading if leading[c].size), 2):
        products = leading[a][:, None, :, None] * leading[b][None, :, None, :]
        basis = products.reshape(*products.shape[:2], -1)
        width = basis.shape[-1]
        effects[a, b] = Effect(basis, _identity(width), {"pair": width}, variance=_PAIR_START)
    return effects
