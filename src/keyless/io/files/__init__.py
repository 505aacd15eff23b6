"""Reading and writing the file formats that tables come in."""

from keyless.io.files.read import read_file
from keyless.io.files.table import DeclaredMissing, FileTable
from keyless.io.files.typed import type_text
from keyless.io.files.write import write_file, writes_text

__all__ = ["DeclaredMissing", "FileTable", "read_file", "type_text", "write_file", "writes_text"]
