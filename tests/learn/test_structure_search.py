import json
from functools import cache
from itertools import combinations, permutations, product

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from search_cases import (
    STUDENT,
    drawn,
    edges,
    pattern,
    plain_count,
    plain_score,
    random_rows,
    weigh,
)

import keyless as kl
from keyless.core.rows import Rows
from keyless.learn.blocks import lay_out
from keyless.learn.conditionals.plain import plain_network
from keyless.learn.structure.scores import SCORES
from keyless.learn.structure.search import BlockSearch, search_published

SEEDS = st.integers(0, 10_000)
STUDENT_EDGES = {(p, child) for child, (parents, _) in STUDENT.items() for p in parents}


def search_block(*arguments, thorough=False, **options):
    search = BlockSearch(*arguments, **options)
    return search.thorough() if thorough else search.nearest()


def acyclic(pairs):
    return nx.is_directed_acyclic_graph(nx.DiGraph(list(pairs)))


def judge(rows, sizes, score):
    family = cache(lambda child, parents: plain_score(rows, sizes, child, parents, score))
    return lambda pairs: sum(
        family(child, frozenset(p for p, c in pairs if c == child)) for child in rows.columns
    )


def neighbours(pairs, columns):
    for a, b in permutations(columns, 2):
        yield pairs ^ {(a, b)}
        if (a, b) in pairs:
            yield pairs ^ {(a, b), (b, a)}


def published(tables, sizes, population=None, **options):
    layout = lay_out(tables, population, options.get("require", ()))
    return search_published(tables, sizes, layout, population, **options)


def fitted(tables, sizes, population, parents, smoothing=0.0):
    network = plain_network(
        tables, sizes, lay_out(tables, population), population, parents, smoothing
    )
    return [node.expanded() for node in network.conditionals]


def cut(rows, parts):
    """Give each table its own rows: {columns: number of rows}."""
    ends = np.cumsum(list(parts.values()))
    return {
        str(columns): rows.select(columns).take(np.arange(end - n, end))
        for (columns, n), end in zip(parts.items(), ends, strict=True)
    }


@given(SEEDS, st.sampled_from(list(SCORES)), st.booleans(), st.booleans())
def test_no_single_move_improves_the_result(seed, score, weighted, thorough):
    sizes = [2, 3, 2, 4, 3]
    rows = random_rows(sizes, 400, seed, weighted)
    found = edges(search_block(rows, sizes, rows.columns, score=score, thorough=thorough))
    total = judge(rows, sizes, score)
    assert acyclic(found)
    assert max(map(total, filter(acyclic, neighbours(found, rows.columns)))) < total(found) + 1e-5


@given(SEEDS)
def test_the_climb_takes_the_best_move_each_time(seed):
    sizes = [2, 3, 4, 3]
    rows = random_rows(sizes, 500, seed)
    total, pairs = judge(rows, sizes, "k2"), set()
    while total(best := max(filter(acyclic, neighbours(pairs, range(4))), key=total)) > total(
        pairs
    ):
        pairs = best
    assert edges(search_block(rows, sizes, range(4), score="k2")) == pairs


def test_the_thorough_search_finds_optima_that_the_climb_misses():
    sizes, reached = [2, 3, 2, 3, 2], np.zeros(2)
    for seed in range(20):
        rows = random_rows(sizes, 5000, seed)

        @cache
        def best(columns, rows=rows):
            """Score the best graph exactly: some column comes last and takes any parents."""
            options = (
                best(columns - {last}) + plain_score(rows, sizes, last, parents, "bic")
                for last in columns
                for k in range(len(columns))
                for parents in combinations(columns - {last}, k)
            )
            return max(options, default=0.0)

        total = judge(rows, sizes, "bic")
        plain, thorough = (
            total(edges(search_block(rows, sizes, range(5), thorough=t))) for t in (False, True)
        )
        assert thorough >= plain - 1e-6
        reached += np.array([plain, thorough]) > best(frozenset(range(5))) - 1e-6
    assert reached[0] < reached[1] == 20


