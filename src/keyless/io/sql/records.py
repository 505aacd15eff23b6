"""Fetching a table's own rows, which only matching to real donors needs."""

import polars as pl

from keyless.codebook.column import as_times
from keyless.io.sql.engine import Engine
from keyless.io.sql.expressions import select


def records(engine: Engine) -> pl.DataFrame:
    """Return every row, in the order in which the engine gives them."""
    values, schema = {}, dict[str, type[pl.DataType]]()
    for place, cell in enumerate(engine.cells.values()):
        is_text = cell.field.kind in ("text", "other")
        values[f"c{place}"] = cell.raw if cell.whole else cell.value
        schema[f"c{place}"] = pl.Int64 if cell.whole else pl.String if is_text else pl.Float64
    columns = engine.run(select(values, engine.table), schema).get_columns()
    return pl.DataFrame(
        (_dated(cells) if cell.field.kind == "date" else cells).alias(name)
        for cells, (name, cell) in zip(columns, engine.cells.items(), strict=True)
    )


def _dated(days: pl.Series) -> pl.Series:
    return as_times(days).dt.date() if (days % 1 == 0).all() else as_times(days)
