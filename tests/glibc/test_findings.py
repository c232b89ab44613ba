import pytest

from tests.support.reports import analyze, finding, warning_ids
from tests.support.tools import need_module


@pytest.mark.parametrize("engine", ["aligned", pytest.param("torch", marks=pytest.mark.slow)])
def test_fragmentation_is_the_top_finding_of_the_deque(workloads, engine):
    if engine == "torch":
        need_module("torch")
    # Whether torch's holes form depends on the heap's layout, which differs from run to run.
    runs = (workloads.python("deque_tensors.py", mib, "--engine", engine) for mib in range(250, 258))
    run = next(run for run in runs if run.truth["expect"] == ["glibc-fragmentation"])
    report = analyze(run.kernel)
    top, holes = report["findings"][0], report["processes"][0]["heaps"]["glibc"]["holes"]
    mallinfo = run.truth["mallinfo2"]
    assert top["id"] == "glibc-fragmentation"
    assert top["bytes"] == pytest.approx(mallinfo["fordblks"] - mallinfo["keepcost"], rel=0.02)
    assert holes["typical_size"] == pytest.approx(run.truth["temporary_bytes"], rel=0.02)
    assert "MALLOC_MMAP_THRESHOLD_" in top["remedy"]


def test_trimming_ends_the_warning(workloads):
    assert warning_ids(analyze(workloads.python("deque_tensors.py", "100", "--remedy", "trim").kernel)) == []


def test_a_ring_stops_the_holes_from_adding_up(workloads):
    """Up to seven slivers stay in a tcache, and each can pin a hole. How many do depends on the heap's layout."""
    run = workloads.python("deque_tensors.py", "250", "--remedy", "ring")
    free, mallinfo = analyze(run.kernel)["processes"][0]["heaps"]["glibc"]["free"], run.truth["mallinfo2"]
    assert free["bytes"] == pytest.approx(mallinfo["fordblks"] - mallinfo["keepcost"], rel=0.02)
    assert free["bytes"] < 10 * run.truth["temporary_bytes"] < run.truth["steps"] * run.truth["temporary_bytes"] / 7


def test_the_holes_and_their_pinners_are_those_that_the_program_made(workloads):
    report = analyze(workloads.glibc_heap("fragmented", cores="both").kernel)
    holes = report["processes"][0]["heaps"]["glibc"]["holes"]
    assert (holes["count"], holes["typical_size"]) == (256, 100_016)
    assert holes["pinners"][0] == {"size": 208, "count": 256, "type": None}
    assert finding(report, "glibc-fragmentation")["bytes"] == 256 * 100_016


@pytest.mark.parametrize("core", ["kernel", "gcore"])
def test_a_small_process_that_is_mostly_holes_gets_the_warning(workloads, core):
    report = analyze(getattr(workloads.glibc_heap("fragmented", "64", cores="both"), core))
    assert warning_ids(report) == ["glibc-fragmentation"]
    assert finding(report, "glibc-fragmentation")["bytes"] == 64 * 100_016


def test_trimmable_bytes_are_what_a_trim_returns(workloads):
    before, after = (
        analyze(workloads.glibc_heap(name, cores="both").kernel)["processes"][0]["heaps"]["glibc"]
        for name in ("fragmented", "trimmed")
    )
    assert before["trimmable_bytes"] == before["free"]["resident"] - after["free"]["resident"]
    assert after["trimmable_bytes"] == 0


def test_without_residency_the_resident_figure_is_unknown(workloads):
    report = analyze(workloads.python("deque_tensors.py", "100", cores="gcore").gcore)
    assert report["processes"][0]["heaps"]["glibc"]["free"]["resident"] is None
    assert "up to" in finding(report, "glibc-fragmentation")["title"]


@pytest.mark.parametrize("core", ["kernel", "gcore"])
@pytest.mark.parametrize("scenario", ["compact", "trimmed", "caches", "mmapped", "split", "threads"])
def test_a_heap_that_wastes_nothing_gets_no_warning(workloads, scenario, core):
    assert warning_ids(analyze(getattr(workloads.glibc_heap(scenario, cores="both"), core))) == []


def test_a_healthy_python_process_gets_no_warning(workloads):
    assert warning_ids(analyze(workloads.python("healthy.py").kernel)) == []


def test_free_memory_in_many_arenas_is_bloat_until_they_are_limited(workloads):
    report = analyze(workloads.glibc_heap("arenas", cores="both").kernel)
    assert warning_ids(report) == ["glibc-arena-bloat"]
    assert finding(report, "glibc-arena-bloat")["bytes"] == 8 * 2048 * 4112
    assert warning_ids(analyze(workloads.glibc_heap("arenas-trimmed").kernel)) == []
    limited = workloads.capture("env", "MALLOC_ARENA_MAX=2", workloads.build("glibc_heap.c"), "arenas")
    assert finding(analyze(limited.kernel), "glibc-arena-bloat") is None


def test_the_reservations_in_a_gcore_do_not_hide_bloat(workloads):
    assert warning_ids(analyze(workloads.glibc_heap("arenas", cores="both").gcore)) == ["glibc-arena-bloat"]


def test_smaps_settles_what_gcore_leaves_open(workloads):
    run = workloads.python("deque_tensors.py", "100", cores="gcore")
    report = analyze(run.gcore, smaps=run.proc / "smaps")
    free = report["processes"][0]["heaps"]["glibc"]["free"]
    assert 0.95 * free["bytes"] < free["resident_at_least"] <= free["resident_at_most"] <= free["bytes"]
