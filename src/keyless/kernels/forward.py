"""Drawing columns from their conditionals, parents first.

The records are described in keyless.kernels.records. A random number is a hash of the row's
stream and the column, so it does not depend on the other rows.
"""

import math
from typing import Any

from numpy import uint64

from keyless.kernels.arrays import Codes2, Flags2, Floats1, Floats2, Indices1
from keyless.kernels.jit import inner, kernel
from keyless.kernels.records import Axes, Factors, Nodes

# The share of proposals that ignore the look-ahead, which bounds the harm of a misleading one.
DEFENSIVE = 0.1
# Up to so many, comparing with every level beats a search.
_FEW_LEVELS = 4


@inner
def _hash(stream: int, column: int) -> int:
    """Return 53 random bits, by SplitMix64 in signed arithmetic."""
    bits = stream + (column + 1) * -7046029254386353131
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * -4658895280553007687
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * -7723592293110705685
    return (bits >> 11) & (2**53 - 1)


@inner
def _offset(factor: Any, axes: Any, codes: Any, row: int) -> int:
    at: int = factor.start
    for a in range(factor.first_axis, factor.end_axis - 1):
        axis = axes[uint64(a)]
        at += axis.stride * codes[uint64(axis.column), uint64(row)]
    return at


@inner
def _search(sums: Any, start: int, levels: int, uniform: float) -> int:
    """Return the first level whose running sum exceeds the uniform share of the whole."""
    point, low = uniform * sums[uint64(start + levels - 1)], 0
    while levels > 1:
        half = levels >> 1
        low += half * (sums[uint64(start + low + half - 1)] <= point)
        levels -= half
    return low


@kernel
def complete(
    nodes: Nodes, factors: Factors, axes: Axes, values: Floats1, cumulative: Floats1,
    columns: Indices1, codes: Codes2, streams: Indices1, offsets: Indices1, odds: Floats1,
) -> None:  # fmt: skip
    """Draw the missing cells of `columns`, in that order, given their parents alone.

    Rows go in blocks that fit `offsets` and `odds`. Unsigned indices let the loops vectorise.
    """
    for k in range(len(columns)):
        column = columns[k]
        node = nodes[column]
        levels, plain = node.levels, node.end_term - node.first_term == 1
        lines = 1 if plain else levels + 1
        block = len(offsets) if len(offsets) * lines < len(odds) else len(odds) // lines
        for first in range(0, len(streams), block):
            count = block if first + block < len(streams) else len(streams) - first
            for j in range(0 if plain else count * levels):
                odds[j] = 1.0
            for term in range(node.first_term, node.end_term):
                factor = factors[term]
                start = factor.start
                for j in range(count):
                    offsets[j] = start
                for a in range(factor.first_axis, factor.end_axis - 1):
                    parent, stride = uint64(axes[a].column), axes[a].stride
                    for j in range(count):
                        offsets[j] += stride * codes[parent, uint64(first + j)]
                for level in range(0 if plain else levels):
                    for j in range(count):
                        odds[uint64(level * count + j)] *= values[uint64(offsets[j] + level)]
            if not plain:
                for level in range(1, levels):
                    for j in range(count):
                        odds[uint64(level * count + j)] += odds[uint64((level - 1) * count + j)]
            points = uint64((lines - 1) * count)
            for j in range(count):
                odds[points + uint64(j)] = _hash(streams[uint64(first + j)], column) / 2**53
            if plain and levels > _FEW_LEVELS:
                for j in range(count):
                    offsets[j] = _search(cumulative, offsets[j], levels, odds[j])
            elif plain:
                for j in range(count):
                    odds[j] *= cumulative[uint64(offsets[j] + levels - 1)]
                for j in range(count):
                    line, point, below = uint64(offsets[j]), odds[j], 0
                    for level in range(_FEW_LEVELS - 1):
                        last = level if level < levels else 0
                        below += (level + 1 < levels) & (cumulative[line + uint64(last)] <= point)
                    offsets[j] = below
            else:
                for j in range(count):
                    odds[points + uint64(j)] *= odds[uint64((levels - 1) * count + j)]
                    offsets[j] = 0
                for level in range(levels - 1):
                    for j in range(count):
                        offsets[j] += odds[uint64(level * count + j)] <= odds[points + uint64(j)]
            for j in range(count):
                held = codes[uint64(column), uint64(first + j)]
                codes[uint64(column), uint64(first + j)] = offsets[j] if held < 0 else held


@inner
def _look_ahead(
    nodes: Any, axes: Any, values: Any, guides: Any, codes: Any, kept: Any, row: int, tilts: Any
) -> None:
    """Estimate how likely the evidence at and below each column is at each of its levels.

    A tilt is zero only where the evidence is surely impossible. It is gathered in logarithms.
    """
    for k in range(len(tilts)):
        tilts[k] = 0.0
    for rank in range(len(nodes) - 1):
        column = nodes[rank].upward
        if not kept[column, row]:
            continue
        node, code = nodes[column], codes[column, row]
        levels, own = node.levels, node.first_level
        low, high = (code, code + 1) if 0 <= code < levels else (0, levels)
        top, flat = -1e300, code < 0
        for level in range(low, high):
            flat &= tilts[own + level] == 0
            if code >= levels:
                band = node.bands + (code - levels) * levels
                tilts[own + level] += math.log(values[band + level])
            if tilts[own + level] > top:
                top = tilts[own + level]
        for level in range(low, high):
            gap = tilts[own + level] - top
            tilts[own + level] = math.exp(gap) + (1e-200 if gap > -math.inf else 0.0)
        for a in range(node.first_axis, node.first_axis if flat else node.end_axis):
            axis = axes[a]
            parent = nodes[axis.column]
            if axis.guide >= 0 and not 0 <= codes[axis.column, row] < parent.levels:
                for upper in range(parent.levels):
                    total = 0.0
                    for level in range(low, high):
                        total += guides[axis.guide + upper * levels + level] * tilts[own + level]
                    tilts[parent.first_level + upper] += math.log(total)


