import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from shop import CENSUS, CUSTOMERS, model, people

import keyless as kl
from keyless.rows.fuse import columns_to_draw, fusions
from keyless.rows.incoming import receive


def test_rows_come_back_unchanged_with_all_that_they_lack():
    fused = model().fuse(CUSTOMERS)
    assert fused.columns == [*CUSTOMERS.columns, "education", "income"]
    assert fused.select(CUSTOMERS.columns).equals(CUSTOMERS)


def test_shares_match_the_model_rather_than_its_likeliest_level():
    rows = people(20_000, 2).select("age", "sex")
    expected = model().predict(rows, "education")["education=degree"].to_numpy()
    drawn = (model().fuse(rows, "education")["education"] == "degree").to_numpy()
    for part in (expected > np.median(expected), expected <= np.median(expected)):
        assert drawn[part].mean() == pytest.approx(expected[part].mean(), abs=0.015)


def test_numbers_keep_their_spike_tail_and_type():
    income = model().fuse(people(40_000, 2).select("age", "sex"), ["income"])["income"]
    assert income.dtype == pl.Int64
    assert (income == 0).mean() == pytest.approx((CENSUS["income"] == 0).mean(), abs=0.01)
    for quantile in (0.3, 0.5, 0.9, 0.99):
        assert income.quantile(quantile) == pytest.approx(
            CENSUS["income"].quantile(quantile), rel=0.05
        )


def test_fused_pairs_keep_a_tie():
    side = pl.Series("side", ["a", "a", "b", "b"] * 100)
    donors = pl.DataFrame({"side": side, "work": [10, 60] * 200, "rest": [90, 40] * 200})
    rows = pl.DataFrame({"side": side, "own": ["u", "v"] * 200})
    fused = kl.fit({"donors": donors, "rows": rows}).fuse(pl.concat([rows] * 50), copies=2)
    assert set(fused.select("work", "rest").rows()) == {(10, 90), (60, 40)}


def test_twenty_columns_need_no_joint_table():
    rng = np.random.default_rng(0)
    levels = np.cumsum(rng.integers(0, 2, (21, 2000)), axis=0) % 5
    donors = pl.DataFrame({f"c{i:02}": np.array(list("abcde"))[levels[i]] for i in range(21)})
    fused = kl.fit(donors).fuse(donors.select("c00"))
    assert fused.width == 21
    same = (fused["c19"].cast(pl.String) == fused["c20"].cast(pl.String)).mean()
    assert same == pytest.approx(0.5, abs=0.05)


def test_a_pickled_job_gives_the_same_draws_in_any_batches(monkeypatch):
    whole = model().fuse(CUSTOMERS, seed=3).select("education", "income")
    monkeypatch.setenv("KEYLESS_THREADS", "1")
    incoming = receive(model().codebook, CUSTOMERS, "refuse")
    (job,) = fusions(
        model().network, model().provenance, incoming, columns_to_draw(incoming, None), 1, 3
    )
    job = pickle.loads(pickle.dumps(job))
    parts = [job(CUSTOMERS[keys], keys) for keys in np.array_split(np.arange(2000), 7)]
    assert pl.concat(parts).equals(whole)
    assert not model().fuse(CUSTOMERS, seed=4)["income"].equals(whole["income"])


def test_copies_follow_one_another_and_taken_names_get_a_suffix():
    fused = model().fuse(CUSTOMERS.with_columns(Copy=pl.lit("mine")), ["income"], copies=3)
    assert fused["copy_fused"].to_list() == [1] * 2000 + [2] * 2000 + [3] * 2000
    assert fused["id"].to_list() == CUSTOMERS["id"].to_list() * 3
    assert not fused["income"][:2000].equals(fused["income"][2000:4000])


def test_a_column_that_the_rows_hold_is_filled_in_beside_it():
    rows = CENSUS.head(500).with_columns(pl.when(pl.col("age") > 30).then(pl.col("income", "sex")))
    fused = model().fuse(rows, ["income", "sex"])
    held = fused.drop_nulls()
    assert fused["income_fused"].null_count() == fused["sex_fused"].null_count() == 0
    assert held["income_fused"].to_list() == held["income"].to_list()
    assert held["sex_fused"].to_list() == held["sex"].to_list()


def test_a_number_is_drawn_inside_the_band_that_its_row_holds():
    ages = model().fuse(pl.DataFrame({"age": ["24-47"] * 3000}), "age")["age_fused"]
    assert (ages.min(), ages.max()) == (24, 47)


def test_pandas_keeps_its_index_types_and_attributes():
    rows = CUSTOMERS.head(4).to_pandas().set_axis(["b", "a", "a", "c"])
    rows["purchase"], rows["age"] = rows["purchase"].astype("category"), rows["age"].astype("Int8")
    rows[7], rows["tags"] = pd.Timestamp("2020-01-01", tz="UTC"), [["x"], [], None, ["y", "z"]]
    rows.attrs["source"] = "till"
    fused = model().fuse(rows, copies=2)
    pd.testing.assert_frame_equal(fused.iloc[4:, :6], rows)
    assert fused.attrs == rows.attrs
    assert fused["income"].tolist() == model().fuse(CUSTOMERS[:4], copies=2)["income"].to_list()
    assert not fused["education"].cat.ordered


def test_pandas_categoricals_are_read_as_their_labels():
    text = CUSTOMERS.head(300).select(
        pl.col("age").cast(pl.String),
        sex=pl.when(pl.int_range(300) % 7 > 0).then(pl.Series(["female", "male"] * 150)),
        key=pl.format("k{}", pl.int_range(300) % 100),
    )
    rows = text.to_pandas().astype("category")
    rows["sex"] = rows["sex"].cat.add_categories("unused")
    fused = model().fuse(rows, "income", id="key")
    assert fused["income"].tolist() == model().fuse(text, "income", id="key")["income"].to_list()
    rows.loc[:1, "sex"] = "unused"
    with pytest.raises(kl.KeylessError, match="'unused' in 2 rows"):
        model().fuse(rows)


