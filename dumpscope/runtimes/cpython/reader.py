"""Reads CPython's basic objects, many at a time. What the dump lacks reads as zero."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dumpscope.process.memory import AddressSpace
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython.layout import WORD, Layout
from dumpscope.runtimes.cpython.slots import Slots, Words, filled_slots
from dumpscope.support.ranges import Array, positions, positions_in_steps, selected

IMMORTAL = 1 << 30
_COMPACT, _ASCII = 0x20, 0x40
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class Items(NamedTuple):
    row: Array
    key: Array
    value: Array


class Entries(NamedTuple):
    """Where the entries of dicts' key tables are. An entry ends with its key and its value."""

    first_key: Array
    stride: Array
    length: Array
    bytes: Array  # of the whole table


class Reader:
    def __init__(self, memory: AddressSpace, layout: Layout) -> None:
        self.memory = memory
        self.layout, self.at = layout, layout.at
        self.gather = memory.gather
        self._most_words = memory.stored.total // WORD

    def word(self, address: int) -> int:
        return int.from_bytes(self.memory.read(address, WORD) or b"", "little", signed=True)

    def reference_counts(self, objects: Array) -> Array:
        """IMMORTAL for those whose references are not all counted."""
        if self.layout.is_free_threaded:
            shared = self.gather(objects + at.SHARED_REFERENCES) >> at.SHARED_FLAG_BITS
            counts = self.gather(objects + at.LOCAL_REFERENCES, np.uint32) + shared
        else:
            counts = self.gather(objects, np.uint32)
        return np.where(counts < 0, IMMORTAL, np.minimum(counts, IMMORTAL)).astype(np.int32)

    def string_states(self, strings: Array) -> Array:
        return self.gather(strings + self.at.str_state, np.uint16) >> self.layout.string_state_shift

    def flags(self, objects: Array) -> Array:
        """The tp_flags of each object's type."""
        return self.gather(self.gather(objects + self.at.ob_type) + self.at.tp_flags)

    def has_flag(self, objects: Array, flag: int) -> Array:
        types = self.gather(objects + self.at.ob_type)
        return (self.gather(types + self.at.tp_flags) & flag != 0) & (self.flags(types) & at.IS_TYPE != 0)

    def bounded(self, count: Array) -> Array:
        """Lengths that together fit in the dump. Only damage makes them exceed it, and then the longest go."""
        count = np.where((count >= 0) & (count <= self._most_words), count, 0)
        if count.sum() > self._most_words:
            order = np.argsort(count)
            count[order[np.cumsum(count[order]) > self._most_words]] = 0
        return count

    def arrays(self, start: Array, count: Array, stride: int = WORD) -> Words:
        row, place = positions(self.bounded(np.where(start > 0, count, 0)))
        return Words(row, self.gather(start[row] + place * stride))

    def slots(self, start: Array, count: Array, stride: Array | int = WORD) -> Slots:
        length = self.bounded(np.where(start > 0, count, 0))
        return Slots(np.arange(len(start)), start, length, np.zeros(len(start), np.int64) + stride)

    def filled(self, slots: Slots) -> Iterator[Words]:
        return filled_slots(self.memory, slots)

    def entries(self, keys: Array) -> Entries:
        if self.layout.minor < 11:
            slots = self.gather(keys + 8)
            index_bytes = slots * np.select([slots <= 0xFF, slots <= 0xFFFF, slots <= 0xFFFFFFFF], [1, 2, 4], 8)
            header, stride, count = 40, np.full(len(keys), 24), self.gather(keys + 32)
        else:
            sizes = self.gather(keys + 8)
            slots, index_bytes = 1 << (sizes & 63), 1 << (sizes >> 8 & 63)
            only_strings = sizes >> 16 & 0xFF != 0  # their entries hold no hash
            header, stride, count = 32, np.where(only_strings, 16, 24), self.gather(keys + 24)
        first_key = keys + header + index_bytes + stride - 2 * WORD
        table_bytes = header + index_bytes + stride * (2 * slots // 3)
        return Entries(first_key, stride, np.where(count <= slots, count, 0), table_bytes)

    def items(self, dicts: Array) -> Items:
        return self.split_items(self.gather(dicts + self.at.dict_keys), self.gather(dicts + self.at.dict_values))

    def split_items(self, keys: Array, values: Array) -> Items:
        """The items of key tables whose values are kept apart, or with the keys where `values` is zero."""
        if not keys.any():
            return Items(*np.zeros((3, 0), np.int64))
        row, key_at, value = self.present_items(*self.item_slots(keys, values))
        return Items(row, self.gather(key_at), value)

    def item_slots(self, keys: Array, values: Array) -> tuple[Slots, Slots]:
        """Of the keys, and of the values."""
        entries, is_split, header = self.entries(keys), values != 0, self.layout.values_header
        count = entries.length
        if header:
            count = np.where(is_split, np.minimum(count, self.gather(values, np.uint8)), count)
        of_keys = self.slots(entries.first_key, count, entries.stride)
        first_value = np.where(is_split, values + header, entries.first_key + WORD)
        return of_keys, of_keys._replace(start=first_value, stride=np.where(is_split, WORD, entries.stride))

    def present_items(self, keys: Slots, values: Slots) -> Items:
        """Those that have a value. In place of each key comes the address of its slot."""
        parts = [Items(*np.zeros((3, 0), np.int64))]
        for run, place in positions_in_steps(keys.length):
            value = self.gather(values.start[run] + place * values.stride[run])
            run, place, value = selected((run, place, value), value != 0)
            parts.append(Items(keys.row[run], keys.start[run] + place * keys.stride[run], value))
        return Items(*map(np.concatenate, zip(*parts, strict=True)))

    def namespace(self, address: int) -> dict[str, int]:
        """One dict's items that have strings as keys."""
        _, keys, values = self.items(np.array([address]))
        named = zip(self.texts(keys), values.tolist(), strict=True)
        return {name: value for name, value in named if name is not None}

    def values_of(self, dicts: Array, name: str) -> Array:
        """What each dict has under one name, or zero."""
        row, key, value = self.items(dicts)
        alike = np.unique(key[self.gather(key + self.at.ob_size) == len(name)])
        wanted = np.isin(key, alike[np.array([text == name for text in self.texts(alike)], bool)])
        values = np.zeros(len(dicts), np.int64)
        values[row[wanted]] = value[wanted]
        return values

    def tuple_items(self, address: int) -> Array:
        return self.items_of_tuples(np.array([address]))

    def items_of_tuples(self, addresses: Array) -> Array:
        slots = self.tuple_slots(addresses)
        return self.arrays(slots.start, slots.length).value

    def tuple_slots(self, addresses: Array) -> Slots:
        """Anything that is no tuple has none."""
        length = self.gather(addresses + self.at.ob_size) * self.has_flag(addresses, at.IS_TUPLE)
        return self.slots(addresses + self.layout.tuple_items, length)

    def integer(self, address: int) -> int | None:
        """One of at most three 30-bit digits."""
        count = self.word(address + self.at.ob_size)
        if self.layout.minor >= 12:
            count = (1 - (count & 3)) * (count >> 3)
        if abs(count) > 3:
            return None
        digits = self.memory.unpack(f"{abs(count)}I", address + self.at.int_digits) or ()
        return (1 if count > 0 else -1) * sum(digit << 30 * place for place, digit in enumerate(digits))

    def bytes_of(self, address: int, limit: int) -> bytes | None:
        length = self.word(address + self.at.ob_size)
        if not 0 <= length <= limit or not self.has_flag(np.array([address]), at.IS_BYTES)[0]:
            return None
        return self.memory.read(address + self.at.bytes_data, length)

    def texts(self, addresses: Array, limit: int = 300) -> list[str | None]:
        """The beginning of each string; None for anything else."""
        if not len(addresses):
            return []
        distinct, inverse = np.unique(addresses, return_inverse=True)
        is_string = self.has_flag(distinct, at.IS_STR)
        state = self.string_states(distinct)
        inline = distinct + np.where(state & _ASCII, self.layout.ascii_data, self.layout.compact_data)
        data = np.where(state & _COMPACT, inline, self.gather(distinct + self.layout.compact_data))
        width = np.where(is_string, state >> 2 & 7, 0)
        length = np.minimum(self.gather(distinct + self.at.ob_size), limit)
        decoded = list(map(self._decode, data.tolist(), length.tolist(), width.tolist()))
        return [decoded[row] for row in inverse.tolist()]

    def text(self, address: int, limit: int = 300) -> str | None:
        return self.texts(np.array([address]), limit)[0]

    def _decode(self, data: int, length: int, width: int) -> str | None:
        raw = self.memory.read(data, length * width) if width in _ENCODINGS and length >= 0 else None
        return None if raw is None else raw.decode(_ENCODINGS[width], "replace")
