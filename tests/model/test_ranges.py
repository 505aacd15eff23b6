import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from worlds import World, figures, holds, labelled, linked_world, softmax, two_samples, width

import keyless as kl


@pytest.mark.parametrize("population", ["A", "B"])
def test_estimates_and_bounds_equal_statmatch(shared_data, population):
    folder = shared_data / "statmatch"
    reference = json.loads((folder / "reference.json").read_text())
    own = {"A": "c.neti", "B": "labour5"}
    tables = {
        name: kl.Table(folder / f"samp.{name}.csv", weight="ww", columns=["sex", "c.age", column])
        for name, column in own.items()
    }
    edges = [("sex", "c.age"), *((x, c) for x in ("sex", "c.age") for c in own.values())]
    model = kl.fit(tables, population=population, edges=edges, smoothing=0)
    answer = model.query(["c.neti", "labour5"])
    assert model.levels("c.neti") == reference["levels"]["c.neti"]
    for name, expected in reference["population"][population].items():
        assert figures(answer, name) == pytest.approx(np.array(expected), abs=1e-9)


def exact_model(world, *families):
    """Fit count tables that hold the world's margins exactly, with every edge inside them."""
    tables, edges, placed = {}, set(), []
    for family in families:
        margin = world.margin(*family)
        codes = dict(zip(family, np.indices(margin.shape).reshape(len(family), -1), strict=True))
        rows = labelled(codes).with_columns(share=margin.ravel())
        tables["".join(family)] = kl.Table(rows, weight="share")
        for column in (c for c in family if c not in placed):
            edges |= {(parent, column) for parent in family if parent in placed}
            placed.append(column)
    return kl.fit(tables, population="".join(families[0]), edges=sorted(edges), smoothing=0)


def programmed(world, families, values, evidence):
    """Bound E[values | evidence] over all joints with the families' margins (Charnes-Cooper)."""
    cells = np.indices(world.joint.shape).reshape(len(world.names), -1)
    equations = [np.append(evidence.ravel(), 0)]
    for family in families:
        margin = world.margin(*family)
        cell = np.ravel_multi_index([cells[world.names.index(c)] for c in family], margin.shape)
        equations += [np.append(cell == i, -share) for i, share in enumerate(margin.ravel())]
    cost, wanted = np.append((values * evidence).ravel(), 0), np.eye(len(equations))[0]
    return [sign * linprog(sign * cost, A_eq=equations, b_eq=wanted).fun for sign in (1, -1)]


def random_world(seed, names, shape):
    return World(
        names,
        np.random.default_rng(seed).dirichlet(np.full(np.prod(shape), 0.6)).reshape(shape) + 1e-4,
    )


def check_against_program(world, families, targets, conditions, is_sharp):
    index = dict(zip(world.names, np.indices(world.joint.shape), strict=True))
    evidence = np.all([index[c] == 1 for c in conditions] + [world.joint > 0], axis=0)
    answer = exact_model(world, *families).query(list(targets), dict.fromkeys(conditions, "v1"))
    found = [figures(answer, end).ravel()[0] for end in ("bound_low", "bound_high")]
    low, high = programmed(world, families, np.all([index[c] == 0 for c in targets], 0), evidence)
    assert found[0] <= low + 1e-7 and high - 1e-7 <= found[1]
    if is_sharp:
        assert found == pytest.approx([low, high], abs=1e-7)


@settings(max_examples=8)
@given(seed=st.integers(0, 1000))
@pytest.mark.parametrize(
    ("targets", "conditions", "is_sharp"),
    [("yz", "", True), ("y", "z", True), ("y", "zx", True), ("y", "uz", True), ("yzx", "", True),
     ("x", "yz", True), ("yz", "uv", False), ("yu", "zv", True)],
)  # fmt: skip
def test_bounds_match_a_linear_program(seed, targets, conditions, is_sharp):
    world = random_world(seed, "xyuzv", (3, 3, 2, 2, 2))
    check_against_program(world, ["xyu", "xzv"], targets, conditions, is_sharp)


