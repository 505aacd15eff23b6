"""Tables that are hard to carry into an engine, and comparisons with the same table in memory."""

import os
from datetime import date, datetime, timedelta
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest

from keyless.learn.collapse import distinct
from keyless.prepare.pipeline import prepare

QUOTED = 'say "it\'s" `x`; -- %s {a} ${b}.c'
LABELS = ["x'); --", 'a "b"', "back\\slash\\", "${env:HOME} {0} %s ?", "Zürich\nline", "$1, NULL"]


def require(*modules, program=True):
    absent = [name for name in modules if not find_spec(name)] + ["its server"] * (not program)
    if absent:
        stop = pytest.fail if os.environ.get("KEYLESS_TEST_ENGINES") == "required" else pytest.skip
        stop(f"this engine lacks {', '.join(absent)}: see docs/scale.md")


def awkward(n=3000):
    random = np.random.default_rng(1)
    kind = random.integers(0, len(LABELS), n)
    age = random.integers(10, 90, n)
    spend = np.exp(random.normal(kind / 3, 1)) - 1

    def holed(values, share=0.04):
        return pl.Series(values).set(pl.Series(random.random(n) < share), None)

    return pl.DataFrame(
        {
            "id": np.arange(n) + 2**60,
            QUOTED: holed([LABELS[k] for k in kind]),
            "age": holed(np.where(random.random(n) < 0.03, 120, age)),
            "spend": holed(np.select([age == 20, age == 21], [np.nan, np.inf], spend)),
            "ratio": pl.Series((kind + random.integers(0, 3, n)) / 10, dtype=pl.Float32),
            "select": holed(random.random(n) < age / 100),
            "town": [f"t'{t}" for t in random.integers(0, 60, n)],
            "joined": [date(2020, 1, 1) + timedelta(int(d)) for d in random.integers(0, 900, n)],
            "seen": [
                datetime(2024, 3, 1) + timedelta(0, int(s)) for s in random.integers(0, 9e6, n)
            ],
            "w't": random.gamma(2, size=n) * (random.random(n) < 0.97),
            "n": random.integers(0, 4, n),
            "psu": random.integers(0, 40, n),
            "rep1": random.gamma(2, size=n),
            "rep2": random.gamma(2, size=n),
        }
    )


def chain(n, columns=8, seed=0, strength=0.6):
    """Each column repeats the one before it, or else is any of four levels."""
    random = np.random.default_rng(seed)
    values = [random.integers(0, 4, n)]
    for _ in range(columns - 1):
        values.append(np.where(random.random(n) < strength, values[-1], random.integers(0, 4, n)))
    return pl.DataFrame({f"c{place}": column for place, column in enumerate(values)})


def assert_same_rows(table, reference, **options):
    ours, theirs = (prepare({"t": t}, **options) for t in (table, reference))
    for a, b in zip(ours.codebook.columns, theirs.codebook.columns, strict=True):
        assert (a.name, a.labels, a.ordered) == (b.name, b.labels, b.ordered)
        if a.numeric:
            np.testing.assert_allclose(a.means, b.means, rtol=1e-9, atol=1e-12)
    a, b = (distinct(rows) for rows in (ours.rows["t"], theirs.rows["t"]))
    np.testing.assert_array_equal(a.codes, b.codes)
    assert a.values.keys() == b.values.keys()
    for column, values in a.values.items():
        np.testing.assert_array_equal(values, b.values[column])
    for part in ("weights", "squares", "counts"):
        np.testing.assert_allclose(getattr(a, part), getattr(b, part), rtol=1e-9)


def assert_same_answers(model, reference):
    assert model.edges == reference.edges
    assert model.notes == reference.notes
    for first, second in zip(model.columns, model.columns[1:], strict=False):
        ours, theirs = (m.query(first, by=second).to_polars() for m in (model, reference))
        figures = pl.selectors.float()
        assert ours.drop(figures).equals(theirs.drop(figures))
        np.testing.assert_allclose(ours.select(figures), theirs.select(figures), rtol=0, atol=1e-9)
