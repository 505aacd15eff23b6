"""Drawing many rows that share one piece of evidence, by trying again until it holds.

That is exact, and unless the evidence is rare, far quicker than particles for every row.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.network import Network
from keyless.core.rows import Codes, Floats, Indices, Rows, no_evidence
from keyless.infer.exact import Flags
from keyless.infer.rng import streams, uniforms
from keyless.infer.rowwise import draw

# Below this chance, a row's tries cost more than its particles.
_LEAST_CHANCE = 0.01
_PILOT_TRIES = 4096
_TRIES_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Rejection:
    """`evidence` is a likelihood for each level of some columns."""

    network: Network
    evidence: Mapping[int, Floats]

    @cached
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted(self.network.ancestry(self.evidence)))

    @cached
    def chance(self) -> float:
        """About how often a try succeeds."""
        return float(self._tried(np.arange(_PILOT_TRIES))[1].mean())

    @property
    def is_quick(self) -> bool:
        return self.chance >= _LEAST_CHANCE

    def rows(self, seed: int, keys: Indices) -> Rows:
        """Draw the evidence's columns and their ancestors. Each key takes its first good try."""
        found: Codes = np.empty((len(self.columns), len(keys)), np.int16)
        bits, waiting, done = streams(3, streams(seed, keys)), np.arange(len(keys)), 0
        while len(waiting):
            tries = max(1, min(_TRIES_AT_ONCE // len(waiting), int(1 / self.chance)))
            codes, holds = self._tried((bits[waiting, None] + done + np.arange(tries)).ravel())
            good = np.flatnonzero(holds)
            first = good[np.diff(good // tries, prepend=-1) > 0]
            found[:, waiting[first // tries]] = codes.take(first, axis=1)
            waiting, done = np.delete(waiting, first // tries), done + tries
        return Rows(self.columns, found)

    def _tried(self, keys: Indices) -> tuple[Codes, Flags]:
        codes = draw(self.network, self.columns, no_evidence(len(keys)), 0, keys=keys)
        chance = np.ones(len(keys))
        for column, likelihood in self.evidence.items():
            chance *= (likelihood / likelihood.max()).take(codes[self.columns.index(column)])
        return codes, uniforms(1, keys) < chance
