import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prepare_cases import (
    as_saved,
    column_of,
    frame,
    labels_by_row,
    notes_of,
    refusal,
    repeated,
    shares,
)

from keyless.errors import KeylessError
from keyless.options import Table
from keyless.prepare.overview import overview, overview_text
from keyless.prepare.pipeline import prepare


def test_levels_are_aligned_by_label_not_position():
    a = frame(x=pl.Series(["f", "m"], dtype=pl.Enum(["f", "m"])))
    b = frame(x=pl.Series(["m", "f"], dtype=pl.Enum(["m", "f"])))
    prepared = prepare({"a": a, "b": b})
    assert labels_by_row(prepared, "x", "a") == ["f", "m"]
    assert labels_by_row(prepared, "x", "b") == ["m", "f"]


def test_names_and_labels_match_across_case_spacing_and_number_type():
    a = frame(**{"Job Grade": [1.0, 2.0], "sex": ["Male ", "never married"]})
    b = frame(job_grade=["1", "2"], SEX=["male", "NeverMarried"])
    prepared = prepare({"a": a, "b": b})
    assert prepared.codebook.names == ("Job Grade", "sex")
    assert prepared.codebook.sizes == (2, 2)
    assert np.array_equal(prepared.rows["a"].codes, prepared.rows["b"].codes)


def test_what_is_and_is_not_the_same_spelling():
    spelled = frame(x=["Z\u00fcrich", "Zu\u0308rich", "z\u00fcrich.", "1 1", "11", "A+", "A-"])
    assert column_of(prepare(spelled), "x").labels == ("11", "1 1", "A+", "A-", "Z\u00fcrich")
    assert len(prepare([frame(x=[1], q1_1=[1]), frame(x=[1], q11=[1])]).codebook.names) == 3
    tables = [frame(x=["X", "male"] * 50), frame(x=["female", "male"] * 50)]
    assert "{'female': '?'}" in refusal(tables)


def test_spellings_merged_in_one_table_are_noted_unless_levels_keeps_them_apart():
    genes = frame(gene=["AA", "Aa", "Aa", "aa"])
    assert "'AA', 'Aa', 'aa'" in notes_of(prepare(genes))
    apart = prepare(Table(genes, levels={"gene": ["aa", "Aa", "AA"]}))
    assert labels_by_row(apart, "gene") == genes["gene"].to_list()


def test_columns_that_differ_only_in_case_stay_apart_in_one_table():
    assert prepare(frame(x=["a", "b"], X=["c", "d"])).codebook.names == ("X", "x")


def test_different_codings_stop_with_the_recode_to_write():
    a, b = frame(x=["M", "F"] * 20), frame(x=[1, 2] * 20)
    message = refusal({"a": a, "b": b})
    assert "'a' has 'F', 'M'; 'b' has '1', '2'" in message
    assert "give table 'b' this recode" in message
    assert "recode={'x': {'1': '?', '2': '?'}}" in message
    assert "--recode 'b:x=1:?,2:?'" in message
    prepared = prepare({"a": a, "b": Table(b, recode={"x": {1: "M", 2: "F"}})})
    assert labels_by_row(prepared, "x", "b")[:2] == ["M", "F"]
    assert "{'F': 'female', 'M': 'male'}" in refusal([frame(x=["male", "female"]), a])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([0, 1] * 99, [1, 2] * 99),
        (["good", "Vgood"] * 99, ["good", "very good"] * 99),
        (list(range(18, 90)) * 3, ["young", "old"] * 99),
        (["18-29", "30-64", "65+"] * 66, [1, 2, 3] * 66),
        (list(range(20_000, 90_000, 100)), list(range(20, 90)) * 3),
        (list(range(20_000, 90_000, 100)), ["(0,20]", "(20,50]", "(50,Inf]"] * 9),
    ],
)
def test_codings_that_overlap_or_differ_in_kind_stop_too(first, second):
    assert "coded differently" in refusal([frame(x=first), frame(x=second)], population="pooled")


def test_a_rare_level_missed_by_chance_is_accepted_in_silence():
    a = frame(x=repeated({"u": 500, "v": 499, "rare": 1}))
    b = frame(x=repeated({"u": 500, "v": 498, "scarce": 2}))
    prepared = prepare([a, b])
    assert column_of(prepared, "x").size == 4
    assert not prepared.codebook.notes


