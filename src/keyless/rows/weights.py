"""Calibrated weights: raking a table's design weights to what is known of the population.

The distance is that of the multiplicative method of Deville and Särndal (JASA 87, 1992), which is
truncated if the weights are trimmed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from keyless.codebook import Codebook
from keyless.core.ipf import Constraint, ipf
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.published import Published
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import OptionError, TableError
from keyless.io.extras import is_spark
from keyless.io.frames import Batch, is_pandas
from keyless.options.table import as_table
from keyless.prepare.selection import Names
from keyless.rows.incoming import Incoming, free_names, receive
from keyless.rows.targets import reachable, targets_of

WEIGHT = "weight"
Trim = float | tuple[float, float] | None

_TOLERANCE = 1e-9
_MOST_ROUNDS = 200
_STALLED = 0.999
_FREE = (0, np.inf)
_FEW_OUTSIDE = 0.03
_MET = 1e-4
_MOST_COUNTED_KEYS = 1 << 22


@dataclass(frozen=True)
class WeightDiagnostics:
    """What calibration cost, and how near it came.

    Attributes:
        design_effect: Kish's, from the spread of the weights.
        least, most: The extreme weights, as multiples of the mean.
        largest_gap: The most by which a share, or in proportion a mean, misses its target.
    """

    rows: int
    total: float
    effective_size: float
    design_effect: float
    least: float
    most: float
    largest_gap: float
    notes: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.rows:,} rows weigh {self.total:,.0f} in all, from {self.least:.3g} to "
                f"{self.most:.3g} times the mean.",
                f"Design effect {self.design_effect:.2f}, effective size "
                f"{self.effective_size:,.0f}.",
                *(f"Note: {note}." for note in self.notes),
            ]
        )


class Weighting(NamedTuple):
    """The job that adds the weights, and the column's name until the rows' own makes way."""

    weights: Floats
    name: str
    displaced: dict[str, str]

    def __call__(self, batch: Batch, keys: Indices) -> pl.DataFrame:
        return pl.DataFrame({self.name: self.weights[keys]})

    @property
    def renames(self) -> dict[str, str]:
        return self.displaced | {self.name: WEIGHT}


def weights(
    codebook: Codebook,
    network: Network,
    provenance: Provenance,
    rows: Any,
    size: float | None,
    trim: Trim,
    unknown: str,
    diagnostics: bool,
) -> Any:
    """Return the rows with a column `weight`, which adds up to `size` if that is known."""
    table = as_table(rows)
    if is_spark(table.source):
        raise TableError("Weights are not made on Spark. Save the rows as Parquet, and give that.")
    incoming = receive(codebook, table, unknown)
    job, found = weighting(
        network, provenance, incoming, table.weight or table.count_column, size, trim
    )
    weighted = _renamed(incoming.with_added([job]), job.renames)
    return (weighted, found) if diagnostics else weighted


def weighting(
    network: Network,
    provenance: Provenance,
    incoming: Incoming,
    design: str | None,
    size: float | None,
    trim: Trim,
) -> tuple[Weighting, WeightDiagnostics]:
    """Read just the columns that calibration needs, and find each row's weight."""
    codebook, bounds = incoming.encoder.codebook, _bounds(trim)
    tables = targets_of(codebook, network, provenance, incoming.encoder.columns)
    needed = {column for table in tables for column in (*table.columns, *table.means)}
    encoder = incoming.encoder.without(set(incoming.encoder.columns) - needed)
    design = Names(incoming.names).require(design, "weight") if design else _fitted_weight(incoming)
    batch = incoming.read
    if isinstance(batch, pl.LazyFrame):
        names = {*encoder.names.values(), *filter(None, [design])}
        batch = batch.select(pl.selectors.by_name(sorted(names))).collect(engine="streaming")
    if not batch.height:
        raise TableError("There are no rows to weight. Check their source.")
    start = np.broadcast_to(1.0, batch.height) if design is None else _design_weights(batch, design)
    rows, amounts = encoder(batch), {amount for table in tables for amount in table.means}
    _check_covered(rows, {column for table in tables for column in table.columns}, codebook)
    values = {c: _numbers(rows, c, codebook) for c in sorted(amounts.intersection(rows.columns))}
    first, group = _alike(rows, [*values.values(), *[start] * bool(trim and design)])
    mass = np.bincount(group, start if design else None).astype(float)
    mass /= (whole := mass.sum())
    cells = replace(rows, values=values).take(first)
    cells = replace(
        cells,
        weights=mass,
        squares=mass,
        counts=np.bincount(group, start > 0 if design else None).astype(float),
    )
    met, notes = reachable(tables, cells, codebook, provenance)
    calibrated, gap = _calibrated(cells, met, bounds)
    if gap > _MET and not trim:
        raise TableError(
            f"No weights of these rows meet all the population's tables: one is missed by "
            f"{gap:.1%}. Merge levels that have few rows, or list fewer tables."
        )
    notes += [f"trimming leaves a target missed by {gap:.2%}"] * (gap > _MET)
    notes += [f"the weights start from {design!r}"] * bool(design)
    found = (calibrated / (mass + 1e-300) * (size or whole) / whole).take(group)
    found *= start
    name, spare = free_names([WEIGHT, WEIGHT], incoming.names, "original")
    displaced = {old: spare for old in incoming.names if old.casefold() == WEIGHT}
    if displaced:
        name, displaced = spare, {next(iter(displaced)): name}
    return Weighting(found, name, displaced), _diagnosed(
        found[start > 0] if design else found, gap, notes
    )


