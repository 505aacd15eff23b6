"""`python -m keyless`."""

import sys

from keyless.cli import run

sys.exit(run())
