"""Giving an amount its published mean in each group, by exponential tilting of its levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keyless.codebook import Codebook
from keyless.codebook.cells import cell_text
from keyless.core.network import Network, Term
from keyless.core.published import Published
from keyless.core.rows import Floats, Indices, no_evidence
from keyless.errors import TableError
from keyless.infer.distribution import distribution
from keyless.infer.draws import draw
from keyless.learn.cells import folded
from keyless.learn.population.frame import raked

_ROWS = 40_000
_MOST_STEPS = 50
_LONGEST_STEP = 2
_TOLERANCE = 1e-5
# Of the amount's typical size.
_MOST_GAP = 0.02


def with_means(network: Network, published: Sequence[Published], codebook: Codebook) -> Network:
    """Tilt each amount that has published sums. Its parents stay, and its children follow."""
    for amount in network.order:
        if any(amount in table.means for table in published):
            network = _tilted(network, amount, published, codebook)
    return network


def _tilted(
    network: Network, amount: int, published: Sequence[Published], codebook: Codebook
) -> Network:
    node, column = network.conditionals[amount], codebook.columns[amount]
    tables = [table for table in published if amount in table.means]
    columns = sorted({*node.parents, *(c for table in published for c in table.columns)})
    if amount in network.ancestry(columns):
        raise TableError(
            f"{column.name!r} has published sums, and the population's tables also fix its "
            "distribution. Leave out one or the other."
        )
    rows = raked(draw(network, columns, no_evidence(_ROWS), 0), published)
    parts = column.partition(column.partition().fine_cuts)
    found, into_levels = distribution(network, amount, rows), np.eye(node.width)[parts.levels]
    by_part = found.shares(parts)
    shares, numbered, sums = (
        (by_part * values) @ into_levels for values in (1, parts.moments[0], found.typical(parts))
    )
    typical = np.nan_to_num(column.means)
    size = float(shares.mean(axis=0) @ np.abs(typical)) + 1e-300
    scores = (typical - typical.min()) / (np.ptp(typical) + 1e-300)
    cells = [table.cells_of(rows) for table in tables]
    slopes = [np.zeros(table.shares.size) for table in tables]

    def newton(own: Indices, means: Floats) -> tuple[Floats, Floats]:
        """Return how far each cell's mean is from its target, and the step that closes that."""
        odds = np.exp(np.outer(sum(s[c] for s, c in zip(slopes, cells, strict=True)), scores))
        odds /= (odds * shares).sum(axis=1, keepdims=True)
        excess = odds * (sums - means[own, None] * numbered)
        moving = excess @ scores - excess.sum(axis=1) * ((odds * shares) @ scores)
        gap, rate, mass = (
            np.bincount(own, rows.mass * by, len(means)) for by in (excess.sum(axis=1), moving, 1)
        )
        step = (-gap / np.maximum(rate, 1e-100)).clip(-_LONGEST_STEP, _LONGEST_STEP)
        return np.abs(gap) / (mass + 1e-300) / size, step

    for _ in range(_MOST_STEPS):
        gaps = []
        for table, own, slope in zip(tables, cells, slopes, strict=True):
            gap, step = newton(own, table.means[amount].ravel())
            slope += step
            gaps.append(gap)
        if max(gap.max() for gap in gaps) < _TOLERANCE:
            break
    table, gap = max(zip(tables, gaps, strict=True), key=lambda pair: pair[1].max())
    if gap.max() > _MOST_GAP:
        cell = int(gap.argmax())
        raise TableError(
            f"Table {table.table!r} gives {column.name!r} a mean of "
            f"{table.means[amount].flat[cell]:,.6g} for {cell_text(codebook, table, cell)}, which "
            "the samples' values and any other sums cannot reach. Check that its sums are totals, "
            "in the samples' unit.",
            table=table.table,
        )
    terms = [
        Term(t.columns, np.exp(t.spread(s.reshape(t.shares.shape))[..., None] * scores), "logit")
        for t, s in zip(tables, slopes, strict=True)
    ]
    return network.with_conditional(amount, replace(node, terms=folded([*node.terms, *terms])))
