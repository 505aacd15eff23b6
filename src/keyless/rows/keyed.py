"""Tying each row's draws to its id, so that they do not depend on where the row is."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import polars as pl

from keyless.core.rows import Indices
from keyless.errors import TableError
from keyless.io.frames import Batch
from keyless.rows.checks import ImpossibleRowError


@dataclass(frozen=True, eq=False)
class Keyed:
    """Runs a job on rows whose keys are not their positions: ids, or places in partitions."""

    job: Callable[[Batch, Indices], pl.DataFrame]
    id: str | None

    def __call__(self, batch: Batch, keys: Indices) -> pl.DataFrame:
        try:
            return self.job(
                batch, keys if self.id is None else keys_of(batch.get_column(self.id), "id")
            )
        except ImpossibleRowError as error:
            raise error.reworded(f"A row {error.predicate}") from None


def keys_of(ids: pl.Series, role: str) -> Indices:
    if ids.null_count():
        raise TableError(f"The {role} {ids.name!r} is missing in some rows. Give every row one.")
    if ids.dtype.is_integer():
        return ids.cast(pl.Int64, wrap_numerical=True).to_numpy()
    if ids.dtype.is_nested():
        raise TableError(f"The {role} {ids.name!r} holds neither numbers nor text. Choose another.")
    # The hash of polars may change with its version, which executors need not share.
    texts = ids if ids.dtype == pl.Binary else ids.cast(pl.String).cast(pl.Binary)
    return np.frombuffer(b"".join(blake2b(text, digest_size=8).digest() for text in texts), "<i8")
