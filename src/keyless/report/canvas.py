"""What all plots share. Nothing here touches pyplot or its settings."""

import textwrap
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from keyless._util.atomic import PathLike, replacing
from keyless.errors import LimitError, OptionError
from keyless.report.look import (
    INK,
    shortened,
)

MOST_ROWS = 1000

_FORMATS = (".png", ".svg", ".pdf")
LABEL_WIDTH = 36
# Users' text is never read as mathematics, whatever their matplotlib settings.
TEXT: dict[str, Any] = {"parse_math": False, "usetex": False, "color": INK}


class _Picture(Figure):
    """A figure that a notebook shows even though pyplot does not know it."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := BytesIO(), format="png")
        return image.getvalue()


def picture(width: float, height: float) -> Figure:
    layout = ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08, wspace=0.07)
    return _Picture((width, height), dpi=110, layout=layout, facecolor="white")


def row_label(text: str) -> str:
    return "\n".join(textwrap.wrap(shortened(text, 60), LABEL_WIDTH, max_lines=2, placeholder="…"))


def frame_rows(axes: Axes, labels: Sequence[str], length: int, bold: Sequence[bool]) -> None:
    axes.set_yticks(range(len(labels)), labels, **TEXT)
    for label, is_bold in zip(axes.get_yticklabels(), bold, strict=True):
        label.set_fontweight("bold" if is_bold else "normal")
    axes.set(ylim=(length - 0.4, -0.6), facecolor="white")
    axes.tick_params(length=0, labelsize=9, labelcolor=INK, pad=6)
    for spine in axes.spines.values():
        spine.set_visible(False)


def caption(figure: Figure, axes: Axes, title: str, key: Sequence[Line2D], remark: str) -> None:
    figure.suptitle(title, x=0.01, ha="left", size=12, weight="bold", **TEXT)
    figure.supxlabel(remark, x=0.01, ha="left", size=8.5, **TEXT)
    if key:
        # A legend drops labels that start with an underscore, so they are set afterwards.
        above = 2.4 if axes.xaxis.get_tick_params().get("labeltop") else 0.6
        legend = axes.legend(
            key, ["-"] * len(key), loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4,
            frameon=False, fontsize=9, borderaxespad=above, columnspacing=1.2,
        )  # fmt: skip
        for text, handle in zip(legend.get_texts(), key, strict=True):
            text.set(text=handle.get_label(), **TEXT)


def check(path: PathLike | None, rows: int, remedy: str) -> None:
    if path is not None and Path(path).suffix.lower() not in _FORMATS:
        raise OptionError(
            f"Cannot tell which format {path} should have. End it in .png, .svg or .pdf."
        )
    if rows > MOST_ROWS:
        raise LimitError(f"A plot of {rows:,} rows is past the limit of {MOST_ROWS:,}. {remedy}")


def saved(figure: Figure, path: PathLike | None) -> Figure:
    if path is not None:
        with replacing(path) as scratch:
            figure.savefig(scratch, format=Path(path).suffix[1:].lower())
    return figure
