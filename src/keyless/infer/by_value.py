"""Probabilities and draws for rows, where they depend on numbers' exact values."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from keyless._util.threads import parallel_map
from keyless.core.network import Network
from keyless.core.odds import quantile_levels, row_sums
from keyless.core.partition import Partition
from keyless.core.rows import MISSING, Floats, Indices, Rows, no_evidence
from keyless.infer.duplicates import fingerprints
from keyless.infer.particles import Conditions, Evidence, Particles
from keyless.infer.rng import uniforms

# Particles for one row, as powers of two. A draw takes more until enough of them count.
_POSTERIOR_BITS = 6
_DRAW_BITS = (5, 7, 9, 11)
_ENOUGH = 8
_AT_ONCE = 2**15


def draw_by_value(
    network: Network,
    columns: Sequence[int],
    rows: Rows,
    streams: Indices,
    conditions: Conditions | None = None,
) -> Rows:
    """Draw some columns, in the order given, for each row; MISSING if the row is impossible."""
    evidence = Evidence.of(network, columns, rows, conditions)
    codes = np.full((len(columns), len(rows)), MISSING, np.int16)
    values = {column: np.full(len(rows), np.nan) for column in columns if column in network.scales}

    def draw(index: Indices, bits: int) -> Indices:
        """Return the rows for which too few particles counted."""
        particles = Particles(network, evidence.take(index), streams[index], bits).run()
        weights = particles.weights()
        is_possible = weights.any(axis=1)
        chosen = np.arange(len(index)) << bits
        if bits:
            chosen += quantile_levels(weights, uniforms(2, streams[index]))[0]
        found = particles.rows(columns, chosen[is_possible])
        for place, column in enumerate(columns):
            codes[place, index[is_possible]] = found[column]
            if column in values:
                values[column][index[is_possible]] = found.values[column]
        return np.asarray(index[~is_possible | ((weights**2).sum(axis=1) > 1 / _ENOUGH)])

    is_uncertain = evidence.uncertain(network)
    parallel_map(lambda index: draw(index, 0), _runs(np.flatnonzero(~is_uncertain), 1))
    waiting = np.flatnonzero(is_uncertain)
    for bits in _DRAW_BITS:
        runs = [(index, bits) for index in _runs(waiting, 1 << bits)]
        waiting = np.concatenate([waiting[:0], *parallel_map(lambda run: draw(*run), runs)])
    return Rows(tuple(columns), codes, values=values)


def posterior_by_value(
    network: Network, targets: Mapping[int, Partition], rows: Rows, bits: int = _POSTERIOR_BITS
) -> tuple[Floats, Floats]:
    """Return (rows, *parts): each row's probabilities of some columns that it does not hold.

    Also return each row's total of a lone target's number, over the parts that have one.
    """
    evidence = Evidence.of(network, targets, rows)
    shape = [len(partition) for partition in targets.values()]
    tables, streams = np.empty((len(rows), *shape)), fingerprints(rows.codes)
    nobody, totals = np.zeros(len(rows), bool), np.zeros(len(rows))
    is_simulated = np.any([nobody, *(f for c, f in evidence.drawn.items() if c not in targets)], 0)
    has_below = any(flags.any() for flags in evidence.weighed.values())
    # A number that bears on another target takes several values in each of its parts.
    is_simulated |= len(targets) > 1 and not network.scales.keys().isdisjoint(targets)
    branches = prod(shape) // (1 if has_below else max(shape))

    def tabulate(run: tuple[Indices, int]) -> None:
        index, own_bits = run
        particles = Particles(network, evidence.take(index), streams[index], own_bits)
        tables[index] = particles.run(targets, complete=False).table(targets)
        if len(targets) == 1 and len(particles.typical):
            totals[index] = row_sums(
                particles.weights() * particles.typical.reshape(len(index), -1)
            )

    runs = [
        (index, own_bits)
        for flags, own_bits in ((~is_simulated, 0), (is_simulated, bits))
        for index in _runs(np.flatnonzero(flags), max(branches, prod(shape) // 32) << own_bits)
    ]
    parallel_map(tabulate, runs)
    return tables, totals


def joint_by_value(
    network: Network, targets: Sequence[int], likelihoods: Mapping[int, Floats]
) -> tuple[Floats, float]:
    """Return the shares of some columns' levels, and the number of draws that they are worth."""
    conditions = {column: (network.partition(column), met) for column, met in likelihoods.items()}
    evidence = Evidence.of(network, {*targets, *conditions}, no_evidence(1), conditions)
    branches = prod(network.sizes[column] for column in targets)
    bits = max(_POSTERIOR_BITS, min(_AT_ONCE // 2, 8 * _AT_ONCE // branches).bit_length() - 1)
    particles = Particles(network, evidence, np.zeros(1, np.int64), bits)
    particles.run({column: network.partition(column) for column in targets}, complete=False)
    weights = particles.weights().reshape(1 << bits, -1).sum(axis=1)
    return particles.table(targets)[0], 1 / max(weights @ weights, 2.0**-bits)


def _runs(index: Indices, particles: int) -> list[Indices]:
    length = max(1, _AT_ONCE // particles)
    return [index[start : start + length] for start in range(0, len(index), length)]
