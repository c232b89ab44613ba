"""Finds the headers of version 2's segments and version 3's arenas (include/mimalloc/types.h).

Almost every release moves their fields, so each is known by a few neighbouring fields that must agree.
"""

from typing import NamedTuple

import numpy as np

from dumpscope.allocators.slabs import aligned_addresses
from dumpscope.process.memory import AddressSpace
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.text import KIB, MIB

SLICE = 64 * KIB
SEGMENT_ALIGNMENT = 32 * MIB
SEGMENT_HEADER_WORDS = 64
SLICES_PER_SEGMENT = (512, 1024)  # the second until 2.0.7
MAX_SLICES = 1 << 26
BITMAP_CHUNK_BITS = 512
MAX_ARENA_SLICES = BITMAP_CHUNK_BITS**2
ARENA_HEADER_WORDS = 24


class Segment(NamedTuple):
    address: int
    slices: int
    header_slices: int
    entries: int  # of its table. A huge segment has more slices than that.
    table: int
    thread: int

    @property
    def end(self) -> int:
        return self.address + self.slices * SLICE


class Arena(NamedTuple):
    address: int
    slices: int
    header_slices: int
    owner: int  # its sub-process, of which a copy of mimalloc has one unless it is asked for more
    free_bits: int
    dirty_bits: int  # marks the slices that were ever handed out
    page_bits: int  # marks where the main heap's pages begin
    page_table: int  # from 3.3, the pages' headers may be here. Otherwise 0.

    @property
    def end(self) -> int:
        return self.address + self.slices * SLICE


def find_segments(memory: AddressSpace, within: Ranges) -> list[Segment]:
    """By: segment_slices, segment_info_slices, kind, slice_entries, thread_id, and the header's own slice."""
    address = aligned_addresses(within, SEGMENT_ALIGNMENT)
    words = memory.gather(address[:, None] + 8 * np.arange(SEGMENT_HEADER_WORDS))
    slices, header, kind, fourth, fifth, first = (words[:, at : at - 6] for at in range(6))
    is_swapped = (fifth > 0) & (fifth <= max(SLICES_PER_SEGMENT))  # until 2.0.7, the thread comes first
    entries, thread = np.where(is_swapped, fifth, fourth), np.where(is_swapped, fourth, fifth)
    fits = (header >= 1) & (header <= 4) & (first == header) & (kind & 0xFFFFFFFF <= 1)
    fits &= (slices > header) & (slices < MAX_SLICES)
    # A secure build keeps the last slice as a guard.
    fits &= np.any([np.isin(np.minimum(slices, most) - entries, (0, 1)) for most in SLICES_PER_SEGMENT], axis=0)
    rows = np.flatnonzero(fits.any(axis=1))
    at = fits[rows].argmax(axis=1)
    columns = (slices[rows, at], header[rows, at], entries[rows, at], address[rows] + 8 * (at + 5), thread[rows, at])
    return [Segment(*row) for row in np.column_stack([address[rows], *columns]).tolist()]


def find_arenas(memory: AddressSpace, within: Ranges) -> list[Arena]:
    """By its count of slices, and the pointers to its bitmaps, which follow it."""
    address, found = aligned_addresses(within, SLICE), []
    for count_at in (4, 5):  # 3.2 put the arena's index before it
        slices = memory.gather_scattered(address + 8 * count_at)
        likely = address[(slices > 0) & (slices <= MAX_ARENA_SLICES) & (slices % BITMAP_CHUNK_BITS == 0)]
        words = memory.gather(likely[:, None] + 8 * np.arange(ARENA_HEADER_WORDS))
        found += _arenas_among(likely, words, count_at)
    return sorted(found)


def _arenas_among(address: Array, words: Array, count_at: int) -> list[Arena]:
    slices, header = words[:, count_at], words[:, count_at + 1]
    free, committed, dirty, purge, after = (words[:, at : at - 5] for at in range(5))
    step, bitmap_bytes = purge - dirty, slices[:, None] // 8
    fits = (free > address[:, None]) & (free < address[:, None] + SLICE) & (dirty - committed == step)
    for size in (step, committed - free):
        fits &= (size > bitmap_bytes) & (size < bitmap_bytes + KIB)
    rows = np.flatnonzero(fits.any(axis=1) & (header > 0) & (header < slices))
    at = rows, fits[rows].argmax(axis=1)
    # A bitmap's header varies, but its bits end where the next bitmap begins.
    bits = [end - slices[rows] // 8 for end in (committed[at], purge[at], purge[at] + 2 * step[at])]
    page_table = np.where(after[at] > bits[-1], after[at], 0)
    columns = (address[rows], slices[rows], header[rows], words[rows, 3], *bits, page_table)
    return [Arena(*row) for row in np.column_stack(columns).tolist()]
