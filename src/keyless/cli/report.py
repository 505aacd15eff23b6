"""`keyless report`."""

from pathlib import Path

from keyless.cli.parameters import Output
from keyless.cli.status import working


def report(model: Path, /, *, output: Output | None = None, title: str | None = None) -> None:
    """Write one offline web page about a model, for readers who will not run Python.

    Args:
        model: A file that `keyless fit` wrote.
        output: The page to write. By default, the model's name ending in .html.
        title: The page's heading.
    """
    page = output or model.with_name(f"{model.name.removesuffix('.keyless')}.html")
    with working("Writing the report"):
        from keyless.model import load

        load(model).report(page, title=title)
    print(f"Wrote {page}.")
