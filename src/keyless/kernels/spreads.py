"""The mass that a number's mixture gives to some spans, and draws within them.

The mixture has some spreads, whose scores are location + scale * residual, and then some atoms.
`centres` is (spreads + atoms, cases): the location of each spread, and the value of each atom. Only
the first spread has `scales`. `ends` is (classes + 1, cases): the share below each class of
residuals and below each atom, and then that of all. keyless.infer.mixture makes the other tables.

Points go through one short loop after another, so that many are under way at once.
"""

from typing import Annotated, Any

import numpy as np
from numpy import uint64

from keyless.kernels.arrays import Floats1, Floats2, Floats3, Indices1, Places1, record
from keyless.kernels.jit import inner, kernel

BEYOND = 1e9
"""A score that no residual reaches."""

# The fields of (fields, places, lines) spans. Each has two ends in scores, in limits and in
# positions. Its mass is FACTOR times that of the spreads, plus FIXED, plus that of its atoms.
SCORES, LIMITS, POSITIONS, FACTOR, FIXED = 0, 2, 4, 6, 7
# A spread has some classes, each with the same number of steps between quantiles of its residuals.
SPREAD = record("first_slot first_step first_class classes steps", "least most density")
# A step starts at some `part` of its `own` class. The last of a spread has no top.
STEP = record(reals="bottom top rise part slope", places="own")
Spreads = Annotated[Any, SPREAD, 1]
Steps = Annotated[Any, STEP, 1]
_BATCH = 256


@kernel
def accumulate(odds: Floats2, ends: Floats2) -> None:
    """Turn (classes, cases) odds into `ends`."""
    for j in range(odds.shape[1]):
        ends[0, j] = 0.0
    for own in range(len(odds)):
        for j in range(odds.shape[1]):
            ends[own + 1, j] = ends[own, j] + odds[own, j]
    for j in range(odds.shape[1]):
        ends[0, j] = 1 / (ends[len(odds), j] + 1e-300)
    for own in range(1, len(ends)):
        for j in range(odds.shape[1]):
            ends[own, j] *= ends[0, j]
    for j in range(odds.shape[1]):
        ends[0, j] = 0.0


@inner
def _below(
    spread: Any, guide: Any, steps: Any, ends: Any, cases: Any, slots: Any, points: Any, count: int
) -> None:
    """Turn residuals into the share below them, that of earlier spreads included.

    Even slots say where among the steps to look, which saves a search (Chen and Asau, 1974).
    """
    least, most, density, first = spread.least, spread.most, spread.density, spread.first_slot
    for j in range(count):
        residual = points[j] if points[j] > least else least
        points[j] = residual = residual if residual < most else most
        slots[j] = np.int32((residual - least) * density) + first
    for j in range(count):
        at, residual, case = uint64(guide[slots[j]]), points[j], cases[j]
        while steps[at].top <= residual:
            at += uint64(1)
        step = steps[at]
        start, part = ends[step.own, case], step.part + (residual - step.bottom) * step.slope
        points[j] = start + (ends[step.own + uint64(1), case] - start) * part


@kernel
def masses(
    spreads: Spreads, guide: Places1, steps: Steps, centres: Floats2, scales: Floats1,
    ends: Floats2, spans: Floats3, lines: Indices1, out: Floats2,
) -> None:  # fmt: skip
    """Find (places, cases) masses. Each case takes its line of `spans`, or else the only one."""
    points, reached, before = np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH)
    cases, slots = np.empty(_BATCH, np.uint32), np.empty(_BATCH, np.uint32)
    is_one = spans.shape[2] == 1
    for first in range(0, out.shape[1], _BATCH):
        count, last = min(_BATCH, out.shape[1] - first), np.nan
        for j in range(count):
            cases[j] = first + j
        for place in range(len(out)):
            for side in range(2):
                score = spans[SCORES + side, place, 0] if is_one else np.nan
                for j in range(count if side else 0):
                    before[j] = reached[j]
                for j in range(0 if score == last else count):
                    reached[j] = 0.0
                for s in range(0 if score == last else len(spreads)):
                    if abs(score) >= BEYOND:
                        own = uint64(spreads[s].first_class + spreads[s].classes * (score > 0))
                        for j in range(count):
                            reached[j] += ends[own, uint64(first + j)]
                        continue
                    for j in range(0 if is_one else count):
                        points[j] = spans[SCORES + side, place, uint64(lines[uint64(first + j)])]
                    for j in range(count):
                        point = (score if is_one else points[j]) - centres[s, uint64(first + j)]
                        points[j] = point if s else point / scales[uint64(first + j)]
                    _below(spreads[s], guide, steps, ends, cases, slots, points, count)
                    for j in range(count):
                        reached[j] += points[j]
                last = score
            factor, fixed = spans[FACTOR, place, 0], spans[FIXED, place, 0]
            for j in range(count if is_one else 0):
                out[place, uint64(first + j)] = (reached[j] - before[j]) * factor + fixed
            for j in range(0 if is_one else count):
                line = uint64(lines[uint64(first + j)])
                mass = (reached[j] - before[j]) * spans[FACTOR, place, line]
                out[place, uint64(first + j)] = mass + spans[FIXED, place, line]
            for atom in range(len(spreads), len(centres)):
                own = uint64(len(ends) - 1 - len(centres) + atom)
                for j in range(count):
                    case = uint64(first + j)
                    line, value = uint64(0 if is_one else lines[case]), centres[atom, case]
                    if spans[LIMITS, place, line] <= value < spans[LIMITS + 1, place, line]:
                        out[place, case] += ends[own + uint64(1), case] - ends[own, case]


