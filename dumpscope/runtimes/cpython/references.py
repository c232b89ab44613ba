"""What objects refer to, and where containers keep their contents."""

from collections.abc import Iterator

import numpy as np

from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython import loops
from dumpscope.runtimes.cpython.buffers import object_array_slots
from dumpscope.runtimes.cpython.census import has_inline_values, has_managed_dict
from dumpscope.runtimes.cpython.layout import WORD
from dumpscope.runtimes.cpython.reader import Items, Reader
from dumpscope.runtimes.cpython.slots import Slots, Words
from dumpscope.runtimes.cpython.types import Objects, Shape, Types
from dumpscope.support.ranges import Array, positions

OBJECTS_PER_STEP = 1 << 16  # keeps temporaries small
UNTAGGED = ~1  # from 3.14, a generator's frame tags its references
_THREAD_LOCAL_FIELDS = 5
_DEQUE_NEXT_BLOCK = at.DEQUE_BLOCK_BYTES - WORD
_ORDERED_DICT_NODES, _ORDERED_DICT_NODE_COUNT = 64, 72
# Shapes whose fixed part we read field by field. Of the others, every word may be a reference.
_READ_EXACTLY = (
    *(Shape.SCALAR, Shape.STR, Shape.BYTES, Shape.TUPLE, Shape.LIST, Shape.DICT),
    *(Shape.SET, Shape.DEQUE, Shape.BYTEARRAY, Shape.ARRAY),
)


def references(reader: Reader, types: Types, objects: Objects) -> Iterator[Slots]:
    """Containers' items and instances' attributes, by row of `objects`."""
    yield from _contents(reader, types, objects)
    rows, keys, values = _attribute_tables(reader, types, objects)
    yield reader.item_slots(keys, values)[1].among(rows)
    row, pointer = _managed_dicts(reader, types, objects)
    row = row[pointer > 0]
    yield Slots.single(row, objects.address[row] + reader.layout.managed_dict)
    yield Slots.single(*_trailing_dict_slots(reader, types, objects))


def has_references(reader: Reader, types: Types) -> Array:
    return np.isin(types.shape, list(_CONTAINERS)) | has_managed_dict(reader, types) | (types.dict_offset < 0)


