"""The logit and its Gaussian prior, against dense algebra and a general optimiser."""

from dataclasses import dataclass

import numpy as np
import pytest
from known_truth import drawn, softmax
from scipy import linalg, optimize, special, stats

from keyless.core.rows import Rows
from keyless.learn.cells import Cells
from keyless.learn.conditionals.cellwise import cellwise_terms, weighed
from keyless.learn.conditionals.effects import Effect
from keyless.learn.conditionals.features import DesignMatrix, Features
from keyless.learn.conditionals.logit import fit_logit
from keyless.learn.conditionals.prior import GaussianPrior
from keyless.learn.conditionals.responses import Gaussian, Multinomial
from keyless.learn.conditionals.stepwise import forward_selection
from keyless.learn.conditionals.synthetic import LevelProfiles

PARENT_SIZES = 3, 5
FEATURES = {(0,): slice(0, 3), (1,): slice(3, 8), (0, 1): slice(8, 10)}
WIDTH = 10

each_case = pytest.mark.parametrize(("seed", "levels"), [(0, 2), (1, 3), (2, 4), (3, 6)])


def positive_definite(size, rng):
    root = rng.normal(size=(size, 2 * size))
    return root @ root.T / (2 * size)


def free(size):
    return Effect(np.eye(size), np.eye(size), {"free": size})


def random_effects(rng):
    """Two free main effects, a direction that both share, and an interaction of rank two."""
    pair = rng.normal(size=(*PARENT_SIZES, 2))
    return {
        (0,): Effect(np.eye(3), np.eye(3), {"free": 3}, rng.normal(size=(3, 1)), 0.3),
        (1,): Effect(np.eye(5), np.eye(5), {"smooth": 5}, rng.normal(size=(5, 1)), 0.05),
        (0, 1): Effect(pair, np.eye(2), {"pair": 2}, None, 0.02),
    }


def features_of(rows, effects):
    matrix = DesignMatrix(rows, PARENT_SIZES, rows.mass, effects)
    return Features(rows, PARENT_SIZES, rows.mass, effects, matrix)


def dense_covariance(effects, variances, levels):
    """The prior covariance of the (features, child levels) coefficients, flattened."""
    index = np.vstack([effects[0,].common, effects[1,].common, np.zeros((2, 1))])
    features = np.diag(np.repeat(variances[:3], [3, 5, 2])) + variances[3] * index @ index.T
    return np.kron(features, levels)


@each_case
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("rounds", [(0, 0), (2, 2)], ids=["fixed", "tuned"])
def test_the_logit_reaches_the_penalised_maximum_that_scipy_finds(
    seed, levels, is_weighted, rounds
):
    rng, count = np.random.default_rng(seed), 500
    effects, prior = random_effects(rng), positive_definite(levels, rng)
    a, b = (rng.integers(size, size=count) for size in PARENT_SIZES)
    design = np.hstack([np.eye(3)[a], np.eye(5)[b], effects[0, 1].basis[a, b]])
    child = drawn(softmax(design @ rng.normal(0, 0.5, (WIDTH, levels))), rng)
    weights = rng.lognormal(3, 0.7, count) if is_weighted else np.ones(count)
    mass = weights * weights.sum() / (weights**2).sum()
    offset = rng.uniform(1, 3, (count, levels))
    codes = np.array([a, b, child], np.int16)
    rows = Rows((0, 1, 2), codes, *((weights, weights**2) if is_weighted else ()))

    start = Multinomial.of(np.eye(levels)[child] * rows.mass[:, None], offset)
    logit = fit_logit(features_of(rows, effects), prior, start, rounds)
    root = linalg.cholesky(
        dense_covariance(effects, logit.penalty.variances, logit.penalty.levels), lower=True
    )

    def log_shares(x):
        coefficients = (root @ x[levels:]).reshape(WIDTH, levels)
        return special.log_softmax(np.log(offset) + x[:levels] + design @ coefficients, axis=1)

    def loss(x):
        return x[levels:] @ x[levels:] / 2 - mass @ log_shares(x)[np.arange(count), child]

    best = optimize.minimize(loss, np.zeros((WIDTH + 1) * levels), method="L-BFGS-B")
    coefficients = np.vstack([logit.of(group) for group in FEATURES])
    found = np.concatenate([logit.coefficients[0], linalg.solve(root, coefficients.ravel())])
    # The fit stops once what is left to gain is far below sampling noise.
    assert loss(found) == pytest.approx(best.fun, abs=0.25)
    cells = Cells(rows, PARENT_SIZES, [group for group, _ in logit.logits])
    table = softmax(np.log(offset) + np.vstack([v for _, v in logit.logits])[cells.codes].sum(1))
    np.testing.assert_allclose(table, np.exp(log_shares(found)), atol=1e-6)
    assert np.abs(table - np.exp(log_shares(best.x))).mean() < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_a_gaussian_response_gets_the_ridge_estimate_and_its_residual_variance(seed):
    rng, count = np.random.default_rng(seed), 800
    effects = random_effects(rng)
    a, b = (rng.integers(size, size=count) for size in PARENT_SIZES)
    design = np.hstack([np.eye(3)[a], np.eye(5)[b], effects[0, 1].basis[a, b]])
    seen = 3 + design @ rng.normal(0, 0.5, (WIDTH, 1)) + rng.normal(0, 0.4, (count, 1))
    start, _ = Gaussian(np.ones(count), seen, np.ones(count), 0 * seen).centred()
    rows = Rows((0, 1), np.array([a, b], np.int16))
    fit = fit_logit(features_of(rows, effects), np.eye(1), start, (2, 2, 2))
    prior = dense_covariance(effects, fit.penalty.variances, fit.penalty.levels)
    centred = design - design.mean(axis=0)
    ridge = linalg.solve(centred.T @ centred + 0.16 * linalg.inv(prior), centred.T @ seen)
    np.testing.assert_allclose(fit.response.fitted, seen.mean() + centred @ ridge, atol=0.01)
    assert fit.response.variance == pytest.approx(0.16, rel=0.15)


