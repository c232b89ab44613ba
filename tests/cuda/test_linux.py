import random
import re
import shutil
import struct
import subprocess
from collections import Counter

import pytest

from dumpscope.passes.cuda import scan
from tests.support.reports import analyze, finding, ledger_node, only_process, warning_ids
from tests.support.tools import need_program
from tests.support.workloads import WORKLOADS


def run_with(workloads, *arguments, **options):
    return workloads.capture(workloads.build("cuda/copy_code.c"), *arguments, **options)


def fatbin_section_size(library):
    listing = subprocess.check_output([need_program("readelf"), "-SW", library], text=True)
    return int(re.search(r"\.nv_fatbin +PROGBITS +\w+ \w+ (\w+)", listing)[1], 16)


@pytest.mark.parametrize("cuda", ["11", "12", "13"])
def test_inventory_agrees_with_cuobjdump(workloads, nvidia, tmp_path, cuda):
    library = shutil.copy(nvidia.file(cuda, "libnvjpeg.so*"), tmp_path)
    run, whole = run_with(workloads, 0, library), run_with(workloads, 0, library, coredump_filter="0x37")
    expected, size = nvidia.listing(library), fatbin_section_size(library)
    (tmp_path / "binaries").mkdir()
    shutil.move(library, tmp_path / "binaries")

    (from_file,) = only_process(run.kernel, binaries=tmp_path / "binaries")["cuda"]["fatbins"]
    assert (from_file["entries"], from_file["bytes"], from_file["section"]) == (expected, size, ".nv_fatbin")
    assert from_file["cubin_bytes"] + from_file["ptx_bytes"] == pytest.approx(size, rel=0.001)

    process = only_process(whole.kernel)
    assert process["cuda"]["fatbins"][0]["architectures"] == from_file["architectures"]
    assert process["cuda"]["dirty_code_bytes"] == 0
    assert '"sm_80"' in str(process["ledger"]).replace("'", '"')

    (from_wrappers,) = only_process(run.kernel)["cuda"]["fatbins"]
    assert from_wrappers["bytes"] is from_wrappers["architectures"] is None
    assert 0 < from_wrappers["at_least_bytes"] < size


@pytest.mark.parametrize("cuda", ["11", "13"])
def test_cubins_in_the_heap_are_measured_exactly(workloads, nvidia, tmp_path, cuda):
    nvidia.cuobjdump("-xelf", "all", nvidia.file(cuda, "libnvjpeg.so*"), cwd=tmp_path)
    cubins = sorted(tmp_path.glob("*.sm_[78]?.cubin"))
    run = run_with(workloads, 40, *cubins)
    report = analyze(run.kernel)
    (process,) = report["processes"]
    copies = (cubins[index % len(cubins)] for index in range(run.truth["copies"]))
    expected = sum((Counter({path.suffixes[-2][1:]: path.stat().st_size}) for path in copies), Counter())
    assert process["cuda"]["dirty_architectures"] == expected
    assert warning_ids(report) == ["cuda-dirty-code"]
    assert finding(report, "cuda-dirty-code")["bytes"] == run.truth["copied_bytes"]
    assert ledger_node(process["ledger"], "heap", "glibc", "used", "gpu-code", "sm_80")
    assert any("nvjpeg::" in each["name"] for each in process["cuda"]["largest_kernels"])


@pytest.mark.parametrize("cuda", ["12", "13"])
def test_compressed_fatbins_in_the_heap_give_their_kernels(workloads, nvidia, tmp_path, cuda):
    section = ["-O", "binary", "--only-section=.nv_fatbin", nvidia.file(cuda, "libnvjpeg.so*"), tmp_path / "fatbins"]
    subprocess.run([need_program("objcopy"), *section], check=True)
    run = run_with(workloads, 1, tmp_path / "fatbins")
    summary = only_process(run.kernel)["cuda"]
    assert summary["dirty_code_bytes"] == pytest.approx(run.truth["copied_bytes"], rel=0.001)
    assert any("nvjpeg::" in each["name"] for each in summary["largest_kernels"])


