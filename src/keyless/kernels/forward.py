"""Drawing columns from their conditionals, parents first.

The records are described in keyless.infer.packed. A random number is a hash of the row's
stream and the column, so it does not depend on the other rows.
"""

import math
from typing import Any

from keyless.kernels.jit import inner, kernel

# The share of proposals that ignore the look-ahead, which bounds the harm of a misleading one.
DEFENSIVE = 0.1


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
        axis = axes[a]
        at += axis.stride * codes[axis.column, row]
    return at


@inner
def _search(cumulative: Any, start: int, levels: int, uniform: float) -> int:
    """Return the first level whose running sum exceeds the uniform share of the whole."""
    point, low = uniform * cumulative[start + levels - 1], start
    while levels > 1:
        half = levels >> 1
        low += half * (cumulative[low + half - 1] <= point)
        levels -= half
    return low - start


@kernel
def complete(
    nodes: Any, factors: Any, axes: Any, values: Any, cumulative: Any, columns: Any, codes: Any,
    streams: Any, odds: Any,
) -> None:  # fmt: skip
    """Draw the missing cells of `columns`, in that order, given their parents alone."""
    for k in range(len(columns)):
        column = columns[k]
        node = nodes[column]
        levels, first, end = node.levels, node.first_term, node.end_term
        for row in range(len(streams)):
            if codes[column, row] >= 0:
                continue
            uniform = _hash(streams[row], column) / 2**53
            at = _offset(factors[first], axes, codes, row)
            if end - first == 1:
                codes[column, row] = _search(cumulative, at, levels, uniform)
                continue
            for term in range(first + 1, end):
                other = _offset(factors[term], axes, codes, row)
                level, total = 0, 0.0
                while level < levels:
                    earlier = values[at + level] if term == first + 1 else odds[level]
                    entry = earlier * values[other + level]
                    total += entry
                    odds[level] = total if term == end - 1 else entry
                    level += 1
            codes[column, row] = _search(odds, levels * 0, levels, uniform)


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
                tilts[own + level] += math.log(
                    values[node.bands + (code - levels) * levels + level]
                )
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


@kernel
def propose(
    nodes: Any, factors: Any, axes: Any, values: Any, guides: Any, codes: Any, kept: Any,
    streams: Any, bits: int, particles: Any, weights: Any, tilts: Any, odds: Any,
) -> None:  # fmt: skip
    """Fill in the kept columns of `particles`, which repeat each row of `codes` 2**bits times.

    A row's particles are a Latin hypercube. The importance weight of one is the product of
    its entry in `weights[0]` and the exponential of its entry in `weights[1]`.
    """
    count, mask, half = len(nodes) - 1, (1 << bits) - 1, (bits + 1) >> 1
    for row in range(len(streams)):
        _look_ahead(nodes, axes, values, guides, codes, kept, row, tilts)
        for rank in range(count):
            column = nodes[count - 1 - rank].upward
            if not kept[column, row]:
                continue
            node, code = nodes[column], codes[column, row]
            levels, own = node.levels, node.first_level
            salt, shift = _hash(streams[row], column), _hash(~streams[row], column) / 2**53
            # odds holds the product of the fixed terms, of all terms, and the running sums.
            full, running = levels, 2 * levels
            for level in range(levels):
                odds[level] = 1.0
            varying = -1
            for term in range(node.first_term, node.end_term):
                factor, fixed = factors[term], True
                for a in range(factor.first_axis, factor.end_axis - 1):
                    fixed &= 0 <= codes[axes[a].column, row] < nodes[axes[a].column].levels
                if fixed:
                    at = _offset(factor, axes, codes, row)
                    for level in range(levels):
                        odds[level] *= values[at + level]
                else:
                    factor.next = varying
                    varying = term
            total = tilted = 0.0
            for j in range(mask + 1):
                particle = (row << bits) + j
                if j == 0 or varying >= 0:
                    full, term = 0, varying
                    while term >= 0:
                        at, level = _offset(factors[term], axes, particles, particle), 0
                        while level < levels:
                            odds[levels + level] = odds[full + level] * values[at + level]
                            level += 1
                        full, term = levels, factors[term].next
                    total = tilted = 0.0
                    for level in range(levels):
                        total += odds[full + level]
                        tilted += odds[full + level] * tilts[own + level]
                    tilted = (1 - DEFENSIVE) / tilted if tilted > 1e-300 else 0.0
                    if not 0 <= code < levels:
                        mass = 0.0
                        for level in range(levels):
                            tilt = tilts[own + level]
                            if tilt > 0:
                                mass += odds[full + level] * (tilt * tilted + DEFENSIVE / total)
                            odds[running + level] = mass
                if 0 <= code < levels:
                    weight = odds[full + code] / total
                else:
                    stratum = (j * (salt | 1) + (salt >> 17)) & mask
                    stratum = (
                        (stratum ^ (stratum >> half)) * (salt >> 9 | 1) + (salt >> 35)
                    ) & mask
                    stratum = ((stratum ^ (stratum >> half)) * (salt >> 27 | 1)) & mask
                    uniform = ((stratum ^ (stratum >> half)) + shift) / (mask + 1)
                    level = _search(odds, running, levels, uniform)
                    particles[column, particle] = level
                    weight = odds[running + levels - 1]
                    weight /= tilts[own + level] * tilted * total + DEFENSIVE
                    if code >= levels:
                        weight *= values[node.bands + (code - levels) * levels + level]
                weight *= weights[0, particle]
                if 0 < weight < 1e-100:
                    weights[1, particle] += math.log(weight)
                    weight = 1.0
                weights[0, particle] = weight
