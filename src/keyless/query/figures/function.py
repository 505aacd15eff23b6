"""Any function of the population's rows, by simulation, with ranges from a parametric bootstrap.

Every varied network is drawn from with the same random numbers, so that the scatter of the function
over them is theirs, and hardly that of the draws.
"""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial, reduce
from itertools import chain, islice, product
from math import isclose, prod
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

from keyless._util.progress import counting
from keyless._util.threads import cached, parallel_map, thread_count
from keyless.codebook import Codebook, Column
from keyless.codebook.labels import label_text
from keyless.core.network import Network
from keyless.core.notes import Note
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.errors import LimitError, QuestionError
from keyless.infer.draws import draw
from keyless.infer.evidence import Conditions, meeting, parts_of
from keyless.infer.premultiply import premultiply
from keyless.infer.rng import streams, uniforms
from keyless.learn.bootstrap import parametric_bootstrap, plausible
from keyless.query import notes as wording
from keyless.query.ask import columns_of, nobody
from keyless.query.asking import Asking
from keyless.query.bases import rows_behind
from keyless.query.estimation import chance_of, estimated
from keyless.query.footing import Footing, consulted, footing
from keyless.query.question import Question
from keyless.query.result import RANGES, Comparison, Result
from keyless.query.uncertainty.influence import involved

Function = Callable[[pl.DataFrame], Any]
Values = dict[str | None, float]

_REPLICATES, _PIECES = 40, 5
# Simulated rows for each observed one: in a batch, and in all the batches of the estimate.
_IN_BATCH, _IN_ALL = 4, 32
_BATCH_ROWS, _BATCHES = (2**14, 2**16), (8, 64)
# With fewer rows of a batch than this meeting the conditions, all are drawn to meet them.
_ENOUGH_ROWS = 1000
_MOST_GROUPS = 1000


@dataclass(frozen=True, eq=False)
class _Batches:
    """Draws batches of `size` rows, and keeps those that meet a question's conditions."""

    codebook: Codebook
    question: Question
    chance: float
    seed: int
    size: int = _BATCH_ROWS[0]

    def rows(
        self, networks: Sequence[Network], columns: Collection[int], number: int
    ) -> list[Rows]:
        """Draw the same batch from each network. A tied one keeps what it can of the last."""
        question, keys = self.question, np.arange(self.size) + number * self.size
        met: Conditions = {c: (question.partitions[c], m) for c, m in question.evidence.items()}
        forced = met if self.chance * self.size < _ENOUGH_ROWS else None
        keys = keys[: 2 * _ENOUGH_ROWS] if forced else keys
        wanted, rows, found = {*columns, *question.columns}, no_evidence(len(keys)), []
        for network, following in zip(networks, [*networks[1:], None], strict=True):
            passed = set[int]()
            if following and following.untied is network and not forced:
                passed = _untouched(following, wanted)
            rows = draw(
                premultiply(network), sorted(wanted | passed), rows, self.seed, keys=keys,
                conditions=forced,
            )  # fmt: skip
            kept = (rows.codes >= 0).all(axis=0) if forced else meeting(rows, met)
            if not kept.any():
                raise QuestionError("given is too rare to draw rows from. Loosen a condition.")
            found.append(rows.select(sorted(wanted)).take(np.flatnonzero(kept)))
            rows = rows.select(sorted(passed))
        return found

    def typed(self, rows: Rows) -> list[pl.Series]:
        columns = self.codebook.columns
        return [columns[c].series(rows[c], rows.values.get(c)) for c in rows.columns]

    def groups(self, rows: Rows) -> Iterator[np.ndarray]:
        """Mark the rows of each group. A part that is shared among groups is dealt out to them."""
        axes, keys = [], streams(self.seed + 1, np.arange(len(rows)))
        for axis in self.question.by:
            parts = parts_of(rows, axis.column, self.question.partitions[axis.column])
            members = np.eye(len(axis.labels)) if axis.members is None else axis.members
            points, starts = uniforms(axis.column, keys), members.cumsum(axis=1) - members
            pairs = zip(starts.T, members.T, strict=True)
            axes.append([(points - start[parts]) % 1 < share[parts] for start, share in pairs])
        return (reduce(np.logical_and, cell, np.ones(len(rows), bool)) for cell in product(*axes))


