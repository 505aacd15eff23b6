"""Placing recipients and donors under one copy of the model, and pairing them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from keyless._util.threads import cached
from keyless.core.network import Network
from keyless.core.rows import Floats, Indices, Rows
from keyless.errors import TableError
from keyless.infer.draws import draw
from keyless.infer.premultiply import premultiply
from keyless.infer.rng import streams, uniforms
from keyless.io.frames import Batch
from keyless.prepare.encode import Encoder
from keyless.rows.checks import refuse_impossible
from keyless.rows.match.classes import Classes
from keyless.rows.match.donors import Donors
from keyless.rows.match.embedding import Embedding, bearing_on, embedding
from keyless.rows.match.nearest import Pool, candidates
from keyless.rows.match.ranks import SPAN, Ranking
from keyless.rows.match.sides import Edits, Pairs, Side
from keyless.rows.match.transport import transport


@dataclass(frozen=True, eq=False)
class Design:
    """What every copy of a match shares.

    Attributes:
        own: The model's columns that recipients hold, or get by rank.
        targets: Those that donors are chosen to give.
        rankings: The recipients' and the donors', if they are matched on rank.
        cells: The columns that come along, under their names in the result, and `donor`.
    """

    encoder: Encoder
    donors: Donors
    own: frozenset[int]
    targets: list[int]
    classes: Classes
    rankings: tuple[Ranking, Ranking] | None
    cells: pl.DataFrame

    @property
    def shared(self) -> list[int]:
        return sorted(self.own.intersection(self.donors.rows.columns))


@dataclass(frozen=True, eq=False)
class Matcher:
    """One copy of a match. With `is_resampled`, the donors' weights vary as a sample's would.

    Donors are given, by the model, the recipients' columns that bear on their own. So a donor is
    compared with all that a recipient holds, and any dependence between the tables is kept.
    """

    design: Design
    network: Network
    seed: int
    is_resampled: bool

    @cached
    def _quick(self) -> Network:
        return premultiply(self.network)

    @cached
    def edits(self) -> Edits:
        design = self.design
        return Edits.of(self.network, design.own, set(design.donors.rows.columns) - design.own)

    @cached
    def _given(self) -> list[int]:
        design = self.design
        bearing = bearing_on(self.network, design.targets, design.own)
        return sorted({*bearing, *design.shared, *self.edits.columns & design.own})

    @cached
    def _embedding(self) -> Embedding:
        return embedding(self.network, self._given, self.design.targets)

    @cached
    def donors(self) -> Side:
        design, donors = self.design, self.design.donors
        bits = streams(self.seed + 1, donors.places)
        complete = self._completed(donors.rows, bits, self._given)
        positions = self._embedding.positions(complete)
        if design.rankings:
            points = uniforms(3, bits)
            positions = _with_ranks(
                positions, design.rankings[1].ranks(donors.frame, points), points
            )
        kept = self.edits.columns.union(design.shared).intersection(donors.rows.columns)
        return Side(donors.rows.select(list(kept)), positions, design.classes.of_donors, bits)

    @cached
    def _pool(self) -> Pool:
        weights, side = self.design.donors.weights, self.donors
        count, width = candidates(weights), self._embedding.width
        if self.is_resampled:
            # The Bayesian bootstrap (Rubin, 1981), without which copies would agree too well.
            weights = weights * -np.log(uniforms(4, side.streams).clip(1e-12, 1 - 1e-12))
        residuals = np.zeros_like(side.positions)
        residuals[:, :width] = self._embedding.residuals(
            self.design.donors.rows, side.positions[:, :width], self.network.sizes
        )
        return Pool(side, weights / weights.mean(), residuals, self.edits, count)

    def locate(self, batch: Batch, keys: Indices, places: Indices) -> Side:
        """Place a batch of recipients."""
        design, bits = self.design, streams(self.seed, keys)
        rows, classes, points = design.encoder(batch), design.classes(batch), uniforms(3, bits)
        if design.rankings:
            ranks = design.rankings[0].ranks(batch, points)
            rows = design.rankings[1].restated(rows, ranks, design.donors.rows)
        # Drawing one of the donors' columns finds the rows that the model rules out.
        probe = [column for column in self.network.order if column in design.targets][:1]
        drawn = self._completed(rows, bits, sorted([*self._given, *probe]))
        impossible = np.flatnonzero(drawn.codes.min(axis=0, initial=0) < 0)
        refuse_impossible(design.encoder.codebook, self.network, rows, places, impossible)
        positions = self._embedding.positions(drawn)
        if design.rankings:
            positions = _with_ranks(positions, ranks, points)
        kept = self.edits.columns.union(design.shared) & design.own
        return Side(drawn.select(list(kept)), positions, classes, bits)

    def _completed(self, rows: Rows, keys: Indices, columns: list[int]) -> Rows:
        drawn = draw(self._quick, columns, rows, 0, keys=keys) if columns else rows.select([])
        return replace(drawn, bands={})

    def nearest(self, recipients: Side, weights: Floats) -> Pairs:
        chosen = self._pool.choose(recipients)
        if count := np.count_nonzero(chosen < 0):
            raise TableError(
                f"{count:,} of the recipients would break an impossible rule with every donor "
                f"that they may have ({self._ruled}). Add donors like them, name fewer columns in "
                "exact, or use fuse, which needs no donor."
            )
        return Pairs(np.arange(len(recipients)), chosen, weights)

    def constrained(self, recipients: Side, weights: Floats) -> Pairs:
        """A recipient of no weight takes nothing from any total, so it takes a near donor."""
        heavy, light = np.flatnonzero(weights > 0), np.flatnonzero(weights == 0)
        if not len(heavy):
            return self.nearest(recipients, weights)
        side, donors = recipients.take(heavy), self.donors
        pairs = transport(side, weights[heavy], donors, self.design.donors.weights, self.edits)
        is_ruled_out = self.edits.faults(side.rows, pairs.recipients, donors.rows, pairs.donors) > 1
        if is_ruled_out.any():
            raise TableError(
                "The donors cannot all be used in proportion to their weights without breaking "
                f"an impossible rule ({self._ruled}) for "
                f"{pairs.weights[is_ruled_out].sum() / weights.sum():.2%} of the recipients. "
                "Name the shared columns that the rule depends on in exact, weight the two tables "
                "to the same population, or match without constrained."
            )
        parts = [pairs._replace(recipients=heavy[pairs.recipients])]
        if len(light):
            near = self.nearest(recipients.take(light), weights[light])
            parts.append(near._replace(recipients=light))
        return Pairs.joined(parts)

    @property
    def _ruled(self) -> str:
        names = self.design.encoder.codebook.names
        each = (" with ".join(repr(names[c]) for c in rule.columns) for rule in self.edits.rules)
        return "; ".join(dict.fromkeys(each))

    def __call__(self, batch: Batch, keys: Indices) -> pl.DataFrame:
        """Return the donors' columns for a batch of recipients, each matched on its own."""
        pairs = self.nearest(self.locate(batch, keys, keys), np.ones(len(keys)))
        return self.design.cells[pairs.donors]


def _with_ranks(positions: Floats, ranks: Floats, otherwise: Floats) -> Floats:
    return np.column_stack([positions, SPAN * np.where(np.isnan(ranks), otherwise, ranks)])
