"""Correcting skewed samples of real tables, against raking; and weights, against peers.

    python benchmarks/population.py accuracy FOLDER [--draws 20]
    python benchmarks/population.py areas CPS_FILE [--draws 10]
    python benchmarks/population.py survey
    python benchmarks/population.py speed [--peers PYTHON]

`survey` needs R with its package survey. `speed` needs a Python with balance and ipfn.
"""

import argparse
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import polars as pl
from real_tables import real_tables

import keyless as kl

TABLES = ("adult", "acs_gov", "atus", "anes2020", "nhanes")
MARGINS = {"age_sex": ["age", "sex"], "education": ["education"], "race": ["race"]}
SMALL = ["age", "education"]
SAMPLE = 2000


def published(people, margins):
    return {
        name: kl.Table(people.group_by(columns).len("people"), count="people")
        for name, columns in margins.items()
    }


def banded(column, edges):
    return pl.format("band {}", sum(pl.col(column) >= edge for edge in edges)).alias(column)


def codes(rows, columns):
    return rows.select(pl.struct(columns).rank("dense") - 1).to_series().to_numpy().astype(int)


def skew(people, columns, random):
    """Return chances of selection whose logarithm has a random effect of each column."""
    logs = np.zeros(len(people))
    for column in columns:
        held = codes(people, [column])
        logs += random.normal(0, 0.45, held.max() + 1)[held]
    return np.exp(logs) / np.exp(logs).sum()


def raked(people, drawn, margins):
    weights = np.ones(len(drawn))
    for cells in [codes(people, columns) for columns in margins.values()] * 50:
        wanted = np.bincount(cells)
        weights *= (wanted / (np.bincount(cells[drawn], weights, len(wanted)) + 1e-300))[
            cells[drawn]
        ]
    return weights


def with_truth(answer, people, by, column, level):
    """Return the answer's rows for one level, beside the population's share and group size."""
    found = answer.to_polars().with_columns(pl.col([*by, column]).cast(pl.String))
    found = found.filter(pl.col(column) == level)
    figures = {"truth": (pl.col(column) == level).mean(), "part": pl.len() / len(people)}
    return (
        found.join(people.group_by(by).agg(**figures), on=by)
        if by
        else found.hstack(people.select(**figures))
    )


def scores(frame):
    error = frame["estimate"] - frame["truth"]
    return {
        "error": np.sqrt((error**2).mean()) * 100,
        "raking": np.sqrt(((frame["raked"] - frame["truth"]) ** 2).mean()) * 100,
        "covered": frame["truth"].is_between(frame["ci_low"], frame["ci_high"]).mean() * 100,
        "width": (frame["ci_high"] - frame["ci_low"]).mean() * 100,
        "called for": 2 * error.abs().quantile(0.95) * 100,
    }


