"""How answers and their ranges consult a network."""

from collections.abc import Mapping, Sequence

from keyless.core.network import Network
from keyless.core.rows import Codes, Floats, Rows
from keyless.infer.joint import Joint, joint
from keyless.infer.rowwise import draw, posterior


class Inference:
    """Works everything out afresh. One who asks many questions can share work in a subclass.

    Attributes:
        drawn: How many cells of the shared columns to draw, when they are too many to list.
        listing: The most multiplications to spend on listing more than twice as many.
    """

    drawn = 1024
    listing = 6e6

    def joint(
        self,
        network: Network,
        targets: Sequence[int],
        evidence: Mapping[int, Floats],
        effort: float | None = None,
    ) -> Joint:
        return joint(network, targets, evidence, effort=effort)

    def draw(self, network: Network, columns: Sequence[int], rows: Rows) -> Codes:
        return draw(network, columns, rows, 0)

    def posterior(
        self, network: Network, targets: Sequence[int], rows: Rows, effort: float
    ) -> Floats:
        return posterior(network, targets, rows, effort=effort)


AFRESH = Inference()
