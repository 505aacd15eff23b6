"""Quick linear fits that show which levels of a column behave alike.

Education shifts income, health and voting along much the same scale. Knowing that scale from
other columns lets a logit spend its rows on one slope and not on a coefficient for each level.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.network import MOST_LEVELS
from keyless.core.rows import Floats, Rows
from keyless.learn.counts import count, pair_counts

_RIDGE = 20.0


@dataclass(frozen=True)
class Profiles:
    """What the linear fits found.

    Attributes:
        shares: Each column's margin.
        responses: By child, then by given column, (its levels, the child's levels) slopes.
        company: For each column, (its levels, other columns' levels) standardised means.
    """

    shares: Mapping[int, Floats]
    responses: Mapping[int, Mapping[int, Floats]]
    company: Mapping[int, Floats]

    def to(self, column: int, but: int) -> Floats | None:
        """Return how all children but one respond to a column, side by side."""
        if len(self.responses) <= (but in self.responses):
            return None
        if column not in self._joined:
            lines = len(self.shares[column])
            joined = np.zeros((lines, sum(len(self.shares[child]) for child in self.responses)))
            for child, slopes in self.responses.items():
                joined[:, self._children[child]] = slopes.get(column, 0)
            self._joined[column] = joined
        joined, own = self._joined[column], self._children.get(but, slice(0, 0))
        return np.concatenate([joined[:, : own.start], joined[:, own.stop :]], axis=1)

    @cached
    def _children(self) -> dict[int, slice]:
        return placed(list(self.responses), {c: len(self.shares[c]) for c in self.responses})

    @cached
    def _joined(self) -> dict[int, Floats]:
        return {}

    def explained(self, child: int) -> float:
        """How much of a child the given columns explain."""
        slopes = self.responses.get(child, {})
        return float(sum(self.shares[c] @ (s**2).sum(axis=1) for c, s in slopes.items()))


@dataclass(frozen=True)
class IndicatorMoments:
    """The means and covariance of the indicators of the levels of some columns."""

    places: Mapping[int, slice]
    means: Floats
    covariance: Floats

    @classmethod
    def of(cls, rows: Rows, sizes: Sequence[int], columns: Sequence[int]) -> "IndicatorMoments":
        places = placed(columns, sizes)
        if not columns:
            return cls(places, np.zeros(0), np.zeros((0, 0)))
        codes = rows.codes[[rows.columns.index(column) for column in columns]]
        held = Rows(tuple(range(len(columns))), codes, rows.weights, rows.squares)
        means = np.concatenate([count(rows, sizes, [c]) for c in columns]) / rows.effective_size
        pairs = pair_counts(held, [sizes[column] for column in columns]) / rows.effective_size
        return cls(places, means, pairs + pairs.T + np.diag(means) - np.outer(means, means))

    def index(self, columns: Iterable[int]) -> list[int]:
        return [i for c in columns for i in range(self.places[c].start, self.places[c].stop)]

    def slopes(self, given: Sequence[int], ridge: float) -> Floats:
        """Regress all the indicators on those of the given columns."""
        index = self.index(given)
        gram = self.among(given) + ridge * np.eye(len(index))
        return np.asarray(np.linalg.solve(gram, self.covariance[index]))

    def among(self, columns: Sequence[int]) -> Floats:
        return self.covariance[np.ix_(self.index(columns), self.index(columns))]

    def given(self, columns: Sequence[int]) -> "IndicatorMoments":
        """Keep the covariance that a linear fit on some columns leaves."""
        explained = self.covariance[:, self.index(columns)] @ self.slopes(columns, 1e-9)
        return IndicatorMoments(self.places, self.means, self.covariance - explained)


def placed(columns: Sequence[int], sizes: Sequence[int] | Mapping[int, int]) -> dict[int, slice]:
    """Lay the levels of some columns end to end."""
    ends = np.cumsum([sizes[column] for column in columns]).tolist()
    return {c: slice(end - sizes[c], end) for c, end in zip(columns, ends, strict=True)}


def narrow(columns: Iterable[int], sizes: Sequence[int], most_levels: int) -> list[int]:
    """Return the first columns of few enough levels, up to so many levels in all."""
    kept = [column for column in columns if 1 < sizes[column] <= MOST_LEVELS]
    return kept[: np.searchsorted(np.cumsum([sizes[c] for c in kept]), most_levels, side="right")]


def profile(
    rows: Rows, sizes: Sequence[int], children: Sequence[int], given: Sequence[int]
) -> Profiles:
    """Profile some children on rows that also hold the given columns."""
    children, given = narrow(children, sizes, 1000), narrow(given, sizes, 400)
    moments = IndicatorMoments.of(rows, sizes, [*given, *children])
    spread = np.sqrt(moments.means + 1 / rows.effective_size)
    slopes = moments.slopes(given, _RIDGE / rows.effective_size) / spread
    responses, company, own = {}, {}, np.array(moments.index(children), np.int64)
    for child in children:
        place = moments.places[child]
        if given:
            responses[child] = {c: slopes[moments.places[c], place] for c in given}
        # Only other children count: the given columns are what the prior will be used on.
        others = own[(own < place.start) | (own >= place.stop)]
        if len(others):
            held = moments.means[place, None] + _RIDGE / rows.effective_size
            company[child] = moments.covariance[place, others] / held / spread[others]
    return Profiles({c: moments.means[p] for c, p in moments.places.items()}, responses, company)


def scores(responses: Floats, shares: Floats, most: int) -> Floats:
    """Return the leading ways in which a column's levels differ, the first with variance 1."""
    centred = responses - shares @ responses
    scaled = centred * np.sqrt(shares)[:, None]
    is_wide = scaled.shape[1] > len(scaled)
    values, vectors = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
    leading = np.flatnonzero(values > 1e-8 * values[-1] + 1e-14)[::-1][:most]
    axes = vectors[:, leading]
    axes = scaled.T @ axes / np.sqrt(values[leading]) if is_wide else axes
    return np.asarray(centred @ axes / np.sqrt(max(values[-1], 1e-14)))
