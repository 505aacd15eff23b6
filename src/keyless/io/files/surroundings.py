"""Telling a table from what people put round it: titles, headings, totals and footnotes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from unicodedata import normalize

from keyless.codebook.labels import as_number
from keyless.errors import FileError
from keyless.io.files.spellings import is_no_value

# The stripped cells of a row; a blank cell is "". The rows of one table are equally long.
Row = Sequence[str]

_MOST_TITLE_ROWS = 40
_MOST_HEADING_ROWS = 3
_FIGURE = re.compile(r"[-+(\u2212$€£ ]*[.,]?\d[-+\d.,:/'\u2019\seETZ%$€£)]*")
_TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt):?")
_BASE = re.compile(r"(?i)(un)?weighted (n|base|sample|total)\b.*|base(:.+| n| size)")
_PATTERN_TO_POLARS = re.compile(r"^(?:\*|\^.*\$)$")
_RULE = re.compile(r"[-=:+]+")
_COMMENTS = ("# ", "```")
_NOTES_HEADING = re.compile(r"(?i)(foot ?notes?|notes?|symbol legend|special values?|flags):")
_STATISTIC = re.compile(r"(?i)(median|mean|average)\b.*")
_FOOTNOTE = re.compile(r"(?i)[*#†©]|```|(sources?|notes?|quelle)\b.*:|\(\d+ rows?( affected)?\)")


@dataclass(frozen=True)
class Header:
    """Column names ("" where there is none), and the rows at which they and the records start."""

    names: list[str]
    start: int
    end: int


def find_header(rows: Sequence[Row]) -> Header:
    """Find the column names among the first rows of a table."""
    if not any(map(any, rows)):
        raise FileError("it is empty. Export the table again.")
    start = _first_header_row(rows)
    names, end = list(rows[start]), start + 1
    if not _tells_columns_apart(names, rows[end:]):
        if start and _filled(rows[start - 1]) > 1:
            names, start = _joined(rows[start - 1], names), start - 1
        elif end < len(rows) and _is_heading(rows[end], rows[end + 1 :]):
            names, end = _joined(names, rows[end]), end + 1
    while end < min(len(rows), start + _MOST_HEADING_ROWS) and _is_subheading(rows, end):
        end += 1
    _refuse_if_a_record(names, rows[end:])
    _refuse_if_a_cross_tab(rows[end:])
    return Header(names, start, end)


def count_footer(last: Sequence[Row], first: Sequence[Row]) -> int:
    """Count the last rows that are totals, footnotes or empty, given also the first records."""
    headings = (p for p in range(2, len(last)) if opens_notes(last[p]) and not any(last[p - 1]))
    end = next(headings, len(last))
    kept = end
    for place in reversed(range(1, end)):
        row = last[place]
        if any(row):
            above = [*first[: max(0, len(first) - len(last) + place)], *last[:place]]
            is_whole = bool(first) and list(first[0]) == list(last[0])
            sums_up = _is_total(row, last[:place], is_whole) or _is_statistic(row, above)
            if not (sums_up or _is_footnote(row, above)):
                if _filled(row) > 1 or end - place > _MOST_TITLE_ROWS:
                    break
                continue  # A lone cell goes only if a footnote starts above it.
            # A statistic may have its own line of units.
            kept = place - (sums_up and _filled(last[place - 1]) == 1 and not last[place - 1][0])
    return len(last) - kept


def opens_notes(row: Row) -> bool:
    """Whether a row is a heading such as `Footnotes:`, under which nothing is a record."""
    return _filled(row) == 1 and _NOTES_HEADING.fullmatch(row[0].strip()) is not None


def unique_names(names: Sequence[str]) -> list[str]:
    """Tidy column names, name the nameless by position, and number the repeats."""
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for place, raw in enumerate(names, 1):
        tidy = " ".join(normalize("NFC", raw).split()) or f"column {place}"
        name = base = _PATTERN_TO_POLARS.sub(r"(\g<0>)", tidy)
        while name in taken:
            repeats[base] += 1
            name = f"{base} ({repeats[base] + 1})"
        taken[name] = None
    return list(taken)


def is_figure(cell: str) -> bool:
    """Whether a cell looks like a number or a date."""
    return _FIGURE.fullmatch(cell) is not None


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _column(rows: Sequence[Row], place: int) -> list[str]:
    return [row[place] for row in rows if not is_no_value(row[place])]


def _holds_figures(values: Sequence[str]) -> bool:
    return sum(map(is_figure, values[:30])) > 0.7 * len(values[:30])


def _first_header_row(rows: Sequence[Row]) -> int:
    top = [place for place, row in enumerate(rows) if any(row)][:_MOST_TITLE_ROWS]
    widest = max(_filled(rows[place]) for place in top)
    # pandas leaves the first of two columns nameless.
    wide = [
        p for p in top if 2 * _filled(rows[p]) > widest or _extent(rows[p]) == len(rows[p]) == 2
    ]
    return next((place for place in wide[1:] if _follows_details(rows, place)), wide[0])


def _follows_details(rows: Sequence[Row], place: int) -> bool:
    """Whether a row is a header, under details of the export that are about as wide."""
    row, above = rows[place], rows[:place]
    commented = all(line[0].startswith(_COMMENTS) or not any(line) for line in above)
    after_gap = not any(above[-1]) and max(map(_filled, above)) <= min(2, _filled(row))
    wider = _extent(row) > max(map(_extent, above))
    if row[0].startswith(_COMMENTS):
        return False
    if not (commented or after_gap or wider) or row in above or any(map(is_figure, row)):
        return False
    found = _compare(row, rows[place + 1 :])
    convincing = found["word over figures"] or found["new label"] >= min(2, len(row))
    return bool(convincing) and not found["known label"] + found["figure"]


def _extent(row: Row) -> int:
    return next((place + 1 for place in reversed(range(len(row))) if row[place]), 0)


def _tells_columns_apart(names: Row, below: Sequence[Row]) -> bool:
    given = [name for name in names if name]
    nameless = [p for p, name in enumerate(names) if p and not name and _column(below, p)]
    return len(set(given)) == len(given) and not nameless


def _compare(row: Row, below: Sequence[Row]) -> Counter[str]:
    """Count how a row's cells stand to the columns under them."""
    found: Counter[str] = Counter()
    for place, cell in enumerate(row):
        values = _column(below, place) if cell else []
        if not values:
            continue
        if _holds_figures(values):
            usual = is_figure(cell) or is_no_value(cell) or cell in values
            found["figure" if usual else "word over figures"] += 1
        elif cell in values:
            found["known label"] += 1
        elif 4 * len(set(values)) <= len(values):
            found["new label"] += 1
    return found


