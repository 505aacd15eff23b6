import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prepare_cases import (
    column_of,
    frame,
    labels_by_row,
    meeting,
    notes_of,
    refusal,
    shares,
    values_of,
)

from keyless.io.source import Rounding
from keyless.options import Table
from keyless.prepare.pipeline import prepare

RNG = np.random.default_rng(0)
ROWS = 4000
AGES = RNG.integers(18, 90, ROWS)
SPEND = np.where(RNG.random(ROWS) < 0.3, 0, RNG.lognormal(4, 1.2, ROWS).round(2))
WEIGHTS = RNG.gamma(2, 1, ROWS)


def test_shared_numbers_get_fine_round_bins_and_own_ones_coarser():
    prepared = prepare([frame(age=AGES, spend=SPEND), frame(age=AGES[::-1])])
    age, spend = column_of(prepared, "age"), column_of(prepared, "spend")
    assert 12 <= age.size <= 20
    assert all(low % 5 == 0 for low, _ in age.spans[1:])
    assert 6 <= spend.size <= 11
    assert spend.labels[0] == "0"
    assert shares(prepared, "spend")["0"] == pytest.approx((SPEND == 0).mean())


def test_bin_means_are_those_of_the_population_table():
    other = frame(spend=SPEND * 1.3)
    people = Table(frame(spend=SPEND, w=WEIGHTS), weight="w")
    prepared = prepare({"other": other, "people": people}, population="people")
    spend, codes = column_of(prepared, "spend"), prepared.rows["people"][0]
    for level in np.unique(codes):
        inside = codes == level
        assert spend.means[level] == pytest.approx(
            np.average(SPEND[inside], weights=WEIGHTS[inside])
        )
    mean = np.average(spend.means[codes], weights=WEIGHTS)
    spread = np.average((spend.means[codes] - mean) ** 2 + spend.variances[codes], weights=WEIGHTS)
    assert spread == pytest.approx(np.cov(SPEND, aweights=WEIGHTS, ddof=0), rel=1e-3)


@given(st.integers(15, 95), st.floats(0, 2000))
def test_a_condition_may_cut_anywhere(age, spend):
    rows = FITTED.rows["table1"]
    share = meeting(column_of(FITTED, "age"), f">={age}")[rows[0]].mean()
    assert share == pytest.approx((age <= AGES).mean(), abs=1e-9)
    share = meeting(column_of(FITTED, "spend"), f">{spend:.3f}")[rows[1]].mean()
    assert share == pytest.approx((round(spend, 3) < SPEND).mean(), abs=0.005)


FITTED = prepare(frame(age=AGES, spend=SPEND))


def test_draws_have_the_shape_of_the_source_and_stay_in_their_bins():
    uniforms = np.random.default_rng(1).random(ROWS * 25)
    for position, source in enumerate([AGES, SPEND]):
        column, codes = (
            FITTED.codebook.columns[position],
            np.tile(FITTED.rows["table1"][position], 25),
        )
        drawn = values_of(column, codes, uniforms).to_numpy()
        assert drawn.dtype == source.dtype
        assert drawn.mean() == pytest.approx(source.mean(), rel=0.01)
        quantiles = [0.4, 0.5, 0.75, 0.9, 0.99]
        assert np.quantile(drawn, quantiles) == pytest.approx(
            np.quantile(source, quantiles), rel=0.05
        )
        lows, highs = np.array(column.spans).T
        assert ((lows[codes] <= drawn) & (drawn < highs[codes])).all()
        assert np.array_equal(drawn, drawn.round(2))
    assert values_of(column, np.array([-1], np.int16), uniforms[:1]).to_list() == [None]


@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=60),
    st.sampled_from([0, 1e-3, 1, 1e9]),
    st.sampled_from([None, 1, 4]),
)
def test_any_numbers_fall_in_the_level_that_holds_them(values, offset, bins):
    values = np.array(values) + offset
    prepared = prepare(frame(x=values), bins={"x": bins} if bins else None)
    column, codes = column_of(prepared, "x"), prepared.rows["table1"][0]
    assert codes.min() >= 0
    assert len(set(column.labels)) == column.size
    assert column.means[codes].mean() == pytest.approx(values.mean(), abs=1e-6 * abs(values).max())


