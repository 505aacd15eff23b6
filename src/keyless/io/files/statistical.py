"""SPSS, Stata and SAS files, with their labels and declared missing codes."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyreadstat

from keyless.core.notes import Note
from keyless.errors import FileError
from keyless.io.files.clocks import as_shown
from keyless.io.files.spellings import stripped
from keyless.io.files.table import Code, DeclaredMissing, FileTable, Stored
from keyless.io.files.typed import find_readings
from keyless.io.files.weight_by import read_weight

_PROGRAMS = {"sav": "spss", "por": "spss", "dta": "stata", "sas7bdat": "sas", "xport": "sas"}


def read_statistical(path: Path, kind: str, encoding: str | None) -> FileTable:
    options: dict[str, Any] = {"output_format": "polars", "disable_datetime_conversion": True}
    if kind != "por":
        options["encoding"] = encoding
    if kind in ("sav", "dta"):
        options["user_missing"] = True
    try:
        rows, meta = getattr(pyreadstat, f"read_{kind}")(path, **options)
        declared = meta.variable_value_labels
        notes: list[Note] = []
        if kind == "sas7bdat":
            declared = _catalogue_labels(path, meta.variable_to_label, encoding, notes)
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        raise FileError(
            f"it is damaged or not what its name says ({error}). Export it again, or set "
            "encoding if its text is not in the encoding that it declares."
        ) from error

    stored = Stored(
        _PROGRAMS[kind],
        formats={name: shown for name, shown in meta.original_variable_types.items() if shown},
        labels=declared,
        missing={name: _missing(ranges) for name, ranges in meta.missing_ranges.items()},
        tags=meta.missing_user_values,
    )
    numeric = [name for name, held in meta.readstat_variable_types.items() if held != "string"]
    weight = read_weight(path, numeric) if kind == "sav" else None
    rows = rows.with_columns(
        _numbers(rows[name], meta.readstat_variable_types[name], stored) for name in numeric
    )
    timed = {name for name in numeric if rows[name].dtype.is_temporal()}
    labels = {n: _labels(codes, rows[n].dtype) for n, codes in declared.items() if n not in timed}
    labels = {name: codes for name, codes in labels.items() if codes}
    missing = {name: codes for name, codes in stored.missing.items() if name not in timed}
    coded = [n for n in rows.columns if rows.schema[n] == pl.String and n in {*labels, *missing}]
    readings, ambiguous = find_readings(rows, [n for n in rows.columns if n not in coded])
    readings |= {name: stripped(pl.col(name)) for name in coded}
    # A time is in hours, whether or not some pass 24.
    lengths = [name for name in timed if rows[name].dtype == pl.Duration]
    readings |= {name: pl.col(name).dt.total_microseconds() / 3.6e9 for name in lengths}
    return FileTable(
        frame=rows.lazy().with_columns(**readings),
        verbatim=rows.lazy(),
        value_labels=labels,
        missing=missing,
        column_labels={name: text for name, text in meta.column_names_to_labels.items() if text},
        ambiguous=ambiguous,
        weight=weight,
        stored=stored,
        notes=(*notes, *_shared_labels(labels)),
    )


def _numbers(cells: pl.Series, storage: str, stored: Stored) -> pl.Series:
    """Return a numeric column as its program shows it, noting in `stored` any that differs."""
    name, numbers = cells.name, cells
    if name in stored.tags:
        plain = [None if isinstance(cell, str) else cell for cell in cells]
        numbers = pl.Series(name, plain, pl.Int64 if storage.startswith("int") else pl.Float64)
    if storage == "float":
        # The shortest digits that give the same single: 0.2, not 0.200000003.
        numbers = numbers.cast(pl.Float64)
        short = numbers.cast(pl.Float32).cast(pl.String).cast(pl.Float64)
        numbers = numbers.zip_with(numbers % 1 == 0, short)
    if name in stored.tags:
        both = [
            cell if number is None else number for cell, number in zip(cells, numbers, strict=True)
        ]
        stored.cells[name] = pl.Series(name, both, pl.Object)
    known = stored.missing[name].blanked(numbers) if name in stored.missing else numbers
    shown = as_shown(known, stored.program, stored.formats.get(name, ""))
    if not shown.dtype.is_temporal():
        return numbers
    stored.cells.setdefault(name, numbers)
    return shown


def _catalogue_labels(
    path: Path, formats: dict[str, str], encoding: str | None, notes: list[Note]
) -> dict[str, Any]:
    """Return the labels in the SAS catalogue of the same name, or else in `formats`."""
    beside = {other.name.lower(): other for other in path.parent.iterdir()}
    names = (f"{path.stem.lower()}.sas7bcat", "formats.sas7bcat")
    catalogue = next((beside[name] for name in names if name in beside), None)
    if catalogue is None:
        return {}
    _, meta = pyreadstat.read_sas7bcat(catalogue, encoding=encoding, output_format="dict")
    notes.append(Note(f"Value labels are from {catalogue.name}.", "catalogue"))
    return {name: meta.value_labels[f] for name, f in formats.items() if f in meta.value_labels}


def _labels(declared: dict[Code, str], dtype: pl.DataType) -> dict[Code, str]:
    """Leave out the labels of `.a` and its kin, which are read as null."""
    return {
        code.strip() if isinstance(code, str) else code: label.strip()
        for code, label in declared.items()
        if isinstance(code, str) == (dtype == pl.String) and code == code and label.strip()
    }


def _missing(ranges: list[dict[str, Any]]) -> DeclaredMissing:
    ends = [(declared["lo"], declared["hi"]) for declared in ranges]
    return DeclaredMissing(
        codes=tuple(low for low, high in ends if low == high),
        ranges=tuple((low, high) for low, high in ends if low != high),
    )


def _shared_labels(labels: dict[str, dict[Code, str]]) -> Iterator[Note]:
    for name, codes in labels.items():
        label, uses = Counter(codes.values()).most_common(1)[0]
        if uses > 1:
            yield Note(
                f"In {name!r}, {uses} codes carry the label {label!r}.", "shared_label", column=name
            )
