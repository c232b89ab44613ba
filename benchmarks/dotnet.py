"""Ten million .NET objects against ten million malloc chunks: each pass alone, then the whole command."""

import statistics
import time
from collections.abc import Callable

from benchmarks.harness import analyze_to_html, scratch_workloads, show, show_ratio
from dumpscope.passes.binaries import Binaries
from dumpscope.passes.classify import classify
from dumpscope.passes.dotnet import read_dotnet
from dumpscope.passes.glibc import read_glibc
from dumpscope.passes.options import Options
from tests.dotnet.runs import open_process, run_gc_heap

COUNT = 10_000_000


def cpu_seconds(name: str, work: Callable[[], object]) -> float:
    """The median of five runs, after one that loads numba and fills the caches."""
    times = []
    for _ in range(6):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    median = statistics.median(times[1:])
    print(f"{name:<58}{median:8.2f} s CPU")
    return median


def main() -> None:
    with scratch_workloads() as workloads:
        native_core = workloads.glibc_heap("linked", COUNT).kernel
        folder = run_gc_heap(workloads.folder / "dotnet", "8", nodes=COUNT).folder
        native, managed = open_process(native_core), open_process(folder / "heap.core")
        native.regions, managed.regions = classify(native), classify(managed)
        options = Options(Binaries(folder))
        result = read_dotnet(managed, options)
        assert result and result.summary and result.summary.types and result.graph
        assert result.summary.types[0].count == COUNT

        chunks = cpu_seconds("glibc pass, 10 million chunks", lambda: read_glibc(native))
        objects = cpu_seconds(".NET pass, 10 million objects", lambda: read_dotnet(managed, options))
        cpu_seconds(".NET reference graph", result.graph)
        show_ratio(".NET pass / glibc pass", objects / chunks, "2 or less")
        native_report, managed_report = analyze_to_html(native_core), analyze_to_html(folder / "heap.core")
        show("dumpscope analyze --html, glibc", native_report)
        show("dumpscope analyze --html, .NET", managed_report)
        show_ratio("whole command, .NET / glibc", managed_report.seconds / native_report.seconds, "2 or less")


if __name__ == "__main__":
    main()
