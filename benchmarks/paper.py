"""Reproduce the paper's experiments, and rewrite the tables and plots of docs/paper.md."""

import argparse
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

import paper_experiments as experiments
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from paper_experiments import METHODS, Experiment

Results = Mapping[str, tuple[float, float]]
KL, MAD = 0, 1
MEASURES = ("KL from the test rows, bits", "mean absolute deviation")
HEADS = [f"{measure}, {method}" for measure in ("KL", "MAD") for method in METHODS]
STYLES = {
    "published": {"color": "#0072b2", "marker": "o", "markersize": 8, "fillstyle": "none"},
    "default": {"color": "#d55e00", "marker": "x", "linestyle": "--"},
    "unprojected": {"color": "#666666", "marker": ".", "linestyle": ":"},
}


def markdown(heads: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, line))} |" for line in [heads, ["---"] * len(heads), *lines]
    )


def figures(results: Results, digits: int = 6) -> list[str]:
    kls = [f"{results[method][KL]:.{digits}f}" for method in METHODS]
    return kls + [f"{results[method][MAD]:.4f}" for method in METHODS]


def plot(path: Path, panels: Sequence[tuple[str, str, int, Mapping[int, Results]]]) -> None:
    """Draw a panel for each title, x label, measure and series of results."""
    across = min(len(panels), 3)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(3.8 * across, 3.1 * down), layout="constrained")
    for place, (title, label, measure, series) in enumerate(panels, start=1):
        axes = figure.add_subplot(down, across, place)
        for method in METHODS:
            values = [results[method][measure] for results in series.values()]
            axes.plot(list(series), values, label=method, **STYLES[method])
        axes.set(title=title, xlabel=label, ylabel=MEASURES[measure])
        axes.spines[["top", "right"]].set_visible(False)
        if label == "training rows":
            axes.loglog()
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        else:
            axes.set(xticks=list(series), ylim=(0, None))
            axes.invert_xaxis()
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def small_networks(rows: int, seed: int) -> dict[str, str]:
    student, hard = experiments.student(rows, seed), experiments.not_learnable(rows, seed)
    lines = []
    for method, (kl_bits, mad) in student.results().items():
        edges = student.fit(method).edges
        same = "yes" if experiments.equivalent(edges, experiments.STUDENT) else "no"
        shown = ", ".join(f"{parent}→{child}" for parent, child in sorted(edges))
        lines.append([method, f"{kl_bits:.6f}", f"{mad:.4f}", shown, same])
    results = hard.results() | {"exact cells": hard.judge(hard.exact_cells())}
    return {
        "student": markdown(["method", "KL", "MAD", "edges", "equivalent"], lines),
        "not learnable": markdown(
            ["method", "KL", "MAD"], ([m, f"{k:.6f}", f"{d:.4f}"] for m, (k, d) in results.items())
        ),
    }


def sharing_less(rows: int, seed: int, folder: Path) -> dict[str, str]:
    columns = {k: experiments.shared_columns(rows, seed, k).results() for k in (4, 3, 2, 1)}
    levels = {k: experiments.shared_levels(rows, seed, k).results() for k in (5, 4, 3, 2, 1)}
    plot(
        folder / "shared-columns.png",
        [("P(F | A)", "shared columns", MAD, columns), ("Joint", "shared columns", KL, columns)],
    )
    plot(folder / "shared-levels.png", [("P(C | A)", "levels of B", MAD, levels)])
    return {
        name: markdown([name, *HEADS], ([k, *figures(results)] for k, results in series.items()))
        for name, series in {"shared columns": columns, "levels": levels}.items()
    }


def sample_bias(rows: int, seed: int) -> str:
    errors = experiments.sample_bias(rows, seed)
    lines = ([case, *(f"{found[m]:.4f}" for m in METHODS)] for case, found in errors.items())
    return markdown(["fit", *METHODS], lines)


def real_surveys(surveys: Sequence[tuple[str, Experiment]]) -> str:
    lines = []
    for name, survey in surveys:
        results = survey.results()
        yardstick = results["unprojected"][KL]
        excess = [f"{results[method][KL] / yardstick - 1:+.1%}" for method in METHODS[:2]]
        lines.append([name, survey.train.width, f"{yardstick:.3f}", *excess, *figures(results)[3:]])
    return markdown(["table", "columns", HEADS[2], *HEADS[:2], *HEADS[3:]], lines)


def convergence(rows: int, seed: int, surveys: Sequence[Experiment], folder: Path) -> str:
    simulated = {
        "Student": experiments.student(rows, seed),
        "Not learnable": experiments.not_learnable(rows, seed),
        "Four shared columns": experiments.shared_columns(rows, seed),
        "Five levels": experiments.shared_levels(rows, seed),
    }
    curves = {
        name: {n: experiment.first(n).results() for n in _growing(len(experiment.train))}
        for name, experiment in simulated.items()
    }
    if surveys:
        sizes = _growing(min(len(survey.train) for survey in surveys))
        curves["Real tables"] = {
            n: _typical([s.first(n).results() for s in surveys]) for n in sizes
        }
    plot(folder / "convergence.png", [(k, "training rows", KL, c) for k, c in curves.items()])
    lines = (
        [name, f"{n:,}", *figures(curve[n])[:3]]
        for name, curve in curves.items()
        for n in (min(curve), max(curve))
    )
    return markdown(["experiment", "training rows", *HEADS[:3]], lines)


def _growing(most: int) -> list[int]:
    return [n for power in range(2, 9) for n in (10**power, 3 * 10**power) if n < most] + [most]


def _typical(runs: Sequence[Results]) -> Results:
    return {
        m: (geometric_mean(r[m][KL] for r in runs), geometric_mean(r[m][MAD] for r in runs))
        for m in METHODS
    }


def reproduce(page: Path, real: Path | None, rows: int, seed: int) -> None:
    """Replace what stands between each pair of `<!-- name -->` and `<!-- end -->` in a page."""
    text = page.read_text(encoding="utf-8")
    folder = page.with_suffix("")
    folder.mkdir(exist_ok=True)
    surveys = list(experiments.real_surveys(real, seed)) if real else []
    tables = small_networks(rows, seed) | sharing_less(rows, seed, folder)
    tables["sample bias"] = sample_bias(rows, seed)
    tables["convergence"] = convergence(rows, seed, [survey for _, survey in surveys], folder)
    if surveys:
        tables["real surveys"] = real_surveys(surveys)
    for name, table in tables.items():
        print(f"\n{name}\n{table}")
        (old,) = re.findall(f"<!-- {name} -->.*?<!-- end -->", text, flags=re.DOTALL)
        text = text.replace(old, f"<!-- {name} -->\n{table}\n<!-- end -->")
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="real tables, with an index.json")
    parser.add_argument("--page", type=Path, default=Path(__file__).parents[1] / "docs/paper.md")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of each simulated network")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    reproduce(arguments.page, arguments.folder, arguments.rows, arguments.seed)
