"""Cross-products of features, and forward selection by sweeping them."""

from math import exp, log, sqrt

import numpy as np
from numpy.typing import NDArray

from keyless.kernels.arrays import Floats1, Floats2, Indices1, Indices2, Places2
from keyless.kernels.jit import inner, kernel
from keyless.kernels.lanes import LANES, add, load, store, times

Floats = NDArray[np.float64]

# The prior precision under which a chosen effect is swept out.
_RIDGE = 0.1
_BATCH = 16


@kernel
def sum_features(
    cells: Places2, mass: Floats1, bases: Floats1, blocks: Indices2, layout: Indices2, sums: Floats1
) -> None:
    """Sum, in each cell of each effect, its own features, those of later effects, and then 1.

    Cross-products follow from these, at far less cost than from a product for each row. `bases`
    and `blocks` are as in `kernels.logits`. `layout` has each effect's start and line in `sums`.
    """
    width = blocks[-1, 1] + 2 * LANES
    lines = np.zeros(_BATCH * width)
    for first in range(0, len(mass), _BATCH):
        count = min(_BATCH, len(mass) - first)
        for effect in range(cells.shape[1]):
            start, features = blocks[effect, 1], blocks[effect + 1, 1] - blocks[effect, 1]
            origin = blocks[effect, 2] - blocks[effect, 0] * features
            # Lanes past an effect's last feature are overwritten by what follows.
            for at in range(0, features, LANES):
                for row in range(count):
                    own = np.uint64(first + row)
                    lanes = load(bases, origin + cells[own, effect] * features + at)
                    store(lines, row * width + start + at, times(lanes, mass[own]))
        for row in range(count):
            store(lines, row * width + blocks[-1, 1], mass[first + row])
        for effect in range(cells.shape[1]):
            start, length = blocks[effect, 1], layout[1, effect]
            origin = layout[0, effect] - blocks[effect, 0] * length
            for row in range(count):
                place = origin + cells[np.uint64(first + row), effect] * length
                for at in range(0, length, LANES):
                    add(sums, place + at, load(lines, row * width + start + at))


@inner
def _eliminate(lines: Floats, first: int, count: int, column: int, end: int, ridge: float) -> float:
    """Divide some lines, up to `end`, by the Cholesky root of their block plus a ridge.

    Return the log determinant of that block, which starts at `column`.
    """
    width, logs, determinant = lines.shape[1], 0.0, 1.0
    for step in range(count):
        own = first + step
        pivot = max(lines[own, column + step], 0.0) + ridge
        determinant *= pivot
        if not 1e-200 < determinant < 1e200:
            logs, determinant = logs + log(determinant), 1.0
        scale = 1 / sqrt(pivot)
        for at in range(own * width, own * width + end, LANES):
            store(lines, at, times(load(lines, at), scale))
        for later in range(step + 1, count):
            factor, offset = -lines[own, column + later], (later - step) * width
            for at in range(own * width, own * width + end, LANES):
                add(lines, at + offset, times(load(lines, at), factor))
    return logs + log(determinant)


@inner
def _log_mean(twice: Floats) -> float:
    """Average Bayes factors, given as twice their logs. Rounding errors then break no tie."""
    most, total = -np.inf, 0.0
    for prior in range(len(twice)):
        most = max(most, twice[prior])
    for prior in range(len(twice)):
        total += exp((twice[prior] - most) / 2) / len(twice)
    return float(np.rint((most / 2 + log(total)) * 1e6) / 1e6)


@inner
def _rough(
    first: int, end: int, information: Floats, slopes: Floats, priors: Floats, noise: Floats,
    twice: Floats,
) -> None:  # fmt: skip
    """Find twice the log Bayes factors of some directions, as if they were independent."""
    for prior in range(len(priors)):
        total, determinant = 0.0, 1.0
        for output in range(len(noise)):
            variance, squares = priors[prior, output], 0.0
            for a in range(np.uint64(first), np.uint64(end)):
                precision = 1 + max(information[a], 0.0) * variance
                squares += slopes[a, output] ** 2 / precision
                determinant *= precision
                if determinant > 1e200:
                    total, determinant = total - log(determinant), 1.0
            total += squares * variance / noise[output]
        twice[prior] = total - log(determinant)


