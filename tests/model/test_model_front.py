import io
import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import figures, linked_world, two_samples

import keyless as kl
from keyless.cli import main

RANGES = [f"{name}_{end}" for name in ("ci", "likely", "bound") for end in ("low", "high")]


@pytest.fixture(scope="module")
def tables():
    found = two_samples(linked_world(0, strength=2), 1500)
    random = np.random.default_rng(0)
    spend = random.lognormal(3, 1, 1500).round(2)
    towns = random.choice(["Zürich", "a b", "<script>", "=1+1"], 1500)
    ids = [f"person-{number}" for number in range(1500)]
    return found | {"a": found["a"].with_columns(spend=spend, town=towns, id=pl.Series(ids))}


@pytest.fixture(scope="module")
def model(tables):
    return kl.fit(tables)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "shop.keyless"
    model.save(path)
    return path


def test_an_answer_has_its_groups_then_its_targets_then_its_figures(model):
    answer = model.query("y", by="z")
    assert answer.to_polars().columns == ["z", "y", "estimate", *RANGES]
    assert answer.to_pandas()["estimate"].tolist() == answer.to_polars()["estimate"].to_list()
    assert figures(answer).sum(axis=1) == pytest.approx([1, 1])
    assert model.query("y", uncertainty=False).to_polars().columns == ["y", "estimate"]
    assert model.mean("spend", by="z").to_polars().columns == ["z", "estimate", *RANGES]


def test_evidence_may_be_a_list_or_a_range(model):
    joint = figures(model.query(["x0", "y"]))[:2].sum(axis=0)
    assert figures(model.query("y", {"x0": ["v0", "v1"]})) == pytest.approx(joint / joint.sum())
    above = model.mean("spend", {"spend": ">=33"}).to_polars()["estimate"].item()
    drawn = model.sample(100_000).filter(pl.col("spend") >= 33)["spend"].mean()
    assert above == pytest.approx(drawn, rel=0.02)


def test_answers_say_what_they_rest_on(model, tables):
    assert model.query("y", by="x0").basis == "observed"
    assert "Linked" in repr(model.query("y", by="z"))
    apart = kl.fit(tables, edges=[("x0", "y")]).query("y", by="z")
    assert apart.basis == "unlinked"
    assert "<script>" not in model.query("town")._repr_html_()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: m.query("spent"), "Did you mean 'spend'"),
        (lambda m: m.query("y", {"town": "Zurich"}), "'town'.*'Zürich'"),
        (lambda m: m.query("id"), "not in the model"),
        (lambda m: m.query([]), "Name a column"),
        (lambda m: m.query("y", by="y"), "twice"),
        (lambda m: m.query("y", "z"), "given"),
        (lambda m: m.mean("town"), "no mean"),
        (lambda m: m.query("y", {"spend": "<0"}), "probability zero"),
    ],
)
def test_bad_questions_are_refused(model, ask, message):
    with pytest.raises(kl.KeylessError, match=message):
        ask(model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"populaton": "a"}, "Did you mean 'population'"),
        ({"method": "lrbm"}, "Did you mean 'lrbn'"),
        ({"score": "bayes"}, "no score"),
        ({"smoothing": -1}, "0 or more"),
        ({"seed": 1.5}, "whole number"),
        ({"impossible": ["y"]}, "list of conditions"),
        ({"edges": ["x0"]}, "list of pairs"),
        ({"edges": [("y", "z")]}, "No table holds"),
        ({"edges": [("x0", "y"), ("y", "x0")]}, "cycle"),
        ({"require": [("x0", "y")], "forbid": [("x0", "y")]}, "forbidden"),
        ({"require": [("x0", "y")], "edges": []}, "not in edges"),
        ({"edges": [("z", "x0")], "population": "a"}, "Turn the edge round"),
    ],
)
def test_bad_options_are_refused(tables, options, message):
    with pytest.raises(kl.KeylessError, match=message):
        kl.fit(tables, **options)


def test_a_saved_model_gives_the_same_answers_and_holds_no_rows(model, saved):
    again = kl.load(saved)
    assert again.edges == model.edges and repr(again) == repr(model)
    assert again.query("town", by="z").to_polars().equals(model.query("town", by="z").to_polars())
    with zipfile.ZipFile(saved) as archive:
        assert not any(b"person-" in archive.read(name) for name in archive.namelist())


def test_the_order_of_rows_columns_and_tables_changes_nothing(model, tables):
    shuffled = {
        n: t.sample(fraction=1, shuffle=True, seed=1)[:, ::-1] for n, t in reversed(tables.items())
    }
    other = kl.fit(shuffled)
    assert other.edges == model.edges
    first, second = (m.query("y", by="z").to_polars().select(RANGES) for m in (model, other))
    assert first.to_numpy() == pytest.approx(second.to_numpy(), abs=1e-9)