@dataclass(frozen=True)
class Quadratic:
    """A log-likelihood `slope . b - b . (gram x curvature) b / 2`, and effects to put on b."""

    effects: dict
    levels: np.ndarray
    gram: np.ndarray
    curvature: np.ndarray
    slope: np.ndarray

    @classmethod
    def random(cls, seed, levels):
        rng = np.random.default_rng(seed)
        gram, curvature = 200 * positive_definite(WIDTH, rng), positive_definite(levels, rng) / 4
        truth = np.outer(rng.normal(size=WIDTH), rng.normal(size=levels))
        noise = linalg.sqrtm(gram) @ rng.normal(size=truth.shape) @ linalg.sqrtm(curvature)
        prior = random_effects(rng), positive_definite(levels, rng)
        return cls(*prior, gram, curvature, gram @ truth @ curvature + noise)

    def tuned(self, steps):
        """Return the posterior after some tuning, and the dense covariance of its prior."""
        prior = GaussianPrior(self.effects, self.levels, FEATURES, self.gram)
        posterior = prior.tune(self.curvature, self.slope, steps)
        return posterior, dense_covariance(self.effects, prior.variances, prior.levels)

    def dense_posterior(self, prior):
        covariance = linalg.inv(linalg.inv(prior) + np.kron(self.gram, self.curvature))
        return covariance @ self.slope.ravel(), covariance

    def log_evidence(self, prior):
        noise = linalg.inv(np.kron(self.gram, self.curvature))
        return stats.multivariate_normal(cov=prior + noise).logpdf(noise @ self.slope.ravel())