def possible_references(reader: Reader, types: Types, objects: Objects) -> list[Slots]:
    """A class's `__slots__`, and the words that C code defines. Some lead to no object, and some are tagged."""
    first, end = _field_offsets(reader, types)
    rows = np.flatnonzero((end > first).take(objects.type))
    address, kind, room = objects.where(rows)
    return [reader.slots(address + first[kind], (np.minimum(end[kind], room) - first[kind]) // WORD).among(rows)]


def pointed_to(reader: Reader, types: Types, objects: Objects) -> Array:
    """The words of both kinds."""
    parts = [np.zeros(0, np.int64)]
    for read, mask in ((possible_references, UNTAGGED), (references, -1)):
        parts += [words.value & mask for slots in read(reader, types, objects) for words in reader.filled(slots)]
    words = np.concatenate(parts)
    return words[words > 0]


def instance_dicts(reader: Reader, types: Types, objects: Objects) -> Words:
    """The `__dict__` of each instance, class and module that has one."""
    offset = types.dict_offset * ~has_managed_dict(reader, types)
    rows = np.flatnonzero(offset.take(objects.type) > 0)
    plain = Words(rows, reader.gather(objects.address[rows] + offset[objects.type[rows]]))
    rows, slots = _trailing_dict_slots(reader, types, objects)
    trailing = Words(rows, reader.gather(slots))
    row, value = map(np.concatenate, zip(plain, trailing, _managed_dicts(reader, types, objects), strict=True))
    return Words(row[value > 0], value[value > 0])


def thread_local_dicts(reader: Reader, types: Types, objects: Objects) -> Words:
    """The attributes that each `threading.local` has in each thread."""
    return _thread_local_parts(reader, types, objects)[1]


def may_have_parts(reader: Reader, types: Types) -> Array:
    has_dict = (types.dict_offset != 0) | has_managed_dict(reader, types)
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
    rows, keys, values = _attribute_tables(reader, types, objects)
    row, key, value = reader.split_items(keys, values)
    return Items(rows[row], key, value)


def _attribute_tables(reader: Reader, types: Types, objects: Objects) -> tuple[Array, Array, Array]:
    """The rows of the instances that have such attributes, and where their keys and their values are."""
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
    return rows, reader.gather(types.address[kind] + reader.layout.shared_keys), values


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


def _trailing_dict_slots(reader: Reader, types: Types, objects: Objects) -> Words:
    """Until 3.12, a subclass of int, tuple or bytes has its `__dict__` after the items, and a negative offset to it."""
    is_trailing = (types.dict_offset < 0) & ~has_managed_dict(reader, types)
    rows = np.flatnonzero(is_trailing.take(objects.type))
    address, kind, room = objects.where(rows)
    items = np.abs(reader.gather(address + reader.at.ob_size))  # an int's count has its sign
    end = (types.size[kind] + items * types.item_size[kind] + WORD - 1) & -WORD
    fits = (end > 0) & (end <= room)
    return Words(rows[fits], (address + end + types.dict_offset[kind])[fits])


def has_fields(reader: Reader, types: Types) -> Array:
    first, end = _field_offsets(reader, types)
    return end > first


def _field_offsets(reader: Reader, types: Types) -> tuple[Array, Array]:
    is_exact = types.is_builtin & np.isin(types.shape, _READ_EXACTLY)
    first = np.where(is_exact, types.native_size, reader.at.body)
    first[types.shape == Shape.WEAKREF] = reader.at.weakref_callback
    return first, np.where(types.has_tail, 1 << 16, np.where(types.shape == Shape.WEAKREF, first + WORD, types.size))


def _contents(reader: Reader, types: Types, objects: Objects) -> Iterator[Slots]:
    shape = types.shape.take(objects.type)
    for wanted, read in _CONTAINERS.items():
        rows = np.flatnonzero(shape == int(wanted))
        for slots in read(reader, objects.where(rows)) if len(rows) else ():
            yield slots.among(rows)


def _tuple_items(reader: Reader, tuples: Objects) -> list[Slots]:
    length = np.minimum(reader.gather(tuples.address + reader.at.ob_size), tuples.room // WORD)
    return [reader.slots(tuples.address + reader.layout.tuple_items, length)]


def _list_items(reader: Reader, lists: Objects) -> list[Slots]:
    length = np.minimum(
        reader.gather(lists.address + reader.at.ob_size), reader.gather(lists.address + reader.at.list_allocated)
    )
    return [reader.slots(reader.gather(lists.address + reader.at.list_items), length)]


def _dict_items(reader: Reader, dicts: Objects) -> list[Slots]:
    """Instances' dicts share a table of keys, and each has only those for which it has a value."""
    table, apart = (reader.gather(dicts.address + offset) for offset in (reader.at.dict_keys, reader.at.dict_values))
    keys, values = reader.item_slots(table, apart)
    row, key_at, _ = reader.present_items(keys._replace(length=keys.length * (apart != 0)), values)
    return [keys._replace(length=keys.length * (apart == 0)), Slots.single(row, key_at), values]


def _set_items(reader: Reader, sets: Objects) -> list[Slots]:
    count = reader.gather(sets.address + reader.at.set_mask) + 1
    return [reader.slots(reader.gather(sets.address + reader.at.set_table), count, stride=2 * WORD)]


def _deque_items(reader: Reader, deques: Objects) -> list[Slots]:
    blocks, first, end = deque_blocks(reader, deques.address)
    return [reader.slots(blocks.value + WORD * (1 + first), end - first).among(blocks.row)]


def _queue_items(reader: Reader, queues: Objects) -> list[Slots]:
    """The ring's unused slots are null."""
    count = reader.gather(queues.address + reader.at.queue_capacity)
    return [reader.slots(reader.gather(queues.address + reader.at.queue_items), count)]


def _array_items(reader: Reader, arrays: Objects) -> list[Slots]:
    return [object_array_slots(reader, arrays)]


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
