"""Writing a first study.toml for some files."""

import os
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from keyless.codebook.labels import label_key, name_key, natural_order
from keyless.errors import listed
from keyless.options import Table
from keyless.options.study import FORMAT
from keyless.options.table import UNDECIDED
from keyless.options.words import toml, toml_key
from keyless.prepare import suspicions
from keyless.prepare.align import coding_text, guess_recode
from keyless.prepare.matching import Holders, near_name
from keyless.prepare.pipeline import usable_columns
from keyless.prepare.summaries import FEW_VALUES, ColumnSummary
from keyless.prepare.table import OpenTable

_HEADING = """\
# A keyless study. Fit it with: keyless fit {name} -o model.keyless
# CHECK marks a guess that is in force. DECIDE marks a choice that only you can make.
format = {format}"""
_MOST_RECODED = 60


class Proposal(NamedTuple):
    """A study file's text, and how many guesses and open choices it marks."""

    text: str
    checks: int
    choices: int


@dataclass
class _Section:
    """Lines of TOML, each after the comment that explains it."""

    lines: list[str] = field(default_factory=list)
    marks: Counter[str] = field(default_factory=Counter)

    def say(self, comment: str) -> None:
        self.lines += textwrap.wrap(comment, 100, initial_indent="# ", subsequent_indent="#   ")

    def ask(self, mark: Literal["CHECK", "DECIDE"], rest: str) -> None:
        self.marks[mark] += 1
        self.say(mark + rest)

    def set(self, *path: str, to: Any, active: bool = True) -> None:
        self.lines.append(f"{'' if active else '# '}{toml_key(*path)} = {toml(to)}")


def propose_study(tables: Mapping[str, Table], study: Path) -> Proposal:
    """Propose a study file that will be saved as `study`."""
    sections = {name: _Section() for name in tables}
    open_tables = []
    for name, table in tables.items():
        source = os.path.relpath(Path(table.source).expanduser().resolve(), study.resolve().parent)
        sections[name].lines.append(f"[{toml_key('tables', name)}]")
        sections[name].set("source", to=Path(source).as_posix())
        open_tables.append(_design(name, table, sections[name]))
    usable_columns(open_tables)
    linked = suspicions.same_meanings(open_tables)
    for meaning, holders in linked.items():
        _link(meaning, holders, sections)
    for opened in open_tables:
        section = sections[opened.name]
        _suggest(opened, open_tables, linked, section)
        for column, codes in opened.table.missing.items():
            section.set("missing", column, to=codes)
            section.lines[-1] += "  # CHECK: these look like codes for no answer"
            section.marks["CHECK"] += 1
        if left := [column for column in opened.selection.used if column in opened.left_out]:
            section.say(f"Not used, as ids, free text or other figures: {listed(left)}.")
        for note in opened.notes:
            section.say(f"Note: {note.rstrip('.')}.")
    parts = [_population(open_tables), *sections.values()]
    heading = _HEADING.format(name=toml(study.name), format=FORMAT)
    text = "\n\n".join([heading, *("\n".join(part.lines) for part in parts if part.lines)]) + "\n"
    marks = sum((part.marks for part in parts), Counter[str]())
    return Proposal(text, marks["CHECK"], marks["DECIDE"])


def _design(name: str, table: Table, section: _Section) -> OpenTable:
    """Guess the weight or count and the missing codes, and profile the table under them."""
    for option in ("sheet", "encoding", "weight", "count"):
        if getattr(table, option) is not None:
            section.set(option, to=getattr(table, option))
    opened = OpenTable.open(name, table)
    opened.survey()
    if not (table.weight or table.count):
        counts, weights = suspicions.count_columns(opened), suspicions.weight_columns(opened)
        option, found = ("count", counts) if counts else ("weight", weights)
        if found:
            column = found[-1] if counts else found[0]
            doubtful = suspicions.weighs_bodies(opened, column) or bool(
                opened.summaries[column].missing
            )
            what = "each row stands for this many people" if counts else "this is the survey weight"
            others = f" It could also be {listed(c for c in found if c != column)}." * (
                len(found) > 1
            )
            section.ask(
                "DECIDE" if doubtful else "CHECK",
                f" {'whether' if doubtful else 'that'} {what}.{others}",
            )
            section.set(option, to=column, active=not doubtful)
            if not doubtful:
                opened = opened.retaken(table.replace(**{option: column}))
    codes = {c: odd for c, h in opened.summaries.items() if (odd := suspicions.missing_codes(h))}
    return opened.retaken(opened.table.replace(missing=codes)) if codes else opened