@each_case
@pytest.mark.parametrize("steps", [0, 3])
def test_the_posterior_is_that_of_dense_gaussian_algebra(seed, levels, steps):
    case = Quadratic.random(seed, levels)
    posterior, prior = case.tuned(steps)
    mean, covariance = case.dense_posterior(prior)
    root = np.kron(posterior.left, posterior.right)
    np.testing.assert_allclose(root @ root.T, prior, atol=1e-6)
    np.testing.assert_allclose(root / posterior.precision.ravel() @ root.T, covariance, atol=1e-6)
    np.testing.assert_allclose(posterior.coefficients(posterior.mean).ravel(), mean, atol=1e-5)
    hat = covariance @ np.kron(case.gram, case.curvature)
    assert posterior.freedom == pytest.approx(hat.trace(), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_chosen_effect_has_the_bayes_factor_of_two_dense_normal_densities(seed):
    rng, count = np.random.default_rng(seed), 300
    a = rng.integers(5, size=count)
    seen = rng.normal(0, 0.4, 5)[a] + rng.normal(size=count)
    start, _ = Gaussian(
        np.ones(count), seen[:, None], np.ones(count), np.zeros((count, 1))
    ).centred()
    matrix = DesignMatrix(Rows((0,), np.array([a], np.int16)), [5], np.ones(count), {(0,): free(5)})
    found = forward_selection(matrix, np.eye(1), start, {(0,): -np.inf})

    design, standard = np.eye(5)[a] - np.eye(5)[a].mean(axis=0), stats.zscore(seen, ddof=1)
    logs = [
        stats.multivariate_normal(cov=np.eye(count) + scale * design @ design.T).logpdf(standard)
        for scale in count ** -np.array([0.2, 0.5, 0.8])
    ]
    expected = special.logsumexp(logs, b=1 / 3) - stats.norm.logpdf(standard).sum()
    assert found[0,] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_only_echoes_a_chosen_one_is_not_chosen(seed):
    rng, count = np.random.default_rng(seed), 2000
    cause, weak, noise = rng.integers(4, size=(3, count))
    echo = np.where(rng.random(count) < 0.7, cause, rng.integers(4, size=count))
    child = drawn(softmax(2 * np.eye(4)[cause] + 0.5 * np.eye(4)[weak]), rng)
    rows = Rows(tuple(range(4)), np.array([echo, noise, weak, cause], np.int16))
    effects = {(column,): free(4) for column in rows.columns}
    start, _ = Multinomial.of(np.eye(4)[child], np.ones((count, 4))).centred()
    matrix = DesignMatrix(rows, [4] * 4, rows.mass, effects)
    chosen = forward_selection(matrix, np.eye(4), start, dict.fromkeys(effects, 0))
    assert list(chosen) == [(3,), (2,)]


@each_case
def test_tuning_gains_the_evidence_that_scipy_finds_in_the_variances(seed, levels):
    case = Quadratic.random(seed, levels)

    def loss(logs):
        return -case.log_evidence(dense_covariance(case.effects, np.exp(logs), case.levels))

    best = optimize.minimize(loss, np.zeros(4), bounds=[(-10, 5)] * 4)
    start, tuned = (case.log_evidence(case.tuned(steps)[1]) for steps in (0, 10))
    assert start < -best.fun - 1
    assert tuned > -best.fun - 0.5


@pytest.mark.parametrize("seed", range(12))
def test_cross_products_are_those_of_the_features_written_out(seed):
    rng = np.random.default_rng(seed)
    count, sizes = rng.integers(1, 70), rng.integers(2, 9, size=rng.integers(1, 6)).tolist()
    codes = np.array([rng.integers(size, size=count) for size in sizes], np.int16)
    bases = [rng.normal(size=(size, rng.integers(1, 11))) for size in sizes]
    effects = {(c,): free(basis.shape[1])._replace(basis=basis) for c, basis in enumerate(bases)}
    mass, values = rng.lognormal(size=count), rng.normal(size=(count, seed + 1))
    matrix = DesignMatrix(Rows(tuple(range(len(sizes))), codes), sizes, mass, effects)
    design = np.hstack([bases[c][codes[c]] for (c,) in matrix.places])
    design -= np.average(design, 0, mass)
    np.testing.assert_allclose(matrix.gram, design.T * mass @ design, atol=1e-9)
    np.testing.assert_allclose(matrix.project(values), design.T @ values, atol=1e-9)


@pytest.mark.parametrize("levels", range(2, 10))
def test_a_table_has_the_evidence_of_normal_densities_for_its_slopes(levels):
    rng, count = np.random.default_rng(levels), 3000
    codes = rng.integers(6, size=(2, count)).astype(np.int16)
    logits = rng.normal(0, 0.1, (6, levels)) + 2 * np.outer(np.eye(6)[0], np.eye(levels)[0])
    seen, base = np.eye(levels)[drawn(softmax(logits[codes[0]]), rng)], np.ones((count, levels))
    groups = [(0,), (1,), (0, 1)]
    cells = Cells(Rows((0, 1), codes), (6, 6), groups)
    evidence, priors, is_usual = weighed(cells, Multinomial.of(seen, base))
    assert not is_usual[0, 0]
    for group, found, prior, usual in zip(
        groups, evidence, priors, cells.split(is_usual), strict=True
    ):
        members = np.eye(len(usual))[np.ravel_multi_index(codes[list(group)], [6] * len(group))]
        share = 1 - 1 / levels
        slopes, variances = members.T @ (seen - 1 / levels), members.T @ base * share / levels
        wider = variances + np.where(usual, prior, 1) * variances**2
        logs = stats.norm.logpdf(slopes, 0, wider**0.5) - stats.norm.logpdf(
            slopes, 0, variances**0.5
        )
        assert found == pytest.approx(logs.sum() * share - (~usual).sum() * np.log(usual.size))


@pytest.mark.parametrize("levels", [1, 2, 4, 7])
def test_an_unshrunk_table_gives_each_cell_its_own_totals(levels):
    rng, count = np.random.default_rng(levels), 4000
    rows = Rows((0,), rng.integers(9, size=(1, count)).astype(np.int16))
    mass, offset = rng.random(count) + 1, rng.normal(size=(count, levels))
    effects, members = rng.normal(0, 0.7, (9, levels))[rows[0]] + offset, np.eye(9)[rows[0]].T
    if levels == 1:
        start = Gaussian(mass, rng.normal(effects), np.ones(count), offset)
    else:
        seen = np.eye(levels)[drawn(softmax(effects), rng)] * mass[:, None]
        start = Multinomial.of(seen, np.exp(offset))
    unshrunk = {(0,): LevelProfiles.of([], 9)}
    _, fit = cellwise_terms(rows, [9], start.centred()[0], [(0,)], unshrunk)
    assert np.abs(members @ start.slopes()).max() > 50
    np.testing.assert_allclose(members @ fit.slopes(), 0, atol=0.05)