def _bounds(trim: Trim) -> tuple[float, float]:
    ends = _FREE if trim is None else (0, trim) if isinstance(trim, Real) else trim
    is_pair = isinstance(ends, tuple | list) and [isinstance(e, Real) for e in ends] == [True] * 2
    if not (is_pair and 0 <= ends[0] < 1 < ends[1]):  # type: ignore[index]
        raise OptionError(
            f"trim cannot be {trim!r}. Give the largest weight as a multiple of the mean, such as "
            "5, or the least and the largest, such as (0.2, 5).",
            option="trim",
        )
    return ends  # type: ignore[return-value]


def _fitted_weight(incoming: Incoming) -> str | None:
    """Return the weight or count of the fitted table whose columns the rows have."""
    names = Names(incoming.names)
    records = [
        record
        for record in incoming.encoder.codebook.tables
        if all(map(names.find, record.columns))
    ]
    for record in sorted(records, key=lambda record: -len(record.columns)):
        if found := names.find(record.weight or record.count or ""):
            return found
    return None


def _design_weights(batch: Batch, name: str) -> Floats:
    found: Floats = batch.get_column(name).cast(pl.Float64, strict=False).to_numpy()
    if len(unusable := np.flatnonzero(~(np.isfinite(found) & (found >= 0)))) or not found.any():
        raise TableError(
            f"The weight {name!r} is negative, missing or not a number in row {unusable[0] + 1:,}. "
            "Correct it, or leave that row out."
            if len(unusable)
            else f"The weight {name!r} is zero in every row. Name another."
        )
    return found


def _check_covered(rows: Rows, columns: set[int], codebook: Codebook) -> None:
    """Refuse rows of other people, such as children, who would be counted in an outer bin."""
    for position in sorted(columns.intersection(rows.values)):
        column, values = codebook.columns[position], rows.values[position]
        assert column.numbers
        outside = np.count_nonzero((values < column.numbers.least) | (values > column.numbers.most))
        if outside > _FEW_OUTSIDE * len(rows) + 3:
            raise TableError(
                f"In {outside:,} of the rows, {column.name!r} is beyond any in the fit, where it "
                f"runs from {column.labels[0]!r} to {column.labels[len(column.spans) - 1]!r}. "
                "Select the rows that belong to the population first.",
                column=column.name,
            )


def _numbers(rows: Rows, column: int, codebook: Codebook) -> Floats:
    if column in rows.values:
        return rows.values[column]
    means = np.append(codebook.columns[column].means, np.nan)
    return np.asarray(means[rows[column].clip(-1, codebook.sizes[column])])


