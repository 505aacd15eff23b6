"""What was prepared, as a fitted model shows it."""

import numpy as np
import polars as pl
import pytest
from prepare_cases import frame

import keyless as kl

RANGES = ["estimate", "ci_low", "ci_high", "likely_low", "likely_high", "bound_low", "bound_high"]


def test_constant_and_unrelated_columns_are_answered_with_their_margins():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 4, 3000)
    model = kl.fit(frame(x=x, y=x % 2, same=["k"] * 3000, noise=rng.random(3000) < 0.3))
    assert model.query("same", given={"x": 1}).to_polars()["estimate"].to_list() == [1]
    noise = model.query("noise", given={"x": 1}).to_polars()["estimate"].to_list()
    assert noise == pytest.approx([0.7, 0.3], abs=0.02)


def test_weights_count_in_estimates_and_draws_and_their_scale_does_not():
    table = frame(x=[1, 1, 2, 2] * 200, y=["u", "v"] * 400, w=[9, 1] * 400)
    other = frame(x=[1, 2, 2] * 100, z=list("aab") * 100)
    plain, scaled = (
        kl.fit(
            [kl.Table(table.with_columns(pl.col("w") * k), weight="w"), other], population="table1"
        )
        for k in (1, 1000)
    )
    share = plain.query("y").to_polars().row(0, named=True)
    assert share["ci_low"] < share["estimate"] == pytest.approx(0.9, abs=0.005)
    assert (plain.sample(20_000, seed=1)["y"] == "u").mean() == pytest.approx(0.9, abs=0.01)
    assert plain.edges == scaled.edges
    first, second = (m.query("y", by="z").to_polars()[RANGES].to_numpy() for m in (plain, scaled))
    assert first == pytest.approx(second)


def test_an_id_is_carried_through_fuse():
    customers = frame(customer_id=range(100), x=[1, 2] * 50)
    model = kl.fit([customers, frame(x=[1, 2] * 50, z=["a", "b"] * 50)])
    assert model.fuse(customers, ["z"], seed=1).drop("z").equals(customers)


def test_the_mean_is_the_weighted_mean_of_the_population():
    rng = np.random.default_rng(1)
    age, weights = rng.integers(18, 90, 4000), rng.gamma(2, 1, 4000)
    spend = np.where(rng.random(4000) < 0.2, 0, age * rng.lognormal(0, 1, 4000))
    people = kl.Table(frame(age=age, spend=spend, w=weights), weight="w")
    model = kl.fit(
        {"people": people, "young": frame(age=age // 2 + 9, odd=age % 2)}, population="people"
    )
    for name, values in (("age", age), ("spend", spend)):
        mean = model.mean(name, uncertainty=False).to_polars()["estimate"].item()
        assert mean == pytest.approx(np.average(values, weights=weights), rel=0.01)
