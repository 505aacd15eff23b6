"""`python -m keyless.kernels` compiles every kernel, as an image for a container might.

With a helper's number and that of all helpers, it compiles that one's share.
"""

import gc
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from keyless.kernels.jit import KERNELS, compile_ahead

# Helpers go from what a fit and its questions need last to what they need first, so that they
# meet the process that they help halfway. Then comes what only some jobs need.
_USUAL = "eliminate raking spreads numbers cases tables logits stepwise odds knots scoring families"
MODULES = [*_USUAL.split(), "counting", "histogram", "forward", "donors", "additive"]


def every_kernel() -> list[Callable[..., Any]]:
    modules = [import_module(f"keyless.kernels.{name}").__name__ for name in MODULES]
    return [each for module in modules for each in KERNELS if each.__module__ == module]


if __name__ == "__main__":
    # Compiling makes many objects and little garbage.
    gc.disable()
    helper, helpers = map(int, sys.argv[1:] or (-1, -1))
    for function in every_kernel()[helper::helpers]:
        compile_ahead(function)
