"""The strongest relationships between columns of different tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Floats
from keyless.query.ask import ask
from keyless.query.estimand import Mean, Shares
from keyless.query.footing import footing
from keyless.query.question import Question
from keyless.query.result import Result
from keyless.report.data.pairs import Pairs
from keyless.validate.simulation import distance, unrelated

_MOST = 6
_MOST_OF_A_COLUMN = 3
_LEAST_STRENGTH = 0.005
_LEAST_GROUP = 0.02
_MOST_GROUPS = 20


@dataclass(frozen=True)
class Highlight:
    """A mean, or the share of one level, across the groups of another column.

    Attributes:
        figures: The estimate and the ends of its ranges, by group.
        groups: The largest, leaving out any that are tiny.
        lowest, highest: The two of them that differ most.
    """

    answer: Result
    subject: str
    figures: dict[str, Floats]
    groups: list[int]
    lowest: int
    highest: int

    @property
    def is_clear(self) -> bool:
        """Whether the likely ranges of the two groups lie apart."""
        return bool(
            self.figures["likely_high"][self.lowest] < self.figures["likely_low"][self.highest]
        )


def highlights(
    codebook: Codebook, network: Network, provenance: Provenance, pairs: Pairs
) -> Iterator[Highlight]:
    """Rank the pairs by their distance from independence, and ask the first few afresh.

    Pairs in which some two groups have likely ranges that lie apart come before the rest.
    """
    ranked = []
    for (a, b), answer in pairs.answers.items():
        if a < b and len(footing(network, provenance, frozenset((a, b))).tables) > 1:
            shares = answer.figures["estimate"] * answer.groups
            low, high = answer.figures["likely_low"], answer.figures["likely_high"]
            is_clear = bool((low.max(axis=0) > high.min(axis=0)).any())
            if (strength := distance(shares, unrelated(shares))) >= _LEAST_STRENGTH:
                ranked.append((is_clear, strength, a, b))
    used = Counter[int]()
    for _, _, *pair in sorted(ranked, reverse=True):
        if used.total() == 2 * _MOST:
            return
        if all(used[column] < _MOST_OF_A_COLUMN for column in pair):
            used.update(pair)
            yield _highlight(codebook, network, provenance, pair)


def _highlight(
    codebook: Codebook, network: Network, provenance: Provenance, pair: list[int]
) -> Highlight:
    def is_amount(column: int) -> bool:
        return codebook.columns[column].numeric and codebook.columns[column].binned

    order = sorted(pair, key=lambda column: (not is_amount(column), codebook.sizes[column]))
    target = codebook.columns[order[0]]
    estimand = (
        Mean(Question.of(codebook, network, order[1:], amounts=order[:1]))
        if is_amount(order[0])
        else Shares(Question.of(codebook, network, order[1:], order[:1]))
    )
    answer = ask(codebook, network, provenance, estimand, {}, True)
    estimate, groups = answer.figures["estimate"], answer.groups.ravel()
    spread = groups @ np.abs(estimate - groups @ estimate)
    # Of two levels, which vary alike, the last is more often the "yes".
    level = len(spread) - 1 - int(spread[::-1].round(9).argmax())
    subject = f"Share with {target.name} “{target.labels[level]}”"
    sizeable = np.flatnonzero(groups >= min(_LEAST_GROUP, 0.2 / len(groups), np.sort(groups)[-2]))
    sizeable = np.sort(sizeable[np.argsort(-groups[sizeable], kind="stable")[:_MOST_GROUPS]])
    ends = sizeable[np.argsort(estimate[sizeable, level])]
    return Highlight(
        answer,
        f"Mean {target.name}" if answer.unit else subject,
        {name: values[:, level] for name, values in answer.figures.items()},
        sizeable.tolist(),
        int(ends[0]),
        int(ends[-1]),
    )
