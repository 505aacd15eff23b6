"""Each job in each library, through its public calls. A job returns its time and its answer."""

import logging
import shutil
import subprocess
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyagrum as gum
from speed_networks import Edges, Truth, chances, edges_of

import keyless as kl

Result = TypeVar("Result")
Timed = tuple[float, Any]
Query = tuple[str, dict[str, str]]
WARM_UP_QUERIES = 5
CHECKED_ROWS = 1000


def timed(work: Callable[[], Result], least: int = 1) -> tuple[float, Result]:
    """Return the best time of up to five runs, stopping after a second, and the result."""
    times: list[float] = []
    while len(times) < least or (len(times) < 5 and sum(times) < 1):
        start = perf_counter()
        result = work()
        times.append(perf_counter() - start)
    return min(times), result


def timed_queries(ask: Callable[..., Result], queries: Sequence[Query]) -> tuple[float, list]:
    """Return the mean time of a query, each asked once, and the answers."""
    for query in queries[:WARM_UP_QUERIES]:
        ask(*query)
    start = perf_counter()
    answers = [ask(*query) for query in queries[WARM_UP_QUERIES:]]
    return (perf_counter() - start) / len(answers), answers


class Keyless:
    """Timed at least twice, because the first run may compile or load the kernels."""

    def climb(self, truth: Truth, rows: pd.DataFrame) -> Timed:
        seconds, model = timed(lambda: kl.fit({"rows": rows}, method="lrbn", score="bic"), 2)
        return seconds, model.edges

    def search(self, *tables: pd.DataFrame) -> Timed:
        named = {f"table{place}": rows for place, rows in enumerate(tables)}
        seconds, model = timed(lambda: kl.fit(named), 2)
        return seconds, model.edges

    def parameters(self, truth: Truth, rows: pd.DataFrame, column: str) -> Timed:
        seconds, model = timed(lambda: kl.fit({"rows": rows}, edges=truth.edges, smoothing=0), 2)
        return seconds, chances(self._exported(model), column, rows[:CHECKED_ROWS])

    def missing(self, truth: Truth, rows: pd.DataFrame) -> Timed:
        seconds, model = timed(lambda: kl.fit({"rows": rows}, edges=truth.edges), 2)
        return seconds, self._exported(model)

    def query(self, truth: Truth, queries: Sequence[Query]) -> Timed:
        model = kl.read_bif(truth.path)
        seconds, frames = timed_queries(
            lambda target, given: model.query(target, given=given, uncertainty=False).to_polars(),
            queries,
        )
        return seconds, np.concatenate([frame["estimate"] for frame in frames])

    def predict(self, truth: Truth, rows: pd.DataFrame, column: str) -> Timed:
        model = kl.read_bif(truth.path)
        seconds, frame = timed(lambda: model.predict(rows, column), 2)
        return seconds, frame[[f"{column}={label}" for label in truth.labels[column]]].to_numpy()

    def sample(self, truth: Truth, n: int, column: str) -> Timed:
        model = kl.read_bif(truth.path)
        seconds, rows = timed(lambda: model.sample(n, seed=1), 2)
        return seconds, [(rows[column] == label).mean() for label in truth.labels[column]]

    def _exported(self, model: kl.Model) -> gum.BayesNet:
        with TemporaryDirectory() as folder:
            model.to_bif(Path(folder) / "fitted.bif")
            return gum.loadBN(str(Path(folder) / "fitted.bif"))


class PyBNesian:
    def __init__(self) -> None:
        import pybnesian

        self.library = pybnesian

    def climb(self, truth: Truth, rows: pd.DataFrame) -> Timed:
        seconds, network = timed(lambda: self._climb(rows))
        return seconds, network.arcs()

    def stitched(self, left: pd.DataFrame, right: pd.DataFrame) -> Timed:
        """Climb on one table, then on the other with no edge into a shared column."""
        barred = [(a, b) for a, b in product(right, right) if a != b and b in left]
        return timed(lambda: self._climb(left).arcs() + self._climb(right, barred).arcs())

    def parameters(self, truth: Truth, rows: pd.DataFrame, column: str) -> Timed:
        seconds, network = timed(lambda: self._fit(truth, rows))
        return seconds, np.exp(network.cpd(column).logl(rows[:CHECKED_ROWS]))

    def sample(self, truth: Truth, n: int, column: str) -> Timed:
        # It reads no BIF, so it samples from a close fit.
        network = self._fit(truth, truth.draw(1_000_000))
        seconds, rows = timed(lambda: network.sample(n, 1))
        drawn = rows.column(column).to_pandas()
        return seconds, [(drawn == label).mean() for label in truth.labels[column]]

    def _climb(self, rows: pd.DataFrame, barred: Edges = ()) -> Any:
        kind = self.library.DiscreteBNType()
        return self.library.hc(rows, kind, score="bic", operators=["arcs"], arc_blacklist=barred)

    def _fit(self, truth: Truth, rows: pd.DataFrame) -> Any:
        network = self.library.DiscreteBN(list(rows), truth.edges)
        network.fit(rows)
        return network


