"""`keyless fit` and `keyless init`."""

import re
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from keyless._util.atomic import replacing
from keyless.cli.parameters import Output, Repeated
from keyless.cli.status import working
from keyless.cli.table_options import apply_options, conditions, pair
from keyless.errors import KeylessError
from keyless.options import is_study, named_tables, read_study

ForTable = Annotated[tuple[str, ...], Parameter(group="Tables", negative=(), show_default=False)]


def init(
    *files: str,
    output: Output = Path("study.toml"),
    force: Annotated[bool, Parameter(negative=())] = False,
    weight: ForTable = (),
    count: ForTable = (),
    sheet: ForTable = (),
    encoding: ForTable = (),
) -> None:
    """Propose a study.toml for some files: weights, shared columns, recodes and missing codes.

    Args:
        files: The tables. Each is named after its file.
        output: The study file to write.
        force: Write over a study file that exists.
        weight: TABLE=COLUMN, the survey weight.
        count: TABLE=COLUMN, how many observations each row stands for.
        sheet: TABLE=SHEET of a workbook.
        encoding: TABLE=ENCODING of a text file.
    """
    from keyless.prepare.propose import propose_study

    if not is_study(output):
        raise KeylessError(f"A study file's name ends in .toml, and {output} does not. Rename it.")
    if output.exists() and not force:
        raise KeylessError(f"{output} exists and may hold your edits. Choose another, or --force.")
    tables = apply_options(
        named_tables(files), weight=weight, count=count, sheet=sheet, encoding=encoding
    )
    with replacing(output, files) as scratch, working("Reading the tables"):
        text = propose_study(tables, output)
        scratch.write_text(text, encoding="utf-8")
    # The heading names each mark once.
    checks, choices = (text.count(f"# {mark}") for mark in ("CHECK", "DECIDE"))
    print(f"Wrote {output}. Guesses to CHECK: {checks - 1}. Choices to DECIDE: {choices}.")
    print(f"Edit it, then run: keyless fit {output} -o model.keyless")


def fit(
    *sources: str,
    output: Output,
    population: str | None = None,
    method: str | None = None,
    score: str | None = None,
    edges: Repeated = (),
    require: Repeated = (),
    forbid: Repeated = (),
    smoothing: float | None = None,
    bins: Repeated = (),
    impossible: Repeated = (),
    seed: int | None = None,
    weight: ForTable = (),
    count: ForTable = (),
    total: ForTable = (),
    columns: ForTable = (),
    rename: ForTable = (),
    recode: ForTable = (),
    missing: ForTable = (),
    keep_missing: ForTable = (),
    where: ForTable = (),
    cluster: ForTable = (),
    sheet: ForTable = (),
    encoding: ForTable = (),
    table: ForTable = (),
) -> None:
    """Learn a model from tables, or from a study.toml.

    Each table is named after its file. An option that leaves out TABLE applies to every table.
    Options may be repeated, and win over those of a study file.

    Args:
        sources: The tables' files, or one study.toml.
        output: The model file to write.
        population: The table that represents the population, or "pooled".
        method: "lrbn" for the published algorithm.
        score: What the search for edges maximises: k2, bic, aic or bdeu.
        edges: PARENT:CHILD. These are all the edges, and there is no search.
        require: PARENT:CHILD, an edge that must be there.
        forbid: PARENT:CHILD, an edge that must not.
        smoothing: The weight of the prior. 0 is maximum likelihood.
        bins: A number of bins; or COLUMN=NUMBER, COLUMN=EDGE,EDGE,... or COLUMN=levels.
        impossible: Conditions that never hold together, such as "age=<16;job=retired".
        seed: The seed of any random step.
        weight: TABLE=COLUMN, the survey weight.
        count: TABLE=COLUMN, how many observations each row stands for.
        total: TABLE=NUMBER of observations, when the count holds shares.
        columns: TABLE=COLUMN,COLUMN,... to use, if not all.
        rename: TABLE:OLD=NEW.
        recode: TABLE:COLUMN=OLD:NEW,OLD:NEW,...
        missing: TABLE:COLUMN=CODE,CODE,... that are not answers.
        keep_missing: TABLE=COLUMN,COLUMN,... in which "missing" is a level.
        where: TABLE:COLUMN=CONDITION that rows must meet. Repeat it for alternatives.
        cluster: TABLE=COLUMN that identifies sampling clusters.
        sheet: TABLE=SHEET of a workbook.
        encoding: TABLE=ENCODING of a text file.
        table: TABLE=NAME of a table in a database.
    """
    from keyless.fitting import fit as fit_tables
    from keyless.prepare.overview import overview_text

    if len(sources) > 1 and any(map(is_study, sources)):
        raise KeylessError("A study file names its own tables. Give it alone.")
    tables, options = (
        read_study(sources[0]) if any(map(is_study, sources)) else (named_tables(sources), {})
    )
    tables = apply_options(
        tables, weight=weight, count=count, total=total, columns=columns, rename=rename,
        recode=recode, missing=missing, keep_missing=keep_missing, where=where, cluster=cluster,
        sheet=sheet, encoding=encoding, table=table,
    )  # fmt: skip
    given = {
        "population": population,
        "method": method,
        "score": score,
        "edges": _edges("edges", edges),
        "require": _edges("require", require),
        "forbid": _edges("forbid", forbid),
        "smoothing": smoothing,
        "bins": _bins(bins, options.get("bins")),
        "impossible": [conditions(rule.split(";")) for rule in impossible] or None,
        "seed": seed,
    }
    options |= {name: value for name, value in given.items() if value is not None}
    inputs = [*sources, *(held.source for held in tables.values())]
    with replacing(output, inputs) as scratch, working("Fitting"):
        model = fit_tables(tables, **options)
        model.save(scratch)
    print(overview_text(model.codebook))
    print(f"\nWrote {output}: {len(model.codebook.columns):,} columns, {len(model.edges):,} edges.")


def _edges(option: str, texts: tuple[str, ...]) -> list[tuple[str, ...]] | None:
    edges = [
        tuple(end.strip() for end in re.split("->" if "->" in t else "[:,]", t)) for t in texts
    ]
    if any(len(edge) != 2 for edge in edges):
        raise KeylessError(f"Write each --{option} as PARENT:CHILD.")
    return edges or None


def _bins(texts: tuple[str, ...], studied: Any) -> Any:
    if len(texts) == 1 and texts[0].isdecimal():
        return int(texts[0])
    choices = dict(studied) if isinstance(studied, dict) else {}
    for text in texts:
        column, choice = pair("bins", text, "COLUMN=NUMBER, or one NUMBER for all")
        edges = [edge for edge in choice.split(",") if edge]
        choices[column] = edges if "," in choice else int(choice) if choice.isdecimal() else choice
    return choices or None
