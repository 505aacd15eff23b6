"""Networks that the tables leave plausible, for other samples could have given them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import prod

import numpy as np

from keyless._util.progress import counting
from keyless._util.threads import parallel_map, thread_count
from keyless.core.ipf import Constraint, row_factors
from keyless.core.network import MOST_LEVELS, Conditional, Network
from keyless.core.numbers import Numbers
from keyless.core.odds import row_sums
from keyless.core.provenance import Origin, Provenance
from keyless.core.rows import Floats, Rows
from keyless.learn.calibrate import fitted_counts, tilted, totals
from keyless.learn.cells import MOST_VALUES, Cells, Group
from keyless.learn.collapse import distinct
from keyless.learn.dependence.tying import stand_ins, tied_at_random
from keyless.learn.refit import STAND_INS

_ROWS = 2000
# Estimates are shrunk, so a thinner cell varies no more than one with this many rows.
_FEW_ROWS = 4
_WELL_FILLED = 200
_LEAST_LEFT = 0.05
# A refit stops when it moves less than this many standard errors of a share.
_NOISE_LEFT = 0.5


def plausible(
    network: Network,
    provenance: Provenance,
    seeds: Sequence[int],
    wanted: Collection[int],
    held: Collection[int] = (),
) -> Iterator[Network]:
    """Draw the hidden dependence too, for each network of `parametric_bootstrap`."""
    untied = network.untied
    networks = zip(
        seeds, parametric_bootstrap(untied, provenance, seeds, wanted, held), strict=True
    )

    def tied(drawn: tuple[int, Network]) -> Network:
        random = np.random.default_rng([drawn[0] % 2**63, len(network.sizes)])
        return tied_at_random(drawn[1], untied, provenance, wanted, held, random)

    # The first computes what all share. The rest come a few at a time, so that few are held.
    yield tied(next(networks))
    while some := list(islice(networks, thread_count())):
        with counting(None):
            found = parallel_map(tied, some)
        yield from found


def parametric_bootstrap(
    network: Network,
    provenance: Provenance,
    seeds: Sequence[int],
    wanted: Collection[int],
    held: Collection[int] = (),
) -> Iterator[Network]:
    """Yield a network for each of several seeds, from about the parameters' sampling distribution.

    Rows are simulated from the network and weighted to each table's effective size. Their
    expected counts get that size's noise, and the terms are refitted to them. The noise is balanced
    (Davison, Hinkley and Schechtman, 1986): centring it leaves the networks' spread as it was, and
    takes the luck out of their mean.

    The networks serve only to draw the `wanted` columns, for rows that have the `held` ones. A
    column that published tables fix does not vary.
    """
    bearing, free = network.ancestry({*wanted, *held}), set[int]()
    for child in (column for column in network.order if column in bearing):
        parents = network.conditionals[child].parents
        if child in wanted or child not in held or not free.isdisjoint(parents):
            free.add(child)
    published = provenance.calibrated.columns if provenance.calibrated else ()
    children = sorted(free.intersection(provenance.origin_of).difference(published))
    few = {child for child in children if _needs_few_rows(network, child)}
    # They are drawn here, or else every thread would.
    stand_ins(network, _ROWS if few.issuperset(children) else STAND_INS)

    def tilts(child: int) -> list[dict[Group, Floats]]:
        rows = stand_ins(network, _ROWS if child in few else STAND_INS)
        return _tilts(network, child, rows, provenance.origin_of[child], seeds)

    with counting(None):
        found = dict(zip(children, parallel_map(tilts, children), strict=True))
    for place in range(len(seeds)):
        nodes = (
            tilted(node, network.sizes, found[child][place]) if child in found else node
            for child, node in enumerate(network.conditionals)
        )
        yield replace(network, conditionals=tuple(nodes))


def _needs_few_rows(network: Network, child: int) -> bool:
    """Rows that differ in exact numbers cannot be merged, and few do if each level has some."""
    sizes = (network.sizes[parent] for parent in network.conditionals[child].parents)
    return not network.goes_by_level([child]) and max(sizes, default=1) <= MOST_LEVELS


def _as_sampled(network: Network, child: int, rows: Rows, origin: Origin) -> tuple[Rows, Floats]:
    """Weight stand-ins to the size of a child's table, and return each row's variance a count."""
    node, origin = network.conditionals[child], origin.answering([child])
    count = min(len(rows), MOST_VALUES // node.width)
    mass, rows = np.full(count, origin.size / count), rows.take(np.arange(count))
    # Where the table is thin for the population, its counts are noisier than their size says.
    factors = (by[rows[column]] for column, by in origin.inflation.items())
    rows = replace(rows, weights=mass, squares=prod(factors, start=mass)).select(node.parents)
    # A sum of Poisson counts is one too, so rows with the same parents can be merged.
    rows = distinct(replace(rows, values={})) if node.is_by_level else rows
    assert rows.weights is not None and rows.squares is not None
    unit = np.maximum(rows.squares / rows.weights, 1e-9)[:, None]
    return replace(rows, squares=rows.weights), unit


def _tilts(
    network: Network, child: int, population: Rows, origin: Origin, seeds: Sequence[int]
) -> list[dict[Group, Floats]]:
    """Return for each seed the factors that refit a conditional to its noisy counts."""
    node, sizes = network.conditionals[child], network.sizes
    rows, unit = _as_sampled(network, child, population, origin)
    fitted, numbers = fitted_counts(network, child, rows), network.partition(child).numbers
    held = {*origin.given, *origin.columns}.intersection(node.parents)
    effects: dict[Group, float] = {(p,): origin.design_effect([child], [p]) for p in sorted(held)}
    effects = {(): origin.design_effect([child]), **effects}
    least = min(effects.values())
    cells, unit = Cells(rows, sizes, _free_groups(node, sizes, rows.effective_size)), unit * least

    def moves(seed: int) -> Floats:
        random = np.random.default_rng([seed % 2**63, child])
        noisy = random.poisson(fitted / unit) * unit
        noise = noisy - fitted * _ratio(noisy, fitted)
        if numbers:
            noise += _within_levels(fitted, unit, numbers, random)
        if origin.design is not None:
            relative = {group: effect / least for group, effect in effects.items()}
            noise = _as_designed(noise, fitted, rows, sizes, relative)
        return cells.total(noise)

    counts = cells.total(fitted)
    filled = counts**2 / (_FEW_ROWS * cells.total(fitted * unit) + 1e-300)
    if numbers:
        # The thin ends of an amount carry much of the noise of its mean.
        filled = row_sums(filled)[:, None]
    every = np.array([moves(seed) for seed in seeds]) * np.sqrt(np.minimum(filled, 1))
    places = cells.codes.T - cells.starts[:-1, None]
    tolerance = _NOISE_LEFT * np.sqrt(least / rows.effective_size)

    def refitted(move: Floats) -> dict[Group, Floats]:
        targets = np.maximum(counts + move, _LEAST_LEFT * counts)
        parts = zip(places, cells.split(targets * _ratio(counts, targets)), strict=True)
        factors, _ = row_factors(fitted, [Constraint(*part, 0.02) for part in parts], tolerance)
        return dict(zip(cells.groups, factors, strict=True))

    return [refitted(move) for move in every - every.mean(axis=0)]


def _as_designed(
    noise: Floats, fitted: Floats, rows: Rows, sizes: Sequence[int], effects: Mapping[Group, float]
) -> Floats:
    """Scale up the noise of the margin, and of each parent's own effect, by its design effect."""
    before, moves = (totals(rows, sizes, effects, values) for values in (fitted, noise))
    rates = {group: moves[group] / (before[group] + 1e-300) for group in effects}
    for group, effect in effects.items():
        rate = rates[group][rows[group[0]]] - rates[()] if group else rates[()]
        noise = noise + (np.sqrt(effect) - 1) * fitted * rate
    return noise


