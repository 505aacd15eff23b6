"""`estimate` against the built-in figures and known values."""

import numpy as np
import polars as pl
import pytest

import keyless as kl


def test_a_mean_has_the_estimate_and_ranges_of_the_built_in_one(model):
    found = model.estimate(lambda rows: rows["income"].mean(), by="buyer")
    built_in = model.mean("income", by="buyer")
    assert (found.basis, found.targets) == ("linked", ("income",))
    for ours, theirs in (
        (found, built_in),
        (found.difference("yes", "no"), built_in.difference("yes", "no")),
    ):
        a, b = ours.to_polars(), theirs.to_polars()
        assert ((a["estimate"] - b["estimate"]).abs() < (b["ci_high"] - b["ci_low"]) / 3).all()
        ratio = (a["ci_high"] - a["ci_low"]) / (b["ci_high"] - b["ci_low"])
        assert ratio.is_between(0.7, 1.5).all()
        reach = np.maximum(b["likely_high"] - b["estimate"], b["estimate"] - b["likely_low"])
        assert ((a["likely_high"] - a["likely_low"]) / (2 * reach)).is_between(0.6, 1.5).all()
        assert a["bound_low"].is_null().all()


def test_a_spread_has_the_standard_error_of_normal_theory():
    """The rows of a standard normal: the deviation's error is one over the root of 2 n."""
    random = np.random.default_rng(0)
    model = kl.fit(pl.DataFrame({"x": random.normal(size=2000), "g": ["a", "b"] * 1000}))
    found = model.estimate(lambda rows: rows["x"].std(), by="g").to_polars()
    errors = (found["ci_high"] - found["ci_low"]) / (2 * 1.96)
    assert errors.to_numpy() == pytest.approx([2000**-0.5] * 2, rel=0.3)


def test_a_function_gets_typed_rows_of_its_group_and_may_give_several_numbers(model, everyone):
    schema = model.sample(1).schema

    def spread(rows):
        assert rows.schema == schema
        return {"sd": rows["income"].log().std(), "men": (rows["sex"] == "m").mean()}

    answer = model.estimate(spread, {"sex": "m"}, by="region", uncertainty=False).to_polars()
    assert answer.columns == ["region", "figure", "estimate"]
    assert answer["estimate"].to_numpy() == pytest.approx([0.5, 1] * 3, abs=0.05)


def test_rare_conditions_and_equal_groups_select_the_rows(model):
    least = model.estimate(
        lambda rows: rows["income"].min(), {"income": ">6000"}, uncertainty=False
    )
    assert least.to_polars()["estimate"].item() > 6000
    options = {"by": "rating", "groups": {"rating": 4}, "uncertainty": False}
    found = model.estimate(lambda rows: rows.select(pl.mean("rating")), **options)
    expected = model.mean("rating", **options).to_polars()["estimate"].to_numpy()
    assert found.to_polars()["estimate"].to_numpy() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda rows: rows["income"].sum(), "population_size"),
        (lambda rows: np.ones(3), "must give a number"),
        ("gini", "takes a function"),
    ],
)
def test_a_function_with_no_meaning_is_refused(model, function, words):
    with pytest.raises(kl.QuestionError, match=words):
        model.estimate(function)
