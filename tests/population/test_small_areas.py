import numpy as np
import polars as pl
import pytest
from townsfolk import estimates

import keyless as kl
from keyless.learn.population.areas import fay_herriot

STATES = np.array([f"s{place:02}" for place in range(50)])


def country(seed):
    """Return a poll, a census, the last result, and the truth in each state."""
    random = np.random.default_rng(seed)
    sizes, last = random.lognormal(0, 0.9, 50), random.normal(0, 0.4, 50)
    truth = 1 / (1 + np.exp(-last - random.normal(0, 0.1, 50)))
    drawn = random.choice(50, 3000, p=sizes / sizes.sum())
    vote = np.where(random.random(3000) < truth[drawn], "yes", "no")
    census = pl.DataFrame({"state": STATES, "people": (sizes * 1e6).round()})
    tables = {
        "poll": pl.DataFrame({"state": STATES[drawn], "vote": vote}),
        "census": kl.Table(census, count="people"),
    }
    return tables, pl.DataFrame({"state": STATES, "last_result": (50 + 25 * last).round(1)}), truth


def test_ranges_credit_the_pooling_and_a_table_of_areas_predicts_them():
    found = {False: [], True: []}
    for seed in range(4):
        tables, last, truth = country(seed)
        for predicts, frames in found.items():
            model = kl.fit(tables | ({"last": last} if predicts else {}), population="census")
            answer = model.query("vote", by="state").to_polars()
            frames.append(answer.filter(vote="yes").with_columns(truth=truth))
    errors = {}
    for predicts, frames in found.items():
        frame = pl.concat(frames)
        errors[predicts] = error = np.sqrt(((frame["estimate"] - frame["truth"]) ** 2).mean())
        assert frame["truth"].is_between(frame["ci_low"], frame["ci_high"]).mean() >= 0.9
        assert (frame["ci_high"] - frame["ci_low"]).mean() < 1.25 * 2 * 1.96 * error
    assert errors[True] < 0.55 * errors[False]


def test_a_predictor_that_says_nothing_changes_next_to_nothing():
    tables, _, _ = country(0)
    plain, idle = (
        estimates(kl.fit(tables | more, population="census").query("vote", by="state"))
        for more in ({}, {"last": country(1)[1]})
    )
    assert idle == pytest.approx(plain, abs=0.01)


def test_the_variance_between_areas_is_recovered():
    random = np.random.default_rng(0)
    effects, rows = random.normal(0, 0.2, 2000), random.integers(5, 100, 2000)
    fit = fay_herriot(effects + random.normal(0, rows**-0.5), rows * 1.0, np.empty((2000, 0)))
    assert fit.variance == pytest.approx(0.04, rel=0.15)
    best = np.mean(1 / (rows + 1 / 0.04))
    assert np.mean((fit.effects - effects) ** 2) == pytest.approx(best, rel=0.1)
