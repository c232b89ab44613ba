"""The walk against what malloc and the program said of themselves. No figure has a tolerance."""

import json
import subprocess
import sys

import pytest

from tests.glibc import builds
from tests.support.reports import analyze, ledger_node, only_process
from tests.support.tools import ROOT

SCENARIOS = ["compact", "fragmented", "trimmed", "threads", "mmapped", "caches", "linked", "split", "pages"]
SCENARIOS += ["arenas", "regrown", "fastbins", "tangled"]
PORTABLE = ["caches", "threads", "mmapped", "split", "linked"]


def assert_reconciles(core, truth):
    report = analyze(core)
    heap = report["processes"][0]["heaps"]["glibc"]
    assert (heap["partial"], heap["damage"]) == (False, [])
    assert heap["arenas"] == truth["arenas"]
    for key in ("count", "bytes"):
        assert sum(each[key] for each in heap["used_sizes"]) == heap["used"][key] + heap["mmapped"][key]
    version = tuple(map(int, truth["glibc"].split(".")[:2]))
    if version > (2, 12) or heap["arenas"] == 1:  # 2.12's mallinfo covers the main arena alone
        assert_matches_mallinfo(heap, truth["mallinfo"])
    assert_matches_ledger(heap, truth, version)
    return heap


def assert_matches_mallinfo(heap, mallinfo):
    """mallinfo counts each top as a free chunk, fastbins as free, and tcaches as used."""
    assert heap["free"]["count"] + heap["arenas"] == mallinfo["ordblks"]
    assert heap["free"]["bytes"] + heap["top_bytes"] + heap["fastbins"]["bytes"] == mallinfo["fordblks"]
    assert heap["fastbins"] == {"count": mallinfo["smblks"], "bytes": mallinfo["fsmblks"]}
    assert heap["arena_table"][0]["top_bytes"] == mallinfo["keepcost"]
    assert sum(arena["system_bytes"] for arena in heap["arena_table"]) == mallinfo["arena"]
    assert heap["mmapped"]["count"] == mallinfo["hblks"]
    assert heap["mmapped"]["bytes"] == mallinfo["hblkhd"] // 4096 * 4096  # 2.43's mremap adds a header to its count


def assert_matches_ledger(heap, truth, version):
    """The program's ledger lacks libc's own chunks: a DTV per created thread, and a tcache per living one."""
    count = heap["used"]["count"] - (truth["live"]["count"] - truth["live_mmapped"]["count"])
    size = heap["used"]["bytes"] - (truth["live"]["chunk_bytes"] - truth["live_mmapped"]["chunk_bytes"])
    tcaches = count - truth["threads_created"]
    if version >= (2, 42):  # a thread gets its tcache only when it first has a use for one
        assert 0 <= tcaches <= truth["threads_alive"]
    else:
        assert tcaches == (truth["threads_alive"] if version >= (2, 26) else 0)
    if (2, 30) <= version < (2, 42):
        tcache_size, dtv_size = {8: (656, 288), 4: (400, 144)}[truth["word_size"]]
        assert size == tcaches * tcache_size + truth["threads_created"] * dtv_size


