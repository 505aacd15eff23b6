"""Each row's probabilities for one column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keyless.codebook import Codebook
from keyless.codebook.column import as_times
from keyless.codebook.spans import Unit
from keyless.core.network import Network
from keyless.core.provenance import Control, Provenance
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import QuestionError
from keyless.infer.by_value import posterior_by_value
from keyless.infer.exact import table_shape
from keyless.infer.premultiply import premultiply
from keyless.infer.rowwise import posterior
from keyless.io.frames import Batch
from keyless.prepare.encode import Encoder
from keyless.rows.checks import refuse_impossible
from keyless.rows.incoming import Incoming, free_names, receive

# The learner leaves a vanishing chance, not zero, to what never happens, as an owner's rent.
_RULED_OUT = 1e-9


@dataclass(frozen=True, eq=False)
class Prediction:
    """Makes a column for each of the target's levels, and one for its mean if it has one."""

    network: Network
    encoder: Encoder
    target: int
    names: list[str]
    controls: tuple[Control, ...]

    def __call__(self, batch: Batch, keys: Indices) -> pl.DataFrame:
        codebook, rows = self.encoder.codebook, self.encoder(batch)
        column = codebook.columns[self.target]
        shares, totals = self._posterior(rows)
        refuse_impossible(codebook, self.network, rows, keys, np.flatnonzero(~shares.any(axis=0)))
        made = [pl.Series(values) for values in shares]
        if column.numeric:
            # A level of words, such as "missing", has no part in the mean.
            numbered = shares[: len(column.spans)].sum(axis=0)
            means = totals / np.where(numbered > _RULED_OUT, numbered, np.nan)
            made.append(_mean_values(self._controlled(rows, means), column.unit))
        return pl.DataFrame(dict(zip(self.names, made, strict=True)))

    def _posterior(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return (levels, rows) probabilities, and each row's expected number if it has one."""
        network, column = self.network, self.encoder.codebook.columns[self.target]
        if network.goes_by_level([self.target, *rows.columns]):
            shares = np.ascontiguousarray(posterior(network, [self.target], rows).T)
            means = np.nan_to_num(column.means) if column.numeric else ()
            return shares, np.asarray(sum(s * mean for s, mean in zip(shares, means, strict=False)))
        parts = column.partition(column.partition().fine_cuts)
        table_shape(network, [self.target], len(rows))
        shares, totals = posterior_by_value(network, {self.target: parts}, rows)
        first = parts.levels.searchsorted(np.arange(column.size))
        return np.ascontiguousarray(np.add.reduceat(shares, first, axis=1).T), totals

    def _controlled(self, rows: Rows, means: Floats) -> Floats:
        """Give a row that holds one column any known mean of its group, as `Model.mean` does."""
        for control in self.controls:
            if control.amount == self.target and set(rows.columns) >= set(control.columns):
                (alone,) = ((rows.codes >= 0).sum(axis=0) == 1).nonzero()
                codes = np.minimum(rows[control.columns[0]][alone], len(control.targets))
                known = np.append(control.targets, np.nan)[codes]
                means[alone] = np.where(np.isnan(known), means[alone], known)
        return means


def _mean_values(means: Floats, unit: Unit) -> pl.Series:
    values = pl.Series(means, nan_to_null=True)
    if unit == "number":
        return values
    times = as_times(values)
    return times.dt.round("1d").dt.date() if unit == "date" else times


def prediction(
    network: Network, provenance: Provenance, incoming: Incoming, target: str
) -> tuple[Incoming, Prediction]:
    """Return the rows without the target, which would give itself away, and the job for them."""
    if not isinstance(target, str):
        raise QuestionError(f"target is {target!r}. Name one column, or use fuse to draw several.")
    codebook = incoming.encoder.codebook
    position = codebook.position(target)
    column, encoder = codebook.columns[position], incoming.encoder.without([position])
    names = [f"{column.name}={label}" for label in column.labels]
    names += [f"{column.name}_mean"] * column.numeric
    job = Prediction(
        premultiply(network),
        encoder,
        position,
        free_names(names, incoming.names, "predicted"),
        provenance.controls,
    )
    return replace(incoming, encoder=encoder), job


def predict(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    rows: Any,
    target: str,
    *,
    unknown: str = "refuse",
) -> Any:
    """Return the rows with the probability of each level of `target`, given their other cells."""
    incoming, job = prediction(network, provenance, receive(codebook, rows, unknown), target)
    return incoming.with_added([job])
