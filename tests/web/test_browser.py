"""The app as a person uses it."""

import lzma

import pytest
from playwright.sync_api import expect

from tests.support.browser import watched_page
from tests.support.server import Server
from tests.support.tools import sample

expect.set_options(timeout=90_000)


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "data") as running:
        yield running


@pytest.fixture
def page(browser, server):
    with watched_page(browser, allowed=(server.url, "data:", "blob:")) as opened:
        opened.goto(server.url)
        yield opened


def test_upload_read_download_and_delete(browser, server, page, tmp_path):
    for name, title in (("python.smaps", "python3"), ("windows.dmp", "memory.exe"), ("crash.core", "crasher")):
        page.goto(server.url)
        page.locator("#files").set_input_files(sample(name))
        expect(page.locator("h1")).to_have_text(title)
        expect(page.locator(".treemap .slice").first).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download HTML").click()
    download.value.save_as(tmp_path / "saved.html")
    page.goto(f"{page.url}/report.html")
    expect(page.locator(".pager")).to_contain_text("Regions 1 to")
    with watched_page(browser, offline=True) as offline:
        offline.goto((tmp_path / "saved.html").as_uri())
        expect(offline.locator(".finding").first).to_contain_text("SIGSEGV")
        expect(offline.locator(".treemap .slice").first).to_be_visible()
    page.goto(server.url)
    page.get_by_label("Delete windows.dmp.xz").click()
    expect(page.locator("tr[data-id]")).to_have_count(2)


def test_several_files_are_compared_and_charted(page, workloads):
    runs = {f"core.{count}": workloads.glibc_heap("compact", count) for count in (2000, 4000, 8000)}
    files = [{"name": name, "mimeType": "", "buffer": run.kernel.read_bytes()} for name, run in runs.items()]
    page.locator("#files").set_input_files(files)
    expect(page.locator(".history .xtick")).to_have_count(3)
    page.get_by_label("Compare core.2000").check()
    page.get_by_label("Compare core.8000").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("h1")).to_contain_text("grew by")
    expect(page.locator(".treemap .slice", has_text="In use").first).to_be_visible()


def test_empty_library_offers_samples(page):
    expect(page.get_by_text("procdump -ma PID")).to_be_visible()
    page.get_by_role("button", name="crash.core.xz").click()
    expect(page.locator("h1")).to_have_text("crasher")


def test_pasted_text(page):
    page.get_by_label("Text to analyze").fill(lzma.decompress(sample("python.smaps").read_bytes()).decode()[:1200])
    page.get_by_role("button", name="Analyze the text").click()
    expect(page.locator("h1")).to_have_text("python3")


def test_wrong_file_shows_its_cause(page):
    page.locator("#files").set_input_files({"name": "<i>app.exe", "mimeType": "", "buffer": b"MZ" + bytes(99)})
    expect(page.get_by_role("alert")).to_contain_text("<i>app.exe: it is a Windows program")
