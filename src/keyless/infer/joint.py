"""The joint distribution of some columns, given evidence."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from keyless.core.network import Network
from keyless.core.rows import MISSING, Codes, Floats
from keyless.infer.by_value import joint_by_value
from keyless.infer.exact import add_tables, fits, table_shape
from keyless.infer.importance import Sampler, too_large_to_sum
from keyless.infer.packed import Packed, packed
from keyless.infer.rng import streams
from keyless.kernels.eliminate import TOO_DEAR

# Multiplications that an exact answer may take. Plain networks are held to it for longer,
# because they come from other tools and their users expect those tools' answers.
_BUDGET = 1.5e8
_PLAIN_BUDGET = 2e10
_QUICK_BUDGET = 5e6
# Particles come in independent groups, whose scatter shows the Monte Carlo error.
_GROUPS = 16
_PARTICLES = 8192
_MOST_PARTICLES = 2**19
_MOST_WORK = 1e9
# Summing a target out revisits each of its children for every particle.
_MOST_CHILDREN = 4
_WHOLE = np.ones(1)


class Joint(NamedTuple):
    """A table of shares.

    Attributes:
        shares: (*target sizes), summing to 1, or all zero when the evidence is impossible.
        draws: 0 when exact. Else how many independent draws would be as precise, so that the
            Monte Carlo variance of a share p is about p (1 - p) / draws.
    """

    shares: Floats
    draws: float


def joint(
    network: Network,
    targets: Sequence[int],
    evidence: Mapping[int, Floats],
    *,
    effort: float | None = None,
) -> Joint:
    """Return P(targets | evidence), where evidence is a likelihood for each level of a column.

    `effort` is the most multiplications to spend on an exact answer; past it, sample.
    """
    shape = table_shape(network, targets)
    if not network.goes_by_level([*targets, *evidence]):
        return Joint(*joint_by_value(network, targets, evidence))
    network = network.by_level
    pack, codes = _as_row(network, evidence)
    if effort is None:
        effort = _PLAIN_BUDGET if pack.plain else _BUDGET
    table = np.zeros((1, prod(shape)))
    outcomes, kept = add_tables(pack, targets, codes, _WHOLE, table, effort)
    if outcomes.item() != TOO_DEAR:
        return Joint(table.reshape(shape), 0.0)
    groups = codes.repeat(_GROUPS, 1), kept.repeat(_GROUPS, 1), streams(0, np.arange(_GROUPS))
    counted = too_large_to_sum(network, targets)
    for target in targets:
        children = sum(target in network.conditionals[c].parents for c in np.flatnonzero(kept))
        if children > _MOST_CHILDREN:
            counted.add(target)
    shares, draws = _sampled(Sampler(network, pack, *groups, counted), targets)
    return Joint(shares.reshape(shape), draws)


def is_plain(network: Network) -> bool:
    """Whether each column that goes by level has one table, as in networks from other tools."""
    return packed(network.by_level).plain


def is_quick(network: Network, targets: Sequence[int], evidence: Mapping[int, Floats]) -> bool:
    """Whether summing columns that go by level is as quick as counting in simulated rows."""
    pack, codes = _as_row(network.by_level, evidence)
    return fits(pack, targets, codes, _QUICK_BUDGET)


def _as_row(network: Network, evidence: Mapping[int, Floats]) -> tuple[Packed, Codes]:
    """Restate evidence as one row, which holds a level or a band of each of its columns."""
    codes, bands = np.empty((len(network.sizes), 1), np.int16), {}
    codes.fill(MISSING)
    for column, likelihood in evidence.items():
        if (odds := likelihood.tolist()).count(0) == len(odds) - 1:
            codes[column, 0] = odds.index(max(odds))
        else:
            codes[column, 0] = len(likelihood)
            bands[column] = likelihood[None] / (likelihood.max() or 1)
    return packed(network).with_bands(bands), codes


def _sampled(sampler: Sampler, targets: Sequence[int]) -> Joint:
    """Take more particles while few of them count, as happens when the evidence is rare."""
    sizes = sampler.network.sizes
    wanted = max(_PARTICLES, 32 * prod(sizes[target] for target in sampler.counted))
    # A large counted table may take longer, so that none of its levels goes unvisited.
    work = _MOST_WORK * (1 if wanted == _PARTICLES else 5)
    most = min(work / sampler.work()[0], 2**27 / len(sizes), _MOST_PARTICLES)
    count = min(wanted, most)
    while True:
        bits = max(6, int(count / _GROUPS).bit_length() - 1)
        answer, effective = _pool(sampler, targets, bits)
        if (effective >= wanted / 16 and answer.draws >= 2 * _PARTICLES) or 2 * count > most:
            return answer
        count = min(most, count * max(2, 4 * _PARTICLES / max(answer.draws if effective else 0, 1)))


def _pool(sampler: Sampler, targets: Sequence[int], bits: int) -> tuple[Joint, float]:
    """Return the groups' pooled answer, and Kish's effective number of their particles."""
    # Tables are pooled as they come, since one for each group may not fit in memory.
    cells = prod(sampler.network.sizes[target] for target in targets)
    shares, leaning = np.zeros(cells), np.zeros(cells)
    top, sums = -1e300, np.zeros(4)
    for group in np.arange(_GROUPS).reshape(-1, _GROUPS if cells < 10_000 else 1):
        for found in sampler.particles(group, bits):
            tables = sampler.tables(found, targets)
            earlier, top = top, max(top, found.log_totals.max())
            fade, mass = np.exp(earlier - top), np.exp(found.log_totals - top)
            shares = shares * fade + mass @ tables
            leaning = leaning * fade**2 + mass**2 @ tables
            squares = np.square(tables).sum(axis=1), np.square(found.weights).sum(axis=1)
            sums *= fade, fade**2, fade**2, fade**2
            sums += mass.sum(), mass @ mass, *(mass**2 @ part for part in squares)
    total, mass_squares, table_squares, weight_squares = sums.tolist()
    if total == 0:
        return Joint(shares, float(_GROUPS << bits)), 0.0
    shares /= total
    effective = total**2 / weight_squares
    scatter = table_squares - 2 * leaning @ shares + mass_squares * (shares @ shares)
    variance = scatter / total**2 * _GROUPS / (_GROUPS - 1)
    # The scatter of groups that hold few effective particles says little.
    trusted = effective > 20 * _GROUPS and variance > 0
    draws = np.maximum(effective, (1 - shares @ shares) / variance) if trusted else effective
    return Joint(shares, float(draws)), effective
