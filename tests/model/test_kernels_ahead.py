"""Kernels can be compiled before they are called."""

import inspect
import os
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import polars as pl

import keyless as kl
import keyless.kernels
from keyless.kernels.__main__ import every_kernel
from keyless.kernels.jit import KERNELS, signature

# The helper's first kernel is one that this script never calls.
WAITING = """
import pathlib, sys, time
import numpy as np
sys.path.append(pathlib.Path())
from keyless.kernels import __main__ as ahead, knots
knots.locate(np.zeros(1), np.arange(2.0), np.zeros(1))
name = ahead.every_kernel()[0].__name__
while not list(pathlib.Path(sys.argv[1]).rglob(f"*.{name}-*.nbc")):
    time.sleep(0.05)
"""


def test_every_kernel_is_called_with_what_its_annotations_say():
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    rows = pl.DataFrame(
        {"x": x, "y": x + random.normal(size=600), "z": x > random.normal(size=600)}
    )
    rows = rows.with_columns(rows["y"].set(pl.Series(random.random(600) < 0.2), None))
    for model in (kl.fit(rows), kl.fit(rows, method="lrbn")):
        model.query("z", by="x"), model.predict(rows, "x"), model.sample(10, {"z": True})
    for module in iter_modules(keyless.kernels.__path__):
        import_module(f"keyless.kernels.{module.name}")
    assert {each.__name__ for each in set(KERNELS) - set(every_kernel())} == {"_first"}
    called = 0
    for function in every_kernel():
        wrapper = getattr(sys.modules[function.__module__], function.__name__)
        used = inspect.getclosurevars(wrapper).nonlocals["compiled"].signatures
        assert set(used) <= {signature(function)}, function.__qualname__
        called += len(used)
    assert called > len(KERNELS) / 2


def test_a_run_that_compiles_is_helped_by_another_process(tmp_path):
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "KEYLESS_THREADS": "2"}
    command = [sys.executable, "-c", WAITING, tmp_path]
    run = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120)
    assert (run.returncode, run.stdout) == (0, "")
    assert run.stderr.count("compiling for this machine") == 1
