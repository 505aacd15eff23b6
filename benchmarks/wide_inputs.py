"""Simulated surveys of many shapes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

TRAITS = 3


@dataclass(frozen=True)
class Shape:
    """Tables of text columns that reflect a few hidden traits.

    Attributes:
        own: How many columns each table has besides the shared ones. The first is a number.
        levels: The levels of the last shared column, and of the last of each table's own.
        missing: The share of cells that are empty.
    """

    rows: int
    shared: int = 7
    own: int = 13
    tables: int = 2
    levels: int = 5
    weighted: bool = False
    missing: float = 0

    def __str__(self) -> str:
        words = [f"{self.tables} tables of {self.rows:,} x {self.shared + self.own}"]
        words += [f"{self.levels} levels"] * (self.levels > 10)
        words += ["weighted"] * self.weighted
        words += [f"{self.missing:.0%} missing"] * bool(self.missing)
        return ", ".join(words)

    def draw(self) -> dict[str, pl.DataFrame]:
        return {chr(ord("a") + place): self._table(place) for place in range(self.tables)}

    def _table(self, place: int) -> pl.DataFrame:
        rng, columns = np.random.default_rng([1, place]), {}
        traits = rng.standard_normal((TRAITS, self.rows), np.float32)
        for prefix, count in (("x", self.shared), (chr(ord("a") + place), self.own)):
            for number in range(count):
                loadings = 0.5 * np.random.default_rng([ord(prefix), number]).normal(size=TRAITS)
                score = loadings.astype(np.float32) @ traits + rng.normal(size=self.rows)
                size = self.levels if number == count - 1 else 2 + number % 6
                cells = _labels(score, size) if number else _numbers(score, prefix == "x")
                gaps = pl.Series(rng.random(self.rows) < self.missing)
                columns[f"{prefix}{number}"] = cells.set(gaps, None)
        if self.weighted:
            columns["weight"] = pl.Series(rng.lognormal(6, 0.6, self.rows))
        return pl.DataFrame(columns)


def _labels(score: np.ndarray, size: int) -> pl.Series:
    levels = (size / (1 + np.exp(-1.3 * score))).astype(int).clip(max=size - 1)
    return pl.Series([f"answer {level}" for level in range(size)]).gather(levels)


def _numbers(score: np.ndarray, is_age: bool) -> pl.Series:
    if is_age:
        return pl.Series((18 + 62 / (1 + np.exp(-score))).astype(int))
    return pl.Series(np.exp(10 + 0.5 * score).round(2))


SHAPES = {
    "tiny": Shape(200, shared=3, own=4),
    "small": Shape(4000, own=5),
    "usual": Shape(10_000, weighted=True, missing=0.02),
    "tenfold": Shape(100_000, weighted=True, missing=0.02),
    "million": Shape(1_000_000, own=5),
    "gaps": Shape(10_000, missing=0.2),
    "levels": Shape(10_000, levels=400),
    "columns": Shape(5000, shared=10, own=95),
    "tables": Shape(5000, own=5, tables=10),
}
