"""What the codes mean: each column's levels, and every decision that led to them."""

from keyless.codebook.book import Codebook, TableRecord
from keyless.codebook.column import Column

__all__ = ["Codebook", "Column", "TableRecord"]