def _alike(rows: Rows, numbers: Sequence[Floats]) -> tuple[Indices, Indices]:
    """Group rows by their codes and some numbers: return a row of each group, and each's group."""
    keys, count = np.zeros(len(rows), np.int64), 1
    for codes in [*(rows.codes + 1), *(np.unique(n, return_inverse=True)[1] for n in numbers)]:
        keys *= (size := int(codes.max()) + 1)
        keys += codes
        if (count := count * size) > _MOST_COUNTED_KEYS:
            distinct, keys = np.unique(keys, return_inverse=True)
            count = len(distinct)
    last = np.full(count, -1)
    last[keys] = np.arange(len(keys))
    return last[last >= 0], (np.cumsum(last >= 0) - 1).take(keys)


def _calibrated(
    rows: Rows, tables: Sequence[Published], bounds: tuple[float, float]
) -> tuple[Floats, float]:
    """Return the rows' shares of the whole, and the most by which they miss a target."""
    assert rows.weights is not None and rows.counts is not None
    even = rows.counts / rows.counts.sum()
    low, high = even * bounds[0], even * min(bounds[1], 2 * rows.counts.sum())
    cells = [table.cells_of(rows) + 1 for table in tables]
    logs, best = np.log(rows.weights + 1e-300), (rows.weights, np.inf)
    for _ in range(_MOST_ROUNDS):
        shares = _clipped(logs, low, high) if bounds != _FREE else _normalised(logs)
        constraints = [
            c for pair in zip(tables, cells, strict=True) for c in _constraints(*pair, rows, shares)
        ]
        gap, before = max(_gap(constraint, shares) for constraint in constraints), best[1]
        best = (shares, gap) if gap < before else best
        if gap < _TOLERANCE or _STALLED * before < gap <= before:
            break
        raked = ipf(shares, constraints, _TOLERANCE / 10).fitted
        logs += np.log((raked + 1e-300) / (shares + 1e-300))
    return best


def _normalised(logs: Floats) -> Floats:
    shares = np.exp(logs - logs.max())
    return np.asarray(shares / shares.sum())


def _clipped(logs: Floats, low: Floats, high: Floats) -> Floats:
    """Scale some weights, given as logarithms, so that they add up to 1 once they are clipped."""
    from scipy.optimize import brentq

    def clipped(shift: float) -> Floats:
        return np.asarray(np.exp(np.minimum(logs + shift, 0)).clip(low, high))

    ends = -logs.max() - 700, -logs.min()
    return clipped(brentq(lambda shift: clipped(shift).sum() - 1, *ends, xtol=1e-13))


def _constraints(
    table: Published, cells: Indices, rows: Rows, shares: Floats
) -> Iterator[Constraint]:
    """Rows with a missing cell are in cell 0, which keeps its share. The table is of the rest."""
    unknown = shares[cells == 0].sum()
    yield Constraint(cells, np.r_[unknown, table.shares.ravel() * (1 - unknown)])
    for amount in sorted(table.means.keys() & rows.values.keys()):
        means = np.where(table.shares > 0, table.means[amount], np.nan)
        yield Constraint(cells, np.r_[np.nan, means.ravel()], values=rows.values[amount])


def _gap(constraint: Constraint, shares: Floats) -> float:
    cells, targets = constraint.cells, constraint.targets
    if constraint.values is None:
        return float(np.abs(np.bincount(cells, shares, len(targets)) - targets).max())
    excess = np.bincount(cells, shares * np.nan_to_num(constraint.values - targets[cells]))
    return float(
        np.abs(excess).max() / (shares @ np.abs(np.nan_to_num(constraint.values)) + 1e-300)
    )


def _diagnosed(found: Floats, gap: float, notes: Sequence[str]) -> WeightDiagnostics:
    total, mean = float(found.sum()), float(found.mean())
    size = total**2 / float(np.einsum("i,i", found, found))
    ends = float(found.min()) / mean, float(found.max()) / mean
    return WeightDiagnostics(len(found), total, size, len(found) / size, *ends, gap, tuple(notes))


def _renamed(frame: Any, names: dict[str, str]) -> Any:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.rename(names)
    if is_pandas(frame):
        return frame.rename(columns=names)
    return frame.rename_columns([names.get(name, name) for name in frame.column_names])
