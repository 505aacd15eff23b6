"""The one list of suspicions about some tables, which `init` writes down and `fit` acts on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from keyless.codebook.column import items_of
from keyless.codebook.labels import label_key, name_key
from keyless.codebook.ordinal import YES
from keyless.core.statistics import weighted_quantile
from keyless.errors import listed
from keyless.prepare.align import agree
from keyless.prepare.counts import undeclared_count, undeclared_weight
from keyless.prepare.names import meaning, names_a_code
from keyless.prepare.sentinels import missing_codes
from keyless.prepare.shared import Holders, linking_renames
from keyless.prepare.summaries import FEW_VALUES, ColumnSummary
from keyless.prepare.suspicion import Suspicion
from keyless.prepare.table import OpenTable

# Weeks against months is the least that pay periods differ by.
_OTHER_UNIT = 3.7
_MEMBER = re.compile(r"buyer|bought|customer|client|member|subscriber|donor|user", re.IGNORECASE)


def suspicions(open_tables: Sequence[OpenTable], held: Mapping[str, Holders]) -> list[Suspicion]:
    """Return what is doubtful about examined tables, whose usable columns are `held`."""
    found: list[Suspicion] = []
    shared = [holders for holders in held.values() if len(holders) > 1]
    for opened in open_tables:
        others = {meaning(c) for o in open_tables if o is not opened for c in o.summaries}
        linked = {c for holders in shared for o, c in holders if o is opened}
        linked |= {c for c in opened.summaries if meaning(c) in others and c.isalpha()} & {
            c for c in opened.summaries if meaning(c) in ("age", "sex", "region", "education")
        }
        # Until its count is known, nothing else about a table can be judged.
        found += list(undeclared_count(opened, linked)) or [
            *opened.suspicions,
            *_missing_codes(opened),
            *undeclared_weight(opened),
            *_members_only(opened, held, len(open_tables)),
        ]
    doubted = {(each.table, column) for each in found for column in each.columns}
    for holders in shared:
        if not any((o.name, c) in doubted or o.is_meant(c) for o, c in holders):
            found += [*_code_columns(holders), *_other_units(holders)][:1]
    return found


def _missing_codes(opened: OpenTable) -> Iterator[Suspicion]:
    for column, summary in opened.summaries.items():
        name = opened.selection.names[column]
        is_code = summary.distinct > FEW_VALUES and names_a_code(name)
        if column in opened.left_out or opened.is_meant(column) or is_code:
            continue
        if codes := missing_codes(summary):
            is_coded = np.isin(summary.groups.lows, codes)
            rest, rows = summary.groups.take(~is_coded), summary.groups.rows[is_coded].sum()
            evidence = (
                f"{name!r} runs from {rest.lows[0]:.12g} to {rest.highs[-1]:.12g} but for "
                f"{listed(codes)} in {rows:,.0f} of its rows, which may stand for no answer"
            )
            known = items_of(opened.selection.missing.get(column, ()))
            options = {"missing": {name: [*known, *codes]}}
            yield Suspicion("missing_code", opened.name, (column,), evidence, options)


def _members_only(
    opened: OpenTable, held: Mapping[str, Holders], tables: int
) -> Iterator[Suspicion]:
    """Suspect a file in which everyone has said yes to something that no other table asks."""
    own = (h[0][1] for h in held.values() if len(h) == 1 and h[0][0] is opened)
    for column in own if tables > 1 and not opened.table.segment else ():
        summary, name = opened.summaries[column], opened.selection.names[column]
        label = label_key(*summary.labels) if summary.distinct == 1 else None
        is_yes = label in YES or (label == "1" and _MEMBER.search(name))
        if is_yes and not summary.missing and not opened.is_meant(column):
            evidence = (
                f"{name!r} is {listed(summary.labels)} in every row, so it may hold such people "
                "only, who would then pass for everyone"
            )
            yield Suspicion("members_only", opened.name, (column,), evidence, {"segment": name})
            return


def _code_columns(holders: Holders) -> Iterator[Suspicion]:
    """Suspect that a shared name is on a table's codes, and that their labels stand beside them."""
    for pair in combinations(holders, 2):
        for (opened, column), (other, its) in (pair, pair[::-1]):
            name, theirs = opened.selection.names[column], other.summaries[its]
            like = [c for c in opened.summaries if c != column and name_key(column) in name_key(c)]
            labels = [c for c in like if _are_twins(opened.summaries[c], opened.summaries[column])]
            labels = [c for c in labels if agree(opened.summaries[c], theirs)]
            own = opened.summaries[column]
            # The codes 1, 2, 3 would pass for ages.
            is_coarse = not own.words and theirs.groups.size > 2 * own.distinct
            if labels and (is_coarse or not agree(own, theirs)):
                evidence = f"{column!r} may hold the codes of the labels in {labels[0]!r}"
                renames = linking_renames(opened, {labels[0]: name})
                yield Suspicion(
                    "code_column", opened.name, (column,), evidence, {"rename": renames}
                )


def _are_twins(words: ColumnSummary, codes: ColumnSummary) -> bool:
    return bool(words.words) and words.frequencies == codes.frequencies


def _other_units(holders: Holders) -> Iterator[Suspicion]:
    """Suspect an amount whose quartiles in one table are all a multiple of those in another."""
    if len(holders) > 50 or meaning(holders[0][1]) == "age":
        return
    held = [(o, c, q) for o, c in holders if (q := _quartiles(o.summaries[c])) is not None]
    for (first, _, one), (opened, column, other) in combinations(held, 2):
        ratios = other / one if other[1] > one[1] else one / other
        if ratios.min() > _OTHER_UNIT and ratios.max() < 3 * ratios.min():
            name = opened.selection.names[column]
            evidence = (
                f"{name!r} is typically {other[1]:,.6g}, against {one[1]:,.6g} in {first.name!r}, "
                "so it may be coded differently, in another unit or for another period. Convert "
                "one of them to keep the link, or else keep them apart"
            )
            options = {"rename": {column: f"{name}_{opened.name}"}}
            yield Suspicion("other_unit", opened.name, (column,), evidence, options)


def _quartiles(summary: ColumnSummary) -> np.ndarray | None:
    """Return the quartiles of the amounts above zero, taking a band at its middle."""
    values, weights = summary.numbers.means, summary.numbers.weights
    if summary.dated or summary.categorical or summary.size < 30:
        return None
    if summary.numbers.size <= FEW_VALUES:
        bands = {label: span for label, span in summary.bands.items() if label in summary.labels}
        if len(bands) < 4:
            return None
        values = np.array(
            [min((max(a, 0) + b) / 2, 2 * a if a > 0 else b) for a, b in bands.values()]
        )
        weights = np.array([summary.labels[label].weight for label in bands])
    weights = weights * (values > 0)
    return weighted_quantile(values, weights, [0.25, 0.5, 0.75]) if weights.any() else None
