"""Python's objects as a part of the graph.

An object's storage and its `__dict__` are part of it, and so are a function's defaults and its closure's tuple, so that
a path reads as the program spells it.

Reference counts check what is found. A word in a C structure that points at an object is a reference only if the
object counts more than those that are sure, and an object that still counts more after that is held by C code.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.edges import Edges, PairList, Pairs, Strength, by_source
from dumpscope.heap.marking import mark_onward
from dumpscope.heap.naming import Root, TypeKind
from dumpscope.heap.objects import ObjectGraph, ObjectTypes
from dumpscope.report.holders import RootKind
from dumpscope.runtimes.cpython import layout as at
from dumpscope.runtimes.cpython import loops
from dumpscope.runtimes.cpython import roots as find
from dumpscope.runtimes.cpython.census import FULLY_KNOWN, STEPS_PER_BLOCK, blocks_of_types, objects_in, varies_in_size
from dumpscope.runtimes.cpython.frames import local_variables
from dumpscope.runtimes.cpython.handles import extension_fields, large_integers
from dumpscope.runtimes.cpython.heap import Heap
from dumpscope.runtimes.cpython.labels import Labels
from dumpscope.runtimes.cpython.previews import previews, slots
from dumpscope.runtimes.cpython.reader import Reader
from dumpscope.runtimes.cpython.reasons import Reasons
from dumpscope.runtimes.cpython.references import (
    UNTAGGED,
    has_fields,
    has_references,
    may_have_parts,
    parts_of,
    possible_references,
    references,
)
from dumpscope.runtimes.cpython.running import Running
from dumpscope.runtimes.cpython.slots import Slots, Words
from dumpscope.runtimes.cpython.types import Objects, Shape, Types
from dumpscope.support.columns import column
from dumpscope.support.parallel import computed, in_background, in_steps, rows_where
from dumpscope.support.ranges import Array, Ranges, positions, selected

GARBAGE = "garbage cycles"
_FEW_INSTANCES = 100

Result = TypeVar("Result")

ReadSlots = Callable[[Reader, Types, Objects], Iterable[Slots]]


class _Table:
    """Reads the objects a slice at a time, since any array with all of them can be as large as the heap."""

    def __init__(self, heap: Heap) -> None:
        self.heap, self.reader, self.types, self.blocks = heap, heap.reader, heap.types, heap.blocks
        self.length = len(heap.blocks.start)
        self.owner = self._owners()

    def rows(self, addresses: Array) -> Array:
        """The row of the object that the one at each address is, or is part of; else -1."""
        found = self.heap.object_rows(addresses)
        return np.where(found >= 0, self.owner[found], -1)

    def each(self, wanted: Array, work: Callable[[Array, Objects], Iterable[Result]]) -> Iterator[Result]:
        """The results of work on the objects of these types, which gets their rows too."""

        def some(step: slice) -> list[Result]:
            rows = step.start + np.flatnonzero(is_wanted.take(self.blocks.type[step]))
            return list(work(rows, objects_in(self.blocks, rows))) if len(rows) else []

        is_wanted = np.r_[wanted, False]  # a block that is no object has the type -1
        return chain.from_iterable(in_steps(some, self.length))

    def words(self, read: Callable[[Reader, Types, Objects], Iterable[Words]], wanted: Array) -> Iterator[Words]:
        def by_row(rows: Array, objects: Objects) -> Iterator[Words]:
            return (Words(rows[row], value) for row, value in read(self.reader, self.types, objects))

        return self.each(wanted, by_row)

    def pairs(self, read: ReadSlots, wanted: Array, *, may_be_tagged: bool = False) -> Iterator[Pairs]:
        def in_slots(rows: Array, objects: Objects) -> Iterator[Pairs]:
            for some in read(self.reader, self.types, objects):
                for source, address in self.reader.filled(some.among(rows)):
                    yield self._to_objects(source, address & UNTAGGED if may_be_tagged else address)

        return self.each(wanted, in_slots)

    def _to_objects(self, source: Array, address: Array) -> Pairs:
        target = self.heap.object_rows(address)
        source, target = selected((source, target), target >= 0)
        return Pairs.of(source, target)

    def _owners(self) -> Array:
        """A block that an object merely points to stays native: others may point to it too, and it to them."""
        blocks, found = self.blocks, PairList(0)
        owner = computed(lambda rows: np.where(blocks.is_guess[rows], -1, blocks.owner[rows]), self.length, np.int32)
        for words in self.words(parts_of, may_have_parts(self.reader, self.types)):
            pairs = self._to_objects(*words)
            found.add(pairs.where(np.isin(self.types.shape[blocks.type[pairs.target]], (Shape.DICT, Shape.TUPLE))))
        (holder, part, _), has_parts = found.pairs, column(self.length, bool)
        has_parts[holder] = True
        folds = ~has_parts[part]  # an instance of a subclass of dict may be its own `__dict__`, and stays an object
        owner[part[folds]] = holder[folds]
        loops.fold_parts.run(self.length, owner)
        return owner


def build_graph(heap: Heap, running: Running, extent: Ranges, state: Ranges) -> ObjectGraph:
    assert running.interpreter
    interpreter, stacks, origins, kinds = running.interpreter, running.stacks, running.origins, running.type_kinds
    reader, types, blocks, table = heap.reader, heap.types, heap.blocks, _Table(heap)
    variables = local_variables(reader, stacks)
    modules = list(find.module_roots(interpreter.modules, origins, table.rows))
    roots = [*modules, *find.local_roots(heap, variables, origins, table.rows)]
    exceptions = list(find.exception_roots(heap, stacks, table.rows))
    roots += [*exceptions, find.atexit_root(heap, interpreter, table.rows)]
    has_memory_error = any(types.built_on("MemoryError")[blocks.type[root.targets]].any() for root in exceptions)
    edges, counts_more = _edges(table, variables.value, modules)
    beyond = in_background(table.length, partial(_beyond_variables, table, edges, roots, counts_more))
    # What follows needs no edges, and so is read while they are followed.
    labels = Labels(heap, np.array([frame.code_address for stack in stacks for frame in stack.frames], np.int64))
    large = table.words(large_integers, types.flags & at.IS_INT != 0)
    integers, numbers = map(np.concatenate, zip(Words(*np.zeros((2, 0), np.int64)), *large, strict=True))
    fields = extension_fields(reader, types, blocks, kinds, heap.instances)
    is_held_natively, garbage = beyond()
    roots += find.temporary_roots(heap, stacks, table.rows, is_held_natively)
    garbage = _tops_of_garbage(heap, kinds, edges, garbage)
    roots += [find.interpreter_root(heap, interpreter), Root(RootKind.GARBAGE, Strength.ORPHAN, garbage, GARBAGE)]
    is_data = types.is_builtin & np.isin(types.shape, (*FULLY_KNOWN, Shape.STR))
    return ObjectGraph(
        runtime="cpython",
        blocks=Allocations(blocks.start, blocks.size),
        type=blocks.type,
        types=ObjectTypes(types.names, kinds, ~is_data, _end_of_pointers(reader, types)),
        edges=edges,
        roots=roots,
        step=labels.step,
        texts=lambda rows: reader.texts(objects_in(blocks, rows).address),
        previews=lambda rows: previews(reader, types, objects_in(blocks, rows).address),
        slots=partial(slots, heap),
        explain=Reasons(heap, stacks, origins, has_memory_error).explain,
        extent=extent,
        owner=table.owner,
        header=blocks.header,
        held_natively=np.flatnonzero(is_held_natively),
        numbers=(integers, numbers),
        fields=fields._replace(row=table.owner[fields.row]),
        state=state,
        partial=bool(heap.broken_pools),
    )


def _end_of_pointers(reader: Reader, types: Types) -> Array:
    """By type, or 0 where it varies. Items narrower than a word, such as bytecode, are no pointers.

    The last of them can cover part of an old pointer, which then leads somewhere new. Bytes may hold a C structure.
    """
    has_narrow_items = (types.item_size > 1) & (types.item_size < at.WORD)
    return types.size * (has_narrow_items | ~varies_in_size(reader, types))


def _edges(table: _Table, in_variables: Array, modules: list[Root]) -> tuple[Edges, Array]:
    """And the rows of the objects that count more references than were found."""
    reader, blocks, found = table.reader, table.blocks, PairList(2 * table.length)

    def reference_counts(rows: slice) -> Array:
        return reader.reference_counts(blocks.start[rows] + blocks.header[rows]) * (blocks.type[rows] >= 0)

    def count_down(targets: Array) -> None:
        loops.count_down.run(STEPS_PER_BLOCK * table.length, targets, missing)

    missing = computed(reference_counts, table.length, np.int32)
    for pairs in table.pairs(references, has_references(reader, table.types)):
        count_down(pairs.target)
        found.add(pairs)
    classes = _to_classes(table)
    count_down(classes.target)
    if reader.layout.minor >= 11:  # before that, frames are objects and their variables are found as any fields are
        held = table.heap.object_rows(in_variables)
        count_down(held[held >= 0])
    sure = len(found.pairs.source)
    for pairs in table.pairs(possible_references, has_fields(reader, table.types), may_be_tagged=True):
        found.add(pairs.where(missing.take(pairs.target) != 0))
    possible = found.pairs.where(slice(sure, None))
    for pairs in in_steps(possible.where, len(possible.source)):
        count_down(pairs.target)
    for source, target, strength in in_steps(possible.where, len(possible.source)):
        # Too many were found, and a frame's tail is where stale words are.
        strength[(missing.take(target) < 0) & table.types.has_tail.take(blocks.type.take(source))] = Strength.FIELD
    user, owner = (table.owner[side] for side in table.heap.sharers)
    sharers = Pairs.of(user, owner, Strength.FIELD).where((user >= 0) & (owner >= 0))
    edges = by_source([(found.pairs, table.owner), (classes, table.owner), (sharers, None)], table.length)
    # Every function refers to its module. That must not give a library's variables names in the program.
    is_module = column(edges.nodes, bool)
    is_module[[root.targets[0] for root in modules]] = True
    edges.strength[rows_where(lambda rows: is_module.take(edges.target[rows]), len(edges.target))] = Strength.LAST
    return edges, table.owner[rows_where(lambda rows: missing[rows] > 0, table.length)]


def _to_classes(table: _Table) -> Pairs:
    """An instance keeps its class. That matters only for classes made on the fly, which have few instances each."""
    target = table.heap.object_rows(table.types.address)
    source = blocks_of_types(table.blocks, (target >= 0) & (table.heap.instances <= _FEW_INSTANCES))
    return Pairs.of(source, target[table.blocks.type[source]], Strength.POINTER)


def _beyond_variables(table: _Table, edges: Edges, roots: list[Root], counts_more: Array) -> tuple[Array, Array]:
    """Of what no variable leads to: whether C code holds each row, and the rows that are garbage."""
    is_alive, is_held_natively = column(edges.nodes, bool), column(edges.nodes, bool)
    is_alive[np.concatenate([np.zeros(0, np.int32), *(root.targets for root in roots)])] = True
    mark_onward(edges, is_alive, Strength.FIELD)
    is_held_natively[counts_more[~is_alive[counts_more]]] = True
    is_alive[counts_more] = True
    mark_onward(edges, is_alive, Strength.LAST)

    def is_garbage(rows: slice) -> Array:
        return ~is_alive[rows] & (table.owner[rows] == np.arange(rows.start, rows.stop, dtype=np.int32))

    garbage = rows_where(is_garbage, table.length).astype(np.int32)
    # Garbage that refers to something alive does not keep it.
    row, place = positions(edges.start[garbage + 1] - edges.start[garbage])
    outgoing = edges.start[garbage][row] + place
    edges.strength[outgoing[is_alive[edges.target[outgoing]]]] = Strength.LAST
    return is_held_natively, garbage


def _tops_of_garbage(heap: Heap, kinds: Array, edges: Edges, garbage: Array) -> Array:
    """Instances, and what none of them leads to. So a dead request keeps its body, as it did when it was alive."""
    is_instance = np.isin(kinds, (TypeKind.OWN_CLASS, TypeKind.CLASS))[heap.blocks.type[garbage]]
    tops = garbage[is_instance]
    if not len(tops):
        return garbage
    is_reached = column(edges.nodes, bool)
    is_reached[tops] = True
    mark_onward(edges, is_reached, Strength.ORPHAN)
    return garbage[is_instance | ~is_reached[garbage]]
