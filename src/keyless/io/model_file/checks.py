"""What the schema's types cannot say: that a model's parts fit together.

Compiled code trusts these shapes and positions, so a file must not be able to break them.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from keyless.codebook import Codebook, Column
from keyless.codebook.ordinal import NOT_ASKED
from keyless.core.design import SurveyDesign
from keyless.core.groups import Grouping
from keyless.core.linear import LinearForm
from keyless.core.network import Conditional, Network, Product, Regression
from keyless.core.numbers import Numbers
from keyless.core.provenance import Crosstabs, Origin, Provenance
from keyless.core.published import Published
from keyless.core.rows import Floats

_MOST_LEVELS = np.iinfo(np.int16).max


def check(codebook: Codebook, network: Network, provenance: Provenance) -> None:
    """Raise a ValueError that says what does not fit."""
    _check_codebook(codebook)
    _check_network(network, codebook)
    _check_provenance(provenance, codebook)


def _check_codebook(codebook: Codebook) -> None:
    names, sizes = codebook.names, codebook.sizes
    _require(0 < len(set(names)) == len(names), "its columns lack names of their own")
    for column in codebook.columns:
        _require(_column_fits(column), f"the levels of {column.name!r} do not fit together")
        _require(
            _are_columns(list(column.skipped_by), sizes)
            and (not column.skipped_by or NOT_ASKED in column.labels),
            f"the filter of {column.name!r} does not fit the columns",
        )
    for table in codebook.tables:
        _require(
            set(table.columns.values()) <= set(names),
            f"table {table.name!r} does not fit the columns",
        )


def _check_network(network: Network, codebook: Codebook) -> None:
    names, sizes = codebook.names, codebook.sizes
    _require(len(network.conditionals) == len(sizes), "its network and its columns differ")
    for child, node in enumerate(network.conditionals):
        _require(
            _conditional_fits(node, child, codebook), f"a term of {names[child]!r} does not fit it"
        )
    _require(len(network.order) == len(sizes), "its network and its columns differ")

    _require(all(_form_fits(r, codebook) for r in network.relations), "a relation does not fit")


def _check_provenance(provenance: Provenance, codebook: Codebook) -> None:
    sizes = codebook.sizes
    for control in provenance.controls:
        _require(
            _has_axes(control.targets, control.columns, sizes)
            and (control.amount is None or codebook.columns[control.amount].numeric),
            "a control does not fit its columns",
        )
    for figures in provenance.published:
        _require(_published_fits(figures, codebook), f"{figures.table!r} does not fit its columns")

    learned = sorted(column for origin in provenance.origins for column in origin.columns)
    _require(
        learned == list(range(len(sizes)) if provenance.tables else ())
        and provenance.tables.keys() >= {table.name for table in codebook.tables}
        and all(_are_columns(columns, sizes) for columns in provenance.tables.values()),
        "it does not say which table each column came from",
    )
    for origin in provenance.origins:
        _require(
            set(origin.tables) <= provenance.tables.keys()
            and {*origin.given, *origin.columns} <= provenance.held[origin.tables[0]]
            and _origin_fits(origin, sizes)
            and _design_fits(origin.survey_design, provenance.held[origin.tables[0]], sizes),
            f"the sampling design of {origin.tables[0]!r} does not fit its columns",
        )
    for bridge in provenance.bridges:
        held = provenance.held.get(bridge.table)
        _require(
            held is not None and all({a, b} <= held for a, b in bridge.pairs),
            f"the bridge {bridge.table!r} does not fit its columns",
        )
    _require(_dependence_fits(provenance, sizes), "its hidden dependence does not fit the columns")
    for name, crosstabs in provenance.crosstabs.items():
        _require(
            set(crosstabs.columns) <= provenance.held[name] and _crosstabs_fit(crosstabs, sizes),
            f"the counts of {name!r} do not fit its columns",
        )
    if grouping := provenance.grouping:
        _require(_grouping_fits(grouping, codebook), "its groups do not fit its columns")


def _grouping_fits(grouping: Grouping, codebook: Codebook) -> bool:
    levels, size, sizes = codebook.sizes, grouping.size_column, grouping.sizes
    named = {*grouping.columns, *grouping.likeness, *grouping.poolings, size or 0}
    return (
        _are_columns(sorted(named), levels)
        and (size is None or codebook.columns[size].numeric)
        and all(p.effects.shape == (3, levels[c]) for c, p in grouping.poolings.items())
        and (sizes is None or (bool(grouping.tables) and _are_group_sizes(sizes)))
    )


def _are_group_sizes(sizes: Floats) -> bool:
    is_table = sizes.ndim == 2 and len(sizes) == 2 and sizes.size > 0
    return bool(is_table and sizes[0].min() >= 1 and sizes[0].max() < 2**31)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _are_columns(columns: Sequence[int], sizes: Sequence[int]) -> bool:
    return len(set(columns)) == len(columns) and all(column < len(sizes) for column in columns)


def _has_axes(array: Floats, columns: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether an array has an axis for the levels of each of some columns."""
    return _are_columns(columns, sizes) and array.shape == tuple(sizes[c] for c in columns)


