"""Making a network keep its relations: which columns bound each, along one order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from keyless.core.linear import LinearForm
from keyless.core.network import Network, parents_first
from keyless.core.partition import Partition
from keyless.core.rows import Floats
from keyless.errors import OptionError
from keyless.learn.settings import Settings, Support

_MOST_RULE_CELLS = 1 << 16
_MOST_IMPLIED = 12


def support_of(
    forms: Sequence[LinearForm], sizes: Sequence[int], scales: Mapping[int, Partition]
) -> Support | None:
    """Restate forms on the same columns by level, if levels alone decide whether they hold."""
    columns = tuple(sorted(forms[0].columns))
    if prod(sizes[column] for column in columns) > _MOST_RULE_CELLS:
        return None
    allowed = np.ones([sizes[column] for column in columns], bool)
    for form in forms:
        extents = [_extent(form, column, scales) for column in columns]
        with np.errstate(invalid="ignore"):
            is_broken, may_break = (
                reduce(np.add.outer, ends) + form.constant > 1e-9 * min(1, abs(form.constant) or 1)
                for ends in zip(*extents, strict=True)
            )
        if (is_broken != may_break).any():
            return None
        allowed &= ~is_broken
    return Support(columns, allowed.astype(float))


def _extent(form: LinearForm, column: int, scales: Mapping[int, Partition]) -> Floats:
    """Return (2, levels): the least and the most that a column adds at each level."""
    if column in form.amounts:
        return np.array([form.amounts[column]] * 2)
    bins = scales[column]
    assert bins.numbers
    ends = np.full((2, len(bins)), np.nan)
    for end, far in zip(ends, (-1e300, 1e300), strict=True):
        end[: len(bins.lows)] = np.full(len(bins.lows), far).clip(
            bins.lows, np.nextafter(bins.highs, -np.inf)
        )
        inner = slice(1, len(bins.lows)) if far < 0 else slice(len(bins.lows) - 1)
        end[inner] = bins.numbers.clipped(end[inner], bins.lows[inner], bins.highs[inner])
    return np.sort(form.weights[column] * ends, axis=0)


def bounded(network: Network, settings: Settings, rank: Mapping[int, int]) -> Network:
    """Attach relations along an order that follows the graph, and then each column's `rank`."""
    late = dict.fromkeys(settings.computed, 1) | dict.fromkeys(settings.derived, 2)
    graph = dict(enumerate(node.parents for node in network.conditionals))
    order = parents_first(graph, lambda c: (rank[c], late.get(c, 0), c in network.scales, c))
    forms, bounds = bounds_along(settings.relations, order)
    nodes = (replace(n, bounded_by=bounds.get(c, ())) for c, n in enumerate(network.conditionals))
    return replace(network, conditionals=tuple(nodes), relations=forms)


def bounds_along(
    relations: Sequence[LinearForm], order: Sequence[int]
) -> tuple[tuple[LinearForm, ...], dict[int, tuple[int, ...]]]:
    """Return the forms to keep when columns are drawn in an order, and each one's `bounded_by`.

    Earlier columns must leave each later one a value: with a <= b <= c and b last, a <= c is
    needed too. Such forms come from Fourier-Motzkin elimination.
    """
    place = {column: turn for turn, column in enumerate(order)}
    forms = {_key(form): form for form in relations}
    ending: dict[int, list[LinearForm]] = {column: [] for column in order}
    for form in forms.values():
        ending[max(form.columns, key=place.__getitem__)].append(form)
    for column in reversed(order):
        implied = (form for form in _without(column, ending[column]) if _key(form) not in forms)
        for form in sorted(implied, key=lambda form: len(form.columns))[:_MOST_IMPLIED]:
            if forms.setdefault(_key(form), form) is form:
                ending[max(form.columns, key=place.__getitem__)].append(form)
    bounds: dict[int, set[int]] = {}
    for form in forms.values():
        for column in form.columns:
            bounds.setdefault(column, set()).update(
                c for c in form.columns if place[c] < place[column]
            )
    return tuple(forms.values()), {c: tuple(sorted(earlier)) for c, earlier in bounds.items()}


def _without(column: int, forms: Sequence[LinearForm]) -> Iterator[LinearForm]:
    """Yield what each pair of an upper and a lower bound on a column says of the others."""
    slopes = [(form, _slope(form, column)) for form in forms]
    for (upper, rise), (lower, fall) in product(slopes, slopes):
        if not rise > 0 > fall:
            continue
        form = _combined([(upper, 1 / rise), (lower, -1 / fall)])
        most = form.constant + sum(np.nanmax(amounts) for amounts in form.amounts.values())
        if column in form.columns or not (form.weights or most > 1e-9):
            continue
        if not form.columns:
            raise OptionError("Together, the impossible rules leave nothing possible. Drop one.")
        yield form


def _slope(form: LinearForm, column: int) -> float:
    if column in form.weights:
        return form.weights[column]
    amounts = form.amounts[column][np.isfinite(form.amounts[column])]
    return float(amounts[-1] - amounts[0]) if len(amounts) else 0.0


def _combined(scaled: Iterable[tuple[LinearForm, float]]) -> LinearForm:
    weights: dict[int, float] = {}
    amounts: dict[int, Floats] = {}
    constant = 0.0
    for form, factor in scaled:
        weights |= {c: weights.get(c, 0) + factor * w for c, w in form.weights.items()}
        amounts |= {c: amounts.get(c, 0) + factor * a for c, a in form.amounts.items()}
        constant += factor * form.constant
    return LinearForm(
        {column: weight for column, weight in weights.items() if abs(weight) > 1e-9},
        {column: held for column, held in amounts.items() if (np.abs(held) > 1e-9).any()},
        constant,
    )


def _key(form: LinearForm) -> object:
    amounts = [(column, held.round(9).tobytes()) for column, held in sorted(form.amounts.items())]
    return *sorted(form.weights.items()), *amounts, round(form.constant, 9)