@inner
def _stratified(stream: int, column: int, particle: int, bits: int) -> float:
    """Return a uniform number; those of 2**bits particles fall one into each equal stratum."""
    inside: float = _hash(~stream, column) / 2**53
    if not bits:
        return inside
    salt, mask, half = _hash(stream, column), (1 << bits) - 1, (bits + 1) >> 1
    stratum = (particle * (salt | 1) + (salt >> 17)) & mask
    stratum = ((stratum ^ (stratum >> half)) * (salt >> 9 | 1) + (salt >> 35)) & mask
    stratum = ((stratum ^ (stratum >> half)) * (salt >> 27 | 1)) & mask
    uniform: float = ((stratum ^ (stratum >> half)) + inside) * (1 / (mask + 1))
    return uniform


@inner
def _fixed_terms(
    nodes: Any, factors: Any, axes: Any, values: Any, codes: Any, column: int, row: int, odds: Any
) -> int:  # fmt: skip
    """Multiply into `odds` the terms whose parents the row holds, and link up the others."""
    node, varying = nodes[column], -1
    for level in range(node.levels):
        odds[level] = 1.0
    for term in range(node.first_term, node.end_term):
        factor, fixed = factors[term], True
        for a in range(factor.first_axis, factor.end_axis - 1):
            fixed &= 0 <= codes[axes[a].column, row] < nodes[axes[a].column].levels
        if fixed:
            at = _offset(factor, axes, codes, row)
            for level in range(node.levels):
                odds[level] *= values[at + level]
        else:
            factor.next, varying = varying, term
    return varying


@kernel
def propose(
    nodes: Nodes, factors: Factors, axes: Axes, values: Floats1, guides: Floats1, codes: Codes2,
    kept: Flags2, streams: Indices1, bits: int, particles: Codes2, weights: Floats2, tilts: Floats1,
    odds: Floats1,
) -> None:  # fmt: skip
    """Fill in the kept columns of `particles`, which repeat each row of `codes` 2**bits times.

    A row's particles are a Latin hypercube, with extra ones for the rare levels of wanted
    columns. A particle's importance weight is `weights[0]` times the exponential of `weights[1]`.
    `odds` holds four vectors: the fixed terms, all terms, the proposal and its running sums.
    """
    count = len(nodes) - 1
    for row in range(len(streams)):
        _look_ahead(nodes, axes, values, guides, codes, kept, row, tilts)
        for rank in range(count):
            column = nodes[count - 1 - rank].upward
            if not kept[column, row]:
                continue
            node, code = nodes[column], codes[column, row]
            levels, own, known = node.levels, node.first_level, 0 <= code < node.levels
            varying = _fixed_terms(nodes, factors, axes, values, codes, column, row, odds)
            full, total, mass = 0, 0.0, 0.0
            for j in range(1 << bits):
                particle = (row << bits) + j
                if j == 0 or varying >= 0:
                    full, term = 0, varying
                    while term >= 0:
                        at, level = _offset(factors[term], axes, particles, particle), 0
                        while level < levels:
                            entry = odds[uint64(full + level)] * values[uint64(at + level)]
                            odds[uint64(levels + level)] = entry
                            level += 1
                        full, term = levels, factors[term].next
                    total = tilted = mass = 0.0
                    for level in range(levels):
                        total += odds[full + level]
                        tilted += odds[full + level] * tilts[own + level]
                    tilted = (1 - DEFENSIVE) * total / tilted if tilted > 1e-300 else 0.0
                    for level in range(0 if known else levels):
                        tilt = tilts[own + level]
                        share = odds[full + level] * (tilt * tilted + DEFENSIVE * (tilt > 0))
                        share = math.sqrt(share) if node.wanted else share
                        mass += share
                        odds[2 * levels + level], odds[3 * levels + level] = share, mass
                weight = 0.0
                if known:
                    weight = odds[full + code] / total
                elif mass > 0:
                    uniform = _stratified(streams[row], column, j, bits)
                    level = _search(odds, 3 * levels, levels, uniform)
                    particles[column, particle] = level
                    weight = odds[full + level] / odds[2 * levels + level] * mass / total
                    if code >= levels:
                        weight *= values[node.bands + (code - levels) * levels + level]
                else:
                    particles[column, particle] = 0
                weight *= weights[0, particle]
                if 0 < weight < 1e-100:
                    weights[1, particle] += math.log(weight)
                    weight = 1.0
                weights[0, particle] = weight


@kernel
def hypercube(streams: Indices1, column: int, bits: int, out: Floats1) -> None:
    """Give 2**bits particles of each stream their uniform numbers for one column."""
    for row in range(len(streams)):
        stream = streams[row]
        for j in range(1 << bits):
            out[uint64((row << bits) + j)] = _stratified(stream, column, j, bits)
