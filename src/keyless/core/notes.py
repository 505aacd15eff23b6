"""A sentence for the user that also tells code what it is about."""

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