@kernel
def select_effects(
    gram: Floats2, slopes: Floats2, starts: Indices1, priors: Floats2, size: float, bars: Floats1,
    swept: Floats2, trial: Floats2, chosen: Indices1, evidence: Floats1,
) -> int:  # fmt: skip
    """Choose effects one at a time by their Bayes factors, and return how many pass their bars.

    `gram` and (directions, outputs) `slopes` are for directions whose prior variance is one of
    (choices, outputs) `priors`. Each effect's directions begin at its place in `starts`. A line
    of `swept` starts as zeros, and gets a direction's cross-products, its slopes, and a line of
    the identity.
    """
    side, outputs, width = gram.shape[1], priors.shape[1], swept.shape[1]
    twice, noise, information = np.zeros(len(priors)), np.zeros(outputs), np.zeros(len(gram))
    for a in range(len(gram)):
        information[a] = gram[a, a]
    for output in range(outputs):
        noise[output] = 1.0
    # A literal zero would have `_eliminate` compiled a second time.
    count = done = top = int(starts[0])
    freedom, is_tried = 1.0, np.zeros(len(bars))
    while True:
        # The rough evidence is quick to find, and tells which effect to try next.
        best, most = -1, -np.inf
        for effect in range(len(bars)):
            if not is_tried[effect]:
                end = starts[effect + 1]
                _rough(starts[effect], end, information, slopes, priors, noise, twice)
                rough = _log_mean(twice)
                if rough > max(most, min(bars[effect], 0.0)):
                    best, most = effect, rough
        if best < 0:
            return count
        first, own, is_tried[best] = starts[best], starts[best + 1] - starts[best], 1.0
        for line in range(done, done + own):
            for at in range(0, side, LANES):
                store(swept, line * width + at, load(gram, (first + line - done) * side + at))
            for before in range(done):
                factor = -swept[before, first + line - done]
                for at in range(0, side, LANES):
                    add(swept, line * width + at, times(load(swept, before * width + at), factor))
        for prior in range(len(priors)):
            twice[prior] = 0.0
            for output in range(outputs):
                for line in range(own):
                    for at in range(0, own, LANES):
                        lanes = load(swept, (done + line) * width + first + at)
                        store(trial, line * trial.shape[1] + at, lanes)
                    trial[line, own] = slopes[first + line, output]
                variance = priors[prior, output]
                logs = _eliminate(trial, top, own, top, own + 1, 1 / variance)
                twice[prior] -= logs + own * log(variance)
                for line in range(own):
                    twice[prior] += trial[line, own] ** 2 / noise[output]
        evidence[best] = _log_mean(twice)
        if not evidence[best] > bars[best]:
            continue
        for line in range(own):
            for output in range(outputs):
                swept[done + line, side + output] = slopes[first + line, output]
            swept[done + line, side + outputs + line] = 1.0
        _eliminate(swept, done, own, first, side + outputs + own, _RIDGE)
        left, freedom = size - freedom, freedom + own
        for line in range(done, done + own):
            for a in range(own):
                freedom -= _RIDGE * swept[line, side + outputs + a] ** 2
            for a in range(len(gram)):
                information[a] -= swept[line, a] ** 2
        for output in range(outputs):
            squares = noise[output] * left
            for line in range(done, done + own):
                found = swept[line, side + output]
                squares -= found * found
                for a in range(len(gram)):
                    slopes[a, output] -= swept[line, a] * found
            noise[output] = min(max(squares / max(size - freedom, 1.0), 1 / size), 1.0)
        chosen[count], count, done = best, count + 1, done + own
