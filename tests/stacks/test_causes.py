"""Each cause, on a real core."""

import json
import os
import subprocess

import pytest

import dumpscope
from tests.stacks.helpers import Crashed, crash_in
from tests.support.tools import need_program

CAUSES = {
    "null_pointer": "null-pointer",
    "wild_pointer": "wild-pointer",
    "read_only": "read-only-write",
    "guard_page": "protected-memory",
    "null_call": "bad-jump",
    "data_call": "bad-jump",
    "freed_call": "use-after-free",
    "truncated_file": "mapped-file-error",
    "divide": "division-by-zero",
    "trap": "illegal-instruction",
    "breakpoint": "breakpoint",
    "checked_copy": "buffer-overflow",
    "plain_abort": "abort",
    "assertion": "assertion",
    "double_free": "double-free",
    "bad_free": "malloc-abort",
    "huge_frame": "stack-overflow",
    "smash": "stack-smashing",
}


@pytest.mark.parametrize(("scenario", "cause"), CAUSES.items())
def test_cause_and_function_are_named(workloads, scenario, cause):
    crashed = Crashed(crash_in(workloads, scenario))
    assert crashed.crash["cause"] == cause
    assert crashed.crash["signature"] == f"{cause}: {scenario}" + ("" if scenario == "smash" else " < main")
    assert f" in `{scenario}` (crashes.c:" in crashed.finding["title"]
    assert crashed.report["findings"][0] == crashed.finding


@pytest.mark.parametrize(("scenario", "cause"), [*CAUSES.items()][:-1])
def test_cause_needs_no_binaries(workloads, another_machine, scenario, cause):
    assert Crashed(crash_in(workloads, scenario)).crash["cause"] == cause


def test_double_free_workload(workloads):
    crashed = Crashed(workloads.glibc_heap("double-free").kernel)
    assert crashed.crash["message"] == "double free or corruption (!prev)"
    assert crashed.finding["title"].startswith("A double free in `main`")


def test_pointer_read_from_a_freed_block(workloads):
    crashed = Crashed(crash_in(workloads, "dangling"))
    assert crashed.crash["signature"] == "use-after-free: follow < dangling < main"
    assert f"read from {crashed.crash['freed']}" in crashed.finding["evidence"][-1]


@pytest.mark.parametrize(("scenario", "cause"), [("read_only", "read-only-write"), ("recursion", "stack-overflow")])
def test_core_that_gdb_wrote_at_the_fault(workloads, tmp_path, scenario, cause):
    program = workloads.build("crashes.c", "-w", "-fno-stack-protector")
    gdb = [need_program("gdb"), "-nx", "-batch", "-ex", "run", "-ex", "gcore gdb.core", "--args", program, scenario]
    one_writer = ["flock", "/tmp/dumpscope-writer.lock", "timeout", "60", "prlimit", f"--fsize={1 << 30}"]
    subprocess.run([*one_writer, *gdb], cwd=tmp_path, env={"PATH": os.defpath}, capture_output=True, check=True)
    crashed = Crashed(tmp_path / "gdb.core")
    assert crashed.crash["cause"] == cause
    assert "main" in crashed.functions


def test_canary(workloads):
    crashed = Crashed(crash_in(workloads, "smash", "-fstack-protector-all"))
    assert (crashed.crash["cause"], crashed.crash["message"]) == ("stack-smashing", "stack smashing detected")
    assert crashed.functions[crashed.crash["frame"]] == "smash"


def test_text_of_an_assertion_stays_out(workloads):
    core = crash_in(workloads, "assertion")
    assert "SECRET" in (core.parent / "output.txt").read_text()
    text = dumpscope.analyze(core).to_json()
    assert "SECRET" not in text
    assert "invalid pointer" not in text


@pytest.mark.parametrize(
    ("scenario", "cause", "exception"),
    [("memory", "out-of-memory", "std::bad_alloc"), ("error", "uncaught-exception", "shop::Missing")],
)
def test_uncaught_exception(workloads, scenario, cause, exception):
    crashed = Crashed(workloads.capture(workloads.build("throws.cpp", compiler="g++"), scenario).kernel)
    assert (crashed.crash["cause"], crashed.crash["exception"]) == (cause, exception)
    assert crashed.functions[crashed.crash["frame"]].startswith("shop::Cart<int>::fill(std::")
    assert ("memory findings" in crashed.finding["remedy"]) == (cause == "out-of-memory")
    assert "SECRET" not in json.dumps(crashed.report)


def test_exception_that_was_caught_is_not_blamed(workloads):
    run = workloads.capture(workloads.build("throws.cpp", compiler="g++"), "handled")
    assert Crashed(run.kernel).crash["cause"] == "abort"


@pytest.mark.parametrize(
    ("scenario", "outer"), [("recursion", "main"), ("thread_recursion", "recurse"), ("handled_overflow", "main")]
)
def test_overflow_is_folded_and_reaches_the_outer_frames(workloads, scenario, outer):
    crashed = Crashed(crash_in(workloads, scenario))
    assert crashed.crash["signature"] == "stack-overflow: ping, pong"
    (recursion,) = [frame["recursion"] for frame in crashed.frames if frame["recursion"]]
    assert recursion["frames"] == 2
    assert recursion["times"] > 10_000
    assert len(crashed.frames) < 20
    assert outer in crashed.functions
    assert crashed.thread["stack_end"] == "complete"


def test_irregular_recursion_ends_at_the_limit_with_a_stable_signature(workloads):
    crashed = Crashed(crash_in(workloads, "irregular"))
    assert (crashed.crash["signature"], crashed.thread["stack_end"]) == ("stack-overflow: branch, twig", "limit")


def test_fault_is_found_under_a_handler_that_raises_it_again(workloads):
    crashed = Crashed(crash_in(workloads, "handled"))
    assert (crashed.crash["address"], crashed.crash["access"]) == ("0x10", "write")
    assert crashed.crash["signature"] == "null-pointer: null_pointer < handled < main"


def test_signature_without_names_is_the_same_in_two_runs(workloads, another_machine):
    program = workloads.build("crashes.c", "-w", "-fno-stack-protector")
    first, second = (Crashed(workloads.capture(program, "double_free", run).kernel) for run in "12")
    assert first.crash["signature"].startswith("double-free: crashes+0x")
    assert first.crash["signature"] == second.crash["signature"]
