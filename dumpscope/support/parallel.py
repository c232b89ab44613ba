"""Spreads work over threads. That pays for numpy and compiled hot loops, which let go of the interpreter's lock."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import pairwise
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dumpscope.support.columns import Growing, column
from dumpscope.support.compiled import compiles, is_compiling
from dumpscope.support.ranges import Array
from dumpscope.support.room import has_room
from dumpscope.support.text import MIB

MAX_THREADS = 4  # more only wait for memory
ROOM_FOR_THREADS = 256 * MIB  # Python waits for ever on a thread that runs out of memory as it starts
ROWS_PER_STEP = 1 << 17  # of a long column, where temporaries for all of it would be large

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], is_large: Callable[[Item], bool] = lambda _: True
) -> Iterator[Result]:
    """As `map`, and only a little ahead of the reader. An item that is not large is not worth handing to a thread."""
    threads, may_start = min(usable_cores(), MAX_THREADS), cache(partial(has_room, ROOM_FOR_THREADS))
    pending: deque[Future[Result] | Result] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            is_handed_on = is_large(item) and not _must_leave_a_core() and may_start()
            pending.append(pool.submit(work, item) if is_handed_on else work(item))
            if len(pending) > 4 * threads:
                yield _finished(pending.popleft())
        yield from (_finished(item) for item in pending)
    finally:
        pool.shutdown(cancel_futures=True)


class _SideJob(threading.Thread, Generic[Result]):
    """Work beside the caller's own. It leaves the caller a core: only once it is waited for does it take them all."""

    def __init__(self, work: Callable[[], Result]) -> None:
        super().__init__(daemon=True)
        self._work, self._outcome, self.is_awaited = work, Future[Result](), False

    def try_to_start(self) -> bool:
        with suppress(RuntimeError):  # a limit on threads
            if has_room(ROOM_FOR_THREADS):
                self.start()
        return self.ident is not None

    def run(self) -> None:
        try:
            self._outcome.set_result(self._work())
        except BaseException as error:
            self._outcome.set_exception(error)
        finally:
            del self._work  # and all that it refers to

    def result(self) -> Result:
        self.is_awaited = True
        return self._outcome.result()


def _must_leave_a_core() -> bool:
    thread = threading.current_thread()
    return isinstance(thread, _SideJob) and not thread.is_awaited


def in_background(steps: int, work: Callable[[], Result]) -> Callable[[], Result]:
    """Starts the work on a thread, and gives a function that waits for its result.

    An error is raised there, and work that nobody waits for runs on unseen. Interpreted hot loops would gain nothing
    on a thread, so small work waits to be asked for.
    """
    job = _SideJob(work)
    return job.result if compiles(steps) and job.try_to_start() else cache(work)


@contextmanager
def meanwhile(work: Callable[[], object], is_large: bool) -> Iterator[None]:
    """A head start for work that keeps its own result. If it fails here, it will again for whoever needs that.

    Small work is left for then: two threads that only run Python slow each other down.
    """
    job = _SideJob(work)
    has_started = is_large and job.try_to_start()
    yield
    if has_started:
        with suppress(Exception):
            job.result()


def in_steps(work: Callable[[slice], Result], length: int) -> Iterator[Result]:
    """The results for the rows of a long column, a slice at a time."""
    step = min(max(length // 32, ROWS_PER_STEP), 4 * ROWS_PER_STEP)  # threads that take turns less often wait less
    steps = (slice(first, min(first + step, length)) for first in range(0, length, step))
    return in_parallel(work, steps, lambda rows: rows.stop - rows.start >= ROWS_PER_STEP)


def in_shares(loop: Callable[[int, int], object], length: int) -> None:
    """Gives each core one stretch of the rows, as its first row and its end. Only a compiled loop gains by that."""
    shares = min(usable_cores(), MAX_THREADS) if length > ROWS_PER_STEP and is_compiling() else 1
    bounds = pairwise(length * share // shares for share in range(shares + 1))
    deque(in_parallel(lambda share: loop(*share), bounds, lambda _: shares > 1), 0)


def rows_where(test: Callable[[slice], Array], length: int) -> Array:
    """As `np.flatnonzero(test(slice(length)))`, with no temporary of that length."""
    found = Growing(0, np.int64)
    for part in in_steps(lambda rows: rows.start + np.flatnonzero(test(rows)), length):
        found.add(part)
    return found.values


def computed(work: Callable[[slice], Array], length: int, dtype: DTypeLike, padded_to: int = 0) -> Array:
    """As `work(slice(length))`, with no temporary of that length."""
    whole = column(max(length, padded_to), dtype)
    deque(in_steps(lambda rows: whole.__setitem__(rows, work(rows)), length), 0)
    return whole


def copied(values: Array) -> Array:
    return computed(values.__getitem__, len(values), values.dtype)


def gathered(values: Array, rows: Array) -> Array:
    """As `values[rows]`, on every core."""
    return computed(lambda part: values.take(rows[part]), len(rows), values.dtype)


def _finished(item: Future[Result] | Result) -> Result:
    return item.result() if isinstance(item, Future) else item
