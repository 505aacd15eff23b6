"""The experiments of Zhang, Sanner, Bouadjenek and Gupta (2020), through keyless's public calls.

Each trains on 80% of the rows, projected onto the tables, and is judged on the other 20%.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from real_tables import level_numbers, real_tables

import keyless as kl

METHODS = ("published", "default", "unprojected")
Truth = Mapping[str, tuple[Sequence[str], ArrayLike]]
"""Each column's parents and its table, (*parent levels, levels); parents are listed first."""


def _follows(parents: str, strength: float) -> tuple[str, ArrayLike]:
    """Make a binary column whose log odds rise or fall by `strength` with each binary parent."""
    signs = np.indices([2] * len(parents)) * 2 - 1
    one = 1 / (1 + np.exp(-strength * signs.sum(axis=0)))
    return parents, np.stack([1 - one, one], axis=-1)


STUDENT: Truth = {
    "D": ("", [0.6, 0.4]),
    "I": ("", [0.7, 0.3]),
    "G": ("ID", [[[0.3, 0.4, 0.3], [0.05, 0.25, 0.7]], [[0.9, 0.08, 0.02], [0.5, 0.3, 0.2]]]),
    "S": ("I", [[0.95, 0.05], [0.2, 0.8]]),
    "L": ("G", [[0.1, 0.9], [0.4, 0.6], [0.99, 0.01]]),
}
# The paper gives the graphs of the next three, but not their probabilities.
NOT_LEARNABLE: Truth = {
    "A": ("", [0.6, 0.4]),
    **dict.fromkeys("BC", _follows("A", 0.5)),
    "F": _follows("BC", 0.5),
    **dict.fromkeys("DE", _follows("AF", 0.5)),
}
DIAMOND: Truth = {
    "A": ("", [0.6, 0.4]),
    **dict.fromkeys("BCDE", _follows("A", 0.5)),
    "F": _follows("BCDE", 0.5),
}
CHAIN: Truth = {
    "A": ("", [0.6, 0.4]),
    "B": ("A", [[0.4, 0.3, 0.15, 0.1, 0.05], [0.05, 0.1, 0.15, 0.3, 0.4]]),
    "C": ("B", [[0.9, 0.1], [0.7, 0.3], [0.5, 0.5], [0.3, 0.7], [0.1, 0.9]]),
}
SHOP: Truth = {
    "age": ((), [0.3, 0.4, 0.3]),
    "education": (["age"], [[0.2, 0.5, 0.3], [0.3, 0.4, 0.3], [0.6, 0.3, 0.1]]),
    "purchase": (["age"], [[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]]),
}
SHOP_AGES = [0.7, 0.2, 0.1]


def draw(truth: Truth, n: int, seed: int) -> pl.DataFrame:
    """Draw rows of level numbers."""
    rng, values = np.random.default_rng(seed), dict[str, np.ndarray]()
    for child, (parents, table) in truth.items():
        below = np.cumsum(table, axis=-1)[tuple(values[parent] for parent in parents)]
        values[child] = (rng.random((n, 1)) > below[..., :-1]).sum(axis=1)
    return pl.DataFrame(values)


def labelled(rows: pl.DataFrame) -> pl.DataFrame:
    """Turn level numbers into words, so that no method takes them for quantities."""
    return rows.select(pl.format("v{}", name).alias(name) for name in rows.columns)


@dataclass(frozen=True)
class Experiment:
    """Rows of level numbers, the tables they are projected onto, and (target, given) queries."""

    train: pl.DataFrame
    test: pl.DataFrame
    tables: Sequence[Sequence[str]]
    queries: Sequence[tuple[str, str]]

    @classmethod
    def split(
        cls, rows: pl.DataFrame, tables: Sequence[Sequence[str]], queries: Sequence[tuple[str, str]]
    ) -> "Experiment":
        cut = len(rows) * 4 // 5
        return cls(rows[:cut], rows[cut:], tables, queries)

    def first(self, n: int) -> "Experiment":
        return replace(self, train=self.train[:n])

    def fit(self, method: str) -> kl.Model:
        rows = labelled(self.train)
        if method == "unprojected":
            return kl.fit({"all": rows}, method="lrbn")
        tables = {f"table{i}": rows.select(list(t)) for i, t in enumerate(self.tables)}
        return kl.fit(tables, method="lrbn") if method == "published" else kl.fit(tables)

    def results(self) -> dict[str, tuple[float, float]]:
        """Return each method's KL and MAD."""
        return {method: self.judge(self._joint(self.fit(method))) for method in METHODS}

    def judge(self, joint: np.ndarray) -> tuple[float, float]:
        """Return the KL in bits from the test rows, and the mean absolute deviation of queries.

        One row's worth of probability is spread evenly first. Without it, a test row that
        maximum likelihood rules out would make the KL infinite.
        """
        joint = (joint * len(self.train) + 1 / joint.size) / (len(self.train) + 1)
        seen = self.shares(self.test)
        kl_bits = np.sum(seen[seen > 0] * np.log2(seen[seen > 0] / joint[seen > 0]))
        deviations = []
        for target, given in self.queries:
            axes = [self.train.columns.index(name) for name in (given, target)]
            held, fitted = (np.einsum(table, range(table.ndim), axes) for table in (seen, joint))
            some = held.any(axis=1)
            deviations.append(np.abs(_by_line(held[some]) - _by_line(fitted[some])).mean())
        return float(kl_bits), float(np.mean(deviations))

    def shares(self, rows: pl.DataFrame, weights: ArrayLike = 1.0) -> np.ndarray:
        table = np.zeros(np.maximum(self.train.max().row(0), self.test.max().row(0)) + 1)
        np.add.at(table, tuple(rows.to_numpy().T), weights)
        return table / table.sum()

    def exact_cells(self) -> np.ndarray:
        """Return the joint that matches two tables within each cell of their shared columns."""
        joint, (left, right) = self.shares(self.train), map(set, self.tables)

        def margin(names: set[str]) -> np.ndarray:
            others = tuple(i for i, name in enumerate(self.train.columns) if name not in names)
            return joint.sum(axis=others, keepdims=True)

        return margin(left) * margin(right) / margin(left & right)

    def _joint(self, model: kl.Model) -> np.ndarray:
        names = self.train.columns
        answer = model.query(names, uncertainty=False).to_polars()
        levels = answer.select(pl.col(names).cast(pl.String).str.slice(1).cast(pl.Int64))
        return self.shares(levels, answer["estimate"].to_numpy())


