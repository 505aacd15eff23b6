"""Whole columns of text become numbers or dates, or stay text."""

from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyless.io.files import read_file, type_text, typed

DAY = date(2024, 1, 31)


def values(cells):
    return type_text(pl.DataFrame({"x": cells})).frame.collect()["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "NA", "", None, "."], [1, -2, None, None, None, None]),
        (["9007199254740993"], [9007199254740993]),
        (["1", "2.5", "1E3", ".5", "NaN"], [1.0, 2.5, 1000.0, 0.5, None]),
        ([" 1", "2 "], [1, 2]),
        ([" 1.5", "2 "], [1.5, 2.0]),
        (["1,5", "-2"], [1.5, -2.0]),
        (["1,234.5", "12", "1,23,456"], [1234.5, 12.0, 123456.0]),
        (["1.234,5", "0,125", "1,5E-03"], [1234.5, 0.125, 0.0015]),
        (["1\u202f234,5", "1\xa0000"], [1234.5, 1000.0]),
        (["1'234", "\u22125", "\uff11\uff12"], [1234, -5, 12]),
        (["$1,200.50", "-$3", "($4.00)", "7"], [1200.5, -3.0, -4.0, 7.0]),
        (["12,5 €", "3 €"], [12.5, 3.0]),
        (["EUR 5", "6 EUR"], [5, 6]),
        (["12.5%", "3 %"], [12.5, 3.0]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["2024-01-31", "n/a"], [DAY, None]),
        (["2024-01-31 00:00:00"], [DAY]),
        (["2024/1/31"], [DAY]),
        (["31/01/2024", "01/02/2024"], [DAY, date(2024, 2, 1)]),
        (["1/31/24", "1/2/55"], [DAY, date(1955, 1, 2)]),
        (["01.02.2024"], [date(2024, 2, 1)]),
        (["31 Jan 2024", "31-JAN-24", "31jan2024", "31 January 2024"], [DAY] * 4),
        (["Jan 31, 2024", "Sept. 1, 2024"], [DAY, date(2024, 9, 1)]),
        (["1/31/2024 12:05 AM"], [datetime(2024, 1, 31, 0, 5)]),
        (["1/31/2024 1:05 pm"], [datetime(2024, 1, 31, 13, 5)]),
        (["2024-01-31T13:05:09.5+01:00"], [datetime(2024, 1, 31, 13, 5, 9, 500_000)]),
        ([" a ", " ", "None", "NA"], ["a", None, "None", "NA"]),
    ],
)
def test_spellings(cells, expected):
    found = values(cells)
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "98765"],
        ["1.5", "007"],
        ["12345678901234567890", "1"],
        ["18-29", "30-44"],
        ["79", "80+"],
        ["$5", "€5"],
        ["1,5", "2.5"],
        ["(1)", "(2)"],
        ["2A", "3A"],
        ["1.2.3", "1.2.10"],
        ["2024-02-30"],
        ["31/01/2024", "01/31/2024"],
        ["None", "None"],
    ],
)
def test_codes_and_labels_stay_text(cells):
    assert values(cells) == cells


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;y\n1.234;a\n", "'1.234' could be 1.234 or 1234"),
        ("x;y\n1,234;a\n", "'1,234' could be 1.234 or 1234"),
        ("x,y\n01/02/2024,a\n", "could be 2024-02-01 or 2024-01-02"),
        ("x,y\n01/02/2024,31 Jan 2024\n", "could be 2024-02-01 or 2024-01-02"),
        ('x,y\n1.234,"2,5"\n', "could be"),
        ("x;y\n1.234;2,5\n", 1234),
        ("x;y\n1.234;2.5\n", 1.234),
        ("x,y\n1.234,a\n", 1.234),
        ('x,y\n"1,234",a\n', 1234),
        ('x,y\n"1,234","2,5"\n', 1.234),
        ("x,y\n01/02/2024,12/31/2024\n", date(2024, 1, 2)),
        ("x,y\n01/01/2024,a\n", date(2024, 1, 1)),
    ],
)
def test_two_readings_are_settled_by_the_file_or_reported(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text)
    table = read_file(tmp_path / "a.csv")
    value = table.frame.collect()["x"][0]
    if isinstance(expected, str):
        assert list(table.ambiguous) == ["x"]
        assert expected in table.ambiguous["x"]
        assert isinstance(value, str)
    else:
        assert (value, table.ambiguous) == (expected, {})


def test_a_late_spelling_is_tested_on_the_earlier_rows(monkeypatch):
    monkeypatch.setattr(typed, "_BATCH_CELLS", 1)
    rows = pl.DataFrame({"x": ["1"] * 20 + ["2.5"] + ["1.234"] * 3000 + ["1,5"]})
    assert type_text(rows.lazy()).frame.collect().equals(rows)


def test_only_the_named_text_columns_are_typed():
    rows = pl.DataFrame({"a": ["1"], "b": ["2"], "c": [3.0]})
    assert type_text(rows, ["a", "c"]).frame.collect().row(0) == (1, "2", 3.0)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_grouped_numbers_come_back(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert values(cells) == [cent / 100 for cent in cents]


@given(
    st.lists(st.dates(date(1900, 1, 1), date(2099, 1, 1))),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y-%m-%d", "%d %b %Y", "%B %d, %Y"]),
)
def test_formatted_dates_come_back(days, style):
    assert values([day.strftime(style) for day in [*days, DAY]]) == [*days, DAY]