def test_rounding_keeps_round_numbers_apart_from_their_neighbours():
    values = np.array(
        [0.2999, 0.3, 0.30001, 0.30002, 99_998, 99_999, 250_000, 250_001, 250_002, -0.3]
    )
    groups = Rounding().groups(values).tolist()
    assert [groups.index(group) for group in groups] == [0, 1, 2, 2, 4, 5, 6, 7, 7, 9]
    assert len(set(Rounding(apart=(250_002,)).groups(values))) == 9


def test_numbers_far_from_zero_and_long_codes_are_told_apart():
    latitude = 47.1 + np.random.default_rng(2).random(ROWS) / 50
    prepared = prepare(frame(latitude=latitude, plan=np.tile([100_101, 100_102, 900_000, 5], 1000)))
    assert max(shares(prepared, "latitude").values()) < 0.35
    assert column_of(prepared, "plan").labels == ("5", "100101", "100102", "900000")


def test_bins_as_a_number_as_edges_and_as_levels():
    table = frame(age=AGES)
    assert prepare(table, bins=5).codebook.sizes == (5,)
    assert prepare(table, bins={"Age": "levels"}).codebook.sizes == (72,)
    for edges in ([30, 65], [0, 30, 65, 200], np.array([-np.inf, 30, 65, np.inf])):
        assert column_of(prepare(table, bins={"age": edges}), "age").labels == (
            "18-29",
            "30-64",
            "65+",
        )


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        (0, "bins cannot be 0"),
        ("many", "bins cannot be"),
        ({"age": 2.5}, "bins cannot be"),
        ({"age": []}, "bins cannot be"),
        ({"age": ["young"]}, "edge 'young'"),
        ({"agee": 3}, "Did you mean 'age'"),
        ({"x": 3}, "holds labels"),
    ],
)
def test_bad_bins_are_refused(bins, message):
    assert message in refusal(frame(age=AGES[:4], x=list("abab")), bins=bins)


def test_the_cuts_of_rules_become_edges():
    prepared = prepare(frame(age=AGES, spend=SPEND), conditions=[{"age": "<23", "spend": ">77.7"}])
    assert set(meeting(column_of(prepared, "age"), "<23")) == {0, 1}
    assert set(meeting(column_of(prepared, "spend"), ">77.7")) == {0, 1}


def covered_labels(prepared, name, table, row):
    column, position = column_of(prepared, name), prepared.codebook.position(name)
    code = prepared.rows[table][position][row]
    if code < column.size:
        return [column.labels[code]]
    band = prepared.rows[table].bands[position][code - column.size]
    assert set(band) <= {0, 1}
    return [column.labels[level] for level in np.flatnonzero(band)]


@pytest.mark.parametrize(
    "bands",
    [
        ["18-32", "33-47", "48 or older"],
        ["[16,32]", "(32,47]", "(47,104]"],
        ["<33", "33 to <48", "48+"],
    ],
)
def test_bands_cover_exactly_the_bins_of_their_numbers(bands):
    band_of_row = np.digitize(AGES, [33, 48])
    prepared = prepare({"years": frame(age=AGES), "bands": frame(age=np.array(bands)[band_of_row])})
    assert column_of(prepared, "age").size >= 12
    by_row = np.array(labels_by_row(prepared, "age", "years"))
    for band in range(3):
        covered = covered_labels(prepared, "age", "bands", int(np.argmax(band_of_row == band)))
        assert np.array_equal(np.isin(by_row, covered), band_of_row == band)


