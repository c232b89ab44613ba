"""Snapshots of process trees, against the /proc files inside them and what the workload measured."""

import re
import shutil
import statistics
import sys
import zipfile

import pytest
from playwright.sync_api import expect

import dumpscope
from tests.support.browser import watched_page
from tests.support.reports import analyze, assert_sums, compare, finding, published_schema, warning_ids
from tests.support.tools import need_module, run_cli
from tests.support.workloads import WORKLOADS, stopped


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("families"), {}

    def family(*flags, script="forked_workers.py"):
        if (script, flags) not in made:
            path = folder / f"{len(made)}.snapshot"
            with stopped(sys.executable, WORKLOADS / "python" / script, *flags) as (pid, truth):
                run_cli("snapshot", pid, "--tree", "-o", path, check=True)
            made[script, flags] = path, truth
        return made[script, flags]

    return family


def saved_sums(path, *keys):
    """By pid."""
    with zipfile.ZipFile(path) as archive:
        texts = {
            int(name.split("/")[0]): archive.read(name).decode()
            for name in archive.namelist()
            if name.endswith("/smaps")
        }
    return {
        pid: 1024 * sum(map(int, re.findall(rf"(?m)^(?:{'|'.join(keys)}): +(\d+)", text)))
        for pid, text in texts.items()
    }


def test_group_figures_are_the_sums_of_the_saved_smaps(families):
    path, truth = families("40")
    report = analyze(path)
    published_schema("report").validate(report)
    group, unique = report["group"], saved_sums(path, "Private_Clean", "Private_Dirty")
    assert [each["pid"] for each in report["processes"]] == [truth["pid"], *truth["workers"]]
    assert group["resident"] == sum(saved_sums(path, "Rss").values())
    assert group["pss"] == group["ledger"]["bytes"] == sum(saved_sums(path, "Pss").values())
    assert group["unique"] == sum(unique.values())
    assert group["per_extra_process"] == statistics.median(unique[pid] for pid in truth["workers"])
    assert 0 < group["more_workers_that_fit"] * group["per_extra_process"] < report["machine"]["memory"]
    assert_sums(group["ledger"])


def test_workers_that_read_the_dataset_copy_it(families):
    path, truth = families("40")
    report = analyze(path)
    assert warning_ids(report) == ["fork-copy-on-write"]
    dirty = sum(truth["family"][str(pid)]["Private_Dirty"] for pid in truth["workers"])
    assert report["findings"][0]["bytes"] == pytest.approx(dirty, rel=0.03)


@pytest.mark.parametrize("flags", [["--idle"], ["--remedy", "packed"]])
def test_workers_that_share_get_no_warning(families, flags):
    report = analyze(families("40", *flags)[0])
    assert not warning_ids(report)
    assert finding(report, "rss-overcount")["bytes"] == report["group"]["resident"] - report["group"]["pss"]


def test_what_workers_allocate_for_themselves_is_no_copy(families):
    assert not warning_ids(analyze(families("40", "--idle", "--own-mib", "60")[0]))


def test_two_groups_compare(families):
    (idle, _), (busy, _) = families("40", "--idle"), families("40")
    diff = compare(idle, busy)
    assert diff["group"]["ledger"]["delta"] == analyze(busy)["group"]["pss"] - analyze(idle)["group"]["pss"]
    assert diff["group"]["ledger"]["children"][0]["id"].startswith("workers:")
    assert [each["only_in"] for each in diff["processes"]] == [None] * 5
    assert [each["id"] for each in diff["findings_appeared"]] == ["fork-copy-on-write"]


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "gztar"])
def test_copied_proc_folders_read_as_the_snapshot(families, tmp_path, kind):
    path, _ = families("40")
    with zipfile.ZipFile(path) as archive:
        archive.extractall(
            tmp_path / "copy/proc", [name for name in archive.namelist() if "." not in name and "-" not in name]
        )
    copy = tmp_path / "copy" if kind == "folder" else shutil.make_archive(tmp_path / "packed", kind, tmp_path / "copy")
    ours, theirs = analyze(copy)["group"], analyze(path)["group"]
    assert ours | {"more_workers_that_fit": None} == theirs | {"more_workers_that_fit": None}


def test_cut_snapshot_is_refused(families, tmp_path):
    (tmp_path / "cut").write_bytes(families("40")[0].read_bytes()[:-200])
    with pytest.raises(dumpscope.DumpscopeError, match="cut short"):
        dumpscope.analyze(tmp_path / "cut")


def test_page_leads_into_each_process(browser, families, tmp_path):
    (tmp_path / "page.html").write_text(dumpscope.analyze(families("40")[0]).to_html(), "utf-8")
    with watched_page(browser) as page:
        page.goto((tmp_path / "page.html").as_uri())
        expect(page.locator("#group .treemap .slice", has_text="Shared, counted once")).to_be_visible()
        page.locator("#group a[href='#process-2']").click()
        expect(page.locator("#process-2 .pager")).to_contain_text("Regions 1 to")


@pytest.mark.slow
def test_pytorch_data_loader(families):
    need_module("torch")
    report = analyze(families(script="data_loader.py")[0])
    assert report["findings"][0]["id"] == "fork-copy-on-write"
    assert report["group"]["workers"] == 3
