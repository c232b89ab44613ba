"""The words in objects that may stand for native memory without being plain pointers to it."""

import numpy as np

from dumpscope.heap.naming import TypeKind
from dumpscope.heap.objects import Fields
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.census import blocks_of_types, objects_in
from dumpscope.runtimes.cpython.loops import Blocks
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.runtimes.cpython.slots import Words
from dumpscope.runtimes.cpython.types import Objects, Shape, Types
from dumpscope.support.ranges import Array

_MOST_HANDLES = 100_000  # of one type. What is commoner is small, and reading its words again would take long.
_MOST_FIELDS = 32


def large_integers(reader: Reader, _: Types, integers: Objects) -> list[Words]:
    """Those with two 30-bit digits, as a 64-bit process's addresses have, whose value is an address in the dump."""
    two_digits = 2 << 3 if reader.layout.minor >= 12 else 2
    rows = np.flatnonzero(reader.gather(integers.address + reader.at.ob_size) == two_digits)
    digits = reader.gather(integers.address[rows] + reader.at.int_digits)
    values = (digits >> 32 << 30) | (digits & 0xFFFF_FFFF)
    is_address = reader.memory.offsets(values) >= 0
    return [Words(rows[is_address], values[is_address])]


def extension_fields(reader: Reader, types: Types, blocks: Blocks, kinds: Array, instances: Array) -> Fields:
    is_extension = (types.shape == Shape.OTHER) & np.isin(kinds, (TypeKind.CLASS, TypeKind.OWN_CLASS))
    rows = blocks_of_types(blocks, is_extension & (instances <= _MOST_HANDLES))
    objects = objects_in(blocks, rows)
    count = np.minimum((types.native_size[objects.type] - reader.at.body) // at.WORD, _MOST_FIELDS)
    row, value = reader.arrays(objects.address + reader.at.body, count)
    following = np.where(np.diff(row, append=-1) == 0, np.roll(value, -1), 0)
    return Fields(rows[row], value, following)
