"""The model that users hold: labels in, labels out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from keyless._util.atomic import PathLike
from keyless._util.progress import watching
from keyless._util.threads import serial_matrices
from keyless.answer import Sensitivity
from keyless.io import model_file
from keyless.options import FIT_OPTIONS
from keyless.query.asking import Asking
from keyless.query.estimand import Mean, Shares
from keyless.query.scenario_table import CORRELATIONS
from keyless.questions import Given, Groups, Names, Questions

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from keyless.validate.validation import Validation

Unknown = Literal["refuse", "missing"]


@dataclass(frozen=True, eq=False, repr=False)
class Model(Questions):
    """One Bayesian network over the columns of several tables. Get one from `fit` or `load`.

    The calls that can take long have `progress`, which shows the stage and how far it is.
    """

    @property
    def columns(self) -> list[str]:
        return list(self.codebook.names)

    @property
    def edges(self) -> list[tuple[str, str]]:
        """The graph, as (parent, child) pairs."""
        names = self.codebook.names
        return [(names[parent], names[child]) for parent, child in self.network.edges]

    @property
    def notes(self) -> tuple[str, ...]:
        """What the fit decided or found that a user should know."""
        return self.codebook.notes

    def levels(self, column: str) -> list[str]:
        """Return a column's labels, in order."""
        return list(self.codebook.columns[self.codebook.position(column)].labels)

    def summary(self) -> dict[str, Any]:
        """Return as data what printing the model shows: its tables, columns and notes."""
        from keyless.prepare.overview import overview

        return overview(self.codebook)

    def predict(
        self, rows: Any, target: Names, *, unknown: Unknown = "refuse", progress: bool = False
    ) -> Any:
        """Return each row's probability of each level of `target`, given the cells that it has.

        Args:
            rows: A frame, a path or a `Table`, with the names and codes of a fitted table.
            target: One column or several. None of them is evidence, even where the rows hold it.
            unknown: "missing" treats a label that the model never saw as a missing cell.
        """
        from keyless.rows.predict import predict

        with watching("Predicting", progress):
            return predict(*self._parts, rows, target, unknown=unknown)

    def fuse(
        self,
        rows: Any,
        columns: Names | None = None,
        copies: int = 1,
        seed: int = 0,
        *,
        unknown: Unknown = "refuse",
        id: str | None = None,
        progress: bool = False,
    ) -> Any:
        """Return the rows with `columns` drawn for each; by default, all that the rows lack.

        Args:
            copies: How many times to repeat the rows, each with other parameters and draws.
            id: A column that identifies rows. Draws then follow it, not the rows' positions.
        """
        from keyless.rows.fuse import fuse

        with watching("Fusing", progress):
            return fuse(
                *self._parts, rows, columns, copies=copies, seed=seed, unknown=unknown, id=id
            )

    def match(
        self,
        rows: Any,
        donors: Any,
        columns: Names | None = None,
        copies: int = 1,
        seed: int = 0,
        *,
        constrained: bool = False,
        exact: Names | None = None,
        rank: str | Mapping[str, str] | None = None,
        unknown: Unknown = "refuse",
        id: str | None = None,
        diagnostics: bool = False,
        progress: bool = False,
    ) -> Any:
        """Return the rows with a real donor's values beside each, and its row number in `donor`.

        Args:
            donors: Any source or `Table`. The result holds these people's own values.
            columns: By default all that the rows lack, but for contact details and ids.
            constrained: Use each donor in proportion to its weight. Rows may then come back in
                parts, with a column `weight`.
            exact: Columns on which a row and its donor must agree.
            rank: An amount to match on by its rank, or {its name in the rows: in the donors}.
            diagnostics: Return a pair: the rows, and how the donors were used.
        """
        from keyless.rows.match.matching import Request, match

        request = Request(columns, copies, seed, constrained, exact, rank, unknown, id)
        with watching("Matching", progress):
            return match(*self._parts, rows, donors, request, diagnostics)

    def weights(
        self,
        rows: Any,
        *,
        trim: float | tuple[float, float] | None = None,
        unknown: Unknown = "refuse",
        diagnostics: bool = False,
        progress: bool = False,
    ) -> Any:
        """Return the rows with a column `weight` that calibrates them to the population.

        Args:
            rows: A frame, a path or a `Table`. Their design weight is the table's `weight`, or
                else that of the fitted table whose columns they have.
            trim: The largest weight as a multiple of the mean, or the least and the largest.
            diagnostics: Return a pair: the rows, and their design effect and effective size.
        """
        from keyless.rows.weights import weights

        with watching("Weighting", progress):
            return weights(*self._parts, rows, self.population_size, trim, unknown, diagnostics)

    def sample(
        self, n: int, given: Given = None, seed: int = 0, *, progress: bool = False
    ) -> pl.DataFrame:
        """Return `n` synthetic rows of the population that meet the conditions in `given`."""
        from keyless.rows.synthetic_groups import sample

        with watching("Sampling", progress):
            return sample(*self._parts, n, given, seed)

    def validate(self, *, progress: bool = False) -> Validation:
        """Check the model against what its tables really show. Print the result for a verdict."""
        from keyless.validate.checks import validate
        from keyless.validate.simulation import simulated

        with watching("Validating", progress):
            rows = simulated(self.network, self.provenance)
            return validate(self.codebook, self.provenance, rows)

    def report(self, path: PathLike, *, title: str | None = None, progress: bool = False) -> None:
        """Write one offline web page with the findings, the validation and the methods."""
        from keyless.report.data.contents import contents
        from keyless.report.page import check_path, write_page

        check_path(path)
        with watching("Making the report", progress):
            write_page(contents(*self._parts), path, title)

    def plot(self, path: PathLike | None = None, *, edges: bool = False) -> Figure:
        """Draw what joins the tables; return the figure, and save it if asked.

        Args:
            edges: Draw every edge of the graph instead, as is done where no tables are joined.
        """
        from keyless.report.model_plots import plot_model

        return plot_model(*self._parts, path, edges)

    def assume(
        self, assumption: str | Mapping[Any, Any] | Sequence[Any], *, progress: bool = False
    ) -> Model:
        """Return a model that also assumes something of the dependence that no table shows.

        Args:
            assumption: "factors", for what a factor model suggests; "independent", for exactly
                none; "open", as after a fit; or by pair of columns a rank correlation, its
                (low, high) range, or {"odds_ratio": either}. A list gives several in turn.
        """
        from keyless.learn.dependence.assumptions import assuming

        entries = FIT_OPTIONS["assume"].check([assumption] if assumption is None else assumption)
        with watching("Tying the tables together", progress), serial_matrices():
            network, provenance = assuming(*self._parts, entries)
        return replace(self, network=network, provenance=provenance)

    def sensitivity(
        self,
        target: str,
        given: Given = None,
        *,
        by: Names | None = None,
        groups: Groups = None,
        mean: bool | None = None,
        correlations: Sequence[float] = CORRELATIONS,
        difference: Sequence[object] | None = None,
        progress: bool = False,
    ) -> Sensitivity:
        """Return an answer as the hidden correlation of `target` and another column varies.

        That column is the first in `by` or `given` that comes from another table.

        Args:
            mean: Whether to ask for the mean or for shares; by default, the mean of a number.
            correlations: The correlations to try, given the shared columns.
            difference: Two groups whose difference to follow; by default the last and the first.
        """
        from keyless.query.scenarios import scenarios

        asking = Asking(*self._parts, given, groups)
        column = self.codebook.position(target)
        if mean is None:
            mean = self.codebook.columns[column].numeric and column not in asking.groupings
        figure = Mean(asking.amounts([target], by)) if mean else Shares(asking.shares(target, by))
        with watching("Varying the hidden correlation", progress):
            found = scenarios(*self._parts, figure, dict(given or {}), correlations, difference)
        return Sensitivity(**vars(found))

    @property
    def assumptions(self) -> list[str]:
        """What `assume` has added, in words."""
        return self.provenance.dependence.texts(self.codebook.names)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, which holds no row of any table."""
        model_file.save(*self._parts, path)

    def to_bif(self, path: PathLike) -> None:
        """Write the network in the format that pyAgrum, pgmpy and bnlearn read."""
        from keyless.infer.level_tables import LevelTables
        from keyless.io import bif

        bif.write(self.codebook, self.network, path, table_of=LevelTables(self.network))

    def to_dot(self) -> str:
        """Return the graph in Graphviz's language."""
        from keyless.io.bif.graph import to_dot

        return to_dot(self.codebook, self.network)

    def to_networkx(self) -> Any:
        """Return the graph as a networkx.DiGraph."""
        from keyless.io.bif.graph import to_networkx

        return to_networkx(self.codebook, self.network)

    def __repr__(self) -> str:
        from keyless.prepare.overview import overview_text

        heading = f"A keyless model of {len(self.columns):,} columns and {len(self.edges):,} edges"
        heading += "".join(f"\nIt assumes {text}." for text in self.assumptions)
        return f"{heading}\n\n{overview_text(self.codebook)}" if self.codebook.tables else heading

    def _repr_html_(self) -> str:
        from keyless.report.notebook import model_html

        return model_html(self.summary(), len(self.edges))


def load(path: PathLike) -> Model:
    """Open a file that `Model.save` or `keyless fit` wrote."""
    return Model(*model_file.load(path))


def read_bif(path: PathLike) -> Model:
    """Open a network from another tool. It has no tables behind it, so its answers lack ranges."""
    from keyless.io import bif

    return Model(*bif.read(path))
