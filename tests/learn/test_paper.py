"""Small seeded versions of the paper's experiments."""

import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import paper
import paper_experiments as experiments
import pytest
from paper import KL, MAD

MATCHED = ("published", "default")


def test_student_is_recovered():
    student = experiments.student(1_000_000, seed=0)
    assert experiments.equivalent(student.fit("published").edges, experiments.STUDENT)
    assert all(found[KL] < 0.0004 for found in student.results().values())


def test_equivalence_sees_colliders_but_not_other_directions():
    assert experiments.equivalent(["SI", "IG", "DG", "GL"], experiments.STUDENT)
    assert not experiments.equivalent(["IS", "IG", "GD", "GL"], experiments.STUDENT)


def test_the_unlearnable_network_loses_only_what_no_table_shows():
    hard = experiments.not_learnable(100_000, seed=0)
    floor, results = hard.judge(hard.exact_cells())[KL], hard.results()
    assert all(results[method][KL] < floor + 0.001 for method in MATCHED)


@pytest.mark.parametrize(
    ("experiment", "most"), [(experiments.shared_columns, 4), (experiments.shared_levels, 5)]
)
def test_error_rises_as_less_is_shared(experiment, most):
    runs = [experiment(100_000, 0, shared).results() for shared in range(most, 0, -1)]
    for method in MATCHED:
        assert runs[0][method][MAD] < 0.008
        assert all(more[method][MAD] < less[method][MAD] for more, less in pairwise(runs))


def test_divergence_falls_as_rows_grow():
    student = experiments.student(100_000, seed=0)
    runs = [student.first(n).results() for n in (200, 3000, 80_000)]
    for method in experiments.METHODS:
        assert all(few[method][KL] > many[method][KL] for few, many in pairwise(runs))


@pytest.mark.parametrize("n", [3000, 10_000])
def test_an_early_edge_into_a_shared_column_does_not_trap_the_published_search(n):
    results = experiments.shared_columns(100_000, seed=0).first(n).results()
    assert results["published"][KL] < 2 * results["unprojected"][KL]


def test_the_population_removes_sample_bias_and_weights_add_nothing():
    biased, corrected, weighted = experiments.sample_bias(50_000, seed=0).values()
    for method in MATCHED:
        assert corrected[method] < 0.01 < 0.1 < biased[method]
        assert weighted[method] == pytest.approx(corrected[method], abs=5e-4)


def test_the_command_fills_every_table_and_plot_of_the_page(tmp_path):
    rows = experiments.draw(experiments.NOT_LEARNABLE, 400, seed=0)
    rows.with_columns(G=np.arange(400) / 7).write_parquet(tmp_path / "survey.parquet")
    roles = {"shared": [*"BCD"], "left": [*"AE"], "right": [*"GF"], "numeric": ["G"]}
    (tmp_path / "index.json").write_text(json.dumps({"poll": {"file": "survey.parquet"} | roles}))
    page = Path(shutil.copy(Path(paper.__file__).parents[1] / "docs" / "paper.md", tmp_path))
    before = set(re.findall("<!--.*?end -->", page.read_text(encoding="utf-8"), flags=re.DOTALL))
    paper.reproduce(page, tmp_path, rows=400, seed=0)
    text = page.read_text(encoding="utf-8")
    assert before and not any(table in text for table in before)
    assert "| poll | 7 |" in text
    assert all((tmp_path / plot).is_file() for plot in re.findall(r"\]\((.*\.png)\)", text))
