"""What `given`, `by`, `groups` and `level` say, read once for every kind of figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np

from keyless._util.threads import cached
from keyless.codebook import Codebook, Column
from keyless.codebook.column import items_of
from keyless.codebook.condition import Condition, of_levels
from keyless.codebook.ordinal import NOT_ASKED
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.errors import QuestionError, listed
from keyless.query.estimation import margin
from keyless.query.groups import grouping
from keyless.query.question import Grouping, Question


@dataclass(eq=False)
class Asking:
    """A model, and the options of a question as the user wrote them."""

    codebook: Codebook
    network: Network
    provenance: Provenance
    given: Mapping[str, object] | None = None
    groups: Mapping[str, object] | None = None
    level: float = 0.95

    def __post_init__(self) -> None:
        if not (isinstance(self.level, (float, Real)) and 0 < float(self.level) < 1):
            raise QuestionError(f"level is {self.level!r}. Give a share, such as 0.9 for 90%.")
        if not (self.groups is None or isinstance(self.groups, Mapping)):
            raise QuestionError(f"groups is {self.groups!r}. Write it as {{column: groups}}.")

    @cached
    def groupings(self) -> dict[int, Grouping]:
        return {
            column: grouping(
                self.codebook.columns[column],
                written,
                partial(margin, self.network, self.provenance, column),
            )
            for column, written in self._groups.items()
        }

    @cached
    def conditions(self) -> dict[int, Condition]:
        return self.parsed(self.given)

    def parsed(self, given: Mapping[str, object] | None) -> dict[int, Condition]:
        """Read conditions, each of which may be the name of one of the groups."""

        def meant(name: str, wanted: object) -> object:
            sets = self._groups.get(self.codebook.position(name))
            if isinstance(sets, Mapping) and isinstance(wanted, str):
                return sets.get(wanted, wanted)
            return wanted

        if self.groups and isinstance(given, Mapping):
            given = {name: meant(name, wanted) for name, wanted in given.items()}
        return self.codebook.conditions(given)

    def positions(self, names: object) -> list[int]:
        return [] if names is None else list(map(self.codebook.position, items_of(names)))

    def shares(self, targets: object, by: object = None) -> Question:
        """Ask about the levels or groups of some columns."""
        if not (asked := self.positions(targets)):
            raise QuestionError(f"Name a column, from {listed(self.codebook.names)}.")
        return self.question(self.positions(by), asked)

    def amounts(
        self, names: Sequence[object], by: object = None, is_fine: bool = False
    ) -> Question:
        """Ask about the numbers of some columns."""
        asked = [self.positions(name) for name in names]
        if any(len(columns) != 1 for columns in asked):
            raise QuestionError(f"Name one column, from {listed(self.codebook.names)}.")
        for (column,) in asked:
            self.codebook.columns[column].require_numbers()
        return self.question(self.positions(by), (), [column for (column,) in asked], is_fine)

    def addable(self, names: Sequence[object], by: object = None) -> Question:
        """Ask about the totals of some columns."""
        question = self.amounts(names, by)
        for column in (self.codebook.columns[position] for position in question.amounts):
            if column.unit != "number":
                raise QuestionError(
                    f"{column.name!r} holds dates, which have no total. Ask for their mean.",
                    column=column.name,
                )
        return question

    def question(
        self,
        by: Sequence[int],
        targets: Sequence[int] = (),
        amounts: Sequence[int] = (),
        is_fine: bool = False,
    ) -> Question:
        # An amount may be broken down by groups of itself, as income is by its tenths.
        named = [*targets, *amounts, *[c for c in by if c not in amounts or c not in self._groups]]
        for columns in (named, by):
            if len(set(columns)) < len(columns):
                name = self.codebook.names[max(columns, key=columns.count)]
                raise QuestionError(f"{name!r} is asked for twice. Name it once.", column=name)
        groups = {}
        if self.groups:
            groups = {c: found for c, found in self.groupings.items() if c in by or c in targets}
        conditions = self._among_asked(amounts, by) if amounts else self.conditions
        return Question.of(
            self.codebook, self.network, by, targets, amounts, conditions, groups, is_fine
        )

    def _among_asked(self, amounts: Sequence[int], by: Sequence[int]) -> dict[int, Condition]:
        """Narrow the conditions to those who were asked for the amounts, where a filter is named.

        The network leaves the others a vanishing chance of a number, which would still have a mean.
        """
        conditions, columns = dict(self.conditions), self.codebook.columns
        for amount in amounts:
            if sum(amount in held for held in self.provenance.held.values()) > 1:
                continue  # One table may have asked those whom another skipped.
            for named in (*by, *conditions):
                if not (levels := _unasked_levels(columns[amount], named, columns[named])):
                    continue
                asked = ~of_levels(columns[named], np.isin(range(columns[named].size), levels))
                conditions[named] = asked & conditions.get(named, asked)
                if not conditions[named].shares.any():
                    raise QuestionError(
                        f"There is no answer: {columns[amount].name!r} was not asked of those "
                        f"people. Loosen the condition on {columns[named].name!r}.",
                        column=columns[amount].name,
                    )
        return conditions

    @cached
    def _groups(self) -> dict[int, object]:
        return {self.codebook.position(name): how for name, how in (self.groups or {}).items()}


def _unasked_levels(question: Column, position: int, column: Column) -> tuple[int, ...]:
    """Return the levels of a filter, or of a question behind the same filters, that skip one."""
    skips = question.skipped_by
    is_behind = all({*levels} <= {*skips.get(c, ())} for c, levels in column.skipped_by.items())
    own = (column.labels.index(NOT_ASKED),) if column.skipped_by and is_behind else ()
    return (*skips.get(position, ()), *own)
