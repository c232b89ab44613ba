"""Tells which blocks in use are objects, and which belong to one.

It follows Include/object.h and Include/internal/pycore_object.h. The type says which of the first two parts there are.

    block:   | managed dict and weak references | collector's links | reference count | type | the rest |
                                                                    ^ the object's address
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import Allocations, narrowest
from dumpscope.heap.directory import Directory
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython import loops
from dumpscope.runtimes.cpython.loops import Blocks, Spans, StorageRules, TypeRules
from dumpscope.runtimes.cpython.pymalloc import FIRST_FREE_BLOCK, POOL_HEADER, Arenas
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.runtimes.cpython.types import Objects, Shape, Types
from dumpscope.support.columns import column
from dumpscope.support.compiled import compiles
from dumpscope.support.parallel import in_background, rows_where
from dumpscope.support.ranges import Array, positions, selected

STEPS_PER_BLOCK = 8  # over all the loops, so that they are compiled together or not at all
_ALLOCATOR_SLACK = 48  # a block may be larger than asked by this much, or by a quarter
_MOST_SCANNED_BYTES = 1024
_FEW_ADDRESSES = 64  # numpy is done with so many before a compiled loop has started
FULLY_KNOWN = (Shape.SCALAR, Shape.BYTES, Shape.TUPLE, Shape.LIST, Shape.DICT, Shape.SET, Shape.WEAKREF)


class Census(NamedTuple):
    blocks: Blocks
    instances: Array  # by type
    broken_pools: int  # those whose blocks could not be told from free ones


def take_census(reader: Reader, types: Types, arenas: Arenas, allocations: Allocations) -> Census:
    spans = _spans(reader, arenas, allocations)
    space, rules = reader.memory.word_space, _type_rules(reader, types)
    before = np.r_[0, np.cumsum(spans.used)]
    most = int(before[-1]) + len(arenas.pools.start)
    size_type = narrowest(int(spans.block_size.max(initial=0)))
    blocks = Blocks(*(column(most, dtype) for dtype in (np.int64, size_type, np.uint8, np.int32, np.int32, bool)))

    def identify(part: slice, rows: slice) -> tuple[int, int, Array]:
        some, out = Spans(*(each[part] for each in spans)), Blocks(*(each[rows] for each in blocks))
        is_free, instances = np.zeros(reader.layout.pool_size // 16, np.uint8), np.zeros(len(types), np.int64)
        arguments = space, some, rules, is_free, out, rows.start, instances
        found, broken = loops.identify_blocks.run(STEPS_PER_BLOCK * most, *arguments)
        return found, broken, instances

    # The pools' own counts say where the second half's blocks go, unless one was caught halfway through a change.
    half = int(np.searchsorted(before, before[-1] // 2))
    middle = int(before[half])
    second_half = in_background(most, partial(identify, slice(half, None), slice(middle, None)))
    found, broken, instances = identify(slice(half), slice(0, middle))
    more, more_broken, more_instances = second_half()
    if found == middle:
        found, broken, instances = found + more, broken + more_broken, instances + more_instances
    else:
        found, broken, instances = identify(slice(None), slice(0, None))
    return Census(Blocks(*(each[:found] for each in blocks)), instances, broken)


def assign_storage(reader: Reader, types: Types, blocks: Blocks, directory: Directory) -> None:
    steps = STEPS_PER_BLOCK * len(blocks.start)
    loops.assign_storage.run(steps, reader.memory.word_space, _storage_rules(reader, types), blocks, directory)


def block_index(blocks: Blocks, addresses: Array) -> Array:
    """The block that holds each address, or -1."""
    return Allocations(blocks.start, blocks.size).index(addresses)


def objects_in(blocks: Blocks, rows: Array) -> Objects:
    start, size, header, kind = selected((blocks.start, blocks.size, blocks.header, blocks.type), rows)
    return Objects(start + header, kind, size.astype(np.int64) - header)


def object_rows(blocks: Blocks, directory: Directory, addresses: Array) -> Array:
    """The block of the object at each address, or -1."""
    if len(addresses) > _FEW_ADDRESSES and compiles(steps := STEPS_PER_BLOCK * len(blocks.start)):
        rows = np.empty(len(addresses), np.int32)
        loops.find_objects.run(steps, blocks, directory, np.ascontiguousarray(addresses), rows)
        return rows
    rows = block_index(blocks, addresses).astype(np.int32)
    return np.where((blocks.type[rows] >= 0) & (blocks.start[rows] + blocks.header[rows] == addresses), rows, -1)


def blocks_of_types(blocks: Blocks, wanted: Array) -> Array:
    """The objects whose types are true in `wanted`."""
    # Negative types, which mark other blocks, are all clipped to the row added first.
    by_row = np.r_[False, wanted]
    return rows_where(lambda rows: by_row.take(blocks.type[rows] + 1, mode="clip"), len(blocks.type))


def _spans(reader: Reader, arenas: Arenas, allocations: Allocations) -> Spans:
    pools = arenas.pools
    # Where mmap is not to be had, arenas come from malloc.
    first = np.searchsorted(allocations.start + allocations.size, arenas.ranges.start, "right")
    arena, place = positions(np.maximum(np.searchsorted(allocations.start, arenas.ranges.end) - first, 0))
    start, size = (np.delete(each, first[arena] + place) for each in (allocations.start, allocations.size))
    places, length = np.searchsorted(start, pools.start), len(start) + len(pools.start)
    start, size = np.insert(start, places, pools.start + POOL_HEADER), np.insert(size, places, pools.block_size)
    spans = Spans(start, size, np.ones(length, np.int16), np.zeros(length, np.int64), np.ones(length, np.int16))
    rows = places + np.arange(len(places))
    spans.carved[rows], spans.used[rows] = pools.carved, pools.used
    spans.first_free[rows] = reader.gather(pools.start + FIRST_FREE_BLOCK)
    return spans


def _type_rules(reader: Reader, types: Types) -> TypeRules:
    length = 8 << len(types).bit_length()
    hashed_address, hashed_row = np.zeros(length, np.int64), np.full(length, -1, np.int32)
    taken: dict[int, int] = {}
    for row, slot in enumerate(loops.type_slot(types.address, length).tolist()):
        while slot in taken:
            slot = (slot + 1) % length
        taken[slot] = row
    hashed_address[list(taken)], hashed_row[list(taken)] = types.address, np.arange(len(types))
    is_str = types.shape == Shape.STR
    # A datetime without a time zone is a word shorter than its type says.
    least = np.where(is_str, reader.layout.ascii_data, np.maximum(types.size - at.WORD, reader.at.body))
    most = np.where(varies_in_size(reader, types), 1 << 60, types.size + np.maximum(types.size // 4, _ALLOCATOR_SLACK))
    return TypeRules(
        hashed_address,
        hashed_row,
        types.preheader,
        types.preheader + least,
        types.preheader + most,
        reader.layout.growth // at.WORD,
    )


def varies_in_size(reader: Reader, types: Types) -> Array:
    return (types.item_size > 0) | (types.shape == Shape.STR) | has_inline_values(reader, types)


def has_inline_values(reader: Reader, types: Types) -> Array:
    return (types.flags & at.INLINE_VALUES != 0) & (reader.layout.minor >= 13)


def has_managed_dict(reader: Reader, types: Types) -> Array:
    return (types.flags & at.MANAGED_DICT != 0) & (reader.layout.minor >= 11)


def _storage_rules(reader: Reader, types: Types) -> StorageRules:
    """Besides the pointers that we know, any word that C code defines may point to a block of the object's."""
    pointers = {
        Shape.LIST: (reader.at.list_items,),
        Shape.DICT: (reader.at.dict_keys, reader.at.dict_values),
        Shape.ORDERED_DICT: (reader.at.dict_keys,),
        Shape.SET: (reader.at.set_table,),
        Shape.RING_QUEUE: (reader.at.queue_items,),
        Shape.BYTEARRAY: (reader.at.bytearray_storage,),
        Shape.ARRAY: (reader.at.array_data,),
    }
    values_slot = {11: (at.MANAGED_VALUES_SLOT_311,), 12: (reader.layout.managed_dict,)}.get(reader.layout.minor, ())
    scanned = np.where(types.is_builtin & np.isin(types.shape, FULLY_KNOWN), 0, types.native_size)
    columns = (types.shape, has_managed_dict(reader, types), np.minimum(scanned, _MOST_SCANNED_BYTES))
    distinct: dict[tuple[int, bool, int], int] = {}  # thousands of classes have a few dozen layouts
    layouts = zip(*(each.tolist() for each in columns), strict=True)
    layout = np.array([distinct.setdefault(each, len(distinct)) for each in layouts], np.int64)
    bounds, offsets, certain = [0], [], []
    for shape, is_managed, scanned_bytes in distinct:
        known = (values_slot if is_managed else ()) + pointers.get(Shape(shape), ())
        guessed = range(reader.at.body, scanned_bytes, at.WORD)
        offsets += [*known, *guessed]
        certain += [True] * len(known) + [False] * len(guessed)
        bounds.append(len(offsets))
    is_str, state = types.shape == Shape.STR, (reader.at.str_state // at.WORD, reader.layout.string_state_shift)
    first, end = np.take(bounds, layout), np.take(bounds, layout + 1)
    return StorageRules(first, end, np.array(offsets, np.int64), np.array(certain, bool), is_str, *state)
