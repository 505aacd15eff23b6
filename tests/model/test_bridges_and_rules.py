import numpy as np
import polars as pl
import pytest
from worlds import World, figures, linked_world, softmax, two_samples, width

import keyless as kl


def distance(model, world, *names):
    return np.abs(figures(model.query(list(names))) - world.margin(*names)).sum() / 2


def test_a_bridge_corrects_the_link_and_leaves_the_margins():
    world = linked_world(0, hidden=0.8)
    tables = two_samples(world, 20_000)
    bridge = world.tilted(y=[3, 1, 1], x0=[1, 1, 2]).rows(1000, 9)
    alone, bridged = kl.fit(tables, population="a"), kl.fit(tables | {"c": bridge}, population="a")
    assert distance(bridged, world, "y", "z") < distance(alone, world, "y", "z") / 3
    for names in (["y"], ["x0", "z"], ["x1", "z"]):
        assert figures(bridged.query(names)) == pytest.approx(
            figures(alone.query(names)), abs=0.003
        )
    assert bridged.query(["y", "z"]).basis == "observed"
    assert "with a third" in bridged.query(["y", "z"], by="x0").notes[0]


def test_a_small_bridge_does_little_harm_where_nothing_is_hidden():
    errors = np.zeros(2)
    for seed in range(8):
        world = linked_world(seed)
        tables = two_samples(world, 2000, seed)
        errors += [
            distance(kl.fit(t), world, "y", "z")
            for t in (tables, tables | {"c": world.rows(100, 99 + seed)})
        ]
    assert errors[1] < 1.5 * errors[0]


def test_ranges_narrow_as_the_bridge_grows():
    world = linked_world(1, hidden=0.1)
    tables = two_samples(world, 20_000)
    fits = [tables, *(tables | {"c": world.rows(count, 7)} for count in (300, 1500, 8000))]
    widths = [width(kl.fit(t).query("y", by="z"), "likely").mean() for t in fits]
    assert widths == sorted(widths, reverse=True)


def test_a_published_cross_tab_is_a_bridge():
    world = linked_world(2, hidden=0.7, strength=2)
    counts = world.rows(10_000, 5, ["y", "z"]).group_by("y", "z").len("people")
    tables = two_samples(world, 20_000) | {"c": kl.Table(counts, count="people")}
    assert distance(kl.fit(tables), world, "y", "z") < 0.015
    huge = kl.Table(counts.with_columns(pl.col("people") * 1000), count="people")
    assert distance(kl.fit(tables | {"c": huge}), world, "y", "z") < 0.015


def test_a_cycle_of_three_tables_keeps_all_three_pairs():
    first, second, third = np.random.default_rng(3).normal(size=(3, 3, 3))
    world = World(
        "abc", softmax((first[:, :, None] + second[None] + third[:, None]).ravel()).reshape(3, 3, 3)
    )
    pairs = ["ab", "bc", "ac"]
    model = kl.fit({pair: world.rows(20_000, seed, list(pair)) for seed, pair in enumerate(pairs)})
    assert max(distance(model, world, *pair) for pair in pairs) < 0.02


def test_statmatch_file_c_shows_that_employees_have_income(shared_data):
    own = {"A": ["c.neti"], "B": ["labour5"], "C": ["c.neti", "labour5"]}
    tables = {
        name: kl.Table(
            shared_data / f"statmatch/samp.{name}.csv",
            weight="ww",
            columns=["sex", "c.age", *columns],
        )
        for name, columns in own.items()
    }
    assert figures(kl.fit(tables).query("c.neti", {"labour5": 1}))[0] < 0.03
    del tables["C"]
    assert figures(kl.fit(tables).query("c.neti", {"labour5": 1}))[0] > 0.15


@pytest.mark.parametrize("options", [{}, {"method": "lrbn"}, {"edges": [("x0", "y"), ("x0", "z")]}])
def test_a_rule_across_tables_holds_and_leaves_each_tables_own_figures(options):
    tables = two_samples(linked_world(0, strength=0.4), 5000)
    free = kl.fit(tables, **options)
    model = kl.fit(tables, impossible=[{"y": "v0", "z": "v1"}], **options)
    assert model.query(["y", "z"]).to_polars().drop("y", "z").row(1) == (0,) * 7
    assert figures(model.query("z", {"y": "v0"}), "bound_low")[0] == pytest.approx(1)
    assert model.sample(20_000).filter(y="v0", z="v1").is_empty()
    assert model.fuse(tables["a"], copies=2).filter(y="v0", z="v1").is_empty()
    for column in "yz":
        assert figures(model.query(column)) == pytest.approx(figures(free.query(column)), abs=0.005)
    with pytest.raises(kl.KeylessError, match="probability zero"):
        model.query("x0", {"y": "v0", "z": "v1"})


def test_a_rule_on_a_number_cuts_its_bins_and_rows_that_break_it_are_reported():
    random = np.random.default_rng(0)
    age = random.integers(0, 90, 3000)
    job = np.where(age > 62, "retired", "other")
    job[np.flatnonzero(age < 17)[:3]] = "retired"
    model = kl.fit(
        pl.DataFrame({"age": age, "job": job}), impossible=[{"age": "<17", "job": "retired"}]
    )
    assert figures(model.query("job", {"age": "<17"})).tolist() == [1, 0]
    assert model.sample(20_000).filter(pl.col("age") < 17, job="retired").is_empty()
    assert any("3 rows break the rule" in note for note in model.notes)


def test_rules_that_close_every_level_rule_out_their_cause():
    tables = two_samples(linked_world(0).tilted(y=[0.02, 1, 1]), 1000)
    rules = [{"y": "v0", "z": "v0"}, {"y": "v0", "z": "v1"}]
    assert figures(kl.fit(tables, impossible=rules).query("y"))[0] == 0
    with pytest.raises(kl.KeylessError, match="nothing possible"):
        kl.fit(tables, impossible=[{"z": "v0"}, {"z": "v1"}])


def test_a_rule_that_the_tables_contradict_is_refused():
    world = linked_world(0).tilted(y=[20, 1, 1], z=[1, 20])
    with pytest.raises(kl.KeylessError, match="cannot hold with these tables"):
        kl.fit(two_samples(world, 2000), impossible=[{"y": "v0", "z": "v1"}])


def test_a_rule_holds_in_the_ranges_of_a_mean():
    tables = two_samples(linked_world(0, strength=0.2).tilted(y=[9, 1, 1]), 3000)
    tables["a"] = tables["a"].with_columns(pl.col("y").str.slice(1).cast(int) * 500)
    model = kl.fit(tables, impossible=[{"z": "v0", "y": ">0"}])
    assert model.mean("y", {"z": "v0"}).to_polars().row(0) == (0,) * 7


def test_plain_methods_say_that_they_leave_a_bridge_aside():
    world = linked_world(0)
    model = kl.fit(two_samples(world, 2000) | {"c": world.rows(300, 9)}, smoothing=1)
    assert "only the default method" in model.query(["y", "z"]).rests_on
    assert any("only the default method" in note for note in model.notes)
