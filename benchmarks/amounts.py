"""Fuse real amounts onto people whose true amounts are known, against microimpute if installed.

    python benchmarks/amounts.py FOLDER [--tables NAME ...]

FOLDER holds NAME.parquet for each table, and an index.json that gives its `shared` and `fused`
columns and, in SQL, the `relations` that its rows keep. microimpute needs Python 3.12.
"""

import argparse
import json
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from time import process_time

import numpy as np
import polars as pl
from measure import print_table, setting

import keyless as kl

COPIES = 6
Method = Callable[[pl.DataFrame, pl.DataFrame], list[pl.DataFrame]]


def by_keyless(donors: pl.DataFrame, recipients: pl.DataFrame) -> list[pl.DataFrame]:
    model = kl.fit({"donors": donors, "recipients": recipients}, population="recipients")
    return model.fuse(recipients, copies=COPIES, seed=1).partition_by("copy", include_key=False)


def by_microimpute(donors: pl.DataFrame, recipients: pl.DataFrame) -> list[pl.DataFrame]:
    from microimpute import QRF

    wanted = [name for name in donors.columns if name not in recipients.columns]
    forest = QRF(log_level="ERROR").fit(donors.to_pandas(), recipients.columns, wanted)
    drawn = (pl.from_pandas(forest.predict(recipients.to_pandas())) for _ in range(COPIES))
    return [recipients.hstack(copy.select(wanted)) for copy in drawn]


def as_numbers(rows: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    return rows.select(pl.col(names).cast(pl.Float64))


def relative_crps(truth: np.ndarray, draws: np.ndarray) -> float:
    """The ranked probability score of (copies, rows) draws, over that of the margin alone."""

    def half_mean_difference(values: np.ndarray) -> float:
        count = len(values)
        ranks = 2 * np.arange(count) + 1 - count
        return float(np.mean(ranks @ np.sort(values, axis=0)) / (count * (count - 1)))

    error = np.abs(draws - truth).mean() - half_mean_difference(draws)
    return float(error / half_mean_difference(truth))


def measured(rows: pl.DataFrame, spec: dict, method: Method) -> list[float]:
    """Return the CPU seconds, the score, and the percentage of rows that break a relation."""
    size = len(rows) // 4
    donors, real = rows[:size], rows[2 * size : 3 * size]
    start = process_time()
    copies = method(donors, real.select(spec["shared"]))
    seconds = process_time() - start
    scores = [
        relative_crps(
            real[name].to_numpy(), np.array([as_numbers(c, [name])[name] for c in copies])
        )
        for name in spec["fused"]
        if rows[name].n_unique() > 50
    ]
    numeric = [name for name, kind in rows.schema.items() if kind.is_numeric()]
    is_kept = pl.all_horizontal(True, *map(pl.sql_expr, spec["relations"]))
    kept = as_numbers(pl.concat(copies), numeric).select(is_kept.mean()).item()
    return [seconds, float(np.mean(scores)), 100 * (1 - kept)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+")
    args = parser.parse_args()
    index = json.loads((args.folder / "index.json").read_text())
    tables = {n: pl.read_parquet(args.folder / f"{n}.parquet") for n in args.tables or index}
    methods: dict[str, Method] = {"keyless": by_keyless}
    if find_spec("microimpute"):
        methods["microimpute"] = by_microimpute
    print(setting("polars", *list(methods)[1:]))
    figures = {}
    for label, method in methods.items():
        # The first call imports and compiles.
        measured(next(iter(tables.values()))[:1200], index[next(iter(tables))], method)
        figures[label] = np.array([measured(rows, index[n], method) for n, rows in tables.items()])
    print_table(
        ["table", "method", "CPU s", "score", "broken %"],
        (
            [name, label, *(f"{value:.3f}" for value in np.vstack([found, found.mean(0)])[place])]
            for place, name in enumerate([*tables, "mean"])
            for label, found in figures.items()
        ),
    )
    if len(figures) > 1:
        ours, theirs = (found[:, 0].sum() for found in figures.values())
        print(f"\nmicroimpute takes {theirs / ours:.1f} times as long.")


if __name__ == "__main__":
    main()
