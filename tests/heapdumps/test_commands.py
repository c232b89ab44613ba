"""A heap dump goes wherever a core does."""

import json

import pytest

from tests.heapdumps.runs import COUNT, PAYLOAD, slow
from tests.questions.test_explore import explorer
from tests.support.browser import watched_page
from tests.support.reports import compare
from tests.support.server import Server
from tests.support.tools import run_cli

HOLDERS = {"java": ("map", "Leaks.SESSIONS", "Leaks$Session"), "node": ("object", "byToken in leaks.js", "Session")}


def dump_of(dumps, runtime, **options):
    return getattr(dumps, runtime)(HOLDERS[runtime][0], **options)


@pytest.mark.parametrize("runtime", HOLDERS)
def test_diff_names_what_grew(dumps, runtime):
    _, holder, item = HOLDERS[runtime]
    diff = compare(dumps.report(dump_of(dumps, runtime, count=1000)), dumps.report(dump_of(dumps, runtime)))
    (found,), (process,) = diff["findings"], diff["processes"]
    assert (found["id"], found["inspect"]) == ("growing-holder", holder)
    assert found["bytes"] == pytest.approx((COUNT - 1000) * PAYLOAD, rel=0.1)
    assert next(row for row in process["types"] if row["name"] == item)["count_delta"] == COUNT - 1000
    assert any(row["type"] == item for row in process["new_objects"])


@pytest.mark.parametrize("runtime", ["java", slow("node")])
def test_inspect_a_type(dumps, runtime):
    answer = json.loads(run_cli("inspect", dump_of(dumps, runtime), "Session", "--json", "--close", check=True).stdout)
    assert (answer["instances"]["count"], len(answer["instances"]["keepers"])) == (COUNT, 1)
    assert HOLDERS[runtime][1].split()[0] in answer["instances"]["keepers"][0]["name"]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", HOLDERS)
def test_explore_from_the_finding_to_an_object(dumps, browser, runtime):
    _, holder, item = HOLDERS[runtime]
    with explorer(dump_of(dumps, runtime)) as url, watched_page(browser, (url, "data:", "blob:")) as page:
        page.goto(url)
        page.get_by_role("link", name=f"Explore {holder}").click()
        page.get_by_role("link", name=item, exact=True).first.click()
        page.locator("td.mono a").first.click()
        assert holder in page.inner_text("main")
        assert item in page.inner_text("h1")


@pytest.mark.slow
def test_the_app_and_triage_take_both(dumps, tmp_path):
    paths = [dump_of(dumps, runtime) for runtime in HOLDERS]
    with Server(tmp_path / "data") as server:
        for path, (_, holder, _) in zip(paths, HOLDERS.values(), strict=True):
            entry = server.upload(path.read_bytes(), path.name)
            assert server.outcome(entry)["status"] == "done"
            assert holder in server.request("GET", f"/dumps/{entry}").body.decode()
    paths += [dump_of(dumps, "java", count=4000), dumps.java("out-of-memory")]
    index = json.loads(run_cli("triage", *paths, "--json", "--reports", tmp_path / "reports", check=True).stdout)
    groups = sorted((group["finding"], group["count"]) for group in index["groups"])
    assert groups == [("crash", 1), ("large-holder", 1), ("large-holder", 2)]


def test_without_the_graph_the_types_are_counted_and_nothing_is_called_healthy(dumps):
    report = json.loads(run_cli("analyze", dumps.java("map"), "--graph-limit", 0, "--json", check=True).stdout)
    assert report["processes"][0]["ledger"]["bytes"] == dumps.report(dumps.java("map")).ledger.bytes
    assert [each["id"] for each in report["findings"]] == ["not-looked-into"]
