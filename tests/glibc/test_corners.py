"""Less usual states of malloc, against mallinfo and against what each remedy does to the process."""

import re

import pytest

from tests.support.reports import analyze, finding, only_process, warning_ids
from tests.support.tools import run_cli

HEALTHY = ["usual-top", "guard", "protected", "remapped", "only-mmapped", "more-libcs", "slack"]


@pytest.fixture(scope="module")
def corner(workloads):
    def run(*arguments, settings=(), cores="both"):
        return workloads.capture("env", *settings, workloads.build("glibc_corners.c"), *arguments, cores=cores)

    return run


def resident(run):
    return 1024 * int(re.search(r"Rss:\s+(\d+)", (run.proc / "smaps_rollup").read_text())[1])


def assert_exact_and_healthy(core, truth):
    report = analyze(core)
    heap = report["processes"][0]["heaps"]["glibc"]
    assert truth == {
        "arena": sum(arena["system_bytes"] for arena in heap["arena_table"]),
        "ordblks": heap["free"]["count"] + heap["arenas"],
        "fordblks": heap["free"]["bytes"] + heap["fastbins"]["bytes"] + heap["top_bytes"],
        "fsmblks": heap["fastbins"]["bytes"],
        "hblks": heap["mmapped"]["count"],
        "hblkhd": heap["mmapped"]["bytes"],
    }
    assert heap["unreachable"] == {"count": 0, "bytes": 0}
    assert warning_ids(report) == report["source"]["warnings"] == []


@pytest.mark.parametrize("core", ["kernel", "gcore"])
@pytest.mark.parametrize("scenario", HEALTHY)
def test_counts_and_bytes_match_mallinfo(corner, scenario, core):
    run = corner(scenario)
    assert_exact_and_healthy(getattr(run, core), run.truth)


def test_the_checking_malloc_is_walked_too(corner):
    run = corner("guard", settings=["LD_PRELOAD=libc_malloc_debug.so.0", "MALLOC_CHECK_=3"], cores="kernel")
    assert_exact_and_healthy(run.kernel, run.truth)


@pytest.mark.parametrize("core", ["kernel", "gcore"])
@pytest.mark.parametrize(
    ("scenario", "expected", "remedy"),
    [
        ("queue", "glibc-fragmentation", "malloc_trim(0)"),
        ("top", "glibc-fragmentation", "malloc_trim(0)"),
        ("queues", "glibc-arena-bloat", "malloc_trim(0)"),
        ("thread-tops", "glibc-arena-bloat", "MALLOC_TRIM_THRESHOLD_=131072"),
        ("few-tops", "glibc-fragmentation", "MALLOC_TRIM_THRESHOLD_=131072"),
    ],
)
def test_memory_in_fastbins_and_tops_is_what_the_remedy_returns(corner, scenario, expected, remedy, core):
    run = corner(scenario)
    cured = corner(scenario, settings=[remedy]) if "=" in remedy else corner(scenario, "trim")
    report = analyze(getattr(run, core))
    assert warning_ids(report) == [expected]
    assert finding(report, expected)["remedy"].split("`")[1] == remedy
    assert finding(report, expected)["bytes"] == pytest.approx(resident(run) - resident(cured), rel=0.02)
    assert ("at the top" in " ".join(finding(report, expected)["evidence"])) == ("top" in scenario)
    assert warning_ids(analyze(cured.kernel)) == []


@pytest.mark.parametrize("scenario", ["queue", "queues", "top", "thread-tops"])
def test_trimmable_bytes_are_what_a_trim_returns(corner, scenario):
    returned = resident(corner(scenario)) - resident(corner(scenario, "trim"))
    heap = only_process(corner(scenario).kernel)["heaps"]["glibc"]
    assert heap["trimmable_bytes"] == pytest.approx(returned, abs=1 << 20)


def test_small_gaps_in_a_heap_that_is_mostly_in_use_are_only_mentioned(corner):
    gaps = finding(analyze(corner("slack").kernel), "glibc-fragmentation")
    assert gaps["severity"] == "info"
    assert "malloc_trim" not in gaps["remedy"]
    assert resident(corner("slack", "trim")) > 0.99 * resident(corner("slack"))


def test_what_only_ended_threads_point_to_is_named_so_in_the_terminal(corner):
    output = run_cli("analyze", corner("ended-threads", cores="kernel").kernel).stdout
    assert "32.0 MiB kept alive by stacks that no thread is using" in output


def test_a_leak_says_that_the_dump_lacks_a_shared_mapping(workloads, corner):
    leak = finding(analyze(corner("in-a-file", cores="kernel").kernel), "native-leak")
    assert "0x3f" in " ".join(leak["evidence"])
    again = workloads.capture(workloads.build("glibc_corners.c"), "in-a-file", coredump_filter="0x3f")
    assert_exact_and_healthy(again.kernel, again.truth)