def test_the_file_is_the_same_under_any_hash_seed_and_thread_count(tables, tmp_path):
    tables["a"].with_columns(twin="y").write_csv(tmp_path / "a.csv")
    tables["b"].write_csv(tmp_path / "b.csv")
    for threads in "13":
        names = ("PYTHONHASHSEED", "KEYLESS_THREADS", "POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS")
        command = [sys.executable, "-m", "keyless", "fit", "a.csv", "b.csv", "-o", threads]
        subprocess.run(
            command, cwd=tmp_path, env=os.environ | dict.fromkeys(names, threads), check=True
        )
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_threads_and_forks_get_the_same_answer(saved):
    model = kl.load(saved)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: model.query("y", by="z").to_dict(), range(16)))
    assert all(answer == answers[0] for answer in answers)
    script = (
        "import os, sys, keyless as kl; m = kl.load(sys.argv[1])\n"
        "a = m.query('y', by='z').to_dict()\n"
        "if os.fork() == 0: os._exit(m.query('y', by='z').to_dict() != a)\n"
        "sys.exit(os.wait()[1] != 0)"
    )
    assert subprocess.run([sys.executable, "-c", script, saved], timeout=60).returncode == 0


@given(place=st.floats(0, 1, exclude_max=True), is_cut=st.booleans())
def test_a_damaged_file_is_refused_or_opens_whole(model, saved, place, is_cut):
    data = bytearray(saved.read_bytes())
    at = int(place * len(data))
    data[at] ^= 0x55
    damaged = saved.with_name("damaged.keyless")
    damaged.write_bytes(data[:at] if is_cut else data)
    try:
        opened = kl.load(damaged)
    except kl.KeylessError as error:
        assert "damaged" in str(error)
    else:
        assert opened.query("y").to_dict() == model.query("y").to_dict()


def test_the_command_prints_tables_csv_and_json(model, saved, capsys):
    question = ["query", str(saved), "town", "--given", "spend>=20", "--by", "z"]
    expected = model.query("town", {"spend": ">=20"}, by="z")
    printed = {}
    for format in ("table", "csv", "json"):
        assert main([*question, "--format", format]) == 0
        printed[format] = capsys.readouterr().out
    assert printed["table"].strip() == repr(expected)
    assert json.loads(printed["json"])["rows"] == expected.to_polars().to_dicts()
    frame = pl.read_csv(io.StringIO(printed["csv"]))
    assert frame["estimate"].to_list() == pytest.approx(expected.to_polars()["estimate"].to_list())
    assert "'=1+1" in frame["town"]


def test_the_command_refuses_without_a_traceback(saved, tmp_path, capsys):
    assert main(["query", str(saved), "spent"]) == 1
    assert main(["query", str(tmp_path / "none.keyless"), "y"]) == 1
    errors = capsys.readouterr().err
    assert "Did you mean 'spend'" in errors and "No such file" in errors


def test_means_by_group_are_those_of_the_population_table():
    random = np.random.default_rng(1)
    group = random.integers(0, 8, 3000)
    spend = random.lognormal(3 + group / 8, 1 + group / 10) * (random.random(3000) < 0.8)
    rows = pl.DataFrame({"group": group, "spend": spend, "w": random.lognormal(size=3000)})
    model = kl.fit(kl.Table(rows, weight="w"))
    mean = (pl.col("spend") * pl.col("w")).sum() / pl.col("w").sum()
    # A sample that misses the largest values understates its spread, so the true one is a floor.
    centre, spread = 3 + pl.col("group") / 8, (1 + pl.col("group") / 10) ** 2
    variance = (2 * centre + spread).exp() * (0.8 * spread.exp() - 0.8**2)
    squares = (
        (pl.col("w") ** 2 * each).sum() for each in (variance, (pl.col("spend") - mean) ** 2)
    )
    error = pl.max_horizontal(*squares).sqrt() / pl.col("w").sum()
    table = rows.group_by("group").agg(mean=mean, error=error).sort("group")
    gaps = (figures(model.mean("spend", by="group")) - table["mean"]) / table["error"]
    assert gaps.abs().max() < 2
    wanted, allowed = rows.filter(pl.col("group") >= 5).select(mean=mean, error=error).row(0)
    assert figures(model.mean("spend", {"group": ">=5"})) == pytest.approx(wanted, abs=allowed)
    assert figures(model.mean("spend")) == pytest.approx(rows.select(mean).item(), rel=0.001)


def test_a_drawn_number_lies_in_its_drawn_band():
    income = np.random.default_rng(0).lognormal(10, 0.6, 4000).round()
    labels, edges = np.array(["(0,13]", "(13,27]", "(27,41]", "(41,Inf]"]), [13e3, 27e3, 41e3]
    rows = pl.DataFrame({"income": income, "band": labels[np.searchsorted(edges, income)]})
    drawn = kl.fit(rows).sample(5000)
    agrees = labels[np.searchsorted(edges, drawn["income"])] == drawn["band"].to_numpy()
    assert np.mean(agrees) > 0.998
