"""Running every check that a model allows."""

from keyless._util.progress import stage
from keyless._util.threads import parallel_map, serial_matrices
from keyless.codebook import Codebook
from keyless.core.provenance import Provenance
from keyless.core.rows import Rows
from keyless.validate import verdict
from keyless.validate.importance import variable_importance
from keyless.validate.published import reproduced_figures
from keyless.validate.record import MOST_PLAIN_CELLS
from keyless.validate.tables import TableCheck
from keyless.validate.validation import Validation


def validate(codebook: Codebook, provenance: Provenance, population: Rows) -> Validation:
    """Check rows simulated from a network against the counts that its fit recorded."""
    if not provenance.crosstabs:
        parts = ("hidden", "shared", "coarsening", "reproduction", "coverage")
        return Validation("untested", (_why_not(provenance),), dict.fromkeys(parts, ()))
    stage("Checking the model against its tables")
    with serial_matrices():
        return _checked(codebook, provenance, population)


def _checked(codebook: Codebook, provenance: Provenance, population: Rows) -> Validation:
    # Rows that only stood in for the published tables are no evidence. Those tables are.
    made = provenance.calibrated.tables if provenance.calibrated else ()
    names = [name for name in provenance.crosstabs if name not in made]
    checks = [TableCheck(codebook, provenance, population, name) for name in names]
    is_fusion = provenance.is_fusion
    tested = parallel_map(
        lambda check: (list(check.rebuilt() if is_fusion else ()), list(check.reproduced())), checks
    )
    rebuilt = [found for own, _ in tested for found in own]
    reproduced = [found for _, own in tested for found in own]
    reproduced += reproduced_figures(codebook, provenance, population) if made else ()
    coverage = [check.coverage() for check in checks] if len(provenance.crosstabs) > 1 else []
    stage("Ranking the shared columns")
    ranked, costs = variable_importance(codebook, provenance, population)
    grade, opening = verdict.graded(is_fusion, rebuilt, reproduced, coverage)
    remarks = [opening]
    if is_fusion:
        remarks += [verdict.on_hiding(rebuilt), verdict.on_importance(ranked)]
    else:
        remarks.append("One table holds every column, so no answer rests on matching.")
    remarks += [verdict.on_reproduction(reproduced)] if reproduced else []
    remarks += verdict.on_coverage(coverage) if coverage else []
    remarks += (
        f"{bridge.table} is a bridge, which corrects the link for the pairs that it holds. "
        "The test by hiding shows matching without that help."
        for bridge in provenance.bridges
    )
    return Validation(
        grade,
        tuple(remarks),
        {
            "hidden": rebuilt,
            "shared": ranked,
            "coarsening": costs,
            "reproduction": reproduced,
            "coverage": coverage,
        },
    )


def _why_not(provenance: Provenance) -> str:
    if not provenance.tables:
        return "Untested: this network came from another tool, with no tables to check it against."
    if len(provenance.tables) > 1 or provenance.settings.get("method") == "wide":
        return "Untested: this model holds no counts of its tables. Fit it again to validate it."
    return (
        f"Untested: on a single table of over {MOST_PLAIN_CELLS:,} cells, a fit with fixed edges "
        "or the lrbn method records no counts, to stay fast. The default method does."
    )
