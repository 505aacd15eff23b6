import json
import zipfile
from itertools import pairwise

import fastexcel
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keyless as kl
from keyless.cli import main
from keyless.query.figures.profile import holm


def test_a_profile_has_the_shares_and_counts_of_separate_questions(model):
    segment = {"buyer": "yes", "spend": ">=80"}
    profile = model.profile(segment, groups={"income": 3, "rent": 2})
    frame = profile.to_polars()
    assert set(frame["column"]) == set(model.columns) - set(segment)
    assert frame["index"].round(4).is_sorted(descending=True)
    regions = frame.filter(column="region").sort("level")
    inside, overall = (model.query("region", g).to_polars()["estimate"] for g in (segment, None))
    assert regions["index"].to_numpy() == pytest.approx((100 * inside / overall).to_numpy())
    counts = model.count(segment, by="region").to_polars()["estimate"].to_numpy()
    assert regions["people"].to_numpy() == pytest.approx(counts, rel=0.01)
    assert regions["clear"].all() and not frame.filter(column="sex")["clear"].any()
    assert dict(frame.select("column", "basis").unique().rows())["income"] == "linked"
    assert len(profile.plot(most=5).axes[0].get_yticklabels()) == 5


def test_an_index_has_the_standard_error_of_a_ratio_of_overlapping_shares(model, people):
    found = model.profile({"region": "north"}, columns="rating").to_polars().filter(level="3")
    w = people["w"].to_numpy() / people["w"].sum()
    north, three = (people["region"] == "north").to_numpy(), (people["rating"] == 3).to_numpy()
    logs = north * three / (w @ (north * three)) - north / (w @ north) - three / (w @ three) + 1
    width = (found["ci_high"] - found["ci_low"]).item()
    assert width / found["index"].item() == pytest.approx(
        2 * 1.96 * np.sqrt(w**2 @ logs**2), rel=0.07
    )


@given(st.lists(st.floats(0, 0.2), min_size=1, max_size=8))
def test_holms_findings_are_those_of_closed_testing(p_values):
    """A finding holds if Bonferroni's test rejects every set that it is in."""
    sets = [
        [i for i in range(len(p_values)) if bits >> i & 1] for bits in range(1, 2 ** len(p_values))
    ]
    expected = [
        all(min(p_values[j] for j in held) * len(held) <= 0.05 for held in sets if i in held)
        for i in range(len(p_values))
    ]
    assert holm(np.array(p_values), 0.05).tolist() == expected


def lines_of(path, sheet):
    """Each labelled line's cells, and those under them, where a figure has its letters."""
    rows = fastexcel.read_excel(path).load_sheet(sheet, header_row=None, dtypes="string")
    return {row[0]: (row[1:], below[1:]) for row, below in pairwise(rows.to_polars().rows())}


def markup(path, part):
    with zipfile.ZipFile(path) as book:
        return book.read(f"xl/{part}.xml").decode()


def test_a_book_has_the_figures_of_queries_with_letters_and_linked_marks(model, tmp_path):
    path = tmp_path / "book.xlsx"
    model.tabulate(["buyer", "income"], by=["region", "sex"], path=path)
    assert fastexcel.read_excel(path).sheet_names == ["Contents", "1 buyer", "2 income"]
    assert "location=\"'1 buyer'!A1\"" in markup(path, "worksheets/sheet1")
    cells, letters = lines_of(path, 1)["yes"]
    answers = (model.query("buyer", by=by).to_polars() for by in (None, "region", "sex"))
    expected = pl.concat(answer.filter(buyer="yes")["estimate"] for answer in answers)
    assert list(map(float, cells)) == pytest.approx(expected.to_list())
    assert letters == (None, None, "A", "A B", None, None)
    assert "<i/>" not in markup(path, "styles")
    model.tabulate("income", by=["buyer", "income"], groups={"income": 2}, path=path)
    lines = lines_of(path, 1)
    assert lines["Basis"][0][:3] == ("observed", "linked", "linked")
    assert "<i/>" in markup(path, "styles")
    means = model.mean("income", by="buyer").to_polars()["estimate"].to_list()
    assert list(map(float, lines["Mean"][0][1:3])) == pytest.approx(means)


def test_a_books_labels_stay_text_and_thin_groups_are_not_tested(tmp_path):
    labels, name, path = ["=1+1", "007", "<r>x</r>", "{=A1}"], "a/b: 'c'", tmp_path / "book.xlsx"
    rows = pl.DataFrame({name: labels * 50 + ["007"] * 20, "g": ["big"] * 200 + ["@few"] * 20})
    kl.fit(rows).tabulate(name, by="g", path=path, title="=A1")
    assert not any("<f" in markup(path, f"worksheets/sheet{number}") for number in (1, 2))
    lines = lines_of(path, 1)
    assert set(labels) <= {label.strip() for label in lines if label}
    assert not any(lines["007"][1])
    assert "A thin base" in markup(path, "sharedStrings")
    with pytest.raises(kl.OptionError, match=r"\.xlsx"):
        kl.fit(rows).tabulate("g", path=tmp_path / "book.csv")


def test_the_command_gives_what_the_library_does(model, tmp_path, capsys):
    model.save(saved := str(tmp_path / "m.keyless"))
    boxes = {"rating": {"top": [4, 5], "low": "<3"}}
    for flags, answer in (
        ("sex --count --population-size 50", model.with_population_size(50).count(by="sex")),
        (
            "rent --total --by income --groups income=4",
            model.total("rent", by="income", groups={"income": 4}),
        ),
        ("income --groups income=900,", model.query("income", groups={"income": [900]})),
        (
            "rating --groups rating:top=4,5 --groups rating:low=<3",
            model.query("rating", groups=boxes),
        ),
        ("rent --quantile 0.2 --quantile 0.8", model.quantile("rent", [0.2, 0.8])),
        (
            "rent income --ratio --by sex --difference f m --level 0.9",
            model.ratio("rent", "income", by="sex", level=0.9).difference("f", "m"),
        ),
    ):
        written = tmp_path / "answer.parquet"
        assert main(["query", saved, *flags.split(), "--rows", "-o", str(written)]) == 0
        assert pl.read_parquet(written).equals(answer.to_polars(rows=True))
    assert main(["profile", saved, "buyer=yes", "--column", "region", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"][0]["level"] == "west"
    assert main(["tabulate", saved, "--by", "sex", "-o", str(tmp_path / "book.xlsx")]) == 0
    assert len(fastexcel.read_excel(tmp_path / "book.xlsx").sheet_names) == len(model.columns)
    assert main(["query", saved, "rent", "--mean", "--total"]) == 1
