"""The rows that a user hands in, and handing them back with columns added."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl

from keyless._util.forks import require_polars_threads
from keyless._util.progress import tracked
from keyless.codebook import Codebook
from keyless.core.rows import Indices
from keyless.errors import KeylessError, listed
from keyless.io.extras import is_spark, needing
from keyless.io.files import FileTable, write_file
from keyless.io.frames import Batch, Frame, PandasRows, is_pandas, open_rows
from keyless.options.table import as_table
from keyless.prepare.encode import Encoder, encoder
from keyless.prepare.selection import Names
from keyless.rows.keyed import Keyed

_BATCH_CELLS = 2**21

Summary = TypeVar("Summary")


class Job(Protocol):
    """A pure function from a batch of raw rows, and their keys, to the columns to add."""

    def __call__(self, batch: Batch, keys: Indices) -> pl.DataFrame: ...


@dataclass(frozen=True, eq=False)
class Incoming:
    """Rows to add columns to.

    Attributes:
        source: What the user gave.
        read: The rows as the encoder reads them.
        names: Their columns.
        file: The file that they are in, if any.
        id: The column that gives each row its key, in place of its position.
        group: The columns that say which rows belong together. A job then gets all rows at once.
        weight: A column of design weights that a job reads.
    """

    source: Any
    read: Frame | PandasRows
    names: list[str]
    encoder: Encoder
    file: FileTable | None = None
    id: str | None = None
    group: tuple[str, ...] = ()
    weight: str | None = None

    @property
    def is_streamed(self) -> bool:
        return is_spark(self.source) or isinstance(self.read, pl.LazyFrame)

    def count(self) -> int:
        if self.file and self.file.height is not None:
            return self.file.height
        if isinstance(self.read, PandasRows):
            return self.read.height
        return int(self.read.lazy().select(pl.len()).collect().item())

    def whole(self) -> Batch:
        return self._needed().collect() if isinstance(self.read, pl.LazyFrame) else self.read

    def summarised(
        self,
        summarise: Callable[[Batch, int | None], Summary],
        merge: Callable[[Iterable[Summary]], Summary],
    ) -> Summary:
        """Merge the summaries of batches, each given with its first position if rows have one."""
        needed = self._needed()
        names = needed.collect_schema().names()
        if is_spark(self.source):
            from keyless.rows.spark import summarised

            return summarised(self.source, names, summarise, merge)
        size = batch_rows(len(names))

        def summaries() -> Iterator[Summary]:
            start = 0
            batches = tracked(_stream(needed, size), self.count(), "rows", len)
            for batch in chain([pl.DataFrame(schema=needed.collect_schema())], batches):
                yield summarise(batch, start)
                start += len(batch)

        with self._counting_unknown(needed, size):
            return merge(summaries())

    def with_added(self, jobs: Sequence[Job]) -> Any:
        """Return the rows once for each job, with its columns, as the kind of frame given."""
        if isinstance(rows := self.source, pl.LazyFrame):
            rows = rows.collect()
            return replace(self, source=rows, read=rows).with_added(jobs).lazy()
        jobs = list(map(self._keyed, jobs))
        if is_spark(self.source):
            from keyless.rows.spark import with_added

            return with_added(self.source, self._needed().collect_schema().names(), jobs)
        keys = np.arange((read := self.whole()).height)
        made = (job(read, keys) for job in jobs)
        added = pl.concat(tracked(made, len(keys) * len(jobs), "rows", len, len(keys)))
        if self.file:
            rows = self._own_cells(self.file, as_text=False).collect()
        if isinstance(rows, pl.DataFrame):
            return pl.concat([rows] * len(jobs)).hstack(added)
        if is_pandas(rows):
            return _beside_pandas(rows, added, len(jobs), self.encoder.codebook)
        return _beside_arrow(rows, added, len(jobs))

    def batches(self, jobs: Iterable[Job], added: int, as_text: bool) -> Iterator[pl.DataFrame]:
        """Stream a file's rows once for each job, with the `added` columns that it makes.

        `as_text` keeps each cell as it was saved, for writing to a delimited file.
        """
        assert self.file
        size = batch_rows(len(self.names) + added)
        own, read = self._own_cells(self.file, as_text), self._needed()
        with TemporaryDirectory() as folder:
            if as_text and not self.file.own_types and self.count() > size:
                # Two scans of one text file at once would each buffer hundreds of megabytes.
                write_file(_stream(read, size), Path(folder, "typed.parquet"))
                read = pl.scan_parquet(Path(folder, "typed.parquet"), glob=False)
            for job in map(self._keyed, jobs):
                start = 0
                whole = job(read.collect(), np.arange(self.count())) if self.group else None
                typed = None if own is self.read or self.group else iter(_stream(read, size))
                for batch in _stream(own, size):
                    keys = np.arange(start, start := start + len(batch))
                    with self._counting_unknown(read, size):
                        made = (
                            job(next(typed) if typed else batch, keys)
                            if whole is None
                            else whole[keys]
                        )
                    yield batch.hstack(made)

    @contextmanager
    def _counting_unknown(self, read: pl.LazyFrame, size: int) -> Iterator[None]:
        """Make a refusal of unknown labels count them in the whole file."""
        try:
            yield
        except KeylessError:
            self.encoder.check(_stream(read, size))
            raise

    def _keyed(self, job: Job) -> Job:
        return Keyed(job, self.id) if self.id or is_spark(self.source) else job

    def _needed(self) -> pl.LazyFrame:
        assert not isinstance(self.read, PandasRows)
        # One column is always read, because it carries the number of rows.
        names = {*self.encoder.names.values(), *self.group, *filter(None, [self.id, self.weight])}
        return self.read.lazy().select(pl.selectors.by_name(sorted(names) or self.names[:1]))

    @staticmethod
    def _own_cells(file: FileTable, as_text: bool) -> pl.LazyFrame:
        if as_text or file.own_types:
            return file.verbatim
        words = pl.selectors.string().as_expr().str.to_lowercase()
        is_truth = words.is_in(["true", "false"]).all() & words.is_not_null().any()
        found = file.frame.select(is_truth).collect(engine="streaming")
        truths = (pl.col(column.name) for column in found if column.item())
        return file.frame.with_columns(cells.str.to_lowercase() == "true" for cells in truths)


def receive(codebook: Codebook, rows: Any, unknown: str, id: str | None = None) -> Incoming:
    """Open a path, a frame or a `Table`, and find the model's columns in it."""
    require_polars_threads()
    table = as_table(rows)
    if table.where or table.table is not None:
        raise KeylessError(
            "Every row comes back, from a file or a frame, so where and table do not apply here. "
            "Select the rows first."
        )
    # An Arrow stream can be read only once. A Spark Connect frame has a column for any attribute.
    if hasattr(type(table.source), "read_all"):
        table = table.replace(source=table.source.read_all())
    readable = table
    if is_spark(table.source):
        with needing("spark"):
            from keyless.rows.spark import outline
        readable = table.replace(source=outline(table.source))
    frame, fields, file = open_rows(readable)
    found = encoder(codebook, table, fields, unknown)
    if not found.columns:
        raise KeylessError(
            f"The rows have none of the model's columns. They have {listed(fields)}, and the "
            f"model has {listed(codebook.names)}. Rename them, or use sample for rows with no "
            "evidence."
        )
    id = None if id is None else Names(fields).require(str(id), "id")
    return Incoming(table.source, frame, list(fields), found, file, id)