def show(groups):
    names = list(scores(next(iter(groups.values()))))
    print(f"| | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for label, frame in groups.items():
        print(f"| {label} | {' | '.join(f'{v:.2f}' for v in scores(frame).values())} |")


def compared(model, people, sample, by, column):
    level = people[column].value_counts().sort("count", column)[column][-1]
    found = with_truth(model.query(column, by=by or None), people, by, column, level)
    share = ((pl.col(column) == level).dot("w") / pl.col("w").sum()).alias("raked")
    found = (
        found.join(sample.group_by(by).agg(share), on=by, how="left")
        if by
        else found.hstack(sample.select(share))
    )
    return found.select("estimate", "ci_low", "ci_high", "truth", "part", "raked")


def accuracy(options):
    found, worst = defaultdict(list), 0.0
    for table in (table for table in real_tables(options.source) if table.name in TABLES):
        asked = [c for c in table.left + table.right if c not in table.numeric][:4]
        people = table.complete(0, ["age", "sex", "education", "race", *asked])
        bands = banded("age", [30, 40, 50, 60])
        people = people.with_columns(bands).cast(pl.String)
        common = [pl.len().over(c) > 0.01 * len(people) for c in ("education", "race")]
        people = people.filter(common)
        tables = published(people, MARGINS)
        for seed in range(options.draws):
            random = np.random.default_rng(seed)
            chances = skew(people, ["age", "sex", "education", "race"], random)
            drawn = random.choice(len(people), SAMPLE, p=chances)
            model = kl.fit({"sample": people[drawn], **tables}, population=list(tables))
            sample = people[drawn].with_columns(w=raked(people, drawn, MARGINS))
            for column in asked:
                found["overall", table.name].append(compared(model, people, sample, [], column))
                small = compared(model, people, sample, SMALL, column)
                found["small groups", table.name].append(
                    small.filter(pl.col("part").is_between(0.005, 0.03))
                )
            level = people["race"][0]
            margin = with_truth(model.query("race"), people, [], "race", level)
            worst = max(worst, abs(margin["estimate"][0] - margin["truth"][0]))
    for kind in ("overall", "small groups"):
        own = {f"{kind}, {name}": pl.concat(f) for (k, name), f in found.items() if k == kind}
        show(own | {f"{kind}, all": pl.concat(own.values())})
    print(f"The largest gap in a published margin is {worst * 100:.1e} points.")


def areas(options):
    """Estimate turnout by state from polls of 3,000, drawn from the CPS voting supplement."""
    raw = pl.read_csv(options.source).filter(pl.col("AGE") >= 18, pl.col("VRS_VOTE").is_in([1, 2]))
    people = raw.select(
        state=pl.format("s{}", "STATE"),
        age=banded("AGE", [30, 45, 65]),
        education=banded("EDUCATION", [39, 40, 43]),
        voted=pl.col("VRS_VOTE").replace_strict({1: "yes", 2: "no"}),
        white=pl.when(pl.col("RACE") == 1).then(pl.lit("yes")).otherwise(pl.lit("no")),
    ).cast(pl.String)
    margins = {"census": ["state", "age", "education"]}
    tables, found = published(people, margins), defaultdict(list)
    # An earlier figure for each state, which is off by about five points.
    last = people.group_by("state").agg(earlier=(pl.col("white") == "yes").mean()).sort("state")
    last = last.with_columns(
        pl.col("earlier") + np.random.default_rng(0).normal(0, 0.05, len(last))
    )
    for seed in range(options.draws):
        random = np.random.default_rng(seed)
        drawn = random.choice(len(people), 3000, p=skew(people, ["age", "education"], random))
        weights = raked(people, drawn, {column: [column] for column in margins["census"]})
        sample = people[drawn].with_columns(w=weights)
        for column in ("voted", "white"):
            poll = {"poll": people[drawn].select(*margins["census"], column)}
            model = kl.fit(poll | tables, population=list(tables))
            found[column].append(compared(model, people, sample, ["state"], column))
        model = kl.fit(poll | tables | {"last": last}, population=list(tables))
        found["white, with a predictor"].append(compared(model, people, sample, ["state"], "white"))
    show({label: pl.concat(frames) for label, frames in found.items()})


R_WEIGHTS = """
suppressMessages(library(survey)); data(api)
design <- svydesign(id = ~dnum, weights = ~pw, data = apiclus1)
formula <- ~stype + sch.wide + comp.imp%s
totals <- colSums(model.matrix(formula, apipop))
raked <- calibrate(design, formula, totals, calfun = "raking", epsilon = 1e-10, maxit = 200)
cat(format(weights(raked), digits = 15))
"""


def survey(options):
    def from_r(name):
        code = f'data(api, package = "survey"); write.csv({name}, na = "", row.names = FALSE)'
        return pl.read_csv(
            subprocess.check_output(["Rscript", "-e", code]), infer_schema_length=None
        )

    schools, sample = from_r("apipop"), from_r("apiclus1")
    names = ["stype", "sch.wide", "comp.imp"]
    sample = kl.Table(sample.select(*names, "api99", "pw"), weight="pw")
    tables = published(schools, {name: [name] for name in names})
    sums = schools.group_by("stype").agg(pl.len().alias("people"), pl.col("api99").sum())
    with_sums = tables | {"stype": kl.Table(sums, count="people", sums=["api99"])}
    for label, listed, more in (("counts", tables, ""), ("sums", with_sums, " + stype:api99")):
        ours = kl.fit({"sample": sample, **listed}, population=list(listed)).weights(sample)
        printed = subprocess.check_output(["Rscript", "-e", R_WEIGHTS % more], text=True)
        gap = np.abs(ours["weight"].to_numpy() / np.array(printed.split(), float) - 1).max()
        print(f"{label}: weights differ from R's by at most {gap:.1e} of their size")


PEERS = """
import logging, sys, time, pandas as pd
from balance.weighting_methods.rake import rake
from ipfn.ipfn import ipfn
logging.disable()
rows, people = (pd.read_parquet(path) for path in sys.argv[1:])
names, start = list(rows), time.process_time()
rake(rows, pd.Series(1.0, rows.index), people, pd.Series(1.0, people.index), transformations=None)
print("balance", time.process_time() - start)
totals, start = [people.groupby(name).size().astype(float) for name in names], time.process_time()
cells = rows.groupby(names).size().astype(float).rename("n").reset_index()
cells["total"] = cells["n"]
fitted = ipfn(cells[[*names, "total"]].copy(), totals, [[name] for name in names]).iteration()
cells = cells[[*names, "n"]].merge(fitted, on=names)
rows.merge(cells.assign(weight=cells["total"] / cells["n"]), on=names, how="left")
print("ipfn, on cells", time.process_time() - start)
start = time.process_time()
ipfn(rows.assign(total=1.0), totals, [[name] for name in names]).iteration()
print("ipfn, on rows", time.process_time() - start)
"""


def speed(options):
    random, sizes = np.random.default_rng(0), {"age": 6, "sex": 2, "education": 5, "region": 9}

    def drawn(count):
        labels = {c: np.array([f"{c} {chr(97 + i)}" for i in range(n)]) for c, n in sizes.items()}
        return pl.DataFrame(
            {
                c: random.choice(held, count, p=random.dirichlet([8] * len(held)))
                for c, held in labels.items()
            }
        )

    rows, people = drawn(1_000_000), drawn(20_000)
    tables = published(people, {name: [name] for name in sizes})
    model = kl.fit({"sample": rows.head(5000), **tables}, population=list(tables))
    model.weights(rows.head(5000))
    start = process_time()
    model.weights(rows)
    print("keyless", process_time() - start, flush=True)
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.parquet") for name in ("rows", "people")]
        for frame, path in zip((rows, people), paths, strict=True):
            frame.write_parquet(path)
        subprocess.run([options.peers, "-c", PEERS, *paths], check=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, areas, survey, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("source", type=Path, nargs="?")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--peers", default=sys.executable)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
