import math
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prepare_cases import as_saved, column_of, frame, meeting, reopened, values_of

from keyless.codebook import Codebook, Column
from keyless.codebook.spans import just_above, parse_bands, parse_condition, parse_span, span_text
from keyless.errors import KeylessError
from keyless.prepare.pipeline import prepare

INF = math.inf


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("18-29", [18, 29], [17.9, 29.1]),
        ("18 \N{EN DASH} 29 years", [18, 29], [17, 30]),
        ("Aged 25 to 34", [25, 34], [24, 35]),
        ("70 or older", [70, 120], [69.9]),
        ("85 years and over", [85], [84]),
        ("$20k to < 40k", [20000, 39999.5], [19999, 40000]),
        ("20-40k", [20000, 40000], [20, 40001]),
        ("$10,000 - $14,999", [10000, 14999], [9999, 15000]),
        ("(34,44]", [34.1, 44], [34, 44.1]),
        ("(100,200]", [101, 200], [100, 201]),
        ("[0,10)", [0, 9.99], [-1, 10]),
        ("(-Inf,0]", [-1e9, 0], [1e-9]),
        ("(1e+03,2e+03]", [1001, 2000], [1000]),
        ("150000+", [150000], [149999]),
        ("Under $20k", [0, 19999], [20000]),
        ("more 99999", [100000], [99999]),
        ("\N{GREATER-THAN OR EQUAL TO}1.5m", [1.5e6], [1.4e6]),
        (">=30 and <40", [30, 39.9], [29, 40]),
        (">30,<=40", [31, 40], [30, 41]),
        ("-10 to -5", [-10, -5], [-11, -4]),
        ("==3", [3], [3.001, 2.999]),
    ],
)
def test_a_written_range_holds_what_it_says(text, inside, outside):
    low, high = parse_condition(text)
    assert all(low <= value < high for value in inside)
    assert not any(low <= value < high for value in outside)


@pytest.mark.parametrize("text", ["male", "9 - 11th Grade", "2 months late", "2019-20", "v1", ""])
def test_other_labels_are_not_ranges(text):
    assert parse_span(text) is None


@given(st.integers(-999, 999), st.integers(1, 999), st.booleans(), st.booleans())
def test_a_span_reads_back_from_its_label(start, width, open_low, closed_high):
    low, high = start / 4, (start + width) / 4
    span = (just_above(low) if open_low else low, just_above(high) if closed_high else high)
    for written in (span, (-INF, span[1]), (span[0], INF)):
        assert parse_span(span_text(written, integral=False)) == written


def test_neighbouring_bands_meet():
    assert parse_bands(["30-39", "18-29", "40+", "Refused"]) == {
        "18-29": (18, 30),
        "30-39": (30, 40),
        "40+": (40, INF),
    }
    assert parse_bands(["0-10", "10-20"])["0-10"] == (0, 10)
    assert parse_bands(["0", "0-10"])["0-10"][0] > 0
    assert parse_bands(["1-5", "3-8"]) == parse_bands(["1", "2"]) == {}


def test_a_misspelt_label_or_column_gets_a_suggestion():
    codebook = Codebook([Column("Marital status", ("wed",)), Column("sex", ("female", "male"))])
    assert codebook.position("marital_status") == 0
    assert meeting(codebook.columns[1], " MALE").tolist() == [0, 1]
    with pytest.raises(KeylessError, match=r"'sex'.*'femal'.*Did you mean 'female'"):
        meeting(codebook.columns[1], "femal")
    with pytest.raises(KeylessError, match="Did you mean 'sex'"):
        codebook.position("sez")


def test_lists_exclusions_and_order():
    size = Column("size", ("S", "M", "L"), ordered=True)
    assert meeting(size, ["S", "L"]).tolist() == [1, 0, 1]
    assert meeting(size, ["!=S", "!=L"]).tolist() == [0, 1, 0]
    assert meeting(size, ">=M").tolist() == [0, 1, 1]
    assert meeting(size, "<M").tolist() == [1, 0, 0]
    with pytest.raises(KeylessError, match="no known order"):
        meeting(Column("colour", ("red", "blue")), ">red")
    with pytest.raises(KeylessError, match="empty list"):
        meeting(size, [])
    with pytest.raises(KeylessError, match="has no mean"):
        _ = size.means


