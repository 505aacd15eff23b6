"""Labels whose words put them in order: rating scales, and lengths of time."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from keyless.codebook.spans import TIME_UNIT, Span, just_above, parse_condition

NOT_ASKED = "not asked"
YES, NO = frozenset({"yes", "y", "true"}), frozenset({"no", "n", "false"})

_NO_ANSWER = re.compile(
    r"missing|not asked|(do ?n.?t|do not) know.*|dk|refus\w+|no (answer|opinion|response)|n/?a"
    r"|not (applicable|sure|stated)|unsure|unknown|prefer not.*|can.?t (say|choose)|.*\(n/a\)"
)
_NEUTRAL = re.compile(r"neither.*|neutral|undecided|(about )?the same|no change")
_DEGREES = {
    **dict.fromkeys(["slightly", "a little", "a bit", "not very", "not too", "not so"], 1),
    **dict.fromkeys(["somewhat", "fairly", "rather", "tend to", "moderately", "partly"], 2),
    **dict.fromkeys(["quite", "mostly", "pretty"], 3),
    "": 4,
    **dict.fromkeys(["very", "strongly", "much", "highly", "a lot"], 5),
    **dict.fromkeys(["extremely", "completely", "totally", "definitely"], 6),
}
_DEGREE = "|".join(sorted(filter(None, _DEGREES), key=len, reverse=True))
_GRADED = re.compile(
    rf"(not at all |not (?!very|too|so))?(?:({_DEGREE}) )?(\w+)(?: ({_DEGREE}|at all))?"
)
_OPPOSITES = {"oppose": "support", "difficult": "easy", "worse": "better", "negative": "positive"}
# Each from least to most. A bar joins labels that take the same place.
_LADDERS = [
    "terrible|very poor|very bad, poor|bad, below average, fair|average|ok|okay, above average, "
    "good, very good|vgood, excellent",
    "never|none of the time, almost never|hardly ever|very rarely, rarely|seldom|a little of the "
    "time, occasionally, sometimes|some of the time, about half the time, often|frequently, very "
    "often|usually|most of the time, almost always, always|all of the time",
    "never, yearly, less than monthly, monthly, weekly, daily",
    "none, very low, low, medium|moderate|middle|average, high, very high",
    "none, mild, moderate, severe, very severe",
    "not at all|none, very little, a little|slightly, somewhat|some, moderately|a moderate amount, "
    "quite a bit|quite a lot, a lot|very|very much, a great deal|extremely",
]
_RUNGS = [
    {word: place for place, words in enumerate(ladder.split(", ")) for word in words.split("|")}
    for ladder in _LADDERS
]
_DAYS = {"min": 1 / 1440, "hou": 1 / 24, "hr": 1 / 24, "day": 1, "wee": 7, "mon": 30.4375}
_DAYS |= {"yea": 365.25, "yr": 365.25}


def _plain(label: str) -> str:
    return " ".join(label.casefold().replace("_", " ").split())


@lru_cache(maxsize=1 << 12)
def is_no_answer(label: str) -> bool:
    """Whether a label, such as "don't know", has no place on a scale."""
    return bool(_NO_ANSWER.fullmatch(_plain(label)))


def scale_order(labels: Sequence[str]) -> list[str] | None:
    """Return the labels from least to most and then those with no place, if they are a scale."""
    answers = [label for label in labels if not is_no_answer(label)] if len(labels) < 30 else []
    words = list(map(_plain, answers))
    for ranks in _rankings(words) if len(words) > 2 else ():
        if len(set(ranks) - {None}) == len(words):
            ranked = sorted(zip(ranks, answers, strict=True))
            return [label for _, label in ranked] + list(filter(is_no_answer, labels))
    return None


def _rankings(words: Sequence[str]) -> Iterator[Sequence[Any]]:
    """Yield the words' ranks on each scale that may hold them all."""
    # What never happened is longest ago.
    never = (math.inf, math.inf) if "ago" in "".join(words) else (0, 0)
    lengths = takewhile(bool, (never if word == "never" else duration(word) for word in words))
    yield [span and (max(span[0], 0), span[1]) for span in lengths]
    yield _degrees(words)
    yield from ([rungs.get(word) for word in words] for rungs in _RUNGS if words[0] in rungs)


def _degrees(words: Sequence[str]) -> list[int | None]:
    """Rank degrees of one quality and its opposite, as from `very unlikely` to `very likely`."""
    found = {word: _GRADED.fullmatch(word) for word in words if not _NEUTRAL.fullmatch(word)}
    parts = {word: match.groups("") for word, match in found.items() if match}
    qualities = sorted({quality for _, _, quality, _ in parts.values()}, key=len)
    if len(parts) < len(found) or not qualities:
        return []
    stem = qualities[0]
    against = [q for q in qualities if q in (f"dis{stem}", f"un{stem}", f"in{stem}", f"im{stem}")]
    against += [q for q in qualities if _OPPOSITES.get(q) in qualities]
    if len(qualities) - len(against) != 1:
        return []
    ranks = {}
    for word, (denied, before, quality, after) in parts.items():
        if denied or before.startswith("not"):
            ranks[word] = -7 if "at all" in word else -2 if before else -4
        else:
            ranks[word] = _DEGREES.get(before or after, 4) * (-1 if quality in against else 1)
    return [ranks.get(word, 0) for word in words]


def duration(text: str) -> Span | None:
    """Read a length of time, such as `1-2 weeks` or `6 months to 1 year`, as a span of days."""
    if text.casefold() in ("none", "no time"):
        return 0, just_above(0)
    text = text.casefold().removesuffix(" ago")
    if not TIME_UNIT.search(text) or re.search(r"per|times|once|/", text):
        return None
    text = re.sub(r"\b(an?|one) (?=[a-z])", "1 ", text)

    def in_days(number: re.Match[str]) -> str:
        unit = TIME_UNIT.search(text, number.end())
        days = _DAYS[unit[1][:3].removesuffix("s")] if unit else float("nan")
        return f"{float(number[0]) * days:.6f}"

    return parse_condition(re.sub(r"[0-9]*\.?[0-9]+", in_days, text))
