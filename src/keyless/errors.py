"""The one exception that keyless raises, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class KeylessError(Exception):
    """A refusal. The message names the cause and the remedy."""


def listed(items: Iterable[object], most: int = 12) -> str:
    """Quote items for a message, cutting a long list short."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggest(name: object, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to a name, or else all of them."""
    folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(str(name).casefold(), folded, n=1)
    if near:
        return f"Did you mean {folded[near[0]]!r}?"
    return f"Choose from {listed(folded.values())}."