def _link(meaning: str, holders: Holders, sections: Mapping[str, _Section]) -> None:
    """Propose the renames and recodes that make some columns one."""
    summaries = [opened.summaries[column] for opened, column in holders]
    allies = {h: [o for o in summaries if o is h or suspicions.agree(h, o)] for h in summaries}
    model = min(summaries, key=lambda h: (not h.words, -len(allies[h]), h.distinct))
    keys = [name_key(column) for _, column in holders]
    name = holders[0][1] if len(set(keys)) == 1 else meaning
    for (opened, column), summary, key in zip(holders, summaries, keys, strict=True):
        section, renamed = sections[opened.name], key != name_key(name)
        if summary not in allies[model]:
            recode, complete = _recode(meaning, summary, model)
            section.ask(
                "DECIDE",
                f": {column!r} has {coding_text(summary)}, but {model.table} has "
                f"{coding_text(model)}. {_advice(name, complete)}",
            )
            if not complete and (not renamed or keys.count(key) > 1):
                section.set("rename", column, to=f"{column}_{opened.name}")
            elif renamed:
                section.set("rename", column, to=name, active=complete)
            if recode:
                section.set("recode", column, to=recode, active=False)
        elif renamed:
            others = ", ".join(f"{c!r} in {i.name}" for i, c in holders if i is not opened)
            section.ask("CHECK", f" that {column!r} means the same as {others}.")
            section.set("rename", column, to=name)
        if summary.bands and any(h.bands != summary.bands for h in summaries):
            section.say(f"The bands of {column!r} are matched to the other tables by their ends.")


def _advice(name: str, complete: bool) -> str:
    if complete:
        return "The fit stops until you confirm this recode by removing its #."
    return f"It is kept apart. To link the tables by it, rename it {name!r} and recode it."


def _recode(
    meaning: str, summary: ColumnSummary, model: ColumnSummary
) -> tuple[dict[str, str], bool]:
    """Return a recode towards the model's labels, and whether every entry has a guess."""
    if summary.distinct > _MOST_RECODED or model.distinct > _MOST_RECODED:
        return {}, False
    known = set(map(label_key, model.labels))
    strays = sorted((s for s in summary.labels if label_key(s) not in known), key=natural_order)
    own = set(map(label_key, summary.labels))
    found = guess_recode(strays, [label for label in model.labels if label_key(label) not in own])
    if meaning == "sex" and strays == ["1", "2"]:  # The usual codes, as in ISO 5218.
        sexes = guess_recode(["male", "female"], model.labels)
        found = dict(zip(strays, sexes.values(), strict=True)) if len(sexes) == 2 else {}
    return {s: found.get(s, UNDECIDED) for s in strays}, bool(strays) and len(found) == len(strays)


def _suggest(
    opened: OpenTable,
    open_tables: Sequence[OpenTable],
    linked: Mapping[str, Holders],
    section: _Section,
) -> None:
    """Offer links to earlier tables' columns that have a near name or the same labels."""
    taken = {column for holders in linked.values() for held, column in holders if held is opened}
    free = [c for c in opened.summaries if c not in taken and c not in opened.left_out]
    own = set(map(name_key, opened.summaries))
    earlier = {
        column: summary
        for other in open_tables[: open_tables.index(opened)]
        for column, summary in other.summaries.items()
        if column not in other.left_out and name_key(column) not in own
    }
    by_labels: dict[frozenset[str], list[str]] = {}
    for column, summary in earlier.items():
        by_labels.setdefault(_label_set(summary), []).append(column)
    for column in free[:200]:
        summary = opened.summaries[column]
        twins = by_labels.get(_label_set(summary), []) if _label_set(summary) else []
        near = twins[0] if len(twins) == 1 else near_name(column, list(earlier), 0.85)
        if near and suspicions.agree(summary, earlier[near]):
            section.ask(
                "DECIDE",
                f" whether {column!r} means the same as {near!r} in {earlier[near].table}.",
            )
            section.set("rename", column, to=near, active=False)


def _label_set(summary: ColumnSummary) -> frozenset[str]:
    labels = frozenset(map(label_key, summary.words if len(summary.words) <= FEW_VALUES else ()))
    return frozenset() if labels & {"yes", "true", "y"} or len(labels) < 2 else labels


def _population(open_tables: Sequence[OpenTable]) -> _Section:
    section = _Section()
    if len(open_tables) > 1:
        best = max(open_tables, key=lambda i: (bool(i.scope.count), bool(i.scope.weight), i.size))
        designed = bool(best.scope.count or best.scope.weight)
        section.ask(
            "CHECK" if designed else "DECIDE",
            " which table represents the people that answers "
            f"should be about: {listed(opened.name for opened in open_tables)}, or 'pooled'.",
        )
        section.set("population", to=best.name, active=designed)
    return section