class PyAgrum:
    def climb(self, truth: Truth, rows: pd.DataFrame) -> Timed:
        def learn() -> gum.BayesNet:
            learner = gum.BNLearner(rows, truth.network)
            learner.useGreedyHillClimbing().useScoreBIC()
            return learner.useSmoothingPrior(1e-9).learnBN()

        seconds, network = timed(learn)
        return seconds, edges_of(network)

    def missing(self, truth: Truth, rows: pd.DataFrame) -> Timed:
        """Run one iteration of EM."""
        marked = rows.astype(object).fillna("?")

        def learn() -> gum.BayesNet:
            learner = gum.BNLearner(marked, truth.network)
            learner.useSmoothingPrior(1).useEM(1e-4)
            learner.EMsetMaxIter(1)
            return learner.learnParameters(truth.network.dag())

        return timed(learn)

    def query(self, truth: Truth, queries: Sequence[Query]) -> Timed:
        """Take the faster of its two exact engines."""
        runs = [
            timed_queries(self._asker(engine(truth.network)), queries)
            for engine in (gum.LazyPropagation, gum.VariableElimination)
        ]
        seconds, answers = min(runs, key=lambda run: run[0])
        return seconds, np.concatenate(answers)

    def predict(self, truth: Truth, rows: pd.DataFrame, column: str) -> Timed:
        """Ask once for each distinct row."""
        engine = gum.LazyPropagation(truth.network)
        engine.addTarget(column)

        def answer(given: dict[str, str]) -> np.ndarray:
            engine.updateEvidence(given)
            return engine.posterior(column).toarray()

        def work() -> np.ndarray:
            group = rows.groupby(list(rows), sort=False, observed=True).ngroup()
            return np.array([answer(row) for row in rows.drop_duplicates().to_dict("records")])[
                group
            ]

        return timed(work)

    def _asker(self, engine: Any) -> Callable[[str, dict[str, str]], np.ndarray]:
        def ask(target: str, given: dict[str, str]) -> np.ndarray:
            engine.setEvidence(given)
            engine.setTargets({target})
            return engine.posterior(target).toarray()

        return ask


class Pgmpy:
    def climb(self, truth: Truth, rows: pd.DataFrame) -> Timed:
        from pgmpy.causal_discovery import HillClimbSearch

        logging.getLogger("pgmpy").setLevel(logging.ERROR)
        search = HillClimbSearch("bic-d", return_type="dag", show_progress=False)
        return timed(lambda: list(search.fit(rows).causal_graph_.edges()))

    def query(self, truth: Truth, queries: Sequence[Query]) -> Timed:
        from pgmpy.inference import VariableElimination
        from pgmpy.readwrite import BIFReader

        engine = VariableElimination(BIFReader(str(truth.path)).get_model())
        seconds, factors = timed_queries(
            lambda target, given: engine.query([target], given, show_progress=False), queries
        )
        return seconds, np.concatenate([factor.values for factor in factors])


class Bnlearn:
    """Timed inside R, once the rows are in its memory."""

    def climb(self, truth: Truth, rows: pd.DataFrame) -> Timed:
        seconds, lines = self._run("climb", truth, rows, len(rows), "none")
        return seconds, [tuple(line.split()) for line in lines]

    def parameters(self, truth: Truth, rows: pd.DataFrame, column: str) -> Timed:
        seconds, lines = self._run("parameters", truth, rows, len(rows), column)
        return seconds, np.array(lines, float)

    def sample(self, truth: Truth, n: int, column: str) -> Timed:
        seconds, lines = self._run("sample", truth, pd.DataFrame(), n, column)
        return seconds, np.array(lines, float)

    def version(self) -> str:
        code = "cat(format(packageVersion('bnlearn')))"
        return subprocess.check_output(["Rscript", "-e", code], text=True)

    def _run(self, job: str, truth: Truth, rows: pd.DataFrame, n: int, column: str) -> Timed:
        with TemporaryDirectory() as folder:
            Path(folder, "names").write_text("".join(f"{name}\n" for name in rows))
            np.array([rows[name].cat.codes for name in rows], np.int8).tofile(Path(folder, "codes"))
            script = Path(__file__).with_name("speed_bnlearn.R")
            command = ["Rscript", script, job, truth.path, folder, str(n), column]
            seconds, *lines = subprocess.check_output(command, text=True).splitlines()
        return float(seconds), lines


def installed_peers() -> dict[str, Any]:
    peers: dict[str, Any] = {"pyAgrum": PyAgrum()}
    if find_spec("pybnesian"):
        peers["pybnesian"] = PyBNesian()
    if find_spec("pgmpy"):
        peers["pgmpy"] = Pgmpy()
    probe = ["Rscript", "-e", "library(bnlearn)"]
    if shutil.which("Rscript") and subprocess.run(probe, capture_output=True).returncode == 0:
        peers["bnlearn"] = Bnlearn()
    return peers
