"""Follows chunk sizes through one heap, and picks up again after a gap or damage.

It follows malloc/malloc.c. A chunk learns whether it is in use from the lowest bit of the next one's size.

    heap:    | chunk | chunk | ... | top |
    chunk:   | size of the one before, if that is free | size, and 3 flags | what malloc returned ... |
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from dumpscope.allocators.glibc.layout import FLAG_BITS, IS_MMAPPED, NON_MAIN_ARENA, PREV_INUSE, Layout
from dumpscope.process.memory import AddressSpace, WordSpace
from dumpscope.report.glibc import Damage
from dumpscope.support.compiled import tight_loop
from dumpscope.support.parallel import in_background
from dumpscope.support.prefetch import NEXT_PAGE, prefetch
from dumpscope.support.ranges import LOW_63_BITS, Array, Ranges, hex_address
from dumpscope.support.text import KIB

# Why a walk stopped.
AT_END, AT_FENCE, NOT_CAPTURED, BAD_SIZE, BAD_FOOTER, OUT_OF_STEPS = range(6)

# How many chunks a heap has is unknown until it is walked, so a sample decides whether to compile the walk.
SAMPLE_STEPS, INTERPRETED_STEPS = 5_000, 200_000
COMPILED_STEPS = 500_000  # each further leg: more than the steps above which a loop is compiled
WORTH_HALVING = 20 * INTERPRETED_STEPS
SEARCH_WINDOW = 256 * KIB
MAX_RESUMES = 1000
LINKS_TO_RESUME = 16


class Run(NamedTuple):
    """Chunks that follow each other without a fault."""

    start: int
    end: int
    used: int
    free: int
    stop: int
    last: int  # the last chunk, or 0
    legs: tuple["Run", ...] = ()  # its parts, which can be stored side by side


class Columns(NamedTuple):
    used_start: Array  # as in Allocations
    used_size: Array
    free_start: Array  # whole chunks
    free_end: Array


_NOWHERE = Columns(*np.zeros((4, 0), np.int64))


class _Rules(NamedTuple):
    limit: int
    alignment: int
    bad_flags: int
    # A leg ends after so many chunks, or at the first from this address on.
    steps: int
    pause: int


@dataclass(eq=False)
class Heap:
    """One stretch of an arena's memory. Its chunks lie from `first` to `limit`, where the top or a fencepost is."""

    arena: int
    start: int
    end: int
    first: int
    limit: int
    is_main: bool
    has_top: bool
    runs: list[Run] = field(default_factory=list)
    complete: bool = True


@tight_loop
def _walk(space: WordSpace, piece: int, address: int, rules: _Rules, out: Columns) -> tuple[int, int, int, int, int]:
    """Only the next chunk's header tells whether a chunk is free. Chunks are stored where `out` has room."""
    words, shift, (limit, alignment, bad_flags, steps, pause) = space.words, space.shift, rules
    word = 1 << shift
    used = free = last = low = high = origin = 0
    while True:
        if address + 2 * word > high:
            while piece < len(space.end) and address + 2 * word > space.end[piece]:
                piece += 1
            if piece == len(space.end) or address < space.start[piece]:
                return last or address, used, free, NOT_CAPTURED, 0
            low, high, origin = space.start[piece], space.end[piece], space.first_word[piece]
        index = origin + ((address - low) >> shift)
        prefetch(words, index + NEXT_PAGE)
        head = words[index + 1]
        size = head & ~FLAG_BITS
        footer_agrees = True
        if last:
            if not head & PREV_INUSE and words[index] == address - last:
                if free < len(out.free_start):
                    out.free_start[free], out.free_end[free] = last, address
                free += 1
            else:
                footer_agrees = head & PREV_INUSE != 0
                if used < len(out.used_start):
                    out.used_start[used], out.used_size[used] = last + 2 * word, address - last - word
                used += 1
        if address == limit:
            return address, used, free, AT_END, last
        if size < 4 * word or size > limit - address or size & (alignment - 1) or head & bad_flags:
            return address, used, free, AT_FENCE if size == 2 * word else BAD_SIZE, last
        if not footer_agrees:
            return address, used, free, BAD_FOOTER, last
        if used + free >= steps or address >= pause:
            return address, used, free, OUT_OF_STEPS, last
        last = address
        address += size


