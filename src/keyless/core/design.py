"""What a model keeps of a survey's design: covariances of the totals of a few features.

Each set of features concerns two columns, or one column and some numbers. Sets share no replicates
or cluster totals, so that nothing links one to another.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keyless._util.threads import cached
from keyless.core.rows import Floats


@dataclass(frozen=True, eq=False)
class Covariance:
    """How the weighted means of some features vary from sample to sample.

    The features are an indicator for each group of rows, and then, for each amount, its distance
    from the group's mean in each group.

    Attributes:
        groups: With an axis for the classes of each of `columns`, the group of each cell.
        designed, independent: (features, features), under the design and for independent rows.
    """

    columns: tuple[int, ...]
    amounts: tuple[int, ...]
    groups: Floats
    designed: Floats
    independent: Floats

    @cached
    def size(self) -> int:
        """The number of groups."""
        return int(self.groups.max()) + 1


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """The clusters, strata or replicate weights of one table.

    Attributes:
        freedom: The degrees of freedom of a variance over the whole table.
        classes: By column, the class that each level is counted under.
        class_freedom: By column and class, the degrees of freedom within it.
        is_weighted: Whether it has weights, whose sum then estimates the population's size.
    """

    freedom: float
    classes: Mapping[int, Floats]
    class_freedom: Mapping[int, Floats]
    covariances: tuple[Covariance, ...]
    is_weighted: bool


def student_factor(freedom: Floats | float, level: float = 0.95) -> Floats:
    """Return what multiplies a variance so that a normal interval is as wide as Student's."""
    from scipy.special import ndtri, stdtrit

    tail = (1 + level) / 2
    return np.asarray((stdtrit(np.maximum(freedom, 1), tail) / ndtri(tail)) ** 2)
