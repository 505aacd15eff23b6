"""The ranges and bridges, against populations whose cross-table truth is known."""

from functools import cache
from itertools import product

import numpy as np
import polars as pl
import pytest
from known_truth import drawn, labelled, softmax

import keyless as kl

SHARED, LEFT, RIGHT = ([f"{letter}{i}" for i in range(4)] for letter in "xyz")


@cache
def population(hidden):
    """Shared columns measure a trait roughly. Own columns follow them, and by `hidden` the rest.

    As in real surveys, what is left between two tables is like what is left within each, and it
    points the way that the link does.
    """
    rng, count = np.random.default_rng(0), 100_000
    trait = rng.normal(size=count)
    shared = {x: np.digitize(trait + 1.5 * rng.normal(size=count), [-0.8, 0.8]) for x in SHARED}
    seen = (sum(shared.values()) - 4) / 2
    unseen = trait - seen * (seen @ trait) / (seen @ seen)
    own = {}
    for name, sign in zip(LEFT + RIGHT, [1, -1, 1, 1, -1, 1, 1, -1], strict=True):
        score = 0.5 * seen + hidden * rng.uniform(0.6, 1.2) * unseen + rng.normal(size=count)
        own[name] = np.digitize(sign * score, [-0.5, 0.5])
    return labelled(shared | own)


def fitted(rows, size, bridge=0):
    tables = {"left": rows[:size, SHARED + LEFT], "right": rows[size : 2 * size, SHARED + RIGHT]}
    return kl.fit(tables | ({"bridge": rows[-bridge:]} if bridge else {}))


@cache
def answers(hidden, bridge=0):
    """Every share of a left column within a right one's groups, beside its truth."""
    rows = population(hidden)
    model, found = fitted(rows, 6000, bridge), []
    for y, z in product(LEFT, RIGHT):
        truth = rows.group_by(y, z).len().with_columns(truth=pl.col("len") / pl.sum("len").over(z))
        found.append(model.query(y, by=z).to_polars().join(truth, [y, z]).drop(y, z))
    return pl.concat(found)


def coverage(cells, kind):
    return cells.select(pl.col("truth").is_between(f"{kind}_low", f"{kind}_high").mean()).item()


def width(cells, kind):
    return (cells[f"{kind}_high"] - cells[f"{kind}_low"]).mean()


def error(cells):
    return (cells["estimate"] - cells["truth"]).abs().mean()


@pytest.mark.parametrize("hidden", [0.6, 1.2])
def test_the_likely_range_covers_what_the_interval_misses(hidden):
    cells = answers(hidden)
    assert coverage(cells, "ci") < 0.7
    assert coverage(cells, "likely") > 0.8
    assert coverage(cells, "bound") == 1


@pytest.mark.parametrize("hidden", [0.6, 1.2])
def test_the_likely_range_is_no_wider_than_the_errors_call_for(hidden):
    """It must beat the narrowest range of one width, about the estimate, that holds 95%."""
    cells = answers(hidden)
    even = 2 * (cells["estimate"] - cells["truth"]).abs().quantile(0.95)
    assert width(cells, "likely") < 0.8 * even


def test_the_likely_range_is_narrow_where_the_tables_show_no_hidden_dependence():
    cells = answers(0)
    assert coverage(cells, "likely") > 0.9
    assert width(cells, "likely") < 0.5 * width(answers(1.2), "likely")


def lean(cells):
    """How much of the way to the truth the likely range's middle goes, by least squares."""
    missed = cells["truth"] - cells["estimate"]
    shift = (cells["likely_low"] + cells["likely_high"]) / 2 - cells["estimate"]
    return (shift * missed).sum() / (missed**2).sum()


def test_the_likely_range_leans_towards_the_truth():
    assert 0.2 < lean(answers(1.2)) < 1.5


def test_a_bridge_removes_most_of_the_error_and_narrows_the_range():
    plain, bridged = answers(1.2), answers(1.2, bridge=1000)
    assert error(bridged) < 0.5 * error(plain)
    assert width(bridged, "likely") < 0.7 * width(plain, "likely")
    assert coverage(bridged, "likely") > 0.85


def test_a_small_bridge_adds_little_noise_where_nothing_is_hidden():
    """Taken as they stand, 100 rows would miss these shares by about 0.06."""
    assert error(answers(0, bridge=100)) < 0.02


@cache
def weighted_studies():
    """Many studies whose left table has very uneven weights, with each answer's truth."""
    rng, found = np.random.default_rng(1), {"observed": [], "linked": []}
    y_shares = softmax(np.outer([-1.5, 0, 1.5], [0, 1]))
    z_shares = softmax(np.outer([-2, 0, 2], [0, 1]))
    for _ in range(80):
        x, other = rng.integers(3, size=1000), rng.integers(3, size=5000)
        left = labelled({"x": x, "y": drawn(y_shares[x], rng)})
        left = left.with_columns(w=np.where(rng.random(1000) < 0.15, 20.0, 1.0))
        right = labelled({"x": other, "z": drawn(z_shares[other], rng)})
        model = kl.fit({"left": kl.Table(left, weight="w"), "right": right}, population="right")
        linked = y_shares[:, 1] @ z_shares / z_shares.sum(axis=0)
        for basis, by, truth in (("observed", "x", y_shares[:, 1]), ("linked", "z", linked)):
            shares = model.query("y", by=by).to_polars().filter(y="v001").sort(by)
            found[basis].append(shares.with_columns(truth=truth))
    return {basis: pl.concat(frames) for basis, frames in found.items()}


@pytest.mark.parametrize("basis", ["observed", "linked"])
def test_the_interval_allows_for_uneven_weights(basis):
    """These weights double the standard error, so an interval that ignored them would cover 66%."""
    cells = weighted_studies()[basis]
    spread = ((cells["estimate"] - cells["truth"]) ** 2).mean() ** 0.5
    assert coverage(cells, "ci") > 0.88
    assert width(cells, "ci") < 1.3 * 2 * 1.96 * spread