@given(SEEDS, st.booleans(), st.randoms())
def test_given_columns_and_constraints_are_respected(seed, thorough, random):
    sizes = [2, 3, 2, 3, 2, 3, 2]
    rows = random_rows(sizes, 2000, seed)
    require = set(random.sample(list(combinations([0, *random.sample(range(2, 7), 5)], 2)), 4))
    forbid = set(random.sample(list(permutations(range(7), 2)), 12)) - require
    found = search_block(
        rows, sizes, range(2, 7), require=require, forbid=forbid, thorough=thorough
    )
    assert set(found) == set(range(2, 7))
    assert require <= edges(found)
    assert not forbid & edges(found)
    assert acyclic(edges(found))


@pytest.mark.parametrize("score", SCORES)
@settings(max_examples=8)
@given(SEEDS)
def test_row_order_and_weight_scale_change_nothing(score, seed):
    sizes = [3, 2, 4, 2, 3, 3]
    rows = random_rows(sizes[:-1], 3000, seed, weighted=True)
    twinned = Rows(tuple(range(6)), rows.codes[[0, 1, 2, 3, 4, 0]])

    def searches(rows):
        tables = {"a": rows.select([0, 1, 2, 5]), "b": rows.select([0, 2, 3, 4])}
        thorough = search_block(rows, sizes, range(6), score=score, thorough=True)
        return thorough, published(tables, sizes, score=score)

    expected = searches(weigh(twinned, rows.weights))
    shuffled = weigh(twinned, rows.weights * 1000.1).take(
        np.random.default_rng(0).permutation(3000)
    )
    assert searches(shuffled) == expected
    assert searches(weigh(twinned, np.full(3000, 7.3))) == searches(twinned)


@pytest.mark.parametrize("score", ["k2", "bic"])
@pytest.mark.parametrize("names", list(permutations("DIGSL"))[::11])
def test_student_is_recovered_whatever_the_order_of_columns(names, score):
    rows, sizes = drawn(STUDENT, names, 40_000)
    tables = {t: rows.select([names.index(c) for c in t]) for t in ("IS", "GL", "IDG")}
    found = {(names[p], names[c]) for p, c in edges(published(tables, sizes, score=score))}
    assert pattern(found) == pattern(STUDENT_EDGES)


@pytest.mark.parametrize("population", [None, "(0, 1)", "(2, 3)"])
@pytest.mark.parametrize("lengths", [(60_000, 300, 5000), (300, 60_000, 300), (400, 3000, 60_000)])
def test_a_chain_of_tables_of_very_different_sizes(lengths, population):
    copy = [[0.8, 0.2], [0.25, 0.75]]
    chain = {0: ((), [0.4, 0.6])} | {c: ((c - 1,), copy) for c in (1, 2, 3)}
    rows, sizes = drawn(chain, range(4), sum(lengths))
    tables = cut(rows, dict(zip([(0, 1), (1, 2), (2, 3)], lengths, strict=True)))
    assert pattern(edges(published(tables, sizes, population))) == pattern({(0, 1), (1, 2), (2, 3)})


@given(SEEDS)
def test_a_small_table_does_not_take_over_a_shared_column(seed):
    rng = np.random.default_rng(seed)
    star = {0: ((), [0.3, 0.7])} | {c: ((0,), rng.dirichlet([1] * 4, 2)) for c in (1, 2, 3)}
    rows, sizes = drawn(star, range(4), 20_400, seed)
    found = published(cut(rows, {(0, 1): 20_000, (0, 2): 200, (0, 3): 200}), sizes)
    assert set(found[0]) <= {1}


