"""Finding which of a user's rows belong together."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keyless.codebook import Codebook
from keyless.core.groups import Grouping, Members
from keyless.core.network import Network
from keyless.core.rows import Indices, Rows
from keyless.errors import OptionError
from keyless.infer.groups import draw_groups
from keyless.infer.rng import streams
from keyless.io.extras import is_spark
from keyless.io.frames import Batch
from keyless.learn.groups.recognise import with_size
from keyless.options.table import Table, as_table
from keyless.prepare.encode import tables_like
from keyless.prepare.selection import Names
from keyless.rows.incoming import Incoming
from keyless.rows.keyed import keys_of


def group_columns(
    codebook: Codebook, grouping: Grouping | None, table: Table, names: Iterable[str]
) -> tuple[str, ...]:
    """Return the columns that identify the groups of some rows, if they are members of any."""
    held = Names(names)
    found = tuple(held.require(name, "group") for name in table.group)
    if grouping:
        like = {record.name for record in tables_like(codebook, held)}
        if like and like <= set(grouping.whole):
            return ()
        for name in sorted(grouping.tables, key=lambda name: name not in like):
            columns = tuple(filter(None, map(held.find, grouping.tables[name])))
            found = found or (columns if len(columns) == len(grouping.tables[name]) else ())
    if found and is_spark(table.source):
        raise OptionError(
            "The members of a group are drawn together, and a Spark frame is worked on piece by "
            f"piece. Write it to Parquet and use the command, or drop {found[0]!r} to draw for "
            "each row on its own."
        )
    return found


def members_in(batch: Batch, columns: Sequence[str]) -> Members:
    keys = np.zeros(batch.height, np.int64)
    for name in columns:
        keys = streams(0, keys) ^ keys_of(batch.get_column(name), "group")
    return Members.of(keys)


def grouped(incoming: Incoming, grouping: Grouping | None, rows: Any) -> Incoming:
    """Note which of some rows belong together, if the model knows anything about groups."""
    found = group_columns(incoming.encoder.codebook, grouping, as_table(rows), incoming.names)
    return replace(incoming, group=found if grouping else ())


@dataclass(frozen=True, eq=False)
class Groups:
    """Draws for rows that belong together by some of their columns."""

    codebook: Codebook
    grouping: Grouping
    names: tuple[str, ...]

    @classmethod
    def of(cls, incoming: Incoming, grouping: Grouping | None) -> "Groups | None":
        codebook = incoming.encoder.codebook
        return cls(codebook, grouping, incoming.group) if grouping and incoming.group else None

    def draw(
        self,
        network: Network,
        columns: Sequence[int],
        batch: Batch,
        rows: Rows,
        seed: int,
        keys: Indices,
    ) -> Rows:
        members = members_in(batch, self.names)
        rows = with_size(self.codebook, self.grouping, rows, members)
        return draw_groups(network, self.grouping, columns, rows, members, seed, keys)
