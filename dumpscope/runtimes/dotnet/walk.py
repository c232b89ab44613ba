"""Walks from object to object. The loop knows sizes only, and comes back here for each new type and each gap.

It follows `size` in src/coreclr/gc/gc.cpp. Free space is an array of a type of its own.

    object:   | header | method table | length, in an array or a string | fields or items |
                       ^ its address. Its size is the table's base size, plus the length times the size of an item.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.process.memory import AddressSpace
from dumpscope.runtimes.dotnet.method_tables import UNMARKED, MethodTable, read_method_table
from dumpscope.runtimes.dotnet.segments import GEN0, LOH, POH, Span
from dumpscope.support.compiled import hot_loop
from dumpscope.support.ranges import Array, Ranges, row_at
from dumpscope.support.text import KIB

MAX_TYPES = 1 << 18
HASH_MASK = 2 * MAX_TYPES - 1
FIRST_CAPACITY = 1 << 24  # rows; pages that are never written cost nothing

RangesOnStacks = Callable[[], dict[int, list[int]]]


class _Types(NamedTuple):
    slots: Array  # a hash table of type numbers plus one
    address: Array
    base_size: Array
    component_size: Array
    is_free: Array
    objects: Array
    bytes: Array


class _Rows(NamedTuple):
    filled: Array  # how many objects, and how many free blocks
    address: Array
    size: Array
    type: Array
    free_start: Array
    free_end: Array


@dataclass(frozen=True, eq=False)
class Walk:
    """Every object but the free blocks, in address order."""

    address: Array
    size: Array
    type: Array  # an index into `tables`
    tables: list[MethodTable]
    type_count: Array
    type_bytes: Array
    free: Ranges
    contexts: Ranges  # handed to threads, which have not yet filled them. A large object that is being cleared is one.
    unread: Ranges

    def find(self, addresses: Array, *, interior: bool = False) -> Array:
        """The object at each address, or -1."""
        return Allocations(self.address, self.size).index(addresses) if interior else row_at(self.address, addresses)

    def without_markers(self, addresses: list[int], size: int) -> Walk:
        """The empty free block that opens a generation is not free space, and the runtime does not count it."""
        is_marker = np.isin(self.free.start, addresses) & (self.free.end - self.free.start == size)
        return replace(self, free=self.free[~is_marker], contexts=Ranges.union([self.contexts, self.free[is_marker]]))


@hot_loop
def _follow(words: Array, base: int, end: int, shift: int, rounding: int, types: _Types, rows: _Rows) -> int:
    """Records objects from `base`, where `words` begins. Returns the address of the first that it cannot."""
    slots, table_address, base_size, component_size, is_free, type_count, type_bytes = types
    filled, out_address, out_size, out_type, free_start, free_end = rows
    objects, blocks, capacity = filled[0], filled[1], len(out_address)
    at, last, kind, smallest = base, -1, 0, ((3 << shift) + rounding) & ~rounding
    stop = min(end, base + ((len(words) - 1) << shift))
    while at < stop and objects < capacity and blocks < capacity:
        index = (at - base) >> shift
        table = words[index] & UNMARKED
        if table != last:
            slot = ((table >> 3) ^ (table >> 22)) & HASH_MASK
            while slots[slot] != 0 and table_address[slots[slot] - 1] != table:
                slot = (slot + 1) & HASH_MASK
            if slots[slot] == 0:
                break
            last, kind = table, slots[slot] - 1
        size = base_size[kind]
        if component_size[kind] != 0:
            size += component_size[kind] * (words[index + 1] & 0xFFFFFFFF)
        size = (size + rounding) & ~rounding if size > smallest else smallest
        if size > end - at:
            break
        if is_free[kind]:
            free_start[blocks], free_end[blocks] = at, at + size
            blocks += 1
        else:
            out_address[objects], out_size[objects], out_type[objects] = at, size, kind
            objects += 1
            type_count[kind] += 1
            type_bytes[kind] += size
        at += size
    filled[0], filled[1] = objects, blocks
    return at


def walk_heap(memory: AddressSpace, spans: list[Span], on_stacks: RangesOnStacks = dict) -> Walk:
    """`spans` are in address order. By default, the stacks are taken to have no ranges."""
    captured = Ranges.of([s.start for s in spans], [s.end for s in spans]) & memory.captured
    walker = _Walker(memory, captured.total, cache(on_stacks))
    stops = np.array([walker.walk(span) for span in spans], np.int64)
    ends = np.array([span.end for span in spans], np.int64)
    rows, types, (objects, blocks) = walker.rows, walker.types, walker.rows.filled
    contexts = np.array(walker.contexts, np.int64).reshape(-1, 2)
    return Walk(
        rows.address[:objects],
        rows.size[:objects],
        rows.type[:objects],
        list(walker.tables.values()),
        types.objects[: len(walker.tables)],
        types.bytes[: len(walker.tables)],
        Ranges(rows.free_start[:blocks], rows.free_end[:blocks]),
        Ranges(contexts[:, 0], contexts[:, 1]),
        Ranges(stops, ends)[stops < ends],
    )


class _Walker:
    def __init__(self, memory: AddressSpace, total: int, on_stacks: RangesOnStacks) -> None:
        self.memory = memory
        self.on_stacks = on_stacks
        self.width = memory.word_size
        self.total = total
        self.walked = 0
        self.tables: dict[int, MethodTable] = {}
        self.contexts: list[tuple[int, int]] = []
        self.types = _Types(np.zeros(HASH_MASK + 1, np.int32), *(np.zeros(MAX_TYPES, np.int64) for _ in range(6)))
        capacity = min(total // (3 * self.width) + 1, FIRST_CAPACITY)
        columns = (np.empty(capacity, dtype) for dtype in (np.int64, np.int64, np.int32, np.int64, np.int64))
        self.rows = _Rows(np.zeros(2, np.int64), *columns)

    def walk(self, span: Span) -> int:
        """Returns how far it got."""
        rounding = 7 if span.generation in (LOH, POH) else self.width - 1
        at, shift = span.start, self.width.bit_length() - 1
        while at < span.end:
            self._make_room()
            words = self._words_at(at, min(span.end - at, self._stride()))
            reached = _follow.run(self._expected_objects(), words, at, span.end, shift, rounding, self.types, self.rows)
            if reached == at:
                table = int(words[0]) & UNMARKED
                if table and table not in self.tables and self._learn(table):
                    continue
                if span.generation in (LOH, POH):
                    reached = self._end_of_new_object(at, span)
                elif span.generation == GEN0 and not table:
                    reached = self._end_of_context(at, span)
                if reached == at:
                    break
                self.contexts.append((at, reached))
            self.walked += reached - at
            at = reached
        return at

    def _stride(self) -> int:
        """Short at first, so that the heap's density is known before much of it is walked uncompiled."""
        return max(self.walked, 256 * KIB)

    def _expected_objects(self) -> int:
        """Errs on the low side: what has been walked, and a quarter of that density in the rest."""
        seen = int(self.rows.filled[0] + self.rows.filled[1])
        return seen + seen * max(self.total - self.walked, 0) // (4 * max(self.walked, 256 * KIB))

    def _words_at(self, address: int, size: int) -> Array:
        words = self.memory.words(address, size + self.width)
        if len(words) >= 2:
            return words
        # At the edge of a captured piece. Writers leave out pages that were never touched, which are zeros.
        head = self.memory.read_some(address, 2 * self.width)
        return np.frombuffer(head.ljust(2 * self.width, b"\0"), self.memory.word_dtype)

    def _learn(self, address: int) -> bool:
        if address in self.tables:
            return True
        table = read_method_table(self.memory, address)
        if table is None or len(self.tables) == MAX_TYPES:
            return False
        kind, types = len(self.tables), self.types
        self.tables[address] = table
        types.address[kind], types.is_free[kind] = address, table.is_free
        types.base_size[kind], types.component_size[kind] = table.base_size, table.component_size
        slot = ((address >> 3) ^ (address >> 22)) & HASH_MASK
        while types.slots[slot]:
            slot = (slot + 1) & HASH_MASK
        types.slots[slot] = kind + 1
        return True

    def _end_of_new_object(self, start: int, span: Span) -> int:
        """A large object gets its type only once it is cleared, and until then has old contents in it.

        Meanwhile `allocate_uoh_object` has a context for it on the stack, whose limit is short by a smallest object.
        Its neighbour may be another thread's new object.
        """
        ranges = self.on_stacks()
        for limit in ranges.get(start, ()):
            end = limit + ((3 * self.width + 7) & ~7)
            if end == span.end or (end < span.end and (end in ranges or self._is_object(end))):
                return end
        return start

    def _end_of_context(self, start: int, span: Span) -> int:
        """A thread's allocation context is zeros up to the next object, whose header may have a word before it."""
        if self.memory.word(start) is None:
            return start
        end = self._first_nonzero(start, span.end)
        if end < span.end and not self._is_object(end):
            end += self.width
            if end < span.end and not self._is_object(end):
                return start
        return end

    def _is_object(self, address: int) -> bool:
        """If so, its type is learnt."""
        return self._learn((self.memory.word(address) or 0) & UNMARKED)

    def _first_nonzero(self, start: int, end: int) -> int:
        """Stops where the dump does: what it lacks is not known to be zeros."""
        step = KIB
        while start < end and len(words := self.memory.words(start, min(step, end - start))):
            if len(found := np.flatnonzero(words)):
                return start + int(found[0]) * self.width
            start, step = start + words.nbytes, min(2 * step, 1024 * KIB)
        return start

    def _make_room(self) -> None:
        filled, *columns = self.rows
        if filled.max() == len(self.rows.address):
            larger = [np.empty(2 * len(column), column.dtype) for column in columns]
            for new, old, count in zip(larger, columns, filled[[0, 0, 0, 1, 1]], strict=True):
                new[:count] = old[:count]
            self.rows = _Rows(filled, *larger)
