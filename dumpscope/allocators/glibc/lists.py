"""malloc's lists of freed chunks: the caches, whose chunks still look used, and the bins.

They follow malloc/malloc.c. From 2.32, a cache's link is stored XORed with its own address shifted right by 12.

    tcache, one for each thread:   | counts | a first chunk for each size | ─▶ chunk ─▶ chunk
    fastbin, in the arena:         first chunk ─▶ chunk ─▶ chunk
    bin, in the arena:             ring of | next | previous |
"""

from collections.abc import Iterator
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from dumpscope.allocators.glibc.arenas import Arena
from dumpscope.allocators.glibc.layout import (
    FLAG_BITS,
    TCACHE_LAYOUTS,
    TCACHE_SMALL_BINS,
    Layout,
    TcacheLayout,
)
from dumpscope.heap.blocks import Allocations
from dumpscope.process.dump import Process
from dumpscope.process.memory import AddressSpace, WordSpace, word_index
from dumpscope.support.compiled import hot_loop
from dumpscope.support.parallel import in_steps, rows_where
from dumpscope.support.ranges import Array, Ranges

ENDS, BREAKS, LOOPS = range(3)
ANY_SIZE = 0


class Fault(NamedTuple):
    chunk: int
    problem: str


class Lists(NamedTuple):
    head: Array  # the pointer that malloc will return next
    size: Array  # of each list's chunks


class Cached(NamedTuple):
    tcache: Array  # rows of the used chunks
    fastbins: Array
    faults: list[Fault]


@hot_loop
def _follow(space: WordSpace, lists: Lists, link_bias: int, mask: int, out: Array, fate: Array, last: Array) -> int:
    """Returns how many blocks it stored, or -1 if `out` is too short. Brent's method notices a loop."""
    word, count = 1 << space.shift, 0
    for number in range(len(lists.head)):
        block = last[number] = lists.head[number]
        length = marked = 0
        while True:
            index = word_index(space, block - word, 2) if block > 0 and block % (2 * word) == 0 else -1
            if index < 0 or (lists.size[number] != ANY_SIZE and space.words[index] & ~FLAG_BITS != lists.size[number]):
                fate[number] = BREAKS
                break
            if block == marked:
                fate[number] = LOOPS
                break
            if count == len(out):
                return -1
            out[count] = last[number] = block
            count, length = count + 1, length + 1
            if length & (length - 1) == 0:
                marked = block
            link = space.words[index + 1] ^ (block >> 12 & mask)
            if link == 0:
                break
            block = link + link_bias if link < 1 << 62 else -1
    return count


def find_cached(process: Process, layout: Layout, arenas: list[Arena], used: Allocations) -> Cached:
    memory = process.memory
    tcache, tcache_faults = _members(memory, layout, _tcache_lists(memory, layout, used), 0, "tcache")
    fast, fast_faults = _members(memory, layout, _fastbin_lists(memory, layout, arenas), layout.header, "fastbin")
    fast = np.r_[fast, np.fromiter(_leaving_fastbins(process, layout, arenas), np.int64)]
    tcache_rows, fast_rows = _rows_of(used, tcache), _rows_of(used, fast)
    return Cached(np.setdiff1d(tcache_rows, fast_rows, assume_unique=True), fast_rows, tcache_faults + fast_faults)


def _leaving_fastbins(process: Process, layout: Layout, arenas: list[Arena]) -> Iterator[int]:
    """Blocks that a thread inside malloc has unlinked and not yet returned: each still links to its bin's head."""
    locked, memory = {arena.address for arena in arenas if arena.locked}, process.memory
    for thread in process.threads if locked else ():
        values = set(thread.registers.values())
        for arena, chunk in product(values & locked, values):
            size, link = memory.unpack("PP", chunk + layout.word) or (0, 0)
            index, block = (size & ~FLAG_BITS) // layout.header - 2, chunk + layout.header
            head = memory.word(arena + layout.top_offset - (layout.fastbins - index) * layout.word)
            if 0 <= index < layout.fastbins and head in (link, link ^ block >> 12) and not block >> 62:
                yield block


def _rows_of(used: Allocations, blocks: Array) -> Array:
    blocks = np.sort(blocks)
    rows = used.index(blocks)
    return (
        rows[(rows >= 0) & (used.start[rows] == blocks) & (np.diff(blocks, prepend=0) != 0)] if len(used) else rows[:0]
    )


def _members(
    memory: AddressSpace, layout: Layout, lists: Lists, link_bias: int, name: str
) -> tuple[Array, list[Fault]]:
    """Since 2.32 links are mangled with their own address. Lists only end cleanly when read the right way."""
    readings = []
    for mask in (-1, 0):
        readings.append(_read_lists(memory, lists, link_bias, mask))
        if not readings[-1][1].any():
            break
    blocks, fate, last = min(readings, key=lambda reading: (np.count_nonzero(reading[1]), -len(reading[0])))
    problems = {
        BREAKS: f"it was freed into a {name} list, and its link leads to no chunk of that list",
        LOOPS: f"the {name} list that holds it loops, as it does after a double free",
    }
    rows = np.flatnonzero(fate).tolist()
    return blocks, [Fault(int(last[row]) - layout.header, problems[int(fate[row])]) for row in rows]


