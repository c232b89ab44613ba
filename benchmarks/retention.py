"""Leaks and dominators beside chap's leak count (its path in CHAP), on four shapes of 10 million chunks."""

from benchmarks.glibc import CHUNKS, RUNS, measure_peer
from benchmarks.harness import analyze_to_html, scratch_workloads, show, show_ratio

CASES = (
    ("glibc_heap.c", ("linked", CHUNKS), RUNS, "4 or more, against chap"),
    ("glibc_corners.c", ("sieve",), 1, "none"),
    ("glibc_heap.c", ("tangled", CHUNKS), 1, "5 or more, against chap"),
    ("glibc_heap.c", ("woven", CHUNKS), 1, "none"),
)


def main() -> None:
    for source, arguments, runs, goal in CASES:
        with scratch_workloads() as workloads:
            core = workloads.capture(workloads.build(source), *arguments).kernel
            ours = analyze_to_html(core, runs=runs)
            show(f"analyze --html, {arguments[0]}", ours)
            peer = measure_peer(core, "count leaked", min(runs, 3))
        show_ratio("peer's time / ours", peer.seconds / ours.seconds, goal)
        show_ratio("our allocation / peer's", ours.peak_anonymous / max(peer.peak_anonymous, 1), "none")


if __name__ == "__main__":
    main()
