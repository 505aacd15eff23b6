import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import awkward, brute_force, evidence_of, plain, some_rows, survey

from keyless._util.threads import parallel_map
from keyless.core.rows import MISSING, Rows
from keyless.errors import KeylessError
from keyless.infer.rejection import Rejection
from keyless.infer.rowwise import draw_levels, posterior


def blank(count):
    return Rows((), np.empty((0, count), np.int16))


def shares_of(codes, shape):
    cells = np.ravel_multi_index(codes, shape)
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape) / len(cells)


@pytest.fixture(scope="module")
def gappy():
    """A dense network, and rows of its first table that lack half of their own cells."""
    rng = np.random.default_rng(1)
    network = survey(rng)
    codes = draw_levels(network, range(22), blank(1200), 0)
    codes[7:][rng.random((15, 1200)) < 0.5] = MISSING
    return network, Rows(tuple(range(22)), codes)


@settings(max_examples=100)
@given(st.integers(0, 10**6))
def test_posteriors_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    network = awkward(rng)
    rows = some_rows(rng, network, 12).take(rng.integers(0, 12, 20))
    targets = rng.permutation(7)[: rng.integers(1, 4)].tolist()
    truth = [brute_force(network, targets, evidence_of(network, rows, r)) for r in range(20)]
    np.testing.assert_allclose(posterior(network, targets, rows), truth, rtol=1e-10)


@given(st.integers(0, 10**6))
def test_draws_follow_brute_force(seed):
    rng = np.random.default_rng(seed)
    network = awkward(rng)
    rows, columns = some_rows(rng, network, 3), rng.permutation(7)[:3].tolist()
    drawn = draw_levels(network, columns, rows.take(np.tile(np.arange(3), 4000)), seed)
    for row in range(3):
        evidence = evidence_of(network, rows, row)
        truth = brute_force(network, columns, evidence)
        if truth.any():
            shares = shares_of(drawn[:, row::3], truth.shape)
            np.testing.assert_allclose(shares, truth, atol=0.035)
            assert not shares[truth == 0].any()
        else:
            assert (drawn[[column not in evidence for column in columns], row] == MISSING).all()


@given(st.integers(0, 10**6))
def test_rejection_follows_brute_force_in_any_batches(seed):
    rng = np.random.default_rng(seed)
    network = awkward(rng)
    evidence = {}
    for column in rng.permutation(7)[:2].tolist():
        shares = brute_force(network, [column], evidence)
        evidence[column] = 1.0 * (shares >= np.median(shares))
    conditions = {column: (network.partition(column), met) for column, met in evidence.items()}
    rejection, keys = Rejection(network, conditions), np.arange(6000)
    rows, columns = rejection.rows(seed, keys), rng.permutation(7)[:3].tolist()
    truth = brute_force(network, columns, evidence)
    drawn = draw_levels(network, columns, rows, seed)
    np.testing.assert_allclose(shares_of(drawn, truth.shape), truth, atol=0.03)
    many = rejection.rows(seed, np.arange(70_000)).codes
    assert np.array_equal(rejection.rows(seed, keys[100:200]).codes, many[:, 100:200])


def test_sampled_draws_follow_the_exact_posterior(gappy):
    network, rows = gappy
    codes = rows.codes[:, :1].copy()
    codes[7:14] = MISSING
    codes[14:] = 0
    row = Rows(rows.columns, codes)
    drawn = draw_levels(network, range(22), row.take(np.zeros(10_000, int)), 0)
    assert (drawn[14:] == 0).all()
    for pair in ([7, 8], [9, 13]):
        truth = posterior(network, pair, row, effort=1e10)[0]
        np.testing.assert_allclose(shares_of(drawn[pair], truth.shape), truth, atol=0.02)


def test_posteriors_on_a_small_effort_are_right_on_average(gappy):
    network, rows = gappy
    shared = rows.select(range(7)).take(np.arange(300))
    truth = posterior(network, [11, 12], shared, effort=1e11)
    rough = posterior(network, [11, 12], shared, effort=3e6)
    assert 1e-6 < np.abs(rough - truth).mean() < 0.01
    np.testing.assert_allclose(rough.mean(axis=0), truth.mean(axis=0), atol=0.003)


def test_a_row_does_not_depend_on_its_batch_or_on_threads(gappy, monkeypatch):
    network, rows = gappy
    drawn, shares = draw_levels(network, range(37), rows, 5), posterior(network, [21], rows)
    monkeypatch.setenv("KEYLESS_THREADS", "1")
    picked = np.random.default_rng(0).permutation(1200)[:100]
    again = draw_levels(network, range(37), rows.take(picked), 5, keys=picked)
    np.testing.assert_array_equal(again, drawn[:, picked])
    np.testing.assert_array_equal(posterior(network, [21], rows.take(picked)), shares[picked])
    assert (draw_levels(network, range(37), rows, 6) != drawn).any()


def test_threads_can_share_a_network(gappy):
    network, rows = gappy
    shared = rows.select(range(7))
    together = parallel_map(lambda target: posterior(network, [target], shared), [7, 8, 9] * 4)
    for place, shares in enumerate(together):
        np.testing.assert_array_equal(shares, posterior(network, [7 + place % 3], shared))


def test_a_thousand_observed_children_do_not_underflow():
    network = plain(((), [0.3, 0.7]), *[((0,), [[0.99, 0.01], [0.01, 0.99]])] * 1000)
    codes = np.repeat(np.arange(1000, dtype=np.int16)[:, None] // 500, 1000, axis=1)
    rows = Rows(tuple(range(1, 1001)), codes)
    np.testing.assert_allclose(posterior(network, [0], rows)[-1], [0.3, 0.7])
    assert draw_levels(network, [0], rows, 0).mean() == pytest.approx(0.7, abs=0.05)


def test_no_rows_give_empty_answers():
    network = plain(((), [0.3, 0.7]))
    assert posterior(network, [0], blank(0)).shape == (0, 2)
    assert draw_levels(network, [0], blank(0), 0).shape == (1, 0)


def test_too_many_posteriors_are_refused_with_their_size():
    with pytest.raises(KeylessError, match="500,000,000 cells"):
        posterior(plain(((), np.ones(5000))), [0], blank(100_000))
