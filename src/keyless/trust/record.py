"""Measuring, at the time of the fit, what the ranges will need to know about each table."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from keyless.core.network import Network
from keyless.core.provenance import Gap, Origin
from keyless.core.rows import Floats, Rows
from keyless.infer.joint import joint
from keyless.learn.counts import count
from keyless.learn.distinct import Views
from keyless.learn.layout import Block
from keyless.learn.profiles import MOST_LEVELS, Moments, narrow
from keyless.trust.design import design_effects

# So many rows would have been seen, were their absence not in the design.
_ROWS_MISSED = 5
_RAKING_SWEEPS = 4


def origins(
    network: Network,
    blocks: Mapping[Block, Views],
    tables: Mapping[str, Rows],
    smoothing: float | None,
) -> tuple[Origin, ...]:
    """Describe each block from its complete rows and from its tables as they were read."""
    sizes = network.sizes
    shared = {column for block in blocks for column in block.given}
    margins = {column: joint(network, [column], {}).shares for column in shared}
    described = []
    for block, views in blocks.items():
        owner = tables[block.tables[0]]
        sources = [tables[name] for name in block.tables]
        size, inflation = _noise(views, sizes, {c: margins[c] for c in block.given})
        answered = _answered(block, sources)
        gaps = [*_unseen(block, views.rows, sizes, margins), *_unasked(answered, sources, sizes)]
        if smoothing == 0:
            gaps += _empty(block, views.rows, network)
        design = design_effects(owner.select(views.rows.columns), sizes)
        hidden = _hidden(views, sizes, block, shared) if len(blocks) > 1 else {}
        described.append(
            Origin(
                block.tables, block.columns, block.given, size, inflation, answered, design, hidden,
                tuple(gaps),
            )
        )  # fmt: skip
    return tuple(described)


def _noise(
    views: Views, sizes: Sequence[int], margins: Mapping[int, Floats]
) -> tuple[float, dict[int, Floats]]:
    """Rake the rows to the population, and model their weights as a product over columns."""
    if not margins and (views.rows.weights is None or views.rows.squares is views.rows.weights):
        return views.rows.effective_size, {}
    rows = views.sample
    columns = [column for column in rows.columns if sizes[column] <= MOST_LEVELS]
    codes = {column: rows[column].astype(np.intp) for column in columns}

    def raked(mass: Floats, targets: Mapping[int, Floats]) -> tuple[Floats, dict[int, Floats]]:
        factors = {column: np.ones(sizes[column]) for column in targets}
        for column in list(targets) * _RAKING_SWEEPS:
            held = np.bincount(codes[column], mass, sizes[column])
            ratio = np.divide(targets[column], held, out=np.ones(len(held)), where=held > 0)
            factors[column] *= ratio
            mass = mass * ratio[codes[column]]
        return mass, factors

    shares = rows.mass / rows.effective_size
    moved, _ = raked(shares, {c: margins[c] for c in columns if c in margins})
    moved /= moved.sum()
    assert rows.weights is not None and rows.squares is not None
    # What one observation of each row weighs, once the weights sum to 1.
    unit = rows.squares / rows.weights * (moved / shares)
    unit /= shares @ (rows.squares / rows.weights) * views.rows.effective_size
    variance = float(moved @ unit)
    spread = moved * unit / variance
    _, factors = raked(moved, {c: np.bincount(codes[c], spread, sizes[c]) for c in columns})
    return 1 / variance, factors


def _answered(block: Block, sources: Sequence[Rows]) -> dict[int, float]:
    total = sum(rows.effective_size for rows in sources)
    return {
        column: sum(float(rows.mass @ (rows[column] >= 0)) for rows in sources) / total
        for column in block.columns
        if any(rows[column].min() < 0 for rows in sources)
    }


def _unseen(
    block: Block, rows: Rows, sizes: Sequence[int], margins: Mapping[int, Floats]
) -> Iterator[Gap]:
    """Levels of a given column that the rows lack. Among very many, some are bound to be."""
    for column in block.given:
        unseen = count(rows, sizes, [column]) == 0
        if sizes[column] > MOST_LEVELS:
            due = margins[column] * rows.effective_size
            if margins[column][unseen].sum() < margins[column] @ np.exp(-due) + 0.05:
                unseen &= due > _ROWS_MISSED + np.log(sizes[column])
        if unseen.any():
            yield Gap(block.columns, (column,), 1.0 - unseen)


def _unasked(
    answered: Mapping[int, float], sources: Sequence[Rows], sizes: Sequence[int]
) -> Iterator[Gap]:
    """For each incomplete column, the levels of another at which nobody answered it."""
    common = set.intersection(*(set(rows.columns) for rows in sources))
    for child, share in answered.items():
        found = []
        for column in narrow(sorted(common - {child}), sizes, 10**6):
            held, asked = np.zeros((2, sizes[column]))
            for rows in sources:
                bands = rows.bands.get(column, np.empty((0, sizes[column])))
                levels = np.vstack([np.zeros(sizes[column]), np.eye(sizes[column]), bands])
                held += np.bincount(rows[column] + 1, rows.mass, len(levels)) @ levels
                answers = rows.mass * (rows[child] >= 0)
                asked += np.bincount(rows[column] + 1, answers, len(levels)) @ levels
            skipped = (asked == 0) & (held * share > _ROWS_MISSED)
            if skipped.any():
                found.append((round(held[skipped].sum(), 6), -column, 1.0 - skipped))
        if found:
            _, column, known = max(found, key=lambda gap: gap[:2])
            yield Gap((child,), (-column,), known)


def _empty(block: Block, rows: Rows, network: Network) -> Iterator[Gap]:
    """Combinations of shared parents with no rows, where maximum likelihood says nothing."""
    for child in block.columns:
        parents = tuple(p for p in network.conditionals[child].parents if p in block.given)
        if len(parents) > 1 and not (seen := count(rows, network.sizes, parents) > 0).all():
            yield Gap((child,), parents, 1.0 * seen)


def _hidden(
    views: Views, sizes: Sequence[int], block: Block, shared: set[int]
) -> dict[int, Floats]:
    """Measure how each column goes with the table's other own ones, given the shared."""
    own = narrow((c for c in block.columns if c not in shared), sizes, 1500)
    given = narrow((c for c in views.rows.columns if c in shared), sizes, 500)
    if len(own) < 2:
        return {}
    moments = Moments.of(views.sample, sizes, [*given, *own]).given(given)
    variances = np.maximum(moments.covariance.diagonal(), 0) + 1e-9
    found = {}
    for column in own:
        place, others = moments.places[column], moments.index(c for c in own if c != column)
        rank = np.cumsum(moments.means[place]) - moments.means[place] / 2
        features = np.vstack([np.eye(sizes[column]), rank])
        spread = ((features @ moments.covariance[place, place]) * features).sum(axis=1)
        squares = (features @ moments.covariance[place, others]) ** 2 / variances[others]
        weights = np.sqrt(variances[others])
        found[column] = np.sqrt(squares @ weights / weights.sum() / (np.maximum(spread, 0) + 1e-9))
    return found