def test_a_table_of_women_is_accepted_reported_and_needs_a_population():
    tables = {"all": frame(sex=["f", "m"] * 200), "women": frame(sex=["f"] * 400)}
    message = refusal(tables)
    assert "sex differs by 0.50" in message
    assert "'all', 'women', or to 'pooled'" in message
    prepared = prepare(tables, population="all")
    assert "'women': 'sex' is never 'm'" in notes_of(prepared)
    assert prepared.codebook.tables[1].differences == {"sex": 0.5}
    assert prepare(tables, population="pooled").codebook.population is None
    assert "Did you mean 'women'" in refusal(tables, population="woman")


def test_tables_that_cover_different_parts_can_say_so_with_levels():
    a, b = frame(region=["n", "s"] * 99), frame(region=["s", "w"] * 99)
    assert "list all the labels in levels" in refusal([a, b], population="pooled")
    listed = Table(a, levels={"region": ["n", "s", "w"]})
    assert prepare([listed, b], population="pooled").codebook.sizes == (3,)
    assert "levels do not list" in refusal(Table(a, levels={"region": ["n"]}))


@pytest.mark.parametrize("seed", range(8))
def test_a_small_sample_of_the_same_population_does_not_stop_the_fit(seed):
    rng = np.random.default_rng(seed)

    def sample(rows):
        return frame(**{f"x{i}": rng.integers(0, 2 + i, rows) for i in range(15)})

    assert prepare([sample(4000), sample(4000), sample(100)]).codebook.population is None


@pytest.mark.parametrize("rows", [2000, 20_000])
@pytest.mark.parametrize("kind", [pl.String, pl.Int64])
def test_a_shared_postcode_keeps_its_thousands_of_levels(rows, kind):
    rng = np.random.default_rng(1)
    tables = [frame(postcode=110_000 + 7 * rng.integers(0, 5000, rows)).cast(kind) for _ in "ab"]
    assert prepare(tables).codebook.sizes == (pl.concat(tables).n_unique(),)


def test_strings_of_digits_are_codes_under_any_name():
    table = frame(x=10_000 + 13 * (np.arange(3000) % 500))
    assert prepare(table.cast(pl.String)).codebook.sizes == (500,)
    assert prepare(table).codebook.sizes < (12,)


def test_leading_zeros_stay_and_are_given_back(tmp_path):
    (tmp_path / "a.csv").write_text("area\n01234\n56789\n")
    prepared = prepare([tmp_path / "a.csv", frame(area=[1234, 56789])])
    assert column_of(prepared, "area").labels == ("01234", "56789")
    assert labels_by_row(prepared, "area", "table2") == ["01234", "56789"]
    assert "padded with zeros" in notes_of(prepared)


