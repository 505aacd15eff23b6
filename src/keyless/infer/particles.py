"""Importance sampling, for the rows whose exact plans are too dear.

A particle is a row with its unknown columns drawn, parents first, each leaning towards the
levels that make the evidence below it likely. Its weight undoes that leaning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from weakref import WeakKeyDictionary

import numpy as np

from keyless.core.network import Network, Term
from keyless.core.rows import MISSING, Codes, Floats, Indices
from keyless.infer.exact import Flags, add_tables
from keyless.infer.packed import Packed, Records, copied, packed
from keyless.kernels.forward import propose

_CODES_AT_ONCE = 2**21
# Summing a larger table for every particle costs more than drawing further particles.
_MOST_SUMMED_CELLS = 1024


@dataclass(frozen=True, eq=False)
class Particles:
    """The same number of particles for each of some rows.

    Attributes:
        rows: Which of the sampler's rows these are.
        codes: (columns, rows * particles).
        weights: (rows, particles), summing to 1 in a row, or to 0 if none was possible.
        log_totals: The logarithm of what each row's weights summed to before that.
    """

    rows: Indices
    codes: Codes
    weights: Floats
    log_totals: Floats

    @property
    def effective(self) -> Floats:
        """Kish's effective number of particles for each row."""
        squares = np.square(self.weights).sum(axis=1)
        return np.divide(1, squares, out=np.zeros(len(squares)), where=squares > 0)


@dataclass(frozen=True, eq=False)
class Sampler:
    """Rows to sample for, each with the conditionals that matter to it and its random stream."""

    network: Network
    pack: Packed
    codes: Codes
    kept: Flags
    streams: Indices

    def work(self) -> Floats:
        """Return about how many multiplications one particle of each row takes."""
        nodes = self.pack.nodes[:-1]
        each = (nodes["levels"] + 4) * (nodes["end_term"] - nodes["first_term"] + 2)
        return np.asarray(each @ self.kept + 10.0)

    def particles(self, rows: Indices, bits: int) -> Iterator[Particles]:
        """Yield 2**bits particles for each of `rows`, a few rows at a time."""
        at_once = max(1, _CODES_AT_ONCE // (len(self.codes) << bits))
        for start in range(0, len(rows), at_once):
            yield self._propose(rows[start : start + at_once], bits)

    def enough(self, bits: int, effective: float, most_bits: int) -> Iterator[Particles]:
        """Yield particles for every row, with more for a row until enough of them count."""
        waiting = np.arange(len(self.streams))
        while len(waiting):
            short = []
            for found in self.particles(waiting, bits):
                yield found
                short.append(found.rows[found.effective < effective])
            if bits >= most_bits:
                return
            waiting, bits = np.concatenate(short), min(bits + 2, most_bits)

    def tables(self, found: Particles, targets: Sequence[int]) -> Floats:
        """Average, over each row's particles, the targets' exact table given the other columns."""
        sizes, codes = self.network.sizes, found.codes.copy()
        for target in summed(self.network, targets):
            codes[target] = self.codes[target, found.rows].repeat(found.weights.shape[1])
        # With every neighbour known and the weights at hand, nothing is left to rule out.
        nodes = copied(self.pack.nodes)
        nodes["has_zeros"] = False
        tables = np.zeros((len(found.rows), prod(sizes[target] for target in targets)))
        add_tables(
            replace(self.pack, nodes=nodes), targets, codes, found.weights.ravel(), tables, inf
        )
        return tables

    def _propose(self, rows: Indices, bits: int) -> Particles:
        pack, sizes = self.pack, self.network.sizes
        axes, guides = _guides(self.network)
        codes, kept = self.codes.take(rows, axis=1), self.kept.take(rows, axis=1)
        particles = codes.repeat(1 << bits, axis=1)
        # Bands that do not matter to the row must not draw their ancestors into later plans.
        particles[((codes >= pack.nodes["levels"][:-1, None]) & ~kept).repeat(1 << bits, 1)] = (
            MISSING
        )
        parts = np.zeros((2, particles.shape[1]))
        parts[0] = 1
        network = pack.nodes, copied(pack.factors), axes, pack.values, guides
        scratch = np.empty(sum(sizes)), np.empty(3 * max(sizes))
        propose(*network, codes, kept, self.streams[rows], bits, particles, parts, *scratch)
        with np.errstate(divide="ignore"):
            logs = (np.log(parts[0]) + parts[1]).reshape(len(rows), -1)
            top = logs.max(axis=1, initial=-1e300)
            weights = np.exp(logs - top[:, None])
            totals = weights.sum(axis=1)
            weights /= np.maximum(totals, 1)[:, None]
            return Particles(rows, particles, weights, top + np.log(totals))


def summed(network: Network, targets: Sequence[int]) -> list[int]:
    """Return the targets that are summed out for each particle. The others are drawn."""
    ordered = sorted(targets, key=lambda target: (network.sizes[target], target))
    cells = np.cumprod([float(network.sizes[target]) for target in ordered])
    return ordered[: np.count_nonzero(cells <= _MOST_SUMMED_CELLS)]


_GUIDES: WeakKeyDictionary[Network, tuple[Records, Floats]] = WeakKeyDictionary()


def _guides(network: Network) -> tuple[Records, Floats]:
    """Return a rough P(child | one parent) for every edge, and axes that point to them."""
    if network in _GUIDES:
        return _GUIDES[network]
    pack = packed(network)
    axes = copied(pack.axes)
    axes["guide"] = -1
    margins: dict[int, Floats] = {}
    tables, start = [np.empty(0)], 0
    for child in network.order:
        margins[child], by_parent = _one_parent_at_a_time(pack.terms[child], margins)
        first, end = pack.nodes["first_axis"][child], pack.nodes["end_axis"][child]
        family = axes["column"][first:end].tolist()
        for parent, table in by_parent.items():
            axes["guide"][first + family.index(parent)] = start
            tables.append(table.ravel())
            start += table.size
    guides = _GUIDES[network] = axes, np.concatenate(tables)
    return guides


def _one_parent_at_a_time(
    terms: Sequence[Term], margins: dict[int, Floats]
) -> tuple[Floats, dict[int, Floats]]:
    """Return a child's margin and its table by each parent, were the parents independent."""
    margin = np.ones(1)
    effects: dict[int, Floats] = {}
    for term in terms:
        shares = term.values / term.values.sum(axis=-1, keepdims=True)
        mean = _averaged(shares, [margins[parent] for parent in term.parents])
        for axis, parent in enumerate(term.parents):
            others = [margins[other] for other in term.parents if other != parent]
            table = _averaged(np.moveaxis(shares, axis, -2) if others else shares, others)
            effects[parent] = effects.get(parent, 1.0) * table / (mean + 1e-300)
        margin = margin * mean
        margin /= margin.sum()
    tables = {parent: effect * margin for parent, effect in effects.items()}
    # No level of a margin is left at zero, so a guide is zero only where the terms are.
    return margin + 1e-12, {
        parent: table / (table.sum(axis=1, keepdims=True) + 1e-300)
        for parent, table in tables.items()
    }


def _averaged(table: Floats, margins: Sequence[Floats]) -> Floats:
    for margin in margins:
        table = (margin @ table.reshape(len(margin), -1)).reshape(table.shape[1:])
    return table
