"""`keyless query`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from keyless.cli.flags import conditions
from keyless.cli.parameters import Repeated
from keyless.cli.status import working

if TYPE_CHECKING:
    from keyless.answer import Answer

Format = Literal["table", "csv", "json"]


def query(
    model: Path,
    /,
    *targets: str,
    given: Repeated = (),
    by: Repeated = (),
    mean: Annotated[bool, Parameter(negative=())] = False,
    format: Format = "table",
    uncertainty: bool = True,
    plot: Path | None = None,
) -> None:
    """Ask a model for the shares of a column's levels, or for its mean.

    Args:
        model: A file that `keyless fit` wrote.
        targets: The column asked about; several give their joint table.
        given: COLUMN=LABEL, or a range such as "age>=30". Repeat a column for alternatives.
        by: A column whose groups each get their own answer. May be repeated.
        mean: Give the mean of a numeric column.
        format: How to print the answer.
        uncertainty: Compute the ranges.
        plot: Also draw the answer, to a .png, .svg or .pdf file.
    """
    with working("Answering"):
        from keyless.model import load

        fitted = load(model)
        ask = fitted.mean if mean else fitted.query
        target = targets[0] if len(targets) == 1 else targets
        answer = ask(target, conditions(given), by=by, uncertainty=uncertainty)  # type: ignore[arg-type]
        if plot:
            answer.plot(plot)
    _print(answer, format)


def _print(answer: "Answer", format: Format) -> None:
    if format == "table":
        print(answer.text())
    elif format == "csv":
        from keyless.io.files.write import inert

        print(inert(answer.to_polars()).write_csv(), end="")
        print(answer.rests_on, *answer.notes, sep="\n", file=sys.stderr)
    else:
        frame = answer.to_dict()
        rows = [dict(zip(frame, row, strict=True)) for row in zip(*frame.values(), strict=True)]
        about = {"question": answer.title, "basis": answer.basis, "rests_on": answer.rests_on}
        print(json.dumps(about | {"notes": answer.notes, "rows": rows}, indent=2))
