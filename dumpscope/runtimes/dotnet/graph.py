"""The heap as a graph, with roots from static fields, handles and, conservatively, threads."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.edges import Edges, Strength
from dumpscope.heap.naming import Root, Step, StepKind, TypeKind
from dumpscope.heap.objects import ObjectGraph, ObjectTypes, OverLimit
from dumpscope.process.dump import Process, Thread
from dumpscope.report.holders import RootKind
from dumpscope.report.regions import region_ranges
from dumpscope.runtimes.dotnet import handles as kinds
from dumpscope.runtimes.dotnet.handles import Handles
from dumpscope.runtimes.dotnet.method_tables import read_references
from dumpscope.runtimes.dotnet.names import TypeNames
from dumpscope.runtimes.dotnet.references import find_edges, reference_offsets
from dumpscope.runtimes.dotnet.statics import static_references
from dumpscope.runtimes.dotnet.threads import thread_words
from dumpscope.runtimes.dotnet.type_system import ELEMENT_VALUE_TYPE, FIELD_STATIC
from dumpscope.runtimes.dotnet.walk import Walk
from dumpscope.support.ranges import Array, Ranges, signed, sorted_set
from dumpscope.support.text import clean_name

MAX_TEXT_LENGTH = 1000
MAX_ANCESTORS = 64
# Where the thread pointer has the list of each module's thread-local storage.
TLS_VECTOR_AT: dict[tuple[str | None, str | None], int] = {
    ("linux", "x86_64"): 8,
    ("linux", "arm64"): 0,
    ("windows", "x86_64"): 0x58,
    ("windows", "arm64"): 0x58,
    ("windows", "x86"): 0x2C,
}
TLS_VECTOR_WORDS, TLS_BLOCK_SIZE = 64, 1024
ROOT_HANDLES = {
    "strong handle": (kinds.STRONG, kinds.SIZED_REF, kinds.REF_COUNTED),
    "pinned handle": (kinds.PINNED, kinds.ASYNC_PINNED),
}
LIBRARIES = ("System.", "Microsoft.")
_BACKING_FIELD = re.compile(r"<(.+)>k__BackingField")


def build_graph(process: Process, walk: Walk, handles: Handles, names: TypeNames, limit: int) -> ObjectGraph:
    edges = find_edges(process.memory, walk, limit)
    if edges is None:
        raise OverLimit
    edge_start, edge_target = _with_dependents(walk, handles, *edges)
    type_names = [names.of(table) for table in walk.tables]
    is_data = np.array([table.is_string or table.is_array for table in walk.tables], bool)

    def step(source: int, target: int) -> Step | None:
        name = _field_name(walk, names, source, target)
        return Step(StepKind.ATTRIBUTE, name) if name else None

    return ObjectGraph(
        runtime=".NET",
        blocks=Allocations(walk.address, walk.size),
        type=walk.type,
        types=ObjectTypes(type_names, np.array(list(map(_kind, type_names, is_data)), np.uint8), ~is_data),
        edges=Edges(edge_start, edge_target, np.full(len(edge_target), Strength.EXACT, np.uint8)),
        roots=[
            replace(root, targets=root.targets[root.targets >= 0]) for root in _roots(process, walk, handles, names)
        ],
        step=step,
        texts=lambda rows: [_text(process, walk, row) for row in rows.tolist()],
        extent=Ranges.union([Ranges(walk.address, walk.address + walk.size), walk.free]),
    )


def _kind(name: str, is_data: bool) -> TypeKind:
    if is_data:
        return TypeKind.PLAIN
    if name.startswith("System.Collections."):
        return TypeKind.CONTAINER
    return TypeKind.CLASS if name.startswith(LIBRARIES) else TypeKind.OWN_CLASS


def _with_dependents(walk: Walk, handles: Handles, edge_start: Array, edge_target: Array) -> tuple[Array, Array]:
    """A dependent handle, as in a `ConditionalWeakTable`, is a reference from its key to its value."""
    key, value = walk.find(handles.target), walk.find(handles.dependent)
    key, value = key[(key >= 0) & (value >= 0)], value[(key >= 0) & (value >= 0)]
    if not len(key):
        return edge_start, edge_target
    order = np.argsort(key)
    added = np.cumsum(np.bincount(key + 1, minlength=len(edge_start)))
    return edge_start + added, np.insert(edge_target, edge_start[key[order] + 1], value[order])


def _roots(process: Process, walk: Walk, handles: Handles, names: TypeNames) -> Iterator[Root]:
    """Static fields are also reached through handles to the arrays that store them, but without names."""
    if names.types:
        for table, field, value in static_references(names.types, {table.module for table in walk.tables}):
            name, target = clean_name(f"{names.of(table)}.{_as_written(field)}"), walk.find(np.array([signed(value)]))
            yield Root(RootKind.STATIC, Strength.EXACT, target, name, is_own=not name.startswith(LIBRARIES))
    for name, wanted in ROOT_HANDLES.items():
        yield Root(RootKind.HANDLE, Strength.EXACT, walk.find(handles.targets(*wanted)), name)
    regions = region_ranges(process.regions)
    for thread in process.threads:
        found = np.unique(walk.find(thread_words(process, regions, thread), interior=True))
        yield Root(RootKind.THREAD, Strength.STACK, found, f"thread {thread.id}")
        statics = _thread_statics(process, walk, thread)
        yield Root(RootKind.THREAD, Strength.STACK, statics, f"thread statics of thread {thread.id}")


def _thread_statics(process: Process, walk: Walk, thread: Thread) -> Array:
    """From .NET 9, only the runtime's thread-local storage refers to the array that has them."""
    memory = process.memory
    vector_at = TLS_VECTOR_AT.get((process.os, process.arch))
    if thread.thread_pointer is None or vector_at is None:
        return np.zeros(0, np.int64)
    vector = memory.gather(np.array([signed(thread.thread_pointer + vector_at)]))
    blocks = memory.gather(vector + np.arange(TLS_VECTOR_WORDS) * memory.word_size)
    blocks = blocks[memory.offsets(blocks) >= 0]
    nodes = sorted_set(
        walk.find(memory.gather(blocks[:, None] + np.arange(0, TLS_BLOCK_SIZE, memory.word_size)).ravel())
    )
    return np.array([node for node in nodes[nodes >= 0] if walk.tables[walk.type[node]].is_array], np.int64)