@pytest.mark.parametrize("core", ["kernel", "gcore"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_counts_and_bytes_reconcile(workloads, scenario, core):
    run = workloads.glibc_heap(scenario, cores="both")
    assert_reconciles(getattr(run, core), run.truth)


@pytest.mark.parametrize("scenario", ["segv", "double-free", "maps", "huge"])
def test_crashed_crowded_and_huge_processes_reconcile(workloads, scenario):
    run = workloads.glibc_heap(scenario)
    assert_reconciles(run.kernel, run.truth)


def test_tcache_chunks_are_cached_and_not_used(workloads):
    run = workloads.glibc_heap("caches", cores="both")
    heap = only_process(run.kernel)["heaps"]["glibc"]
    tcache_bytes = heap["cached"]["bytes"] - heap["fastbins"]["bytes"]
    assert heap["cached"]["count"] - heap["fastbins"]["count"] == 7 * 7  # seven sizes fit, seven of each
    assert heap["used"]["bytes"] + tcache_bytes == run.truth["mallinfo"]["uordblks"]


@pytest.mark.parametrize("scenario", PORTABLE)
@pytest.mark.parametrize("version", builds.VERSIONS)
def test_other_versions_reconcile(workloads, version, scenario):
    run = workloads.capture(builds.for_x86_64(workloads, version), scenario)
    assert_reconciles(run.kernel, run.truth)


@pytest.mark.parametrize("scenario", PORTABLE)
@pytest.mark.parametrize("version", ["system", "unstable"])
def test_i386_reconciles(workloads, version, scenario):
    run = workloads.capture(builds.for_i386(workloads, version), scenario)
    assert_reconciles(run.kernel, run.truth)


@pytest.mark.parametrize("scenario", ["caches", "threads", "linked", "mmapped"])
def test_arm64_reconciles(workloads, tmp_path, scenario):
    run = builds.run_on_arm64(workloads, tmp_path, scenario)
    assert_reconciles(run.kernel, run.truth)


def test_a_static_program_matches_mallinfo(workloads):
    run = workloads.capture(workloads.build("glibc_heap.c", "-static"), "threads")
    assert_matches_mallinfo(only_process(run.kernel)["heaps"]["glibc"], run.truth["mallinfo"])


def test_the_corpus_agrees_with_chap(corpus):
    for name, expected in json.loads((corpus / "glibc" / "expected.json").read_text()).items():
        heap = only_process(corpus / "glibc" / name)["heaps"]["glibc"]
        assert heap["used"]["count"] + heap["mmapped"]["count"] == expected["allocations"], name
        assert not heap["partial"]


def test_the_ledger_splits_the_heap_by_state(workloads):
    process = only_process(workloads.glibc_heap("caches", cores="both").gcore)
    heap, node = process["heaps"]["glibc"], ledger_node(process["ledger"], "heap", "glibc")
    assert {child["id"]: child["bytes"] for child in node["children"]} == {
        "top": heap["top_bytes"],
        **{state: heap[state]["bytes"] for state in ("used", "free", "cached")},
    }


def test_memory_that_the_program_took_itself_is_not_malloc_s(workloads):
    run = workloads.glibc_heap("split", cores="both")
    node = ledger_node(only_process(run.gcore)["ledger"], "heap", "glibc")
    fenceposts = 2 * 32  # those that border the program's own memory go unclaimed with it
    assert node["bytes"] + fenceposts == run.truth["mallinfo"]["arena"] - run.truth["regions"]["foreign_brk"]["size"]


@pytest.mark.parametrize("count", ["1", "3"])
def test_data_that_looks_like_an_mmapped_chunk_is_none_and_no_leak(workloads, count):
    run = workloads.capture(workloads.build("lookalike.c"), count)
    heap = only_process(run.kernel)["heaps"]["glibc"]
    assert heap["mmapped"] == run.truth
    assert heap["unreachable"]["count"] == 0


def test_musl_is_named_and_is_no_empty_heap(workloads):
    assert_not_broken_down(workloads.capture(workloads.build("some_blocks.c", compiler="musl-gcc")), "musl")


def assert_not_broken_down(run, name):
    report = analyze(run.kernel)
    assert "glibc" not in report["processes"][0]["heaps"]
    assert any(name in text and "not broken down" in text for text in report["source"]["warnings"])


def test_a_small_core_never_loads_the_compiler(workloads):
    code = "import sys, dumpscope; dumpscope.analyze(sys.argv[1]); sys.exit('llvmlite' in sys.modules)"
    core = workloads.glibc_heap("threads", cores="both").kernel
    assert subprocess.run([sys.executable, "-c", code, core], cwd=ROOT).returncode == 0
