"""The one set of rules that turns a table's cells into codes, for every engine."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from keyless.codebook import Column
from keyless.codebook.labels import as_number
from keyless.codebook.spans import Span, is_point, just_above, parse_span
from keyless.core.rows import MISSING, Codes, Floats
from keyless.errors import TableError
from keyless.io.source import UNKNOWN, Coding, Kind, Value
from keyless.prepare.recode import MISSING_LABEL, RecodeRules


class Coder:
    """Codes the cells of one column, and gathers the bands that it meets on the way.

    With several readings, which is when rows could have come from any of several tables, a cell
    takes the code that they agree on.
    """

    def __init__(self, column: Column, *readings: RecodeRules) -> None:
        self.column, self.readings = column, readings
        self._bands: dict[tuple[float, ...], int] = {}
        kept = column.level(MISSING_LABEL) if any(r.keep_missing for r in readings) else None
        self._null = MISSING if kept is None else kept
        blanks = [column.level(recoding.blank) for recoding in readings if recoding.blank]
        self._blank = next((level for level in blanks if level is not None), self._null)
        # Known bands are numbered first, so that their codes do not depend on the rows.
        for low, high in sorted(tuple(map(float, e)) for r in readings for e in r.bands.values()):
            self._band((low, high))

    @property
    def bands(self) -> Floats | None:
        """The share of each level in each band met so far."""
        return np.array(list(self._bands)) if self._bands else None

    def coding(self, name: str, kind: Kind, seen: Sequence[Value]) -> Coding:
        """Return the coding of a source's column.

        `seen` are its distinct values, which are not needed for numbers that go into bins.
        """
        spans = [span for recoding in self.readings for span in recoding.spans]
        if kind == "text" or not (self.column.binned or spans):
            return Coding(name, {v: self.code(v) for v in sorted(seen)}, null=self._blank)
        points = [point for recoding in self.readings for point in recoding.points]
        spans += [(point, just_above(point)) for point in points]
        values = {}
        if self.column.binned:
            spans += self.column.spans
        else:
            values = {value: code for value in seen if (code := self.code(value)) != UNKNOWN}
        edges = sorted({end for span in spans for end in span if math.isfinite(end)})
        stretches = pairwise([-math.inf, *edges, math.inf])
        codes = tuple(self._stretch_code(stretch) for stretch in stretches)
        return Coding(name, values, tuple(edges), codes, self._blank)

    def numbers(self, codes: Codes, cells: Floats) -> Floats:
        """Return the cells that are numbers in the bin of their code, as no rule moved them."""
        lows, highs = np.array([(np.nan, np.nan), *self.column.spans, (np.nan, np.nan)]).T
        slots = np.add(codes, 1, dtype=np.intp)
        inside = lows.take(slots, mode="clip") <= cells
        inside &= cells < highs.take(slots, mode="clip")
        return np.where(inside, cells, np.nan)

    def _stretch_code(self, stretch: Span) -> int:
        value = max(stretch[0], -1e308)
        if self.column.binned or any(isinstance(r.read(value), str | None) for r in self.readings):
            return self.code(value)
        return UNKNOWN

    def code(self, value: Value) -> int:
        if len(self.readings) == 1:
            return self._code(self.readings[0], value)
        codes = {self._code(recoding, value) for recoding in self.readings} - {UNKNOWN}
        if len(codes) > 1 and self._null not in codes:
            raise TableError(
                f"{value!r} in column {self.column.name!r} meant different things in the model's "
                "tables, and these rows could follow either. Pass them as a Table with a recode "
                f"for {self.column.name!r}."
            )
        return self._null if self._null in codes else min(codes, default=UNKNOWN)

    def _code(self, recoding: RecodeRules, value: Value) -> int:
        column, read = self.column, recoding.read(value)
        if read is None:
            return self._null
        if isinstance(read, str) and read in recoding.bands:
            low, high = map(float, recoding.bands[read])
            return self._band((low, high))
        number = as_number(read) if isinstance(read, str) else read
        if number is not None and (column.binned or column.unit != "number"):
            level = column.locate(number)
        else:
            level = column.level(read)
        if level is not None:
            return level
        span = parse_span(read, column.unit) if column.spans and isinstance(read, str) else None
        return UNKNOWN if span is None else self._band(span)

    def _band(self, span: Span) -> int:
        column = self.column
        if is_point(span) and (level := column.locate(span[0])) is not None:
            return level
        shares = column.overlap(span)
        inside = np.flatnonzero(shares)
        if len(inside) < 2:
            return int(inside[0]) if len(inside) else UNKNOWN
        return column.size + self._bands.setdefault(tuple(shares.tolist()), len(self._bands))
