"""Columns that would let a person be looked up, known by what they hold.

Every test is on the distinct values, so it does not matter how often they repeat.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from unicodedata import normalize

import numpy as np

from keyless.prepare.common_names import FAMILY, GIVEN
from keyless.prepare.names import (
    names_a_code,
    names_a_measure,
    names_a_person,
    names_a_phone,
    names_a_thing,
    names_an_id,
    words_of,
)
from keyless.prepare.reasons import FREE_TEXT, ID, Reason
from keyless.prepare.summaries import FEW_VALUES, ColumnSummary

EMAILS = Reason("personal", "holds e-mail addresses")
PHONES = Reason("personal", "looks like phone or account numbers")
NAMES = Reason("personal", "looks like people's names")
ADDRESSES = Reason("personal", "looks like street or network addresses")

_LOOKED_AT = 400
# A ballot or a poll names up to about so many people, and they are answers.
_CANDIDATES = 12
_GROUPS = 100
_DIGIT = re.compile("[0-9]")
_EMAIL = re.compile(r"\w ?(?:@|[(\[]at[)\]]) ?[\w-]{1,63}(?:\.[\w-]{1,63}){0,4}\.[^\W\d]{2}")
_PHONE = re.compile(
    r"(?i)(?:(?:tel|phone|mob(?:ile)?)\W{0,2})?"
    r"(?:\(?\+[0-9](?:[ ()./-]{0,2}[0-9]){7,14}"
    r"|\(?0(?:[ ()./-]{0,3}[0-9]){8,14}"
    r"|(?:1[ .-])?\(?[0-9]{3}\)?[ .-]?[0-9]{3}[ .-][0-9]{4}"
    r"|\([0-9]{2,4}\) ?[0-9]{3,5}[ -]?[0-9]{4}"
    r"|[0-9]{3}-[0-9]{2}-[0-9]{4}"
    r"|[0-9]{2,4}(?:[ -][0-9]{2,4}){3,4}"
    r"|[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?"
    r")(?: ?(?:x|ext\.?) ?[0-9]{1,6})?"
)
# Dates and hours, and the postcodes of the United States and Brazil.
_NO_PHONE = re.compile(r"[0-9]{1,4}([-./])[0-9]{1,2}\1[0-9]{2,4}( .*)?|[0-9]{5}-[0-9]{3,4}")
_ADDRESS = re.compile(
    r"(?i)\b[0-9]{1,5}[a-z]?,? (?:[\w'.]+ ){1,3}(?:st|street|r(?:oa)?d|ave(?:nue)?|lane|ln|drive|dr"
    r"|way|close|court|ct|place|blvd|boulevard|terrace|crescent)\b|^[0-9]{1,4},? (?:rue|avenue) "
    r"|(?:stra(?:ss|ß)e|str\.|weg|gasse|straat|gatan) [0-9]|^(?:calle|via|rua) \D+[0-9]"
    r"|^(?=.*[0-9]{3})(?:[0-9]{1,3}\.){3}[0-9]{1,3}$"
)
_TITLES = frozenset({"mr", "mrs", "ms", "miss", "dr", "herr", "frau", "mme"})
_NAMED_AFTER = re.compile(
    r"(?i)^(?:st|saint|sainte|san|santa|sao|fort|port|lake|mount|new|north|south|east|west)\b"
    r"|\b(?:county|city|parish|island|school|college|university|hospital|park|street|road|airport"
    r"|inc|ltd|llc|co|gmbh)\b"
)
_SENTENCE = re.compile(
    r"(?i)\w{2}[.!?]$|\b(?:i|my|me|we|our|you|he|she|his|her|they|it|is|was|were|has|had|have"
    r"|will|would|please|says|said|called|ich|ist|je|est|muy)\b"
)
_TOKEN = re.compile(r"(?i)(?=.*[0-9])(?=.*[a-z])(?:[0-9a-f-]{8,}|[0-9a-z]{12,})|@\w{3,}")
_SERIAL = re.compile(r"([^\W\d]{0,12}[-_ #]?)[0-9]{3,}")
# The codes of British areas, such as E01000001.
_AREA = re.compile(r"[EWSN][0-9]{8}")


def reason_to_hide(name: str, summary: ColumnSummary, shared: bool = False) -> Reason | None:
    """Say what a column holds that is private. Labels that the user lists are taken as meant."""
    if summary.closed or summary.dated:
        return None
    if any(_EMAIL.search(word) for word in summary.words if "@" in word or "at" in word):
        return EMAILS
    if summary.distinct < 3:
        return None
    words = sorted(summary.words)
    words = words[:: len(words) // _LOOKED_AT + 1]
    if _are_phones(name, words, summary):
        return PHONES
    if _is_a_person_id(name, words, summary, shared):
        return ID
    if len(words) < 3:
        return None
    if _are_names(name, words, summary):
        return NAMES
    numbered = [word for word in words if _DIGIT.search(word)]
    if sum(bool(_ADDRESS.search(w)) for w in numbered) / len(words) > 0.4 and not names_a_thing(
        name
    ):
        return ADDRESSES
    # The answers that a questionnaire offers may be sentences too, but there are few of them.
    if len(words) > FEW_VALUES and not summary.bands and _share(_is_sentence, words) > 0.4:
        return FREE_TEXT
    return None


def pseudonyms(summaries: Mapping[str, ColumnSummary]) -> set[str]:
    """Return the columns of a table that tell apart the same people as a private column does."""
    many = {name: held for name, held in summaries.items() if held.distinct > FEW_VALUES}
    private = [held for name, held in many.items() if reason_to_hide(name, held)]
    return {name for name, held in many.items() if any(_stands_for(name, held, p) for p in private)}


def _stands_for(name: str, summary: ColumnSummary, private: ColumnSummary) -> bool:
    """Whether a column's values repeat just as a private column's do, and so name its people."""
    if summary.closed or summary.dated or summary.distinct != private.distinct:
        return False
    if names_a_thing(name) or names_a_measure(name):
        return False
    own, other = summary.frequencies, private.frequencies
    # Columns in which every value is equally frequent agree by design.
    return own == other and own[0] < own[-1] and (not summary.groups.size or _is_a_run(summary))


def _is_a_run(summary: ColumnSummary) -> bool:
    groups = summary.groups
    return groups.integral and bool(groups.highs[-1] - groups.lows[0] < 1.2 * groups.size)


def _share(test: Callable[[str], object], words: Sequence[str]) -> float:
    return sum(bool(test(word)) for word in words) / max(len(words), 1)


def _is_sentence(text: str) -> bool:
    return text.count(" ") >= 3 and bool(_SENTENCE.search(text))


def _are_phones(name: str, words: Sequence[str], summary: ColumnSummary) -> bool:
    groups = summary.groups
    # The shortest has seven digits.
    if max(map(len, words), default=0) < 7 and not (groups.size and groups.highs.max() >= 1e6):
        return False
    named, coded = names_a_phone(name), names_a_thing(name) or names_a_code(name)

    def is_phone(word: str) -> bool:
        if named:
            return bool(re.search(r"[0-9](?:[ ()./-]{0,3}[0-9]){6}", word))
        plain = word.isdecimal() and coded
        return not plain and bool(_PHONE.fullmatch(word)) and not _NO_PHONE.fullmatch(word)

    if _share(is_phone, words) > 0.3:
        return True
    if not groups.size or not groups.integral or (not named and (coded or names_a_measure(name))):
        return False
    # Saved as numbers, they are long, about equally so, and not round as large amounts are.
    ends = np.concatenate([groups.lows, groups.highs])
    digits = np.floor(np.log10(ends.clip(min=1))) + 1
    if named:
        return bool(np.mean(digits >= 7) > 0.5)
    usual = np.median(digits)
    is_unix_time = usual == 10 and ends.max() < 2e9
    alike = np.mean(digits == usual) > 0.9 and np.mean(ends % 100 == 0) < 0.3
    return bool(9 <= usual <= 12 and alike and not is_unix_time and summary.distinct >= 10)


def _are_names(name: str, words: Sequence[str], summary: ColumnSummary) -> bool:
    said = bool({"name", "surname", "firstname", "lastname", "fullname"} & set(words_of(name)))
    few_rows_each = summary.rows < 5 * len(words)
    if not (len(words) > _CANDIDATES or few_rows_each or said) or names_a_thing(name):
        return False
    if names_a_person(name) and len(words) > FEW_VALUES and not summary.bands:
        # Names in any language. A bare `name` or `subject` may also be a dish's or a course's.
        is_bare = words_of(name) in (("name",), ("subject",))
        if not is_bare or _share(lambda word: " " in word and word.istitle(), words) > 0.7:
            return True
    parts = [_name_parts(word) for word in words]
    several = [part for part in parts if len(part) > 1]
    full = sum(
        part[0] in GIVEN or part[0] in _TITLES or part[1] in _TITLES or part[-1] in GIVEN
        or part[-1] in FAMILY or part[0] in FAMILY
        for part in several
    )  # fmt: skip
    lone = sum(part[0] in GIVEN or part[0] in FAMILY for part in parts if len(part) == 1)
    return full >= max(3, 0.25 * len(words)) or lone >= max(3, 0.3 * len(words))


def _name_parts(text: str) -> list[str]:
    """Return the words of what could be a person's name, or none."""
    if len(text) > 60 or _NAMED_AFTER.search(text):
        return []
    plain = re.sub("[\u0300-\u036f]", "", normalize("NFKD", text.casefold()))
    return parts if len(parts := re.findall(r"[^\W\d_]+", plain)) <= 5 else []


