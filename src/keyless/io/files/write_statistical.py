"""Writing SPSS and Stata files, within what each allows of names and labels."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import polars as pl
import pyreadstat

from keyless.errors import FileError
from keyless.io.files.table import Code, FileTable, Stored
from keyless.io.files.weight_by import write_weight


@dataclass(frozen=True)
class _Format:
    """Lengths are in bytes."""

    name_length: int
    label_length: int
    description_length: int
    forbidden: str
    reserved: str


_SPSS = _Format(64, 120, 255, r"[^\w.]+", "(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with|_.*")
_STATA = _Format(
    32,
    32_000,
    80,
    r"\W+",
    "byte|double|float|if|in|int|long|str(L|[0-9]+)|using|with"
    "|_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)",
)
# Format 118. Only Stata/MP opens 119.
_STATA_VERSION = 14
_EXACT_IN_A_FLOAT = 2**53
_STATA_LONG = 2_147_483_620


def write_statistical(rows: pl.DataFrame, path: Path, suffix: str, like: FileTable | None) -> None:
    """Write the rows. A name that the format forbids is kept as the column's description."""
    stata = suffix == ".dta"
    rules = _STATA if stata else _SPSS
    like = like or FileTable(pl.LazyFrame(), pl.LazyFrame())
    stored = like.stored if like.stored.program == ("stata" if stata else "spss") else Stored()
    intact = _intact(rows, like) if stored.program else set()
    labelled = {*like.value_labels, *stored.labels, *rows.select(pl.selectors.enum()).columns}
    names = dict(zip(rows.columns, _names(rows.columns, labelled, rules), strict=True))
    columns, labels, descriptions, missing, tags = [], {}, {}, {}, {}
    formats: dict[str, str] = {}
    for values, (own, name) in zip(rows, names.items(), strict=True):
        if description := like.column_labels.get(own, own if own != name else ""):
            descriptions[name] = _cut(description, rules.description_length)
        declared = (stored if own in intact else like).missing.get(own)
        if declared and stata:
            values = declared.blanked(values)
        elif declared:
            ranges = [{"lo": low, "hi": high} for low, high in declared.ranges]
            missing[name] = [*ranges, *declared.codes]
        if own in intact and values.dtype != pl.String:
            values, codes = stored.cells.get(own, values), stored.labels.get(own, {})
            values = values.gather(np.arange(len(rows)) % len(values))
            formats |= {name: stored.formats[own]} if own in stored.formats else {}
            if letters := {*stored.tags.get(own, ()), *(c for c in codes if isinstance(c, str))}:
                tags[name] = sorted(letters)
        else:
            values, codes = _coded(values, like.value_labels.get(own, {}), rules)
        if values.dtype == pl.Duration:
            formats[name] = "%12.0g" if stata else "TIME12"
        columns.append(_storable(values).alias(name))
        if codes:
            labels[name] = codes
    options: dict[str, Any] = {
        "column_labels": descriptions,
        "variable_value_labels": labels,
        "variable_format": formats,
    }
    try:
        if stata:
            options |= {"missing_user_values": tags, "version": _STATA_VERSION}
            pyreadstat.write_dta(pl.DataFrame(columns), path, **options)
        else:
            options |= {"missing_ranges": missing, "compress": suffix == ".zsav"}
            pyreadstat.write_sav(pl.DataFrame(columns), path, **options)
            if like.weight in names:
                numeric = [values.name for values in columns if values.dtype != pl.String]
                write_weight(path, numeric, names[like.weight])
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise FileError(
            f"A {suffix} file cannot hold these rows ({error}). Write .parquet or .csv instead."
        ) from error


def _intact(rows: pl.DataFrame, like: FileTable) -> set[str]:
    """Return the columns that are the file's own, whole and in order, once for each copy."""
    own = like.verbatim.collect()
    if own.is_empty() or len(rows) % len(own):
        return set()
    tiled = own[np.arange(len(rows)) % len(own)]
    return {cells.name for cells in tiled if cells.name in rows and cells.equals(rows[cells.name])}


def _names(names: list[str], labelled: set[str], rules: _Format) -> list[str]:
    """Return distinct names that the format allows, changing only those that it does not."""
    allowed = []
    for place, name in enumerate(names):
        # pyreadstat names a Stata label set after its column and the column's position.
        length = rules.name_length - len(str(place)) * (rules is _STATA and name in labelled)
        word = normalize("NFKC", name)
        if re.search(rules.forbidden, word):
            word = re.sub(rules.forbidden, "_", word).strip("_.")
        fits = re.match(r"[^\W\d]", word) and not re.fullmatch(rules.reserved, word)
        allowed.append(_cut(word if fits else f"v_{word}", length).rstrip("."))
    fold = str if rules is _STATA else str.casefold
    taken: set[str] = set()
    for place in sorted(range(len(names)), key=lambda place: allowed[place] != names[place]):
        stem, number = _cut(allowed[place], rules.name_length - 11), 1
        while fold(allowed[place]) in taken:
            number += 1
            allowed[place] = f"{stem}_{number}"
        taken.add(fold(allowed[place]))
    return allowed


def _cut(text: str, length: int) -> str:
    return text.encode()[:length].decode(errors="ignore")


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
        return values.dt.total_microseconds() / 1e6
    return (
        values
        if dtype.is_temporal() or dtype == pl.Object
        else values.cast(pl.String).fill_null("")
    )
