"""Variable elimination, planned and run row by row over a packed network.

The records are described in keyless.infer.packed. A step is a factor that is computed: it
multiplies its inputs along one column, the pivot, for each combination of the other unknown
columns in them. Known columns only shift offsets, so nothing is expanded over them. A plan is
kept while rows leave the same columns unknown, and a step while its inputs keep their values.
"""

import math
from typing import Any

import numpy as np

from keyless.kernels.arrays import Codes2, Flags2, Floats1, Floats2, Halves1, Indices1, Outcomes1
from keyless.kernels.jit import inner, kernel
from keyless.kernels.records import Axes, Factors, Nodes

PENDING, DONE, IMPOSSIBLE, TOO_DEAR = range(4)
UNKNOWN, KNOWN, BAND = range(3)

# No factor exceeds 1, so what underflows cannot matter to a total above this.
SAFE_TOTAL = 1e-250
LARGEST_ARENA = 2**26
# A plan takes about as long as so many multiplications for each column. Dear ones are tried anew.
PLANNING, MOST_TRIALS = 600, 64


@inner
def _prune(nodes: Any, axes: Any, drawing: bool) -> None:
    """Keep the conditionals that bear on the wanted columns or can rule the evidence out."""
    count = len(nodes) - 1
    for column in range(count):
        node = nodes[column]
        node.needed = node.state != UNKNOWN or (node.wanted and not drawing)
        node.reached = node.wanted and node.state != KNOWN
        node.kept = False
        node.place = node.mark = -1
    growing = True
    while growing:
        growing = False
        for rank in range(count):
            node = nodes[nodes[rank].upward]
            if node.needed and not node.kept:
                touched = node.has_zeros and node.state != UNKNOWN
                for a in range(node.first_axis, node.end_axis):
                    member = nodes[axes[a].column]
                    member.needed = True
                    touched |= member.reached
                if touched:
                    node.kept = growing = True
                    for a in range(node.first_axis, node.end_axis):
                        member = nodes[axes[a].column]
                        member.reached = member.state != KNOWN


@inner
def _lay_step(nodes: Any, factors: Any, axes: Any, index: int) -> None:
    """Give a step its axes, its room in the arena and the running cost of the plan."""
    step, before = factors[index], factors[index - 1]
    levels = nodes[step.pivot].levels
    end = step.first_axis = before.end_axis
    room = step.ones = before.end
    cells, cost = 1.0, before.cost
    source = step.inputs
    while source >= 0:
        factor = factors[source]
        for a in range(factor.first_axis, factor.end_axis):
            column = axes[a].column
            node = nodes[column]
            if node.state != KNOWN and column != step.pivot and node.mark != index and cells < 1e12:
                node.mark = index
                axes[end].column = column
                axes[end].resume = source
                end += 1
                cells *= node.levels
        room += levels
        factor.partial = room
        cost += cells * (levels + factor.end_axis - factor.first_axis + 4)
        source = factor.next
    step.end_outer = end
    step.cost = cost + cells * (levels + 4)
    if step.normalises and nodes[step.pivot].state != KNOWN:
        axes[end].column = step.pivot
        end += 1
    step.end_axis = end
    stride = 1
    while end > step.first_axis:
        end -= 1
        axes[end].stride = stride
        stride *= nodes[axes[end].column].levels
    step.start = room + levels
    step.end = step.start + stride


@inner
def _cheapest(nodes: Any, graph: Any, width: Any, drawing: bool, trial: Any) -> int:
    """Return the column whose elimination adds the least weight of new links, or -1.

    Later trials jitter the scores. `graph` marks the links between places, and
    then lists each place's neighbours.
    """
    best, least = -1, math.inf
    for place in range(width):
        column = nodes[place].placed
        node = nodes[column]
        if node.reached and (drawing or not node.wanted):
            if node.score < 0:
                cells, fill, degree, listed = 1.0, 0.0, 0, (width + place) * width
                for k in range(node.degree):
                    other = graph[listed + k]
                    near = nodes[other]
                    if near.reached:
                        cells *= near.levels if cells < 1e15 else 1
                        for earlier in range(degree if cells < 1e15 else 0):
                            third = nodes[graph[listed + earlier]]
                            if not graph[near.place * width + third.place]:
                                fill += near.levels * third.levels
                        graph[listed + degree] = other
                        degree += 1
                node.degree = degree
                node.score = fill + math.log(cells) / 64 if cells < 1e15 else cells
                node.score *= 1 + (trial * (column + 7) * (column + 7) * 40503 & 0xFFFF) / 2**15
            if node.score < least:
                best, least = column, node.score
    return best


