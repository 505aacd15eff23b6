"""Measure `match` against a scikit-learn hot deck and dense transport.

python benchmarks/matching.py nearest|constrained|stream [--rows N]
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import process_time

import numpy as np
import polars as pl
from measure import COMMAND, duration, print_table, process_cost

import keyless as kl

SHARED = [f"x{k}" for k in range(15)]


def people(count: int, seed: int, own: int = 0) -> pl.DataFrame:
    """Five amounts and ten categories that are shared, and own columns that follow three each."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    x = rng.normal(size=(15, count)) + 0.5 * rng.normal(size=count)
    columns = {n: np.exp(3 + x[k] / 2).round(1) for k, n in enumerate(SHARED[:5])}
    columns |= {n: np.digitize(x[k], [-0.7, 0, 0.7]) for k, n in enumerate(SHARED) if k >= 5}
    for k in range(own):
        y = fixed.normal(0, 0.6, 3) @ x[fixed.choice(15, 3)] + rng.normal(size=count)
        columns[f"y{k}"] = np.digitize(y, [-1, 0, 1]) if k % 5 else np.exp(y / 2).round(2)
    return pl.DataFrame(columns)


def standardised(rows: pl.DataFrame, donors: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    here, there = rows[SHARED].to_numpy(), donors[SHARED].to_numpy()
    return here / there.std(axis=0), there / there.std(axis=0)


def hot_deck(rows: pl.DataFrame, donors: pl.DataFrame) -> pl.DataFrame:
    from sklearn.neighbors import NearestNeighbors

    here, there = standardised(rows, donors)
    nearest = NearestNeighbors(n_neighbors=1).fit(there).kneighbors(here, return_distance=False)
    return rows.hstack(donors.drop(SHARED)[nearest[:, 0]])


def dense_transport(rows: pl.DataFrame, donors: pl.DataFrame) -> pl.DataFrame:
    import ot

    plan = ot.emd([], [], ot.dist(*standardised(rows, donors)), numItermax=2**62)
    return rows.hstack(donors.drop(SHARED)[plan.argmax(axis=1)])


def race(count: int, name: str, peer: Callable[..., pl.DataFrame], constrained: bool) -> None:
    """Print CPU time, and the error in the correlations between shared and matched columns."""
    truth, donors = people(count, 1, 10), people(count, 2, 10)
    rows = truth[SHARED]
    model = kl.fit({"rows": rows.head(5000), "donors": donors.head(5000)})
    methods = {"keyless": lambda *both: model.match(*both, constrained=constrained), name: peer}
    lines = []
    for label, method in methods.items():
        method(rows.head(500), donors.head(500))
        start = process_time()
        matched = method(rows, donors)[truth.columns]
        seconds = process_time() - start
        gaps = (matched.corr().to_numpy() - truth.corr().to_numpy())[:15, 15:]
        lines.append([label, duration(seconds, 2), f"{np.sqrt((gaps**2).mean()):.3f}"])
    print_table([f"{count:,} by {count:,}", "CPU time", "error in correlations"], lines)


def stream(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model, rows, donors, out = (
            Path(folder, name) for name in ("m.keyless", "r.parquet", "d.parquet", "out.parquet")
        )
        people(count, 1).write_parquet(rows)
        people(count // 10, 2, 485).write_parquet(donors)
        kl.fit({"rows": people(2000, 1), "donors": people(2000, 2, 45)}).save(model)
        cost = process_cost(COMMAND, "match", model, rows, donors, "-o", out)
    print(
        f"{count:,} recipients and {count // 10:,} donors of 500 columns, 60 in the model: {cost}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["nearest", "constrained", "stream"])
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    if args.what == "nearest":
        race(args.rows or 30_000, "scikit-learn hot deck", hot_deck, constrained=False)
    elif args.what == "constrained":
        race(args.rows or 10_000, "dense transport", dense_transport, constrained=True)
    else:
        stream(args.rows or 10**6)
