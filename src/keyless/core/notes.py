"""A sentence for the user that also tells code what it is about."""

from collections.abc import Mapping
from typing import Self


class Note(str):
    """Text for people. Code reads `kind`, `table` and `column`, and never the wording.

    Attributes:
        kind: A short name, such as "left_out", which stays the same when the wording changes.
        table: The name of the table concerned, or None. So too `column`.
    """

    kind: str
    table: str | None
    column: str | None

    def __new__(
        cls, text: str, kind: str = "other", table: str | None = None, column: str | None = None
    ) -> Self:
        note = super().__new__(cls, text)
        note.kind, note.table, note.column = kind, table, column
        return note

    def to_dict(self) -> dict[str, str | None]:
        return {"text": str(self), "kind": self.kind, "table": self.table, "column": self.column}

    @classmethod
    def from_dict(cls, stored: Mapping[str, str]) -> Self:
        return cls(stored["text"], stored["kind"], stored.get("table"), stored.get("column"))
