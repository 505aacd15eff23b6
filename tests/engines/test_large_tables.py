"""Streaming, sampling and recounting, which need no extra."""

import numpy as np
import polars as pl
import pytest
from engine_cases import assert_same_answers, assert_same_rows, awkward, chain

import keyless as kl
from keyless.io import large, opening, stream
from keyless.io.opening import open_source
from keyless.io.source import UNKNOWN, Coding, Scope
from keyless.io.stream import StreamSource
from keyless.learn import recount
from keyless.prepare.pipeline import prepare


def shares(model, target, by=None):
    return model.query(target, by=by, uncertainty=False).to_polars()["estimate"].to_numpy()


def true_shares(frame, target, by):
    counts = frame.group_by(by, target).len().sort(by, target)
    return counts.select(pl.col("len") / pl.col("len").sum().over(by)).to_series().to_numpy()


def test_csv_globs_and_lazy_frames_are_streamed(in_files, tmp_path, monkeypatch):
    monkeypatch.setattr(opening.printed, "MOST_CELLS", 0)
    frame = awkward().drop("ratio")
    folder = in_files(frame).source
    frame.write_csv(tmp_path / "rows.csv")
    for source in (folder / "*.parquet", tmp_path / "rows.csv", frame.lazy()):
        assert isinstance(open_source(kl.Table(source)), StreamSource)
        assert_same_rows(source, frame)


def test_a_bad_weight_is_placed_in_the_whole_file(in_files):
    frame = chain(1000, 2).with_columns(w=pl.when(pl.int_range(1000) != 99).then(1))
    with pytest.raises(kl.KeylessError, match="missing in row 901"):
        kl.fit(in_files(frame).replace(weight="w"))


def test_many_rows_with_few_patterns_are_not_sampled(in_files, few_distinct_rows):
    frame = chain(30_000, 5)
    assert_same_answers(kl.fit({"t": in_files(frame)}), kl.fit({"t": frame}))


def test_two_streamed_tables_give_the_model_of_their_raw_rows(in_files):
    rows = awkward(6000).drop("id", "seen", "n", "rep1", "rep2", "psu")
    frames = {"a": rows[:4000].drop("spend", "town"), "b": rows[4000:].drop("ratio", "joined")}
    ours, theirs = (
        kl.fit({name: wrap(f).replace(weight="w't") for name, f in frames.items()}, population="a")
        for wrap in (in_files, kl.Table)
    )
    assert_same_answers(ours, theirs)


def test_the_sample_is_bounded_seeded_and_keeps_common_rows(in_files, few_distinct_rows):
    frame = pl.concat([chain(40_000, strength=0), chain(1)[[0] * 10_000]])
    table = in_files(frame)
    first, shuffled, other = (
        prepare({"t": rows}, seed=seed).rows["t"]
        for rows, seed in (
            (table, 0),
            (in_files(frame.sample(fraction=1, shuffle=True, seed=1)), 0),
            (table, 1),
        )
    )
    assert len(first) == pytest.approx(800, rel=0.15)
    assert first.weights.sum() == pytest.approx(50_000, rel=0.1)
    assert first.weights.max() == pytest.approx(10_000, abs=5)
    assert np.array_equal(first.codes, shuffled.codes)
    assert not np.array_equal(first.codes[:, :500], other.codes[:, :500])


