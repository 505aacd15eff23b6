"""Intervals under a survey design.

    python benchmarks/design.py survey              against R's survey package, on its own data
    python benchmarks/design.py coverage [TRIALS]   of each kind of figure, in simulation
    python benchmarks/design.py copies [TRIALS]     of means pooled over fused copies

The first needs Rscript with the package survey.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from measure import print_table, setting
from scipy import stats

import keyless as kl

R_SCRIPT = """
suppressMessages(library(survey)); data(api); data(nhanes)
found <- NULL
add <- function(name, design, figure, y, x, by) {
  f <- reformulate(y)
  one <- function(d) {
    r <- switch(figure, mean = , share = svymean(f, d, na.rm = TRUE),
      total = svytotal(f, d, na.rm = TRUE), ratio = svyratio(f, reformulate(x), d))
    tail(as.vector(SE(r)), 1) * qt(0.975, degf(d))
  }
  groups <- if (by == "") "" else levels(factor(design$variables[[by]]))
  for (group in groups) found <<- rbind(found, data.frame(name, figure, y, x, by, group,
    margin = one(if (by == "") design else design[design$variables[[by]] == group, ])))
}
keep <- function(name, design, columns) {
  rows <- cbind(design$variables[columns], w = weights(design, "sampling"))
  if (inherits(design, "svyrep.design")) rows <- cbind(rows, rep = weights(design, "replication"))
  write.csv(rows, paste0(name, ".csv"), row.names = FALSE, na = "")
}
api <- list(apiclus1 = svydesign(~dnum, weights = ~pw, data = apiclus1),
  apiclus2 = svydesign(~dnum, weights = ~pw, data = apiclus2),
  apistrat = svydesign(~1, strata = ~stype, weights = ~pw, data = apistrat))
api$`apiclus1, JK1` <- as.svrepdesign(api$apiclus1, mse = TRUE)
api$`apistrat, JKn` <- as.svrepdesign(api$apistrat, mse = TRUE)
for (name in names(api)) {
  keep(name, api[[name]], c("dnum", "stype", "awards", "api00", "api99", "api.stu", "meals"))
  for (by in c("", "stype", "awards")) {
    for (y in c("api00", "meals")) add(name, api[[name]], "mean", y, "", by)
    add(name, api[[name]], "total", "api.stu", "", by)
    add(name, api[[name]], "ratio", "api00", "api99", by)
    if (by != "awards") add(name, api[[name]], "share", "awards", "", by)
  }
}
health <- list(nhanes = svydesign(~SDMVPSU, strata = ~SDMVSTRA, weights = ~WTMEC2YR,
  nest = TRUE, data = nhanes))
health$`nhanes, JKn` <- as.svrepdesign(health$nhanes, mse = TRUE)
for (name in names(health)) {
  keep(name, health[[name]], c("SDMVPSU", "SDMVSTRA", "HI_CHOL", "race", "agecat", "RIAGENDR"))
  for (by in c("", "race", "agecat", "RIAGENDR"))
    add(name, health[[name]], "mean", "HI_CHOL", "", by)
  for (by in c("", "RIAGENDR")) add(name, health[[name]], "share", "agecat", "", by)
}
write.csv(found, "found.csv", row.names = FALSE)
"""
UNITS = {
    "apiclus1": {"cluster": "dnum"},
    "apiclus2": {"cluster": "dnum"},
    "apistrat": {"strata": "stype"},
    "nhanes": {"strata": "SDMVSTRA", "cluster": "SDMVPSU"},
}


def survey() -> None:
    """The width of `ci` over R's, whose t has the degrees of freedom of each group."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["Rscript", "-e", R_SCRIPT], cwd=folder, check=True)
        frames = {p.stem: pl.read_csv(p, infer_schema_length=None) for p in Path(folder).iterdir()}
    lines = []
    for (name,), asked in frames["found"].partition_by("name", as_dict=True).items():
        design = UNITS.get(name, {"replicates": "rep*", "replicate_method": "jackknife"})
        rows = frames[name].drop({"dnum", "SDMVSTRA", "SDMVPSU"} - {*design.values()}, strict=False)
        model, ratios = kl.fit(kl.Table(rows, weight="w", as_is=True, **design)), defaultdict(list)
        for _, figure, y, x, by, group, margin in asked.iter_rows():
            ask = getattr(model, figure.replace("share", "query"))
            found = ask(*filter(None, (y, x)), {by: [group]} if by else None).to_polars()[-1]
            ratios[bool(by)].append((found["ci_high"] - found["ci_low"]).item() / 2 / margin)
        within = sum(abs(ratio - 1) <= 0.15 for ratio in ratios[True])
        spans = (f"{min(r):.2f} to {max(r):.2f}" for r in ratios.values())
        lines.append([name, *spans, f"{within} of {len(ratios[True])}"])
    print_table(["sample", "whole population", "groups", "groups within 15%"], lines)


