"""Synthetic rows of the population."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from keyless._util.threads import cached
from keyless.codebook import Codebook
from keyless.codebook.condition import Condition
from keyless.core.network import Network
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import QuestionError
from keyless.infer.clash import clash
from keyless.infer.joint import joint
from keyless.infer.premultiply import premultiply
from keyless.infer.rejection import Rejection
from keyless.infer.rng import streams
from keyless.infer.rowwise import draw, needs_particles
from keyless.io.memory import map_columns
from keyless.options.checks import whole_number
from keyless.rows.checks import check_fits
from keyless.rows.values import quantiles, values_of, values_within


@dataclass(frozen=True, eq=False)
class Sampling:
    """Makes the synthetic rows at some positions."""

    codebook: Codebook
    network: Network
    conditions: Mapping[int, Condition]
    evidence: Mapping[int, Floats]
    seed: int

    @cached
    def _rejection(self) -> Rejection | None:
        if not self.evidence or not needs_particles(self.network, self._given(1)):
            return None
        rejection = Rejection(self.network, self.evidence)
        return rejection if rejection.is_quick else None

    def _given(self, count: int) -> Rows:
        given = tuple(sorted(self.evidence))
        codes, bands = np.empty((len(given), count), np.int16), {}
        for place, position in enumerate(given):
            (levels,) = self.evidence[position].nonzero()
            codes[place] = levels[0] if len(levels) == 1 else self.network.sizes[position]
            bands[position] = self.evidence[position][None]
        return Rows(given, codes, bands=bands)

    def __call__(self, keys: Indices) -> pl.DataFrame:
        columns, rejection = self.codebook.columns, self._rejection
        rows = rejection.rows(self.seed, keys) if rejection else self._given(len(keys))
        drawn = draw(self.network, range(len(columns)), rows, self.seed, keys=keys, compact=True)
        if self.evidence and (drawn < 0).any():
            raise QuestionError("given is too rare to draw rows from. Loosen a condition.")
        bits = streams(self.seed, keys)

        def values(position: int) -> pl.Series:
            column = columns[position]
            points = quantiles(column, position, bits)
            if position in self.conditions:
                return values_within(self.conditions[position], drawn[position], points)
            return values_of(column, drawn[position], points)

        return pl.DataFrame(map_columns(values, range(len(columns)), len(keys)))


def sampling(
    codebook: Codebook, network: Network, given: Mapping[str, object] | None, seed: int
) -> Sampling:
    conditions = codebook.conditions(given)
    evidence = {column: condition.shares for column, condition in conditions.items()}
    if evidence and not joint(network, [], evidence).shares.any():
        raise QuestionError(
            f"No rows can be drawn: {clash(codebook, network, evidence)} has probability zero "
            "under the model. Loosen a condition."
        )
    return Sampling(
        codebook, premultiply(network), conditions, evidence, whole_number("seed", seed, 0)
    )


def sample(
    codebook: Codebook,
    network: Network,
    n: int,
    *,
    given: Mapping[str, object] | None = None,
    seed: int = 0,
) -> pl.DataFrame:
    """Return `n` independent rows of the population that meet the conditions in `given`."""
    check_fits(whole_number("n", n, 0), len(codebook.columns), "sample")
    return sampling(codebook, network, given, seed)(np.arange(n))
