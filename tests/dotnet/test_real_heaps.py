"""Real dumps against what the runtime said about itself."""

import functools
import re

import pytest

from dumpscope.report.regions import region_ranges
from dumpscope.runtimes.dotnet.dac_vars import find_by_dac_vars
from dumpscope.runtimes.dotnet.invariants import find_by_invariants
from dumpscope.runtimes.dotnet.runtime import find_runtime
from tests.dotnet.runs import assert_workload_types, main_dump, open_process
from tests.support.reports import analyze, ledger_node


def slow(*values):
    return pytest.param(values, marks=pytest.mark.slow, id="-".join(values))


def quick(*values):
    return pytest.param(values, id="-".join(values))


MODES = ("workstation", "server")
SEGMENT_HEAPS = [
    *(quick("6", gc) for gc in MODES),
    slow("10", "segments"),
    *(slow(version, gc) for version in ("3.1", "5") for gc in MODES),
    *(slow(version, "segments") for version in ("7", "8", "9")),
]
REGION_HEAPS = [
    *(quick(version, gc) for version in ("8", "10") for gc in MODES),
    *(slow(version, gc) for version in ("7", "9") for gc in MODES),
]
WINDOWS_HEAPS = [slow(version, gc, "windows") for version in ("6", "8", "10") for gc in MODES]
LOH_PADDING = 32


@functools.cache
def report_of(run, name=None):
    return analyze(run.folder / name if name else main_dump(run), binaries=run.folder)


@pytest.fixture(params=SEGMENT_HEAPS + REGION_HEAPS + WINDOWS_HEAPS)
def run(request, gc_heap):
    return gc_heap(*request.param)


@pytest.fixture
def heap(run):
    return report_of(run)["processes"][0]["heaps"]["dotnet"]


def test_the_runtime_is_recognized(run, heap):
    assert (heap["version"], heap["server"]) == (run.truth["runtime"], run.truth["server"])
    assert not [text for text in report_of(run)["source"]["warnings"] if ".NET" in text]


def test_old_generations_match_the_runtime_to_the_byte(run, heap):
    if "generations" not in run.truth:  # .NET Core 3.1 gives only a total, from before gen0 was allocated from again
        assert heap["free"]["bytes"] == pytest.approx(run.truth["fragmented"], rel=0.001)
        return
    for key in ("gen2", "loh", "poh"):
        found, truth = heap["generations"][key], run.truth["generations"][key]
        assert found["bytes"] == truth["size"] == found["objects"]["bytes"] + found["free"]["bytes"] + markers(heap)
        miscounted = (0, LOH_PADDING) if key == "loh" and heap["version"][0] in "67" else (0,)
        assert truth["fragmentation"] - found["free"]["bytes"] in miscounted


def markers(heap):
    return 24 * heap["heap_count"] if heap["layout"] == "segments" else 0


def test_every_workload_type_is_counted_exactly_and_every_type_is_named(run, heap):
    assert_workload_types(heap, run.truth)
    assert not [row["name"] for row in heap["types"] if "MethodTable 0x" in row["name"]]


def test_every_pin_is_found_in_the_generation_that_the_runtime_gives(run, heap):
    for name in ("Workload.PinnedCell[]", "Workload.YoungCell[]", "Workload.AsyncCell[]"):
        found = {row["generation"]: row["count"] for row in heap["pinned"] if row["name"] == name}
        assert [found.get(f"gen{n}", 0) for n in range(3)] == run.truth["types"][name]["by_generation"]


def test_handles_are_ours_plus_a_few_of_the_runtime(run, heap):
    for kind, own in run.truth["own_handles"].items():
        assert own <= heap["handles"][kind] < own + 100  # 500 more were freed


@pytest.mark.parametrize("run", SEGMENT_HEAPS + REGION_HEAPS, indirect=True)
def test_generations_and_unused_memory_add_up_to_what_is_committed(run, heap):
    listed = sum(generation["bytes"] for generation in heap["generations"].values()) + heap["unused_bytes"]
    if heap["layout"] == "segments":  # .NET Core 3.1 does not say what is committed
        assert listed == pytest.approx(run.truth.get("committed", run.truth["heap_size"]), rel=0.01)
        return
    # With regions, the runtime's figure can include its bookkeeping, so the kernel's is used.
    rows = report_of(run)["processes"][0]["regions"]
    starts = [int(row["start"], 16) for row in rows if row["owner"] == ".NET heap"]
    span = range(min(starts), max(starts) + 1)
    mappings = [line.split()[:2] for line in (run.folder / "smaps").read_text().splitlines() if " rw-p " in line]
    bounds = [[int(side, 16) for side in addresses.split("-")] for addresses, _ in mappings]
    assert listed == pytest.approx(sum(end - start for start, end in bounds if start in span), rel=0.002)


def test_the_ledger_has_the_free_blocks_and_the_largest_types(run, heap):
    ledger = ledger_node(report_of(run)["processes"][0]["ledger"], "heap", "dotnet")
    for number, count in enumerate(run.truth["types"]["Workload.Node"]["by_generation"]):
        assert (ledger_node(ledger, f"gen{number}", "objects", "Workload.Node") or {"bytes": 0})["bytes"] == count * 32
    # createdump leaves out pages that were never touched.
    assert 0 < ledger_node(ledger, "loh", "free")["bytes"] <= heap["generations"]["loh"]["free"]["bytes"]


@pytest.mark.parametrize(
    "run",
    SEGMENT_HEAPS + [slow(*kind.values[0], "healthy") for kind in SEGMENT_HEAPS] + WINDOWS_HEAPS[:2],
    indirect=True,
)
def test_invariants_alone_find_the_same_heap(run):
    process = open_process(main_dump(run))
    data = find_runtime(process).data(process)
    published = find_by_dac_vars(process.memory, data)
    found = find_by_invariants(process.memory, data, region_ranges(process.regions).start)
    assert (sorted(found.heaps), found.server) == (sorted(published.heaps), published.server)


@pytest.mark.parametrize("writer", ["kernel", "full", pytest.param("gcore", marks=pytest.mark.slow)])
def test_every_writer_gives_the_same_heap(gc_heap, writer):
    run = gc_heap("8", dumps=f"heap {writer}")
    reference, other = (report_of(run, f"{name}.core")["processes"][0]["heaps"]["dotnet"] for name in ("heap", writer))
    assert other == reference


@pytest.mark.parametrize("run", [*SEGMENT_HEAPS, *REGION_HEAPS], indirect=True)
def test_createdump_s_regions_and_libraries_are_those_of_smaps(run):
    """It writes one header for neighbouring mappings, so that a piece can run out of one file and into another."""
    process, truth = (open_process(run.folder / name) for name in ("heap.core", "smaps"))
    regions, mappings = process.regions, region_ranges(truth.regions)
    pieces = region_ranges(regions)
    for address in (pieces.start, pieces.end - 1):
        row = mappings.index(address)
        assert files_of(regions[row >= 0]) == files_of(truth.regions.iloc[row[row >= 0]])
    assert libraries_of(process) == libraries_of(truth)


def libraries_of(process):
    """Not the loader, of which .NET 5 saves neither the header nor the permissions."""
    return {module.name: module.base for module in process.modules if module.name.startswith("lib")}


def files_of(regions):
    """createdump does not list a memfd."""
    return [path if re.match("/(?!memfd:)", path) else None for path in regions["path"].fillna("")]
