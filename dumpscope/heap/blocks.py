"""What every allocator returns: blocks in use, freed ranges, and the memory that they lie in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dumpscope.support.ranges import Array, Ranges, row_holding, selected, signed
from dumpscope.support.text import KIB

WORTH_SKIPPING = 256 * KIB  # a scan steps over freed ranges of this size. A smaller one costs less to read.
_NO_RANGES = Ranges.of()


@dataclass(frozen=True, eq=False)
class Allocations:
    """Blocks that an allocator has handed out and not got back, sorted by address. None overlaps another."""

    start: Array  # int64: the pointer that the program was given
    size: Array  # the usable bytes from there: int32, unless their sum is too large for that

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: Array | slice) -> Allocations:
        return Allocations(*selected((self.start, self.size), rows))

    def index(self, addresses: Array) -> Array:
        """The block that holds each address, or -1."""
        return row_holding(self.start, addresses, lambda row: self.start[row] + self.size[row])


NO_ALLOCATIONS = Allocations(np.zeros(0, np.int64), np.zeros(0, np.int64))


class Freed:
    """The ranges that allocators have got back. Their union would be as large again, so the parts stay apart."""

    def __init__(self, *parts: Ranges) -> None:
        self.parts = parts

    def __contains__(self, address: int) -> bool:
        return bool(self.holds(np.array([signed(address)]))[0])

    def holds(self, addresses: Array) -> Array:
        return np.any([part.index(addresses) >= 0 for part in (_NO_RANGES, *self.parts)], axis=0)


class MappedBlocks(NamedTuple):
    """Blocks that take up a whole mapping each, whatever its size."""

    mappings: Ranges
    start: Array


@dataclass(frozen=True, eq=False)
class Heap:
    """One allocator's memory. Leaks, holders and the runtimes' objects are found from this alone."""

    blocks: Allocations
    extent: Ranges  # all memory that the allocator deals out, in use or not. No word in it is a root.
    freed: Freed
    own: Ranges = _NO_RANGES  # its records and spare room outside the extent. They point to blocks, and keep none.
    header: int = 0  # bytes before each block that go with it
    overhead: int = 0  # what each block takes up beyond its usable bytes
    mapped: MappedBlocks | None = None
    partial: bool = False  # some blocks are missing, so those that only they point to would look leaked
    own_blocks: tuple[int, ...] = ()  # blocks in use that the allocator made and dropped: no leak of the program's

    def spans(self, blocks: Allocations) -> Ranges:
        """The memory that some of its blocks take up, as the allocator claims it in the ledger."""
        start = blocks.start - self.header
        end = start + blocks.size + self.overhead
        rows, mappings = self._mapped_among(blocks)
        start[rows], end[rows] = mappings.start, mappings.end
        return Ranges(start, end)

    def costs(self, blocks: Allocations) -> Array:
        """The sizes of their spans."""
        sizes = blocks.size + self.overhead
        rows, mappings = self._mapped_among(blocks)
        sizes[rows] = mappings.end - mappings.start
        return sizes

    def _mapped_among(self, blocks: Allocations) -> tuple[Array, Ranges]:
        if self.mapped is None:
            return np.zeros(0, np.int64), _NO_RANGES
        rows = blocks.index(self.mapped.start)
        return rows[rows >= 0], self.mapped.mappings[rows >= 0]


class AllHeaps:
    """A process's heaps as one."""

    def __init__(self, heaps: Sequence[Heap] = ()) -> None:
        self.heaps = heaps
        self.freed = Freed(*(part for heap in heaps for part in heap.freed.parts))

    @cached_property
    def blocks(self) -> Allocations:
        """A block that another allocator took in order to deal it out again gives way to the blocks inside it."""
        if len(self.heaps) < 2:
            return self.heaps[0].blocks if self.heaps else NO_ALLOCATIONS
        parts = [self._without_nested_heaps(heap) for heap in self.heaps]
        start = np.concatenate([part.start for part in parts])
        order = np.argsort(start, kind="stable")
        size = np.concatenate([part.size for part in parts], dtype=narrowest(self.extent.total))
        merged = Allocations(start[order], size[order])
        reach = np.maximum.accumulate(merged.start + merged.size)
        overlaps = np.flatnonzero(merged.start[1:] < reach[:-1]) + 1  # only damage does that
        return Allocations(np.delete(merged.start, overlaps), np.delete(merged.size, overlaps))

    @cached_property
    def extent(self) -> Ranges:
        return Ranges.union(heap.extent for heap in self.heaps)

    @cached_property
    def unused(self) -> Ranges:
        """What holds nothing of the program's, and is large enough for a scan to step over."""
        holes = [part[part.end - part.start >= WORTH_SKIPPING] for part in self.freed.parts]
        return Ranges.union([*holes, *(heap.own for heap in self.heaps)])

    def heap_of(self, addresses: Array) -> Array:
        """For each address of a block: its place in `heaps`, or -1. Where heaps nest, the inner one comes first."""
        place = np.full(len(addresses), -1, np.int8)
        for number, heap in reversed(list(enumerate(self.heaps))):
            place[heap.extent.index(addresses) >= 0] = number
        return place

    def spans(self, blocks: Allocations) -> Ranges:
        """As `Heap.spans`, of blocks in address order. A block of no known heap takes up its own bytes."""
        if len(self.heaps) == 1 and not len(self.extent.rows_outside(blocks.start)):
            return self.heaps[0].spans(blocks)
        start, end, place = blocks.start.copy(), blocks.start + blocks.size, self.heap_of(blocks.start)
        for number, heap in enumerate(self.heaps):
            rows = np.flatnonzero(place == number)
            spans = heap.spans(blocks[rows])
            start[rows], end[rows] = spans.start, spans.end
        return Ranges(start, end)

    def costs(self, rows: slice) -> Array:
        """The sizes of the spans of these rows of `blocks`."""
        if len(self.heaps) == 1:
            return self.heaps[0].costs(self.blocks[rows])
        spans = self.spans(self.blocks[rows])
        return spans.end - spans.start

    def _without_nested_heaps(self, heap: Heap) -> Allocations:
        inner = Ranges.union(other.extent for other in self.heaps[: self.heaps.index(heap)])
        return heap.blocks[~np.isin(np.arange(len(heap.blocks)), heap.blocks.index(inner.start))]


def narrowest(most: int) -> type[np.signedinteger[Any]]:
    """The type for a long column of values up to `most`. Heaps of many blocks are mostly heaps of small ones."""
    return np.int32 if most < 2**31 - 2**20 else np.int64
