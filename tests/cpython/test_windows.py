import json
import re
import subprocess

import pytest

from tests.cpython.interpreters import QUICK, types_of
from tests.support.reports import analyze
from tests.support.tools import TOOLS, need_path, need_program
from tests.support.workloads import WORKLOADS


def figure(stats, label):
    return int(re.search(rf"# {label} *= *([\d,]+)", stats)[1].replace(",", ""))


@pytest.mark.slow
@pytest.mark.parametrize("version", QUICK)
def test_a_full_minidump_is_read_like_a_core(tmp_path, version):
    need_program("wine")
    python = need_path(TOOLS / f"python-win-{version}" / "python.exe")
    command = ["bash", WORKLOADS / "windows/wine.sh", python, "-B", WORKLOADS / "python/windows_heap.py", "full.dmp"]
    # Under Wine, Python starts only if all three of its standard streams are pipes.
    run = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True, check=True)
    truth, report = json.loads(run.stdout), analyze(tmp_path / "full.dmp")
    (process,) = report["processes"]

    heap, types = process["heaps"]["cpython"], types_of(process)
    assert heap["version"] == truth["python"]
    assert heap["arenas"] == figure(run.stderr, "arenas allocated current")
    assert heap["used"]["bytes"] == pytest.approx(figure(run.stderr, "bytes in allocated blocks"), abs=2000)
    assert types["Session"]["count"] == truth["sessions"]
    assert types["bytearray"]["bytes"] == pytest.approx(truth["sessions"] * truth["payload"], rel=0.02)
    assert report["findings"][0]["id"] == "pymalloc-pinned-arenas"
    assert process["holders"][0]["path"][-1] == "SESSION_CACHE"
    threads = {thread["id"]: thread for thread in process["threads"]}
    assert [frame["function"] for frame in threads[truth["main"]]["python_frames"]] == ["dump", "<module>"]
    assert threads[truth["waiter"]]["python_frames"][0]["function"] == "wait_for_ever"
    assert [thread["id"] for thread in process["threads"] if thread["holds_gil"]] == [truth["main"]]
