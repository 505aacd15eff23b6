"""Score keyless and its baselines on real tables whose cross-table truth is known.

Each table is cut into two samples that share only the shared columns. Every left-by-right table
is estimated, and compared by total variation, in percent:

  error    with the whole table
  link     with the association that the shared columns really carry

`ranges` scores the likely range on joint shares, conditional shares and means. `bridges` adds a
third sample that holds every column, `factors` assumes what a factor model suggests, and `copies`
scores intervals pooled from fused copies. Any of them runs in each of these modes, on the tables
that suit it:
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import accuracy_baselines as baselines
import numpy as np
import polars as pl
from accuracy_baselines import WEIGHT, Pairs, association
from accuracy_modes import MODES, Trial
from real_tables import MOST_SAMPLED, real_tables
from scipy import stats

import keyless as kl

# Enough that the draws' own noise is about a tenth of that of a sample of 4,000 rows.
_DRAWS = 400_000


def estimates(trial: Trial, **options) -> Pairs:
    """Fit keyless and ask for each pair. With raw numbers, count its draws instead."""
    model, samples, found = trial.fit(**options), trial.samples, {}
    draws = model.sample(_DRAWS).with_columns(estimate=1 / _DRAWS) if trial.raw else None
    for pair in samples.pairs:
        cells = model.query(pair, uncertainty=False).to_polars() if draws is None else draws
        found[pair] = np.zeros([samples.sizes[name] for name in pair])
        levels = tuple(trial.levels_of(cells[name]) for name in pair)
        np.add.at(found[pair], levels, cells["estimate"].to_numpy())
    return found


def distance(found: Pairs, wanted: Pairs) -> float:
    return 50 * np.mean([np.abs(found[pair] - wanted[pair]).sum() for pair in wanted])


def methods(trial: Trial) -> Iterator[dict]:
    samples = trial.samples
    found = {
        "keyless": estimates(trial),
        "published": estimates(trial, method="lrbn"),
        "independence": baselines.independence(samples),
    }
    if trial.size <= MOST_SAMPLED:
        found["hot deck"] = baselines.hot_deck(samples)
    found["exact cells"] = baselines.exact_cells(samples)
    if find_spec("lightgbm"):
        found["LightGBM"] = baselines.lightgbm(samples)
    whole = samples.crossed(trial.rows, trial.rows)
    carried = {pair: association(joint) for pair, joint in baselines.carried(samples).items()}
    for method, tables in found.items():
        links = {pair: association(joint) for pair, joint in tables.items()}
        yield {"method": method, "error": distance(tables, whole), "link": distance(links, carried)}


def _joint_cells(trial: Trial, model: kl.Model) -> pl.DataFrame:
    """Stack every left-by-right table, with the truth beside each cell's figures."""
    found, labels = [], trial.written
    for y, z in trial.samples.pairs:
        truth = _answering(labels, y, z).group_by(y, z).agg(truth=pl.sum(WEIGHT))
        cells = model.query([y, z]).to_polars().join(truth, [y, z], "left").fill_null(0)
        found.append(cells.drop(y, z))
    return pl.concat(found)


def _against_default(trial: Trial, models: dict[str, kl.Model]) -> Iterator[dict]:
    for method, model in models.items():
        cells = _joint_cells(trial, model)
        error = 50 * (cells["estimate"] - cells["truth"]).abs().sum() / len(trial.samples.pairs)
        covered = _coverage(cells.filter(pl.max_horizontal("truth", "estimate") > 0.005))
        yield {"method": method, "error": error} | covered


def _by_level(trial: Trial) -> Trial:
    """Shares are scored on level numbers, so only shared numbers stay as they are."""
    return replace(trial, raw=[name for name in trial.raw if name in trial.table.shared])


def bridges(trial: Trial) -> Iterator[dict]:
    trial = _by_level(trial)
    bridged = {f"{count} rows": trial.fit(bridge=count) for count in (100, 300, 500, 1000)}
    yield from _against_default(trial, {"keyless": trial.fit()} | bridged)


def factors(trial: Trial) -> Iterator[dict]:
    model = (trial := _by_level(trial)).fit()
    yield from _against_default(trial, {"keyless": model, "factors": model.assume("factors")})


def copies(trial: Trial) -> Iterator[dict]:
    """Fuse ten copies onto the left sample, and pool each cell's share by Rubin's rules."""
    model, labels, count = (trial := _by_level(trial)).fit(), trial.written, 10
    rows = labels[: trial.size, [*trial.table.shared, *trial.table.left, WEIGHT]]
    size = rows[WEIGHT].sum() ** 2 / (rows[WEIGHT] ** 2).sum()
    for method, source in (("keyless", model), ("independent", model.assume("independent"))):
        fused = source.fuse(rows, copies=count, unknown="missing")
        fused, covered = fused.with_columns(pl.col(pl.Enum, pl.Categorical).cast(str)), []
        for y, z in trial.samples.pairs:
            truth = _answering(labels, y, z).group_by(y, z).agg(truth=pl.sum(WEIGHT))
            each = _answering(fused, y, z).group_by("copy", y, z).agg(pl.sum(WEIGHT) * count)
            cells = truth.join(each.pivot("copy", index=[y, z]), [y, z], "left").fill_null(0)
            cells = cells.filter(pl.col("truth") > 0.005)
            shares = cells.drop(y, z, "truth").to_numpy()
            within = (shares * (1 - shares)).mean(axis=1) / size
            between = (1 + 1 / count) * shares.var(axis=1, ddof=1) + 1e-30
            freedom = (count - 1) * (1 + within / between) ** 2
            margin = stats.t.ppf(0.975, freedom) * np.sqrt(within + between)
            covered += list(np.abs(shares.mean(axis=1) - cells["truth"].to_numpy()) <= margin)
        yield {"method": method, "covered": np.mean(covered)}


