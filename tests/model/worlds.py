"""Small populations whose every probability is known."""

import numpy as np
import polars as pl


class World:
    """A joint table over named columns, whose labels are v0, v1 and so on."""

    def __init__(self, names, joint):
        self.names, self.joint = list(names), joint / joint.sum()

    def margin(self, *names):
        places = [self.names.index(name) for name in names]
        return np.einsum(self.joint, range(len(self.names)), places)

    def given(self, target, *by):
        table = self.margin(*by, target)
        return table / table.sum(axis=-1, keepdims=True)

    def tilted(self, **odds):
        """The population as a sample sees it that favours some levels."""
        joint = self.joint
        for name, factors in odds.items():
            shape = [-1 if held == name else 1 for held in self.names]
            joint = joint * np.reshape(factors, shape)
        return World(self.names, joint)

    def rows(self, count, seed, names=None):
        cells = np.random.default_rng(seed).choice(self.joint.size, count, p=self.joint.ravel())
        codes = dict(zip(self.names, np.unravel_index(cells, self.joint.shape), strict=True))
        return labelled({name: codes[name] for name in names or self.names})


def labelled(codes):
    return pl.DataFrame(codes).select(pl.format("v{}", pl.col(c)).alias(c) for c in codes)


def softmax(logits):
    odds = np.exp(logits)
    return odds / odds.sum(axis=-1, keepdims=True)


def linked_world(seed, shared=(3, 2), hidden=0.0, strength=1.0):
    """y and z depend additively on x0, x1 and so on, and on each other as much as `hidden`."""
    random = np.random.default_rng(seed)
    cells = np.indices(shared)

    def logits(levels):
        effects = (random.normal(size=(n, levels))[x] for n, x in zip(shared, cells, strict=True))
        return strength * sum(effects) / np.sqrt(len(shared))

    x = random.dirichlet(np.full(cells[0].size, 8)).reshape(shared)
    y = softmax(logits(3))
    z = softmax(logits(2)[..., None, :] + hidden * np.outer([-1, 0, 1], [-1, 1]))
    names = [f"x{place}" for place in range(len(shared))]
    return World([*names, "y", "z"], x[..., None, None] * y[..., None] * z)


def two_samples(world, count, seed=0):
    shared = world.names[:-2]
    return {
        "a": world.rows(count, 2 * seed, [*shared, "y"]),
        "b": world.rows(count, 2 * seed + 1, [*shared, "z"]),
    }


def figures(answer, name="estimate"):
    """One column of an answer's frame, with an axis for each of its label columns."""
    frame = answer.to_polars()
    shape = [frame[column].n_unique() for column in frame.select(pl.col(pl.String)).columns]
    return frame[name].to_numpy().reshape(shape)


def holds(answer, kind, truth):
    low, high = (figures(answer, f"{kind}_{end}") for end in ("low", "high"))
    return (low <= truth + 1e-12) & (truth <= high + 1e-12)


def width(answer, kind):
    return figures(answer, f"{kind}_high") - figures(answer, f"{kind}_low")
