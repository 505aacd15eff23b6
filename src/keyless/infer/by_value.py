"""Probabilities and draws for rows, where they depend on numbers' exact values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from keyless._util.threads import own_threads, parallel_map
from keyless.core.cases import Cases
from keyless.core.network import Network
from keyless.core.odds import quantile_levels
from keyless.core.partition import Partition
from keyless.core.rows import MISSING, Floats, Indices, Rows, no_evidence
from keyless.infer.designs import Design, Hypercubes, OrthogonalArrays
from keyless.infer.distribution import Distribution
from keyless.infer.evidence import Conditions, Evidence, Flags
from keyless.infer.particles import Particles, every_branch
from keyless.infer.rng import uniforms

# Draws for one row, as powers of two. A row takes more until enough of them count.
_POSTERIOR_BITS, _WIDE_BITS, _WIDE = (4, 6), (3, 6), 16
# By the most variety of a row, in bits, how many more it takes.
_MORE_BITS = {4: 7, 8: 4}
_DRAW_BITS = (5, 7, 9, 11)
_ENOUGH_TO_JUDGE, _ENOUGH_TO_DRAW = 4, 8
# The variance that draws may leave in an expectation, as a part of the variance in the row itself.
_MOST_NOISE = 0.004
_JOINT_DRAWS = 2**14
_AT_ONCE, _CELLS_TO_A_FIGURE = 2**19, 32


def draw_by_value(
    network: Network,
    columns: Sequence[int],
    rows: Rows,
    streams: Indices,
    conditions: Conditions | None = None,
) -> Rows:
    """Draw some columns, in the order given, for each row; MISSING if the row is impossible."""
    rows, is_possible = _upstream(network, columns, rows, streams, conditions or {})
    evidence = Evidence.of(network, columns, rows)
    drawn = _blank(network, columns, len(rows))

    def draw(index: Indices) -> None:
        design = Hypercubes(streams[index], 0)
        particles = Particles(network, evidence.take(index), design, wanted=columns)
        _keep(drawn, index, particles, np.zeros(len(index), np.int64))

    parallel_map(draw, _runs(np.flatnonzero(is_possible), 32))
    return drawn


def _upstream(
    network: Network, columns: Sequence[int], rows: Rows, streams: Indices, conditions: Conditions
) -> tuple[Rows, Flags]:
    """Draw the cells that bear on some columns and have evidence at or below them.

    Also mark the rows that this has not shown to be impossible.
    """
    evidence = Evidence.of(network, columns, rows, conditions, is_upstream=True)
    is_open = evidence.any_drawn()
    if not is_open.any():
        return rows, ~is_open
    filled = _blank(network, sorted({*rows.columns, *evidence.drawn}), len(rows))
    for column in rows.columns:
        filled[column][:] = rows[column]
        if column in rows.values and column in filled.values:
            filled.values[column][:] = rows.values[column]
    is_possible = np.ones(len(rows), bool)

    def draw(index: Indices, bits: int) -> Flags:
        design = Hypercubes(streams[index], bits)
        particles = Particles(network, evidence.take(index), design, wanted=())
        weights = particles.relative()
        _keep(filled, index, particles, quantile_levels(weights, uniforms(2, streams[index]))[0])
        is_possible[index] = weights.any(axis=1)
        return np.asarray(is_possible[index] & ((weights**2).sum(axis=1) <= 1 / _ENOUGH_TO_DRAW))

    is_uncertain = evidence.uncertain(network)
    _until_enough(draw, is_open & ~is_uncertain, [0], 32)
    _until_enough(draw, is_open & is_uncertain, _DRAW_BITS, _width(evidence, 2))
    return replace(filled, bands=rows.bands), is_possible


def _blank(network: Network, columns: Sequence[int], count: int) -> Rows:
    values = {column: np.full(count, np.nan) for column in columns if column in network.scales}
    return Rows(tuple(columns), np.full((len(columns), count), MISSING, np.int16), values=values)


def _keep(rows: Rows, index: Indices, particles: Particles, draws: Indices) -> None:
    """Write one draw of each possible row into its place."""
    is_possible = particles.weights.any(axis=(1, 2))
    own = slice(None) if is_possible.all() else is_possible
    for place, column in enumerate(rows.columns):
        codes, values = particles.chosen(column, draws)
        rows.codes[place][index[own]] = codes[own]
        if values is not None and column in rows.values:
            rows.values[column][index[own]] = values[own]


def posterior_by_value(
    network: Network,
    targets: Mapping[int, Partition],
    rows: Rows,
    bits: Sequence[int] = (),
) -> tuple[Floats, Floats]:
    """Return (rows, *parts): each row's probabilities of some columns that it does not hold.

    Also return each row's total of a lone target's number, over the parts that have one. `bits`
    replaces the usual numbers of draws.
    """
    evidence = Evidence.of(network, targets, rows)
    streams, variety = evidence.fingerprints(network)
    streams, examples, inverse = np.unique(streams, return_index=True, return_inverse=True)
    evidence, shape = evidence.take(examples), [len(partition) for partition in targets.values()]
    tables, totals = np.empty((len(examples), prod(shape))), np.zeros(len(examples))
    is_simulated = evidence.any_drawn(but=targets)
    # A number that bears on another target takes several values in each of its parts.
    is_simulated |= len(targets) > 1 and not network.scales.keys().isdisjoint(targets)

    def tabulate(index: Indices, own_bits: int) -> Flags:
        design = Hypercubes(streams[index], own_bits)
        weights, totals[index] = _posterior(network, evidence.take(index), design, targets)
        tables[index] = found = weights.sum(axis=2)
        by_draw = weights.sum(axis=1)
        weights -= found[:, :, None] * by_draw[:, None]
        noise = (np.einsum("rcd,rcd->rc", weights, weights) / (found + 1e-3)).sum(axis=1)
        is_spread = (by_draw**2).sum(axis=1) <= 1 / _ENOUGH_TO_JUDGE
        return np.asarray(found.any(axis=1) & is_spread & (noise <= _MOST_NOISE))

    width = _width(evidence, prod(shape))
    _until_enough(tabulate, ~is_simulated, [0], max(width, 16))
    if not bits:
        # Rows that say little are much alike, so their errors do not average out, and few differ.
        bits = _WIDE_BITS if prod(shape) > _WIDE else _POSTERIOR_BITS
        for most, more in _MORE_BITS.items():
            is_plain = is_simulated & (variety[examples] <= most)
            _until_enough(tabulate, is_plain, [bits[0] + more], width)
            is_simulated &= ~is_plain
    _until_enough(tabulate, is_simulated, bits, width)
    return tables[inverse].reshape(len(rows), *shape), totals[inverse]


def joint_by_value(
    network: Network, targets: Sequence[int], likelihoods: Mapping[int, Floats]
) -> tuple[Floats, float]:
    """Return the shares of some columns' levels, and the number of draws that they are worth."""
    conditions = {column: (network.partition(column), met) for column, met in likelihoods.items()}
    evidence = Evidence.of(network, {*targets, *conditions}, no_evidence(1), conditions)
    shape = [network.sizes[column] for column in targets]
    draws = max(64, min(_JOINT_DRAWS, _AT_ONCE // 2 // prod(shape)))
    design = OrthogonalArrays.of(network.order, draws)
    (weights,), _ = _posterior(
        network, evidence, design, {c: network.partition(c) for c in targets}
    )
    by_draw = weights.sum(axis=0)
    return weights.sum(axis=1).reshape(shape), 1 / max(by_draw @ by_draw, 1 / design.draws)


def _posterior(
    network: Network, evidence: Evidence, design: Design, targets: Mapping[int, Partition]
) -> tuple[Floats, Floats]:
    """Return (rows, cells of the targets, draws) weights, and the totals of a lone number.

    A row's weights sum to 1, or to 0 if it is impossible. The widest target on which nothing
    depends needs no branches, as its shares serve as they are.
    """
    used = [c for c, drawn in evidence.drawn.items() if drawn.any() or evidence.weighed[c].any()]
    leaves = set(targets).difference(*(network.conditionals[c].parents for c in used))
    last = max(leaves, key=lambda column: (len(targets[column]), column), default=None)
    branched = {column: parts for column, parts in targets.items() if column != last}
    evidence = replace(evidence, drawn={c: evidence.drawn[c] for c in used if c != last})
    smooth = [c for c, parts in branched.items() if parts.is_cut and _is_smooth(network, c)]
    smooth *= len(targets) == 1
    particles = Particles(network, evidence, design, every_branch(branched), smooth, targets)
    weights, (count, _, draws) = particles.weights, particles.weights.shape
    totals = np.zeros(count)
    if last is not None:
        partition = targets[last]
        weights = np.empty((count, weights.shape[1], len(partition), draws))

        def add(cases: Cases, found: Distribution) -> None:
            rows, shares = slice(cases.index[0], cases.index[-1] + 1), found.by_part(partition)
            if restriction := evidence.restrictions.get(last):
                shares *= restriction.likelihoods[0][:, None]
            earlier = particles.weights[rows]
            weights[rows] = earlier[:, :, None] * np.moveaxis(particles.spread(shares, cases), 0, 2)
            if partition.numbers and not branched:
                means = particles.spread((shares * found.typical(partition).T).sum(axis=0), cases)
                totals[rows] = (earlier * means).sum(axis=(1, 2))

        particles.each_distribution(last, add)
        place, shape = list(targets).index(last), [*map(len, branched.values()), len(partition)]
        weights = np.moveaxis(weights.reshape(count, *shape, draws), -2, 1 + place)
    elif len(targets) == 1 and particles.means is not None:
        totals = (weights * particles.means).sum(axis=(1, 2))
    weights = weights.reshape(count, -1, draws)
    scale = 1 / (weights.sum(axis=(1, 2)) + 1e-300)
    weights *= scale[:, None, None]
    return weights, totals * scale


def _is_smooth(network: Network, column: int) -> bool:
    """Whether a column is a number that no relation, atom or anchor holds, so that its children
    change little across one of its fine parts."""
    regressions = [node.regression for node in network.conditionals if node.regression]
    forms = [*network.relations, *(form for r in regressions for form in r.atoms)]
    forms += (anchor.form for regression in regressions for anchor in regression.anchors)
    return column in network.scales and not any(column in form.columns for form in forms)


def _width(evidence: Evidence, figures: int) -> int:
    """Count a particle's cells towards its figures, since a wide table has so many."""
    return figures + len(evidence.drawn) // _CELLS_TO_A_FIGURE


def _until_enough(
    attempt: Callable[[Indices, int], Flags], rows: Flags, bits: Sequence[int], width: int
) -> None:
    """Try some rows with ever more draws, until an attempt marks them as done."""
    waiting = np.flatnonzero(rows)
    for own in bits:
        runs = _runs(waiting, width << own)
        done = parallel_map(lambda index: attempt(index, own), runs)  # noqa: B023
        waiting = waiting[~np.concatenate([rows[:0], *done])]


def _runs(index: Indices, width: int) -> list[Indices]:
    """Cut rows into even runs that fit in memory, given the figures that each row takes."""
    count = -(-len(index) * width // _AT_ONCE)
    count += -count % own_threads() * (count > 1)
    return np.array_split(index, min(count, len(index))) if count else []
