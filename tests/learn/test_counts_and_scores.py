from itertools import permutations
from math import log

import numpy as np
import pandas as pd
import pyagrum as gum
import pytest
from hypothesis import given
from hypothesis import strategies as st
from search_cases import plain_count, plain_score, random_rows

from keyless.core.rows import Rows
from keyless.errors import KeylessError
from keyless.learn import counts
from keyless.learn.counts import RowCounter, count, pair_counts, tabulated
from keyless.learn.structure.scores import SCORES, Scorer, members
from keyless.learn.structure.screen import screen

SIZES = st.lists(st.integers(1, 6), min_size=3, max_size=6)
LENGTHS = st.sampled_from([1, 63, 64, 65, 2049, 20_000])


def scorer(rows, sizes, score):
    everything = (1 << len(sizes)) - 1
    return Scorer(rows, sizes, score, {c: everything ^ 1 << c for c in rows.columns})


def assert_scores_follow_the_formulas(rows, sizes, score, child, parents):
    family = scorer(rows, sizes, score).family(child, parents)
    own = plain_score(rows, sizes, child, members(parents), score)
    assert family.score == pytest.approx(own, abs=1e-6)
    assert family.gains[child] == -np.inf
    for other in set(rows.columns) - {child}:
        gain = plain_score(rows, sizes, child, members(parents ^ 1 << other), score) - own
        if family.gains[other] == -np.inf:
            assert gain < 0
        else:
            assert family.gains[other] == pytest.approx(gain, abs=1e-6)


@given(SIZES, LENGTHS, st.booleans(), st.randoms())
def test_counts_equal_numpy(sizes, n, weighted, random):
    rows = random_rows(sizes, n, random.randrange(99), weighted).select(range(1, len(sizes)))
    columns = random.sample(rows.columns, random.randint(1, len(rows.columns)))
    np.testing.assert_allclose(count(rows, sizes, columns), plain_count(rows, sizes, columns))


@given(
    st.lists(st.sampled_from([1, 2, 3, 6, 33, 64]), min_size=3, max_size=6),
    LENGTHS,
    st.booleans(),
    st.randoms(),
)
def test_tables_built_on_known_ones_count_what_numpy_does(sizes, n, weighted, random):
    rows = random_rows(sizes, n, random.randrange(99), weighted)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KEYLESS_THREADS", str(random.choice([1, 3])))
        patch.setattr(counts, "WORK_WORTH_THREADS", 100)
        counter, columns = RowCounter(rows, sizes), np.array(rows.columns)
    a, b, c = random.sample(rows.columns, 3)
    for family in ([a], [a, b], [b, a], [c, b], [a, c], [c, a, b], [c], [b], [b, c]):
        if np.prod([sizes[column] for column in family]) > 5000:
            continue
        tables = [plain_count(rows, sizes, [*c, *family]) for c in [(), *zip(rows.columns)]]
        expected = np.concatenate([table.ravel() for table in tables])
        out = np.zeros_like(expected)
        counter.fill(np.array(family), columns, tables[0].size, out)
        np.testing.assert_allclose(out, expected, rtol=0, atol=1e-8 * weighted)
        np.testing.assert_array_equal(out == 0, expected == 0)
        counter.table(np.array(family), columns, True)


@pytest.mark.parametrize("candidates", [[], [7], [3, 400, 9, 250]])
def test_a_few_candidates_among_many_columns_count_what_numpy_does(candidates):
    sizes = [1, 2, 3, 7] * 110
    codes = np.random.default_rng(0).integers(np.c_[sizes], size=(440, 300), dtype=np.int16)
    rows, family = Rows(tuple(range(440)), codes), [11, 2]
    tables = [plain_count(rows, sizes, [*c, *family]) for c in [(), *zip(candidates)]]
    expected = np.concatenate([table.ravel() for table in tables])
    out = np.zeros_like(expected)
    RowCounter(rows, sizes).fill(np.array(family), np.array(candidates, int), 21, out)
    np.testing.assert_array_equal(out, expected)


def test_a_counter_that_runs_out_of_room_forgets_and_counts_on():
    sizes = [3] * 12
    rows = random_rows(sizes, 200, 0)
    counter, columns, ends = RowCounter(rows, sizes), np.arange(12), []
    for family in permutations(range(12), 2):
        _, slots, lines, _ = counter.table(np.array(family), columns, True)
        np.testing.assert_array_equal(lines[slots, 0], plain_count(rows, sizes, family).ravel())
        ends.append(counter._shares[0].directory[-1])
    assert min(np.diff(ends)) < 0


@pytest.mark.parametrize("candidates", [[2, 4], [2, 3], [2, 4, 0, 1, 2, 4, 2, 3]])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_table_is_counted_alike_by_either_path(candidates, weighted):
    sizes = [3, 2, 4, 70, 5]
    rows = random_rows(sizes, 5000, 0, weighted)
    tables = [plain_count(rows, sizes, [*c, 1, 0]) for c in [(), *zip(candidates)]]
    expected = np.concatenate([table.ravel() for table in tables])
    out = np.zeros_like(expected)
    RowCounter(rows, sizes).fill(np.array([1, 0]), np.array(candidates), 6, out)
    np.testing.assert_allclose(out, expected)