def _published_fits(table: Published, codebook: Codebook) -> bool:
    sizes, shape = codebook.sizes, table.shares.shape
    return (
        _are_columns([*table.columns, *table.means], sizes)
        and [len(held) for held in table.classes] == [sizes[c] for c in table.columns]
        and [set(held) for held in table.classes] == [set(range(size)) for size in shape]
        and all(m.shape == shape and codebook.columns[c].numeric for c, m in table.means.items())
    )


def _ascend(values: Iterable[float]) -> bool:
    return all(first <= second for first, second in pairwise(values))


def _column_fits(column: Column) -> bool:
    if not 0 < len(set(column.labels)) == column.size <= _MOST_LEVELS:
        return False
    if len(column.spans) > column.size or not all(map(_ascend, column.spans)):
        return False
    if (numbers := column.numbers or column.scores) is None:
        return True
    if numbers.pieces.shape[1:] != (5,) or not len(numbers.pieces):
        return False
    levels, lows, highs, _, shares = numbers.pieces.T
    return (
        numbers.means.shape == numbers.variances.shape == (column.size,)
        and set(levels) <= set(range(column.size if column.scores else len(column.spans)))
        and _ascend(levels)
        and bool(np.all((lows <= highs) & (shares >= 0)))
        and _grains_fit(numbers)
    )


def _grains_fit(numbers: Numbers) -> bool:
    grains, shares = numbers.grains, numbers.grain_shares
    if grains is None or shares is None:
        return grains is shares
    return (
        _rises(grains)
        and grains[0] == 1
        and not (grains[1:] % grains[:-1]).any()
        and shares.shape == (numbers.size, len(grains))
        and bool(shares[:, 0].all())
    )


def _conditional_fits(node: Conditional, child: int, codebook: Codebook) -> bool:
    return (
        _product_fits(node, codebook.sizes[child], codebook)
        and _are_columns(node.bounded_by, codebook.sizes)
        and (node.regression is None or child in codebook.scales)
        and (node.regression is None or _regression_fits(node.regression, codebook))
    )


def _product_fits(product: Product, width: int, codebook: Codebook) -> bool:
    sizes = codebook.sizes
    return all(
        _ascend(term.parents)
        and _are_columns(term.parents, sizes)
        and term.values.shape == (*(sizes[parent] for parent in term.parents), width)
        and (np.count_nonzero(term.values) == term.values.size or term.values.any(axis=-1).all())
        for term in product.terms
    ) and all(
        curve.parent in codebook.scales
        and _rises(curve.knots)
        and curve.values.shape == (len(curve.knots), width)
        for curve in product.curves
    )


def _rises(values: Floats) -> bool:
    return values.ndim == 1 and len(values) > 1 and bool((values[1:] > values[:-1]).all())


