"""Coverage and speed of each kind of figure.

    python benchmarks/figures.py FOLDER coverage [TRIALS]
    python benchmarks/figures.py FOLDER speed

FOLDER holds real tables, as described in real_tables.py; this uses consumer_expenditure.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time

import numpy as np
import polars as pl
from measure import duration, print_table, setting
from real_tables import real_tables

import keyless as kl

ROWS = 2000
SHARED = ["sex", "region", "education"]
LEFT, RIGHT = ["tenure", "income"], ["food", "housing"]
NAMES = {"income_before_tax": "income", "spend_food": "food", "spend_housing": "housing"}
FOOD, HOUSING = pl.col("food"), pl.col("housing")


def population(folder: Path) -> pl.DataFrame:
    """Pair the two sides at random within the shared cells, so that the assumption holds."""
    table = next(t for t in real_tables(folder) if t.name == "consumer_expenditure")
    rows = table.rows.rename(NAMES).select(*SHARED, *LEFT, *RIGHT).drop_nulls()
    rows = pl.concat([rows] * 40)
    right = pl.struct(RIGHT).shuffle(seed=0).over(SHARED)
    return rows.with_columns(right.alias("right")).drop(RIGHT).unnest("right")


def sampled(people: pl.DataFrame, is_weighted: bool, random: np.random.Generator) -> pl.DataFrame:
    """A weighted sample takes one sex twice as often, and varies at random besides."""
    chances = np.ones(len(people))
    if is_weighted:
        chances += (people["sex"] == people["sex"][0]).to_numpy()
        chances *= random.lognormal(0, 0.5, len(people))
    taken = random.choice(len(people), ROWS, p=chances / chances.sum())
    return people[taken].with_columns(w=chances.sum() / chances[taken] / ROWS)


def gini(rows: pl.DataFrame) -> float:
    values = np.sort(rows["food"].to_numpy())
    ranks = 2 * np.arange(len(values)) + 1 - len(values)
    return ranks @ values / (len(values) * values.sum())


Ask = Callable[[kl.Model], pl.DataFrame]


def figures(people: pl.DataFrame, by: str) -> Iterator[tuple[str, Ask, np.ndarray]]:
    """Yield each kind of figure by some groups, with its true values in their order."""
    groups = [rows for _, rows in sorted(people.partition_by(by, as_dict=True).items())]
    groups = [rows for rows in groups if len(rows) > 0.05 * len(people)]
    labels = [rows[by][0] for rows in groups]
    high = {"food": f">={people['food'].quantile(0.7):.0f}"}
    is_high = float(high["food"][2:]) <= FOOD

    def true(expression: pl.Expr) -> np.ndarray:
        return np.array([rows.select(expression).item() for rows in groups])

    def kept(answer: kl.Answer) -> pl.DataFrame:
        return answer.to_polars().filter(pl.col(by).is_in(labels)).sort(by)

    def apart(answer: kl.Answer) -> pl.DataFrame:
        return pl.concat(answer.difference(other, labels[0]).to_polars() for other in labels[1:])

    def shares(model: kl.Model) -> pl.DataFrame:
        answer = model.query("food", by=by, groups={"food": {"high": high["food"]}})
        return kept(answer).filter(food="high")

    def indexes(model: kl.Model) -> pl.DataFrame:
        found = model.profile(high, columns=by).to_polars()
        return found.filter(pl.col("level").is_in(labels)).sort("level")

    means, medians = true(FOOD.mean()), true(FOOD.median())
    yield "share", shares, true(is_high.mean())
    yield "mean", lambda m: kept(m.mean("food", by=by)), means
    yield "count", lambda m: kept(m.count(high, by=by)), true(is_high.sum())
    yield "total", lambda m: kept(m.total("food", by=by)), true(FOOD.sum())
    yield "median", lambda m: kept(m.quantile("food", 0.5, by=by)), medians
    yield (
        "90th percentile",
        lambda m: kept(m.quantile("food", 0.9, by=by)),
        true(FOOD.quantile(0.9)),
    )
    yield (
        "ratio",
        lambda m: kept(m.ratio("food", "housing", by=by)),
        true(FOOD.sum() / HOUSING.sum()),
    )
    yield "difference of means", lambda m: apart(m.mean("food", by=by)), means[1:] - means[0]
    yield (
        "difference of medians",
        lambda m: apart(m.quantile("food", by=by)),
        medians[1:] - medians[0],
    )
    yield "index", indexes, 100 * true(is_high.mean()) / people.select(is_high.mean()).item()
    yield (
        "Gini, by `estimate`",
        lambda m: kept(m.estimate(gini, by=by)),
        np.array([*map(gini, groups)]),
    )


def fitted(people: pl.DataFrame, is_weighted: bool, seed: int) -> kl.Model:
    random, weight = np.random.default_rng(seed), "w" if is_weighted else None
    tables = {
        name: kl.Table(sampled(people, is_weighted, random), weight=weight, columns=SHARED + own)
        for name, own in (("left", LEFT), ("right", RIGHT))
    }
    return kl.fit(tables, population="left").with_population_size(len(people))


def coverage(folder: Path, trials: str = "100") -> None:
    """How often `ci` holds the truth. `estimate` is slow, and takes every fourth trial."""
    people, held = population(folder), defaultdict(list)
    kinds = {"observed": [*figures(people, "region")], "linked": [*figures(people, "tenure")]}
    for design in ("simple", "weighted"):
        for trial in range(int(trials)):
            model = fitted(people, design == "weighted", trial)
            for basis, listed in kinds.items():
                for name, ask, truth in listed[: -1 if trial % 4 else None]:
                    low, high = ask(model).select("ci_low", "ci_high").to_numpy().T
                    held[name, f"{design}, {basis}"] += list((low <= truth) & (truth <= high))
    names, cases = (list(dict.fromkeys(parts)) for parts in zip(*held, strict=True))
    lines = ([name, *(f"{np.mean(held[name, case]):.0%}" for case in cases)] for name in names)
    print_table(["figure", *cases], lines)


def cpu(work: Callable[[], object], repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):
        start = process_time()
        work()
        times.append(process_time() - start)
    return min(times)


def speed(folder: Path) -> None:
    model = fitted(population(folder), False, 0)

    def times(by: str) -> dict[str, float]:
        means = model.mean("food", by=by)
        asked = {
            "mean": lambda: model.mean("food", by=by),
            "count": lambda: model.count({"food": ">=1000"}, by=by),
            "total": lambda: model.total("food", by=by),
            "quantile": lambda: model.quantile("food", 0.5, by=by),
            "ratio": lambda: model.ratio("food", "housing", by=by),
            "difference": lambda: means.difference(*model.levels(by)[:2]),
        }
        return {name: cpu(ask) for name, ask in asked.items()}

    found = [times("region"), times("tenure")]
    lines = (
        [n, *(f"{duration(t[n], 2)} ({t[n] / t['mean']:.1f})" for t in found)] for n in found[0]
    )
    print_table(["figure (times `mean`)", "observed", "linked"], lines)
    book()


def book() -> None:
    """Fifty questions from two surveys of 3,000 rows, by three shared banners and two own."""
    random = np.random.default_rng(0)
    traits = random.normal(size=(6000, 3))
    scores = traits @ random.normal(0, 0.5, (3, 55)) + random.normal(size=(6000, 55))
    levels = np.digitize(scores / scores.std(axis=0), [-0.7, 0, 0.7])
    names = [f"q{number}" for number in range(55)]
    rows = pl.DataFrame(np.array(list("abcd"))[levels], names)
    tables = {"a": rows[:3000, names[:30]], "b": rows[3000:, names[:3] + names[30:]]}
    model, banners, questions = kl.fit(tables, population="a"), names[:5], names[5:]
    with tempfile.TemporaryDirectory() as folder:
        whole = cpu(lambda: model.tabulate(questions, by=banners, path=f"{folder}/book.xlsx"), 1)
    separate = cpu(lambda: [model.query(q, by=b) for q in questions for b in banners], 1)
    print(f"\nA book of 50 by 5: {duration(whole, 2)}. 250 queries: {duration(separate, 2)}.")


if __name__ == "__main__":
    print(setting("keyless"))
    {"coverage": coverage, "speed": speed}[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