@settings(max_examples=8)
@given(seed=st.integers(0, 1000))
def test_bounds_hold_across_stars_and_chains(seed):
    world = random_world(seed, "xwabc", (2, 3, 2, 2, 2))
    check_against_program(world, ["xa", "xb", "xc"], "abc", "", True)
    check_against_program(world, ["xa", "xb", "xc"], "a", "bc", True)
    check_against_program(world, ["xa", "xw", "wc"], "ac", "", False)
    check_against_program(world, ["xa", "xw", "wc"], "aw", "c", False)


def test_bounds_of_a_mean_match_a_linear_program():
    world = random_world(1, "xyz", (3, 4, 2))
    amounts = np.array([0, 10, 25, 100])
    x, y = np.indices((3, 4)).reshape(2, -1)
    a = labelled({"x": x}).with_columns(y=amounts[y], w=world.margin("x", "y").ravel())
    x, z = np.indices((3, 2)).reshape(2, -1)
    b = labelled({"x": x, "z": z}).with_columns(w=world.margin("x", "z").ravel())
    tables = {"a": kl.Table(a, weight="w"), "b": kl.Table(b, weight="w")}
    model = kl.fit(tables, population="a", edges=[("x", "y"), ("x", "z")], smoothing=0)
    _, y, z = np.indices(world.joint.shape)
    found = model.mean("y", {"z": "v1"}).to_polars().select("bound_low", "bound_high").row(0)
    assert found == pytest.approx(programmed(world, ["xy", "xz"], amounts[y], z == 1), abs=1e-6)


def weighed(world, count, seed, names):
    """A sample that favours some answers, with noisy weights that undo it."""
    odds = np.array([1, 3, 0.5])[: len(world.margin(names[-1]))]
    rows = world.tilted(**{names[-1]: odds}).rows(count, seed, names)
    noise = np.random.default_rng(seed).lognormal(0, 0.5, count)
    weights = noise / odds[rows[names[-1]].str.slice(1).cast(int)]
    return kl.Table(rows.with_columns(w=weights), weight="w")


@pytest.mark.parametrize(("count", "is_weighted"), [(150, False), (600, True)])
def test_the_interval_covers_95_percent(count, is_weighted):
    covered = []
    for seed in range(200):
        world = linked_world(seed)
        tables = two_samples(world, count, seed)
        if is_weighted:
            tables = {
                n: weighed(world, count, 2 * seed + (n == "a"), t.columns)
                for n, t in tables.items()
            }
        model = kl.fit(tables, population="a")
        covered += [
            holds(model.query(["y", "z"]), "ci", world.margin("y", "z")).mean(),
            holds(model.query("y", by="z"), "ci", world.given("y", "z")).mean(),
            holds(model.query("z", by="y"), "ci", world.given("z", "y")).mean(),
        ]
    assert 0.93 <= np.mean(covered) <= 0.97


def test_the_interval_covers_across_a_chain_of_three_tables():
    covered = []
    for seed in range(150):
        random = np.random.default_rng(seed)
        a, w, c = (softmax(1.5 * random.normal(size=(3, 3))) for _ in range(3))
        world = World("axwc", np.einsum("xa,xw,wc->axwc", a, w, c))
        sizes = {"ax": 2000, "xw": 300, "wc": 900}
        tables = {t: world.rows(n, 3 * seed + n % 3 + n, list(t)) for t, n in sizes.items()}
        answer = kl.fit(tables, population="ax").query("c", by="a")
        covered.append(holds(answer, "ci", world.given("c", "a")).mean())
    assert 0.925 <= np.mean(covered) <= 0.975


def clustered(seed):
    random = np.random.default_rng(seed)
    school = np.repeat(np.arange(60), 30)
    passed = random.random(len(school)) < random.beta(2, 2, 60)[school]
    codes = {"sex": random.integers(0, 2, len(school)), "passed": passed.astype(int)}
    return labelled(codes).with_columns(school=school)


