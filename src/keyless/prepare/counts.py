"""Suspecting that a table's rows stand for more than one observation each."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from keyless.codebook.labels import name_key
from keyless.errors import listed
from keyless.prepare.cube import MOST_PUBLISHED_ROWS, Cube, values_of
from keyless.prepare.names import (
    meaning,
    names_a_count,
    names_a_share,
    names_a_weight,
    names_an_id,
    words_of,
)
from keyless.prepare.summaries import ColumnSummary
from keyless.prepare.suspicion import Suspicion
from keyless.prepare.table import OpenTable
from keyless.prepare.unfit import holds_figures

_PEOPLE = re.compile(
    r"freq(uency)?|pop(ulation)?|pop(est|total)\w*|persons|people|residents|inhabitants|households"
    r"|respondents|adults|headcount|anzahl|einwohner|bevölkerung|personen|effectifs?|aantal"
    r"|población|habitantes|personas"
)
# Statistics offices put counts under these names, but others put anything there.
_FIGURE = re.compile(
    r"(obs)?values?|obs(ervations?)?|estimates?|n|counts?|number|num|total|cases|wert|valeur|valor"
    r"|nombre"
)
_AMOUNT = re.compile(
    r"income|pay|wages?|salary|earnings|rent|price|cost|spend\w*|sales|revenue|amount|mean|median"
    r"|average|avg|rate|ratio|index|score|per|density|area|min|max|gdp"
)
_MARGIN = re.compile(r"moe|se|cv|error|lower|upper|lci|uci")
_SEXES = [{"m", "male", "males", "men", "boys"}, {"f", "female", "females", "women", "girls", "w"}]
_FEW = 12
_YEAR = re.compile(r"(?<![0-9])(19|20)[0-9]{2}$")


def undeclared_count(opened: OpenTable, shared: Collection[str]) -> Iterator[Suspicion]:
    """Suspect a table with one row for each group, and figures that could be its people.

    `shared` are its columns that another table has too.
    """
    scope, rows, summaries = opened.scope, opened.profile.rows, opened.summaries
    if scope.count or scope.weight or not 1 < rows <= MOST_PUBLISHED_ROWS:
        return
    # Tables from one office all give their counts the same name.
    shared = [c for c in shared if not (_naming(c) and _is_amount(summaries[c]))]
    numbers = [c for c, held in summaries.items() if _is_amount(held) and c not in shared]
    figures = [c for c in numbers if _naming(c) or _sex(c) or holds_figures(summaries[c])]
    if not figures:
        return
    groups = [c for c in summaries if c not in figures and values_of(opened.profile.columns.get(c))]
    if any(c not in groups and c not in figures for c in summaries):
        return
    groups = [c for c in groups if summaries[c].distinct + bool(summaries[c].missing) > 1]
    repeating = [c for c in groups if summaries[c].distinct < rows]
    lone = [c for c in groups if c not in repeating and not names_an_id(c)]
    of_people = any(
        (c in shared and not summaries[c].dated) or _sorts_people(c, summaries[c]) for c in groups
    )
    found = [c for c in figures if _could_count(c, summaries[c], of_people)]
    others = [c for c in figures if c not in found and not _goes_with_counts(c)]
    if (
        not found
        or len(groups) > 20
        or (others and not (of_people and max(map(_naming, found)) > 1))
    ):
        return
    measures = [
        c for c in groups if summaries[c].groups.size > min(_FEW, rows / 2) and not _is_time(c)
    ]
    if not of_people:
        # Under a name such as `value`, a series in time or a table of measurements is no census.
        is_worded = any(summaries[c].words for c in groups) and not measures
        is_panel = any(_AMOUNT.fullmatch(word) for c in measures for word in words_of(c))
        if (
            is_panel
            or all(map(_is_time, groups))
            or not (is_worded or max(map(_naming, found)) > 1)
        ):
            return
    # A column with a value for each row classifies them, unless it only names records.
    classifying = [c for c in lone if c in shared or _sorts_people(c, summaries[c])]
    if not (classifying or (lone and not repeating)) and not (
        repeating and Cube.of(opened.source, scope, opened.profile, repeating).is_grid(rows)
    ):
        return
    found = [c for c in opened.source.fields if c in found]
    if not any(map(opened.is_meant, found)):
        count = _count_option(found)
        columns = [count] if isinstance(count, str) else next(iter(count.values()))
        evidence = (
            f"It has one row for each {listed(classifying or repeating or lone, 4)}, so "
            f"{listed(columns, 6)} may say how many observations each row stands for"
        )
        yield Suspicion("undeclared_count", opened.name, tuple(columns), evidence, {"count": count})


def _is_amount(summary: ColumnSummary) -> bool:
    plain = len(summary.words) <= 2 and not (summary.dated or summary.categorical or summary.bands)
    return bool(summary.groups.size and plain and summary.groups.lows[0] >= 0)


def _naming(name: str) -> int:
    """Return 2 for a name that says people, 1 for one that says a figure, and else 0."""
    words = words_of(name)
    if any(map(_AMOUNT.fullmatch, words)):
        return 0
    if any(map(_PEOPLE.fullmatch, words)):
        return 2
    return int(bool(_FIGURE.fullmatch("".join(words))) or names_a_count(name) or "count" in words)


def _is_time(name: str) -> bool:
    return not {"year", "time", "period", "date"}.isdisjoint(words_of(name))


def _sex(name: str) -> int:
    return next((i for i, words in enumerate(_SEXES, 1) if words.intersection(words_of(name))), 0)


def _sorts_people(name: str, summary: ColumnSummary) -> bool:
    aged = meaning(name) == "age" or "age" in words_of(name)
    return aged and (bool(summary.bands) or summary.distinct > 40)


def _could_count(name: str, summary: ColumnSummary, of_people: bool) -> bool:
    groups, naming = summary.groups, _naming(name)
    if names_a_share(name):
        return of_people and any(abs(groups.rows @ groups.means / w - 1) < 0.02 for w in (1, 100))
    if any(_AMOUNT.fullmatch(word) or _MARGIN.fullmatch(word) for word in words_of(name)):
        return False
    if naming:
        return naming > 1 or groups.integral or of_people
    return of_people and groups.integral and bool(np.median(groups.means) >= 100)


def _goes_with_counts(name: str) -> bool:
    return names_a_share(name) or any(map(_MARGIN.fullmatch, words_of(name)))


def _count_option(found: list[str]) -> str | dict[str, list[str]]:
    """Choose the column of counts, or the columns that are the levels of another."""
    sexes = [name for name in found if _sex(name)]
    if sorted(map(_sex, sexes)) == [1, 2]:
        return {"sex": sexes}
    best = max(reversed(found), key=lambda name: (_naming(name), not names_a_share(name)))
    parts = [name for name in found if not (_naming(name) or names_a_share(name))]
    return {"group": parts} if parts[1:] and not _YEAR.search(parts[-1]) else best


def undeclared_weight(opened: OpenTable) -> Iterator[Suspicion]:
    """Suspect a column that is named like a survey weight. Names mislead, so it stops nothing."""
    found = [
        name
        for name, held in opened.summaries.items()
        if held.groups.size > len(held.words) and not held.dated and names_a_weight(name)
        if held.groups.rows[held.groups.lows < 0].sum() <= max(1, 0.05 * held.rows)
        if not opened.is_meant(name)
    ]
    if found and not (opened.scope.weight or opened.scope.count):
        evidence = f"{found[0]!r} is an ordinary column, but may be the survey weight"
        evidence += f", as may {listed(found[1:], 4)}" * (len(found) > 1)
        yield Suspicion(
            "possible_weight", opened.name, (found[0],), evidence, {"weight": found[0]}, False
        )


def weighs_bodies(opened: OpenTable, column: str) -> bool:
    """Whether a column called weight is more likely in kilograms or pounds."""
    groups = opened.summaries[column].groups
    measured = any(re.search("height|bmi", name, re.IGNORECASE) for name in opened.summaries)
    bodily = 45 < np.average(groups.means, weights=groups.weights) < 220 and groups.highs[-1] < 700
    return name_key(column) in ("weight", "wt") and (measured or bool(bodily))
