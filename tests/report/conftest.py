import os
import shutil

import numpy as np
import polars as pl
import pytest

import keyless as kl

_FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync
"""


@pytest.fixture(scope="session")
def hostile():
    """A model in which every name and label tries to be markup or mathematics."""
    random = np.random.default_rng(0)
    labels = ["$\\frac{$", "$20k to $40k", "</script><img src=x onerror=alert(1)>", "=1+1, {{ 7 }}"]
    x, other = random.integers(3, size=(2, 2000))
    left = pl.DataFrame(
        {
            "x": x,
            "<b>pay</b>": np.array(labels)[x + random.integers(2, size=2000)],
            "id": [f"row {number}" for number in range(2000)],
        }
    )
    right = pl.DataFrame({"X1": other + 10, "spend": random.normal(other * 10, 5), "w": 1 + x})
    recode = {"x": {10: 0, 11: 1, 12: 2}}
    tables = {
        "_$a$": left,
        '"><svg onload=alert(2)>': kl.Table(right, weight="w", rename={"X1": "x"}, recode=recode),
    }
    return kl.fit(tables, population="_$a$")


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium. Without it tests skip, or fail if KEYLESS_TEST_BROWSER=required."""
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        stop = pytest.fail if os.environ.get("KEYLESS_TEST_BROWSER") == "required" else pytest.skip
        stop("chromium and chromedriver are not on PATH")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in _FLAGS.split() + ["--no-sandbox"] * is_root:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened
