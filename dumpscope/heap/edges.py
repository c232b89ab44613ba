"""References between nodes, and how far each can be trusted."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from dumpscope.heap.blocks import narrowest
from dumpscope.support.columns import Growing, column
from dumpscope.support.compiled import HotLoop, tight_loop
from dumpscope.support.parallel import in_shares
from dumpscope.support.ranges import Array, selected


class Strength(IntEnum):
    """Of a root or an edge, strongest first.

    A path is as strong as its weakest part, and a node belongs to its strongest paths alone. So a library's list of its
    live handles, or a stale word, keeps a block only if nothing better does.

    Among paths of strength POINTER or INTERIOR, which rest on words that may be stale, only the shortest count. A stale
    word is somewhere deep in an unrelated structure, and the true owner is near.
    """

    EXACT = 1  # a runtime's variable, or a reference that the runtime knows of
    FIELD = 2  # an object's own word that points to the start of a block
    POINTER = 3  # a block's word that points to the start of a block, or to an object that C code must be holding
    ORPHAN = 4  # an object that exists, though nothing alive refers to it
    GLOBAL = 5  # a native variable
    UNWALKED = 6  # a word of a heap that is not walked, such as Java's, that points to the start of a block
    INTERIOR = 7  # a word that points into the middle of a block, as most stale words do
    MAPPING = 8  # memory that belongs to no module, stack or walked heap
    STACK = 9  # stacks, registers and constants, where many words only look like live pointers
    DATA = 10  # a word among a string's or an array's contents
    LAST = 11  # keeps only what nothing else does


class Edges(NamedTuple):
    """Node `n` refers to `target[start[n]:start[n + 1]]`."""

    start: Array
    target: Array  # int32
    strength: Array  # uint8

    @property
    def nodes(self) -> int:
        return len(self.start) - 1

    @property
    def steps(self) -> int:
        """For `HotLoop.run`: an analysis makes several such passes, and they should all be compiled or none."""
        return len(self.start) + len(self.target)

    def of(self, node: int) -> slice:
        return slice(int(self.start[node]), int(self.start[node + 1]))

    def sources(self, edges: Array) -> Array:
        return np.searchsorted(self.start, edges.astype(self.start.dtype), "right") - 1


class Pairs(NamedTuple):
    """Edges in any order."""

    source: Array
    target: Array
    strength: Array

    @staticmethod
    def of(source: Array, target: Array, strength: Strength = Strength.EXACT) -> "Pairs":
        ends = (side.astype(np.int32, copy=False) for side in (source, target))
        return Pairs(next(ends), next(ends), np.full(len(source), strength, np.uint8))

    def where(self, kept: Array | slice) -> "Pairs":
        return Pairs(*selected(self, kept))


class PairList:
    def __init__(self, expected: int) -> None:
        self._columns = [Growing(expected, dtype) for dtype in (np.int32, np.int32, np.uint8)]

    def add(self, pairs: Pairs) -> None:
        for growing, part in zip(self._columns, pairs, strict=True):
            growing.add(part)

    @property
    def pairs(self) -> Pairs:
        return Pairs(*(growing.values for growing in self._columns))


def by_source(parts: Sequence[tuple[Pairs | Edges, Array | None]], nodes: int) -> Edges:
    """Edges from a node to itself are dropped.

    Each part comes with the nodes that its numbers stand for. Pairs may come with None, where those are the numbers.
    Only in pairs may two numbers stand for one node.
    """
    count = sum(len(part.target) for part, _ in parts)
    # Node `n` is counted in row `n + 2`. Filling moves row `n + 1` from the start of its edges to their end.
    start, unchanged = column(nodes + 2, narrowest(count)), np.zeros(0, np.int32)

    def each_part(of_pairs: HotLoop, of_listed: HotLoop, into: Array | Edges) -> None:
        """No two cores write to one source."""
        for part, node in parts:
            loop, length = (of_pairs, nodes) if isinstance(part, Pairs) else (of_listed, part.nodes)
            in_shares(partial(loop.run, count, part, unchanged if node is None else node, into), length)

    each_part(_count, _count_listed, start[2:])
    np.cumsum(start, dtype=start.dtype, out=start)
    edges = Edges(start[1:], column(start[-1], np.int32), column(start[-1], np.uint8))
    each_part(_fill, _fill_listed, edges)
    return edges._replace(start=start[:-1])


@tight_loop
def _count(pairs: Pairs, node: Array, degree: Array, first_node: int, end_node: int) -> None:
    sources, targets, _ = pairs
    for pair in range(len(sources)):
        source = node[sources[pair]] if len(node) else sources[pair]
        if first_node <= source < end_node:
            degree[source] += source != (node[targets[pair]] if len(node) else targets[pair])


@tight_loop
def _fill(pairs: Pairs, node: Array, edges: Edges, first_node: int, end_node: int) -> None:
    sources, targets, strength = pairs
    next_edge, edge_target, edge_strength = edges
    for pair in range(len(sources)):
        source = node[sources[pair]] if len(node) else sources[pair]
        if first_node <= source < end_node:
            edge, target = next_edge[source], node[targets[pair]] if len(node) else targets[pair]
            if source != target:
                edge_target[edge], edge_strength[edge], next_edge[source] = target, strength[pair], edge + 1


@tight_loop
def _count_listed(listed: Edges, node: Array, degree: Array, first_row: int, end_row: int) -> None:
    start, targets, _ = listed
    for row in range(first_row, end_row):
        others = 0
        for edge in range(start[row], start[row + 1]):
            others += targets[edge] != row
        degree[node[row]] += others


@tight_loop
def _fill_listed(listed: Edges, node: Array, edges: Edges, first_row: int, end_row: int) -> None:
    start, targets, strength = listed
    next_edge, edge_target, edge_strength = edges
    for row in range(first_row, end_row):
        place = next_edge[node[row]]
        for edge in range(start[row], start[row + 1]):
            if targets[edge] != row:
                edge_target[place], edge_strength[place] = node[targets[edge]], strength[edge]
                place += 1
        next_edge[node[row]] = place
