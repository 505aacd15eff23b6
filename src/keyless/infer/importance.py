"""Importance sampling, for the rows whose exact plans are too dear.

A particle is a row with its unknown columns drawn, parents first, each leaning towards the
levels that make the evidence below it likely. Its weight undoes that leaning.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np

from keyless.core.network import Network
from keyless.core.rows import Codes, Floats, Indices
from keyless.infer.exact import Flags, add_tables
from keyless.infer.packed import Packed, copied
from keyless.infer.proposal import proposal_tables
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
        return np.asarray(1 / np.where(squares > 0, squares, inf))


@dataclass(frozen=True, eq=False)
class Sampler:
    """Rows to sample for, each with the conditionals that matter to it and its random stream.

    Attributes:
        counted: The targets whose shares are counted over particles. Others are summed exactly.
    """

    network: Network
    pack: Packed
    codes: Codes
    kept: Flags
    streams: Indices
    counted: Set[int] = frozenset()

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
        for target in set(targets) - self.counted:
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
        axes, tables = proposal_tables(self.network)
        codes, kept = self.codes.take(rows, axis=1), self.kept.take(rows, axis=1)
        particles = codes.repeat(1 << bits, axis=1)
        parts = np.zeros((2, particles.shape[1]))
        parts[0] = 1
        nodes = copied(pack.nodes)
        nodes["wanted"][list(self.counted)] = True
        network = nodes, copied(pack.factors), axes, pack.values, tables
        scratch = np.empty(sum(sizes)), np.empty(4 * max(sizes))
        propose(*network, codes, kept, self.streams[rows], bits, particles, parts, *scratch)
        with np.errstate(divide="ignore"):
            logs = (np.log(parts[0]) + parts[1]).reshape(len(rows), -1)
            top = logs.max(axis=1, initial=-1e300)
            weights = np.exp(logs - top[:, None])
            totals = weights.sum(axis=1)
            weights /= np.maximum(totals, 1)[:, None]
            return Particles(rows, particles, weights, top + np.log(totals))


def too_large_to_sum(network: Network, targets: Sequence[int]) -> set[int]:
    """Return the largest targets, without which the rest make a small table."""
    ordered = sorted(targets, key=lambda target: (network.sizes[target], target))
    cells = np.cumprod([float(network.sizes[target]) for target in ordered])
    return set(ordered[np.count_nonzero(cells <= _MOST_SUMMED_CELLS) :])
