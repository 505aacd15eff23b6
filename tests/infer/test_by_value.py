"""A network of numbers, written by hand, against the same world simulated with plain NumPy."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, ndtr, ndtri

import keyless as kl
from keyless.core.linear import LinearForm
from keyless.core.network import Conditional, Curve, Product, Regression, Term, uniform


def world(count, seed):
    random = np.random.default_rng(seed)
    g, a = random.integers(0, 2, count), np.exp(random.normal(size=count))
    b = np.exp(0.8 * np.log(a) + 0.5 * g + 0.5 * random.normal(size=count))
    b = np.where(random.random(count) < 0.1, a, b)
    y = random.random(count) < expit(1.5 * np.log(b))
    labels = {"g": np.array(["m", "n"])[g], "y": np.array(["no", "yes"])[1 * y]}
    return pl.DataFrame({"a": a, "b": b, "total": a + b} | labels)


TRUTH = world(400_000, 0)
A, B, G, TOTAL, Y = range(5)


@pytest.fixture(scope="module")
def model():
    fitted = kl.fit(TRUTH[:100_000], edges=[])
    nodes, numbers = list(fitted.network.conditionals), fitted.network.scales[B].numbers
    knots, positions = np.exp(np.linspace(-6, 6, 400)), np.linspace(0, numbers.size, 4000)
    slope = np.column_stack([knots**0.8, np.ones(400)])
    regression = Regression(
        positions,
        np.log(numbers.at(positions)),
        Product((Term((G,), np.array([[1, 0.5], [np.exp(0.5), 0.5]])),), (Curve(A, knots, slope),)),
        ndtri(np.linspace(1e-5, 1 - 1e-5, 2001)),
        Product((Term((), np.array([0.9, 0.1])),)),
        (LinearForm({A: 1.0}),),
    )
    nodes[B] = replace(uniform(nodes[B].width), regression=regression, bounded_by=(A,))
    nodes[TOTAL] = replace(nodes[TOTAL], bounded_by=(A, B))
    odds = np.column_stack([knots**-0.75, knots**0.75])
    nodes[Y] = Conditional(uniform(2).terms, (Curve(B, knots, odds),))
    sums = tuple(LinearForm({A: sign, B: sign, TOTAL: -sign}) for sign in (1.0, -1.0))
    network = replace(fitted.network, conditionals=tuple(nodes), relations=sums)
    return replace(fitted, network=network, provenance=replace(fitted.provenance, controls=()))


def estimates(answer):
    return answer.to_polars()["estimate"].to_numpy()


@pytest.mark.parametrize(
    ("given", "holds"),
    [
        ({}, pl.lit(True)),
        ({"a": "[1.234,1.5)"}, pl.col("a").is_between(1.234, 1.5)),
        ({"total": ">7.7", "g": "m"}, (pl.col("total") > 7.7) & (pl.col("g") == "m")),
        ({"b": ">14"}, pl.col("b") > 14),
    ],
)
def test_queries_and_samples_follow_the_world_wherever_a_condition_cuts(model, given, holds):
    truth, drawn = TRUTH.filter(holds), model.sample(4000, given, seed=1)
    share, mean = (truth["y"] == "yes").mean(), truth["a"].mean()
    assert estimates(model.query("y", given))[1] == pytest.approx(share, abs=0.01)
    assert estimates(model.mean("a", given)) == pytest.approx(mean, rel=0.06)
    assert drawn.select(holds.all()).item()
    assert (drawn["y"] == "yes").mean() == pytest.approx(share, abs=0.03)
    assert drawn["a"].median() == pytest.approx(truth["a"].median(), rel=0.1)
    assert drawn["total"].to_numpy() == pytest.approx((drawn["a"] + drawn["b"]).to_numpy())


def test_group_means_and_their_intervals_are_those_of_a_sample(model):
    found = model.mean("b", by=["g", "y"]).to_polars()
    truth = TRUTH[:100_000].group_by("g", "y").agg(m=pl.mean("b"), sd=pl.std("b"), n=pl.len())
    truth = truth.sort("g", "y")
    assert found["estimate"].to_numpy() == pytest.approx(truth["m"].to_numpy(), rel=0.03)
    errors = (found["ci_high"] - found["estimate"]) / 1.96 / (truth["sd"] / truth["n"].sqrt())
    assert errors.is_between(0.9, 1.5).all()


def test_predictions_match_bayes_rule(model):
    rows = pl.DataFrame({"a": [0.3, 1.0, 4.0], "b": [0.5, 1.3, 3.0]})
    residuals = [(np.log(rows["b"]) - 0.8 * np.log(rows["a"]) - 0.5 * g) / 0.5 for g in (0, 1)]
    odds = np.exp((residuals[0] ** 2 - residuals[1] ** 2) / 2)
    assert model.predict(rows, "g")["g=n"].to_numpy() == pytest.approx(odds / (1 + odds), abs=0.02)
    assert model.predict(rows, "total")["total_mean"].to_numpy() == pytest.approx([0.8, 2.3, 7])
    found = model.predict(rows.select("a", g=pl.lit("m")), "b")
    means = 0.9 * rows["a"] ** 0.8 * np.exp(0.125) + 0.1 * rows["a"]
    assert found["b_mean"].to_numpy() == pytest.approx(means.to_numpy(), rel=0.03)
    edge = model.network.scales[B].highs[0]
    below = 0.9 * ndtr((np.log(edge) - 0.8 * np.log(rows["a"])) / 0.5) + 0.1 * (rows["a"] < edge)
    assert found[:, 2].to_numpy() == pytest.approx(below.to_numpy(), abs=0.005)


def test_fusing_parts_onto_a_total_keeps_the_sum_and_follows_the_world(model):
    truth = TRUTH[-3000:].filter(pl.col("total") < 20, pl.col("a") != pl.col("b"))
    fused = model.fuse(truth.select("total", "y"), seed=1)
    assert (fused["a"] + fused["b"]).to_numpy() == pytest.approx(truth["total"].to_numpy())
    assert fused["b"].min() > 0
    for quantile in (0.1, 0.5, 0.9):
        ours, theirs = ((f["a"] / f["total"]).quantile(quantile) for f in (fused, truth))
        assert ours == pytest.approx(theirs, abs=0.04)


def test_draws_depend_on_a_rows_id_alone_and_survive_saving(model, tmp_path):
    rows = TRUTH[:300].with_row_index("id").select("id", "y", a=pl.when(pl.col("a") > 1).then("a"))
    model.save(tmp_path / "model")
    again = kl.load(tmp_path / "model").fuse(rows.reverse()[:100], id="id")
    assert again.equals(model.fuse(rows, id="id").reverse()[:100])
    assert (model.fuse(rows.drop_nulls())["b"] - rows["a"].drop_nulls()).abs().min() < 1e-9
