"""Real tools' output, against what the kernel or the process itself says."""

import ast
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.reports import warning_ids
from tests.support.tools import ROOT, need_linux, need_program
from tests.text.paths import at, ids

SECRET = "--password=hunter2"


@contextmanager
def running(workloads, keep_every):
    """The process's pid, and its malloc_info, malloc_stats and mallinfo."""
    need_linux()
    command = [workloads.build("malloc_reports.c", "-pthread"), str(keep_every), SECRET]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env={}, text=True, **pipes) as child:
        yield child.pid, *"".join(iter(child.stdout.readline, "@@ end\n")).split("@@\n")


@pytest.fixture(scope="module")
def fragmented(workloads):
    with running(workloads, 10) as process:
        yield process


def output(command, pid):
    program, *arguments = command.replace("PID", str(pid)).split()
    environment = {**os.environ, "LC_ALL": "C", "COLUMNS": "200"}
    return subprocess.check_output([need_program(program), *arguments], env=environment, text=True)


def smaps_total(pid, key):
    return 1024 * sum(map(int, re.findall(rf"(?m)^{key}:\s+(\d+) kB", Path(f"/proc/{pid}/smaps").read_text())))


@pytest.mark.parametrize(
    ("command", "measures"),
    [
        ("pmap PID", "virtual"),
        ("pmap -d PID", "virtual"),
        ("pmap -x PID", "virtual resident"),
        ("pmap -xp PID", "virtual resident"),
        ("pmap -xq PID", "virtual resident"),
        ("pmap -X PID", "virtual resident pss swap"),
        ("pmap -XX PID", "virtual resident pss swap private_dirty"),
        ("top -b -n 1 -p PID", "virtual resident"),
        ("top -b -n 2 -d 0.1 -c -e m -E g -p PID", "virtual resident"),
        ("ps u -p PID", "virtual resident"),
        ("ps l -p PID", "virtual resident"),
        ("ps -o pid,comm,rss -p PID", "resident"),
        ("ps -o rss,vsz,pid,args -p PID", "virtual resident"),
    ],
)
def test_a_listing_agrees_with_smaps(fragmented, paste, command, measures):
    pid = fragmented[0]
    report = paste(output(command, pid))
    (process,) = report["processes"]
    keys = {"virtual": "Size", "resident": "Rss", "pss": "Pss", "swap": "Swap", "private_dirty": "Private_Dirty"}
    known = {measure: value for measure, value in process["totals"].items() if measure in keys and value is not None}
    truth = {measure: smaps_total(pid, keys[measure]) for measure in measures.split()}
    assert known == pytest.approx(truth, rel=0.01)  # top and ps read counters that lag, and PSS moves
    assert (process["pid"], process["name"][:7]) == (pid, "malloc_")
    assert SECRET not in str(report)
    if "pmap" in command:
        assert (known["virtual"], report["source"]["warnings"]) == (truth["virtual"], [])
        assert {"stack", "image-code"} <= {region["kind"] for region in process["regions"]}
    if "top" in command:
        assert report["machine"]["memory"] == pytest.approx(os.sysconf("SC_PHYS_PAGES") * 4096, rel=0.05)


@pytest.mark.parametrize("which", [1, 2], ids=["malloc_info", "malloc_stats"])
def test_malloc_agrees_with_mallinfo(fragmented, paste, which):
    report = paste(fragmented[which])
    heap = at(report, "processes.0.heaps.glibc")
    truth = list(map(int, fragmented[3].split()))  # malloc_info adds up sizes with their flag bits still set
    assert [heap[key]["bytes"] for key in ("used", "free", "mmapped")] == pytest.approx(truth, abs=512)
    assert (heap["arenas"], ids(report)) == (2, ["glibc-fragmentation"])


def test_a_heap_in_use_gets_no_warning(workloads, paste):
    with running(workloads, 1) as (_, info, stats, _):
        assert warning_ids(paste(info)) == warning_ids(paste(stats)) == []


def test_several_outputs_make_one_process(fragmented, paste):
    pid = fragmented[0]
    commands = ("ps u -p PID", "pmap -x PID", "cat /proc/PID/status", "top -b -n 1 -p PID")
    report = paste("".join(f"$ {command}\n{output(command, pid)}" for command in commands) + fragmented[1])
    (process,) = report["processes"]
    assert (process["pid"], process["totals"]["resident"]) == (pid, smaps_total(pid, "Rss"))
    assert process["totals"]["peak_resident"] and process["heaps"]["glibc"]["arenas"] == 2
    assert (ids(report), report["source"]["warnings"]) == (["glibc-fragmentation"], [])


def test_quoted_smaps_gives_the_same_process(fragmented, paste):
    smaps = re.sub(r"(?m)^Pss.*\n", "", output("cat /proc/PID/smaps", fragmented[0]))
    clean, quoted = paste(smaps), paste(re.sub(r"(?m)^", "> ", smaps))
    assert (clean["source"]["format"], quoted["source"]["format"]) == ("proc", "text")
    assert quoted["processes"] == clean["processes"]


def test_ghc_agrees_with_its_machine_readable_account(paste, tmp_path):
    program = tmp_path / "residency"
    source = ROOT / "tests" / "workloads" / "Residency.hs"
    subprocess.run([need_program("ghc"), "-v0", "-rtsopts", "-outputdir", tmp_path, "-o", program, source], check=True)

    def statistics(*flags):
        return subprocess.run([program, "+RTS", *flags], capture_output=True, text=True, check=True).stderr

    truth = dict(ast.literal_eval(statistics("-t", "--machine-readable").strip()))
    keys = {"max_residency": "max_live_bytes", "total_in_use": "max_mem_in_use_bytes", "allocated": "allocated_bytes"}
    for flag in ("-s", "-t"):
        heap = at(paste(statistics(flag)), "processes.0.heaps.ghc")
        assert [heap[ours] for ours in keys] == pytest.approx([int(truth[key]) for key in keys.values()], rel=0.001)
        assert heap["max_residency"] == pytest.approx(2_000_000 * 40, rel=0.01)