class Walker:
    def __init__(self, memory: AddressSpace, layout: Layout) -> None:
        self.memory, self.layout = memory, layout
        self.damage: list[tuple[int, Damage]] = []  # with the arena's number
        self._steps = 0
        self._resumes = 0
        self._walked_in_vain = False  # a heap with many faults must not cost half a walk for each

    def survey(self, heap: Heap) -> None:
        """Counts the heap's chunks, so that `store` can fill arrays of the exact size."""
        address: int | None = heap.first
        while address is not None:
            run = self.run(heap, address)
            heap.runs.append(run)
            if run.stop == AT_END:
                return
            fence_end = self.fence_end(run) if heap.is_main else None
            if fence_end:  # the program moved the break itself, or malloc could not
                address = self._resume(heap, fence_end, fresh=True)
                continue
            heap.complete = False
            if run.stop == NOT_CAPTURED:
                address = self._resume(heap, self._next_captured(run.end))
            else:
                address = self._resume(heap, run.end + self.layout.alignment)
                self.damage.append((heap.arena, self._describe(heap, run, address)))

    def run(self, heap: Heap, address: int) -> Run:
        legs = [self._call(heap, address, heap.limit, SAMPLE_STEPS, _NOWHERE)]
        if legs[0].stop == OUT_OF_STEPS:
            expected = SAMPLE_STEPS * (heap.limit - address) // (legs[0].end - address)
            if expected < 20 * INTERPRETED_STEPS and self._steps < INTERPRETED_STEPS:
                legs.append(self._call(heap, legs[0].end, heap.limit, INTERPRETED_STEPS, _NOWHERE))
            elif expected > WORTH_HALVING and not self._walked_in_vain:
                legs += self._in_halves(heap, legs[0].end, expected)
        if legs[-1].stop == OUT_OF_STEPS:
            legs += self._legs(heap, legs[-1].end)
        used, free = sum(leg.used for leg in legs), sum(leg.free for leg in legs)
        self._steps += used + free
        return legs[-1]._replace(start=address, used=used, free=free, legs=tuple(legs))

    def _legs(self, heap: Heap, address: int, pause: int = LOW_63_BITS) -> list[Run]:
        legs = [self._call(heap, address, heap.limit, COMPILED_STEPS, _NOWHERE, pause)]
        while legs[-1].stop == OUT_OF_STEPS and legs[-1].end < pause:
            legs.append(self._call(heap, legs[-1].end, heap.limit, COMPILED_STEPS, _NOWHERE, pause))
        return legs

    def _in_halves(self, heap: Heap, address: int, steps: int) -> list[Run]:
        """Another core starts at what looks like a chunk in the middle. That counts only if this one arrives there."""
        middle = self._first_chained(heap, Ranges.span((address + heap.limit) // 2, SEARCH_WINDOW))
        if middle is None:
            return []
        second_half = in_background(steps, partial(self._legs, heap, middle))
        first, second = self._legs(heap, address, middle), second_half()
        self._walked_in_vain = (first[-1].stop, first[-1].end) != (OUT_OF_STEPS, middle)
        return first if self._walked_in_vain else first + second

    def store(self, heap: Heap, leg: Run, out: Columns) -> None:
        self._call(heap, leg.start, leg.end, max(self._steps, 1) + 1, out)

    def _call(self, heap: Heap, address: int, limit: int, steps: int, out: Columns, pause: int = LOW_63_BITS) -> Run:
        space = self.memory.word_space
        piece = int(np.searchsorted(space.end, address, "right"))
        rules = _Rules(limit, self.layout.alignment, _bad_flags(heap), steps, pause)
        return Run(address, *_walk.run(steps, space, piece, address, rules, out))

    def fence_end(self, run: Run) -> int | None:
        """A piece of the main arena ends in two tiny chunks, or three if its top was nearly used up."""
        header, address = self.layout.header, run.end
        while address < run.end + 3 * header and self._head(address) & ~PREV_INUSE == header:
            address += header
        return address if address >= run.end + 2 * header else None

    def _head(self, chunk: int) -> int:
        return self.memory.word(chunk + self.layout.word) or 0

    def _next_captured(self, address: int) -> int:
        starts = self.memory.captured.start
        row = np.searchsorted(starts, address, "right")
        return int(starts[row]) if row < len(starts) else 1 << 62

    def _resume(self, heap: Heap, after: int, *, fresh: bool = False) -> int | None:
        self._resumes += 1
        if self._resumes > MAX_RESUMES:
            heap.complete = False
            return None
        return self._first_chained(heap, Ranges.of([after], [heap.limit]), fresh=fresh)

    def _first_chained(self, heap: Heap, within: Ranges, *, fresh: bool = False) -> int | None:
        """The first address from which sizes chain up. Memory that is fresh from the system has no footer there."""
        for address, window in self.memory.windows(within, SEARCH_WINDOW):
            chunks = np.arange(self.layout.chunk_at_or_after(address), address + len(window), self.layout.alignment)
            heads = self.memory.gather(chunks + self.layout.word)
            keep = (heads & PREV_INUSE != 0) & (self.memory.gather(chunks) == 0) if fresh else heads != 0
            found = self._chained(heap, chunks[keep & self._fits(heap, chunks, heads)])
            if len(found):
                return int(found[0])
        return None

    def _fits(self, heap: Heap, chunks: Array, heads: Array) -> Array:
        size = heads & ~FLAG_BITS
        well_formed = (size % self.layout.alignment == 0) & (heads & _bad_flags(heap) == 0)
        return well_formed & (size >= self.layout.min_size) & (size <= heap.limit - chunks)

    def _chained(self, heap: Heap, starts: Array) -> Array:
        gather, word, header = self.memory.gather, self.layout.word, self.layout.header
        chunks, arrived = starts, []
        for _ in range(LINKS_TO_RESUME):
            if not len(chunks):
                break
            size = gather(chunks + word) & ~FLAG_BITS
            chunks = chunks + size
            heads = gather(chunks + word)
            agrees = (heads & PREV_INUSE != 0) | (gather(chunks) == size)
            at_fence = (heads & ~PREV_INUSE == header) & (gather(chunks + header + word) == header | PREV_INUSE)
            arrived.append(starts[agrees & ((chunks == heap.limit) | at_fence)])
            alive = agrees & self._fits(heap, chunks, heads)
            starts, chunks = starts[alive], chunks[alive]
        return np.sort(np.concatenate([starts, *arrived]))

    def _describe(self, heap: Heap, run: Run, resumed: int | None) -> Damage:
        """The broken field's value is the program's data, so it stays out of the report."""
        head = self._head(run.end)
        size = head & ~FLAG_BITS
        if run.stop == BAD_FOOTER:
            problem = "it says that the chunk before it is free, but gives another size for that chunk"
        elif size < self.layout.min_size:
            problem = "its size is below the smallest that a chunk can have"
        elif size > heap.limit - run.end:
            problem = "its size runs past the end of the heap"
        elif size % self.layout.alignment:
            problem = f"its size is not a multiple of {self.layout.alignment}"
        else:
            problem = "its flags say that it belongs to another heap"
        return damage_at(self.layout, run.end, problem, run.last, resumed)


def _bad_flags(heap: Heap) -> int:
    return IS_MMAPPED | NON_MAIN_ARENA if heap.is_main else IS_MMAPPED


def damage_at(layout: Layout, chunk: int, problem: str, previous: int = 0, resumed: int | None = None) -> Damage:
    return Damage(
        hex_address(chunk + layout.header),
        problem,
        previous=hex_address(previous + layout.header) if previous else None,
        previous_size=chunk - previous if previous else None,
        resumed=hex_address(resumed + layout.header) if resumed else None,
    )
