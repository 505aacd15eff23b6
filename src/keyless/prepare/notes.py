"""Telling the user what was decided for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from keyless.codebook import Column
from keyless.codebook.labels import label_key
from keyless.errors import listed
from keyless.prepare.matching import Holders
from keyless.prepare.names import names_a_weight
from keyless.prepare.recode import MISSING_LABEL
from keyless.prepare.table import OpenTable


def table_notes(opened: OpenTable) -> list[str]:
    notes = list(opened.notes)
    by_reason = defaultdict(list)
    for column in opened.selection.used:
        if column in opened.left_out:
            by_reason[opened.left_out[column]].append(column)
        elif not (opened.scope.weight or opened.scope.count) and names_a_weight(column):
            notes.append(f"{column!r} is an ordinary column; if it is a survey weight, set weight")
    for reason, columns in by_reason.items():
        why = reason.replace("it ", "each ", 1) if len(columns) > 1 else reason
        notes.append(f"left out {listed(columns)}: {why}")
    return [f"Table {opened.name!r}: {note.rstrip('.')}." for note in notes]


def column_notes(column: Column, holders: Holders) -> Iterator[str]:
    opened, name = holders[0]
    if column.name != (own := opened.selection.names[name]) and column.name == f"{own}_":
        yield f"Column {own!r} is called {column.name!r}, as answers have a column of that name."
    if column.numeric:
        words = [word for word in column.labels[len(column.spans) :] if word != MISSING_LABEL]
        if words:
            yield (
                f"Column {column.name!r} has {listed(words)} among its numbers, kept as levels and "
                "left out of means. List them in missing if they are not answers."
            )
    for opened, name in holders:
        summary = opened.summaries[name]
        start = f"Table {opened.name!r}: in {column.name!r},"
        if summary.numbers.size and summary.bands:
            yield f"{start} {listed(summary.bands)} has no exact number, so means are approximate."
        if len(set(map(label_key, summary.words))) < len(summary.words):
            levels = Counter(map(column.level, summary.words))
            if merged := sorted(word for word in summary.words if levels[column.level(word)] > 1):
                yield f"{start} these differ in case or spacing, and are merged: {listed(merged)}."