def ranges(trial: Trial) -> Iterator[dict]:
    """Shares are scored on level numbers, and means on the numbers as they are."""
    table, weight = trial.table, pl.col(WEIGHT)
    trial = _by_level(trial)
    model, labels = trial.fit(), trial.written
    scored = {"joint": [], "conditional": [], "mean": []}
    for y, z in trial.samples.pairs:
        cells = _answering(labels, y, z).group_by(y, z).agg(truth=weight.sum())
        cells = cells.with_columns(group=pl.col("truth").sum().over(z))
        joint = model.query([y, z]).to_polars().join(cells, [y, z], "left").fill_null(0)
        scored["joint"].append(joint.filter(pl.max_horizontal("truth", "estimate") > 0.005))
        within = model.query(y, by=z).to_polars().join(cells, [y, z]).filter(pl.col("group") > 0.02)
        scored["conditional"].append(within.with_columns(pl.col("truth") / pl.col("group")))
    for numbers, groups in ((table.left, table.right), (table.right, table.left)):
        numbers = [name for name in numbers if name in table.numeric]
        mixed = replace(trial, raw=[*trial.raw, *numbers])
        model, rows = mixed.fit(), mixed.written
        for y, z in ((y, z) for y in numbers for z in groups):
            mean = weight.dot(y) / weight.sum()
            means = _answering(rows, y, z).group_by(z).agg(truth=mean, group=weight.sum())
            answer = model.mean(y, by=z).to_polars().join(means, z).filter(pl.col("group") > 0.02)
            scored["mean"].append(answer.with_columns(pl.selectors.float() / rows[y].std()))
    for kind, frames in scored.items():
        if frames:
            yield {"method": kind} | _coverage(pl.concat(frames, how="diagonal_relaxed"))


def _answering(rows: pl.DataFrame, *names: str) -> pl.DataFrame:
    """The rows that answer some columns, with weights that sum to 1."""
    return rows.drop_nulls(names).with_columns(pl.col(WEIGHT) / pl.sum(WEIGHT))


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
    elif job == "copies":
        summary = [pl.mean("covered"), pl.min("covered").alias("worst table")]
    else:
        figures = [name for name in figures if name in ("error", "link")]
        own = scores.filter(method="keyless").drop("method")
        scores = scores.join(own, "table", suffix="_own", maintain_order="left")
        ratios = {name: pl.col(f"{name}_own") / pl.col(name) for name in figures}
        if job != "methods":
            ratios = {name: 1 / ratio for name, ratio in ratios.items()}
        summary = [ratio.log().mean().exp().alias(name) for name, ratio in ratios.items()]
        summary.append(ratios["error"].max().alias("worst table"))
        if job != "methods":
            summary += [pl.mean("likely", "width"), pl.min("likely").alias("least covered")]
        print("keyless over each:" if job == "methods" else "each over the default:")
    print(scores.group_by("method", maintain_order=True).agg(summary))


def main() -> None:
    jobs = {job.__name__: job for job in (methods, ranges, bridges, factors, copies)}
    modes = "".join(f"\n  {name:8} {mode.__doc__}" for name, mode in MODES.items())
    parser = argparse.ArgumentParser(
        description=__doc__ + modes, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="real tables, with an index.json")
    parser.add_argument("job", nargs="?", choices=jobs, default="methods")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["fifths"])
    parser.add_argument("--tables", nargs="+", metavar="NAME", help="by default, all of them")
    parser.add_argument("--seeds", type=int, default=2, help="how many splits of each table")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    tables = {table.name: table for table in real_tables(arguments.folder)}
    if unknown := set(arguments.tables or ()).difference(tables):
        parser.error(f"no table {', '.join(sorted(unknown))}; choose from {', '.join(tables)}")
    for mode in arguments.modes:
        measured = [
            {"table": name} | row
            for name in arguments.tables or tables
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds)
            if (trial := MODES[mode](tables[name], seed))
            for row in jobs[arguments.job](trial)
        ]
        print(f"\n# {mode}" if measured else f"\n# {mode}: none of these tables suits it")
        if measured:
            with pl.Config(tbl_rows=-1, tbl_cols=-1, float_precision=3, tbl_formatting="MARKDOWN"):
                report(arguments.job, pl.DataFrame(measured))


if __name__ == "__main__":
    main()
