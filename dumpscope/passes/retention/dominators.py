"""Reachability, dominators and retained sizes, over arrays and without recursion.

The method is Lengauer and Tarjan's with path compression. Reachable nodes are numbered in depth-first order, and
number 0 stands for all the roots together, so a node's dominator always has a lower number than the node.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dumpscope.model.compiled import hot_loop
from dumpscope.model.ranges import Array

UNREACHED, ROOT = -1, -2


class Edges(NamedTuple):
    """Node `n` refers to `target[start[n]:start[n + 1]]`."""

    start: Array
    target: Array

    @property
    def nodes(self) -> int:
        return len(self.start) - 1

    @property
    def steps(self) -> int:
        """For `HotLoop.run`: an analysis makes several such passes, and they should all be compiled or none."""
        return len(self.start) + len(self.target)


@dataclass(frozen=True, eq=False)
class DominatorTree:
    """Each array goes by number."""

    node: Array
    dominator: Array
    retained: Array

    def numbers(self, nodes: int) -> Array:
        """Each node's number, or UNREACHED."""
        number = np.full(nodes, UNREACHED, np.int32)
        number[self.node[1:]] = np.arange(1, len(self.node), dtype=np.int32)
        return number

    def unreached(self, nodes: int) -> Array:
        is_unreached = np.ones(nodes, bool)
        is_unreached[self.node[1:]] = False
        return np.flatnonzero(is_unreached)


class _Forest(NamedTuple):
    """Heaps are mostly trees. Zero stands for what is true in a tree, so most of these pages are never written."""

    parent: Array  # in the search; it becomes the dominator
    ancestor: Array  # plus one, where it is not `parent`
    semi: Array  # plus one, where it is not the parent in the search
    best: Array  # the node of least semidominator on the compressed path, where it is not the node itself
    stack: Array


class _Predecessors(NamedTuple):
    """Linked lists of the edges that come from higher numbers. Entry 0 ends a list."""

    first: Array
    next: Array
    source: Array


@hot_loop
def _spread(edges: Edges, roots: Array, referrer: Array, level: Array, next_level: Array) -> None:
    count = 0
    for root in roots:
        if referrer[root] == UNREACHED:
            referrer[root], level[count] = ROOT, root
            count += 1
    while count:
        found = 0
        for place in range(count):
            node = level[place]
            for edge in range(edges.start[node], edges.start[node + 1]):
                target = edges.target[edge]
                if referrer[target] == UNREACHED:
                    referrer[target], next_level[found] = node, target
                    found += 1
        level, next_level, count = next_level, level, found


def shortest_referrers(edges: Edges, roots: Array) -> Array:
    """For each node: the one before it on a shortest path from a root, or ROOT, or UNREACHED."""
    referrer = np.full(edges.nodes, UNREACHED, np.int32)
    _spread.run(edges.steps, edges, roots, referrer, _zeros(edges.nodes), _zeros(edges.nodes))
    return referrer


@hot_loop
def _search(edges: Edges, roots: Array, number: Array, node: Array, forest: _Forest, resume: Array) -> tuple[int, int]:
    """Numbers the nodes, and lowers each `semi` to its least predecessor. Counts the nodes and the other edges."""
    start, targets = edges
    parent, _, semi, _, stack = forest
    count, from_above = 1, 0
    for root in roots:
        if number[root] != UNREACHED:
            semi[number[root]] = 1
            continue
        number[root], node[count] = count, root
        current, edge, end, depth = count, start[root], start[root + 1], 0
        count += 1
        while edge < end or depth:
            if edge == end:
                depth -= 1
                current = stack[depth]
                edge, end = start[node[current]] + resume[depth], start[node[current] + 1]
            target = targets[edge]
            edge += 1
            seen = number[target]
            if seen == UNREACHED:
                if edge < end:  # so that a list needs no stack
                    stack[depth], resume[depth] = current, edge - start[node[current]]
                    depth += 1
                number[target], node[count], parent[count] = count, target, current
                current, edge, end = count, start[target], start[target + 1]
                count += 1
            elif seen < current:
                from_above += 1
            elif current < (semi[seen] - 1 if semi[seen] else parent[seen]):
                semi[seen] = current + 1
    return count, from_above


