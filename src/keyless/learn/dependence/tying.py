"""Giving a network the hidden dependence that is believed, or one that is plausible."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np

from keyless.core.dependence import CALIBRATION, Dependence, Tie
from keyless.core.network import Network, parents_first
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats, Rows, no_evidence
from keyless.learn.blocks import Edge
from keyless.learn.conditionals.profiles import IndicatorMoments, narrow
from keyless.learn.dependence.inside_bins import inside_bins
from keyless.learn.dependence.measure import MOST_GIVEN_LEVELS
from keyless.learn.refit import NOISE_LEFT, STAND_INS, constrained_refit, stand_in_rows

# Each partner costs a term, in every draw and every answer.
_MOST_PARTNERS = 12
_LEAST_CORRELATION = 0.004
_FEW_ROWS = 8000
# Ties that are drawn at random need not be met so closely.
_NOISE_LEFT_AT_RANDOM = 0.5

Correlations = Callable[[list[int], list[int], Tie], Floats]


def stand_ins(network: Network, count: int = STAND_INS) -> Rows:
    """Return the first rows that stand in for the population when a network is tied or varied."""
    drawn = _drawn(network)
    if len(rows := drawn[0]) < count:
        rows = drawn[0] = stand_in_rows(network, 0, count)
    return rows if len(rows) == count else rows.take(np.arange(count))


@lru_cache(maxsize=1)
def _drawn(network: Network) -> list[Rows]:
    return [no_evidence(0)]


def tied(
    network: Network, provenance: Provenance, wanted: Collection[int] | None = None
) -> Network:
    """Tie an untied network as its provenance says; with `wanted`, for those columns alone."""
    dependence = provenance.dependence
    columns = dependence.directions if wanted is None else _bearing(network, provenance, wanted)
    shifts = _shifts(dependence, columns, lambda _, __, tie: dependence.applied(tie))
    return _refitted(network, provenance, stand_ins(network), shifts) if shifts else network


def tied_at_random(
    varied: Network,
    network: Network,
    provenance: Provenance,
    wanted: Collection[int],
    held: Collection[int],
    random: np.random.Generator,
) -> Network:
    """Tie a variant of an untied network by a draw from the spread around what estimates take."""
    dependence = provenance.dependence
    # Copies are centred on the estimate, so they must reach as far as the range does when it leans.
    multiple = random.normal() * (CALIBRATION.doubt + CALIBRATION.lean / 2.5)

    def drawn(firsts: list[int], seconds: list[int], tie: Tie) -> Floats:
        centre, variances = dependence.applied(tie), tie.noise + tie.variances
        if not variances.any():
            return centre
        # Columns that go together in their own table must go together in their ties too.
        one, other = (_root(network, provenance, tuple(side)) for side in (firsts, seconds))
        noise = one @ random.normal(size=variances.shape) @ other.T
        return np.asarray(centre + multiple * tie.guess + np.sqrt(variances) * noise)

    columns = _bearing(network, provenance, {*wanted, *held})
    last = _drawn_last(network, provenance, columns, held) if held else set()
    if not (shifts := _shifts(dependence, columns, drawn, last)):
        return varied
    rows = stand_ins(network, _FEW_ROWS)
    return _refitted(varied, provenance, rows, shifts, _NOISE_LEFT_AT_RANDOM, last)


def _drawn_last(
    network: Network, provenance: Provenance, columns: Collection[int], held: Collection[int]
) -> set[int]:
    """Return the own columns of the tables that rows hold nothing of, if those can come last.

    A tie can run either way between tables that are given the same columns. Run towards the held
    cells, it would leave every row to be weighed on hundreds of draws.
    """
    dependence, origin_of = provenance.dependence, provenance.origin_of
    tiers = dependence.tiers(columns)
    lacking = [origin_of[tier[0]] for tier in tiers if set(tier).isdisjoint(held)]
    last = {column for column, origin in origin_of.items() if origin in lacking}
    is_alike = len({dependence.directions[tier[0]].given for tier in tiers}) == 1
    return last if is_alike and last.isdisjoint(network.ancestry(set(columns) - last)) else set()


def partial_covariance(
    network: Network, dependence: Dependence, columns: Sequence[int], given: Sequence[int]
) -> Floats:
    """Return the covariance of some columns' directions, given some other columns."""
    given = narrow((c for c in given if c not in columns), network.sizes, MOST_GIVEN_LEVELS)
    moments = IndicatorMoments.of(stand_ins(network, _FEW_ROWS), network.sizes, [*given, *columns])
    found = moments.given(given).covariance
    for _ in range(2):
        scored = (dependence.directions[c].scores.T @ found[moments.places[c]] for c in columns)
        found = np.vstack(list(scored)).T
    return found


