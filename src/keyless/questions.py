"""The questions that a model answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from keyless.answer import Answer
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.provenance import Provenance
from keyless.query.ask import ask, mean_of, shares_of
from keyless.query.estimand import Estimand

Names = str | Sequence[str]
Given = Mapping[str, object] | None


@dataclass(frozen=True, eq=False, repr=False)
class Questions:
    """The part of `Model` that gives figures, each with its ranges."""

    codebook: Codebook
    network: Network
    provenance: Provenance = field(default_factory=Provenance)

    def query(
        self,
        target: Names,
        given: Given = None,
        *,
        by: Names | None = None,
        uncertainty: bool = True,
    ) -> Answer:
        """Return the shares of a column's levels, or the joint table of several columns.

        Args:
            given: For each column a label, a list of labels, or a range such as ">=30".
            by: Columns whose groups each get their own shares.
            uncertainty: False computes the estimate alone.
        """
        return self._answer(
            shares_of(self.codebook, self.network, target, by, given), given, uncertainty
        )

    def mean(
        self, target: str, given: Given = None, *, by: Names | None = None, uncertainty: bool = True
    ) -> Answer:
        """Return the mean of a numeric column. The options are those of `query`."""
        return self._answer(
            mean_of(self.codebook, self.network, target, by, given), given, uncertainty
        )

    def _answer(self, estimand: Estimand, given: Given, uncertainty: bool) -> Answer:
        return Answer(**vars(ask(*self._parts, estimand, dict(given or {}), uncertainty)))

    @property
    def _parts(self) -> tuple[Codebook, Network, Provenance]:
        return self.codebook, self.network, self.provenance
