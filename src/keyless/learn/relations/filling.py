"""Making the cells that imputation filled keep the relations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from keyless.core.network import Conditional, Network, Term, uniform
from keyless.core.odds import quantile_levels
from keyless.core.rows import MISSING, Floats, Rows
from keyless.infer.distribution import distribution
from keyless.learn.relations.bounds import bounds_along
from keyless.learn.settings import Settings, Support

# A level that relations close keeps less of a chance than this.
_CLOSED = 1e-20


def keep_relations(
    rows: Rows,
    filled: Mapping[int, NDArray[np.bool_]],
    sizes: Sequence[int],
    settings: Settings,
    random: np.random.Generator,
) -> None:
    """Give the filled cells of related columns their numbers, and new levels if need be, in place.

    Each is drawn within what the row's other cells leave, so the last of an equation is computed.
    """
    usable = {c for c in rows.columns if c not in settings.scales or c in rows.values}
    usable -= {column for column, held in rows.values.items() if np.isnan(held).all()}
    forms = [form for form in settings.relations if form.columns <= usable]
    supports = [support for support in settings.supports if usable.issuperset(support.columns)]
    related = sorted(
        {c for f in forms for c in f.columns} | {c for s in supports for c in s.columns}
    )
    if not related:
        return
    spread = {c: np.nanstd(rows.values[c]) if c in settings.scales else -1 for c in related}
    order = sorted(related, key=spread.__getitem__)
    network = Network(tuple(map(uniform, sizes)), bounds_along(forms, order)[0], settings.scales)
    own = rows.select(related)
    known = replace(own, codes=np.where([filled[c] for c in related], MISSING, own.codes))
    for column in (column for column in order if filled[column].any()):
        (index,) = filled[column].nonzero()
        shares = np.bincount(rows[column], rows.mass, sizes[column]) / rows.effective_size
        node = Conditional((Term((), shares + 1e-9),))
        cells = known.take(index)
        found = distribution(network.with_conditional(column, node), column, cells).knowing(cells)
        odds = found.shares() * _allowed(supports, column, cells, sizes[column])
        first = rows[column][index]
        is_open = odds[np.arange(len(index)), first] > _CLOSED
        others, uniforms = quantile_levels(odds + 1e-300, random.random(len(index)))
        if column in settings.scales and (numbers := settings.scales[column].numbers):
            # The donor's place in its bin holds what the row's other numbers tell.
            place = numbers.middle(np.nan_to_num(rows.values[column][index])) - first
            uniforms = np.where(is_open, place.clip(0, 1 - 1e-9), uniforms)
        codes, values = found.within(found.levels, np.where(is_open, first, others), uniforms)
        rows[column][index] = known[column][index] = codes
        if values is not None:
            rows.values[column][index] = values


def _allowed(supports: Sequence[Support], column: int, rows: Rows, size: int) -> Floats:
    """Return (rows, levels): those that supports allow, where their other columns are known."""
    allowed = np.ones((len(rows), size))
    for columns, table in (support for support in supports if column in support.columns):
        others = np.array([rows[c] for c in columns if c != column], int).reshape(-1, len(rows))
        is_known = (others >= 0).all(axis=0)
        allowed[is_known] *= np.moveaxis(table, columns.index(column), -1)[(*others[:, is_known],)]
    return allowed
