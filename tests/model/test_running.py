"""Threads, the notice of compilation, and Ctrl-C."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from keyless._util.threads import cached, parallel_map

KERNELS = """
from keyless.kernels.jit import kernel
kernel(one)()
kernel(two)()
"""
FUNCTIONS = """
def one(): return 1
def two(): return 2
one.__module__ = two.__module__ = "keyless.errors"
"""
SLOW_FIT = """
import sys, time
from keyless.cli import main
from keyless.learn.conditionals.node import Fitter

def slowly(*arguments):
    print("working", flush=True)
    time.sleep(0.2)
    return fit(*arguments)

fit, Fitter.fit = Fitter.fit, slowly
sys.exit(main(sys.argv[1:]))
"""


def stderr_of(*arguments):
    run = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    assert run.stdout == ""
    return run.stderr


def test_threads_compute_a_cached_property_side_by_side_and_share_the_first_result():
    both_inside = Barrier(2, timeout=30)

    class Slow:
        @cached
        def value(self):
            both_inside.wait()
            return object()

    slow = Slow()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: slow.value, range(2))
    assert first is second is slow.value


def test_parallel_work_keeps_its_order_and_raises_its_first_error(monkeypatch):
    monkeypatch.setenv("KEYLESS_THREADS", "3")
    barrier = Barrier(3, timeout=30)

    def together(place):
        barrier.wait()
        return place

    assert parallel_map(together, range(9)) == list(range(9))
    with pytest.raises(IndexError, match="index 1 "):
        parallel_map(lambda place: np.ones(1)[together(place)], range(3))


def test_compiling_is_announced_once_and_not_in_later_runs(tmp_path):
    script = tmp_path / "trial.py"
    script.write_text(FUNCTIONS + KERNELS)
    assert stderr_of(script).count("later runs reuse it") == 1
    assert stderr_of(script) == ""


def test_kernels_run_where_nothing_can_be_cached():
    said = stderr_of("-c", FUNCTIONS + KERNELS)
    assert said.count("NUMBA_CACHE_DIR") == 1


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_fit_and_leaves_no_file(tmp_path):
    names = [f"c{place}" for place in range(40)]
    lines = (",".join("ab"[row >> place % 6 & 1] for place in range(40)) for row in range(64))
    (tmp_path / "rows.csv").write_text("\n".join([",".join(names), *lines]))
    with subprocess.Popen(
        [sys.executable, "-c", SLOW_FIT, "fit", "rows.csv", "-o", "m.keyless"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"KEYLESS_THREADS": "2"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as fit:
        assert fit.stdout.readline().startswith("working")
        fit.send_signal(signal.SIGINT)
        printed, said = fit.communicate(timeout=60)
    assert fit.returncode == 130
    assert said.endswith("keyless: stopped.\n") and "Traceback" not in said
    assert printed.count("working") < len(names) - 1
    assert [path.name for path in tmp_path.iterdir()] == ["rows.csv"]
