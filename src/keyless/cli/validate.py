"""`keyless validate`."""

import json
from pathlib import Path
from typing import Literal

from keyless.cli.status import working


def validate(model: Path, /, *, format: Literal["table", "json"] = "table") -> None:
    """Check a model against what its tables really show, and give a verdict.

    Args:
        model: A file that `keyless fit` wrote.
        format: "json" gives every figure behind the verdict.
    """
    with working("Validating"):
        from keyless.model import load

        found = load(model).validate()
    print(found if format == "table" else json.dumps(found.to_dict(), indent=2))