def _is_heading(row: Row, below: Sequence[Row]) -> bool:
    found = _compare(row, below)
    unusual = found["word over figures"] + found["new label"]
    return not found["figure"] and unusual > 2 * found["known label"]


def _is_subheading(rows: Sequence[Row], place: int) -> bool:
    """Whether a row under the names holds units or question texts. A record must never pass."""
    row = ["" if _RULE.fullmatch(cell) else cell for cell in rows[place]]
    if not any(row):
        return any(rows[place])
    found = _compare(row, rows[place + 1 :])
    if found["figure"] or found["known label"] or not found["word over figures"]:
        return False
    bracketed = any(re.fullmatch(r"\(.*\)|\[.*\]", cell) for cell in row)
    return bracketed or found.total() > 1 or _filled(row) == 1 < len(row)


def _joined(upper: Row, lower: Row) -> list[str]:
    """Make one name for each column from a row of groups and the row under it."""
    groups = list(accumulate(upper, lambda group, cell: cell or group, initial=""))[1:]
    uses, spans = Counter(lower), Counter(groups)
    names = []
    for own, group, name in zip(upper, groups, lower, strict=True):
        if not name or (own and spans[group] == 1):
            names.append(own)
        else:
            names.append(name if uses[name] == 1 or not group else f"{group}: {name}")
    return names


def _refuse_if_a_record(names: Row, below: Sequence[Row]) -> None:
    found = _compare(names, [row for row in below if row != names])
    figures = [name for name in names if is_figure(name)]
    # Years and positions do name columns, but they come in order.
    in_order = sorted({name for name in figures if name.isdecimal()}, key=int)
    if found["word over figures"] or not found["figure"] + found["known label"]:
        return
    repeated = all(sum(row[p] == name for row in below) > 1 for p, name in enumerate(names))
    if (
        in_order not in (figures, figures[::-1])
        or (found["known label"] and found["figure"])
        or repeated
    ):
        raise FileError(
            "its first row holds values, not column names. Add a row of names above the records."
        )


def _refuse_if_a_cross_tab(records: Sequence[Row]) -> None:
    for row in records:
        base = next(filter(_BASE.fullmatch, row[:2]), None)
        if base and sum(map(is_figure, row)) >= max(2, _filled(row) - 2):
            raise FileError(
                f"it is a printed cross-tab (it has a row of {base!r}), not records. Use a file "
                "with one row for each respondent, or one for each combination with its count."
            )


def _is_total(row: Row, above: Sequence[Row], is_whole: bool) -> bool:
    """Whether a row is named as the total of records, and adds up those that are in view."""
    words = [(p, cell) for p, cell in enumerate(row) if cell and not is_figure(cell)]
    if len(words) != 1 or not _TOTAL.fullmatch(words[0][1]):
        return False
    if words[0][1] in _column(above, words[0][0]):
        return False
    for place, decimal in product(range(len(row)), ".,"):
        own, *parts = (_amount(cell, decimal) for cell in [row[place], *_column(above, place)])
        most = 1.005 * sum(parts) if is_whole else own
        if len(parts) > 1 and 0 < 0.995 * sum(parts) <= own <= most:
            return True
    return False


def _amount(cell: str, decimal: str) -> float:
    digits = re.sub(f"[^-0-9{decimal}]", "", cell).replace(",", ".")
    return (is_figure(cell) and as_number(digits)) or 0.0


def _is_statistic(row: Row, above: Sequence[Row]) -> bool:
    """Whether a row gives a median or the like under a column of bands."""
    stubs = _column(above, 0)
    banded = sum(bool(re.search("[0-9]", stub)) for stub in stubs) > len(stubs) / 2
    figures = all(is_figure(cell) for cell in row[1:] if cell)
    return bool(_STATISTIC.fullmatch(row[0])) and banded and figures and row[0] not in stubs


def _is_footnote(row: Row, above: Sequence[Row]) -> bool:
    place, cell = next((place, cell) for place, cell in enumerate(row) if cell)
    values = _column(above, place)
    if is_figure(cell) or is_no_value(cell) or cell in values or any(map(is_figure, row)):
        return False
    width = max(map(_filled, above))
    if _FOOTNOTE.match(cell):
        return (_filled(row) < width or width == 1) and not any(map(_FOOTNOTE.match, values[:5]))
    if _filled(row) > 1 or width == 1:
        return False
    return not any(above[-1]) or (_holds_figures(values) and len(cell.split()) > 2)
