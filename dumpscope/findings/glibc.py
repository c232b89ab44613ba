"""Memory that malloc keeps after the program has freed it, and heaps that are broken."""

from collections.abc import Iterator

from dumpscope.model.glibc import ArenaReport, Damage, FreeMemory, GlibcHeap, Pinner
from dumpscope.model.report import Finding, ProcessReport, Severity
from dumpscope.model.text import KIB, MIB, counted, percent, size

MIN_WASTE = 16 * MIB
MIN_WASTE_SHARE = 0.2
SMALL_WASTE, SMALL_WASTE_SHARE = 4 * MIB, 0.7  # a small process that is mostly waste
MIN_MENTION = 8 * MIB
MIN_BLOATED_ARENAS = 4
MIN_ARENA_WASTE = MIB
MMAP_THRESHOLD = 128 * KIB


def glibc_findings(process: ProcessReport) -> Iterator[Finding]:
    heap = process.heaps.glibc
    if heap is None:
        return
    if heap.damage:
        yield _corruption(process, heap)
    free = heap.free
    bloated = [arena for arena in heap.arena_table if not arena.main and _held(arena.free) >= MIN_ARENA_WASTE]
    # One arena's worth would be free even if all threads shared it.
    surplus = sorted((arena.free for arena in bloated), key=_held)[:-1]
    if len(bloated) >= MIN_BLOATED_ARENAS and _reaches(process, surplus, MIN_WASTE, MIN_WASTE_SHARE):
        yield _arena_bloat(process, heap, bloated)
        free = heap.arena_table[0].free
    limits = ((MIN_WASTE, MIN_WASTE_SHARE), (SMALL_WASTE, SMALL_WASTE_SHARE))
    if any(_reaches(process, [free], *limit) for limit in limits):
        yield _fragmentation(process, heap, free, "warning")
    elif _reaches(process, [free], MIN_MENTION, MIN_WASTE_SHARE):
        yield _fragmentation(process, heap, free, "info")


def _reaches(process: ProcessReport, parts: list[FreeMemory], least: int, share: float) -> bool:
    ledger = process.ledger
    most, certain = sum(map(_held, parts)), sum(part.resident_at_least or 0 for part in parts)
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


def _fragmentation(process: ProcessReport, heap: GlibcHeap, free: FreeMemory, severity: Severity) -> Finding:
    held, holes = _held(free), heap.holes
    up_to = "" if _is_exact(free) else "up to "
    in_use = (heap.used.bytes or 0) + (heap.mmapped.bytes or 0)
    evidence = [
        f"malloc's blocks in use come to {size(in_use)}. It keeps {up_to}{size(held)} more{_share(process, held)}."
    ]
    if holes.typical_size and 2 * holes.bytes >= (heap.free.bytes or 0):
        typical = f", typically of {size(holes.typical_size)}" if holes.count > 1 else ""
        evidence.append(
            f"{size(holes.bytes)} lies in {counted(holes.count, 'hole')}{typical}. "
            "A heap only shrinks from its end, so one surviving block keeps every hole below it."
        )
        if holes.pinners:
            evidence.append(f"The survivors between the holes: {', '.join(map(_pinner, holes.pinners[:4]))}.")
    else:
        evidence.append(f"It is scattered over {counted(free.count or 0, 'free chunk')}, mostly smaller than a page.")
    trimmable = min(heap.trimmable_bytes or 0, held)
    evidence.append(f"`malloc_trim(0)` would return {up_to}{size(trimmable)}: the whole pages inside free chunks.")
    if up_to:
        evidence.append(
            f"This input does not show which pages are resident; at least {size(free.resident_at_least or 0)} are. "
            "An uncompressed kernel core, `--smaps` or `dumpscope snapshot PID --memory` would settle it."
        )
    title = f"malloc still holds {up_to}{size(held)} that the program has freed"
    return Finding("glibc-fragmentation", severity, process.pid, held, title, evidence, _remedy(heap, trimmable, held))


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


def _arena_bloat(process: ProcessReport, heap: GlibcHeap, bloated: list[ArenaReport]) -> Finding:
    held = sum(_held(arena.free) for arena in bloated)
    up_to = "" if all(_is_exact(arena.free) for arena in bloated) else "up to "
    used = sum(arena.used.bytes or 0 for arena in bloated)
    evidence = [
        f"{counted(len(process.threads), 'thread')} use {counted(heap.arenas or 0, 'arena')}, "
        "and what is freed in one arena cannot serve another.",
        f"{len(bloated)} arenas have {size(used)} in use and keep {up_to}{size(held)} free{_share(process, held)}.",
        f"The most in any one is {size(max(_held(arena.free) for arena in bloated))}.",
    ]
    title = f"{len(bloated)} thread arenas hold {up_to}{size(held)} that the program has freed"
    remedy = "Run with `MALLOC_ARENA_MAX=2`, so that threads share free memory, or call `malloc_trim(0)` after jobs."
    return Finding("glibc-arena-bloat", "warning", process.pid, held, title, evidence, remedy)


def _corruption(process: ProcessReport, heap: GlibcHeap) -> Finding:
    first = min(heap.damage, key=lambda damage: damage.mid_update)
    unsure = first.mid_update
    evidence = list(_damage_evidence(first))
    if len(heap.damage) > 1:
        evidence.append(f"The heap is inconsistent in {counted(len(heap.damage) - 1, 'more place')}.")
    if unsure:
        evidence.append(
            "A thread may have been inside malloc when the dump was taken, so this may be an unfinished update."
        )
    where = f" at {first.chunk}" if first.chunk else ""
    title = f"The malloc heap is {'inconsistent' if unsure else 'corrupt'}{where}"
    remedy = "Rebuild with `-fsanitize=address`, or run under `valgrind`, to stop at the write that does it."
    if unsure:
        remedy = "Take another dump: an unfinished update will be gone, and real damage will still be there."
    return Finding("heap-corruption", "info" if unsure else "critical", process.pid, None, title, evidence, remedy)


def _damage_evidence(damage: Damage) -> Iterator[str]:
    yield f"The chunk at {damage.chunk}: {damage.problem}." if damage.chunk else f"{damage.problem.capitalize()}."
    if damage.previous:
        yield (
            f"The chunk before it is at {damage.previous} and takes {damage.previous_size:,} bytes. "
            "A write past its end, or to either chunk after it was freed, would do this."
        )
    if damage.resumed:
        yield f"The walk resumed at {damage.resumed}."
