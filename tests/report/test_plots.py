"""Pictures of answers and graphs, and models in notebooks."""

from itertools import pairwise

import matplotlib
import numpy as np
import polars as pl
import pytest

import keyless as kl
from keyless.cli import main
from keyless.report import plots


def test_an_answer_is_drawn_with_its_own_figures(hostile):
    answer = hostile.mean("spend", by="<b>pay</b>")
    frame, (axes,) = answer.to_polars(), answer.plot().axes
    assert [label.get_text().replace("\n", " ") for label in axes.get_yticklabels()] == (
        hostile.levels("<b>pay</b>")
    )
    assert list(axes.lines[0].get_xdata()) == frame["estimate"].to_list()
    for lines, name in zip(axes.collections, ("bound", "likely", "ci"), strict=True):
        ends = np.array(lines.get_segments())[:, :, 0]
        assert np.array_equal(ends, frame[f"{name}_low", f"{name}_high"].to_numpy())


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xm"), ("pdf", b"%PDF")]
)
def test_dollars_are_text_and_settings_are_untouched(hostile, tmp_path, suffix, start):
    before = dict(matplotlib.rcParams.copy())
    hostile.query("x", by="<b>pay</b>", uncertainty=False).plot(tmp_path / f"answer.{suffix}")
    hostile.plot(tmp_path / f"graph.{suffix}")
    assert [path.read_bytes()[:4] for path in tmp_path.iterdir()] == [start, start]
    assert dict(matplotlib.rcParams.copy()) == before


def test_fifty_long_labels_stay_apart_and_inside():
    labels = [f"{'a long description of an occupation ' * 3}{level}" for level in range(50)]
    table = pl.DataFrame({"job": labels * 40, "sex": ["f"] * 1000 + ["m"] * 1000})
    figure = kl.fit({"t": table}).query("job", by="sex").plot()
    figure.draw_without_rendering()
    assert len(figure.axes) == 2
    for axes in figure.axes:
        boxes = [label.get_window_extent() for label in axes.get_yticklabels()]
        assert len({label.get_text() for label in axes.get_yticklabels()}) == 51
        assert all(box.x0 >= 0 for box in boxes)
        assert not any(above.overlaps(below) for above, below in pairwise(boxes))


def test_the_graph_has_every_edge_running_down(hostile):
    figure = hostile.plot()
    (axes,) = figure.axes
    names = [label.get_text() for label in axes.get_yticklabels()]
    arcs = [line.get_ydata() for line in axes.lines if len(line.get_ydata()) > 1]
    assert {(names[round(y[0])], names[round(y[-1])]) for y in arcs} == set(hostile.edges)
    assert all(y[0] < y[-1] for y in arcs)
    assert "_$a$" in [text.get_text() for text in axes.get_legend().get_texts()]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_refusals(hostile, tmp_path, monkeypatch):
    with pytest.raises(kl.KeylessError, match=r"End it in \.png"):
        hostile.plot(tmp_path / "graph.csv")
    monkeypatch.setattr(plots, "MOST_ROWS", 2)
    with pytest.raises(kl.KeylessError, match="3 rows is past the limit"):
        hostile.query("x").plot()
    assert not list(tmp_path.iterdir())


def test_the_query_command_draws(hostile, tmp_path):
    hostile.save(tmp_path / "m.keyless")
    assert main(["query", str(tmp_path / "m.keyless"), "x", "--plot", str(tmp_path / "x.png")]) == 0
    assert (tmp_path / "x.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_in_a_notebook(hostile):
    shown = hostile._repr_html_()
    assert "_$a$ (the population)" in shown and "&lt;b&gt;pay" in shown and "<svg" not in shown
