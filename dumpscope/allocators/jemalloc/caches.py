"""Threads' caches. To its slab, a cached block is still in use (include/jemalloc/internal/cache_bin.h).

A thread's storage has an array of bins, one for each size class. Each bin has a stack of pointers, and the stacks
follow each other in one block:

    bin, until 5.2:   | low water : 32, count : 32 | requests | end of its stack |
    bin, from 5.3:    | top of its stack | requests | low 16 bits of: low water, start of the stack, end of the stack |

jemalloc lists the caches only if it was built with statistics, and Rust's builds are not. So the arrays are found by
that pattern, which also finds the caches of threads that a fork left behind.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dumpscope.allocators.slabs import anonymous_memory, places_in_groups
from dumpscope.allocators.slabs.table import CACHED, INTERNAL, USED, Slots, Walk
from dumpscope.process.dump import Process
from dumpscope.process.memory import AddressSpace
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.text import KIB

BIN_WORDS = 3
MIN_BINS = 30  # in a row. The small sizes alone have 36.
GLANCE_WORDS = 64  # so one look at every so many words meets each array
ARRAY_WORDS = 512  # the most from one end of a thread's bins to the other
MAX_STACK = 64 * KIB
STACKS_BEGIN = 0x7A7A7A7A7A7A7A7A  # from 5.3, the word before the first stack
MAX_THREAD_STORAGE = 256 * KIB
LEAF_SPAN = 1 << 30  # the addresses that one leaf covers, or a part of them where pages are larger


class Cache(NamedTuple):
    stacks: int  # where the first begins
    top: Array  # by bin
    length: Array


def mark_caches(process: Process, walks: Sequence[Walk]) -> None:
    memory, variables = process.memory, {walk: [walk.variables] for walk in walks}
    for start, end in _near_bins(memory, _thread_storage(process, walks), walks):
        words = memory.gather(np.arange(start, end, 8))
        for walk in walks:
            for cache in (*_caches_from_5_3(memory, words), *_caches_until_5_2(words, walk.slots)):
                walk.knows_caches |= _mark(memory, walk, cache)
            variables[walk].append(_tree_keys(start, words, walk))
    for walk in walks:
        walk.variables = Ranges.union(variables[walk])


def _tree_keys(address: int, words: Array, walk: Walk) -> Ranges:
    """Beside its bins, a thread remembers some leaves of the radix tree (rtree_tsd.h), each after its first address.

    Such a key would pass for a pointer to whichever block lies there.
    """
    is_key = (words[:-1] > 0) & (words[:-1] % LEAF_SPAN == 0) & (walk.records.index(words[1:]) >= 0)
    keys = address + 8 * np.flatnonzero(is_key)
    return Ranges(keys, keys + 8)


def _thread_storage(process: Process, walks: Sequence[Walk]) -> Ranges:
    """A library that was loaded late gets its threads' storage from malloc, which may be another copy of jemalloc."""
    taken = [part for walk in walks for part in (walk.idle, walk.returned, walk.records)]
    for walk in walks:
        size = walk.slots.slabs.size
        could_be_storage = (size >= 2 * KIB) & (size <= MAX_THREAD_STORAGE) & (len(walks) > 1)
        taken.append(walk.slots.slabs.spans[~could_be_storage])
    return anonymous_memory(process) - Ranges.union(taken)


