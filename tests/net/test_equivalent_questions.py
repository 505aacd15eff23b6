"""Questions that mean the same must get the same answer, however they are put."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_truth import drawn, softmax

import keyless as kl

LEVELS = {
    "region": ["east", "north", "south", "west"],
    "sex": ["female", "male"],
    "rooms": [1, 2, 3, 4, 5],
    "job": ["clerk", "farmer", "nurse"],
    "children": [0, 1, 2, 3],
    "smoker": ["no", "yes"],
    "visits": [0, 1, 2, 5],
}
SHARED, LEFT, RIGHT = ["region", "sex", "rooms"], ["job", "children"], ["smoker", "visits"]
COUNTS = ["rooms", "children", "visits"]
DRAWS = 20_000
# Categories are summed exactly. Amounts may be simulated, so their answers agree only roughly.
EXACT, SIMULATED = 1e-6, 0.02

seeded = settings(max_examples=15)
orders = st.permutations(list(LEVELS))


@cache
def tables():
    """Two samples in which each column depends on all before it, each with an amount as well."""
    rng, count = np.random.default_rng(0), 6000
    codes = {}
    for name, levels in LEVELS.items():
        effects = (rng.normal(0, 0.5, (len(LEVELS[c]), len(levels)))[codes[c]] for c in codes)
        codes[name] = drawn(softmax(sum(effects, np.zeros((count, len(levels))))), rng)
    rows = pl.DataFrame({name: np.array(LEVELS[name])[codes[name]] for name in LEVELS})
    rows = rows.with_columns(
        wage=np.exp(rng.normal(2 + 0.2 * codes["rooms"] + 0.2 * codes["job"], 0.4)).round(2),
        hours=rng.normal(30 + 3 * codes["region"] + 4 * codes["smoker"], 6).round(1),
    )
    return {
        "left": rows[: count // 2, [*SHARED, *LEFT, "wage"]],
        "right": rows[count // 2 :, [*SHARED, *RIGHT, "hours"]],
    }


@cache
def categories():
    return kl.fit({name: rows[:, :-1] for name, rows in tables().items()})


@cache
def amounts():
    return kl.fit(tables())


def some_levels(column):
    """Some of a column's levels, but not all."""
    levels = LEVELS[column]
    return st.lists(st.sampled_from(levels), min_size=1, max_size=len(levels) - 1, unique=True)


def conditions(columns):
    return st.fixed_dictionaries({column: some_levels(column) for column in columns})


def meets(condition):
    return pl.all_horizontal(True, *(pl.col(c).is_in(found) for c, found in condition.items()))


def shares(model, *question, **options):
    """The estimates, with an axis for each `by` and target column."""
    frame = model.query(*question, uncertainty=False, **options).to_polars()
    places = [frame[c].cast(pl.Enum(model.levels(c))).to_physical() for c in frame.columns[:-1]]
    table = np.zeros([len(model.levels(c)) for c in frame.columns[:-1]])
    table[tuple(places)] = frame["estimate"]
    return table


def means(model, *question, **options):
    return model.mean(*question, uncertainty=False, **options).to_polars()["estimate"].to_numpy()


def indicator(column, levels):
    return np.isin(LEVELS[column], levels)


def counted(rows, columns):
    """The shares of the cells of some columns among rows."""
    table = np.zeros([len(LEVELS[c]) for c in columns])
    places = (np.searchsorted(LEVELS[c], rows[c].to_list()) for c in columns)
    np.add.at(table, tuple(places), 1 / len(rows))
    return table


def assert_drawn_from(found, expected, draws):
    assert (np.abs(found - expected) <= 4.5 * np.sqrt(expected / draws) + 2 / draws).all()


def assert_same_answer(first, second, tolerance=EXACT):
    """Estimates and all three ranges agree."""
    first, second = (frame.select(pl.selectors.float()).to_numpy() for frame in (first, second))
    assert first.shape[1] == 7
    np.testing.assert_allclose(first, second, atol=tolerance)


@seeded
@given(orders, st.data())
def test_a_joint_table_holds_its_margins_and_its_shares_within_groups(order, data):
    model, (a, b, c, *_) = categories(), order
    condition = data.draw(conditions([c]))
    joint = shares(model, [a, b], condition)
    assert joint.sum() == pytest.approx(1)
    np.testing.assert_allclose(joint, shares(model, [b, a], condition).T, atol=EXACT)
    np.testing.assert_allclose(joint.sum(axis=1), shares(model, a, condition), atol=EXACT)
    within = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(within, shares(model, b, condition, by=a), atol=EXACT)