def test_small_clusters_do_not_stop_the_sample_covering_all_patterns(stored, few_distinct_rows):
    frame = chain(30_000, 2).with_columns(home=pl.int_range(30_000) // 2)
    rows = prepare({"t": stored(frame).replace(cluster="home")}).rows["t"]
    assert len(rows) == pytest.approx(1000, rel=0.15)
    assert np.unique(rows.codes, axis=1).shape == (2, 16)


def amounts(n):
    random = np.random.default_rng(0)
    group = random.integers(0, 3, n)
    income = np.exp(random.normal(3 + group / 2, 1.3)).round(2)
    spend = (income**0.7 * np.exp(random.normal(0, 0.5, n))).round(2)
    owns = random.random(n) < income / (income + 30)
    return pl.DataFrame({"group": group, "income": income, "spend": spend, "owns": owns})


def test_the_sample_keeps_the_tails_and_stands_for_all_rows(in_files, few_distinct_rows):
    frame = amounts(60_000)
    prepared = prepare({"t": in_files(frame)})
    rows = prepared.rows["t"]
    incomes = rows.values[prepared.codebook.position("income")]
    assert 900 < len(rows) < 1300
    assert frame["income"].max() in incomes
    assert np.isin(frame["income"].top_k(60), incomes).sum() > 5  # One, at the common rate.
    assert np.average(incomes, weights=rows.weights) == pytest.approx(frame["income"].mean(), 0.12)


def test_conditionals_on_exact_numbers_are_matched_to_all_rows(in_files, few_distinct_rows):
    frame = amounts(100_000).with_columns(saved=(pl.col("income") * 0.1).floor().clip(0, 100))
    model = kl.fit(in_files(frame.with_columns(total=pl.col("income") + pl.col("spend"))))
    assert not model.network.goes_by_level(range(6))
    # The sample alone would be off by about 0.03.
    found = shares(model, "owns", "group")
    np.testing.assert_allclose(found, true_shares(frame, "owns", "group"), atol=0.015)
    drawn = model.sample(500, seed=1)
    np.testing.assert_allclose(drawn["total"], drawn["income"] + drawn["spend"])


def additive(n):
    random = np.random.default_rng(0)
    causes = random.integers(0, 3, (9, n))
    odds = np.exp((causes - 1).sum(axis=0) * 0.5)
    frame = pl.DataFrame({f"x{place}": values for place, values in enumerate(causes)})
    return frame.with_columns(y=random.random(n) < odds / (1 + odds))


@pytest.mark.parametrize(("most_cells", "within"), [(10**5, 0.002), (100, 0.004)])
def test_additive_nodes_are_matched_to_all_rows(in_files, monkeypatch, most_cells, within):
    monkeypatch.setattr(recount, "_MOST_FAMILY_CELLS", most_cells)
    monkeypatch.setattr(large, "MOST_DISTINCT_ROWS", 20_000)
    frame = additive(150_000)
    causes = frame.drop("y")
    model = kl.fit({"all": in_files(causes), "t": in_files(frame[:-1])}, population="all")
    assert len(model.network.conditionals[-1].terms) > 1
    # The sample alone would be off by about 0.012.
    errors = [shares(model, "y", x) - true_shares(frame, "y", x) for x in causes.columns]
    assert np.sqrt(np.mean(np.square(errors))) < within


def test_cells_missing_at_random_do_not_bias_the_counts(in_files, few_distinct_rows):
    frame = chain(60_000)
    gap = (pl.col("c2") == 0) & (pl.int_range(pl.len()) % 2 == 0)
    model = kl.fit(in_files(frame.with_columns(c3=pl.when(~gap).then("c3"))))
    truth = frame["c3"].value_counts(normalize=True).sort("c3")["proportion"]
    np.testing.assert_allclose(shares(model, "c3"), truth, atol=0.015)
    np.testing.assert_allclose(shares(model, "c7", "c6"), true_shares(frame, "c7", "c6"), atol=1e-3)


@pytest.mark.parametrize("population", ["small", "large", "pooled"])
def test_a_sampled_table_is_counted_beside_a_small_one(in_files, few_distinct_rows, population):
    big, small = chain(50_000), chain(3000, 2, seed=1, strength=0.9).rename({"c1": "own"})
    edges = [(f"c{i}", f"c{i + 1}") for i in range(7)] + [("c0", "own")]
    ours, theirs = (
        kl.fit({"large": rows, "small": small}, population=population, edges=edges, smoothing=0)
        for rows in (in_files(big), big)
    )
    np.testing.assert_allclose(
        shares(ours, ["c2", "own"]), shares(theirs, ["c2", "own"]), atol=1e-9
    )


def test_draws_follow_an_id_in_memory_too():
    rows = chain(2000, 3).with_columns(key=pl.format("k{}", pl.int_range(2000)))
    model, held = kl.fit(rows), rows.drop("c2")
    assert model.fuse(held.reverse(), id="key").reverse().equals(model.fuse(held, id="key"))
    for key, words in ((None, "is missing"), ([1], "neither numbers nor text")):
        with pytest.raises(kl.KeylessError, match=words):
            model.fuse(held.with_columns(key=pl.lit(key)), id="key")


@pytest.mark.parametrize("seed", range(5))
def test_codes_come_back_from_the_words_that_they_are_packed_in(seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 2, 6, 7, 300, 20_000], 40)
    codes = random.integers(UNKNOWN, sizes[:, None], (40, 50))
    codes[:, 0], codes[:, 1] = UNKNOWN, sizes - 1
    codings = [Coding(f"c{place}", {"top": int(size) - 1}) for place, size in enumerate(sizes)]
    layout = large.RowLayout(Scope(), codings, {})
    words = pl.DataFrame(dict(zip(layout.words, layout.packed(codes), strict=True)))
    assert 1 < words.width < 10
    assert np.array_equal(layout.unpacked(words), codes)


def test_packed_rows_that_fit_are_read_once(in_files, few_distinct_rows, monkeypatch):
    monkeypatch.setattr(opening.printed, "MOST_CELLS", 0)
    frame = chain(20_000).with_columns(x=np.random.default_rng(0).lognormal(size=20_000))
    table, passes, batches = in_files(frame), [], StreamSource._batches
    monkeypatch.setattr(StreamSource, "_batches", lambda *a: passes.append(1) or batches(*a))
    reread = kl.fit({"t": table})
    assert len(passes) == 4
    monkeypatch.setattr(stream, "MOST_HELD_CELLS", 60_000)
    assert_same_answers(kl.fit({"t": table}), reread)
    assert len(passes) == 4 + 2