def test_a_code_is_a_label_and_never_a_position_even_after_saving():
    fitted = prepare(frame(x=[3, 1, 2, 1])).codebook
    stored = reopened(fitted)
    assert as_saved(stored) == as_saved(fitted)
    for column in (fitted.columns[0], stored.columns[0]):
        for one in (1, 1.0, "1", np.int8(1)):
            assert meeting(column, one).tolist() == [1, 0, 0]
        assert meeting(column, ">=2").tolist() == [0, 1, 1]
        assert column.means.tolist() == [1, 2, 3]
        with pytest.raises(KeylessError, match="no level 0"):
            meeting(column, 0)


def test_bands_take_numeric_conditions():
    age = column_of(prepare(frame(age=["70 or older", "18-29", "30-69", "Refused"])), "age")
    assert age.labels == ("18-29", "30-69", "70 or older", "Refused")
    assert age.ordered
    assert meeting(age, ">=30").tolist() == [0, 1, 1, 0]
    assert meeting(age, ">=60").tolist() == [0, 0.25, 1, 0]
    assert meeting(age, ">29").tolist() == [0, 1, 1, 0]
    with pytest.raises(KeylessError, match="inside the open band"):
        meeting(age, ">=80")


def test_two_limits_mean_the_range_between_them_unless_they_face_apart():
    ages = np.arange(900) % 90
    prepared = prepare(frame(age=ages))
    age, codes = column_of(prepared, "age"), prepared.rows["table1"][0]
    assert meeting(age, [">=33", "<42"])[codes].mean() == pytest.approx(9 / 90)
    assert meeting(age, [">=65", "<18"])[codes].mean() == pytest.approx(43 / 90)
    assert meeting(age, [30, 40])[codes].mean() == pytest.approx(2 / 90)
    with pytest.raises(KeylessError, match="two values or a range"):
        meeting(age, (30, 40))
    size = Column("size", ("S", "M", "L"), ordered=True)
    assert meeting(size, [">S", "<L"]).tolist() == [0, 1, 0]
    assert meeting(size, ["<M", ">M"]).tolist() == [1, 0, 1]


def test_a_value_that_no_row_has_is_rare_but_one_beyond_all_rows_is_impossible():
    spend = column_of(prepare(frame(spend=np.random.default_rng(0).gamma(2, 9, 500))), "spend")
    assert np.count_nonzero(meeting(spend, 12.3456)) == 1
    assert not meeting(spend, ">=9999").any()
    with pytest.raises(KeylessError, match="Give a value or a range"):
        meeting(spend, "lots")


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime("ns"), pl.String])
def test_dates_are_binned_at_round_dates_and_take_conditions(kind):
    days = pl.date_range(date(2018, 1, 1), date(2021, 12, 31), eager=True)
    prepared = prepare(frame(day=days.cast(kind)))
    day, codes = column_of(prepared, "day"), prepared.rows["table1"][0]
    assert all(label[:10].endswith("-01") for label in day.labels[1:])
    share = meeting(day, ">=2020-05-17")[codes].mean()
    assert share == pytest.approx((days >= date(2020, 5, 17)).mean(), abs=0.002)
    drawn = values_of(day, codes, np.random.default_rng(0).random(len(codes)))
    assert drawn.dtype == pl.Date
    assert days.min() <= drawn.min() < drawn.max() <= days.max()


def test_times_within_one_day_are_binned():
    times = pl.Series(np.datetime64("2024-03-01T00:00:00", "ms") + np.arange(0, 86_400_000, 41_000))
    prepared = prepare(frame(at=times))
    at, codes = column_of(prepared, "at"), prepared.rows["table1"][0]
    assert at.size >= 4
    assert meeting(at, "<2024-03-01 07:30")[codes].mean() == pytest.approx(7.5 / 24, abs=0.01)
    assert meeting(at, "2024-03-01").min() == pytest.approx(1)
    assert values_of(at, codes, np.full(len(codes), 0.5)).dt.date().unique().to_list() == [
        date(2024, 3, 1)
    ]
