"""The network itself has its table's margins, and shows nothing of a rare label's members."""

import numpy as np
import polars as pl
import pytest

import keyless as kl
from keyless.core.network import Conditional, Network, Term
from keyless.infer.changing import ChangingTables
from keyless.kernels.knots import locate
from keyless.learn.refit import stand_in_rows


def test_exact_shares_survive_parents_that_the_network_takes_as_unrelated():
    random = np.random.default_rng(0)
    first = random.random(300) < 0.5
    second = random.random(300) < np.where(first, 0.56, 0.44)
    both = (first & second) ^ (random.random(300) < 0.05)
    rows = pl.DataFrame({"first": first, "second": second, "both": both})
    model = kl.fit(
        rows,
        forbid=[("first", "second"), ("second", "first"), ("both", "first"), ("both", "second")],
    )
    assert sorted(model.edges) == [("first", "both"), ("second", "both")]
    found = model.query("both", uncertainty=False).to_polars().filter(both="true")
    assert found["estimate"].item() == pytest.approx(both.mean(), abs=3e-4)


@pytest.mark.parametrize("seed", range(3))
def test_drawn_numbers_of_a_small_table_have_its_means(seed):
    random = np.random.default_rng(seed)
    trait = random.normal(size=40)
    rows = pl.DataFrame({c: np.exp(0.7 * trait + random.normal(0, 0.3, 40)) for c in "abcd"})
    drawn = kl.fit(rows).sample(200_000)
    assert drawn.mean().row(0) == pytest.approx(rows.mean().row(0), rel=0.008)


def test_a_trend_across_many_thin_cells_is_found():
    random = np.random.default_rng(0)
    week = random.integers(14, size=300)
    rows = pl.DataFrame({"week": week, "birds": random.binomial(15, 0.42 + 0.012 * week)})
    found = kl.fit(rows).mean("birds", {"week": ">=7"}).to_polars()
    assert found["ci_low"].item() < rows.filter(week >= 7)["birds"].mean() < found["ci_high"].item()


@pytest.mark.parametrize("others", [1, 3])
def test_a_rare_labels_odds_do_not_show_where_its_members_numbers_lie(others):
    random = np.random.default_rng(0)
    pay = np.sort(random.lognormal(10, 1, 600))
    job = np.array(["a", "b", "c"])[
        np.digitize(np.log(pay) + random.normal(size=600), [9.5, 10.5]) % others
    ]
    job = np.where(np.isin(np.arange(600), [590, 595, 598]), "judge", job)
    model = kl.fit(pl.DataFrame({"pay": pay, "job": job}), require=[("pay", "job")])
    odds = model.predict(pl.DataFrame({"pay": pay}), "job")["job=judge"]
    assert odds[590:].mean() < 1.1 * odds.mean()


@pytest.mark.parametrize("count", [2, 3, 17, 150])
def test_places_among_knots_are_those_of_interpolation(count):
    random = np.random.default_rng(count)
    knots = np.sort(random.normal(size=count))
    numbers = np.concatenate([random.normal(0, 2, 700), knots, [np.nan, np.inf, -np.inf]])
    places = np.empty(len(numbers))
    locate(numbers, knots, places)
    assert places == pytest.approx(np.nan_to_num(np.interp(numbers, knots, range(count)), nan=-1))


def test_shares_follow_the_tables_that_are_changed():
    random, parents = np.random.default_rng(0), [(), (0,), (0, 1), (1, 2)]

    def node(child):
        return Conditional(
            tuple(Term(p, random.random([3] * (len(p) + 1))) for p in [(), *zip(parents[child])])
        )

    nodes = [node(child) for child in range(4)]
    tables = ChangingTables(Network(tuple(nodes)), 9)
    for child in range(4):
        nodes[child] = node(child)
        tables.change(child, nodes[child])
        whole = np.einsum("a,ab,abc,bcd->bd", *(each.expanded() for each in nodes))
        assert tables.shares([1, 3], 1e6) == pytest.approx(whole.ravel())


@pytest.mark.parametrize("bins", [None, 4])
def test_fewer_stand_ins_are_the_first_of_more(bins):
    trait = np.random.default_rng(0).normal(size=(3, 200)).cumsum(axis=0)
    network = kl.fit(pl.DataFrame(dict(zip("abc", trait, strict=True))), bins=bins).network
    few, many = (stand_in_rows(network, 0, count) for count in (50, 3000))
    assert (few.codes == many.codes[:, :50]).all()
    assert all((few.values[c] == many.values[c][:50]).all() for c in range(3))
