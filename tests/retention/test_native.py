"""Leaks and holders in malloc's heap, against what each program knows that it did."""

import json
import shutil

import pytest

from dumpscope.allocators.glibc import chunks, walk
from dumpscope.heap import lookup, scan
from dumpscope.heap.native_names import class_name
from dumpscope.support import compiled, parallel
from tests.glibc import builds
from tests.support.reports import analyze, finding, only_process, warning_ids
from tests.support.tools import run_cli


@pytest.fixture(scope="module")
def cpp(workloads):
    return workloads.capture(workloads.build("cpp_holders.cc", compiler="c++"), cores="both")


def counts(types):
    return {each["name"]: each["count"] for each in types}


@pytest.mark.parametrize("core", ["kernel", "gcore"])
def test_linked_leaks_its_ten_lists_and_nothing_else(workloads, core):
    run = workloads.glibc_heap("linked", cores="both")
    report = analyze(getattr(run, core))
    (process,) = report["processes"]
    heap, leaked = process["heaps"]["glibc"], run.truth["leaked"]
    assert heap["unreachable"] == {"count": leaked["count"], "bytes": leaked["chunk_bytes"]}
    assert {leak["shape"]: leak["structures"] for leak in heap["leaks"]} == {"list": leaked["heads"], "ring": 5}
    assert finding(report, "native-leak")["severity"] == "info"
    (holder,) = process["holders"]
    assert holder["name"] == "roots in glibc_heap"
    assert holder["retained_bytes"] == run.truth["live"]["chunk_bytes"] - leaked["chunk_bytes"]


def test_a_heap_large_enough_to_compile_for_gives_the_same(workloads):
    run = workloads.glibc_heap("linked", 1_000_000)
    process = only_process(run.kernel)
    assert process["heaps"]["glibc"]["unreachable"] == {"count": 1000, "bytes": 56_000}
    assert process["holders"][0]["retained_bytes"] == run.truth["live"]["chunk_bytes"] - 56_000


@pytest.mark.parametrize("shape", ["tangled", "woven"])
def test_a_heap_that_is_no_tree_is_one_holder(workloads, shape):
    run = workloads.glibc_heap(shape)
    process = only_process(run.kernel)
    assert process["heaps"]["glibc"]["unreachable"] == {"count": 0, "bytes": 0}
    assert [holder["retained_bytes"] for holder in process["holders"]] == [run.truth["live"]["chunk_bytes"]]


def test_a_stray_number_does_not_take_a_buffer_from_the_heap_that_has_its_address(workloads):
    run = workloads.capture(workloads.build("glibc_corners.c"), "unwalked-heap")
    largest = only_process(run.kernel)["holders"][0]
    assert (largest["name"], largest["retained_bytes"] >> 20) == ("Go heap", 8)


def as_if_large(monkeypatch):
    """Compiled loops, threads, and every seam between steps, on a small heap."""
    monkeypatch.setattr(compiled, "COMPILE_ABOVE_STEPS", 0)
    monkeypatch.setattr(scan, "WINDOW", 4096)
    monkeypatch.setattr(scan, "WORTH_A_THREAD", 0)
    monkeypatch.setattr(lookup, "FEW_WORDS", 0)
    monkeypatch.setattr(scan, "USUAL_REFERENCES", 0)
    for module in (parallel, chunks):
        monkeypatch.setattr(module, "ROWS_PER_STEP", 50)
    for name in ("SAMPLE_STEPS", "INTERPRETED_STEPS", "COMPILED_STEPS"):
        monkeypatch.setattr(walk, name, 77)


@pytest.mark.parametrize("case", ["caches", "mmapped", "split", "overflow", "i386", "c++"])
def test_the_ways_taken_for_a_large_heap_give_the_same_report(workloads, cpp, monkeypatch, case):
    if case == "i386":
        run = workloads.capture(builds.for_i386(workloads, "system"), "linked")
    else:
        run = cpp if case == "c++" else workloads.glibc_heap(case)
    monkeypatch.setattr(compiled, "COMPILE_ABOVE_STEPS", 1 << 62)
    expected = analyze(run.kernel, include_contents=True)
    as_if_large(monkeypatch)
    assert analyze(run.kernel, include_contents=True) == expected


def test_retained_sizes_go_past_32_bits(workloads):
    run = workloads.glibc_heap("huge")
    assert only_process(run.kernel)["holders"][0]["retained_bytes"] == run.truth["live"]["chunk_bytes"]


def test_a_huge_block_reserves_no_room_for_its_references(workloads):
    core, resource = workloads.glibc_heap("huge").kernel, pytest.importorskip("resource")
    result = run_cli(
        "analyze", core, "--json", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, [500 << 20] * 2)
    )
    assert json.loads(result.stdout)["processes"][0]["holders"]


