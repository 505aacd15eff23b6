"""Rows out: probabilities and draws for each row of a table, and synthetic rows."""
