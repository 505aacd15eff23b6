"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from keyless._util.atomic import PathLike, replacing
from keyless.errors import OptionError
from keyless.query.result import Result
from keyless.report import look
from keyless.report.data.contents import Contents

_ENDS = [f"{name}_{end}" for name in ("likely", "ci", "bound") for end in ("low", "high")]


def check_path(path: PathLike) -> None:
    """Refuse a name that may be a model's or a table's."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"A report is a web page, so end its name in .html, unlike {path}.")


def write_page(contents: Contents, path: PathLike, title: str | None) -> None:
    templates = Environment(
        loader=PackageLoader("keyless.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.filters |= {"percent": "{:.1%}".format, "whole": "{:,.0f}".format}
    script = (files("keyless.report") / "templates" / "picker.js").read_text(encoding="utf-8")
    page = templates.get_template("page.html").render(
        vars(contents),
        title=title or " + ".join(table.name for table in contents.codebook.tables) or "A network",
        look=look,
        picker=_picker(contents),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    with replacing(path) as scratch:
        scratch.write_bytes(page.encode())


def _picker(contents: Contents) -> dict[str, Any]:
    """Lay out the pairs' answers for picker.js. Sentences repeat, so each is stored once."""
    pairs, sentences = contents.pairs, dict[str, int]()
    places = {column: place for place, column in enumerate(pairs.columns)}
    answers = {}
    for (target, by), answer in pairs.answers.items():
        remarks = [
            sentences.setdefault(s, len(sentences)) for s in (answer.rests_on, *answer.notes)
        ]
        groups = answer.groups.ravel()
        answers[f"{places[target]},{places[by]}"] = [
            _packed(answer),
            remarks,
            np.flatnonzero(groups == 0).tolist(),
            # Two standard errors of simulation in the smallest group, in points.
            round(100 / np.sqrt(answer.draws * groups[groups > 0].min()), 1) if answer.draws else 0,
        ]
    columns = [contents.codebook.columns[column] for column in pairs.columns]
    names, first = [column.name for column in columns], contents.highlights[:1]
    return {
        "names": names,
        "labels": [column.labels for column in columns],
        "answers": answers,
        "sentences": list(sentences),
        "start": [names.index(n) for h in first for n in h.answer.targets + h.answer.by] or [0, 1],
    }


def _packed(answer: Result) -> str:
    """Write each cell's estimate, then how far each end lies from it, in tenths of a point."""
    ends = _ENDS[: 2 if answer.basis == "observed" else 6]
    known = [name for name in ends if not np.isnan(answer.figures[name]).any()]
    estimate = (answer.figures["estimate"] * 1000).round()
    reaches = (np.abs((answer.figures[name] * 1000).round() - estimate) for name in known)
    return _characters(np.dstack([estimate, *reaches]).astype(int).ravel().tolist())


def _characters(numbers: Iterable[int]) -> str:
    """One printable character for each number, of one byte where the number is small."""
    return "".join([chr(number + (96 if number < 31 else 160)) for number in numbers])
