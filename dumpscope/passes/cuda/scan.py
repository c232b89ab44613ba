"""Finds where GPU code may start, at the speed of reading."""

import numpy as np

from dumpscope.model.memory import AddressSpace
from dumpscope.model.ranges import Array, Ranges
from dumpscope.model.text import KIB
from dumpscope.passes.cuda import cubin, fatbin

STEP = 512 * KIB  # small enough that the second comparison reads from the processor's cache
FATBIN_SIGNATURE = int.from_bytes(fatbin.SIGNATURE, "little", signed=True)


def code_candidates(memory: AddressSpace, within: Ranges) -> Array:
    """The multiples of 4, in order, at which the fixed fields of a fatbin or a cubin are right."""
    found = [np.zeros(0, np.int64)]
    scratch = np.empty(STEP // 4, bool)
    for address, window in memory.windows(within):
        padding = -address % 4
        words = window[padding : padding + (len(window) - padding) // 4 * 4].view("<u4")
        for first in range(0, len(words), len(scratch)):
            part = words[first : first + len(scratch)]
            for magic in (fatbin.MAGIC, cubin.MAGIC):
                if (matches := np.equal(part, magic, out=scratch[: len(part)])).any():
                    found.append(_plausible(memory, address + padding + 4 * (first + np.flatnonzero(matches))))
    return np.sort(np.concatenate(found))


def _plausible(memory: AddressSpace, hits: Array) -> Array:
    def field(offset: int, dtype: str) -> Array:
        return memory.gather(hits + offset, dtype)

    is_fatbin = (field(0, "i8") == FATBIN_SIGNATURE) & (field(18, "u2") == fatbin.ENTRY_VERSION)
    is_cubin = (field(0, "u4") == cubin.MAGIC) & (field(18, "u2") == cubin.EM_CUDA) & (field(58, "u2") == 64)
    return hits[is_fatbin | is_cubin]
