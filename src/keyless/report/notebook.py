"""A model as a notebook shows it."""

from collections.abc import Mapping
from typing import Any

from keyless._util.display import html_table
from keyless.report.look import shortened

_MOST_COLUMNS = 60


def model_html(summary: Mapping[str, Any], edges: int) -> str:
    """Lay out `Model.summary()` as a table of tables and a table of columns."""
    columns = summary["columns"]
    tables = [
        [
            table["name"] + " (the population)" * (table["name"] == summary["population"]),
            shortened(", ".join(table["left_out"]), 120),
            f"{table['rows']:,.0f}",
            f"{table['effective_size']:,.0f}",
        ]
        for table in summary["tables"]
    ]
    rows = [
        [
            column["name"],
            ", ".join(column["tables"]),
            f"{len(column['levels']):,} {column['kind']}",
            shortened(", ".join(column["levels"]), 60),
        ]
        for column in sorted(columns, key=lambda column: -len(column["tables"]))[:_MOST_COLUMNS]
    ]
    title = f"A keyless model of {len(columns):,} columns and {edges:,} edges"
    header = ["table", "left out", "rows", "effective size"] if tables else []
    cut = [f"{len(columns) - len(rows):,} more columns are in summary()."] * (
        len(rows) < len(columns)
    )
    return html_table(title, header, tables, 2) + html_table(
        "Columns", ["column", "tables", "holds", "levels"], rows, 4, [*cut, *summary["notes"]]
    )
