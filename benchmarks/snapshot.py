"""A default snapshot of 33 processes beside smem, and the pause of --memory beside gcore's."""

import shutil
import subprocess
import sys
import time

from benchmarks.harness import DUMPSCOPE, measure, scratch_workloads, show, show_ratio
from tests.support.workloads import WORKLOADS, process_state, stopped


def beside_smem(output: str) -> None:
    """Start-up is taken out by timing the same command on one process, and smem on none."""
    workload = (sys.executable, WORKLOADS / "python/forked_workers.py", "40", "--workers", "32")
    with stopped(*workload) as (pid, truth):
        ours = measure([*DUMPSCOPE, "snapshot", pid, "--tree", "-o", output], runs=9)
        our_start = measure([*DUMPSCOPE, "snapshot", truth["workers"][0], "-o", output], runs=9)
        smem = measure(["smem", "-P", "[f]orked_workers"], runs=9)
        smem_start = measure(["smem", "-P", "^$^"], runs=9)
    for name, result in (
        ("snapshot of 33", ours),
        ("snapshot of 1", our_start),
        ("smem on 33", smem),
        ("smem on 0", smem_start),
    ):
        show(name, result)
    ratio = (ours.seconds - our_start.seconds) * 33 / 32 / (smem.seconds - smem_start.seconds)
    show_ratio("snapshot / smem, start-up aside", ratio, "at most 2")


def pause_seconds(pid: int, command: list[str]) -> float:
    """How long the kernel shows the process as stopped by a tracer."""
    paused = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as capture:
        while capture.poll() is None:
            if process_state(pid) == "t":
                paused.append(time.perf_counter())
            time.sleep(0.001)
    return paused[-1] - paused[0]


def main() -> None:
    with scratch_workloads() as workloads:
        output = str(workloads.folder / "snapshot")
        if shutil.which("smem"):
            beside_smem(output)
        with stopped(workloads.build("glibc_heap.c"), "linked", 10_000_000) as (pid, _):
            ours = min(
                pause_seconds(pid, [*DUMPSCOPE, "snapshot", str(pid), "--memory", "-o", output]) for _ in range(3)
            )
            gcore = min(pause_seconds(pid, ["gcore", "-o", output + ".core", str(pid)]) for _ in range(3))
        print(f"pause of a 560 MB process: --memory {ours:.2f} s, gcore {gcore:.2f} s")
        show_ratio("--memory / gcore", ours / gcore, "below 1")


if __name__ == "__main__":
    main()
