"""A customer file and a census with a known truth, and the model of them."""

from functools import cache

import numpy as np
import polars as pl

import keyless as kl


def people(count, seed):
    rng = np.random.default_rng(seed)
    age, female = rng.integers(18, 80, count), rng.random(count) < 0.5
    income = np.round(rng.lognormal(9.5 + age / 100, 0.7)) * (rng.random(count) > 0.2)
    return pl.DataFrame(
        {
            "id": np.arange(count) + 10**6,
            "age": age,
            "sex": np.where(female, "female", "male"),
            "purchase": np.where(rng.random(count) < 0.2 + 0.5 * female, "books", "games"),
            "education": np.where(rng.random(count) < 0.7 - age / 200, "degree", "school"),
            "income": income.astype(int),
        }
    )


CENSUS = people(4000, 0).select("age", "sex", "education", "income")
CUSTOMERS = people(2000, 1).select(
    "id", "age", "purchase", GENDER=pl.col("sex").replace_strict({"male": 1, "female": 2})
)


@cache
def model():
    customers = kl.Table(
        CUSTOMERS, rename={"GENDER": "sex"}, recode={"sex": {1: "male", 2: "female"}}
    )
    return kl.fit({"customers": customers, "census": CENSUS}, population="census")


def shares(answer):
    frame = answer.to_polars()
    return dict(zip(frame[:, 0], frame["estimate"], strict=True))
