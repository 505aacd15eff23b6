"""Moving a network as little as possible, so that it meets published tables.

This is iterative proportional fitting of the joint distribution (Csiszár's I-projection), kept in
the form of a network: each factor is absorbed from its last column backwards.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from keyless.codebook import Codebook
from keyless.codebook.cells import cell_text
from keyless.core.network import Network, Term, uniform
from keyless.core.published import Published
from keyless.core.rows import Floats
from keyless.errors import TableError
from keyless.infer.joint import joint
from keyless.kernels.raking import MOST_SWEEPS
from keyless.learn.cells import folded

_TOLERANCE = 1e-9
_STALLED = 0.995
_MOST_GAP = 0.002
_MOST_FAMILY_CELLS = 50_000
_NOBODY = 1e-13

Factor = tuple[tuple[int, ...], Floats]


def projected(network: Network, published: Sequence[Published], codebook: Codebook) -> Network:
    """Return the nearest network that has every table's shares."""
    above = network.ancestry(column for table in published for column in table.columns)
    # Each step packs the network anew, so the columns that play no part are cut loose.
    nodes = (n if c in above else uniform(n.width) for c, n in enumerate(network.conditionals))
    order = [column for column in network.order if column in above]
    part = _fitted(replace(network, conditionals=tuple(nodes)), order, published, codebook)
    nodes = ((part if c in above else network).conditionals[c] for c in range(len(part.sizes)))
    return replace(network, conditionals=tuple(nodes))


def _fitted(
    network: Network, order: Sequence[int], published: Sequence[Published], codebook: Codebook
) -> Network:
    before = np.inf
    for _ in range(MOST_SWEEPS):
        gaps, noise = [], _TOLERANCE
        for table in reversed(published):
            shares, draws = joint(network, table.columns, {})
            held = table.gathered(shares)
            gaps.append((np.abs(held - table.shares), table, held))
            noise = max(noise, draws**-0.5 if draws else 0)
            ratios = table.spread((table.shares + _NOBODY) / np.where(held > 0, held, _NOBODY))
            network = _absorbed(network, order, (table.columns, ratios))
        moved = sum(gap.sum() for gap, _, _ in gaps)
        if moved <= _TOLERANCE or moved > _STALLED * before:
            break
        before = moved
    gap, table, held = max(gaps, key=lambda found: found[0].max())
    if gap.max() > _MOST_GAP + 2 * noise:
        cell = int(gap.argmax())
        raise TableError(
            "The tables of the population cannot all hold at once: "
            f"{cell_text(codebook, table, cell)} is {table.shares.flat[cell]:.2%} of "
            f"{table.table!r}, and the other tables and any rules leave it {held.flat[cell]:.2%}. "
            "Check that they describe the same people, or leave one out.",
            table=table.table,
        )
    return network


def _absorbed(network: Network, order: Sequence[int], factor: Factor) -> Network:
    """Multiply the joint distribution by a factor, passing each normaliser on to the parents."""
    factors, nodes = [factor], list(network.conditionals)
    for child in reversed(order):
        terms = [_as_term(held, child) for held in factors if child in held[0]]
        factors = [held for held in factors if child not in held[0]]
        if terms:
            nodes[child] = replace(nodes[child], terms=folded([*nodes[child].terms, *terms]))
            factors += _normalisers(network, child, terms, nodes[child].parents)
    return replace(network, conditionals=tuple(nodes))


def _as_term(factor: Factor, child: int) -> Term:
    columns, values = factor
    odds = np.ascontiguousarray(np.moveaxis(values, columns.index(child), -1))
    return Term(tuple(column for column in columns if column != child), odds, "logit")


def _normalisers(
    network: Network, child: int, terms: Sequence[Term], parents: tuple[int, ...]
) -> list[Factor]:
    node = network.conditionals[child]
    if node.is_by_level and prod(network.sizes[c] for c in (*parents, child)) <= _MOST_FAMILY_CELLS:
        own = Term(node.parents, node.expanded()).spread(parents)
        return [(parents, prod((term.spread(parents) for term in terms), start=own).sum(axis=-1))]
    # The family is too large to hold, so each term passes on its mean over its own columns.
    found = []
    for term in terms:
        shares = joint(network, [*term.parents, child], {}).shares + 1e-300
        found.append((term.parents, (shares * term.values).sum(axis=-1) / shares.sum(axis=-1)))
    return found
