"""Finds, among some words, those that point into a block in use."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.edges import Strength
from dumpscope.support.compiled import compiles, hot_loop
from dumpscope.support.prefetch import AHEAD, prefetch
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.searching import last_at_most, last_near

BLOCKS_PER_BUCKET = 32
_POINTER, _INTERIOR = int(Strength.POINTER), int(Strength.INTERIOR)


class Pointers(NamedTuple):
    address: Array  # of the word
    target: Array
    strength: Array

    def where(self, rows: Array | slice) -> "Pointers":
        return Pointers(*(column[rows] for column in self))


NO_POINTERS = Pointers(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.uint8))


class _Buckets(NamedTuple):
    """Equal parts of each extent. A search of one part misses the processor's cache far less than one of all blocks."""

    extent_start: Array  # with the end of the last after them
    extent_end: Array
    first: Array  # each extent's first bucket, then their count
    row: Array  # the last block that starts at or before each bucket
    shift: int


class Lookup:
    """A pointer one word into a block counts as one to its start: many libraries keep a size or a count there."""

    def __init__(self, blocks: Allocations, extent: Ranges, word_size: int, steps: int) -> None:
        self._blocks, self._extent, self._word, self._steps = blocks, extent, word_size, steps

    def pointers(self, address: int, words: Array) -> Pointers:
        """Their targets are rows of the blocks."""
        blocks = self._blocks
        if not len(blocks):
            return NO_POINTERS
        if compiles(self._steps):
            found = Pointers(*(np.empty(len(words), column.dtype) for column in NO_POINTERS))
            count = _find.run(self._steps, words, blocks.start, blocks.size, self._buckets, self._word, found)
            places, target, strength = found.where(slice(count))
            return Pointers(address + places * words.itemsize, target.copy(), strength.copy())
        places = np.flatnonzero((words >= self._extent.start[0]) & (words < self._extent.end[-1]))
        rows = blocks.index(words[places].astype(np.int64, copy=False))
        places, rows = places[rows >= 0], rows[rows >= 0]
        strength = np.where(words[places] - blocks.start[rows] <= self._word, _POINTER, _INTERIOR)
        return Pointers(address + places * words.itemsize, rows.astype(np.int32), strength.astype(np.uint8))

    @cached_property
    def _buckets(self) -> _Buckets:
        extent, starts = self._extent, self._blocks.start
        shift = (extent.total * BLOCKS_PER_BUCKET // len(starts)).bit_length() - 1
        counts = ((extent.end - extent.start) >> shift) + 2  # each bucket needs the one after it
        first = np.r_[0, np.cumsum(counts)]
        buckets = _Buckets(np.r_[extent.start, extent.end[-1]], extent.end, first, np.empty(first[-1], np.int32), shift)
        _fill.run(self._steps, starts, buckets)
        return buckets


@hot_loop
def _fill(start: Array, buckets: _Buckets) -> None:
    extent_start, extent_end, first, rows, shift = buckets
    row = 0
    for extent in range(len(extent_end)):
        for bucket in range(first[extent], first[extent + 1]):
            address = min(extent_start[extent] + ((bucket - first[extent]) << shift), extent_end[extent])
            while row + 1 < len(start) and start[row + 1] <= address:
                row += 1
            rows[bucket] = row


@hot_loop
def _likely_row(rows: Array, first: int, shift: int, offset: int) -> int:
    """Of the block at this offset in an extent, if those in its bucket have one size."""
    bucket, inside = first + (offset >> shift), offset & ((1 << shift) - 1)
    return int(rows[bucket] + (inside * (rows[bucket + 1] - rows[bucket]) >> shift))


@hot_loop
def _find(words: Array, start: Array, size: Array, buckets: _Buckets, word: int, found: Pointers) -> int:
    places, targets, strength = found
    extent_start, extent_end, first, rows, shift = buckets
    lowest, highest, candidates = extent_start[0], extent_start[-1], 0
    for place in range(len(words)):
        places[candidates] = place
        candidates += (words[place] >= lowest) & (words[place] < highest)
    extent = row = count = 0
    for candidate in range(candidates):
        place = places[candidate]
        value = words[place]
        row = min(row + 1, len(start) - 1)  # arrays and lists mostly point to blocks in the order of their making
        if not 0 <= value - start[row] < size[row]:
            if not extent_start[extent] <= value < extent_start[extent + 1]:
                extent = last_at_most(extent_start, 0, len(extent_end), value)
            if value >= extent_end[extent]:
                continue
            origin, ahead = extent_start[extent], words[places[min(candidate + AHEAD, candidates - 1)]]
            if origin <= ahead < extent_end[extent]:  # where one pointer leads far away, later ones will too
                row = _likely_row(rows, first[extent], shift, ahead - origin)
                prefetch(start, row)
                prefetch(size, row)
            row = last_near(start, value, _likely_row(rows, first[extent], shift, value - origin))
            if not 0 <= value - start[row] < size[row]:
                continue
        places[count], targets[count] = place, row
        strength[count] = _POINTER if value - start[row] <= word else _INTERIOR
        count += 1
    return count
