"""SPSS's WEIGHT BY, which pyreadstat neither reads nor writes.

The header gives the weight's place among the variable records that follow it. A long text takes
several records and a number takes one, so numeric columns are matched to records in order.
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

_LAYOUT_AT, _WEIGHT_AT, _RECORDS_AT = 64, 76, 176


def read_weight(path: Path, numeric: Sequence[str]) -> str | None:
    """Return the column that the file is weighted by, given its numeric columns."""
    with path.open("rb") as file:
        file.seek(_LAYOUT_AT)
        order = "<" if file.read(1) != b"\0" else ">"
        file.seek(_WEIGHT_AT)
        (place,) = struct.unpack(f"{order}i", file.read(4))
        return dict(zip(_places(file, order), numeric, strict=False)).get(place) if place else None


def write_weight(path: Path, numeric: Sequence[str], weight: str) -> None:
    with path.open("r+b") as file:
        place = dict(zip(numeric, _places(file, "="), strict=False))[weight]
        file.seek(_WEIGHT_AT)
        file.write(struct.pack("=i", place))


def _places(file: IO[bytes], order: str) -> Iterator[int]:
    """Yield the place, from 1, of each record of a numeric variable."""
    file.seek(_RECORDS_AT)
    place = 0
    while len(record := file.read(32)) == 32:
        kind, width, labelled, missing = struct.unpack_from(f"{order}4i", record)
        if kind != 2:
            return
        label = struct.unpack(f"{order}i", file.read(4))[0] if labelled else 0
        file.seek(label + -label % 4 + 8 * abs(missing), 1)
        place += 1
        if width == 0:
            yield place
