"""Memory that malloc keeps after the program has freed it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dumpscope.model.glibc import ArenaReport, FreeMemory, GlibcHeap, Pinner
from dumpscope.model.report import Finding, ProcessReport, Severity
from dumpscope.model.text import KIB, MIB, counted, percent, size

MIN_WASTE = 16 * MIB
MIN_WASTE_SHARE = 0.2
SMALL_WASTE, SMALL_WASTE_SHARE = 4 * MIB, 0.7  # a small process that is mostly waste
MIN_MENTION = 8 * MIB
MIN_BLOATED_ARENAS = 4
MIN_ARENA_WASTE = MIB
MMAP_THRESHOLD = 128 * KIB
USUAL_TOP = 65 * MIB  # left to itself, malloc raises its trim threshold as far as 64 MiB
MIN_BESIDE_BINS = 0.25  # of what the bins hold: less in fastbins or tops is left out, so that a finding has one cause
_NONE = FreeMemory(0, 0, 0, 0, 0)
_MERGE_FASTBINS = "Call `malloc_trim(0)` after each batch of frees: it merges those chunks, and returns their pages."


class _Kept(NamedTuple):
    """The places where freed memory stays."""

    bins: FreeMemory
    fastbins: FreeMemory
    tops: FreeMemory


def glibc_findings(process: ProcessReport) -> Iterator[Finding]:
    heap = process.heaps.glibc
    if heap is None or not heap.arena_table:
        return
    arenas, bins = heap.arena_table, heap.free
    if bloat := _arena_bloat(process, heap):
        yield bloat
        arenas, bins = arenas[:1], arenas[0].free
    kept = _what_matters(_Kept(bins, _sum(arena.fastbins for arena in arenas), _written_top(arenas[0])))
    limits = ((MIN_WASTE, MIN_WASTE_SHARE), (SMALL_WASTE, SMALL_WASTE_SHARE))
    if any(_reaches(process, _sum(kept), *limit) for limit in limits):
        yield _fragmentation(process, heap, kept, "warning")
    elif _reaches(process, _sum(kept), MIN_MENTION, MIN_WASTE_SHARE):
        yield _fragmentation(process, heap, kept, "info")


def _sum(parts: Iterable[FreeMemory]) -> FreeMemory:
    rows = [(part.count or 0, part.bytes or 0, part.resident_at_least or 0, _held(part)) for part in (_NONE, *parts)]
    count, total, at_least, at_most = map(sum, zip(*rows, strict=True))
    return FreeMemory(count, total, None, at_least, at_most)


def _written_top(arena: ArenaReport) -> FreeMemory:
    """Much of a top may never have been handed out, so only what is surely resident counts."""
    written = arena.top.resident_at_least
    return FreeMemory(1, arena.top_bytes, written, written, written)


def _what_matters(kept: _Kept) -> _Kept:
    least = MIN_BESIDE_BINS * _held(kept.bins)
    fastbins = kept.fastbins if _held(kept.fastbins) >= least else _NONE
    return _Kept(kept.bins, fastbins, kept.tops if _held(kept.tops) >= max(least, USUAL_TOP) else _NONE)


def _reaches(process: ProcessReport, free: FreeMemory, least: int, share: float) -> bool:
    ledger = process.ledger
    most, certain = _held(free), free.resident_at_least or 0
    if ledger is None or ledger.basis in ("resident", "touched"):
        return most >= max(least, share * (ledger.bytes if ledger else 0))
    # This total counts stacks and arenas that were never used, so also compare the pages that surely were.
    written = ledger.bytes - (ledger.zero_bytes or 0)
    return most >= max(MIN_WASTE, share * ledger.bytes) or certain >= max(least, share * written)


def _held(free: FreeMemory) -> int:
    return free.resident_at_most or 0


def _is_exact(free: FreeMemory) -> bool:
    return (free.resident_at_least or 0) >= 0.99 * _held(free)


def _share(process: ProcessReport, amount: int) -> str:
    ledger = process.ledger
    return (
        f", {percent(amount, ledger.bytes)} of the {ledger.basis} memory" if ledger and amount <= ledger.bytes else ""
    )


def _up_to(free: FreeMemory) -> str:
    return ("" if _is_exact(free) else "up to ") + size(_held(free))


def _fragmentation(process: ProcessReport, heap: GlibcHeap, kept: _Kept, severity: Severity) -> Finding:
    free, in_use = _sum(kept), (heap.used.bytes or 0) + (heap.mmapped.bytes or 0)
    held, largest = _held(free), max(kept, key=_held)
    evidence = [f"malloc's blocks in use come to {size(in_use)}. It keeps {_up_to(free)} more{_share(process, held)}."]
    if _held(kept.bins) >= MIN_BESIDE_BINS * _held(largest):
        evidence += _in_bins(heap, kept.bins)
    evidence += _beside_bins(kept)
    trimmable, up_to = min(heap.trimmable_bytes or 0, held), "" if _is_exact(free) else "up to "
    evidence.append(f"`malloc_trim(0)` would return {up_to}{size(trimmable)}: the whole pages inside free chunks.")
    if up_to:
        evidence.append(
            f"This input does not show which pages are resident; at least {size(free.resident_at_least or 0)} are. "
            "An uncompressed kernel core, `--smaps` or `dumpscope snapshot PID --memory` would settle it."
        )
    if largest is kept.bins or 2 * trimmable < held:
        remedy = _remedy(heap, trimmable, held)
    elif largest is kept.fastbins:
        remedy = _MERGE_FASTBINS
    else:
        remedy = (
            "Call `malloc_trim(0)` after each batch of frees, and see whether the program raises `M_TRIM_THRESHOLD`."
        )
    title = f"malloc still holds {_up_to(free)} that the program has freed"
    return Finding("glibc-fragmentation", severity, process.pid, held, title, evidence, remedy)


def _in_bins(heap: GlibcHeap, free: FreeMemory) -> Iterator[str]:
    holes = heap.holes
    if not holes.typical_size or 2 * holes.bytes < (heap.free.bytes or 0):
        chunks = counted(free.count or 0, "free chunk")
        yield f"{size(free.bytes or 0)} is scattered over {chunks}, mostly smaller than a page."
        return
    typical = f", typically of {size(holes.typical_size)}" if holes.count > 1 else ""
    yield (
        f"{size(holes.bytes)} lies in {counted(holes.count, 'hole')}{typical}. "
        "A heap only shrinks from its end, so one surviving block keeps every hole below it."
    )
    if holes.pinners:
        yield f"The survivors between the holes: {', '.join(map(_pinner, holes.pinners[:4]))}."


def _beside_bins(kept: _Kept) -> Iterator[str]:
    if _held(kept.fastbins):
        yield (
            f"{size(kept.fastbins.bytes or 0)} is in {counted(kept.fastbins.count or 0, 'small chunk')}, in fastbins. "
            "malloc does not merge those until a large block is allocated or freed, so their heap cannot shrink."
        )
    if _held(kept.tops):
        where = "the heap" if kept.tops.count == 1 else "their heaps"
        yield f"{size(_held(kept.tops))} is at the top of {where}, which malloc returns only past its trim threshold."


def _pinner(pinner: Pinner) -> str:
    return f"{pinner.count:,} × {size(pinner.size)}" + (f" ({pinner.type})" if pinner.type else "")


def _remedy(heap: GlibcHeap, trimmable: int, held: int) -> str:
    if 2 * trimmable < held:
        return (
            "malloc can reuse this memory, but cannot return pages that still hold survivors. "
            "Keep the long-lived data apart from the short-lived, in one buffer allocated up front (a ring)."
        )
    steps = []
    hole_is_a_block = (heap.holes.typical_size or 0) >= MMAP_THRESHOLD
    if hole_is_a_block:
        steps.append(
            f"Run with `MALLOC_MMAP_THRESHOLD_={MMAP_THRESHOLD}`, so that freed large blocks go back to the system."
        )
    steps.append(f"{'Or call' if steps else 'Call'} `malloc_trim(0)` after each batch of frees.")
    steps.append(
        "To remove the cause, keep the long-lived data in one buffer allocated up front (a ring), "
        "or use jemalloc, which keeps sizes apart: `LD_PRELOAD=libjemalloc.so.2`."
    )
    return " ".join(steps)


def _arena_bloat(process: ProcessReport, heap: GlibcHeap) -> Finding | None:
    threads = [(arena, _Kept(arena.free, arena.fastbins, _written_top(arena))) for arena in heap.arena_table[1:]]
    matters = _what_matters(_by_place(kept for _, kept in threads))
    threads = [
        (arena, _Kept(*(own if _held(whole) else _NONE for own, whole in zip(kept, matters, strict=True))))
        for arena, kept in threads
    ]
    bloated = [(arena, kept) for arena, kept in threads if _held(_sum(kept)) >= MIN_ARENA_WASTE]
    by_arena = sorted((_sum(kept) for _, kept in bloated), key=_held)
    # One arena's worth would be free even if all threads shared it.
    if len(bloated) < MIN_BLOATED_ARENAS or not _reaches(process, _sum(by_arena[:-1]), MIN_WASTE, MIN_WASTE_SHARE):
        return None
    kept, free = _by_place(kept for _, kept in bloated), _sum(by_arena)
    used = sum(arena.used.bytes or 0 for arena, _ in bloated)
    evidence = [
        f"{counted(len(process.threads), 'thread')} use {counted(heap.arenas or 0, 'arena')}, "
        "and what is freed in one arena cannot serve another.",
        f"{len(bloated)} arenas have {size(used)} in use and keep {_up_to(free)} free{_share(process, _held(free))}.",
        *_beside_bins(kept),
        f"The most in any one is {size(_held(by_arena[-1]))}.",
    ]
    title = f"{len(bloated)} thread arenas hold {_up_to(free)} that the program has freed"
    return Finding("glibc-arena-bloat", "warning", process.pid, _held(free), title, evidence, _bloat_remedy(kept))


def _by_place(arenas: Iterable[_Kept]) -> _Kept:
    return _Kept(*map(_sum, zip(_Kept(_NONE, _NONE, _NONE), *arenas, strict=True)))


def _bloat_remedy(kept: _Kept) -> str:
    largest = max(kept, key=_held)
    if largest is kept.tops:
        return f"Run with `MALLOC_TRIM_THRESHOLD_={MMAP_THRESHOLD}`. `malloc_trim(0)` leaves these tops alone."
    if largest is kept.fastbins:
        return _MERGE_FASTBINS
    return "Run with `MALLOC_ARENA_MAX=2`, so that threads share free memory, or call `malloc_trim(0)` after jobs."