def test_linked_leaks_the_same_on_arm64(workloads, tmp_path):
    heap = only_process(builds.run_on_arm64(workloads, tmp_path, "linked").kernel)["heaps"]["glibc"]
    assert heap["unreachable"] == {"count": 1000, "bytes": 56_000}


@pytest.mark.parametrize("core", ["kernel", "gcore"])
@pytest.mark.parametrize("scenario", ["compact", "threads", "mmapped", "caches", "split", "regrown", "arenas"])
def test_a_program_that_keeps_its_pointers_leaks_nothing(workloads, scenario, core):
    heap = only_process(getattr(workloads.glibc_heap(scenario, cores="both"), core))["heaps"]["glibc"]
    assert heap["unreachable"] == {"count": 0, "bytes": 0}


def test_the_corpus_agrees_with_chap(corpus):
    for name, expected in json.loads((corpus / "glibc" / "expected.json").read_text()).items():
        heap = only_process(corpus / "glibc" / name)["heaps"]["glibc"]
        assert heap["unreachable"]["count"] == expected["leaked"], name


@pytest.mark.parametrize("core", ["kernel", "gcore"])
def test_a_large_leak_warns_and_names_the_class(cpp, core):
    """Blocks that only a thread-local, an interior pointer or a local keeps are not among the lost."""
    report = analyze(getattr(cpp, core))
    heap = report["processes"][0]["heaps"]["glibc"]
    assert heap["unreachable"] == {"count": 2 * cpp.truth["requests"], "bytes": cpp.truth["requests"] * (32 + 8016)}
    assert counts(heap["leaks"][0]["types"])["app::Request"] == cpp.truth["requests"]
    assert warning_ids(report) == ["native-leak"]
    assert "can miss leaks" in " ".join(finding(report, "native-leak")["evidence"])


def test_holders_are_named_by_their_globals_and_classes(cpp):
    holders = {holder["name"]: holder for holder in only_process(cpp.kernel)["holders"]}
    assert next(iter(holders)) == "app::sessions in cpp_holders"
    assert counts(holders["app::sessions in cpp_holders"]["types"])["app::Session"] == cpp.truth["sessions"]
    assert counts(holders["app::journal in cpp_holders"]["types"])["std::string"] == cpp.truth["journal"]
    assert any(name.startswith("main thread → app::Index") for name in holders)


def test_without_the_program_s_file_a_global_goes_by_its_offset(workloads, tmp_path):
    program = shutil.copy(workloads.build("glibc_heap.c"), tmp_path / "gone")
    run = workloads.capture(program, "compact")
    program.unlink()
    assert only_process(run.kernel)["holders"][0]["name"].startswith("gone+0x")


def test_contents_appear_only_when_asked_for(cpp):
    plain = json.dumps(analyze(cpp.kernel))
    assert "request-body" not in plain
    assert "journal line" not in plain
    process = only_process(cpp.kernel, include_contents=True)
    assert process["heaps"]["glibc"]["leaks"][0]["samples"] == ["GET /private/request-body"]
    (journal,) = (holder for holder in process["holders"] if "journal" in holder["name"])
    assert counts(journal["duplicates"]) == {"the same private journal line, again and again": cpp.truth["journal"]}


def test_a_core_that_ends_before_its_stack_says_nothing_of_leaks(workloads, tmp_path):
    whole = workloads.glibc_heap("linked", cores="both").kernel.read_bytes()
    (tmp_path / "cut").write_bytes(whole[: -64 * 1024])
    heap = only_process(tmp_path / "cut")["heaps"]["glibc"]
    assert (heap["used"]["count"], heap["unreachable"]) == (101_001, None)


@pytest.mark.parametrize("limit", [1000, 150_000])
def test_past_the_limit_only_this_pass_is_skipped(workloads, limit):
    core = workloads.glibc_heap("linked", cores="both").kernel
    report = json.loads(run_cli("analyze", core, "--graph-limit", limit, "--json").stdout)
    (process,) = report["processes"]
    assert (process["holders"], process["heaps"]["glibc"]["unreachable"]) == (None, None)
    assert process["heaps"]["glibc"]["used"]["count"] == 101_001
    assert any("--graph-limit" in text for text in report["source"]["warnings"])


@pytest.mark.parametrize(
    ("mangled", "name"),
    [
        ("7HasList", "HasList"),
        ("N3app7journalB5cxx11E", "app::journal"),
        ("St9exception", "std::exception"),
        ("NSt6thread11_State_implINS_8_InvokerEEE", "std::thread::_State_impl<…>"),
        ("N12_GLOBAL__N_14poolE", "(anonymous)::pool"),
        ("Z4mainE5table", "main::table"),
        ("99short", None),
        ("", None),
    ],
)
def test_class_names(mangled, name):
    assert class_name(mangled) == name