def _untouched(network: Network, wanted: Collection[int]) -> set[int]:
    """Return the ancestors of some columns that neither have a tie nor descend from one."""
    found = network.ancestry(wanted)
    for column in network.order:
        node = network.conditionals[column]
        kinds: set[str] = {term.kind for each in node.products for term in each.terms}
        kinds.update(curve.kind for each in node.products for curve in each.curves)
        if "tie" in kinds or not found.issuperset(node.parents):
            found.discard(column)
    return found


class _Replicates(NamedTuple):
    """The function's values, each (replicates, *cells), or None if not drawn.

    Attributes:
        batches: On separate batches from the network itself.
        sampled: On one batch from networks with other parameters.
        plausible: Likewise, from networks with other hidden dependence too.
        direct: As they would scatter over samples like the one table that holds all the columns.
            That assumes no shape, so it also covers what the parameters cannot vary.
    """

    batches: Floats
    sampled: Floats | None = None
    plausible: Floats | None = None
    direct: Floats | None = None

    def figures(self, level: float, is_fixed: bool) -> dict[str, Floats]:
        """`is_fixed` says that the tables leave nothing open but sampling noise."""
        estimate, scatter, count = _moments(self.batches)
        found = {f"{name}_{end}": estimate * np.nan for name in RANGES for end in ("low", "high")}
        if self.sampled is None:
            return {"estimate": estimate} | found
        centre = _moments(self.sampled)[0]
        least = 0 if self.direct is None else np.nan_to_num(_moments(self.direct)[1])

        def ends(values: Floats) -> tuple[Floats, Floats]:
            mean, variance, size = _moments(values)
            error = np.sqrt(np.maximum(variance, least) + scatter / count)
            reach = stdtrit(size - 1, (1 + level) / 2) * error
            return estimate + mean - centre - reach, estimate + mean - centre + reach

        low, high = found["ci_low"], found["ci_high"] = ends(self.sampled)
        lower, higher = (low, high) if self.plausible is None else ends(self.plausible)
        found |= {"likely_low": np.minimum(low, lower), "likely_high": np.maximum(high, higher)}
        found |= {"bound_low": estimate, "bound_high": estimate} if is_fixed else {}
        return {"estimate": estimate} | found


