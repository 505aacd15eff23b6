"""What a logit may be made of: effects of parents, and the shapes expected of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np

from keyless.core.rows import Floats
from keyless.learn.cells import Group
from keyless.learn.conditionals.profiles import Profiles, scores

_SMOOTH_SHARE = 0.25
_ALIKE_SHARE = 0.4
_RARITY = 0.2
_FEW_LEVELS = 6
_MOST_PAIR_FEATURES = 120
# The variance from which the tuning of each kind of component starts.
_START = {"free": 0.2, "shared": 0.03, "alike": 0.2, "index": 0.2, "smooth": 0.05, "trend": 0.2}


@dataclass(frozen=True)
class Component:
    """Directions in which coefficients vary with one variance: (features, directions) by effect.

    Components of one kind lend each other strength. `variance` is where tuning starts.
    """

    kind: str
    loadings: Mapping[Group, Floats]
    variance: float

    @property
    def name(self) -> tuple[str, tuple[Group, ...]]:
        return self.kind, tuple(self.loadings) if self.kind != "index" else ()


@dataclass(frozen=True)
class Effects:
    """The features of each group of parents, (*parent levels, features), and their prior.

    `levels` is the covariance among the child's levels that is assumed before fitting.
    """

    bases: Mapping[Group, Floats]
    components: tuple[Component, ...]
    levels: Floats

    def plus(self, kind: str, bases: Mapping[Group, Floats], variance: float) -> "Effects":
        """Add effects whose features are all free."""
        new = {group: basis for group, basis in bases.items() if group not in self.bases}
        free = (Component(kind, {g: np.eye(b.shape[-1])}, variance) for g, b in new.items())
        return replace(self, bases={**self.bases, **new}, components=(*self.components, *free))


def main_effects(child: int, columns: Sequence[int], profiles: Profiles) -> Effects:
    """Give each column an effect that may be free, smooth, or like its effect on other children."""
    shares = profiles.shares
    responses = {c: found for c in columns if (found := profiles.to(c, child)) is not None}
    responses = {c: found for c, found in responses.items() if found.any()}

    def components() -> Iterator[Component]:
        for column in columns:
            size = len(shares[column])
            if column in responses and size > 2:
                yield Component("shared", {(column,): np.eye(size)}, _START["shared"])
                yield Component(
                    "alike",
                    {(column,): scores(responses[column], shares[column], 3)},
                    _START["alike"],
                )
            else:
                yield Component(
                    "free",
                    {(column,): np.eye(size)},
                    _START["free" if size <= _FEW_LEVELS else "shared"],
                )
            if size > 3:
                yield Component("smooth", {(column,): _waves(size)}, _START["smooth"])
            if size > _FEW_LEVELS:
                yield Component("trend", {(column,): _trend(size)}, _START["trend"])
        if len(responses) > 1:
            yield _indices(responses, shares)

    return Effects(
        {(column,): np.eye(len(shares[column])) for column in columns},
        tuple(c for c in components() if next(iter(c.loadings.values())).size),
        _level_prior(shares[child], profiles.company.get(child)),
    )


def _waves(levels: int) -> Floats:
    """Return (levels, waves) whose random sum changes little between neighbouring levels."""
    number = np.arange(1, min(levels, 9))
    basis = np.cos(np.pi * np.outer((np.arange(levels) + 0.5) / levels, number)) / number
    scaled: Floats = basis / np.sqrt((basis**2).sum() / levels)
    return scaled


def _trend(levels: int) -> Floats:
    """Return a straight line across the levels, and a weaker bend."""
    line = np.linspace(-1.7, 1.7, levels)
    return np.column_stack([line, 0.3 * (line**2 - 1)])


def _level_prior(shares: Floats, company: Floats | None) -> Floats:
    """Levels move together if they are neighbours or keep like company; rare ones move further."""
    levels = len(shares)
    if levels < 3:
        return np.eye(levels)
    rarity = (shares + 0.002) ** -_RARITY
    prior = (1 - _SMOOTH_SHARE - _ALIKE_SHARE) * np.diag(rarity**2 / (rarity**2).mean())
    prior += _SMOOTH_SHARE * _waves(levels) @ _waves(levels).T
    if company is not None:
        alike = scores(company, shares, levels)
        prior += _ALIKE_SHARE * alike @ alike.T / max(shares @ (alike**2).sum(axis=1), 1)
    return np.asarray(prior)


def _indices(responses: Mapping[int, Floats], shares: Mapping[int, Floats]) -> Component:
    """The few weighted sums of all the columns that explain most about other children."""
    centred = np.vstack([values - shares[c] @ values for c, values in responses.items()])
    weights = np.concatenate([shares[column] for column in responses]) / len(responses)
    leading = scores(centred, weights, 6) / np.sqrt(len(responses))
    parts = np.split(leading, np.cumsum([len(values) for values in responses.values()])[:-1])
    return Component(
        "index", {(c,): part for c, part in zip(responses, parts, strict=True)}, _START["index"]
    )


def pair_bases(leading: Mapping[int, Floats]) -> dict[Group, Floats]:
    """Let the leading scores of each pair of columns multiply: fewer of them, if there are many."""
    widths = [found.shape[1] for found in leading.values()]
    if sum(a * b for a, b in combinations(widths, 2)) > _MOST_PAIR_FEATURES:
        leading = {column: found[:, :2] for column, found in leading.items()}
    bases: dict[Group, Floats] = {}
    for a, b in combinations(sorted(c for c in leading if leading[c].size), 2):
        products = leading[a][:, None, :, None] * leading[b][None, :, None, :]
        bases[a, b] = products.reshape(*products.shape[:2], -1)
    return bases


def table_basis(parents: Group, sizes: Sequence[int]) -> dict[Group, Floats]:
    """Give every combination of some parents a feature of its own."""
    shape = [sizes[parent] for parent in parents]
    return {parents: np.eye(prod(shape)).reshape(*shape, -1)}
