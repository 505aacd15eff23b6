"""What identifies a person is left out, whatever it is called and however often it repeats."""

import zipfile
from itertools import product
from uuid import UUID

import numpy as np
import polars as pl
import pytest

import keyless as kl
from keyless.prepare.pipeline import prepare

RNG = np.random.default_rng(0)
WHO = RNG.integers(0, 400, 3000)
FIRST = ["Ngozi", "Mary", "Tadeusz", "José", "Wei", "Priya", "Oona", "Tom", "Yusuf", "Siobhán"]
LAST = [
    f"{a}{b}"
    for a, b in product(
        ["Ash", "Kor", "Bel", "Dun", "Fen"], ["ley", "by", "ton", "ski", "ard", "ova", "in", "et"]
    )
]
PAIRS = list(product(FIRST, LAST))
DIGITS = RNG.integers(10**6, 10**7, 400).tolist()
PRIVATE = {
    "email": [f"p{n}@example.org" for n in range(400)],
    "a few emails": ["none"] * 398 + ["ann@example.org", "Bo <bo@example.org>"],
    "phone": [f"+44 20 7{n}" for n in DIGITS],
    "local phone": [f"(212) {n // 10**4}-{n % 10**4:04}" for n in DIGITS],
    "mobile": [f"0791{n}" for n in DIGITS],
    "phone as a number": [44791 * 10**7 + n for n in DIGITS],
    "name": [f"{a} {b}" for a, b in PAIRS],
    "name reversed": [f"{b.upper()}, {a}" for a, b in PAIRS],
    "first name": [*FIRST, "Ann", "Bob", "Carl", "Dagny", "Eve", "Fred"],
    "street": [f"{n} {LAST[n % 40]} Road" for n in range(400)],
    "comment": [f"I saw the doctor about my knee {n} times" for n in range(400)],
    "serial": [f"C-{n:05}" for n in range(400)],
    "running number": range(700_000, 700_400),
    "uuid": [str(UUID(bytes=RNG.bytes(16))) for _ in range(400)],
}
PUBLIC = {
    "towns": [f"{a} {b}" for a, b in product(["East", "Upper", "Great", "St Mary"], LAST)],
    "products": [f"{a} {b}" for a, b in product(["Red", "Big", "Old"], LAST)],
    "skus": [f"SKU-{n:04}" for n in range(200)],
    "occupations": [f"Makers and repairers of {n} and related goods" for n in LAST],
    "postcodes": [f"{n:05}" for n in range(1000, 1300)],
    "long postcodes": [f"0{n}-1234" for n in range(1000, 1300)],
    "british postcodes": [f"AB{n % 20} {n // 20}CD" for n in range(200)],
    "areas": [f"E0100{n:04}" for n in range(200)],
    "diagnoses": [f"{letter}{n}" for letter, n in product("EFIJ", range(100, 130))],
    "candidates": ["Mary Ashley", "Tom Korby", "Wei Belton"],
    "bands": [f"{n}000-{n}999" for n in range(10, 40)],
}


def orders(name, values):
    return pl.DataFrame({name: pl.Series(values)[WHO % len(values)], "ill": WHO % 3})


def is_kept(source):
    return len(prepare(source).codebook.names) == 2


@pytest.mark.parametrize("kind", PRIVATE)
def test_private_values_are_left_out_under_any_name(kind):
    assert not is_kept(orders("v7", PRIVATE[kind]))


@pytest.mark.parametrize("kind", PUBLIC)
def test_places_products_and_classifications_stay(kind):
    assert is_kept(orders("v7", PUBLIC[kind]))


@pytest.mark.parametrize("name", ["customer_id", "PatientNo", "subject", "pid"])
def test_a_repeated_person_number_is_left_out(name):
    assert not is_kept(orders(name, range(400)))


@pytest.mark.parametrize("name", ["hours_on_phone", "km_branch", "phone_bill"])
def test_an_amount_is_a_number_whatever_its_name_ends_in(name):
    codebook = prepare(orders(name, range(300))).codebook
    assert codebook.columns[codebook.position(name)].binned


@pytest.mark.parametrize(("name", "count"), [("product_id", 400), ("cohort_id", 40), ("zip", 400)])
def test_numbered_places_products_and_groups_stay(name, count):
    assert is_kept(orders(name, range(10_000, 10_000 + count)))


def test_listing_the_levels_keeps_a_column():
    names = PRIVATE["name"][::20]
    assert not is_kept(orders("rep", names))
    assert is_kept(kl.Table(orders("rep", names), levels={"rep": names}))


def test_nothing_private_leaves_the_fit_but_fuse_carries_it(tmp_path):
    rows = orders("a", PRIVATE["email"]).with_columns(
        b=orders("b", PRIVATE["name"])["b"].cast(pl.Categorical), sex=WHO % 2
    )
    model = kl.fit({"orders": rows, "calls": rows.select("a", "sex", calls=WHO % 5)})
    model.save(tmp_path / "m.keyless")
    model.report(tmp_path / "r.html")
    with zipfile.ZipFile(tmp_path / "m.keyless") as saved:
        shown = str([*map(saved.read, saved.namelist())])
    shown += f"{model} {model.notes} {model.sample(50).rows()} {(tmp_path / 'r.html').read_text()}"
    assert "example.org" not in shown and not any(name in shown for name in PRIVATE["name"])
    assert model.fuse(rows)[rows.columns].equals(rows)


def test_running_numbers_that_two_tables_share_stay_as_their_link():
    rows = pl.DataFrame({"x": [f"v{i % 200:03}" for i in range(4000)], "y": ["u", "v"] * 2000})
    assert "x" in prepare({"a": rows, "b": rows.rename({"y": "z"})}).codebook.names
