"""Holders summed over workers: gunicorn, a DataLoader, and forks that share a dataset."""

import sys
from types import SimpleNamespace

import pytest

from dumpscope.report.holders import Holder
from dumpscope.timeline.holders import is_being_torn_down
from tests.programs.runs import PYTHON
from tests.support.reports import analyze, assert_sums, warning_ids
from tests.support.tools import need_path, run_cli
from tests.support.workloads import WORKLOADS, stopped
from tests.watch.runs import MIB, watched

SERVE, TRAIN = WORKLOADS / "watch" / "serve.py", WORKLOADS / "watch" / "train.py"
FAMILY = """
import ctypes, json, os, signal
table = [bytes([index % 256]) * 100_000 for index in range(400)]
own, pids = [], []
for mebibytes in (10, 10, 40):
    if not (pid := os.fork()):
        ctypes.CDLL(None).prctl(1, 9, 0, 0, 0)
        own += [bytes([1]) * (1 << 20) for _ in range(mebibytes)]
        os.kill(os.getpid(), signal.SIGSTOP)
    pids.append(os.waitpid(pid, os.WUNTRACED)[0])
with open(os.environ["TRUTH"], "w") as truth:
    json.dump(pids, truth)
os.kill(os.getpid(), signal.SIGSTOP)
"""


def unexplained(node):
    return node["bytes"] if node["id"] == "unexplained" else sum(map(unexplained, node["children"]))


def test_shared_data_counts_once_and_the_workers_own_adds_up(tmp_path):
    with stopped(sys.executable, "-c", FAMILY) as (pid, workers):
        run_cli("snapshot", pid, "--tree", "--memory", "-o", tmp_path / "file", check=True)
    report = analyze(tmp_path / "file")
    own, table = report["group"]["holders"][:2]
    assert (own["name"], own["pids"], own["outliers"]) == ("own", workers, workers[2:])
    assert own["retained_bytes"] == pytest.approx(60 * MIB, rel=0.01)
    assert (table["name"], table["pids"], table["outliers"]) == ("table", [pid, *workers], [])
    assert table["retained_bytes"] == pytest.approx(40e6, rel=0.01)
    assert [each["inspect"] for each in report["findings"] if each["id"] == "large-holder"] == ["own", "table"]
    assert f"pid {workers[2]}" in " ".join(report["findings"][0]["evidence"])
    assert_sums(report["group"]["ledger"])
    assert unexplained(report["group"]["ledger"]) < 0.03 * report["group"]["pss"]


def served(folder, app, requests):
    with stopped(need_path(PYTHON), SERVE, app, requests, "--stop") as (_, truth):
        run_cli("snapshot", truth["master"], "--tree", "--memory", "-o", folder / "file", check=True)
    return analyze(folder / "file"), truth


@pytest.mark.slow
def test_gunicorn_leads_with_the_leak_of_all_its_workers(tmp_path):
    report, truth = served(tmp_path, "flask_lru_method:app", 1500)
    first, holder = report["findings"][0], report["group"]["holders"][0]
    assert (first["id"], first["bytes"]) == ("large-holder", holder["retained_bytes"])
    assert "PriceCalculator.total" in first["title"]
    assert holder["pids"] == truth["workers"]
    assert holder["retained_bytes"] == pytest.approx(1500 * 200 * (184 + 64 + 32 + 8), rel=0.1)  # dict, str, float
    assert "room for" not in str(report["findings"])
    assert unexplained(report["group"]["ledger"]) < 0.05 * report["group"]["pss"]


@pytest.mark.slow
def test_healthy_gunicorn_gets_no_warning(tmp_path):
    report, truth = served(tmp_path, "healthy_flask:app", 1500)
    assert (report["group"]["holders"][0]["pids"], warning_ids(report)) == (truth["workers"], [])


@pytest.mark.parametrize(
    ("later", "expected"),
    [([60, 60, 0], True), ([60, 60, 45], False), ([60, 60], False), ([60], True)],
    ids=["one has cleared its modules", "all are at work", "one is gone", "most are gone"],
)
def test_a_snapshot_is_of_an_exit_if_any_worker_has_lost_its_variables(later, expected):
    def workers(mebibytes):
        holders = ([Holder("CACHE", amount * MIB, variable="CACHE")] for amount in mebibytes)
        return SimpleNamespace(processes=[SimpleNamespace(pid=pid, holders=each) for pid, each in enumerate(holders)])

    assert is_being_torn_down(workers(later), workers([50, 50, 50])) == expected


@pytest.mark.slow
def test_watched_gunicorn_leads_with_the_leak(tmp_path):
    report = watched(tmp_path, "--", need_path(PYTHON), SERVE, "flask_lru_method:app", 4500)
    assert warning_ids(report) == ["growing-holder"]
    assert "PriceCalculator.total` keeps growing in 3 processes" in report["findings"][0]["title"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "ids", "name"),
    [("list", ["fork-copy-on-write"], "Annotations.rows"), ("cache", ["growing-holder"], ".decoded"), ("none", [], "")],
)
def test_watched_data_loader_leads_with_the_cause(tmp_path, fault, ids, name):
    report = watched(tmp_path, "--", need_path(PYTHON), TRAIN, fault)
    assert warning_ids(report) == ids
    assert name in report["findings"][0]["title"]
    assert len(report["watch"]["processes"]) >= 4
