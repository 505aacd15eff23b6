"""What the user declared: tables, their options, and study files."""

from keyless.options.fit import FIT_OPTIONS, FitArguments
from keyless.options.remedy import remedy
from keyless.options.study import Study, is_study, read_study
from keyless.options.table import TABLE_OPTIONS, Table, named_tables

__all__ = [
    "FIT_OPTIONS",
    "TABLE_OPTIONS",
    "FitArguments",
    "Study",
    "Table",
    "is_study",
    "named_tables",
    "read_study",
    "remedy",
]
