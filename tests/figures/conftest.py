import numpy as np
import polars as pl
import pytest

import keyless as kl


def households(count, seed):
    """Income and spending go together only through region and sex."""
    random = np.random.default_rng(seed)
    region, sex = random.choice(3, count, p=[0.5, 0.3, 0.2]), random.integers(0, 2, count)
    income = random.lognormal(7 + 0.3 * region + 0.2 * sex, 0.5).round()
    return pl.DataFrame(
        {
            "region": np.array(["north", "south", "west"])[region],
            "sex": np.array(["f", "m"])[sex],
            "income": income,
            "rent": (0.2 * income * random.lognormal(0, 0.4, count)).round(),
            "rating": random.binomial(4, 0.4 + 0.1 * region) + 1,
            "spend": random.gamma(4, 20 + 10 * region).round(2),
            "buyer": np.where(random.random(count) < 0.15 + 0.25 * region, "yes", "no"),
            "w": np.where(sex == 0, 300.0, 100.0),
        }
    )


@pytest.fixture(scope="session")
def people():
    return households(4000, 0)


@pytest.fixture(scope="session")
def everyone():
    return households(400_000, 2)


@pytest.fixture(scope="session", params=[{}, {"bins": 16}], ids=["numbers", "bins"])
def model(request, people):
    """Weighted `people` hold income, rent and rating; a panel holds spend and buyer."""
    tables = {
        "survey": kl.Table(people.drop("spend", "buyer"), weight="w"),
        "panel": households(3000, 1).select("region", "sex", "spend", "buyer"),
    }
    return kl.fit(tables, population="survey", **request.param)
