"""Design effects from a table's clusters or replicate weights."""

from collections.abc import Iterator, Sequence

import numpy as np

from keyless.core.rows import Floats, Rows

_MOST_GROUPS = 1000
_LEVELS_USED = 3


def design_effects(rows: Rows, sizes: Sequence[int]) -> Floats | None:
    """Return (columns, columns) ratios of the design's variance to that of independent rows.

    Margins are on the diagonal and associations off it, each over the commonest levels.
    """
    if rows.clusters is None and rows.replicates is None:
        return None
    features, owners = _features(rows, sizes)
    shares = rows.mass / rows.effective_size
    means = (features.T * shares) @ features
    squares = rows.mass_squares / rows.effective_size**2
    first, second = ((f.T * squares) @ f for f in (features, features**2))
    independent = second - 2 * means * first + means**2 * squares.sum()
    designed, pieces = np.zeros_like(means), 0
    for deviation in _deviations(rows, features, shares, means):
        designed += deviation**2
        pieces += 1
    freedom = max(pieces - 1, 1)
    designed *= pieces / freedom if rows.replicates is None else rows.replicate_scale
    # Student's t for few clusters, as a factor on the variance.
    designed *= (1 + 1.21 / freedom + 1.44 / freedom**2 + 1.3 / freedom**3) ** 2
    by_column = np.eye(len(rows.columns) + 1)[owners]
    totals = [by_column.T @ variances @ by_column for variances in (designed, independent)]
    ratios = (totals[0] + 1e-300) / (totals[1] + 1e-300)
    effects = ratios[:-1, :-1].copy()
    np.fill_diagonal(effects, ratios[-1, :-1])
    return np.asarray(np.maximum(effects, 0.05))


def _features(rows: Rows, sizes: Sequence[int]) -> tuple[Floats, list[int]]:
    """Return centred indicators, zero where a cell is missing, then ones; and each one's column."""
    features, owners = [], []
    for place, (column, codes) in enumerate(zip(rows.columns, rows.codes, strict=True)):
        held = np.bincount(codes + 1, rows.mass, sizes[column] + 1)[1:]
        for level in np.argsort(-held.round(6), kind="stable")[:_LEVELS_USED]:
            features.append(((codes == level) - held[level] / held.sum()) * (codes >= 0))
            owners.append(place)
    return np.column_stack([*features, np.ones(len(rows))]), [*owners, len(rows.columns)]


def _deviations(rows: Rows, features: Floats, shares: Floats, means: Floats) -> Iterator[Floats]:
    """Yield how each replicate, or each cluster, moves the features' mean products."""
    if rows.replicates is not None:
        for weights in rows.replicates:
            yield (features.T * (weights / weights.sum())) @ features - means
    elif rows.clusters is not None:
        # Random unions of clusters are clusters too.
        groups = np.random.default_rng(0).permutation(rows.clusters.max() + 1) % _MOST_GROUPS
        order = np.argsort(groups[rows.clusters], kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(groups[rows.clusters][order])) + 1):
            part = features[members]
            yield (part.T * shares[members]) @ part - means * shares[members].sum()
