"""Names that every BIF reader accepts, and the property that keeps the real ones."""

import json
import re
from collections.abc import Sequence
from unicodedata import normalize
from urllib.parse import quote, unquote

from keyless.codebook import Column

PROPERTY = "keyless"

_KEYWORDS = {"network", "type", "discrete"}
# pgmpy and bnlearn search for these without asking where a word ends.
_SOUGHT = re.compile(r"variable|probability|^property|^default|table")
_SIGNS = {">=": " ge ", "<=": " le ", ">": " gt ", "<": " lt ", "+": " plus ", "%": " pct "}


def safe_words(texts: Sequence[str], *, integers: bool = False) -> list[str]:
    """Return a distinct word for each text: the text itself, where BIF allows that."""
    words = [
        text if integers and re.fullmatch(r"-?[0-9]+", text) else _word(text) for text in texts
    ]
    taken: set[str] = set()
    for place in sorted(range(len(words)), key=lambda place: words[place] != texts[place]):
        # pgmpy takes names that differ only in case for one name.
        while words[place].lower() in taken:
            words[place] = _word(f"{words[place]}_{place + 1}")
        taken.add(words[place].lower())
    return words


def _gist(word: str) -> str:
    """Return a state without its marks, which earlier releases spelt differently."""
    return re.sub(r"[\W_]", "", word).lower()


def states_of(labels: Sequence[str]) -> list[str]:
    """Return a column's states. pyAgrum needs two, so a constant gets one that never occurs."""
    return safe_words([*labels, "never"] if len(labels) == 1 else labels, integers=True)


def _word(text: str) -> str:
    spelt = re.sub(r"[<>]=?|[+%]", lambda sign: _SIGNS[sign[0]], text)
    plain = normalize("NFKD", spelt).encode("ascii", "ignore").decode()
    word = "_".join(re.findall(r"\w+", plain))
    word = _SOUGHT.sub(lambda found: found[0].capitalize(), word)
    return word if re.match("[A-Za-z_]", word) and word not in _KEYWORDS else f"_{word}"


def property_of(column: Column) -> str:
    held = json.dumps([column.name, column.labels, column.ordered], separators=(",", ":"))
    return quote(held, safe="")


def column_from(stored: str, name: str, words: Sequence[str]) -> Column:
    """Return the column that a property describes, unless its states were edited since."""
    try:
        real_name, labels, ordered = json.loads(unquote(stored))
        if isinstance(real_name, str) and [*map(_gist, states_of(labels))] == [*map(_gist, words)]:
            return Column(real_name, tuple(labels), ordered is True)
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    return Column(name, tuple(words))
