"""What objects refer to, and where containers keep their contents."""

from collections.abc import Iterator

import numpy as np

from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython import loops
from dumpscope.runtimes.cpython.buffers import object_array_items
from dumpscope.runtimes.cpython.census import has_inline_values, has_managed_dict
from dumpscope.runtimes.cpython.layout import WORD
from dumpscope.runtimes.cpython.reader import Items, Reader, Words
from dumpscope.runtimes.cpython.types import Objects, Shape, Types
from dumpscope.support.ranges import Array, positions

OBJECTS_PER_STEP = 1 << 16  # keeps temporaries small
_THREAD_LOCAL_FIELDS = 5
_DEQUE_NEXT_BLOCK = at.DEQUE_BLOCK_BYTES - WORD
_ORDERED_DICT_NODES, _ORDERED_DICT_NODE_COUNT = 64, 72
# Shapes whose fixed part we read field by field. Of the others, every word may be a reference.
_READ_EXACTLY = (
    *(Shape.SCALAR, Shape.STR, Shape.BYTES, Shape.TUPLE, Shape.LIST, Shape.DICT),
    *(Shape.SET, Shape.DEQUE, Shape.BYTEARRAY, Shape.ARRAY),
)


def references(reader: Reader, types: Types, objects: Objects) -> Iterator[Words]:
    """Containers' items and instances' attributes, by row of `objects`. Some of the words are null."""
    yield from _contents(reader, types, objects)
    attributes = managed_attributes(reader, types, objects)
    yield Words(attributes.row, attributes.value)
    yield _managed_dicts(reader, types, objects)


def possible_references(reader: Reader, types: Types, objects: Objects) -> Iterator[Words]:
    """Words that may point to objects. One that does not is the caller's to drop."""
    row, value = _fields(reader, types, objects)
    yield Words(row, value & ~1)  # from 3.14, a generator's frame tags its references


def pointed_to(reader: Reader, types: Types, objects: Objects) -> Array:
    """The words of both kinds."""
    parts = (*possible_references(reader, types, objects), *references(reader, types, objects))
    words = np.concatenate([each.value for each in parts])
    return words[words > 0]


def instance_dicts(reader: Reader, types: Types, objects: Objects) -> Words:
    """The `__dict__` of each instance, class and module that has one."""
    offset = types.dict_offset * ~has_managed_dict(reader, types)
    rows = np.flatnonzero(offset.take(objects.type) > 0)
    plain = Words(rows, reader.gather(objects.address[rows] + offset[objects.type[rows]]))
    row, value = map(np.concatenate, zip(plain, _managed_dicts(reader, types, objects), strict=True))
    return Words(row[value > 0], value[value > 0])


def thread_local_dicts(reader: Reader, types: Types, objects: Objects) -> Words:
    """The attributes that each `threading.local` has in each thread."""
    return _thread_local_parts(reader, types, objects)[1]


def may_have_parts(reader: Reader, types: Types) -> Array:
    has_dict = (types.dict_offset > 0) | has_managed_dict(reader, types)
    return has_dict | types.built_on("function", "_local")


def parts_of(reader: Reader, types: Types, objects: Objects) -> list[Words]:
    """The dicts and tuples that a program does not see as objects of their own."""
    rows = np.flatnonzero(types.built_on("function").take(objects.type))
    row, value = reader.arrays(objects.address[rows] + reader.layout.function_defaults, np.full(len(rows), 3))
    is_unshared = reader.reference_counts(value) == 1
    parts = [instance_dicts(reader, types, objects), Words(rows[row[is_unshared]], value[is_unshared])]
    return [*parts, *_thread_local_parts(reader, types, objects)]


def _thread_local_parts(reader: Reader, types: Types, objects: Objects) -> tuple[Words, Words]:
    """Releases move it, but one of the first fields is always a dict with a dict for each thread."""
    rows = np.flatnonzero(types.built_on("_local").take(objects.type))
    row, table = reader.arrays(objects.address[rows] + reader.at.body, np.full(len(rows), _THREAD_LOCAL_FIELDS))
    place, _, value = reader.items(table * reader.has_flag(table, at.IS_DICT))
    is_dict = reader.has_flag(value, at.IS_DICT)
    place, value = place[is_dict], value[is_dict]
    return Words(rows[row[place]], table[place]), Words(rows[row[place]], value)


def managed_attributes(reader: Reader, types: Types, objects: Objects) -> Items:
    """From 3.11, an instance keeps its attributes without a dict, under keys that its class holds."""
    rows = np.flatnonzero(has_managed_dict(reader, types).take(objects.type))
    address, kind = objects.address[rows], objects.type[rows]
    if reader.layout.minor == 11:
        values = reader.gather(address + at.MANAGED_VALUES_SLOT_311)
    elif reader.layout.minor == 12:
        tagged = reader.gather(address + reader.layout.managed_dict)
        values = np.where(tagged & 1, tagged + 1, 0)
    else:
        values = address + types.size[kind]
        is_valid = reader.gather(values + 3, np.uint8) == 1
        values *= is_valid & has_inline_values(reader, types)[kind]
    rows, kind, values = rows[values > 0], kind[values > 0], values[values > 0]
    row, key, value = reader.split_items(reader.gather(types.address[kind] + reader.layout.shared_keys), values)
    return Items(rows[row], key, value)


