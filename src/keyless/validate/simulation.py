"""Rows drawn from the network, which stand for the population or, reweighted, for one table."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from keyless.core.ipf import Constraint, ipf, with_margins
from keyless.core.network import Network
from keyless.core.provenance import Crosstabs, Provenance
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.core.statistics import total_variation
from keyless.infer.draws import draw
from keyless.learn.counts import count
from keyless.validate.coarsening import indicators

# Simulated rows for each one of the largest table, within limits.
_FOR_EACH, _ROWS = 16, (50_000, 250_000)
_MOST_CELLS = 20_000_000
_MOST_PAIRS = 45
_TOLERANCE = 0.003
# What a count that was rounded to zero is taken to have been.
_UNSEEN = 0.1


def simulated(network: Network, provenance: Provenance, most: int = _ROWS[1]) -> Rows:
    """Draw the same rows of every column each time."""
    columns = tuple(range(len(network.sizes)))
    largest = max((counts.size for counts in provenance.crosstabs.values()), default=0)
    # Published figures may be of everyone.
    wanted = most if provenance.published else max(round(_FOR_EACH * largest, -3), _ROWS[0])
    size = min(wanted, most, _MOST_CELLS // len(columns))
    return draw(network, columns, no_evidence(int(size)), 0)


def shaped_like(
    rows: Rows, sizes: Sequence[int], counts: Crosstabs, columns: Sequence[int], with_pairs: bool
) -> Rows:
    """Rake rows to a table's margins of some columns, and to the pairs that differ most."""
    if not columns:
        return rows
    targets = [(rows[c].astype(np.intp), counts.margin(c)) for c in columns]

    def difference(pair: tuple[int, int]) -> float:
        held, drawn = counts.pair(*pair) + _UNSEEN, pair_like(rows, sizes, counts, *pair)
        return total_variation(held / held.sum(), with_margins_of(drawn, held / held.sum()))

    pairs = sorted(combinations(columns, 2), key=difference) if with_pairs else []
    for a, b in pairs[-_MOST_PAIRS:]:
        held = counts.pair(a, b)
        cells = counts.classes_of(a)[rows[a]] * held.shape[1] + counts.classes_of(b)[rows[b]]
        targets.insert(0, (cells, held.ravel()))
    floors = ((cells, np.maximum(target, _UNSEEN)) for cells, target in targets)
    constraints = [Constraint(cells, target / target.sum()) for cells, target in floors]
    weights = ipf(np.full(len(rows), 1 / len(rows)), constraints, _TOLERANCE).fitted
    return replace(rows, weights=weights, squares=weights**2)


def pair_like(rows: Rows, sizes: Sequence[int], counts: Crosstabs, a: int, b: int) -> Floats:
    """Return the shares of two columns of the rows, in a table's classes."""
    first, second = counts.classes_of(a), counts.classes_of(b)
    if sizes[a] * sizes[b] <= len(rows):
        found = indicators(first).T @ count(rows, sizes, [a, b]) @ indicators(second)
    else:
        found = np.zeros(counts.pair(a, b).shape)
        np.add.at(found, (first[rows[a]], second[rows[b]]), rows.mass)
    return found / rows.effective_size


def with_margins_of(table: Floats, other: Floats) -> Floats:
    """Keep a table's association, and give it the margins of another."""
    return with_margins(np.maximum(table, 1e-9), other.sum(axis=1), other.sum(axis=0))


def unrelated(table: Floats) -> Floats:
    return np.outer(table.sum(axis=1), table.sum(axis=0))
