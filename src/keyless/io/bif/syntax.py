"""The blocks and statements of a BIF file, found in one pass."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from keyless.errors import FileError

_ASIDE = re.compile(r'"[^"\n]*+"|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BLOCK = re.compile(r"\s*+(network|variable|probability)\b([^{};]*+)\{", re.IGNORECASE)
_STATEMENT = re.compile(r"\s*+(?:\}|([^{};]*+(?:\{[^{};]*+\}\s*+)?);)")
_END = re.compile(r"\s*+\Z")
_QUOTED = re.compile(r'"([0-9]+)"')


@dataclass(frozen=True)
class Declaration:
    kind: str
    title: str
    statements: list[str]


class BifText:
    """A file's text without its comments, and with a number for each quoted string."""

    def __init__(self, text: str) -> None:
        self._strings: list[str] = []
        self._text = _ASIDE.sub(self._set_aside, text)

    def _set_aside(self, found: re.Match[str]) -> str:
        if found[0][0] != '"':
            return " " + "\n" * found[0].count("\n")
        self._strings.append(found[0][1:-1])
        return f' "{len(self._strings) - 1}" '

    def blocks(self) -> Iterator[Declaration]:
        at = 0
        while not _END.match(self._text, at):
            start = self._expect(_BLOCK, at, "'network', 'variable' or 'probability'")
            at, statements = start.end(), []
            while (found := self._expect(_STATEMENT, at, "a ';' or a '}'"))[1] is not None:
                at = found.end()
                statements.append(found[1])
            at = found.end()
            yield Declaration(start[1].lower(), start[2], list(filter(None, statements)))

    def _expect(self, pattern: re.Pattern[str], at: int, wanted: str) -> re.Match[str]:
        if found := pattern.match(self._text, at):
            return found
        line = self._text.count("\n", 0, len(self._text) - len(self._text[at:].lstrip())) + 1
        raise FileError(f"line {line:,} should have {wanted}")

    def word(self, text: str) -> str:
        quoted = _QUOTED.fullmatch(text.strip())
        return self._strings[int(quoted[1])] if quoted else text.strip()

    def words(self, text: str, count: int | None = None) -> list[str]:
        """Split a list at its commas or, as older files need, at its spaces."""
        items = text.split(",") if "," in text or count == 1 else text.split()
        return [self.word(item) for item in items if item.strip()]
