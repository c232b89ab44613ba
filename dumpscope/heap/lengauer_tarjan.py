"""The dominators of any graph, by Lengauer and Tarjan's method with path compression, and without recursion.

Here a rank is a node's place in the depth-first search from node 0, which must reach them all.
"""

from typing import NamedTuple

import numpy as np

from dumpscope.heap.edges import Edges
from dumpscope.support.columns import column
from dumpscope.support.compiled import hot_loop, tight_loop
from dumpscope.support.parallel import computed
from dumpscope.support.prefetch import prefetch
from dumpscope.support.ranges import Array

# The forest has a record for each rank that is done. Its fields lie together, since each visit misses the cache.
_ANCESTOR = 0  # the top of its compressed path
_LEAST = 1  # the least semidominator on that path
_BEST = 2  # the rank that has it
_FIELDS = 3


class _Search(NamedTuple):
    rank: Array  # by node. The others go by rank.
    node: Array
    parent: Array
    semi: Array  # the least rank that refers to the node


class _Predecessors(NamedTuple):
    """For each rank, a linked list of the higher ranks that refer to it. Entry 0 ends a list."""

    first: Array
    next: Array
    source: Array


def dominators(edges: Edges, steps: int) -> Array:
    """By node. No edge may lead to node 0."""
    count, entries = edges.nodes, len(edges.target) + 1
    search = _Search(*(_zeros(count) for _ in _Search._fields))
    lists = _Predecessors(_zeros(count), _zeros(entries), _zeros(entries))
    _visit.run(steps, edges, (_zeros(entries), _zeros(entries)), search, lists)
    _dominate.run(steps, search, lists, _zeros(_FIELDS * count), _zeros(count), _zeros(count))
    return computed(lambda rows: search.node[search.parent[search.rank[rows]]], count, np.int32)


def _zeros(length: int) -> Array:
    return column(length, np.int32)


@tight_loop
def _visit(edges: Edges, stack: tuple[Array, Array], search: _Search, lists: _Predecessors) -> None:
    """The stack holds edges, so that coming back to a node needs no second look at it, which would miss the cache."""
    start, targets, _ = edges
    rank, node, parent, semi = search
    due_source, due_target = stack
    count, entry, depth = 0, 0, 1  # the stack begins with node 0
    while depth:
        depth -= 1
        current, target = due_source[depth], due_target[depth]
        seen = rank[target]
        if not seen:
            rank[target], node[count], parent[count], semi[count] = count, target, current, current
            for edge in range(start[target + 1] - 1, start[target] - 1, -1):
                prefetch(rank, targets[edge])
                prefetch(start, targets[edge])
                due_source[depth], due_target[depth] = count, targets[edge]
                depth += 1
            count += 1
        elif seen < current:
            entry += 1
            lists.source[entry], lists.next[entry] = current, lists.first[seen]
            lists.first[seen] = entry
        else:
            semi[seen] = min(semi[seen], current)


@hot_loop
def _evaluate(forest: Array, stack: Array, start: int, unlinked: int) -> int:
    """Compresses the path up from `start`, as far as ranks above `unlinked` go. Gives the place of its record."""
    depth, top = 0, start
    while forest[_FIELDS * top + _ANCESTOR] > unlinked:
        stack[depth] = top
        depth += 1
        top = forest[_FIELDS * top + _ANCESTOR]
    above = _FIELDS * top
    while depth:
        depth -= 1
        below = _FIELDS * stack[depth]
        if forest[above + _LEAST] < forest[below + _LEAST]:
            forest[below + _LEAST], forest[below + _BEST] = forest[above + _LEAST], forest[above + _BEST]
        forest[below + _ANCESTOR] = forest[above + _ANCESTOR]
        above = below
    return above


@tight_loop
def _dominate(search: _Search, lists: _Predecessors, forest: Array, stack: Array, waiting: Array) -> None:
    """Turns each parent into the dominator.

    A node whose semidominator is its parent is done. Any other waits, linked through its place in `parent`.
    """
    _, _, parent, semi = search
    for current in range(len(parent) - 1, -1, -1):
        waiter = waiting[current]
        while waiter:
            following, record = parent[waiter], _evaluate(forest, stack, waiter, current)
            parent[waiter] = forest[record + _BEST] if forest[record + _LEAST] < current else current
            waiter = following
        lowest, entry = semi[current], lists.first[current]
        while entry and lowest:
            lowest = min(lowest, forest[_evaluate(forest, stack, lists.source[entry], current) + _LEAST])
            entry = lists.next[entry]
        own, semi[current] = _FIELDS * current, lowest
        forest[own + _ANCESTOR], forest[own + _LEAST], forest[own + _BEST] = parent[current], lowest, current
        if lowest != parent[current]:
            parent[current], waiting[lowest] = waiting[lowest], current
    for current in range(1, len(parent)):
        if parent[current] != semi[current]:
            parent[current] = parent[parent[current]]
