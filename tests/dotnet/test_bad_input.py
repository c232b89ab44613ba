"""Dumps that lack something, were taken at a bad moment, or are damaged."""

import contextlib
import dataclasses
import random
import shutil

import numpy as np
import pytest

from dumpscope.binary.files import Binaries
from dumpscope.heap.objects import OverLimit
from dumpscope.options import Options
from dumpscope.process.memory import AddressSpace
from dumpscope.runtimes.dotnet import dac_vars, read_dotnet
from dumpscope.runtimes.dotnet.runtime import find_runtime
from tests.dotnet.runs import assert_workload_types, open_process, type_counts
from tests.support.reports import analyze, finding


def dotnet(report):
    return report["processes"][0]["heaps"]["dotnet"]


def test_a_small_dump_gives_sizes_but_no_counts(gc_heap):
    run = gc_heap("8", dumps="normal")
    report = analyze(run.folder / "normal.core")
    heap = dotnet(report)
    assert heap["generations"]["gen2"]["bytes"] == run.truth["generations"]["gen2"]["size"]
    assert heap["generations"]["gen2"]["free"]["bytes"] is heap["types"] is heap["pinned_handles"] is None
    assert any("dotnet-dump collect" in text for text in report["source"]["warnings"])
    assert finding(report, "dotnet-fragmentation") is None


@pytest.mark.parametrize("version", [pytest.param("6", marks=pytest.mark.slow), "10"])
def test_a_busy_process_is_counted_exactly(gc_heap, version):
    """A dump that falls in the middle of a collection cannot be, so another is taken. Four in five do."""
    for attempt in range(60):
        run = gc_heap(version, "workstation", "churn", nodes=100_000 + attempt)
        heap = dotnet(analyze(run.folder / "heap.core", binaries=run.folder))
        if not heap["collecting"]:
            break
        (run.folder / "heap.core").unlink()
    assert not heap["collecting"]
    assert_workload_types(heap, run.truth)


@pytest.mark.parametrize("version", [pytest.param("3.1", marks=pytest.mark.slow), "10"])
def test_a_large_array_that_is_still_being_cleared_is_stepped_over(gc_heap, version):
    """About one dump in five catches one."""
    for attempt in range(100):
        run = gc_heap(version, "workstation", "buffers", nodes=100_000 + attempt)
        report = analyze(run.folder / "heap.core", binaries=run.folder)
        (run.folder / "heap.core").unlink()
        loh, uncounted = dotnet(report)["generations"]["loh"], 0
        if not dotnet(report)["collecting"]:
            assert loh["unread_bytes"] == 0
            if (uncounted := loh["bytes"] - loh["objects"]["bytes"] - loh["free"]["bytes"]) >= 100_000:
                break
    assert any(uncounted == pytest.approx(length, abs=48) for length in (100_000, 500_000))
    assert_workload_types(dotnet(report), run.truth)
    assert "Workload.Program.nodes" in [holder["name"] for holder in report["processes"][0]["holders"]]


def test_types_whose_assembly_is_missing_go_by_address(gc_heap):
    report = analyze(gc_heap("8", dumps="heap kernel").folder / "kernel.core")
    counts = type_counts(dotnet(report))
    assert not any("Workload" in name for name in counts)
    assert [name.split()[0] for name, count in counts.items() if count == 100_000] == ["MethodTable"]
    assert any("GcHeap.dll" in gap["what"] for gap in report["source"]["gaps"])


@pytest.mark.parametrize("dump", ["heap.core", "kernel.core"])
def test_another_assembly_of_the_same_name_lends_no_names(gc_heap, tmp_path, dump):
    run = gc_heap("6", "workstation") if dump == "heap.core" else gc_heap("8", dumps="heap kernel")
    assert "Workload.Node" not in type_counts(dotnet(analyze(run.folder / dump)))
    paths = [row["path"] or "" for row in analyze(run.folder / dump)["processes"][0]["regions"]]
    shutil.copy(next(path for path in paths if path.endswith("CoreLib.dll")), tmp_path / "GcHeap.dll")
    assert dotnet(analyze(run.folder / dump, binaries=tmp_path))["types"] == dotnet(analyze(run.folder / dump))["types"]


def test_the_runtime_saying_that_it_is_collecting_gives_a_warning_and_no_graph(gc_heap):
    process = open_process(gc_heap("8", "workstation").folder / "heap.core")
    block = next(dac_vars._blocks(process.memory, find_runtime(process).data(process)))
    data = bytearray(process.memory.buffer)
    data[int(process.memory.offsets([block.pointers.structures_invalid])[0])] = 1
    result = read_dotnet(dataclasses.replace(process, memory=WatchedSpace(data, process.memory)), Options())
    assert result.summary.collecting and result.graph is None
    assert "during a .NET collection" in result.warnings[0]


@pytest.mark.parametrize("version", ["6", "10"])
def test_a_collection_s_marks_change_no_root(gc_heap, version):
    folder = gc_heap(version, "workstation").folder
    process, options = open_process(folder / "heap.core"), Options(Binaries(folder))
    graph, data = read_dotnet(process, options).graph(), bytearray(process.memory.buffer)
    np.frombuffer(data, np.uint8)[process.memory.offsets(graph.blocks.start)] |= 1
    marked = read_dotnet(dataclasses.replace(process, memory=WatchedSpace(data, process.memory)), options).graph()
    assert "Workload.Program.nodes" in [root.name for root in marked.roots]
    assert [root.name for root in marked.roots] == [root.name for root in graph.roots]


class WatchedSpace(AddressSpace):
    """Notes which structures a pass reads, so that damage can be aimed at them."""

    def __init__(self, buffer, like):
        super().__init__(buffer, like.captured.start, like.captured.end - like.captured.start, like.offset)
        self.offsets_read = set()

    def read_some(self, address, limit):
        offset, available = self._locate(address)
        self.offsets_read.update(range(offset, offset + min(limit, available, 256), 8))
        return super().read_some(address, limit)


@pytest.mark.parametrize(("version", "gc"), [("6", "server"), ("10", "workstation")])
@pytest.mark.parametrize("rounds", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_damaged_structures_never_raise_or_overcount(gc_heap, version, gc, rounds):
    folder = gc_heap(version, gc).folder
    process = open_process(folder / "heap.core")
    data = bytearray(process.memory.buffer)
    process = dataclasses.replace(process, memory=WatchedSpace(data, process.memory))
    options = Options(Binaries(folder))
    read_dotnet(process, options).graph()
    places, chance = sorted(process.memory.offsets_read), random.Random(7)
    for _ in range(rounds):
        original = {at: data[at : at + 8] for at in chance.sample(places, chance.choice([3, 30, 300]))}
        for at in original:
            other = chance.choice(places)
            data[at : at + 8] = chance.choice([bytes(8), b"\xff" * 8, chance.randbytes(8), data[other : other + 8]])
        result = read_dotnet(process, options)
        assert sum(row.bytes for row in result.summary.types or ()) < len(data) * 2
        with contextlib.suppress(OverLimit):
            if result.graph and (graph := result.graph()):
                assert np.all(graph.edges.target < len(graph.blocks))
        for at, value in original.items():
            data[at : at + 8] = value
