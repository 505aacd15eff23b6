"""Fit the constants of the likely range, `Calibration`, and score them on tables left out.

Each table is cut into two samples and fitted twice: with its numbers as words, and in order. The
constants minimise the interval score (Gneiting and Raftery, 2007) of joint shares and of means in
groups. A column is also described as if it were alone in its table. The shipped constants come from
the ten tables of accuracy.py and the folder that topic_tables.py writes.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from real_tables import RealTable, as_labels, level_numbers, real_tables, sample_size
from scipy.linalg import block_diag
from scipy.optimize import minimize

import keyless as kl
from keyless.core.dependence import Calibration, Dependence
from keyless.core.statistics import Z95
from keyless.learn.blocks import lay_out
from keyless.learn.collapse import RowForms
from keyless.learn.dependence.measure import Knit, described
from keyless.prepare.pipeline import prepare
from keyless.query.uncertainty.sensitivity import likely_moves

# What a miss costs, as a multiple of its size. It is set so that about 94% of cells are covered.
_PENALTY = 25
# Scores are raised to this power, so that the worst tables count most.
_POWER = 4
_WEIGHTS = {"shares": 1, "means": 0.1, "shares, columns alone": 0.02}
# Not the shipped constants, which would carry what they learned into the halves left out.
_START = Calibration(0.5, 0.5, 0.2, 0.01, 0.001, 0.01, 0.01, 2, 1)
_FIGURES = ("estimate", "ci_low", "ci_high", "bound_low", "bound_high")


@dataclass
class Cells:
    """Some cells of answers, with how much of each direction of the two sides each holds."""

    table: str
    kind: str
    knits: tuple[list[Knit], list[Knit]]
    squares: tuple[np.ndarray, np.ndarray]
    guess: np.ndarray
    figures: np.ndarray

    def scored(self, by: Calibration) -> tuple[float, float, float]:
        """Return the coverage, the width over the bounds', and the interval score."""
        spreads = {knit: knit.spreads(by) for knit in set().union(*self.knits)}
        one, other = (
            squares @ np.concatenate([spreads[knit] for knit in knits]) ** 2
            for squares, knits in zip(self.squares, self.knits, strict=True)
        )
        down, up = likely_moves(one * other, self.guess, Z95, by.lean, by.doubt)
        estimate, ci_low, ci_high, least, most, truth = self.figures
        low = estimate - np.hypot(estimate - ci_low, np.minimum(down, estimate - least))
        high = estimate + np.hypot(ci_high - estimate, np.minimum(up, most - estimate))
        missed, room = np.maximum(np.maximum(low - truth, truth - high), 0), np.mean(most - least)
        width = np.mean(high - low) / room
        return np.mean(missed == 0), width, width + _PENALTY * missed.mean() / room


