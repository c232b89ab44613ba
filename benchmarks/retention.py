"""Leaks and dominators beside chap's leak count (its path in CHAP), on the easiest kind of heap and on the hardest."""

from benchmarks.glibc import CHUNKS, RUNS, measure_peer
from benchmarks.harness import analyze_to_html, scratch_workloads, show, show_ratio

CASES = (("linked", RUNS, "4 or more, against chap"), ("tangled", 1, "none"))


def main() -> None:
    for scenario, runs, goal in CASES:
        with scratch_workloads() as workloads:
            core = workloads.glibc_heap(scenario, CHUNKS).kernel
            ours = analyze_to_html(core, runs=runs)
            show(f"analyze --html, {scenario} {CHUNKS:,}", ours)
            peer = measure_peer(core, "count leaked", min(runs, 3))
        show_ratio("peer's time / ours", peer.seconds / ours.seconds, goal)
        show_ratio(
            "our allocation / peer's", ours.peak_anonymous / max(peer.peak_anonymous, 1), "below 1, against chap"
        )


if __name__ == "__main__":
    main()
