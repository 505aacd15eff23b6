"""What a network keeps from one question for the next: simulated rows, and tables of its own."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from keyless.core.network import Network

Kept = TypeVar("Kept")

_MOST_KEPT, _MOST_CELLS = 256, 2**17
_KEPT: WeakKeyDictionary[Network, OrderedDict[Hashable, Any]] = WeakKeyDictionary()


def kept(network: Network, key: Hashable, make: Callable[[], Kept], cells: int = 0) -> Kept:
    """Make something once, unless it has too many cells. It is the same whenever it is made.

    It must not refer to the network, which would then never be freed.
    """
    if cells > _MOST_CELLS:
        return make()
    held = _KEPT.get(network) or _KEPT.setdefault(network, OrderedDict())
    found: Kept | None = held.get(key)
    if found is None:
        found = held.setdefault(key, make())
    # Another thread may have dropped it just now.
    with suppress(KeyError):
        held.move_to_end(key)
        if len(held) > _MOST_KEPT:
            held.popitem(last=False)
    return found
