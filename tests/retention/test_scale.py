"""What a heap of many millions of objects goes through, on a small one."""

import json
import mmap
import resource
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dumpscope
from dumpscope import opened
from dumpscope.heap import groups, joining
from dumpscope.render import html
from dumpscope.runtimes.cpython import reader, running, slots
from dumpscope.support import columns, compiled, parallel, ranges
from tests.support.tools import ROOT, run_cli, sample


@given(st.lists(st.integers(0, 9), max_size=12), st.integers(1, 15))
def test_positions_in_steps_are_the_same_positions(counts, step):
    count = np.array(counts, np.int64)
    parts = [list(zip(*part, strict=True)) for part in ranges.positions_in_steps(count, step)]
    assert all(len(part) <= step for part in parts)
    assert [each for part in parts for each in part] == list(zip(*ranges.positions(count), strict=True))


def test_files_and_small_steps_give_the_same_report(workloads, monkeypatch):
    core = workloads.python("shapes_of_holders.py").kernel
    expected = json.loads(dumpscope.analyze(core).to_json())
    monkeypatch.setattr(columns, "IN_A_FILE_FROM", 4096)
    monkeypatch.setattr(parallel, "ROWS_PER_STEP", 9000)
    monkeypatch.setattr(reader, "positions_in_steps", partial(ranges.positions_in_steps, step=999))
    monkeypatch.setattr(slots, "WORDS_PER_STEP", 999)
    assert json.loads(dumpscope.analyze(core).to_json()) == expected


def test_work_on_other_threads_gives_the_same_report(workloads, monkeypatch):
    core = workloads.python("shapes_of_holders.py").kernel
    expected = json.loads(dumpscope.analyze(core).to_json())
    monkeypatch.setattr(opened, "LARGE_DUMP", 0)
    monkeypatch.setattr(compiled, "COMPILE_ABOVE_STEPS", 0)
    assert json.loads(dumpscope.analyze(core).to_json()) == expected


@pytest.mark.parametrize("flags", [[], ["--html", "-"], ["--json", "-"]])
def test_loading_the_output_s_code_early_changes_no_output(flags):
    def output(large):
        code = f"from dumpscope import cli, opened; opened.LARGE_DUMP = {large}; cli.main()"
        command = [sys.executable, "-c", code, "analyze", sample("leak-after.core"), *flags]
        return subprocess.check_output(command, cwd=ROOT)

    assert output(0) == output(1 << 60) != b""


def test_the_usual_templates_exist():
    html.load_usual_templates()  # an error on the other thread would pass unseen
    assert "sections/holders.html" in [name for _, name in html._environment().cache]


def test_more_groups_or_roots_than_there_was_room_for_give_the_same_report(workloads, monkeypatch):
    core = workloads.python("shapes_of_holders.py").kernel
    expected = json.loads(dumpscope.analyze(core).to_json())
    monkeypatch.setattr(groups, "FEW_GROUPS", 30)
    monkeypatch.setattr(joining, "USUAL_ROOTS", 0)
    assert json.loads(dumpscope.analyze(core).to_json()) == expected


@pytest.mark.parametrize(
    ("module", "name", "subject"),
    [(running, "find_types", "Python heap"), (opened, "read_cuda", "GPU code"), (opened, "read_holders", "leaks")],
)
def test_work_that_fails_beside_or_after_the_holders_does_not_cost_them(workloads, monkeypatch, module, name, subject):
    core = workloads.python("shapes_of_holders.py").kernel
    monkeypatch.delenv("DUMPSCOPE_DEBUG", raising=False)
    monkeypatch.setattr(opened, "LARGE_DUMP", 0)
    monkeypatch.setattr(module, name, lambda *_: 1 // 0)
    report = json.loads(dumpscope.analyze(core).to_json())
    warning = f"The {subject} could not be read (ZeroDivisionError)"
    assert sum(text.startswith(warning) for text in report["source"]["warnings"]) == 1
    assert report["processes"][0]["holders"]


def test_a_long_column_is_in_a_file_unless_the_disk_is_nearly_full(monkeypatch):
    def is_in_a_file():
        base = columns.column(columns.IN_A_FILE_FROM, np.uint8).base
        return isinstance(getattr(base, "obj", base), mmap.mmap)

    usage = shutil.disk_usage(".")
    for free, expected in ((1 << 40, True), (columns.DISK_RESERVE, False)):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: usage._replace(free=free))
        assert is_in_a_file() == expected


@pytest.mark.slow
def test_ten_million_objects_fit_under_a_small_cap_on_private_memory(workloads):
    run, cap = workloads.python("many_objects.py", 10_000_000), 700 << 20
    result = run_cli(
        "analyze", run.kernel, "--json", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    )
    holder = json.loads(result.stdout)["processes"][0]["holders"][0]
    assert (holder["variable"], holder["items"]["count"]) == ("RECORDS", run.truth["records"])


def test_verbose_logs_each_pass_and_what_it_rejected():
    quiet, verbose = (run_cli("analyze", sample("leak-before.core"), *flag) for flag in ([], ["--verbose"]))
    assert (quiet.stderr, quiet.stdout) == ("", verbose.stdout)
    assert "malloc heap: read in" in verbose.stderr and ".NET heap: nothing found in" in verbose.stderr
    assert "0 pools rejected" in verbose.stderr


def test_no_thread_starts_where_memory_is_nearly_used_up(workloads):
    """One that failed as it started would be waited for without end."""
    core = workloads.glibc_heap("linked", 1_000_000).kernel
    expected = json.loads(run_cli("analyze", core, "--json").stdout)  # which also compiles the loops
    code = "import threading; threading.Thread.start = None; from dumpscope.cli import main; main()"
    limit = partial(resource.setrlimit, resource.RLIMIT_DATA, [parallel.ROOM_FOR_THREADS] * 2)
    output = subprocess.check_output(
        [sys.executable, "-c", code, "analyze", core, "--json"], preexec_fn=limit, cwd=ROOT
    )
    assert json.loads(output) == expected
