"""Counter-based random numbers: what a row draws depends on the seed and its key alone."""

from functools import lru_cache

import numpy as np

from keyless.core.rows import Floats, Indices


def streams(seed: int, keys: Indices) -> Indices:
    """Return 64 random bits for each key. The result can serve as keys in its turn."""
    bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + _salt(seed)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    mixed: Indices = (bits ^ (bits >> np.uint64(31))).view(np.int64)
    return mixed


def uniforms(seed: int, keys: Indices) -> Floats:
    """Return a number in [0, 1) for each key."""
    return (streams(seed, keys).view(np.uint64) >> np.uint64(11)) / 2.0**53


@lru_cache(maxsize=4096)
def _salt(seed: int) -> np.uint64:
    return np.uint64(np.random.SeedSequence(seed % 2**64).generate_state(1, np.uint64)[0])