def _by_line(table: np.ndarray) -> np.ndarray:
    return table / table.sum(axis=1, keepdims=True)


def student(n: int, seed: int) -> Experiment:
    return Experiment.split(draw(STUDENT, n, seed), ["IS", "GL", "IDG"], [("L", "S")])


def not_learnable(n: int, seed: int) -> Experiment:
    return Experiment.split(draw(NOT_LEARNABLE, n, seed), ["ABCDE", "BCDEF"], [("F", "A")])


def shared_columns(n: int, seed: int, shared: int = 4) -> Experiment:
    return Experiment.split(draw(DIAMOND, n, seed), ["ABCDE", "BCDE"[:shared] + "F"], [("F", "A")])


def shared_levels(n: int, seed: int, levels: int = 5) -> Experiment:
    """Merge the last levels of B until `levels` are left."""
    rows = draw(CHAIN, n, seed).with_columns(pl.col("B").clip(upper_bound=levels - 1))
    return Experiment.split(rows, ["AB", "BC"], [("C", "A")])


def equivalent(edges: Iterable[tuple[str, str]], truth: Truth) -> bool:
    """Tell whether a graph has the true skeleton and colliders."""

    def pattern(pairs: Iterable[tuple[str, str]]) -> tuple[set, set]:
        ordered = sorted(pairs)
        skeleton = {frozenset(pair) for pair in ordered}
        meetings = {(a, c, b) for (a, c), (b, d) in combinations(ordered, 2) if c == d}
        return skeleton, {(a, c, b) for a, c, b in meetings if frozenset((a, b)) not in skeleton}

    return pattern(edges) == pattern((p, c) for c, (parents, _) in truth.items() for p in parents)


def sample_bias(n: int, seed: int) -> dict[str, dict[str, float]]:
    """Return the largest error in P(purchase | education) when the shop's customers are young."""
    ages, schooling, buying = (np.array(table) for _, table in SHOP.values())
    truth = _by_line(np.einsum("a,ae,ap->ep", ages, schooling, buying))
    people = labelled(draw(SHOP, n, seed))
    sample = draw({**SHOP, "age": ((), SHOP_AGES)}, n, seed + 1)
    weights = (ages / SHOP_AGES)[sample["age"].to_numpy()]
    census, shop = people.drop("purchase"), labelled(sample).drop("education")
    weighted = kl.Table(shop.with_columns(weight=weights), weight="weight")

    def error(model: kl.Model) -> float:
        answer = model.query("purchase", by="education", uncertainty=False).to_polars()
        estimates = answer.sort("education", "purchase")["estimate"].to_numpy()
        return float(np.abs(estimates - truth.ravel()).max())

    def errors(table: object, population: str, whole: pl.DataFrame) -> dict[str, float]:
        tables = {"census": census, "shop": table}
        return {
            "published": error(kl.fit(tables, population=population, method="lrbn")),
            "default": error(kl.fit(tables, population=population)),
            "unprojected": error(kl.fit({"all": whole}, method="lrbn")),
        }

    return {
        "ages from the shop": errors(shop, "shop", labelled(sample)),
        "ages from the census": errors(shop, "census", people),
        "ages from the census, shop weighted by p(x)/q(x)": errors(weighted, "census", people),
    }


def real_surveys(folder: Path, seed: int) -> Iterator[tuple[str, Experiment]]:
    """Cut each table of a folder into 5 columns with 2 shared, and into 7 with 3 shared.

    The columns are the first of each role in `index.json` that at least 75% of rows answer.
    """
    for table in real_tables(folder):
        usable = table.shared, table.left, table.right
        for counts in ((2, 2, 1), (3, 2, 2)):
            shared, left, right = (role[:n] for role, n in zip(usable, counts, strict=True))
            rows = level_numbers(table.complete(seed, shared + left + right), table.numeric)
            queries = list(product(right, left))
            yield table.name, Experiment.split(rows, [shared + left, shared + right], queries)
