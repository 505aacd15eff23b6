"""Adding columns to a Spark frame on its executors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from keyless.core.rows import Indices
from keyless.io.frames import check_names


def outline(frame: Any) -> pl.DataFrame:
    """Return a frame with no rows, and the columns that the executors will see."""
    check_names(frame.columns)
    return pl.DataFrame(to_arrow_schema(frame.schema).empty_table())


def with_added(
    frame: Any, needed: list[str], jobs: Sequence[Callable[[pl.DataFrame, Indices], pl.DataFrame]]
) -> Any:
    """Return a lazy frame of the rows once for each job, with the columns that it makes."""
    nothing = jobs[0](outline(frame)[needed], np.empty(0, np.int64))
    added = pa.schema(
        (field.name, pa.string() if pa.types.is_dictionary(field.type) else field.type)
        for field in nothing.to_arrow().schema
    )

    # Spark takes a dot or a backtick in a name for syntax, so plain names stand in.
    aliases = {name: f"column{place}" for place, name in enumerate(frame.columns)}
    names = [*frame.columns, *added.names]

    def work(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            *own, places = batch.columns
            cells = pl.DataFrame({name: pl.Series(batch[aliases[name]]) for name in needed})
            for job in jobs:
                made = job(cells, places.to_numpy()).cast({pl.selectors.enum(): pl.String})
                new = [column.combine_chunks() for column in made.to_arrow().cast(added).columns]
                yield pa.record_batch([*own, *new], names)

    fields = [*frame.schema, *from_arrow_schema(added, prefer_timestamp_ntz=True)]
    # As SQL, the function needs no active session, of which Spark Connect may have none.
    placed = frame.toDF(*aliases.values()).selectExpr("*", "monotonically_increasing_id() AS place")
    return placed.mapInArrow(work, StructType(fields))