def test_bands_meet_other_bands_without_coarsening_either():
    a = frame(income=["Under $20k", "$20k to < 40k", "$40k or more"])
    b = frame(income=["0-9999", "10000-29999", "more 29999"])
    prepared = prepare({"a": a, "b": b})
    labels = ["0-9999", "10000-19999", "20000-29999", "30000-39999", "40000+"]
    assert list(column_of(prepared, "income").labels) == labels
    assert [covered_labels(prepared, "income", "a", i) for i in range(3)] == [
        labels[:2],
        labels[2:4],
        labels[4:],
    ]
    assert [covered_labels(prepared, "income", "b", i) for i in range(3)] == [
        labels[:1],
        labels[1:3],
        labels[3:],
    ]


def test_a_top_code_among_numbers_is_a_band():
    small = prepare({"a": frame(size=["1", "2", "3+"] * 9), "b": frame(size=[1, 2, 3, 4, 5] * 9)})
    assert covered_labels(small, "size", "a", 0) == ["1"]
    assert covered_labels(small, "size", "a", 2) == list(column_of(small, "size").labels[2:])
    ages = prepare(frame(age=[str(age) if age < 85 else "85+" for age in AGES]))
    assert shares(ages, "age")["85+"] == pytest.approx((AGES >= 85).mean())
    assert "means are approximate" in notes_of(ages)
    worded = prepare(frame(age=[f"{age} years" if age < 85 else "85 or more" for age in AGES]))
    assert shares(worded, "age") == shares(ages, "age")


def test_words_among_numbers_are_levels_until_declared_missing(tmp_path):
    frame(pay=[f"{pay:,}" for pay in (SPEND * 90001).astype(int)] + ["Refused"]).write_csv(
        tmp_path / "pay.csv"
    )
    declared = prepare(Table(tmp_path / "pay.csv", missing={"pay": ["refused"]}))
    assert column_of(declared, "pay").numeric
    assert labels_by_row(declared, "pay")[-1] is None
    pay = pl.read_csv(tmp_path / "pay.csv").with_columns(x=1)
    assert "'Refused' among its numbers, which you can list" in notes_of(prepare(pay))
    kept = prepare(frame(age=[*map(str, AGES), "refused"]))
    assert column_of(kept, "age").labels[-1] == "refused"
    assert np.isnan(column_of(kept, "age").means[-1])
    assert "'refused' among its numbers" in notes_of(kept)


def test_recode_and_missing_take_ranges_and_large_codes():
    table = frame(pay=np.append(SPEND * 9000, [-1, -8, 999_998, 999_999]))
    recoded = prepare(
        Table(table, recode={"pay": {"<=0": "none", ">0": "some"}}, missing={"pay": "<0"})
    )
    assert labels_by_row(recoded, "pay") == [
        None if v < 0 else "some" if v else "none" for v in table["pay"]
    ]
    declared = prepare(Table(table, missing={"pay": [999_999]}))
    assert [label is None for label in labels_by_row(declared, "pay")[-2:]] == [False, True]


def test_the_ranges_of_a_recode_meet_and_a_gap_is_never_coded():
    years = frame(age=AGES + 0.5)
    meeting = prepare(Table(years, recode={"age": {"18-29": "young", "30+": "older"}}))
    assert shares(meeting, "age")["young"] == pytest.approx((AGES < 30).mean())
    close = frame(pay=np.arange(1_000_001, 9_000_000, 1000))
    gap = {"<2001000": "low", ">2003000": "high"}
    assert "leave no gaps" in refusal(Table(close, recode={"pay": gap}))


def test_tables_that_agree_on_bands_keep_their_labels():
    tables = [frame(age=["18-29", "30-69"]), frame(age=["18-29", "30-69", "70 or older"])]
    assert column_of(prepare(tables), "age").labels == ("18-29", "30-69", "70 or older")


def test_float32_values_mean_what_they_show():
    column = column_of(prepare(frame(x=pl.Series([0.1, 0.2], dtype=pl.Float32))), "x")
    assert column.labels == ("0.1", "0.2")
    assert meeting(column, "<=0.1").tolist() == [1, 0]
