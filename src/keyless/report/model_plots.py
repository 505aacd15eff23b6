"""Pictures of a model: what joins its tables, and its whole graph."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from keyless._util.atomic import PathLike
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.report.canvas import (
    TEXT,
    caption,
    check,
    frame_rows,
    picture,
    saved,
)
from keyless.report.data.association import association_in
from keyless.report.data.graph import Graph, graph_of
from keyless.report.data.joins import MOST_SHOWN, Joins, joins_of
from keyless.report.look import (
    STRENGTH,
    graph_key,
    line_width,
    shortened,
    table_colour,
)
from keyless.validate.simulation import simulated

_BOX_WIDTH = 18
# Enough for strengths that are shown to two places.
_ROWS = 60_000


def plot_model(
    codebook: Codebook, network: Network, provenance: Provenance, path: PathLike | None, edges: bool
) -> Figure:
    association = association_in(simulated(network, provenance, _ROWS), network.sizes)
    if provenance.is_fusion and not edges:
        return _plot_joins(joins_of(codebook, provenance, association), path)
    return _plot_graph(graph_of(codebook, network, provenance, association), path)


def _plot_joins(joins: Joins, path: PathLike | None) -> Figure:
    """Put the tables on either side of the shared columns, with lines as wide as their strength."""
    shared, sides = joins.shared[:MOST_SHOWN], (joins.ends[::2], joins.ends[1::2])
    check(path, len(joins.ends), "Write the graph with to_dot() instead.")
    figure = picture(9, 1.5 + 0.8 * max(len(shared), 0.8 * len(sides[0]), 3))
    axes = figure.subplots()
    heights = {name: (place + 0.5) / len(shared) for place, name in enumerate(shared)}

    def box(x: float, y: float, name: str, colour: str, align: str) -> None:
        text = textwrap.fill(shortened(name, 2 * _BOX_WIDTH), _BOX_WIDTH)
        frame = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": colour, "lw": 2}
        axes.text(x, y, text, ha=align, va="center", size=10, bbox=frame, **TEXT)

    along = np.linspace(0, 1, 40)
    for sign, align, ends in zip((-1, 1), ("right", "left"), sides, strict=True):
        for place, end in enumerate(ends):
            y, colour = (place + 0.5) / len(ends), table_colour(end.home)
            box(sign * 0.68, y, end.name, colour, align)
            for name in (name for name in shared if name in end.strengths):
                strength = end.strengths[name]
                across = sign * np.append(0, 0.15 + 0.53 * along)
                down = np.append(0, along**2 * (3 - 2 * along)) * (y - heights[name])
                down += heights[name]
                style, width = "--" if strength is None else "-", line_width(strength)
                axes.plot(across, down, style, color=colour, lw=width, alpha=0.6)
    for name, y in heights.items():
        box(0, y, name, table_colour(None), "center")
        held = [end for side in sides for end in side if end.strengths.get(name) is not None]
        for place, end in enumerate(held):
            below = 28 * (place - (len(held) - 1) / 2), -27 - 6 * (len(name) > _BOX_WIDTH)
            look: dict[str, Any] = TEXT | {
                "color": table_colour(end.home),
                "size": 9,
                "weight": "bold",
            }
            text = f"{end.strengths[name]:.2f}"
            axes.annotate(text, (0, y), below, textcoords="offset points", ha="center", **look)
    axes.set(xlim=(-1.1, 1.1), ylim=(1, 0))
    axes.set_axis_off()
    remark = "A line's width and figure say how closely a table's own columns follow a shared "
    remark += f"column, on average. {STRENGTH}"
    if left := len(joins.shared) - len(shared):
        remark += f" {left:,} weaker shared columns are not drawn."
    caption(figure, axes, "What joins the tables", [], textwrap.fill(remark, 130))
    return saved(figure, path)


def _plot_graph(graph: Graph, path: PathLike | None) -> Figure:
    """List the columns, coloured by table, with an arc from each parent down to its child."""
    count = len(graph.names)
    check(path, count, "Write the graph with to_dot() instead.")
    figure = picture(8, 1.7 + 0.24 * count)
    axes = figure.subplots()
    turn = np.linspace(0, np.pi, 40)
    longest = max((child - parent for parent, child, _ in graph.edges), default=1)
    for parent, child, strength in graph.edges:
        width, opacity = line_width(strength) / 4, min(0.2 + 2 * strength, 0.9)
        across = np.sqrt((child - parent) / longest) * np.sin(turn)
        down = parent + (child - parent) * (1 - np.cos(turn)) / 2
        axes.plot(across, down, color=table_colour(graph.homes[child]), lw=width, alpha=opacity)
    for place, home in enumerate(graph.homes):
        axes.add_line(_node(home, [0], [place]))
    frame_rows(axes, [shortened(name, 44) for name in graph.names], count, [False] * count)
    axes.set(xlim=(-0.02, 1.02), xticks=[])
    key = [_node(home, [], [], shortened(name, 20)) for name, home in graph_key(graph)]
    remark = "Each line runs from a parent down to its child; heavier lines join more closely\n"
    remark += "related columns. A line shows dependence, not cause."
    caption(figure, axes, f"{count:,} columns and {len(graph.edges):,} edges", key, remark)
    return saved(figure, path)


def _node(home: int | None, x: list[int], y: list[int], label: str = "") -> Line2D:
    marker = "s" if home is None else "o"
    return Line2D(x, y, color=table_colour(home), marker=marker, ms=8, linestyle="", label=label)
