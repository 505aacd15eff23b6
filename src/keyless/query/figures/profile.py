"""What sets a segment apart: the levels of every other column, ranked by their index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keyless._util.threads import parallel_map
from keyless.codebook.condition import Condition
from keyless.core.notes import Note
from keyless.core.rows import Floats
from keyless.errors import QuestionError
from keyless.query.ask import ask, nobody
from keyless.query.asking import Asking
from keyless.query.bases import THIN, is_thin
from keyless.query.estimand import Interval, Shares
from keyless.query.estimation import chance_of, estimated
from keyless.query.figures.contrast import Cell, Index
from keyless.query.groups import Everyone
from keyless.query.population import population_of
from keyless.query.question import Question
from keyless.query.result import RANGES, Result, conditions_text, share_text
from keyless.query.tabular import Layout, Tabular

if TYPE_CHECKING:
    import polars as pl

_ENDS = [f"{name}_{end}" for name in RANGES for end in ("low", "high")]
_LINKED = Note(
    "Linked rows join tables through shared columns, and their ranges allow for what else may tie "
    "them. For unlinked rows no such link was found.",
    "linked",
)
_THIN = Note(f"The segment is thin: some columns have under {THIN} rows behind it.", "thin")


class Trait(NamedTuple):
    """One level, as common in the segment as `share` and among everyone as `overall`.

    Attributes:
        ranges: The ends of the index's ranges, by name.
        rows: The effective rows behind the segment, for this column.
        p_value: Of an index of 100, by the likely range.
    """

    column: str
    level: str
    basis: str
    share: float
    overall: float
    index: float  # type: ignore[assignment]
    people: float
    ranges: Mapping[str, float]
    rows: float
    p_value: float
    is_clear: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Traits(Tabular):
    """Levels from the highest index to the lowest. `Profile` is its public form."""

    segment: Mapping[str, object]
    given: Mapping[str, object]
    level: float
    traits: tuple[Trait, ...]
    notes: tuple[Note, ...]

    @property
    def title(self) -> str:
        among = f", among those where {conditions_text(self.given)}" if self.given else ""
        return f"Profile of those where {conditions_text(self.segment)}{among}"

    def _series(self) -> list[pl.Series]:
        import polars as pl

        def numbers(name: str, values: list[float]) -> pl.Series:
            return pl.Series(name, np.array(values, float), nan_to_null=True)

        traits = self.traits
        return [
            *(
                pl.Series(n, [getattr(t, n) for t in traits], pl.String)
                for n in ("column", "level")
            ),
            *(
                numbers(name, [getattr(trait, name) for trait in traits])
                for name in ("share", "overall", "index", "people")
            ),
            *(numbers(name, [trait.ranges[name] for trait in traits]) for name in _ENDS),
            pl.Series("clear", [trait.is_clear for trait in traits], pl.Boolean),
            pl.Series("basis", [trait.basis for trait in traits], pl.String),
        ]

    def _rows(self) -> Floats:
        return np.array([trait.rows for trait in self.traits])

    def _orders(self) -> Mapping[int, tuple[str, ...]]:
        return {}

    def _layout(self, most: int | None) -> Layout:
        def whole(value: float) -> str:
            return "?" if np.isnan(value) else f"{value:,.0f}"

        header = ["column", "level", "basis", "share", "overall", "index", "likely range", "people"]
        lines = [
            [
                *(t.column, t.level, t.basis, share_text(t.share), share_text(t.overall)),
                whole(t.index) + (" *" if t.is_clear else "  "),
                f"{whole(t.ranges['likely_low'])} to {whole(t.ranges['likely_high'])}",
                whole(t.people),
            ]
            for t in self.traits[:most]
        ]
        return Layout(header, lines, 3, len(self.traits), [self.key("*"), *self.notes])

    def key(self, mark: str) -> str:
        return (
            f"An index of 100 is as common as overall. {mark} stands clear of 100 at "
            f"{self.level * 100:g}%, allowing for all {len(self.traits):,} comparisons."
        )


def profile(asking: Asking, segment: Mapping[str, object], columns: object = None) -> Traits:
    """Compare a segment with everyone who meets `given`, on some columns or all the others."""
    codebook, network, provenance = asking.codebook, asking.network, asking.provenance
    if not (isinstance(segment, Mapping) and segment):
        raise QuestionError(f"The segment is {segment!r}. Write it as {{column: condition}}.")
    inside = asking.parsed(segment)
    narrowed = asking.conditions | {
        c: met & asking.conditions.get(c, met) for c, met in inside.items()
    }
    # A question that only the segment was asked has nobody else to compare it with.
    asked = [
        c for c, held in enumerate(codebook.columns) if inside.keys().isdisjoint(held.skipped_by)
    ]
    others = asking.positions(columns) or asked
    if not (others := [column for column in dict.fromkeys(others) if column not in inside]):
        raise QuestionError("A profile needs a column that the segment does not name.")
    whole = Question.of(codebook, network, conditions=narrowed)
    if not (chance := chance_of(network, provenance, whole).share):
        raise nobody(codebook, network, whole)
    population = population_of(codebook, provenance)
    people = chance * (population.size or np.nan)
    answers = parallel_map(lambda column: _compared(asking, inside, narrowed, column), others)
    traits = [trait for pair in answers for trait in _traits(*pair, people)]
    is_clear = holm(np.array([trait.p_value for trait in traits]), 1 - asking.level)
    traits = [t._replace(is_clear=bool(clear)) for t, clear in zip(traits, is_clear, strict=True)]
    notes = [Note(f"The segment is {share_text(chance)} of the population.", "segment")]
    notes.append(population.note)
    if any(trait.basis != "observed" for trait in traits):
        notes.append(_LINKED)
    if is_thin(np.array([trait.rows for trait in traits])).any():
        notes.append(_THIN)
    notes += dict.fromkeys(n for shares, *_ in answers for n in shares.remarks if n.table)
    ranked = sorted(traits, key=lambda trait: -round(trait.index, 6))
    return Traits(segment, asking.given or {}, asking.level, tuple(ranked), tuple(notes))


def _compared(
    asking: Asking, inside: Mapping[int, Condition], narrowed: Mapping[int, Condition], column: int
) -> tuple[Result, Floats, Result]:
    """Return a column's shares in the segment and overall, and its index."""
    codebook, network, provenance = parts = asking.codebook, asking.network, asking.provenance
    groups = {column: asking.groupings[column]} if column in asking.groupings else {}
    within = Question.of(codebook, network, (), [column], (), narrowed, groups)
    shares = ask(*parts, Shares(within, level=asking.level), {}, True)
    everyone = asking.question((), [column])
    overall = Shares(everyone).value(estimated(network, provenance, everyone).sums).ravel()
    # The segment's columns are axes of one cell, so that it and everyone share one table.
    groups |= {c: Everyone(met.cuts) for c, met in inside.items()}
    both = Question.of(codebook, network, list(inside), [column], (), asking.conditions, groups)
    segment = Cell({c: met.mask(both.partitions[c])[:, None] for c, met in inside.items()})
    ends = (shares.figures[f"bound_{end}"][:, None] for end in ("low", "high"))
    known = Interval(*ends).times(1 / np.maximum(overall[:, None], 1e-50))
    index = Index(
        both, Shares(both), segment, Cell({}), known, overall[:, None], level=asking.level
    )
    return shares, overall, ask(*parts, index, {}, True)