def studies(table: RealTable, seed: int) -> Iterator[Cells]:
    rows = level_numbers(table.complete(seed), table.numeric)
    numbers = [name for name in table.numeric if name in rows.columns] * (seed % 2)
    rows, size = as_labels(rows).with_columns(rows.select(numbers)), sample_size(rows)

    def samples(left: list[str], right: list[str]) -> dict[str, pl.DataFrame]:
        return {
            "a": rows[:size][table.shared + left],
            "b": rows[size:][:size][table.shared + right],
        }

    model = kl.fit(samples(table.left, table.right)).assume("independent")
    sides = ([name for name in side if name in model.columns] for side in (table.left, table.right))
    pairs = [(y, z) for y, z in product(*sides) if not model.query([y, z]).notes]
    shares = {pair: _shares(model, rows, *pair) for pair in pairs}
    turned = [*pairs, *(pair[::-1] for pair in pairs)]
    means = {(y, z): _means(model, rows, y, z) for y, z in turned if y in numbers}
    together = _described(samples(table.left, table.right))
    alone = {(y, z): _described(samples([y], [z])) for y, z in pairs[:: len(pairs) // 3 + 1]}
    for kind, answers, description in (
        ("shares", shares, dict.fromkeys(pairs, together)),
        ("means", means, dict.fromkeys(means, together)),
        ("shares, columns alone", shares, alone),
    ):
        if parts := [_part(*found, pair, *answers[pair]) for pair, found in description.items()]:
            first, second, one, other, guess, figures = zip(*parts, strict=True)
            squares = block_diag(*one), block_diag(*other)
            knits = list(first), list(second)
            yield Cells(table.name, kind, knits, squares, np.hstack(guess), np.hstack(figures))


def _described(samples: dict[str, pl.DataFrame]) -> tuple:
    codebook, rows, population = prepare(samples)
    blocks = {block: RowForms(block.rows(rows)) for block in lay_out(rows, population).blocks}
    found = list(described(blocks, codebook.columns))
    return codebook, Dependence({c: d for c, d, _ in found}), {c: knit for c, _, knit in found}


def _part(codebook, dependence, knits, pair, first, second, figures) -> tuple:
    """`first` and `second` give, for each cell, its weight on each level of the two columns."""
    a, b = map(codebook.position, pair)
    one, other = first @ dependence.directions[a].moves, second @ dependence.directions[b].moves
    guess = ((one @ dependence.between([a], [b]).guess) * other).sum(axis=1)
    return knits[a], knits[b], one**2, other**2, guess, figures


def _indicators(model: kl.Model, labels: pl.Series) -> np.ndarray:
    return 1.0 * np.equal.outer(labels.to_list(), model.levels(labels.name))


def _shares(model: kl.Model, rows: pl.DataFrame, y: str, z: str) -> tuple:
    truth = rows.group_by(pl.col(y, z).cast(str)).agg(truth=pl.len() / len(rows))
    cells = model.query([y, z]).to_polars().join(truth, [y, z], "left").fill_null(0)
    cells = cells.filter(pl.max_horizontal("truth", "estimate") > 0.005)
    figures = cells.select(*_FIGURES, "truth").to_numpy().T
    return _indicators(model, cells[y]), _indicators(model, cells[z]), figures


def _means(model: kl.Model, rows: pl.DataFrame, y: str, z: str) -> tuple:
    truth = rows.group_by(pl.col(z).cast(str)).agg(truth=pl.mean(y), share=pl.len() / len(rows))
    cells = model.mean(y, by=z).to_polars().join(truth, z).filter(pl.col("share") > 0.02)
    values = np.array(model.levels(y), float) / rows[y].std()
    figures = cells.select(*_FIGURES, "truth").to_numpy().T / rows[y].std()
    return values / cells[["share"]].to_numpy(), _indicators(model, cells[z]), figures


def fitted(cells: list[Cells]) -> Calibration:
    def loss(logs: np.ndarray) -> float:
        by = Calibration(*np.exp(logs))
        return np.log(sum(_WEIGHTS[c.kind] * c.scored(by)[2] ** _POWER for c in cells))

    options = {"maxiter": 25, "eps": 0.002, "ftol": 1e-6}
    found = minimize(loss, np.log(_START), method="L-BFGS-B", options=options)
    return Calibration(*(float(f"{value:.2g}") for value in np.exp(found.x)))


def report(title: str, scored: list[tuple[Cells, Calibration]]) -> None:
    rows = [(cells.table, cells.kind, *cells.scored(by)) for cells, by in scored]
    frame = pl.DataFrame(rows, ["table", "kind", "covered", "width", "score"], orient="row")
    frame = frame.group_by("table", "kind", maintain_order=True).mean()
    figures = pl.mean("covered"), pl.min("covered").alias("worst table"), pl.mean("width", "score")
    with pl.Config(float_precision=3, tbl_formatting="MARKDOWN", tbl_hide_dataframe_shape=True):
        print(title, frame.group_by("kind", maintain_order=True).agg(figures), sep="\n")


def gathered(folder: Path) -> list[Cells]:
    return [c for table in real_tables(folder) for seed in (0, 1) for c in studies(table, seed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="real tables, with an index.json")
    folders = {folder: gathered(folder) for folder in parser.parse_args().folders}
    cells = [each for found in folders.values() for each in found]
    print(fitted(cells))
    names, constants = list(dict.fromkeys(each.table for each in cells)), {}
    for left_out in (names[::2], names[1::2]):
        by = fitted([each for each in cells if each.table not in left_out])
        constants |= dict.fromkeys(left_out, by)
    for folder, found in folders.items():
        title = f"{folder.name}: each table with constants fitted on the half that it is not in"
        report(title, [(each, constants[each.table]) for each in found])


if __name__ == "__main__":
    main()
