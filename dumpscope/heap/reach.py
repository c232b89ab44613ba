"""The breadth-first search: what the roots reach, how strongly, and by which shortest path.

It numbers the nodes as it comes to them, so stronger paths have lower numbers. Number 0 stands for all the roots.
"""

import itertools
from typing import NamedTuple

import numpy as np

from dumpscope.heap.edges import Edges, Strength
from dumpscope.heap.naming import Root
from dumpscope.support.columns import column
from dumpscope.support.compiled import hot_loop, tight_loop
from dumpscope.support.parallel import rows_where
from dumpscope.support.prefetch import AHEAD, prefetch
from dumpscope.support.ranges import Array

NO_REFERRER = -1
_POINTER, _INTERIOR = int(Strength.POINTER), int(Strength.INTERIOR)
# What the search counts: the next number to follow and to give out, and the lengths of its two lists of edges.
_DONE, _QUEUED, _WAITING, _SPARE = range(4)


class Starts(NamedTuple):
    node: Array
    strength: Array
    delay: Array

    @staticmethod
    def of(roots: list[Root], first_group: int) -> "Starts":
        """The roots that are nodes of their own have those from `first_group` on."""
        groups = itertools.count(first_group)
        node = np.array([root.targets[0] if root.is_its_target else next(groups) for root in roots], np.int32)
        strength = np.array([root.strength for root in roots], np.uint8)
        return Starts(node, strength, np.array([root.delay for root in roots], np.uint8))


class Links(NamedTuple):
    """Edges between numbers."""

    source: Array
    target: Array


class Reach(NamedTuple):
    number: Array  # by node: 0 where it is not reached
    node: Array  # by number
    parent: Array  # by number: the one before it on the shortest of its strongest paths
    spare: Links  # the edges that count besides those from parents
    is_outdone: Array  # by edge: better paths lead to its target, and so it does not count
    first_number: Array  # where the numbers of each strength begin, strongest first

    def strength(self, nodes: Array | slice | int) -> Array:
        """Of the strongest path to each, or 0 where it has none."""
        return self.first_number.searchsorted(self.number[nodes], "right")

    def referrer(self, nodes: Array | int) -> Array:
        """The node before each on its path, or NO_REFERRER."""
        parent = self.parent[self.number[nodes]]
        return np.where(parent > 0, self.node[parent], NO_REFERRER)

    def unreached(self) -> Array:
        return rows_where(lambda rows: self.number[rows] == 0, len(self.number))


class _Progress(NamedTuple):
    counts: Array
    depth: Array  # by number: steps since the path came down to its strength, modulo 256
    # Edges that are weaker than the paths that are being followed.
    waiting_edge: Array
    waiting_source: Array


def find_reach(edges: Edges, starts: Starts) -> Reach:
    search = _Search(edges)
    for strength in Strength:
        due = starts.strength == strength
        search.follow(strength, starts.node[due], starts.delay[due])
    reach, (_, numbers, _, spare) = search.reach, search.progress.counts
    links = Links(*(side[:spare] for side in reach.spare))
    return reach._replace(node=reach.node[:numbers], parent=reach.parent[:numbers], spare=links)


class _Search:
    def __init__(self, edges: Edges) -> None:
        self.edges, numbers, count = edges, edges.nodes + 1, len(edges.target)
        self.reach = Reach(
            number=column(edges.nodes, np.int32),
            node=column(numbers, np.int32),
            parent=column(numbers, np.int32),
            spare=Links(column(count, np.int32), column(count, np.int32)),
            is_outdone=column(count, np.uint8),
            first_number=np.zeros(len(Strength), np.int32),
        )
        counts = np.array([1, 1, 0, 0], np.int64)
        waiting = column(count, edges.start.dtype), column(count, np.int32)
        self.progress = _Progress(counts, column(numbers, np.uint8), *waiting)

    def follow(self, strength: Strength, roots: Array, delay: Array) -> None:
        """All the paths of one strength."""
        edges, reach, counts = self.edges, self.reach, self.progress.counts
        reach.first_number[strength - 1] = counts[_QUEUED]
        arguments = edges, reach, self.progress, int(strength)
        for level in range(int(delay.max(initial=0)) + 1):
            _spread.run(edges.steps, *arguments, int(counts[_QUEUED]))
            due = roots[(delay == level) & (reach.number[roots] == 0)]
            due = due[np.sort(np.unique(due, return_index=True)[1])]
            numbers = counts[_QUEUED] + np.arange(len(due))
            reach.number[due], reach.node[numbers] = numbers, due
            counts[_QUEUED] += len(due)
        if counts[_WAITING]:
            _admit.run(edges.steps, *arguments)
        _spread.run(edges.steps, *arguments, edges.nodes + 1)


