"""Dates and times that programs store as numbers, which only a display format marks."""

import re
from datetime import datetime

import polars as pl

_SPSS, _SAS, _EXCEL = datetime(1582, 10, 14), datetime(1960, 1, 1), datetime(1899, 12, 30)
_DAY = 86_400
# A format, the moment that it counts from (None for a length of time), and its unit in seconds.
_COUNTS: dict[str, list[tuple[str, datetime | None, float]]] = {
    "spss": [
        (r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS", _SPSS, 1),
        (r"[DM]?TIME", None, 1),
    ],
    "stata": [
        (r"%-?t[cC][HhMmSs:.aApP_ ]*:[HhMmSs:.aApP_ ]*$", None, 1e-3),
        (r"%-?t[cC]", _SAS, 1e-3),
        (r"%-?t?d", _SAS, _DAY),
    ],
    "sas": [
        (r"DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT(DATE|MONYY|YEAR)|(E|B|IS)8601D[TNZ]", _SAS, 1),
        (r"TIME|HHMM|MMSS|TOD|HOUR|(E|B|IS)8601TM", None, 1),
        (r"(NL|WORD|WEEK)?DAT[EX]|DDMM|MMDD|MMYY|YY[MQ]|MONYY|JULIAN|(E|B|IS)8601DA", _SAS, _DAY),
    ],
}
_PERIODS_IN_A_YEAR = {"w": 52, "m": 12, "q": 4, "h": 2}


def as_shown(numbers: pl.Series, program: str, format: str) -> pl.Series:
    """Return numbers as the dates or times that their format shows. A period is its first day."""
    count = pl.lit(numbers).cast(pl.Float64)
    if period := re.match(r"%-?t([wmqh])", format):
        each = _PERIODS_IN_A_YEAR[period[1]]
        year, part = 1960 + count // each, (count % each).floor()
        year = pl.when(year.is_between(1, 9999)).then(year)
        if period[1] == "w":
            shown = pl.date(year, 1, 1) + pl.duration(weeks=part.cast(pl.Int64))
        else:
            shown = pl.date(year, 1 + part * (12 // each), 1)
        return pl.select(shown.alias(numbers.name)).to_series()
    for pattern, origin, unit in _COUNTS[program]:
        if not re.match(pattern, format):
            continue
        if origin is None:
            shown = _elapsed(count * unit)
            if (numbers * unit).is_between(0, _DAY, "left").all():
                shown = (pl.lit(_SAS) + shown).dt.time()
        else:
            shown = pl.lit(origin) + _elapsed(count * unit)
            if unit == _DAY or (program == "spss" and not re.search("TIME|HMS", format)):
                shown = shown.dt.date()
        return pl.select(shown.alias(numbers.name)).to_series()
    return numbers


def from_serial(days: pl.Expr) -> pl.Expr:
    """Read a spreadsheet's count of days, to the second."""
    return pl.lit(_EXCEL) + _elapsed((days.cast(pl.Float64, strict=False) * _DAY).round())


def _elapsed(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
