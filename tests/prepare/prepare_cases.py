"""Small tables, and ways to look at what was made of them."""

import msgspec
import numpy as np
import polars as pl
import pytest

from keyless.codebook.condition import Condition
from keyless.errors import KeylessError
from keyless.io.model_file import schema
from keyless.io.model_file.arrays import ArrayBlock
from keyless.io.model_file.conversion import restored, stored
from keyless.prepare.pipeline import prepare


def frame(**columns):
    return pl.DataFrame(columns, strict=False)


def repeated(counts):
    return [value for value, count in counts.items() for _ in range(count)]


def column_of(prepared, name):
    return prepared.codebook.columns[prepared.codebook.position(name)]


def shares(prepared, name, table=None):
    """Return the weighted share of each label among the rows coded with a level."""
    rows = prepared.rows[table or next(iter(prepared.rows))]
    column, codes = column_of(prepared, name), rows[prepared.codebook.position(name)]
    known = (codes >= 0) & (codes < column.size)
    weights = np.bincount(codes[known], rows.mass[known], column.size)
    return dict(zip(column.labels, weights / weights.sum(), strict=True))


def labels_by_row(prepared, name, table=None):
    rows = prepared.rows[table or next(iter(prepared.rows))]
    labels = [*column_of(prepared, name).labels, None]
    return [labels[code] for code in rows[prepared.codebook.position(name)]]


def notes_of(prepared):
    return "\n".join(prepared.codebook.notes)


def refusal(tables, **options):
    with pytest.raises(KeylessError) as raised:
        prepare(tables, **options)
    return str(raised.value)


def meeting(column, written):
    return Condition.parse(column, written).shares


def as_saved(codebook):
    """All that a model file would hold of a codebook."""
    block = ArrayBlock()
    return msgspec.json.encode(stored(codebook, block)).decode(), block.floats().tobytes()


def reopened(codebook):
    block = ArrayBlock()
    text = msgspec.json.encode(stored(codebook, block))
    return restored(msgspec.json.decode(text, type=schema.Codebook), block.floats())


def values_of(column, codes, uniforms):
    return column.series(codes, column.numbers.draw(codes, uniforms) if column.numbers else None)
