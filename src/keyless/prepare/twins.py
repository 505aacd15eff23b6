"""Finding a number that a table also holds in bands, such as income beside an income band.

Its bins must end where the bands do, or a drawn number could fall outside its drawn band.
"""

from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np

from keyless.codebook.spans import just_above
from keyless.prepare.summaries import ColumnSummary, NumberGroups

# Bands are often labelled in thousands.
_UNITS = (1, 1000)


def band_cuts(number: ColumnSummary, others: Iterable[ColumnSummary]) -> Iterator[str]:
    """Yield, as conditions, the edges of any other column's bands that count the same rows."""
    if not number.groups.size or number.bands or number.dated:
        return
    for banded, unit in product((other for other in others if other.bands), _UNITS):
        held = sorted(
            (span[1], banded.labels[label].rows)
            for label, span in banded.bands.items()
            if label in banded.labels
        )
        below = np.cumsum([rows for _, rows in held])
        cuts = [_condition(high, unit) for high, _ in held[:-1]]
        if [_rows_below(number.groups, end) for end, _ in cuts] == below[:-1].tolist():
            yield from (condition for _, condition in cuts)


def _condition(high: float, unit: int) -> tuple[float, str]:
    """Return where a band ends in the number's own unit, and the same as a condition."""
    plain = round(high, 9)
    edge = round(plain * unit, 9)
    return (edge, f"<{edge:f}") if plain == high else (just_above(edge), f"<={edge:f}")


def _rows_below(groups: NumberGroups, end: float) -> float:
    return float(groups.rows[groups.highs < end].sum())
