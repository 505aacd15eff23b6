"""Reading a network from a BIF file."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError
from math import prod
from pathlib import Path

import numpy as np

from keyless._util.atomic import PathLike
from keyless.codebook import Codebook, Column
from keyless.core.network import Conditional, Network, Term
from keyless.core.rows import Floats
from keyless.errors import FileError, KeylessError, LimitError, listed
from keyless.io.bif.limits import MOST_BYTES, MOST_PARENTS, MOST_PROBABILITIES, MOST_STATES
from keyless.io.bif.names import PROPERTY, column_from
from keyless.io.bif.syntax import BifText, Declaration

_TYPE = re.compile(r"type\s+discrete\s*\[\s*([0-9]{1,9})\s*\]\s*\{(.*)\}\s*", re.DOTALL)
_OURS = re.compile(rf"property\s+{PROPERTY}\s*=(.*)")
_ENTRY = re.compile(r"(?:\(([^()]*+)\)|(table|default)\b)(.*)", re.DOTALL)
# Probabilities rounded to two places can miss 1 by this much. A larger miss is a mistake.
_ROUNDING = 0.031

# The position of each state, for each variable.
States = Mapping[str, Mapping[str, int]]


def read(path: PathLike) -> tuple[Codebook, Network]:
    """Read a discrete network. Columns keep the order of the file."""
    text = _text(path)
    try:
        return _parse(BifText(text))
    except KeylessError as error:
        raise error.reworded(
            f"Cannot read {path} as BIF: {error}. Mend the file, or export it again."
        ) from error


def _text(path: PathLike) -> str:
    file = Path(path).expanduser()
    try:
        with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as stream:
            data = b"" if file.stat().st_size > MOST_BYTES else stream.read(MOST_BYTES + 1)
        if max(len(data), file.stat().st_size) > MOST_BYTES:
            raise LimitError(f"{path} is over the limit of {MOST_BYTES >> 20} MB for a BIF file.")
        return data.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read {path}: {cause}. Name a BIF file.") from error
    except UnicodeDecodeError as error:
        raise FileError(f"{path} is not UTF-8 text. Name a BIF file, saved as UTF-8.") from error


def _parse(source: BifText) -> tuple[Codebook, Network]:
    blocks = list(source.blocks())
    declared = [_variable(source, block) for block in blocks if block.kind == "variable"]
    if not declared:
        raise FileError("it declares no variables")
    codebook = Codebook([column for _, _, column in declared])
    _refuse_repeats("the variable", (name for name, _, _ in declared))
    _refuse_repeats("the variable", codebook.names)
    states = {name: {word: at for at, word in enumerate(words)} for name, words, _ in declared}

    tables = [(_family(source, b, states), b) for b in blocks if b.kind == "probability"]
    _refuse_repeats("the table of", (family[-1] for family, _ in tables))
    if lacking := states.keys() - {family[-1] for family, _ in tables}:
        raise FileError(f"it gives no probabilities for {listed(sorted(lacking))}")
    size = sum(prod(len(states[name]) for name in family) for family, _ in tables)
    if size > MOST_PROBABILITIES:
        raise LimitError(f"it has {size:,} probabilities; the limit is {MOST_PROBABILITIES:,}")

    position = {name: at for at, name in enumerate(states)}
    nodes = {}
    for family, block in tables:
        parents = [position[name] for name in family[:-1]]
        levels = tuple(slice(codebook.sizes[position[name]]) for name in family)
        table = _table(source, block, family, states)[levels]
        values = (table if table.shape[-1] > 1 else np.ones_like(table)).transpose(
            *np.argsort(parents), -1
        )
        nodes[family[-1]] = Conditional((Term(tuple(sorted(parents)), values.copy()),))
    network = Network(tuple(nodes[name] for name in states))
    try:
        _ = network.order
    except CycleError as error:
        cycle = listed(codebook.names[column] for column in error.args[1])
        raise FileError(f"its edges form a cycle: {cycle}") from error
    return codebook, network


def _refuse_repeats(what: str, names: Iterable[str]) -> None:
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise FileError(f"{what} {repeated[0]!r} comes twice")


def _variable(source: BifText, block: Declaration) -> tuple[str, list[str], Column]:
    name = source.word(block.title)
    types = [found for line in block.statements if (found := _TYPE.fullmatch(line))]
    if len(types) != 1:
        raise FileError(f"{name!r} needs one line such as 'type discrete [ 2 ] {{ a, b }};'")
    count = int(types[0][1])
    words = source.words(types[0][2], count)
    if not 0 < count <= MOST_STATES:
        raise FileError(f"{name!r} has {count:,} states, and may have 1 to {MOST_STATES:,}")
    if len(words) != count:
        raise FileError(f"{name!r} declares {count} states but lists {len(words)}")
    _refuse_repeats(f"in {name!r}, the state", words)
    stored = [source.word(found[1]) for line in block.statements if (found := _OURS.match(line))]
    column = column_from("".join(stored), name, words)
    _refuse_repeats(f"in {name!r}, the label", column.labels)
    return name, words, column


def _family(source: BifText, block: Declaration, states: States) -> list[str]:
    """Return the parents as the file lists them, and then the child."""
    child, bar, given = block.title.strip().removeprefix("(").removesuffix(")").partition("|")
    names = []
    for part in (child, given) if bar else (child,):
        names += [source.word(part)] if source.word(part) in states else source.words(part)
    if not names or (unknown := [name for name in names if name not in states]):
        what = listed(unknown) if names else "no variable"
        raise FileError(f"a probability block names {what}, which is not declared")
    _refuse_repeats(f"in the table of {names[0]!r},", names)
    if len(names) > MOST_PARENTS + 1:
        raise LimitError(f"{names[0]!r} has more parents than the limit of {MOST_PARENTS}")
    return [*names[1:], names[0]]


def _table(source: BifText, block: Declaration, family: Sequence[str], states: States) -> Floats:
    """Return the probabilities, with an axis for each of the family."""
    *parents, child = family
    table = np.full([len(states[name]) for name in family], np.nan)
    size, default = table.shape[-1], [np.nan]
    given: set[tuple[int, ...] | str] = set()
    for line in block.statements:
        if line.startswith("property"):
            continue
        if not (entry := _ENTRY.match(line)):
            raise FileError(f"the table of {child!r} has a stray {line[:30]!r}")
        key = entry[2] or _case(source.words(entry[1], len(parents)), family, states)
        if key in given:
            raise FileError(f"the table of {child!r} gives {line[:30]!r} a second time")
        given.add(key)
        numbers = _numbers(entry[3], table.size if key == "table" else size, child)
        if isinstance(key, tuple):
            table[key] = numbers
        elif key == "default":
            default = numbers
        else:  # A whole table runs through the child's states slowest.
            table[...] = np.moveaxis(np.reshape(numbers, (size, *table.shape[:-1])), 0, -1)
    table = np.where(np.isnan(table), default, table)
    sums = table.sum(axis=-1, keepdims=True)
    if not (fits := np.abs(sums - 1) <= _ROUNDING).all():
        at = tuple(np.argwhere(~fits)[0])
        case = [list(states[name])[state] for name, state in zip(parents, at, strict=False)]
        fault = "are missing" if np.isnan(sums[at]) else f"sum to {sums[at]:g}"
        where = f" given {listed(case)}" if case else ""
        raise FileError(f"the probabilities of {child!r}{where} {fault}")
    shares: Floats = table / sums
    return shares


def _case(words: list[str], family: Sequence[str], states: States) -> tuple[int, ...]:
    try:
        return tuple(states[name][word] for name, word in zip(family[:-1], words, strict=True))
    except (KeyError, ValueError):
        raise FileError(
            f"the table of {family[-1]!r} has a row for {listed(words)}, "
            "which are not states of its parents"
        ) from None


def _numbers(text: str, count: int, child: str) -> list[float]:
    try:
        numbers = [float(item) for item in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(0 <= number <= 1 + _ROUNDING for number in numbers):
        raise FileError(
            f"the table of {child!r} has {text.strip()[:40]!r} where {count} probabilities belong"
        )
    return numbers
