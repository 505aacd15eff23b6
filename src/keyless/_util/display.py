"""Tables of text, for a terminal and for a notebook."""

import io
import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import TextIO

# Control characters but for tabs and line ends, and the marks that reverse the order of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


class InertStream(io.TextIOBase):
    """Passes text on to a stream with nothing left in it that a terminal would act on."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(inert(text))
        return len(text)

    def flush(self) -> None:
        if not self.stream.closed:
            self.stream.flush()


def wrapped(text: str) -> str:
    return textwrap.fill(_printable(text), 88, break_on_hyphens=False)


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    """Align the first `labels` columns to the left, and the figures after them to the right."""
    from rich.cells import cell_len

    lines = [list(map(_printable, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(place: int, cell: str) -> str:
        space = " " * (widths[place] - cell_len(cell))
        return cell + space if place < labels else space + cell

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in lines)


def html_table(
    title: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    labels: int,
    remarks: Sequence[str] = (),
) -> str:
    """The same table for a notebook, under a title and over some remarks."""

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * labels + ["right"] * len(cells)
        pairs = zip(sides, cells, strict=False)
        return "".join(f'<{tag} style="text-align:{s}">{escape(c)}</{tag}>' for s, c in pairs)

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    table = f"<table><thead><tr>{line('th', header)}</tr></thead><tbody>{body}</tbody></table>"
    notes = "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
    # These classes stop notebooks from reading the dollars in "$20 to $30" as mathematics.
    ignored = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{ignored}"><p><b>{escape(title)}</b></p>{table}{notes}</div>'


def _printable(text: str) -> str:
    """Keep a label's control characters from acting on the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)
