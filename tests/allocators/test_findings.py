"""The same causes are found under every allocator, and each remedy that is offered returns the memory."""

import pytest

from tests.allocators.builds import DEBIAN, allocator_of, preloading, service, versions
from tests.cpython.interpreters import interpreter
from tests.programs.runs import PYTHON
from tests.support.reports import analyze, finding, warning_ids
from tests.support.tools import need_path
from tests.support.workloads import WORKLOADS

COUNT = 10_000
MIB = 1 << 20
FRAGMENTATION = "allocator-fragmentation"
JEMALLOC_AT_ONCE = "MALLOC_CONF=dirty_decay_ms:0,muzzy_decay_ms:0"
MIMALLOC_AT_ONCE = {"mimalloc": "MIMALLOC_DECOMMIT_DELAY=0", "mimalloc-3.4.1": "MIMALLOC_PURGE_DELAY=0"}


@pytest.mark.parametrize("build", versions())
def test_a_leak_is_counted_exactly(workloads, build):
    report = analyze(service(workloads, build, "leak", COUNT).kernel)
    assert warning_ids(report) == ["native-leak"]
    assert report["processes"][0]["heaps"][allocator_of(build)]["unreachable"]["count"] == 2 * COUNT


@pytest.mark.slow
@pytest.mark.parametrize("build", ["jemalloc-5.2.1", "jemalloc"])
def test_a_leak_across_a_gibibyte_s_boundary_is_counted_exactly(workloads, build):
    """Each thread remembers that address, as a key of jemalloc's radix tree."""
    count = (1 << 30) // 3072 + COUNT
    core = service(workloads, build, "leak", count).kernel
    assert analyze(core)["processes"][0]["heaps"]["jemalloc"]["unreachable"]["count"] == 2 * count
    core.unlink()


@pytest.mark.parametrize("build", versions())
def test_a_cache_is_named_and_is_no_leak(workloads, build):
    run = service(workloads, build, "cache", COUNT)
    report = analyze(run.kernel)
    holder = report["processes"][0]["holders"][0]
    assert holder["name"].startswith("shop::server")
    assert run.truth["bytes"] < holder["retained_bytes"] < 1.5 * run.truth["bytes"]
    assert not warning_ids(report)


@pytest.mark.parametrize("build", versions())
def test_survivors_in_every_slab_are_fragmentation(workloads, build):
    run = service(workloads, build, "sparse", 2 * COUNT)
    report = analyze(run.kernel)
    assert warning_ids(report) == [FRAGMENTATION]
    found = finding(report, FRAGMENTATION)
    assert found["title"].startswith(allocator_of(build)) and found["title"].endswith("in partly used slabs")
    assert found["bytes"] == pytest.approx(run.truth["bytes"], rel=0.25)  # a block is rounded up, to 224 at most


@pytest.mark.parametrize("build", versions())
def test_a_healthy_service_gets_no_warning(workloads, build):
    run = service(workloads, build, "healthy", COUNT)
    assert not warning_ids(analyze(run.kernel))


@pytest.mark.parametrize("build", DEBIAN)
def test_reserved_address_space_in_a_gcore_is_no_waste(workloads, build):
    program = workloads.build("service.cc", "-O2", compiler="c++")
    run = workloads.capture(*preloading(workloads, build), program, "healthy", COUNT, cores="gcore")
    assert not warning_ids(analyze(run.gcore))


@pytest.mark.parametrize(
    ("build", "scenario", "setting", "remedy", "words"),
    [
        ("jemalloc", "burst", JEMALLOC_AT_ONCE, None, JEMALLOC_AT_ONCE),
        pytest.param(
            "jemalloc", "burst", "MALLOC_CONF=background_thread:true", "wait", "thread", marks=pytest.mark.slow
        ),
        ("jemalloc", "sparse", None, "apart", "MALLOCX_ARENA"),
        ("jemalloc", "sparse", None, "buffer", "one buffer"),
        *((build, "burst", setting, None, setting) for build, setting in MIMALLOC_AT_ONCE.items()),
        *((build, "sparse", setting, "apart", "mi_heap_new") for build, setting in MIMALLOC_AT_ONCE.items()),
        ("mimalloc-3.4.1", "burst", None, "purge", "mi_collect(true)"),
        ("mimalloc", "handed", MIMALLOC_AT_ONCE["mimalloc"], "purge", "in each allocating thread"),
        ("tcmalloc", "burst", "TCMALLOC_AGGRESSIVE_DECOMMIT=true", None, "TCMALLOC_AGGRESSIVE_DECOMMIT=true"),
        ("tcmalloc", "burst", None, "purge", "ReleaseFreeMemory"),
        ("tcmalloc", "sparse", None, "buffer", "one buffer"),
    ],
)
def test_the_remedy_returns_the_memory(workloads, build, scenario, setting, remedy, words):
    preload, program = preloading(workloads, build), workloads.build("slab_remedies.c")
    before = workloads.capture(*preload, program, scenario)
    found = finding(analyze(before.kernel), FRAGMENTATION)
    assert found["severity"] == "warning" and words in found["remedy"]
    assert found["title"].endswith("in partly used slabs" if scenario == "sparse" else "in free pages")
    after = workloads.capture(*filter(None, (*preload, setting, program, scenario, remedy)))
    assert before.truth["rss"] - after.truth["rss"] == pytest.approx(found["bytes"], rel=0.1)
    assert not warning_ids(analyze(after.kernel))


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["burst", "sparse"])
@pytest.mark.parametrize(
    ("host", "setting", "words"),
    [
        ("arrow", None, "release_unused()"),
        ("polars", "_RJEM_" + JEMALLOC_AT_ONCE, "_RJEM_"),
        ("python", "MIMALLOC_PURGE_DELAY=0", "MIMALLOC_PURGE_DELAY=0"),
    ],
)
def test_the_remedy_is_that_of_the_library_which_has_the_allocator(workloads, scenario, host, setting, words):
    python = interpreter("3.14t") if host == "python" else need_path(PYTHON)
    command = python, WORKLOADS / "python" / "slab_hosts.py", host, scenario
    before, after = workloads.capture(*command), workloads.capture("env", *filter(None, [setting]), *command, "remedy")
    found = finding(analyze(before.kernel), FRAGMENTATION)
    assert words in found["remedy"]  # its severity depends on how much has decayed by the time of the dump
    assert before.truth["smaps_rollup"]["Rss"] - after.truth["smaps_rollup"]["Rss"] > 0.9 * found["bytes"]