@hot_loop
def _list_predecessors(edges: Edges, number: Array, lists: _Predecessors) -> None:
    entry = 0
    for source in range(len(number)):
        for edge in range(edges.start[source], edges.start[source + 1]):
            target = number[edges.target[edge]]
            if 0 < target < number[source]:
                entry += 1
                lists.source[entry], lists.next[entry] = number[source], lists.first[target]
                lists.first[target] = entry


@hot_loop
def _unless_zero(stored: Array, parent: Array, number: int) -> int:
    return stored[number] - 1 if stored[number] else parent[number]


@hot_loop
def _evaluate(forest: _Forest, start: int, unlinked: int) -> int:
    """The node of least semidominator on the path up from `start`, as far as numbers above `unlinked` go."""
    parent, ancestor, semi, best, stack = forest
    depth, top = 0, start
    while _unless_zero(ancestor, parent, top) > unlinked:
        stack[depth] = top
        depth += 1
        top = _unless_zero(ancestor, parent, top)
    while depth:
        depth -= 1
        below = stack[depth]
        if _unless_zero(semi, parent, best[top] or top) < _unless_zero(semi, parent, best[below] or below):
            best[below] = best[top] or top
        ancestor[below] = _unless_zero(ancestor, parent, top) + 1
        top = below
    return best[start] or start


@hot_loop
def _dominate(forest: _Forest, lists: _Predecessors, waiting: Array, count: int) -> None:
    """A node whose semidominator is its parent is done. Any other waits, linked through its place in `parent`."""
    parent, ancestor, semi, _, _ = forest
    for current in range(count - 1, -1, -1):
        waiter = waiting[current]
        while waiter:
            following, least = parent[waiter], _evaluate(forest, waiter, current)
            parent[waiter] = least if _unless_zero(semi, parent, least) < current else current
            waiter = following
        lowest, entry = _unless_zero(semi, parent, current), lists.first[current]
        while entry and lowest:
            lowest = min(lowest, _unless_zero(semi, parent, _evaluate(forest, lists.source[entry], current)))
            entry = lists.next[entry]
        if lowest != parent[current]:
            ancestor[current], semi[current] = parent[current] + 1, lowest + 1
            parent[current], waiting[lowest] = waiting[lowest], current
    for current in range(1, count):
        if semi[current] and parent[current] != semi[current] - 1:
            parent[current] = parent[parent[current]]


@hot_loop
def _accumulate(node: Array, dominator: Array, size: Array, retained: Array) -> None:
    for current in range(len(node) - 1, 0, -1):
        retained[current] += size[node[current]]
        retained[dominator[current]] += retained[current]


def _zeros(length: int) -> Array:
    return np.zeros(length, np.int32)


def _dominators(edges: Edges, roots: Array) -> tuple[Array, Array]:
    room = edges.nodes + 1
    number, node = np.full(edges.nodes, UNREACHED, np.int32), _zeros(room)
    forest = _Forest(*(_zeros(room) for _ in _Forest._fields))
    count, from_above = _search.run(edges.steps, edges, roots, number, node, forest, _zeros(room))
    lists = _Predecessors(_zeros(room), _zeros(from_above + 1), _zeros(from_above + 1))
    if from_above:
        _list_predecessors.run(edges.steps, edges, number, lists)
    del number
    _dominate.run(edges.steps, forest, lists, _zeros(room), count)
    return node[:count], forest.parent[:count]


def dominator_tree(edges: Edges, roots: Array, size: Array) -> DominatorTree:
    """Retained sizes have the type of `size`, which must be able to hold their sum."""
    node, dominator = _dominators(edges, roots)
    retained = np.zeros(len(node), size.dtype)
    _accumulate.run(edges.steps, node, dominator, size, retained)
    return DominatorTree(node, dominator, retained)
