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
            f"Install it with: pip install 'keyless[{extra}]'"
        ) from error


def is_spark(source: object) -> bool:
    spark = sys.modules.get("pyspark.sql")
    return spark is not None and isinstance(source, spark.DataFrame)
