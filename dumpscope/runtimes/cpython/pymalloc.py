"""The arenas and pools of pymalloc, CPython's allocator for blocks of up to 512 bytes.

It follows Objects/obmalloc.c.

    table of arenas:   | address | first pool never used | free pools : 32, all pools : 32 | ... |   for each arena
    arena:             | pool | pool | ... | never used |
    pool:              | in use | first free block | ... | arena's number, size class, next offset, last offset | blocks
"""

from dataclasses import dataclass

import numpy as np

from dumpscope.runtimes.cpython.detect import Build
from dumpscope.runtimes.cpython.layout import LARGEST_POOL_BLOCK
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.support.log import log
from dumpscope.support.ranges import Array, Ranges, positions

# struct arena_object
_ARENA_RECORD, _UNCARVED, _TOTAL_POOLS, _NEXT_ARENA = 48, 8, 20, 32
_FIRST_ARENA_RECORDS, _MOST_ARENA_RECORDS = 16, 1 << 22
# struct pool_header
POOL_HEADER, FIRST_FREE_BLOCK = 48, 8
_ARENA_INDEX, _SIZE_CLASS, _NEXT_OFFSET, _LAST_OFFSET = 32, 36, 40, 44
_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Pools:
    """The pools that hold blocks, sorted by address."""

    start: Array
    arena: Array  # a row of `Arenas.ranges`
    block_size: Array
    used: Array
    carved: Array  # blocks that were ever handed out
    capacity: Array


@dataclass(frozen=True, eq=False)
class Arenas:
    ranges: Ranges
    carved: Ranges  # of each arena, the pools that were ever used: the rest was never touched
    pools: Pools
    pool_count: int  # the empty ones included
    unread: Ranges  # pools that the dump lacks, or whose header is damaged


def find_arenas(reader: Reader, build: Build) -> Arenas:
    records, index = _arena_records(reader, _arena_table(reader, build))
    start, size = reader.gather(records), reader.layout.pool_size
    first_pool, uncarved = _first_pool(reader, start), reader.gather(records + _UNCARVED)
    arena, place = positions((uncarved - first_pool) // size)
    pool = first_pool[arena] + place * size

    used, carved_bytes = reader.gather(pool, np.uint32), reader.gather(pool + _NEXT_OFFSET, np.uint32) - POOL_HEADER
    block_size = (reader.gather(pool + _SIZE_CLASS, np.uint32) + 1) * _ALIGNMENT
    carved, capacity = carved_bytes // block_size, (size - POOL_HEADER) // block_size
    intact = (reader.gather(pool + _ARENA_INDEX, np.uint32) == index[arena]) & (block_size <= LARGEST_POOL_BLOCK)
    intact &= reader.gather(pool + _LAST_OFFSET, np.uint32) == size - block_size
    intact &= (used <= carved) & (carved <= capacity) & (reader.memory.offsets(pool, size) >= 0)
    rows = np.flatnonzero(intact & (used > 0))
    log.debug("pymalloc: %d arenas; %d pools rejected, whose headers do not fit them", len(start), (~intact).sum())
    return Arenas(
        Ranges(start, start + reader.layout.arena_size),
        Ranges(first_pool, uncarved),
        Pools(pool[rows], arena[rows], block_size[rows], used[rows], carved[rows], capacity[rows]),
        int(reader.gather(records + _TOTAL_POOLS, np.uint32).sum()),
        Ranges(pool[~intact], pool[~intact] + size),
    )


def _first_pool(reader: Reader, arena: Array) -> Array:
    return -(-arena // reader.layout.pool_size) * reader.layout.pool_size


def _describes_arena(reader: Reader, records: Array) -> Array:
    layout, start, uncarved = reader.layout, reader.gather(records), reader.gather(records + _UNCARVED)
    first_pool = _first_pool(reader, start)
    pools = (start + layout.arena_size - first_pool) // layout.pool_size
    return (
        (start > 0)
        & (reader.gather(records + _TOTAL_POOLS, np.uint32) == pools)
        & (first_pool <= uncarved)
        & (uncarved <= start + layout.arena_size)
        & (uncarved % layout.pool_size == 0)
    )


def _arena_table(reader: Reader, build: Build) -> int | None:
    """Two variables point to arena records: to the table, and to the arena in use, which is never before it."""
    candidates, _ = build.pointers
    candidates = candidates[_describes_arena(reader, candidates)]
    first_pool = _first_pool(reader, reader.gather(candidates))
    candidates = candidates[reader.gather(first_pool + _ARENA_INDEX, np.uint32) == 0]
    return int(candidates[0]) if len(candidates) else None


def _arena_records(reader: Reader, table: int | None) -> tuple[Array, Array]:
    """The records of arenas that exist, in the order of those arenas' addresses, and their places in the table."""
    if table is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    count = _FIRST_ARENA_RECORDS
    while count < _MOST_ARENA_RECORDS and _table_continues(reader, table, count):
        count *= 2
    index = np.flatnonzero(_describes_arena(reader, table + _ARENA_RECORD * np.arange(count)))
    start = reader.gather(table + _ARENA_RECORD * index)
    order = np.argsort(start)
    apart = np.diff(start[order], prepend=-reader.layout.arena_size) >= reader.layout.arena_size
    return table + _ARENA_RECORD * index[order[apart]], index[order[apart]]


def _table_continues(reader: Reader, table: int, count: int) -> bool:
    """The table grows by doubling. Each record describes an arena, or is on the list of spare records."""
    index = np.arange(count, 2 * count)
    records = table + _ARENA_RECORD * index
    start, link = reader.gather(records), reader.gather(records + _NEXT_ARENA) - table
    spare = (start == 0) & (link >= 0) & (link < _ARENA_RECORD * _MOST_ARENA_RECORDS) & (link % _ARENA_RECORD == 0)
    first_pool = _first_pool(reader, start)
    # Freed copies of the table may follow it, but their arenas' pools carry other numbers.
    numbered = reader.gather(first_pool + _ARENA_INDEX, np.uint32) == index
    numbered |= reader.memory.offsets(first_pool) < 0
    return bool((spare | (_describes_arena(reader, records) & numbered)).mean() > 0.75)
