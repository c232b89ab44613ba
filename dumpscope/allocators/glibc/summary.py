"""Turns the chunks into the Report's figures and the ledger's claims."""

import numpy as np

from dumpscope.allocators.glibc.chunks import Chunks
from dumpscope.allocators.glibc.residency import Weigher
from dumpscope.allocators.glibc.walk import Heap
from dumpscope.process.claims import Claims, Layer
from dumpscope.process.dump import Process
from dumpscope.process.memory import PAGE
from dumpscope.report.common import SizeClass, Tally, size_classes
from dumpscope.report.glibc import ArenaReport, GlibcHeap, HeapStrip, Holes, Pinner
from dumpscope.report.ledger import Label
from dumpscope.support.counting import count_values
from dumpscope.support.parallel import in_steps
from dumpscope.support.ranges import Array, Ranges, hex_address, sorted_set

MALLOC = Label("glibc", "glibc malloc")
STRIP_PARTS = 240
MAX_STRIPS = 24
MAX_PINNERS = 6
SMALL_SIZE = 4096
MAX_SURVIVORS = 32


def claims(chunks: Chunks) -> list[Claims]:
    """Earlier claims win, so the used chunks need not be listed: they are what is left of the walk."""
    whole = Ranges.of(*zip(*((heap.start, heap.end) for heap in chunks.heaps if heap.complete), strict=True))
    parts = (
        (chunks.free, Label("free", "Freed, kept by malloc")),
        (chunks.cached, Label("cached", "Freed, in malloc's caches")),
        (chunks.tops, Label("top", "Unused top of the heaps")),
        (chunks.walked, Label("used", "In use")),
        (chunks.mappings_in_use, Label("mmapped", "In use, mmapped")),
        (_margins(chunks, whole), Label("bookkeeping", "Arena headers")),
    )
    return [Claims.all_of(Layer.ALLOCATOR, ranges, MALLOC, label) for ranges, label in parts if len(ranges)]


def _margins(chunks: Chunks, whole: Ranges) -> Ranges:
    """A larger gap in the main arena is memory that the program took with sbrk."""
    gaps = whole - Ranges.union([chunks.walked, chunks.tops])
    return gaps[gaps.end - gaps.start < 4096]


def summarize(process: Process, chunks: Chunks) -> GlibcHeap:
    weigher = Weigher(process, chunks.layout)
    table = [_arena_report(chunks, number, weigher) for number in range(len(chunks.arenas))]
    mapped = chunks.mappings_in_use
    return GlibcHeap(
        arenas=len(table),
        used=Tally(sum(row.used.count or 0 for row in table), sum(row.used.bytes or 0 for row in table)),
        free=weigher.weigh(chunks.free),
        cached=_tally(chunks.cached),
        top_bytes=chunks.tops.total,
        mmapped=_tally(mapped),
        partial=chunks.heap.partial,
        fastbins=_tally(chunks.fastbins),
        trimmable_bytes=weigher.trimmable(_trimmed_ranges(chunks)),
        holes=_holes(process, chunks),
        used_sizes=_used_sizes(chunks),
        free_sizes=size_classes(chunks.free.end - chunks.free.start),
        arena_table=table,
        map=[_strip(chunks, heap) for heap in _largest(chunks.heaps)],
        damage=chunks.damage,
    )


def _trimmed_ranges(chunks: Chunks) -> Ranges:
    """malloc_trim first merges the fastbins' chunks with their neighbours. It leaves a thread arena's top alone."""
    free, fast = chunks.free, chunks.fastbins
    matters, neighbours = free.end - free.start > PAGE, free.index(np.r_[fast.start - 1, fast.end])
    matters[neighbours[neighbours >= 0]] = True
    merged = Ranges.union([free[matters], fast, chunks.tops])
    thread_ends = [heap.end for heap in chunks.heaps if heap.has_top and not heap.is_main]
    return merged[~np.isin(merged.end, thread_ends)]


def chunk_sizes(chunks: Chunks, rows: Array | slice) -> Array:
    """The bytes of these allocations, in address order, with their headers or with their whole mappings."""
    return chunks.heap.costs(chunks.allocations[rows])


def _used_sizes(chunks: Chunks) -> list[SizeClass]:
    """Counting each small size is far quicker than classing each chunk."""
    small, large = np.zeros(SMALL_SIZE + 1, np.int64), [np.zeros(0, np.int64)]

    def count(rows: slice) -> tuple[Array, Array]:
        sizes = chunk_sizes(chunks, rows)
        return count_values(sizes, SMALL_SIZE), sizes[sizes >= SMALL_SIZE]

    for counts, others in in_steps(count, len(chunks.allocations)):
        small += counts
        large.append(others)
    totals = small * np.arange(len(small))
    bounds = [1 << bits for bits in range(SMALL_SIZE.bit_length() - 1)]
    classes = [SizeClass(low, int(small[low : 2 * low].sum()), int(totals[low : 2 * low].sum())) for low in bounds]
    return [each for each in classes if each.count] + size_classes(np.concatenate(large))


