import dumpscope
from tests.stacks.helpers import crash_in
from tests.support.browser import watched_page


def test_crashed_thread_is_open_and_equal_threads_are_folded(workloads, browser):
    with watched_page(browser) as page:
        page.set_content(dumpscope.analyze(crash_in(workloads, "crowd", "-O2")).to_html())
        crashed, waiting = page.locator("#threads .thread").all()
        assert "null_pointer" in crashed.locator(".blamed").inner_text()
        assert crashed.locator(".blamed").is_visible()
        assert "8 threads" in waiting.locator("summary").inner_text()


def test_page_marks_guesses_and_recursion(workloads, another_machine):
    page = dumpscope.analyze(crash_in(workloads, "deep")).to_html()
    assert "scan: less sure" in page
    assert "These 2 frames repeat 1,000 times" in page
