import numpy as np
import polars as pl
import pytest
from worlds import figures, linked_world, two_samples, width

import keyless as kl


def blanked(rows, column, chance, seed=0):
    lost = np.random.default_rng(100 + seed).random(len(rows)) < np.asarray(chance)
    return rows.with_columns(pl.when(pl.Series(~lost)).then(column).alias(column))


@pytest.mark.parametrize(
    "edges", [None, [("x0", "x1"), *((x, c) for x in ("x0", "x1") for c in "yz")]]
)
def test_a_shared_column_missing_at_random_given_an_own_one(edges):
    world = linked_world(0, strength=2.5)
    tables = two_samples(world, 20_000)
    tables["a"] = blanked(tables["a"], "x0", np.where(tables["a"]["y"] == "v0", 0.7, 0.05))
    naive = tables["a"]["x0"].drop_nulls().value_counts(normalize=True).sort("x0")["proportion"]
    model = kl.fit(tables, population="a", edges=edges)
    assert np.abs(naive.to_numpy() - world.margin("x0")).max() > 0.03
    assert figures(model.query("x0")) == pytest.approx(world.margin("x0"), abs=0.012)
    assert figures(model.query(["y", "z"])) == pytest.approx(world.margin("y", "z"), abs=0.012)


def test_cells_scattered_over_every_column_do_not_weaken_the_link():
    world = linked_world(2, strength=2.5)
    tables = two_samples(world, 20_000)
    for name, rows in tables.items():
        for seed, column in enumerate(rows.columns):
            tables[name] = blanked(tables[name], column, 0.3, seed)
    model = kl.fit(tables)
    assert figures(model.query("y", by="x0")) == pytest.approx(world.given("y", "x0"), abs=0.025)
    assert figures(model.query("z", by="y")) == pytest.approx(world.given("z", "y"), abs=0.02)


def test_a_few_scattered_cells_change_little():
    tables = two_samples(linked_world(2, strength=2.5), 20_000)
    full = kl.fit(tables)
    for name, rows in tables.items():
        for seed, column in enumerate(rows.columns):
            tables[name] = blanked(tables[name], column, 0.04, seed)
    model = kl.fit(tables)
    for pair in (["x0", "y"], ["x1", "z"], ["y", "z"]):
        assert figures(model.query(pair)) == pytest.approx(figures(full.query(pair)), abs=0.002)


def test_few_gaps_that_are_bunched_in_a_small_group_do_not_bias_it():
    random = np.random.default_rng(0)
    is_old = random.random(30_000) < 0.04
    is_ill = random.random(30_000) < np.where(is_old, 0.8, 0.1)
    rows = pl.DataFrame({"old": is_old, "ill": is_ill, "other": random.random(30_000) < 0.5})
    rows = blanked(blanked(rows, "ill", 0.8 * is_old), "other", 0.01, seed=1)
    answer = kl.fit(rows).query("ill", given={"old": True})
    assert figures(answer) == pytest.approx([0.2, 0.8], abs=0.06)


@pytest.mark.parametrize("is_alone", [False, True])
def test_gaps_bunched_in_a_pair_of_columns_do_not_bias_it(is_alone):
    random = np.random.default_rng(0)
    a, b, z = random.integers(0, 6, (3, 30_000))
    is_odd = (a == 0) & (b == 0)
    rows = pl.DataFrame({"a": a, "b": b, "y": random.random(30_000) < 0.2 + 0.6 * is_odd, "z": z})
    donors = blanked(blanked(rows, "y", 0.7 * is_odd), "z", 0.01, seed=1)
    model = kl.fit(donors if is_alone else [donors, rows.select("a", "b", q="z")])
    assert figures(model.query("y", {"a": 0, "b": 0}))[1] == pytest.approx(0.8, abs=0.1)


def test_means_by_group_keep_their_tails_and_allow_for_who_is_missing():
    random = np.random.default_rng(1)
    group, is_rich = random.integers(0, 4, 40_000), random.random(40_000) < 0.3
    spend = random.lognormal(3 + is_rich, 0.4 + group / 4)
    rows = pl.DataFrame({"group": group, "rich": is_rich, "spend": spend})

    def gap(held, reference, **options):
        """Return the largest gap from a table's reweighted means, in their standard errors."""
        found = figures(kl.fit(kl.Table(held, **options)).mean("spend", by="group"))
        weight = 1 / pl.col("spend").is_not_null().mean().over("group", "rich")
        mean = (pl.col("w") * pl.col("spend")).sum() / pl.sum("w")
        error = ((pl.col("w") * (pl.col("spend") - mean)) ** 2).sum().sqrt() / pl.sum("w")
        answered = reference.with_columns(w=weight).drop_nulls()
        table = answered.group_by("group").agg(mean=mean, error=error)
        wanted, errors = table.sort("group").select("mean", "error").to_numpy().T
        return np.abs((found - wanted) / errors).max()

    few = blanked(blanked(rows, "spend", 0.01), "group", 0.01, seed=1)
    assert gap(few, few) < 2
    assert gap(few.fill_null(-9), few, missing={"spend": [-9], "group": [-9]}) < 2
    skewed = blanked(rows, "spend", 0.5 * is_rich)
    assert skewed["spend"].mean() < 0.9 * spend.mean()
    assert gap(skewed, skewed) < 2