def deque_blocks(reader: Reader, address: Array) -> tuple[Words, Array, Array]:
    """The blocks of these deques, with the first and the last but one index in use of each block."""
    first = reader.gather(address + reader.at.deque_left_index)
    end = first + reader.bounded(reader.gather(address + reader.at.ob_size))
    count = np.where((first >= 0) & (first <= at.DEQUE_BLOCK_ITEMS), -(-end // at.DEQUE_BLOCK_ITEMS), 0)
    row, place = positions(count)
    blocks, head = np.zeros(len(row), np.int64), reader.gather(address + reader.at.deque_left_block)
    loops.follow_links.run(3 * len(row), reader.memory.word_space, head, count, _DEQUE_NEXT_BLOCK, blocks)
    passed = place * at.DEQUE_BLOCK_ITEMS
    return Words(row, blocks), np.maximum(first[row] - passed, 0), np.minimum(end[row] - passed, at.DEQUE_BLOCK_ITEMS)


def linked_storage(reader: Reader, types: Types, objects: Objects) -> Words:
    """Storage that an object reaches only through other storage: a deque's blocks, an OrderedDict's nodes."""
    shape = types.shape.take(objects.type)
    deques, ordered = np.flatnonzero(shape == Shape.DEQUE), np.flatnonzero(shape == Shape.ORDERED_DICT)
    blocks, _, _ = deque_blocks(reader, objects.address[deques])
    address = objects.address[ordered] + reader.layout.growth
    nodes = reader.arrays(
        reader.gather(address + _ORDERED_DICT_NODES), reader.gather(address + _ORDERED_DICT_NODE_COUNT)
    )
    return Words(np.r_[deques[blocks.row], ordered[nodes.row]], np.r_[blocks.value, nodes.value])


def _managed_dicts(reader: Reader, types: Types, objects: Objects) -> Words:
    rows = np.flatnonzero(has_managed_dict(reader, types).take(objects.type))
    pointer = reader.gather(objects.address[rows] + reader.layout.managed_dict)
    return Words(rows, np.where(pointer & 1, 0, pointer))


def has_fields(reader: Reader, types: Types) -> Array:
    first, end = _field_offsets(reader, types)
    return end > first


def _field_offsets(reader: Reader, types: Types) -> tuple[Array, Array]:
    is_exact = types.is_builtin & np.isin(types.shape, _READ_EXACTLY)
    first = np.where(is_exact, types.native_size, reader.at.body)
    first[types.shape == Shape.WEAKREF] = reader.at.weakref_callback
    return first, np.where(types.has_tail, 1 << 16, np.where(types.shape == Shape.WEAKREF, first + WORD, types.size))


def _fields(reader: Reader, types: Types, objects: Objects) -> Words:
    """Slots, and the words that C code defines."""
    first, end = _field_offsets(reader, types)
    rows = np.flatnonzero((end > first).take(objects.type))
    address, kind, room = objects.where(rows)
    row, value = reader.arrays(address + first[kind], (np.minimum(end[kind], room) - first[kind]) // WORD)
    return Words(rows[row], value)


def _contents(reader: Reader, types: Types, objects: Objects) -> Iterator[Words]:
    shape = types.shape.take(objects.type)
    for wanted, read in _CONTAINERS.items():
        rows = np.flatnonzero(shape == wanted)
        for row, value in read(reader, objects.where(rows)) if len(rows) else ():
            yield Words(rows[row], value)


def _tuple_items(reader: Reader, tuples: Objects) -> Iterator[Words]:
    length = np.minimum(reader.gather(tuples.address + reader.at.ob_size), tuples.room // WORD)
    return reader.arrays_in_steps(tuples.address + reader.layout.tuple_items, length)


def _list_items(reader: Reader, lists: Objects) -> Iterator[Words]:
    length = np.minimum(
        reader.gather(lists.address + reader.at.ob_size), reader.gather(lists.address + reader.at.list_allocated)
    )
    return reader.arrays_in_steps(reader.gather(lists.address + reader.at.list_items), length)


def _dict_items(reader: Reader, dicts: Objects) -> Iterator[Words]:
    tables = (reader.gather(dicts.address + offset) for offset in (reader.at.dict_keys, reader.at.dict_values))
    for row, key, value in reader.items_in_steps(*tables):
        yield from (Words(row, key), Words(row, value))


def _set_items(reader: Reader, sets: Objects) -> Iterator[Words]:
    slots = reader.gather(sets.address + reader.at.set_mask) + 1
    return reader.arrays_in_steps(reader.gather(sets.address + reader.at.set_table), slots, stride=2 * WORD)


def _deque_items(reader: Reader, deques: Objects) -> Iterator[Words]:
    blocks, first, end = deque_blocks(reader, deques.address)
    for row, value in reader.arrays_in_steps(blocks.value + WORD * (1 + first), end - first):
        yield Words(blocks.row[row], value)


def _queue_items(reader: Reader, queues: Objects) -> Iterator[Words]:
    """The ring's unused slots are null."""
    slots = reader.gather(queues.address + reader.at.queue_capacity)
    return reader.arrays_in_steps(reader.gather(queues.address + reader.at.queue_items), slots)


def _array_items(reader: Reader, arrays: Objects) -> Iterator[Words]:
    return object_array_items(reader, arrays, np.arange(len(arrays.address)))


_CONTAINERS = {
    Shape.TUPLE: _tuple_items,
    Shape.LIST: _list_items,
    Shape.DICT: _dict_items,
    Shape.ORDERED_DICT: _dict_items,
    Shape.SET: _set_items,
    Shape.DEQUE: _deque_items,
    Shape.RING_QUEUE: _queue_items,
    Shape.NDARRAY: _array_items,
}
