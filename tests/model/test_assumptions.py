"""Hidden dependence: assumed, guessed from factors, read from a bridge, and varied in copies."""

import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from worlds import figures, holds, labelled, linked_world, two_samples, width

import keyless as kl
from keyless.cli import main
from keyless.learn.bootstrap import plausible
from keyless.learn.dependence.factors import completions

PAIR = ("income", "spend")
ENDS = ("low", "high")


def people(count, seed, hidden=0.6):
    """Income and spending follow a group, and each other as much as `hidden`."""
    random = np.random.default_rng(seed)
    group = random.integers(0, 3, count)
    earning, other, *noise = random.normal(size=(6, count))
    spending = hidden * earning + np.sqrt(1 - hidden**2) * other
    return pl.DataFrame(
        {
            "group": np.array(["north", "south", "west"])[group],
            "income": np.exp(10 + 0.3 * group + 0.5 * earning).round(),
            "owner": np.where(earning + noise[0] > 0, "yes", "no"),
            "job": np.array(["clerk", "nurse", "welder"])[np.digitize(noise[1], [-0.5, 0.5])],
            "spend": np.exp(7 + 0.2 * group + 0.4 * spending).round(),
            "travels": np.where(spending + noise[2] > 0.5, "yes", "no"),
        }
    )


def samples(count=3000):
    return {
        "a": people(count, 1).select("group", "income", "owner", "job"),
        "b": people(count, 2).select("group", "spend", "travels"),
    }


@cache
def model():
    # Bins by name keep every answer exact.
    return kl.fit(samples(), bins={"income": 10, "spend": 10}, population="a")


@cache
def assumed(value):
    return model().assume({PAIR: value})


def spearman(rows, first, second):
    return stats.spearmanr(rows[first], rows[second]).statistic


@pytest.mark.parametrize("value", [-0.3, 0.65])
def test_drawn_rows_have_the_assumed_rank_correlation_and_each_tables_own_figures(value):
    before, after = (each.sample(60_000) for each in (model(), assumed(value)))
    assert spearman(after, *PAIR) == pytest.approx(value, abs=0.02)
    for own in (("spend", "travels"), ("spend", "group"), ("income", "owner")):
        codes = [rows.select(pl.col(own).rank()) for rows in (before, after)]
        assert spearman(codes[1], *own) == pytest.approx(spearman(codes[0], *own), abs=0.015)
    asked = [each.query("travels", by="spend").to_dict() for each in (model(), assumed(value))]
    assert asked[0] == asked[1]


def test_a_tie_reaches_inside_the_top_bins_and_can_be_taken_off(tmp_path):
    truth, tables = people(400_000, 3), samples(6000)
    tables = {"a": tables["a"].select("group", "income"), "b": tables["b"].drop("travels")}
    value, plain = stats.spearmanr(*truth[PAIR])[0], kl.fit(tables, population="a")
    plain.assume({PAIR: value}).save(tmp_path / "tied")
    tied = kl.load(tmp_path / "tied")
    drawn = tied.sample(100_000, seed=1)
    assert stats.spearmanr(*drawn[PAIR])[0] == pytest.approx(value, abs=0.015)
    for one, other in (PAIR, PAIR[::-1]):
        is_top = pl.col(one) > pl.col(one).quantile(0.995)
        found, wanted = (rows.filter(is_top)[other].mean() for rows in (drawn, truth))
        assert found == pytest.approx(wanted, rel=0.08)
    assert drawn["spend"].mean() == pytest.approx(tables["b"]["spend"].mean(), rel=0.01)
    assert tied.assume("independent").sample(500, seed=1).equals(plain.sample(500, seed=1))


def test_related_columns_follow_as_they_do_in_the_population():
    truth = people(200_000, 3)
    tied = assumed(round(float(spearman(truth, *PAIR)), 2))
    shares = truth.group_by("owner").agg((pl.col("travels") == "yes").mean()).sort("owner")
    found, untied = (figures(m.query("travels", by="owner"))[:, 1] for m in (tied, model()))
    assert np.diff(found) == pytest.approx(np.diff(shares["travels"]), abs=0.03)
    assert np.diff(untied) < np.diff(shares["travels"]) - 0.1


def test_a_range_of_correlations_reaches_the_answers_at_its_ends():
    def asked(value):
        return assumed(value).query("spend", {"income": ">40000"}, groups={"spend": 2})

    for end in (0.3, 0.65):
        assert holds(asked((0.3, 0.65)), "likely", figures(asked(end))).all()
    assert (width(asked((0.3, 0.65)), "likely") > 1.3 * width(asked(0.475), "likely")).all()