def _moments(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, the variance and the number of the replicates that gave a number."""
    known = np.ma.masked_invalid(values)
    mean, variance = known.mean(axis=0), known.var(axis=0, ddof=1)
    return mean.filled(np.nan), variance.filled(np.nan), np.maximum(known.count(axis=0), 1e-9)


@dataclass(frozen=True, eq=False)
class _Trials:
    """Runs a function on batches in which only the columns that it reads are drawn afresh.

    Attributes:
        filler: As many rows as a batch, of every column, which fill in the rest.
        size: The effective rows of the largest table that those columns come from.
    """

    function: Function
    asking: Asking
    batches: _Batches
    filler: pl.DataFrame
    used: Sequence[int]
    size: float

    @cached
    def keys(self) -> list[str | None]:
        return list(dict.fromkeys(key for run in self._own_values for cell in run for key in cell))

    def replicates(self, rests_on: Footing | None, rows: Floats, shares: Floats) -> _Replicates:
        """Draw those that a footing calls for, given each group's rows and share."""
        found = _Replicates(self._array(self._own_values))
        if rests_on is None:
            return found
        network, provenance, start = self.asking.network, self.asking.provenance, self.batches.seed
        wanted = {*self.used, *self.batches.question.columns}
        seeds = range(start * _REPLICATES, (start + 1) * _REPLICATES)
        sampled = parametric_bootstrap(network, provenance, seeds, wanted)
        if len(rests_on.tables) == 1:
            drawn = len(self._own[0]) * shares / _PIECES
            direct = self._array(list(self._pieces())) * np.sqrt(drawn / np.maximum(rows, 1e-100))
            return found._replace(sampled=self._varied([each] for each in sampled), direct=direct)
        either = plausible(network, provenance, seeds, wanted)
        # Without ties of its own, the network's bootstrap is the one that those are tied from.
        is_untied = network is network.untied
        pairs = ((tied.untied if is_untied else next(sampled), tied) for tied in either)
        both = self._varied(pairs)
        return found._replace(sampled=both[::2], plausible=both[1::2])

    @cached
    def _own(self) -> list[Rows]:
        count = int(np.clip(_IN_ALL * self.size / self.batches.size, *_BATCHES))
        return list(self._drawn(([self.asking.network], number) for number in range(count)))

    @cached
    def _own_values(self) -> list[list[Values]]:
        return [self._evaluated(self.function, rows) for rows in self._own]

    def _varied(self, networks: Iterable[Sequence[Network]]) -> Floats:
        drawn = self._drawn((some, 0) for some in networks)
        return self._array([self._evaluated(self.function, rows) for rows in drawn])

    def _pieces(self) -> Iterator[list[Values]]:
        """A piece of a batch may have too few rows of a group for the function to work."""
        for rows in self._own[: _REPLICATES // _PIECES]:
            for index in np.array_split(np.arange(len(rows)), _PIECES):
                yield self._evaluated(partial(_tried, self.function), rows.take(index))

    def _drawn(self, batches: Iterator[tuple[Sequence[Network], int]]) -> Iterator[Rows]:
        """Draw numbered batches a few at a time. The user's function never runs in a thread."""

        def rows(batch: tuple[Sequence[Network], int]) -> list[Rows]:
            return self.batches.rows(batch[0], self.used or [0], batch[1])

        while some := list(islice(batches, 2 * thread_count())):
            with counting(None):
                drawn = parallel_map(rows, some)
            yield from chain.from_iterable(drawn)

    def _evaluated(self, function: Function, rows: Rows) -> list[Values]:
        def value(group: np.ndarray) -> Values:
            if not len(index := np.flatnonzero(group).astype(np.uint32)):
                return {}
            frame = self.filler.head(len(index))
            for column, series in zip(rows.columns, typed, strict=True):
                frame.replace_column(column, series[index])
            return _values(function(frame))

        typed = self.batches.typed(rows)
        return list(map(value, self.batches.groups(rows)))

    def _array(self, runs: Sequence[Sequence[Values]]) -> Floats:
        cells = [[[values.get(key, np.nan) for key in self.keys] for values in run] for run in runs]
        return np.array(cells).reshape(len(runs), *self.batches.question.shape, len(self.keys))


def _trials(asking: Asking, function: Function, question: Question, seed: int) -> _Trials:
    codebook, network, provenance = asking.codebook, asking.network, asking.provenance
    batches = _Batches(codebook, question, chance_of(network, provenance, question).share, seed)
    (rows,) = batches.rows([network], range(len(codebook.columns)), 0)
    first = pl.DataFrame(batches.typed(rows))
    _refuse_sums(function, first)
    used = _columns_read(function, first)
    asking = replace(asking, network=consulted(network, provenance, question.columns.union(used)))
    size = max((provenance.origin_of[c].size for c in used if provenance.origins), default=0)
    batches = replace(batches, size=int(np.clip(_IN_BATCH * size, *_BATCH_ROWS)))
    filler = first[np.arange(batches.size) % len(first)]
    return _Trials(function, asking, batches, filler, used, size)


def estimate(
    asking: Asking, function: Function, by: object, uncertainty: bool, seed: int
) -> Result:
    """Estimate a function of rows in each group, where it gives a number or a dict of them."""
    codebook, network, provenance = asking.codebook, asking.network, asking.provenance
    if not callable(function):
        raise QuestionError(
            f"estimate takes a function of a polars frame, not {function!r}. "
            "An example is lambda rows: rows['income'].std()."
        )
    question = asking.question(asking.positions(by))
    if (count := prod(question.shape)) > _MOST_GROUPS:
        raise LimitError(
            f"A function of {count:,} groups is past the limit of {_MOST_GROUPS:,}. "
            "Ask with fewer by columns, or join their levels with groups."
        )
    sums = estimated(network, provenance, question).sums
    if not (groups := sums(question.group)[0]).any():
        raise nobody(codebook, network, question)
    trials = _trials(asking, function, question, seed)
    read = {column: network.partition(column) for column in trials.used}
    asked = replace(question, partitions={**read, **question.partitions})
    rests_on, rows = footing(network, provenance, asked.columns), groups * np.nan
    if has_ranges := uncertainty and bool(provenance.origins):
        rows = rows_behind(provenance, asked, sums, question.group, trials.batches.chance)[0]
    simulated = trials.replicates(rests_on if has_ranges else None, rows, groups)
    origins = involved(provenance, asked.columns)
    gaps = [o.tables[0] for o in origins for gap in o.gaps if asked.columns & set(gap.children)]
    is_fixed = len(rests_on.tables) == 1 and not gaps
    figures = simulated.figures(asking.level, is_fixed)
    names = [codebook.names[column] for column in trials.used]
    labels = tuple(key or "" for key in trials.keys)
    notes = [*map(_extrapolated, dict.fromkeys(gaps)), *[wording.EMPTY_GROUPS] * (not groups.all())]
    return Result(
        columns=(*columns_of(codebook, question), *[Column("figure", labels)] * (labels != ("",))),
        subject=_subject(function, names),
        targets=tuple(names),
        by=tuple(codebook.names[axis.column] for axis in question.by),
        given=dict(asking.given or {}),
        unit="number",
        level=asking.level,
        figures=figures if uncertainty else {"estimate": figures["estimate"]},
        groups=groups,
        rows=rows if has_ranges else None,
        draws=len(simulated.batches) * trials.batches.size * trials.batches.chance,
        basis=rests_on.basis,
        rests_on=wording.sentence(codebook, provenance, asked, rests_on),
        remarks=tuple(notes),
        subtract=partial(_difference, simulated, is_fixed),
    )


def _difference(
    simulated: _Replicates, is_fixed: bool, answer: Result, cells: Comparison
) -> Result:
    def apart(values: Floats | None) -> Any:
        if values is None:
            return None
        return np.array(
            [np.subtract(*(cells.taken(run, cell) for cell in cells)) for run in values]
        )

    def least(values: Floats) -> Floats:
        return np.asarray(np.minimum(*(cells.taken(values, cell) for cell in cells)))

    figures = _Replicates(*map(apart, simulated)).figures(answer.level, is_fixed)
    return replace(
        answer,
        figures={name: figures[name] for name in answer.figures},
        groups=least(answer.groups),
        rows=None if answer.rows is None else least(answer.rows),
    )


def _refuse_sums(function: Function, frame: pl.DataFrame) -> None:
    """Refuse a function that grows with the rows, since their number means nothing."""
    once, twice = (_values(function(rows)) for rows in (frame, pl.concat([frame, frame])))
    if any(v and isclose(twice.get(key, 0), 2 * v, rel_tol=1e-6) for key, v in once.items()):
        raise QuestionError(
            "The function doubles when the rows are doubled, as a sum or a count does, and their "
            "number means nothing. Take a mean, and multiply it by model.population_size."
        )


def _columns_read(function: Function, frame: pl.DataFrame) -> list[int]:
    """Find the columns that matter to a function, by giving all rows one value in each."""
    base = repr(_values(function(frame)))

    def matters(columns: Sequence[pl.Series]) -> bool:
        for end in (0, -1):
            flat = (column.sort(nulls_last=not end).gather([end]) for column in columns)
            changed = frame.with_columns(column.new_from_index(0, len(frame)) for column in flat)
            if repr(_values(_tried(function, changed))) != base:
                return True
        return False

    columns = frame.get_columns()
    unread = {place for place, column in enumerate(columns) if not matters([column])}
    is_hidden = len(unread) > 1 and matters([columns[place] for place in unread])
    return [place for place in range(len(columns)) if is_hidden or place not in unread]


def _tried(function: Function, rows: pl.DataFrame) -> object:
    """Call a function on rows that it need not suit, as a regression does not suit a constant."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(rows)
    except Exception:
        return None


def _values(returned: object) -> Values:
    if isinstance(returned, pl.DataFrame) and returned.height == 1:
        returned = returned.item() if returned.width == 1 else returned.row(0, named=True)
    if isinstance(returned, Mapping) and returned:
        return {label_text(key): _number(value) for key, value in returned.items()}
    return {None: _number(returned)}


def _number(value: object) -> float:
    if value is None:
        return np.nan
    if isinstance(value, Real | Decimal | np.bool_):
        # Sums over threads differ in their last digits.
        return float(f"{float(value):.12g}")
    raise QuestionError(
        f"The function gave a {type(value).__name__}. It must give a number, or a dict of numbers."
    )


def _subject(function: Function, columns: Sequence[str]) -> str:
    name = getattr(function, "__name__", "")
    what = name if name.isidentifier() else "A function"
    return f"{what} of {' and '.join(columns) if 0 < len(columns) < 6 else 'the rows'}"


def _extrapolated(table: str) -> Note:
    text = f"{table} does not cover all of the population. The answer is extrapolated for the rest"
    return Note(f"{text}, and its ranges do not allow for that.", "extrapolated", table)
