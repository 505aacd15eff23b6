"""The two kinds of relation, as forms for the network and as text for the user."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from keyless.codebook import Codebook
from keyless.codebook.spans import span_text, value_text
from keyless.core.linear import LinearForm
from keyless.core.rows import Floats

_MOST_LABELS_SHOWN = 3


@dataclass(frozen=True, eq=False)
class Linear:
    """A weighted sum of numbers that lies between two bounds.

    Attributes:
        subject: For an equation, the column that the others give. Its weight is 1, and the bounds
            differ by rounding at most.
    """

    weights: Mapping[int, float]
    high: float = 0.0
    low: float = -math.inf
    subject: int | None = None

    @property
    def columns(self) -> frozenset[int]:
        return frozenset(self.weights)

    @property
    def is_copy(self) -> bool:
        return (
            sorted(self.weights.values()) == [-1, 1]
            and self.low <= 0 <= self.high
            and self.subject is not None
        )

    def forms(self, codebook: Codebook) -> list[LinearForm]:
        return [
            _form({c: sign * w for c, w in self.weights.items()}, {}, -sign * bound, codebook)
            for sign, bound in ((1.0, self.high), (-1.0, self.low))
            if math.isfinite(bound)
        ]

    def text(self, codebook: Codebook) -> str:
        terms = [(codebook.names[column], w) for column, w in sorted(self.weights.items())]
        if self.subject is None:
            left, right = ([(n, abs(w)) for n, w in terms if w * sign > 0] for sign in (1, -1))
            return f"{_sum_text(left, 0)} <= {_sum_text(right, self.high)}"
        name = codebook.names[self.subject]
        others = sorted(((n, -w) for n, w in terms if n != name), key=lambda term: term[1] < 0)
        rounding = ", up to rounding" * (self.low < self.high)
        return f"{name} = {_sum_text(others, roundest(self.low, self.high)[0])}{rounding}"


@dataclass(frozen=True, eq=False)
class Banding:
    """A label that a number determines.

    Attributes:
        lows, highs: The span of the number at each level, without its high end. NaN for a level
            of which nothing is known.
    """

    number: int
    label: int
    lows: Floats
    highs: Floats

    @property
    def columns(self) -> frozenset[int]:
        return frozenset((self.number, self.label))

    def forms(self, codebook: Codebook) -> list[LinearForm]:
        forms = []
        for sign, ends in ((1.0, self.highs), (-1.0, self.lows)):
            cuts = np.array([0.0 if abs(end) < 1e-200 else float(f"{end:.15g}") for end in ends])
            # A cut that lies just above a round number leaves that number to the lower level.
            is_strict = (ends > cuts) == (sign < 0)
            amounts = is_strict * least_gap(codebook, [self.number], cuts) - sign * cuts
            forms.append(_form({self.number: sign}, {self.label: amounts}, 0.0, codebook))
        return forms

    def text(self, codebook: Codebook) -> str:
        number, label = codebook.columns[self.number], codebook.columns[self.label]
        levels = self.lows.argsort()[: np.count_nonzero(~np.isnan(self.lows))]
        is_whole = number.require_numbers().decimals == 0
        spans = ", ".join(
            f"{label.labels[level]!r} for "
            + span_text((float(self.lows[level]), float(self.highs[level])), is_whole, number.unit)
            for level in levels[:_MOST_LABELS_SHOWN]
        )
        more = " and so on" * (len(levels) > _MOST_LABELS_SHOWN)
        return f"{label.name} set by {number.name} ({spans}{more})"


Relation = Linear | Banding


def least_gap(codebook: Codebook, columns: Iterable[int], near: Floats | float) -> Floats:
    """Return what turns "less than" into "at most": far less than a step of the numbers."""
    decimals = [codebook.columns[column].require_numbers().decimals for column in columns]
    if None in decimals:
        return np.asarray(1e-8 * np.maximum(np.nan_to_num(np.abs(near), posinf=0), 1))
    return np.asarray(1e-3 * 10.0 ** -max(places or 0 for places in decimals))


def roundest(low: float, high: float) -> tuple[float, float]:
    """Return the number with the fewest digits from `low` to `high`, and the step of its last."""
    if low <= 0 <= high:
        return 0.0, math.inf
    top, slack = math.ceil(math.log10(max(-low, high))), 1e-13 * max(-low, high)
    for power in range(top, top - 14, -1):
        for step in (10.0**power, 10.0**power / 2):
            nearest = round((low + high) / 2 / step) * step
            # Writing a number out in decimals is slow, and moves it by less than the slack.
            if low - slack <= nearest <= high + slack:
                nearest = float(f"{nearest:.15g}")
                if low <= nearest <= high:
                    return nearest, step
    return low, 0.0


def _form(
    weights: Mapping[int, float], amounts: Mapping[int, Floats], constant: float, book: Codebook
) -> LinearForm:
    """A number of few values enters by the amount of each level."""
    few = {c: w * book.columns[c].means for c, w in weights.items() if c not in book.scales}
    binned = {column: float(weight) for column, weight in weights.items() if column not in few}
    return LinearForm(binned, {**amounts, **few}, float(constant) + 0.0)


def _sum_text(terms: Iterable[tuple[str, float]], constant: float) -> str:
    parts = [(w, name if abs(w) == 1 else f"{abs(w):.6g} * {name}") for name, w in terms]
    if constant or not parts:
        parts.insert(
            0 if parts and parts[0][0] < 0 else len(parts), (constant, value_text(abs(constant)))
        )
    text = "".join(f" {'-' if weight < 0 else '+'} {part}" for weight, part in parts)
    return text[3:] if text[1] == "+" else "-" + text[3:]
