"""One column's levels."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from keyless._util.threads import cached
from keyless.codebook.labels import label_key
from keyless.codebook.ordinal import NOT_ASKED, is_no_answer
from keyless.codebook.spans import Span, Unit, is_point, just_above
from keyless.core.numbers import Numbers
from keyless.core.partition import Partition
from keyless.core.rows import Codes, Floats
from keyless.errors import QuestionError, listed

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Column:
    """A column's levels, and what a user may call them.

    Attributes:
        ordered: Whether the order of the levels is known to mean something.
        spans: For numbers and bands, the span of each level. Levels of words such as "missing"
            come after these, and have none.
        numbers: For numbers and dates, where they lie inside each level.
        scores: For a labelled scale, the file's code of each level, which gives it a mean.
        skipped_by: By the position of a filter column, its levels at which this is not asked.
        description: The question's text, if the file has it.
    """

    name: str
    labels: tuple[str, ...]
    ordered: bool = False
    spans: tuple[Span, ...] = ()
    numbers: Numbers | None = None
    scores: Numbers | None = None
    skipped_by: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    description: str = ""

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def numeric(self) -> bool:
        return self.numbers is not None

    @property
    def unit(self) -> Unit:
        return self.numbers.unit if self.numbers else "number"

    @cached
    def binned(self) -> bool:
        """Whether some level stands for a range of numbers."""
        return not all(map(is_point, self.spans))

    @property
    def means(self) -> Floats:
        """The mean of each level; NaN for a level of words."""
        return self.require_numbers().means

    @property
    def variances(self) -> Floats:
        return self.require_numbers().variances

    def require_numbers(self) -> Numbers:
        if (numbers := self.numbers or self.scores) is None:
            raise QuestionError(
                f"{self.name!r} holds the labels {listed(self.labels, 4)}, so it has no mean. "
                "Ask for its shares, or recode the labels to numbers."
            )
        return numbers

    @cached
    def has_rank(self) -> NDArray[np.bool_]:
        """By level, whether it has a place in the column's order, as "don't know" has not."""
        if self.spans:
            return np.arange(self.size) < len(self.spans)
        return ~np.array(list(map(is_no_answer, self.labels)))

    def level(self, label: object) -> int | None:
        """Return the level with this label, forgiving case, spacing and `1.0` for `1`."""
        found = self._levels.get(label if isinstance(label, str) else "")
        return self._levels_by_key.get(label_key(label)) if found is None else found

    @cached
    def _levels(self) -> dict[str, int]:
        return {label: level for level, label in enumerate(self.labels)}

    @cached
    def _levels_by_key(self) -> dict[str, int]:
        folded = {label_key(label): level for label, level in reversed(self._levels.items())}
        if self.boolean:
            folded |= {"0": folded["false"], "1": folded["true"]}
        return folded

    @cached
    def boolean(self) -> bool:
        answers = {*map(label_key, self.labels[:4])} - {label_key(NOT_ASKED)}
        return self.size < 4 and answers == {"false", "true"}

    def partition(self, cuts: Iterable[float] = ()) -> Partition:
        """Return the levels, with those that hold a range of numbers cut further at some."""
        if not (cuts := list(cuts)):
            return self._levels_as_parts
        partition = self._levels_as_parts.cut(cuts)
        if np.isnan(partition.shares).any():
            label = self.labels[partition.levels[np.isnan(partition.shares).argmax()]]
            raise QuestionError(
                f"The condition on {self.name!r} cuts inside the open band {label!r}. "
                f"Cut at the edge of a band: {listed(self.labels)}.",
                column=self.name,
            )
        return partition

    @cached
    def _levels_as_parts(self) -> Partition:
        if not (self.spans or self.scores or self.numbers):
            return Partition.of_labels(self.size)
        scores = self.scores.means[: self.scores.size].tolist() if self.scores else []
        spans = self.spans or [(score, just_above(score)) for score in scores]
        lows, highs = np.array(spans).reshape(-1, 2).T
        numbers = self.numbers or self.scores
        return Partition(np.arange(self.size), np.ones(self.size), lows, highs, numbers)

    def overlap(self, span: Span) -> Floats:
        """Return the share of each level that a band covers. A band is never impossible."""
        if self.numbers is None:
            # A band that cuts a level covers some of it, even where no share can be told.
            lows, highs = np.array(self.spans).T
            start, end = np.ceil(span) if self._integral else span
            return np.pad((lows < end) & (start < highs), (0, self.size - len(lows))).astype(float)
        start, end = self.numbers.below(np.array(span))[:, None] - np.arange(self.size)
        shares: Floats = (end.clip(0, 1) - start.clip(0, 1)).round(9)
        if not shares.any() and (level := self.locate(span[0])) is not None:
            shares[level] = 1
        return shares

    @cached
    def _integral(self) -> bool:
        return all(end.is_integer() for span in self.spans for end in span if np.isfinite(end))

    def locate(self, value: float) -> int | None:
        """Return the level whose span holds a number."""
        level = bisect_right(self.spans, (value, np.inf)) - 1
        return level if level >= 0 and value < self.spans[level][1] else None

    def series(self, codes: Codes, numbers: Floats | None = None) -> pl.Series:
        """Return a label for each code, or its number or date, which a bin needs given."""
        import polars as pl

        if self.boolean:
            cells = pl.Series(self.name, codes)
            is_true, is_false = cells == self.level("true"), cells == self.level("false")
            return is_true.set(~(is_true | is_false), None)
        if self.numbers is None and self.skipped_by:
            unasked = self.labels.index(NOT_ASKED)
            asked = np.where(codes == unasked, -1, codes - (codes > unasked))
            return labelled(asked, [w for w in self.labels if w != NOT_ASKED]).alias(self.name)
        if self.numbers is None:
            return labelled(codes, self.labels).alias(self.name)
        if numbers is None:
            numbers = np.append(self.means, np.nan)[codes]
        values = pl.Series(self.name, numbers, nan_to_null=True)
        if self.unit == "date":
            return values.cast(pl.Int32).cast(pl.Date)
        if self.unit == "datetime":
            return as_times(values)
        is_whole = self.numbers.decimals == 0 and (values % 1 == 0).all()
        return values.cast(pl.Int64) if is_whole else values


def as_times(days: pl.Series) -> pl.Series:
    """Turn days since 1970 into times, to the second."""
    import polars as pl

    seconds = (days * 86400).round().clip(upper_bound=253_402_300_799)  # The end of 9999.
    return (seconds.cast(pl.Int64) * 10**6).cast(pl.Datetime("us"))


def labelled(codes: np.ndarray, labels: Sequence[str]) -> pl.Series:
    """Return an Enum from positions in `labels`, of which -1 is null."""
    import polars as pl

    kind = pl.Enum(list(dict.fromkeys(labels)))
    if len(kind.categories) < len(labels) or not labels:
        return pl.Series([*labels, None], dtype=kind).gather(codes)
    unsigned = np.min_scalar_type(len(labels))
    is_as_wide = codes.itemsize == unsigned.itemsize
    physical = pl.Series(codes.view(unsigned) if is_as_wide else codes.astype(unsigned))
    if codes.min(initial=0) < 0:
        physical = physical.set(pl.Series(codes < 0), None)
    return physical.cat.to(kind)


def items_of(value: Any) -> list[Any]:
    """Return the items of a list, or a lone value as a list."""
    several = not isinstance(value, (str, bytes, Mapping)) and isinstance(value, Iterable)
    return list(value) if several else [value]
