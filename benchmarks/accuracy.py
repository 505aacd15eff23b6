"""Score keyless and its baselines on real tables whose cross-table truth is known.

Each table is cut into two samples that share only the shared columns. Every left-by-right table
is estimated, and compared by total variation, in percent:

  error    with the whole table
  link     with the association that the shared columns really carry

`ranges` scores the likely range on joint shares, conditional shares and means, and `bridges`
adds a third sample that holds every column.
"""

import argparse
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import accuracy_baselines as baselines
import numpy as np
import polars as pl
from accuracy_baselines import Pairs, Samples, association
from real_tables import RealTable, as_labels, level_numbers, real_tables, sample_size

import keyless as kl


def split(table: RealTable, rows: pl.DataFrame) -> Samples:
    size, sizes = sample_size(rows), {name: rows[name].n_unique() for name in rows.columns}
    left, right = rows[:size, table.shared + table.left], rows[size : 2 * size]
    return Samples(left, right[table.shared + table.right], rows[2 * size :], table.shared, sizes)


def fitted(samples: Samples, bridge: int = 0, **options) -> kl.Model:
    tables = {"left": samples.left, "right": samples.right, "bridge": samples.unused[:bridge]}
    return kl.fit({name: as_labels(rows) for name, rows in tables.items() if len(rows)}, **options)


def estimates(samples: Samples, model: kl.Model) -> Pairs:
    found = {}
    for pair in samples.pairs:
        answer = model.query(pair, uncertainty=False).to_polars()
        found[pair] = np.zeros([samples.sizes[name] for name in pair])
        levels = (answer[name].str.slice(1).cast(int) for name in pair)
        found[pair][tuple(levels)] = answer["estimate"]
    return found


def distance(found: Pairs, wanted: Pairs) -> float:
    return 50 * np.mean([np.abs(found[pair] - wanted[pair]).sum() for pair in wanted])


def truth(samples: Samples, rows: pl.DataFrame) -> Pairs:
    return {
        (y, z): samples.indicators(rows, y).T @ samples.indicators(rows, z) / len(rows)
        for y, z in samples.pairs
    }


def methods(table: RealTable, seed: int) -> Iterator[dict]:
    rows = level_numbers(table.complete(seed), table.numeric)
    samples = split(table, rows)
    found = {
        "keyless": estimates(samples, fitted(samples)),
        "published": estimates(samples, fitted(samples, method="lrbn")),
        "independence": baselines.independence(samples),
        "hot deck": baselines.hot_deck(samples),
        "exact cells": baselines.exact_cells(samples),
    } | ({"LightGBM": baselines.lightgbm(samples)} if find_spec("lightgbm") else {})
    whole = truth(samples, rows)
    carried = {pair: association(joint) for pair, joint in baselines.carried(samples).items()}
    for method, tables in found.items():
        links = {pair: association(joint) for pair, joint in tables.items()}
        yield {"method": method, "error": distance(tables, whole), "link": distance(links, carried)}


def bridges(table: RealTable, seed: int) -> Iterator[dict]:
    rows = level_numbers(table.complete(seed), table.numeric)
    samples = split(table, rows)
    for count in (0, 100, 500):
        error = distance(estimates(samples, fitted(samples, count)), truth(samples, rows))
        yield {"method": f"{count} rows" if count else "keyless", "error": error}


def ranges(table: RealTable, seed: int) -> Iterator[dict]:
    """Shares are scored on level numbers, and means on the numbers as they are."""
    raw = table.complete(seed)
    rows = level_numbers(raw, table.numeric)
    samples, labels = split(table, rows), as_labels(rows)
    model = fitted(samples)
    scored = {"joint": [], "conditional": [], "mean": []}
    for y, z in samples.pairs:
        cells = labels.group_by(y, z).agg(truth=pl.len() / len(rows))
        cells = cells.with_columns(group=pl.col("truth").sum().over(z), share=pl.col("truth"))
        joint = model.query([y, z]).to_polars().join(cells, [y, z], "left").fill_null(0)
        scored["joint"].append(joint.filter(pl.max_horizontal("truth", "estimate") > 0.005))
        within = model.query(y, by=z).to_polars().join(cells, [y, z]).filter(pl.col("group") > 0.02)
        scored["conditional"].append(within.with_columns(pl.col("truth") / pl.col("group")))
    for numbers, groups in ((table.left, table.right), (table.right, table.left)):
        numbers = [name for name in numbers if name in table.numeric]
        mixed = labels.with_columns(raw[name] for name in numbers)
        parts = split(table, mixed)
        model = kl.fit({"left": parts.left, "right": parts.right})
        for y, z in ((y, z) for y in numbers for z in groups):
            means = mixed.group_by(z).agg(truth=pl.col(y).mean(), group=pl.len() / len(rows))
            answer = model.mean(y, by=z).to_polars().join(means, z).filter(pl.col("group") > 0.02)
            scored["mean"].append(answer.with_columns(pl.selectors.float() / mixed[y].std()))
    for kind, frames in scored.items():
        if frames:
            yield {"method": kind} | _coverage(pl.concat(frames, how="diagonal_relaxed"))


def _coverage(cells: pl.DataFrame) -> dict[str, float]:
    def holds(name: str) -> pl.Expr:
        return pl.col("truth").is_between(f"{name}_low", f"{name}_high").mean()

    def width(name: str) -> pl.Expr:
        return (pl.col(f"{name}_high") - pl.col(f"{name}_low")).mean()

    return cells.select(
        ci=holds("ci"), likely=holds("likely"), width=width("likely") / width("bound")
    ).row(0, named=True)


def report(job: str, scores: pl.DataFrame) -> None:
    scores = scores.group_by("table", "method", maintain_order=True).mean()
    figures = scores.drop("table", "method").columns
    for figure in figures:
        print(figure, scores.pivot("method", index="table", values=figure), sep="\n")
    if job == "ranges":
        summary = [pl.col(figures).mean(), pl.col("likely").min().alias("worst table")]
    else:
        own = scores.filter(method="keyless").drop("method")
        scores = scores.join(own, "table", suffix="_own", maintain_order="left")
        ratios = {name: pl.col(f"{name}_own") / pl.col(name) for name in figures}
        if job == "bridges":
            ratios = {name: 1 / ratio for name, ratio in ratios.items()}
        summary = [ratio.log().mean().exp().alias(name) for name, ratio in ratios.items()]
        summary.append(ratios["error"].max().alias("worst table"))
        print("keyless over each:" if job == "methods" else "each over no bridge:")
    print(scores.group_by("method", maintain_order=True).agg(summary))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (methods, ranges, bridges)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="real tables, with an index.json")
    parser.add_argument("job", nargs="?", choices=jobs, default="methods")
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    measured = [
        {"table": table.name} | row
        for table in real_tables(arguments.folder)
        for seed in range(arguments.seeds)
        for row in jobs[arguments.job](table, seed)
    ]
    with pl.Config(tbl_rows=-1, tbl_cols=-1, float_precision=3, tbl_formatting="MARKDOWN"):
        report(arguments.job, pl.DataFrame(measured))
