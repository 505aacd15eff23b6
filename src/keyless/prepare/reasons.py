"""Why a column is left out of a model."""

from typing import NamedTuple


class Reason(NamedTuple):
    """A kind for code, and a predicate for people, whose subject is one column or each of many."""

    kind: str
    predicate: str

    def __str__(self) -> str:
        return f"it {self.predicate}"


WEIGHT = Reason("weight", "is the weight")
COUNT = Reason("count", "is the count")
SUM = Reason("sum", "is a published sum")
REPLICATE = Reason("replicate", "is a replicate weight")
STRATUM = Reason("stratum", "identifies strata")
CLUSTER = Reason("cluster", "identifies clusters")
GROUP = Reason("group", "identifies groups")
NOT_CHOSEN = Reason("not_chosen", "is not in columns")
OTHER_TYPE = Reason("other_type", "holds neither text, numbers nor dates")
EMPTY = Reason("empty", "has no values")
ID = Reason("id", "looks like an id")
FREE_TEXT = Reason("free_text", "looks like free text")
TOO_MANY = Reason("too_many_values", "has too many different values, as an id or free text does")
ANOTHER_COUNT = Reason("another_count", "looks like another count")
LONG_CODES = Reason(
    "long_codes", "has codes that are too long to hold exactly as numbers, so give them as text"
)
