"""Each column by each other, for the reader to pick from."""

from dataclasses import dataclass
from itertools import combinations, permutations

from keyless._util.threads import parallel_map
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.core.rows import Rows
from keyless.query.ask import ask
from keyless.query.estimand import Shares
from keyless.query.footing import footing
from keyless.query.inference import AFRESH, Inference
from keyless.query.question import Question
from keyless.query.result import Result
from keyless.report.data.sharing import Counting, Linking

MOST_COLUMNS = 40
MOST_LEVELS = 60

_MOST_LEVELS_IN_ALL = 800
_MOST_ASKED_AFRESH = 12
# Cells of all linked answers, times the strata that each is worked out in.
_LINKED_WORK = 8e6
_OBSERVED_STRATA = 128


@dataclass(frozen=True)
class Pairs:
    """Answers by (target, by), for all pairs of some columns.

    Attributes:
        draws: How many simulated rows the estimates were counted from; 0 if they are `query`'s.
    """

    columns: tuple[int, ...]
    answers: dict[tuple[int, int], Result]
    draws: int


def all_pairs(codebook: Codebook, network: Network, provenance: Provenance, rows: Rows) -> Pairs:
    """Answer every pair. `rows` are simulated from the network."""
    columns, sizes = _offered(codebook, provenance), codebook.sizes
    questions = {
        (a, b): Shares(Question.of(codebook, [b], [a])) for a, b in permutations(columns, 2)
    }
    split = {p for p in questions if len(footing(network, provenance, frozenset(p)).tables) > 1}
    is_simulated = len(columns) > _MOST_ASKED_AFRESH
    cells = sum(sizes[a] * sizes[b] for a, b in split)
    across = Linking(rows, int(min(max(_LINKED_WORK / (cells + 1), 64), AFRESH.drawn)))
    within, by_shared = Counting(rows, _OBSERVED_STRATA), Counting(rows, 4 * _OBSERVED_STRATA)

    def inference(pair: tuple[int, int]) -> Inference:
        if not is_simulated:
            return AFRESH
        if pair in split:
            return across
        # The levels of a shared column divide the strata among them, so it needs more.
        return by_shared if len(provenance.shared.intersection(pair)) == 1 else within

    def both_ways(pair: tuple[int, int]) -> dict[tuple[int, int], Result]:
        """One thread takes both directions, so that they share their work."""
        return {
            way: ask(codebook, network, provenance, questions[way], {}, True, inference(way))
            for way in (pair, (pair[1], pair[0]))
        }

    found = parallel_map(both_ways, combinations(columns, 2))
    answers = {pair: answer for both in found for pair, answer in both.items()}
    return Pairs(columns, answers, len(rows) if is_simulated else 0)


def _offered(codebook: Codebook, provenance: Provenance) -> tuple[int, ...]:
    """Take the shared columns, then the tables' own in turn, for as long as they fit the page."""
    sizes = codebook.sizes
    turn = {c: place for origin in provenance.origins for place, c in enumerate(origin.columns)}
    usable = [column for column, size in enumerate(sizes) if size <= MOST_LEVELS]
    kept = sorted(usable, key=lambda c: (c not in provenance.shared, turn.get(c, c)))[:MOST_COLUMNS]
    while sum(sizes[column] for column in kept) > _MOST_LEVELS_IN_ALL:
        kept.remove(max(reversed(kept), key=sizes.__getitem__))
    return tuple(sorted(kept))
