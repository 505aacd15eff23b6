"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from keyless._util.atomic import PathLike, replacing
from keyless.errors import OptionError
from keyless.report import look, wording
from keyless.report.data.contents import Contents
from keyless.report.payload import payload
from keyless.validate.verdict import GRADES

_SCRIPTS = ("figures.js", "joins.js", "export.js", "picker.js")


def check_path(path: PathLike) -> None:
    """Refuse a name that may be a model's or a table's."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise OptionError(f"A report is a web page, so end its name in .html, unlike {path}.")


def write_page(contents: Contents, path: PathLike, title: str | None) -> None:
    templates = Environment(
        loader=PackageLoader("keyless.report"),
        extensions=["jinja2.ext.do"],
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    templates.filters |= {"percent": "{:.1%}".format, "whole": "{:,.0f}".format}
    templates.filters |= {"series": wording.series}
    folder = files("keyless.report") / "templates"
    script = "\n".join((folder / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    page = templates.get_template("page.html").render(
        vars(contents),
        title=title or _title([table.name for table in contents.codebook.tables]),
        look=look,
        wording=wording,
        grades=GRADES,
        payload=payload(contents),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    with replacing(path) as scratch:
        scratch.write_bytes(page.encode())


def _title(tables: list[str]) -> str:
    named = tables if len(tables) <= 4 else [*tables[:2], f"{len(tables) - 2} more tables"]
    return " + ".join(named) or "A network"
