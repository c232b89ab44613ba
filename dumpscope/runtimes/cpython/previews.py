"""Where in a container an item is, and short previews of values. Keys and values are the program's data."""

import numpy as np

from dumpscope.runtimes.cpython.census import objects_in
from dumpscope.runtimes.cpython.heap import Heap
from dumpscope.runtimes.cpython.layout import WORD
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.runtimes.cpython.types import Shape, Types
from dumpscope.support.ranges import Array, positions_in_steps, row_at
from dumpscope.support.text import clean_name

_LENGTH = 60
_MOST_KEYS = 1000


def previews(reader: Reader, types: Types, addresses: Array) -> list[str | None]:
    found = [None if text is None else repr(text) for text in reader.texts(addresses, _LENGTH)]
    kinds = types.index(reader.gather(addresses + reader.at.ob_type))
    for place in np.flatnonzero((kinds >= 0) & types.built_on("int", "float", "bytes")[kinds]).tolist():
        address, name = int(addresses[place]), types.native_name[kinds[place]]
        if name == "int":
            value = reader.integer(address)
            found[place] = None if value is None else str(value)
        elif name == "float":
            found[place] = next(map(repr, reader.memory.unpack("d", address + reader.at.body) or ()), None)
        else:
            length = min(max(reader.word(address + reader.at.ob_size), 0), _LENGTH)
            found[place] = repr(bytes(reader.memory.read_some(address + reader.at.bytes_data, length)))
    return found


def slots(heap: Heap, source: int, targets: Array, with_keys: bool) -> list[str | None]:
    """`[3]` in a list or a tuple. In a dict, `[…]` for a value and `key` for a key."""
    reader, types = heap.reader, heap.types
    (address,), (kind,), _ = objects_in(heap.blocks, np.array([source]))
    shape, wanted = types.shape[kind], objects_in(heap.blocks, targets).address
    if shape in (Shape.LIST, Shape.TUPLE):
        first = (
            reader.word(address + reader.at.list_items) if shape == Shape.LIST else address + reader.layout.tuple_items
        )
        length = reader.gather(np.array([address + reader.at.ob_size]))
        steps = positions_in_steps(reader.bounded(length))
        items = np.concatenate([wanted[:0], *(reader.gather(first + WORD * place) for _, place in steps)])
        return [f"[{place}]" if place >= 0 else None for place in _first_places(items, wanted).tolist()]
    if shape not in (Shape.DICT, Shape.ORDERED_DICT):
        return []
    _, keys, values = reader.items(np.array([address]))
    as_value, as_key = _first_places(values, wanted), _first_places(keys, wanted)
    found: list[str | None] = np.select([as_value >= 0, as_key >= 0], ["[…]", "key"], np.array(None)).tolist()
    places = np.flatnonzero(as_value >= 0)[: _MOST_KEYS * with_keys]
    for place, text in zip(places.tolist(), previews(reader, types, keys[as_value[places]]), strict=True):
        found[place] = f"[{clean_name(text or '…', _LENGTH)}]"
    return found


def _first_places(items: Array, wanted: Array) -> Array:
    order, first = np.argsort(wanted), np.full(len(wanted), -1)
    match = row_at(wanted[order], items)
    places = np.flatnonzero(match >= 0)[::-1]
    first[order[match[places]]] = places
    return first
