import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import watched_page
from tests.support.reports import published_schema
from tests.support.server import wait_until
from tests.support.tools import ROOT, need_module, run_cli, sample
from tests.support.workloads import child_pids


@pytest.fixture
def fleet(workloads, tmp_path):
    """Two runs of one crash, another crash, two fragmented heaps, a healthy process and a file that is no dump."""
    cores = [workloads.glibc_heap(*arguments).kernel for arguments in (["segv"], ["segv", 1], ["double-free"])]
    cores += [workloads.glibc_heap("fragmented", count).kernel for count in (1000, 256)]
    for number, core in enumerate(cores):
        (tmp_path / f"dumps/host-{number}").mkdir(parents=True)
        os.link(core, tmp_path / f"dumps/host-{number}/core")
    shutil.copytree(workloads.glibc_heap("compact").proc, tmp_path / "dumps/1234")
    (tmp_path / "dumps/<b>junk").write_bytes(bytes(range(256)))
    return tmp_path


def triage(folder, *flags):
    result = run_cli("triage", "dumps", "--json", *flags, cwd=folder, check=True)
    assert "Traceback" not in result.stderr
    index = json.loads(result.stdout)
    published_schema("triage").validate(index)
    return index, result.stderr


def assert_grouped(index):
    counts = [(group["finding"], group["count"]) for group in index["groups"]]
    assert counts == [("glibc-fragmentation", 2), ("crash", 2), ("crash", 1), (None, 1)]
    assert index["groups"][0]["bytes"] == pytest.approx(1256 * 100_000, rel=0.02)
    assert [os.path.basename(each["path"]) for each in index["failed"]] == ["<b>junk"]


def test_groups_and_second_run(fleet, browser):
    index, _ = triage(fleet, "--html")
    assert_grouped(index)
    pages = {path: path.stat().st_mtime_ns for path in (fleet / "dumpscope-triage").glob("*-*.html")}
    assert len(pages) == 6
    again, errors = triage(fleet)
    assert (again, "6 already done" in errors) == (index, True)
    assert pages == {path: path.stat().st_mtime_ns for path in pages}
    os.utime(fleet / "dumps/1234/smaps")
    assert "5 already done" in triage(fleet)[1]

    with watched_page(browser) as page:
        page.goto((fleet / "dumps.html").as_uri())
        expect(page.locator("h1")).to_contain_text("3 causes explain 5 of 6 dumps")
        expect(page.locator("#failed")).to_contain_text("<b>junk")
        page.locator(".cause summary").first.click()
        page.locator(".cause a").first.click()
        expect(page.locator(".treemap .slice").first).to_be_visible(timeout=30_000)  # a busy machine


def start(folder):
    (folder / "dumps").mkdir()
    for name in ("leak-after.core", "crash.core"):
        shutil.copy(sample(name), folder / "dumps" / str(len(os.listdir(folder / "dumps"))))
    command = [sys.executable, "-m", "dumpscope", "triage", "dumps", "--jobs", "1", "--json"]
    return subprocess.Popen(command, cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)}, stdout=subprocess.PIPE)


def test_dead_worker_costs_one_dump(tmp_path):
    with start(tmp_path) as running:
        os.kill(wait_until(lambda: child_pids(running.pid))[0], signal.SIGKILL)
        index = json.load(running.stdout)
    assert [group["finding"] for group in index["groups"]] == ["crash"]
    assert "killed" in index["failed"][0]["error"]


def test_interrupt_leaves_no_worker_and_no_partial_file(tmp_path):
    with start(tmp_path) as running:
        (child,) = wait_until(lambda: child_pids(running.pid))
        running.send_signal(signal.SIGINT)
    assert running.returncode == 130
    assert not os.path.exists(f"/proc/{child}")
    assert os.listdir(tmp_path / "dumpscope-triage") == ["plotly.min.js"]


def test_dask_cluster_gives_the_same_groups(fleet):
    need_module("distributed")
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        assert_grouped(triage(fleet, "--scheduler", cluster.scheduler_address)[0])


def test_whole_copy_of_a_proc_folder_is_one_input(workloads, tmp_path):
    copy = tmp_path / "dumps/1234"
    for folder in (copy, copy / "task/1234"):
        shutil.copytree(workloads.glibc_heap("compact").proc, folder)
        (folder / "environ").write_text("A=1")
        (folder / "exe").symlink_to(tmp_path / "gone")
    (tmp_path / "dumps/meminfo").write_text("MemTotal: 1024 kB\n")
    shutil.copy(sample("crash.core"), copy / "core")
    index, _ = triage(tmp_path, "--jobs", "1")
    assert sorted(dump["path"] for group in index["groups"] for dump in group["dumps"]) == [str(copy), f"{copy}/core"]
    assert index["failed"] == []