def batch_rows(columns: int) -> int:
    """Return how many rows to stream at a time."""
    return max(256, _BATCH_CELLS // max(columns, 16))


def free_names(wanted: Iterable[str], taken: Iterable[str], suffix: str) -> list[str]:
    """Return the wanted names, with a suffix on those that are taken in any case."""
    used, names = {name.casefold() for name in taken}, []
    for name in wanted:
        while name.casefold() in used:
            name = f"{name}_{suffix}"
        used.add(name.casefold())
        names.append(name)
    return names


def _stream(frame: pl.LazyFrame, size: int) -> Iterable[pl.DataFrame]:
    return frame.collect_batches(chunk_size=size, engine="streaming")


def _beside_pandas(rows: Any, added: pl.DataFrame, copies: int, codebook: Codebook) -> Any:
    import pandas as pd

    ordered = {column.labels for column in codebook.columns if column.ordered}
    columns = {}
    for values in added:
        if isinstance(values.dtype, pl.Enum):
            labels = tuple(values.dtype.categories)
            codes = values.to_physical().cast(pl.Int16).fill_null(-1).to_numpy()
            columns[values.name] = pd.Categorical.from_codes(codes, labels, labels in ordered)
        else:
            columns[values.name] = values.to_numpy(writable=True)
    new = pd.DataFrame(columns, copy=False)
    repeated = rows if copies == 1 else rows.iloc[np.tile(np.arange(len(rows)), copies)]
    # Rows are matched by position, since an index may repeat a label.
    joined = pd.concat([repeated.reset_index(drop=True), new], axis=1).set_axis(repeated.index)
    return joined.__finalize__(rows)


def _beside_arrow(rows: Any, added: pl.DataFrame, copies: int) -> Any:
    import pyarrow as pa

    table = pa.concat_tables([pa.table(rows)] * copies)
    new = added.to_arrow(compat_level=pl.CompatLevel.oldest())
    for name, values in zip(new.column_names, new.columns, strict=True):
        if pa.types.is_dictionary(values.type):
            values = values.cast(pa.dictionary(pa.int32(), pa.string()))
        table = table.append_column(name, values)
    if isinstance(rows, pa.RecordBatch):
        return pa.record_batch([part.combine_chunks() for part in table.columns], table.schema)
    return table
