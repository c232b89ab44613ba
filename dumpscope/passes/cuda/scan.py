"""Finds where GPU code may start, at the speed of reading."""

from itertools import chain

import numpy as np

from dumpscope.passes.cuda import cubin, fatbin
from dumpscope.process.memory import AddressSpace
from dumpscope.support.compiled import ALWAYS, is_compiling, tight_loop
from dumpscope.support.parallel import in_parallel
from dumpscope.support.ranges import Array, Ranges
from dumpscope.support.text import KIB

STEP = 512 * KIB  # small enough that the second comparison reads from the processor's cache
_FATBIN_MAGIC, _CUBIN_MAGIC = np.uint32(fatbin.MAGIC), np.uint32(cubin.MAGIC)
FATBIN_SIGNATURE = int.from_bytes(fatbin.SIGNATURE, "little", signed=True)


def code_candidates(memory: AddressSpace, within: Ranges) -> Array:
    """The multiples of 4, in order, at which the fixed fields of a fatbin or a cubin are right."""
    windows = memory.windows(within)
    parts = in_parallel(lambda window: _candidates(memory, *window), windows, lambda window: len(window[1]) > STEP)
    return np.sort(np.concatenate([np.zeros(0, np.int64), *chain.from_iterable(parts)]))


def _candidates(memory: AddressSpace, address: int, window: Array) -> list[Array]:
    padding, found = -address % 4, []
    words = window[padding : padding + (len(window) - padding) // 4 * 4].view("<u4")
    if is_compiling() and not _has_magic.run(ALWAYS, words):
        return []
    for first in range(0, len(words), STEP // 4):
        for magic in (fatbin.MAGIC, cubin.MAGIC):
            if (matches := words[first : first + STEP // 4] == magic).any():
                found.append(_plausible(memory, address + padding + 4 * (first + np.flatnonzero(matches))))
    return found


@tight_loop
def _has_magic(words: Array) -> bool:
    found = False
    for place in range(len(words)):
        found |= (words[place] == _FATBIN_MAGIC) | (words[place] == _CUBIN_MAGIC)
    return found


def _plausible(memory: AddressSpace, hits: Array) -> Array:
    def field(offset: int, dtype: str) -> Array:
        return memory.gather(hits + offset, dtype)

    is_fatbin = (field(0, "i8") == FATBIN_SIGNATURE) & (field(18, "u2") == fatbin.ENTRY_VERSION)
    is_cubin = (field(0, "u4") == cubin.MAGIC) & (field(18, "u2") == cubin.EM_CUDA) & (field(58, "u2") == 64)
    return hits[is_fatbin | is_cubin]
