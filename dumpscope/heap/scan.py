"""The conservative pointer scan: any aligned word that points into a target refers to it."""

import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from dumpscope.heap.blocks import Allocations, narrowest
from dumpscope.heap.edges import Edges, PairList, Pairs
from dumpscope.heap.lookup import NO_POINTERS, Lookup, Pointers
from dumpscope.heap.objects import OverLimit
from dumpscope.process.memory import AddressSpace
from dumpscope.support.columns import Growing, column
from dumpscope.support.compiled import tight_loop
from dumpscope.support.parallel import in_parallel
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.text import KIB, MIB

WINDOW = 4 * MIB
WORTH_A_THREAD = 256 * KIB
SMALL_HOLE = 16 * KIB  # in the file: it costs less to read than to step over
BYTES_PER_STEP = 4 * KIB  # numpy scans this much in the time of one interpreted step
USUAL_REFERENCES = 4  # from each block

Result = TypeVar("Result")


class Targets(NamedTuple):
    """What a word may point into."""

    blocks: Allocations
    node: Array | None  # None where each row is its node


class Scanner:
    def __init__(self, memory: AddressSpace, targets: Targets, extent: Ranges, room: int) -> None:
        """Every target lies in the extent. Past `room` pointers, it raises OverLimit."""
        self.memory, self.extent, self._node = memory, extent, targets.node
        self._most, self._room, self._spending = room, room, threading.Lock()
        self._spend(0)
        stored = memory.stored
        self._steps = max(len(targets.blocks), stored.total // BYTES_PER_STEP)
        self._lookup = Lookup(targets.blocks, memory.word_size, self._steps)
        self._readable = Ranges.of(stored.start, stored.end + SMALL_HOLE) & memory.captured

    def among(self, words: Array, address: int = 0) -> Pointers:
        found = self._lookup.pointers(address, words)
        return found if self._node is None else found._replace(target=self._node.take(found.target))

    def pointers_in(self, ranges: Ranges) -> Pointers:
        parts = [NO_POINTERS]
        for part in self._by_window(self._pointers, ranges):
            self._spend(len(part.target))
            parts.append(Pointers(*map(np.copy, part)))
        return Pointers(*map(np.concatenate, zip(*parts, strict=True)))

    def pairs_in(self, ranges: Ranges, convert: Callable[[Pointers], Pairs]) -> PairList:
        """`convert` gets the pointers a window at a time."""
        found = PairList(USUAL_REFERENCES * self._steps)
        for pairs in self._by_window(lambda *window: convert(self._pointers(*window)), ranges):
            self._spend(len(pairs.target))
            found.add(pairs)
        return found

    def between(self, blocks: Allocations, within: Ranges, more: Edges) -> Edges:
        """The pointers that lie in the blocks, which are the graph's nodes. Then the edges of some more nodes."""
        degree = column(len(blocks) + more.nodes + 1, narrowest(self._most))
        expected = USUAL_REFERENCES * len(blocks)
        targets, strengths = Growing(expected, np.int32), Growing(expected, np.uint8)
        for first, counts, found in self._by_window(lambda *window: self._references(blocks, *window), within):
            self._spend(len(found.target))
            degree[first + 1 : first + 1 + len(counts)] += counts
            targets.add(found.target)
            strengths.add(found.strength)
        degree[len(blocks) + 1 :] = np.diff(more.start)
        targets.add(more.target)
        strengths.add(more.strength)
        return Edges(np.cumsum(degree, dtype=degree.dtype, out=degree), targets.values, strengths.values)

    def _spend(self, count: int) -> None:
        with self._spending:  # the roots and the heaps may be scanned at once
            self._room -= count
        if self._room < 0:
            raise OverLimit

    def _by_window(self, work: Callable[[int, int], Result], ranges: Ranges) -> Iterator[Result]:
        windows = (
            (address, min(WINDOW, end - address))
            for start, end in ranges & self._readable
            for address in range(start + -start % self.memory.word_size, end, WINDOW)
        )
        return in_parallel(lambda window: work(*window), windows, lambda window: window[1] >= WORTH_A_THREAD)

    def _pointers(self, address: int, size: int) -> Pointers:
        return self.among(self.memory.words(address, size), address)

    def _references(self, blocks: Allocations, address: int, size: int) -> tuple[int, Array, Pointers]:
        found = self._pointers(address, size)
        if not len(found.target):
            return 0, np.zeros(0, np.int32), found
        first, last = np.searchsorted(blocks.start, [address, address + size], "right").tolist()
        first = max(first - 1, 0)
        counts = np.zeros(last - first, np.int32)
        steps = max(len(blocks), self._most - self._room + len(found.target))
        kept = _by_source.run(steps, blocks.start, blocks.size, first, found, counts)
        return first, counts, found.where(slice(kept))


@tight_loop
def _by_source(start: Array, size: Array, first: int, pointers: Pointers, counts: Array) -> int:
    """Keeps the pointers that lie in one block and lead to another, and counts them by the former."""
    address, target, strength = pointers
    source, kept = first, 0
    for place in range(len(address)):
        while source + 1 < first + len(counts) and start[source + 1] <= address[place]:
            source += 1
        if len(counts) and 0 <= address[place] - start[source] < size[source] and target[place] != source:
            target[kept], strength[kept] = target[place], strength[place]
            counts[source - first] += 1
            kept += 1
    return kept