@kernel
def quantiles(
    spreads: Spreads, guide: Places1, steps: Steps, centres: Floats2, scales: Floats1,
    ends: Floats2, spans: Floats2, lines: Indices1, drawn: Indices1, uniforms: Floats1,
    curve: Floats2, out: Floats2,
) -> None:  # fmt: skip
    """Find the position at a quantile of each draw's line of (fields, lines) `spans`, in its case.

    `curve` maps scores to positions. The second line of `out` takes the value of an atom, or NaN.
    """
    reached, shares = np.empty((len(centres), 2, _BATCH)), np.empty(_BATCH)
    points, cases = np.empty(_BATCH), np.empty(_BATCH, np.uint32)
    lows: Any = np.empty(_BATCH, np.uint32)
    for first in range(0, len(drawn), _BATCH):
        count = min(_BATCH, len(drawn) - first)
        for j in range(count):
            draw, line = uint64(first + j), uint64(lines[uint64(first + j)])
            cases[j], shares[j], start = drawn[draw], 0.0, spans[POSITIONS, line]
            # Other terms can call for a level that the mixture does not reach.
            out[0, draw] = start + uniforms[draw] * (spans[POSITIONS + 1, line] - start)
            out[1, draw] = np.nan
        for s in range(len(centres)):
            for side in range(2 if s < len(spreads) else 0):
                for j in range(count):
                    point = spans[SCORES + side, uint64(lines[uint64(first + j)])]
                    point -= centres[s, cases[j]]
                    points[j] = point if s else point / scales[cases[j]]
                _below(spreads[s], guide, steps, ends, cases, lows, points, count)
                for j in range(count):
                    reached[s, side, j] = points[j]
            own = uint64(len(ends) - 1 - len(centres) + s)
            for j in range(0 if s < len(spreads) else count):
                line, value = uint64(lines[uint64(first + j)]), centres[s, cases[j]]
                is_inside = spans[LIMITS, line] <= value < spans[LIMITS + 1, line]
                reached[s, 0, j] = ends[own, cases[j]]
                reached[s, 1, j] = ends[own + uint64(is_inside), cases[j]]
            for j in range(count):
                shares[j] += (reached[s, 1, j] - reached[s, 0, j]) * uniforms[uint64(first + j)]
        for s in range(len(spreads)):
            start, classes, each = spreads[s].first_class, spreads[s].classes, spreads[s].steps
            for j in range(count):
                points[j], lows[j] = reached[s, 0, j] + shares[j], start
            for later in range(start + 1, start + classes):
                for j in range(count):
                    lows[j] += ends[uint64(later), cases[j]] <= points[j]
            for j in range(count):
                low = ends[lows[j], cases[j]]
                points[j] = (points[j] - low) / (ends[lows[j] + uint64(1), cases[j]] - low + 1e-300)
            for j in range(count):
                part = points[j] * each if points[j] > 0 else 0.0
                part = part if part < each else each
                whole = min(np.int32(part), each - 1)
                points[j] = part - whole
                lows[j] = spreads[s].first_step + (lows[j] - start) * each + whole
            for j in range(count):
                residual = steps[lows[j]].bottom + points[j] * steps[lows[j]].rise
                points[j] = centres[s, cases[j]] + (residual if s else residual * scales[cases[j]])
                lows[j] = 0
            span = curve.shape[1] - 1
            while span > 1:
                half = uint64(span >> 1)
                for j in range(count):
                    lows[j] += half * uint64(curve[0, lows[j] + half] <= points[j])
                span -= span >> 1
            for j in range(count):
                low, high, draw = uint64(lows[j]), lows[j] + uint64(1), uint64(first + j)
                along = (points[j] - curve[0, low]) / (curve[0, high] - curve[0, low] + 1e-300)
                mass, line = reached[s, 1, j] - reached[s, 0, j], uint64(lines[draw])
                if shares[j] >= 0 and mass > 1e-12:
                    along = min(max(along, 0.0), 1.0)
                    position = curve[1, low] + along * (curve[1, high] - curve[1, low])
                    position = max(position, spans[POSITIONS, line])
                    out[0, draw] = min(position, spans[POSITIONS + 1, line])
                shares[j] -= mass
        for s in range(len(spreads), len(centres)):
            for j in range(count):
                mass = reached[s, 1, j] - reached[s, 0, j]
                if shares[j] >= 0 and mass > 0:
                    out[1, uint64(first + j)] = centres[s, cases[j]]
                shares[j] -= mass