def test_other_frames_come_back_as_their_own_kind():
    expected, table = model().fuse(CUSTOMERS)["income"].to_list(), CUSTOMERS.to_arrow()
    assert model().fuse(CUSTOMERS.lazy()).collect()["income"].to_list() == expected
    for rows, kind in [
        (table, pa.Table),
        (table.to_batches()[0], pa.RecordBatch),
        (table.to_reader(), pa.Table),
    ]:
        fused = model().fuse(rows)
        assert isinstance(fused, kind)
        assert fused.select(table.column_names).schema == table.schema
        assert fused["income"].to_pylist() == expected


def test_no_rows_give_no_rows():
    assert model().fuse(CUSTOMERS.clear()).schema == model().fuse(CUSTOMERS).schema
    assert model().predict(CUSTOMERS.clear(), "income").is_empty()


@pytest.mark.parametrize("method", ["predict", "fuse"])
def test_an_impossible_row_is_refused_with_the_cells_that_clash(method):
    table = pl.DataFrame({"a": list("uv" * 20), "b": list("pq" * 20), "c": list("xxyy" * 10)})
    table = table.with_columns(d=pl.col("c"))
    exact = kl.fit(table, edges=[("a", "b"), ("c", "d")], smoothing=0)
    rows = pl.DataFrame({"a": ["u", "u"], "b": ["p", "q"], "c": ["x", "x"]})
    with pytest.raises(kl.KeylessError, match=r"Row 2 .*: a = 'u' with b = 'q' has probability"):
        getattr(exact, method)(rows, "d")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"copies": 0}, "copies is 0"),
        ({"copies": 10**7}, "too many to hold"),
        ({"seed": 1.5}, "seed is 1.5"),
        ({"columns": []}, "columns is empty"),
        ({"rows": people(5, 0)}, "have every column"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(kl.KeylessError, match=message):
        model().fuse(**{"rows": CUSTOMERS} | options)


def test_rubins_rules_cover_the_truth_only_because_parameters_vary():
    def study(rng, count):
        x = rng.integers(0, 2, count)
        return pl.DataFrame({"x": x, "z": rng.random(count) < 0.3 + 0.4 * x})

    def covers(copies):
        shares = np.array([copy["z"].mean() for copy in copies])
        within, between = np.mean(shares * (1 - shares)) / 3000, 1.2 * shares.var(ddof=1)
        margin = stats.t.ppf(0.975, 4 * (1 + within / between) ** 2) * np.sqrt(within + between)
        return abs(shares.mean() - 0.5) < margin

    varied, fixed = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        rows = study(rng, 3000).select("x")
        fitted = kl.fit({"rows": rows, "donors": study(rng, 200)}, population="rows")
        varied.append(covers(fitted.fuse(rows, copies=5, seed=seed).partition_by("copy")))
        fixed.append(covers([fitted.fuse(rows, seed=5 * seed + copy) for copy in range(5)]))
    assert np.mean(varied) >= 0.85
    assert np.mean(fixed) < 0.75


def test_every_copy_keeps_the_impossible_rules():
    rules = [{"age": "<25", "education": "degree"}, {"purchase": "games", "income": ">=90000"}]
    tables = {"customers": people(2000, 1).select("age", "sex", "purchase"), "census": CENSUS}
    fitted = kl.fit(tables, population="census", impossible=rules)
    fused = fitted.fuse(people(20_000, 2).select("age", "sex"), copies=3)
    assert set(fused.filter(pl.col("age") < 25)["education"]) == {"school"}
    assert set(fused.filter(pl.col("income") >= 90_000)["purchase"]) == {"books"}


def test_copies_vary_most_where_donors_are_few():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"old": np.arange(40_000) < 20_000})
    donors = pl.DataFrame({"old": np.arange(1060) < 60, "y": rng.random(1060) < 0.3})
    donors = donors.with_columns(pl.col("y") ^ pl.col("old"))
    fused = kl.fit({"rows": rows, "donors": donors}, population="rows").fuse(rows, copies=60)
    shares = fused.group_by("old", "copy").agg((pl.col("y") == "true").mean())
    for is_old, size in ((True, 60), (False, 1000)):
        error = np.sqrt(0.3 * 0.7 / size)
        assert shares.filter(old=is_old)["y"].std() == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize(
    "given_as",
    [
        lambda rows: rows.to_pandas(),
        lambda rows: rows.cast({"day": pl.Datetime("ns"), "time": pl.Datetime("ms")}),
        lambda rows: rows.with_columns(pl.col("time").dt.replace_time_zone("Asia/Tokyo")),
        lambda rows: rows.cast(pl.String),
        lambda rows: rows.to_pandas().assign(time=lambda f: f["time"].dt.tz_localize("+05:30")),
    ],
)
def test_held_dates_and_numbers_are_kept_in_whatever_type_they_come(given_as):
    rng = np.random.default_rng(0)
    rows = pl.select(
        day=pl.Series(rng.integers(18_000, 19_000, 500)).cast(pl.Date),
        time=pl.from_epoch(pl.Series(rng.integers(16 * 10**8, 17 * 10**8, 500))),
        amount=pl.Series(rng.normal(50, 9, 500).round(1)),
    )
    drawn = kl.fit(rows).fuse(given_as(rows), rows.columns)
    fused = pl.DataFrame({name: list(drawn[f"{name}_fused"]) for name in rows.columns})
    assert fused.cast(rows.schema).equals(rows)