@inner
def _plan(
    nodes: Any, factors: Any, axes: Any, graph: Any, drawing: bool, budget: float, trial: Any
) -> int:
    """Lay out the steps and return the last, or -1 once they cost more than the budget."""
    _prune(nodes, axes, drawing)
    count = len(nodes) - 1
    last: int = nodes[count].likelihood
    width, waiting = np.int64(0), -1  # A bare 0 would compile `_cheapest` twice.
    for column in range(count):
        node = nodes[column]
        if not node.kept:
            continue
        if node.state != KNOWN:
            node.place = width
            nodes[width].placed = column
            node.score, node.degree = -1.0, 0
            width += 1
        made = node.first_term
        if node.end_term - made > 1:
            last += 1
            step = factors[last]
            step.inputs, step.pivot, step.normalises = made, column, True
            _lay_step(nodes, factors, axes, last)
            if step.cost > budget or step.end > LARGEST_ARENA:
                return -1
            made = last
        factors[made].next = waiting
        waiting = made
        if node.state == BAND:
            factors[node.likelihood].next = waiting
            waiting = node.likelihood
    if budget < 0:
        return -1
    for k in range(width * width):
        graph[k] = 0
    joined = -1
    while True:
        source = waiting
        while source != joined:
            factor = factors[source]
            factor.signature = 0
            for a in range(factor.first_axis, factor.end_axis):
                node = nodes[axes[a].column]
                node.score = -1.0
                factor.signature |= 1 << (axes[a].column & 63)
                for b in range(factor.first_axis, factor.end_axis):
                    other = nodes[axes[b].column].place
                    if node.place >= 0 and other >= 0 and not graph[node.place * width + other]:
                        graph[node.place * width + other] = 1
                        graph[(width + node.place) * width + node.degree] = axes[b].column
                        node.degree += 1
            source = factor.next
        pivot = _cheapest(nodes, graph, width, drawing, trial)
        last += 1
        step = factors[last]
        step.inputs, step.pivot, step.normalises = -1, pivot if pivot >= 0 else count, False
        tail, source = step, waiting
        while source >= 0:
            factor = factors[source]
            following, taken = factor.next, pivot < 0
            if factor.signature >> (pivot & 63) & 1:
                for a in range(factor.first_axis, factor.end_axis):
                    taken |= axes[a].column == pivot
            if taken:
                factor.next = step.inputs
                step.inputs = source
            else:
                tail.next = source
                tail = factor
            source = following
        tail.next = -1
        _lay_step(nodes, factors, axes, last)
        if step.cost > budget or step.end > LARGEST_ARENA:
            return -1
        if pivot < 0:
            return last
        nodes[pivot].reached = False
        waiting, joined = last, step.next


@inner
def _run_step(
    nodes: Any, factors: Any, axes: Any, values: Any, arena: Any, index: int, logs: bool,
    uniform: float,
) -> None:  # fmt: skip
    """Fill a step's table or, given a uniform number, draw its pivot at the current values."""
    step = factors[index]
    pivot = nodes[step.pivot]
    levels, observed = pivot.levels, pivot.state == KNOWN
    first_step = nodes[len(nodes) - 1].likelihood
    product, out, source = step.start - levels, step.start, step.inputs
    for level in range(levels):
        arena[step.ones + level] = 0.0 if logs else 1.0
    while True:
        while source >= 0:
            factor = factors[source]
            at, stride, partial = factor.start, 0, factor.partial
            for a in range(factor.first_axis, factor.end_axis):
                axis = axes[a]
                if axis.column == step.pivot:
                    stride = axis.stride
                else:
                    at += axis.stride * nodes[axis.column].value
            computed = source > first_step
            end = partial + levels
            while partial < end:
                entry = arena[at] if computed else values[at]
                earlier = arena[partial - levels]
                if logs:
                    arena[partial] = earlier + (entry if computed else math.log(entry))
                else:
                    arena[partial] = earlier * entry
                at += stride
                partial += 1
            source = factor.next
        top, total = -1e300, 0.0
        if logs:
            for level in range(levels):
                if arena[product + level] > top:
                    top = arena[product + level]
        for level in range(levels):
            entry = arena[product + level]
            total += math.exp(entry - top) if logs else entry
        if uniform >= 0:
            left = uniform * total
            for level in range(levels):
                entry = arena[product + level]
                entry = math.exp(entry - top) if logs else entry
                if entry > 0 and left >= 0:
                    pivot.value = level
                left -= entry
            return
        if logs:
            total = top + math.log(total)
        if step.normalises:
            for level in range(1 if observed else levels):
                entry = arena[product + (pivot.code if observed else level)]
                arena[out] = entry - total if logs else entry / total
                out += 1
        else:
            arena[out] = total
            out += 1
        a = step.end_outer
        while source < 0:
            a -= 1
            if a < step.first_axis:
                return
            node = nodes[axes[a].column]
            node.value += 1
            if node.value < node.levels:
                source = axes[a].resume
            else:
                node.value = 0


