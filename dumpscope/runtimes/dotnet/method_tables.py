"""Method tables: an object's first word points at one, which gives its size and where its references are.

They follow src/coreclr/vm/methodtable.h, and their descriptors src/coreclr/gc/gcdesc.h.

    | series of references ... | their number | flags and an item's size : 32, base size : 32 | ... |
                                              ^ the table's address
"""

from typing import NamedTuple

from dumpscope.process.memory import AddressSpace

HAS_COMPONENTS = 0x8000_0000
HAS_REFERENCES = 0x0100_0000
ARRAY_MASK, ARRAY, ONE_DIMENSION = 0xC_0000, 0x8_0000, 0x2_0000
GENERIC_MASK = 0x30
UNMARKED = ~3  # a collection marks an object in the low bits of its pointer to the table
MAX_ADDRESS = 1 << 62  # so that sums of addresses and sizes fit in int64
MAX_BASE_SIZE = 1 << 27
MAX_SERIES = 1 << 16


class MethodTable(NamedTuple):
    address: int
    flags: int
    base_size: int
    flags2: int  # with the type's row in its module's metadata
    virtual_count: int
    parent: int
    module: int
    auxiliary: int
    class_or_canonical: int
    element_or_arguments: int
    canonical: int = 0  # instantiations that share code share this table, and its class
    ee_class: int = 0

    @property
    def component_size(self) -> int:
        return self.flags & 0xFFFF if self.flags & HAS_COMPONENTS else 0

    @property
    def is_array(self) -> bool:
        return self.flags & ARRAY_MASK == ARRAY

    @property
    def is_free(self) -> bool:
        return self.flags == HAS_COMPONENTS | 1

    @property
    def is_string(self) -> bool:
        return self.component_size == 2 and not self.is_array

    @property
    def is_generic(self) -> bool:
        return not self.flags & HAS_COMPONENTS and bool(self.flags & GENERIC_MASK)


class Series(NamedTuple):
    """A run of references, in words. See `References`."""

    offset: int
    length: int


class References(NamedTuple):
    """A GC descriptor. A run's length is relative to the object's size, which covers arrays of references.

    In an array of structs, lengths are absolute, and the runs recur every `stride` words.
    """

    series: list[Series]
    stride: int = 0


def read_method_table(memory: AddressSpace, address: int) -> MethodTable | None:
    """None unless the table's class points back at it, or it is the table of free blocks, which has no class."""
    table = _fields(memory, address)
    if table is None:
        return None
    if table.is_free:
        return table if table.base_size == 3 * memory.word_size else None
    link, canonical = table.class_or_canonical, table
    if link & 3:  # a tag: 1 or 2 by version for the canonical table, 3 for a pointer to it
        shared = _fields(memory, (memory.word(link - 3) or 0) if link & 3 == 3 else link & ~3)
        if shared is None:
            return None
        canonical = shared
    ee_class = canonical.class_or_canonical
    if canonical.address not in pointer_readings(memory, ee_class + 2 * memory.word_size):
        return None
    return table._replace(canonical=canonical.address, ee_class=ee_class)


def _fields(memory: AddressSpace, address: int) -> MethodTable | None:
    fields = memory.unpack("IIIH2x5P", address) if 0 < address < MAX_ADDRESS and address % 4 == 0 else None
    if fields is None:
        return None
    table = MethodTable(address, *fields)
    if table.base_size >= MAX_BASE_SIZE or table.class_or_canonical >= MAX_ADDRESS:
        return None
    return table if table.module < MAX_ADDRESS else table._replace(module=0)


def pointer_readings(memory: AddressSpace, address: int) -> tuple[int, ...]:
    """Runtimes that can load NGen images store some pointers relative to their own address."""
    value = memory.word(address)
    return (value, (address + value) % (1 << 8 * memory.word_size)) if value else ()


def read_references(memory: AddressSpace, table: MethodTable) -> References:
    """The descriptor grows downwards from the table: a count, then the runs."""
    width = memory.word_size
    word, half = ("q", "I") if width == 8 else ("i", "H")
    (count,) = memory.unpack(word, table.address - width) or (0,)
    if not table.flags & HAS_REFERENCES or not 0 < abs(count) <= MAX_SERIES:
        return References([])
    if count > 0:
        words = memory.unpack(f"{2 * count}{word}", table.address - (2 * count + 1) * width) or ()
        runs = zip(words[1::2], words[::2], strict=True)
        series = [Series(offset // width, length // width) for offset, length in runs]
        return References(
            [run for run in series if 0 < run.offset < MAX_BASE_SIZE and -MAX_BASE_SIZE < run.length <= 0]
        )
    *items, start = memory.unpack(f"{-2 * count}{half}{word}", table.address + (count - 2) * width) or (0,)
    series, offset = [], start // width
    for length, skip in reversed(list(zip(items[::2], items[1::2], strict=True))):
        series.append(Series(offset, length))
        offset += length + skip // width
    stride = offset - start // width
    sound = 0 < start < MAX_BASE_SIZE and stride > 0 and stride * width == table.component_size
    return References(series, stride) if sound else References([])
