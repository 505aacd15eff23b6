import numpy as np
import pytest

from keyless.infer.duplicates import unique_rows


@pytest.mark.parametrize("seed", range(30))
def test_distinct_rows_are_numpys_whatever_their_width(seed):
    random = np.random.default_rng(seed)
    levels = random.choice([1, 2, 3, 127, 128, 255, 32_767], random.integers(1, 40))
    pool = np.array([random.integers(random.integers(-1, n), n, 50) for n in levels], np.int16)
    codes = pool[:, random.integers(0, 50, 400)]
    found, inverse = unique_rows(codes, levels)
    assert np.array_equal(found[:, inverse], codes)
    assert found.shape == np.unique(codes, axis=1).shape
