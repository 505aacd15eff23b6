"""Relations that every row keeps, such as "pay = pay1 + pay2". Official statistics says edits."""