def test_an_odds_ratio_is_met_and_leaves_nothing_hidden_between_two_yes_or_no_columns():
    answer = model().assume({("travels", "owner"): {"odds_ratio": 3}}).query(["owner", "travels"])
    (neither, second), (first, both) = figures(answer)
    assert neither * both / (first * second) == pytest.approx(3, rel=0.05)
    assert width(answer, "likely") == pytest.approx(width(answer, "ci"))


def test_the_possible_range_is_that_of_sorting_within_each_group():
    rows = people(60_000, 4).sort("group", "income")
    ends = [
        spearman(rows.with_columns(pl.col("spend").sort(descending=down).over("group")), *PAIR)
        for down in (True, False)
    ]
    with pytest.raises(kl.OptionError, match="rule out a rank correlation") as refusal:
        assumed(-0.9)
    low, high = str(refusal.value).split("only ")[1].split(". ")[0].split(" to ")
    assert [float(low), float(high)] == pytest.approx(ends, abs=0.05)


@pytest.mark.parametrize(
    ("assumption", "message"),
    [
        ({("income", "owner"): 0.2}, "a holds both"),
        ({("group", "spend"): 0.2}, "b holds both"),
        ({("job", "spend"): 0.2}, "no known order"),
        ({("income", "income"): 0.2}, "one column"),
        ({("income", "spent"): 0.2}, "spend"),
        ({PAIR: {"odds_ratio": 2}}, "two levels"),
        ({PAIR: 0.8, ("owner", "spend"): -0.6}, "cannot have"),
        *(({PAIR: bad}, "assume must be") for bad in (1.2, (0.5, 0.1), np.nan, "0.5", True)),
        *((bad, "assume must be") for bad in ("factor", None, {"income": 0.5})),
    ],
)
def test_what_cannot_be_assumed_is_refused(assumption, message):
    with pytest.raises(kl.KeylessError, match=message):
        model().assume(assumption)


def test_assumptions_are_named_saved_and_taken_back(tmp_path):
    tied, words = assumed(0.65).assume("factors"), "a rank correlation of 0.65 between income and"
    tied.save(tmp_path / "model")
    loaded = kl.load(tmp_path / "model")
    for answer in (loaded.mean("spend", by="owner"), loaded.quantile("spend", by="owner")):
        assert words in answer.rests_on and "factor model" in answer.rests_on
    assert words not in loaded.mean("spend", by="travels").rests_on
    assert loaded.mean("spend", by="owner").to_dict() == tied.mean("spend", by="owner").to_dict()
    answer = loaded.assume("independent").mean("spend", by="owner")
    assert figures(answer) == pytest.approx(figures(model().mean("spend", by="owner")), rel=1e-12)
    assert width(answer, "likely") == pytest.approx(width(answer, "ci"))


def test_the_study_file_and_the_command_assume_as_the_library_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, rows in samples(500).items():
        rows.drop(PAIR, strict=False).write_csv(f"{name}.csv")
    (tmp_path / "study.toml").write_text(
        'assume = ["factors", { columns = ["owner", "travels"], odds_ratio = [2, 3] }]\n'
        '[tables.a]\nsource = "a.csv"\n[tables.b]\nsource = "b.csv"\n'
    )
    for command in (
        "fit a.csv b.csv --assume factors -o first",
        "assume first owner,travels=odds:2..3 -o second",
        "sensitivity second travels --by owner --correlations=-0.5,0,0.5 --format json",
    ):
        capsys.readouterr()
        assert main(command.split()) == 0
    assert len(json.loads(capsys.readouterr().out)["rows"]) == 12
    answers = [m.query("travels", by="owner") for m in (kl.load("second"), kl.fit("study.toml"))]
    assert answers[0].to_dict() == answers[1].to_dict()
    assert "an odds ratio of 2 to 3" in answers[0].rests_on


