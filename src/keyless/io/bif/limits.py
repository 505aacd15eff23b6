"""How large a network in a BIF file may be."""

MOST_PROBABILITIES = 5_000_000
MOST_BYTES = 512 << 20
# NumPy holds 64 axes, and a code is a 16-bit integer.
MOST_PARENTS = 50
MOST_STATES = 32_000
