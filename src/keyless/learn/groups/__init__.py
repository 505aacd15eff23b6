"""Households and other groups: which columns are theirs, and how alike their members are."""