def test_sensitivity_follows_a_population_with_each_hidden_correlation(tmp_path):
    found = model().sensitivity("spend", by="income", groups={"income": 2})
    frame = found.to_polars()
    for hidden in (-0.5, 0.5):
        rows = people(200_000, 5, hidden)
        means = rows.group_by(is_high=pl.col("income") > pl.median("income")).agg(pl.mean("spend"))
        shown = frame.filter(hidden_correlation=hidden)
        assert shown["estimate"].to_numpy() == pytest.approx(
            means.sort("is_high")["spend"], rel=0.04
        )
        assert shown["rank_correlation"][0] == pytest.approx(spearman(rows, *PAIR), abs=0.04)
    # The covariance through the groups, 0.3 * 0.2 * 2/3, is undone at 0.5 * 0.4 times this.
    assert list(found.tipping_points.values()) == pytest.approx([-0.2], abs=0.05)
    assert found.partial_correlations["income", "owner"] == pytest.approx(0.55, abs=0.05)
    assert len(found.plot(tmp_path / "plot.png").axes[0].lines) == 3
    with pytest.raises(kl.KeylessError, match="b holds both"):
        model().sensitivity("spend", by="travels")


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.5, 0.9), min_size=9, max_size=30))
def test_a_completion_recovers_the_block_that_one_factor_leaves_out(loadings):
    truth, side = np.outer(loadings, loadings), np.arange(len(loadings)) % 3
    is_known = (np.add.outer(side, side) != 3) & ~np.eye(len(side), dtype=bool)
    *_, last = completions(np.where(is_known, truth, np.nan), is_known)
    assert last @ last.T == pytest.approx(truth, abs=0.1)


def test_factors_help_where_shared_columns_measure_a_common_cause():
    random = np.random.default_rng(0)
    codes = np.digitize(random.normal(size=40_000) + random.normal(size=(9, 40_000)), [-0.6, 0.6])
    names = [f"{side}{place}" for side in "xyz" for place in range(3)]
    rows = labelled(dict(zip(names, codes, strict=True)))
    plain = kl.fit([rows[:3000, :6], rows[3000:6000].drop(names[3:6])])
    truth = np.bincount(3 * codes[3] + codes[6]).reshape(3, 3) / 40_000
    before, after = (m.query(["y0", "z0"]) for m in (plain, plain.assume("factors")))
    assert np.abs(figures(after) - truth).sum() < 0.7 * np.abs(figures(before) - truth).sum()
    assert holds(before, "likely", truth).all() and not holds(before, "ci", truth).all()


def test_the_range_after_a_small_bridge_covers_a_strong_tie():
    covered = []
    for seed in range(30):
        world = linked_world(seed, hidden=1.0)
        tables = two_samples(world, 2000, seed) | {"c": world.rows(100, 99 + seed)}
        covered.append(holds(kl.fit(tables).query("z", by="y"), "likely", world.given("z", "y")))
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(("table", "drawn"), [("a", "travels"), ("b", "owner")])
def test_copies_vary_the_hidden_dependence_as_far_as_the_range_says(table, drawn):
    def scatter(source):
        fused = source.fuse(pl.concat([samples()[table]] * 3), drawn, copies=16)
        shares = fused.group_by("owner", "copy").agg((pl.col("travels") == "yes").mean())
        return np.diff(shares.sort("copy", "owner")["travels"].to_numpy().reshape(-1, 2)).ravel()

    answer = model().query("travels", by="owner").difference("yes", "no")
    gaps = scatter(model())
    farthest = max(abs(figures(answer, f"likely_{end}") - figures(answer))[1] for end in ENDS)
    assert gaps.std(ddof=1) == pytest.approx(farthest / 1.96, rel=0.4)
    assert gaps.mean() == pytest.approx(figures(answer)[1], abs=0.7 * gaps.std())
    assert scatter(model().assume("independent")).std() < gaps.std() / 3


@pytest.mark.parametrize(("held", "drawn"), [("owner", "travels"), ("travels", "owner")])
def test_the_ties_of_a_copy_run_towards_what_is_drawn(held, drawn):
    fitted = model()
    held, drawn = map(fitted.columns.index, (held, drawn))
    for network in plausible(fitted.network, fitted.provenance, [1, 2], [drawn], [held]):
        assert (held, drawn) in network.edges


def test_dont_know_has_no_rank_in_an_assumed_correlation():
    scale, tables = np.array(["poor", "fair", "good", "don't know"]), samples(1500)
    answers = pl.Series(scale[np.random.default_rng(0).integers(0, 4, 1500)])
    tables = {
        "a": tables["a"].select("group", health=answers),
        "b": tables["b"].select("group", "travels"),
    }
    assumed = kl.fit(tables).assume({("health", "travels"): 0.4})
    found = assumed.query("travels", by="health").to_polars().filter(travels="yes")
    poor, fair, good, unknown = found["estimate"]
    assert poor + 0.15 < fair < good - 0.15
    assert unknown == pytest.approx((tables["b"]["travels"] == "yes").mean(), abs=0.04)
