"""Finds the few parts of a long log that are worth reading, in one pass at about the speed of grep."""

from collections.abc import Iterator

import numpy as np

from dumpscope.ingest.files import decode
from dumpscope.model.memory import Buffer
from dumpscope.model.text import KIB, MIB, size

BLOCK = 128 * KIB
MAX_KEPT = 4 * MIB
WORD = 8
# Each has 15 bytes or more, so wherever it starts it covers one aligned word, and only those need a look.
MARKERS = (
    b"Tried to allocate",
    b"CUDA out of memory",
    b"error: out of memory",
    b"(2) : out of memory",
    b"would exceed allowed",
    b"Free (according to",
    b"GPU reserved memory",
    b"Killed process ",
    b"invoked oom-killer",
    b"oom-kill event(s)",
    b" oom_kill event",
    b"exceeded memory limit",
    b"Exceeded job memory",
    b"Exceeded step memory",
    b"[WinError 1455]",
    b"(os error 1455)",
    b"paging file is too",
    b"bytes allocated in",
    b"avg/max bytes resid",
    b"Total (incl. mmap)",
    b'<system type="current"',
    b"Number of GC Heaps",
    b"TotalSize Class",
    b"Pinned Handles:",
    b"- Usage Summary",
    b"- Usage SUMMARY",
    b"Termination on corr",
    b"Private_Dirty: ",
    b"voluntary_ctxt_",
    b" 00000000 00:00 0",
    b"---   [ anon ]\n",
    b"%CPU  %MEM     TIME+",
    b"%CPU %MEM    VSZ",
)
_MIXER, _SLOT_BITS = np.uint64(0x9E3779B97F4A7C15), 18


def marked_parts(data: Buffer, warnings: list[str]) -> str:
    """The blocks that hold a marker, with their neighbours and the end, as whole lines."""
    if b"\0" in data[:4]:
        data = decode(data[:]).encode()
    last = (len(data) - 1) // BLOCK
    kept = {last}
    for block in _marked_blocks_from_the_end(data):
        if len(kept) * BLOCK >= MAX_KEPT:
            warnings.append(f"This log reports on memory many times: only the last {size(MAX_KEPT)} of that was read.")
            break
        kept.update(range(max(block - 1, 0), min(block + 1, last) + 1))
    parts = []
    for block in sorted(kept):
        part = data[block * BLOCK : (block + 1) * BLOCK]
        if block and block - 1 not in kept:
            part = part[part.find(b"\n") + 1 :]
        if block < last and block + 1 not in kept:
            part = part[: part.rfind(b"\n") + 1]
        parts.append(part)
    return decode(b"".join(parts))


def _marked_blocks_from_the_end(data: Buffer) -> Iterator[int]:
    owners: dict[int, set[bytes]] = {}
    for marker in MARKERS:
        for shift in range(WORD):
            owners.setdefault(int.from_bytes(marker[shift : shift + WORD], "little"), set()).add(marker)
    wanted = np.zeros(1 << _SLOT_BITS, bool)
    wanted[_slots(np.array(list(owners), np.uint64))] = True
    for start in reversed(range(0, len(data), BLOCK)):
        words = np.frombuffer(data, "<u8", min(BLOCK, len(data) - start) // WORD, start)
        seen = owners.keys() & words[wanted.take(_slots(words), mode="wrap")].tolist()
        suspects = {marker for word in seen for marker in owners[word]}
        if any(data.find(marker, max(start - WORD, 0), start + BLOCK + len(marker)) >= 0 for marker in suspects):
            yield start // BLOCK


def _slots(words: np.ndarray) -> np.ndarray:
    mixed = words * _MIXER
    mixed >>= np.uint64(64 - _SLOT_BITS)
    return mixed.view(np.int64)