AREAS, PEOPLE, STRATA = 6000, 50, 30
SPEND, FOOD = pl.col("spend"), pl.col("food")
IS_ILL = pl.col("ill") == "yes"


def population() -> pl.DataFrame:
    """Areas differ in spending, in illness and in the gap between the sexes, and so do strata.

    Region follows areas and sex cuts across them. Given those two, `owner` tells nothing.
    """
    random, size = np.random.default_rng(0), AREAS * PEOPLE
    area, sex = np.arange(size) // PEOPLE, random.integers(0, 2, size)
    stratum = area % STRATA
    region = stratum % 3

    def trait() -> np.ndarray:
        by_area, gap = random.normal(0, [[0.4], [0.2]], (2, AREAS))
        by_stratum = random.normal(0, 0.4, STRATA)[stratum]
        return by_stratum + by_area[area] + gap[area] * sex + random.normal(0, 0.8, size)

    spend = np.exp(6 + 0.4 * trait() + 0.2 * sex + 0.1 * region)
    owner = random.random(size) < 0.2 + 0.3 * sex + 0.1 * region
    return pl.DataFrame(
        {
            "area": area,
            "stratum": stratum,
            "region": np.array(["east", "north", "west"])[region],
            "sex": np.array(["female", "male"])[sex],
            "owner": np.array(["no", "yes"])[1 * owner],
            "ill": np.array(["no", "yes"])[1 * (trait() + 0.3 * sex > 1.2)],
            "spend": spend.round(),
            "food": (spend * np.exp(-1 + 0.2 * trait())).round(),
        }
    )


