"""Reading and writing the file formats that tables come in."""

from keyless.sources.files.read import read_file
from keyless.sources.files.table import DeclaredMissing, FileTable
from keyless.sources.files.typed import type_text

__all__ = ["DeclaredMissing", "FileTable", "read_file", "type_text"]
