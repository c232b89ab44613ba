"""One graph of everything in a process's heaps.

Four kinds of index appear in this package, each under one name:

    node    a block in use or an object, in address order. After those come the roots that have no address.
    number  a node's place in the breadth-first search, by which the dominator tree goes
    row     a line of some other table, such as a runtime's blocks
    place   a position in a short list, or among the words being scanned
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import Allocations
from dumpscope.heap.edges import Edges
from dumpscope.heap.naming import Root, Step, StepKind, TypeKind
from dumpscope.heap.objects import ObjectGraph
from dumpscope.heap.reach import Reach, Starts
from dumpscope.process.memory import AddressSpace
from dumpscope.support.ranges import Array
from dumpscope.support.text import KIB

NATIVE = "native"
MAX_FIELD_OFFSET = 4 * KIB
_TEXT = re.compile(rb"[\t\n\x20-\x7e]{8,}")


class Placed(NamedTuple):
    """A runtime's objects in the graph."""

    objects: ObjectGraph
    node: Array  # by row of its blocks
    first_type: int

    def rows(self, nodes: Array) -> Array:
        return nodes if self._rows_are_nodes else np.searchsorted(self.node, nodes.astype(self.node.dtype))

    def roots(self) -> list[Root]:
        own = self.objects.roots
        return own if self._rows_are_nodes else [replace(root, targets=self.node[root.targets]) for root in own]

    @property
    def _rows_are_nodes(self) -> bool:
        """No other block lies among them."""
        return bool(len(self.node) and self.node[-1] == len(self.node) - 1)


@dataclass(frozen=True, eq=False)
class Graph:
    memory: AddressSpace
    blocks: Allocations  # where each node lies
    owner: Array | None  # the node that each block is part of, such as a list for its items. None: each is its own.
    size: Array  # with the node's parts and its allocator's overhead. Of a type that can hold their sum.
    type: Array  # an index into `type_names`: the runtimes' types first, then native ones
    type_names: list[str]
    type_kind: Array
    first_native_type: int
    edges: Edges
    roots: list[Root]
    starts: Starts  # by root
    reach: Reach
    runtimes: list[Placed]

    def addresses(self, nodes: Array) -> Array:
        """Those that the program knows them by. A runtime may keep a header before an object."""
        found = self.blocks.start[nodes]
        for runtime in self.runtimes:
            own = self.among(runtime, nodes)
            found[own] = runtime.objects.addresses(runtime.rows(nodes[own]))
        return found

    def type_name(self, node: int) -> str:
        return self.type_names[self.type[node]]

    def kind(self, node: int) -> TypeKind:
        return TypeKind(self.type_kind[self.type[node]])

    def is_native(self, nodes: Array | slice) -> Array:
        return self.type[nodes] >= self.first_native_type

    def runtime_of(self, node: int) -> Placed | None:
        if self.type[node] >= self.first_native_type:
            return None
        return next(each for each in reversed(self.runtimes) if each.first_type <= self.type[node])

    def among(self, runtime: Placed, nodes: Array) -> Array:
        """Which of the nodes are that runtime's objects."""
        kinds = self.type[nodes].astype(np.int64) - runtime.first_type
        return (kinds >= 0) & (kinds < len(runtime.objects.types.names))

    def step(self, source: int, target: int) -> Step | None:
        """The name of a reference, where it has one."""
        runtime = self.runtime_of(source)
        if runtime is None:
            return None if self.kind(source).is_vague else self._field(source, target)
        if runtime is not self.runtime_of(target):
            return None
        return runtime.objects.step(*runtime.rows(np.array([source, target])).tolist())

    def texts(self, nodes: Array) -> list[str | None]:
        """What each string holds, or the text that a block begins with. These are the program's data."""
        found = {node: self._leading_text(node) for node in nodes[self.is_native(nodes)].tolist()}
        for runtime in self.runtimes:
            own = nodes[self.among(runtime, nodes)]
            found.update(zip(own.tolist(), runtime.objects.texts(runtime.rows(own)), strict=True))
        return [found[node] for node in nodes.tolist()]

    def previews(self, nodes: Array) -> list[str | None]:
        found = dict(zip(nodes.tolist(), self.texts(nodes), strict=True))
        for runtime in self.runtimes:
            if runtime.objects.previews:
                own = nodes[self.among(runtime, nodes)]
                found.update(zip(own.tolist(), runtime.objects.previews(runtime.rows(own)), strict=True))
        return [found[node] for node in nodes.tolist()]

    def _leading_text(self, node: int) -> str | None:
        found = _TEXT.match(self.memory.read_some(self.blocks.start[node], min(self.blocks.size[node], KIB)))
        return found[0].decode() if found else None

    def _field(self, source: int, target: int) -> Step | None:
        words = self.memory.words(self.blocks.start[source], min(self.blocks.size[source], MAX_FIELD_OFFSET))
        places = np.flatnonzero(self.blocks[target : target + 1].index(words.astype(np.int64)) == 0)
        if not len(places):
            return None
        return Step(StepKind.OFFSET, f"{self.type_name(source)}+{places[0] * self.memory.word_size:#x}")
