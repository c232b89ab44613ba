"""Analyzes and renders damaged copies of our own dumps, under caps on time and memory.

    python -m tests.fuzz.run COUNT [--first N] [--compiled] [FILE[:WEIGHT]...]

With no FILE, the seeds are the samples and fresh dumps of the workloads. Case N is the same in every run on the same
seeds. --compiled runs the hot loops through numba with its bounds checks on; otherwise Python checks the bounds.
It is a fault, too, if the report on a damaged dump has lost a heap and gives no warning that the sound one did not.
"""

import argparse
import faulthandler
import io
import json
import lzma
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path

from rich.console import Console

import dumpscope
from dumpscope.render.csv import regions_csv
from dumpscope.render.terminal import print_report
from dumpscope.support import compiled
from dumpscope.support.atomic import atomic_file
from tests.allocators.builds import DEBIAN, service, slab_heap
from tests.dotnet.runs import run_gc_heap
from tests.fuzz.mutate import Mutator
from tests.heapdumps.runs import HeapDumps
from tests.support.reports import assert_sums
from tests.support.tools import run_cli, sample
from tests.support.workloads import PYTHON_THAT_STOPS, Workloads, stopped
from tests.text.snapshots import fragmented, pickled
from tests.windows.seeds import read_all_of_pdb, windows_seeds

SECONDS_PER_CASE = 30
MEMORY_CAP = 3 << 30
KEPT_OF_A_KIND = 3
LEAST_SHARE_LEFT = 0.1  # with less, a heap counts as lost


def own_seeds(folder):
    """(path, weight): small inputs get most of the cases, since they take least time."""
    workloads = Workloads(folder)
    caches, segv = workloads.glibc_heap("caches", cores="both"), workloads.glibc_heap("segv")
    seeds = [(caches.kernel, 15), (caches.gcore, 8), (segv.kernel, 15), (caches.proc / "smaps", 10)]
    seeds += [(workloads.glibc_heap(*scenario).kernel, 4) for scenario in (["mmapped"], ["split"], ["linked", 2000])]
    seeds += [(workloads.windows("800", "crash").minidump, 15), (sample("workers.snapshot").with_suffix(""), 1)]
    seeds += [(slab_heap(workloads, build, 0).kernel, 2) for build in DEBIAN]
    seeds += [(service(workloads, build, "cache", 300).kernel, 3) for build in ("glibc", "jemalloc-5.2.1")]
    seeds += [(workloads.capture(sys.executable, "-S", "-c", PYTHON_THAT_STOPS).kernel, 3)]
    for name, weight in (("windows.dmp", 3), ("cuda.core", 1), ("leak-before.core", 1)):
        (folder / name).write_bytes(lzma.decompress(sample(name).read_bytes()))
        seeds.append((folder / name, weight))
    seeds += windows_seeds(folder)
    dumps = HeapDumps(folder / "heapdumps")
    seeds += [(dumps.java(scenario, count=200), 2) for scenario in ("direct", "thread-local", "class-loaders")]
    seeds += [(dumps.node("listeners", count=200), 4)]
    (folder / "gpu.pickle").write_bytes(pickled(fragmented()))
    seeds += [(folder / "gpu.pickle", 10), (run_gc_heap(folder / "dotnet", "8", nodes=1000).folder / "heap.core", 1)]
    (folder / "report.json").write_text(dumpscope.analyze(segv.kernel).to_json())
    with stopped(workloads.build("glibc_heap.c"), "caches") as (pid, _):
        run_cli("snapshot", pid, "--memory", "-o", folder / "snapshot", check=True)
    return [*seeds, (folder / "report.json", 5), (folder / "snapshot", 6), (sample("crash.core"), 1)]


