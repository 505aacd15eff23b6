"""Simulated populations whose every conditional is known, and a model's distance from them."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import keyless as kl


def labelled(codes):
    """Write level numbers as labels that sort in the same order."""
    return pl.DataFrame(codes).select(
        pl.format("v{}", pl.col(name).cast(pl.String).str.zfill(3)).alias(name) for name in codes
    )


def softmax(logits):
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def drawn(shares, rng):
    """Draw a level for each row of shares."""
    return (rng.random((len(shares), 1)) > shares.cumsum(axis=1)[:, :-1]).sum(axis=1)


def standardised(values):
    return (values - values.mean()) / values.std()


@dataclass(frozen=True)
class World:
    """Uniform, independent shared columns, and own columns that are independent given them.

    Attributes:
        sizes: The levels of each shared column.
        children: For each own column, a function from the shared columns' level numbers to its
            logits, (rows, levels), or to the log odds of a column of two levels. The columns go
            to the left and the right table in turn.
    """

    sizes: list
    children: list

    def shared(self, count, rng):
        return {f"x{i}": rng.integers(size, size=count) for i, size in enumerate(self.sizes)}

    def shares(self, child, shared):
        logits = self.children[child](list(shared.values()))
        return softmax(np.column_stack([0 * logits, logits]) if logits.ndim == 1 else logits)

    def table(self, children, count, rng):
        shared = self.shared(count, rng)
        rows = labelled(shared | {f"y{i}": drawn(self.shares(i, shared), rng) for i in children})
        # Listed labels are taken as meant, where many numbered ones would pass for ids.
        return kl.Table(rows, levels={x: rows[x].unique().sort().to_list() for x in shared})

    def fit(self, count, rng):
        own = range(len(self.children))
        left, right = self.table(own[::2], count, rng), self.table(own[1::2], count, rng)
        return kl.fit({"left": left, "right": right})

    def cost(self, count, rng):
        """Fit on `count` rows a table; return 2 * count * KL from the truth, for the mean child.

        Maximum likelihood in a right model of k parameters costs k on this scale.
        """
        model, shared = self.fit(count, rng), self.shared(400, rng)
        rows, divergences = labelled(shared), []
        for child in range(len(self.children)):
            truth = self.shares(child, shared)
            names = [f"y{child}=v{level:03}" for level in range(truth.shape[1])]
            found = model.predict(rows, f"y{child}")[names].to_numpy()
            divergences.append((truth * np.log(truth / found)).sum(axis=1).mean())
        return 2 * count * np.mean(divergences)
