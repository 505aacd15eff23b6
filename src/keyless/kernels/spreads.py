"""The distribution function of scores that are location + scale * residual, and its inverse.

`moments` is (2, cases): the location and the scale. `quantiles` has the same number of steps in
each class of residuals. `ends` is (classes + 1, cases): the share below each class, then of all.
Points go through one short loop after another, so that many are under way at once.
"""

from typing import Any

import numpy as np
from numpy import uint64

from keyless.kernels.jit import kernel

BEYOND = 1e9
"""A score that no residual reaches."""

_SLOTS, _BATCH = 4096, 256


@kernel
def below(
    scores: Any, lines: Any, cases: Any, moments: Any, quantiles: Any, ends: Any, out: Any
) -> None:
    """Add to (places, points) the share of each point's case under its line of `scores`.

    Even slots say where among the quantiles to look, which saves a search (Chen and Asau, 1974).
    """
    steps = len(quantiles) - 1
    per_class, least, most = steps // (len(ends) - 1), quantiles[0], quantiles[steps]
    density = (_SLOTS - 1) / (most - least + 1e-300)
    # Each step's end, and the straight line that it takes through its class.
    courses, classes = np.empty((steps, 4)), np.empty(steps, np.uint64)
    guide, slot = np.empty(_SLOTS, np.uint32), 0
    for step in range(steps):
        top = quantiles[step + 1] if step < steps - 1 else np.inf
        courses[step, 0], courses[step, 1], classes[step] = top, quantiles[step], step // per_class
        courses[step, 2] = 1 / (per_class * (quantiles[step + 1] - quantiles[step]) + 1e-300)
        courses[step, 3] = step % per_class / per_class
        while slot < _SLOTS and slot <= (top - least) * density:
            guide[slot] = step
            slot += 1
    work, found = np.empty((4, _BATCH)), np.empty((2, _BATCH), np.uint32)
    for first in range(0, len(cases), _BATCH):
        count = min(_BATCH, len(cases) - first)
        for j in range(count):
            found[1, j] = case = uint64(cases[uint64(first + j)])
            work[0, j], work[1, j] = moments[0, case], moments[1, case]
        for j in range(count):
            work[1, j] = 1 / work[1, j]
        for place in range(len(out)):
            score = scores[place, 0]
            if scores.shape[1] > 1:
                for j in range(count):
                    work[2, j] = scores[place, uint64(lines[uint64(first + j)])]
            elif abs(score) < BEYOND:
                for j in range(count):
                    work[2, j] = score
            else:
                for j in range(count if score > 0 else 0):
                    out[place, uint64(first + j)] += ends[uint64(len(ends) - 1), found[1, j]]
                continue
            for j in range(count):
                residual = (work[2, j] - work[0, j]) * work[1, j]
                residual = residual if residual > least else least
                work[2, j] = residual = residual if residual < most else most
                found[0, j] = np.int32((residual - least) * density)
            for j in range(count):
                at, residual = uint64(guide[found[0, j]]), work[2, j]
                while courses[at, 0] <= residual:
                    at += uint64(1)
                part = courses[at, 3] + (residual - courses[at, 1]) * courses[at, 2]
                own, case = classes[at], found[1, j]
                start = ends[own, case]
                work[3, j] = start + (ends[own + uint64(1), case] - start) * part
            for j in range(count):
                out[place, uint64(first + j)] += work[3, j]


@kernel
def invert(
    reached: Any, points: Any, cases: Any, moments: Any, quantiles: Any, ends: Any, scores: Any,
    positions: Any, out: Any,
) -> None:  # fmt: skip
    """Find the position that lies each point's share beyond the first of (2, points) `reached`.

    Points then fall by the share between the two. One that is negative already has its position.
    """
    classes = len(ends) - 1
    steps = (len(quantiles) - 1) // classes
    found = np.empty(_BATCH)
    lows: Any = np.empty(_BATCH, np.uint32)
    for first in range(0, len(points), _BATCH):
        count = min(_BATCH, len(points) - first)
        for j in range(count):
            found[j], lows[j] = reached[0, uint64(first + j)] + points[uint64(first + j)], 0
        for each in range(1, classes):
            for j in range(count):
                lows[j] += ends[each, uint64(cases[uint64(first + j)])] <= found[j]
        for j in range(count):
            own, case = uint64(lows[j]), uint64(cases[uint64(first + j)])
            start, end = ends[own, case], ends[own + uint64(1), case]
            found[j] = (found[j] - start) / (end - start + 1e-300)
        for j in range(count):
            part = found[j] if found[j] > 0 else 0.0
            found[j] = (lows[j] + (part if part < 1 else 1.0)) * steps
            lows[j] = min(np.int32(found[j]), len(quantiles) - 2)
        for j in range(count):
            low, case = uint64(lows[j]), uint64(cases[uint64(first + j)])
            rise = (found[j] - lows[j]) * (quantiles[low + uint64(1)] - quantiles[low])
            found[j], lows[j] = moments[0, case] + moments[1, case] * (quantiles[low] + rise), 0
        span = len(scores) - 1
        while span > 1:
            half = uint64(span >> 1)
            for j in range(count):
                lows[j] += half * uint64(scores[lows[j] + half] <= found[j])
            span -= span >> 1
        for j in range(count):
            low, high, point = uint64(lows[j]), lows[j] + uint64(1), uint64(first + j)
            along = (found[j] - scores[low]) / (scores[high] - scores[low] + 1e-300)
            mass = reached[1, point] - reached[0, point]
            if points[point] >= 0 and mass > 1e-12:
                along = min(max(along, 0.0), 1.0)
                out[point] = positions[low] + along * (positions[high] - positions[low])
            points[point] -= mass