def test_declared_clusters_restore_coverage():
    plain, declared = [], []
    for seed in range(100):
        rows = clustered(seed)
        plain.append(holds(kl.fit(rows.drop("school")).query("passed"), "ci", 0.5)[0])
        model = kl.fit(kl.Table(rows, cluster="school"))
        declared.append(holds(model.query("passed", by="sex"), "ci", 0.5).mean())
        declared.append(holds(model.query("passed"), "ci", 0.5)[0])
    assert np.mean(plain) < 0.7
    assert 0.91 <= np.mean(declared) <= 0.99


def test_jackknife_weights_give_the_interval_of_their_clusters():
    rows = clustered(0).with_columns(w=1.0)
    replicates = {f"r{s}": (pl.col("school") != s) * 60 / 59 for s in range(60)}
    by_weights = kl.Table(
        rows.with_columns(**replicates).drop("school"),
        weight="w",
        replicates=list(replicates),
        replicate_method="jackknife",
    )
    tables = by_weights, kl.Table(rows, weight="w", cluster="school")
    first, second = (width(kl.fit(table).query("passed"), "ci") for table in tables)
    assert first == pytest.approx(second, rel=0.02)


def test_an_observed_share_has_the_textbook_interval():
    answer = kl.fit(pl.DataFrame({"y": ["u"] * 30 + ["v"] * 70})).query("y")
    found = answer.to_polars().row(0, named=True)
    assert answer.basis == "observed"
    assert (found["ci_low"], found["ci_high"]) == pytest.approx((0.2189, 0.3958), abs=1e-4)
    assert (found["likely_low"], found["likely_high"]) == (found["ci_low"], found["ci_high"])
    assert found["bound_low"] == found["bound_high"] == pytest.approx(0.3)


def test_the_likely_range_grows_with_what_the_tables_hide_among_their_own_columns():
    def likely(loading):
        random = np.random.default_rng(0)
        # Each table's columns share a cause, and the two causes are correlated.
        causes = random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 32_000).repeat(4, axis=1)
        codes = np.digitize(loading * causes + random.normal(size=(32_000, 8)), [0])
        whole = labelled(
            {f"c{i}": codes[:, i] for i in range(8)} | {"x": random.integers(0, 3, 32_000)}
        )
        tables = [whole[:16_000].select("x", *whole.columns[:4]), whole[16_000:, 4:]]
        answer = kl.fit(tables).query(["c0", "c7"])
        assert (width(answer, "ci") <= width(answer, "likely")).all()
        assert (width(answer, "likely") < width(answer, "bound")).all()
        return answer, np.bincount(2 * codes[:, 0] + codes[:, 7]).reshape(2, 2) / 32_000

    (loose, _), (tight, truth) = likely(0), likely(0.7)
    assert (width(tight, "likely") > 2 * width(loose, "likely")).all()
    assert holds(tight, "likely", truth).all() and not holds(tight, "ci", truth).any()


def test_a_group_that_a_table_lacks_is_extrapolated_with_bounds_of_0_to_1():
    tables = two_samples(linked_world(0), 2000)
    tables["b"] = tables["b"].filter(x1="v0")
    model = kl.fit(tables, population="a")
    for answer in (model.query("z", {"x1": "v1"}), model.query("z", {"x1": "v1", "y": "v0"})):
        assert "extrapolated" in answer.notes[0]
        assert width(answer, "bound") == pytest.approx([1, 1])
        assert (width(answer, "likely") > 0.95).all()
    absent = figures(model.query("x1"))[1]
    assert width(model.query("z"), "bound") == pytest.approx([absent, absent])


