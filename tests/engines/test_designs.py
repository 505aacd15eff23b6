"""Strata and replicates give the same intervals from every engine, though those merge rows."""

import numpy as np
import polars as pl
import pytest

import keyless as kl

RANDOM = np.random.default_rng(0)
STRATUM, PSU = RANDOM.integers(0, [[4], [3]], (2, 600))
ROWS = pl.DataFrame(
    {
        "stratum": STRATUM,
        "psu": PSU,
        "w": RANDOM.integers(10, 40, 600),
        "y": np.where(RANDOM.random(600) < 0.1 + 0.15 * STRATUM + 0.1 * PSU, "u", "v"),
        **{f"r{h}{c}": np.where(h == STRATUM, 1.5 * (c != PSU), 1) for h, c in np.ndindex(4, 3)},
    }
)
DESIGNS = [
    {"strata": "stratum"},
    {"strata": "stratum", "cluster": "psu"},
    {"replicates": "r*", "replicate_method": "jackknife"},
]


def test_a_design_gives_the_same_interval(stored):
    for design in DESIGNS:
        options = {"weight": "w", "columns": ["y"], **design}
        found, expected = (
            kl.fit({"t": table}).query("y").to_dict()["ci_high"]
            for table in (stored(ROWS).replace(**options), kl.Table(ROWS, **options))
        )
        assert found == pytest.approx(expected, rel=1e-6)
