"""Time every public call and command, with peak memory, on inputs of many shapes. Needs Linux.

    python benchmarks/wide.py [calls | commands | startup ...] [--inputs NAME ...] [--jobs PART ...]

`startup` builds the wheel and installs it in a new environment, with uv.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from measure import COMMAND, Cost, print_table, process_cost, setting, work_cost
from wide_inputs import SHAPES, Shape

import keyless as kl

COMMANDS = {
    "init": "init {files} --force",
    "fit": "fit {files} {weight} -o m.keyless",
    "query": "query m.keyless a1 --by b1",
    "predict": "predict m.keyless a.csv b1 -o out.csv",
    "fuse": "fuse m.keyless a.csv -o out.csv",
    "sample": "sample m.keyless {rows} -o out.csv",
    "validate": "validate m.keyless",
    "report": "report m.keyless",
    "export": "export m.keyless -o out.dot",
}
COMMAND_INPUTS = ["tiny", "usual", "tenfold"]


def calls(shape: Shape, parts: Sequence[str]) -> dict[str, Cost]:
    frames = shape.draw()
    weight = "weight" if shape.weighted else None
    tables = {name: kl.Table(rows, weight=weight) for name, rows in frames.items()}
    fitted: list[kl.Model] = []
    costs = {"fit": work_cost(lambda: fitted.append(kl.fit(tables)))}
    model, rows = fitted[0], frames["a"]
    jobs: dict[str, Callable[[], object]] = {
        "fit, lrbn": lambda: kl.fit(tables, method="lrbn"),
        "save and load": lambda: (model.save("m.keyless"), kl.load("m.keyless")),
        "print": lambda: (repr(model), model.summary()),
        "query, no ranges": lambda: model.query("a1", by="b1", uncertainty=False).to_polars(),
        "query": lambda: model.query("a2", by="b2").to_polars(),
        "query, given": lambda: model.query("b3", {"x0": ">=40", "a1": "answer 1"}).to_polars(),
        "mean": lambda: model.mean("a0", by="b1").to_polars(),
        "predict": lambda: model.predict(rows, "b1"),
        "fuse": lambda: model.fuse(rows),
        "fuse, 2 copies": lambda: model.fuse(rows, ["b0", "b1"], copies=2),
        "sample": lambda: model.sample(shape.rows),
        "sample, given": lambda: model.sample(shape.rows, {"b1": "answer 1"}),
        "validate": model.validate,
        "report": lambda: model.report("m.html"),
        "plot": lambda: model.plot("m.png"),
        "to_dot, to_networkx": lambda: (model.to_dot(), model.to_networkx()),
    }
    return costs | {name: work_cost(jobs[name]) for name in _chosen(jobs, parts)}


def warm_calls(shape: Shape, parts: Sequence[str]) -> dict[str, Cost]:
    """Leave out imports and the loading of kernels, which `commands` includes."""
    calls(Shape(1000, shared=3, own=4, weighted=True, missing=0.02), parts)
    return calls(shape, parts)


def fresh_calls(shape: Shape, parts: Sequence[str]) -> dict[str, Cost]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(warm_calls, shape, parts).result()


def commands(shape: Shape, parts: Sequence[str]) -> dict[str, Cost]:
    frames: Mapping[str, pl.DataFrame] = shape.draw()
    for name, rows in frames.items():
        rows.write_csv(f"{name}.csv")
    words = {
        "files": " ".join(f"{name}.csv" for name in frames),
        "weight": "--weight weight" * shape.weighted,
        "rows": shape.rows,
    }
    return {
        f"keyless {name}": process_cost(COMMAND, *COMMANDS[name].format(**words).split())
        for name in _chosen(COMMANDS, parts and [*parts, "fit"])
    }


def startup(project: Path) -> Iterable[list[str]]:
    def seconds(line: str) -> float:
        start = time.perf_counter()
        subprocess.run(line, shell=True, check=True, capture_output=True, env=environment)
        return time.perf_counter() - start

    # Settings such as PYTHONDONTWRITEBYTECODE would change what is kept between runs.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA", "PYTHON"))}
    subprocess.run(["uv", "build", "--quiet", "--wheel", "--out-dir", ".", project], check=True)
    seconds(f"uv venv --python {sys.executable} new && uv pip install --python new keyless-*.whl")
    environment["PATH"] = f"{Path('new/bin').resolve()}{os.pathsep}{os.environ['PATH']}"
    times = {"the first `keyless demo`": (seconds("keyless demo"), 15.0)}
    seconds("keyless demo --save . && keyless fit *.csv --population earnings -o us.keyless")
    for line, target in {
        "python -c 'import keyless'": 0.3,
        "keyless --help": 0.3,
        "keyless query us.keyless insured --by smoker": 1,
    }.items():
        times[f"`{line}`"] = min(seconds(line) for _ in range(5)), target
    for job, (took, target) in times.items():
        yield [job, f"{took:.2f} s", f"{target:g} s", "yes" if took < target else "no"]


def _chosen(jobs: Iterable[str], parts: Sequence[str]) -> list[str]:
    return [name for name in jobs if not parts or any(part in name for part in parts)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    tables = {"calls": (fresh_calls, [*SHAPES]), "commands": (commands, COMMAND_INPUTS)}
    parser.add_argument("tables", nargs="*", help="by default, all three")
    parser.add_argument("--inputs", nargs="+", choices=SHAPES)
    parser.add_argument("--jobs", nargs="+", default=[], help="any part of a job's name")
    arguments = parser.parse_args()
    wanted = arguments.tables or ["startup", *tables]
    if unknown := set(wanted) - {"startup", *tables}:
        parser.error(f"no such table: {', '.join(unknown)}")
    project = Path(__file__).resolve().parents[1]
    print(setting("keyless", "polars", "numpy", "numba"))
    with TemporaryDirectory() as folder, chdir(folder):
        if "startup" in wanted:
            print_table(["job", "time", "target", "met"], startup(project))
        if set(wanted) & set(tables):
            shown = arguments.inputs or SHAPES
            print_table(["input", "shape"], ([name, str(SHAPES[name])] for name in shown))
        for run, usual in (tables[name] for name in tables if name in wanted):
            inputs = arguments.inputs or usual
            costs = [run(SHAPES[name], arguments.jobs) for name in inputs]
            lines = ([job, *(str(found[job]) for found in costs)] for job in costs[0])
            print_table(["job", *inputs], lines)


if __name__ == "__main__":
    main()
