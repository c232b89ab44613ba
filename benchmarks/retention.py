"""The whole default analysis, leaks and dominators included, beside chap's leak count (its path in CHAP)."""

from benchmarks.glibc import CHUNKS, measure_peer
from benchmarks.harness import analyze_to_html, scratch_workloads, show, show_ratio


def main() -> None:
    with scratch_workloads() as workloads:
        core = workloads.glibc_heap("linked", CHUNKS).kernel
        ours = analyze_to_html(core)
        show(f"analyze --html, {CHUNKS:,} chunks", ours)
        peer = measure_peer(core, "count leaked")
    show_ratio("peer's time / ours", peer.seconds / ours.seconds, "4 or more, against chap")
    show_ratio("our allocation / peer's", ours.peak_anonymous / max(peer.peak_anonymous, 1), "below 1, against chap")


if __name__ == "__main__":
    main()
