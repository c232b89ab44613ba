"""Chooses the few places in a dominator tree where memory piles up. Nodes go by their numbers in the tree."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from dumpscope.heap.dominators import DominatorTree
from dumpscope.heap.naming import Root, StepKind, TypeKind
from dumpscope.heap.paths import Paths
from dumpscope.heap.reach import NO_REFERRER
from dumpscope.heap.typed.wording import Wording
from dumpscope.report.holders import RootKind
from dumpscope.support.parallel import rows_where
from dumpscope.support.ranges import Array, sorted_set

PASSES_ON = 0.8  # a node whose one child retains this share of it is only a way there
STANDS_ALONE = 10  # times the least size: a named child this large is a holder, whatever its siblings hold
FEW = 8  # a container with more items than this is itself what grows
LOOK_AHEAD = 12
MAX_DEPTH = 64
MAX_CLIMB = 12
SAMPLES, MAX_ENTRANCES = 16, 3
_ROOT_KINDS = list(RootKind)
_KEPT_WHOLE = (RootKind.GARBAGE, RootKind.UNHELD, RootKind.MISSING)


class Pile(NamedTuple):
    members: Array
    grows: bool = False  # its bytes are in many items of a container, or along a list
    container: int | None = None  # for objects that several hold: the node by which the shortest paths come to them
    is_scattered: bool = False  # small things that have only their type, or their kind of root, in common
    wording: Wording | None = None  # from debug info


class _Children(NamedTuple):
    large: list[int]  # largest first
    main: int | None  # the largest of those, or else the first that it refers to


class PileFinder:
    def __init__(self, paths: Paths, tree: DominatorTree, least: int) -> None:
        self.graph, self.reach, self.paths, self.tree, self.least = paths.graph, paths.reach, paths, tree, least
        # A list makes millions of nodes large, but most are found through their dominator's edges. These are not.
        apart = self._numbers_where(self._is_large_and_apart)
        self._apart = apart[np.argsort(tree.dominator[apart], kind="stable")]
        self._apart_dominators = tree.dominator[self._apart]
        self._children = cache(self._find_children)

    def piles(self) -> list[Pile]:
        piles = self._fork(self._children(0).large, 0)
        opened = [int(pile.members[0]) for pile in piles if self._is_only_common_ground(int(pile.members[0]))]
        piles = [pile for pile in piles if pile.members[0] not in opened]
        return [*piles, *self._leftovers(piles, opened)]

    def _is_only_common_ground(self, number: int) -> bool:
        """A module or an instance of the program's, whose bytes mostly fall to it because its variables share them."""
        root, node, tree, parent = self._root(number), self._node(number), self.tree, self.reach.parent
        is_module = bool(root and root.is_own and root.kind == RootKind.MODULE)
        if not is_module and self.graph.kind(node) != TypeKind.OWN_CLASS:
            return False
        children = self._numbers_where(lambda rows: tree.dominator[rows] == number)
        shared = children[parent[children] != number]
        if not is_module:  # only the items of its attributes: a web of objects is best called by the instance's name
            holding = parent[shared]
            is_container = self.graph.type_kind[self.graph.type[tree.node[holding]]] == TypeKind.CONTAINER
            shared = shared[(parent[holding] == number) & is_container]
        return 2 * int(tree.retained[shared].sum()) > int(tree.retained[number])

    def _numbers_where(self, test: Callable[[slice], Array]) -> Array:
        numbers = rows_where(test, len(self.tree.node))
        return numbers[numbers > 0]

    def _is_large_and_apart(self, rows: slice) -> Array:
        dominator = self.tree.dominator[rows]
        return (self.tree.retained[rows] >= self.least) & ((dominator != self.reach.parent[rows]) | (dominator == 0))

    def _node(self, number: int) -> int:
        return int(self.tree.node[number])

    def _root(self, number: int) -> Root | None:
        return self.paths.root(self._node(number))

    def _name(self, number: int) -> str | None:
        step = self.paths.step(self._node(number))
        return step.name if step and step.kind != StepKind.THROUGH else None

    def _stands_by_itself(self, number: int) -> bool:
        """An item that several containers hold must not pass for the one on its shortest path."""
        if root := self._root(number):
            return root.kind != RootKind.DEAD
        is_shared = self.reach.parent[number] != self.tree.dominator[number]
        return not is_shared or self.paths.step(self._node(number)) is not None

    def _find_children(self, number: int) -> _Children:
        tree, edges = self.tree, self.graph.edges
        near = tree.number[edges.target[edges.of(self._node(number)) if number else slice(0)]]
        near = near[tree.dominator[near] == number]
        rows = slice(*np.searchsorted(self._apart_dominators, np.array([number, number + 1], np.int32)))
        large = np.union1d(near[tree.retained[near] >= self.least], self._apart[rows])
        ranked = sorted(large.tolist(), key=lambda child: -tree.retained[child])
        return _Children(ranked, next(iter(ranked or near[:1].tolist()), None))

    def _descend(self, number: int, named: int, depth: int) -> list[Pile]:
        """`named` is the nearest node at or above this one that has a name, and so stands for it."""
        node, root, children = self._node(number), self._root(number), self._children(number).large
        is_list = bool(children) and self._repeats(number)
        here = [Pile(np.array([named]), is_list or self._can_grow(node))]
        if not children or depth == MAX_DEPTH or (root and root.kind in _KEPT_WHOLE):
            return here
        if root and not root.is_variable and self._types_tell_apart(children):
            return self._fork(children, depth)
        is_runtime, kind = not self.graph.is_native(np.array(node)), self.graph.kind(node)
        if is_runtime:  # what lies behind an object has no name that its user would know
            children = [child for child in children if not self.graph.is_native(self.tree.node[child : child + 1])]
        if is_list or not children:
            return here
        if self._has_named_parts(number, children):
            below = self._fork(children, depth)
            # A library's attributes mean little to its user, unless they lead to the container that grows.
            is_internal = is_runtime and kind in (TypeKind.CLASS, TypeKind.PLAIN) and self._is_named_well(named)
            return here if is_internal and not self._mostly_grows(below, number) else below
        if self.tree.retained[children[0]] >= PASSES_ON * self.tree.retained[named]:
            return self._descend(children[0], named, depth + 1)
        if is_runtime and self._degree(node) <= 2 * FEW and len(children) <= FEW:
            below = [pile for pile in self._fork(children, depth) if pile.members[0] not in children]
            return below if self._mostly_grows(below, number) else here
        return here

    def _fork(self, children: list[int], depth: int) -> list[Pile]:
        """One large object that several hold, such as an event loop, has no name, but its attributes have."""
        alone = list(filter(self._stands_by_itself, children))
        shared = [child for child in set(children) - set(alone) if self.graph.size[self._node(child)]]
        inside = (
            pile for child in sorted(shared) if len(shared) <= FEW for pile in self._descend(child, child, depth + 1)
        )
        return [
            *(pile for child in alone for pile in self._descend(child, child, depth + 1)),
            *(pile for pile in inside if pile.grows and pile.members[0] not in shared),
        ]

    def _degree(self, node: int) -> int:
        edges = self.graph.edges.of(node)
        return edges.stop - edges.start

    def _can_grow(self, node: int) -> bool:
        graph = self.graph
        if graph.kind(node) not in (TypeKind.CONTAINER, TypeKind.PART):
            return False
        if self._degree(node) > FEW or graph.size[node] >= self.least:
            return True
        return TypeKind.PART in graph.type_kind[graph.type[graph.edges.target[graph.edges.of(node)]]]

    def _mostly_grows(self, piles: list[Pile], above: int) -> bool:
        """What the containers share lies under none of them, so it does not count against them."""
        sizes = [(int(self.tree.retained[pile.members].sum()), pile.grows) for pile in piles]
        growing = sum(size for size, grows in sizes if grows)
        return 2 * growing > sum(size for size, _ in sizes) and 4 * growing >= int(self.tree.retained[above])

    def _is_named_well(self, number: int) -> bool:
        root = self._root(number)
        return root.is_variable if root else self._name(number) is not None

    def _types_tell_apart(self, children: list[int]) -> bool:
        """Under a root with no name of its own, such as a thread."""
        return len(set(self.graph.type[self.tree.node[children]].tolist())) == len(children)

    def _has_named_parts(self, number: int, children: list[int]) -> bool:
        sizes = self.tree.retained[[child for child in children if self._name(child)]]
        if not len(sizes):
            return False
        root = self._root(number)
        is_mixed = len(sizes) < len(children) or 2 * int(sizes.sum()) < self.tree.retained[number]
        is_own_module = bool(root and root.is_own and root.kind == RootKind.MODULE)  # the reader wrote its variables
        return is_own_module or not is_mixed or sizes.max() >= STANDS_ALONE * self.least

    def _repeats(self, number: int) -> bool:
        """Whether a list or a tree starts here: a long way down, in steps that come again."""
        way = [number]
        while len(way) <= LOOK_AHEAD and (child := self._children(way[-1]).main):
            way.append(child)
        types, names = self.graph.type[self.tree.node[way]], [self._name(each) for each in way[1:]]
        is_like_its_child = types[0] == types[1] and names[0] is not None and names[0] in names[1:]
        if names[0] is None and not self.graph.is_native(self.tree.node[way[1:2]]):
            return len(names) == LOOK_AHEAD and bool(np.count_nonzero(types == types[0]) > LOOK_AHEAD // 3)
        return is_like_its_child or (len(names) == LOOK_AHEAD and names[1:].count(names[0]) >= 2)

    def _leftovers(self, piles: list[Pile], opened: list[int]) -> Iterator[Pile]:
        """What two containers both hold hangs from a node above them both, in pieces."""
        tree, is_above = self.tree, np.zeros(len(self.tree.node), bool)
        is_above[[0, *opened]], tops = True, np.array([pile.members[0] for pile in piles], np.int64)
        level = tops
        while len(level := sorted_set(tree.dominator[level[level > 0]])):
            is_above[level] = True
        loose = self._numbers_where(lambda rows: is_above.take(tree.dominator[rows]) & ~is_above[rows])
        loose = loose[~np.isin(loose, tops) & (tree.retained[loose] > 0)]
        parent = self.reach.parent[loose]
        is_root = parent == 0
        shared = loose[~is_root & (parent != tree.dominator[loose])]
        container = self._containers(shared)
        yield from (Pile(shared[container == node], container=node) for node in set(container.tolist()) - {-1})
        rest = shared[container < 0]
        for pile in self._scattered(rest, self.graph.type[tree.node[rest]]):
            entrance = self._entrance(pile.members, is_above)
            yield pile if entrance is None else Pile(pile.members, container=entrance)
        roots = zip(loose[is_root].tolist(), map(self.paths.root, tree.node[loose[is_root]].tolist()), strict=True)
        kinds = [(n, _ROOT_KINDS.index(root.kind)) for n, root in roots if root and root.is_its_target]
        yield from self._scattered(*np.array(kinds, np.int64).reshape(-1, 2).T)

    def _containers(self, shared: Array) -> Array:
        """For each: the nearest node on its shortest path through which enough such bytes come, or -1."""
        container, weight = np.full(len(shared), -1, np.int32), self.tree.retained[shared]
        rows, node, found = np.arange(len(shared)), self.tree.node[shared], np.zeros(0, np.int32)
        for _ in range(MAX_CLIMB):
            node = self.reach.referrer(node)
            rows, node = rows[node != NO_REFERRER], node[node != NO_REFERRER]
            which, distinct = pd.factorize(node)
            found = np.union1d(found, distinct[np.bincount(which, weight[rows]) >= self.least])
            arrived = np.isin(node, found)
            container[rows[arrived]] = node[arrived]
            rows, node = rows[~arrived], node[~arrived]
        return container

    def _entrance(self, members: Array, is_above: Array) -> int | None:
        """For a list or a web that the program enters by a few variables, such as `head` and `tail`: the main one."""
        if self.tree.retained[members].sum() < STANDS_ALONE * self.least:
            return None
        entrances = Counter[int | None]()
        for node in self.tree.node[members[:: -(-len(members) // SAMPLES)]].tolist():
            way = self.paths.way(node)
            entrances[next(each for each in way if each is None or not is_above[self.tree.number[each]])] += 1
        main = entrances.most_common(1)[0][0]
        if main is None or len(entrances) > MAX_ENTRANCES or not self._is_named_well(int(self.tree.number[main])):
            return None
        return main if self.paths.is_own(self.paths.to(main)) else None

    def _scattered(self, numbers: Array, keys: Array) -> Iterator[Pile]:
        for key in np.flatnonzero(np.bincount(keys, self.tree.retained[numbers]) >= self.least).tolist():
            yield Pile(numbers[keys == key], is_scattered=True)