@lru_cache(maxsize=8)
def _root(network: Network, provenance: Provenance, columns: tuple[int, ...]) -> Floats:
    """A square root of the partial correlations among the directions of columns of one tier."""
    given = provenance.origin_of[columns[0]].given
    covariance = partial_covariance(network, provenance.dependence, columns, given)
    root = np.linalg.cholesky(covariance + 0.01 * np.eye(len(covariance)))
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True))


def _bearing(network: Network, provenance: Provenance, wanted: Collection[int]) -> set[int]:
    """Add the columns that a bridge ties together and then passes on to some wanted ones."""
    passed_on = network.ancestry(wanted) & provenance.shared
    pairs = (pair for pair in provenance.dependence.ties if passed_on.issuperset(pair))
    return set(wanted).union(*pairs)


def _shifts(
    dependence: Dependence,
    columns: Collection[int],
    correlations: Correlations,
    last: Collection[int] = (),
) -> dict[Edge, Floats]:
    """Return what to add to the joint tables of each column and its closest partners."""
    found: dict[int, list[tuple[float, int, Floats]]] = {}
    for firsts, seconds in combinations(dependence.tiers(columns), 2):
        given = dependence.directions[seconds[0]].given
        if not (firsts := [column for column in firsts if column not in given]):
            continue
        whole = correlations(firsts, seconds, dependence.between(firsts, seconds))
        if firsts[0] in last and seconds[0] not in last:
            firsts, seconds, whole = seconds, firsts, whole.T
        rows = dependence.places(firsts)
        starts = [place.start for place in rows.values()]
        for second, place in dependence.places(seconds).items():
            sizes = np.sqrt(np.add.reduceat((whole[:, place] ** 2).sum(axis=1), starts))
            for best in np.argsort(-sizes)[:_MOST_PARTNERS]:
                partner = sizes[best], firsts[best], whole[rows[firsts[best]], place]
                found.setdefault(second, []).append(partner)
    shifts = {}
    for second, partners in found.items():
        partners = sorted(partners, key=lambda partner: partner[:2])[-_MOST_PARTNERS:]
        # Beside a tie that matters, a pair that is to stay as it is needs a term too.
        for size, first, part in partners if partners[-1][0] > _LEAST_CORRELATION else ():
            if size > 0:
                one, other = (dependence.directions[column].moves for column in (first, second))
                shifts[first, second] = one @ part @ other.T
    return shifts


def _refitted(
    network: Network,
    provenance: Provenance,
    population: Rows,
    shifts: dict[Edge, Floats],
    noise_left: float = NOISE_LEFT,
    last: Collection[int] = (),
) -> Network:
    origin_of = provenance.origin_of
    graph = dict(enumerate(node.parents for node in network.conditionals))
    order = parents_first(graph, lambda c: (c in last, provenance.origins.index(origin_of[c])))
    given = {column: origin.given for column, origin in origin_of.items()}
    homes = {column: provenance.tables[origin.tables[0]] for column, origin in origin_of.items()}
    network, rows = constrained_refit(
        network, population, order, given, homes, shifts=shifts, noise_left=noise_left
    )
    children = {child for _, child in shifts}
    if not (exact := by_value(network, provenance) & network.ancestry(children)):
        return network
    return inside_bins(network, rows.take(np.arange(_FEW_ROWS)), exact, noise_left / _FEW_ROWS**0.5)


def by_value(network: Network, provenance: Provenance) -> set[int]:
    """Return the numbers that the fit's options did not confine to their bins."""
    options = provenance.settings
    if options.get("method") == "wide" and all(
        options.get(name) is None for name in ("bins", "edges", "smoothing")
    ):
        return set(network.scales)
    found = {child for child, node in enumerate(network.conditionals) if node.regression}
    products = [
        *network.conditionals,
        *(n.regression.moments for n in network.conditionals if n.regression),
    ]
    return found.union(curve.parent for product in products for curve in product.curves)