def test_none_and_na_among_words_are_levels(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\nNone,1\nNA,1\nMost,1\n,1\n")
    assert labels_by_row(prepare(tmp_path / "a.csv"), "x") == ["None", "NA", "Most", None]


def test_spss_labels_repeated_labels_and_missing_codes(tmp_path):
    pyreadstat.write_sav(
        pd.DataFrame({"mood": [3.0, 1, 2, 99, 99], "trust": [1.0, 2, 3, 4, 1]}),
        tmp_path / "a.sav",
        variable_value_labels={
            "mood": {1: "sad", 2: "glad", 3: "glad", 4: "elated", 99: "refused"},
            "trust": {1: "none", 4: "full"},
        },
        missing_ranges={"mood": [99]},
    )
    prepared = prepare(tmp_path / "a.sav")
    assert column_of(prepared, "mood").labels == ("sad", "glad", "elated")
    assert labels_by_row(prepared, "mood") == ["glad", "sad", "glad", None, None]
    assert column_of(prepared, "trust").labels == ("none", "2", "3", "full")
    assert "codes carry the label 'glad'" in notes_of(prepared)
    assert "missing cells: mood 2" in overview_text(prepared.codebook)
    recoded = prepare(Table(tmp_path / "a.sav", recode={"mood": {1: "low", "glad": "high"}}))
    assert labels_by_row(recoded, "mood")[:3] == ["high", "low", "high"]


def test_declared_order_is_kept_and_other_labels_sort_naturally():
    order = ["low", "mid", "high"]
    held = pd.DataFrame({"x": pd.Categorical(["high", "low", None], order, ordered=True)})
    for source in (held, pa.Table.from_pandas(held)):
        prepared = prepare(source)
        assert column_of(prepared, "x").labels == tuple(order)
        assert column_of(prepared, "x").ordered
        assert labels_by_row(prepared, "x") == ["high", "low", None]
    plain = prepare(frame(x=["item 10", "Item 2", "apple"]))
    assert column_of(plain, "x").labels == ("apple", "Item 2", "item 10")


def test_a_constant_column_is_kept_and_an_empty_one_is_not():
    prepared = prepare(frame(x=["a", "b"], same=[7, 7], empty=[None, None], nested=[[1], [2]]))
    assert prepared.codebook.names == ("same", "x")
    with pytest.raises(KeylessError, match="not in the model: it has no values"):
        prepared.codebook.position("empty")
    assert "no column that a model can use" in refusal(frame(empty=[None, None]))


def test_ids_and_free_text_are_left_out_and_never_stored():
    n = np.arange(300)
    table = frame(
        x=n % 2,
        row=n + 1000,
        commune=[f"c{i}" for i in n],
        household_id=n // 2 * 7919,
        contact=[f"person{i}@example.org" for i in n],
        comment=["none" if i % 9 else f"secret remark number {i} here" for i in n],
    )
    prepared = prepare([table, table.select("x", "contact")])
    assert prepared.codebook.names == ("x",)
    assert "left out 'comment': it looks like free text" in notes_of(prepared)
    assert "'row': each looks like an id" in notes_of(prepared)
    stored = as_saved(prepared.codebook)[0]
    assert "example.org" not in stored
    assert "secret" not in stored
    assert "row" in prepare(table, bins={"row": 3}).codebook.names


def test_a_table_that_shares_nothing_is_refused_with_near_names():
    a, b = frame(sex=["f"], y=[1]), frame(Gender=["f"], z=[1])
    assert "rename={'sex': 'Gender'}" in refusal([a, b])
    assert "Use rename" in refusal([frame(p=[1]), frame(q=[1])])
    ids = frame(customer_id=range(50), y=[1] * 50)
    assert "'customer_id' is left out" in refusal([ids, ids.rename({"y": "z"})])


def test_a_name_that_answers_use_is_changed():
    prepared = prepare(frame(estimate=["a", "b"]))
    assert column_of(prepared, "estimate").name == "estimate_"
    assert "is called 'estimate_'" in notes_of(prepared)


def test_missing_cells_drop_no_row_and_can_be_a_level():
    table = frame(x=["a", None, " ", "b"], y=[1.0, float("nan"), 99, float("inf")])
    prepared = prepare(Table(table, missing={"y": 99}))
    assert prepared.rows["table1"].codes.tolist() == [[0, -1, -1, 1], [0, -1, -1, -1]]
    assert overview(prepared.codebook)["tables"][0]["missing"] == {"x": 2, "y": 3}
    kept = prepare(Table(table, keep_missing=["x"]))
    assert shares(kept, "x") == {"a": 0.25, "b": 0.25, "missing": 0.5}
    assert labels_by_row(prepare(Table(table, keep_missing=True)), "y")[1] == "missing"


def test_limits_are_refused():
    assert "limit is 2,000" in refusal(pl.DataFrame(np.zeros((1, 2001))))
    wide = frame(place=[f"p{i // 2}" for i in range(20_002)])
    assert "limit is 10,000" in refusal([wide, wide])
    huge = frame(text=pl.int_range(100_001, eager=True).cast(pl.String) + "x").with_columns(x=1)
    assert "too many different values" in notes_of(prepare(huge))


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "B", "b ", "c d", None]),
            st.one_of(st.none(), st.integers(-3, 60)),
            st.one_of(st.none(), st.floats(-1e6, 1e6, width=32)),
            st.integers(1, 9),
        ),
        min_size=1,
        max_size=80,
    ),
    st.randoms(),
)
def test_the_kind_and_order_of_a_frame_change_nothing(rows, random):
    schema = {"x": pl.String, "n": pl.Int64, "f": pl.Float64, "w": pl.Int64}
    table = pl.DataFrame([*rows, ("a", 1, 0.5, 1)], schema, orient="row")
    # Without as_is, a label followed by blanks may hold for the rows below it.
    expected = prepare(Table(table, weight="w", as_is=True))
    order = random.sample(range(table.height), table.height)
    shuffled = table[order].select(reversed(table.columns))
    others = [shuffled.lazy(), shuffled.to_pandas(), shuffled.to_arrow()]
    for source in [*others, shuffled.cast({"x": pl.Categorical})]:
        prepared = prepare(Table(source, weight="w", as_is=True))
        assert as_saved(prepared.codebook) == as_saved(expected.codebook)
        assert np.array_equal(
            prepared.rows["table1"].codes, expected.rows["table1"].codes[:, order]
        )


@pytest.mark.parametrize("levels", [3, 31, 40, 300])
@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_labels_that_first_occur_far_down_are_coded(levels, kind):
    values = ["first"] * 1000 + [None] + [f"late {i}" for i in range(levels)] * 2
    assert labels_by_row(prepare(frame(x=pl.Series(values, dtype=kind))), "x") == values
