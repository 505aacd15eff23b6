"""What the user declared: tables, their options, and study files."""

from keyless.options.study import Study, is_study, read_study
from keyless.options.table import Table, named_tables

__all__ = ["Study", "Table", "is_study", "named_tables", "read_study"]
