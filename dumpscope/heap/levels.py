"""Tells what a holder holds: its tree, and what it is a collection of."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dumpscope.heap.dominators import DominatorTree
from dumpscope.heap.groups import Groups
from dumpscope.heap.naming import StepKind, TypeKind
from dumpscope.heap.paths import Paths
from dumpscope.report.holders import Held, Items

MAX_CHILDREN = 6
MIN_SHARE_SHOWN = 0.005
MIN_SHARE_NAMED = 0.1  # reading a name costs more than all the rest of a row
MIN_ITEMS_SHARE = 0.4
FEW, MANY_EACH = 10, 1000
_JAVA_STRING = "java.lang.String"  # its array is part of it, to a programmer
_TELLING = (TypeKind.OWN_CLASS, TypeKind.CLASS, TypeKind.NAMESPACE)


class Levels:
    def __init__(self, paths: Paths, tree: DominatorTree, groups: Groups) -> None:
        self._paths, self._tree, self._groups, self._retained = paths, tree, groups, groups.bytes.tolist()
        self._children: dict[int, list[int]] = defaultdict(list)
        for group, parent in reversed(list(enumerate(groups.parent.tolist()))):
            self._retained[parent] += self._retained[group]
            self._children[parent].append(group)

    def tree(self, holder: int) -> list[Held]:
        return list(self._under(holder, self._retained[holder]))

    def items(self, holder: int) -> Items | None:
        """The program's own class if it has many instances here. Else the first level with many objects of a class."""
        way = self._main_way(holder)
        many = [group for group in way if self._groups.objects[group] > 1]
        many = [group for group in many if not self._name(group).startswith("std::_")]  # nobody knows those by name
        classes = [group for group in many if self._kind(group) in _TELLING and not self._is_plumbing(group)]
        telling = (group for kind in _TELLING for group in classes if self._kind(group) == kind)
        plain = (group for group in many if self._is_payload(group) and not self._only_sorts(group, many[-1]))
        if (group := next(telling, None) or next(plain, many[0] if many else None)) is None:
            return None
        under = np.flatnonzero((self._groups.holder == holder) & (self._groups.level > 0))
        own = under[self._paths.graph.type_kind[self._groups.type[under]] == TypeKind.OWN_CLASS].tolist()
        beside = [each for each in own if self._is_most(each, holder, MIN_SHARE_NAMED)]
        beside = [each for each in beside if 2 * self._groups.objects[each] > self._groups.objects[group]]
        if beside and self._kind(group) != TypeKind.OWN_CLASS:
            group = max(reversed(beside), key=self._retained.__getitem__)
        below = [each for each in self._largest_first(group)[:1] if self._is_most(each, group, 0.5)]
        through, is_own = self._via(below[0]) if below else None, self._kind(group) == TypeKind.OWN_CLASS
        is_private = self._name(group) == _JAVA_STRING or (through and through.startswith("_") and not is_own)
        if is_private:  # a library's attribute
            through = None
        alike = under[self._groups.type[under] == self._groups.type[group]]
        count = int(self._groups.objects[alike if self._kind(group) in _TELLING else group].sum())
        return Items(self._name(group), count, self._retained[group], through, is_own)

    def _main_way(self, holder: int) -> list[int]:
        way = [holder]
        while (below := self._largest_first(way[-1])) and self._is_most(below[0], holder, MIN_ITEMS_SHARE):
            way.append(below[0])
        return way[1:]

    def _kind(self, group: int) -> int:
        return int(self._paths.graph.type_kind[self._groups.type[group]])

    def _is_payload(self, group: int) -> bool:
        """A tuple or a cache's link only wraps what was stored."""
        is_wrapper = self._kind(group) == TypeKind.PLAIN and bool(self._children[group])
        is_wrapper = is_wrapper and self._name(group) != _JAVA_STRING
        return not is_wrapper and self._kind(group) != TypeKind.PART and not self._name(group).startswith("std::_")

    def _only_sorts(self, group: int, innermost: int) -> bool:
        """A few containers with very many items each tell less than those items do."""
        count, items = self._groups.objects[[group, innermost]].tolist()
        is_few = self._kind(group) == TypeKind.CONTAINER and count < FEW
        return bool(is_few and items >= MANY_EACH * count and self._is_payload(innermost))

    def _is_plumbing(self, group: int) -> bool:
        return self._kind(group) != TypeKind.OWN_CLASS and self._name(group).startswith("_")

    def _is_most(self, part: int, whole: int, share: float) -> bool:
        return self._retained[part] >= share * self._retained[whole]

    def _largest_first(self, group: int) -> list[int]:
        return sorted(self._children[group], key=lambda child: -self._retained[child])

    def _name(self, group: int) -> str:
        return self._paths.graph.type_names[self._groups.type[group]]

    def _via(self, group: int) -> str | None:
        step = self._paths.step(int(self._tree.node[self._groups.example[group]]))
        return str(step) if step and step.kind not in (StepKind.THROUGH, StepKind.OFFSET) else None

    def _shown_under(self, group: int) -> Iterator[int]:
        """A collection's table and entries give way to its items, unless they are most of it."""
        for child in self._children[group]:
            if self._kind(child) == TypeKind.PART and 2 * self._groups.bytes[child] < self._retained[child]:
                yield from self._shown_under(child)
            else:
                yield child

    def _under(self, group: int, whole: int) -> Iterator[Held]:
        for child in sorted(self._shown_under(group), key=lambda child: -self._retained[child])[:MAX_CHILDREN]:
            if (retained := self._retained[child]) >= MIN_SHARE_SHOWN * whole:
                is_named = self._groups.level[child] > 1 and retained >= MIN_SHARE_NAMED * whole
                via, below = self._via(child) if is_named else None, list(self._under(child, whole))
                yield Held(self._name(child), int(self._groups.objects[child]), retained, below, via)