@tight_loop
def _spread(edges: Edges, reach: Reach, progress: _Progress, current: int, stop: int) -> None:
    start, targets, edge_strength = edges
    number, node, parent, (spare_source, spare_target), is_outdone, first_number = reach
    counts, depth, waiting_edge, waiting_source = progress
    done, queued, waiting, spare = counts[_DONE], counts[_QUEUED], counts[_WAITING], counts[_SPARE]
    nearest_wins, first = current in (_POINTER, _INTERIOR), first_number[current - 1]
    while done < queued and done < stop:
        if done + 3 * AHEAD < queued:  # each line needs what the one before it asked for
            prefetch(start, node[done + 3 * AHEAD])
            prefetch(targets, start[node[done + 2 * AHEAD]])
            prefetch(edge_strength, start[node[done + 2 * AHEAD]])
            for edge in range(start[node[done + AHEAD]], start[node[done + AHEAD] + 1]):
                prefetch(number, targets[edge])
        below = (int(depth[done]) + 1) & 0xFF if nearest_wins else 0
        for edge in range(start[node[done]], start[node[done] + 1]):
            target = targets[edge]
            seen = number[target]
            if seen:
                is_longer = nearest_wins and edge_strength[edge] >= _POINTER and depth[seen] != below
                if is_longer or seen < first or edge_strength[edge] > current:
                    is_outdone[edge] = 1
                else:
                    spare_source[spare], spare_target[spare] = done, seen
                    spare += 1
            elif edge_strength[edge] <= current:
                number[target], node[queued], parent[queued] = queued, target, done
                if nearest_wins:
                    depth[queued] = below
                queued += 1
            else:
                waiting_edge[waiting], waiting_source[waiting] = edge, done
                waiting += 1
        done += 1
    counts[_DONE], counts[_QUEUED], counts[_WAITING], counts[_SPARE] = done, queued, waiting, spare


@tight_loop
def _admit(edges: Edges, reach: Reach, progress: _Progress, current: int) -> None:
    """Follows the waiting edges whose turn has come."""
    number, node, parent, (spare_source, spare_target), is_outdone, first_number = reach
    counts, _, waiting_edge, waiting_source = progress
    queued, spare, kept = counts[_QUEUED], counts[_SPARE], 0
    for place in range(counts[_WAITING]):
        edge, source = waiting_edge[place], waiting_source[place]
        target = edges.target[edge]
        seen = number[target]
        if seen and (seen < first_number[current - 1] or edges.strength[edge] > current):
            is_outdone[edge] = 1
        elif seen:
            spare_source[spare], spare_target[spare] = source, seen
            spare += 1
        elif edges.strength[edge] == current:
            number[target], node[queued], parent[queued] = queued, target, source
            queued += 1
        else:
            waiting_edge[kept], waiting_source[kept] = edge, source
            kept += 1
    counts[_QUEUED], counts[_WAITING], counts[_SPARE] = queued, kept, spare


def origins(reach: Reach, nodes: Array) -> Array:
    """The root at which the path to each of these nodes starts, or -1."""
    numbers = reach.number[nodes]
    _climb.run(len(reach.number), reach.parent, numbers, column(len(reach.parent), np.int32))
    return np.where(numbers > 0, reach.node[numbers], -1)


@hot_loop
def _climb(parent: Array, numbers: Array, known: Array) -> None:
    """Turns each number into its origin's. `known` has that of all that were passed, so no step is climbed twice."""
    for row in range(len(numbers)):
        number = top = numbers[row]
        while not known[top] and parent[top]:
            top = parent[top]
        numbers[row] = known[top] or top
        while number != top:
            known[number], number = numbers[row], parent[number]