@given(SEEDS, st.sampled_from([None, "(0, 1, 2)", "(2, 3, 4)"]), st.permutations([2, 3, 4]))
def test_every_family_lies_in_one_table(seed, population, ends):
    sizes = [2, 3, 2, 3, 2, 2]
    parts = {(0, 1, 2): 900, (2, 3, 4): 2000, (1, 2, 5): 500, (0, 4): 100}
    require, forbid = {tuple(ends[:2])}, {(2, 5), (0, 1)}
    tables = cut(random_rows(sizes, 3500, seed), parts)
    found = published(tables, sizes, population, require=require, forbid=forbid)
    assert all(any({c, *parents} <= set(part) for part in parts) for c, parents in found.items())
    assert require <= edges(found)
    assert not forbid & edges(found)
    assert acyclic(edges(found))


def test_shared_columns_take_parents_only_from_the_population():
    rows, sizes = drawn(STUDENT, "DIGSL", 30_000)
    found = published(cut(rows, {(0, 1, 2): 28_000, (2, 4): 1000, (1, 3): 1000}), sizes, "(2, 4)")
    assert set(found[2]) | set(found[4]) <= {2, 4}


@pytest.mark.parametrize(
    ("population", "sources"), [(None, ["(0, 1)", "(0, 2)"]), ("(0, 2)", ["(0, 2)"])]
)
def test_each_family_is_counted_on_the_right_rows(population, sources):
    sizes = [3, 2, 2]
    tables = cut(random_rows(sizes, 1000, 3, True), {(0, 1): 600, (0, 2): 300, (0, 1, 2): 100})
    shared, left, right = fitted(tables, sizes, population, {1: (0,), 2: (0, 1)}, smoothing=0.5)
    for table, names, family in [
        (shared, sources, [0]),
        (left, ["(0, 1)"], [0, 1]),
        (right, ["(0, 1, 2)"], [0, 1, 2]),
    ]:
        counts = sum(plain_count(tables[name], sizes, family) for name in names) + 0.5
        np.testing.assert_allclose(table, counts / counts.sum(axis=-1, keepdims=True))


def test_parents_that_no_row_has_give_the_margin():
    rows = Rows((0, 1), np.array([[0, 0, 0, 1], [0, 1, 1, 1]], np.int16))
    _, child = fitted({"t": rows}, [3, 2], None, {1: (0,)})
    np.testing.assert_allclose(child, [[1 / 3, 2 / 3], [0, 1], [1 / 4, 3 / 4]])


@pytest.mark.parametrize("population", ["A", "B"])
def test_fixed_edges_give_the_estimates_of_statmatch(shared_data, population):
    folder = shared_data / "statmatch"
    reference = json.loads((folder / "reference.json").read_text())
    shared, own = ["sex", "c.age"], {"A": "c.neti", "B": "labour5"}
    tables = {
        name: kl.Table(folder / f"samp.{name}.csv", weight="ww", columns=[*shared, column])
        for name, column in own.items()
    }
    pairs = [tuple(shared), *product(shared, own.values())]
    model = kl.fit(tables, population=population, edges=pairs, smoothing=0)
    answer = model.query(["c.neti", "labour5"], uncertainty=False).to_polars()
    found = {(y, z): p for y, z, p in answer.select(*own.values(), "estimate").iter_rows()}
    cells = product(*(reference["levels"][column] for column in own.values()))
    expected = np.ravel(reference["population"][population]["estimate"])
    np.testing.assert_allclose([found[cell] for cell in cells], expected, rtol=0, atol=1e-9)


def test_a_wide_table_is_searched_among_close_columns_and_keeps_its_tree(monkeypatch):
    monkeypatch.setattr("keyless.learn.structure.search._WIDE", 10)
    monkeypatch.setattr("keyless.learn.structure.search._CANDIDATES", 4)
    copy = [[0.85, 0.15], [0.2, 0.8]]
    tree = {0: ((), [0.4, 0.6])} | {c: (((c - 1) // 2,), copy) for c in range(1, 20)}
    rows, sizes = drawn(tree, range(20), 20_000)
    found = edges(search_block(rows, sizes, range(20), thorough=True))
    assert pattern(found) == pattern({((c - 1) // 2, c) for c in range(1, 20)})
