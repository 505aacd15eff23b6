"""Files of every released format still open. The fixtures are never rewritten."""

from pathlib import Path

import pytest

import keyless as kl

FORMAT_1 = Path(__file__).parent / "fixtures" / "format1"


def test_a_model_of_format_1_opens_whole(tmp_path):
    model = kl.load(FORMAT_1 / "model.keyless")
    shares = model.query("job", {"town": "Zürich"}).to_polars()
    assert shares["job"].to_list() == ["employed", "other", "retired"]
    assert shares["estimate"].to_list() == pytest.approx([0.5571651, 0.1614350, 0.2813999])
    assert shares["bound_high"][0] == pytest.approx(0.7684569)
    assert (shares["ci_low"] < shares["estimate"]).all()
    means = model.mean("spend", by="job")
    assert means.basis == "observed"
    assert means.to_polars()["estimate"].to_list() == pytest.approx(
        [20.260185, 21.020983, 24.353328]
    )
    assert model.query("job", {"age": "<30"}).to_polars()["estimate"][2] == 0
    assert model.fuse(FORMAT_1 / "customers.csv", copies=2).shape == (600, 8)
    assert model.validate().verdict
    model.save(tmp_path / "again")
    assert repr(kl.load(tmp_path / "again")) == repr(model)


def test_a_study_of_format_1_still_fits():
    model = kl.fit(FORMAT_1 / "study.toml")
    assert model.columns == ["age", "job", "sex", "spend", "town"]
    assert model.levels("job") == ["employed", "other", "retired"]
    assert model.levels("sex") == ["female", "male"]
    assert model.summary()["population"] == "customers"
