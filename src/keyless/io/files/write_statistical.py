"""Writing SPSS and Stata files, within what each allows of names and labels."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import polars as pl
import pyreadstat

from keyless.errors import FileError
from keyless.io.files.table import Code, DeclaredMissing, FileTable


@dataclass(frozen=True)
class _Format:
    """Lengths are in bytes."""

    name_length: int
    label_length: int
    description_length: int
    forbidden: str
    reserved: str


_SPSS = _Format(64, 120, 255, r"[^A-Za-z0-9_.]+", "(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with")
_STATA = _Format(
    32, 32_000, 80, r"[^A-Za-z0-9_]+", "byte|double|float|if|in|int|long|str.*|using|with"
)
_EXACT_IN_A_FLOAT = 2**53
_STATA_LONG = 2_147_483_620


def write_statistical(rows: pl.DataFrame, path: Path, suffix: str, like: FileTable | None) -> None:
    """Write the rows. A name that the format forbids is kept as the column's description."""
    stata = suffix == ".dta"
    rules = _STATA if stata else _SPSS
    like = like or FileTable(pl.LazyFrame(), pl.LazyFrame())
    columns, labels, descriptions, missing = [], {}, {}, {}
    for values, name in zip(rows, _names(rows.columns, rules), strict=True):
        own = values.name
        if description := like.column_labels.get(own, own if own != name else ""):
            descriptions[name] = _cut(description, rules.description_length)
        if own in like.missing and stata:
            values = _blanked(values, like.missing[own])
        elif own in like.missing:
            ranges = [{"lo": low, "hi": high} for low, high in like.missing[own].ranges]
            missing[name] = [*ranges, *like.missing[own].codes]
        values, codes = _coded(values, like.value_labels.get(own, {}), rules)
        columns.append(_storable(values).alias(name))
        if codes:
            labels[name] = codes
    options: dict[str, Any] = {"column_labels": descriptions, "variable_value_labels": labels}
    try:
        if stata:
            pyreadstat.write_dta(pl.DataFrame(columns), path, **options)
        else:
            options |= {"missing_ranges": missing, "compress": suffix == ".zsav"}
            pyreadstat.write_sav(pl.DataFrame(columns), path, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise FileError(
            f"A {suffix} file cannot hold these rows ({error}). Write .parquet or .csv instead."
        ) from error


def _names(names: list[str], rules: _Format) -> list[str]:
    """Return distinct names that the format allows, changing only those that it does not."""
    # A Stata label set is named after its column and the column's position.
    length = rules.name_length - (len(str(len(names))) if rules is _STATA else 0)
    allowed = []
    for name in names:
        plain = normalize("NFKD", name).encode("ascii", "ignore").decode()
        word = re.sub(rules.forbidden, "_", plain).strip("_.")
        fits = word[:1].isalpha() and not re.fullmatch(rules.reserved, word)
        allowed.append((word if fits else f"v_{word}")[:length].rstrip("_."))
    taken: set[str] = set()
    for place in sorted(range(len(names)), key=lambda place: allowed[place] != names[place]):
        stem, number = allowed[place][: length - 6], 1
        while allowed[place].lower() in taken:
            number += 1
            allowed[place] = f"{stem}_{number}"
        taken.add(allowed[place].lower())
    return allowed


def _cut(text: str, length: int) -> str:
    return text.encode()[:length].decode(errors="ignore")


def _blanked(values: pl.Series, missing: DeclaredMissing) -> pl.Series:
    absent = values.is_in(pl.Series(missing.codes).cast(values.dtype).implode())
    for low, high in missing.ranges:
        absent |= values.is_between(low, high)
    return pl.select(pl.when(~absent).then(values)).to_series()


def _coded(
    values: pl.Series, declared: dict[Code, str], rules: _Format
) -> tuple[pl.Series, dict[Code, str]]:
    """Return a column as codes and their labels, or as text if the format cannot label it."""
    if isinstance(values.dtype, pl.Enum):
        levels = values.dtype.categories.to_list()
        if any(len(level.encode()) > rules.label_length for level in levels):
            return values.cast(pl.String), {}
        # Levels that are whole numbers keep them as their codes.
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,8}", level) for level in levels):
            return values.cast(pl.String).cast(pl.Int32), {}
        return values.to_physical().cast(pl.Int32) + 1, dict(enumerate(levels, 1))
    labels = {code: _cut(label, rules.label_length) for code, label in declared.items()}
    if rules is _SPSS or not labels:
        return values, labels
    # Stata labels only whole numbers.
    if values.dtype == pl.String:
        return values.replace(labels), {}
    whole = {int(c): label for c, label in labels.items() if float(c).is_integer()}
    return values, {code: label for code, label in whole.items() if abs(code) <= _STATA_LONG}


def _storable(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype.is_integer() and not values.is_between(-_STATA_LONG, _STATA_LONG).all():
        exact = values.cast(pl.Float64).abs().lt(_EXACT_IN_A_FLOAT).all()
        return values.cast(pl.Float64 if exact else pl.String)
    if dtype.is_integer() or dtype == pl.Boolean:
        return values.cast(pl.Int32)
    if dtype.is_numeric() or dtype == pl.Null:
        return values.cast(pl.Float64).fill_nan(None)
    if dtype == pl.Datetime:
        return values.dt.replace_time_zone(None).dt.cast_time_unit("us")
    if dtype == pl.Duration:
        return values.dt.to_string()
    return values if dtype.is_temporal() else values.cast(pl.String).fill_null("")
