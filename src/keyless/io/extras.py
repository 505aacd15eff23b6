"""The engines that are installed only on request."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from keyless.errors import KeylessError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs an extra."""
    try:
        yield
    except ImportError as error:
        raise KeylessError(
            f"This needs {error.name or 'a package'}, which is not installed. "
            f"Install it with: pip install {' '.join(map(repr, _requirements(extra)))}"
        ) from error


def _requirements(extra: str) -> list[str]:
    """An extra's own packages, since the name keyless on PyPI belongs to another project."""
    from importlib.metadata import requires

    entries = (entry.partition(";") for entry in requires("keyless") or ())
    return [package.strip() for package, _, marker in entries if extra in marker]


def is_spark(source: object) -> bool:
    spark = sys.modules.get("pyspark.sql")
    return spark is not None and isinstance(source, spark.DataFrame)
