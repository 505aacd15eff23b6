"""Each row's probabilities for one column."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from keyless.codebook import Codebook
from keyless.codebook.column import as_times
from keyless.codebook.spans import Unit
from keyless.core.network import Network
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import QuestionError
from keyless.infer.premultiply import premultiply
from keyless.infer.rowwise import posterior
from keyless.io.frames import Batch
from keyless.prepare.encode import Encoder
from keyless.rows.checks import refuse_impossible
from keyless.rows.incoming import Incoming, free_names, receive


@dataclass(frozen=True, eq=False)
class Prediction:
    """Makes a column for each of the target's levels, and one for its mean if it has one."""

    network: Network
    encoder: Encoder
    target: int
    names: list[str]

    def __call__(self, batch: Batch, keys: Indices) -> pl.DataFrame:
        codebook, rows = self.encoder.codebook, self.encoder(batch)
        column = codebook.columns[self.target]
        shares = np.ascontiguousarray(posterior(self.network, [self.target], rows).T)
        refuse_impossible(codebook, self.network, rows, keys, np.flatnonzero(~shares.any(axis=0)))
        made = [pl.Series(values) for values in shares]
        if column.numeric:
            # A level of words, such as "missing", has no part in the mean.
            counted = np.flatnonzero(~np.isnan(column.means))
            total = sum(shares[level] * column.means[level] for level in counted)
            with np.errstate(invalid="ignore"):
                mean = total / sum(shares[level] for level in counted)
            means = _with_group_means(codebook, self.target, rows, np.asarray(mean))
            made.append(_mean_values(means, column.unit))
        return pl.DataFrame(dict(zip(self.names, made, strict=True)))


def _with_group_means(codebook: Codebook, target: int, rows: Rows, means: Floats) -> Floats:
    """Give a row that holds one column the stored mean of its group, as `Model.mean` does."""
    alone = np.flatnonzero((rows.codes >= 0).sum(axis=0) == 1)
    for column, codes in zip(rows.columns, rows.codes[:, alone], strict=True):
        if (stored := codebook.group_means(target, column)) is not None:
            own = np.append(stored, np.nan)[np.minimum(codes, len(stored))]
            means[alone] = np.where(np.isnan(own), means[alone], own)
    return means


def _mean_values(means: Floats, unit: Unit) -> pl.Series:
    values = pl.Series(means, nan_to_null=True)
    if unit == "number":
        return values
    times = as_times(values)
    return times.dt.round("1d").dt.date() if unit == "date" else times


def prediction(network: Network, incoming: Incoming, target: str) -> tuple[Incoming, Prediction]:
    """Return the rows without the target, which would give itself away, and the job for them."""
    if not isinstance(target, str):
        raise QuestionError(f"target is {target!r}. Name one column, or use fuse to draw several.")
    codebook = incoming.encoder.codebook
    position = codebook.position(target)
    column, encoder = codebook.columns[position], incoming.encoder.without([position])
    names = [f"{column.name}={label}" for label in column.labels]
    names += [f"{column.name}_mean"] * column.numeric
    job = Prediction(
        premultiply(network), encoder, position, free_names(names, incoming.names, "predicted")
    )
    return replace(incoming, encoder=encoder), job


def predict(
    codebook: Codebook, network: Network, rows: Any, target: str, *, unknown: str = "refuse"
) -> Any:
    """Return the rows with the probability of each level of `target`, given their other cells."""
    incoming, job = prediction(network, receive(codebook, rows, unknown), target)
    return incoming.with_added([job])