def _is_a_person_id(name: str, words: Sequence[str], summary: ColumnSummary, shared: bool) -> bool:
    groups, distinct = summary.groups, summary.distinct
    if distinct <= _CANDIDATES or names_a_thing(name) or summary.bands or not groups.integral:
        return False
    numbered = groups.size > len(words) or _share(_DIGIT.search, words) > 0.8
    if names_a_person(name) and numbered:
        return True
    if summary.counted or distinct <= FEW_VALUES or _share(_AREA.fullmatch, words) > 0.8:
        return False
    # Some dozens of values under a name such as `segment_id` are more likely groups than people.
    if names_an_id(name) and (len(words_of(name)) == 1 or distinct > _GROUPS):
        return True
    if _share(_TOKEN.fullmatch, words) > 0.8:
        return True
    # Running numbers that several tables hold are areas or products, as the tables have no key.
    if shared or names_a_code(name) or distinct <= 2 * FEW_VALUES:
        return False
    if not words:
        return _is_a_run(summary) and groups.lows[0] >= 100_000 and not names_a_measure(name)
    # One prefix and a running number. Codes of a classification have many prefixes, or none.
    serials = [_SERIAL.fullmatch(word) for word in words]
    prefixes = [found[1] for found in serials if found and found[1]]
    return (
        len(prefixes) > 0.9 * len(words) > groups.size
        and len(set(prefixes)) <= 2
        and not any(map(names_a_thing, set(prefixes)))
    )
