"""Writing a network as BIF, in the form that pyAgrum, pgmpy and bnlearn share."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from math import prod

import numpy as np

from keyless._util.atomic import PathLike, replacing
from keyless.codebook import Codebook
from keyless.core.network import Network
from keyless.core.rows import Floats
from keyless.errors import LimitError
from keyless.io.bif.limits import MOST_PARENTS, MOST_PROBABILITIES
from keyless.io.bif.names import PROPERTY, property_of, safe_words, states_of

TableOf = Callable[[int], Floats]


def write(
    codebook: Codebook,
    network: Network,
    path: PathLike,
    *,
    inputs: Iterable[PathLike] = (),
    table_of: TableOf | None = None,
) -> None:
    """Write every conditional as a full table. Time and memory grow with those tables.

    A network that does not go by level needs `table_of`.
    """
    _check_size(codebook, network)
    with (
        replacing(path, inputs) as scratch,
        scratch.open("w", encoding="ascii", newline="\n") as file,
    ):
        file.writelines(_lines(codebook, network, table_of))


def _check_size(codebook: Codebook, network: Network) -> None:
    families = [(*node.parents, child) for child, node in enumerate(network.conditionals)]
    sizes = {family: prod(max(2, network.sizes[c]) for c in family) for family in families}
    largest = max(families, key=lambda family: (len(family) > MOST_PARENTS + 1, sizes[family]))
    if sum(sizes.values()) > MOST_PROBABILITIES or len(largest) > MOST_PARENTS + 1:
        raise LimitError(
            f"As BIF this network would hold {sum(sizes.values()):,} probabilities, and "
            f"{codebook.names[largest[-1]]!r} alone {sizes[largest]:,} over "
            f"{len(largest) - 1} parents. The limits are {MOST_PROBABILITIES:,} probabilities "
            f"and {MOST_PARENTS} parents. Fit with fewer shared columns or bins, or with "
            'method="lrbn", or export only the graph, as DOT.'
        )


def _lines(codebook: Codebook, network: Network, table_of: TableOf | None) -> Iterator[str]:
    names = safe_words(codebook.names)
    states = [states_of(column.labels) for column in codebook.columns]
    yield "network keyless {\n}\n"
    for column, name, words in zip(codebook.columns, names, states, strict=True):
        yield f"variable {name} {{\n"
        yield f"  type discrete [ {len(words)} ] {{ {', '.join(words)} }};\n"
        if column.ordered or (name, *words) != (column.name, *column.labels):
            yield f'  property {PROPERTY} = "{property_of(column)}";\n'
        yield "}\n"
    for child, node in enumerate(network.conditionals):
        name, size = names[child], network.sizes[child]
        given = ", ".join(names[parent] for parent in node.parents)
        yield f"probability ( {name}{given and ' | '}{given} ) {{\n"
        cases = product(*(states[parent] for parent in node.parents))
        shape = [*(len(states[parent]) for parent in node.parents), size]
        table = np.broadcast_to(table_of(child) if table_of else node.expanded(), shape)
        never = ", 0.0" if size == 1 else ""
        for case, shares in zip(cases, table.reshape(-1, size), strict=True):
            start = f"({', '.join(case)})" if case else "table"
            yield f"  {start} {', '.join(map(repr, shares.tolist()))}{never};\n"
        yield "}\n"
