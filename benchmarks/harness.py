"""What the benchmarks share. Run one from the checkout: python -m benchmarks.NAME"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.reports import opened
from tests.support.workloads import Workloads

os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
DUMPSCOPE = (sys.executable, "-m", "dumpscope")


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_anonymous: int  # bytes that it allocated; the mapped dump is the page cache's


@contextmanager
def scratch_workloads() -> Iterator[Workloads]:
    with tempfile.TemporaryDirectory(prefix="dumpscope-benchmark-") as folder:
        yield Workloads(folder)


def anonymous_bytes(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon:")), 0)


def measure_once(command: Sequence[object], stdin: bytes = b"") -> Measurement:
    started, peak = time.perf_counter(), 0
    child = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert child.stdin
    child.stdin.write(stdin)
    child.stdin.close()
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        peak = max(peak, anonymous_bytes(child.pid))
        time.sleep(0.005)
    child.returncode = os.waitstatus_to_exitcode(ended[1])
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return Measurement(time.perf_counter() - started, ended[2].ru_utime + ended[2].ru_stime, peak)


def measure(command: Sequence[object], *, runs: int = 3, warm_up: bool = True, stdin: bytes = b"") -> Measurement:
    """Median times and the highest peak, after one run that fills the page cache and that of compiled loops."""
    if warm_up:
        measure_once(command, stdin)
    seconds, cpu_seconds, peaks = zip(*(measure_once(command, stdin) for _ in range(runs)), strict=True)
    return Measurement(statistics.median(seconds), statistics.median(cpu_seconds), max(peaks))


def analyze_to_html(dump: Path, *flags: object, runs: int = 3) -> Measurement:
    return measure([*DUMPSCOPE, "analyze", dump, "--html", f"{dump}.html", *flags], runs=runs)


def part_alone(dump: Path, part: str, *needs: str, runs: int = 5, **options: Any) -> tuple[Any, Measurement]:
    """One part of an open process, once those that it needs are read. The first run only warms the caches."""
    times = []
    for _ in range(1 + runs):
        process = opened(dump, **options)
        for needed in needs:
            getattr(process, needed)
        started = time.perf_counter(), time.process_time()
        result = getattr(process, part)
        times.append((time.perf_counter() - started[0], time.process_time() - started[1]))
    seconds, cpu_seconds = map(statistics.median, zip(*times[1:], strict=True))
    return result, Measurement(seconds, cpu_seconds, 0)


def show(name: str, result: Measurement) -> None:
    print(f"{name:<48}{result.seconds:8.2f} s{result.cpu_seconds:8.2f} s CPU{result.peak_anonymous / 2**20:8.0f} MiB")


def show_ratio(name: str, ratio: float, goal: str) -> None:
    print(f"{name:<48}{ratio:8.2f}   (goal: {goal})")
