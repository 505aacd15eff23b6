import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from keyless.core.ipf import Constraint, ipf, level_factors, with_margins


def least_divergence(start, design, targets):
    """The plain twin: the weights nearest to `start` that meet the totals, through the dual."""
    found = minimize(
        lambda x: start @ np.exp(design @ x) - targets @ x,
        np.zeros(design.shape[1]),
        jac=lambda x: (start * np.exp(design @ x)) @ design - targets,
        options={"gtol": 1e-10},
    )
    return start * np.exp(design @ found.x)


@given(st.integers(0, 10**6))
def test_weights_are_the_nearest_that_meet_counts_and_means(seed):
    random = np.random.default_rng(seed)
    a, b, amount = np.arange(60) % 3, np.arange(60) // 15, random.normal(size=60)
    start, truth = random.uniform(0.5, 2, (2, 60))
    means = np.bincount(b, truth * amount) / np.bincount(b, truth)
    counts = [Constraint(cells, np.bincount(cells, truth)) for cells in (a, b)]
    fit = ipf(start, [*counts, Constraint(b, means, values=amount)])
    design = np.hstack([np.eye(3)[a], np.eye(4)[b], np.eye(4)[b] * amount[:, None]])
    assert fit.residual <= 1e-8
    assert fit.fitted == pytest.approx(least_divergence(start, design, truth @ design), rel=1e-4)


@given(st.integers(0, 10**6))
def test_a_conditional_keeps_its_rows_and_meets_its_targets(seed):
    random = np.random.default_rng(seed)
    a, b = np.arange(12) % 3, np.arange(12) // 6
    start, truth = random.dirichlet(np.full(3, 5), (2, 12))
    fit = ipf(start, [Constraint(c, np.eye(c.max() + 1)[c].T @ truth) for c in (a, b)])
    design = np.hstack(
        [
            np.kron(np.eye(3)[a], np.eye(3)),
            np.kron(np.eye(2)[b], np.eye(3)),
            np.eye(12).repeat(3, 0),
        ]
    )
    expected = least_divergence(start.ravel(), design, truth.ravel() @ design)
    assert fit.residual <= 1e-8 and fit.fitted.ravel() == pytest.approx(expected, rel=1e-4)
    odds = start * fit.factors[0][a] * fit.factors[1][b]
    assert odds / odds.sum(axis=1, keepdims=True) == pytest.approx(fit.fitted)


def test_constraints_that_conflict_are_reported():
    cells = np.array([0, 1])
    fit = ipf(np.ones(2), [Constraint(cells, np.array(t)) for t in ([0.5, 0.5], [0.8, 0.2])])
    assert fit.residual == pytest.approx(0.6)


def test_a_noisy_target_gives_the_posterior_mean_of_a_gamma_prior():
    fit = ipf(np.ones(4), [Constraint(np.array([0, 0, 0, 1]), np.array([9.0, 0.0]), slack=2)])
    assert fit.residual <= 1e-8 and fit.factors[0] == pytest.approx([11 / 5, 2 / 3])


def test_new_margins_keep_odds_ratios_and_zeros():
    table = np.array([[1.0, 2, 0], [3, 1, 2]])
    moved = with_margins(table, np.array([0.3, 0.7]), np.array([0.5, 0.25, 0.25]))
    assert moved.sum(axis=0) == pytest.approx([0.5, 0.25, 0.25], abs=1e-5) and moved[0, 2] == 0
    assert moved[0, 0] * moved[1, 1] / (moved[0, 1] * moved[1, 0]) == pytest.approx(1 / 6)


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_rows_that_all_but_determine_their_levels_still_get_their_totals(seed, levels):
    random = np.random.default_rng(seed)
    start = np.eye(levels)[np.arange(40) % levels] + 0.01 * random.random((40, levels))
    truth = start * random.lognormal(0, 1, levels)
    totals = (truth * (start.sum(axis=1) / truth.sum(axis=1))[:, None]).sum(axis=0)
    found = start * level_factors(start, totals, 1e-7)
    assert (start.sum(axis=1) / found.sum(axis=1)) @ found == pytest.approx(totals, abs=1e-5)


@given(st.integers(0, 10**6))
def test_constraints_that_nearly_repeat_one_another_are_met(seed):
    random = np.random.default_rng(seed)
    trait = random.normal(size=2000)
    groups = [np.digitize(trait + random.normal(0, 0.05, 2000), [-0.5, 0.5]) for _ in range(4)]
    start, truth = random.dirichlet(np.full(5, 5), (2, 2000))
    fit = ipf(start, [Constraint(cells, np.eye(3)[cells].T @ truth) for cells in groups], 1e-7)
    for cells in groups:
        assert np.eye(3)[cells].T @ (fit.fitted - truth) == pytest.approx(0, abs=1e-3)


def test_levels_that_conflict_are_reported_and_the_last_constraint_holds():
    start, everyone = np.full((6, 2), 0.5), np.zeros(6, int)
    fit = ipf(start, [Constraint(everyone, np.array([t])) for t in ([3.0, 3], [4.8, 1.2])])
    assert fit.residual == pytest.approx(0.6) and fit.fitted[0] == pytest.approx([0.8, 0.2])