@pytest.mark.parametrize("is_plain", [False, True])
def test_empty_cells_do_not_narrow_the_bounds(is_plain):
    world = linked_world(1, (3, 2, 2, 3, 2, 2, 3))
    shared = world.names[:-2]
    edges = [(x, c) for x in shared for c in "yz"]
    options = {"edges": edges, "smoothing": 0} if is_plain else {}
    full = two_samples(world, 100_000)
    thin, whole = (
        kl.fit(full | {"b": full["b"][:count]}, population="a", **options).query(["y", "z"])
        for count in (100, 100_000)
    )
    assert figures(thin).sum() == pytest.approx(1)
    assert width(thin, "bound").sum() > 0.9 * width(whole, "bound").sum()


def test_a_thousand_observed_columns_do_not_underflow():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 400)
    codes = {
        f"c{i}": np.where(random.random(400) < 0.2, y, random.integers(0, 3, 400))
        for i in range(1000)
    }
    rows = labelled(codes | {"y": y})
    model = kl.fit(rows, edges=[("y", column) for column in codes])
    answer = model.query("y", rows.drop("y").row(0, named=True))
    assert figures(answer)[y[0]] == pytest.approx(1)
    assert np.isfinite(answer.to_polars().drop("y").to_numpy()).all()


def test_weights_act_on_ranges_through_their_shape_alone():
    tables = two_samples(linked_world(2), 800)
    weights = np.random.default_rng(0).lognormal(size=800)
    frames = []
    for scale in (1, 1000):
        weighted = {name: rows.with_columns(w=weights * scale) for name, rows in tables.items()}
        model = kl.fit({name: kl.Table(rows, weight="w") for name, rows in weighted.items()})
        frames.append(model.query("y", by="z").to_polars().drop("y", "z").to_numpy())
    assert frames[0] == pytest.approx(frames[1], abs=1e-9)


def test_a_group_that_the_population_lacks_is_extrapolated():
    tables = two_samples(linked_world(0), 2000)
    model = kl.fit(tables | {"a": tables["a"].filter(x1="v0")}, population="a")
    answer = model.query("z", {"x1": "v1"})
    assert "extrapolated" in answer.notes[0]
    assert width(answer, "bound") == pytest.approx([1, 1])


@pytest.mark.filterwarnings("error")
def test_evidence_on_a_group_or_a_target_leaves_no_doubt_about_it():
    model = kl.fit(two_samples(linked_world(0), 500))
    assert model.query("y", {"y": "v1"}).to_polars().drop("y").row(1) == pytest.approx((1,) * 7)
    grouped, alone = model.query("z", {"y": "v1"}, by="y"), model.query("z", {"y": "v1"})
    assert width(grouped, "ci")[0] == pytest.approx(width(alone, "ci"))


def test_a_unanimous_group_still_has_an_interval():
    rows = pl.DataFrame({"x": ["p"] * 30 + ["q"] * 70, "y": ["u"] * 50 + ["v"] * 50})
    answer = kl.fit(rows, method="lrbn").query("y", {"x": "p"})
    assert figures(answer, "ci_low")[0] == pytest.approx(30 / (30 + 1.96**2), abs=1e-3)


def test_groups_of_tables_that_share_nothing_are_unlinked():
    first = two_samples(linked_world(0), 500)
    second = {f"{name}2": rows.rename(lambda c: f"other {c}") for name, rows in first.items()}
    answer = kl.fit(first | second).query(["y", "other z"])
    assert answer.basis == "unlinked"
    assert (width(answer, "bound") > width(answer, "likely")).all()


def test_many_shared_columns_with_levels_that_a_table_lacks_are_answered():
    random = np.random.default_rng(0)

    def products(count):
        codes = {f"p{i}": random.geometric(0.6, count).clip(1, 7) for i in range(28)}
        return labelled(codes)

    buyers = products(1500).with_columns(bought=pl.Series(random.random(1500) < 0.06))
    model = kl.fit({"people": products(6000), "buyers": buyers}, population="people")
    answer = model.query("bought")
    assert holds(answer, "likely", np.array([0.94, 0.06])).all()
    assert (width(answer, "likely") < 0.2).all()
