"""Learning a network from rows of codes."""
