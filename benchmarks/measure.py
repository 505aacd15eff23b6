"""Measuring time and memory on Linux, and printing Markdown tables."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

COMMAND = "import sys; from keyless.cli import run; sys.exit(run())"


class Cost(NamedTuple):
    """Wall time, and the peak resident memory of the process."""

    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{duration(self.seconds, 2)}, {self.megabytes:.0f} MB"


def duration(seconds: float, digits: int = 3) -> str:
    rounded = float(f"{seconds:.{digits}g}")
    return f"{rounded * 1000:g} ms" if rounded < 1 else f"{rounded:g} s"


def work_cost(work: Callable[[], object]) -> Cost:
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    start = perf_counter()
    work()
    return Cost(perf_counter() - start, _peak(Path("/proc/self/status").read_text()))


def process_cost(code: str, *arguments: object) -> Cost:
    """Run Python code in a new process."""
    # The peak that wait4 reports starts from this process's own, so the child reads its own.
    report = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()));"
    command = [sys.executable, "-c", report + code, *map(str, arguments)]
    start = perf_counter()
    status = subprocess.check_output(command, text=True)
    return Cost(perf_counter() - start, _peak(status))


def _peak(status: str) -> float:
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def setting(*packages: str) -> str:
    """Describe the machine, and the versions of some packages."""
    chip = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    chip = chip.strip(":\t ") or platform.machine()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return (
        f"{os.cpu_count()} cores ({chip}), {memory:.0f} GB.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def print_table(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for cells in lines:
        print(f"| {' | '.join(cells)} |", flush=True)
