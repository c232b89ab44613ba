"""The conservative pointer scan: any aligned word that points into a block in use refers to it."""

import os
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from dumpscope.model.allocations import Allocations, narrowest
from dumpscope.model.compiled import COMPILE_ABOVE_STEPS, hot_loop
from dumpscope.model.memory import AddressSpace
from dumpscope.model.ranges import Array, Ranges
from dumpscope.model.text import KIB, MIB
from dumpscope.passes.retention.dominators import Edges

WINDOW = MIB
# A smaller free chunk, or hole in the file, costs less to read than to step over.
WORTH_SKIPPING, SMALL_HOLE = 256 * KIB, 16 * KIB
GRANULE_BITS, GRANULE_SLOTS = 16, 1 << 20
MAX_THREADS = 4
NEARBY = 16  # blocks

Result = TypeVar("Result")


class OverLimit(Exception):
    """The graph has more nodes and edges than --graph-limit allows."""


class Pointers(NamedTuple):
    address: Array  # of the word
    target: Array  # a row of the allocations


class Scanner:
    def __init__(self, memory: AddressSpace, blocks: Allocations, extent: Ranges, limit: int) -> None:
        self.memory, self.blocks, self.extent = memory, blocks, extent
        self._limit, self._room, self._steps = limit, limit, 0
        self._spend(len(blocks))
        self._low, self._high = int(extent.start[0]), int(extent.end[-1])
        # Runtimes keep their own heaps between malloc's. This spares their pointers a binary search.
        self._may_hold = np.zeros(GRANULE_SLOTS, bool)
        for start, end in extent:
            first, last = start >> GRANULE_BITS, end >> GRANULE_BITS
            self._may_hold[np.arange(first, min(last + 1, first + GRANULE_SLOTS)) % GRANULE_SLOTS] = True
        stored = memory.stored
        self._readable = Ranges.of(stored.start, stored.end + SMALL_HOLE) & memory.captured

    def pointers_in(self, ranges: Ranges) -> Pointers:
        parts = [Pointers(np.zeros(0, np.int64), np.zeros(0, np.int32))]
        for part in _in_parallel(self._pointers, self._windows(ranges)):
            self._spend(len(part.target))
            parts.append(part)
        return Pointers(*map(np.concatenate, zip(*parts, strict=True)))

    def edges(self, free: Ranges, extra_nodes: list[Array]) -> Edges:
        """The references between blocks, then those of some more nodes, given by their targets."""
        degree = np.zeros(len(self.blocks) + len(extra_nodes) + 1, narrowest(self._limit))
        targets = array("i")  # grows in place, where joining parts would need twice the memory
        used = self.extent - free[free.end - free.start >= WORTH_SKIPPING]
        for first, counts, target in _in_parallel(self._references, self._windows(used)):
            self._spend(len(target))
            degree[first + 1 : first + 1 + len(counts)] += counts
            targets.frombytes(target.tobytes())
        degree[len(self.blocks) + 1 :] = [len(target) for target in extra_nodes]
        targets.frombytes(np.concatenate(extra_nodes, dtype=np.int32).tobytes())
        return Edges(np.cumsum(degree, dtype=degree.dtype, out=degree), np.frombuffer(targets, np.int32))

    def _spend(self, count: int) -> None:
        self._room -= count
        if self._room < 0:
            raise OverLimit

    def _windows(self, ranges: Ranges) -> Iterator[tuple[int, int]]:
        for start, end in ranges & self._readable:
            for address in range(start + -start % self.memory.word_size, end, WINDOW):
                yield address, min(WINDOW, end - address)

    def _pointers(self, address: int, size: int) -> Pointers:
        words = self.memory.words(address, size)
        places = np.flatnonzero((words >= self._low) & (words < self._high))
        values = words[places].astype(np.int64, copy=False)
        likely = self._may_hold[values >> GRANULE_BITS & GRANULE_SLOTS - 1]
        if not likely.all():
            places, values = places[likely], values[likely]
        where, target = address + places * self.memory.word_size, np.empty(len(values), np.int32)
        if len(self.blocks) > COMPILE_ABOVE_STEPS:
            _look_up.run(len(self.blocks), self.blocks.start, self.blocks.size, values, target)
        else:
            target[:] = self.blocks.index(values)
        return Pointers(where[target >= 0], target[target >= 0])

    def _references(self, address: int, size: int) -> tuple[int, Array, Array]:
        where, target = self._pointers(address, size)
        first, last = np.searchsorted(self.blocks.start, [address, address + size], "right").tolist()
        first = max(first - 1, 0)
        counts = np.zeros(last - first, np.int32)
        blocks = self.blocks.start, self.blocks.size
        self._steps += len(where) + len(counts)
        kept = _by_source.run(max(len(self.blocks), self._steps // 2), *blocks, first, where, target, counts)
        return first, counts, target[:kept]


@hot_loop
def _look_up(start: Array, size: Array, values: Array, rows: Array) -> None:
    """As `Allocations.index`, but several times faster in a large heap, where most pointers lead close by."""
    near = 0
    for place in range(len(values)):
        value, low, high = values[place], max(near - NEARBY, 0), min(near + NEARBY, len(start) - 1)
        if not start[low] <= value < start[high]:
            low, high = 0, len(start)
        while high - low > 1:
            middle = (low + high) >> 1
            if start[middle] <= value:
                low = middle
            else:
                high = middle
        rows[place], near = low if 0 <= value - start[low] < size[low] else -1, low


@hot_loop
def _by_source(start: Array, size: Array, first: int, where: Array, target: Array, counts: Array) -> int:
    """Keeps the pointers that lie in one block and lead to another, and counts them by the former."""
    source, kept = first, 0
    for place in range(len(where)):
        while source + 1 < first + len(counts) and start[source + 1] <= where[place]:
            source += 1
        if len(counts) and 0 <= where[place] - start[source] < size[source] and target[place] != source:
            target[kept] = target[place]
            counts[source - first] += 1
            kept += 1
    return kept


def _in_parallel(work: Callable[[int, int], Result], windows: Iterable[tuple[int, int]]) -> Iterator[Result]:
    """In order, and only a little ahead of the reader. numpy lets go of the interpreter's lock."""
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    pending: deque[Future[Result] | Result] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for address, size in windows:
            pending.append(pool.submit(work, address, size) if size == WINDOW else work(address, size))
            if len(pending) > 4 * threads:
                yield _finished(pending.popleft())
        yield from (_finished(item) for item in pending)


def _finished(item: Future[Result] | Result) -> Result:
    return item.result() if isinstance(item, Future) else item
