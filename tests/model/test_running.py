"""Threads, forks, the cache of kernels, a full disk, and Ctrl-C."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from keyless._util.threads import cached, parallel_map, serial_matrices

KERNELS = """
from keyless.kernels.jit import kernel
assert (kernel(one)(), kernel(two)()) == (1, 2)
"""
FUNCTIONS = """
def one(): return 1
def two(): return 2
one.__module__ = two.__module__ = "keyless.errors"
"""
LOGGED = """
import logging
logging.getLogger("keyless").setLevel(logging.DEBUG)
logging.getLogger("keyless").addHandler(logging.StreamHandler())
"""
# Past this size a write fails, as it does on a full disk.
FULL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""
COMMANDS = """
import json, sys
from keyless.cli import main
assert all(main(command) == 1 for command in json.loads(sys.argv[1]))
"""
FORKS = """
import os, signal, sys
import polars as pl
import keyless as kl

model, path = kl.load(sys.argv[1] + "/model.keyless"), sys.argv[1] + "/customers.csv"
frame = pl.DataFrame({"age": [20, 30], "sex": ["male", "female"]})
jobs = [
    lambda: kl.fit(sys.argv[1] + "/study.toml"),
    lambda: model.fuse(frame),
    lambda: model.predict(path, "job"),
]

def outcomes():
    for job in jobs:
        if os.fork() == 0:
            signal.alarm(60)
            try:
                job()
            except kl.KeylessError as error:
                os._exit(2 if "spawn" in str(error) else 1)
            os._exit(0)
    return {os.waitstatus_to_exitcode(os.wait()[1]) for _ in jobs}

assert outcomes() == {0}
for job in jobs:
    job()
assert outcomes() == {2}
"""
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format1"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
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


def test_matrices_are_serial_until_the_last_of_two_overlapping_calls_ends():
    def fewest():
        return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    with threadpool_limits(2, "blas"):
        first, second = serial_matrices(), serial_matrices()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        between = fewest()
        second.__exit__(None, None, None)
        assert (between, fewest()) == (1, 2)


def test_compiling_is_announced_once_though_later_runs_need_other_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    first, later = tmp_path / "first.py", tmp_path / "later.py"
    for script in (first, later):
        script.write_text(FUNCTIONS + KERNELS)
    assert stderr_of(first).count("later runs reuse it") == 1
    assert stderr_of(later) == ""
    assert len(list(tmp_path.rglob("later*.nbi"))) == 2


def test_kernels_run_where_nothing_can_be_cached():
    # Older releases of numba have no setting for where caches may go.
    nowhere = "from numba.core.caching import CacheImpl\nCacheImpl._locator_classes = []\n"
    said = stderr_of("-c", nowhere + FUNCTIONS + KERNELS)
    assert said.count("NUMBA_CACHE_DIR") == 1


def test_an_emptied_cache_is_compiled_afresh_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    script = tmp_path / "trial.py"
    script.write_text(LOGGED + FUNCTIONS + KERNELS)
    stderr_of(script)
    [index], [code] = tmp_path.rglob("*one*.nbi"), tmp_path.rglob("*two*.nbc")
    index.write_bytes(b"")
    code.write_bytes(code.read_bytes()[:100])
    assert stderr_of(script).split() == ["Compiling", "one", "Compiling", "two"]
    assert stderr_of(script) == ""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_fork_works_or_stops_once_its_parent_has_used_polars():
    stderr_of("-c", FORKS, FORMAT_1)


@posix
def test_kernels_run_on_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    script = tmp_path / "trial.py"
    script.write_text(FUNCTIONS + FULL_DISK + KERNELS)
    assert stderr_of(script).count("compiling") == 1


@posix
def test_a_full_disk_stops_a_command_and_leaves_the_old_file(tmp_path):
    model, rows = FORMAT_1 / "model.keyless", FORMAT_1 / "customers.csv"
    commands = {"m.keyless": ["fit", FORMAT_1 / "study.toml"], "m.bif": ["export", model]}
    for suffix in ("csv", "csv.gz", "parquet", "arrow", "xlsx", "sav", "dta"):
        commands[f"fused.{suffix}"] = ["fuse", model, rows]
    for name in commands:
        (tmp_path / name).write_text("old")
    lines = [[*command, "-o", tmp_path / name] for name, command in commands.items()]
    said = stderr_of("-B", "-c", FULL_DISK + COMMANDS, json.dumps(lines, default=str))
    assert "Traceback" not in said
    assert all(f"Cannot write {tmp_path / name}" in said for name in commands)
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == dict.fromkeys(commands, "old")


@posix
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