def _near_bins(memory: AddressSpace, within: Ranges, walks: Sequence[Walk]) -> Ranges:
    """Around each place where a few bins seem to follow each other, and to point to jemalloc's memory."""
    own = Ranges.union(part for walk in walks for part in (walk.slots.slabs.spans, walk.records))
    hits = [np.zeros(0, np.int64)]
    for address, window in memory.windows(within):
        words = memory.words(address, len(window))
        glances = (
            words[: len(words) // GLANCE_WORDS * GLANCE_WORDS].reshape(-1, GLANCE_WORDS)[:, : 4 * BIN_WORDS].copy()
        )
        for at in range(BIN_WORDS):
            one, two, three = (glances[:, at + BIN_WORDS * number] for number in range(3))
            rows = np.flatnonzero(_is_stack_size(two - one) & _is_stack_size(three - two))
            hits.append(address + 8 * GLANCE_WORDS * rows[own.index(one[rows]) >= 0])
    near = np.concatenate(hits)
    return Ranges.of(near - 8 * ARRAY_WORDS, near + 8 * ARRAY_WORDS)


def _is_stack_size(size: Array) -> Array:
    return (size > 0) & (size <= MAX_STACK) & (size % 8 == 0)


def _arrays(words: Array, follows: Callable[[Array, Array], Array]) -> Iterator[tuple[int, Array]]:
    """Each long run of bins, with the index of its first word. `follows` compares bins with those before them."""
    for phase in range(BIN_WORDS):
        bins = words[phase : phase + (len(words) - phase) // BIN_WORDS * BIN_WORDS].reshape(-1, BIN_WORDS)
        edges = np.flatnonzero(np.diff(follows(bins[1:], bins[:-1]), prepend=False, append=False)).reshape(-1, 2)
        for first, last in edges[edges[:, 1] - edges[:, 0] >= MIN_BINS].tolist():
            yield phase + BIN_WORDS * first, bins[first : last + 1]


def _caches_from_5_3(memory: AddressSpace, words: Array) -> Iterator[Cache]:
    def bounds(bins: Array) -> tuple[Array, Array]:
        top = bins[:, 0]
        return top - (top - (bins[:, 2] >> 16) & 0xFFFF), top + ((bins[:, 2] >> 32) - top & 0xFFFF)

    def follows(bins: Array, before: Array) -> Array:
        start, end = bounds(bins)
        return (start == bounds(before)[1]) & _is_stack_size(end - start)

    for _, bins in _arrays(words, follows):
        start, end = bounds(bins)
        if memory.word(int(start[0]) - 8) == STACKS_BEGIN:
            yield Cache(int(start[0]), bins[:, 0], (end - bins[:, 0]) // 8)


def _caches_until_5_2(words: Array, slots: Slots) -> Iterator[Cache]:
    def fits(bins: Array, room: Array) -> Array:
        low_water, count = bins[:, 0] << 32 >> 32, bins[:, 0] >> 32
        return _is_stack_size(room) & (low_water >= -1) & (low_water <= count) & (count >= 0) & (count <= room // 8)

    for first, small in _arrays(words, lambda bins, before: fits(bins, bins[:, 2] - before[:, 2])):
        slot, offset = slots.holding(small[[0, -1], 2] - 8)
        if slot[0] < 0 or slot[0] != slot[1] or offset[0] + 8 != small[1, 2] - small[0, 2]:
            continue  # the first stack begins its block, and is as large as the second
        # The large sizes' bins come after some other fields.
        after = words[first + small.size :][:ARRAY_WORDS]
        ends = 2 + np.flatnonzero((after[2:] > small[-1, 2]) & (slots.holding(after[2:] - 8)[0] == slot[0]))
        large = after[ends[:, None] + np.arange(-2, 1)]
        bins = np.r_[small, large[fits(large, np.diff(large[:, 2], prepend=small[-1, 2]))]]
        length = np.clip(bins[:, 0] >> 32, 0, MAX_STACK // 8)
        yield Cache(int(small[0, 2] - 8 - offset[0]), bins[:, 2] - 8 * length, length)


def _mark(memory: AddressSpace, walk: Walk, cache: Cache) -> bool:
    """Whether the cache is this copy's. The stacks keep old pointers above their tops, so they must not be scanned."""
    slots = walk.slots
    (home,), _ = slots.holding(np.array([cache.stacks]))
    if walk.records.row_of(cache.stacks) is None and (home < 0 or slots.state[home] != USED):
        return False
    slot, offset = slots.holding(memory.gather(np.repeat(cache.top, cache.length) + 8 * places_in_groups(cache.length)))
    slot = slot[(slot >= 0) & (offset == 0)]
    slots.state[slot[slots.state[slot] == USED]] = CACHED
    if home >= 0:
        slots.state[home] = INTERNAL
    return True
