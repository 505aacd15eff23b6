import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_networks import awkward, brute_force, evidence_of, plain, some_rows, survey

from keyless.core.network import Conditional, Network, Term
from keyless.core.rows import Rows
from keyless.errors import KeylessError
from keyless.infer.joint import joint
from keyless.infer.premultiply import premultiply
from keyless.infer.rowwise import draw_levels
from keyless.io import bif

YES, NO = np.array([0.0, 1.0]), np.array([1.0, 0.0])


def question(seed):
    rng = np.random.default_rng(seed)
    network = awkward(rng)
    evidence = evidence_of(network, some_rows(rng, network, 1), 0)
    return network, rng.permutation(7)[: rng.integers(0, 4)].tolist(), evidence


@settings(max_examples=300)
@given(st.integers(0, 10**6))
def test_exact_answer_equals_brute_force(seed):
    network, targets, evidence = question(seed)
    truth = brute_force(network, targets, evidence)
    for form in (network, premultiply(network)):
        shares, draws = joint(form, targets, evidence)
        assert draws == 0
        np.testing.assert_allclose(shares, truth, rtol=1e-10)


@given(st.integers(0, 10**6))
def test_sampled_answer_is_near_brute_force(seed):
    network, targets, evidence = question(seed)
    truth = brute_force(network, targets, evidence)
    shares = joint(network, targets, evidence, effort=0).shares
    np.testing.assert_allclose(shares, truth, atol=0.015)
    assert not shares[truth == 0].any()


@pytest.mark.parametrize("name", ["asia", "alarm", "insurance", "hepar2", "andes", "munin1"])
def test_answers_equal_pyagrum(shared_data, name):
    gum = pytest.importorskip("pyagrum")
    path = shared_data / "networks" / f"{name}.bif"
    (codebook, network), peer = bif.read(path), gum.loadBN(str(path))
    count, rng = len(network.sizes), np.random.default_rng(0)
    for row in draw_levels(network, range(count), Rows((), np.empty((0, 5), np.int16)), 0).T:
        target, *seen = rng.permutation(count)[:4].tolist()
        shares, draws = joint(
            network, [target], {c: np.eye(network.sizes[c])[row[c]] for c in seen}
        )
        engine = gum.VariableElimination(peer)
        engine.setEvidence({codebook.names[c]: int(row[c]) for c in seen})
        assert draws == 0
        np.testing.assert_allclose(
            shares, engine.posterior(codebook.names[target]).toarray(), atol=1e-6
        )


@pytest.mark.parametrize("effort", [None, 0])
def test_a_thousand_children_that_disagree_do_not_underflow(effort):
    network = plain(((), [0.3, 0.7]), *[((0,), [[0.99, 0.01], [0.01, 0.99]])] * 1000)
    evidence = {child: YES if child <= 500 else NO for child in range(1, 1001)}
    shares = joint(network, [0], evidence, effort=effort).shares
    np.testing.assert_allclose(shares, [0.3, 0.7], atol=1e-9 if effort is None else 0.01)


def test_a_hidden_chain_with_a_thousand_observations_equals_filtering():
    move, show = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[0.99, 0.01], [0.9, 0.1]])
    chain = [((), [0.5, 0.5])] + [((step,), move) for step in range(999)]
    network = plain(*chain, *[((step,), show) for step in range(1000)])
    belief = 0.5 * show[:, 1]
    for _ in range(999):
        belief = belief / belief.sum() @ move * show[:, 1]
    shares, draws = joint(network, [999], dict.fromkeys(range(1000, 2000), YES))
    assert draws == 0
    np.testing.assert_allclose(shares, belief / belief.sum())


def test_a_logit_is_not_expanded_over_observed_parents():
    odds = np.array([[1, 1], [1, 1.01]])
    roots = plain(*[((), [0.5, 0.5])] * 200).conditionals
    network = Network((*roots, Conditional(tuple(Term((p,), odds) for p in range(200)))))
    shares, draws = joint(network, [200], dict.fromkeys(range(200), YES))
    assert draws == 0
    assert shares[1] == pytest.approx(1.01**200 / (1 + 1.01**200))


