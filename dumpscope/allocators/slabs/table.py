"""Slabs, and the state of each of their slots.

    base    start                                    end
    | margin | slot | slot | slot | ... | slot | margin |        `count` slots of `size` bytes

A large block is a slab with one slot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dumpscope.allocators.slabs import apart, places_in_groups
from dumpscope.process.memory import AddressSpace, WordSpace, word_index
from dumpscope.support.compiled import hot_loop
from dumpscope.support.ranges import Array, Ranges, row_holding

USED, FREE, CACHED, INTERNAL, UNKNOWN = range(5)  # INTERNAL: a block that the allocator took for itself
BROKEN = -1


class Slabs(NamedTuple):
    base: Array
    end: Array
    start: Array
    size: Array
    slots: Array

    def rows(self, rows: Array | slice) -> Slabs:
        return Slabs(*(column[rows] for column in self))

    @property
    def spans(self) -> Ranges:
        return Ranges(self.base, self.end)

    @property
    def are_sound(self) -> Array:
        room = self.end - self.start
        fits = (self.size >= 8) & (self.slots > 0) & (self.slots <= room // np.maximum(self.size, 1))
        return fits & (self.base > 0) & (self.base <= self.start) & (self.start <= self.end) & (self.size % 8 == 0)


class Slots:
    """One state for each slot of some slabs, which are sorted and sound. All begin in use."""

    def __init__(self, slabs: Slabs, state: Array | None = None) -> None:
        self.slabs = slabs
        self.first = np.cumsum(slabs.slots) - slabs.slots
        self.state = np.zeros(int(slabs.slots.sum()), np.uint8) if state is None else state

    def of_slabs(self, rows: Array) -> Array:
        counts = self.slabs.slots[rows]
        return np.repeat(self.first[rows], counts) + places_in_groups(counts)

    def holding(self, addresses: Array) -> tuple[Array, Array]:
        """The slot that holds each address, or -1, and how far inside it the address is."""
        slabs = self.slabs
        row = row_holding(slabs.start, addresses, lambda row: slabs.start[row] + slabs.size[row] * slabs.slots[row])
        if not len(self.first):
            return row, row
        place, offset = np.divmod(addresses - slabs.start[row], slabs.size[row])
        return np.where(row >= 0, self.first[row] + place, -1), offset

    def mark_lists(self, memory: AddressSpace, heads: Array, state: int, expected: int) -> Array:
        """Follows lists that link blocks through their first words. Returns each list's length, or BROKEN."""
        lengths, slabs = np.zeros(len(heads), np.int64), self.slabs
        columns = (slabs.start, slabs.size, slabs.slots, self.first, np.ascontiguousarray(heads))
        _mark_lists.run(4 * expected + len(heads), memory.word_space, *columns, self.state, state, lengths)
        return lengths

    def give_up(self, rows: Array) -> None:
        self.state[self.of_slabs(rows)] = UNKNOWN


@hot_loop
def _mark_lists(
    space: WordSpace,
    start: Array,
    size: Array,
    slots: Array,
    first: Array,
    heads: Array,
    states: Array,
    state: int,
    lengths: Array,
) -> None:
    """No slot is marked twice, so a list with a cycle ends."""
    for number in range(len(heads)):
        block, length = heads[number], 0
        row, low, high, words = 0, 0, 0, -1
        while block:
            if not low <= block < high:
                row = _last_at_or_below(start, block)
                if row < 0:
                    break
                low, high = start[row], start[row] + size[row] * slots[row]
                words = word_index(space, low, (high - low) >> 3)
            if block >= high or (block - low) % size[row]:
                break
            slot = first[row] + (block - low) // size[row]
            link = words + ((block - low) >> 3) if words >= 0 else word_index(space, block, 1)
            if link < 0 or states[slot] != USED:
                break
            states[slot] = state
            block, length = space.words[link], length + 1
        lengths[number] = BROKEN if block else length


@hot_loop
def _last_at_or_below(start: Array, address: int) -> int:
    low, high = 0, len(start)
    while low < high:
        middle = (low + high) >> 1
        if start[middle] <= address:
            low = middle + 1
        else:
            high = middle
    return low - 1


def joined(parts: Sequence[Slots]) -> Slots:
    """In address order. Of slabs that overlap, which only damage brings about, the first is kept."""
    if len(parts) == 1:
        return parts[0]
    slabs = Slabs(*map(np.concatenate, zip(*(part.slabs for part in parts), strict=True)))
    every, rows = Slots(slabs, np.concatenate([part.state for part in parts])), apart(slabs.base, slabs.end)
    if np.array_equal(rows, np.arange(len(slabs.base))):
        return every
    return Slots(slabs.rows(rows), every.state[every.of_slabs(rows)])


@dataclass(eq=False)
class Walk:
    """What a walker found of one copy, or of several that are alike."""

    slots: Slots
    idle: Ranges  # free pages that the allocator keeps
    returned: Ranges  # free pages that it gave back, or never used. Slabs and `idle` may overlap it, and win.
    records: Ranges  # its bookkeeping, where that has pages of its own
    copies: int = 1
    unread: int = 0  # records that are broken, or missing from the dump
    variables: Ranges = field(default_factory=Ranges.of)  # its own, which point to blocks and keep none
    own_blocks: tuple[int, ...] = ()
    knows_caches: bool = True
    freed_by_others: int | None = None  # bytes that wait for the thread which allocated them
