"""Weighs the freed memory that an allocator keeps: against the total, and for glibc by where it keeps it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dumpscope.report.allocator import FreeMemory
from dumpscope.report.glibc import ArenaReport, GlibcHeap
from dumpscope.report.report import ProcessReport
from dumpscope.support.text import MIB, percent, size

# Limits are (bytes, share of the total).
LARGE_WASTE = (16 * MIB, 0.2)
# Any program keeps the room of its last few large temporaries, so the less there is, the more it must dominate.
WORTH_A_WARNING = ((64 * MIB, 0.2), (32 * MIB, 0.5), (16 * MIB, 0.6), (4 * MIB, 0.7))
WORTH_A_MENTION = ((8 * MIB, 0.2),)
MIN_SHARE = 0.25  # of the fullest place: less in fastbins or tops is left out, so that a finding has one cause
MAX_SLACK = 0.5  # of the bytes in use
_NONE = FreeMemory(0, 0, 0, 0, 0)


class Kept(NamedTuple):
    """The places where freed memory stays."""

    bins: FreeMemory
    fastbins: FreeMemory
    tops: FreeMemory


def added(parts: Iterable[FreeMemory]) -> FreeMemory:
    rows = [(part.count or 0, part.bytes or 0, part.resident_at_least or 0, held(part)) for part in (_NONE, *parts)]
    count, total, at_least, at_most = map(sum, zip(*rows, strict=True))
    return FreeMemory(count, total, None, at_least, at_most)


def kept_by(arena: ArenaReport) -> Kept:
    """Much of a top may never have been handed out, so only what is surely resident counts."""
    written = arena.top.resident_at_least
    return Kept(arena.free, arena.fastbins, FreeMemory(1, arena.top_bytes, written, written, written))


def by_place(arenas: Iterable[Kept]) -> Kept:
    return Kept(*map(added, zip(Kept(_NONE, _NONE, _NONE), *arenas, strict=True)))


def what_matters(kept: Kept, least_tops: int = 0) -> Kept:
    """Tops of a usual size raise no finding, but they are part of one that is raised anyway."""
    tops = kept.tops if held(kept.tops) >= least_tops else _NONE
    least = MIN_SHARE * max(map(held, (kept.bins, kept.fastbins, tops)))
    return Kept(kept.bins, *(place if held(place) >= least else _NONE for place in (kept.fastbins, tops)))


def can_trim(heap: GlibcHeap, kept: Kept) -> bool:
    return 2 * (heap.trimmable_bytes or 0) >= held(kept.bins) + held(kept.fastbins)


def is_slack(heap: GlibcHeap, kept: Kept) -> bool:
    """Any heap that turns over has small gaps between its blocks, and fills them again."""
    is_mostly_gaps = max(kept, key=held) is kept.bins and not can_trim(heap, kept)
    return is_mostly_gaps and held(added(kept)) < MAX_SLACK * (heap.used.bytes or 0)


def held(free: FreeMemory) -> int:
    return free.resident_at_most or 0


def is_exact(free: FreeMemory) -> bool:
    return (free.resident_at_least or 0) >= 0.99 * held(free)


def reaches(process: ProcessReport, free: FreeMemory, limits: Sequence[tuple[int, float]]) -> bool:
    """Whether it reaches any of the limits."""
    ledger = process.ledger
    most, certain = held(free), free.resident_at_least or 0
    if ledger is None or ledger.basis in ("resident", "touched"):
        return any(most >= max(least, share * (ledger.bytes if ledger else 0)) for least, share in limits)
    # This total counts stacks and arenas that were never used, so also compare the pages that surely were.
    written = ledger.bytes - (ledger.zero_bytes or 0)
    return any(
        most >= max(least, LARGE_WASTE[0], share * ledger.bytes) or certain >= max(least, share * written)
        for least, share in limits
    )


def share_of_total(process: ProcessReport, amount: int) -> str:
    ledger = process.ledger
    return (
        f", {percent(amount, ledger.bytes)} of the {ledger.basis} memory" if ledger and amount <= ledger.bytes else ""
    )


def up_to(free: FreeMemory) -> str:
    return ("" if is_exact(free) else "up to ") + size(held(free))


def residency_evidence(free: FreeMemory) -> list[str]:
    if is_exact(free):
        return []
    return [
        f"This input does not show which pages are resident; at least {size(free.resident_at_least or 0)} are. "
        "A kernel core that still has its holes, `--smaps` or `dumpscope snapshot PID --memory` would settle it."
    ]
