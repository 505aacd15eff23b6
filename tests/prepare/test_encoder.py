import pickle

import numpy as np
import polars as pl
import pytest
from prepare_cases import frame, meeting, reopened, values_of

from keyless.codebook import Codebook, Column
from keyless.errors import KeylessError
from keyless.io.frames import schema_fields
from keyless.options import Table
from keyless.prepare.encode import encoder
from keyless.prepare.pipeline import prepare

RNG = np.random.default_rng(0)
AGES = RNG.integers(18, 90, 600)
SHOP = frame(
    age=AGES, sex=RNG.choice(["f", "m"], 600), spend=RNG.gamma(2, 9, 600), grade=AGES % 2 + 1
)
CENSUS = frame(
    Years=np.array(["18-30", "30-50", "50+"])[np.digitize(AGES, [30, 50])],
    G=RNG.choice([1, 2, 9], 600),
    grade=AGES % 2,
    job=RNG.choice(["a", "b"], 600),
)
PREPARED = prepare(
    {
        "shop": SHOP,
        "census": Table(
            CENSUS,
            rename={"Years": "age", "G": "sex"},
            recode={"sex": {1: "m", 2: "f"}, "grade": {0: 1, 1: 2}},
            missing={"sex": [9]},
        ),
    }
)
CODEBOOK = reopened(PREPARED.codebook)


def encoder_for(codebook, rows, unknown="refuse", **options):
    return encoder(codebook, Table(rows, **options), schema_fields(rows.schema), unknown)


def coded(rows, **options):
    encoded = encoder_for(CODEBOOK, rows, **options)(rows)
    return {CODEBOOK.names[c]: encoded[c].tolist() for c in encoded.columns}


@pytest.mark.parametrize(("name", "rows"), [("shop", SHOP), ("census", CENSUS)])
def test_a_table_is_coded_as_it_was_in_the_fit_in_any_batches(name, rows):
    encode = pickle.loads(pickle.dumps(encoder_for(CODEBOOK, rows)))
    batches, fitted = [encode(batch) for batch in rows.iter_slices(97)], PREPARED.rows[name]
    assert encode.columns == fitted.columns
    assert np.array_equal(np.hstack([batch.codes for batch in batches]), fitted.codes)
    assert all(np.array_equal(batches[-1].bands[c], bands) for c, bands in fitted.bands.items())


def test_drawn_values_are_coded_back_to_their_levels():
    for position, column in enumerate(CODEBOOK.columns):
        codes = np.arange(column.size, dtype=np.int16).repeat(20)
        rows = values_of(column, codes, RNG.random(len(codes))).to_frame()
        plain = encoder_for(Codebook(CODEBOOK.columns), rows)
        assert np.array_equal(plain(rows)[position], codes)


def test_an_unknown_label_is_refused_with_its_count_or_taken_as_missing():
    rows = frame(sex=["F ", "x", "x", None])
    with pytest.raises(KeylessError, match=r"'sex'.*'x' in 2 rows"):
        coded(rows)
    with pytest.raises(KeylessError, match="'x' in 6 rows"):
        encoder_for(CODEBOOK, rows).check([rows] * 3)
    assert coded(rows, unknown="missing") == {"sex": [0, -1, -1, -1]}
    with pytest.raises(KeylessError, match="unknown cannot be 'skip'"):
        coded(rows, unknown="skip")


def test_numbers_may_come_as_text_beyond_the_range_or_as_new_bands():
    last = CODEBOOK.columns[0].size - 1
    assert (
        coded(frame(AGE=["5", "1,200", None]))
        == coded(frame(age=[5, 1200, None]))
        == {"age": [0, last, -1]}
    )
    rows = frame(age=["33-47"])
    encoded = encoder_for(CODEBOOK, rows)(rows)
    band = encoded.bands[0][encoded[0][0] - last - 1]
    assert band == pytest.approx(meeting(CODEBOOK.columns[0], "33-47"))
    with pytest.raises(KeylessError, match="holds dates"):
        coded(frame(age=pl.Series([1]).cast(pl.Date)))


def test_a_code_that_tables_used_differently_is_refused_until_recoded():
    rows = frame(grade=[1])
    with pytest.raises(KeylessError, match="meant different things"):
        coded(rows)
    assert coded(frame(grade=[0, 2])) == {"grade": [0, 1]}
    assert encoder_for(CODEBOOK, rows, recode={"grade": {1: 2}})(rows).codes.tolist() == [[1]]


def test_a_plain_codebook_and_ignored_columns():
    codebook = Codebook([Column("b", ("1", "2")), Column("a", ("True", "False"))])
    rows = frame(a=[False], b=[2.0], other=["kept out"])
    encode = encoder_for(codebook, rows)
    assert encode(rows).codes.tolist() == [[1], [1]]
    assert encode.without([0]).names == {1: "a"}
    assert len(encode(rows.clear())) == 0
