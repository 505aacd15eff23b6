"""All the columns of a model, and how each table was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from keyless._util.threads import cached
from keyless.codebook.column import Column
from keyless.codebook.condition import Condition
from keyless.codebook.labels import name_key
from keyless.core.partition import Partition
from keyless.core.rows import Floats
from keyless.errors import QuestionError, listed, suggest


@dataclass(frozen=True)
class TableRecord:
    """How one table was read, as plain data.

    Attributes:
        rows: The observations used: rows, or the sum of the counts of a count table.
        columns: The model's name for each column used, by its name in the file.
        readings: For each column used, the rules that turn a cell into a label.
        group: The file's columns in the table's `group`.
        filtered_on: The items of each condition in its `where`, by the file's column.
        removed: The number of rows that its "where" left out, and then a "weight" of zero.
        left_out: Why each other column is not in the model.
        missing: The number of missing cells in each column that has any.
        differences: For each shared column, its total variation from the population's, or
            from the largest table's if the population lacks the column or is pooled.
    """

    name: str
    rows: float
    effective_size: float
    weight: str | None = None
    count: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    readings: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    missing: dict[str, float] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)
    group: tuple[str, ...] = ()
    filtered_on: dict[str, list[str]] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Codebook:
    """The columns by position. A fit sorts them by name, so their order in a file is lost.

    `lookalikes` are pairs of different tables' columns that may be one question.
    `calibrated_to` are the tables that describe the population together, if it is not just one.
    `population` is then the one that gives its size.
    """

    columns: Sequence[Column]
    tables: tuple[TableRecord, ...] = ()
    population: str | None = None
    notes: tuple[str, ...] = ()
    lookalikes: tuple[tuple[int, int], ...] = ()
    calibrated_to: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(self.columns))

    @cached
    def sizes(self) -> tuple[int, ...]:
        return tuple(column.size for column in self.columns)

    @cached
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        exact = {name: position for position, name in enumerate(self.names)}
        return exact, {name_key(name): position for name, position in exact.items()}

    def find(self, name: str) -> int | None:
        """Return a column's position, forgiving case and spacing, or None."""
        if not isinstance(name, (str, Real)):
            raise QuestionError(
                f"A column's name belongs where a {type(name).__name__} stands. Name a column, "
                f"from {listed(self.names)}. Conditions go in given."
            )
        exact, folded = self._positions
        return exact[name] if name in exact else folded.get(name_key(str(name)))

    def position(self, name: str) -> int:
        """Return a column's position, or refuse with the reason that it has none."""
        position = self.find(name)
        if position is not None:
            return position
        key = name_key(str(name))
        for table in self.tables:
            for held, reason in table.left_out.items():
                if name_key(held) == key:
                    raise QuestionError(
                        f"Column {held!r} of table {table.name!r} is not in the model: {reason}."
                    )
            for held, renamed in table.columns.items():
                if name_key(held) == key:
                    raise QuestionError(f"The model calls {held!r} {renamed!r}. Use that name.")
        raise QuestionError(f"The model has no column {name!r}. {suggest(name, self.names)}")

    @cached
    def scales(self) -> dict[int, Partition]:
        """The bins of each binned number, by position."""
        columns = enumerate(self.columns)
        return {p: column.partition() for p, column in columns if column.numeric and column.binned}

    def conditions(self, given: Mapping[str, object] | None) -> dict[int, Condition]:
        """Return the conditions of `given` by position."""
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            raise QuestionError(f"given is {given!r}. Write it as {{column: condition}}.")
        conditions = {self.position(name): wanted for name, wanted in given.items()}
        if len(conditions) < len(given):
            raise QuestionError("given names a column twice. Join its conditions into one.")
        return {p: Condition.parse(self.columns[p], wanted) for p, wanted in conditions.items()}

    def evidence(self, given: Mapping[str, object] | None) -> dict[int, Floats]:
        """Return, by position, the share of each level that meets a column's condition."""
        return {position: found.shares for position, found in self.conditions(given).items()}
