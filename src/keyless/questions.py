"""The questions that a model answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, cast

from keyless._util.atomic import PathLike
from keyless._util.progress import counting, stage, watching
from keyless.answer import Answer, Profile
from keyless.codebook import Codebook
from keyless.codebook.column import items_of
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.errors import OptionError, QuestionError
from keyless.options.checks import whole_number
from keyless.query.ask import ask
from keyless.query.asking import Asking
from keyless.query.estimand import Estimand, Mean, Shares
from keyless.query.estimation import chance_of
from keyless.query.figures.profile import profile
from keyless.query.figures.quantile import Quantile
from keyless.query.figures.ratio import Ratio
from keyless.query.figures.total import Count, Sum
from keyless.query.population import population_of
from keyless.query.question import Question

if TYPE_CHECKING:
    import polars as pl

Names = str | Sequence[str]
Given = Mapping[str, object] | None
Groups = Mapping[str, object] | None


@dataclass(frozen=True, eq=False, repr=False)
class Questions:
    """The part of `Model` that gives figures, each with its ranges."""

    codebook: Codebook
    network: Network
    provenance: Provenance = field(default_factory=Provenance)

    def query(
        self,
        target: Names,
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        uncertainty: bool = True,
    ) -> Answer:
        """Return the shares of a column's levels, or the joint table of several columns.

        Args:
            given: For each column a label, a list of labels, or a range such as ">=30".
            by: Columns whose groups each get their own shares.
            groups: For each column, what to use in place of its levels: a number of equal
                groups, a list of edges, or {name: condition}.
            level: The confidence of the ranges.
            uncertainty: False computes the estimate alone.
        """
        question = Asking(*self._parts, given, groups, level).shares(target, by)
        return self._answer(Shares(question, level=level), given, uncertainty)

    def mean(
        self,
        target: str,
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        uncertainty: bool = True,
    ) -> Answer:
        """Return the mean of a numeric column. The options are those of `query`."""
        question = Asking(*self._parts, given, groups, level).amounts([target], by)
        return self._answer(Mean(question, level=level), given, uncertainty)

    def count(
        self,
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        uncertainty: bool = True,
    ) -> Answer:
        """Return how many of the population meet some conditions, with the options of `query`."""
        asking = Asking(*self._parts, given, groups, level)
        return self._scaled(Count, asking, asking.question(asking.positions(by)), uncertainty)

    def total(
        self,
        target: str,
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        uncertainty: bool = True,
    ) -> Answer:
        """Return the sum of a numeric column over the population, with the options of `query`."""
        asking = Asking(*self._parts, given, groups, level)
        return self._scaled(Sum, asking, asking.addable([target], by), uncertainty)

    def quantile(
        self,
        target: str,
        q: float | Sequence[float] = 0.5,
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        uncertainty: bool = True,
    ) -> Answer:
        """Return the value that a share `q` does not pass, or one for each of a list of shares."""
        shares = items_of(q)
        if not shares or not all(isinstance(s, Real) and 0 < float(s) < 1 for s in shares):
            raise QuestionError(f"q is {q!r}. Give shares between 0 and 1: the median is 0.5.")
        question = Asking(*self._parts, given, groups, level).amounts([target], by, is_fine=True)
        estimand = Quantile(
            question, tuple(map(float, shares)), not isinstance(q, Real), level=level
        )
        return self._answer(estimand, given, uncertainty)

    def ratio(
        self,
        numerator: str,
        denominator: str,
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        uncertainty: bool = True,
    ) -> Answer:
        """Return the total of one numeric column over that of another, among those with both."""
        question = Asking(*self._parts, given, groups, level).addable([numerator, denominator], by)
        return self._answer(Ratio(question, level=level), given, uncertainty)

    def estimate(
        self,
        function: Callable[["pl.DataFrame"], Any],
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        uncertainty: bool = True,
        seed: int = 0,
        progress: bool = False,
    ) -> Answer:
        """Return any other figure of the population, with the options of `query`.

        Args:
            function: Takes equally weighted rows, typed as `sample` types them, and gives a number
                or a dict of numbers. It is called many times, and must not depend on how many
                rows there are.
        """
        from keyless.query.figures.function import estimate

        asking, seed = Asking(*self._parts, given, groups, level), whole_number("seed", seed, 0)
        with watching("Estimating", progress), counting(None, "runs of the function") as count:
            return Answer(**vars(estimate(asking, count.calls(function), by, uncertainty, seed)))

    def profile(
        self,
        segment: Mapping[str, object],
        given: Given = None,
        *,
        columns: Names | None = None,
        groups: Groups = None,
        level: float = 0.95,
        progress: bool = False,
    ) -> Profile:
        """Rank the levels of every other column by how much commoner they are in a segment.

        Args:
            segment: Conditions, written as in `given`.
            given: Whom it is drawn from and compared with, if not everyone.
            columns: The columns to compare it on, if not all.
        """
        asking = Asking(*self._parts, given, groups, level)
        with watching("Profiling", progress, "columns"):
            return Profile(**vars(profile(asking, segment, columns)))

    def tabulate(
        self,
        targets: Names,
        given: Given = None,
        *,
        by: Names | None = None,
        path: PathLike,
        groups: Groups = None,
        level: float = 0.95,
        title: str | None = None,
        progress: bool = False,
    ) -> None:
        """Write an Excel book with a table for each target, and the `by` columns side by side."""
        from keyless.query.crosstabs import banners_of, crosstabs
        from keyless.report.book import check_book, write_book

        asking = Asking(*self._parts, given, groups, level)
        check_book(path, (banners := banners_of(asking, by)).values())
        with watching("Tabulating", progress, "tables"):
            tables = crosstabs(asking, targets, banners)
            stage("Writing the book")
            write_book(tables, path, title)

    @property
    def population_size(self) -> float | None:
        """How many people counts and totals are of; None if that is unknown."""
        return population_of(self.codebook, self.provenance).size

    def with_population_size(self, size: float) -> Self:
        """Return a model whose counts and totals are of so many people."""
        if not (isinstance(size, Real) and isfinite(size) and float(size) > 0):
            raise OptionError(f"The population's size is {size!r}. Give a number above 0.")
        return replace(self, provenance=replace(self.provenance, population_size=float(size)))

    def _scaled(
        self, kind: type[Count | Sum], asking: Asking, question: Question, uncertainty: bool
    ) -> Answer:
        population = population_of(self.codebook, self.provenance)
        size, note = population.size, population.note
        if size is None:
            raise QuestionError(note)
        chance = chance_of(self.network, self.provenance, question)
        estimand = kind(question, size, chance, level=asking.level)
        answer = self._answer(estimand, asking.given, uncertainty)
        return replace(answer, remarks=(*answer.remarks, note))

    def _answer(self, estimand: Estimand, given: Given, uncertainty: bool) -> Answer:
        found = ask(*self._parts, estimand, dict(given or {}), uncertainty, Answer)
        return cast(Answer, found)

    @property
    def _parts(self) -> tuple[Codebook, Network, Provenance]:
        return self.codebook, self.network, self.provenance
