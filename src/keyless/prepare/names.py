"""What a column's name says about it."""

import re
from functools import lru_cache

from keyless.codebook import Column
from keyless.codebook.labels import label_key, name_key

_ID = re.compile(
    r"ids?|[ug]uid|key|seqn|serial(no)?|(case|resp|hh|p|u|user|row|customer|person|household)id"
    r"|rownames|ssn|unnamed"
)
_CODE = re.compile(
    r"(zip|post|pin)?code|zip|postal|plz|(state)?fips?|state|region|county|district|province"
    r"|municipality|commune|country|puma|tract|occupation|industry|isco|naics|store|branch"
    r"|category|type"
)
_MEASURE = re.compile(
    r"income|sales|spend(ing)?|price|cost|amount|size|total|pop(ulation)?|rate|tax|count|n"
    r"|num(ber)?|years?|months|days|time|age|score|mean|per|in|by|to|on|from|since|nearest"
    r"|km|miles|met(er|re)s|dist(ance)?|h(ou)?rs|min(ute)?s|seconds|weeks|visits|calls|trips|kg"
    r"|bill|revenue|gdp|value|balance|pct|percent|share|avg|usd|eur|gbp"
)
_PERSON = re.compile(
    r"(customer|cust|client|patient|person|people|subject|subj|respondent|resp|participant|member"
    r"|user|employee|student|pupil|buyer|donor|account|household|hh|holder|contact|kunde|passport"
    r"|full|first|last|given|family|middle|maiden|sur|fore|nick|vor|nach)"
    r"(id|no|nr|num|number|code|ref|key|name)"
    r"|name|nom|prenom|nombre|login|mrn|customer|client|patient|subject|respondent|participant"
    r"|person|user|member"
)
_THING = re.compile(
    r"(zip|post|pin)code|zip|postal|plz|(state)?fips?|state|region|county|district|province|city"
    r"|town|municipality|commune|country|puma|tract|geo(id)?|area|ward|[lm]soa|place|location|site"
    r"|station|airport|origin|dest(ination)?|occupation|occ|job|industry|isco|naics|store|shop"
    r"|branch|category|type|product|prod|item|sku|ean|upc|brand|model|make|company|firm|team|school"
    r"|diagnosis|icd|drug|course|campaign|species|title|candidate|vote|party"
    r"|neighbou?rhood|village|sector|zone|hospital|clinic|department|segment|stratum|route|market"
)
_PHONE = re.compile(r"(tele|cell)?phone|tel|telefono?|mobile|cell|fax|msisdn")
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
_WAVE = re.compile(
    r"((survey|study|sample) ?)?(wave|round|sweep|panel|batch)( ?(id|no|num|number))?"
    r"|(survey|interview|field|fieldwork) ?(mode|year|month|quarter)"
)
_MODES = {"web", "online", "phone", "telephone", "cati", "cawi", "capi"}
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


@lru_cache(maxsize=1 << 14)
def names_an_id(name: str) -> bool:
    words = words_of(name)
    return bool(words) and (bool(_ID.fullmatch(words[-1])) or words[0] == "id")


def names_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch("".join(words_of(name))))


def names_a_thing(name: str) -> bool:
    """Whether a name says that its values are places, products or the like, and not people."""
    words = [word for word in words_of(name) if word not in ("id", "code", "name", "no", "key")]
    return bool(words and _THING.fullmatch(words[-1]))


def names_a_phone(name: str) -> bool:
    words = [word for word in words_of(name) if word not in ("number", "num", "no")]
    return bool(words and _PHONE.fullmatch(words[-1])) and not any(map(_MEASURE.fullmatch, words))


def names_a_measure(name: str) -> bool:
    return any(map(_MEASURE.fullmatch, words_of(name)))


@lru_cache(maxsize=1 << 14)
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


def names_a_wave(column: Column) -> bool:
    """Whether a column looks like the wave, panel or mode of a survey."""
    name = " ".join(words_of(column.name))
    is_mode = name == "mode" and not _MODES.isdisjoint(map(label_key, column.labels))
    return is_mode or bool(_WAVE.fullmatch(name))