def _traits(shares: Result, overall: Floats, index: Result, people: float) -> Iterator[Trait]:
    """The ranges are those of the index, placed about the shares that `query` gives."""
    (column,), share = shares.columns, shares.figures["estimate"]
    found = {name: values.ravel() for name, values in index.figures.items()}
    ratio = share / np.maximum(overall, 1e-50)
    ends = {name: np.maximum(found[name] - found["estimate"] + ratio, 0) for name in _ENDS}
    nearer = np.where(ratio > 1, ends["likely_low"], ends["likely_high"]) * overall
    # On this scale a share's variance does not depend on its size.
    own, null, end = (np.arcsin(np.sqrt(p.clip(0, 1))) for p in (share, overall, nearer))
    normal = NormalDist()
    scores = normal.inv_cdf((1 + index.level) / 2) * abs(own - null) / (abs(own - end) + 1e-9)
    rows = np.nan if shares.rows is None else shares.rows.item()
    for code in np.flatnonzero((overall > 0) & (overall < 1 - 1e-9)):
        yield Trait(
            column.name, column.labels[code], shares.basis, float(share[code]),
            float(overall[code]), 100 * float(ratio[code]), people * float(share[code]),
            {name: 100 * float(values[code]) for name, values in ends.items()},
            rows, 2 * normal.cdf(-scores[code]),
        )  # fmt: skip


def holm(p_values: Floats, risk: float) -> np.ndarray:
    """Mark the findings that hold with no more than some risk of any false one (Holm, 1979)."""
    order = np.argsort(p_values)
    passes = p_values[order] * np.arange(len(order), 0, -1) <= risk
    return np.asarray(np.logical_and.accumulate(passes)[np.argsort(order)])
