import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shop import CENSUS, model, shares

import keyless as kl


def test_a_sample_agrees_with_queries():
    condition = {"purchase": "books", "age": ">=41"}
    rows = model().sample(20_000, given=condition, seed=1)
    assert rows.columns == model().columns
    assert (rows["purchase"] == "books").all()
    assert rows["age"].min() == 41
    female = shares(model().query("sex", condition))["female"]
    assert (rows["sex"] == "female").mean() == pytest.approx(female, abs=0.01)


def test_evidence_that_is_too_dear_to_sum_out_is_still_met(monkeypatch):
    monkeypatch.setattr("keyless.infer.rowwise._DRAW_BUDGET", 0)
    wanted = {"purchase": "books", "income": ">=23456"}
    rows = model().sample(20_000, wanted)
    assert (rows["purchase"] == "books").all() and rows["income"].min() >= 23_456
    expected = shares(model().query("sex", wanted))["female"]
    assert (rows["sex"] == "female").mean() == pytest.approx(expected, abs=0.012)
    assert rows[:50].equals(model().sample(50, wanted))


def test_a_longer_sample_starts_with_the_shorter_one():
    assert model().sample(3000, seed=2).head(10).equals(model().sample(10, seed=2))
    assert model().sample(0).is_empty()


@given(st.integers(3000, 90_000), st.integers(0, 30_000))
def test_numbers_stay_inside_a_range_that_cuts_bins(low, width):
    income = model().sample(300, given={"income": f"{low}-{low + width}"})["income"]
    assert income.is_between(low, low + width).all()


def test_lists_and_exclusions_hold_inside_bins():
    ages = model().sample(3000, given={"age": [21, "50-53", "!=52"]})["age"]
    assert set(ages) == {21, 50, 51, 53}


def test_numbers_keep_their_shape_inside_a_cut_bin():
    drawn = model().sample(20_000, given={"income": ">=70000"})["income"]
    source = CENSUS["income"].filter(CENSUS["income"] >= 70_000)
    assert drawn.median() == pytest.approx(source.median(), rel=0.05)


def test_a_value_that_the_tables_lack_can_be_given():
    table = pl.DataFrame({"size": [size for size in range(0, 80, 2) for _ in range(20)]})
    assert set(kl.fit(table).sample(50, given={"size": 33})["size"]) == {33}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": -1}, "n is -1"),
        ({"n": 10**12}, "too many to hold"),
        ({"given": "sex=male"}, "column: condition"),
        ({"given": {"sex": "male", "SEX": "female"}}, "twice"),
        ({"given": {"sex": "femal"}}, "Did you mean 'female'"),
        ({"given": {"sex": "male", "age": ">500"}}, "age that no table shows has probability zero"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(kl.KeylessError, match=message):
        model().sample(**{"n": 5} | options)
