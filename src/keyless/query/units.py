"""Saying whether an answer counts persons or households."""

from collections.abc import Iterator

from keyless.codebook import Codebook
from keyless.core.notes import Note
from keyless.core.provenance import Provenance
from keyless.errors import listed
from keyless.query.question import Question


def units(codebook: Codebook, provenance: Provenance, question: Question) -> Iterator[Note]:
    if (grouping := provenance.grouping) is None:
        return
    asked = sorted(question.columns)
    common = [codebook.names[c] for c in asked if c in grouping.columns]
    own = [codebook.names[c] for c in asked if c not in grouping.columns]
    if grouping.counts_groups:
        text = "This counts households (whole groups), not persons."
        if own and grouping.tables:
            text += f" It takes {listed(own)} from one member of each, picked at random."
        yield Note(text, "counts_groups")
    else:
        text = "This counts persons (the members of groups), not households."
        if common:
            text += f" A household's {listed(common)} counts once for each member."
        yield Note(text, "counts_members")