def _ratio(above: Floats, below: Floats) -> Floats:
    """Return the ratio of two tables' sums over the child's levels."""
    return (row_sums(above) / (row_sums(below) + 1e-300))[:, None]


def _within_levels(
    fitted: Floats, unit: Floats, numbers: Numbers, random: np.random.Generator
) -> Floats:
    """Move counts among levels by as much as the scatter inside them would move each row's sum."""
    counts, means = fitted[:, : numbers.size], numbers.means[: numbers.size]
    distances = means - _ratio(counts * means, counts)
    scatter = counts @ numbers.variances[: numbers.size, None]
    errors = random.normal(size=scatter.shape) * np.sqrt(scatter * unit)
    # A row that its parents hold to one level has nowhere to move.
    room = np.maximum(row_sums(counts * distances**2)[:, None], scatter / 4) + 1e-300
    moves = np.zeros(fitted.shape)
    moves[:, : numbers.size] = counts * distances * (errors / room)
    return moves


def _free_groups(node: Conditional, sizes: Sequence[int], size: float) -> list[Group]:
    """Return the groups of parents whose effects the rows decided.

    A logit's terms bundle several parents for speed, and have far more cells than it has
    parameters. Unless those cells are well filled, only each parent's own effect varies.
    """
    groups: list[Group] = [(curve.parent,) for curve in node.curves]
    groups += [(parent,) for parent in sorted(node.regression.columns)] if node.regression else []
    for term in node.terms:
        if len(node.terms) == 1 or prod(sizes[p] for p in term.parents) * _WELL_FILLED <= size:
            groups.append(term.parents)
        else:
            groups += [(parent,) for parent in term.parents]
    return list(dict.fromkeys(groups)) or [()]
