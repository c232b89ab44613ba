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
    number: Array  # by node, or UNREACHED
    # The rest are by number.
    node: Array
    dominator: Array
    retained: Array
    heaviest: Array  # the child that retains most, or 0


class _Forest(NamedTuple):
    ancestor: Array  # starts as the parent in the search
    semi: Array
    best: Array  # the node of least semidominator on the compressed path
    stack: Array


class _Predecessors(NamedTuple):
    """Linked lists of the edges that come from higher numbers. Entry 0 ends a list."""

    first: Array
    next: Array
    source: Array


@hot_loop
def _spread(edges: Edges, roots: Array, referrer: Array, queue: Array) -> None:
    queued = 0
    for root in roots:
        if referrer[root] == UNREACHED:
            referrer[root], queue[queued] = ROOT, root
            queued += 1
    place = 0
    while place < queued:
        node = queue[place]
        place += 1
        for edge in range(edges.start[node], edges.start[node + 1]):
            target = edges.target[edge]
            if referrer[target] == UNREACHED:
                referrer[target], queue[queued] = node, target
                queued += 1


def shortest_referrers(edges: Edges, roots: Array) -> Array:
    """For each node: the one before it on a shortest path from a root, or ROOT, or UNREACHED."""
    referrer = np.full(edges.nodes, UNREACHED, np.int32)
    _spread.run(edges.steps, edges, roots, referrer, np.empty(edges.nodes, np.int32))
    return referrer


@hot_loop
def _search(edges: Edges, roots: Array, number: Array, node: Array, forest: _Forest) -> tuple[int, int]:
    """Numbers the nodes, and lowers each `semi` to its least predecessor. Counts the nodes and the other edges."""
    parent, semi, done = forest.ancestor, forest.semi, forest.best
    count, from_above = 1, 0
    for root in roots:
        if number[root] != UNREACHED:
            semi[number[root]] = 0
            continue
        current = number[root] = count
        node[count] = root
        count += 1
        while current:
            edge = edges.start[node[current]] + done[current]
            if edge == edges.start[node[current] + 1]:
                current = parent[current]
                continue
            done[current] += 1
            target = edges.target[edge]
            if number[target] == UNREACHED:
                node[count], parent[count], semi[count] = target, current, current
                current = number[target] = count
                count += 1
            elif number[target] < current:
                from_above += 1
            elif current < semi[number[target]]:
                semi[number[target]] = current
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
def _evaluate(ancestor: Array, semi: Array, best: Array, stack: Array, start: int, unlinked: int) -> int:
    """The node of least semidominator on the path up from `start`, as far as numbers above `unlinked` go."""
    depth, top = 0, start
    while ancestor[top] > unlinked:
        stack[depth] = top
        depth += 1
        top = ancestor[top]
    while depth:
        depth -= 1
        below = stack[depth]
        if semi[best[top]] < semi[best[below]]:
            best[below] = best[top]
        ancestor[below] = ancestor[top]
        top = below
    return best[start]


@hot_loop
def _dominate(forest: _Forest, lists: _Predecessors, waiting: Array, dominator: Array) -> None:
    """Until a node's dominator is known, its place in `dominator` links those that wait for the same node."""
    ancestor, semi, best, stack = forest
    for current in range(len(dominator) - 1, -1, -1):
        waiter = waiting[current]
        while waiter:
            following = dominator[waiter]
            least = _evaluate(ancestor, semi, best, stack, waiter, current)
            dominator[waiter] = least if semi[least] < current else current
            waiter = following
        best[current] = current
        entry = lists.first[current]
        while entry and semi[current]:
            least = _evaluate(ancestor, semi, best, stack, lists.source[entry], current)
            semi[current] = min(semi[current], semi[least])
            entry = lists.next[entry]
        if semi[current] == ancestor[current] or not semi[current]:
            dominator[current] = semi[current]
        else:
            dominator[current] = waiting[semi[current]]
            waiting[semi[current]] = current
    for current in range(1, len(dominator)):
        if dominator[current] != semi[current]:
            dominator[current] = dominator[dominator[current]]


@hot_loop
def _accumulate(node: Array, dominator: Array, size: Array, retained: Array, heaviest: Array) -> None:
    for current in range(len(node) - 1, 0, -1):
        above = dominator[current]
        retained[current] += size[node[current]]
        retained[above] += retained[current]
        if not heaviest[above] or retained[current] >= retained[heaviest[above]]:
            heaviest[above] = current


def _dominators(edges: Edges, roots: Array) -> tuple[Array, Array, Array]:
    def zeros(length: int = edges.nodes + 1) -> Array:
        return np.zeros(length, np.int32)  # costs nothing where a tree-like graph never writes to it

    number, node = np.full(edges.nodes, UNREACHED, np.int32), zeros()
    forest = _Forest(zeros(), zeros(), zeros(), zeros())
    count, from_above = _search.run(edges.steps, edges, roots, number, node, forest)
    lists = _Predecessors(zeros(), zeros(from_above + 1), zeros(from_above + 1))
    if from_above:
        _list_predecessors.run(edges.steps, edges, number, lists)
    dominator = zeros(count)
    _dominate.run(edges.steps, forest, lists, zeros(), dominator)
    return number, node[:count], dominator


def dominator_tree(edges: Edges, roots: Array, size: Array) -> DominatorTree:
    number, node, dominator = _dominators(edges, roots)
    retained, heaviest = np.zeros(len(node), np.int64), np.zeros(len(node), np.int32)
    _accumulate.run(edges.steps, node, dominator, size, retained, heaviest)
    return DominatorTree(number, node, dominator, retained, heaviest)
