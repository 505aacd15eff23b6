"""Each column by each other, for the reader to pick from."""

from dataclasses import dataclass
from itertools import combinations, permutations

from keyless._util.threads import parallel_map
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.query.ask import ask
from keyless.query.estimand import Shares
from keyless.query.question import Question
from keyless.query.result import Result

MOST_COLUMNS = 40
MOST_LEVELS = 60

_MOST_LEVELS_IN_ALL = 800
_MOST_ASKED_AFRESH = 12


@dataclass(frozen=True)
class Pairs:
    """Answers by (target, by), for all pairs of some columns.

    Attributes:
        is_simulated: Whether all were counted from simulated rows, even where `query` is exact.
    """

    columns: tuple[int, ...]
    answers: dict[tuple[int, int], Result]
    is_simulated: bool


def all_pairs(codebook: Codebook, network: Network, provenance: Provenance) -> Pairs:
    """Answer every pair."""
    columns = _offered(codebook, provenance)
    questions = {
        (a, b): Shares(Question.of(codebook, network, [b], [a]))
        for a, b in permutations(columns, 2)
    }
    is_simulated = len(columns) > _MOST_ASKED_AFRESH

    def both_ways(pair: tuple[int, int]) -> dict[tuple[int, int], Result]:
        """One thread takes both directions, so that they share their work."""
        return {
            way: ask(codebook, network, provenance, questions[way], {}, True)
            for way in (pair, (pair[1], pair[0]))
        }

    found = parallel_map(both_ways, combinations(columns, 2))
    answers = {pair: answer for both in found for pair, answer in both.items()}
    return Pairs(columns, answers, is_simulated)


def _offered(codebook: Codebook, provenance: Provenance) -> tuple[int, ...]:
    """Take the shared columns, then the tables' own in turn, for as long as they fit the page."""
    sizes = codebook.sizes
    turn = {c: place for origin in provenance.origins for place, c in enumerate(origin.columns)}
    usable = [column for column, size in enumerate(sizes) if size <= MOST_LEVELS]
    kept = sorted(usable, key=lambda c: (c not in provenance.shared, turn.get(c, c)))[:MOST_COLUMNS]
    while sum(sizes[column] for column in kept) > _MOST_LEVELS_IN_ALL:
        kept.remove(max(reversed(kept), key=sizes.__getitem__))
    return tuple(sorted(kept))
