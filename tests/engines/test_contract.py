"""Every engine gives the codes and answers that the same rows give in memory."""

import logging
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from engine_cases import LABELS, QUOTED, assert_same_answers, assert_same_rows, awkward, chain

import keyless as kl
from keyless.io.opening import open_source
from keyless.io.source import MOST_VALUES, Rounding, Scope

ROWS = awkward()


@pytest.fixture
def short_glance(monkeypatch):
    """Make three copies of the rows a large table to the SQL engines."""
    if find_spec("sqlglot"):
        monkeypatch.setattr("keyless.io.sql.source.GLANCE_ROWS", 2 * len(ROWS))


def test_every_kind_of_cell_gets_the_same_code(stored):
    options = {"weight": "w't", "missing": {"age": [120]}}
    assert_same_rows(stored(ROWS).replace(**options), kl.Table(ROWS, **options))


@pytest.mark.parametrize(
    "design", [{"cluster": "psu"}, {"replicates": "rep*", "replicate_method": "brr"}]
)
def test_filters_recodes_and_designs_give_the_same_answers(stored, design):
    options = {
        "weight": "w't",
        "count": "n",
        "columns": [QUOTED, "age", "spend", "select"],
        "rename": {QUOTED: "kind"},
        "recode": {"kind": {LABELS[0]: LABELS[2], LABELS[3]: "'"}},
        "missing": {"age": [120]},
        "keep_missing": ["select"],
        "where": {"age": ">=18", "ratio": [0.1, 0.2, 0.3, 0.4, 0.5]},
        **design,
    }
    model = kl.fit({"t": stored(ROWS).replace(**options)})
    assert_same_answers(model, kl.fit({"t": kl.Table(ROWS, **options)}))


def test_numbers_of_every_size_fall_in_the_same_groups(stored):
    random = np.random.default_rng(0)
    round_ones = [digits * 10.0**power for digits in (1, 1.01, 9.99) for power in range(-11, 21)]
    scattered = random.normal(size=2000) * 10.0 ** random.integers(-12, 22, 2000)
    values = np.concatenate([round_ones, scattered, np.arange(99_990, 100_010), [0, -0.0, 0.25]])
    frame = pl.DataFrame({"x": values, "y": values, "z": values})
    ways = {"x": Rounding(apart=(100_003.0, 0.25)), "y": Rounding(origin=1e5), "z": None}
    ours, theirs = (open_source(t).profile(Scope(), ways) for t in (stored(frame), kl.Table(frame)))
    for name in ways:
        a, b = ours.columns[name], theirs.columns[name]
        for part in ("lows", "highs", "rows", "means"):
            found, wanted = getattr(a, part)[a.lows.argsort()], getattr(b, part)[b.lows.argsort()]
            np.testing.assert_allclose(found, wanted, rtol=1e-12)


def test_ids_and_free_text_stay_in_the_engine(stored, caplog):
    n = MOST_VALUES * 3 // 2
    number = pl.int_range(n)
    frame = pl.select(
        email=pl.format("u{}", number),
        late=pl.format("v{}", number.clip(n - MOST_VALUES - 5)),
        sex=number % 2,
    )
    caplog.set_level(logging.DEBUG, "keyless")
    model = kl.fit({"t": stored(frame)})
    assert model.columns == ["sex"]
    assert sum(r.args[0] for r in caplog.records if r.msg.startswith("A query")) < 10


@pytest.mark.parametrize("bad", [-1.0, float("nan")])
def test_a_bad_weight_is_refused_unless_its_row_is_left_out(stored, bad):
    table = stored(pl.DataFrame({"a": ["x", "y", "z"], "w": [1.0, 2.0, bad]})).replace(weight="w")
    with pytest.raises(kl.KeylessError, match=r"Table 't': The weight 'w' is (-1.0|missing) in"):
        kl.fit({"t": table})
    if bad < 0:
        assert kl.fit({"t": table.replace(where={"a": ["x", "y"]})}).levels("a") == ["x", "y"]


