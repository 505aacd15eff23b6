from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import keyless as kl

PLAIN = pd.DataFrame({"g": ["a", "b", "b", "a"] * 25})
TIMES = pd.to_datetime(["2020-01-01T00:00:00+05:30", "2020-01-02T00:00:00+05:30"] * 50)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        ([pd.Interval(0, 30), pd.Interval(30, 60)], 2),
        ([pd.Period("2020-01"), pd.Period("2020-02")], 2),
        ([10**20, 10**20 + 1], 2),
        ([date(2020, 1, 1), datetime(2020, 1, 1), date(2020, 1, 2), None], 2),
    ],
)
def test_pandas_objects_are_read_as_what_they_show(cells, levels):
    rows = PLAIN.assign(odd=pd.Series(cells * (100 // len(cells)), dtype=object))
    assert len(kl.fit(rows).levels("odd")) == levels


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.table])
def test_times_at_a_half_hour_offset_are_read_on_their_own_clock(kind):
    assert kl.fit(kind(PLAIN.assign(day=TIMES))).levels("day") == ["2020-01-01", "2020-01-02"]


def test_a_file_with_such_times_is_read_on_their_own_clock(tmp_path):
    PLAIN.assign(day=TIMES).to_parquet(tmp_path / "rows.parquet")
    assert kl.fit(tmp_path / "rows.parquet").levels("day") == ["2020-01-01", "2020-01-02"]


def test_codes_too_long_for_a_float_are_not_merged():
    rows = pl.DataFrame({"g": list("abc") * 30, "shop": [2**53 + n for n in (1, 3, 4)] * 30})
    with pytest.raises(kl.KeylessError, match="give them as text"):
        kl.fit(rows).query("shop")
    assert len(kl.fit(rows.cast(pl.String)).levels("shop")) == 3


def test_a_small_heap_at_zero_gets_its_own_bin():
    is_paid = np.arange(20_000) >= 200
    pay = np.random.default_rng(0).lognormal(10, 0.4, 20_000).round() * is_paid
    model = kl.fit(pl.DataFrame({"paid": is_paid, "pay": pay}))
    assert model.sample(500, {"paid": False})["pay"].max() == 0


def test_a_count_keeps_zero_apart_and_a_cut_inside_a_bin_is_noted():
    visits = np.random.default_rng(0).geometric(0.05, 5000) - 1
    model = kl.fit(pl.DataFrame({"visits": visits, "user": visits > 0}))
    none = model.query("user", {"visits": 0})
    assert none.to_polars()["estimate"][0] > 0.999 and not none.notes
    assert "cuts inside the bin" in model.query("user", {"visits": 33}).notes[0]


def test_a_total_is_dropped_from_a_weighted_table_of_one_column():
    rows = pl.DataFrame({"region": ["North", "South", "West", "Total"], "n": [20, 30, 50, 100]})
    assert kl.fit(kl.Table(rows, weight="n")).levels("region") == ["North", "South", "West"]


def test_means_obey_a_rule_that_the_rows_break():
    random, is_child = np.random.default_rng(0), np.arange(5000) < 1000
    wage = random.lognormal(10, 0.4, 5000).round() * (np.arange(5000) >= 990)
    rows = pl.DataFrame({"child": is_child, "wage": wage})
    model = kl.fit(rows, impossible=[{"child": True, "wage": ">0"}])
    assert model.mean("wage", by="child").to_polars()["estimate"][1] == 0
