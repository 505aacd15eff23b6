"""A rough P(child | one parent) for every edge, by which a sampler looks ahead to evidence.

Any guides give right answers in the end, provided that they are zero only where the terms are.
Good ones need fewer particles.
"""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from keyless.core.network import Network, Term
from keyless.core.rows import Floats
from keyless.infer.packed import Records, copied, packed

_TINY = 1e-300
_GUIDES: WeakKeyDictionary[Network, tuple[Records, Floats]] = WeakKeyDictionary()


def proposal_tables(network: Network) -> tuple[Records, Floats]:
    """Return the network's axes, each pointing to its edge's table, and the tables end to end."""
    if network in _GUIDES:
        return _GUIDES[network]
    pack = packed(network)
    axes = copied(pack.axes)
    axes["guide"] = -1
    margins: dict[int, Floats] = {}
    tables, start = [np.empty(0)], 0
    for child in network.order:
        margin, effects = _effects(pack.terms[child], margins)
        margins[child] = margin + 1e-12
        if len(pack.terms[child]) > 1:
            effects = _damped(effects, margin, margins)
        first, end = pack.nodes["first_axis"][child], pack.nodes["end_axis"][child]
        family = axes["column"][first:end].tolist()
        for parent, effect in effects.items():
            axes["guide"][first + family.index(parent)] = start
            tables.append(_shares(effect * margin).ravel())
            start += effect.size
    found = _GUIDES[network] = axes, np.concatenate(tables)
    return found


def _effects(
    terms: Sequence[Term], margins: Mapping[int, Floats]
) -> tuple[Floats, dict[int, Floats]]:
    """Return a child's margin, and each parent's factor on it, were the parents independent."""
    margin = np.ones(1)
    effects: dict[int, Floats] = {}
    for term in terms:
        shares = _shares(term.values)
        mean = _averaged(shares, [margins[parent] for parent in term.parents])
        for axis, parent in enumerate(term.parents):
            others = [margins[other] for other in term.parents if other != parent]
            table = _averaged(np.moveaxis(shares, axis, -2) if others else shares, others)
            effects[parent] = effects.get(parent, 1.0) * table / (mean + _TINY)
        margin = _shares(margin * mean)
    return margin, effects


def _damped(
    effects: Mapping[int, Floats], margin: Floats, margins: Mapping[int, Floats]
) -> dict[int, Floats]:
    """Shrink each effect by the scatter of the others, as averaging a logit over them would."""
    scatter = {}
    for parent, effect in effects.items():
        logs = np.log(effect.clip(1e-3))
        scatter[parent] = margins[parent] @ (logs - (logs @ margin)[:, None]) ** 2 @ margin
    whole = 1 + sum(scatter.values())
    return {parent: e ** (whole - scatter[parent]) ** -0.5 for parent, e in effects.items()}


def _shares(odds: Floats) -> Floats:
    shares: Floats = odds / (odds.sum(axis=-1, keepdims=True) + _TINY)
    return shares


def _averaged(table: Floats, margins: Sequence[Floats]) -> Floats:
    for margin in margins:
        table = (margin @ table.reshape(len(margin), -1)).reshape(table.shape[1:])
    return table
