"""Cores of our own workloads, against /proc and the binutils."""

import bz2
import gzip
import lzma
import re
import shutil
import struct
import subprocess

import pytest

import dumpscope
from tests.support.reports import analyze, finding, only_process
from tests.support.tools import need_program

MIB = 1 << 20


@pytest.fixture(scope="module")
def pages(workloads):
    return workloads.glibc_heap("pages", cores="both")


def region_named(process, run, name):
    return next(each for each in process["regions"] if int(each["start"], 16) == run.truth["regions"][name]["start"])


def test_kernel_core_has_the_mappings_of_proc(pages):
    def listed(process):
        return [(each["start"], each["size"], each["perms"][:3]) for each in process["regions"]]

    core, proc = only_process(pages.kernel), only_process(pages.proc)
    assert listed(core) == listed(proc)
    assert [(each["path"], each["base"]) for each in core["modules"]] == [
        (m["path"], m["base"]) for m in proc["modules"]
    ]
    assert (core["pid"], core["name"], core["arch"]) == (pages.truth["pid"], "glibc_heap", proc["arch"])
    assert core["totals"]["pss"] is core["totals"]["resident"] is None


@pytest.mark.parametrize("core", ["kernel", "gcore"])
def test_core_gives_the_kinds_that_proc_names(pages, core):
    kinds = {each["start"]: each["kind"] for each in only_process(getattr(pages, core))["regions"]}
    expected = {"[heap]": "heap", "[stack]": "stack", "[vdso]": "kernel", "/dev/zero (deleted)": "shared"}
    for region in only_process(pages.proc)["regions"]:
        if region["path"] in expected:
            assert kinds[region["start"]] == region["kind"] == expected[region["path"]]
        elif region["path"] and region["perms"] == "r-xp":
            assert kinds[region["start"]] == "image-code"


def test_build_ids_match_readelf(pages):
    for module in only_process(pages.kernel)["modules"]:
        notes = subprocess.check_output([need_program("readelf"), "-n", module["path"]], text=True)
        assert module["id"] == re.search(r"Build ID: (\w+)", notes)[1]


def test_holes_tell_touched_pages_from_untouched(pages):
    process = only_process(pages.kernel)
    expected = {"written": MIB, "written_zeros": MIB, "half_written": MIB // 2, "untouched": 0, "dontneed": 0}
    assert {name: region_named(process, pages, name)["touched"] for name in expected} == expected
    assert process["ledger"]["basis"] == "touched"
    assert region_named(process, pages, "written_then_prot_none")["captured"] == 0


@pytest.mark.parametrize("holes", ["never", "always"])
def test_copy_with_other_holes_has_no_touched_and_the_same_captured(pages, tmp_path, holes):
    subprocess.run(["cp", "--reflink=never", f"--sparse={holes}", pages.kernel, tmp_path / "copy"], check=True)
    totals = only_process(tmp_path / "copy")["totals"]
    assert totals["touched"] is None
    assert totals["captured"] == only_process(pages.kernel)["totals"]["captured"]


@pytest.mark.parametrize("tool", ["zstd", "lz4", "xz", "gzip", "bzip2"])
def test_compressed_core_reads_as_the_plain_one(pages, tmp_path, tool):
    with (tmp_path / "packed").open("wb") as packed:
        subprocess.run([need_program(tool), "-1", "-c", pages.gcore], stdout=packed, check=True)
    assert only_process(tmp_path / "packed") == only_process(pages.gcore)


@pytest.mark.parametrize("codec", [gzip, lzma])
def test_compressed_core_that_breaks_off_gives_what_came_before(pages, tmp_path, codec):
    packed = codec.compress(pages.kernel.read_bytes())
    (tmp_path / "cut").write_bytes(packed[: len(packed) * 2 // 3])
    report = analyze(tmp_path / "cut")
    assert "cut short" in report["source"]["warnings"][0]
    assert report["processes"][0]["pid"] == pages.truth["pid"]


def test_compressed_junk_is_refused_by_its_first_bytes(tmp_path):
    (tmp_path / "bomb").write_bytes(bz2.compress(b"\1" * (8 * MIB)) * 10_000)
    with pytest.raises(dumpscope.DumpscopeError, match="not recognized"):
        dumpscope.analyze(tmp_path / "bomb")


def test_truncated_core_says_how_much_is_missing(pages, tmp_path):
    content = pages.kernel.read_bytes()
    (tmp_path / "cut").write_bytes(content[: -2 * MIB])
    report = analyze(tmp_path / "cut")
    assert f"{2 * MIB:,} bytes" in report["source"]["warnings"][0]
    assert len(report["processes"][0]["regions"]) == len(only_process(pages.kernel)["regions"])


@pytest.mark.parametrize("core", ["kernel", "gcore"])
def test_smaps_adds_residency(pages, core):
    process = only_process(getattr(pages, core), smaps=pages.proc / "smaps")
    assert process["ledger"]["basis"] == "resident"
    assert process["totals"]["pss"] == only_process(pages.proc)["totals"]["pss"]
    assert region_named(process, pages, "half_written")["resident"] == MIB // 2


def test_smaps_of_another_process_is_refused(pages, workloads):
    with pytest.raises(dumpscope.DumpscopeError, match="not those of the core"):
        dumpscope.analyze(pages.kernel, smaps=workloads.glibc_heap("compact", cores="none").proc / "smaps")


def test_fault_is_a_crash_and_a_live_dump_is_not(pages, workloads):
    run = workloads.glibc_heap("segv")
    report = analyze(run.kernel)
    crash = report["processes"][0]["crash"]
    assert (crash["reason"], crash["address"], crash["thread"]) == ("SIGSEGV", "0x10", run.truth["pid"])
    assert (report["findings"][0]["id"], report["findings"][0]["severity"]) == ("crash", "critical")
    assert only_process(pages.gcore)["crash"] is None
    assert finding(analyze(pages.kernel), "crash")["severity"] == "info"  # capture.sh sent the signal
    assert finding(analyze(workloads.glibc_heap("double-free").kernel), "crash")["severity"] == "critical"


def test_many_mappings(workloads, tmp_path):
    run = workloads.glibc_heap("maps")
    count = len((run.proc / "maps").read_text().splitlines())
    assert count > 60_000
    assert len(dumpscope.analyze(run.kernel).processes[0].regions) == count

    # Real PN_XNUM needs a raised vm.max_map_count. This makes the same header, and the section that it points to.
    extended = shutil.copy(run.kernel, tmp_path / "extended")
    with open(extended, "r+b") as file:
        header = bytearray(file.read(64))
        end = file.seek(0, 2)
        file.write(struct.pack("<44xI16x", struct.unpack_from("<H", header, 56)[0]))
        struct.pack_into("<Q", header, 40, end)
        struct.pack_into("<HHH", header, 56, 0xFFFF, 64, 1)
        file.seek(0)
        file.write(header)
    assert len(dumpscope.analyze(extended).processes[0].regions) == count