def _tally(ranges: Ranges) -> Tally:
    return Tally(len(ranges), ranges.total)


def _within(ranges: Ranges, heaps: list[Heap]) -> Ranges:
    parts = [ranges[slice(*np.searchsorted(ranges.start, [heap.start, heap.end]))] for heap in heaps]
    if len(parts) == 1:
        return parts[0]
    return Ranges(
        *(np.concatenate([ranges.start[:0], *side]) for side in ([p.start for p in parts], [p.end for p in parts]))
    )


def _arena_report(chunks: Chunks, number: int, weigher: Weigher) -> ArenaReport:
    arena, heaps = chunks.arenas[number], [heap for heap in chunks.heaps if heap.arena == number]
    runs = [run for heap in heaps for run in heap.runs]
    free, cached = _within(chunks.free, heaps), _within(chunks.cached, heaps)
    used_bytes = sum(run.end - run.start for run in runs) - free.total - cached.total
    top = Ranges.union(Ranges.span(heap.limit, heap.end - heap.limit) for heap in heaps if heap.has_top)
    return ArenaReport(
        address=hex_address(arena.address) if arena else None,
        main=number == 0,
        heaps=len(heaps),
        threads=arena.threads if arena else None,
        system_bytes=arena.system_bytes if arena else None,
        used=Tally(sum(run.used for run in runs) - len(cached), used_bytes),
        free=weigher.weigh(free),
        cached=_tally(cached),
        top_bytes=top.total,
        fastbins=weigher.weigh(_within(chunks.fastbins, heaps)),
        top=weigher.weigh(top),
    )


def pinning_rows(process: Process, chunks: Chunks) -> Array:
    """The allocations that border a hole, and all of those between two holes where they are few."""
    holes, blocks = _large(process, chunks.free), chunks.allocations
    bordering = blocks.index(np.r_[holes.start, holes.end + chunks.layout.header])
    first, end = np.searchsorted(blocks.start, holes.end[:-1]), np.searchsorted(blocks.start, holes.start[1:])
    few = (end - first <= MAX_SURVIVORS) & (holes.start[1:] - holes.end[:-1] < (holes.end - holes.start)[1:])
    between = [(first + step)[few & (first + step < end)] for step in range(MAX_SURVIVORS)]
    return sorted_set(np.concatenate([bordering[bordering >= 0], *between]))


def _large(process: Process, free: Ranges) -> Ranges:
    """Small holes beside huge ones would name the wrong pinners."""
    sizes = free.end - free.start
    return free[sizes >= max(process.page_size, (_typical(sizes) or 0) // 8)]


def _typical(sizes: Array) -> int | None:
    if not len(sizes):
        return None
    ordered = np.sort(sizes)
    running = np.cumsum(ordered)
    return int(ordered[np.searchsorted(running, running[-1] // 2, "right")])


def _holes(process: Process, chunks: Chunks) -> Holes:
    holes = _large(process, chunks.free)
    sizes, counts = np.unique(chunk_sizes(chunks, pinning_rows(process, chunks)), return_counts=True)
    # Of the sizes that recur from hole to hole, the largest is likeliest to be data that the user knows.
    commonest = np.lexsort((-counts, -sizes * (2 * counts >= len(holes))))[:MAX_PINNERS]
    pinners = [Pinner(int(sizes[row]), int(counts[row])) for row in commonest]
    return Holes(len(holes), holes.total, _typical(holes.end - holes.start), pinners)


def _largest(heaps: list[Heap]) -> list[Heap]:
    largest = sorted((heap for heap in heaps if heap.limit > heap.first), key=lambda heap: heap.first - heap.limit)[
        :MAX_STRIPS
    ]
    return sorted(largest, key=lambda heap: (heap.arena, heap.start))


def _strip(chunks: Chunks, heap: Heap) -> HeapStrip:
    """The parts cover the chunks, up to the top. What was not walked counts as used."""
    edges = heap.first + (heap.limit - heap.first) * np.arange(STRIP_PARTS + 1) // STRIP_PARTS
    width = np.diff(edges)
    used = width - sum(_within(each, [heap]).overlap(edges[:-1], edges[1:]) for each in (chunks.free, chunks.cached))
    percent = -(-100 * used // np.maximum(width, 1))
    holes = _within(chunks.free, [heap])
    ends = sorted_set(np.searchsorted(edges, holes.end[holes.end - holes.start >= 2 * width.max()], "right") - 1)
    pins = [part for part in ends.tolist() if part < STRIP_PARTS and percent[part] < 50]
    return HeapStrip(hex_address(heap.start), heap.end - heap.start, heap.arena, percent.tolist(), pins)
