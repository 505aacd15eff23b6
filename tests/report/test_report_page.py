"""The report, as a file and in a browser."""

import json
from itertools import permutations

import numpy as np
import polars as pl
import pytest

import keyless as kl
from keyless.cli import main
from keyless.report.data import pairs

_READ_PICKER = """
    return [...document.querySelectorAll("#answer .row")].map((row) =>
        [".label", ".value", ".span"].map((name) => row.querySelector(name).textContent)
            .concat(row.querySelector(".track").title));
"""


@pytest.fixture(scope="module")
def page(hostile, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    hostile.report(path, title="<i>Title</i>")
    return path


def pick(browser, target, by):
    from selenium.webdriver.support.select import Select

    for name, column in (("target", target), ("by", by)):
        Select(browser.find_element("id", name)).select_by_visible_text(column)
    return browser.execute_script(_READ_PICKER)


def test_the_page_is_quiet_and_offline(browser, page):
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(page.as_uri())
    assert browser.execute_script(_READ_PICKER)
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    asked = {e["params"]["request"]["url"] for e in events if e["method"].endswith("WillBeSent")}
    assert asked - {"data:,"} == {page.as_uri()}
    assert browser.get_log("browser") == []


def test_the_picker_shows_what_query_answers(browser, page, hostile):
    browser.get(page.as_uri())
    for target, by in permutations(hostile.columns, 2):
        answer = hostile.query(target, by=by)
        expected = answer.to_polars().iter_rows(named=True)
        for (label, value, span, tip), row in zip(pick(browser, target, by), expected, strict=True):
            assert (label, value) == (row[target], f"{row['estimate']:.1%}")
            assert span == f"{row['likely_low']:.1%} to {row['likely_high']:.1%}"
            bounds = f"bounds: {row['bound_low']:.1%} to {row['bound_high']:.1%}"
            assert (bounds in tip) == (answer.basis == "linked")
    browser.find_element("id", "swap").click()
    assert f"Shares of {by} by {target}" in browser.find_element("id", "answer").text
    assert pick(browser, "x", "x") == []
    assert browser.get_log("browser") == []


def test_hostile_labels_stay_text(browser, page, hostile):
    browser.get(page.as_uri())
    pick(browser, "<b>pay</b>", "x")
    text = browser.find_element("tag name", "body").text
    for words in ("<i>Title</i>", '"><svg onload=alert(2)>', *hostile.levels("<b>pay</b>")):
        assert words in text
    assert browser.find_elements("css selector", "img, [onload], [onerror], h1 i") == []


def test_the_page_fits_a_phone(browser, page):
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get(page.as_uri())
    width = browser.execute_script("return document.documentElement.scrollWidth")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width == 360


def test_the_page_tells_what_was_done(page, hostile):
    text = page.read_text(encoding="utf-8")
    for words in (
        "You should not conclude", "<b>X1</b> was renamed x", "10 → 0", "<b>id</b> was left out",
        "<b>spend</b>: ", "weighted by w", "Mean spend runs from", f"keyless {kl.__version__}",
        hostile.validate().remarks[0],
    ):  # fmt: skip
        assert words in text
    assert "row 17" not in text


def survey(seed, own):
    random = np.random.default_rng(seed)
    trait = random.normal(size=3000)
    names = [f"shared{i}" for i in range(5)] + [f"{own}{i}" for i in range(2)]
    cuts = [-1.2, -0.4, 0.4, 1.2]
    return pl.DataFrame({n: np.searchsorted(cuts, trait + random.normal(size=3000)) for n in names})


def test_columns_past_the_limits_are_named(hostile, tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "_MOST_LEVELS_IN_ALL", 8)
    hostile.report(tmp_path / "page.html")
    assert "it leaves out spend." in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_models_that_are_not_fusions(browser, hostile, tmp_path):
    hostile.to_bif(tmp_path / "m.bif")
    kl.read_bif(tmp_path / "m.bif").report(tmp_path / "bif.html")
    browser.get((tmp_path / "bif.html").as_uri())
    assert {span for _, _, span, _ in pick(browser, "x", "spend")} == {""}
    kl.fit({"t": survey(0, "y")[:, :1]}).report(tmp_path / "one.html")
    browser.get((tmp_path / "one.html").as_uri())
    assert "statistical matching" not in browser.page_source
    assert browser.get_log("browser") == []


def test_the_command_writes_beside_the_model_and_never_over_it(hostile, tmp_path, capsys):
    model = str(tmp_path / "shop.keyless")
    hostile.save(model)
    assert main(["report", model]) == 0
    assert (tmp_path / "shop.html").read_bytes().startswith(b"<!doctype html>")
    assert main(["report", model, "-o", model]) == 1
    assert "end its name in .html" in capsys.readouterr().err
    assert kl.load(model).columns == hostile.columns
