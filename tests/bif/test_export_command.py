"""`keyless export` on a fitted model."""

import pyagrum
import pytest

import keyless as kl
from keyless.cli import main


# Exact numbers are averaged within their bins on the way out.
@pytest.mark.parametrize(("bins", "tolerance"), [(10, 1e-6), (None, 0.003)])
def test_exported_files_hold_the_fitted_model(bins, tolerance, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tables = {name: kl.demo_tables()[name] for name in ("earnings", "smoking")}
    model = kl.fit(tables, population="earnings", bins=bins)
    model.save("us.keyless")
    statuses = [main(["export", "us.keyless", "-o", f"us.{end}"]) for end in ("bif", "dot", "png")]
    assert statuses == [0, 0, 1]
    assert "End it in .bif or .dot" in capsys.readouterr().err
    assert (tmp_path / "us.dot").read_text().count("->") == len(model.edges)

    ours = model.query("smoker", given={"region": "south"}, uncertainty=False).to_polars()
    theirs = pyagrum.getPosterior(
        pyagrum.loadBN("us.bif"), evs={"region": "south"}, target="smoker"
    )
    assert theirs.toarray() == pytest.approx(ours["estimate"].to_numpy(), abs=tolerance)
    assert kl.read_bif("us.bif").levels("wage") == model.levels("wage")
