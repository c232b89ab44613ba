"""Real programs whose memory has a known shape over time."""

import resource
import signal
import stat
import subprocess

import pytest
from playwright.sync_api import expect

import dumpscope
from dumpscope.capture.watch import album
from tests.support.browser import watched_page
from tests.support.reports import analyze, compare, finding, warning_ids
from tests.support.tools import run_cli
from tests.watch.runs import MIB, report_in, shape, trend_of, wait_for_entry, watched, watching


@pytest.fixture(scope="module")
def leak(tmp_path_factory):
    """A scheduler kills it at 120 MiB."""
    folder = tmp_path_factory.mktemp("leak")
    with watching(folder, "--limit", "120MiB", "--html", "report.html", "--", *shape("leak", 8, 300)) as process:
        started = wait_for_entry(folder, lambda entry: entry["entry"] == "started")
        wait_for_entry(folder, lambda entry: entry.get("limit", {}).get("used", 0) >= 120 * MIB)
        subprocess.run(["kill", "-KILL", str(started["pid"])], check=True)
        errors = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGKILL
    return folder, report_in(folder), errors


def test_leak_that_is_killed_is_named(leak):
    _, report, errors = leak
    assert warning_ids(report) == ["oom-kill", "growing-holder"]
    assert "`sessions`" in report["findings"][0]["title"]
    assert "sessions keeps growing" in " ".join(errors.split())
    assert report["processes"][0]["totals"]["resident"] > 0.85 * 120 * MIB


def test_rate_is_that_of_the_timeline(leak):
    report = leak[1]
    overall = report["timeline"][-1]["bytes"] / report["timeline"][-1]["seconds"]
    assert overall / 2 < trend_of(report, "sessions")["per_second"] < 40 * MIB  # it adds 37.5 at most
    assert report["watch"]["trend"] == "growing"


def test_snapshots_are_few_and_private(leak):
    folder, report, _ = leak
    kept = sorted((folder / "kept").glob("*.snapshot"))
    assert len(kept) <= album.MAX_OF_FEW
    assert [path.name for path in kept] == [each["file"] for each in report["watch"]["snapshots"] if each["file"]]
    assert all(each["pause"] > 0 for each in report["watch"]["snapshots"])
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder / "kept").iterdir()} == {0o600}
    assert stat.S_IMODE((folder / "kept").stat().st_mode) == 0o700


def test_report_opens_again_and_holds_no_arguments(leak):
    folder, report, _ = leak
    assert analyze(folder / "report.json") == analyze(folder / "report.html") == report
    assert compare(folder / "report.json", folder / "report.json")["findings_appeared"] == []
    assert "shapes.py leak" not in (folder / "report.json").read_text()
    assert "sessions" in run_cli("inspect", folder / "kept", "sessions", "--close", check=True).stdout


def test_page_marks_the_limit_and_the_snapshots(browser, leak):
    folder, report, _ = leak
    with watched_page(browser) as page:
        page.goto((folder / "report.html").as_uri())
        expect(page.locator(".limit-line")).to_contain_text("120 MiB")
        expect(page.locator(".time-chart .shot")).to_have_count(len(report["watch"]["snapshots"]))
        expect(page.locator(".trends .growing")).to_contain_text("sessions")


@pytest.mark.parametrize("name", ["ramp", pytest.param("plateau", marks=pytest.mark.slow)])
def test_two_second_spike_is_caught_with_its_frame(tmp_path, name):
    report = watched(tmp_path, "--", *shape(name, 2, 160))
    assert report["processes"][0]["totals"]["resident"] >= 0.8 * int((tmp_path / "truth").read_text())
    assert "merge_shards()" in report["findings"][0]["title"]
    assert report["watch"]["holders"][0]["trend"] == report["watch"]["trend"] == "released"
    assert not warning_ids(report)


def test_bounded_cache_levels_off(tmp_path):
    report = watched(tmp_path, "--", *shape("cache", 4, 40))
    assert trend_of(report, "recent")["trend"] == report["watch"]["trend"] == "levels-off"
    assert trend_of(report, "recent")["bytes"] == pytest.approx(40 * MIB, rel=0.03)
    assert "levels off" in finding(report, "large-holder")["title"]
    assert not warning_ids(report)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["batches", "loaded"])
def test_healthy_program_gets_no_warning(tmp_path, name):
    report = watched(tmp_path, "--", *shape(name, 4, 100))
    assert not warning_ids(report)
    assert report["watch"]["seconds_left"] is None


@pytest.mark.slow
def test_leak_that_exits_has_its_time_left(tmp_path):
    report = watched(tmp_path, "--limit", "1G", "--", *shape("leak", 5, 100))
    assert warning_ids(report) == ["growing-holder"]
    assert report["watch"]["seconds_left"] == pytest.approx(9.2 * report["watch"]["seconds"], rel=0.3)


@pytest.mark.slow
def test_exit_is_not_mistaken_for_the_peak(tmp_path):
    report = watched(tmp_path, "--", *shape("small_leak", 2, 300))
    assert warning_ids(report) == ["growing-holder"]
    assert "`sessions`" in report["findings"][0]["title"]


@pytest.mark.slow
def test_address_space_limit_is_found(tmp_path):
    def limited():
        resource.setrlimit(resource.RLIMIT_AS, (200 * MIB, resource.RLIM_INFINITY))

    report = watched(tmp_path, "--", *shape("leak", 8, 400), status=1, preexec_fn=limited)
    assert (report["watch"]["limit"]["kind"], report["watch"]["limit"]["bytes"]) == ("address-space", 200 * MIB)
    assert "`sessions`" in finding(report, "memory-limit")["title"]


def test_running_process_is_watched_until_ctrl_c(tmp_path):
    with subprocess.Popen(list(map(str, shape("loaded", 60, 20))), env={"SLURM_MEM_PER_NODE": "900"}) as program:
        try:
            with watching(tmp_path, program.pid) as process:
                wait_for_entry(tmp_path, lambda entry: entry.get("snapshot", {}).get("bytes", 0) > 25 * MIB)
                process.send_signal(signal.SIGINT)
                assert "still running" in process.communicate()[0]
            assert (process.returncode, program.poll()) == (0, None)
        finally:
            program.kill()
    watch = report_in(tmp_path)["watch"]
    assert (watch["limit"]["kind"], watch["limit"]["bytes"]) == ("slurm", 900 * MIB)
    assert (watch["ending"]["how"], watch["reported"]["occasion"]) == ("detached", "end")


@pytest.mark.slow
def test_what_was_saved_is_analyzed_after_watch_is_killed(tmp_path):
    with watching(tmp_path, "--", *shape("leak", 10, 200)):
        wait_for_entry(tmp_path, lambda entry: entry.get("snapshot", {}).get("bytes", 0) > 80 * MIB)
    report = dumpscope.analyze(tmp_path / "kept")
    assert "`sessions` keeps growing" in report.findings[0].title
    assert "the recording stops there" in report.to_html()
