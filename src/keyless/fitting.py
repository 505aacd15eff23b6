"""`keyless.fit`: from the user's tables to a model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from keyless._util.threads import serial_matrices
from keyless._util.version import VERSION
from keyless.core.provenance import Provenance
from keyless.core.rows import Rows
from keyless.errors import KeylessError, suggest
from keyless.learn.blocks import TableOrder, lay_out
from keyless.learn.checks import check_families, check_rules, checked, settings_of
from keyless.learn.pipeline import learn
from keyless.learn.rules import breaking
from keyless.learn.settings import Settings
from keyless.model import Model
from keyless.options import is_study, read_study
from keyless.prepare.means import with_filled_means, without_means
from keyless.prepare.pipeline import prepare
from keyless.query.uncertainty.record import origins
from keyless.validate.record import tallies

Edges = Sequence[tuple[str, str]]


def fit(
    tables: Any,
    *,
    population: str | None = None,
    method: str | None = None,
    score: str | None = None,
    edges: Edges | None = None,
    require: Edges | None = None,
    forbid: Edges | None = None,
    smoothing: float | None = None,
    bins: Any = None,
    impossible: Sequence[Mapping[str, object]] | None = None,
    seed: int | None = None,
    **misspelt: Any,
) -> Model:
    """Learn one Bayesian network over tables that share columns.

    Args:
        tables: A dict of `Table`s or sources by name, a list, a single one, or a study.toml,
            whose options those given here override.
        population: The table that represents the population, or "pooled". Without it, tables
            are pooled unless they plainly differ.
        method: "wide", the default, or "lrbn" for the published algorithm.
        score: What the search maximises: "bic", "k2", "aic" or "bdeu". By default BIC, or K2
            for lrbn and for several wide tables whose columns are sparsely related.
        edges: All the (parent, child) edges. There is then no search, and nothing is added.
        require: Edges that the graph must have.
        forbid: Edges that it must not have.
        smoothing: A count added to each cell of plain tables; 0 is maximum likelihood.
        bins: A number of bins for every number, or {column: number, edges or "levels"}.
        impossible: Conditions, as in `given`, that never hold together.
        seed: The seed of every random step; 0 by default.
    """
    given = {
        "population": population, "method": method, "score": score, "edges": edges,
        "require": require, "forbid": forbid, "smoothing": smoothing, "bins": bins,
        "impossible": impossible, "seed": seed,
    }  # fmt: skip
    for name in misspelt:
        raise KeylessError(f"fit has no option {name!r}. {suggest(name, given)}")
    tables, studied = read_study(tables) if is_study(tables) else (tables, {})
    options = checked(studied | {name: value for name, value in given.items() if value is not None})
    with serial_matrices():
        return _fit(tables, options)


def _fit(tables: Any, options: Mapping[str, Any]) -> Model:
    codebook, rows, population = prepare(
        tables,
        population=options.get("population"),
        bins=options.get("bins"),
        conditions=options["impossible"],
        seed=options.get("seed", 0),
    )
    settings = settings_of(options, codebook)
    layout = lay_out(rows, population, settings.require)
    check_families(settings, rows, layout, codebook)
    network, blocks, bridges, filled, gains, untied = learn(rows, codebook.sizes, layout, settings)
    check_rules(settings, options["impossible"], rows, codebook, untied, network)
    codebook = with_filled_means(codebook, rows, filled)
    for name, rule in product(rows, settings.rules):
        if breaking(rows[name], rule):
            codebook = without_means(codebook, name, rule)
    recorded = json.loads(json.dumps(options, default=str, sort_keys=True), parse_constant=str)
    provenance = Provenance(
        {name: rows[name].columns for name in layout.order},
        tuple(
            replace(origin, size=origin.size * min(gains.get(c, 1) for c in origin.columns))
            for origin in origins(network, blocks, rows, settings.smoothing)
        ),
        bridges,
        recorded | {"version": VERSION},
        tallies(codebook, {name: filled[name] for name in layout.order}, blocks, settings.is_wide),
    )
    notes = (*codebook.notes, *_notes(rows, layout, settings, options["impossible"]))
    return Model(replace(codebook, notes=notes), network, provenance)


def _notes(
    rows: Mapping[str, Rows], layout: TableOrder, settings: Settings, rules: Sequence[object]
) -> Iterator[str]:
    used = {name for block in layout.blocks for name in block.tables}
    for name, held in rows.items():
        if name in layout.bridges and settings.is_wide:
            yield f"{name}: a bridge, used for how columns of different tables go together"
        elif name in layout.bridges:
            yield f"{name}: closes a cycle of tables, but only the default method uses bridges"
        elif name not in used and settings.edges is None:
            yield f"{name}: not used, because other tables already bring all its columns"
        if held.full:
            yield (
                f"{name}: too many distinct rows to hold, so the graph was found on a seeded "
                f"sample of {len(held):,} of them; probabilities come from exact counts of all rows"
            )
        for rule, written in zip(settings.rules, rules, strict=True):
            if count := breaking(held, rule):
                yield f"{name}: {count:,.0f} rows break the rule {written!r}, which is kept"
