"""A known population, skewed samples of it, and raking written out by hand."""

import numpy as np
import polars as pl

import keyless as kl

BANDS = ["18-34", "35-54", "55+"]


def everyone(size=60_000, seed=0):
    random = np.random.default_rng(seed)
    age, male = random.integers(18, 80, size), random.random(size) < 0.7
    zone = random.choice(3, size, p=[0.5, 0.3, 0.2])
    degree = random.random(size) < 0.25 + 0.15 * zone - 0.003 * (age - 45)
    odds = -1 + 1.2 * male - 1.1 * degree + 0.025 * (age - 45) + 0.3 * zone
    return pl.DataFrame(
        {
            "age": age,
            "band": np.array(BANDS)[np.searchsorted([35, 55], age, "right")],
            "sex": np.where(male, "male", "female"),
            "zone": np.array(["east", "north", "south"])[zone],
            "degree": np.where(degree, "yes", "no"),
            "vote": np.where(random.random(size) < 1 / (1 + np.exp(-odds)), "red", "blue"),
            "pay": np.exp(3 + 0.4 * degree + 0.2 * zone + random.normal(0, 0.5, size)).round(2),
        }
    )


PEOPLE = everyone()


def skewed(size, *columns, seed=1, lean=1.0):
    """Draw a sample with too many women, graduates, southerners and young people."""
    tilt = PEOPLE.select(
        0.7 * (pl.col("sex") == "female")
        + 0.8 * (pl.col("degree") == "yes")
        + 0.5 * (pl.col("zone") == "south")
        - 0.012 * pl.col("age")
    ).to_series()
    odds = np.exp(lean * tilt.to_numpy())
    drawn = np.random.default_rng(seed).choice(len(PEOPLE), size, p=odds / odds.sum())
    return PEOPLE[drawn].select(columns)


def counts(*columns):
    return PEOPLE.group_by(columns).len("people").sort(columns)


def census(*columns, **options):
    return kl.Table(counts(*columns), count="people", **options)


def shares(rows, *columns, weight=None):
    mass = pl.len() if weight is None else pl.col(weight).sum()
    found = rows.group_by(columns).agg(mass.alias("mass")).sort(columns)["mass"].to_numpy()
    return found / found.sum()


def estimates(answer):
    return answer.to_polars()["estimate"].to_numpy()


def raked(rows, groups, start=None):
    weights, tables = np.ones(len(rows)) if start is None else start, []
    for group in groups:
        found = rows.join(counts(*group).with_row_index(), on=group, maintain_order="left")
        tables.append((found["index"].to_numpy(), found["people"].to_numpy()))
    for cells, people in tables * 100:
        weights = weights * people / np.bincount(cells, weights)[cells]
    return weights
