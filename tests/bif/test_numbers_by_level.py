"""A network of exact numbers is exported as tables over their bins."""

import numpy as np
import polars as pl

import keyless as kl
from keyless.cli import main


def test_an_export_gives_about_the_shares_of_the_models_own_rows(tmp_path):
    random = np.random.default_rng(0)
    group = random.integers(0, 2, 5000)
    a = np.exp(random.normal(3 + group, 0.7)).round(1)
    b = (a**0.5 * np.exp(random.normal(1, 0.5, 5000))).round(1)
    model = kl.fit(pl.DataFrame({"a": a, "b": b, "total": a + b, "group": group, "big": a >= 33}))
    assert not model.network.goes_by_level(range(5))
    model.to_bif(tmp_path / "net.bif")
    model.save(tmp_path / "model")
    assert not main(["export", str(tmp_path / "model"), "-o", str(tmp_path / "again.bif")])
    assert (tmp_path / "net.bif").read_text() == (tmp_path / "again.bif").read_text()
    exported = kl.read_bif(tmp_path / "net.bif")
    for target, by in (("total", "group"), ("big", "group"), ("total", "b"), ("b", "a")):
        ours, theirs = (m.query([target, by]).to_polars()["estimate"] for m in (model, exported))
        np.testing.assert_allclose(theirs, ours, atol=0.01)
