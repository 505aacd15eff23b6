"""Reading and writing the file formats that tables come in."""

from keyless.sources.files.read import read_file
from keyless.sources.files.table import DeclaredMissing, FileTable
from keyless.sources.files.typed import type_text
from keyless.sources.files.write import write_file, writes_text

__all__ = ["DeclaredMissing", "FileTable", "read_file", "type_text", "write_file", "writes_text"]
