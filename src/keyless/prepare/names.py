"""What a column's name says about it."""

import re
from functools import lru_cache

from keyless.codebook.labels import name_key

_ID = re.compile(
    r"ids?|[ug]uid|key|seqn|serial(no)?|(case|resp|hh|p|u|user|row|customer|person|household)id"
    r"|rownames|ssn|email|phone|unnamed"
)
_CODE = re.compile(
    r"(zip|post|pin)?code|zip|postal|plz|(state)?fips?|state|region|county|district|province"
    r"|municipality|commune|country|puma|tract|occupation|industry|isco|naics|store|branch"
    r"|category|type"
)
_MEASURE = re.compile(
    r"income|sales|spend(ing)?|price|cost|amount|size|total|pop(ulation)?|rate|tax|count|n"
    r"|num(ber)?|years?|months|days|time|age|score|mean|per|in|by|to"
)
_WEIGHT = re.compile(
    r"(final|person|survey|sample|sampling|design|hh|household|post|p|w|d|an|fn)?"
    r"(weights?|wei?ght|wgtp?|wt|ww|poids|gewicht|peso|pond)[0-9]*"
    r"|wt(mec|int|finl|fa|ssall)\w*|(per|fnl|fin|asec)(wt|wgt)|\w*finlwgt"
)
_COUNT = re.compile(r"n|counts?|freq|frequency|persons|people|total|pop|population|popest\w*")
_SHARE = frozenset({"share", "shares", "pct", "percent", "percentage", "proportion", "prop", "%"})
_QUALIFIERS = re.compile(
    r"^(respondent|resp|household|hh|family|fam(?=inc))"
    r"|(group|grp|bands?|bracket|category|cat|class|range|code|level|status|inyears|years|yrs)$"
)
_MEANINGS = {
    word: words[0]
    for words in map(
        str.split,
        [
            "sex gender sexe sexo geschlecht",
            "age agep alter edad",
            "education edu educ schooling schl qualification",
            "income inc",
            "marital marst marstat",
            "race raceeth ethnicity",
            "region",
            "state statefip",
            "postcode zip postal",
            "employment emp empstat labor labour laborforce labourforce",
            "occupation occ",
        ],
    )
    for word in words
} | {"post": "postcode"}


@lru_cache(maxsize=1 << 14)
def words_of(name: str) -> tuple[str, ...]:
    """Split a name at spaces, marks, digits and changes of case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return tuple(re.findall(r"[^\W\d_]+|%", spaced.casefold()))


def names_an_id(name: str) -> bool:
    words = words_of(name)
    return bool(words) and (bool(_ID.fullmatch(words[-1])) or words[0] == "id")


def names_a_measure(name: str) -> bool:
    return any(map(_MEASURE.fullmatch, words_of(name)))


def names_a_code(name: str) -> bool:
    """Whether whole numbers under this name are categories, with no use as amounts."""
    words = words_of(name)
    coded = words and _CODE.fullmatch(words[-1]) and not names_a_measure(name)
    return bool(coded) or names_an_id(name)


def names_a_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def names_a_count(name: str) -> bool:
    return bool(_COUNT.fullmatch(re.sub(r"[\W_]", "", name.casefold())))


def names_a_share(name: str) -> bool:
    return bool(_SHARE.intersection(words_of(name)))


def meaning(name: str) -> str:
    """Return what `Gender` and `sex`, or `HHIncome` and `famincome`, have in common."""
    stem = _QUALIFIERS.sub("", "".join(words_of(name)))
    return _MEANINGS.get(stem, name_key(name))
