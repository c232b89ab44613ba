"""Chooses the few places in a dominator tree where memory piles up. Nodes go by their numbers in the tree."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dumpscope.model.graph import ObjectGraph
from dumpscope.model.ranges import Array
from dumpscope.passes.retention.dominators import ROOT, DominatorTree
from dumpscope.passes.retention.paths import Paths

PASSES_ON = 0.8  # a node whose one child retains this share of it is only a way there
STANDS_ALONE = 10  # times the least size: a named child this large is a holder, whatever its siblings hold
LOOK_AHEAD = 12
MAX_DEPTH = 64


class Pile(NamedTuple):
    members: Array
    shared_type: str | None = None  # for many small objects that no one node dominates


class PileFinder:
    def __init__(self, graph: ObjectGraph, tree: DominatorTree, paths: Paths, least: int) -> None:
        self.graph, self.tree, self.paths, self.least = graph, tree, paths, least
        # A list makes millions of nodes large. But each large child that is not the heaviest ends in a leaf of its own.
        is_lighter = tree.retained >= least
        is_lighter[tree.heaviest] = is_lighter[0] = False
        self._lighter = defaultdict(list)
        for number in np.flatnonzero(is_lighter).tolist():
            self._lighter[int(tree.dominator[number])].append(number)

    def piles(self) -> Iterator[Pile]:
        for child in self._large_children(0):
            yield from (Pile(np.array([number])) for number in self._descend(child, child, 0))
        yield from self._shared()

    def _large_children(self, number: int) -> list[int]:
        heaviest = int(self.tree.heaviest[number])
        return [heaviest, *self._lighter[number]] if heaviest and self.tree.retained[heaviest] >= self.least else []

    def _label(self, number: int) -> str | None:
        return self.paths.label(int(self.tree.node[number]))

    def _descend(self, number: int, named: int, depth: int) -> Iterator[int]:
        """`named` is the nearest node at or above this one that has a name, and so stands for it."""
        retained, children = self.tree.retained, self._large_children(number)
        node = int(self.tree.node[number])
        types = self.graph.type[self.tree.node[children]]
        # Under a root with no name of its own, types tell things apart.
        go_by_type = self.paths.is_anonymous_root(node) and len(set(types.tolist())) == len(children)
        go_by_type = go_by_type and self.graph.type[node] not in types[types >= self.graph.untyped]
        if children and depth < MAX_DEPTH and (go_by_type or not self._repeats(number)):
            with_names = [child for child in children if go_by_type or self._label(child)]
            sizes = retained[with_names]
            is_mixed = len(with_names) < len(children) or 2 * sizes.sum() < retained[number]
            if with_names and (not is_mixed or sizes.max() >= STANDS_ALONE * self.least):
                for child in children:
                    yield from self._descend(child, child, depth + 1)
                return
            if retained[children[0]] >= PASSES_ON * retained[named]:
                yield from self._descend(children[0], named, depth + 1)
                return
        yield named

    def _repeats(self, number: int) -> bool:
        """Whether a list or a tree starts here: a long way down, in steps that come again."""
        way = [int(self.tree.heaviest[number])]
        while way[-1] and len(way) < LOOK_AHEAD:
            way.append(int(self.tree.heaviest[way[-1]]))
        types = self.graph.type[self.tree.node[[number, *filter(None, way)]]]
        labels = [self._label(step) for step in way if step]
        is_like_its_child = types[0] == types[1] and labels[0] is not None and labels[0] in labels[1:]
        return is_like_its_child or (len(labels) == LOOK_AHEAD and labels[1:].count(labels[0]) >= 2)

    def _shared(self) -> Iterator[Pile]:
        tree = self.tree
        small = np.flatnonzero(tree.dominator == 0)[1:]
        small = small[tree.retained[small] < self.least]
        if self.graph.untyped:  # its roots are groups, which have no type
            small = small[self.paths.referrer[tree.node[small]] != ROOT]
        types = self.graph.type[tree.node[small]]
        for kind in np.flatnonzero(np.bincount(types, tree.retained[small]) >= self.least).tolist():
            yield Pile(small[types == kind], self.graph.type_names[kind])
