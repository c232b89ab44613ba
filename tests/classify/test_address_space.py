import pytest

from tests.support.reports import analyze, finding, warning_ids

MIB = 1 << 20


@pytest.mark.parametrize("view", ["kernel", "proc"])
def test_huge_reservation_is_harmless(workloads, view):
    report = analyze(getattr(workloads.capture(workloads.build("awkward.c"), "reserve"), view))
    found = finding(report, "harmless-reservation")
    assert (found["severity"], found["bytes"]) == ("info", 65536 * MIB)
    assert not warning_ids(report)


def test_control_flow_guard_bitmap_is_harmless(corpus):
    report = analyze(corpus / "minidump/breakpad-tiny-exe-with-cet-xsave.dmp")
    assert [each["id"] for each in report["findings"]] == ["harmless-reservation"]


@pytest.mark.parametrize("view", ["kernel", "proc"])
def test_32_bit_space_full_of_holes(workloads, view):
    program = workloads.build("awkward.c", "-static", "-w", compiler="i686-linux-gnu-gcc")
    report = analyze(getattr(workloads.capture(program, "holes"), view))
    assert warning_ids(report) == ["address-space-fragmentation"]
    assert not finding(report, "harmless-reservation")
    free = report["processes"][0]["free_address_space"]
    assert 8 * MIB <= free["largest"] <= 32 * MIB
    assert free["bytes"] > 1900 * MIB
    assert not warning_ids(analyze(getattr(workloads.capture(program, "nothing"), view)))