def _field_name(walk: Walk, names: TypeNames, source: int, target: int) -> str | None:
    types, table = names.types, walk.tables[walk.type[source]]
    if types is None or table.is_array:
        return None
    offsets = reference_offsets(read_references(types.memory, table), int(walk.size[source]), types.width)
    matches = offsets[types.memory.gather(walk.address[source] + offsets) == walk.address[target]]
    if not len(matches):
        return None
    wanted = int(matches[0]) - types.width  # fields count from after the method table pointer
    for _ in range(MAX_ANCESTORS):
        fields = types.fields(table, FIELD_STATIC, 0)
        if before := [(field.offset, field.element_type, name) for name, field in fields if field.offset <= wanted]:
            offset, element_type, name = max(before)
            if offset == wanted or element_type == ELEMENT_VALUE_TYPE:
                return _as_written(name)
        if types.definition(table) is None or (parent := types.table(table.parent)) is None:
            break
        table = parent
    return None


def _as_written(field: str) -> str:
    """An auto-property's field goes by the property's name."""
    found = _BACKING_FIELD.fullmatch(field)
    return found[1] if found else field


def _text(process: Process, walk: Walk, node: int) -> str | None:
    if not walk.tables[walk.type[node]].is_string:
        return None
    length_at = int(walk.address[node]) + process.memory.word_size
    length = min(process.memory.integer(length_at, 4) or 0, MAX_TEXT_LENGTH)
    return process.memory.read_some(length_at + 4, 2 * length).decode("utf-16-le", "replace")