def test_a_large_dump_s_quicker_scan_finds_the_same_code(workloads, nvidia, tmp_path, monkeypatch):
    nvidia.cuobjdump("-xelf", "all", nvidia.file("13", "libnvjpeg.so*"), cwd=tmp_path)
    run = run_with(workloads, 40, *sorted(tmp_path.glob("*.sm_80.cubin")))
    monkeypatch.setattr(scan, "is_compiling", lambda: True)
    assert only_process(run.kernel)["cuda"]["dirty_code_bytes"] == run.truth["copied_bytes"]


def test_planted_magic_numbers_give_nothing(workloads, tmp_path):
    generator = random.Random(1)
    plants = (
        struct.pack("<I", 0xBA55ED50),
        struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 0),
        struct.pack("<IHHQHHIQ", 0xBA55ED50, 1, 16, 1 << 40, 2, 0x101, 64, (1 << 40) - 64) + bytes(48),
        struct.pack("<IHHQHH", 0xBA55ED50, 1, 16, 256, 2, 0x101),
        b"\x7fELF\2\1\1\x33\7"
        + struct.pack("<7xHHI8xQQIHHHHHH", 2, 190, 1, 0, 64, 80, 64, 56, 0, 64, 4, 1)
        + bytes(64),
    )
    (tmp_path / "noise").write_bytes(b"".join(plant + generator.randbytes(400) for plant in plants * 2000))
    assert only_process(run_with(workloads, 8, tmp_path / "noise").kernel)["cuda"] is None


def test_blocks_of_kernel_names_are_a_separate_estimate(workloads, nvidia, tmp_path):
    (tmp_path / "names").write_bytes(b"".join(b".nv.info._Z6kernelILi%dEEvPf\0" % number for number in range(2000)))
    run = run_with(workloads, 4, nvidia.file("12", "libnvjpeg.so*"), tmp_path / "names")
    summary = only_process(run.kernel)["cuda"]
    assert summary["dirty_code_bytes"] == 0
    assert summary["kernel_name_bytes"] == pytest.approx(run.truth["copied_bytes"], rel=0.001)


def test_large_dirty_heap_in_smaps_is_a_suspicion(corpus):
    found = finding(analyze(corpus / "pasted/smaps-excerpt.txt"), "cuda-dirty-code")
    assert (found["severity"], found["bytes"], "--memory" in found["remedy"]) == ("info", None, True)


def test_driver_mappings_are_named(tmp_path):
    """The layout of public listings. No real driver has tested this."""
    rows = [
        ("200000000-200200000 ---p", "", "CUDA's reserved addresses"),
        ("200200000-200400000 rw-s", "/dev/nvidia0", "GPU memory and registers"),
        ("200400000-202400000 rw-s", "/dev/nvidiactl", "NVIDIA driver's buffers"),
        ("202400000-202600000 rw-s", "/dev/nvidia-uvm", "CUDA unified memory"),
        ("202600000-202800000 rw-s", "/dev/zero (deleted)", "CUDA pinned host memory"),
        ("202800000-300200000 ---p", "", "CUDA's reserved addresses"),
        ("7f0000000000-7f0000100000 rw-s", "/dev/zero (deleted)", "Shared anonymous mappings"),
        ("7f0000100000-7f0008100000 ---p", "", None),
    ]
    (tmp_path / "maps").write_text("".join(f"{place} 00000000 00:00 0 {path}\n" for place, path, _ in rows))
    report = analyze(tmp_path / "maps")
    assert [each["owner"] for each in report["processes"][0]["regions"]] == [owner for *_, owner in rows]
    assert [each["id"] for each in report["findings"]] == ["harmless-reservation"]


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["--no-compress", "--compress-mode=size", "--compress-mode=speed"])
def test_library_compiled_with_nvcc(workloads, nvidia, tmp_path, compression):
    targets = ["-gencode", "arch=compute_80,code=sm_80", "-gencode", "arch=compute_90a,code=[sm_90a,compute_90a]"]
    flags = ["-shared", "-Xcompiler", "-fPIC", compression, *targets, WORKLOADS / "cuda/kernels.cu"]
    subprocess.run([need_program("nvcc"), *flags, "-o", tmp_path / "kernels.so"], check=True)
    (fatbin,) = only_process(run_with(workloads, 0, tmp_path / "kernels.so").kernel)["cuda"]["fatbins"]
    assert fatbin["entries"] == nvidia.listing(tmp_path / "kernels.so")
    assert bool(fatbin["compressed_bytes"]) == (compression != "--no-compress")