def test_a_sample_finds_the_graph_and_all_rows_give_the_probabilities(stored, few_distinct_rows):
    frame = chain(60_000).with_columns(w=pl.int_range(60_000) % 3 + 0.5)
    model = kl.fit({"t": stored(frame).replace(weight="w")})
    assert "seeded sample" in str(model)
    assert {frozenset(e) for e in model.edges} == {
        frozenset((f"c{i}", f"c{i + 1}")) for i in range(7)
    }
    exact = kl.fit({"t": kl.Table(frame, weight="w")}, edges=model.edges)
    ours, theirs = (m.query("c7", by="c0").to_polars() for m in (model, exact))
    np.testing.assert_allclose(ours["estimate"], theirs["estimate"], atol=1e-9)
    np.testing.assert_allclose(ours["ci_low"], theirs["ci_low"], atol=1e-3)


@pytest.mark.parametrize("engine", ["duckdb", "postgres", "spark"])
def test_every_engine_draws_the_same_sample(engine, request, in_files, few_distinct_rows):
    gap = pl.int_range(pl.len()) % 7 == 0
    amounts = pl.Series(np.random.default_rng(0).standard_t(3, 30_000)) + chain(30_000)["c0"]
    frame = chain(30_000).with_columns(c3=pl.when(~gap).then("c3"), x=pl.when(~gap).then(amounts))
    tables = request.getfixturevalue(f"in_{engine}")(frame), in_files(frame)
    ours, theirs = (kl.fit({"t": table}, seed=5) for table in tables)
    assert "seeded sample" in str(ours)
    assert_same_answers(ours, theirs)


def test_rows_that_repeat_are_merged_first_and_keep_their_means(stored, short_glance):
    frame = ROWS.select(QUOTED, "ratio", "joined", "n", "w't", age=pl.col("age").fill_null(3))
    frame = pl.concat([frame] * 3)
    options = {"weight": "w't", "count": "n", "where": {"age": "<80"}}
    ours, theirs = (kl.fit({"t": t.replace(**options)}) for t in (stored(frame), kl.Table(frame)))
    assert_same_answers(ours, theirs)
    kept = frame.filter(pl.col("age") < 80)
    exact = np.average(kept["age"], weights=kept["w't"] * kept["n"])
    assert ours.mean("age").to_polars()["estimate"][0] == pytest.approx(exact, rel=1e-3)


def test_columns_of_few_and_of_many_values_are_profiled_together(stored, short_glance):
    frame = pl.concat([ROWS.select(QUOTED, "age", "joined", "w't")] * 3)
    frame = frame.with_columns(x=np.random.default_rng(0).lognormal(size=len(frame)))
    assert_same_rows(stored(frame).replace(weight="w't"), kl.Table(frame, weight="w't"))


def test_means_by_group_pass_over_missing_numbers(stored):
    options = {"weight": "w't", "columns": ["age", "spend", "select"], "missing": {"age": [120]}}
    ours, theirs = (kl.fit({"t": t.replace(**options)}) for t in (stored(ROWS), kl.Table(ROWS)))
    for number in ("age", "spend"):
        found, wanted = (
            m.mean(number, by="select").to_polars()["estimate"] for m in (ours, theirs)
        )
        np.testing.assert_allclose(found, wanted, rtol=1e-7)


def test_a_few_equal_rows_keep_their_count_and_their_numbers(stored):
    frame = chain(3000, 6).with_columns(x=np.random.default_rng(0).lognormal(size=3000))
    frame = pl.concat([frame, frame[:300], frame[:500].with_columns(pl.col("x") * 1.001)])
    ours = kl.fit({"t": (table := stored(frame))})
    assert_same_answers(ours, kl.fit({"t": frame}))
    assert_same_rows(table, frame)


def test_numbers_among_words_keep_their_values(stored):
    pay = pl.when(pl.col("age") < 80).then(pl.col("rep1").round(2).cast(pl.String))
    frame = ROWS.select("select", pay=pay.otherwise(pl.lit("refused")))
    assert_same_rows(stored(frame), frame)


def test_relations_are_found_as_in_memory(stored):
    frame = ROWS.select("rep1", "rep2", "age", both=pl.col("rep1") + pl.col("rep2"))
    ours = kl.fit({"t": stored(frame)})
    assert any("both = rep1 + rep2" in note for note in ours.notes)
    assert_same_answers(ours, kl.fit({"t": frame}))


def test_a_table_too_wide_for_one_packed_word_keeps_its_codes(stored):
    codes = np.random.default_rng(0).integers(0, 20, (300, 15))
    frame = pl.DataFrame(codes).select(pl.when(pl.all() != 7).then(pl.all()))
    assert_same_rows(stored(frame), frame)