@seeded
@given(orders, st.data())
def test_a_condition_selects_from_the_joint_table(order, data):
    model, (a, b, c, *_) = categories(), order
    condition = data.draw(conditions(data.draw(st.sampled_from([[b], [b, c], [a, b]]))))
    joint = shares(model, [a, b, c])
    kept = np.einsum("abc,a,b,c->a", joint, *(
        indicator(column, condition.get(column, LEVELS[column])) for column in (a, b, c)
    ))  # fmt: skip
    np.testing.assert_allclose(shares(model, a, condition), kept / kept.sum(), atol=EXACT)


@seeded
@given(orders, st.data())
def test_a_group_and_the_condition_for_it_have_the_same_estimates_and_interval(order, data):
    model, (a, b, *_) = categories(), order
    level = data.draw(st.sampled_from(LEVELS[b]))
    group = model.query(a, by=b).to_polars().filter(pl.col(b) == str(level))
    columns = ["estimate", "ci_low", "ci_high", "bound_low", "bound_high"]
    found = model.query(a, {b: level}).to_polars()
    np.testing.assert_allclose(found[columns].to_numpy(), group[columns].to_numpy(), atol=EXACT)
    assert_same_answer(found, group)


@seeded
@given(orders)
def test_asking_for_ranges_leaves_the_estimate_alone(order):
    model, (a, b, *_) = categories(), order
    found = model.query(a, by=b).to_polars()["estimate"]
    np.testing.assert_allclose(found, shares(model, a, by=b).ravel(), atol=EXACT)


@seeded
@given(st.sampled_from(COUNTS), orders, st.data())
def test_the_mean_of_a_count_is_that_of_its_shares(target, order, data):
    model, (by, other, *_) = categories(), [column for column in order if column != target]
    condition = data.draw(conditions(data.draw(st.sampled_from([[], [other], [target]]))))
    expected = shares(model, target, condition, by=by) @ LEVELS[target]
    np.testing.assert_allclose(means(model, target, condition, by=by), expected, atol=EXACT)


SPELLINGS = [
    ("rooms", [[2, 3], ["2", "3"], [3, 2, 3], "2-3", ">=2 and <4", "(1,3]", [">=2", "<4"]]),
    ("rooms", [[1, 5], ["<2", ">=5"], [">4", "<=1"]]),
    ("children", [[1, 2, 3], "!=0", ">0", ">=1", ">0.5", "1-3"]),
    ("visits", [5, 5.0, "5", [5], ">2", ">=3"]),
    ("job", [["clerk", "nurse"], ["nurse", "clerk"], "!=farmer"]),
    ("sex", ["male", ["male"], "!=female"]),
]
each_spelling = pytest.mark.parametrize(
    ("column", "plain", "spelling"),
    [(column, plain, other) for column, (plain, *others) in SPELLINGS for other in others],
    ids=str,
)


@each_spelling
def test_every_spelling_of_a_condition_gives_one_answer(column, plain, spelling):
    model = categories()
    for ask, target in ((model.query, "smoker"), (model.mean, "children")):
        assert_same_answer(*(ask(target, {column: c}).to_polars() for c in (plain, spelling)))
    assert model.sample(50, {column: plain}).equals(model.sample(50, {column: spelling}))


@each_spelling
def test_where_keeps_the_rows_that_a_condition_means(column, plain, spelling):
    rows = tables()["left" if column in SHARED + LEFT else "right"][:400, [column, "region"]]
    model = kl.fit(kl.Table(rows, where={column: spelling}), edges=[], smoothing=0)
    kept = rows.filter(meets({column: np.atleast_1d(plain).tolist()}))
    np.testing.assert_allclose(shares(model, "region"), counted(kept, ["region"]), atol=EXACT)


@seeded
@given(st.permutations(SHARED + LEFT), st.data())
def test_where_and_given_agree_in_a_saturated_model(order, data):
    a, b, *_ = order
    rows, condition = tables()["left"][a, b], data.draw(conditions([b]))
    whole = kl.fit(rows, edges=[(a, b)], smoothing=0)
    part = kl.fit(kl.Table(rows, where=condition), edges=[], smoothing=0)
    np.testing.assert_allclose(shares(part, a), shares(whole, a, condition), atol=EXACT)


@seeded
@given(orders, st.integers(1, 6), st.data())
def test_a_prediction_is_a_query_given_the_cells_of_the_row(order, known, data):
    model, (target, *others) = categories(), order
    cells = {column: data.draw(st.sampled_from(LEVELS[column])) for column in others}
    condition = {column: cells[column] for column in others[:known]}
    blanked = pl.DataFrame([cells, condition])[1:]
    for rows in (pl.DataFrame([condition]), blanked):
        found = model.predict(rows, target)
        predicted = found[[f"{target}={level}" for level in model.levels(target)]].row(0)
        np.testing.assert_allclose(predicted, shares(model, target, condition), atol=1e-5)
        if target in COUNTS:
            expected = means(model, target, condition)
            np.testing.assert_allclose(found[f"{target}_mean"], expected, atol=1e-5)


