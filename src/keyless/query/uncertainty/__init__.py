"""How far an answer can be trusted: what to remember of the tables, and the three ranges."""