def damage_member(path, generator, scratch):
    """A zip's checksums would refuse all damage, so this damages one member and packs it again."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = generator.choice(list(members))
    scratch.write_bytes(members[name])
    with Mutator(scratch).damaged(generator):
        members[name] = scratch.read_bytes()
    with atomic_file(scratch) as file, zipfile.ZipFile(file, "w") as archive:
        for each, content in members.items():
            archive.writestr(each, content)
    return scratch


def heap_sizes(report):
    """The bytes that each walked heap accounts for."""
    sizes = Counter()
    for process in report["processes"]:
        for key, heap in process["heaps"].items():
            if isinstance(heap, dict):  # PyTorch's is a list, which is read and not found
                parts = [heap.get(part) or {} for part in ("used", "free", "mmapped", "cached")]
                sizes[key] += sum(each.get("bytes") or 0 for each in [*parts, *(heap.get("types") or ())])
    return sizes


class HeapLostInSilence(Exception):
    pass


def check_no_heap_is_lost(report, sound):
    is_same_format = report["source"]["format"] == sound["source"]["format"]  # JSON without its start is only text
    if is_same_format and set(report["source"]["warnings"]) <= set(sound["source"]["warnings"]):
        left = heap_sizes(report)
        for key, before in heap_sizes(sound).items():
            if left[key] < LEAST_SHARE_LEFT * before:
                raise HeapLostInSilence(f"{key}: {left[key]:,} of {before:,} bytes")


def exercise(path, generator, sound):
    if path.suffix == ".pdb":
        return read_all_of_pdb(path)
    try:
        report = dumpscope.analyze(path, include_contents=generator.random() < 0.2)
    except dumpscope.DumpscopeError:
        return "refused"
    damaged = json.loads(report.to_json())
    if path.suffix != ".json":  # a saved report is shown as it was saved
        for process in damaged["processes"]:
            if process["ledger"]:
                assert_sums(process["ledger"])
        check_no_heap_is_lost(damaged, sound)
    if generator.random() < 0.25:
        report.to_html()
        regions_csv(report)
        print_report(report, Console(file=io.StringIO()))
        dumpscope.diff(report, report).to_html()
    return "reported"


class TooSlow(BaseException):
    """Not an Exception, which the code under test might catch."""


def time_is_up(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("seeds", nargs="*")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--compiled", action="store_true")
    arguments = parser.parse_intermixed_args()
    folder = Path(tempfile.mkdtemp(prefix="dumpscope-fuzz-"))
    os.environ["DUMPSCOPE_DEBUG"] = "1"
    if arguments.compiled:
        os.environ.update(NUMBA_BOUNDSCHECK="1", XDG_CACHE_HOME=str(folder))
        compiled.COMPILE_ABOVE_STEPS = 0
    else:
        os.environ["NUMBA_DISABLE_JIT"] = "1"
    given = [(Path(path), float(weight or 1)) for path, _, weight in (each.partition(":") for each in arguments.seeds)]
    seeds = given or own_seeds(folder)
    copies = [Path(shutil.copyfile(path, folder / f"{number}-{path.name}")) for number, (path, _) in enumerate(seeds)]
    mutators = list(map(Mutator, copies))
    dumps = [path for path in copies if path.suffix != ".pdb"]
    sound = {path: json.loads(dumpscope.analyze(path).to_json()) for path in dumps}  # and compiling is not timed
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    signal.signal(signal.SIGALRM, time_is_up)
    faulthandler.enable()
    warnings.simplefilter("error")

    outcomes, faults = Counter(), Counter()
    for case in range(arguments.first, arguments.first + arguments.count):
        generator = random.Random(case)
        (mutator,) = generator.choices(mutators, [weight for _, weight in seeds])
        signal.alarm(SECONDS_PER_CASE)
        faulthandler.dump_traceback_later(4 * SECONDS_PER_CASE, exit=True)  # compiled code never sees the alarm
        repack = mutator.original.startswith(b"PK") and generator.random() < 0.8
        path = damage_member(mutator.path, generator, folder / "repacked") if repack else mutator.path
        with mutator.damaged(generator):
            try:
                outcomes[exercise(path, generator, sound.get(mutator.path))] += 1
            except (Exception, TooSlow) as error:
                ours = [
                    each for each in traceback.extract_tb(error.__traceback__) if "site-packages" not in each.filename
                ]
                last = ours[-2 if isinstance(error, TooSlow) else -1]
                place = f"{type(error).__name__} at {last.filename}:{last.lineno}"
                if isinstance(error, HeapLostInSilence):
                    place = f"A heap of {mutator.path.name} is lost in silence"
                faults[place] += 1
                if faults[place] <= KEPT_OF_A_KIND:
                    kept = shutil.copyfile(path, folder / f"fault-{case}{path.suffix}")
                    print(f"{place}: {str(error)[:120]!r}, from {mutator.path.name}, kept as {kept}", flush=True)
    print(f"{arguments.count:,} cases: {dict(outcomes)}, {faults.total()} faults of {len(faults)} kinds")
    if not faults:
        shutil.rmtree(folder)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
