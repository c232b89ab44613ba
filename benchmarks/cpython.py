"""The CPython pass on 10 million objects, against the glibc pass on 10 million chunks."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import analyze_to_html, scratch_workloads, show, show_ratio
from dumpscope.ingest import read_input
from dumpscope.model.dump import Dump, Process
from dumpscope.model.progress import silent
from dumpscope.passes.classify import classify
from dumpscope.passes.cpython import read_cpython
from dumpscope.passes.glibc import read_glibc
from dumpscope.passes.options import Options

RUNS = 5


def load(core: Path) -> Process:
    dump = read_input(core, core.name, silent)
    assert isinstance(dump, Dump)
    (process,) = dump.processes
    process.regions = classify(process)
    return process


def median_seconds(name: str, work: Callable[[], object], runs: int = RUNS) -> float:
    """After one run that fills the page cache and numba's."""
    work()
    samples = []
    for _ in range(runs):
        started = time.perf_counter(), time.process_time()
        work()
        samples.append((time.perf_counter() - started[0], time.process_time() - started[1]))
    seconds, cpu_seconds = map(statistics.median, zip(*samples, strict=True))
    print(f"{name:<48}{seconds:8.2f} s{cpu_seconds:8.2f} s CPU")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000_000)
    count = parser.parse_args().count
    with scratch_workloads() as workloads:
        native = load(workloads.glibc_heap("linked", count).kernel)
        baseline = median_seconds(f"glibc pass, {count:,} chunks", lambda: read_glibc(native))

        run = workloads.python("many_objects.py", count)
        python = load(run.kernel)
        glibc = read_glibc(python)
        assert glibc
        result = read_cpython(python, glibc.allocations, Options())
        assert result and result.summary and result.graph
        assert {row.name: row.count for row in result.summary.types or []}["Record"] == run.truth["records"]
        ours = median_seconds(
            f"CPython pass, {count:,} objects", lambda: read_cpython(python, glibc.allocations, Options())
        )
        show_ratio("CPython pass / glibc pass", ours / baseline, "at most 3")
        median_seconds("Reference graph of those objects", result.graph, runs=1)
        show("Whole report, holders included", analyze_to_html(run.kernel, runs=1))


if __name__ == "__main__":
    main()