def sampled(people: pl.DataFrame, design: str, columns: list[str], seed: object) -> kl.Table:
    """Take 60 areas of 50, or 3,000 people; within strata, half of them twice as often."""
    random, options = np.random.default_rng(seed), {}
    size = PEOPLE if "clustered" in design else 1
    if "stratified" in design:
        counts = np.where(np.arange(STRATA) % 2, 2, 4) * (1 if size > 1 else 33)
        strata = np.arange(STRATA).repeat(counts)
        areas = strata + STRATA * random.integers(0, AREAS // STRATA, len(strata))
        weights, options["strata"] = len(people) / STRATA / counts[strata] / size, "stratum"
    else:
        areas = random.integers(0, AREAS, 3000 // size)
        weights = np.full(len(areas), len(people) / 3000)
    within = np.arange(size) if size > 1 else random.integers(0, PEOPLE, (len(areas), 1))
    rows = people[(areas[:, None] * PEOPLE + within).ravel()].with_columns(
        w=weights.repeat(size), area=np.arange(len(areas)).repeat(size)
    )
    options |= {"cluster": "area"} if size > 1 else {}
    return kl.Table(rows, weight="w", columns=["region", "sex", *columns], **options)


def figures(people: pl.DataFrame, by: str | None) -> Iterator[tuple[str, Callable, np.ndarray]]:
    """Yield each kind of figure, with its true values in the order of the groups."""

    def true(value: pl.Expr) -> np.ndarray:
        found = people.group_by(by).agg(value).sort(by) if by else people.select(value)
        return found[:, -1].to_numpy()

    yield "share", lambda m: m.query("ill", by=by).to_polars()[1::2], true(IS_ILL.mean())
    yield "mean", lambda m: m.mean("spend", by=by).to_polars(), true(SPEND.mean())
    yield "total", lambda m: m.total("spend", by=by).to_polars(), true(SPEND.sum())
    yield "median", lambda m: m.quantile("spend", by=by).to_polars(), true(SPEND.median())
    ratios = true(FOOD.sum() / SPEND.sum())
    yield "ratio", lambda m: m.ratio("food", "spend", by=by).to_polars(), ratios
    if by:
        labels, gap = people[by].unique().sort()[:2], -np.diff(true(SPEND.mean()))[:1]
        yield "difference", lambda m: m.mean("spend", by=by).difference(*labels).to_polars(), gap


DESIGNS = "clustered", "stratified", "stratified, clustered"


def coverage(trials: str = "200", *designs: str) -> None:
    """How often `ci` holds the truth, in a survey that is matched to a simple sample of 3,000."""
    people, held = population(), defaultdict(list)
    groups = {"all": None, "by region": "region", "by sex": "sex", "linked": "owner"}
    kinds = {name: [*figures(people, by)] for name, by in groups.items()}
    for design in designs or DESIGNS:
        for trial in range(int(trials)):
            tables = {
                "survey": sampled(people, design, ["ill", "spend", "food"], [trial, 0]),
                "other": sampled(people, "simple", ["owner"], [trial, 1]),
            }
            # Each is the population in turn.
            model = kl.fit(tables, population=list(tables)[trial % 2])
            for kind, listed in kinds.items():
                for name, ask, truth in listed:
                    low, high = ask(model).select("ci_low", "ci_high").to_numpy().T
                    held[design, kind, name] += list((low <= truth) & (truth <= high))
    names = [name for name, *_ in kinds["linked"]]
    lines = (
        [*case, *(f"{np.mean(found):.0%}" if (found := held[*case, n]) else "" for n in names)]
        for case in dict.fromkeys(key[:2] for key in held)
    )
    print_table(["sample", "groups", *names], lines)


def copies(trials: str = "200", *designs: str) -> None:
    """Fuse 10 copies of the survey's columns onto 6,000 rows, and pool by Rubin's rules."""
    people, lines = population(), []
    for design in designs or ("simple", *DESIGNS):
        found = defaultdict(list)
        for trial in range(int(trials)):
            rows = people["region", "sex"].sample(6000, seed=trial)
            tables = {"rows": rows, "survey": sampled(people, design, ["ill", "spend"], trial)}
            fused = kl.fit(tables, population="rows").fuse(rows, copies=10, seed=trial)
            for name, value in {"mean": SPEND, "share": 1.0 * IS_ILL}.items():
                for by in (pl.lit(0).alias("all"), pl.col("region"), pl.col("sex")):
                    each = fused.group_by(by, "copy").agg(m=value.mean(), v=value.var() / pl.len())
                    pooled = each.group_by(key := by.meta.output_name()).agg(
                        pl.mean("m", "v"), between=1.1 * pl.var("m")
                    )
                    truth = people.group_by(by).agg(truth=value.mean())
                    found[name, key] += pooled.join(truth, key).drop(key).rows()
        for case, results in found.items():
            mean, within, between, truth = np.array(results).T
            errors = np.abs(mean - truth) / np.sqrt(within + between)
            holds = errors < stats.t.ppf(0.975, 9 * (1 + within / between) ** 2)
            scale = np.sqrt((within + between).mean() / ((mean - truth) ** 2).mean())
            lines.append([design, *case, f"{holds.mean():.0%}", f"{scale:.2f}"])
    print_table(["sample", "figure", "by", "coverage", "standard error over the true one"], lines)


if __name__ == "__main__":
    print(setting("keyless"))
    {"survey": survey, "coverage": coverage, "copies": copies}[sys.argv[1]](*sys.argv[2:])
