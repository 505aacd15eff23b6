"""What published tables take out of an answer's sampling variance.

The variance of a calibrated figure is that of its influence's residual, after regression on the
published cells (Deville and Särndal, JASA 87, 1992).
"""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.published import Published
from keyless.core.rows import Floats
from keyless.infer.joint import joint
from keyless.query.estimand import Influence
from keyless.query.kept import kept
from keyless.query.question import Question
from keyless.query.tabulation import Tabulation
from keyless.query.uncertainty.cells import MatchingCells

# A tie that no table shows is as unsure as so many rows would leave it: a correlation of ±0.28.
ASSUMED_SIZE = 50

_MOST_SWEEPS = 50
_TOLERANCE = 1e-4


def published_in(provenance: Provenance, question: Question) -> Published | None:
    """Return a table without sampling error that gives the answer as it stands, if one does."""
    exact = (table for table in provenance.published if table.size is None)
    return next((t for t in exact if provenance.calibrated and gives(t, question)), None)


def gives(table: Published, question: Question) -> bool:
    """Whether a question asks only for sums of a table's cells, or of its amounts in them."""
    amounts = set(question.amounts)
    if not amounts <= table.means.keys() or not question.columns - amounts <= set(table.columns):
        return False
    if amounts & question.axes.keys():
        return False
    for column in question.columns:
        parts = question.partitions[column]
        met = question.evidence.get(column, np.ones(len(parts)))
        if column in amounts:
            if not (met >= parts.moments[0]).all():
                return False
            continue
        told = [met[:, None]]
        if axis := question.axes.get(column):
            told.append(np.eye(len(parts)) if axis.members is None else axis.members)
        classes = table.classes_of(column)[parts.levels]
        kinds = np.column_stack([classes, *told])[parts.shares > 0]
        if len(np.unique(kinds, axis=0)) > len(np.unique(kinds[:, 0])):
            return False
    return True


def variance_left(
    cells: MatchingCells,
    sides: Sequence[Tabulation],
    provenance: Provenance,
    influence: Influence,
    centre: Floats,
    variance: Floats,
    inflated: Floats,
) -> Floats:
    """Return what calibration leaves of the variance between the population's cells.

    `variance` is that of a simple random sample, and `inflated` that of the rows as weighted.
    What a reference survey's margins explain comes back, with that survey's sampling error.
    """
    tables, chance = provenance.published, cells.chance(sides)

    def covariances(table: Published) -> Floats:
        own = table.cells([cells.levels(column) for column in table.columns]), table.shares.size
        sums = influence.mean(lambda t: cells.total(t, *(side(t) for side in sides), apart=own))
        return np.asarray(sums / chance - table.shares.reshape(-1, *[1] * (sums.ndim - 1)) * centre)

    found = {table: covariances(table) for table in tables}

    def explained(some: Sequence[Published]) -> Floats:
        part = _explained(cells.network, {table: found[table] for table in some})
        return np.minimum(part / (variance + 1e-300), 1)

    by_all, exact = explained(tables), [table for table in tables if table.size is None]
    if len(exact) == len(tables):
        return np.asarray(inflated * (1 - by_all))
    size = min(table.size for table in tables if table.size is not None)
    surveyed = variance * (by_all - explained(exact)).clip(0) * provenance.origins[0].size / size
    return np.asarray(inflated * (1 - by_all) + surveyed)


def _explained(network: Network, covariances: dict[Published, Floats]) -> Floats:
    """Return the variance of the regression on some tables' cells, by backfitting."""
    slopes = {table: np.zeros(found.shape) for table, found in covariances.items()}
    crossed = kept(network, "crossed", dict[tuple[Published, Published], Floats])
    for pair in permutations(slopes, 2):
        if pair not in crossed:
            crossed[pair] = _crossed(network, *pair)
    total = np.zeros(1)
    for _ in range(_MOST_SWEEPS):
        for table, found in covariances.items():
            others = (other for other in slopes if other is not table)
            left = found - sum(np.tensordot(crossed[table, o], slopes[o], 1) for o in others)
            shares = table.shares.reshape(-1, *[1] * (found.ndim - 1))
            slopes[table] = left * (shares > 1e-10) / (shares + 1e-300)
        before = total
        total = sum(
            ((covariances[t] * slopes[t]).sum(0, keepdims=True) for t in slopes), np.zeros(1)
        )
        if (np.abs(total - before) <= _TOLERANCE * np.abs(total) + 1e-300).all():
            break
    return total.clip(0)


def _crossed(network: Network, first: Published, second: Published) -> Floats:
    """Return the population's share in each pair of two tables' cells."""
    columns = sorted({*first.columns, *second.columns})
    shares = joint(network, columns, {}).shares
    levels = dict(zip(columns, np.ix_(*map(np.arange, shares.shape)), strict=True))
    one, other = (table.cells([levels[c] for c in table.columns]) for table in (first, second))
    size = first.shares.size * second.shares.size
    found = np.bincount((one * second.shares.size + other).ravel(), shares.ravel(), size)
    return np.asarray(found.reshape(first.shares.size, -1), float)
