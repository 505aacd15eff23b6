"""Kinds of option that several commands take."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
Repeated = Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)]
