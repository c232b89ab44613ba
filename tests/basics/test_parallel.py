"""Work on other threads."""

import threading

import pytest

from dumpscope.support import parallel
from dumpscope.support.compiled import ALWAYS
from dumpscope.support.parallel import in_background, in_parallel, in_steps, meanwhile


def threads_of(count):
    return set(in_parallel(lambda _: threading.current_thread(), range(count)))


def test_side_work_takes_one_core_until_it_is_waited_for():
    pytest.importorskip("numba")
    has_begun = threading.Event()

    def work():
        own, before = threading.current_thread(), threads_of(9)
        has_begun.set()
        while not own.is_awaited:
            threading.Event().wait(0.001)
        return own, before, threads_of(9)

    result = in_background(ALWAYS, work)
    assert has_begun.wait(60)
    own, before, after = result()
    assert own is not threading.current_thread()
    assert before == {own} and own not in after


def test_where_no_thread_can_start_work_waits_to_be_asked_for(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    done = []
    with meanwhile(lambda: done.append("head start"), True):
        result = in_background(ALWAYS, lambda: done.append("work") or 7)
    assert not done
    assert (result(), result(), done) == (7, 7, ["work"])


def test_an_error_reaches_whoever_asks_for_the_result_and_nobody_else():
    with meanwhile(lambda: 1 // 0, True):
        result = in_background(ALWAYS, lambda: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        result()


@pytest.mark.parametrize("length", [0, 1, 10, 11, 319, 320, 700, 5000])
def test_steps_cover_every_row_once_and_stay_short(monkeypatch, length):
    monkeypatch.setattr(parallel, "ROWS_PER_STEP", 10)
    steps = list(in_steps(lambda rows: range(length)[rows], length))
    assert [row for step in steps for row in step] == list(range(length))
    assert all(0 < len(step) <= 40 for step in steps)
