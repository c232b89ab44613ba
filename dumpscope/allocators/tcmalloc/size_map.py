"""Finds the global `SizeMap`, which tcmalloc fills in when it starts (src/common.h).

| class_to_size: 0, 8, 16, ... 262144, in 32 bits | class_to_pages, in 64 bits |
"""

import struct
from itertools import islice
from typing import NamedTuple

import numpy as np

from dumpscope.allocators.slabs import global_variables
from dumpscope.process.dump import Process
from dumpscope.process.memory import AddressSpace
from dumpscope.support.ranges import Array
from dumpscope.support.text import KIB

FIRST_SIZES = (struct.pack("<5i", 0, 8, 16, 32, 48), struct.pack("<5i", 0, 8, 16, 24, 32))
MARK_OFFSET, MARK = 4, FIRST_SIZES[0][4:9]  # of both. A pattern that ends in zeros is slow to find among zeros.
TABLE_LENGTHS = (128, 96)  # the second until 2.7
LARGEST_CLASS = 256 * KIB
MAX_CANDIDATES = 1000


class SizeMap(NamedTuple):
    address: int
    sizes: Array  # by class. Class 0 stands for a block that has a span to itself.
    pages: Array

    @property
    def page_size(self) -> int:
        return LARGEST_CLASS // int(self.pages[-1])


def find_size_maps(process: Process) -> list[SizeMap]:
    memory, variables = process.memory, global_variables(process)
    marked = (at - MARK_OFFSET for at in memory.find(MARK, variables))
    places = islice((at for at in marked if memory.read(at, len(FIRST_SIZES[0])) in FIRST_SIZES), MAX_CANDIDATES)
    return [found for at in places for length in TABLE_LENGTHS if (found := _size_map(memory, at, length))]


def _size_map(memory: AddressSpace, address: int, length: int) -> SizeMap | None:
    sizes = memory.gather(address + 4 * np.arange(length), "i4")
    sizes = sizes[: sizes.argmax() + 1]
    pages = memory.gather((address + 4 * length + 7) // 8 * 8 + 8 * np.arange(len(sizes)))
    if (
        sizes[-1] != LARGEST_CLASS
        or (np.diff(sizes) <= 0).any()
        or pages[0]
        or pages[-1] not in (1, 2, 4, 8, 16, 32, 64)
    ):
        return None
    return SizeMap(address, sizes, pages)
