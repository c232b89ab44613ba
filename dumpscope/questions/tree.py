"""The dominator tree, a level at a time, with like siblings folded. Nodes go by their numbers in the tree."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from dumpscope.heap.naming import StepKind, TypeKind
from dumpscope.questions.likeness import SLOTS, group_alike
from dumpscope.questions.nodes import Nodes
from dumpscope.report.answers import Branch, Level
from dumpscope.support.compiled import hot_loop
from dumpscope.support.errors import DumpscopeError
from dumpscope.support.parallel import gathered
from dumpscope.support.ranges import Array

MAX_BRANCHES = 40
MAX_LARGEST = 10
MAX_DEPTH = 200
MAIN_LEVELS, MAIN_SHARE = 5, 0.5


class Start(NamedTuple):
    """Where a walk down begins: at a holder, at a node, or with neither at the top."""

    holder: int | None = None
    node: int | None = None


class _Shape(NamedTuple):
    dominator: Array
    retained: Array

    def under(self, numbers: Array) -> Array:
        found, is_one = np.empty(len(self.dominator), np.int32), np.zeros(len(self.dominator), np.uint8)
        is_one[numbers] = 1
        return found[: _find_children.run(len(found), self.dominator, is_one, found)]


class _Fold(NamedTuple):
    branches: list[Branch]
    row: Array  # by child: its branch, or -1
    children: Array
    other_count: int
    other_retained: int


class Tree:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.graph, self.tree = nodes, nodes.graph, nodes.tree
        self._fold_at = lru_cache(8)(self._find_fold)

    def level(self, start: Start, way: tuple[int, ...], *, with_largest: bool = True) -> Level:
        above, members = [], np.zeros(0, np.int32)
        for depth, row in enumerate(way):
            fold = self._fold_at(start, way[:depth])
            if not 0 <= row < len(fold.branches) or depth == MAX_DEPTH:
                raise DumpscopeError("The tree has no such level. Start again from its top.")
            above.append(fold.branches[row])
        if way and with_largest:
            members = self.tree.node[fold.children[fold.row == way[-1]]]
            members = members[members < len(self.graph.blocks)]
        fold = self._fold_at(start, way)
        largest = self.nodes.things(members[self.nodes.largest(members, MAX_LARGEST)])
        return Level(above, fold.branches, fold.other_count, fold.other_retained, largest)

    def main_levels(self, start: Start) -> list[Level]:
        levels = [self.level(start, ())]
        whole = sum(branch.retained for branch in levels[0].branches)
        while len(levels) < MAIN_LEVELS and any(
            first.opens and first.retained >= MAIN_SHARE * whole for first in levels[-1].branches[:1]
        ):
            levels.append(self.level(start, (0,) * len(levels), with_largest=False))
        return levels

    @cached_property
    def _flattened(self) -> _Shape:
        """Along a list, each link dominates the rest. Here they all hang from the first, so that they make one row."""
        graph, shape = self.graph, _Shape(self.tree.dominator.copy(), self.tree.retained.copy())
        can_link = ~np.isin(graph.type_kind, (TypeKind.CONTAINER, TypeKind.PLAIN, TypeKind.NAMESPACE))
        is_part = graph.type_kind == TypeKind.PART  # a hash table's chain has no first that matters
        columns = self.tree.node, graph.type, can_link, is_part, self.tree.dominator, self.tree.retained
        _flatten.run(graph.edges.steps, columns, len(graph.blocks), shape, np.zeros(len(shape.retained), np.uint8))
        return shape

    def _shape(self, start: Start) -> _Shape:
        """From the middle of a list, the rest of it must stay below."""
        number = 0 if start.node is None else self.tree.number[start.node]
        is_whole = self._flattened.retained[number] == self.tree.retained[number]
        return self._flattened if is_whole else _Shape(self.tree.dominator, self.tree.retained)

    def _find_fold(self, start: Start, way: tuple[int, ...]) -> _Fold:
        shape = self._shape(start)
        if way:
            above = self._fold_at(start, way[:-1])
            numbers = shape.under(above.children[above.row == way[-1]])
        elif start.holder is not None:
            numbers = self.tree.number[self.nodes.retention.holders.tops[start.holder]]
            return self._fold(numbers, self.tree.retained)
        elif start.node is None:
            numbers = shape.under(np.zeros(1, np.int32))
        elif not (numbers := self.tree.number[[start.node]])[0]:
            raise DumpscopeError("Nothing reaches that block, so it is not in the tree. Inspect its address instead.")
        return self._fold(numbers, shape.retained)

    def _fold(self, children: Array, worth: Array) -> _Fold:
        retained = gathered(worth, children)
        if not retained.all():
            children, retained = children[retained > 0], retained[retained > 0]
        slot, groups = group_alike(self.nodes.paths, gathered(self.tree.node, children), retained)
        used = np.flatnonzero(groups.members[1:]) + 1
        merged: dict[tuple[str | None, str | None], tuple[Branch, list[int]]] = {}
        for chosen in used[np.argsort(-groups.retained[used], kind="stable")[:MAX_BRANCHES]].tolist():
            fresh = self._branch(int(groups.example[chosen]))
            branch, slots = merged.setdefault((fresh.via, fresh.type), (fresh, []))
            branch.count += int(groups.members[chosen])
            branch.retained += int(groups.retained[chosen])
            branch.opens |= bool(groups.opens[chosen])
            slots.append(chosen)
        rows, row_of_slot = sorted(merged.values(), key=lambda each: -each[0].retained), np.full(SLOTS, -1, np.int8)
        for row, (_, slots) in enumerate(rows):
            row_of_slot[slots] = row
        other_count, other_retained = (
            int(column[row_of_slot < 0].sum()) for column in (groups.members, groups.retained)
        )
        return _Fold([branch for branch, _ in rows], gathered(row_of_slot, slot), children, other_count, other_retained)

    def _branch(self, node: int) -> Branch:
        root, step = self.nodes.paths.root(node), self.nodes.paths.step(node)
        via = str(root) if root else str(step) if step and step.kind != StepKind.THROUGH else None
        if node >= len(self.graph.blocks):
            return Branch(via, None, 0, 0, None, False)
        return Branch(via, self.graph.type_name(node), 0, 0, self.nodes.address(node), False)


@hot_loop
def _flatten(columns: tuple[Array, ...], blocks: int, shape: _Shape, is_link: Array) -> None:
    node, kind, can_link, is_part, dominator, retained = columns
    new_dominator, new_retained = shape
    for number in range(1, len(node)):
        above = dominator[number]
        if above and max(node[number], node[above]) < blocks and kind[node[number]] == kind[node[above]]:
            is_link[number] = can_link[kind[node[number]]]
            if is_link[number] and (is_link[above] or is_part[kind[node[number]]]):
                new_dominator[number] = new_dominator[above]
                new_retained[above] -= retained[number]


@hot_loop
def _find_children(dominator: Array, is_parent: Array, found: Array) -> int:
    count = 0
    for number in range(1, len(dominator)):
        found[count] = number
        count += is_parent[dominator[number]]
    return count
