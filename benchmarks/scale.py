"""How time and memory follow the input: a tiny core, 65,000 regions, cores of 0.5 and 5 GB, a sparse one of 50 GB."""

import os
import sys

from benchmarks.harness import analyze_to_html, measure, scratch_workloads, show, show_ratio


def main() -> None:
    os.environ["MAX_GIB"] = "64"
    with scratch_workloads() as workloads:
        pandas = measure([sys.executable, "-c", "import pandas"], runs=9)
        tiny = analyze_to_html(workloads.glibc_heap("segv").kernel, runs=9)
        many_regions = workloads.glibc_heap("maps").kernel
        many = analyze_to_html(many_regions)
        show("import pandas", pandas)
        show("a tiny core", tiny)
        show("65,000 regions", many)
        show_ratio("tiny core / import pandas", tiny.seconds / pandas.seconds, "at most 2")
        show_ratio("65,000 regions / tiny core", many.seconds / tiny.seconds, "at most 4")
        show_ratio("that report, in MB", os.path.getsize(f"{many_regions}.html") / 1e6, "under 10")

        results = []
        for name, blocks, size, written in (
            ("0.5 GB in 500,000 blocks", 500_000, 1000, 1000),
            ("5 GB in 5,000,000 blocks", 5_000_000, 1000, 1000),
            ("5 GB in 50,000 blocks", 50_000, 100_000, 100_000),
            ("sparse 50 GB in 50,000 blocks", 50_000, 1_000_000, 1000),
        ):
            core = workloads.capture(workloads.build("blocks.c"), blocks, size, written).kernel
            results.append(analyze_to_html(core, runs=1))
            show(name, results[-1])
            core.unlink()
        show_ratio("ten times the blocks and bytes", results[1].seconds / results[0].seconds, "at most 12")


if __name__ == "__main__":
    main()
