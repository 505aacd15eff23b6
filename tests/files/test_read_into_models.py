"""What a file declares or spells reaches the model, and the rows that it draws."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pyreadstat
import pytest

import keyless as kl
from keyless.io.files.weight_by import write_weight


def test_weight_by_weights_the_model(tmp_path):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(pl.DataFrame({"sex": ["f", "m"] * 200, "k": [3.0, 1] * 200}), path)
    write_weight(path, ["k"], "k")
    for table, share in ((path, 0.75), (kl.Table(path, columns=["sex", "k"]), 0.5)):
        found = kl.fit(table).query("sex").to_polars()["estimate"][0]
        assert found == pytest.approx(share, abs=0.01)


def test_codes_that_are_one_number_stay_apart(tmp_path):
    rows = pl.DataFrame({"item": ["1.1", "1.10", "1.10", "1.2"] * 100, "g": list("abbc") * 100})
    rows.write_csv(tmp_path / "a.csv")
    for source in (rows, tmp_path / "a.csv"):
        model = kl.fit(source)
        assert sorted(model.levels("item")) == ["1.1", "1.10", "1.2"]
        answer = model.query("g", given={"item": "1.10"}).to_polars()
        assert answer["estimate"][1] > 0.95


@pytest.mark.parametrize("days", [3, 300])
def test_the_last_moment_of_9999_is_a_date(days):
    times = [datetime(2020, 1, 1, 9) + timedelta(n % days) for n in range(300)]
    rows = pl.DataFrame({"until": times + [datetime(9999, 12, 31, 23, 59, 59, 997_000)] * 100})
    assert kl.fit(rows).sample(200)["until"].max().year == 9999


def test_true_and_false_are_drawn_as_booleans():
    rows = pl.DataFrame({"sex": ["f", "m"] * 200, "member": [True, False] * 200})
    model = kl.fit(rows)
    assert model.sample(5)["member"].dtype == pl.Boolean
    for given in (rows.select("sex"), rows.select("sex").to_pandas()):
        assert np.mean(np.asarray(model.fuse(given)["member"]) == rows["member"].to_numpy()) > 0.95


def test_a_column_that_repeats_with_an_address_is_a_person_too():
    who = np.random.default_rng(0).integers(0, 100, 1000)
    rows = pl.DataFrame({"v1": who, "ill": who % 2, "score": who * 1.7}).with_columns(
        a=pl.format("p{}@example.org", "v1"), b=pl.format("Xq{}z", "v1")
    )
    assert sorted(kl.fit(rows).codebook.names) == ["ill", "score"]


def test_pairs_for_libpq_name_no_table_and_reach_no_message(tmp_path):
    source = f"host={tmp_path} dbname=shop password='s3cret/x'"
    with pytest.raises(kl.KeylessError, match=r"PostgreSQL|pip install") as caught:
        kl.fit(source)
    assert "s3cret" not in f"{caught.value} {caught.value.table}"