@inner
def _run(
    nodes: Any, factors: Any, axes: Any, values: Any, arena: Any, last: int, logs: bool,
    afresh: bool,
) -> float:  # fmt: skip
    """Run the steps whose inputs changed, and return the sum of the last one's table."""
    for index in range(nodes[len(nodes) - 1].likelihood + 1, last + 1):
        step = factors[index]
        changed, source = afresh, step.inputs
        while source >= 0 and not changed:
            factor = factors[source]
            changed = factor.changed
            for a in range(factor.first_axis, factor.end_axis):
                changed |= nodes[axes[a].column].changed
            source = factor.next
        step.changed = changed
        if changed:
            _run_step(nodes, factors, axes, values, arena, index, logs, -1.0)
    step = factors[last]
    top, total = -1e300, 0.0
    if logs:
        for cell in range(step.start, step.end):
            if arena[cell] > top:
                top = arena[cell]
    for cell in range(step.start, step.end):
        if logs:
            arena[cell] = math.exp(arena[cell] - top)
        total += arena[cell]
    return total


@kernel
def eliminate(
    nodes: Nodes, factors: Factors, axes: Axes, values: Floats1, graph: Halves1, arena: Floats1,
    wanted: Indices1, codes: Codes2, budget: float, streams: Indices1, weights: Floats1,
    tables: Floats2, outcomes: Outcomes1, kept: Flags2,
) -> int:  # fmt: skip
    """Answer each pending row of `codes`, (columns, rows), whose plan is within the budget.

    With `streams`, draw the row's unknown ancestors of evidence into `codes`. Without, add its
    table of the wanted columns, times its weight, to `tables`; equal runs of rows share a table.
    A row that is too dear gets the conditionals that matter to it marked in `kept`.
    Return the size of arena that the rows still pending need.
    """
    count, drawing = len(nodes) - 1, len(streams) > 0
    for column in range(count):
        nodes[column].wanted, nodes[column].answer_stride = False, 0
    stride = 1
    for place in range(len(wanted)):
        node = nodes[wanted[len(wanted) - 1 - place]]
        node.wanted, node.answer_stride = True, stride
        stride *= node.levels
    last, room, logs, started = -1, 0, False, False
    for row in range(len(outcomes)):
        if outcomes[row] != PENDING:
            continue
        afresh, started = not started, True
        for column in range(count):
            node, code = nodes[column], codes[column, row]
            node.changed = code != node.code
            if node.changed:
                state = UNKNOWN if code < 0 else KNOWN if code < node.levels else BAND
                afresh |= state != node.state
                node.code, node.state = code, state
                node.value = code if state == KNOWN else 0
                factors[node.likelihood].start = node.bands + (code - node.levels) * node.levels
        # Other orders are tried while that costs little beside the cheapest plan so far.
        trial: Any = np.int64(0)
        best, least, tried = 0, budget, 0
        while afresh:
            last = _plan(nodes, factors, axes, graph, drawing, least, trial)
            if last >= 0:
                best, least = trial, factors[last].cost
            tried += 1
            is_done = tried >= MOST_TRIALS or least < 4 * tried * PLANNING * len(nodes)
            if trial == best and (is_done or last < 0):
                break
            trial = best if is_done else tried
        if last < 0:
            outcomes[row] = TOO_DEAR
            for column in range(count):
                kept[column, row] = nodes[column].kept
            continue
        answer = factors[last]
        if answer.end > len(arena):
            room = answer.end if answer.end > room else room
            continue
        afresh |= logs
        logs = False
        while True:
            total = _run(nodes, factors, axes, values, arena, last, logs, afresh | logs)
            if total > SAFE_TOTAL or logs:
                break
            logs = True
        outcomes[row] = DONE if total > 0 else IMPOSSIBLE
        if not total > 0:
            continue
        if drawing:
            stream, index = streams[row], last - 1
            while index > nodes[count].likelihood and not factors[index].normalises:
                stream = stream * 6364136223846793005 + 1442695040888963407
                uniform = ((stream >> 11) & (2**53 - 1)) / 2**53
                _run_step(nodes, factors, axes, values, arena, index, logs, uniform)
                index -= 1
            for drawn in range(index + 1, last):
                column = factors[drawn].pivot
                codes[column, row] = nodes[column].value
                nodes[column].value = 0
            continue
        at, table = 0, row // (len(outcomes) // len(tables))
        for column in range(count):
            at += nodes[column].value * nodes[column].answer_stride
        scale = weights[row] / total
        for cell in range(answer.start, answer.end):
            tables[table, at] += arena[cell] * scale
            a = answer.end_axis
            while a > answer.first_axis:
                a -= 1
                node = nodes[axes[a].column]
                node.value += 1
                at += node.answer_stride
                if node.value < node.levels:
                    break
                node.value = 0
                at -= node.levels * node.answer_stride
    return room