@seeded
@given(orders, st.integers(0, 2), st.data())
def test_sampled_rows_have_the_shares_of_the_query(order, count, data):
    model, asked = categories(), order[:2]
    condition = data.draw(conditions(order[1 : 1 + count]))
    rows = model.sample(DRAWS, condition, seed=data.draw(st.integers(0, 99)))
    assert_drawn_from(counted(rows, asked), shares(model, asked, condition), DRAWS)


@seeded
@given(orders, st.data())
def test_values_fused_onto_like_rows_have_the_shares_of_the_query(order, data):
    model, asked = categories(), order[:2]
    cells = {column: data.draw(st.sampled_from(LEVELS[column])) for column in order[2:5]}
    rows = model.fuse(pl.DataFrame([cells] * DRAWS), asked, seed=data.draw(st.integers(0, 99)))
    assert_drawn_from(counted(rows, asked), shares(model, asked, cells), DRAWS)


@seeded
@given(orders)
def test_fusing_onto_sampled_rows_restores_the_joint_table(order):
    model, (a, b, c, *_) = categories(), order
    rows = model.fuse(model.sample(DRAWS, seed=1)[a, b], c, seed=2)
    assert_drawn_from(counted(rows, [a, b, c]), shares(model, [a, b, c]), DRAWS)


@seeded
@given(st.sampled_from(["wage", "hours"]), orders, st.data())
def test_the_mean_of_an_amount_is_the_same_however_it_is_reached(target, order, data):
    model, by = amounts(), order[0]
    level = data.draw(st.sampled_from(LEVELS[by]))
    groups, row = means(model, target, by=by), pl.DataFrame({by: [level] * 5000})
    found = [
        means(model, target, {by: level})[0],
        model.predict(row[:1], target)[f"{target}_mean"].item(),
        model.sample(5000, {by: level})[target].mean(),
        model.fuse(row, target)[target].mean(),
    ]
    np.testing.assert_allclose(found, groups[LEVELS[by].index(level)], rtol=2 * SIMULATED)
    np.testing.assert_allclose(shares(model, by) @ groups, means(model, target), rtol=SIMULATED)


@pytest.mark.parametrize("fitted", [categories, amounts])
def test_an_answer_does_not_depend_on_the_questions_before_it(fitted):
    model, last = fitted(), fitted().columns[-1]
    questions = [
        lambda m: m.query("visits", by="job"),
        lambda m: m.mean("visits", by="job"),
        lambda m: m.query("visits", by=["rooms", "job"]),
        lambda m: m.query("rooms", by="visits"),
        lambda m: m.query("smoker", {"rooms": [1, 2]}, by="job"),
        lambda m: m.query("smoker", {"rooms": 3}, by="job"),
        lambda m: m.query(last, by="smoker"),
        lambda m: m.mean(last, by="smoker"),
        lambda m: m.ratio(last, "children", by="sex"),
    ]
    for ask in questions:
        fresh = replace(model, network=replace(model.network))
        assert_same_answer(ask(model).to_polars(), ask(fresh).to_polars(), 1e-12)


@cache
def sampled_amounts():
    return amounts().sample(100_000, seed=3)


@seeded
@given(st.sampled_from(list(LEVELS)), st.integers(8, 22))
def test_a_condition_on_an_amount_selects_the_sampled_rows_that_meet_it(target, least):
    model, condition = amounts(), {"wage": f">={least}"}
    kept = sampled_amounts().filter(pl.col("wage") >= least)
    found = shares(model, target, condition)
    np.testing.assert_allclose(found, counted(kept, [target]), atol=SIMULATED)
    for amount in ("wage", "hours"):
        found = means(model, amount, condition)
        np.testing.assert_allclose(found, kept[amount].mean(), rtol=SIMULATED)


@pytest.mark.parametrize(
    "spelling",
    ["[12,13)", ">=12 and <13", [">=12", "<13"]],
    ids=str,
)
def test_a_mean_and_draws_lie_inside_a_range_on_the_same_amount(spelling):
    model = amounts()
    rows = model.sample(2000, {"wage": spelling})
    assert rows["wage"].is_between(12, 13, closed="left").all()
    assert means(model, "wage", {"wage": spelling}) == pytest.approx(rows["wage"].mean(), abs=0.1)
