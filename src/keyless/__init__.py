"""Ask questions across tables that share columns but no keys."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from keyless._util.version import VERSION
from keyless.errors import (
    FileError,
    KeylessError,
    LimitError,
    OptionError,
    QuestionError,
    TableError,
)

if TYPE_CHECKING:
    from keyless.answer import Answer, Profile, Sensitivity
    from keyless.demo import demo_tables
    from keyless.fitting import fit
    from keyless.model import Model, load, read_bif
    from keyless.options import Table

__version__ = VERSION
__all__ = [
    "Answer",
    "FileError",
    "KeylessError",
    "LimitError",
    "Model",
    "OptionError",
    "Profile",
    "QuestionError",
    "Sensitivity",
    "Table",
    "TableError",
    "demo_tables",
    "fit",
    "load",
    "read_bif",
]

# Each is imported on first use, so that `import keyless` does not wait for numba or polars.
_HOMES = {
    "Answer": "keyless.answer",
    "Model": "keyless.model",
    "Profile": "keyless.answer",
    "Sensitivity": "keyless.answer",
    "Table": "keyless.options",
    "demo_tables": "keyless.demo",
    "fit": "keyless.fitting",
    "load": "keyless.model",
    "read_bif": "keyless.model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'keyless' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