def test_an_answer_too_large_to_hold_is_refused_with_its_size():
    with pytest.raises(KeylessError, match="1,000,000,000 cells"):
        joint(plain(*[((), np.ones(10))] * 9), range(9), {})


@pytest.mark.parametrize(("targets", "seen"), [([8, 15], []), ([1, 17], [10, 11, 16])])
def test_reported_draws_match_the_error_on_dense_surveys(targets, seen):
    ratios = []
    for seed in range(6):
        network = survey(np.random.default_rng(seed), shared=6, own=6, levels=3)
        evidence = {column: np.eye(network.sizes[column])[0] for column in seen}
        truth = joint(network, targets, evidence)
        shares, draws = joint(network, targets, evidence, effort=0)
        assert truth.draws == 0
        assert draws > 16_000
        ratios.append(((shares - truth.shares) ** 2).sum() * draws / (1 - (shares**2).sum()))
    assert 0.3 < np.mean(ratios) < 2.5


def test_a_plan_beyond_any_memory_is_sampled_the_same_way_each_time():
    network = survey(np.random.default_rng(0), shared=25, own=30)
    first, second = (joint(network, [54, 84], {}) for _ in range(2))
    assert first.draws > 16_000
    assert first.shares.sum() == pytest.approx(1)
    np.testing.assert_array_equal(first.shares, second.shares)


def test_sampling_finds_evidence_that_only_a_very_rare_ancestor_allows():
    copy = np.eye(2)
    network = plain(
        ((), [1, 1e-9]), ((0,), copy), ((1,), copy), ((2,), copy), ((0,), [[1, 0], [0.2, 0.8]])
    )
    np.testing.assert_allclose(joint(network, [4], {3: YES}, effort=0).shares, [0.2, 0.8])


def test_sampling_reaches_every_level_of_a_large_target():
    rng = np.random.default_rng(0)
    network = plain(
        ((), 1 / np.arange(1, 5001)), ((0,), rng.random((5000, 3))), ((1,), rng.random((3, 2)))
    )
    truth = joint(network, [0, 2], {}).shares
    shares = joint(network, [0, 2], {}, effort=0).shares
    np.testing.assert_allclose(shares.sum(axis=1), truth.sum(axis=1), rtol=0.5)


def test_a_dear_plan_gives_the_sum_that_numpy_gives():
    # In a grid, each column follows the ones above it and to its left.
    rng, side = np.random.default_rng(0), 6
    families = [[*[c - side] * (c >= side), *[c - 1] * (c % side > 0), c] for c in range(side**2)]
    tables = [rng.dirichlet(np.ones(5), [5] * (len(family) - 1)) for family in families]
    pairs = list(zip(tables, families, strict=True))
    network = Network(tuple(Conditional((Term(tuple(f[:-1]), table),)) for table, f in pairs))
    truth, held = np.ones(()), []
    for place, (table, family) in enumerate(pairs):
        kept = sorted({0, *range(max(place - side + 1, 0), place + 1)})
        truth, held = np.einsum(truth, held, table, family, kept), kept
    truth = np.einsum(truth, held, [0, side**2 - 1])
    np.testing.assert_allclose(joint(network, [0, side**2 - 1], {}).shares, truth, rtol=1e-10)


@given(st.integers(0, 10**6))
def test_a_question_leaves_no_trace_on_the_next(seed):
    rng = np.random.default_rng(seed)
    network = awkward(rng)
    for _ in range(4):
        evidence = evidence_of(network, some_rows(rng, network, 1), 0)
        targets = rng.permutation(7)[: rng.integers(0, 4)].tolist()
        truth = brute_force(network, targets, evidence)
        np.testing.assert_allclose(joint(network, targets, evidence).shares, truth, rtol=1e-10)
