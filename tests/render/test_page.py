"""The one-file report, opened from file:// in Chromium."""

import pytest
from playwright.sync_api import expect

import dumpscope
from tests.support.browser import watched_page
from tests.support.tools import sample

ROWS = ".region-table tbody tr"
expect.set_options(timeout=30_000)


def saved(document, folder):
    (folder / "page.html").write_text(document.to_html(), "utf-8")
    return (folder / "page.html").as_uri()


@pytest.fixture(scope="module")
def report():
    return dumpscope.analyze(sample("python.smaps"))


@pytest.fixture
def page(browser, report, tmp_path):
    with watched_page(browser) as opened:
        opened.goto(saved(report, tmp_path))
        expect(opened.locator(".pager")).to_contain_text("Regions 1 to")
        yield opened


def test_tile_zooms_and_filters_the_table(page, report):
    page.locator(".treemap .slice", has_text="Program code").locator("path").click(
        position={"x": 12, "y": 8}, force=True
    )
    count = (report.processes[0].regions["kind"] == "image-code").sum()
    expect(page.locator(".pager")).to_contain_text(f"of {count} that match")
    expect(page.locator(".treemap g.pathbar")).to_have_count(1)
    expect(page.locator(".treemap .slice", has_text="Anonymous memory")).to_have_count(0)


def test_table_filters_and_sorts_by_keyboard(page, report):
    page.get_by_label("Filter the regions").press_sequentially("libc.so r-xp")
    expect(page.locator(ROWS)).to_have_count(1)
    page.get_by_label("Filter the regions").fill("")
    page.get_by_role("button", name="Address").press("Enter")
    expect(page.locator(ROWS).first).to_contain_text(hex(report.processes[0].regions["start"].min()))
    page.get_by_role("button", name="Next").press("Enter")
    expect(page.locator(".pager")).to_contain_text("Regions 21 to 40")


def test_button_copies_markdown(page):
    page.get_by_role("button", name="Copy as Markdown").click()
    assert page.evaluate("navigator.clipboard.readText()").startswith("### python3: ")


def test_dark_and_narrow(page):
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.locator("#theme").click()
    assert page.evaluate(background) != light
    page.set_viewport_size({"width": 380, "height": 700})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_it_is_a_document_without_scripts(browser, report, tmp_path):
    with watched_page(browser, java_script_enabled=False) as page:
        page.goto(saved(report, tmp_path))
        expect(page.locator(".finding")).to_contain_text("only reserved")
        expect(page.locator(ROWS)).to_have_count(20)


def test_awkward_names_stay_text(browser, workloads, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    awkward = dumpscope.analyze(workloads.capture(workloads.build("awkward.c"), "names").kernel)
    for document in (dumpscope.diff(workloads.glibc_heap("compact").kernel, awkward), awkward):
        with watched_page(browser) as page:
            page.goto(saved(document, tmp_path))
            tile = page.locator(".treemap .slice", has_text=name)
            tile.hover(force=True)
            expect(page.locator(".hovertext")).to_contain_text(name)
            expect(page.locator("td", has_text=name).first).to_be_visible()
            expect(page.locator("img")).to_have_count(0)


def test_65000_regions_make_a_page_that_works(browser, workloads, tmp_path):
    address = saved(dumpscope.analyze(workloads.glibc_heap("maps").kernel), tmp_path)
    assert (tmp_path / "page.html").stat().st_size < 10_000_000
    with watched_page(browser) as page:
        page.goto(address)
        expect(page.locator(".pager")).to_contain_text("Regions 1 to")
        page.get_by_label("Filter the regions").fill("libc.so r-xp")
        expect(page.locator(ROWS)).to_have_count(1)