@pytest.mark.parametrize("score", SCORES)
@given(SIZES, LENGTHS, st.booleans(), st.sampled_from([0, 0b10, 0b110]))
def test_scores_follow_the_formulas(score, sizes, n, weighted, parents):
    rows = random_rows(sizes, n, n, weighted)
    assert_scores_follow_the_formulas(rows, sizes, score, 0, parents)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("parents", [0, 0b10, 0b1100])
def test_columns_counted_in_several_passes_are_scored_alike(score, parents):
    sizes = [3, 2, 4, 40, 5, 100, 2]
    assert_scores_follow_the_formulas(random_rows(sizes, 30_000, 1), sizes, score, 0, parents)


@pytest.mark.parametrize("score", ["k2", "bic", "aic"])
def test_scores_equal_pyagrum(score):
    sizes = [3, 2, 4]
    rows = random_rows(sizes, 3000, 2)
    learner = gum.BNLearner(
        pd.DataFrame({n: [f"v{v}" for v in rows[c]] for c, n in enumerate("abc")})
    )
    getattr(learner, f"useScore{score.upper()}")()
    nats = learner.score("a", ["b", "c"]) * log(2)
    if score == "aic":
        nats -= 16 * (1 - log(2))  # pyAgrum charges each parameter a bit, not a nat.
    assert scorer(rows, sizes, score).family(0, 0b110).score == pytest.approx(nats, rel=1e-6)


def test_a_parent_that_makes_the_table_too_large_is_never_offered():
    codes = np.tile(np.arange(5000, dtype=np.int16), 4)
    rows = Rows((0, 1, 2), np.array([codes, codes, codes % 2]))
    family = scorer(rows, [5000, 5000, 2], "k2").family(0, 0)
    assert family.gains[1] == -np.inf
    assert family.better == [2]


def test_a_table_too_large_to_hold_is_refused():
    rows = Rows((0, 1, 2), np.zeros((3, 5), np.int16))
    with pytest.raises(KeylessError, match="5000 x 5000 x 10 levels"):
        count(rows, [5000, 5000, 10], [0, 1, 2])
    with pytest.raises(KeylessError, match="fewer parents"):
        scorer(rows, [5000, 5000, 10], "bic").family(2, 0b11)


def test_an_unknown_score_is_refused():
    with pytest.raises(KeylessError, match="Did you mean 'bdeu'"):
        scorer(random_rows([2, 2], 10, 0), [2, 2], "bde")


@given(st.lists(st.integers(2, 5), min_size=4, max_size=4), st.integers(0, 99), st.booleans())
def test_the_screen_sums_mantel_and_haenszels_terms(sizes, seed, weighted):
    rows = random_rows(sizes, 300, seed, weighted)
    found = screen(RowCounter(rows, sizes), (0, 1), np.array([0, 2, 3]))
    assert sorted(found.columns) == [2, 3]
    for column, statistic in zip(found.columns, found.statistic, strict=True):
        excess = variance = 0
        for table in plain_count(rows, sizes, [0, column, 1]):
            if total := table.sum():
                lines, levels = table.sum(axis=1), table.sum(axis=0)
                excess += table - np.outer(lines, levels) / total
                spreads = np.outer(lines * (total - lines), levels * (total - levels))
                variance += spreads / total**2 / max(total - 1, 1)
        free = (1 - 1 / sizes[column]) * (1 - 1 / sizes[1])
        assert statistic == pytest.approx(free * (excess**2 / (variance + 1)).sum())


@given(st.sampled_from([1, 2, 3]), st.integers(0, 99))
def test_rows_that_stand_for_several_or_for_a_part_count_by_their_mass(parts, seed):
    sizes = [2, 3] * 12
    weights = np.random.default_rng(seed).integers(1, 4, 400) / parts
    rows = Rows(tuple(range(24)), random_rows(sizes, 400, seed).codes, weights, weights)
    assert RowCounter(rows, sizes).unit == 1 / parts
    levels = np.vstack(
        [np.eye(size)[codes].T for size, codes in zip(sizes, rows.codes, strict=True)]
    )
    owners = np.arange(24).repeat(sizes)
    expected = (levels * weights) @ levels.T * (owners[:, None] < owners)
    np.testing.assert_allclose(pair_counts(rows, sizes), expected)


@given(st.integers(0, 99))
def test_a_tabulated_table_has_the_same_counts_and_size(seed):
    sizes = [2, 3, 4]
    rows = random_rows(sizes, 500, seed)
    found = tabulated(rows, sizes)
    assert len(found) <= 24 and found.effective_size == pytest.approx(500)
    np.testing.assert_allclose(count(found, sizes, [2, 0, 1]), plain_count(rows, sizes, [2, 0, 1]))
