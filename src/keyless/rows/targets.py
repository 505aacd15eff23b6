"""What a table's weights are calibrated to."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from keyless.codebook import Codebook
from keyless.codebook.cells import cell_text
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.published import Published
from keyless.core.rows import Rows
from keyless.errors import OptionError, TableError, listed
from keyless.infer.joint import joint
from keyless.learn.population.figures import totals_in

# Less than this is what reconciling tables leaves in an empty cell.
_NOBODY = 1e-10
_MOST_MERGED = 0.05


def targets_of(
    codebook: Codebook, network: Network, provenance: Provenance, held: Collection[int]
) -> list[Published]:
    """Return the published tables that bear on some columns, or else a survey's margins."""
    if codebook.population is None:
        raise OptionError(
            "This model pools its tables, so there is no population to weight to. Fit it with "
            "population (--population).",
            option="population",
        )
    tables = list(provenance.published)
    if not tables:
        known = {c.columns: c.targets for c in provenance.controls if c.amount is None}
        columns = provenance.tables[codebook.population]
        for column in [c for c in columns if c in provenance.shared] or columns:
            shares = known.get((column,), joint(network, [column], {}).shares)
            classes = (tuple(range(len(shares))),)
            tables.append(Published(codebook.population, (column,), classes, shares))
    if not (useful := [table for table in tables if set(table.columns) & set(held)]):
        names = dict.fromkeys(codebook.names[c] for table in tables for c in table.columns)
        raise TableError(
            f"The rows have none of the columns that the population is known by: {listed(names)}. "
            "Rename theirs."
        )
    return useful


def reachable(
    tables: Sequence[Published], rows: Rows, codebook: Codebook, provenance: Provenance
) -> tuple[list[Published], list[str]]:
    """Coarsen the tables until each cell with people in it has a row, and say what that lost."""
    known = {column for table in tables for column in (*table.columns, *table.means)}
    lacking = [codebook.names[column] for column in sorted(known.difference(rows.columns))]
    notes = [f"the rows lack {listed(lacking)}, which the population has"] * bool(lacking)
    found: list[Published] = []
    for table in tables:
        seen = _by_own_groups(table.seen_by(rows), rows, codebook, provenance)
        for column in seen.columns:
            if merged := _merged_where_empty(seen.margin([column]), rows, codebook):
                seen = seen.merged(dict(zip(seen.columns, seen.classes, strict=True)) | merged)
                notes.append(
                    f"levels of {codebook.names[column]!r} that have no row join their neighbours"
                )
        if len(empty := _empty(seen, rows)):
            notes.append(
                f"{len(empty):,} cells of {table.table!r} have no row, such as "
                f"{cell_text(codebook, seen, empty[0])}, so only its margins hold"
            )
        found += _filled_margins(seen, rows)
    return found, list(dict.fromkeys(notes))


def _by_own_groups(
    table: Published, rows: Rows, codebook: Codebook, provenance: Provenance
) -> Published:
    """Let each wave keep the share that it has in these rows, unless that is published."""
    name = provenance.settings.get("within")
    if name is None or (column := codebook.position(name)) not in table.columns:
        return table
    listed_records = (t for t in codebook.tables if t.name in codebook.calibrated_to and t.count)
    if any(codebook.names[column] in record.columns.values() for record in listed_records):
        return table
    groups = table.margin([column])
    own = totals_in(groups, rows, rows.mass)
    shape = [-1 if held == column else 1 for held in table.columns]
    factors = own / own.sum() / (groups.shares + 1e-300)
    return replace(table, shares=table.shares * factors.reshape(shape))


def _empty(table: Published, rows: Rows) -> np.ndarray:
    return np.flatnonzero((table.shares > _NOBODY) & (totals_in(table, rows, rows.mass) == 0))


def _merged_where_empty(
    margin: Published, rows: Rows, codebook: Codebook
) -> dict[int, tuple[int, ...]]:
    """Join an ordered column's few empty classes to the nearest that have rows, or refuse."""
    if not len(empty := _empty(margin, rows)):
        return {}
    (column,), lost = margin.columns, margin.shares[empty].sum()
    if not codebook.columns[column].ordered or lost > _MOST_MERGED:
        cells = "; ".join(cell_text(codebook, margin, cell) for cell in empty[:5])
        raise TableError(
            f"No row has {cells}, so no weights can stand for that {lost:.1%} of {margin.table!r}. "
            "Merge those levels with others by recode, or leave them out of it by where."
        )
    filled = np.setdiff1d(np.arange(len(margin.shares)), empty)
    nearest = np.abs(margin.classes_of(column)[:, None] - filled).argmin(axis=1)
    return {column: tuple(nearest.tolist())}


def _filled_margins(table: Published, rows: Rows) -> Iterator[Published]:
    """Yield the table, or else its largest margins that have a row in every cell."""
    kept: list[set[int]] = []
    for width in range(len(table.columns), 0, -1):
        for columns in combinations(table.columns, width):
            is_implied = any(wider.issuperset(columns) for wider in kept)
            if not is_implied and not len(_empty(margin := table.margin(columns), rows)):
                kept.append(set(columns))
                yield margin
