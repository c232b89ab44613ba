"""Dominators and retained sizes. A node's dominator always has a lower number than the node.

A depth-first search misses the processor's cache at every step, so only what cheaper reasoning leaves is searched:

1. A node with one referrer is dominated by it. That is most of a heap.
2. Starting from the breadth-first tree, any other node is lifted to the nearest ancestor that its referrers have in
   common. If no edge enters that ancestor's breadth-first subtree from outside, the ancestor is its dominator.
3. The rest are in doubt. They, their referrers and the ways to both go to Lengauer and Tarjan's method.
"""

from dataclasses import dataclass

import numpy as np

from dumpscope.heap import lengauer_tarjan
from dumpscope.heap.edges import Edges, Pairs, Strength, by_source
from dumpscope.heap.reach import Links, Reach, Starts
from dumpscope.support.columns import column
from dumpscope.support.compiled import tight_loop
from dumpscope.support.parallel import copied, gathered
from dumpscope.support.prefetch import AHEAD, prefetch
from dumpscope.support.ranges import Array

CLIMBS_PER_EDGE = 16  # on average. Without a bound, a list whose links all refer to one object would take n² steps.
_ON_THE_WAY, _DOUBTED = 1, 2  # marks for step 3: a node that only leads to one in doubt, and one in doubt


@dataclass(frozen=True, eq=False)
class DominatorTree:
    number: Array  # by node: 0 where it is not reached. The other arrays go by number.
    node: Array
    dominator: Array
    retained: Array


def dominator_tree(edges: Edges, reach: Reach, starts: Starts, size: Array) -> DominatorTree:
    """Retained sizes have the type of `size`, which must be able to hold their sum."""
    roots = reach.number[starts.node[reach.strength(starts.node) == starts.strength]]
    dominator, node = _dominators(reach.parent, reach.spare, roots[reach.parent[roots] > 0], edges.steps), reach.node
    retained = gathered(size, node) if len(size) else np.zeros(1, size.dtype)
    retained[0] = 0  # which is no node, and all that an empty graph has
    _accumulate.run(edges.steps, dominator, retained)
    return DominatorTree(reach.number, node, dominator, retained)


def _dominators(parent: Array, spare: Links, late_roots: Array, steps: int) -> Array:
    """`late_roots` are those that the search came to through another root."""
    if not (len(spare.source) or len(late_roots)):
        return parent
    dominator = copied(parent)
    dominator[late_roots] = 0
    count = 1 + max(int(numbers.max(initial=0)) for numbers in (*spare, late_roots))  # past that, all is a tree
    is_entered = column(count, np.uint8)
    if _lift.run(steps, spare, dominator, CLIMBS_PER_EDGE):
        _mark_entered.run(steps, parent, dominator, column(count, np.int32), is_entered)
    else:
        is_entered[1:] = 1
    if doubts := _in_doubt(parent, spare, dominator, is_entered, steps):
        members, edges = doubts
        above = lengauer_tarjan.dominators(edges, steps)
        dominator[members] = gathered(members, above)
    return dominator


def _in_doubt(
    parent: Array, spare: Links, dominator: Array, is_entered: Array, steps: int
) -> tuple[Array, Edges] | None:
    """The numbers of step 3, and a graph of their places in that list."""
    most = len(spare.source) + len(is_entered)
    pairs, mark = Links(column(most, np.int32), column(most, np.int32)), column(len(is_entered), np.int32)
    if not (kept := _keep_doubtful.run(steps, parent, spare, dominator, is_entered, pairs, mark)):
        return None
    members = column(len(mark), np.int32)
    count, kept = _add_ancestors.run(steps, (parent, dominator), mark, members, pairs, kept)
    source, target = (side[:kept] for side in pairs)
    return members[:count], by_source([(Pairs.of(source, target, Strength.EXACT), mark)], count)


@tight_loop
def _lift(spare: Links, dominator: Array, per_edge: int) -> bool:
    """Whether the allowance of steps was enough. Either way, a node's true dominator is at or above where it is put."""
    sources, targets = spare
    allowance = per_edge * len(sources) // 4  # the first climbs are the longest, since lifting flattens the tree
    for edge in range(len(sources)):
        allowance += per_edge
        if edge + 3 * AHEAD < len(sources):
            prefetch(dominator, targets[edge + 3 * AHEAD])
            prefetch(dominator, dominator[targets[edge + 2 * AHEAD]])
            prefetch(dominator, dominator[dominator[targets[edge + AHEAD]]])
        one, other = dominator[targets[edge]], sources[edge]
        while one and one != other:
            one, other = min(one, other), dominator[max(one, other)]
            allowance -= 1
        dominator[targets[edge]] = one
        if allowance < 0:
            return False
    return True


@tight_loop
def _mark_entered(parent: Array, dominator: Array, least: Array, is_entered: Array) -> None:
    """Marks each node from under which another was lifted out. `least` has how high up such a one went."""
    for number in range(len(least) - 1, 0, -1):
        above, lifted_to = parent[number], dominator[number]
        if is_entered[number]:
            lifted_to = min(lifted_to, least[number])
        if lifted_to < above:
            least[above] = min(least[above], lifted_to) if is_entered[above] else lifted_to
            is_entered[above] = 1


@tight_loop
def _keep_doubtful(parent: Array, spare: Links, dominator: Array, is_entered: Array, kept: Links, mark: Array) -> int:
    """Copies the edges that lead to a node in doubt, and marks their ends."""
    sources, targets = spare
    count = 0
    for edge in range(len(sources)):
        if edge + AHEAD < len(sources):
            prefetch(dominator, targets[edge + AHEAD])
        source, target = sources[edge], targets[edge]
        if is_entered[dominator[target]] and source != parent[target]:
            kept.source[count], kept.target[count] = source, target
            mark[source], mark[target] = mark[source] or _ON_THE_WAY, _DOUBTED
            count += 1
    return count


@tight_loop
def _add_ancestors(above: tuple[Array, Array], mark: Array, members: Array, kept: Links, edges: int) -> tuple[int, int]:
    """Adds the tree above the marks, and gives how many members and edges there are. Each mark becomes its place."""
    parent, dominator = above
    for number in range(len(mark) - 1, 0, -1):
        if mark[number]:
            source = parent[number] if mark[number] == _DOUBTED else dominator[number]
            kept.source[edges], kept.target[edges], mark[source] = source, number, mark[source] or _ON_THE_WAY
            edges += 1
    count = 0
    for number in range(len(mark)):
        if mark[number]:
            members[count], mark[number] = number, count
            count += 1
    return count, edges


@tight_loop
def _accumulate(dominator: Array, retained: Array) -> None:
    for current in range(len(dominator) - 1, 0, -1):
        retained[dominator[current]] += retained[current]