def _regression_fits(regression: Regression, codebook: Codebook) -> bool:
    forms = (*regression.atoms, *(anchor.form for anchor in regression.anchors))
    return (
        _rises(regression.positions)
        and regression.scores.shape == regression.positions.shape
        and all(
            _rises(quantiles) and classes > 0 and (len(quantiles) - 1) % classes == 0
            for quantiles, classes in regression.spreads
        )
        and _product_fits(regression.moments, 2, codebook)
        and _product_fits(regression.classes, regression.classes.width, codebook)
        and all(_form_fits(form, codebook) for form in forms)
    )


def _form_fits(form: LinearForm, codebook: Codebook) -> bool:
    return all(c in codebook.scales and weight for c, weight in form.weights.items()) and all(
        column not in codebook.scales and _has_axes(amounts, [column], codebook.sizes)
        for column, amounts in form.amounts.items()
    )


def _origin_fits(origin: Origin, sizes: Sequence[int]) -> bool:
    columns = origin.given + origin.columns
    by_level = [
        *origin.inflation.items(),
        *((response.column, response.inflation) for response in origin.responses.values()),
        *((column, banding.bands) for column, banding in origin.bandings.items()),
    ]
    return (
        _are_columns(columns, sizes)
        and (origin.design is None or origin.design.shape == (len(columns),) * 2)
        and origin.responses.keys() <= set(columns)
        and all(_has_axes(array, [column], sizes) for column, array in by_level)
        and all(
            _are_columns(gap.children, sizes) and _has_axes(gap.known, gap.columns, sizes)
            for gap in origin.gaps
        )
    )


def _design_fits(design: SurveyDesign | None, held: frozenset[int], sizes: Sequence[int]) -> bool:
    if design is None:
        return True
    widths = {column: freedom.size for column, freedom in design.class_freedom.items()}
    return (
        design.classes.keys() == widths.keys() == held
        and all(
            _has_axes(classes, [c], sizes)
            and design.class_freedom[c].ndim == 1
            and classes.max() < widths[c]
            for c, classes in design.classes.items()
        )
        and all(
            held.issuperset(stored.columns + stored.amounts)
            and stored.groups.shape == tuple(widths[column] for column in stored.columns)
            and stored.designed.shape == stored.independent.shape
            and stored.designed.shape == (stored.size * (1 + len(stored.amounts)),) * 2
            for stored in design.covariances
        )
    )


def _dependence_fits(provenance: Provenance, sizes: Sequence[int]) -> bool:
    dependence = provenance.dependence
    factors = {each.loadings.shape[1:] for each in dependence.directions.values()}
    pairs = (*dependence.bridged, *dependence.assumed)
    return (
        len(factors) <= 1
        and all(
            column in provenance.origin_of
            and each.tier == provenance.origins.index(provenance.origin_of[column])
            and each.given == provenance.origin_of[column].given
            and each.spreads.shape == (sizes[column] - 1,) != (0,)
            and each.scores.shape == (sizes[column], len(each))
            and each.loadings.shape == each.residual_loadings.shape
            and each.loadings.shape[:-1] == (len(each),)
            for column, each in dependence.directions.items()
        )
        and all(
            dependence.hidden_pair(*columns) == columns
            for columns in (*dependence.ties, *(each.columns for each in dependence.assumptions))
        )
        and all(
            part.shape == tuple(sizes[column] - 1 for column in pair.columns)
            for pair in pairs
            for part in pair.tie.parts
        )
    )


def _crosstabs_fit(crosstabs: Crosstabs, sizes: Sequence[int]) -> bool:
    width = sum(len(set(classes)) for classes in crosstabs.classes)
    parts = zip(crosstabs.columns, crosstabs.margins, crosstabs.classes, strict=True)
    return crosstabs.pairs.shape == (width, width) and all(
        margin.shape == (len(classes),) == (sizes[column],) and max(classes) < len(set(classes))
        for column, margin, classes in parts
    )