def test_a_question_put_to_a_tenth_of_the_sample_keeps_its_link_and_gets_a_wider_interval():
    world = linked_world(3, strength=2.5)
    tables = two_samples(world, 20_000)
    full = kl.fit(tables).query("z")
    tables["b"] = blanked(tables["b"], "z", 0.9)
    model = kl.fit(tables)
    assert figures(model.query("z", by="x0")) == pytest.approx(world.given("z", "x0"), abs=0.05)
    widths = [figures(a, "ci_high") - figures(a, "ci_low") for a in (full, model.query("z"))]
    assert (widths[1] > 2.2 * widths[0]).all()


def test_a_question_for_adults_only_is_extrapolated_to_children():
    tables = two_samples(linked_world(4), 2000)
    tables["b"] = blanked(tables["b"], "z", tables["b"]["x0"] == "v0")
    assert figures(kl.fit(tables).query("z", {"x0": "v0"}))[-1] > 0.99  # Not asked.
    model = kl.fit(tables | {"b": kl.Table(tables["b"], as_is="z")})
    children = model.query("z", {"x0": "v0"})
    assert "extrapolated" in children.notes[0]
    assert figures(children, "bound_low") == pytest.approx([0, 0])
    assert figures(children, "bound_high") == pytest.approx([1, 1])
    assert not model.query("z", {"x0": "v1"}).notes


def test_bands_in_one_table_link_to_years_in_another():
    random = np.random.default_rng(5)
    age = random.integers(20, 80, (2, 20_000))
    y, z = np.where(random.random(age.shape) < (age - 10) / 80, "yes", "no")
    bands = np.array(["20-39", "40-59", "60 or older"])[(age[1] - 20) // 20]
    model = kl.fit([pl.DataFrame({"age": age[0], "y": y}), pl.DataFrame({"age": bands, "z": z})])
    found = model.query("z", {"age": "40-59"}).to_polars().filter(z="yes")["estimate"].item()
    assert found == pytest.approx((49.5 - 10) / 80, abs=0.015)
    assert model.mean("age", {"y": "yes"}).to_polars()["estimate"].item() == pytest.approx(
        age[0][y == "yes"].mean(), rel=0.01
    )


def test_the_interval_counts_only_those_of_a_group_who_answered():
    world = linked_world(0, (2,))
    rows = world.rows(4000, 0, ["x0", "y"])
    rows = blanked(rows, "y", np.where(rows["x0"] == "v1", 0.9, 0.05))
    model = kl.fit(rows)
    for level in ("v0", "v1"):
        alone = kl.fit(rows.filter(x0=level).select("y").drop_nulls()).query("y")
        found = width(model.query("y", {"x0": level}), "ci")
        assert found == pytest.approx(width(alone, "ci"), rel=0.15)


def test_a_banded_census_is_exact_only_about_whole_bands():
    random = np.random.default_rng(0)
    survey = pl.DataFrame({"age": random.integers(20, 80, 3000), "y": random.integers(0, 2, 3000)})
    census = pl.DataFrame({"age": ["20-39", "40-59", "60-79"], "people": [10**6] * 3})
    model = kl.fit({"s": survey, "c": kl.Table(census, count="people")}, population="c")
    assert width(model.query("age"), "ci").min() > 0.01
    assert "only in bands" in model.query("y", {"age": "20-29"}).notes[0]
    assert not model.query("y", {"age": "20-39"}).notes


def test_a_few_gaps_in_many_rows_are_filled_well_from_a_sample_of_them(monkeypatch):
    rng, size = np.random.default_rng(0), 20_000
    trait = rng.normal(size=size)
    rows = whole = pl.DataFrame(
        {f"c{i}": np.digitize(trait + rng.normal(size=size), [-1, 0, 1]) for i in range(7)}
    ).cast(pl.String)
    for seed, column in enumerate(rows.columns):
        rows = blanked(rows, column, np.where(trait > 0, 0.04, 0.0), seed)

    def pairs(table):
        model = kl.fit({"rows": table})
        return np.array([figures(model.query(f"c{i}", by=f"c{i + 1}")) for i in range(6)])

    monkeypatch.setattr("keyless.learn.gaps.chained._ENOUGH_CELLS", 7000)
    standard_error = np.sqrt(0.25 * 0.75 / (size / 4))
    assert np.sqrt(((pairs(rows) - pairs(whole)) ** 2).mean()) < standard_error / 2