def _read_lists(memory: AddressSpace, lists: Lists, link_bias: int, mask: int) -> tuple[Array, Array, Array]:
    room, count = 1 << 9, -1
    while count < 0:
        room *= 6
        out = np.empty(room, np.int64)
        fate, last = np.zeros((2, len(lists.head)), np.int64)
        count = _follow.run(4 * room, memory.word_space, lists, link_bias, mask, out, fate, last)
    return out[:count], fate, last


def _fastbin_lists(memory: AddressSpace, layout: Layout, arenas: list[Arena]) -> Lists:
    bins = np.arange(layout.fastbins)
    first = np.array([arena.address + layout.top_offset for arena in arenas], np.int64) - len(bins) * layout.word
    heads = memory.gather(first[:, None] + bins * layout.word)
    sizes = np.broadcast_to((bins + 2) * layout.header, heads.shape)
    return Lists(heads[heads != 0] + layout.header, sizes[heads != 0])


def _tcache_lists(memory: AddressSpace, layout: Layout, used: Allocations) -> Lists:
    """A thread's tcache is itself a chunk. It is known by its size, and by counters that agree with its lists."""
    heads, sizes = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    requests = [shape.bins * (shape.counter_bytes + layout.word) for shape in TCACHE_LAYOUTS]
    candidates = _sized(used, min(requests), _too_large_for(layout, max(requests)))
    for shape, request in zip(TCACHE_LAYOUTS, requests, strict=True):
        bins = np.arange(shape.bins)
        size_of_bin = np.where(bins < TCACHE_SMALL_BINS, layout.min_size + bins * layout.alignment, ANY_SIZE)
        blocks = _sized(candidates, request, _too_large_for(layout, request)).start
        for first in range(0, len(blocks), 4096):
            entries = _tcache_entries(memory, layout, shape, blocks[first : first + 4096], size_of_bin)
            heads.append(entries[entries != 0])
            sizes.append(np.broadcast_to(size_of_bin, entries.shape)[entries != 0])
    return Lists(np.concatenate(heads), np.concatenate(sizes))


def _too_large_for(layout: Layout, request: int) -> int:
    return layout.chunk_size(layout.chunk_size(request)) + layout.min_size  # malloc may not split off a remainder


def _sized(blocks: Allocations, least: int, below: int) -> Allocations:
    rows = rows_where(lambda rows: (blocks.size[rows] >= least) & (blocks.size[rows] < below), len(blocks))
    return Allocations(blocks.start[rows], blocks.size[rows])


def _tcache_entries(memory: AddressSpace, layout: Layout, shape: TcacheLayout, blocks: Array, sizes: Array) -> Array:
    """The list heads of those blocks that are tcaches, one row each."""
    bins, first_entry = np.arange(shape.bins), shape.bins * shape.counter_bytes
    # A glance at a few heads rules out most of the program's own blocks of this size.
    few = memory.gather(blocks[:, None] + first_entry + bins[::16] * layout.word)
    counts = memory.gather(blocks[:, None] + bins[::16] * shape.counter_bytes, f"u{shape.counter_bytes}")
    few_fit = np.where(few == 0, (counts > 0) == shape.counts_free_slots, _has_size(memory, layout, few, sizes[::16]))
    blocks = blocks[(~few_fit).sum(axis=1) <= 1]
    entries = memory.gather(blocks[:, None] + first_entry + bins * layout.word)
    blocks, entries = blocks[entries.any(axis=1)], entries[entries.any(axis=1)]
    counts = memory.gather(blocks[:, None] + bins * shape.counter_bytes, f"u{shape.counter_bytes}")
    if shape.counts_free_slots:
        counts = counts.max(axis=1, keepdims=True) - counts
    fits = _has_size(memory, layout, entries, sizes)
    good = (fits & (counts > 0)).sum(axis=1)
    # One list may be broken, or half updated by a running thread.
    odd = (((entries != 0) != (counts > 0)) | ((entries != 0) & ~fits)).sum(axis=1)
    return np.where(counts > 0, entries, 0)[(good > odd) & (odd <= 1)]


def _has_size(memory: AddressSpace, layout: Layout, blocks: Array, sizes: Array) -> Array:
    found = memory.gather(blocks - layout.word) & ~FLAG_BITS
    is_large = found >= layout.min_size + TCACHE_SMALL_BINS * layout.alignment
    return (blocks % layout.alignment == 0) & np.where(sizes == ANY_SIZE, is_large, found == sizes)


def bin_faults(memory: AddressSpace, layout: Layout, free: Ranges, has_gaps: bool) -> Iterator[Fault]:
    """Each free chunk's neighbours in its bin must point back at it. That rules out loops without following a list."""
    forward, back = layout.header, layout.header + layout.word

    def worst(rows: slice) -> list[int]:
        chunks = free.start[rows]
        broken = np.zeros(len(chunks), np.int8)
        for out, home in ((forward, back), (back, forward)):
            neighbour = memory.gather(chunks + out)
            wrong = np.flatnonzero(memory.gather(neighbour + home) != chunks)
            if has_gaps:
                wrong = wrong[
                    (memory.offsets(neighbour[wrong] + home) >= 0) & (memory.offsets(chunks[wrong] + out) >= 0)
                ]
            broken[wrong] += 1
        return np.r_[chunks[broken == 2], chunks[broken == 1]][:16].tolist()

    for chunk in chain.from_iterable(in_steps(worst, len(free))):
        yield Fault(chunk, "it is free, and its neighbours in its bin do not point back at it")
